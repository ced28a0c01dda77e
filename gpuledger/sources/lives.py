"""What earlier readers had counted when they stopped. A reader's counts begin again in each of its lives."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from itertools import pairwise

from gpuledger.metrics import Metric
from gpuledger.sources.figures import Source, Use, read_uses
from gpuledger.sources.period import START_TIME, Period
from gpuledger.sources.promql import QueryStore
from gpuledger.sources.snapshot import Count, ReaderLife, holding_of
from gpuledger.sources.stored_figures import as_figure, by_moment, together
from gpuledger.sources.sweeps import Suspect, SweepWindow, hourly, side_by_side, sweep, windows
from gpuledger.units import DAY

REMEMBERED = 7 * DAY  # a life that ended longer ago is not looked for
_STEP = 60
OF_A_LIFE = (Metric.READER_START_TIME, Metric.READER_LAST_ROUND)
COUNTS = (
    Metric.HELD,
    Metric.MEMORY_USED,
    Metric.LAST_USED,
    Metric.IDLE_DURATION,
    Metric.HELD_SECONDS,
    Metric.BUSY_SECONDS,
    Metric.IDLE_SECONDS,
    Metric.UNOBSERVED_SECONDS,
)


def read_lives(source: Source) -> dict[str, ReaderLife]:
    found = source.query(OF_A_LIFE, {})
    starts, rounds = (
        {labels.get("node", ""): value for labels, value in found.get(metric, ())} for metric in OF_A_LIFE
    )
    return {node: ReaderLife(started, rounds[node]) for node, started in starts.items() if node in rounds}


def _at_life_ends(metric: Metric, end: int) -> str:
    goes_on = f"{START_TIME} == {START_TIME} offset -{_STEP}s and on () vector(time()) < {end}"
    ends = f"({START_TIME} unless ({goes_on}))"
    if metric.family == "reader":
        return f"{metric.series} and {ends}"
    figure = f"{metric.series} and on (node) {ends}"
    if metric is Metric.LAST_USED:  # use between this step and the very last scrape must not be missed
        return f"max_over_time({metric.series}[{_STEP}s] offset -{_STEP}s) and on (node) {ends} or {figure}"
    return figure


def life_ends(
    store: QueryStore, hours: Mapping[int, set[Suspect]], period: Period, metrics: Sequence[Metric] = COUNTS
) -> Iterator[tuple[float, str, ReaderLife, list[Use]]]:
    """Each moment of these hours after which a node's reader was no longer scraped, with its life and its holders."""
    for window in windows(hours, period, _STEP):
        found = side_by_side(
            as_figure(metric, sweep(store, partial(_at_life_ends, metric), window, _STEP))
            for metric in (*metrics, *OF_A_LIFE)
        )
        for (moment, _), figures in by_moment(found).items():
            for node, life in read_lives(figures).items():
                yield moment, node, life, [use for use in read_uses(figures, {}) if use.is_holder]


def _restart_hours(
    store: QueryStore, period: Period, nodes: Collection[str] | None, now: Mapping[str, ReaderLife]
) -> dict[int, set[Suspect]]:
    # A sample is there for five minutes after its scrape.
    extremes = {each: f"{each} by (node) ({each}_over_time({START_TIME}[65m]))" for each in ("min", "max")}
    seen: dict[str, dict[int, set[float]]] = defaultdict(lambda: defaultdict(set))
    window = SweepWindow(period, [(node,) for node in nodes or ()], is_cheap=True)
    for labels, points in hourly(store, together(extremes), window, REMEMBERED + DAY):
        if nodes is None or labels.get("node") in nodes:
            for moment, started in points:
                seen[labels.get("node", "")][round(moment)].add(started)
    hours: dict[int, set[Suspect]] = defaultdict(set)
    for node, by_hour in seen.items():
        present = {now[node].started} if node in now else by_hour[max(by_hour)]
        for (hour, lives), (_, following) in pairwise([*sorted(by_hour.items()), (0, present)]):
            if len(lives) > 1 or not lives <= following:
                hours[hour].add((node,))
    return hours


def earlier_counts(
    store: QueryStore, period: Period, nodes: Collection[str] | None, now: Mapping[str, ReaderLife]
) -> dict[tuple[str, ...], list[Count]]:
    """For each holding on these nodes, or on all: its last count in each life that ended, oldest first."""
    last: dict[tuple[str, ...], dict[float, tuple[float, Count]]] = defaultdict(dict)
    for moment, _, life, uses in life_ends(store, _restart_hours(store, period, nodes, now), period):
        for use in uses:
            known = last[holding_of(use)].get(life.started)
            if known is None or life.counted_to > known[1].life.counted_to:
                last[holding_of(use)][life.started] = moment, Count(life, use)
    # By Prometheus's time, since a node's clock may have been set back.
    return {
        holding: [count for _, count in sorted(lives.values(), key=lambda each: (each[0], each[1].life))]
        for holding, lives in last.items()
    }
