"""Tolerant access to raw Kubernetes JSON: a field that is missing, null or of the wrong type reads as empty."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

Json = dict[str, Any]

FINISHED_PHASES = ("Succeeded", "Failed")
LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"  # a second copy of the whole object


def field(value: object, *path: str) -> Any:
    for key in path:
        if not isinstance(value, dict):
            return None
        value = value.get(key)
    return value


# A review calls these dozens of times, so each walks its path itself.
def mapping(value: Any, *path: str) -> Json:
    for key in path:
        value = value.get(key) if type(value) is dict else None
    return value if type(value) is dict else {}


def text(value: Any, *path: str) -> str:
    for key in path:
        value = value.get(key) if type(value) is dict else None
    return value if isinstance(value, str) else ""


def sequence(value: object, *path: str) -> list[Any]:
    found = field(value, *path)
    return found if isinstance(found, list) else []


def mappings(value: object, *path: str) -> list[Json]:
    found = field(value, *path)
    return [item for item in found if isinstance(item, dict)] if isinstance(found, list) else []


def strings(value: object, *path: str) -> dict[str, str]:
    found = mapping(value, *path)
    return {key: item for key, item in found.items() if isinstance(item, str)} if found else {}


def timestamp(value: object, *path: str) -> float | None:
    try:
        return datetime.fromisoformat(text(value, *path)).timestamp()
    except ValueError:
        return None


def only(source: Json, *keys: str) -> Json:
    return {key: source[key] for key in keys if key in source}


def api_group(obj: Json) -> str:
    return text(obj, "apiVersion").rpartition("/")[0]


def is_finished(pod: Json) -> bool:
    return text(pod, "status", "phase") in FINISHED_PHASES


class Owner(NamedTuple):
    group: str = ""
    kind: str = ""
    name: str = ""
    uid: str = ""

    @classmethod
    def of(cls, obj: Json | None) -> "Owner":
        for each in sequence(obj, "metadata", "ownerReferences"):
            if field(each, "controller") is True:
                return cls(api_group(each), text(each, "kind"), text(each, "name"), text(each, "uid"))
        return cls()

    @classmethod
    def pod_of(cls, obj: Json) -> "Owner":
        """The pod that owns it, as its controller or not."""
        for each in sequence(obj, "metadata", "ownerReferences"):
            if field(each, "kind") == "Pod":
                return cls("", "Pod", text(each, "name"), text(each, "uid"))
        return cls()


_NO_OWNER = Owner()


@dataclass(slots=True)
class Meta:
    """An object's metadata. `owner` is its controller, and is empty where it has none."""

    name: str
    generate_name: str
    namespace: str
    uid: str
    labels: dict[str, str]
    annotations: dict[str, str]
    owner: Owner
    owning_pod: Owner = _NO_OWNER

    @classmethod
    def of(cls, obj: Json, namespace: str = "") -> "Meta":
        metadata, owner = mapping(obj, "metadata"), Owner.of(obj)
        return cls(
            text(metadata, "name"),
            text(metadata, "generateName"),
            namespace or text(metadata, "namespace"),
            text(metadata, "uid"),
            strings(metadata, "labels"),
            strings(metadata, "annotations"),
            owner,
            Owner.pod_of(obj) if owner.kind in ("", "Pod") else _NO_OWNER,
        )

    @property
    def display_name(self) -> str:
        return self.name or self.generate_name.rstrip("-")

    def label(self, *keys: str) -> str:
        """The first of these labels that has a value."""
        for key in keys:
            if value := self.labels.get(key):
                return value
        return ""

    def annotation(self, *keys: str) -> str:
        for key in keys:
            if value := self.annotations.get(key):
                return value
        return ""

    def either(self, key: str) -> str:
        return self.labels.get(key) or self.annotations.get(key, "")
