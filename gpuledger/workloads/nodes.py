"""What one unit of a GPU resource is on the nodes that could take a pod."""

import sys
from collections.abc import Iterable, Mapping
from functools import cached_property, lru_cache
from typing import NamedTuple

from gpuledger.workloads.card_pickers import KOORDINATOR_MEMORY, PICKER_RESOURCES, VOLCANO_MEMORY, unit_part
from gpuledger.workloads.consumable import Amounts, NodeSlice, SliceDevice
from gpuledger.workloads.conventions import Conventions
from gpuledger.workloads.objects import Json, mapping, mappings, sequence, strings, text
from gpuledger.workloads.quantity import parse_quantity
from gpuledger.workloads.sharing import SHARED_SUFFIX, WHOLE_GPU, Sharing, counts_devices, mig_profile_of, mig_share

_GKE = "cloud.google.com/gke-"
_STRATEGIES = {
    "none": Sharing.EXCLUSIVE,
    "time-slicing": Sharing.TIME_SLICING,
    "time-sharing": Sharing.TIME_SLICING,
    "mps": Sharing.MPS,
}


class Offer(NamedTuple):
    """One unit of a resource. `share` is in whole cards."""

    sharing: Sharing
    replicas: int | None = None
    mig_profile: str = ""
    share: float | None = None


class GpuNode(NamedTuple):
    name: str
    labels: dict[str, str]
    offers: dict[str, Offer]


class Term(NamedTuple):
    key: str
    operator: str
    values: tuple[str, ...]
    on_name: bool = False

    def matches(self, node: GpuNode) -> bool:
        value = node.name if self.on_name else node.labels.get(self.key)
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
            case "Gt" | "Lt" if value is not None and len(self.values) == 1:
                try:
                    difference = int(value) - int(self.values[0])
                except ValueError:
                    return False
                return difference > 0 if self.operator == "Gt" else difference < 0
        return False


class Constraints(NamedTuple):
    """A pod's node name, selector and required affinity. Hashable, so that a gang's pods share one answer."""

    node_name: str
    selector: tuple[tuple[str, str], ...]
    affinity: tuple[tuple[Term, ...], ...]

    @classmethod
    def of(cls, spec: Json) -> "Constraints":
        required = mapping(spec, "affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution")
        affinity = tuple(
            tuple(
                Term(text(item, "key"), text(item, "operator"), tuple(map(str, sequence(item, "values"))), on_name)
                for part, on_name in (("matchExpressions", False), ("matchFields", True))
                for item in mappings(alternative, part)
            )
            for alternative in mappings(required, "nodeSelectorTerms")
        )
        return cls(text(spec, "nodeName"), tuple(strings(spec, "nodeSelector").items()), affinity)

    def allow(self, node: GpuNode) -> bool:
        return all(node.labels.get(key) == value for key, value in self.selector) and (
            not self.affinity or any(terms and all(term.matches(node) for term in terms) for terms in self.affinity)
        )

    def pinned_labels(self) -> dict[str, str]:
        """Labels that every node that could take the pod must have."""
        alternatives = [
            {(term.key, term.values[0]) for term in terms if term.operator == "In" and len(term.values) == 1}
            for terms in self.affinity
        ]
        return dict(self.selector) | (dict(set.intersection(*alternatives)) if alternatives else {})

    def pinned_name(self) -> str:
        """The one node named outright, as a DaemonSet's affinity does."""
        if self.node_name or len(self.affinity) != 1:
            return self.node_name
        named = (term for term in self.affinity[0] if term.on_name and term.operator == "In" and len(term.values) == 1)
        return next((term.values[0] for term in named), "")


def _positive(value: str) -> int | None:
    return int(value) or None if value.isdecimal() and len(value) < 10 else None


def offer_from_labels(resource: str, labels: Mapping[str, str]) -> Offer:
    """Read the labels of NVIDIA's feature discovery and of GKE. A node without either does not show how it shares."""
    stem = resource.removesuffix(SHARED_SUFFIX)
    product = labels.get(f"{stem}.product", "")
    profile = mig_profile_of(resource) or product.partition("-MIG-")[2].removesuffix("-SHARED")
    sharing = _STRATEGIES.get(labels.get(f"{stem}.sharing-strategy", ""))
    replicas = _positive(labels.get(f"{stem}.replicas", ""))
    if stem == WHOLE_GPU:
        sharing = _STRATEGIES.get(labels.get(_GKE + "gpu-sharing-strategy", ""), sharing)
        replicas = _positive(labels.get(_GKE + "max-shared-clients-per-gpu", "")) or replicas
        profile = labels.get(_GKE + "gpu-partition-size", profile)
    if sharing is None:
        if resource != stem or product.endswith("-SHARED") or (replicas or 1) > 1:
            sharing = Sharing.SHARED
        elif f"{stem}.replicas" in labels or _GKE + "accelerator" in labels:
            sharing = Sharing.EXCLUSIVE
        else:
            return Offer(Sharing.DEPENDS_ON_NODE, mig_profile=profile)
    if sharing is Sharing.EXCLUSIVE:
        replicas = 1
    whole = mig_share(profile, product) if profile else 1.0
    return Offer(sharing, replicas, profile, whole / replicas if whole and replicas else None)


