"""Thirty simulated hours on two nodes, and what a report of them must say. Times are hours since EPOCH.

The real readers take most of a minute to live through them, so their scrapes are kept in a file. After a change to the
history, run this as a program.
"""

import gzip
import json
import logging
import tempfile
from collections import Counter, defaultdict
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import pytest

from gpuledger.reader.export.exposition import render
from gpuledger.simulator.machine import GIB, Gpu
from tests.testbed.objects import cards, container, owner, pod, stored
from tests.testbed.processes import ROOT
from tests.testbed.simulated import Node

SCRAPES = ROOT / "tests/unit/report/scrapes.json.gz"
LIVE = "REPORT_TESTS_PROMETHEUS"  # where this variable is set, the tests ask that URL and not a simulated store
EPOCH = int(datetime(2025, 3, 3, tzinfo=UTC).timestamp())
HOURS = 30
STEP = 0.25  # everything happens on this grid
WHOLE, SLICED = "two-h100", "one-l40s"
CARDS, REPLICAS, PRICE = {WHOLE: 2, SLICED: 1}, {WHOLE: 1, SLICED: 4}, {WHOLE: 4, SLICED: 1}
IDLE_KW, BUSY_KW = Gpu.idle_watts / 1000, (Gpu.busy_watts - Gpu.idle_watts) / 1000


class Job(NamedTuple):
    namespace: str
    name: str
    queue: str
    user: str
    node: str
    card: int
    share: float
    duty: float
    gib: float
    hours: tuple[float, float]


JOBS = (
    Job("language", "pretrain", "training", "ana", WHOLE, 0, 1, 0.9, 70, (0, 30)),
    Job("language", "evaluate", "training", "bo", WHOLE, 1, 1, 0.1, 6, (8, 22)),
    # It would fit half the card, but for the headroom on its memory.
    Job("shop", "serve", "serving", "dee", WHOLE, 1, 1, 0.4, 33, (23, 30)),
    # Busier than its share, so idle is not held less busy.
    Job("vision", "finetune", "training", "ana", SLICED, 0, 0.25, 0.6, 9, (2, 28)),
    Job("vision", "notebook", "notebooks", "cy", SLICED, 0, 0.5, 0, 4, (1, 27)),
    Job("language", "quick", "notebooks", "bo", SLICED, 0, 0.25, 0.1, 1, (5.25, 5.75)),
)
NEVER_SCRAPED = JOBS[-1]  # a scrape comes on each hour
HOST_PROCESS, HOST_DUTY = (2, 4), 0.5  # on WHOLE's second card
DRIVER_FAILS = (15, 16)  # on WHOLE
KUBELET_AWAY = (12, 14)  # on SLICED
# When WHOLE has no reader, and the pod in which the next one starts.
READER_AWAY = {
    (10, 10.75): "second",
    (11, 11.25): "second",  # by the next scrape, its counts have passed the 15 minutes of the one before
    (20, 20.5): "second",  # and here they have not
}


def during(span, hour):
    return span[0] <= hour < span[1]


def steps(since=0, until=HOURS):
    return (since + number * STEP for number in range(round((until - since) / STEP)))


def _row_of(job, by):
    if job is NEVER_SCRAPED and by in ("job", "user"):
        return "(jobs never scraped)"
    names = {"job": f"{job.namespace}/Job/{job.name}", "queue": f"{job.namespace}/{job.queue}"}
    return names.get(by) or getattr(job, by)


def _step(node, hour, by, namespace):
    """A row's name and figures, per hour, for each part of the node's capacity."""
    if node == WHOLE and any(during(span, hour) for span in READER_AWAY):
        yield "(unobserved)", {"held": CARDS[node], "unknown": CARDS[node]}
        return
    jobs = [job for job in JOBS if job.node == node and during(job.hours, hour) and namespace in (None, job.namespace)]
    is_blind = node == WHOLE and during(DRIVER_FAILS, hour)
    for job in jobs:
        energy = IDLE_KW * job.share + BUSY_KW * job.duty
        if is_blind:
            yield _row_of(job, by), {"held": job.share, "unknown": job.share}
            yield "(unallocated)", {"energy": energy}  # the card's meter ran on
        else:
            idle = max(job.share - job.duty, 0)
            yield _row_of(job, by), {"held": job.share, "busy": job.duty, "idle": idle, "unknown": 0, "energy": energy}
    free = CARDS[node] - sum(job.share for job in jobs)
    host = HOST_DUTY if node == WHOLE and during(HOST_PROCESS, hour) else 0
    yield "(unallocated)", {"busy": host, "energy": IDLE_KW * free + BUSY_KW * host}
    if node == SLICED and during(KUBELET_AWAY, hour):
        yield "(unobserved)", {"held": free, "unknown": free}
    else:
        yield "(unallocated)", {"held": free}


