"""When each card was there. Its capacity belongs to its UUID, from its first statement to its last. Pure."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpuledger.ledger.arrays import Floats, Indexes, Numbering, greatest, joined, parted, positions
from gpuledger.ledger.rises import Rises
from gpuledger.ledger.statements import Timeline

_JITTER = 60.0  # seconds by which a segment may be longer than its card's count, with no time lost
_TOUCHING = 1.0


class CardId(NamedTuple):
    place: int
    uuid: str


class Run(NamedTuple):
    """A card's segments that follow each other, in one life."""

    start: float
    end: float
    first: int  # rows of CardTime
    last: int


class CardTime:
    """A row for each card in each segment, in the order of card and time."""

    def __init__(self, timeline: Timeline, cards: Numbering[CardId], counted: Rises, needed: Indexes) -> None:
        """`counted` are the cards' counters. A card and segment in `needed` has a row even if it has no count."""
        self.cards = cards
        has_count = ~np.isnan(counted.amounts[:, 0])
        keys = joined(counted.series, counted.segment)
        self._keys = np.union1d(keys[has_count], needed)
        self.card, self.segment = parted(self._keys)
        source = positions(self._keys, np.sort(keys))
        source = np.append(keys.argsort(), -1)[source]
        amounts = np.vstack([counted.amounts, np.full(counted.amounts.shape[1], np.nan)])[source]
        capacity, self.unobserved, self.unattributed_busy, self.unattributed_energy = amounts.T
        timeline.settle(greatest(self.segment, capacity, len(timeline.time)))
        start, end = timeline.start[self.segment], timeline.time[self.segment]
        self.is_counted = ~np.isnan(capacity)
        self.capacity = np.where(self.is_counted, capacity, end - start)
        self.segment_seconds = end - start
        is_short, is_new = end - start - self.capacity > _JITTER, np.append(counted.is_new, False)[source]
        self.start = np.where(is_short & is_new, end - self.capacity, start)
        self.end = np.where(is_short & ~is_new, start + self.capacity, end)
        self.runs = self._runs()
        self.counts_from: Floats = self.start.copy()
        for _, run, covered in self.in_order():
            self.counts_from[run.first : run.last + 1] = self.start[run.first : run.last + 1].clip(min=covered)

    def rows(self, cards: Indexes, segments: Indexes) -> Indexes:
        return positions(joined(cards, segments), self._keys)

    def _runs(self) -> dict[int, list[Run]]:
        breaks = (np.diff(self._keys, prepend=-2) != 1) | (self.start - np.roll(self.end, 1) > _TOUCHING)
        firsts = np.flatnonzero(breaks).tolist()
        runs = defaultdict(list)
        for first, after in zip(firsts, [*firsts[1:], len(breaks)], strict=False):
            runs[int(self.card[first])].append(Run(self.start[first], self.end[after - 1], first, after - 1))
        return {card: sorted(of_card) for card, of_card in runs.items()}

    def in_order(self) -> Iterator[tuple[int, Run, float]]:
        """Each card's runs, with the time up to which earlier ones reach. Two readers of a card count it once."""
        for card, runs in self.runs.items():
            covered = -np.inf
            for run in runs:
                yield card, run, covered
                covered = max(covered, run.end)
