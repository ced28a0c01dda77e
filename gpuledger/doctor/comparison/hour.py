"""An hour as a value for each second, so that samples taken at different times can be laid side by side.

A second that a source does not cover is NaN.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import reduce

import numpy as np
from numpy.typing import NDArray

SECONDS = 3600
DEFAULT_COLLECTION = 30.0  # dcgm-exporter gives the same reading for this long, however often it is scraped
_MOST_STEPS = 2.5  # one scrape may be missing. Over a longer gap nothing is known
_LONGEST_STEP = 300.0

Values = NDArray[np.float64]
Seconds = NDArray[np.bool_]


def nothing() -> Values:
    return np.full(SECONDS, np.nan)


def usual_step(times: Values) -> float:
    return min(float(np.median(np.diff(times))), _LONGEST_STEP) if len(times) > 1 else 0.0


def between(times: Values, of_each_step: Values) -> Values:
    """`times` count from the hour's start. Each value holds from one of them to the next."""
    if len(times) < 2:
        return nothing()
    kept = np.where(np.diff(times) <= _MOST_STEPS * usual_step(times), of_each_step, np.nan)
    return np.concatenate([[np.nan], kept, [np.nan]])[np.searchsorted(times, np.arange(SECONDS) + 0.5)]


def held(times: Values, values: Values) -> Values:
    """Of a gauge."""
    return between(times, values[:-1])


def first_known(copies: Iterable[Values]) -> Values:
    """Replicas and second scrapes repeat each other. The fullest comes first, so that there are few seams."""
    ordered = sorted(copies, key=lambda each: int(np.isnan(each).sum()))
    return reduce(lambda so_far, more: np.where(np.isnan(so_far), more, so_far), ordered, nothing())


def covered(*figures: Values) -> Seconds:
    return np.asarray(~np.isnan(figures).any(axis=0))


def stretches(seconds: Seconds) -> int:
    return int((np.diff(seconds.astype(int), prepend=0) == 1).sum())


@dataclass
class SourceHour:
    """What one source says of one card: ratios, bytes and watts."""

    busy: Values = field(default_factory=nothing)  # the reader's mean, or the exporter's snapshot
    memory: Values = field(default_factory=nothing)
    energy: Values = field(default_factory=nothing)  # the counter's rise per second
    step: float = 0.0  # seconds from one new reading to the next
    is_mig: bool = False


@dataclass
class ReaderHour(SourceHour):
    latest: Values = field(default_factory=nothing)  # busy in the last round before a scrape, less the minute's mean


@dataclass
class ExporterHour(SourceHour):
    engine: Values = field(default_factory=nothing)  # the profiling mean of busy time
    power: Values = field(default_factory=nothing)  # read at the same moment as `busy`
    reserved: float = 0.0
    # Some releases of DCGM divide a MIG instance's figure by its slices. This is the most that `busy` then stands for.
    uncapped: Values = field(default_factory=nothing)
