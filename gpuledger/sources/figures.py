"""Metric samples as records of containers, cards and readers. Pure."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from operator import itemgetter
from typing import Any, NamedTuple, Protocol

from gpuledger import schema
from gpuledger.metrics import Metric, labels_of
from gpuledger.schema import Allocator, BusyBasis
from gpuledger.sources.choice import SourceKind
from gpuledger.workloads.frameworks import PLACEHOLDER

Labels = Mapping[str, str]

JOB_LABELS = ("namespace", "job_kind", "job_name", "role", "scheduler", "queue")  # to sum by for a list of jobs
SOURCE_LABEL = "source_kind"  # a `Source` puts it on each sample that is not a node reader's


class Sample(NamedTuple):
    labels: Labels  # one that is empty is missing
    value: float


class Source(Protocol):
    name: str

    @property
    def failures(self) -> Mapping[str, str]:
        """Nodes whose reader could not be scraped, and why."""

    def query(self, metrics: Sequence[str], match: Labels, by: Sequence[str] | None = None) -> dict[str, list[Sample]]:
        """Each series once, however often it was scraped, and a sidecar's only where the node has no reader.

        With `by`, their sums.
        """


_KINDS = {each.value: each for each in SourceKind}


def source_of(labels: Labels) -> SourceKind:
    return _KINDS.get(labels.get(SOURCE_LABEL, ""), SourceKind.READER)


def of_a_sidecar(sample: Sample) -> Sample:
    return Sample({**sample.labels, SOURCE_LABEL: SourceKind.SIDECAR.value}, sample.value)


def matching(samples: Iterable[Sample], match: Labels) -> Iterator[Sample]:
    if not match:
        return iter(samples)
    return (each for each in samples if all(each.labels.get(name, "") == value for name, value in match.items()))


def distinct(metric: str, samples: Iterable[Sample]) -> list[Sample]:
    names, samples = labels_of(metric), list(samples)
    try:
        values_of = itemgetter(*names)  # quicker, where no label is missing, as in a scrape
        return list({values_of(sample.labels): sample for sample in samples}.values())
    except KeyError:
        return list({tuple(map(sample.labels.get, names)): sample for sample in samples}.values())


def summed(samples: Iterable[Sample], by: Sequence[str]) -> list[Sample]:
    totals: dict[tuple[str, ...], float] = defaultdict(float)
    for labels, value in samples:
        totals[tuple(labels.get(name, "") for name in by)] += value
    return [Sample(dict(zip(by, key, strict=True)), value) for key, value in totals.items()]


def total(values: Iterable[float | None]) -> float | None:
    """The sum of what is known; None where nothing is."""
    known = [value for value in values if value is not None]
    return sum(known) if known else None


_UNKNOWN = (BusyBasis.UNSUPPORTED, BusyBasis.UNJOINED, BusyBasis.FAILED)
_BASES = ("busy_basis", "held_basis", "queue_basis", SOURCE_LABEL)


@dataclass(slots=True)
class Use:
    """A container on a card, or the sum of several. None is not known."""

    labels: dict[str, str]
    info: list[Labels] = field(default_factory=list)  # none: it has ended, and only its counters remain
    held: float | None = None
    devices: float | None = None
    busy: float | None = None
    memory: float | None = None
    memory_held: float | None = None
    processes: float | None = None
    idle_for: float | None = None
    last_used: float | None = None
    busy_seconds: float | None = None
    encoder: float | None = None
    decoder: float | None = None
    pending_for: float | None = None
    held_seconds: float | None = None
    idle_seconds: float | None = None
    unobserved_seconds: float | None = None
    source: SourceKind = SourceKind.READER  # of a sum, that of a part which is not a node reader's
    tensor: float | None = None  # these two are dcgm-exporter's, whatever the source
    sm: float | None = None

    def __getitem__(self, label: str) -> str:
        if found := self.labels.get(label):
            return found
        for each in self.info:
            if found := each.get(label):
                return found
        return ""

    @property
    def card(self) -> tuple[str, str]:
        return self["node"], self["gpu_uuid"]

    @property
    def container(self) -> tuple[str, ...]:
        return self["namespace"], self["pod"], self["pod_uid"], self["container"]

    @property
    def job(self) -> tuple[str, str, str]:
        return self["namespace"], self["job_kind"], self["job_name"] or self["pod"]

    @property
    def title(self) -> str:
        return f"{self['namespace']}/{self['pod']}/{self['container']}"

    @property
    def is_live(self) -> bool:
        return bool(self.info) or self.held is not None

    @property
    def is_holder(self) -> bool:
        return self["allocator"] in (Allocator.DEVICE_PLUGIN, Allocator.DRA)

    @property
    def is_placeholder(self) -> bool:
        return self["role"] == PLACEHOLDER

    @property
    def has_outlived_pod(self) -> bool:
        """Of the containers whose allocator is not known, only these are known to hold nothing."""
        return self["allocator"] == Allocator.UNKNOWN and self.held == 0 and bool(self.processes)

    @property
    def video(self) -> float:
        return max(self.encoder or 0.0, self.decoder or 0.0)


@lru_cache(maxsize=64)
def _one_copy(members: frozenset[Any]) -> frozenset[Any]:
    """Thousands of jobs have the same few."""
    return members


@dataclass(slots=True)
class Figures:
    """Several uses together."""

    held: float | None = None
    busy: float | None = None
    memory: float | None = None
    reserved: float | None = None
    bases: frozenset[str] = frozenset()
    is_declared: bool = False
    lacks_nodes: bool = False  # or pods: a part that no source sees
    lacks_holdings: bool = False
    video: float = 0.0
    sources: frozenset[SourceKind] = frozenset()
    lacks_memory: bool = False

    @classmethod
    def of(cls, uses: Sequence[Use]) -> "Figures":
        working = [use for use in uses if not use.is_placeholder]
        return cls(
            total(use.held for use in working),
            total(use.busy for use in working),
            total(use.memory for use in working),
            total(use.held for use in uses if use.is_placeholder),
            _one_copy(frozenset(info.get("busy_basis", "") for use in working for info in use.info) - {""}),
            any(info.get("held_basis") == "declared" for use in working for info in use.info),
            lacks_holdings=any(not info.get("held_basis") for use in working for info in use.info),
            video=sum(use.video for use in working),
            sources=_one_copy(frozenset(use.source for use in uses)),
            lacks_memory=any(use.memory is None for use in working),
        )

    @property
    def is_partial(self) -> bool:
        lacks = self.lacks_nodes or self.lacks_holdings or (self.lacks_memory and self.memory is not None)
        return lacks or not self.bases.isdisjoint(_UNKNOWN)

    @property
    def is_estimated(self) -> bool:
        return BusyBasis.ESTIMATED in self.bases


@dataclass(slots=True)
class CardUse:
    node: str
    uuid: str
    info: Labels = field(default_factory=dict)
    busy: float | None = None
    unattributed: float | None = None
    host_busy: float | None = None
    memory: float | None = None
    memory_total: float | None = None
    power: float | None = None
    power_limit: float | None = None
    replicas: float | None = None
    unhealthy_replicas: float | None = None
    unheld_memory: float | None = None
    unobserved_holding: float | None = None
    encoder: float | None = None
    decoder: float | None = None
    source: SourceKind = SourceKind.READER

    @property
    def index(self) -> int | None:
        index = self.info.get("index", "")
        return int(index) if index.isdecimal() else None


@dataclass(slots=True)
class ReaderState:
    reading_age: float
    problems: list[str] = field(default_factory=list)
    attributed: float | None = None
    is_sidecar: bool = False  # so it sees only some of the node's pods
    source: SourceKind = SourceKind.READER  # a sidecar only where nothing sees the whole node


_USE_FIELDS = [each for each in Metric if each.family == "container" and each.declared.field]
_CARD_FIELDS = [each for each in Metric if each.family == "gpu" and each.declared.field]
_SUMMABLE = [each for each in _USE_FIELDS if each.declared.adds_up]


def read_uses(source: Source, match: Labels, by: Sequence[str] | None = None, *, ended_too: bool = False) -> list[Use]:
    info, fields = Metric.INFO, _USE_FIELDS if by is None else _SUMMABLE
    if by is None:
        found = source.query([*fields, info], match)
    else:
        found = source.query(fields, match, by) | source.query([info], match, (*by, *_BASES))
    names = by or schema.SERIES_LABELS
    uses: dict[tuple[str, ...], Use] = {}
    by_labels: dict[int, Use] = {}  # a scrape's samples of one series share their labels
    for metric, samples in found.items():
        attribute = Metric(metric).declared.field
        for labels, value in samples:
            if (use := by_labels.get(id(labels))) is None:
                key = tuple([labels.get(name, "") for name in names])
                use = uses.get(key) or uses.setdefault(key, Use(dict(zip(names, key, strict=True))))
                by_labels[id(labels)] = use
            if SOURCE_LABEL in labels and use.source is SourceKind.READER:
                use.source = source_of(labels)
            if metric == info:
                use.info.append(labels)
            else:
                setattr(use, attribute, value)
    return [use for _, use in sorted(uses.items()) if ended_too or use.is_live]


def add_least_idle(source: Source, match: Labels, by: Sequence[str], sums: Sequence[Use]) -> None:
    """Idle times do not add up. A sum has its parts' shortest, which needs asking only where none of them is busy."""
    resting = {tuple(use.labels[name] for name in by): use for use in sums if use.busy == 0}
    for labels, value in source.query([Metric.IDLE_DURATION], match)[Metric.IDLE_DURATION] if resting else ():
        if use := resting.get(tuple(labels.get(name, "") for name in by)):
            use.idle_for = value if use.idle_for is None else min(use.idle_for, value)


