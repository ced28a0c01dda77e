"""What a job still waits for, in the scheduler's slots."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from gpuledger.cluster.job_status import QUEUING
from gpuledger.cluster.pods import PodView
from gpuledger.cluster.waits import PodWait
from gpuledger.views.jobs import JobRow
from gpuledger.workloads.asks import Ask, PodRequest
from gpuledger.workloads.sharing import DEVICE_CLASS_PREFIX, Sharing

CLAIMED = "DRA devices"


class Want(NamedTuple):
    """Of one pod."""

    slots: int
    wait: PodWait | None  # None before the pod is made, when it is not known where it may run


def resource_of(ask: Ask) -> str | None:
    """None where counting would mislead: a part of a card, a claim that others may share, or an unknown request."""
    if ask.devices is None or ask.sharing is Sharing.FRACTION:
        return None
    if ask.claim:
        return CLAIMED if ask.claim.from_template and not ask.mig_profile else None
    return CLAIMED if ask.source.startswith(DEVICE_CLASS_PREFIX) else ask.source


def slots_of(request: PodRequest) -> dict[str | None, int]:
    slots: dict[str | None, int] = defaultdict(int)
    for ask in request.asks:
        slots[resource_of(ask)] += ask.devices or 0
    return slots


def unplaced(job: JobRow) -> list[PodView]:
    """A gang's pods take their placeholders' room, so only the placeholders can lack any."""
    standing_in = [pod for pod in job.placeholders if not pod.is_finished and not pod.is_terminating]
    return [pod for pod in standing_in or job.pods if pod.is_waiting]


def _requests(job: JobRow) -> Iterator[tuple[PodRequest, PodWait | None]]:
    going = [pod for pod in (*job.pods, *job.placeholders) if not pod.is_finished and not pod.is_terminating]
    if going:
        yield from ((pod.request, pod.wait) for pod in unplaced(job))
    elif job.described and (job.status == QUEUING or not job.pods) and not job.described.job.runs_in_steps:
        yield from (
            (role.request, None) for role in job.described.job.roles if role.request for _ in range(role.replicas)
        )


def wants_of(job: JobRow) -> dict[str | None, list[Want]]:
    """By resource, the largest first."""
    wants = defaultdict(list)
    for request, wait in _requests(job):
        for resource, slots in slots_of(request).items():
            if slots or resource is None:
                wants[resource].append(Want(slots, wait))
    return {resource: sorted(own, key=lambda want: -want.slots) for resource, own in wants.items()}
