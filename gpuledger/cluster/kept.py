"""What a watch keeps of a pod or job, so that its entry is worked out again only when it must be. Pure."""

import hashlib
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Generic, TypeVar

import orjson

from gpuledger.cluster.inventory import JobObject
from gpuledger.cluster.pods import PodView
from gpuledger.workloads.kinds import Kind, Lookup
from gpuledger.workloads.objects import LAST_APPLIED, Json, mapping

T = TypeVar("T")
_SHORT = 256
_Answer = tuple[Kind, str, str, str, Json | None]


class _Witness:
    def __init__(self, lookup: Lookup) -> None:
        self._lookup = lookup
        self.answers: list[_Answer] = []

    def find(self, kind: Kind, namespace: str, name: str, uid: str = "") -> Json | None:
        found = self._lookup.find(kind, namespace, name, uid)
        self.answers.append((kind, namespace, name, uid, found))
        return found


@lru_cache(maxsize=4096)
def _first_of(text: str) -> str:
    return text


def shared(value: Any) -> Any:
    """With one copy of each short text. Thousands of objects have the same namespaces, labels and owners."""
    if type(value) is str:
        return _first_of(value) if len(value) <= _SHORT else value
    if type(value) is dict:
        return {key: shared(each) for key, each in value.items()}
    return list(map(shared, value)) if type(value) is list else value


@lru_cache(maxsize=256)
def _place_for(description: str) -> list[Any]:
    return []


def _one_copy(value: T) -> T:
    if len(description := repr(value)) > 16 * _SHORT:
        return value
    if not (place := _place_for(description)):
        place.append(value)
    first: T = place[0]
    return first


def _compact(entry: T) -> T:
    """Most ask for the same as many others."""
    if isinstance(entry, PodView):
        entry.request = _one_copy(entry.request)
    elif isinstance(entry, JobObject):
        entry.job.roles = _one_copy(entry.job.roles)
    return entry


def without_bookkeeping(obj: Json) -> Json:
    metadata = mapping(obj, "metadata")
    for key in ("managedFields", "resourceVersion"):
        metadata.pop(key, None)
    mapping(metadata, "annotations").pop(LAST_APPLIED, None)
    return obj


@dataclass(slots=True)
class Packed(Generic[T]):
    """An object, compressed, with its entry and the other objects that this rests on."""

    digest: bytes
    _data: bytes = field(compare=False)
    _made: tuple[T, tuple[_Answer, ...]] | None = field(default=None, compare=False)

    @classmethod
    def of(cls, obj: Json) -> "Packed[T]":
        data = orjson.dumps(without_bookkeeping(obj), option=orjson.OPT_SORT_KEYS)
        return cls(hashlib.blake2b(data, digest_size=16).digest(), zlib.compress(orjson.dumps(obj), 1))

    def entry(self, make: Callable[[Json, Lookup], T], lookup: Lookup) -> T:
        if self._made is None or any(lookup.find(*each[:4]) != each[4] for each in self._made[1]):
            obj, witness = orjson.loads(zlib.decompress(self._data)), _Witness(lookup)
            self._made = _compact(make(obj | {"metadata": shared(obj["metadata"])}, witness)), tuple(witness.answers)
            if not witness.answers:  # so it is never made again
                self._data = b""
        return self._made[0]
