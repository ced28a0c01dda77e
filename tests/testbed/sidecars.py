"""The series of a sidecar in each pod of a `World`. Holds of one job and one span are one pod's.

tests/unit/ledger/test_real_sidecar.py holds these series to those of the real sidecar.
"""

import random
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import count

import numpy as np

from gpuledger.metrics import Metric
from gpuledger.reader.accounting.books import CONTAINER_RETENTION
from gpuledger.schema import SIDECAR_PREFIX
from gpuledger.simulator.store import SimulatedStore
from tests.testbed.drawn_histories import REPLICAS, changed
from tests.testbed.histories import (
    _OF_CONTAINERS,
    EPOCH,
    FIGURES,
    Hold,
    Life,
    Machine,
    Scraper,
    World,
    _as_stored,
    overlap,
)

RESTART = 0.01  # hours for which a sidecar is away
CARD_MEMORY = 80 << 30


@dataclass
class Sidecars:
    """`scrape` is `shipped` as in our examples, `exported` with no label dropped, or `honoured` with none added."""

    world: World
    scrape: str = "shipped"
    without: tuple[str, ...] = ()  # jobs that have no sidecar
    restarts: dict[str, float] = field(default_factory=dict)  # by job, when
    opens_after: float = 0.0  # hours until a pod opens its cards, and so shows which they are

    def _pods(self):
        for machine in self.world.machines:
            pods = defaultdict(list)
            for hold in machine.holds:
                if hold.job not in self.without:
                    pods[hold.namespace, hold.job, hold.span].append(hold)
            for (_, job, (start, end)), holds in pods.items():
                start, again = max(start, -480), self.restarts.get(job, end)
                spans = [(start, again), (again + RESTART, end)] if start < again < end else [(start, end)]
                yield machine, holds, [Life(span, clock=machine.lives[0].clock) for span in spans]

    def _stored(self, own, machine, hold, scraper):
        # An address is soon another pod's.
        target = {"instance": f"{machine.serial}-{hold.card}:9445", "cluster": machine.cluster, **dict(scraper.labels)}
        if self.scrape == "honoured":
            return _as_stored(own, target, True)
        target |= {"namespace": hold.namespace, "pod": f"{hold.job}-0"}
        if self.scrape == "exported":
            return _as_stored(own, target | {"container": "gpuledger-reader"}, False)
        return _as_stored(target, own, True)

    def series(self):
        """As `World.series`."""
        parts = defaultdict(list)
        for machine, holds, lives in self._pods():
            for life in lives:
                for scraper in self.world.scrapers:
                    times, rounds = self.world._scrapes(scraper, life)
                    for metric, own, there, values in self._exported(machine, holds, life, rounds):
                        if there.any():
                            labels = self._stored({"node": machine.node, **own}, machine, holds[0], scraper)
                            points = (EPOCH + times * 3600).round(3), values + 0 * times
                            parts[SIDECAR_PREFIX + metric, tuple(labels.items())].append(np.array(points)[:, there])
        for (name, labels), each in parts.items():
            times, values = np.hstack(each)
            times, firsts = np.unique(times, return_index=True)
            yield name, dict(labels), times, values[firsts]

    def _exported(self, machine, holds, life, rounds):
        first, born, always = holds[0], life.span[0], np.ones(len(rounds), dtype=bool)
        pod = {"namespace": first.namespace, "pod": f"{first.job}-0"}
        yield Metric.READER_START_TIME, pod, always, EPOCH + born * 3600 + life.clock
        yield Metric.READER_LAST_ROUND, pod, always, EPOCH + rounds * 3600 + life.clock
        labels = pod | {"pod_uid": f"uid-{first.job}-{first.span[0]}", "container": "main", "job_name": first.job}
        labels |= {"job_kind": "Job", "queue": first.queue, "user": f"owner-of-{first.job}"}
        labels |= {"allocator": "device-plugin", "sharing": "exclusive" if first.share == 1 else "time-slicing"}
        opens = max(first.span[0] + self.opens_after, born)
        is_open = rounds >= opens
        if opens > born:
            waited = (np.minimum(rounds, opens) - born) * 3600 * sum(each.share for each in holds)
            for metric, part in zip(_OF_CONTAINERS, (1, 0, 1, 0), strict=False):
                yield metric, labels, rounds <= opens + CONTAINER_RETENTION / 3600, waited * part
        for hold in holds:
            card = {"gpu_uuid": machine.uuid(hold.card)}
            for metric, rate in zip(_OF_CONTAINERS, hold.rates, strict=True):
                yield metric, labels | card, is_open, (rounds - opens) * 3600 * rate
            yield Metric.HELD, labels | card, is_open, hold.share
            yield Metric.MEMORY_USED, labels | card, is_open, hold.share * CARD_MEMORY / 2
            yield Metric.INFO, labels | card | {"team": hold.team, "busy_basis": "measured"}, is_open, 1
            yield Metric.CARD_INFO, card | {"model": machine.model}, is_open, 1
            yield Metric.CARD_MEMORY_TOTAL, card, is_open, CARD_MEMORY

    def store(self, change=lambda *series: [series], beside=()):
        """`change` takes each series, and gives those to be stored in its place."""
        store = SimulatedStore()
        for name, labels, times, values in (*(one for each in self.series() for one in change(*each)), *beside):
            store.add(name, labels, times.tolist(), values.tolist())
        return store

    def truth(self, start, end):
        """The `container` rows of `World.truth`: each life up to its last scrape."""
        rows = defaultdict(Counter)
        for machine, holds, lives in self._pods():
            for life in lives:
                rounds = np.concatenate([self.world._scrapes(each, life)[1] for each in self.world.scrapers])
                if not rounds.size:
                    continue
                is_born_in_store = life.span[0] >= self.world.stored[0] // 1 - 1
                seen = (life.span[0] if is_born_in_store else rounds.min(), rounds.max())
                for hold in holds:
                    held = overlap(seen, (start, end))
                    used = overlap(seen, (start, end), (hold.span[0] + self.opens_after, np.inf))
                    amounts = hold.rates * used + np.array([1, 0, 1, 0, 0]) * hold.share * (held - used)
                    rows["container", machine.cluster, machine.model, hold.queue, hold.job].update(
                        dict(zip(FIGURES, amounts * 3600, strict=True))
                    )
        return rows


