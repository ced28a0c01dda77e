"""The controller's rounds on simulated time: the real reader on a simulated node, and objects in a list."""

import copy
import json
from types import SimpleNamespace

from gpuledger.cluster.listing import load_inventory
from gpuledger.controller.book import Book
from gpuledger.controller.look import Sighted
from gpuledger.controller.model import rfc3339
from gpuledger.controller.rounds import RoundPolicy, expire, play_round
from gpuledger.controller.usage import Usage
from gpuledger.reader.export.exposition import render
from gpuledger.sources.figures import read_readers
from gpuledger.sources.scrape import Scraped, parse_exposition
from gpuledger.sources.snapshot import Snapshot
from gpuledger.sources.snapshot_reader import note_annotations, read_figures
from gpuledger.workloads.conventions import Conventions
from tests.testbed import objects
from tests.testbed.simulated import Node


def inventory_of(every, conventions=None):
    groups = {"groups": [{"name": each["apiVersion"].partition("/")[0]} for each in every]}
    client = SimpleNamespace(
        get_path=lambda path: groups, list=lambda kind, namespace: copy.deepcopy(list(filter(kind.is_of, every)))
    )
    return load_inventory(client, "", conventions or Conventions())


class Rig:
    """`steps` are given each round's Look. `exporters` are what is scraped: take one away, and it is unreachable."""

    def __init__(self, folder, policy=None, interval=60, **node):
        self.node, self.policy, self.interval = Node(folder, **node), policy or RoundPolicy(), interval
        self.objects, self.namespaces, self.steps = [], {}, []
        self.book, self.look = Book(), None
        self.exporters = [self.node.start_reader()]

    @property
    def now(self):
        return self.node.machine.wall()

    def add(self, obj, **status):
        obj["metadata"]["creationTimestamp"] = rfc3339(self.now)
        self.objects.append(objects.stored(obj, **status))
        return obj

    def start_pod(self, name, duty=None, gib=1.0, *, of=None, gpu=None, replicas=1, **options):
        """With replicas of a card. With no duty it never opens the card."""
        gpu, owned_by = gpu or self.node.a, of and objects.owner_of(of)
        made = objects.pod(name, objects.container(gpus=replicas), owned_by=owned_by, **options)
        self.node.put(self.add(made, startTime=rfc3339(self.now)))
        taken = {device.id for each in self.node.kubelet.given for device in each.devices}
        free = [each.id for each in self.node.kubelet.offered if each.id.startswith(gpu.uuid) and each.id not in taken]
        self.node.give(made, "main", *free[:replicas])
        if duty is not None:
            self.node.run(gpu, made, "main", duty, gib)
        return made

    def start_job(self, name, duty=None, gib=1.0, *, namespace="team-a", **options):
        """A Job and its pod."""
        job = self.add(objects.job(name, namespace=namespace), startTime=rfc3339(self.now))
        uid = job["metadata"]["uid"][:5]
        return job, self.start_pod(f"{name}-{uid}", duty, gib, of=job, namespace=namespace, **options)

    def finish(self, pod, job=None):
        self.node.delete(pod)
        ended = {"name": "main", "state": {"terminated": {"finishedAt": rfc3339(self.now), "exitCode": 0}}}
        pod["status"] |= {"phase": "Succeeded", "containerStatuses": [ended]}
        if job:
            conditions = [{"type": "Complete", "status": "True"}]
            job["status"] |= {"completionTime": rfc3339(self.now), "conditions": conditions}

    def delete(self, *doomed):
        for each in doomed:
            if each["metadata"]["uid"] in self.node.pods.items:
                self.node.delete(each)
            self.objects.remove(each)

    def stop_reader(self):
        self.node.readers.clear()
        self.exporters.clear()

    def start_reader(self):
        self.exporters.append(self.node.start_reader())

    def restart(self):
        """The controller, with all that it knew stored."""
        self.book.reset([Usage.of(json.loads(json.dumps(usage.as_json()))) for usage in self.book.usages()])

    def scraped(self):
        scraped = Scraped()
        for each in self.exporters:
            scraped.add(parse_exposition(render(each, False).decode()))
        return scraped

    def inventory(self):
        return inventory_of(self.objects)

    def seen(self, source=None):
        inventory, snapshot = self.inventory(), Snapshot(self.now, nodes=[])
        note_annotations(snapshot, inventory)
        snapshot.pods = inventory.pods
        snapshot.annotations |= {("namespace", name): found for name, found in self.namespaces.items()}
        source = source or (self.scraped() if self.exporters else None)
        ended, snapshot.readers = (read_figures(snapshot, source), read_readers(source)) if source else ([], {})
        return Sighted(inventory, snapshot, ended, {"uses": "no metrics", "stalled": "it needs Prometheus"})

    def round(self, seen=None):
        self.look = play_round(self.book, seen or self.seen(), self.policy)
        for step in self.steps:
            step.review(self.look)
        expire(self.book, self.look, self.policy)
        return self.look

    def wait(self, seconds):
        """With no round, as while the controller is away."""
        self.node.advance(seconds)

    def run(self, seconds):
        for _ in range(round(seconds / self.interval)):
            self.wait(self.interval)
            self.round()

    def stored_usages(self):
        return [usage.as_json() for usage in self.book.usages()]

    def runs(self, name):
        return [usage for usage in self.book.usages() if usage.job.name == name]

    def status(self, name):
        (usage,) = self.runs(name)
        return usage.status
