"""Where a day's file lies in an archive. Pure."""

import hashlib
import re
from datetime import UTC, datetime
from typing import NamedTuple
from urllib.parse import quote, unquote

from gpuledger.sources.period import Period
from gpuledger.units import DAY

# Present from the first run on. It tells an archive that is still empty from a mistyped name.
MARKER = ".gpuledger"
# Not `cluster=`: engines would put the folder's name, as they decode it, in the place of the files' exact column.
CLUSTER_FOLDER = "cluster_key="
_PATH = re.compile(rf"{CLUSTER_FOLDER}([^/]+)/day=(\d{{4}}-\d\d-\d\d)/entries\.parquet")
_LONGEST_KEY = 200  # a folder's name has at most 255 bytes


def key_of(cluster: str) -> str:
    """`_` is no name, and `~` begins the digest of a long one."""
    key = quote(cluster, safe="", errors="surrogateescape").replace("~", "%7E")
    if len(key) > _LONGEST_KEY:
        return "~" + hashlib.sha256(key.encode()).hexdigest()[:32]
    return "%5F" if key == "_" else key or "_"


def cluster_of(key: str) -> str | None:
    """None where only the files tell."""
    return None if key.startswith("~") else "" if key == "_" else unquote(key)


def date_of(day: int) -> str:
    return datetime.fromtimestamp(day, UTC).date().isoformat()


def days_of(period: Period) -> range:
    """The starts of the UTC days that it touches."""
    return range(period.start - period.start % DAY, period.end, DAY)


class Partition(NamedTuple):
    key: str
    day: int

    @property
    def path(self) -> str:
        return f"{CLUSTER_FOLDER}{self.key}/day={date_of(self.day)}/entries.parquet"


def partition_at(path: str) -> Partition | None:
    if not (match := _PATH.fullmatch(path)):
        return None
    try:
        return Partition(match[1], int(datetime.fromisoformat(match[2]).replace(tzinfo=UTC).timestamp()))
    except ValueError:
        return None
