"""Rises as postings: whose time each part of each card was, and when. Pure.

A container holds its share steadily. So its held seconds in a segment lie at the segment's end if it is new, and
otherwise at its start, and its other figures go with them. What no container is known for fills the time that is left.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpuledger.ledger.arrays import (
    Flags,
    Floats,
    Indexes,
    Pieces,
    cut,
    greatest,
    joined,
    positions,
    ranges,
    ratio,
    totals,
)
from gpuledger.ledger.cards import CardTime
from gpuledger.ledger.entries import EntryKind
from gpuledger.ledger.rises import HELD, LEAST_SECONDS, Rises

NOBODY = -1
_OVERLAP = 1.0


class Postings(NamedTuple):
    """Each is in one cell of time."""

    kind: EntryKind
    card: Indexes
    who: Indexes  # a container's series, for UNSCRAPED a queue's, or NOBODY
    segment: Indexes
    pieces: Pieces
    figures: Floats


class Holdings(NamedTuple):
    """The containers' rises, with what is known of each."""

    rises: Rises
    card: Indexes
    row: Indexes  # of CardTime, or -1 where the card is not known
    share: Floats


def figures_of(size: int, **columns: Floats) -> Floats:
    unknown = np.full(size, np.nan)
    return np.column_stack([columns.get(name, unknown) for name in ("held", "busy", "idle", "unknown", "energy")])


def holds_throughout(rises: Rises) -> Flags:
    """It was there before the segment, and holds on in the next."""
    goes_on = (
        ~rises.is_new & (np.diff(joined(rises.series, rises.segment), prepend=-2) == 1) & (rises.amounts[:, HELD] > 0)
    )
    throughout: Flags = ~rises.is_new & np.roll(goes_on, -1)
    return throughout


def shares_of(rises: Rises, seconds: Floats, stated: Floats) -> Floats:
    """The part of its card that each holds. A whole segment shows it. Short of one, `stated` has it, by series."""
    rate, is_whole = ratio(np.nan_to_num(rises.amounts[:, HELD]), seconds), holds_throughout(rises)
    shown = greatest(rises.series[is_whole], rate[is_whole], len(stated))
    share: Floats = np.where(np.isnan(shown), np.fmax(stated, greatest(rises.series, rate, len(stated))), shown)
    return share[rises.series]


