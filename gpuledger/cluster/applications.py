"""YuniKorn's applications, and which pods and jobs they hold. Pure."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gpuledger.cluster.inventory import Inventory, JobObject
from gpuledger.cluster.job_status import FAILED, SCHEDULED, SUCCEEDED
from gpuledger.cluster.pods import JobKey, PodView
from gpuledger.workloads import yunikorn
from gpuledger.workloads.objects import Json, mappings, text

# Seconds that YuniKorn may take to notice a pod, for one that does not say when it ended.
_NOTICE = 60


def _latest_refusal(reply: Json) -> str:
    """Each refusal is followed by remarks on why preemption would not mend it."""
    logged = (entry for each in mappings(reply, "requests") for entry in mappings(each, "allocationLog"))
    refusals = (entry for entry in logged if not text(entry, "message").startswith("Preemption"))
    return text(max(refusals, key=lambda entry: entry.get("lastOccurrence") or 0, default={}), "message")


class Application(NamedTuple):
    id: str
    queue: str
    pod_uids: tuple[str, ...]  # placed or waiting. One that has ended lists none
    submitted: float
    finished: float
    rejection: str
    refusal: str = ""  # why a request of it was last passed over

    @classmethod
    def of(cls, reply: Json) -> "Application":
        def moment(key: str, default: float) -> float:
            return reply[key] / 1e9 if isinstance(reply.get(key), int) and reply[key] > 0 else default

        return cls(
            text(reply, "applicationID"),
            text(reply, "queueName"),
            tuple(text(each, "allocationKey") for key in ("allocations", "requests") for each in mappings(reply, key)),
            moment("submissionTime", -math.inf),
            moment("finishedTime", math.inf),
            text(reply, "rejectedMessage"),
            _latest_refusal(reply),
        )


class Applicant(NamedTuple):
    """A pod, or a job that has none, whose queue only YuniKorn can tell."""

    uid: str
    job: JobKey
    is_pod: bool
    ids: tuple[str, ...]  # of the applications that it can be in
    wish: str
    created: float
    ended: float | None  # None: it has not
    is_certain: bool = True  # that YuniKorn is its scheduler


def _of_pod(pod: PodView) -> Applicant:
    created = pod.created or 0
    ended = (pod.finished or created + _NOTICE) if pod.is_finished else None
    ids = yunikorn.possible_application_ids(pod.meta)
    return Applicant(pod.meta.uid, pod.job, True, ids, pod.identity.queue, created, ended)


def _of_job(key: JobKey, described: JobObject) -> Applicant:
    job, (status, created, _, finished) = described
    ended = (finished or (created or 0) + _NOTICE) if status in (SUCCEEDED, FAILED, SCHEDULED) else None
    ids = (job.app_id,) if job.app_id else ()
    return Applicant(job.meta.uid, key, False, ids, job.queue, created or 0, ended, job.scheduler == yunikorn.SCHEDULER)


def applicants_of(inventory: Inventory) -> list[Applicant]:
    """A job's finished pods count only when it has no others.

    YuniKorn's admission controller sets the scheduler on pods alone, so any finished job without pods may be its.
    """
    going = {pod.job for pod in inventory.pods if not pod.is_finished}
    pods = (pod for pod in inventory.pods if not pod.is_finished or pod.job not in going)
    found = [_of_pod(pod) for pod in pods if pod.identity.scheduler == yunikorn.SCHEDULER]
    with_pods = {pod.job for pod in inventory.pods}
    for each in inventory.jobs:
        key = each.job.meta.namespace, each.job.kind, each.job.name
        if key not in with_pods and each.job.devices != 0:
            found.append(_of_job(key, each))
    return [each for each in found if each.is_certain or each.ended is not None]


def applications_of(applicants: Iterable[Applicant], applications: Sequence[Application]) -> dict[str, Application]:
    """By the applicant's UID.

    An id names one application in the whole cluster, but can be used again after its end. So the times must meet.
    """
    by_uid = {uid: each for each in applications for uid in each.pod_uids}
    by_id = defaultdict(list)
    for each in sorted(applications, key=lambda each: each.finished):
        by_id[each.id].append(each)

    def application_of(applicant: Applicant) -> Application | None:
        last = math.inf if applicant.ended is None else applicant.ended
        named = (each for name in applicant.ids for each in by_id.get(name, ()))
        return next((each for each in named if each.submitted <= last and each.finished >= applicant.created), None)

    return {each.uid: found for each in applicants if (found := by_uid.get(each.uid) or application_of(each))}
