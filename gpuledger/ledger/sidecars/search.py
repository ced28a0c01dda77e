"""Which sidecars a store has for a period, and over which time each node must be read. Pure: the store is passed in.

The questions are about nodes, as for the node readers, so their number does not grow with that of the pods.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from gpuledger.ledger.asking import LAST, Grid, Points, Scope, ask, batches, hour_before
from gpuledger.ledger.request import REACH, Clusters
from gpuledger.ledger.rises import SLACK
from gpuledger.ledger.scouting import Batch, grid_of
from gpuledger.ledger.sidecars.lives import believe_births, tie_to_the_store
from gpuledger.ledger.statements import Timeline, lives_of
from gpuledger.ledger.survey import ByScrape, Sighting, Survey
from gpuledger.ledger.targets import NodeId
from gpuledger.schema import SIDECAR_PREFIX
from gpuledger.sources.figures import Labels
from gpuledger.sources.period import START_TIME, Period
from gpuledger.sources.promql import QueryStore, check_label
from gpuledger.units import HOUR

_LONGEST_NAME = 253  # of a node. A longer one might not fit in a query


class SidecarSurvey(Survey):
    prefix = SIDECAR_PREFIX

    def __init__(self, store: QueryStore, match: Mapping[str, str], cluster_label: str) -> None:
        super().__init__(store, match, cluster_label)
        self.garbled: set[tuple[NodeId, int]] = set()  # hours in which a sidecar gave no usable times

    def _sound(self, rounds: ByScrape, lives: ByScrape) -> ByScrape:
        sound = {}
        for key in rounds.keys() | lives.keys():
            (number, moment), round_time, life = key, rounds.get(key), lives.get(key)
            target = self.targets.all[number]
            if round_time is None and life is not None and abs(moment - life) < HOUR + SLACK:
                continue  # scraped before its first round
            is_named = target.place.pod and len(target.stored_node) <= _LONGEST_NAME
            if is_named and round_time and life and abs(round_time - moment) < REACH and 0 < life < round_time + HOUR:
                sound[key] = round_time
            else:
                self.garbled.add((target.place, hour_before(moment)))
        return sound

    def _is_worth_dating(self, of_life: list[Sighting]) -> bool:
        return False  # that would be most hours of a cluster with short pods


def _is_unnamed(series: Iterable[Labels], label: str) -> bool:
    """Where the store has no cluster label, a tenant can give one to its own series."""
    namespaces: dict[bool, set[str]] = defaultdict(set)
    for labels in series:
        namespaces[label in labels].add(labels.get("namespace", ""))
    return len(namespaces[True]) <= 1 and bool(namespaces[False] - namespaces[True])


class SidecarSearch:
    def __init__(self, store: QueryStore, period: Period, clusters: Clusters, now: int) -> None:
        check_label(clusters.label)
        self._store, self._period, self._now = store, period, now
        self._grid = grid_of(period, now)
        start, end = self._grid.start, self._grid.moments[-1]
        inside, after = self._present((start, end), (end, grid_of(period, now, after=REACH).moments[-1]))
        near = (*inside.labels, *after.labels)
        self.unnamed = clusters.only if _is_unnamed(near, clusters.label) else ""  # the name for such a store
        match = {clusters.label: clusters.only} if clusters.only and not self.unnamed else {}
        self.survey = SidecarSurvey(store, match, "" if self.unnamed else clusters.label)
        self._grids: dict[str, Grid] = {}
        self._hours: dict[str, set[int]] = defaultdict(set)  # in which each cluster has any sidecar's scrape
        self._since: dict[str, float] = {}
        if any(match.items() <= labels.items() for labels in near):
            (before,) = self._present((start - REACH, start))
            self._look(*([each for each in found.labels if match.items() <= each.items()] for found in (before, after)))

    def _present(self, *spans: tuple[int, int]) -> list[Points]:
        scope = Scope({}, prefix=SIDECAR_PREFIX)
        return ask(self._store, [scope.once(LAST, *span, START_TIME) if span[1] > span[0] else [] for span in spans])

    def _look(self, before: list[dict[str, str]], after: list[dict[str, str]]) -> None:
        survey = self.survey
        survey.look(self._grid)
        self._grids = dict.fromkeys(survey.sightings, self._grid)
        self._widen(before, after)
        for sightings in survey.sightings.values():
            for each in sightings:
                self._hours[survey.targets.all[each.target].cluster].add(hour_before(each.slot))
        self._since = {cluster: min(hours) for cluster, hours in self._hours.items()}
        self._since |= {survey.targets.place_of(labels).cluster: self._grid.start - REACH for labels in before}
        survey.look_closer(self._grids, since=self._period.start // HOUR * HOUR)

    def _widen(self, before: list[dict[str, str]], after: list[dict[str, str]]) -> None:
        """A pod that was scraped on both sides of an edge of the period, and not near it, is read further out."""
        survey, (start, end) = self.survey, self._period
        slots: dict[tuple[str, ...], list[float]] = defaultdict(list)
        for node, sightings in survey.sightings.items():
            for each in sightings:
                slots[node, *survey.targets.all[each.target].place[2:]].append(each.slot)
        earlier, later = (
            {(labels.get("node", ""), *survey.targets.place_of(labels)[2:]) for labels in side}
            for side in (before, after)
        )
        sides: dict[str, list[int]] = defaultdict(lambda: [0, 0])
        for pod in (earlier | later) & slots.keys() | earlier & later:
            if pod in earlier and min(slots[pod], default=end) > start:
                sides[pod[0]][0] = REACH
            if pod in later and hour_before(max(slots[pod], default=start)) < end:
                sides[pod[0]][1] = REACH
        wider: dict[Grid, list[str]] = defaultdict(list)
        for node, reaches in sides.items():
            if len(node) <= _LONGEST_NAME:
                self._grids[node] = grid_of(self._period, self._now, *reaches)
                wider[self._grids[node]].append(node)
                survey.forget(node)
        for grid, nodes in wider.items():
            for batch in batches(nodes, grid.hours):
                survey.look(grid, batch)

    def batches(self) -> Iterator[Batch]:
        survey, by_grid = self.survey, defaultdict[Grid, list[str]](list)
        for node, grid in self._grids.items():
            if survey.sightings[node]:
                by_grid[grid].append(node)
        for grid, nodes in by_grid.items():
            for batch in batches(nodes, grid.hours):
                sightings = (each for node in batch for each in survey.sightings[node])
                yield Batch(survey.scope(batch), grid, lives_of(sightings, survey.targets))

    def timeline(self, batch: Batch) -> Timeline:
        tie_to_the_store(batch.lives)
        believe_births(batch.lives, self._hours)
        return Timeline(batch.lives, self.survey.targets, self._since)
