"""A device's scrapes as spells: stretches of time in which it had the same holders. Pure."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gpuledger.ledger.arrays import Flags, Floats, Indexes
from gpuledger.ledger.dcgm.tracks import Stored
from gpuledger.ledger.spans import TOUCHING, Span
from gpuledger.sources.dcgm.labels import Holder
from gpuledger.sources.dcgm.sharing import take_turns

_MISSED_SCRAPES = 2  # that leave no gap
_SHORT_TURN = 300.0


class Spell(NamedTuple):
    start: float
    end: float
    holders: frozenset[Holder]
    busy: float | None  # as a part of the device

    @property
    def seconds(self) -> float:
        return self.end - self.start


def reach_of(interval: float) -> float:
    """How far apart two scrapes can be with no gap between them."""
    return (_MISSED_SCRAPES + 1.5) * interval


def _firsts(*changes: Flags) -> Indexes:
    """Each says whether a scrape differs from the next."""
    return np.flatnonzero(np.concatenate([[True], np.logical_or.reduce(changes)]))


class Scrapes:
    """Those of one device, in one field. Each is taken to hold until the next."""

    def __init__(self, series: Sequence[Stored], interval: float, has_busy: bool) -> None:
        self._times = times = np.unique(np.concatenate([each.times for each in series]))
        self._holders = list(dict.fromkeys(each.track.holder for each in series if each.track.holder))
        self._named = np.zeros((len(self._holders), len(times)), dtype=bool)
        self._busy = np.full(len(times), np.nan)
        # Holders get copies of the card's figure, or their own parts beside a series of the card that names nobody.
        for track, stored_times, values in sorted(series, key=lambda each: each.track.holder is None):
            at = np.searchsorted(times, stored_times)
            if track.holder:
                self._named[self._holders.index(track.holder), at] = True
            if has_busy:
                self._busy[at] = np.fmax(self._busy[at], values) if track.holder else values
        is_gap = np.diff(times) > reach_of(interval)
        self._ends = np.where(np.append(is_gap, True), times + interval, np.roll(times, -1))
        self._firsts = _firsts(is_gap, self._changes(), np.diff(np.isnan(self._busy)))

    def _changes(self) -> Flags:
        named = self._named
        if len(named) > 1:
            # A store with no staleness marks can have the old holder and the new at the one scrape of a handover.
            before, after = named[:, :-2], named[:, 2:]
            is_handover = ~(before & after).any(axis=0) & (named[:, 1:-1] == before | after).all(axis=0)
            named[:, 1:-1] = np.where(is_handover & after.any(axis=0), after, named[:, 1:-1])
        changes: Flags = np.asarray(np.diff(named).any(axis=0))
        return changes & ~self._is_flicker(changes) if len(named) > 1 else changes

    def _is_flicker(self, changes: Flags) -> Flags:
        """Between quick turns of holders who come back. As one spell they cost far less, and mean the same."""
        firsts = _firsts(changes)
        is_alone, who = self._named[:, firsts].sum(axis=0) == 1, self._named[:, firsts].argmax(axis=0)
        if not take_turns(who[is_alone].tolist()):
            return np.zeros_like(changes)
        comes_back = np.bincount(who[is_alone], minlength=len(self._named))[who] > 1
        is_quick = is_alone & comes_back & (np.diff(self._times[firsts], append=self._times[-1]) < _SHORT_TURN)
        is_flicker = np.zeros_like(changes)
        is_flicker[firsts[1:] - 1] = is_quick[:-1] & is_quick[1:]
        return is_flicker

    def spells(self, within: Span) -> Iterator[Spell]:
        starts, ends = self._times.clip(*within), self._ends.clip(*within)
        busy: Floats = np.add.reduceat(self._busy * (ends - starts), self._firsts)
        firsts = self._firsts.tolist()
        for first, after, busy_seconds in zip(firsts, [*firsts[1:], len(starts)], busy.tolist(), strict=True):
            start, end = float(starts[first]), float(ends[after - 1])
            if end - start > TOUCHING:
                named = np.flatnonzero(self._named[:, first:after].any(axis=1)).tolist()
                mean = busy_seconds / (end - start) if busy_seconds >= 0 else None
                yield Spell(start, end, frozenset(self._holders[each] for each in named), mean)