def read_cards(source: Source, match: Labels) -> list[CardUse]:
    cards: dict[tuple[str, str], CardUse] = {}
    for metric, samples in source.query([*_CARD_FIELDS, Metric.CARD_INFO], match).items():
        attribute = Metric(metric).declared.field
        for labels, value in samples:
            key = labels.get("node", ""), labels.get("gpu_uuid", "")
            card = cards.get(key) or cards.setdefault(key, CardUse(*key, source=source_of(labels)))
            if metric == Metric.CARD_INFO:
                card.info = labels
            else:
                setattr(card, attribute, value)
    return sorted(cards.values(), key=lambda card: (card.node, card.index is None, card.index, card.uuid))


def read_readers(source: Source) -> dict[str, ReaderState]:
    age, problem, attributed = Metric.READER_LAST_READING_AGE, Metric.READER_PROBLEM, Metric.READER_ATTRIBUTED
    found = source.query([age, problem, attributed, Metric.READER_INFO], {})
    readers = {labels.get("node", ""): ReaderState(value) for labels, value in found[age]}
    for labels, _ in found[problem]:
        if reader := readers.get(labels.get("node", "")):
            reader.problems.append(labels.get("problem", ""))
    for labels, value in found[attributed]:
        if reader := readers.get(labels.get("node", "")):
            reader.attributed = value
    for labels, _ in found[Metric.READER_INFO]:
        if reader := readers.get(labels.get("node", "")):
            reader.source = SourceKind.SIDECAR if labels.get("mode") == "sidecar" else source_of(labels)
            reader.is_sidecar = reader.source is SourceKind.SIDECAR
    return readers


def nodes_seen_whole(readers: Mapping[str, ReaderState]) -> set[str]:
    """By a node reader. One that cannot ask the kubelet may have no series at all for a holder."""
    read = (node for node, reader in readers.items() if reader.source is SourceKind.READER)
    return {node for node in read if schema.Problem.KUBELET not in readers[node].problems}
