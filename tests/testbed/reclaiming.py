"""Reclaiming on simulated time, with an API server in memory and a controller that can be killed at any request."""

import copy
import json
from types import SimpleNamespace

from gpuledger.cluster.errors import ApiError
from gpuledger.controller.book import Book
from gpuledger.controller.health import new_registry
from gpuledger.controller.reclaiming.policy import ReclaimPolicy
from gpuledger.controller.reclaiming.record import state_of
from gpuledger.controller.reclaiming.step import Reclaimer
from gpuledger.controller.rounds import RoundPolicy
from gpuledger.controller.telling.notices import notice_id
from gpuledger.controller.usage import Usage
from gpuledger.controller.writes import Writes
from gpuledger.reader.nvml.reading import Card, Engines, Origin, Process, ProcessSample, Reading
from gpuledger.workloads.kinds import NAMESPACE
from gpuledger.workloads.objects import is_finished
from gpuledger.workloads.reclaim_wishes import AFTER
from tests.testbed import objects
from tests.testbed.controller import Rig, inventory_of

WAIT, GRACE = 600, 180


class Killed(BaseException):
    """The controller's process has ended."""


def merged(obj, patch):
    for key, value in patch.items():
        obj[key] = merged(obj.get(key) or {}, value) if isinstance(value, dict) else value
    return obj


class ObjectsInMemory:
    """In the place of a `Client`. `hooks` are by moment: `list`, `stored`, `patch` and `patched`. Each runs once."""

    def __init__(self, site):
        self._site, self.hooks, self.patched, self.lists, self.prunes = site, {}, [], 0, False

    def at(self, moment):
        self.hooks.pop(moment, lambda: None)()

    def list(self, kind, namespace="", fields=""):
        self.at("list")
        self.lists += 1
        if kind == NAMESPACE:
            return [{"metadata": {"name": name, "annotations": each}} for name, each in self._site.namespaces.items()]
        found = [each for each in self._site.objects if kind.is_of(each) and each["metadata"]["namespace"] == namespace]
        return copy.deepcopy([each for each in found if "status.phase" not in fields or not is_finished(each)])

    def pages(self, kind, namespace, fields, metadata_only):
        return [{"items": self.list(kind, namespace, fields)}]

    def patch(self, kind, namespace, name, patch, subresource):
        self.at("patch")
        (obj,) = (each for each in self._site.objects if kind.is_of(each) and each["metadata"]["name"] == name)
        if any(patch["metadata"].get(key) != obj["metadata"][key] for key in ("uid", "resourceVersion")):
            raise ApiError("the object has been modified", 409)
        self.patched.append(name)
        self._site.change(obj, {} if self.prunes else patch)
        self.at("patched")
        return copy.deepcopy(obj)


class ExactDriver:
    """Each process's mean since the last reading, however long ago. The simulated driver is ten times slower."""

    def __init__(self, machine):
        self._machine, self._last = machine, machine.elapsed

    def _card(self, gpu, moments):
        samples, engines = [], {each.pid: Engines(0.0, each.decoder) for each in gpu.workloads if each.decoder}
        for each in gpu.workloads:
            duty = sum(map(each.duty, moments)) / len(moments) if callable(each.duty) else each.duty
            samples += [ProcessSample(each.pid, 1, round(duty * 100))] * bool(duty)
        busy, processes = sum(each.percent for each in samples) / 100, [Process(w.pid, w.memory) for w in gpu.workloads]
        figures = {"busy": busy, "samples": samples, "processes": processes, "process_engines": engines}
        return Card(gpu.uuid, gpu.minor, memory_total=gpu.memory, origin=Origin.RING, engines=Engines(0, 0), **figures)

    def read(self):
        moments, self._last = range(int(self._last), int(self._machine.elapsed) + 1, 5), self._machine.elapsed
        cards = [self._card(gpu, moments) for gpu in self._machine.gpus]
        return Reading("580.95", self._machine.wall(), self._machine.elapsed, cards)