def drawn_sidecars(seed):
    """Long and short pods that share cards, under any scrape, with restarts and an outage. And a period."""
    rng, names = random.Random(seed), (f"job-{number}" for number in count())

    def holds():
        for card, share in enumerate(rng.choices([1, 0.5, 0.25], k=2)):
            yield from [Hold(next(names), card=card, share=share)] * (share < 1)
            start, name = rng.uniform(-2, 1), next(names)
            while start < 10:
                end = start + rng.choice([rng.uniform(0.08, 0.3), rng.uniform(1, 5)])
                name = name if rng.random() < 0.3 else next(names)
                yield Hold(name, (start, end), card, share, duty=rng.random())
                start = end + rng.choice([0.01, 0.7])

    machines = [
        Machine([*holds(), Hold(next(names), card=2)], [Life(clock=clock)], f"node-{serial}", serial=serial)
        for serial, clock in zip("ab", (0, rng.choice([0, 200, -200])), strict=True)
    ]
    scrapers = rng.choice([[Scraper()], REPLICAS, changed(rng.uniform(1, 7), job="renamed")])
    outage = rng.uniform(-1, 7)
    world = World(machines, scrapers, (-4, 12), [(outage, outage + rng.choice([0, 0.4, 3]))], 60)
    restarts = {hold.job: rng.uniform(0, 8) for machine in machines for hold in rng.sample(machine.holds, 3)}
    sidecars = Sidecars(world, rng.choice(["shipped", "exported", "honoured"]), restarts=restarts)
    return sidecars, rng.choice([0, 0.4]), rng.choice([8, 7.7])
