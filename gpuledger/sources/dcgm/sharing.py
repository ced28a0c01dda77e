"""What the holders that dcgm-exporter names for a device mean. Pure.

Without its flag for virtual GPUs it names one holder of a shared card, or none. It also names none if the kubelet does
not answer, or for a resource whose name it does not know.
"""

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import groupby

from gpuledger.sources.dcgm.known_pods import KnownPod
from gpuledger.sources.dcgm.labels import Device, Holder
from gpuledger.workloads.sharing import MIG_PREFIX, SHARED_SUFFIX, is_reservation_namespace

AT_WORK = 0.02  # of a device's time. A card that nobody uses reads 0
_LOADED = 2 << 30  # bytes. Older drivers count their own few hundred MiB as used
# Holders that give way to another and come back, this often within an hour, are there at once.
_RETURNS = 2


class Tenancy(Enum):
    FREE = auto()
    WHOLE = auto()  # one container has all of the device
    SHARED = auto()
    UNNAMED = auto()  # it may well be held


def take_turns(holders: Iterable[Hashable]) -> bool:
    """Given who was named alone at each scrape of up to an hour, in order."""
    turns = [holder for holder, _ in groupby(holders)]
    return len(turns) - len(set(turns)) >= _RETURNS


def _is_of_instances(resource: str) -> bool:
    return resource.startswith(MIG_PREFIX)


@dataclass
class NodeEvidence:
    """Of one node, at one time."""

    indexes: Mapping[Device, str]  # the cards and MIG instances that are listed, also at other times, with their `gpu`
    named: Collection[tuple[str, str]] = ()  # the holders' namespaces and pods
    running: Sequence[KnownPod] = ()
    advertised: Mapping[str, float] = field(default_factory=dict)
    is_nameless: bool = False  # cards of the cluster are at work, and no holder is named anywhere in it
    _sliced: dict[tuple[object, ...], bool] = field(default_factory=dict, init=False)

    def _is_sliced(self, device: Device, resources: Collection[str]) -> bool:
        """`resources` are the holder's, if they are known."""
        if (key := (bool(device.instance), *resources)) not in self._sliced:
            self._sliced[key] = self._has_too_few(device, resources)
        return self._sliced[key]

    def _has_too_few(self, device: Device, resources: Collection[str]) -> bool:
        """More of this sort is on offer, or asked for, than there are devices."""
        if any(each.endswith(SHARED_SUFFIX) for each in resources):
            return True
        # MIG's single strategy offers instances under the name of whole cards.
        is_mixed = any(map(_is_of_instances, (*self.advertised, *resources)))
        divided = {each.card for each in self.indexes if each.instance}
        devices = sum(
            not is_mixed or bool(each.instance) == bool(device.instance)
            for each in self.indexes
            if each.instance or each.card not in divided
        )

        def total(amounts: Mapping[str, float]) -> float:
            return sum(
                amount
                for name, amount in amounts.items()
                if (not is_mixed or _is_of_instances(name) == bool(device.instance))
                and not (resources and name.endswith(SHARED_SUFFIX))
            )

        asked = sum(total(each) for pod in self.running for each in pod.requests.values())
        # Some releases leave out the free cards of a node that has a held one.
        indexes = set(self.indexes.values())
        is_listed_whole = indexes == set(map(str, range(len(indexes))))
        offered = total(self.advertised)
        return asked > devices or (is_listed_whole and offered > devices > 0 and offered % devices == 0)

    def tenancy(
        self, device: Device, holders: Collection[Holder], busy: float | None, memory: float | None = None
    ) -> Tenancy:
        """`holders` are those of one scrape. See also `take_turns`."""
        if not holders:
            unnamed = any((pod.namespace, pod.name) not in self.named for pod in self.running)
            are_elsewhere = bool(self.named) and self._is_sliced(device, ())
            is_in_use = (busy or 0) >= AT_WORK or (memory or 0) >= _LOADED
            is_doubtful = self.is_nameless or is_in_use or (unnamed and not are_elsewhere)
            return Tenancy.UNNAMED if is_doubtful else Tenancy.FREE
        if len({(each.namespace, each.pod, each.container) for each in holders}) > 1 or any(
            each.replica for each in holders
        ):
            return Tenancy.SHARED
        holder = next(iter(holders))
        if is_reservation_namespace(holder.namespace):  # it holds the card for pods that ask for a fraction
            return Tenancy.SHARED
        if holder.claim:  # each user of a claim has a series
            return Tenancy.WHOLE
        own = (pod.requests for pod in self.running if (pod.namespace, pod.name) == (holder.namespace, holder.pod))
        return Tenancy.SHARED if self._is_sliced(device, next(own, {}).get(holder.container, {})) else Tenancy.WHOLE
