"""Our own figures where a card has them, and dcgm-exporter's for the other cards, never both. Pure."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from gpuledger.metrics import Metric
from gpuledger.schema import BusyBasis
from gpuledger.sources.choice import SourceKind
from gpuledger.sources.dcgm.placing import OurNodes
from gpuledger.sources.figures import Labels, Sample, Source, matching, source_of, summed
from gpuledger.workloads.sharing import Sharing

_Samples = Mapping[str, Sequence[Sample]]


def _uuid(labels: Labels) -> str:
    return labels.get("gpu_uuid", "")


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


def _our_names(ours: OurCoverage, cards: Sequence[Labels]) -> dict[str, str]:
    """For each of the exporter's cards. They differ where the scrape dropped the UUID."""
    by_place = {(each.get("node"), each.get("index")): _uuid(each) for each in ours.cards}
    return {
        _uuid(each): by_place.get((each.get("node"), each.get("index")), _uuid(each))
        if "/" in _uuid(each)
        else _uuid(each)
        for each in cards
    }


def combined(own: Source, ours: OurCoverage, exported: _Samples, name: str) -> CombinedSource:
    names = _our_names(ours, [labels for labels, _ in exported.get(Metric.CARD_INFO, ())])
    our_uuids, read_nodes = ours.uuids, ours.read_nodes
    theirs = {uuid for uuid, our_name in names.items() if our_name not in our_uuids}
    holders = [labels for labels, _ in exported.get(Metric.INFO, ()) if _uuid(labels) in theirs]
    # A sidecar that does not know its card gives its request. That is the better figure only for a sharer.
    cardless = {_container(each) for each in ours.uses if not _uuid(each)}
    replaced = cardless & {_container(each) for each in holders if each.get("sharing") == Sharing.EXCLUSIVE}
    unused = {names[uuid] for uuid in theirs} & set(map(_uuid, ours.cards))
    our_containers = set(map(_container, ours.uses))

    def is_kept(metric: str, labels: Labels) -> bool:
        if Metric(metric).family == "reader":
            return labels["node"] not in read_nodes
        if _uuid(labels) in theirs and not _is_only_a_name(labels):
            return True
        # With no figures, it may stand beside a sidecar's pod, so that a sum shows what it lacks.
        is_unseen = _uuid(labels) in theirs or labels["node"] not in read_nodes
        return metric == Metric.INFO and is_unseen and _container(labels) not in our_containers

    def gives_way(labels: Labels) -> bool:
        return _uuid(labels) in unused or (
            "allocator" in labels and not _uuid(labels) and _container(labels) in replaced
        )

    def renamed(labels: Labels) -> Labels:
        if not _uuid(labels):
            return labels
        unknown = {} if _uuid(labels) in theirs else {"held_basis": "", "busy_basis": BusyBasis.UNSUPPORTED.value}
        return {**labels, **unknown, "gpu_uuid": names[_uuid(labels)]}

    kept = {
        metric: [Sample(renamed(labels), value) for labels, value in samples if is_kept(metric, labels)]
        for metric, samples in exported.items()
    }
    return CombinedSource(own, kept, name, gives_way if unused or replaced else None)
