"""What Kueue and YuniKorn say of a waiting job, and the quota that it has met."""

from collections.abc import Iterator, Mapping, Sequence

from gpuledger.cluster.queues import ROOT, QueueId, QueueRoom, is_under
from gpuledger.cluster.waits import KueueWait
from gpuledger.sources.figures import Use
from gpuledger.sources.obstacles import Obstacles
from gpuledger.views.jobs import JobRow
from gpuledger.why.idlers import held_idle, idlers_data, idlers_of
from gpuledger.why.reasons import JobCause, JobReason, Reasoning, are, quoted
from gpuledger.why.wants import Want

Wants = Mapping[str | None, Sequence[Want]]
_NO_HEADROOM = "Not enough queue quota"


def _needs(wants: Wants) -> dict[str, int]:
    return {resource: sum(want.slots for want in own) for resource, own in wants.items() if resource}


def _over_quota(
    queue: str, resource: str, needed: int, limit: float, used: float | None, idle: Sequence[Use], more: str = ""
) -> JobReason:
    idlers = idlers_of(idle)
    evidence = {"queue": queue, "resource": resource, "neededSlots": needed, "limit": limit, "used": used}
    says = f"It needs {needed} of {resource}, and queue {queue} allows {limit:g}{more}"
    if needed > limit and not more:
        step = f"{f'ask for at most {limit:g}, ' if limit else ''}use another queue, or have the limit raised"
        return JobReason(JobCause.NEVER_FITS, f"{says} in all.", f"{step}: waiting does not help", evidence)
    says += f"; {are(used or 0)} taken" + (f", and {held_idle(idlers)}." if idlers else ".")
    step = "ask the owners of the idle jobs to release them" if idlers else "wait for the queue's other jobs to end"
    return JobReason(
        JobCause.QUOTA, says, f"{step}, or use another queue", evidence | {"heldIdle": idlers_data(idlers)}
    )


def _kueue_quota(job: JobRow, local: str, found: Obstacles, wants: Wants, idle: Sequence[Use]) -> Reasoning:
    kueue = found.kueue
    if not kueue or kueue.local is None or kueue.cluster is None:
        return Reasoning(unseen=[each.rstrip(".").replace(" is N/A", "") for each in (kueue.notes if kueue else ())])
    if (name := kueue.local.get(QueueId(local, job.namespace))) is None:
        says, step = f"There is no LocalQueue {local} in {job.namespace}.", "name one of `kubectl get localqueues`"
        return Reasoning([JobReason(JobCause.NEVER_FITS, says, step, {"queue": local})])
    reasons, queue = [], kueue.cluster.get(name)
    for resource, needed in _needs(wants).items():
        if not queue or not (quotas := [each for each in queue.quotas if each.resource == resource]):
            continue
        own = queue._replace(quotas=quotas)
        nominal, used = own.total("nominal"), own.total("reserved")
        if nominal is None or used is None or used + needed <= nominal:
            continue
        borrows = "" if own.maximum == nominal else f", and more only if cohort {queue.cohort} has some to lend"
        if own.maximum is not None and needed > own.maximum:
            nominal, borrows = own.maximum, ""
        inside = [use for use in idle if kueue.local.get(QueueId(use["queue"], use["namespace"])) == name]
        reasons.append(_over_quota(name, resource, needed, nominal, used, inside, borrows))
    return Reasoning(reasons)


def own_workloads(job: JobRow, workloads: Sequence[KueueWait]) -> list[KueueWait]:
    uids = {job.uid, *(uid for pod in job.pods for uid in (pod.meta.uid, pod.meta.owner.uid))} - {""}
    return [each for each in workloads if each.owner_uids & uids]


def by_kueue(job: JobRow, workload: KueueWait, found: Obstacles, wants: Wants, idle: Sequence[Use]) -> Reasoning:
    evidence = {"scheduler": "kueue", "workload": workload.name, "message": workload.message}
    if not workload.is_active:
        says = f"Its Workload {workload.name} is deactivated" + (
            f": {quoted(workload.message)}" if workload.message else "."
        )
        return Reasoning([JobReason(JobCause.SUSPENDED, says, "set the Workload's spec.active to true", evidence)])
    says = f"Kueue says: {quoted(workload.message)}" if workload.message else "Kueue has not considered it yet."
    told = Reasoning([JobReason(JobCause.SCHEDULER, says, "", evidence)])
    if not workload.has_quota:
        told.add(_kueue_quota(job, workload.queue, found, wants, idle))
    return told


def _limits_met(queue: str, rooms: Sequence[QueueRoom], wants: Wants, idle: Sequence[Use]) -> Iterator[JobReason]:
    """The root's limit is only the cluster's size."""
    above = (room for room in rooms if room.name != ROOT and (room.name == queue or is_under(queue, room.name)))
    for room in sorted(above, key=lambda room: -len(room.name)):
        for resource, needed in _needs(wants).items():
            limit, used = room.maximum.get(resource), room.allocated.get(resource, 0)
            if limit is not None and used + needed > limit:
                inside = [use for use in idle if use["queue"] == room.name or is_under(use["queue"], room.name)]
                yield _over_quota(room.name, resource, needed, limit, used, inside)


def by_yunikorn(found: Obstacles, wants: Wants, idle: Sequence[Use]) -> Iterator[JobReason]:
    for each in found.applications:
        evidence = {"scheduler": "yunikorn", "application": each.id, "message": each.rejection or each.refusal}
        if each.rejection:
            step = "mend that, then delete the job and submit it again"
            yield JobReason(JobCause.SCHEDULER, f"YuniKorn rejected it: {quoted(each.rejection)}", step, evidence)
            continue
        limits = list(_limits_met(each.queue, found.queue_rooms, wants, idle))
        if each.refusal:
            says = f"YuniKorn says: {quoted(each.refusal)}"
            if each.refusal == _NO_HEADROOM and found.queue_rooms and not limits:
                says += " No queue's limit on GPUs is reached, so it means the whole cluster or another resource."
            yield JobReason(JobCause.SCHEDULER, says, "", evidence)
        yield from limits
