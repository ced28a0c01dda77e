"""Holdings under device plugins: NVIDIA's, GKE's, HAMi, Volcano, Aliyun, and KAI on top of them. Pure."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gpuledger.reader.holdings.allocations import DeviceId
from gpuledger.reader.holdings.device_ids import CardIndex, Parsed, Part, Unit, gpu_device
from gpuledger.reader.holdings.ownership import Container, Holding
from gpuledger.reader.holdings.pods import ALIYUN_INDEX, ASSIGNMENT_ANNOTATIONS, HAMI_ASSIGNMENT, Pod
from gpuledger.reader.nvml.reading import Card
from gpuledger.schema import Allocator
from gpuledger.units import GIB
from gpuledger.workloads.conventions import Conventions
from gpuledger.workloads.objects import Json, mapping, mappings, text
from gpuledger.workloads.quantity import parse_quantity
from gpuledger.workloads.requests import KAI_MEMORY, Ask, asked_memory
from gpuledger.workloads.sharing import VOLCANO_NUMBER, Sharing, mig_profile_of, mig_slices

_MIB = 1024 * 1024


def _number(digits: str) -> int:
    return int(digits) if digits.isdecimal() and len(digits) < 12 else 0


class _Assignment(NamedTuple):
    uuid: str
    memory: int
    cores: int  # percent
    position: int | None  # among the MIG instances, where the scheduler made them


def _assignment(parts: Sequence[str]) -> _Assignment:
    uuid, bracket, place = parts[0].partition("[")
    position = _number(place.removesuffix("]").rpartition("-")[2]) if bracket else None
    return _Assignment(uuid, _number(parts[2]) * _MIB, _number(parts[3]), position)


def _assigned(pod: Pod, container: str) -> list[_Assignment]:
    """HAMi's and Volcano's record: `UUID,type,MiB,cores`, a `:` after each device, a `;` between containers."""
    containers = mappings(pod.spec, "containers")
    segments = pod.meta.annotation(*ASSIGNMENT_ANNOTATIONS).removesuffix(";").split(";")
    if not pod.meta.annotation(HAMI_ASSIGNMENT):  # Volcano lists only the containers that ask for a GPU
        containers = [each for each in containers if _asks_volcano(each)]
        segments = list(filter(None, segments))
    elif len(segments) > len(containers):  # releases that share with init containers list those first
        containers = mappings(pod.spec, "initContainers") + containers
    devices = dict(zip((text(each, "name") for each in containers), segments, strict=False)).get(container, "")
    return [_assignment(parts) for device in devices.split(":") if len(parts := device.split(",")) >= 4]


def _asks_volcano(container: Json) -> bool:
    limits = mapping(container, "resources", "limits")
    return bool(parse_quantity(limits.get(VOLCANO_NUMBER, limits.get("volcano.sh/vgpu-memory"))))


def _instance_profile(card: Card, assigned: _Assignment) -> str:
    """The record has the instance's memory and no profile. The driver's instance of that size has both."""
    instances, gigabytes = card.instances or [], assigned.memory / GIB
    at_position = instances[assigned.position :][:1] if assigned.position is not None else []
    for instance in (*at_position, *instances):
        if (size := re.search(r"(\d+)gb", instance.profile)) and abs(int(size[1]) - gigabytes) <= 0.1 * gigabytes:
            return instance.profile
    if not card.memory_total or not gigabytes:
        return ""
    slices = max(round(mig_slices(card.model) * min(assigned.memory / card.memory_total, 1) - 0.25), 1)
    return f"{slices}g.{round(gigabytes)}gb"


def _fraction(container: Container, part: Part, share: float | None, memory: int, resource: str) -> Holding:
    """A part that a scheduler chose, and that only its annotation or the pod's request records.

    It holds whichever it has more of, cores or memory, since nobody else can have either.
    """
    if memory and part.memory:
        share = max(share or 0, memory / part.memory)
    return Holding(
        container,
        part.card,
        Allocator.DEVICE_PLUGIN,
        Sharing.FRACTION,
        min(share, 1.0) if share else None,
        devices=1,
        memory=memory or None,
        resource=resource,
        is_declared=True,
    )


@dataclass
class PluginResolver:
    inventory: CardIndex
    allocatable: Mapping[Parsed, int]
    replica_sharing: Sharing  # the kubelet's IDs are the same under time-slicing and MPS
    conventions: Conventions

    def holdings(
        self, container: Container, devices: Sequence[DeviceId], pod: Pod | None, ask: Ask | None, in_use: Sequence[str]
    ) -> Iterator[Holding]:
        """`in_use` are the cards on which the container has been seen."""
        counts = Counter(
            (parsed, device.resource) for device in devices if (parsed := gpu_device(device, self.conventions))
        )
        scheduled = {key: count for key, count in counts.items() if key[0].unit in (Unit.SLOT, Unit.MEMORY)}
        if scheduled:
            yield from self._scheduled(container, scheduled, pod, ask, in_use)
        for (parsed, resource), count in counts.items():
            if (parsed, resource) not in scheduled:
                yield self._exact(container, parsed, resource, count)

    def _exact(self, container: Container, parsed: Parsed, resource: str, count: int) -> Holding:
        sharing = self.replica_sharing if parsed.unit is Unit.REPLICA else Sharing.EXCLUSIVE
        part = self.inventory.part(parsed) or Part("", profile=mig_profile_of(resource), fraction=None)
        replicas = self.allocatable.get(parsed) if parsed.unit is Unit.REPLICA else 1
        share = part.fraction * count / replicas if part.fraction and replicas else None
        memory = part.memory * count / replicas if part.instance and part.memory and replicas else None
        return Holding(
            container, part.card, Allocator.DEVICE_PLUGIN, sharing, share, count, part.profile, memory, resource
        )

    def _scheduled(
        self,
        container: Container,
        ids: Mapping[tuple[Parsed, str], int],
        pod: Pod | None,
        ask: Ask | None,
        in_use: Sequence[str],
    ) -> Iterator[Holding]:
        """The scheduler chooses the card, so the kubelet's IDs need not name it: they are the last resort."""
        (first, resource), *_ = ids
        named = list(dict.fromkeys([*in_use, *(parsed.uuid for parsed, _ in ids)]))
        if first.unit is Unit.MEMORY:
            index = pod.meta.annotation(ALIYUN_INDEX) if pod else ""
            chosen = self.inventory.part(Parsed(Unit.WHOLE, number=_number(index))) if index.isdecimal() else None
            part = chosen or self.inventory.whole(named[0])
            units = self.allocatable.get(Parsed(Unit.MEMORY, part.card))
            yield _fraction(container, part, sum(ids.values()) / units if units else None, 0, resource)
            return
        assigned = _assigned(pod, container.labels.container)[: sum(ids.values())] if pod else []
        # A tenant can edit the annotation, so it may name only cards that the kubelet offers.
        assigned = [each for each in assigned if Parsed(Unit.SLOT, each.uuid) in self.allocatable]
        for each in assigned:
            yield self._as_assigned(container, each, resource)
        found = pod.container(container.labels.container) if pod else None
        memory = asked_memory(mapping(found and found[0], "resources", "limits"))
        for uuid in () if assigned else named[: sum(ids.values())]:
            share = ask.share / ask.devices if ask and ask.share and ask.devices else None
            yield _fraction(container, self.inventory.whole(uuid), share, memory, resource)

    def _as_assigned(self, container: Container, assigned: _Assignment, resource: str) -> Holding:
        part, card = self.inventory.whole(assigned.uuid), self.inventory.cards.get(assigned.uuid)
        holding = _fraction(container, part, assigned.cores / 100, assigned.memory, resource)
        is_mig = card and (assigned.position is not None or card.instances is not None)
        if card and is_mig and (profile := _instance_profile(card, assigned)):
            share = self.inventory.instance_share(card.uuid, profile)
            return holding._replace(sharing=Sharing.EXCLUSIVE, mig_profile=profile, share=share)
        return holding

    def kai_holdings(
        self, container: Container, pod: Pod, ask: Ask, reserved: Mapping[str, set[str]], in_use: Sequence[str]
    ) -> Iterator[Holding]:
        """`reserved` has each card that a reservation pod holds, with that pod's groups. No other card can be meant."""
        cards = [card for card, groups in reserved.items() if groups & pod.kai_groups]
        cards = cards or [card for card in in_use if card in reserved]
        share = ask.share / ask.devices if ask.share and ask.devices else None
        memory = _number(pod.meta.annotation(KAI_MEMORY)) * _MIB
        for card in cards[: ask.devices]:
            yield _fraction(container, self.inventory.whole(card), share, memory, ask.source)
