"""The job is the top of a pod's owners: following them upward, and where to stop."""

import re
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from gpuledger.workloads import vcluster
from gpuledger.workloads.conventions import BUILT_IN, Conventions
from gpuledger.workloads.frameworks import (
    DECLARED_KINDS,
    PLACEHOLDER,
    declared_kind,
    job_kind_name,
    nearest_job,
    object_kind_name,
)
from gpuledger.workloads.frameworks.declaration import Member
from gpuledger.workloads.lookup import NO_LOOKUP, Kind, Lookup
from gpuledger.workloads.objects import Meta, Owner

_MOST_OWNERS = 8  # tenants write the references, and these may go round in a circle

# They own whatever was installed through them, or all that runs for a tenant.
NO_JOBS = {
    "": ("Service", "Node", "Namespace", "ConfigMap", "Secret", "ServiceAccount", "PersistentVolumeClaim"),
    "argoproj.io": ("Application", "ApplicationSet"),
    "app.k8s.io": ("Application",),
    "helm.cattle.io": ("HelmChart",),
    "helm.toolkit.fluxcd.io": ("HelmRelease",),
    "kustomize.toolkit.fluxcd.io": ("Kustomization",),
    "operators.coreos.com": ("ClusterServiceVersion",),
    "kubeflow.org": ("Profile",),
    "nvidia.com": ("ClusterPolicy",),
    "work.open-cluster-management.io": ("AppliedManifestWork",),
}
# Each step of a workflow may start a job, which is then a job of its own.
_WORKFLOW_GROUPS = ("flyte.lyft.com", "flyte.org", "tekton.dev")
# All that Kubernetes' own workloads make. One that owns anything else is where a launcher runs.
_MAKES = {
    ("", "Pod"): "",
    ("apps", "DaemonSet"): "",
    ("apps", "Deployment"): "ReplicaSet",
    ("apps", "ReplicaSet"): "",
    ("apps", "StatefulSet"): "",
    ("batch", "CronJob"): "Job",
    ("batch", "Job"): "",
}


class Signpost(NamedTuple):
    """A label or annotation that names an owner which is out of sight: to read it would take another right."""

    name: str  # as the `job-kind` annotation gives it
    group: str
    kind: str
    label: str
    role_label: str = ""
    needs_role: bool = False  # other tools set `label` too


# Of two on one pod, the first is the higher.
SIGNPOSTS = (
    Signpost("DynamoGraphDeployment", "nvidia.com", "DynamoGraphDeployment", "nvidia.com/dynamo-graph-deployment-name"),
    Signpost("PodCliqueSet", "grove.io", "PodCliqueSet", "app.kubernetes.io/part-of", "grove.io/podclique", True),
    Signpost(
        "InferenceService", "serving.kserve.io", "InferenceService", "serving.kserve.io/inferenceservice", "component"
    ),
    Signpost("KnativeService", "serving.knative.dev", "Service", "serving.knative.dev/service"),
    Signpost("Experiment", "kubeflow.org", "Experiment", "katib.kubeflow.org/experiment"),
    Signpost("TektonPipelineRun", "tekton.dev", "PipelineRun", "tekton.dev/pipelineRun", "tekton.dev/pipelineTask"),
    Signpost("DeploymentConfig", "apps.openshift.io", "DeploymentConfig", "openshift.io/deployment-config.name"),
)
_NAMES = {(sign.group, sign.kind): sign.name for sign in SIGNPOSTS}
_API_KINDS = {(kind.api.group, kind.api.name): kind.api for kind in DECLARED_KINDS.values() if kind.api}


class Lineage(NamedTuple):
    member: Member
    parents: list[Meta]  # the objects that were seen on the way, topmost first


@cache
def _named_by_operator(names: tuple[str, ...]) -> frozenset[str]:
    return frozenset(name.lower() for name in names)


def is_no_job(owner: Owner, conventions: Conventions) -> bool:
    if owner.kind in NO_JOBS.get(owner.group, ()):
        return True
    named = _named_by_operator(conventions.non_job_owners)
    return bool(named) and not named.isdisjoint(map(str.lower, (owner.kind, f"{owner.kind}.{owner.group}")))


def kind_name(owner: Owner) -> str:
    return job_kind_name(owner.group, owner.kind) or _NAMES.get(owner[:2], owner.kind)


