"""Why a job, or some of its pods, has not started."""

import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence

from gpuledger.cluster.job_status import QUEUING
from gpuledger.cluster.waits import WarningEvent
from gpuledger.durations import format_age
from gpuledger.sources.obstacles import Obstacles
from gpuledger.sources.snapshot import Snapshot
from gpuledger.views.jobs import JobRow
from gpuledger.why.idlers import idle_uses
from gpuledger.why.quotas import by_kueue, by_yunikorn, own_workloads
from gpuledger.why.reasons import JobCause, JobReason, Reasoning, quoted
from gpuledger.why.room import room_for
from gpuledger.why.wants import unplaced, wants_of
from gpuledger.wording import counted, some

_KUEUES_GATES = "kueue.x-k8s.io/"


def may_be_queued(job: JobRow) -> bool:
    gates = (gate for pod in job.pods if pod.wait for gate in pod.wait.gates)
    return (job.status == QUEUING and bool(job.queue)) or any(gate.startswith(_KUEUES_GATES) for gate in gates)


def _describing(job: JobRow) -> str:
    """A tenant can write any text as a job's name, and an operator may paste this."""
    return f"`{shlex.join(['kubectl', 'describe', f'{job.kind.lower()}/{job.name}', '-n', job.namespace])}`"


def _latest(events: Sequence[WarningEvent]) -> WarningEvent | None:
    return max(events, key=lambda each: each.last_seen, default=None)


def _is_about(job: JobRow, event: WarningEvent) -> bool:
    """A Deployment's pods are made by a ReplicaSet, and a CronJob's by a Job, each named after it."""
    made_by = {"Deployment": "ReplicaSet", "CronJob": "Job"}.get(job.kind)
    return event.uid == job.uid or (event.kind, event.name.rpartition("-")[0]) == (made_by, job.name)


def _not_created(job: JobRow, events: Sequence[WarningEvent], now: float) -> Iterator[JobReason]:
    """A refusal from before its newest pod is over."""
    newest = max((pod.created or 0 for pod in job.pods), default=0)
    failures = (each for each in events if each.reason.startswith("FailedCreate") and each.last_seen >= newest)
    if event := _latest([each for each in failures if _is_about(job, each)]):
        says = f"A pod of it was refused {format_age(now - event.last_seen)} ago: {quoted(event.message)}"
        step = "see `kubectl describe quota`" if "exceeded quota" in event.message else "mend what the message names"
        yield JobReason(JobCause.NOT_CREATED, says, step, {"message": event.message})
    elif job.status != QUEUING and not any(not pod.is_finished for pod in (*job.pods, *job.placeholders)):
        step = f"see {_describing(job)}, and whether its operator runs"
        yield JobReason(JobCause.NOT_CREATED, "It has no pods, and no Event says why.", step)


def _by_the_scheduler(job: JobRow, is_kueues: bool) -> Iterator[JobReason]:
    by_gates, by_message = defaultdict(list), defaultdict(list)
    for pod in unplaced(job):
        if pod.wait and pod.wait.gates:
            by_gates[tuple(g for g in pod.wait.gates if not (is_kueues and g.startswith(_KUEUES_GATES)))].append(pod)
        elif pod.wait and pod.wait.message:
            by_message[pod.wait.message].append(pod)
    for gates, pods in by_gates.items():
        if gates:
            says = f"No scheduler looks at {counted(len(pods), 'pod')} of it until this gate is lifted: {some(gates)}."
            yield JobReason(JobCause.GATED, says, "ask whoever runs the controller of that gate", {"gates": gates})
    for message, pods in sorted(by_message.items(), key=lambda item: -len(item[1]))[:2]:
        evidence = {"scheduler": job.scheduler, "message": message, "pods": [pod.meta.name for pod in pods]}
        yield JobReason(JobCause.SCHEDULER, f"The scheduler says: {quoted(message)}", "", evidence)


def _not_starting(job: JobRow, events: Sequence[WarningEvent]) -> Iterator[JobReason]:
    by_status = defaultdict(list)
    for pod in job.pods:
        if pod.is_allocated and pod.phase == "Pending":
            by_status[pod.status].append(pod)
    for status, pods in by_status.items():
        first, names = pods[0], [pod.meta.name for pod in pods]
        event = _latest([each for each in events if each.uid == first.meta.uid and each.reason != "FailedScheduling"])
        message = (first.wait and first.wait.message) or (event.message if event else "")
        says = f"{some(names, 3)} {'has a node' if len(pods) == 1 else 'have nodes'}, but the state is {status}"
        step = f"see `kubectl describe pod {first.meta.name} -n {job.namespace}`"
        evidence = {"pods": names, "status": status, "message": message}
        yield JobReason(JobCause.NOT_STARTING, says + (f": {quoted(message)}" if message else "."), step, evidence)


def _without_idle_times(found: Obstacles, snapshot: Snapshot) -> int:
    known = {(use["namespace"], use["pod"]) for use in snapshot.uses or () if use.idle_for is not None or use.busy}
    holding = (pod for pod in found.pods or () if pod.is_allocated and pod.devices and not pod.identity.is_placeholder)
    return sum((pod.meta.namespace, pod.meta.name) not in known for pod in holding)


def why_waiting(job: JobRow, found: Obstacles, snapshot: Snapshot) -> Reasoning:
    told = Reasoning(list(_not_created(job, found.events, snapshot.moment)), list(found.unseen))
    wants, idle = wants_of(job), idle_uses(snapshot, (job.namespace, job.kind, job.name))
    workloads = own_workloads(job, found.workloads or ())
    if workloads:
        told.add(by_kueue(job, workloads[0], found, wants, idle))
    elif job.status == QUEUING:
        doubt = found.workloads is None
        says = "It is suspended" + (", as a job is while it waits in Kueue." if doubt else ", and no queue holds it.")
        step = f"see the Events in {_describing(job)}"
        told.reasons.append(JobReason(JobCause.SUSPENDED, says, step if doubt else f"{step}, and resume it"))
    told.reasons += by_yunikorn(found, wants, idle)
    if not any(each.refusal or each.rejection for each in found.applications):
        told.reasons += _by_the_scheduler(job, bool(workloads))
    for resource, own in wants.items():
        if resource is None:
            told.unseen.append("whether it would fit: its request is a part of a card, a shared claim, or not known")
        elif found.nodes is not None:
            told.add(room_for(resource, own, found.nodes, found.pods, idle))
    told.reasons += _not_starting(job, found.events)
    is_short = any(each.cause in (JobCause.FULL, JobCause.SCATTERED, JobCause.QUOTA) for each in told.reasons)
    if is_short and (unknown := _without_idle_times(found, snapshot)):
        told.unseen.append(f"whether {counted(unknown, 'pod')} with GPUs {'is' if unknown == 1 else 'are'} idle")
    return told
