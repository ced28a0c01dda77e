"""Our own figures where a card has them, and dcgm-exporter's for the other cards, never both. Pure."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from gpuledger.metrics import Metric
from gpuledger.schema import BusyBasis
from gpuledger.sources.choice import SourceKind
from gpuledger.sources.dcgm.labels import Device
from gpuledger.sources.dcgm.placing import OurNodes
from gpuledger.sources.figures import Labels, Sample, Source, matching, source_of, summed
from gpuledger.workloads.sharing import Sharing

_Samples = Mapping[str, Sequence[Sample]]


def _uuid(labels: Labels) -> str:
    return labels.get("gpu_uuid", "")


def _place(labels: Labels) -> tuple[str, str]:
    return labels.get("node", ""), labels.get("index", "")


def _pod(labels: Labels) -> tuple[str, str]:
    return labels.get("namespace", ""), labels.get("pod", "")


def _container(labels: Labels) -> tuple[str, ...]:
    return *_pod(labels), labels.get("container", "")


def _is_only_a_name(labels: Labels) -> bool:
    """The exporter has no figures for a sharer."""
    return "pod" in labels and labels.get("sharing") != Sharing.EXCLUSIVE


@dataclass
class OurCoverage:
    """The labels of our own readers, cards and containers."""

    readers: Sequence[Labels] = ()
    cards: Sequence[Labels] = ()
    uses: Sequence[Labels] = ()

    @classmethod
    def of(cls, source: Source) -> "OurCoverage":
        metrics = Metric.READER_INFO, Metric.CARD_INFO, Metric.INFO
        found = source.query(metrics, {})
        return cls(*([labels for labels, _ in found[metric]] for metric in metrics))

    @property
    def uuids(self) -> set[str]:
        """A sidecar that cannot tell which cards are its pod's lists all that it sees, and has none of them."""
        read = (each for each in self.cards if source_of(each) is SourceKind.READER)
        return {*map(_uuid, read), *map(_uuid, self.uses)} - {""}

    @property
    def read_nodes(self) -> set[str]:
        return {each.get("node", "") for each in self.readers if source_of(each) is SourceKind.READER}

    @property
    def nodes(self) -> OurNodes:
        nodes: dict[str | tuple[str, str], str] = {_pod(each): each.get("node", "") for each in self.uses}
        return nodes | {_uuid(each): each.get("node", "") for each in (*self.uses, *self.cards) if _uuid(each)}


@dataclass
class CombinedSource:
    own: Source | None
    exported: _Samples
    name: str
    gives_way: Callable[[Labels], bool] | None = None  # for a sample of `own`
    notes: list[str] = field(default_factory=list)

    @property
    def failures(self) -> Mapping[str, str]:
        return self.own.failures if self.own else {}

    def query(self, metrics: Sequence[str], match: Labels, by: Sequence[str] | None = None) -> dict[str, list[Sample]]:
        own = self.own.query(metrics, match, None if self.gives_way else by) if self.own else {}
        found = {}
        for metric in metrics:
            kept = (each for each in own.get(metric, ()) if not (self.gives_way and self.gives_way(each.labels)))
            samples = [*kept, *matching(self.exported.get(metric, ()), match)]
            found[metric] = samples if by is None else summed(samples, by)
        return found


def _our_names(ours: OurCoverage, cards: Sequence[Labels], holders: Sequence[Labels]) -> dict[str, str]:
    """For each of the exporter's cards. Where the scrape dropped the UUID, its index or its holder tells.

    A sidecar numbers only the cards that it sees, so its index tells nothing.
    """
    names = {_uuid(each): _uuid(each) for each in cards}
    read = {_place(each): _uuid(each) for each in ours.cards if source_of(each) is SourceKind.READER}
    nameless = {_uuid(each): _place(each) for each in cards if not Device(_uuid(each)).has_uuid}
    for uuid, (node, index) in nameless.items():
        # A reader whose driver does not answer knows its cards only by their UUIDs.
        names[uuid] = read.get((node, index)) or read.get((node, ""), uuid)
    held = defaultdict(list)
    for each in ours.uses:
        if _uuid(each) and source_of(each) is SourceKind.SIDECAR:
            held[_container(each)].append(_uuid(each))
    for each in holders:
        if _uuid(each) in nameless and held[_container(each)]:
            names[_uuid(each)] = held[_container(each)].pop()
    return names


class _Overlap:
    """Which samples of each side are left out."""

    def __init__(self, ours: OurCoverage, cards: Sequence[Labels], holders: Sequence[Labels]) -> None:
        self._names, our_uuids = _our_names(ours, cards, holders), ours.uuids
        self._read_nodes, self._our_containers = ours.read_nodes, set(map(_container, ours.uses))
        self._theirs = {uuid for uuid, name in self._names.items() if name not in our_uuids}
        # A sidecar that does not know its card gives its request. That is the better figure only for a sharer.
        whole = (each for each in holders if _uuid(each) in self._theirs and not _is_only_a_name(each))
        self._replaced = {_container(each) for each in ours.uses if not _uuid(each)} & set(map(_container, whole))
        # Among cards with no UUID, a sidecar's that could not be found is one of them.
        vague_nodes = {each["node"] for each in cards if not Device(_uuid(each)).has_uuid}
        taken = set(self._names.values()) & our_uuids
        self._listed_twice = {
            _uuid(each)
            for each in ours.cards
            if source_of(each) is SourceKind.SIDECAR
            and _uuid(each) not in taken
            and (_uuid(each) in self._theirs or each.get("node") in vague_nodes)
        }

    @property
    def affects_ours(self) -> bool:
        return bool(self._replaced or self._listed_twice)

    def gives_way(self, labels: Labels) -> bool:
        """For a sample of ours."""
        if "allocator" in labels:  # of a container
            return not _uuid(labels) and _container(labels) in self._replaced
        return _uuid(labels) in self._listed_twice

    def is_kept(self, metric: str, labels: Labels) -> bool:
        """For a sample of the exporter's."""
        if Metric(metric).family == "reader":
            return labels["node"] not in self._read_nodes
        if _uuid(labels) in self._theirs and not _is_only_a_name(labels):
            return True
        # With no figures, a holder may stand beside a sidecar's pod, so that a sum shows what it lacks.
        is_unseen = _uuid(labels) in self._theirs or labels["node"] not in self._read_nodes
        return metric == Metric.INFO and is_unseen and _container(labels) not in self._our_containers

    def relabelled(self, labels: Labels) -> Labels:
        if not _uuid(labels) or _uuid(labels) in self._theirs:
            return labels
        unknown = {"held_basis": "", "busy_basis": BusyBasis.UNSUPPORTED.value}
        return {**labels, **unknown, "gpu_uuid": self._names[_uuid(labels)]}


def combined(own: Source, ours: OurCoverage, exported: _Samples, name: str) -> CombinedSource:
    cards, holders = ([labels for labels, _ in exported.get(each, ())] for each in (Metric.CARD_INFO, Metric.INFO))
    overlap = _Overlap(ours, cards, holders)
    kept = {
        metric: [
            Sample(overlap.relabelled(labels), value) for labels, value in found if overlap.is_kept(metric, labels)
        ]
        for metric, found in exported.items()
    }
    return CombinedSource(own, kept, name, overlap.gives_way if overlap.affects_ours else None)
