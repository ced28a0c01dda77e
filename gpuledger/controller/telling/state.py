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


class OpenFinding(Model):
    id: str
    """The same as in `gpuledger audit`."""
    rule: str
    severity: str
    evidence: str
    fix: str
    since: Moment


class Notice(Model):
    id: str
    kind: NoticeKind
    at: Moment
    text: str
    undo: str | None = None
    """The command that undoes what was done to the job."""
    event_reason: str | None = None
    """That of its Event on the job. Left out where it has none."""
    is_warning: bool = False
    taken_by: tuple[str, ...] = ()
    """The destinations that are done with it."""
