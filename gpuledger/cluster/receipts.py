"""A GPUUsage as its readers see it. A field that is missing or of the wrong type is not known. Pure."""

from typing import NamedTuple

from gpuledger.cluster.pods import JobKey
from gpuledger.workloads.objects import Json, mapping, mappings, text, timestamp

_OF_A_NODE = "Node"  # it keeps the findings that are about no job
_FINAL_PHASES = ("Succeeded", "Failed", "Ended")
_ROUNDING = 2.5e-4  # what can be left of four figures that were each rounded to four digits
_AMOUNTS = {
    "held": "held",
    "busy": "busy",
    "memory": "memoryBytes",
    "idle_seconds": "idleSeconds",
    "held_hours": "heldHours",
    "busy_hours": "busyHours",
    "idle_hours": "idleHours",
    "unknown_hours": "unknownHours",
    "reserved_hours": "reservedHours",
    "peak_held": "peakHeld",
    "peak_card_share": "peakCardShare",
    "peak_memory": "peakMemoryBytes",
    "card_memory": "cardMemoryBytes",
}


class NotedFinding(NamedTuple):
    id: str
    rule: str
    severity: str
    evidence: str
    fix: str
    pod: str
    container: str
    times: int  # of the findings of its rule that it stands for
    since: float | None
    absent_since: float | None  # it clears if that lasts


class Receipt(NamedTuple):
    name: str  # the GPUUsage's own
    job: JobKey
    uid: str  # the job's, where it is one object
    phase: str
    user: str
    queue: str
    started: float | None
    finished: float | None
    observed: float | None
    lacks_a_part: bool
    lacks_hours: bool
    is_estimated: bool
    findings: tuple[NotedFinding, ...]
    held: float | None
    busy: float | None
    memory: float | None
    idle_seconds: float | None
    held_hours: float | None
    busy_hours: float | None
    idle_hours: float | None
    unknown_hours: float | None
    reserved_hours: float | None
    peak_held: float | None
    peak_card_share: float | None
    peak_memory: float | None
    card_memory: float | None

    @property
    def is_over(self) -> bool:
        return self.phase in _FINAL_PHASES

    @property
    def is_between_runs(self) -> bool:
        """A CronJob has one GPUUsage for all of its runs."""
        return self.phase == "Scheduled"

    @property
    def counted_to(self) -> float:
        return self.finished or self.observed or 0.0

    @property
    def duration(self) -> float | None:
        return max(self.counted_to - self.started, 0) if self.started and self.counted_to else None

    @property
    def usable_hours(self) -> float:
        """Placeholders hold cards, and cannot use them."""
        return _rest(self.held_hours or 0, self.reserved_hours or 0)

    @property
    def known_hours(self) -> float:
        """The held hours whose use is known."""
        if self.busy_hours is None or self.unknown_hours is None:
            return 0.0
        return _rest(self.usable_hours, self.unknown_hours)

    @property
    def work_hours(self) -> float:
        """As in the audit's low-use: time that is not idle has video work in it, and busy time has bursts."""
        not_idle = 0.0 if self.idle_hours is None else _rest(self.known_hours, self.idle_hours)
        return max(not_idle, self.busy_hours or 0)

    @property
    def busy_ratio(self) -> float | None:
        """On a time-sliced card it can be more than 1."""
        return (self.busy_hours or 0) / known if (known := self.known_hours) else None

    @property
    def unknown_ratio(self) -> float | None:
        return max(1 - self.known_hours / usable, 0.0) if (usable := self.usable_hours) else None


def _rest(hours: float, less: float) -> float:
    return 0.0 if less and hours - less < _ROUNDING else hours - less


def _amount(value: object) -> float | None:
    return value if isinstance(value, int | float) and not isinstance(value, bool) and value >= 0 else None


def _finding(found: Json) -> NotedFinding:
    words = {key: text(found, key) for key in ("id", "rule", "severity", "evidence", "fix", "pod", "container")}
    since, absent_since = timestamp(found, "since"), timestamp(found, "absentSince")
    return NotedFinding(**words, times=int(_amount(found.get("count")) or 1), since=since, absent_since=absent_since)


def receipt_of(usage: Json) -> Receipt | None:
    """None for a GPUUsage that is about no job."""
    job, status = mapping(usage, "spec", "job"), mapping(usage, "status")
    kind, name = text(job, "kind"), text(job, "name")
    if not name or kind == _OF_A_NODE:
        return None
    return Receipt(
        name=text(usage, "metadata", "name"),
        job=(text(usage, "metadata", "namespace"), kind, name),
        uid=text(job, "uid"),
        phase=text(status, "phase"),
        user=text(status, "user"),
        queue=text(status, "queue"),
        started=timestamp(status, "startedAt"),
        finished=timestamp(status, "finishedAt"),
        observed=timestamp(status, "observedAt"),
        lacks_a_part=status.get("lacksAPart") is True,
        lacks_hours=status.get("lacksHours") is True,
        is_estimated=status.get("estimated") is True,
        findings=tuple(map(_finding, mappings(status, "findings"))),
        **{field: _amount(status.get(key)) for field, key in _AMOUNTS.items()},
    )