def truth(by, since=0, until=HOURS, namespace=None):
    """Each row's hours, kWh and cost, in the report's order. A figure that the row cannot have is left out."""
    rows = defaultdict(Counter)
    for hour in steps(since, until):
        for node in CARDS:
            for name, figures in _step(node, hour, by, namespace):
                figures["cost"] = figures.get("held", 0) * PRICE[node]
                rows[name].update({figure: amount * STEP for figure, amount in figures.items()})
    if by == "queue":  # they are LocalQueues, and a name that only one has needs no namespace
        plain = Counter(name.rpartition("/")[2] for name in rows)
        rows = {name if plain[own := name.rpartition("/")[2]] > 1 else own: each for name, each in rows.items()}
    rest = sorted(name for name in rows if name.startswith("("))
    names = sorted(rows.keys() - rest, key=lambda name: -rows[name]["held"]) + ([] if namespace else rest)
    total = Counter()
    for name in names:
        total.update(rows[name])
    return {name: dict(rows[name]) for name in names} | {"TOTAL": dict(total)}


class _Cluster:
    def __init__(self, folder):
        gpus = cards(3)
        for gpu in gpus[:2]:
            gpu.model, gpu.memory = "NVIDIA H100 80GB HBM3", 80 * GIB
        self.nodes = {
            name: Node(folder, own, REPLICAS[name], interval=10, name=name, epoch=EPOCH)
            for name, own in ((WHOLE, gpus[:2]), (SLICED, gpus[2:]))
        }
        self.readers = {name: node.start_reader() for name, node in self.nodes.items()}
        self.reader_pods = dict.fromkeys(self.nodes, "first")
        self.scrapes, self.pods, self.host_process = [], {}, None

    def scrape(self, hour):
        for name, reader in self.readers.items():
            self.scrapes.append((render(reader).decode(), EPOCH + hour * 3600, f"{name}-{self.reader_pods[name]}"))

    def _start(self, job):
        node, replicas = self.nodes[job.node], round(job.share * REPLICAS[job.node])
        made = pod(
            job.name,
            container(gpus=replicas),
            namespace=job.namespace,
            annotations={"gpuledger.io/queue": job.queue, "gpuledger.io/user": job.user},
            owned_by=owner("batch/v1", "Job", job.name),
        )
        made["metadata"]["uid"] = f"00000000-0000-4000-8000-{JOBS.index(job):012}"  # the same in each recording
        self.pods[job], gpu = node.put(stored(made)), node.gpus[job.card]
        for _ in range(replicas):
            node.give(made, "main", node.free_id(gpu))
        node.run(gpu, made, "main", job.duty, job.gib)

    def change(self, hour):
        whole = self.nodes[WHOLE]
        for job in JOBS:
            if hour == job.hours[0]:
                self._start(job)
            elif hour == job.hours[1]:
                self.nodes[job.node].delete(self.pods[job])
        if hour == HOST_PROCESS[0]:
            self.host_process = whole.run(whole.b, None, "", HOST_DUTY)
        elif hour == HOST_PROCESS[1]:
            whole.end(self.host_process.pid)
        whole.nvml.failing = {"*": 999} if during(DRIVER_FAILS, hour) else {}
        self.nodes[SLICED].kubelet.is_up = not during(KUBELET_AWAY, hour)
        for (stops, starts), reader_pod in READER_AWAY.items():
            if hour == stops:
                whole.readers.clear()
            elif hour == starts:
                self.readers[WHOLE], self.reader_pods[WHOLE] = whole.start_reader(), reader_pod

    def check_the_plan_was_played(self):
        """`truth` works from the tables above, so they must be what the simulator counted."""
        busy = {job: job.duty * (job.hours[1] - job.hours[0]) for job in JOBS}
        counted = {job: self.nodes[job.node].machine.truth[f"{job.name}/main"] / 3600 for job in JOBS}
        assert counted == pytest.approx(busy)
        all_busy = sum(busy.values()) + HOST_DUTY * (HOST_PROCESS[1] - HOST_PROCESS[0])
        joules = sum(gpu.joules for node in self.nodes.values() for gpu in node.gpus)
        assert joules / 3.6e6 == pytest.approx(IDLE_KW * HOURS * sum(CARDS.values()) + BUSY_KW * all_busy)


def play(folder):
    """What the real readers exported."""
    cluster = _Cluster(folder)
    cluster.scrape(0)
    for hour in steps():
        cluster.change(hour)
        for node in cluster.nodes.values():
            node.advance(STEP * 3600)
        if (hour + STEP).is_integer():
            cluster.scrape(hour + STEP)
    cluster.check_the_plan_was_played()
    return cluster.scrapes


def scraped_into(store):
    for exposition, moment, instance in json.loads(gzip.decompress(SCRAPES.read_bytes())):
        for job in ("gpuledger", "annotated-pods"):  # as where two jobs find the same pods
            store.scrape(exposition.encode(), moment, instance=instance, job=job)
    return store


if __name__ == "__main__":
    logging.disable()  # the readers warn of the faults that are planted for them
    with tempfile.TemporaryDirectory() as scratch:
        SCRAPES.write_bytes(gzip.compress(json.dumps(play(Path(scratch)), indent=0).encode(), mtime=0))
