"""An API kind, and the way pure code asks for an object of one."""

from collections.abc import Iterable
from typing import NamedTuple, Protocol

from gpuledger.workloads.objects import Json, api_group, text


class Kind(NamedTuple):
    group: str
    name: str
    plural: str  # empty for a kind that only an owner reference names
    versions: tuple[str, ...] = ("v1",)  # in order of preference

    def __str__(self) -> str:
        return f"{self.plural}.{self.group}" if self.group else self.plural

    def is_of(self, obj: Json) -> bool:
        return text(obj, "kind") == self.name and api_group(obj) == self.group


class Lookup(Protocol):
    def find(self, kind: Kind, namespace: str, name: str, uid: str = "") -> Json | None:
        """The object, or None where it is not known. With `uid`, a namesake does not count."""


def _sought_as(obj: Json) -> str:
    """A pod knows a ComputeDomain only by the name of the claim template that it makes."""
    return text(obj, "spec", "channel", "resourceClaimTemplate", "name") or text(obj, "metadata", "name")


class KnownObjects:
    """A look-up over objects already at hand. With none, look-ups are off."""

    def __init__(self, objects: Iterable[Json] = (), otherwise: Lookup | None = None) -> None:
        self._otherwise = otherwise
        self._objects = {
            (api_group(obj), text(obj, "kind"), text(obj, "metadata", "namespace"), _sought_as(obj)): obj
            for obj in objects
        }

    def find(self, kind: Kind, namespace: str, name: str, uid: str = "") -> Json | None:
        # A manifest with no namespace lands in whichever one it is applied to.
        for place in (namespace, ""):
            found = self._objects.get((kind.group, kind.name, place, name))
            if found is not None and (not uid or text(found, "metadata", "uid") in (uid, "")):
                return found
        return self._otherwise.find(kind, namespace, name, uid) if self._otherwise else None


NO_LOOKUP = KnownObjects()
