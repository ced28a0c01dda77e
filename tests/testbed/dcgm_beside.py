"""What node readers and sidecars say of the present and of whole cards, for the truth that `dcgm.Exporter` shows too.

`World.series` has the containers' counters. These are the gauges and the cards' counters that it leaves out.
"""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from gpuledger.metrics import Metric
from gpuledger.schema import PREFIX, SIDECAR_PREFIX
from tests.testbed.dcgm import USED_BYTES
from tests.testbed.histories import BUSY_WATTS, EPOCH, HOST_WATTS, World, _as_stored


def moved(series, seconds):
    """The same series, so much later."""
    return ((name, labels, times + seconds, values) for name, labels, times, values in series)


@dataclass
class Beside:
    world: World
    sidecars: Collection[str] | None = None  # the jobs that have one. With None, each machine has a node reader
    mig: Collection[str] = ()  # UUIDs

    def series(self):
        for machine in self.world.machines:
            for life in machine.lives:
                for scraper in self.world.scrapers:
                    times, rounds = self.world._scrapes(scraper, life)
                    target = {"instance": f"{machine.serial}-{life.pod}", "cluster": machine.cluster}
                    for name, own, there, values in self._named(machine, life.span[0], rounds):
                        if (moments := (EPOCH + times * 3600).round(3)[there]).size:
                            labels = _as_stored({"node": machine.node, **own}, target | dict(scraper.labels), True)
                            yield name, labels, moments, (values + 0 * times)[there]

    def _named(self, machine, born, rounds):
        if self.sidecars is None:
            cards = (each for card in range(machine.cards) for each in self._of_card(machine, card, born, rounds))
            holds = (each for hold in machine.holds for each in _of_holder(machine, hold, born, rounds))
            health = *_of_reader("node", born), (Metric.READER_ATTRIBUTED, {}, slice(None), 1)
            yield from ((PREFIX + name, *rest) for name, *rest in (*cards, *holds, *health))
            return
        for hold in (each for each in machine.holds if each.job in self.sidecars):
            pod, running = {"namespace": hold.namespace, "pod": f"{hold.job}-0"}, _is_during(rounds, hold)
            of_card = self._of_card(machine, hold.card, born, rounds)
            for metric, own, _, values in (
                *of_card,
                *_of_holder(machine, hold, born, rounds),
                *_of_reader("sidecar", born),
            ):
                if not metric.declared.node_only:
                    yield SIDECAR_PREFIX + metric, pod | own, running, values

    def _of_card(self, machine, card, born, rounds):
        holds, uuid = [each for each in machine.holds if each.card == card], machine.uuid(card)
        busy = sum(_is_during(rounds, each) * each.share * each.duty for each in holds)
        worked = sum(_seconds(each, born, rounds) * each.share * each.duty for each in holds)
        figures = {
            Metric.CARD_MEAN_UTILIZATION: busy,
            Metric.CARD_UNATTRIBUTED_UTILIZATION: 0,
            Metric.CARD_MEMORY_USED: sum(_is_during(rounds, each) * each.share * USED_BYTES for each in holds),
            Metric.CARD_POWER: HOST_WATTS + busy * BUSY_WATTS,
            Metric.CARD_HOLDERS: sum(_is_during(rounds, each) for each in holds),
            Metric.CARD_CAPACITY_SECONDS: (rounds - born) * 3600,
            Metric.CARD_BUSY_SECONDS: worked,
            Metric.CARD_ENERGY: (rounds - born) * 3600 * HOST_WATTS + worked * BUSY_WATTS,
        }
        yield from ((metric, {"gpu_uuid": uuid}, slice(None), values) for metric, values in figures.items())
        info = {"gpu_uuid": uuid, "model": machine.model, "mig": str(uuid in self.mig).lower()}
        yield Metric.CARD_INFO, info, slice(None), 1


def _is_during(rounds, hold):
    return (rounds >= hold.span[0]) & (rounds < hold.span[1])


def _seconds(hold, born, rounds):
    return (np.minimum(rounds, hold.span[1]) - max(hold.span[0], born)).clip(min=0) * 3600


def _of_reader(mode, born):
    yield Metric.READER_START_TIME, {}, slice(None), EPOCH + born * 3600
    yield Metric.READER_INFO, {"mode": mode}, slice(None), 1
    yield Metric.READER_LAST_READING_AGE, {}, slice(None), 2


def _of_holder(machine, hold, born, rounds):
    labels = {"namespace": hold.namespace, "pod": f"{hold.job}-0", "pod_uid": f"uid-{hold.job}", "container": "main"}
    labels |= {"job_name": hold.job, "job_kind": "Job", "queue": hold.queue, "user": f"owner-of-{hold.job}"}
    labels |= {"gpu_uuid": machine.uuid(hold.card), "allocator": "device-plugin"}
    seconds = _seconds(hold, born, rounds)
    figures = {
        Metric.INFO: 1,
        Metric.HELD: hold.share,
        Metric.MEAN_UTILIZATION: hold.share * hold.duty,
        Metric.MEMORY_USED: hold.share * USED_BYTES,
        Metric.IDLE_SECONDS: seconds * hold.share * (1 - hold.duty),
        Metric.IDLE_DURATION: seconds * (hold.duty == 0),
    }
    yield from ((metric, labels, _is_during(rounds, hold), values) for metric, values in figures.items())
