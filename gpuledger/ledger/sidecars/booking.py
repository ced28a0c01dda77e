"""Sidecars' counters as postings. Pure.

A pod holds what it asked for from its sidecar's first round to its last, so each rise is spread over its whole segment.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from gpuledger.ledger.arrays import Flags, Floats, Indexes, Numbering, cut, greatest, ratio
from gpuledger.ledger.asking import Points
from gpuledger.ledger.booking import bounds_of, stated_shares
from gpuledger.ledger.cards import CardId
from gpuledger.ledger.entries import EntryKind
from gpuledger.ledger.posting import NOBODY, Postings, figures_of
from gpuledger.ledger.rises import HELD, SLACK, Family, Rises, StoredCounter
from gpuledger.ledger.sidecars.blanks import Blank, BlankCause
from gpuledger.ledger.sidecars.doubts import doubted_segments
from gpuledger.ledger.sidecars.holdings import placed
from gpuledger.ledger.sidecars.loads import Loads
from gpuledger.ledger.statements import Timeline
from gpuledger.schema import SERIES_LABELS
from gpuledger.sources.period import LATE_DATA, Period

_UUID, _POD_UID = map(SERIES_LABELS.index, ("gpu_uuid", "pod_uid"))
_CONTAINER = itemgetter(*map(SERIES_LABELS.index, ("pod_uid", "container")))
_IDLE, _UNKNOWN = 2, 3
_LEAST_PART = 1e-3  # of a card. Less is what two clocks leave


class Claims(NamedTuple):
    """Stretches of time in which a container had a part of a card."""

    series: Indexes
    segment: Indexes
    start: Floats
    end: Floats
    figures: Floats

    @property
    def rate(self) -> Floats:
        return ratio(np.nan_to_num(self.figures[:, HELD]), self.end - self.start)

    def shrunk(self, kept: Floats) -> "Claims":
        """What was busy stays so."""
        figures = self.figures.copy()
        figures[:, [HELD, _UNKNOWN]] *= kept[:, None]
        lost = self.figures[:, HELD] - self.figures[:, _UNKNOWN] - (figures[:, HELD] - figures[:, _UNKNOWN])
        figures[:, _IDLE] = (figures[:, _IDLE] - np.nan_to_num(lost)).clip(min=0)
        return self._replace(figures=figures)


class SidecarBooking:
    def __init__(self, timeline: Timeline, counters: Sequence[StoredCounter], shares: Points, period: Period) -> None:
        self.timeline, self._period, self._places = timeline, period, list(timeline.places)
        timeline.settle(timeline.time - timeline.start)
        self.bounds, self.cards = bounds_of(timeline, period), Numbering[CardId]()
        self.containers = Family(timeline, SERIES_LABELS)
        rises, keys = self.containers.rises(counters), self.containers.keys
        self._card = np.array([self.cards[CardId(place, own[_UUID])] for place, own in keys], dtype=np.int64)
        self._is_placed = np.array([own[_UUID] != "" for _, own in keys], dtype=bool)
        self._is_doubted = doubted_segments(timeline, rises, self._is_placed[rises.series])
        # By segment, a container whose labels its blank can have.
        self._some_series = greatest(rises.segment, rises.series.astype(float), len(timeline.time))

        counted = self._counted(Rises._make(each[~self._is_doubted[rises.segment]] for each in rises), shares)
        self._claims = claims = Claims._make(
            map(np.concatenate, zip(counted, self._between_lives(counted), strict=True))
        )
        self._is_counted = np.arange(len(claims.series)) < len(counted.series)
        self._on_cards = at = np.flatnonzero(self._is_placed[claims.series] & (claims.end > claims.start))
        card = self._same_cards()[self._card[claims.series[at]]]
        self._loads = Loads(card, claims.start[at], claims.end[at], claims.rate[at])
        self._kept = np.ones(len(claims.series))
        self._kept[at] = self._loads.kept()

    def _counted(self, rises: Rises, shares: Points) -> Claims:
        keys, start, end = self.containers.keys, self.timeline.start, self.timeline.time
        shown = greatest(rises.series, ratio(rises.amounts[:, HELD], (end - start)[rises.segment]), len(keys))
        share = np.fmax(stated_shares(self.containers, shares), shown).clip(0, 1)
        containers = Numbering[object]()
        container = np.array([containers[place, _CONTAINER(own)] for place, own in keys], dtype=np.int64)
        rises = placed(rises, container, self._is_placed, share, end - start)
        return Claims(rises.series, rises.segment, start[rises.segment], end[rises.segment], rises.amounts)

    def _same_cards(self) -> Indexes:
        """Each pod has a number of its own for a card. The first stands for them all."""
        firsts: dict[tuple[str, ...], int] = {}
        names = ((*self._places[card.place][:2], card.uuid) for card in self.cards)
        return np.array([firsts.setdefault(name, number) for number, name in enumerate(names)], dtype=np.int64)

    def holders(self, kind: EntryKind) -> Family:
        return self.containers

    def _between_lives(self, counted: Claims) -> Claims:
        """A sidecar that comes back in the same pod did not see what the pod did meanwhile."""
        timeline, keys = self.timeline, self.containers.keys
        life = timeline.life[counted.segment]
        is_last = counted.segment == greatest(life, counted.segment.astype(float), len(timeline.lives))[life]
        last: dict[int, list[int]] = {}
        for claim in np.flatnonzero(is_last & (counted.rate > 0)).tolist():
            last.setdefault(life[claim], []).append(claim)
        uids = {number: keys[series][1][_POD_UID] for number, series in zip(life, counted.series, strict=True)}
        begins = timeline.time[timeline.is_first]
        ends = timeline.time[np.roll(timeline.is_first, -1)]
        in_order = sorted(uids, key=lambda number: (timeline.lives[number].place, begins[number]))
        gaps = [
            (claim, ends[one], begins[other])
            for one, other in pairwise(in_order)
            if (timeline.lives[one].place, uids[one]) == (timeline.lives[other].place, uids[other])
            for claim in last.get(one, ())
            if ends[one] < begins[other]
        ]
        claims, start, end = np.array(gaps, dtype=float).reshape(-1, 3).T
        at = claims.astype(np.int64)
        held = counted.rate[at] * (end - start)
        return Claims(counted.series[at], counted.segment[at], start, end, figures_of(len(at), held=held, unknown=held))

    def _spread(self, kind: EntryKind, card: Indexes, claims: Claims) -> Postings:
        pieces = cut(claims.start, claims.end, self.bounds)
        at = pieces.whole
        figures = claims.figures[at] * ratio(pieces.seconds, (claims.end - claims.start)[at])[:, None]
        return Postings(kind, card[at], claims.series[at], claims.segment[at], pieces, figures)

    def _rest_of_cards(self) -> Postings:
        loads = self._loads
        at = np.flatnonzero((loads.load < 1 - _LEAST_PART) & (loads.end > loads.start))
        rest = (1 - loads.load[at]) * (loads.end - loads.start)[at]
        segment = self._claims.segment[self._on_cards[loads.latest[at]]]
        figures = figures_of(len(at), held=rest, unknown=rest)
        claims = Claims(np.full(len(at), NOBODY), segment, loads.start[at], loads.end[at], figures)
        return self._spread(EntryKind.UNOBSERVED, loads.thing[at], claims)

    def postings(self) -> Iterator[Postings]:
        shrunk = self._claims.shrunk(self._kept)
        for kind, wanted in ((EntryKind.CONTAINER, self._is_counted), (EntryKind.UNOBSERVED, ~self._is_counted)):
            claims = Claims._make(each[wanted] for each in shrunk)
            yield self._spread(kind, self._card[claims.series], claims)
        yield self._rest_of_cards()

    def _matters(self, start: Floats, end: Floats) -> Flags:
        return (end > self._period.start) & (start < self._period.end)

    def blanks(self) -> Iterator[Blank]:
        """The times in which a pod was there, and has no figures that can be used."""
        timeline, keys = self.timeline, self.containers.keys
        start, end = timeline.start, timeline.time
        has_figures = np.isin(np.arange(len(end)), self._claims.segment[self._is_counted])
        is_blank = self._is_doubted | (~has_figures & (end - start > SLACK))
        for segment in np.flatnonzero(is_blank & self._matters(start, end)).tolist():
            series = self._some_series[segment]
            labels = {} if np.isnan(series) else dict(zip(SERIES_LABELS, keys[int(series)][1], strict=True))
            cause = BlankCause.IMPOSSIBLE if self._is_doubted[segment] else BlankCause.SILENT
            yield Blank(self._places[timeline.place[segment]], start[segment], end[segment], cause, labels)
        for life, begins in zip(timeline.lives, end[timeline.is_first], strict=True):
            if life.has_other_beginning and life.birth < begins - LATE_DATA:
                yield Blank(life.place, life.birth, begins, BlankCause.PASSED_OVER, {})

    def crowded_nodes(self) -> set[str]:
        claims = self._claims
        lost = (1 - self._kept) * np.nan_to_num(claims.figures[:, HELD])
        segments = claims.segment[(lost > SLACK) & self._matters(claims.start, claims.end)]
        return {self.timeline.nodes[place] for place in self.timeline.place[segments].tolist()}
