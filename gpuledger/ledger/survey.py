"""When each node's reader was scraped, and in which life. Pure: the store is passed in."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from gpuledger.errors import GpuledgerError
from gpuledger.ledger.asking import (
    LAST,
    LEAST,
    MOST,
    RAW,
    SCRAPE_TIME,
    Grid,
    Points,
    Scope,
    ask,
    batches,
    hour_before,
)
from gpuledger.ledger.targets import NodeId, Targets
from gpuledger.schema import PREFIX, SIDECAR_PREFIX
from gpuledger.sources.period import ROUND_TIME, START_TIME
from gpuledger.sources.promql import QueryStore
from gpuledger.units import HOUR

SAME_LIFE = 1.0  # seconds. VictoriaMetrics keeps 12 digits, so one start time can come back as two
_TOGETHER = 15.0  # first scrapes this close make one statement, in case one of their jobs drops some series

ByScrape = dict[tuple[int, float], float]  # by target and time


class Sighting(NamedTuple):
    """A target's last scrape up to a moment of a grid, or a raw one."""

    slot: float  # the sightings of one life that have the same slot make one statement
    target: int
    dated: float  # the time that the store gives this scrape's values
    life: float
    round_time: float
    scraped: float | None  # by the store's clock
    is_raw: bool = False


class Survey:
    """Sightings by the `node` label. An hour of a node is read either as a whole or raw, never both."""

    prefix = PREFIX

    def __init__(self, store: QueryStore, match: Mapping[str, str], cluster_label: str) -> None:
        self._store, self.match = store, dict(match)
        self.targets = Targets(cluster_label, are_sidecars=self.prefix == SIDECAR_PREFIX)
        self.sightings: dict[str, list[Sighting]] = defaultdict(list)
        self.raw_hours: dict[str, set[int]] = defaultdict(set)

    def scope(self, nodes: list[str] | None = None) -> Scope:
        return Scope(self.match, nodes, self.prefix)

    def _values(self, points: Points, sign: int = 1) -> ByScrape:
        """By target and time. Where two series are of one target, the greatest, or with -1 the least."""
        targets, order = [self.targets.learn(labels) for labels in points.labels], (sign * points.values).argsort()
        keys = zip([targets[each] for each in points.series[order].tolist()], points.times[order].tolist(), strict=True)
        return dict(zip(keys, points.values[order].tolist(), strict=True))

    def _sound(self, rounds: ByScrape, lives: ByScrape) -> ByScrape:
        """Those of the rounds that can be used."""
        if rounds and not lives:
            raise GpuledgerError(f"{self._store.name} lacks {START_TIME}, without which no counter can be read")
        return {key: round_time for key, round_time in rounds.items() if key in lives}

    def _is_worth_dating(self, of_life: list[Sighting]) -> bool:
        """By an hour of raw samples, since nothing else ties its clock to the store's."""
        return all(each.scraped is None for each in of_life)

    def look(self, grid: Grid, nodes: list[str] | None = None) -> None:
        scope = self.scope(nodes)
        asked = ((LAST, ROUND_TIME), (SCRAPE_TIME, ROUND_TIME), (MOST, START_TIME), (LEAST, START_TIME))
        *answers, least = ask(self._store, [scope.hourly(form, grid, name) for form, name in asked])
        (rounds, scrapes, lives), first_lives = map(self._values, answers), self._values(least, -1)
        for key, round_time in self._sound(rounds, lives).items():
            (target, moment), life = key, lives[key]
            node = self.targets.all[target].stored_node
            self.sightings[node].append(Sighting(moment, target, moment, life, round_time, scrapes.get(key)))
            if life - first_lives.get(key, life) > SAME_LIFE:
                self.raw_hours[node].add(hour_before(moment))

    def forget(self, node: str) -> None:
        self.sightings.pop(node, None)
        self.raw_hours.pop(node, None)

    def look_closer(self, grids: Mapping[str, Grid], since: int) -> None:
        """At the hours with a restart in place, and those from `since` in which a life's scrapes begin or resume."""
        for node, sightings in self.sightings.items():
            self.raw_hours[node].update(self._unclear_hours(sightings, since))
            sightings[:] = [each for each in sightings if hour_before(each.slot) not in self.raw_hours[node]]
        spans = list(self.raw_spans(grids))
        names = (ROUND_TIME, START_TIME)
        answers = iter(ask(self._store, [scope.once(RAW, *span, name) for scope, span in spans for name in names]))
        for _, (start, _) in spans:
            rounds, lives = self._values(next(answers)), self._values(next(answers))
            scrapes: dict[tuple[str, NodeId, int], list[Sighting]] = defaultdict(list)
            for (target, time), round_time in (self._sound(rounds, lives) if lives else {}).items():
                if time > start:
                    life = lives[target, time]
                    scraped = Sighting(time, target, time, life, round_time, time, is_raw=True)
                    of = self.targets.all[target]
                    scrapes[of.stored_node, of.place, round(life)].append(scraped)
            for (node, *_), of_life in scrapes.items():
                self.sightings[node] += _in_slots(of_life, grids[node])

    def raw_spans(self, grids: Mapping[str, Grid]) -> Iterator[tuple[Scope, tuple[int, int]]]:
        """What to ask for, to get the raw hours of these nodes."""
        nodes_of: dict[tuple[int, int], list[str]] = defaultdict(list)
        for node, grid in grids.items():
            for hour in self.raw_hours[node]:
                nodes_of[hour, min(hour + HOUR, grid.moments[-1])].append(node)
        for span, nodes in sorted(nodes_of.items()):
            yield from ((self.scope(batch), span) for batch in batches(nodes, hours=400))

    def _unclear_hours(self, sightings: Iterable[Sighting], since: int) -> Iterator[int]:
        by_life: dict[tuple[NodeId, int], list[Sighting]] = defaultdict(list)
        for each in sorted(sightings, key=lambda each: each.slot):
            by_life[self.targets.all[each.target].place, round(each.life)].append(each)
        for (_, life), of_life in by_life.items():
            if self._is_worth_dating(of_life):
                yield hour_before(of_life[-1].slot)
            # How long it had lived is known by the node's clock alone.
            seen = (of_life[0].scraped or hour_before(of_life[0].slot)) - (of_life[0].round_time - life)
            for each in of_life:
                if since <= (hour := hour_before(each.slot)) and seen <= hour - HOUR:
                    yield hour
                seen = each.slot


def _in_slots(scrapes: list[Sighting], grid: Grid) -> Iterator[Sighting]:
    """The first scrapes of a life in an hour make a statement of their own, and the others those of the grid."""
    firsts: dict[int, float] = {}
    for each in sorted(scrapes, key=lambda each: each.dated):
        firsts.setdefault(each.target, each.dated)
    earliest, moments = min(firsts.values()), grid.moments
    opening = max(time for time in firsts.values() if time < earliest + _TOGETHER)
    for each in scrapes:
        slot = moments[bisect_left(moments, each.dated)]
        yield each._replace(slot=min(slot, opening) if each.dated <= opening else slot)
