"""The time for which a card has no statements, and who may have held it then. Pure."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from gpuledger.ledger.arrays import Floats, cut, ratio
from gpuledger.ledger.cards import Run
from gpuledger.ledger.entries import EntryKind
from gpuledger.ledger.posting import NOBODY, Books, Postings, figures_of
from gpuledger.ledger.request import REACH
from gpuledger.ledger.rises import HELD
from gpuledger.ledger.statements import Timeline
from gpuledger.sources.period import LATE_DATA, Period
from gpuledger.units import HOUR

_EDGE = 1.0  # a container that holds this near to the end of a run holds at its end
_FIRST_ROUNDS = 30.0  # in which a new reader learns the node's holdings


class Outage(NamedTuple):
    kind: EntryKind
    card: int
    segment: int  # one beside it
    start: float
    end: float
    shares: Mapping[int, float]  # by container


def _likely_holders(before: Mapping[int, float], after: Mapping[int, float]) -> dict[int, float]:
    """One that held on both sides held throughout. Those of one side share what is left of the card."""
    sure = {who: share for who, share in before.items() if who in after}
    unsure = {who: share for who, share in {**before, **after}.items() if who not in sure}
    scale = min(max(1 - sum(sure.values()), 0) / sum(unsure.values()), 1) if unsure else 0
    return sure | {who: share * scale for who, share in unsure.items()}


class Outages:
    def __init__(self, timeline: Timeline, books: Books, recorded: Mapping[str, Period]) -> None:
        """`recorded` is, for each cluster, from when to when the store has any node of it."""
        self._timeline, self._books, self._cards, self._recorded = timeline, books, books.cards, recorded
        self._places, self._place_of = list(timeline.places), [card.place for card in books.cards.cards]
        self._runs_at: dict[int, list[tuple[int, Run]]] = defaultdict(list)
        for card, run, _ in self._cards.in_order():
            self._runs_at[self._place_of[card]].append((card, run))
        rises, row = books.holdings.rises, books.holdings.row
        self._share = ratio(rises.amounts[:, HELD], books.end - books.start)
        self._on: dict[int, list[int]] = defaultdict(list)
        edges = [
            edge for runs in self._cards.runs.values() for run in runs for edge in (run.first, run.first + 1, run.last)
        ]
        for holding in np.flatnonzero(np.isin(row, edges) & (self._share > 0)).tolist():
            self._on[row[holding]].append(holding)

    def _holders(self, holdings: Iterator[int]) -> dict[int, float]:
        return {int(self._books.holdings.rises.series[each]): float(self._share[each]) for each in holdings}

    def _first_holders(self, run: Run) -> dict[int, float]:
        on = (*self._on[run.first], *(self._on[run.first + 1] if run.first < run.last else ()))
        return self._holders(each for each in on if self._books.start[each] <= run.start + _FIRST_ROUNDS)

    def _last_holders(self, run: Run, later: Mapping[int, float]) -> dict[int, float]:
        """One that is new in the last segment may have ended in it too, unless it is seen again."""
        rises, books = self._books.holdings.rises, self._books
        return self._holders(
            each
            for each in self._on[run.last]
            if books.end[each] >= run.end - _EDGE
            and (
                not rises.is_new[each] or rises.series[each] in later or books.start[each] <= run.start + _FIRST_ROUNDS
            )
        )

    def _had_other_cards(self, card: int, start: float, end: float) -> bool:
        """Then the node's name was another machine's in that time."""
        runs = self._runs_at[self._place_of[card]]
        known = {other for other, run in runs if run.start < start}
        return any(other not in known and start <= run.start < end - LATE_DATA for other, run in runs)

    def _between_runs(self) -> Iterator[Outage]:
        for card, (last, *runs) in self._cards.runs.items():
            for run in runs:
                if run.start > last.end and not self._had_other_cards(card, last.end, run.start):
                    after = self._first_holders(run)
                    holders = _likely_holders(self._last_holders(last, after), after)
                    yield Outage(
                        EntryKind.UNOBSERVED, card, self._cards.segment[run.first], last.end, run.start, holders
                    )
                last = max(last, run, key=lambda each: each.end)

    def _at_the_ends(self, place: int) -> Iterator[Outage]:
        """A node that goes with its cards free has left the cluster. One that goes with them held may not have."""
        runs, recorded, segment = self._runs_at[place], self._recorded[self._places[place].cluster], self._cards.segment
        first, last = min(run.start for _, run in runs), max(run.end for _, run in runs)
        stopped = [(card, run, self._last_holders(run, {})) for card, run in runs if run.end > last - LATE_DATA]
        if last < recorded.end - LATE_DATA and any(holders for _, _, holders in stopped):
            for card, run, holders in {card: (card, run, holders) for card, run, holders in stopped}.values():
                yield Outage(
                    EntryKind.MISSING, card, segment[run.last], run.end, min(last + REACH, recorded.end), holders
                )
        for card, run in runs:
            start = max(self._timeline.lives[self._timeline.life[segment[run.first]]].birth, recorded.start + HOUR)
            if run.start == first and start < first - LATE_DATA:
                yield Outage(EntryKind.MISSING, card, segment[run.first], start, first, self._first_holders(run))

    def postings(self, bounds: Floats) -> Iterator[Postings]:
        outages = [*self._between_runs(), *(each for place in self._runs_at for each in self._at_the_ends(place))]
        for kind in (EntryKind.UNOBSERVED, EntryKind.MISSING):
            parts = [
                (each.card, who, each.segment, each.start, each.end, share / max(sum(each.shares.values()), 1))
                for each in outages
                if each.kind is kind
                for who, share in {**each.shares, NOBODY: 1 - sum(each.shares.values())}.items()
                if share > 1e-4
            ]
            table = np.array(parts, dtype=float).reshape(-1, 6)
            pieces = cut(table[:, 3], table[:, 4], bounds)
            cards, who, segments = table[pieces.whole, :3].astype(np.int64).T
            seconds = pieces.seconds * table[pieces.whole, 5]
            held = {"held": seconds} if kind is EntryKind.UNOBSERVED else {}
            yield Postings(kind, cards, who, segments, pieces, figures_of(len(seconds), unknown=seconds, **held))
