"""Postings as entries: one for each holder, card and hour, with its labels. Pure."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Protocol

import numpy as np

from gpuledger.ledger.arrays import Flags, Floats, Indexes, Numbering, Pieces, greatest, joined, known_totals, parted
from gpuledger.ledger.cards import CardId
from gpuledger.ledger.entries import Entries, EntryBasis, EntryKind, Texts
from gpuledger.ledger.posting import NOBODY, Postings
from gpuledger.ledger.readings import Gauges
from gpuledger.ledger.rises import Family
from gpuledger.ledger.statements import Timeline
from gpuledger.ledger.traits import CardTraits, HourlyGauge, Teams
from gpuledger.sources.choice import SourceKind
from gpuledger.sources.period import LATE_DATA, Period
from gpuledger.units import HOUR

_FIGURES = ("held_seconds", "busy_seconds", "idle_seconds", "unknown_seconds", "energy_joules")
_BASES = (EntryBasis.MEASURED, EntryBasis.ESTIMATED, EntryBasis.SPREAD)  # an entry has the last that applies
_LEAST_TIME = 1e-3


class Legend(Protocol):
    """What the numbers in postings stand for."""

    timeline: Timeline
    bounds: Floats
    cards: Numbering[CardId]
    containers: Family

    def holders(self, kind: EntryKind) -> Family: ...


def _within(period: Period, parts: Sequence[Postings]) -> Postings:
    """Postings of one kind, as one."""
    pieces = Pieces(*map(np.concatenate, zip(*(each.pieces for each in parts), strict=True)))
    card, who, segment = (
        np.concatenate([getattr(each, name) for each in parts]) for name in ("card", "who", "segment")
    )
    kind, figures = parts[0].kind, np.concatenate([each.figures for each in parts])
    counts = (pieces.start >= period.start) & (pieces.end <= period.end) & (pieces.seconds > _LEAST_TIME)
    if kind is EntryKind.CONTAINER:  # its series outlive it
        counts &= (figures > 0).any(axis=1)
    return Postings(kind, card[counts], who[counts], segment[counts], pieces.only(counts), figures[counts])


class Labeller:
    def __init__(self, booking: Legend, gauges: Gauges, unnamed: str, source: SourceKind = SourceKind.READER) -> None:
        """`unnamed` is the name for series that have no cluster label."""
        self._booking, self._timeline, self._bounds = booking, booking.timeline, booking.bounds
        self._source = source
        cards, containers = list(booking.cards), booking.containers
        self._traits = CardTraits(self._timeline, cards, gauges)
        self._of_cards = {
            "node": [self._timeline.nodes[card.place] for card in cards],
            "gpu_uuid": [card.uuid for card in cards],
            "model": self._traits.models,
        }
        self._clusters = [name or unnamed for name in self._timeline.clusters]
        self._teams = Teams(self._timeline, containers, gauges.teams, self._bounds)
        self._estimates, self._memory, self._p95 = (
            HourlyGauge(containers, points, self._bounds)
            for points in (gauges.estimates, gauges.memory, gauges.busy_p95)
        )

    def enter(self, entries: Entries, postings: Iterable[Postings], period: Period) -> None:
        by_kind: dict[EntryKind, list[Postings]] = defaultdict(list)
        for each in postings:
            by_kind[each.kind].append(each)
        for parts in by_kind.values():
            if len((together := _within(period, parts)).card):
                entries.add(*self._columns(together))

    def _is_spread(self, postings: Postings) -> Flags:
        """A few seconds of a gap do not make an hour an estimate."""
        timeline, segment, cell = self._timeline, postings.segment, postings.pieces.cell
        start, end = self._bounds[cell], self._bounds[cell + 1]
        seconds = np.minimum(timeline.time[segment], end) - np.maximum(timeline.start[segment], start)
        is_spread: Flags = timeline.is_gap[segment] & (seconds > np.minimum(LATE_DATA, (end - start) / 2))
        return is_spread

    def _is_of_a_guessed_model(self, postings: Postings) -> Flags:
        """A queue's counters name no card, which matters where the node has free cards of several models."""
        _, model = np.unique(self._traits.models, return_inverse=True)
        kinds, size = model[postings.card].astype(float), len(self._timeline.time)
        is_mixed: Flags = greatest(postings.segment, kinds, size) > -greatest(postings.segment, -kinds, size)
        return is_mixed[postings.segment]

    def _own_labels(self, kind: EntryKind, who: Indexes) -> Texts:
        family = self._booking.holders(kind)
        names = family.names
        named, which = np.unique(who, return_inverse=True)
        rows = [("",) * len(names) if each == NOBODY else family.keys[each][1] for each in named.tolist()]
        columns = zip(names, zip(*rows, strict=True), strict=True)
        return Texts({name: column for name, column in columns if name not in self._of_cards}, which)

    def _columns(self, postings: Postings) -> tuple[list[Texts], dict[str, Floats]]:
        kind, pieces = postings.kind, postings.pieces
        holders, holder_of = np.unique(joined(postings.card, postings.who - NOBODY), return_inverse=True)
        keys, at = np.unique(joined(holder_of, pieces.cell), return_inverse=True)
        holder, cell = parted(keys)
        card, who = parted(holders[holder])
        who += NOBODY

        def most(values: Floats | Indexes | Flags) -> Floats:
            return greatest(at, values.astype(float), len(keys))

        numbers = {
            name: known_totals(at, each, len(keys)) for name, each in zip(_FIGURES, postings.figures.T, strict=True)
        }
        numbers |= {"start_time": -most(-pieces.start), "end_time": most(pieces.end)}
        numbers |= {"hour": self._bounds[cell] // HOUR * HOUR, "card_memory_bytes": self._traits.memory[card]}
        is_estimated, team = np.zeros(len(keys)), np.full(len(keys), Teams.UNKNOWN)
        if kind is EntryKind.UNSCRAPED:
            is_estimated = most(self._is_of_a_guessed_model(postings))
        else:
            team = self._teams.of(who, cell)
        if kind is EntryKind.CONTAINER:
            numbers |= {"peak_memory_bytes": self._memory.of(who, cell), "busy_p95": self._p95.of(who, cell)}
            is_estimated = np.isfinite(self._estimates.of(who, cell)).astype(float)
        basis = np.maximum(is_estimated, most(self._is_spread(postings)) * _BASES.index(EntryBasis.SPREAD))
        texts = [
            Texts({"kind": [kind], "source": [self._source]}, np.zeros(len(keys), dtype=np.int64)),
            Texts({"basis": _BASES}, basis.astype(np.int64)),
            Texts({"cluster": self._clusters}, most(self._timeline.cluster[postings.segment]).astype(np.int64)),
            Texts({"team": self._teams.names}, team),
            Texts(self._of_cards, card),
            self._own_labels(kind, who),
        ]
        return texts, numbers
