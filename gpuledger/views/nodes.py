"""One row per node. Pure."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from gpuledger.cluster.nodes import NodeView
from gpuledger.cluster.pods import PodView, devices_of
from gpuledger.sources.choice import SourceKind
from gpuledger.sources.figures import CardUse, Figures, ReaderState, Use, total
from gpuledger.views.cards import card_rows
from gpuledger.workloads.sharing import Sharing


@dataclass(slots=True)
class NodeRow:
    name: str
    node: NodeView | None
    pods: list[PodView]
    cards: list[CardUse]
    held: float | None
    uses: list[Use] = field(default_factory=list)
    seen_by: SourceKind | None = None  # a sidecar only where nothing sees the whole node
    lacks_holdings: bool = False

    @property
    def offering(self) -> NodeView | None:
        """The node, where what it offers is known."""
        return None if self.node is None or self.node.is_unread else self.node

    @property
    def allocated(self) -> int | None:
        return devices_of(self.pods) if self.node else None

    @property
    def card_count(self) -> int | None:
        labelled = self.node.labelled_cards if self.node else None
        if self.seen_by is SourceKind.SIDECAR:
            return labelled
        if self.seen_by is SourceKind.DCGM:  # some of its releases leave out free cards
            return max(labelled or 0, len(self.cards))
        if self.cards or self.node is None:
            return len(self.cards)
        return labelled if self.node.has_gpus or self.node.is_unread else 0

    @property
    def lacks_cards(self) -> bool:
        if self.seen_by is SourceKind.SIDECAR or not self.cards:
            return self.mode != "none"
        return self.card_count != len(self.cards)

    @property
    def replicas(self) -> list[int]:
        """Replicas a card, by the kubelet if a reader is there to ask it, and by the node's labels if not."""
        if counted := {int(card.replicas) for card in self.cards if card.replicas}:
            return sorted(counted)
        label = self.node.meta.label("nvidia.com/gpu.replicas") if self.node else ""
        return [int(label) or 1] if label.isdecimal() else []

    @property
    def mode(self) -> str:
        """Arena's word for it."""
        if self.node and self.node.meta.label("ack.node.gpu.schedule") == "topology":
            return "topology"
        by_reader = any((card.replicas or 0) > 1 and card.info.get("mig") != "true" for card in self.cards)
        by_reader |= any(use["sharing"] == Sharing.FRACTION for use in self.uses)
        by_others = any(
            use.source is not SourceKind.READER and use["sharing"] not in ("", Sharing.EXCLUSIVE) for use in self.uses
        )
        if by_reader or by_others or (self.node and self.node.is_shared):
            return "share"
        return "exclusive" if self.cards or self.uses or (self.node and self.node.has_gpus) else "none"

    @property
    def figures(self) -> Figures:
        bases = frozenset(card.info.get("busy_basis", "") for card in self.cards) - {""}
        return Figures(
            self.held,
            total(card.busy for card in self.cards),
            total(card.memory for card in self.cards),
            bases=bases,
            lacks_nodes=self.lacks_cards,
            lacks_holdings=self.lacks_holdings,
            video=sum(max(card.encoder or 0, card.decoder or 0) for card in self.cards),
            sources=frozenset(each.source for records in (self.cards, self.uses) for each in records),
            lacks_memory=any(card.memory is None for card in self.cards),
        )

    @property
    def memory_total(self) -> float | None:
        """The exporter gives the size of each MIG instance, and seldom that of their card."""
        is_short = self.lacks_cards or any(card.memory_total is None for card in self.cards)
        return None if is_short else total(card.memory_total for card in self.cards)


def _add_holdings(row: NodeRow) -> None:
    row.lacks_holdings = any(each.is_partial for each in card_rows(row.cards, row.uses))
    if row.seen_by is not SourceKind.READER and row.cards:
        seen = {(use["namespace"], use["pod"]) for use in row.uses if use.held is not None}
        row.lacks_holdings |= any(
            pod.is_allocated and (pod.meta.namespace, pod.meta.name) not in seen for pod in row.pods
        )
        row.lacks_holdings |= any(use.held is None for use in row.uses)
    # Only a node that is seen whole is known to have nothing held.
    row.held = sum(use.held or 0 for use in row.uses) or (None if row.lacks_holdings or row.lacks_cards else 0.0)
    row.held = row.held if row.cards or row.uses else None


def node_rows(
    nodes: Sequence[NodeView],
    pods: Sequence[PodView],
    cards: Sequence[CardUse],
    uses: Sequence[Use],
    readers: Mapping[str, ReaderState] | None = None,
) -> list[NodeRow]:
    rows = {node.name: NodeRow(node.name, node, [], [], None) for node in nodes}

    def row_of(name: str) -> NodeRow:
        return rows.get(name) or rows.setdefault(name, NodeRow(name, None, [], [], None))

    for card in cards:
        row_of(card.node).cards.append(card)
    for use in uses:
        if use["node"] in rows or use.source is not SourceKind.READER:
            row_of(use["node"]).uses.append(use)
    for pod in pods:
        if pod.node in rows and not pod.is_finished and pod.devices != 0:
            rows[pod.node].pods.append(pod)
    for name, row in rows.items():
        kinds = {*row.figures.sources, *([readers[name].source] if readers and name in readers else ())}
        widest_first = SourceKind.READER, SourceKind.DCGM, SourceKind.SIDECAR
        row.seen_by = next((kind for kind in widest_first if kind in kinds), None)
        _add_holdings(row)
    return [rows[name] for name in sorted(rows)]


def all_together(rows: Sequence[NodeRow], may_lack_nodes: bool = False) -> Figures:
    parts = [row.figures for row in rows]
    return Figures(
        total(each.held for each in parts),
        total(each.busy for each in parts),
        bases=frozenset().union(*(each.bases for each in parts)),
        lacks_nodes=may_lack_nodes or any(each.lacks_nodes for each in parts),
        lacks_holdings=any(each.lacks_holdings for each in parts),
    )
