"""The time in which the exporter did not list a card, and who may have held it then. Pure."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gpuledger.ledger.dcgm.meters import MeterReading, watts_between
from gpuledger.ledger.dcgm.places import NodeName
from gpuledger.ledger.dcgm.tracks import ListedCard
from gpuledger.ledger.entries import Entry, EntryKind
from gpuledger.ledger.request import REACH
from gpuledger.ledger.spans import TOUCHING, Claimed, Span, outside, united
from gpuledger.sources.dcgm.labels import Device
from gpuledger.sources.period import LATE_DATA, Period
from gpuledger.units import HOUR

_NodeKey = tuple[str, str]


class Edge(NamedTuple):
    """A card at a moment when it begins or ceases to be listed."""

    time: float
    node: NodeName
    slot: str  # its index on the node
    blank: Entry
    holder: Entry | None = None  # the same with the labels of one that had all of the card
    is_held: bool = False
    meter: MeterReading | None = None

    @property
    def labelled(self) -> Entry:
        return self.holder or self.blank


@dataclass(slots=True)
class _Listing:
    first: Edge
    last: Edge


class _Absence(NamedTuple):
    kind: EntryKind
    span: Span
    blank: Entry
    watts: float | None = None


class Absences:
    def __init__(self, period: Period) -> None:
        self._period = period
        self._listings: dict[ListedCard, list[_Listing]] = defaultdict(list)
        self.known_nodes: set[_NodeKey] = set()  # to kube-state-metrics
        self.running: dict[_NodeKey, list[Span]] = defaultdict(list)  # when it shows GPU pods on an unlisted node

    def add(self, card: ListedCard, first: Edge, last: Edge) -> None:
        """In any order of cards, and each card's in the order of time."""
        listings = self._listings[card]
        if listings and first.time <= listings[-1].last.time + TOUCHING:
            listings[-1].last = last
        else:
            listings.append(_Listing(first, last))

    def last_seen(self) -> dict[_NodeKey, float]:
        found: dict[_NodeKey, float] = {}
        for card, listings in self._listings.items():
            key, time = (card.cluster, listings[-1].last.node.text), listings[-1].last.time
            found[key] = max(time, found.get(key, time))
        return found

    def _between(self, listings: Sequence[_Listing]) -> Iterator[_Absence]:
        for before, after in zip((each.last for each in listings), (each.first for each in listings[1:]), strict=False):
            # A cloud gives one card to one machine after another.
            if before.node.may_be(after.node):
                watts = before.meter and after.meter and watts_between(before.meter, after.meter)
                is_before = before.time > self._period.start and (before.is_held or not after.is_held)
                blank = (before if is_before else after).labelled
                yield _Absence(EntryKind.UNOBSERVED, (before.time, after.time), blank, watts or None)

    def _of_a_node(
        self, key: _NodeKey, cards: Mapping[ListedCard, _Listing], recorded: float
    ) -> Iterator[tuple[ListedCard, _Absence]]:
        """`cards` has each one's first and last time on the node. `recorded` is the cluster's last."""
        came, went = min(each.first.time for each in cards.values()), max(each.last.time for each in cards.values())
        latest = [each for each in cards.values() if each.last.time > went - LATE_DATA]
        # A node that goes with its cards free has left the cluster. One that goes with them held may not have.
        if key in self.known_nodes:
            lost = [span for span in united(self.running[key]) if span[1] > went]
        else:
            is_held = any(each.last.is_held for each in latest) and went > self._period.start
            lost = [(went, min(went + REACH, recorded))] if is_held and went < recorded - LATE_DATA else []
        for card, own in cards.items():
            # Some releases leave out the free cards of a node that has a held one.
            rivals = [each for each in cards.values() if each is not own and each.first.slot == own.first.slot]
            if own.first.time > came + LATE_DATA and not any(each.first.time < own.first.time for each in rivals):
                yield card, _Absence(EntryKind.MISSING, (came, own.first.time), own.first.blank)
            if not any(each.last.time > own.last.time for each in rivals):
                if own.last.time < went - LATE_DATA:
                    yield card, _Absence(EntryKind.MISSING, (own.last.time, went), own.last.blank)
                yield from ((card, _Absence(EntryKind.MISSING, (max(a, went), b), own.last.labelled)) for a, b in lost)

    def _all(self) -> Iterator[tuple[ListedCard, _Absence]]:
        nodes: dict[_NodeKey, dict[ListedCard, _Listing]] = defaultdict(dict)
        recorded: dict[str, float] = {}
        for card, listings in self._listings.items():
            yield from ((card, each) for each in self._between(listings))
            recorded[card.cluster] = max(listings[-1].last.time, recorded.get(card.cluster, 0))
            node = listings[-1].last.node
            first = next(each.first for each in listings if each.first.node.may_be(node) or each is listings[-1])
            nodes[card.cluster, node.text][card] = _Listing(first, listings[-1].last)
        for key, cards in nodes.items():
            yield from self._of_a_node(key, cards, recorded[key[0]])

    def entries(self, claimed: Claimed) -> Iterator[Entry]:
        for card, (kind, (start, end), blank, watts) in self._all():
            taken = claimed.times(card.name if Device(card.name).has_uuid else "", blank.node)
            if kind is EntryKind.MISSING and taken and start < taken[-1][1] < end:
                end = taken[-1][1]  # how it ended is for the better source to say
            for hour, since, until in _by_hour(
                outside((max(start, self._period.start), min(end, self._period.end)), taken)
            ):
                seconds = until - since
                yield blank._replace(
                    hour=hour,
                    start_time=since,
                    end_time=until,
                    kind=kind,
                    held_seconds=seconds if kind is EntryKind.UNOBSERVED else None,
                    unknown_seconds=seconds,
                    energy_joules=watts and watts * seconds,
                )


def _by_hour(spans: Iterable[Span]) -> Iterator[tuple[int, float, float]]:
    for start, end in spans:
        for hour in range(int(start) // HOUR * HOUR, int(end - TOUCHING) + 1, HOUR):
            yield hour, max(start, hour), min(end, hour + HOUR)
