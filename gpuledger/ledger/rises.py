"""By how much each counter rose from one statement to the next. Pure."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpuledger.ledger.arrays import Flags, Floats, Indexes, Numbering, greatest, joined, parted, positions
from gpuledger.ledger.asking import Points
from gpuledger.ledger.statements import Timeline

Key = tuple[str, ...]
HELD, BUSY = 0, 1  # the first columns of a container's amounts, and of a queue's
LEAST_SECONDS = 0.05  # less is what rounding leaves of a difference between large counts
SLACK = 120.0  # seconds by which one counter may be ahead of another: a scrape can come between two queries
_ROUNDING = 1e-3, 1e-9  # absolute, and relative. A counter that falls by more has begun anew


class StoredCounter(NamedTuple):
    """One metric's stored values."""

    hourly: Points
    raw: Points


class Rises(NamedTuple):
    """A row for each series in each segment in which it was seen, in the order of series and time."""

    series: Indexes
    segment: Indexes
    amounts: Floats  # a column for each metric
    is_new: Flags  # it began in the segment


class Family:
    """The series of containers, of queues or of cards. One is known by its place and our own labels alone."""

    def __init__(self, timeline: Timeline, names: Sequence[str]) -> None:
        self._timeline, self.names = timeline, tuple(names)
        self._met: dict[tuple[str, ...], tuple[int, int]] = {}
        self._own = Numbering[Key]()
        self._series = np.zeros(0, dtype=np.int64)  # own labels and place, joined
        self.keys: list[tuple[int, Key]] = []  # the place and the labels of each series that `rises` numbered

    def _identify(self, points: Points) -> tuple[Indexes, Indexes]:
        """The target and the own labels of each stored series. Several metrics have the same labels."""
        targets, found = self._timeline.targets, []
        for labels in points.labels:
            labels.pop("__name__", None)
            if (known := self._met.get(key := (*labels, *labels.values()))) is None:
                target = targets.find(labels)
                known = self._met[key] = target, self._own[targets.all[target].own_values(labels, self.names)]
            found.append(known)
        table = np.array(found, dtype=np.int64).reshape(-1, 2)
        return table[:, 0], table[:, 1]

    def _stated(self, counter: StoredCounter) -> tuple[Indexes, Floats]:
        """Each value, with its own labels and its statement."""
        keys, values = [], []
        for points, is_raw in ((counter.hourly, False), (counter.raw, True)):
            targets, own = self._identify(points)
            statements = self._timeline.statement_of(targets[points.series], points.times, is_raw)
            keys.append(joined(own[points.series], statements)[statements >= 0])
            values.append(points.values[statements >= 0])
        return np.concatenate(keys), np.concatenate(values)

    def rises(self, counters: Sequence[StoredCounter]) -> Rises:
        """Call it once, with all the family's counters: they begin anew together."""
        stated = list(map(self._stated, counters))
        rows, row_of = np.unique(np.concatenate([keys for keys, _ in stated]), return_inverse=True)
        of_each = np.split(row_of, np.cumsum([len(keys) for keys, _ in stated])[:-1])
        # A counter only rises, so of the values that make one statement the greatest is the last.
        values = np.column_stack([greatest(at, each, len(rows)) for at, (_, each) in zip(of_each, stated, strict=True)])
        own, statement = parted(rows)
        amounts, is_new = _differences(own, statement, values, self._timeline)
        self._series, series = np.unique(joined(own, self._timeline.place[statement]), return_inverse=True)
        labels, (own, places) = list(self._own), parted(self._series)
        self.keys = [(place, labels[number]) for number, place in zip(own.tolist(), places.tolist(), strict=True)]
        counts = ~self._timeline.is_first[statement]
        return Rises(series[counts], statement[counts], amounts[counts], is_new[counts])

    def series_of(self, points: Points) -> Indexes:
        """For each stored series of a gauge. -1 is one that has no counters."""
        targets, own = self._identify(points)
        place_of = self._timeline.place_of
        places = np.array([place_of.get(each.place, -1) for each in self._timeline.targets.all])
        return positions(joined(own, places[targets].astype(np.int64)), self._series)


def _differences(own: Indexes, statement: Indexes, values: Floats, timeline: Timeline) -> tuple[Floats, Flags]:
    """What the statement before lacked was 0 then. The reader forgets a series that is out of use, and counts anew."""
    follows = (np.diff(own, prepend=-1) == 0) & (np.diff(statement, prepend=-1) == 1) & ~timeline.is_first[statement]
    row = np.arange(len(own))[:, None]
    # One metric can lack a sample that the others have. Its next value then follows its last.
    last_known = np.maximum.accumulate(np.where(np.isnan(values) & follows[:, None], 0, row))
    before = np.roll(np.take_along_axis(values, last_known, axis=0), 1, axis=0)
    has_fallen = (values < before * (1 - _ROUNDING[1]) - _ROUNDING[0]).any(axis=1)
    is_new = ~follows | has_fallen
    return (values - np.where(is_new[:, None] | np.isnan(before), 0, before)).clip(min=0), is_new
