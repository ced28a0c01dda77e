"""The frameworks that make jobs, and which job a pod belongs to.

All that is known of a framework is in its `Framework`. The code reads that, and `make manifests` writes the chart's
part and the manual's table from it.
"""

from functools import partial
from typing import TYPE_CHECKING

from gpuledger import moved_name
from gpuledger.workloads import yunikorn
from gpuledger.workloads.frameworks import (
    arena,
    core,
    jobset,
    kubeflow,
    leader_worker_set,
    notebooks,
    ray,
    skypilot,
    spark,
    volcano,
    workflows,
)
from gpuledger.workloads.frameworks.arena import elastic_training_kind as elastic_training_kind
from gpuledger.workloads.frameworks.declaration import Framework as Framework
from gpuledger.workloads.frameworks.declaration import JobKind
from gpuledger.workloads.frameworks.declaration import Member as Member
from gpuledger.workloads.frameworks.ray import RAY_ORIGIN_KIND as RAY_ORIGIN_KIND
from gpuledger.workloads.frameworks.ray import RAY_ORIGIN_NAME as RAY_ORIGIN_NAME
from gpuledger.workloads.frameworks.workflows import workflow_kind as workflow_kind
from gpuledger.workloads.lookup import NO_LOOKUP, Lookup
from gpuledger.workloads.objects import Meta

# Tried in this order. The first that knows a pod names its job.
FRAMEWORKS = (
    kubeflow.TRAINING_OPERATOR,
    arena.ELASTIC_TRAINING,
    jobset.JOBSET,
    leader_worker_set.LEADER_WORKER_SET,
    ray.RAY,
    volcano.VOLCANO_JOB,
    spark.SPARK,
    workflows.ARGO,
    notebooks.NOTEBOOKS,
    workflows.FLYTE,
    skypilot.SKYPILOT,
    arena.HOROVOD,
)

PLACEHOLDER = "placeholder"
# Both are by the name that the `job-kind` annotation gives. The second has the API kinds that are watched and listed.
DECLARED_KINDS = {kind.name: kind for kinds in (core.KINDS, *(each.kinds for each in FRAMEWORKS)) for kind in kinds}
JOB_KINDS = {name: kind.api for name, kind in DECLARED_KINDS.items() if kind.api and kind.is_watched}

_UNDECLARED = JobKind("")
_NAMES = {(kind.group, kind.name): name for name, kind in JOB_KINDS.items()}
_OWNER_FIRST = {
    group: sorted(FRAMEWORKS, key=lambda framework: framework.owner_group != group)
    for group in {framework.owner_group for framework in FRAMEWORKS} - {""}
}


def declared_kind(name: str) -> JobKind:
    """Any owner can be a job. One that nothing declares has the defaults."""
    return DECLARED_KINDS.get(name, _UNDECLARED)


def job_kind_name(group: str, kind: str) -> str:
    """Our name for an API kind of job object; empty for any other kind."""
    return _NAMES.get((group, kind), "")


def object_kind_name(job_kind: str) -> str:
    return declared_kind(job_kind).stored_as or job_kind


def _match(pod: Meta, lookup: Lookup) -> tuple[Member, bool] | None:
    if yunikorn.is_placeholder(pod):
        return Member("", yunikorn.gang(pod) or pod.display_name, PLACEHOLDER), False
    for framework in _OWNER_FIRST.get(pod.owner.group, FRAMEWORKS):
        if member := framework.identify(pod, lookup):
            return member, framework.distributed
    return None


def in_distributed_job(pod: Meta) -> bool:
    match = _match(pod, NO_LOOKUP)
    return match is not None and match[1]


def nearest_job(pod: Meta, lookup: Lookup) -> Member:
    """By the pod's own labels and owner. That job may be a part of another: see `owners`."""
    if match := _match(pod, lookup):
        return match[0]
    return core.by_owner(pod, job_kind_name(pod.owner.group, pod.owner.kind) or pod.owner.kind)


if not TYPE_CHECKING:  # which would take any misspelt name for a moved one
    __getattr__ = partial(moved_name, __name__)
