"""The parts of a GPU request, and the scheduler's arithmetic on them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from enum import Enum, auto
from typing import NamedTuple, TypeVar

from gpuledger.workloads.claims import PodClaim
from gpuledger.workloads.sharing import (
    Sharing,
)

_MOST_WARNINGS = 3

T = TypeVar("T")
Number = TypeVar("Number", int, float, Decimal)


class Stage(Enum):
    INIT = auto()
    SIDECAR = auto()
    MAIN = auto()


class Ask(NamedTuple):
    """One container's request for one resource, or for one request of one claim."""

    source: str
    devices: int | None
    sharing: Sharing | None
    mig_profile: str = ""
    replicas: int | None = None
    share: float | None = None  # all its devices together, in whole cards
    claim: PodClaim | None = None
    unread: str = ""  # the resource, annotation or class, where it looks like a GPU and its meaning is not known

    def named_claim(self, namespace: str) -> tuple[str, str, str] | None:
        """The same for every pod that gets these devices. None where each pod gets its own, as from a template."""
        if self.claim is None or self.claim.from_template:
            return None
        return namespace, self.claim.source, self.source.partition("/")[2]


class Demand(NamedTuple):
    """Several asks as one. None, and the empty profile, are not known or not the same for all."""

    devices: int | None = 0
    sharing: Sharing | None = None
    mig_profile: str = ""
    replicas: int | None = None
    share: float | None = None


@dataclass(slots=True)
class ContainerRequest:
    name: str
    stage: Stage
    asks: list[Ask]
    resources: dict[str, int] = field(default_factory=dict)
    claims: list[str] = field(default_factory=list)

    @property
    def demand(self) -> Demand:
        return demand_of(self.asks)

    @property
    def unread(self) -> list[str]:
        return _unread(self.asks)


@dataclass(slots=True)
class PodRequest:
    containers: list[ContainerRequest]  # those that ask for a GPU
    claims: dict[str, PodClaim]
    asks: list[Ask]  # each resource and claim request once, at the pod's effective amount

    @property
    def demand(self) -> Demand:
        return demand_of(self.asks)

    @property
    def unread(self) -> list[str]:
        return _unread(self.asks)

    @property
    def warnings(self) -> list[str]:
        not_known = [
            f"the GPU request is not known: {name} looks like one, and gpuledger cannot read it. "
            "If it is a resource or DeviceClass of which one unit is one device, name it in conventions.gpuResources"
            for name in self.unread[:_MOST_WARNINGS]
        ]
        return not_known + [
            f"container {container.name} asks for {ask.devices} shared replicas of {ask.source}: "
            "they may be one card, or the node may refuse the pod"
            for container in self.containers
            for ask in container.asks
            if ask.claim is None
            and ask.sharing in (Sharing.TIME_SLICING, Sharing.MPS, Sharing.SHARED)
            and (ask.devices or 0) > 1
        ]


def _unread(asks: Iterable[Ask]) -> list[str]:
    return list(dict.fromkeys(ask.unread for ask in asks if ask.unread))


def effective(amounts: Iterable[tuple[Stage, Number]], zero: Number) -> Number:
    """The scheduler's figure: all that runs together, or the largest init container beside the sidecars before it."""
    sidecars = main = init_peak = zero
    for stage, value in amounts:
        if stage is Stage.INIT:
            init_peak = max(init_peak, sidecars + value)
        elif stage is Stage.SIDECAR:
            sidecars += value
        else:
            main += value
    return max(sidecars + main, init_peak)


def _total(values: Iterable[Number | None]) -> Number | None:
    total = None
    for value in values:
        if value is None:
            return None
        total = value if total is None else total + value
    return total


def _same(values: Iterable[T]) -> T | None:
    distinct = set(values)
    return distinct.pop() if len(distinct) == 1 else None


def demand_of(asks: Sequence[Ask]) -> Demand:
    if not asks:
        return Demand()
    if len(asks) == 1:
        return Demand(*asks[0][1:6])
    sharings = {ask.sharing for ask in asks}
    if len(sharings) > 1 and None not in sharings:
        sharings = {Sharing.DEPENDS_ON_NODE if Sharing.DEPENDS_ON_NODE in sharings else Sharing.SHARED}
    profile = _same(ask.mig_profile for ask in asks) or ""
    devices, share = _total(ask.devices for ask in asks), _total(ask.share for ask in asks)
    return Demand(devices, _same(sharings), profile, _same(ask.replicas for ask in asks), share)
