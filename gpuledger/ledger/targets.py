"""Telling the reader's own labels from those that a scrape, or a store, has added. Pure."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import repeat

from gpuledger.metrics import Metric
from gpuledger.sources.figures import Labels

_OWN = {name for metric in Metric for name in metric.declared.labels}
_NEVER_EMPTY = {"node", "namespace", "pod", "container"}


def node_of(labels: Labels) -> str:
    return labels.get("exported_node") or labels.get("node", "")


@dataclass
class Target:
    """One way in which a node's reader is scraped: by one job of one Prometheus, at one address."""

    cluster: str
    node: str
    stored_node: str  # the `node` label of its series, which a scrape may have overwritten
    added: set[tuple[str, str]] = field(default_factory=set)  # labels of its own that are named like the reader's

    def own_values(self, labels: Labels, names: Sequence[str]) -> tuple[str, ...]:
        """A scrape's label can displace the reader's, which then has `exported_` before it, or fill an empty one."""
        if not self.added and "exported_" not in "".join(labels):
            return tuple(map(labels.get, names, repeat("")))
        filled = {name for name, value in self.added if labels.get(name) == value} - _NEVER_EMPTY
        return tuple(
            labels.get("exported_" + name) or ("" if name in filled else labels.get(name, "")) for name in names
        )


class Targets:
    """Numbered as they are met. They are learnt from the reader's series about itself, which have only `node`."""

    def __init__(self, cluster_label: str) -> None:
        self._cluster_label = cluster_label
        self._numbers: dict[tuple[str, str, frozenset[tuple[str, str]]], int] = {}
        self._names: set[str] = set()
        self.all: list[Target] = []

    def _number(self, labels: Labels, added: frozenset[tuple[str, str]]) -> int:
        place = labels.get(self._cluster_label, ""), node_of(labels)
        number = self._numbers.setdefault((*place, added), len(self.all))
        if number == len(self.all):
            self.all.append(Target(*place, labels.get("node", "")))
        return number

    def _added(self, labels: Labels) -> frozenset[tuple[str, str]]:
        return frozenset([(name, labels[name]) for name in self._names if name in labels])

    def learn(self, labels: Labels) -> int:
        self._names |= labels.keys() - _OWN - {"__name__"}
        number = self._number(labels, self._added(labels))
        self.all[number].added |= {(name, labels[name]) for name in labels.keys() & _OWN - {"node"}}
        return number

    def any_of(self, cluster: str, node: str) -> int:
        """Stands for a target of the node that keeps none of the reader's series about itself."""
        return self._number({self._cluster_label: cluster, "node": node}, frozenset({("", "")}))

    def find(self, labels: Labels) -> int:
        place = labels.get(self._cluster_label, ""), node_of(labels)
        number = self._numbers.get((*place, self._added(labels)))
        return self.any_of(*place) if number is None else number
