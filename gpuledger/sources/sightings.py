"""When a store saw each node's reader, and what is known of the times when it did not. Pure."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from gpuledger.sources.period import Period

MINUTE = 60
STALLED, SIDECARS_ONLY = "stalled", "sidecars only"  # troubles that a reader does not report as a problem
STALLED_AFTER = 120.0  # seconds since the driver answered
_SLOWEST_SCRAPE = 3600


class MinuteRun(NamedTuple):
    """Minutes in a row, known by their ends, with one value: for a reader, the time at which it started."""

    value: float
    first: float
    last: float


class Silence(NamedTuple):
    start: float
    end: float
    before: MinuteRun | None  # None at the start of the period
    after: MinuteRun | None  # None at its end


def extend(runs: list[MinuteRun], points: Iterable[tuple[float, float]], step: int = MINUTE) -> None:
    value, first, last = runs.pop() if runs else (None, 0.0, 0.0)
    for moment, new in points:
        if new != value or moment - last > step:
            if value is not None:
                runs.append(MinuteRun(value, first, last))
            value, first = new, moment
        last = moment
    if value is not None:
        runs.append(MinuteRun(value, first, last))


def _usual_gap(of_nodes: Iterable[list[MinuteRun]]) -> float | None:
    """The median time between two scrapes of one life, and a minute for any that is shorter."""
    gaps: Counter[float] = Counter()
    for runs in of_nodes:
        gaps[MINUTE] += round(sum(run.last - run.first for run in runs) / MINUTE)
        gaps.update(after.first - before.last for before, after in pairwise(runs) if before.value == after.value)
    rest = gaps.total() / 2
    for gap, count in sorted(gaps.items()):
        if count and (rest := rest - count) <= 0:
            return min(gap, _SLOWEST_SCRAPE)
    return None


@dataclass
class Sightings:
    period: Period
    runs: dict[str, list[MinuteRun]] = field(default_factory=dict)  # by node
    troubles: dict[tuple[str, str], list[MinuteRun]] = field(default_factory=dict)  # by node and problem
    # The cluster's nodes now, and when each was made, if it says. None where they cannot be listed.
    created: dict[str, float | None] | None = None
    gpu_nodes: set[str] = field(default_factory=set)
    # These three are read only where a silence needs them.
    cards: dict[str, list[Period]] = field(default_factory=dict)  # the ends of each card's first and last hour
    cut_off: set[str] = field(default_factory=set)  # nodes that fell silent, and did not simply leave
    scraping: list[MinuteRun] = field(default_factory=list)  # when the store scraped anything at all

    @cached_property
    def _usual_interval(self) -> float:
        return _usual_gap(self.runs.values()) or MINUTE

    def interval(self, node: str) -> float:
        """Between its scrapes."""
        return _usual_gap([self.runs.get(node, [])]) or self._usual_interval

    def patience(self, node: str) -> float:
        """One missed scrape is no silence, and nor is a restart. An ended container's counters outlast this."""
        return 2 * self.interval(node) + 150

    def _silences(self, runs: list[MinuteRun], patience: float) -> Iterator[Silence]:
        before, start = None, float(self.period.start)
        for run in runs:
            if run.first - start > patience:
                yield Silence(start, run.first, before, run)
            if run.last >= start:
                before, start = run, run.last
        if self.period.end - start > patience:
            yield Silence(start, self.period.end, before, None)

    def silences(self, node: str) -> list[Silence]:
        return list(self._silences(self.runs.get(node, []), self.patience(node)))

    def silences_of_all(self) -> list[Silence]:
        runs = sorted((run for each in self.runs.values() for run in each), key=lambda run: run.first)
        return list(self._silences(runs, max(map(self.patience, self.runs or [""]))))
