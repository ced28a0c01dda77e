"""One row a queue. Pure."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from gpuledger.cluster.queues import QueueLimits
from gpuledger.sources.choice import SourceKind
from gpuledger.sources.figures import Figures, total
from gpuledger.views.jobs import JobRow, together
from gpuledger.workloads.conventions import Conventions
from gpuledger.workloads.objects import Json
from gpuledger.workloads.sharing import counts_devices


@dataclass(slots=True)
class QueueRow:
    name: str
    guaranteed: float | None
    maximum: float | None
    jobs: int
    allocated: int
    placeholders: int
    pending: int
    oldest_pending: float | None  # when the job that has waited longest was created
    figures: Figures
    is_only_requested: bool
    has_counts: bool = True  # `allocated`, `placeholders` and `pending` are from the cluster's objects


def _gpus(resources: Json, conventions: Conventions) -> float | None:
    return total(amount for name, amount in resources.items() if counts_devices(name, conventions))


def _pending(job: JobRow) -> int:
    """A placeholder stands for a pod that is still pending, so it is not counted again here."""
    if not job.is_active:
        return 0
    if job.pods:
        return max(sum(pod.devices or 0 for pod in job.pods if pod.is_waiting) - job.reserved, 0)
    return max((job.requested or 0) - job.reserved, 0)


def _has_counts(job: JobRow) -> bool:
    """From node readers alone the counts stay 0, which scripts have always been given."""
    return bool(job.described or job.pods or job.placeholders) or job.figures.sources == {SourceKind.READER}


def queue_rows(
    jobs: Iterable[JobRow], limits: Sequence[QueueLimits], conventions: Conventions, may_lack_pods: bool = False
) -> list[QueueRow]:
    by_queue: dict[str, list[JobRow]] = defaultdict(list)
    for job in jobs:
        if job.is_active or job.allocated:
            by_queue[job.queue].append(job)
    bounds = {each.name: (_gpus(each.guaranteed, conventions), _gpus(each.maximum, conventions)) for each in limits}
    rows = []
    for name in sorted({*by_queue, *(name for name, bound in bounds.items() if any(bound) and name != "root")}):
        members = by_queue[name]
        rows.append(
            QueueRow(
                name,
                *bounds.get(name, (None, None)),
                len(members),
                sum(job.allocated or 0 for job in members),
                sum(job.reserved for job in members),
                sum(map(_pending, members)),
                min((job.created for job in members if job.created and _pending(job)), default=None),
                together(members, may_lack_pods),
                any(job.queue_is_only_requested for job in members),
                not members or any(map(_has_counts, members)),
            )
        )
    return rows
