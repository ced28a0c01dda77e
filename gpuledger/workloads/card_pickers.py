"""Koordinator and Volcano's GPU sharing. Each picks a pod's cards itself, and writes them in an annotation.

The kubelet does not know those cards: it lists no device for Koordinator, and arbitrary ones for Volcano.
"""

import json
from collections.abc import Mapping
from typing import NamedTuple

from gpuledger.workloads.objects import mappings
from gpuledger.workloads.sharing import VOLCANO_CARDS, Sharing

VOLCANO_MEMORY = "volcano.sh/gpu-memory"
VOLCANO_INDEXES = "volcano.sh/gpu-index"
KOORDINATOR_ALLOCATION = "scheduling.koordinator.sh/device-allocated"
KOORDINATOR_GPU = "koordinator.sh/gpu"
KOORDINATOR_MEMORY = KOORDINATOR_GPU + "-memory"
_CORES, _RATIO, _SHARED = (KOORDINATOR_GPU + each for each in ("-core", "-memory-ratio", ".shared"))
_KOORDINATOR = (KOORDINATOR_GPU, _CORES, _RATIO, KOORDINATOR_MEMORY, _SHARED)
PICKER_RESOURCES = frozenset({*_KOORDINATOR, VOLCANO_MEMORY, VOLCANO_CARDS})
PICKER_ANNOTATIONS = (KOORDINATOR_ALLOCATION, VOLCANO_INDEXES)
_MIB = 1024**2


class Pick(NamedTuple):
    """What is asked of one of them. The amounts are of all its cards together."""

    source: str
    devices: int
    sharing: Sharing
    cores: int = 0  # percent of a card
    ratio: int = 0  # percent of a card's memory
    memory: int = 0  # in the units of `memory_resource`

    @property
    def memory_resource(self) -> str:
        return KOORDINATOR_MEMORY if self.source == KOORDINATOR_GPU else VOLCANO_MEMORY

    def memory_share(self, of_a_unit: float | None) -> float:
        """In whole cards, given the part of a card that one unit of memory is."""
        return min(max(self.ratio / 100, self.memory * (of_a_unit or 0)), self.devices)

    def share(self, of_a_unit: float | None) -> float | None:
        """The cores or the memory, whichever is more."""
        return min(max(self.cores / 100, self.memory_share(of_a_unit)), self.devices) or None

    def unit_part(self, card_memory: float | None) -> float | None:
        """Where the node does not say. Volcano's unit is a MiB, unless its plugin is given a factor."""
        return (1 if self.source == KOORDINATOR_GPU else _MIB) / card_memory if card_memory else None


def _of_koordinator(amounts: Mapping[str, int]) -> Pick:
    cores, ratio = (amounts.get(name) or amounts.get(KOORDINATOR_GPU, 0) for name in (_CORES, _RATIO))
    devices = amounts.get(_SHARED) or max((ratio or cores) // 100, 1)
    sharing = Sharing.EXCLUSIVE if ratio >= 100 * devices else Sharing.FRACTION
    return Pick(KOORDINATOR_GPU, devices, sharing, cores, ratio, amounts.get(KOORDINATOR_MEMORY, 0))


def pick_of(amounts: Mapping[str, int]) -> Pick | None:
    """Of one container's resources, or of a pod's in all: the schedulers take the pod's."""
    if any(map(amounts.get, _KOORDINATOR)):
        return _of_koordinator(amounts)
    if memory := amounts.get(VOLCANO_MEMORY):
        return Pick(VOLCANO_MEMORY, 1, Sharing.FRACTION, memory=memory)
    cards = amounts.get(VOLCANO_CARDS)
    return Pick(VOLCANO_CARDS, cards, Sharing.EXCLUSIVE, 100 * cards) if cards else None


def as_devices(capacity: Mapping[str, int]) -> dict[str, int]:
    """A node's resources, with theirs as the cards that they stand for, unless another resource counts those too."""
    others = {name: amount for name, amount in capacity.items() if name not in PICKER_RESOURCES}
    name = VOLCANO_CARDS if VOLCANO_CARDS in capacity else KOORDINATOR_GPU
    return others or ({name: cards} if (cards := offered_cards(capacity)) else {})


def divides_cards(capacity: Mapping[str, int]) -> bool:
    return not PICKER_RESOURCES.isdisjoint(capacity.keys() - {VOLCANO_CARDS})


def offered_cards(capacity: Mapping[str, int]) -> int:
    """Of a node. Koordinator offers 100 of each of its percentages for a card."""
    return max(capacity.get(VOLCANO_CARDS, 0), *(capacity.get(name, 0) // 100 for name in _KOORDINATOR[:3]))


def unit_part(resource: str, capacity: Mapping[str, int]) -> float | None:
    """The part of a card that one unit of a node's memory resource is."""
    cards, units = offered_cards(capacity), capacity.get(resource)
    return cards / units if cards and units else None


def picked_numbers(source: str, annotations: Mapping[str, str]) -> list[int]:
    """The minor numbers of Koordinator's cards, or the driver's indexes of Volcano's."""
    if source == KOORDINATOR_GPU:
        try:
            devices = mappings(json.loads(annotations.get(KOORDINATOR_ALLOCATION, "")), "gpu")
        except (ValueError, RecursionError):
            return []
        return [each["minor"] for each in devices if type(each.get("minor")) is int]
    indexes = annotations.get(VOLCANO_INDEXES, "").split(",")
    return [int(each) for each in indexes if each.isdecimal() and len(each) < 10]
