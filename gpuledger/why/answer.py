"""One job's answer: its state in a sentence, the reasons, and what could not be seen."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import StrEnum
from math import inf

from gpuledger.cluster.job_status import FAILED, RUNNING, SCHEDULED
from gpuledger.durations import format_age
from gpuledger.sources.obstacles import Obstacles
from gpuledger.sources.snapshot import Snapshot
from gpuledger.views.jobs import JobRow
from gpuledger.why.reasons import JobCause, JobReason, Reasoning, quoted
from gpuledger.why.running import why_slow
from gpuledger.why.waiting import why_waiting
from gpuledger.wording import counted

_BEYOND_THE_CARDS = "CPU, disks and network, and how well its kernels use the card"
_BEYOND_THE_SLOTS = "CPU, memory, volumes and pod affinity, but for what the scheduler says"


class Conclusion(StrEnum):
    EXPLAINED = "explained"
    NOTHING_WRONG = "nothing-wrong"
    UNKNOWN = "unknown"
    NOT_ACTIVE = "not-active"


@dataclass
class JobAnswer:
    job: JobRow
    outcome: Conclusion
    summary: str
    reasons: list[JobReason]
    unseen: list[str]


def is_waiting(job: JobRow) -> bool:
    """In whole or in part."""
    pending = (pod for pod in (*job.pods, *job.placeholders) if pod.phase == "Pending" and not pod.is_terminating)
    has_pods = any(not pod.is_finished for pod in job.pods)
    return job.is_active and (job.status != RUNNING or any(pending) or bool(job.described and not has_pods))


def _waiting_summary(job: JobRow, now: float) -> str:
    pending = [pod for pod in job.pods if pod.phase == "Pending" and not pod.is_terminating]
    since = min(filter(None, (pod.created for pod in pending)), default=None if job.started else job.created)
    wait = f" for {format_age(now - since)}" if since else ""
    running = sum(pod.phase == "Running" for pod in job.pods)
    if running and pending:
        return f"has {counted(running, 'pod')} running, and {len(pending)} waiting{wait}."
    return f"has waited{wait}." if wait else "is waiting."


def _running_summary(job: JobRow) -> str:
    held, busy = job.figures.held, job.figures.busy
    if not job.is_on_cards:
        return "is running, and holds no GPU."
    if held is None or busy is None:
        return "is running."
    bound = "at least " * job.figures.is_partial
    about = bound or "about " * job.figures.is_estimated
    return f"is running. It holds {bound}{held:.2f} cards' worth, and keeps {about}{busy:.2f} busy."


def _failure(job: JobRow) -> Iterator[JobReason]:
    failed = [pod for pod in job.pods if pod.phase == "Failed"]
    if job.status == FAILED and (pod := min(failed, key=lambda pod: pod.finished or inf, default=None)):
        says = f"{pod.meta.name} ended with {pod.status}" + (f": {quoted(pod.failure)}" if pod.failure else ".")
        step = "" if pod.failure else f"see `kubectl logs {pod.meta.name} -n {job.namespace}`"
        yield JobReason(
            JobCause.FAILED, says, step, {"pod": pod.meta.name, "status": pod.status, "message": pod.failure}
        )


def _named_pods(evidence: object) -> Iterator[object]:
    if isinstance(evidence, Mapping):
        yield from (evidence.get("pods", ()) if "pod" not in evidence else [evidence["pod"]])
        yield from _named_pods([each for key, each in evidence.items() if key != "neighbours"])
    elif isinstance(evidence, list):
        yield from (pod for each in evidence for pod in _named_pods(each))


def _concerns(reason: JobReason, pod: str) -> bool:
    named = set(filter(None, _named_pods(reason.evidence)))
    return not pod or not named or pod in named


def answer(job: JobRow, snapshot: Snapshot, obstacles: Obstacles, only_pod: str = "") -> JobAnswer:
    """`only_pod` leaves out the reasons that are about the job's other pods."""
    title = f"{job.namespace}/{job.name}"
    if not job.is_active:
        ago = f" {format_age(snapshot.moment - job.finished)} ago" if job.finished else ""
        state = "is between its runs" if job.status == SCHEDULED else f"is over: it {job.status.lower()}{ago}"
        return JobAnswer(job, Conclusion.NOT_ACTIVE, f"{title} {state}.", list(_failure(job)), [])
    told, waits = Reasoning(), is_waiting(job)
    if waits:
        told.add(why_waiting(job, obstacles, snapshot))
    if not waits or any(pod.phase == "Running" and pod.is_allocated for pod in job.pods):
        told.add(why_slow(job, snapshot))
    reasons = [each for each in told.reasons if _concerns(each, only_pod)]
    summary = f"{title} {_waiting_summary(job, snapshot.moment) if waits else _running_summary(job)}"
    if any(each.cause is not JobCause.ROOM for each in reasons):
        outcome, verdict = Conclusion.EXPLAINED, ""
    elif waits:
        outcome, verdict = Conclusion.UNKNOWN, " Nothing in sight says why."
    elif told.unseen or job.figures.busy is None or job.figures.is_partial:
        outcome, verdict = Conclusion.UNKNOWN, " No fault shows, but not all of it is in sight."
    else:
        outcome, verdict = (
            Conclusion.NOTHING_WRONG,
            f" Nothing is wrong on {f'the cards of {only_pod}' if only_pod else 'its cards'}.",
        )
    unseen = [*told.unseen, _BEYOND_THE_SLOTS if waits else _BEYOND_THE_CARDS]
    return JobAnswer(job, outcome, summary + verdict, reasons, list(dict.fromkeys(unseen)))
