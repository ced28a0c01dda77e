"""From stored objects to an inventory, whether they were listed or watched. Pure."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import NamedTuple

from gpuledger.cluster.inventory import Inventory, JobObject
from gpuledger.cluster.job_status import progress
from gpuledger.cluster.kinship import adopt_placeholders, series_aliases, under_their_tops
from gpuledger.cluster.pods import PodView, pod_view
from gpuledger.workloads import kinds, yunikorn
from gpuledger.workloads.annotations import stored_identity
from gpuledger.workloads.conventions import Conventions
from gpuledger.workloads.frameworks import FRAMEWORKS
from gpuledger.workloads.identity import Identity, parent_essentials
from gpuledger.workloads.jobs import describe_job
from gpuledger.workloads.kai import reservations
from gpuledger.workloads.kinds import Kind, Lookup
from gpuledger.workloads.nodes import NO_NODES
from gpuledger.workloads.objects import LAST_APPLIED, Json, Meta, mapping, only, text
from gpuledger.workloads.quantity import InvalidObjectError
from gpuledger.workloads.recorded import PREFIX

CLUSTER_WIDE = (kinds.DEVICE_CLASS, *(kind for framework in FRAMEWORKS for kind in framework.reads_cluster_wide))
# What a job's request and queue are worked out from.
SUPPORTING = (
    kinds.CLAIM_TEMPLATE,
    kinds.RESOURCE_CLAIM,
    kinds.COMPUTE_DOMAIN,
    kinds.POD_GROUP,
    kinds.KAI_POD_GROUP,
    *(kind for framework in FRAMEWORKS for kind in framework.reads),
    *CLUSTER_WIDE,
)


_OF_AN_EXEMPTION = f"{PREFIX}exempt-"


class OtherPod(NamedTuple):
    """It asks for no GPU. But it may own its gang's placeholders, or be exempt for using one all the same."""

    meta: Meta
    in_gang_as: Identity | None


JobEntry = JobObject | str | None  # a text says why it cannot be read
PodEntry = PodView | OtherPod | None


def as_support(obj: Json) -> Json:
    return only(obj, "apiVersion", "kind", "spec") | {"metadata": only(obj["metadata"], "name", "namespace", "uid")}


def as_parent(job: Json, conventions: Conventions) -> Json:
    essentials = parent_essentials(job, conventions)["metadata"] | only(mapping(job, "metadata"), "name", "namespace")
    return only(job, "apiVersion", "kind") | {"metadata": essentials}


def job_entry(obj: Json, supporting: Lookup, conventions: Conventions) -> JobEntry:
    mapping(obj, "metadata", "annotations").pop(LAST_APPLIED, None)
    try:
        job = describe_job(obj, supporting, NO_NODES, conventions)
    except InvalidObjectError as error:
        return f"{text(obj, 'kind')} {text(obj, 'metadata', 'name')} is shown by its pods alone: {error}"
    return JobObject(job, progress(obj)) if job else None


def pod_entry(pod: Json, lookup: Lookup, conventions: Conventions) -> PodEntry:
    if view := pod_view(pod, lookup, conventions):
        return view
    if text(pod, "spec", "schedulerName") == yunikorn.SCHEDULER and yunikorn.in_gang(meta := Meta.of(pod)):
        return OtherPod(meta, stored_identity(meta, mapping(pod, "spec"), conventions, lookup))
    is_exempt = any(key.startswith(_OF_AN_EXEMPTION) for key in mapping(pod, "metadata", "annotations"))
    return OtherPod(Meta.of(pod), None) if is_exempt else None


def assembled(
    pods: Iterable[PodEntry],
    jobs: Collection[JobEntry],
    forbidden: Iterable[Kind],
    lookup: Lookup,
    conventions: Conventions,
) -> Inventory:
    """It changes no entry. `lookup` has the supporting objects and the parents."""
    entries = list(filter(None, pods))
    views = [replace(pod) if pod.identity.is_placeholder else pod for pod in entries if isinstance(pod, PodView)]
    reserving = reservations([pod.meta for pod in views], conventions)
    views = [pod for pod in views if pod.meta.uid not in reserving]
    others = [each for each in entries if isinstance(each, OtherPod)]
    adopt_placeholders(views, {each.meta.uid: each.in_gang_as for each in others if each.in_gang_as})
    notes = [each for each in jobs if isinstance(each, str)]
    if names := sorted(str(kind) for kind in forbidden if kind not in SUPPORTING):
        notes.append(f"Jobs with no pods may be missing: not allowed to list {', '.join(names)}.")
    listed = under_their_tops((each for each in jobs if isinstance(each, JobObject)), views, lookup, conventions)
    return Inventory(views, listed, notes, series_aliases(views, conventions), [each.meta for each in others])
