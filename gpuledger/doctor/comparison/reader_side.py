"""A card's hour from the stored samples of its node reader."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from gpuledger.doctor.comparison.hour import ReaderHour, Values, between, first_known, held, nothing, usual_step
from gpuledger.metrics import Metric
from gpuledger.sources.promql import Series

READ = (
    Metric.CARD_BUSY_SECONDS,
    Metric.CARD_ENERGY,
    Metric.CARD_MEMORY_USED,
    Metric.CARD_CAPACITY_SECONDS,
    Metric.CARD_UNOBSERVED_SECONDS,
    Metric.CARD_UTILIZATION,
    Metric.CARD_MEAN_UTILIZATION,
)
_LATEST_ROUND = 20.0  # seconds by which the counters may fall behind from one scrape to the next
_Scrapes = dict[Metric, dict[float, float]]  # of one target: each metric's values by time


def _at(times: Values, values: Mapping[float, float]) -> Values:
    return np.array([values.get(moment, np.nan) for moment in times.tolist()])


def _rate(scrapes: _Scrapes, metric: Metric, start: float) -> Values:
    """Not across a restart, nor while the reader had no reading. Its counters stand still then, as at rest."""
    times = np.array(sorted(scrapes[metric]))
    # A reader that is scraped more often than it reads repeats itself.
    times = times[np.diff(_at(times, scrapes[Metric.CARD_CAPACITY_SECONDS]), prepend=np.nan) != 0]
    steps = np.diff(times)
    rises, counted, blind = (
        np.diff(_at(times, scrapes[each]))
        for each in (metric, Metric.CARD_CAPACITY_SECONDS, Metric.CARD_UNOBSERVED_SECONDS)
    )
    is_broken = (rises < 0) | (counted < 0) | (counted < steps - _LATEST_ROUND)
    if metric is Metric.CARD_BUSY_SECONDS:
        is_broken |= blind > 0
    return between(times - start, np.where(is_broken, np.nan, rises / steps))


def _gauge(scrapes: _Scrapes, metric: Metric, start: float) -> Values:
    times = np.array(sorted(scrapes[metric]))
    return held(times - start, _at(times, scrapes[metric])) if len(times) else nothing()


def reader_hour(stored: Mapping[Metric, Sequence[Series]], start: float, is_mig: bool) -> ReaderHour:
    """`stored` has the series of one card."""
    by_target: dict[frozenset[tuple[str, str]], _Scrapes] = defaultdict(lambda: defaultdict(dict))
    for metric, found in stored.items():
        for labels, points in found:
            by_target[frozenset(pair for pair in labels.items() if pair[0] != "__name__")][metric] = dict(points)
    targets = by_target.values()
    return ReaderHour(
        busy=first_known(_rate(each, Metric.CARD_BUSY_SECONDS, start) for each in targets),
        memory=first_known(_gauge(each, Metric.CARD_MEMORY_USED, start) for each in targets),
        energy=first_known(_rate(each, Metric.CARD_ENERGY, start) for each in targets),
        step=max((usual_step(np.array(list(values))) for each in targets for values in each.values()), default=0.0),
        is_mig=is_mig,
        latest=first_known(
            _gauge(each, Metric.CARD_UTILIZATION, start) - _gauge(each, Metric.CARD_MEAN_UTILIZATION, start)
            for each in targets
        ),
    )
