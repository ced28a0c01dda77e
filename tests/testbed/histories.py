"""Histories worked out on paper: machines, their readers' lives, who held what, and how it was scraped.

Times are hours since EPOCH. tests/unit/ledger/test_real_reader.py holds these series to those of the real reader.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gpuledger.metrics import Metric
from gpuledger.reader.accounting.books import CONTAINER_RETENTION, QUEUE_RETENTION
from gpuledger.simulator.store import SimulatedStore
from gpuledger.sources.period import Period

EPOCH = int(datetime(2025, 3, 3, tzinfo=UTC).timestamp())
ROUND = 5 / 3600
ALWAYS = (-1e4, 1e4)
H100, T4 = "NVIDIA H100 80GB HBM3", "Tesla T4"
FIGURES = ("held", "busy", "idle", "unknown", "energy")
BUSY_WATTS, HOST_WATTS = 300, 20
_OF_CONTAINERS = (
    Metric.HELD_SECONDS,
    Metric.BUSY_SECONDS,
    Metric.IDLE_SECONDS,
    Metric.UNOBSERVED_SECONDS,
    Metric.ENERGY,
)
_OF_QUEUES = tuple(Metric(each.replace("container", "queue")) for each in _OF_CONTAINERS)


def period(start, end):
    return Period(round(EPOCH + start * 3600), round(EPOCH + end * 3600))


def overlap(*spans):
    return max(min(end for _, end in spans) - max(start for start, _ in spans), 0)


class Hold(NamedTuple):
    job: str
    span: tuple[float, float] = ALWAYS
    card: int = 0
    share: float = 1.0
    duty: float = 0.5  # of its share
    queue: str = "research"
    namespace: str = "team-a"
    team: str = "vision"

    @property
    def rates(self):
        busy = self.share * self.duty
        return np.array([self.share, busy, self.share - busy, 0, busy * BUSY_WATTS])


class Life(NamedTuple):
    span: tuple[float, float] = (-480, 1e4)
    pod: str = "reader-1"
    clock: float = 0.0  # seconds that the node's is ahead
    step: tuple[float, float] = (0.0, 0.0)  # when it is set, and by how many seconds
    stuck: tuple[float, float] = (0.0, 0.0)  # its rounds stop, and it is still scraped


class Scraper(NamedTuple):
    labels: tuple[tuple[str, str], ...] = (("job", "gpuledger"),)
    span: tuple[float, float] = ALWAYS
    phase: float = 7.0  # seconds
    honours: bool = True
    down: tuple[tuple[float, float], ...] = ()


@dataclass
class Machine:
    holds: list[Hold]
    lives: list[Life] = field(default_factory=lambda: [Life()])
    node: str = "node-a"
    cluster: str = ""
    cards: int = 1
    model: str = H100
    serial: str = "a"

    def uuid(self, card):
        return f"GPU-{self.serial}-{card}"


@dataclass
class World:
    machines: list[Machine]
    scrapers: list[Scraper] = field(default_factory=lambda: [Scraper()])
    stored: tuple[float, float] = (-8, 56)
    down: list[tuple[float, float]] = field(default_factory=list)
    interval: float = 120.0

    def _scrapes(self, scraper, life):
        """Their times, and those of the rounds that they saw."""
        step = self.interval / 3600
        times = np.arange(np.ceil(self.stored[0] / step), self.stored[1] / step) * step + scraper.phase / 3600
        keep = (times >= max(scraper.span[0], life.span[0])) & (times < min(scraper.span[1], life.span[1]))
        for start, end in (*self.down, *scraper.down):
            keep &= (times < start) | (times >= end)
        times = times[keep]
        working = np.where((times > life.stuck[0]) & (times < life.stuck[1]), life.stuck[0], times)
        return times, life.span[0] + (working - life.span[0]) // ROUND * ROUND

    def series(self):
        """Name, labels, Unix times and values."""
        for machine in self.machines:
            for life in machine.lives:
                for scraper in self.scrapers:
                    times, rounds = self._scrapes(scraper, life)
                    target = {
                        "instance": f"{machine.serial}-{life.pod}",
                        "cluster": machine.cluster,
                        **dict(scraper.labels),
                    }
                    for metric, own, there, values in _exported(machine, life, rounds):
                        if (moments := (EPOCH + times * 3600)[there]).size:
                            labels = _as_stored({"node": machine.node, **own}, target, scraper.honours)
                            yield metric.series, labels, moments.round(3), (values + 0 * times)[there]

    def store(self):
        store = SimulatedStore()
        for name, labels, times, values in self.series():
            store.add(name, labels, times.tolist(), values.tolist())
        return store

    def truth(self, start, end):
        """Seconds and joules by kind, cluster, model, queue and job: what happened, as far as any scrape shows it."""
        rows = defaultdict(Counter)
        for machine in self.machines:

            def add(kind, hours, rates, hold=None, machine=machine):
                names = (hold.queue if hold else "", hold.job if kind == "container" else "")
                if hours:
                    rows[kind, machine.cluster, machine.model, *names].update(
                        dict(zip(FIGURES, rates * hours * 3600, strict=True))
                    )

            seen = [
                (life, np.concatenate([self._scrapes(each, life)[1] for each in self.scrapers]))
                for life in machine.lives
            ]
            # A life that is older than the store counts from its first scrape.
            spans = [
                (life.span[0] if life.span[0] >= self.stored[0] // 1 - 1 else rounds.min(), rounds.max(), rounds)
                for life, rounds in seen
                if rounds.size
            ]
            for *span, rounds in spans:
                there = overlap(span, (start, end))
                add("unallocated", there * machine.cards, np.array([1, 0, 0, 0, HOST_WATTS]))
                for hold in machine.holds:
                    last = rounds[rounds <= hold.span[1] + CONTAINER_RETENTION / 3600].max(initial=ALWAYS[0])
                    held = overlap(span, (start, end), hold.span)
                    scraped = overlap(span, (start, end), hold.span, (ALWAYS[0], last))
                    add("container", scraped, hold.rates, hold)
                    add("unscraped", held - scraped, hold.rates, hold)
                    add("unallocated", held, np.array([-hold.share, 0, 0, 0, 0]))
            for before, after in pairwise(spans):
                add(
                    "unobserved",
                    overlap((before[1], after[0]), (start, end)) * machine.cards,
                    np.array([1, 0, 0, 1, 0]),
                )
        return rows


def _as_stored(own, target, honours):
    if honours:
        return {name: value for name, value in (target | own).items() if value}
    displaced = {f"exported_{name}": value for name, value in own.items() if target.get(name)}
    return {name: value for name, value in (own | displaced | target).items() if value}


def _exported(machine, life, rounds):
    """Each metric with its own labels, the rounds in which it is there, and its values."""
    born, always = life.span[0], np.ones(len(rounds), dtype=bool)

    def wall(hours):
        return EPOCH + hours * 3600 + life.clock + (hours > life.step[0]) * life.step[1]

    def seconds_of(hold):
        return (np.minimum(rounds, hold.span[1]) - max(hold.span[0], born)).clip(min=0) * 3600

    yield Metric.READER_START_TIME, {}, always, wall(born)
    yield Metric.READER_LAST_ROUND, {}, always, wall(rounds)
    for uuid in map(machine.uuid, range(machine.cards)):
        uptime, card = (rounds - born) * 3600, {"gpu_uuid": uuid}
        yield Metric.CARD_INFO, card | {"model": machine.model}, always, 1
        yield Metric.CARD_CAPACITY_SECONDS, card, always, uptime
        yield Metric.CARD_UNOBSERVED_HOLDING_SECONDS, card, always, 0
        yield Metric.CARD_UNATTRIBUTED_SECONDS, card, always, 0
        yield Metric.CARD_UNATTRIBUTED_ENERGY, card, always, uptime * HOST_WATTS
    queues = defaultdict(list)  # the holds of each time for which the reader keeps a queue's account
    for hold in sorted((each for each in machine.holds if overlap(each.span, life.span)), key=lambda each: each.span):
        labels = {
            "namespace": hold.namespace,
            "pod": f"{hold.job}-0",
            "pod_uid": f"uid-{hold.job}",
            "container": "main",
        }
        labels |= {
            "job_name": hold.job,
            "job_kind": "Job",
            "role": "",
            "queue": hold.queue,
            "user": f"owner-of-{hold.job}",
        }
        labels |= {"gpu_uuid": machine.uuid(hold.card), "allocator": "device-plugin"}
        labels["sharing"] = "exclusive" if hold.share == 1 else "time-slicing"
        begun = rounds >= hold.span[0]
        kept = begun & (rounds <= hold.span[1] + CONTAINER_RETENTION / 3600)
        for metric, rate in zip(_OF_CONTAINERS, hold.rates, strict=True) if kept.any() else ():
            yield metric, labels, kept, seconds_of(hold) * rate
        yield Metric.HELD, labels, begun & (rounds <= hold.span[1]), hold.share
        yield Metric.INFO, labels | {"team": hold.team, "busy_basis": "measured"}, begun & (rounds <= hold.span[1]), 1
        accounts = queues[hold.namespace, hold.queue]
        if not accounts or hold.span[0] > max(each.span[1] for each in accounts[-1]) + QUEUE_RETENTION / 3600:
            accounts.append([])
        accounts[-1].append(hold)
    for (namespace, queue), accounts in queues.items():
        for holds in accounts:
            kept = (rounds >= holds[0].span[0]) & (
                rounds <= max(each.span[1] for each in holds) + QUEUE_RETENTION / 3600
            )
            for metric, values in zip(
                _OF_QUEUES, sum(np.outer(each.rates, seconds_of(each)) for each in holds), strict=True
            ):
                yield metric, {"namespace": namespace, "queue": queue}, kept, values


def found(entries):
    """Entries in the form of `World.truth`."""
    rows = defaultdict(Counter)
    for entry in entries.rows():
        names = (entry.queue, entry.job_name) if entry.kind in ("container", "unscraped") else ("", "")
        if entry.kind != "missing":
            amounts = (
                entry.held_seconds,
                entry.busy_seconds,
                entry.idle_seconds,
                entry.unknown_seconds,
                entry.energy_joules,
            )
            rows[entry.kind, entry.cluster, entry.model, *names].update(
                {name: each or 0 for name, each in zip(FIGURES, amounts, strict=True)}
            )
    return rows


def errors(rows, truth, part=0.005, seconds=ROUND * 3600 * 3):
    """Figures that are further from the truth than that part of it, and than a few of the reader's rounds."""
    return {
        (*key, figure): (rows[key][figure], truth[key][figure])
        for key in {*rows, *truth}
        for figure in FIGURES
        if abs(rows[key][figure] - truth[key][figure])
        > max(part * abs(truth[key][figure]), seconds * (BUSY_WATTS if figure == "energy" else 1))
    }


def hours(entries, *by, figure="held"):
    """Those that are more than none, by these columns."""
    rows = entries.query(
        f"SELECT {', '.join(by)}, sum({figure}_seconds) / 3600 AS n FROM entries GROUP BY ALL HAVING n > 1e-4"
    )
    return {row[0] if len(by) == 1 else row[:-1]: row[-1] for row in rows}


def spans(entries, where):
    """From the first to the last of such entries, in hours, by node."""
    edges = f"(min(start_time) - {EPOCH}) / 3600, (max(end_time) - {EPOCH}) / 3600"
    return {
        node: (start, end)
        for node, start, end in entries.query(f"SELECT node, {edges} FROM entries WHERE {where} GROUP BY ALL")
    }


def rewritten(world, change):
    """A store of the world's series. `change` takes each, and gives those to be stored in its place."""
    store = SimulatedStore()
    for series in world.series():
        for name, labels, times, values in change(*series):
            store.add(name, labels, times.tolist(), values.tolist())
    return store
