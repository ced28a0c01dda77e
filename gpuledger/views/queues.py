"""One row a queue. Pure."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gpuledger.cluster.job_status import QUEUING
from gpuledger.cluster.kueue import ClusterQueue, KueueQueues
from gpuledger.cluster.queues import ROOT, QueueId, QueueLimits, is_under, titles_of
from gpuledger.sources.choice import SourceKind
from gpuledger.sources.figures import Figures, total
from gpuledger.views.jobs import JobRow, together
from gpuledger.views.queue_scope import kueue_labels, queue_id
from gpuledger.workloads import yunikorn
from gpuledger.workloads.conventions import Conventions
from gpuledger.workloads.objects import Json
from gpuledger.workloads.sharing import counts_devices

_NO_QUEUE = QueueId("")


class Backing(NamedTuple):
    """Where a LocalQueue's quota comes from. None is not known."""

    name: str | None  # of the ClusterQueue; empty where the LocalQueue does not exist
    queue: ClusterQueue | None
    users: int | None  # the LocalQueues that draw on it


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
    lacks_counts: bool = False  # they may be more
    id: QueueId = _NO_QUEUE
    is_parent: bool = False  # it is the sum of the rows under it
    parent: str = ""
    backing: Backing | None = None


def _gpus(resources: Json, conventions: Conventions) -> float | None:
    return total(amount for name, amount in resources.items() if counts_devices(name, conventions))


def _pending(job: JobRow) -> int:
    """A placeholder stands for a pod that is pending, or is yet to be made. The two are counted once."""
    if not job.is_active:
        return 0
    waiting = sum(pod.devices or 0 for pod in job.pods if pod.is_waiting)
    if not job.pods or (job.status == QUEUING and job.described):
        waiting = max((job.requested or 0) - (job.allocated or 0), waiting)
    return max(waiting - job.reserved, sum(pod.devices or 0 for pod in job.placeholders if pod.is_waiting))


def _has_counts(job: JobRow) -> bool:
    """From node readers alone the counts stay 0, which scripts have always been given."""
    return bool(job.described or job.pods or job.placeholders) or job.figures.sources == {SourceKind.READER}


def _lacks_counts(job: JobRow) -> bool:
    if not job.pods:
        return job.described is not None and job.requested is None
    return any(pod.devices is None and not pod.is_finished for pod in job.pods)


def _allocated(job: JobRow) -> int:
    known = job.allocated
    return sum(pod.devices or 0 for pod in job.pods if pod.is_allocated) if known is None else known


def _row(queue: QueueId, members: Sequence[JobRow], may_lack_pods: bool, is_part: bool) -> QueueRow:
    return QueueRow(
        queue.name,
        None,
        None,
        len({(job.namespace, job.kind, job.name) for job in members}),
        sum(map(_allocated, members)),
        sum(job.reserved for job in members),
        sum(map(_pending, members)),
        min((job.created for job in members if job.created and _pending(job)), default=None),
        together(members, may_lack_pods or is_part),
        any(job.scheduler == yunikorn.SCHEDULER and not job.confirmed_queue for job in members),
        not members or any(map(_has_counts, members)),
        is_part or any(map(_lacks_counts, members)),
        queue,
    )


def _idle_local_queues(kueue: KueueQueues, jobs: Sequence[JobRow], namespace: str) -> Iterator[QueueId]:
    """Those that may have GPUs to give. One whose jobs are counted in a scheduler's queue behind it is not idle."""
    in_use = {QueueId(value, job.namespace) for job in jobs for value in kueue_labels(job)}
    for queue, name in (kueue.local or {}).items():
        backing = (kueue.cluster or {}).get(name)
        if namespace in ("", queue.namespace) and queue not in in_use and (backing is None or backing.quotas):
            yield queue


def _add_quota(row: QueueRow, kueue: KueueQueues) -> None:
    """Only a quota that nobody shares is the row's own, so that the columns can be summed."""
    name = None if kueue.local is None else kueue.local.get(row.id, "")
    queue = (kueue.cluster or {}).get(name or "")
    row.backing = Backing(name, queue, kueue.users_of(name) if name else None)
    if queue and row.backing.users == 1:
        row.guaranteed, row.maximum = queue.total("nominal"), queue.maximum


def queue_rows(
    jobs: Iterable[JobRow],
    limits: Sequence[QueueLimits],
    conventions: Conventions,
    may_lack_pods: bool = False,
    kueue: KueueQueues | None = None,
    namespace: str = "",
) -> list[QueueRow]:
    """With a `namespace`, the jobs are only its own."""
    counted = [part for job in jobs for part in job.parts or [job] if part.is_active or part.allocated or part.reserved]
    by_queue: dict[QueueId, list[JobRow]] = defaultdict(list)
    for job in counted:
        by_queue[queue_id(job, (kueue and kueue.local) or (), conventions)].append(job)
    bounds = {each.name: (_gpus(each.guaranteed, conventions), _gpus(each.maximum, conventions)) for each in limits}
    parents = {name.rpartition(".")[0] for name in bounds} - {""}
    limited = {QueueId(name) for name, bound in bounds.items() if any(bound) and name not in (ROOT, *parents)}
    leaves = {*by_queue, *limited, *(_idle_local_queues(kueue, counted, namespace) if kueue else ())}

    rows = []
    for queue, title in titles_of(leaves).items():
        is_part = bool(namespace and queue.name and not queue.namespace)
        rows.append(row := _row(queue, by_queue.get(queue, []), may_lack_pods, is_part))
        row.name = title
        if kueue and queue.namespace:
            _add_quota(row, kueue)
        # YuniKorn puts no job in a parent. One that asks for it has a row beside it, and no part in its limits.
        elif not queue.namespace and queue.name not in parents:
            row.guaranteed, row.maximum = bounds.get(queue.name, (None, None))
    for name in parents - {ROOT}:
        under = [queue for queue in leaves if not queue.namespace and is_under(queue.name, name)]
        if under or any(bounds.get(name, ())):
            members = [job for queue in under for job in by_queue.get(queue, [])]
            rows.append(row := _row(QueueId(name), members, may_lack_pods, bool(namespace)))
            row.is_parent, (row.guaranteed, row.maximum) = True, bounds.get(name, (None, None))
    shown = [row.name for row in rows if row.is_parent]
    for row in rows:
        row.parent = max((name for name in shown if is_under(row.name, name)), key=len, default="")
    return sorted(rows, key=lambda row: (row.name.split("."), not row.is_parent))
