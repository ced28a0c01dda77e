"""Which objects and series are of one job, as only a listing of the whole namespace can tell. Pure."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from gpuledger.cluster.inventory import JobObject
from gpuledger.cluster.job_status import FAILED, QUEUING, RUNNING, SUCCEEDED, Progress
from gpuledger.cluster.pods import JobKey, PodView
from gpuledger.workloads.annotations import JOB_KEY, stored_identity
from gpuledger.workloads.conventions import Conventions
from gpuledger.workloads.frameworks import job_kind_name, nearest_job
from gpuledger.workloads.identity import Identity
from gpuledger.workloads.jobs import Job, Role
from gpuledger.workloads.lookup import NO_LOOKUP, Lookup
from gpuledger.workloads.objects import Owner
from gpuledger.workloads.owners import top_of


def adopt_placeholders(pods: Sequence[PodView], others: Mapping[str, Identity]) -> None:
    """`others` are by UID: a gang's first pod owns its placeholders, also where it asks for no GPU."""
    owners = {pod.meta.uid: pod.identity for pod in pods if not pod.identity.is_placeholder} | dict(others)
    for pod in pods:
        if pod.identity.is_placeholder and (owner := owners.get(pod.meta.owning_pod.uid)):
            pod.identity = pod.identity.standing_for(owner)


def _one_of_each_owner(pods: Iterable[PodView]) -> Iterable[PodView]:
    """The pods of one owner and job have come to it in the same way."""
    return {(pod.meta.owner.uid or pod.meta.name, pod.job): pod for pod in pods}.values()


def series_aliases(pods: Sequence[PodView], conventions: Conventions) -> dict[JobKey, JobKey]:
    """The job of each key that a reader may give instead. Where the webhook wrote none, it has only the pod."""
    aliases = {}
    unsettled = (pod for pod in pods if pod.identity.is_placeholder or JOB_KEY not in pod.meta.annotations)
    for pod in _one_of_each_owner(unsettled):
        alone = stored_identity(pod.meta, {"schedulerName": pod.identity.scheduler}, conventions)
        aliases[pod.meta.namespace, alone.kind, alone.job] = pod.job
    real = {pod.job for pod in pods}
    ownerless = {alias: job for alias, job in by_application(pods).items() if alias in real}
    return {alias: job for alias, job in aliases.items() if alias not in real} | ownerless


def by_application(pods: Sequence[PodView]) -> dict[JobKey, JobKey]:
    """A placeholder whose owner is not seen is named after its application. That will do if it has only one job."""
    jobs = defaultdict(set)
    for pod in pods:
        if pod.identity.app_id and not pod.identity.is_placeholder:
            jobs[pod.meta.namespace, "", pod.identity.app_id].add(pod.job)
    return {alias: job for alias, (job, *others) in jobs.items() if not others}


def _roles(job: Job) -> list[Role]:
    if job.runs_in_steps and job.devices is not None:
        return sorted(job.roles, key=lambda role: role.replicas * (role.devices_each or 0))[-1:]
    return job.roles


def _progress(parts: Sequence[Progress], active: Sequence[Progress]) -> Progress:
    created = min(filter(None, (part.created for part in parts)), default=None)
    started = min(filter(None, (part.started for part in parts)), default=None)
    if not active:
        ended = max(filter(None, (part.finished for part in parts)), default=None)
        return Progress(parts[-1].status, created, started, ended)
    statuses = {part.status for part in active}
    return Progress(RUNNING if RUNNING in statuses else QUEUING if statuses == {QUEUING} else "", created, started)


def _whole(key: JobKey, parts: Iterable[JobObject]) -> JobObject:
    """It asks for what its unfinished parts do, or else for what its last one did."""
    _, kind, name = key
    parts = sorted(parts, key=lambda part: part.progress.created or 0)
    active = [part for part in parts if part.progress.status not in (SUCCEEDED, FAILED)]
    jobs = [part.job for part in active or parts[-1:]]
    chief = max(jobs, key=lambda job: job.devices or 0)
    uid = chief.meta.owner.uid if chief.meta.owner.name == name else chief.meta.uid
    annotations = {key: value for job in jobs for key, value in job.meta.annotations.items()}
    meta = replace(chief.meta, name=name, uid=uid, annotations=annotations, owner=Owner())
    whole = replace(
        chief, kind=kind, name=name, meta=meta, read_as=None, roles=[role for job in jobs for role in _roles(job)]
    )
    return JobObject(whole, _progress([part.progress for part in parts], [part.progress for part in active]))


def under_their_tops(
    objects: Iterable[JobObject], pods: Sequence[PodView], lookup: Lookup, conventions: Conventions
) -> list[JobObject]:
    """Where the top of a job is of a kind that is not listed, its parts together stand for it."""
    members = _one_of_each_owner(pod for pod in pods if not pod.identity.is_placeholder)
    # The pods' word comes first: the webhook may have seen further, or been an earlier release.
    by_pods = {(pod.meta.namespace, *nearest_job(pod.meta, NO_LOOKUP)[:2]): pod.job for pod in members}
    by_pods |= {pod.job: pod.job for pod in members}
    listed, parts = [], defaultdict(list)
    for each in objects:
        job, meta = each.job, each.job.meta
        if job_kind_name(meta.owner.group, meta.owner.kind):  # that owner is listed, and speaks for it
            listed.append(each)
        elif key := by_pods.get((meta.namespace, job.kind, meta.name)):
            parts[key].append(each)
        else:
            top = top_of(job.kind, meta, lookup, conventions)
            parts[meta.namespace, top.kind, top.job if job.name == meta.name else job.name].append(each)
    for key, (first, *others) in parts.items():
        is_itself = not others and (first.job.kind, first.job.name) == key[1:]
        listed.append(first if is_itself else _whole(key, [first, *others]))
    return listed
