"""Faults that have ended. A cheap query finds the hours and nodes worth a look, and an exact one looks only there."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from gpuledger.sources.figures import read_cards, read_uses
from gpuledger.sources.past_snapshots import RANK
from gpuledger.sources.period import Period
from gpuledger.sources.promql import QueryStore
from gpuledger.sources.snapshot import Snapshot
from gpuledger.sources.stored_figures import by_moment, named, together
from gpuledger.sources.sweeps import SweepWindow, hourly, hours_of, sweep, windows

_QUIET = 840  # an episode has ended after so long without its fault. It is a multiple of every step
_FAULT = "node, gpu_uuid, namespace, pod, pod_uid, container, job_kind, job_name"


class EpisodeSearch(NamedTuple):
    rule: str
    sieve: str  # gives at least the nodes on which the condition held in the last hour
    condition: str
    figures: tuple[str, ...]  # all that the rule's judge reads
    scope: tuple[str, ...]  # the labels that bound a snapshot


def _step(scrape_interval: float) -> int:
    """No scrape is missed, down to the chart's interval. A sample is there for five minutes at most."""
    return max(step for step in (15, 60, 120) if step == 15 or 2 * step <= scrape_interval)


def _at_episode_ends(search: EpisodeSearch, step: int, end: int) -> str:
    moments = f"group by ({_FAULT}) ({search.condition}) * time() <= {end}"
    ends = f"max_over_time(({moments})[{_QUIET + step}s:{step}s] offset -{_QUIET}s) == time()"
    return f"{together(named(search.figures))} and on ({', '.join(search.scope)}) ({ends})"


def episode_ends(
    store: QueryStore, search: EpisodeSearch, period: Period, scrape_interval: float
) -> Iterator[Snapshot]:
    """A snapshot of the last moment of each episode, however many there are."""
    is_of_jobs, step = "node" not in search.scope, _step(scrape_interval)
    labels = ("job_name", "node") if is_of_jobs else ("node",)
    sieve = f"group by ({', '.join(labels)}) ({search.sieve})"
    hours = hours_of(hourly(store, sieve, SweepWindow(period)), labels)
    for window in windows(hours, period, step, labels):
        found = sweep(store, partial(_at_episode_ends, search, step), window, step)
        for (moment, _), figures in by_moment(found, search.scope).items():
            uses = read_uses(figures, {}, ended_too=True)
            # The condition has already held each of the job's ranks to the stall window.
            stalled = {tuple(use[name] for name in RANK) for use in uses} if is_of_jobs else None
            yield Snapshot(moment, uses, read_cards(figures, {}), stalled=stalled, only_for=search.rule)
