"""What has been counted of a job, and how far into each counter.

The totals and the marks are stored together. So from whichever copy a controller starts, it counts nothing twice.
"""

import base64
import hashlib
import zlib
from collections.abc import Mapping
from typing import Annotated, NamedTuple

import orjson
from pydantic import PlainSerializer, PlainValidator, WithJsonSchema

VERSION = "1"
_LARGEST = 64 << 20  # unpacked


class Seconds(NamedTuple):
    """Of whole cards."""

    held: float = 0.0
    busy: float = 0.0
    idle: float = 0.0
    unknown: float = 0.0

    def plus(self, other: "Seconds", times: float = 1.0) -> "Seconds":
        held, busy, idle, unknown = other
        return Seconds(
            self[0] + held * times, self[1] + busy * times, self[2] + idle * times, self[3] + unknown * times
        )


NOTHING = Seconds()


class SeriesMark(NamedTuple):
    life: float | None  # when its reader started; a sidecar's is not known
    seen: float  # by the controller's clock
    own: Seconds  # its counters then
    before: Seconds = NOTHING  # what earlier readers had counted
    idle_for: float = 0.0
    idle_before: float = 0.0
    memory: float | None = None


class PodMark(NamedTuple):
    seen: float  # when it last ran or had a series, by the controller's clock
    is_reserved: bool = False
    is_running: bool = False
    end: float | None = None  # it held cards until then at least, by its node's clock
    share: float | None = None
    is_share_measured: bool = False  # else it is what the pod asked for
    due: float = 0.0  # the held seconds that its measured shares come to,
    due_to: float | None = None  # from its start to this time
    counted: float = 0.0  # the held seconds that a source has given
    lag: float = 0.0  # seconds by which its figures may be behind `end`
    source: str = ""
    has_changed_source: bool = False
    lacks_its_end: bool = False
    series: Mapping[str, SeriesMark] = {}


class Checkpoint(NamedTuple):
    total: Seconds = NOTHING  # all that sources have given, and the unknown time of pods that have no mark any more
    reserved: float = 0.0
    is_estimated: bool = False
    lacks_hours: bool = False
    settled_to: float = 0.0  # a pod that ended by then is in the total, and has no mark
    pods: Mapping[str, PodMark] = {}


def mark_key(*parts: str) -> str:
    """Short, since a job can have thousands."""
    return base64.b64encode(hashlib.blake2b("\n".join(parts).encode(errors="replace"), digest_size=6).digest()).decode()


def packed(checkpoint: Checkpoint) -> str:
    return f"{VERSION}:{base64.b64encode(zlib.compress(orjson.dumps(checkpoint, default=tuple))).decode()}"


def unpacked(stored: object) -> Checkpoint:
    if isinstance(stored, Checkpoint):
        return stored
    version, _, body = str(stored).partition(":")
    if version != VERSION:
        raise ValueError("its checkpoint is not of a version that this release knows")
    try:
        whole = Checkpoint._make(orjson.loads(zlib.decompressobj().decompress(base64.b64decode(body), _LARGEST)))
        pods = {key: _pod(PodMark._make(each)) for key, each in whole.pods.items()}
        return whole._replace(total=Seconds(*whole.total), pods=pods)
    except (ValueError, TypeError, AttributeError, zlib.error) as error:
        raise ValueError("its checkpoint is damaged") from error


def _pod(mark: PodMark) -> PodMark:
    marks = ((key, SeriesMark._make(each)) for key, each in mark.series.items())
    series = {key: each._replace(own=Seconds(*each.own), before=Seconds(*each.before)) for key, each in marks}
    return mark._replace(series=series)


StoredCheckpoint = Annotated[
    Checkpoint, PlainValidator(unpacked), PlainSerializer(packed), WithJsonSchema({"type": "string"})
]