class Site(Rig):
    """team-a asks for reclaiming. What is stored at a round's end is delivered then, while `receiver` is `up`."""

    def __init__(self, folder, interval=60, *, is_exact=True, **policy):
        super().__init__(folder, RoundPolicy(rules=()), interval)
        self._is_exact, self._inventory = is_exact, ("", None)
        self._use_the_driver()
        self.reclaiming = ReclaimPolicy(**{"is_on": True, "grace": GRACE} | policy)
        self.namespaces = {"team-a": {AFTER: "10m"}, "gpuledger": {}}
        self.api, self.receiver, self.notices, self.can_store = ObjectsInMemory(self), "up", [], True
        self.is_leading, self.delay, self.sight = True, 0, lambda seen: None
        self._stored = []
        self.restart()

    def _use_the_driver(self):
        if self._is_exact:
            self.node.readers[-1]._driver = ExactDriver(self.node.machine)

    def start_reader(self):
        super().start_reader()
        self._use_the_driver()

    def wait(self, seconds):
        if not self._is_exact:
            super().wait(seconds)
            return
        for start in range(0, int(seconds), 60):
            self.node.machine.elapsed += min(seconds - start, 60)
            for reader in self.node.readers:
                reader.last_reading.monotonic = self.node.machine.elapsed  # so that it sees no gap
                reader.round()

    def inventory(self):
        if (content := repr(self.objects)) != self._inventory[0]:
            self._inventory = content, inventory_of(self.objects)
        return self._inventory[1]

    def restart(self, **policy):
        """With only what was stored."""
        self.book, self.registry, self.reclaiming = Book(), new_registry(), self.reclaiming._replace(**policy)
        self.book.reset(Usage.of(json.loads(json.dumps(usage.as_json()))) for usage in self._stored)
        self.book.wait_until_stored = self._wait_until_stored
        writes = Writes(self.api, lambda: self.is_leading, rate=1e6)
        reclaimer = Reclaimer(self.book, writes, self.registry, self.reclaiming, lambda: self.now + self.delay)
        self.steps = [reclaimer, SimpleNamespace(review=self._deliver)]

    def _wait_until_stored(self, key, has_it, timeout):
        if self.can_store:
            self._stored = self.book.usages()
            self.api.at("stored")
        return any(usage.key == key and has_it(usage) for usage in self._stored)

    def _deliver(self, look):
        if not self.can_store:
            return
        for usage in self.book.usages() if self.receiver != "down" else ():
            if waiting := usage.status.notices:
                assert all(each.id == notice_id(usage, each.kind, each.at) for each in waiting)
                self.notices += [(usage.job.name, each) for each in waiting]
                lost = tuple(each.id for each in waiting) if self.receiver == "refusing" else None
                self.book.update(usage.key, lambda each, lost=lost: each.with_status(notices=(), undelivered=lost), 0)
        self._stored = self.book.usages()

    def round(self, seen=None):
        self.sight(seen := seen or self.seen())
        try:
            return super().round(seen)
        except Killed:
            return self.restart()

    def add(self, obj, **status):
        obj["metadata"] |= {"resourceVersion": "1", "generation": 1}
        return super().add(obj, **status)

    def change(self, obj, patch):
        meta = merged(obj, patch)["metadata"]
        meta["resourceVersion"] = str(int(meta["resourceVersion"]) + 1)
        meta["generation"] += "spec" in patch

    def annotate(self, obj, annotations):
        self.change(obj, {"metadata": {"annotations": annotations}})

    def start_server(self, name, duty=0.0, replicas=1):
        """A Deployment, its ReplicaSet and its pods."""
        top = self.add(objects.deployment(name, replicas=replicas))
        part = self.add(objects.obj("apps/v1", "ReplicaSet", f"{name}-abc", owned_by=objects.owner_of(top)))
        return top, part, [self.start_replica(part, index, duty) for index in range(replicas)]

    def start_replica(self, part, index, duty=0.0, labels=None):
        labels = {"pod-template-hash": "abc"} | (labels or {})
        return self.start_pod(f"{part['metadata']['name']}-{index}", duty, of=part, labels=labels)

    def work(self, pod, seconds=10, gpu=None):
        """From now on, in a process that it has already, or in a new one on another card."""
        until = self.node.machine.elapsed + seconds
        if gpu:
            self.node.run(gpu, pod, "main", 0.0)
        workload = self.workloads(pod)[-1]
        workload.duty = lambda moment: 0.2 * (moment < until)

    def workloads(self, pod):
        account = f"{pod['metadata']['name']}/main"
        return [each for gpu in self.node.gpus for each in gpu.workloads if each.account == account]

    def run_until_warned(self, name="lm"):
        for _ in range(40):
            self.run(self.interval)
            if self.state(name).warning:
                return
        raise AssertionError(self.state(name))

    def state(self, name="lm"):
        return state_of(self.runs(name)[-1])

    def told(self, name="lm"):
        return [notice.kind.removeprefix("reclaim-") for job, notice in self.notices if job == name]

    def last_text(self):
        return self.notices[-1][1].text

    def metric(self, name, **labels):
        return self.registry.get_sample_value(f"gpuledger_controller_reclaim_{name}", labels)
