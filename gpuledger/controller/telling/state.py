"""What a GPUUsage keeps of findings and notices. Pure."""

from enum import StrEnum

from gpuledger.controller.model import Model, Moment


class NoticeKind(StrEnum):
    OPENED = "opened"
    CLEARED = "cleared"
    RECLAIM_DRY_RUN = "reclaim-dry-run"  # what would have been done
    RECLAIM_WARNING = "reclaim-warning"
    RECLAIM_CANCELLED = "reclaim-cancelled"  # after a warning
    RECLAIM_SKIPPED = "reclaim-skipped"  # it is only reported, or could not be stopped
    RECLAIMED = "reclaimed"


class ClearedBy(StrEnum):
    NOT_FOUND = "not-found"
    EXEMPTED = "exempted"
    JOB_ENDED = "job-ended"
    POD_ENDED = "pod-ended"
    NODE_LEFT = "node-left"
    RULE_OFF = "rule-off"


class OpenFinding(Model):
    id: str
    """The same as in `gpuledger audit`."""
    rule: str
    severity: str
    evidence: str
    fix: str
    since: Moment
    count: int | None = None
    """Where the job has many findings of the rule, how many this stands for. Its other fields are of one of them."""
    node: str | None = None
    gpu_uuid: str | None = None
    pod: str | None = None
    pod_uid: str | None = None
    """Left out for a pod that has ended, or that asks for no GPU."""
    container: str | None = None
    user: str | None = None
    team: str | None = None
    idle_seconds: int | None = None
    source: str | None = None
    told_as: str | None = None
    """Its severity when its owner was told. Left out until then."""
    absent_since: Moment | None = None
    """Since when it has been looked for and not found. It clears if that lasts."""
    despite: tuple[str, ...] | None = None
    """The problems of its node that have never hidden it, and so do not keep it from clearing."""


class ClearedRule(Model):
    rule: str
    at: Moment
    times: int


class Notice(Model):
    id: str
    kind: NoticeKind
    at: Moment
    text: str
    finding: OpenFinding | None = None
    cleared_by: ClearedBy | None = None
    undo: str | None = None
    """The command that undoes what was done to the job."""
    event_reason: str | None = None
    """That of its Event on the job. Left out where it has none."""
    is_warning: bool = False
    taken_by: tuple[str, ...] = ()
    """The destinations that are done with it, each by a mark that says nothing of its address."""
