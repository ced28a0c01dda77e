"""Gathering the past that `audit --since` judges."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

from gpuledger.sources.endings import ended_holdings, ending_step
from gpuledger.sources.episodes import EpisodeSearch, episode_ends
from gpuledger.sources.lives import REMEMBERED, earlier_counts
from gpuledger.sources.period import Period
from gpuledger.sources.promql import QueryStore
from gpuledger.sources.sightings import MINUTE, Sightings
from gpuledger.sources.snapshot import Snapshot
from gpuledger.sources.sweeps import AT_ONCE


class PastReader:
    def __init__(self, store: QueryStore, seen: Sightings) -> None:
        self._store, self.seen = store, seen
        first = min((runs[0].first - MINUTE for runs in seen.runs.values()), default=seen.period.start)
        self._period = Period(max(seen.period.start, int(first)), seen.period.end)
        self._intervals = [seen.interval(node) for node in seen.runs] or [MINUTE]

    def _episodes(self, search: EpisodeSearch) -> list[Snapshot]:
        return list(episode_ends(self._store, search, self._period, min(self._intervals)))

    def episodes(
        self, searches: Sequence[EpisodeSearch], track: Callable[[list[Any]], Iterable[Any]] = iter
    ) -> list[Snapshot]:
        with ThreadPoolExecutor(AT_ONCE) as pool:
            found = [pool.submit(self._episodes, search) for search in searches]
            try:
                return [snapshot for each in track(found) for snapshot in each.result()]
            finally:
                pool.shutdown(cancel_futures=True)

    def holdings(
        self, present: Snapshot, shortest: float, queries: Callable[[int, float | None], Mapping[str, str]]
    ) -> list[Snapshot]:
        """It gives `present` its earlier counts too. `queries` is told the step, and since when restarts matter."""
        remembered = Period(self._period.start - REMEMBERED, self._period.end)
        present.earlier = earlier_counts(self._store, remembered, None, present.lives)
        ended = self.endings(shortest, queries, remembered.start if present.earlier else None)
        return [replace(each, earlier=present.earlier) for each in ended]

    def endings(
        self,
        shortest: float,
        queries: Callable[[int, float | None], Mapping[str, str]],
        restarts_since: float | None = None,
    ) -> list[Snapshot]:
        step = ending_step(shortest, max(self._intervals))
        return list(ended_holdings(self._store, queries(step, restarts_since), self._period, step))
