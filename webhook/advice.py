"""One warning for whoever submits a job whose earlier runs used little of what they held."""

import logging
from collections.abc import Collection
from typing import Protocol

from gpuledger.workloads.conventions import Conventions
from gpuledger.workloads.jobs import Job, describe_job
from gpuledger.workloads.kinds import Lookup
from gpuledger.workloads.nodes import NodePool
from gpuledger.workloads.objects import Json, Owner, mapping, text
from gpuledger.workloads.quantity import InvalidObjectError
from gpuledger.workloads.recorded import REQUESTS_KEY
from webhook.earlier_runs import Kin, RunIndex
from webhook.metrics import Metrics
from webhook.remedy import OfferedReplica, advice_for
from webhook.review import Request

log = logging.getLogger(__name__)


class Cached(Lookup, Protocol):
    """What is at hand. None of it waits for the API server."""

    runs: RunIndex

    def nodes(self) -> NodePool: ...

    def replicas(self) -> Collection[OfferedReplica] | None: ...


def _reaches_its_submitter(review: Request) -> bool:
    """A controller's warnings go to its log. `kubectl create job --from=cronjob/NAME` gives a person's Job an owner."""
    owner = Owner.of(review.obj)
    if owner.kind == "CronJob":
        return text(review.obj, "metadata", "annotations", "cronjob.kubernetes.io/instantiate") == "manual"
    return not owner.kind and not Owner.pod_of(review.obj).kind


def _is_second_call(pod: Json) -> bool:
    """A pod that was exported and is submitted again has our annotations too, but also the status of its last run."""
    return REQUESTS_KEY in mapping(pod, "metadata", "annotations") and not text(pod, "status", "startTime")


def _kin(job: Job, runs: RunIndex) -> Kin:
    meta = job.meta
    if meta.owner.kind == "CronJob":
        return runs.named(
            meta.namespace, meta.owner.kind, meta.owner.name if job.name == meta.display_name else job.name
        )
    # A pod with a `generateName` is annotated before it has a name, so its job is called by the prefix.
    if not meta.name and job.name == meta.display_name and job.kind != "Pod":
        return runs.generated(meta.namespace, job.kind, meta.generate_name)
    return runs.named(meta.namespace, job.kind, job.name)


class Adviser:
    def __init__(self, cached: Cached, conventions: Conventions, metrics: Metrics) -> None:
        self._cached, self._conventions, self._given = cached, conventions, metrics.advice

    def _advice(self, review: Request) -> str:
        cached = self._cached
        if not review.is_create or not cached.runs.has_any(review.namespace) or not _reaches_its_submitter(review):
            return ""
        if review.kind == "Pod" and _is_second_call(review.obj):
            return ""
        obj = review.obj | {"metadata": mapping(review.obj, "metadata") | {"namespace": review.namespace}}
        try:
            job = describe_job(obj, cached, cached.nodes(), self._conventions)
        except InvalidObjectError:
            return ""
        return advice_for(job, _kin(job, cached.runs), cached.replicas()) if job else ""

    def warnings(self, review: Request) -> list[str]:
        try:
            advice = self._advice(review)
        except Exception:  # which must not cost the object its annotations
            log.exception("gave no advice on a %.40s after a fault (review %.40s)", review.kind, review.uid)
            return []
        if advice:
            self._given.inc()
        return [advice] if advice else []