class Books:
    """`bounds` are those of the cells, and reach over every segment."""

    def __init__(
        self, cards: CardTime, holdings: Holdings, unscraped: Rises, segments: tuple[Floats, Floats], bounds: Floats
    ) -> None:
        self.cards, self.holdings, self._unscraped, self._bounds = cards, holdings, unscraped, bounds
        rises, row, size = holdings.rises, holdings.row, len(segments[0])
        self._is_placed = row >= 0

        def of_card(column: Floats, otherwise: Floats) -> Floats:
            return np.where(self._is_placed, np.append(column, 0)[row], otherwise)

        start, end = (each[rises.segment] for each in segments)
        self._span = of_card(cards.start, start), of_card(cards.end, end)
        self._counts_from = of_card(cards.counts_from, start)
        self._held = np.nan_to_num(rises.amounts[:, HELD])
        self._whole = of_card(cards.capacity, end - start) * holdings.share

        self.held = totals(row[self._is_placed], self._held[self._is_placed], len(cards.card))
        self._free = (cards.capacity - self.held).clip(min=0)
        self._unobserved = np.minimum(np.nan_to_num(cards.unobserved), self._free)
        # The rest of a node's counts name no card. They are of its free time, wherever that is.
        self.available = totals(cards.segment, self._free - self._unobserved, size)
        self.unplaced = totals(rises.segment[~self._is_placed], self._held[~self._is_placed], size)
        self.unscraped = totals(unscraped.segment, unscraped.amounts[:, HELD], size)

        self._card_pieces = cut(cards.counts_from, cards.end, bounds)
        self._part_of_card = ratio(self._card_pieces.seconds, (cards.end - cards.start)[self._card_pieces.whole])
        self._lay_out(holds_throughout(rises))
        # Shares can change, and a container can be both new and gone. Then only an even spread is sure to fit.
        if (is_crowded := self._free_pieces < -_OVERLAP).any():
            self._lay_out(holds_throughout(rises) | np.isin(row, self._card_pieces.whole[is_crowded]))

    def _lay_out(self, is_even: Flags) -> None:
        (start, end), is_new = self._span, self.holdings.rises.is_new
        part = np.where(is_even | (self._held == 0) | (self._held >= self._whole), 1, ratio(self._held, self._whole))
        self.start = np.where(is_new, end - part * (end - start), start)
        self.end = np.where(is_new, end, start + part * (end - start))
        self._pieces = pieces = cut(np.maximum(self.start, self._counts_from), self.end, self._bounds)
        # A scrape that came between two queries can put a container's count a little ahead of its card's.
        fits = np.append(np.minimum(ratio(self.cards.capacity, self.held), 1) + (self.held == 0), 1)[self.holdings.row]
        self._part_of_rise = ratio(pieces.seconds, (self.end - self.start)[pieces.whole]) * fits[pieces.whole]
        of_cards = self._card_pieces
        at = positions(joined(self.holdings.row[pieces.whole], pieces.cell), joined(of_cards.whole, of_cards.cell))
        held = totals(at[at >= 0], (self._held[pieces.whole] * self._part_of_rise)[at >= 0], len(of_cards.whole))
        self._free_pieces = self.cards.capacity[of_cards.whole] * self._part_of_card - held

    def _containers(self) -> Postings:
        rises, at = self.holdings.rises, self._pieces.whole
        figures = rises.amounts[at] * self._part_of_rise[:, None]
        return Postings(
            EntryKind.CONTAINER, self.holdings.card[at], rises.series[at], rises.segment[at], self._pieces, figures
        )

    def _of_cards(self, kind: EntryKind, at: Indexes, who: Indexes, figures: Floats) -> Postings:
        pieces = self._card_pieces.only(at)
        return Postings(kind, self.cards.card[pieces.whole], who, self.cards.segment[pieces.whole], pieces, figures)

    def _never_scraped(self, available: Floats) -> Postings:
        """Each queue's rest is shared among the free time of the node's cards, or all their time if none is free."""
        row, segment = self._card_pieces.whole, self.cards.segment[self._card_pieces.whole]
        capacity = totals(self.cards.segment, self.cards.capacity, len(self.available))
        by_time = ratio(self.cards.capacity[row] * self._part_of_card, capacity[segment])
        by_room = ratio(available, np.maximum(self.available, self.unscraped * (self.unplaced == 0))[segment])
        part = np.where(self.available[segment] > LEAST_SECONDS, by_room, by_time)
        order = np.flatnonzero(part > 1e-9)
        order = order[segment[order].argsort()]
        firsts, afters = (np.searchsorted(segment[order], self._unscraped.segment, side) for side in ("left", "right"))
        which, member = ranges(firsts, afters - firsts)
        figures = self._unscraped.amounts[which] * part[order[member], None]
        return self._of_cards(EntryKind.UNSCRAPED, order[member], self._unscraped.series[which], figures)

    def postings(self) -> Iterator[Postings]:
        yield self._containers()
        cards, row = self.cards, self._card_pieces.whole
        free = self._free_pieces.clip(min=0)
        unobserved = free * ratio(self._unobserved, self._free)[row]
        yield self._never_scraped(free - unobserved)
        taken = np.minimum(ratio(self.unplaced + self.unscraped, self.available), 1)[cards.segment[row]]
        figures = figures_of(
            len(row),
            held=np.where(cards.is_counted[row], (free - unobserved) * (1 - taken), 0),
            busy=cards.unattributed_busy[row] * self._part_of_card,
            energy=cards.unattributed_energy[row] * self._part_of_card,
        )
        yield self._of_cards(EntryKind.UNALLOCATED, np.arange(len(row)), np.full(len(row), NOBODY), figures)
        at = np.flatnonzero(unobserved > LEAST_SECONDS)
        figures = figures_of(len(at), held=unobserved[at], unknown=unobserved[at])
        yield self._of_cards(EntryKind.UNOBSERVED, at, np.full(len(at), NOBODY), figures)
