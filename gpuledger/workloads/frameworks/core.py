"""Kubernetes' own kinds, and the job of a pod that no framework knows."""

from collections.abc import Iterator

from gpuledger.workloads.frameworks.common import COMPLETION_INDEX, SUSPEND, batch_job, ordinal, replicated
from gpuledger.workloads.frameworks.declaration import JobKind, Member, Stop, StopWay, Template
from gpuledger.workloads.lookup import Kind, Lookup
from gpuledger.workloads.objects import Json, Meta, mapping, text

_JOB = Kind("batch", "Job", "jobs")
REPLICA_SET = Kind("apps", "ReplicaSet", "replicasets")
_TEMPLATE = ("spec", "template")
# The label that holds the end of a ReplicaSet's name. The rest is its owner's name, so that needs no look-up.
_REVISION_LABELS = {"pod-template-hash": "Deployment", "rollouts-pod-template-hash": "Rollout"}


def by_owner(pod: Meta, kind: str) -> Member:
    """`kind` is our name for the kind of the pod's owner."""
    owner = pod.owner
    if kind == "Job":
        return Member(kind, owner.name, index=pod.either(COMPLETION_INDEX))
    if kind == "StatefulSet":
        return Member(kind, owner.name, index=pod.label("apps.kubernetes.io/pod-index") or ordinal(pod.name))
    for label, above in _REVISION_LABELS.items() if kind == "ReplicaSet" else ():
        if owner.name.endswith(suffix := "-" + pod.label(label)):
            return Member(above, owner.name.removesuffix(suffix))
    return Member(kind, owner.name) if kind and owner.name else Member("Pod", pod.display_name)


def _job(spec: Json, meta: Meta, lookup: Lookup) -> Iterator[Template]:
    yield batch_job(spec)


def _cron_job(spec: Json, meta: Meta, lookup: Lookup) -> Iterator[Template]:
    yield batch_job(mapping(spec, "jobTemplate", "spec"))


def _loses_its_volumes(obj: Json) -> str:
    policy = text(obj, "spec", "persistentVolumeClaimRetentionPolicy", "whenScaled")
    return "scaling it down would delete its volumes (whenScaled: Delete)" if policy == "Delete" else ""


_SCALE = Stop(StopWay.SCALE, ("spec", "replicas"))

KINDS = (
    JobKind("Job", _JOB, _job, template_path=_TEMPLATE, can_be_part=True, stop=SUSPEND),
    JobKind(
        "CronJob",
        Kind("batch", "CronJob", "cronjobs"),
        _cron_job,
        template_path=("spec", "jobTemplate", *_TEMPLATE),
        runs_as="Job",
    ),
    JobKind("Deployment", Kind("apps", "Deployment", "deployments"), replicated, template_path=_TEMPLATE, stop=_SCALE),
    JobKind(
        "StatefulSet",
        Kind("apps", "StatefulSet", "statefulsets"),
        replicated,
        template_path=_TEMPLATE,
        can_be_part=True,
        stop=_SCALE._replace(obstacle=_loses_its_volumes),
    ),
    JobKind("ReplicaSet", REPLICA_SET, replicated, is_watched=False),
    JobKind(
        "DaemonSet",
        Kind("apps", "DaemonSet", "daemonsets"),
        replicated,
        is_watched=False,
        aliases=("daemonset",),
        caveat="a DaemonSet asks for this on every node",
    ),
    JobKind("Pod", aliases=("pod",)),
)
