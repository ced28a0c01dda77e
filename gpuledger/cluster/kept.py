"""What a watch keeps of a pod or job, so that its entry is worked out again only when it must be. Pure."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

import orjson

from gpuledger.workloads.kinds import Kind, Lookup
from gpuledger.workloads.objects import LAST_APPLIED, Json, mapping

T = TypeVar("T")
_Answer = tuple[Kind, str, str, str, Json | None]


class _Witness:
    def __init__(self, lookup: Lookup) -> None:
        self._lookup = lookup
        self.answers: list[_Answer] = []

    def find(self, kind: Kind, namespace: str, name: str, uid: str = "") -> Json | None:
        found = self._lookup.find(kind, namespace, name, uid)
        self.answers.append((kind, namespace, name, uid, found))
        return found


def without_bookkeeping(obj: Json) -> Json:
    metadata = mapping(obj, "metadata")
    for key in ("managedFields", "resourceVersion"):
        metadata.pop(key, None)
    mapping(metadata, "annotations").pop(LAST_APPLIED, None)
    return obj


@dataclass(slots=True)
class Packed(Generic[T]):
    """An object, compressed, with its entry and the other objects that this rests on."""

    data: bytes
    _made: tuple[T, tuple[_Answer, ...]] | None = field(default=None, compare=False)

    @classmethod
    def of(cls, obj: Json) -> "Packed[T]":
        return cls(zlib.compress(orjson.dumps(without_bookkeeping(obj)), 1))

    def entry(self, make: Callable[[Json, Lookup], T], lookup: Lookup) -> T:
        if self._made is None or any(lookup.find(*each[:4]) != each[4] for each in self._made[1]):
            witness = _Witness(lookup)
            self._made = make(orjson.loads(zlib.decompress(self.data)), witness), tuple(witness.answers)
        return self._made[0]
