"""Kueue's queues and their GPU quota, in v1beta1 and v1beta2. Pure."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from gpuledger.cluster.queues import QueueId
from gpuledger.workloads.conventions import Conventions
from gpuledger.workloads.objects import Json, mappings, text
from gpuledger.workloads.quantity import parse_quantity
from gpuledger.workloads.sharing import counts_devices


class FlavorQuota(NamedTuple):
    """Of one GPU resource in one flavor, in devices."""

    flavor: str
    resource: str
    nominal: float | None
    borrowing_limit: float | None  # None: there is none
    reserved: float | None  # None until Kueue has written the status
    borrowed: float | None


class ClusterQueue(NamedTuple):
    name: str
    cohort: str
    quotas: list[FlavorQuota]

    def total(self, figure: str) -> float | None:
        """None unless every flavor has the figure."""
        amounts = [getattr(each, figure) for each in self.quotas]
        return sum(amounts) if amounts and None not in amounts else None

    @property
    def maximum(self) -> float | None:
        """None where only the cohort's free quota bounds it."""
        nominal, more = self.total("nominal"), self.total("borrowing_limit")
        return None if nominal is None or more is None else nominal + more


@dataclass
class KueueQueues:
    """What could be read. None is a kind that could not."""

    local: Mapping[QueueId, str] | None = None  # each one's ClusterQueue
    cluster: Mapping[str, ClusterQueue] | None = None
    has_all_namespaces: bool = False
    notes: list[str] = field(default_factory=list)

    @cached_property
    def _users(self) -> Counter[str]:
        return Counter((self.local or {}).values())

    def users_of(self, cluster_queue: str) -> int | None:
        """How many LocalQueues draw on its quota."""
        return self._users[cluster_queue] if self.has_all_namespaces else None


def _amount(resource: Json, key: str) -> float | None:
    amount = parse_quantity(resource.get(key))
    return None if amount is None else int(amount) if amount == int(amount) else float(amount)


def _by_resource(flavors: list[Json]) -> Iterator[tuple[tuple[str, str], Json]]:
    for flavor in flavors:
        for resource in mappings(flavor, "resources"):
            yield (text(flavor, "name"), text(resource, "name")), resource


def cluster_queue(obj: Json, conventions: Conventions) -> ClusterQueue:
    cohort = text(obj, "spec", "cohortName") or text(obj, "spec", "cohort")
    flavors = [each for group in mappings(obj, "spec", "resourceGroups") for each in mappings(group, "flavors")]
    reserved = dict(_by_resource(mappings(obj, "status", "flavorsReservation")))
    quotas = []
    for key, quota in _by_resource(flavors):
        if counts_devices(key[1], conventions):
            limit = _amount(quota, "borrowingLimit") if cohort else 0
            use = {"total": 0, "borrowed": 0} | reserved[key] if key in reserved else {}
            quotas.append(
                FlavorQuota(
                    *key, _amount(quota, "nominalQuota"), limit, _amount(use, "total"), _amount(use, "borrowed")
                )
            )
    return ClusterQueue(text(obj, "metadata", "name"), cohort, quotas)


def local_queue(obj: Json) -> tuple[QueueId, str]:
    """It, and the name of its ClusterQueue."""
    return QueueId(text(obj, "metadata", "name"), text(obj, "metadata", "namespace")), text(obj, "spec", "clusterQueue")
