"""What a GPUUsage keeps of reclaiming. Pure."""

from enum import StrEnum

from gpuledger.controller.model import Model, Moment


class ReclaimStage(StrEnum):
    WATCHED = "Watched"
    WARNED = "Warned"
    STOPPING = "Stopping"
    STOPPED = "Stopped"
    RESUMED = "Resumed"
    LEFT_ALONE = "LeftAlone"


class IdleClock(Model):
    since: Moment
    seconds: float
    """The idle time that had been counted at `since`."""
    series: dict[str, float]
    """The idle time of each container on each card, then."""
    busy_hours: float
    doubted: float = 0.0
    """Seconds after `since` in which the figures could not be relied on."""
    doubted_since: Moment | None = None


class StopWarning(Model):
    at: Moment
    stop_at: Moment
    """The job is not stopped before this."""
    delivered_at: Moment | None = None
    is_lost: bool | None = None
    """True where a destination has refused it for good."""


class StoppedObject(Model):
    kind: str
    name: str
    uid: str
    generation: int
    """Before the stop."""
    at: Moment
    reason: str
    undo: str
    """The command that undoes the stop."""


class HaltMark(Model):
    at: Moment
    busy_hours: float
    is_over: bool = False


class Reclaim(Model):
    stage: ReclaimStage = ReclaimStage.WATCHED
    """A Resumed job is Watched again once it has worked. LeftAlone is for good."""
    veto: str | None = None
    """Why its present time does not count as idle."""
    clock: IdleClock | None = None
    starts_at_zero: bool | None = None
    """True where the idle time that a reader has counted so far may not be credited."""
    warning: StopWarning | None = None
    stop: StoppedObject | None = None
    acted_at: Moment | None = None
    """When the job was last stopped."""
    said: tuple[str, ...] = ()
    """The ids of what is said only once."""
    halt: HaltMark | None = None
    """It is among the jobs that turned idle at once, which halted reclaiming."""
