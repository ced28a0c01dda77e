"""The few operations on columns of numbers that the ledger is made of. NaN is not known. Pure."""

from collections.abc import Hashable
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Indexes = NDArray[np.int64]
Flags = NDArray[np.bool_]

K = TypeVar("K", bound=Hashable)


class Numbering(dict[K, int]):
    """Gives each key that it is asked for the next number."""

    def __missing__(self, key: K) -> int:
        return self.setdefault(key, len(self))


def joined(major: Indexes, minor: Indexes) -> Indexes:
    """One key that sorts as the pair does."""
    return major << 32 | minor


def parted(keys: Indexes) -> tuple[Indexes, Indexes]:
    return keys >> 32, keys & 0xFFFFFFFF


def positions(wanted: Indexes, among: Indexes) -> Indexes:
    """Where each is in the sorted `among`, or -1."""
    if not len(among):
        return np.full(len(wanted), -1)
    found = np.searchsorted(among, wanted).clip(max=len(among) - 1)
    return np.where(among[found] == wanted, found, -1)


def totals(groups: Indexes, amounts: Floats, size: int) -> Floats:
    """Of what is known, so 0 for a group of which nothing is."""
    return np.bincount(groups, np.where(np.isnan(amounts), 0, amounts), size).astype(float)


def known_totals(groups: Indexes, amounts: Floats, size: int) -> Floats:
    """Of what is known, and NaN for a group of which nothing is."""
    return np.where(np.bincount(groups, ~np.isnan(amounts), size) > 0, totals(groups, amounts, size), np.nan)


def greatest(groups: Indexes, amounts: Floats, size: int) -> Floats:
    found = np.full(size, np.nan)
    np.fmax.at(found, groups, amounts)
    return found


def ratio(part: Floats, whole: Floats) -> Floats:
    """0 of nothing."""
    return np.divide(part, whole, out=np.zeros(len(part)), where=whole > 0)


def ranges(firsts: Indexes, lengths: Indexes) -> tuple[Indexes, Indexes]:
    """Every member of each range: the number of its range, and itself."""
    which = np.repeat(np.arange(len(firsts)), lengths)
    return which, np.arange(len(which)) - (np.cumsum(lengths) - lengths - firsts)[which]


class Pieces(NamedTuple):
    """Stretches of time, cut where one cell of time ends and the next begins."""

    whole: Indexes  # the stretch that each is a piece of
    cell: Indexes
    start: Floats
    end: Floats

    @property
    def seconds(self) -> Floats:
        return self.end - self.start

    def only(self, at: Indexes | Flags) -> "Pieces":
        return Pieces(self.whole[at], self.cell[at], self.start[at], self.end[at])


def cut(starts: Floats, ends: Floats, bounds: Floats) -> Pieces:
    """Cell i is from `bounds[i]` to the next. What is outside the bounds is left out."""
    starts, ends = np.maximum(starts, bounds[0]), np.minimum(ends, bounds[-1])
    firsts = np.searchsorted(bounds, starts, "right") - 1
    whole, cell = ranges(firsts, np.where(ends > starts, np.searchsorted(bounds, ends) - firsts, 0))
    return Pieces(whole, cell, np.maximum(starts[whole], bounds[cell]), np.minimum(ends[whole], bounds[cell + 1]))
