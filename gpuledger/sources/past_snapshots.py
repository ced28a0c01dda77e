"""Whole snapshots of past moments, a few queries each. They are released; `audit` searches with `past_reader`."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from gpuledger.sources.figures import read_cards, read_uses
from gpuledger.sources.period import Period
from gpuledger.sources.promql import QueryStore
from gpuledger.sources.snapshot import Snapshot
from gpuledger.units import DAY

RANK = ("pod_uid", "container", "gpu_uuid")  # the labels of each of a snapshot's `stalled`


def _step(period: Period) -> int:
    """Seconds between looks. Use without a holding is never missed: its counters stay five minutes after it ends."""
    return 15 if period.seconds <= DAY else 60


def stalled_series(prometheus: QueryStore, expression: str) -> set[tuple[str, ...]]:
    return {tuple(labels.get(name, "") for name in RANK) for labels, _ in prometheus.instant(expression)}


def moments_worth_a_look(
    prometheus: QueryStore,
    suspicions: Mapping[str, Sequence[str]],
    period: Period,
    track: Callable[[list[Period]], Iterable[Period]] = iter,
) -> list[tuple[float, tuple[tuple[str, str], ...]]]:
    """`suspicions` maps an expression to the labels that scope a look at it. Returns moments, each with its scope.

    Each series that an expression gives is looked at where it peaked, and where it was last seen.
    """
    peaks: dict[object, tuple[float, float]] = {}
    lasts: dict[object, float] = {}
    scopes: dict[object, tuple[tuple[str, str], ...]] = {}
    step = _step(period)
    for day in track(list(period.days())):
        for expression, scope in suspicions.items():
            for labels, points in prometheus.stepped(expression, day.end - day.seconds // step * step, day.end, step):
                key = (expression, *sorted(labels.items()))
                peaks[key] = max(peaks.get(key, (0.0, 0.0)), *((value, moment) for moment, value in points))
                lasts[key] = points[-1][0]
                scopes[key] = tuple((name, labels.get(name, "")) for name in scope)
    return sorted({(moment, scopes[key]) for key in scopes for moment in (peaks[key][1], lasts[key])})


def past_snapshots(
    prometheus: QueryStore, moments: Iterable[tuple[float, tuple[tuple[str, str], ...]]], stall_expression: str
) -> Iterator[Snapshot]:
    for moment, scope in moments:
        then, match = prometheus.at(moment), dict(scope)
        if "node" in match:
            yield Snapshot(moment, read_uses(then, match, ended_too=True), read_cards(then, match))
        else:
            yield Snapshot(moment, read_uses(then, match), stalled=stalled_series(then, stall_expression))
