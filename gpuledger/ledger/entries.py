"""Entries: what became of each card in each hour. Every source gives them, and the archive stores them. Pure."""

from collections.abc import Iterable, Mapping, Sequence
from enum import StrEnum
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar

import duckdb
import numpy as np
from numpy.typing import NDArray

from gpuledger.ledger.arrays import Numbering
from gpuledger.sources.choice import SourceKind

_Key = TypeVar("_Key")


class EntryKind(StrEnum):
    """The held seconds of all kinds together are the card's capacity."""

    CONTAINER = "container"
    UNSCRAPED = "unscraped"  # containers that no scrape saw, known from their queue's total
    UNALLOCATED = "unallocated"  # held by nobody. Its busy time and energy are those of no container
    # The card was there, and it is not known who held it. The labels, if any, are of a container that may have.
    UNOBSERVED = "unobserved"
    # The same, but it is not even known that the card was there. So it has unknown seconds, and no held ones.
    MISSING = "missing"
    # Several held the card, and the source cannot tell their parts. Each is a `container` entry with no figures.
    SHARED = "shared"
    # Only sidecars saw the node, so it may have other cards and pods. One for the node, with no card and no figures.
    UNWATCHED = "unwatched"


class EntryBasis(StrEnum):
    MEASURED = "measured"
    ESTIMATED = "estimated"  # the busy time is an estimate, or an hour was prorated
    SPREAD = "spread"  # from a gap in the scrapes: the total of the gap is exact, and each hour's part an estimate


class Entry(NamedTuple):
    """Times are Unix times, and seconds are those of a whole card. None is not known."""

    hour: int  # the start of an hour of UTC
    start_time: float  # the part of that hour which the figures are of
    end_time: float
    kind: str = EntryKind.CONTAINER
    basis: str = EntryBasis.MEASURED
    source: str = SourceKind.READER.value
    cluster: str = ""
    node: str = ""
    gpu_uuid: str = ""  # empty for a holding whose card is not known
    model: str = ""
    namespace: str = ""
    pod: str = ""
    pod_uid: str = ""
    container: str = ""
    job_name: str = ""
    job_kind: str = ""
    role: str = ""
    scheduler: str = ""
    queue: str = ""
    user: str = ""
    team: str | None = ""
    mig_profile: str = ""
    sharing: str = ""
    allocator: str = ""
    held_seconds: float | None = None
    busy_seconds: float | None = None
    idle_seconds: float | None = None
    unknown_seconds: float | None = None
    energy_joules: float | None = None
    peak_memory_bytes: float | None = None
    busy_p95: float | None = None  # of the hour's means over a minute, as a part of the card
    card_memory_bytes: float | None = None
    # Means over its time, as parts of its card or MIG instance. They are dcgm-exporter's, whatever the source.
    tensor_active: float | None = None
    sm_active: float | None = None


_FIELDS = Entry._fields
TEXTS = _FIELDS[_FIELDS.index("kind") : _FIELDS.index("held_seconds")]
COLUMN_TYPES = {name: "VARCHAR" if name in TEXTS else "BIGINT" if name == "hour" else "DOUBLE" for name in _FIELDS}
NUMBERS = tuple(name for name in _FIELDS if name not in TEXTS)
_TEXTS_OF, _NUMBERS_OF = attrgetter(*TEXTS), attrgetter(*NUMBERS)

OF_READER, OF_SIDECAR, OF_DCGM = (f"source = '{each}'" for each in SourceKind)  # conditions, in SQL


class Texts(NamedTuple):
    """Columns of text with few distinct rows. Entry i has row `which[i]`."""

    columns: Mapping[str, Sequence[str | None]]
    which: NDArray[np.int64]


def _array(texts: Sequence[str | None]) -> NDArray[np.object_]:
    """DuckDB takes a member of an enum for some other object."""
    return np.array([text and str(text) for text in texts], dtype=object)


Times = dict[tuple[str, str, str], tuple[float, float]]  # by cluster, node and source


def source_times(entries: str) -> str:
    return f"""
        SELECT cluster, node, source, min(start_time) AS first, max(end_time) AS last
        FROM {entries} WHERE kind != '{EntryKind.MISSING}' GROUP BY ALL"""


def widest(spans: Iterable[tuple[_Key, float, float]]) -> dict[_Key, tuple[float, float]]:
    """For each key, from its first start to its last end."""
    found: dict[_Key, tuple[float, float]] = {}
    for key, first, last in spans:
        earliest, latest = found.get(key, (first, last))
        found[key] = min(first, earliest), max(last, latest)
    return found


class Entries:
    """Any number of entries, as the SQL view `entries`, and what their reader should know of how they were got."""

    def __init__(self, rows: Iterable[Entry] = ()) -> None:
        self.notes: list[str] = []
        self.left_out = ""  # a sentence on the hours of sources that were not chosen
        self.database = duckdb.connect(config={"autoinstall_known_extensions": False})
        defaults = {name: f" DEFAULT '{Entry._field_defaults[name]}'" for name in TEXTS}
        columns = ", ".join(f'"{name}" {kind}{defaults.get(name, "")}' for name, kind in COLUMN_TYPES.items())
        self.database.execute(f"SET enable_progress_bar = false; CREATE TABLE added ({columns})")
        self.select("FROM added")
        self.extend(rows)

    def extend(self, rows: Iterable[Entry]) -> None:
        if listed := list(rows):
            numbering = Numbering[tuple[str | None, ...]]()
            which = np.array([numbering[_TEXTS_OF(row)] for row in listed], dtype=np.int64)
            texts = Texts(dict(zip(TEXTS, zip(*numbering, strict=True), strict=True)), which)
            numbers = np.array(list(map(_NUMBERS_OF, listed)), dtype=float).T.copy()
            self.add([texts], dict(zip(NUMBERS, numbers, strict=True)))

    def add(self, texts: Sequence[Texts], numbers: Mapping[str, NDArray[np.float64]]) -> None:
        """Into the table `added`. A number that is NaN or left out is not known."""
        keys = {f"key_{number}": each for number, each in enumerate(texts)}
        tables: dict[str, dict[str, Any]] = {"numbers": {**numbers, **{key: each.which for key, each in keys.items()}}}
        for key, (columns, _) in keys.items():
            arrays = {name: _array(column) for name, column in columns.items()}
            tables[f"of_{key}"] = arrays | {key: np.arange(max(map(len, columns.values())))}
        for name, table in tables.items():
            self.database.register(name, table)
        joins = " ".join(f"JOIN of_{key} USING ({key})" for key in keys)
        self.database.execute(f"INSERT INTO added BY NAME SELECT * EXCLUDE ({', '.join(keys)}) FROM numbers {joins}")
        for name in tables:
            self.database.unregister(name)

    def select(self, query: str) -> None:
        """From now on `entries` is this query, which has the columns of an Entry."""
        self.database.execute(f"CREATE OR REPLACE VIEW entries AS {query}")

    def query(self, sql: str, parameters: Sequence[object] | Mapping[str, object] = ()) -> list[tuple[Any, ...]]:
        return self.database.execute(sql, parameters).fetchall()

    def source_times(self) -> Times:
        """The first and last moment of entries that are not `missing`."""
        return widest(self._spans("entries"))

    def _spans(self, entries: str) -> list[tuple[tuple[str, str, str], float, float]]:
        return [(row[:3], row[3], row[4]) for row in self.query(source_times(entries))]

    def rows(self) -> list[Entry]:
        return [Entry(*row) for row in self.query("FROM entries ORDER BY ALL")]
