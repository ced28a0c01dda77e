"""No period holds more hours than its cards existed for. Pure."""

import numpy as np

from gpuledger.durations import format_moment
from gpuledger.errors import GpuledgerError
from gpuledger.ledger.arrays import Floats, Indexes, totals
from gpuledger.ledger.entries import HOUR
from gpuledger.ledger.posting import Books
from gpuledger.ledger.statements import Timeline
from gpuledger.sources.period import Period

_SLACK = 120.0  # seconds of one card: a scrape can come between two queries
_DRIFT = 0.001  # of two clocks


class ImpossibleHoursError(GpuledgerError):
    """The stored series contradict each other, so that any figure from them could be wrong."""


def _check(
    timeline: Timeline, period: Period, group: Indexes, segment: Indexes, claimed: Floats, there: Floats, cards: Floats
) -> None:
    """A small excess is an error too if it keeps coming, in one group."""
    counts = (timeline.time[segment] > period.start) & (timeline.start[segment] < period.end)
    excess = np.where(counts, claimed - there * (1 + _DRIFT), 0)
    overall = totals(group, excess, group.max(initial=0) + 1)[group]
    is_wrong = np.maximum(excess, np.where(excess > 0, overall, 0)) > _SLACK * cards
    if not is_wrong.any():
        return
    worst = np.where(is_wrong, excess, 0).argmax()
    cluster, node = list(timeline.places)[timeline.place[segment[worst]]]
    start, end = (format_moment(each[segment[worst]]) for each in (timeline.start, timeline.time))
    raise ImpossibleHoursError(
        f"node {node}{f' of cluster {cluster}' if cluster else ''} has more hours than its cards existed for: "
        f"{claimed[worst] / HOUR:.2f} of {there[worst] / HOUR:.2f} between {start} and {end}. Its stored series "
        "contradict each other; look for a rule that relabels or drops them, or for clusters that no label tells apart"
    )


def check_limits(timeline: Timeline, books: Books, period: Period) -> None:
    cards, one = books.cards, np.ones(len(books.cards.card))
    _check(timeline, period, cards.card, cards.segment, cards.capacity, cards.segment_seconds, one)
    _check(timeline, period, cards.card, cards.segment, books.held, cards.capacity, one)
    # A holding whose card is not known may be of a card that the reader cannot see.
    size = len(timeline.time)
    counted = totals(cards.segment, cards.is_counted.astype(float), size)
    at = np.flatnonzero((counted > 0) & (books.unplaced == 0))
    capacity = totals(cards.segment, cards.capacity, size)[at]
    _check(
        timeline,
        period,
        timeline.place[at],
        at,
        capacity - books.available[at] + books.unscraped[at],
        capacity,
        counted[at],
    )
