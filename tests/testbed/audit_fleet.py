"""A simulated fleet of any size, written into a real Prometheus, and what an audit of it must find.

The series are worked out here, not by readers, and are sent by remote write: promtool is too slow for so many.
"""

import contextlib
import random
import time
from dataclasses import dataclass

import numpy as np
import urllib3

from gpuledger.metrics import Metric
from tests.testbed.api import serving
from tests.testbed.remote_write import encoded_labels, encoded_samples, encoded_series, send

HOUR, GIB, CARDS = 3600, 1024**3, 8
_STALE = np.array([0x7FF0000000000002], dtype="<u8").view("<f8")[0]


def _series(metric, labels, times, values):
    """`values` has a row for each of `labels`, and a column for each of `times` and the scrape before them."""
    there = ~np.isnan(values)
    samples = encoded_samples(times, np.where(there[:, 1:], values[:, 1:], _STALE))
    is_sent = there[:, 1:] | there[:, :-1]
    name, sent, ends = encoded_labels(__name__=metric.series), samples[is_sent].tobytes(), is_sent.sum(1).cumsum() * 18
    for own, start, end in zip(labels, [0, *ends.tolist()], ends.tolist(), strict=False):
        if end > start:
            yield encoded_series(name + own, sent[start:end])


@dataclass
class Fleet:
    """Nodes of eight cards. Every reader restarts once, and each fault ends at a time of its own.

    One more reader, with no cards, is scraped every 15 seconds.
    """

    nodes: int
    end: int
    hours: int = 24
    interval: int = 60
    idlers: int = 2  # on each node, one after the other
    goes_on: int = 120  # seconds after `end`, so that there is a present when it has been written

    def __post_init__(self):
        self.start, draw = self.end - self.hours * HOUR, random.Random(0)
        self.pods, self.planted = [], set()  # node, card, name, start, end, duty, allocator
        self.restarts = np.array([self.end - 2 * HOUR + draw.uniform(0, HOUR) for _ in range(self.nodes)])
        self.host_moments = np.array([draw.uniform(self.start + HOUR, self.end - HOUR) for _ in range(self.nodes)])
        for node in range(self.nodes):
            for card in range(6):
                for start in range(self.start - draw.randrange(1, 8 * HOUR), self.end + HOUR, 8 * HOUR):
                    self._add(node, card, "train", start, start + 8 * HOUR - 60, 0.9)
            room = (self.hours * HOUR - 2400) / self.idlers
            for number in range(self.idlers):
                start = self.start + 1200 + number * room + draw.uniform(0, room - 5400)
                self._add(node, 6, "idle", start, start + 5400, 0, "idle-holder")
            is_low = node % 10 == 0
            self._add(node, 7, "serve", self.start - HOUR, np.inf, 0.12 if is_low else 0.6, "low-use" * is_low)
            if node % 5 == 0:
                start = draw.uniform(self.start + HOUR, self.end - 3 * HOUR)
                self._add(node, 0, "trespass", start, start + self.interval, 0.05, "unallocated-use", "none")
        self.planted |= {("unallocated-use", f"node-{node}", "") for node in range(0, self.nodes, 10)}

    def _add(self, node, card, kind, start, end, duty, rule="", allocator="device-plugin"):
        name = f"{kind}-{len(self.pods)}"
        self.pods.append((node, card, name, start, end, duty, allocator))
        self.planted |= {(rule, f"node-{node}", name)} if rule else set()

    def _life(self, nodes, times):
        restarts = self.restarts[nodes][:, None]
        return np.where(times >= restarts, restarts, self.start - 20 * 24 * HOUR)

    def _of_pods(self, times):
        pods = [each for each in self.pods if each[3] <= times[-1] and each[4] + 300 >= times[0]]
        labels, infos = [], []
        for node, card, name, *_, allocator in pods:
            own = self._target(node) | {"gpu_uuid": f"GPU-{node:05}-{card}", "allocator": allocator}
            own |= {"namespace": f"team-{node % 20}", "pod": name, "pod_uid": f"uid-{name}", "container": "main"}
            own |= {"job_kind": "Job", "job_name": name, "sharing": "exclusive" * (allocator != "none")}
            labels.append(encoded_labels(**own))
            infos.append(encoded_labels(**own, busy_basis="measured", held_basis="allocated"))
        start, end, duty = (np.array([[each[column]] for each in pods]) for column in (3, 4, 5))
        share = np.array([[float(each[6] != "none")] for each in pods])
        counted = np.minimum(times, end) - np.maximum(start, self._life([each[0] for each in pods], times))
        live = np.where((times >= start) & (times < end), 1, np.nan)
        counted = np.where((counted >= 0) & (times < end + 300), counted, np.nan)
        yield Metric.INFO, infos, live
        for metric, values in {
            Metric.HELD: live * share,
            Metric.HELD_DEVICES: live * share,
            Metric.MEAN_UTILIZATION: live * duty,
            Metric.MEMORY_USED: live * 20 * GIB,
            Metric.LAST_USED: live * np.where(duty > 0, times, np.nan),
            Metric.IDLE_DURATION: live * counted * (duty == 0),
            Metric.HELD_SECONDS: counted * share,
            Metric.BUSY_SECONDS: counted * duty,
            Metric.IDLE_SECONDS: counted * share * (1 - duty),
            Metric.UNOBSERVED_SECONDS: counted * 0,
        }.items():
            yield metric, labels, values

    def _target(self, node):
        return {"job": "gpuledger", "instance": f"reader-{node}", "node": f"node-{node}"}

    def _of_nodes(self, times):
        places = [(node, card) for node in range(self.nodes) for card in range(CARDS)]
        labels = [encoded_labels(**self._target(node), gpu_uuid=f"GPU-{node:05}-{card}") for node, card in places]
        ones, host = np.ones((len(places), len(times))), np.zeros((len(places), len(times)))
        since = times - self.host_moments[::10, None]
        host[7 :: 10 * CARDS] = 0.3 * ((since >= 0) & (since < self.interval))  # in a single scrape
        yield Metric.CARD_HOST_UTILIZATION, labels, host
        steady = {Metric.CARD_MEAN_UTILIZATION: 0.9, Metric.CARD_POWER: 600, Metric.CARD_POWER_LIMIT: 700}
        for metric, value in (steady | {Metric.CARD_UNHELD_MEMORY: 0}).items():
            yield metric, labels, ones * value
        labels, ones = [encoded_labels(**self._target(node)) for node in range(self.nodes)], ones[: self.nodes]
        yield Metric.READER_START_TIME, labels, self._life(range(self.nodes), times)
        yield Metric.READER_LAST_ROUND, labels, ones * times
        yield Metric.READER_LAST_READING_AGE, labels, ones
        yield Metric.READER_INFO, labels, ones

    def write(self, url):
        """An hour at a time, since Prometheus takes nothing older than that."""
        last = self.end + self.goes_on
        for first in range(self.start, last + 1, HOUR):
            times, often = (np.arange(first - each, min(first + HOUR, last + 1), each) for each in (self.interval, 15))
            bodies = [
                _series(metric, labels, times[1:], values)
                for metric, labels, values in (*self._of_pods(times), *self._of_nodes(times))
            ]
            bodies.append(
                _series(Metric.READER_START_TIME, [encoded_labels(node="often")], often[1:], often[None] * 0.0 + 1)
            )
            for body in map(b"".join, bodies):
                send(url, body)


@contextlib.contextmanager
def counted(url):
    """Yields a URL that passes requests on, and the status and seconds of each answer."""
    pool, answers = urllib3.PoolManager(timeout=600), []

    def answer(request):
        started = time.perf_counter()
        passed = pool.request("GET", url + request.path)
        answers.append((passed.status, time.perf_counter() - started))
        return passed.status, passed.data

    with serving(answer) as front:
        yield front, answers
