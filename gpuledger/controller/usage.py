"""The GPUUsage object: a job's receipt, and all of the controller's state. The CRD is made from this. Pure."""

import hashlib
import re
from enum import StrEnum
from typing import Any, NamedTuple

from gpuledger.controller.counting.marks import Checkpoint, StoredCheckpoint
from gpuledger.controller.model import Model, Moment
from gpuledger.controller.reclaiming.state import Reclaim
from gpuledger.controller.telling.state import ClearedRule, Notice, OpenFinding
from gpuledger.workloads.kinds import GPU_USAGE
from gpuledger.workloads.objects import Json, mapping, text

API_VERSION = f"{GPU_USAGE.group}/{GPU_USAGE.versions[0]}"
OF_A_NODE = "Node"  # in the place of a job's kind: it keeps the findings that are about no job

UsageKey = tuple[str, str]  # the object's namespace and name


class JobPhase(StrEnum):
    PENDING = "Pending"
    RUNNING = "Running"
    SUSPENDED = "Suspended"
    SCHEDULED = "Scheduled"
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"
    ENDED = "Ended"

    @property
    def is_over(self) -> bool:
        return self in (JobPhase.SUCCEEDED, JobPhase.FAILED, JobPhase.ENDED)


class JobReference(Model):
    kind: str
    """As in the pods' `gpuledger.io/job-kind` annotation."""
    name: str
    uid: str | None = None
    """Left out where the job is not one object, or where that object cannot be seen."""


class UsageSpec(Model):
    job: JobReference


class UsageStatus(Model):
    """A figure that is not known is left out."""

    phase: JobPhase = JobPhase.PENDING
    """Suspended is also queued by Kueue, or scaled to zero. Scheduled is between runs. Ended is deleted."""
    user: str | None = None
    team: str | None = None
    queue: str | None = None
    started_at: Moment | None = None
    """When its first pod started."""
    finished_at: Moment | None = None
    observed_at: Moment | None = None
    """The time of these figures."""

    held: float | None = None
    """What it holds now, in whole cards."""
    busy: float | None = None
    """What it kept busy in the last minute, in whole cards."""
    memory_bytes: int | None = None
    """The GPU memory that it uses now."""
    lacks_a_part: bool | None = None
    """True where held, busy and memoryBytes leave out a pod or a card."""
    idle_since: Moment | None = None
    """Since when all of its cards have been idle."""
    idle_seconds: int | None = None
    """The part of that time which was observed."""

    held_hours: float | None = None
    """GPU-hours so far."""
    busy_hours: float | None = None
    idle_hours: float | None = None
    unknown_hours: float | None = None
    """The held hours whose use is not known."""
    reserved_hours: float | None = None
    """The held hours of gang placeholders, which are neither busy nor idle."""
    lacks_hours: bool | None = None
    """True where a pod held cards for a time or a share that is not known, so that the hours are too few."""
    estimated: bool | None = None
    """True where a part of the hours is an estimate."""
    peak_held: float | None = None
    """The most that it held at one time, in whole cards."""
    peak_card_share: float | None = None
    """The most that it held of any one card."""
    peak_memory_bytes: int | None = None
    """The most that it was seen to use on any one card. It is looked at once in each round."""
    card_memory_bytes: int | None = None
    """The size of that card."""

    findings: tuple[OpenFinding, ...] = ()
    finding_rules: str | None = None
    """The rules of `findings` in one line, for kubectl's table."""
    cleared: tuple[ClearedRule, ...] | None = None
    """The rules whose findings cleared lately. If one comes back, its owner is told only once it has lasted."""
    notices: tuple[Notice, ...] = ()
    """Those that a destination has not taken yet."""
    undelivered: tuple[str, ...] | None = None
    """The ids of the last notices that a destination refused for good, or that there was no room for."""
    reclaim: Reclaim | None = None
    checkpoint: StoredCheckpoint = Checkpoint()
    """How far each counter has been counted. Only the controller reads it."""


class Usage(NamedTuple):
    namespace: str
    name: str
    job: JobReference
    status: UsageStatus = UsageStatus()

    @property
    def key(self) -> UsageKey:
        return self.namespace, self.name

    @property
    def job_key(self) -> tuple[str, str, str]:
        return self.namespace, self.job.kind, self.job.name

    def with_status(self, **changes: Any) -> "Usage":
        return self._replace(status=self.status.but(**changes))

    @classmethod
    def opened(cls, namespace: str, job: JobReference, now: float) -> "Usage":
        """A job's name can be any text, and is used again by its next run."""
        stem = re.sub("[^a-z0-9]+", "-", f"{job.kind} {job.name}".lower())[:54].strip("-") or "job"
        run = job.uid or f"{now:.3f}"
        digest = hashlib.sha256("\n".join((job.kind, job.name, run)).encode(errors="replace")).hexdigest()
        return cls(namespace, f"{stem}-{digest[:8]}", job)

    @classmethod
    def of(cls, obj: Json) -> "Usage":
        """Raises ValueError for an object that this release cannot read."""
        spec, status = UsageSpec.model_validate(mapping(obj, "spec")), mapping(obj, "status")
        place = text(obj, "metadata", "namespace"), text(obj, "metadata", "name")
        return cls(*place, spec.job, UsageStatus.model_validate(status))

    def as_json(self) -> Json:
        status = self.status.but(finding_rules=",".join(sorted({each.rule for each in self.status.findings})) or None)
        return {
            "apiVersion": API_VERSION,
            "kind": GPU_USAGE.name,
            "metadata": {"namespace": self.namespace, "name": self.name},
            "spec": {"job": self.job.model_dump(mode="json", by_alias=True, exclude_none=True)},
            "status": status.model_dump(mode="json", by_alias=True, exclude_none=True),
        }
