"""A small cluster to ask questions of: nodes with and without readers, and jobs that run, idle or wait."""

import time
from datetime import UTC, datetime

from tests.testbed.objects import GPU, cards, container, owner, pod, sharing_labels, stored
from tests.testbed.objects import node as node_object
from tests.testbed.simulated import Node

ADDRESS = "10.0.0.7"


def ago(seconds):
    return datetime.fromtimestamp(time.time() - seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def ready_node(name, slots, resource=GPU, *, ready="True", healthy=None, spec=None, addresses=(), **labels):
    made = node_object(name, {resource: str(slots if healthy is None else healthy)}, **labels) | {"spec": spec or {}}
    made["status"] |= {"capacity": {resource: str(slots)}, "conditions": [{"type": "Ready", "status": ready}]}
    made["status"]["addresses"] = [{"type": "InternalIP", "address": each} for each in addresses]
    return made


def of_job(job, gpus=1, number=0, *, resource=GPU, user="", **options):
    annotations = {"hub.jupyter.org/username": user} if user else None
    asking = container(limits={resource: str(gpus)})
    made = pod(f"{job}-{number}", asking, owned_by=owner("batch/v1", "Job", job), annotations=annotations, **options)
    made["metadata"]["creationTimestamp"] = ago(300)
    return made


def waiting(job, gpus=1, number=0, message="", **options):
    refused = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": message}
    return stored(of_job(job, gpus, number, **options), phase="Pending", conditions=[refused] * bool(message))


def placed(job, node, gpus=1, number=0, **options):
    return stored(of_job(job, gpus, number, nodeName=node, **options))


class Floor:
    """One simulated node with its reader."""

    def __init__(self, folder, count=4, replicas=1, **options):
        self.node = Node(folder, cards(count), replicas=replicas, **options)
        addresses = ADDRESS, "fd00::7"
        self.objects = [ready_node("gpu-node", count * replicas, addresses=addresses, **sharing_labels(replicas))]

    def start(self, job, duties, number=0, gib=1.0, **options):
        """`duties` are pairs of a card's index and its duty. With None it never opens the card."""
        made = self.node.put(stored(of_job(job, len(duties), number, **options), hostIP=ADDRESS))
        for index, duty in duties:
            self.node.give(made, "main", self.node.free_id(self.node.gpus[index]))
            if duty is not None:
                self.node.run(self.node.gpus[index], made, "main", duty, gib)
        self.objects.append(made)
        return made

    def after(self, seconds):
        self.reader = self.node.start_reader()
        self.node.advance(seconds)
        return self
