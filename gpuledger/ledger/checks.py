"""What stored series cannot say if they are sound, and what a reader of their entries should know. Pure."""

from collections.abc import Iterator

import numpy as np

from gpuledger.durations import format_moment
from gpuledger.errors import GpuledgerError
from gpuledger.ledger.arrays import Flags, Floats, Indexes, totals
from gpuledger.ledger.booking import Booking
from gpuledger.ledger.rises import HELD, SLACK
from gpuledger.sources.period import LATE_DATA, Period
from gpuledger.units import HOUR

_DRIFT = 0.001  # of two clocks
_TOO_MANY = "has more hours than its cards existed for"


class ImpossibleHoursError(GpuledgerError):
    """The stored series contradict each other, so that any figure from them could be wrong."""


class Inspection:
    def __init__(self, booking: Booking, period: Period) -> None:
        self._booking, self._timeline, self._cards = booking, booking.timeline, booking.books.cards
        self._matters = (self._timeline.time > period.start) & (self._timeline.start < period.end)

    def _refuse(self, fault: str, segment: Indexes, excess: Floats, is_wrong: Flags) -> None:
        if not (is_wrong := is_wrong & self._matters[segment]).any():
            return
        timeline, worst = self._timeline, np.where(is_wrong, excess, 0).argmax()
        cluster, node, *_ = list(timeline.places)[timeline.place[segment[worst]]]
        start, end = (format_moment(times[segment[worst]]) for times in (timeline.start, timeline.time))
        raise ImpossibleHoursError(
            f"node {node}{f' of cluster {cluster}' if cluster else ''} {fault}: {excess[worst] / HOUR:.2f} too many "
            f"between {start} and {end}. Its stored series contradict each other; look for a rule that relabels or "
            "drops them, or for clusters that no label tells apart"
        )

    def _limit(self, group: Indexes, segment: Indexes, claimed: Floats, there: Floats, slack: Floats | float) -> None:
        """A small excess is an error too if it keeps coming, in one group."""
        excess = np.where(self._matters[segment], claimed - there * (1 + _DRIFT), 0)
        overall = totals(group, excess, group.max(initial=0) + 1)[group]
        self._refuse(_TOO_MANY, segment, claimed - there, (excess > slack) | ((excess > 0) & (overall > slack)))

    def refuse_the_impossible(self) -> None:
        books, cards, size = self._booking.books, self._cards, len(self._timeline.time)
        self._limit(cards.card, cards.segment, cards.capacity, cards.segment_seconds, SLACK)
        self._limit(cards.card, cards.segment, books.held, cards.capacity, SLACK)
        # A holding whose card is not known may be of a card that the reader cannot see.
        counted = totals(cards.segment, cards.is_counted.astype(float), size)
        at = np.flatnonzero((counted > 0) & (books.unplaced == 0))
        capacity = totals(cards.segment, cards.capacity, size)[at]
        claimed = capacity - books.available[at] + books.unscraped[at]
        self._limit(self._timeline.place[at], at, claimed, capacity, SLACK * counted[at])
        surplus = self._booking.reconciled.surplus
        held = surplus.amounts[:, HELD]
        self._refuse("has more hours in its containers than in their queue", surplus.segment, held, held > 0)

    def doubts(self) -> Iterator[tuple[str, str]]:
        """Each with a node that it is about."""
        cards = self._cards
        doubled = np.minimum(cards.counts_from, cards.end) - cards.start > LATE_DATA
        for doubt, segments in {
            "two readers counted the same cards at once, and the cards are counted once": cards.segment[doubled],
            "a card has no count of its capacity, so its free hours are lacking": cards.segment[~cards.is_counted],
            "a container was first stored late, and its queue's total is used": self._booking.reconciled.late,
        }.items():
            places = set(self._timeline.place[segments[self._matters[segments]]].tolist())
            yield from ((doubt, self._timeline.nodes[place]) for place in places)
