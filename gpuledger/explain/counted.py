"""Which keys of the input a job's total rests on. Keys are told apart by `id`, since equal ones are many. Pure."""

from collections.abc import Iterator, Sequence
from typing import Any

from gpuledger.explain.mentions import Mention
from gpuledger.workloads.conventions import Conventions
from gpuledger.workloads.frameworks.declaration import Template
from gpuledger.workloads.keys import fields_in
from gpuledger.workloads.kinds import DEVICE_CLASS, Kind, Lookup
from gpuledger.workloads.objects import Json, mapping, mappings, text
from gpuledger.workloads.quantity import parse_quantity
from gpuledger.workloads.requests import PodRequest, staged_containers
from gpuledger.workloads.sharing import counts_devices, looks_like_gpu


class RecordingLookup:
    """Remembers the objects that a job was found to name."""

    def __init__(self, lookup: Lookup) -> None:
        self._lookup = lookup
        self.found: dict[int, Json] = {}

    def find(self, kind: Kind, namespace: str, name: str, uid: str = "") -> Json | None:
        if (found := self._lookup.find(kind, namespace, name, uid)) is not None:
            self.found[id(found)] = found
        return found


def _claim_keys(request: PodRequest, named: Sequence[Json]) -> Iterator[str]:
    for claim in request.claims.values():
        names = {each.name for each in claim.requests or () if not each.unread_class}
        for obj in named:
            if text(obj, "metadata", "name") != claim.source:
                continue
            spec = mapping(obj, "spec", "spec") if claim.from_template else mapping(obj, "spec")
            for each in mappings(spec, "devices", "requests"):
                if text(each, "name") in names:
                    yield from (key for key, _ in fields_in(each))


class RoleReading:
    """What one role took from the input."""

    def __init__(
        self, template: Template, request: PodRequest | None, named: Sequence[Json], conventions: Conventions
    ) -> None:
        containers = request.containers if request else []
        asks = [ask for container in containers for ask in container.asks]
        unread = {ask.source for ask in asks if ask.devices is None}
        names = {*(ask.source for ask in asks), *(name for each in containers for name in each.resources)} - unread
        amounts = [
            (key, value)
            for container, _ in staged_containers(mapping(template.pod, "spec"))
            for part in ("limits", "requests")
            for key, value in mapping(container, "resources", part).items()
        ]
        names |= {key for key, value in amounts if value is not None and counts_devices(key, conventions)}
        self._in_text = names | {key for key, value in amounts if parse_quantity(value) == 0}
        self._texts = {id(key) for holder, name in template.read for key in holder if key == name}
        keys = [*(key for key, _ in amounts), *mapping(template.pod, "metadata", "annotations")]
        self._keys = {id(key) for key in keys if key in names}
        self._keys.update(map(id, _claim_keys(request, named)) if request else ())
        self.touched = {id(key) for key, _ in fields_in(template.pod)} | self._keys | self._texts

    def has_counted(self, mention: Mention) -> bool:
        if id(mention.key) in self._texts:
            return not mention.is_in_text or mention.name in self._in_text
        return id(mention.key) in self._keys


def claims_no_gpu(mention: Mention, obj: Json, lookup: Lookup) -> bool:
    """Its class selects a driver of other devices, or it has `adminAccess`, which takes the devices from nobody."""
    if not mention.is_device_class or mention.overwritten_by is not None:
        return False
    request: Any = obj
    for part in mention.path[:-1]:
        request = request[part]
    selectors = mappings(lookup.find(DEVICE_CLASS, "", mention.name), "spec", "selectors")
    rules = " ".join(text(each, "cel", "expression") for each in selectors)
    return request.get("adminAccess") is True or ("device.driver" in rules and not looks_like_gpu(rules))