def _is_part_of(part: Owner, whole: Owner, conventions: Conventions) -> bool:
    if not whole.kind or not whole.name or is_no_job(whole, conventions):
        return False
    if whole[:2] in _MAKES:
        return part.kind == _MAKES[whole[:2]]
    is_workflow = whole.group in _WORKFLOW_GROUPS or declared_kind(job_kind_name(whole.group, whole.kind)).runs_in_steps
    return not is_workflow or part.group == whole.group


def _climb(start: Owner, namespace: str, lookup: Lookup, conventions: Conventions) -> tuple[list[Owner], list[Meta]]:
    """The references from `start` upward, and the objects behind those that can be seen."""
    references, seen = [start], []
    for _ in range(_MOST_OWNERS):
        here = references[-1]
        kind = _API_KINDS.get(here[:2]) or Kind(here.group, here.kind, plural="", versions=())
        # Only some of those who ask can see pods, and all must come to the same job.
        found = lookup.find(kind, namespace, here.name, here.uid) if here[:2] != ("", "Pod") else None
        if found is None:
            break
        seen.append(meta := Meta.of(found))
        if not _is_part_of(here, meta.owner, conventions) or any(meta.owner[:3] == each[:3] for each in references):
            break
        references.append(meta.owner)
    return references, seen


def _reference(pod: Meta, member: Member) -> Owner | None:
    """To the object behind the job that the pod itself shows."""
    declared = declared_kind(object_kind_name(member.kind))
    api = declared.api
    if member.job == pod.owner.name and (pod.owner[:2] == api[:2] if api else kind_name(pod.owner) == member.kind):
        return pod.owner
    if member.kind == "Rollout":
        return Owner("argoproj.io", member.kind, member.job)
    return api and Owner(api.group, api.name, member.job, pod.label(declared.uid_label))


def _signpost(pod: Meta, conventions: Conventions) -> tuple[Owner, str] | None:
    """The owner, and the pod's role in it."""
    for sign in SIGNPOSTS:
        if name := pod.either(sign.label):
            owner, role = Owner(sign.group, sign.kind, name), pod.label(sign.role_label)
            if (role or not sign.needs_role or pod.owner.group == sign.group) and not is_no_job(owner, conventions):
                return owner, re.sub(rf"^{re.escape(name)}-\d+-", "", role)  # Grove puts its set and replica first
    return None


def _upward(start: Owner | None, pod: Meta, member: Member, lookup: Lookup, conventions: Conventions) -> Lineage:
    references, seen = _climb(start, pod.namespace, lookup, conventions) if start else ([], [])
    if signpost := _signpost(pod, conventions):
        named, role = signpost
        member = member._replace(role=member.role or role)
        if all(each[:3] != named[:3] for each in references):
            references, seen_above = _climb(named, pod.namespace, lookup, conventions)
            seen += seen_above
    if references and (top := references[-1]) is not start:
        member = member._replace(kind=kind_name(top), job=top.name)
    return Lineage(member, seen[::-1])


def _in_this_cluster(pod: Meta, lookup: Lookup, conventions: Conventions) -> Lineage:
    if is_no_job(pod.owner, conventions):
        pod = replace(pod, owner=Owner())
    member = nearest_job(pod, lookup)
    if member.role == PLACEHOLDER:
        return Lineage(member, [])
    return _upward(_reference(pod, member), pod, member, lookup, conventions)


def lineage(pod: Meta, lookup: Lookup, conventions: Conventions) -> Lineage:
    if not vcluster.is_synced(pod):
        return _in_this_cluster(pod, lookup, conventions)
    # Its owners are in the virtual cluster. An object of the same name here is another's.
    member = _in_this_cluster(vcluster.as_submitted(pod), NO_LOOKUP, conventions).member
    return Lineage(member._replace(job=vcluster.host_name(member.job, pod)), [])


def membership(pod: Meta, lookup: Lookup) -> Member:
    return lineage(pod, lookup, BUILT_IN).member


def top_of(kind: str, job: Meta, lookup: Lookup, conventions: Conventions) -> Member:
    """The job that a job object is a part of, or else itself."""
    api = declared_kind(object_kind_name(kind)).api
    start = api and Owner(api.group, api.name, job.name, job.uid)
    return _upward(start, job, Member(kind, job.name), lookup, conventions).member
