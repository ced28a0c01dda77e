"""Queue, application id and gang, by each scheduler's own precedence."""

from collections.abc import Sequence
from typing import NamedTuple

from gpuledger.workloads import yunikorn
from gpuledger.workloads.conventions import Conventions
from gpuledger.workloads.kinds import KAI_POD_GROUP, POD_GROUP, Lookup
from gpuledger.workloads.objects import Json, Meta, text

VOLCANO = "volcano"
KAI = "kai-scheduler"
RUNAI = "runai-scheduler"
KUEUE_QUEUE = "kueue.x-k8s.io/queue-name"
KAI_QUEUE = "kai.scheduler/queue"
RUNAI_QUEUE = "runai/queue"  # KAI's too, in its first releases
VOLCANO_QUEUE = "volcano.sh/queue-name"
# What is read from a pod's parents, and so what a cache of them must keep.
PARENT_LABELS = (KUEUE_QUEUE, KAI_QUEUE, RUNAI_QUEUE, "project", "user")


class Placement(NamedTuple):
    queue: str = ""
    app_id: str = ""
    gang: str = ""


def first_label(objects: Sequence[Meta], *keys: str) -> str:
    for meta in objects:
        if value := meta.label(*keys):
            return value
    return ""


def _yunikorn(pod: Meta, parents: Sequence[Meta], lookup: Lookup) -> Placement:
    return Placement(yunikorn.requested_queue(pod), yunikorn.application_id(pod), yunikorn.gang(pod))


def _volcano(pod: Meta, parents: Sequence[Meta], lookup: Lookup) -> Placement:
    group = pod.annotation("scheduling.k8s.io/group-name", "scheduling.volcano.sh/group-name")
    queue = text(lookup.find(POD_GROUP, pod.namespace, group), "spec", "queue") if group else ""
    queue = queue or pod.either(VOLCANO_QUEUE) or pod.annotation("scheduling.volcano.sh/queue-name")
    return Placement(queue or ("" if group else "default"), gang=group)


def _labelled_queue(pod: Meta, parents: Sequence[Meta]) -> str:
    """KAI and Run:ai read the top owner, and then the pod."""
    top_first = [*parents[:1], pod]
    return first_label(top_first, KAI_QUEUE, RUNAI_QUEUE) or first_label(top_first, "project")


def _kai_group(pod: Meta, lookup: Lookup) -> tuple[str, str | None]:
    """The pod group and its queue. That is None where the scheduler makes the group, from the labels."""
    group = pod.annotation("pod-group-name")
    queue = text(lookup.find(KAI_POD_GROUP, pod.namespace, group), "spec", "queue") if group else ""
    return group, None if not queue and (not group or group.startswith("pg-")) else queue


def _kai(pod: Meta, parents: Sequence[Meta], lookup: Lookup) -> Placement:
    group, of_group = _kai_group(pod, lookup)
    sees_the_top = not (parents[0] if parents else pod).owner.kind
    default = "default-queue" if sees_the_top and of_group is None else ""  # what we cannot see may name another
    return Placement(of_group or _labelled_queue(pod, parents) or default, gang=group)


def _runai(pod: Meta, parents: Sequence[Meta], lookup: Lookup) -> Placement:
    """A project is a queue, and its namespace is runai-PROJECT unless it was given another."""
    group, of_group = _kai_group(pod, lookup)
    project = pod.namespace.removeprefix("runai-") if pod.namespace.startswith("runai-") else ""
    return Placement(of_group or _labelled_queue(pod, parents) or project, gang=group)


def _kueue(pod: Meta, parents: Sequence[Meta]) -> Placement:
    queue = pod.label("kueue.x-k8s.io/local-queue-name", KUEUE_QUEUE) or first_label(parents, KUEUE_QUEUE)
    return Placement(
        queue, gang=pod.either("kueue.x-k8s.io/pod-group-name") or pod.annotation("kueue.x-k8s.io/workload")
    )


def _coscheduling_gang(pod: Meta, spec: Json) -> str:
    return pod.label(
        "scheduling.x-k8s.io/pod-group", "pod-group.scheduling.sigs.k8s.io", "pod-group.scheduling.sigs.k8s.io/name"
    ) or text(spec, "schedulingGroup", "podGroupName")


_SCHEDULERS = {yunikorn.SCHEDULER: _yunikorn, VOLCANO: _volcano, KAI: _kai, RUNAI: _runai}


def placement(pod: Meta, spec: Json, parents: Sequence[Meta], lookup: Lookup, conventions: Conventions) -> Placement:
    """`parents` are the pod's job objects, topmost first. Kueue and coscheduling work under any scheduler name."""
    # Volcano's controller labels its own jobs' pods with their queue, whichever scheduler places them.
    scheduler = _SCHEDULERS.get(text(spec, "schedulerName"), _volcano if pod.label(VOLCANO_QUEUE) else None)
    own = scheduler(pod, parents, lookup) if scheduler else Placement()
    kueue = _kueue(pod, parents)
    return Placement(
        own.queue or kueue.queue or first_label([pod, *parents], *conventions.queue_labels),
        own.app_id,
        own.gang or kueue.gang or _coscheduling_gang(pod, spec),
    )
