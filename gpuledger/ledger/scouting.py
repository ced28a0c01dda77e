"""Which nodes a store has for a period, and over which time each must be read. Pure: the store is passed in."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpuledger.errors import GpuledgerError
from gpuledger.ledger.asking import LAST, LEAST, Grid, Points, Scope, ask, batches, hour_before
from gpuledger.ledger.request import REACH, Clusters
from gpuledger.ledger.statements import Life, Timeline, lives_of
from gpuledger.ledger.survey import Survey
from gpuledger.sources.period import ROUND_TIME, Period
from gpuledger.sources.promql import QueryStore, check_label
from gpuledger.units import HOUR
from gpuledger.wording import some

SETTLED = 2  # seconds after which a scrape is stored, so that no two queries disagree on it
_RECENT = 60  # VictoriaMetrics hides its newest points from a range query


class UnknownClusterError(GpuledgerError):
    def __init__(self, store: str, wanted: str, known: set[str]) -> None:
        super().__init__(f"{store} has no cluster {wanted!r}; it has {some(list(known), 10)}")
        self.known = known


class Batch(NamedTuple):
    scope: Scope
    grid: Grid
    lives: list[Life]


def grid_of(period: Period, now: int, before: int = 0, after: int = 0) -> Grid:
    """An hour more on each side has the statements around the period's edges."""
    latest = now - SETTLED
    start, end = period.start // HOUR * HOUR - HOUR - before, min(hour_before(period.end) + 2 * HOUR + after, latest)
    settled = min(end, latest - _RECENT) // HOUR * HOUR
    cuts = {min(moment, end) for moment in (*period, end, end // HOUR * HOUR)}
    return Grid(
        start, settled, tuple(sorted(each for each in cuts if each > start and (each % HOUR or each > settled)))
    )


def _nodes(points: Points) -> set[str]:
    return {labels.get("node", "") for labels in points.labels}


def _is_across(lives: list[Life], moment: int) -> bool:
    """A reader that is stuck is scraped after the moment, and has not counted up to it."""
    befores = ((life, [each for each in life.statements if each.slot <= moment]) for life in lives)
    return any(
        before and life.statements[-1].round_time - before[-1].round_time > moment - before[-1].time
        for life, before in befores
    )


class Scout:
    def __init__(self, store: QueryStore, period: Period, clusters: Clusters, now: int) -> None:
        check_label(clusters.label)
        self._store, self._period, self._label, self._now = store, period, clusters.label, now
        self._grid = grid_of(period, now)
        self.unnamed = ""  # the name for a store that has no cluster label
        self._look({clusters.label: clusters.only} if clusters.only else {})
        if clusters.only and not (self.survey.sightings or self._before.labels or self._after.labels):
            if not (known := self._known_clusters()):
                self.unnamed = clusters.only
                self._look({})
            elif clusters.only not in known:
                raise UnknownClusterError(store.name, clusters.only, known)
        self._grids = dict.fromkeys(self.survey.sightings, self._grid)
        self._widen()
        self.survey.look_closer(self._grids, since=period.start // HOUR * HOUR)
        self._lives = {
            node: lives_of(each, self.survey.targets) for node, each in self.survey.sightings.items() if each
        }
        self.recorded = self._recorded()

    def _look(self, match: dict[str, str]) -> None:
        self.survey, scope = Survey(self._store, match, self._label), Scope(match)
        self.survey.look(self._grid)
        start, end = self._grid.start, self._grid.moments[-1]
        latest = grid_of(self._period, self._now, after=REACH).moments[-1]
        later = scope.once(LAST, end, latest, ROUND_TIME) if latest > end else []
        self._before, self._after = ask(self._store, [scope.once(LEAST, start - REACH, start, ROUND_TIME), later])

    def _known_clusters(self) -> set[str]:
        ends = {min(self._period.end, self._now), self._now}
        (found,) = ask(
            self._store, [[one for end in ends for one in Scope({}).once(LAST, end - REACH, end, ROUND_TIME)]]
        )
        return {labels.get(self._label, "") for labels in found.labels} - {""}

    def _widen(self) -> None:
        """A node that has no life across an edge of the period, and has statements beyond it, is read up to those."""
        earlier, later, survey = _nodes(self._before), _nodes(self._after), self.survey
        named: dict[str, set[str]] = defaultdict(set)
        for labels in (*self._before.labels, *self._after.labels):
            named[labels.get("node", "")] |= {labels.get(self._label, "")} - {""}
        inner = Period(self._period.start + 2 * HOUR, self._period.end - 2 * HOUR)
        wider: dict[Grid, list[str]] = defaultdict(list)
        for node in earlier | later:
            places: dict[object, list[Life]] = defaultdict(list)
            # Only the statements near the edges can tell.
            near = [each for each in survey.sightings.get(node, ()) if not inner.start < each.slot < inner.end]
            for life in lives_of(near, survey.targets):
                places[life.place].append(life)
            expected = max(len(places), len(named[node]), 1)
            before, after = (
                node in beyond and sum(_is_across(lives, edge) for lives in places.values()) < expected
                for beyond, edge in ((earlier, self._period.start), (later, self._period.end))
            )
            if before or (after and node in survey.sightings):
                wider[grid_of(self._period, self._now, before * REACH, after * REACH)].append(node)
        for grid, nodes in wider.items():
            for node in nodes:
                self._grids[node] = grid
                survey.forget(node)
            for batch in batches(nodes, grid.hours):
                survey.look(grid, batch)

    def _recorded(self) -> dict[str, Period]:
        """From when to when the store has any node of each cluster, as far as it was asked."""
        spans: dict[str, list[float]] = defaultdict(list)
        for life in (life for lives in self._lives.values() for life in lives):
            spans[life.place.cluster] += (hour_before(life.statements[0].slot), life.statements[-1].time)
        start = self._grid.start
        for labels, first in zip(self._before.labels, np.clip(self._before.values, start - REACH, start), strict=False):
            spans[labels.get(self._label, "")].append(first)
        for labels in self._after.labels:
            spans[labels.get(self._label, "")].append(self._grid.moments[-1])
        return {cluster: Period(int(min(times)), int(max(times))) for cluster, times in spans.items()}

    def batches(self) -> Iterator[Batch]:
        by_grid: dict[Grid, list[str]] = defaultdict(list)
        for node in self._lives:
            by_grid[self._grids[node]].append(node)
        for grid, nodes in by_grid.items():
            for batch in batches(nodes, grid.hours):
                yield Batch(self.survey.scope(batch), grid, [life for node in batch for life in self._lives[node]])

    def timeline(self, batch: Batch) -> Timeline:
        return Timeline(batch.lives, self.survey.targets, {name: span.start for name, span in self.recorded.items()})
