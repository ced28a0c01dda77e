"""Whether a job's queue belongs to its namespace or to the cluster. Pure."""

from collections.abc import Collection

from gpuledger.cluster.queues import QueueId, may_be_local
from gpuledger.views.jobs import JobRow
from gpuledger.workloads import yunikorn
from gpuledger.workloads.conventions import Conventions
from gpuledger.workloads.frameworks import declared_kind
from gpuledger.workloads.objects import Meta

_KUEUE_PREFIX = "kueue.x-k8s.io/"


def _objects(job: JobRow) -> list[Meta]:
    return [*([job.described.job.meta] if job.described else []), *(pod.meta for pod in job.pods[:1])]


def kueue_labels(job: JobRow) -> set[str]:
    """The values of Kueue's labels on the job and its pods. Its LocalQueue is one of them."""
    return {value for meta in _objects(job) for key, value in meta.labels.items() if key.startswith(_KUEUE_PREFIX)}


def _is_local(job: JobRow, local_queues: Collection[QueueId], conventions: Conventions) -> bool:
    queue, objects, of_kueue = job.queue, _objects(job), kueue_labels(job)
    if job.scheduler == yunikorn.SCHEDULER and not job.confirmed_queue:
        return queue in of_kueue and not any(map(yunikorn.requested_queue, objects))
    if not may_be_local(queue, job.scheduler, job.kind):
        return False
    if of_kueue or QueueId(queue, job.namespace) in local_queues:
        return True
    is_in_a_label = any(queue in meta.labels.values() for meta in objects)
    is_in_the_spec = bool(job.described and declared_kind(job.kind).queue_path)
    return not (is_in_a_label or is_in_the_spec or conventions.queue_labels)


def queue_id(job: JobRow, local_queues: Collection[QueueId], conventions: Conventions) -> QueueId:
    """`local_queues` are those that are known to exist."""
    return QueueId(job.queue, job.namespace if _is_local(job, local_queues, conventions) else "")