def gpu_node(node: Json, conventions: Conventions) -> GpuNode | None:
    """The part of a Node that matters here; None if it offers no GPU."""
    amounts = {
        name: int(amount)
        for name, quantity in mapping(node, "status", "allocatable").items()
        if (counts_devices(name, conventions) or name in PICKER_RESOURCES) and (amount := parse_quantity(quantity))
    }
    if not amounts:
        return None
    # Thousands of nodes repeat the same hundred labels.
    labels = {sys.intern(key): sys.intern(value) for key, value in strings(node, "metadata", "labels").items()}
    memories = (name for name in (KOORDINATOR_MEMORY, VOLCANO_MEMORY) if name in amounts)
    offers = {name: Offer(Sharing.FRACTION, share=unit_part(name, amounts)) for name in memories}
    for name in (name for name in amounts if name not in PICKER_RESOURCES):
        offer = offer_from_labels(name, labels)
        if name + SHARED_SUFFIX in amounts:  # the labels describe the renamed replicas
            offer = offer_from_labels(name, labels | {f"{name}.sharing-strategy": "none"})
        offers[name] = offer
    return GpuNode(text(node, "metadata", "name"), labels, offers)


def _agreed(offers: set[Offer]) -> Offer:
    sharings, replicas, profiles, shares = ({*values} for values in zip(*offers, strict=True))
    if len(sharings) > 1:
        sharings = {
            Sharing.DEPENDS_ON_NODE if sharings & {Sharing.EXCLUSIVE, Sharing.DEPENDS_ON_NODE} else Sharing.SHARED
        }
    return Offer(
        sharings.pop(),
        replicas.pop() if len(replicas) == 1 else None,
        profiles.pop() if len(profiles) == 1 else "",
        shares.pop() if len(shares) == 1 else None,
    )


def _offer_of_a_part(part: float | None) -> Offer:
    return Offer(Sharing.SHARED if part is None else Sharing.FRACTION if part < 1 else Sharing.EXCLUSIVE, share=part)


def _telling_labels(constraints: Constraints) -> dict[str, str]:
    """A selector that only names the model does not rule sharing out."""
    return {key: value for key, value in constraints.pinned_labels().items() if key != _GKE + "accelerator"}


class NodePool:
    """The cluster's GPU nodes at one moment."""

    def __init__(self, nodes: Iterable[GpuNode] = (), slices: Iterable[NodeSlice] = ()) -> None:
        self._nodes = {node.name: node for node in nodes}
        self.resources = {name for node in self._nodes.values() for name in node.offers}
        self.offer = lru_cache(maxsize=512)(self._offer)
        self._devices: dict[str, frozenset[SliceDevice]] = {}
        for node, devices in slices:
            self._devices[node] = self._devices.get(node, frozenset()) | devices
        self.claimed = lru_cache(maxsize=512)(self._claimed)

    def _claimed(self, is_mig: bool, capacity: Amounts, constraints: Constraints) -> Offer | None:
        """One device of a claim, by the slices of the nodes that could take the pod. None where none has such a one."""
        name = constraints.pinned_name() or constraints.pinned_labels().get("kubernetes.io/hostname", "")
        nodes = [name] if name in self._devices or constraints.pinned_name() else self._devices
        # Only the labels of nodes with a device plugin are kept, so any other node may match.
        allowed = (each for each in nodes if each not in self._nodes or constraints.allow(self._nodes[each]))
        devices = {device for node in allowed for device in self._devices.get(node, ()) if device.is_mig == is_mig}
        parts = {device.part_for(capacity) for device in devices} - {0.0}
        return _agreed(set(map(_offer_of_a_part, parts))) if parts else None

    def _offer(self, resource: str, constraints: Constraints) -> Offer:
        """What every node that could take the pod agrees on. With none yet, what the pod's own selector says."""
        nodes: Iterable[GpuNode] = self._nodes.values()
        if name := constraints.pinned_name():
            nodes = [self._nodes[name]] if name in self._nodes else []
        offers = {node.offers[resource] for node in nodes if resource in node.offers and constraints.allow(node)}
        return _agreed(offers) if offers else offer_from_labels(resource, _telling_labels(constraints))


class NodesOfPod:
    """The pool as one pod sees it. Its constraints are read once, however many containers and claims ask."""

    def __init__(self, pool: NodePool, spec: Json) -> None:
        self._pool, self._spec = pool, spec
        self._offers: dict[str, Offer] = {}
        self._claimed: dict[tuple[bool, Amounts], Offer | None] = {}

    @cached_property
    def _constraints(self) -> Constraints:
        return Constraints.of(self._spec)

    @cached_property
    def _labels(self) -> dict[str, str]:
        return _telling_labels(self._constraints)

    def offer(self, resource: str) -> Offer:
        if resource not in self._pool.resources:
            return offer_from_labels(resource, self._labels)
        if resource not in self._offers:
            self._offers[resource] = self._pool.offer(resource, self._constraints)
        return self._offers[resource]

    def claimed(self, is_mig: bool, capacity: Amounts) -> Offer | None:
        if (is_mig, capacity) not in self._claimed:
            self._claimed[is_mig, capacity] = self._pool.claimed(is_mig, capacity, self._constraints)
        return self._claimed[is_mig, capacity]


NO_NODES = NodePool()
