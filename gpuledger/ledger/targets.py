"""Telling the reader's own labels from those that a scrape, or a store, has added. Pure."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import repeat
from typing import NamedTuple

from gpuledger.metrics import Metric
from gpuledger.sources.figures import Labels

_OWN = {name for metric in Metric for name in metric.declared.labels}
_NOT_A_TARGETS = {"__name__", *_OWN, *(f"exported_{name}" for name in _OWN)}
_NEVER_EMPTY = {"node", "namespace", "pod", "container"}


def node_of(labels: Labels) -> str:
    return labels.get("exported_node") or labels.get("node", "")


class NodeId(NamedTuple):
    """Where a reader runs."""

    cluster: str
    node: str
    namespace: str = ""  # a sidecar's
    pod: str = ""


@dataclass
class Target:
    """One way in which a reader is scraped: by one job of one Prometheus, at one address."""

    place: NodeId
    stored_node: str  # the `node` label of its series, which a scrape may have overwritten
    added: set[tuple[str, str]] = field(default_factory=set)  # labels of its own that are named like the reader's

    @property
    def cluster(self) -> str:
        return self.place.cluster

    def own_values(self, labels: Labels, names: Sequence[str]) -> tuple[str, ...]:
        """A scrape's label can displace the reader's, which then has `exported_` before it, or fill an empty one."""
        if self.place.pod:
            labels = {**labels, "exported_namespace": self.place.namespace, "exported_pod": self.place.pod}
        if not self.added and "exported_" not in "".join(labels):
            return tuple(map(labels.get, names, repeat("")))
        filled = {name for name, value in self.added if labels.get(name) == value} - _NEVER_EMPTY
        return tuple(
            labels.get("exported_" + name) or ("" if name in filled else labels.get(name, "")) for name in names
        )


class Targets:
    """Numbered as they are met. They are learnt from the reader's series about itself, which say only where it is."""

    def __init__(self, cluster_label: str, are_sidecars: bool = False) -> None:
        self._cluster_label, self._are_sidecars = cluster_label, are_sidecars
        self._numbers: dict[tuple[NodeId, frozenset[tuple[str, str]]], int] = {}
        self._names: set[str] = set()
        self.all: list[Target] = []

    def place_of(self, labels: Labels) -> NodeId:
        """A tenant controls what a sidecar says. So the scrape's namespace and pod count, and no `exported_` ones."""
        pod = (labels.get("namespace", ""), labels.get("pod", "")) if self._are_sidecars else ()
        return NodeId(labels.get(self._cluster_label, ""), node_of(labels), *pod)

    def _number(self, place: NodeId, added: frozenset[tuple[str, str]], stored_node: str) -> int:
        number = self._numbers.setdefault((place, added), len(self.all))
        if number == len(self.all):
            self.all.append(Target(place, stored_node))
        return number

    def _added(self, labels: Labels) -> frozenset[tuple[str, str]]:
        return frozenset([(name, labels[name]) for name in labels.keys() & self._names])

    def learn(self, labels: Labels) -> int:
        self._names |= labels.keys() - _NOT_A_TARGETS
        number = self._number(self.place_of(labels), self._added(labels), labels.get("node", ""))
        self.all[number].added |= {(name, labels[name]) for name in labels.keys() & _OWN - {"node"}}
        return number

    def any_of(self, place: NodeId) -> int:
        """Stands for a target of that reader that keeps none of its series about itself."""
        return self._number(place, frozenset({("", "")}), place.node)

    def find(self, labels: Labels) -> int:
        number = self._numbers.get((place := self.place_of(labels), self._added(labels)))
        return self.any_of(place) if number is None else number
