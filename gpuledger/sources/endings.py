"""Holders that were idle or little used, and no longer are. The number of queries depends only on the period."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import repeat

from gpuledger.metrics import Metric
from gpuledger.sources.figures import Labels, Use, read_uses
from gpuledger.sources.lives import COUNTS, OF_A_LIFE, read_lives
from gpuledger.sources.period import Period
from gpuledger.sources.promql import QueryStore, Series
from gpuledger.sources.snapshot import Snapshot, holding_of
from gpuledger.sources.stored_figures import StoredFigures, as_figure, by_moment, target_of, together
from gpuledger.sources.sweeps import SweepWindow, in_parts, on_steps, side_by_side, sweep
from gpuledger.units import DAY

_FIGURES = (*COUNTS, *OF_A_LIFE, Metric.INFO, Metric.PROCESSES, Metric.MEAN_UTILIZATION)
_LONGEST = DAY // 4  # for a query that reads a dozen series of every holder
_PEAK = "idle_peak"


def ending_step(shortest: float, scrape_interval: float) -> int:
    """A fault that lasts `shortest` is looked at twice. No rare scrape is missed, whose samples last 5 minutes."""
    return max(int(min(shortest / 2, 600 if scrape_interval <= 300 else 240)), 1)


def _holding(labels: Labels) -> tuple[str, ...]:
    return holding_of(Use(dict(labels)))


def _snapshot(moment: float, step: int, rule: str, subjects: set[tuple[str, ...]], figures: StoredFigures) -> Snapshot:
    """The other holders of the job are there as evidence, without the counts that would have them judged."""
    uses = [
        use if holding_of(use) in subjects else replace(use, idle_for=None, held_seconds=None)
        for use in read_uses(figures, {})
    ]
    peaks = {_holding(labels): value for labels, value in figures.samples[_PEAK]}
    rises = (peaks.get(holding_of(use), 0) - use.idle_for for use in uses if use.idle_for is not None)
    last_seen = moment + min(max([0, *rises]), step - 1)
    return Snapshot(last_seen, uses, lives=read_lives(figures), idle_peaks=peaks, only_for=rule)


def _only_at(moments: Mapping[tuple[str, str], set[float]], found: Iterable[Series]) -> Iterator[Series]:
    for labels, points in found:
        wanted = moments.get((labels.get("job_name", ""), labels.get("node", "")), ())
        if kept := [point for point in points if point[0] in wanted]:
            yield Series(labels, kept)


def _figures(store: QueryStore, window: SweepWindow, step: int) -> list[Iterable[Series]]:
    queries: dict[str, str] = {each: each.series for each in _FIGURES}
    queries[_PEAK] = f"max_over_time({Metric.IDLE_DURATION.series}[{step}s] offset -{step}s)"
    if not window.period.seconds:
        return [sweep(store, together(queries), window, step)]
    return [as_figure(name, sweep(store, query, window, step)) for name, query in queries.items()]


def _ended_after(store: QueryStore, endings: Mapping[str, str], steps: Period, step: int) -> Iterator[Snapshot]:
    subjects: dict[tuple[float, tuple[str, ...]], dict[str, set[tuple[str, ...]]]] = defaultdict(dict)
    moments: dict[tuple[str, str], set[float]] = defaultdict(set)  # by job and node; a reader has no job
    parts = [SweepWindow(each) for each in in_parts(steps, step, _LONGEST)]
    sweeps = (
        zip(repeat(rule), sweep(store, endings[rule], part, step, _LONGEST)) for part in parts for rule in endings
    )
    for rule, (labels, points) in side_by_side(sweeps):
        for moment, _ in points:
            subjects[moment, target_of(labels)].setdefault(rule, set()).add(_holding(labels))
            moments[labels.get("job_name", ""), labels.get("node", "")].add(moment)
    if not subjects:
        return
    window = SweepWindow(steps, list(moments), ("job_name", "node"), is_cheap=True)
    for (_, node), of_job in list(moments.items()):
        moments["", node] |= of_job
    found = by_moment(side_by_side(_only_at(moments, each) for each in _figures(store, window, step)))
    for key, by_rule in subjects.items():
        yield from (_snapshot(key[0], step, rule, holdings, found[key]) for rule, holdings in by_rule.items())


def ended_holdings(store: QueryStore, endings: Mapping[str, str], period: Period, step: int) -> Iterator[Snapshot]:
    """`endings` has, by rule, a query of the holders that it should judge at a step, as the next is too late."""
    last = period.end - step  # what is still there at the end is the present's
    for steps in (on_steps(Period(period.start - step + 1, last), step), Period(last, last)):
        yield from (each for each in _ended_after(store, endings, steps, step) if each.moment >= period.start)
