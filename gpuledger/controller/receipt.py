"""A GPUUsage's figures after a round, and when it is no longer needed. Pure."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from gpuledger.cluster import job_status
from gpuledger.controller.counting.jobs import hours_of
from gpuledger.controller.counting.marks import Checkpoint
from gpuledger.controller.usage import OF_A_NODE, JobPhase, Usage, UsageStatus
from gpuledger.sources.figures import CardUse, Use
from gpuledger.units import HOUR
from gpuledger.views.jobs import JobRow

_PHASES = {
    job_status.PENDING: JobPhase.PENDING,
    job_status.RUNNING: JobPhase.RUNNING,
    job_status.QUEUING: JobPhase.SUSPENDED,
    job_status.SCHEDULED: JobPhase.SCHEDULED,
    job_status.SUCCEEDED: JobPhase.SUCCEEDED,
    job_status.FAILED: JobPhase.FAILED,
}
_OF_THE_PRESENT = ("held", "busy", "memory_bytes", "lacks_a_part")
_Fields = dict[str, Any]


def _rounded(value: float | None, digits: int) -> float | None:
    return None if value is None else round(value, digits)


def _phase(row: JobRow | None, before: UsageStatus) -> JobPhase:
    if row is None or not (row.described or row.pods or row.placeholders or row.uses):
        return before.phase if before.phase.is_over else JobPhase.ENDED
    if not row.described and not row.pods and before.phase.is_over and all(use.is_holder for use in row.uses):
        return before.phase  # a series can outlast its pod
    is_scaled_down = row.described and not any(role.replicas for role in row.described.job.roles)
    return JobPhase.SUSPENDED if is_scaled_down and row.status == job_status.PENDING else _PHASES[row.status]


def _times(row: JobRow | None, before: UsageStatus, now: float) -> _Fields:
    phase, finished = _phase(row, before), None
    starts = [pod.started for pod in (*row.pods, *row.placeholders)] if row else []
    if phase.is_over:
        finished = (row and row.finished) or before.finished_at
        finished = finished or (before.observed_at if before.phase is JobPhase.RUNNING else None) or now
    started = min(filter(None, (before.started_at, *starts)), default=None)
    return {"phase": phase, "started_at": started, "finished_at": finished}


def _owner(row: JobRow | None, uses: Sequence[Use], before: UsageStatus) -> _Fields:
    """A reader's queue is the one that the hours are booked to."""

    def of_series(label: str) -> str:
        return next(filter(None, (use[label] for use in uses)), "")

    teams = (pod.identity.team for pod in row.pods) if row else ()
    wished = row.queue if row and not (before.queue and before.started_at) else ""
    return {
        "user": (row and row.user) or of_series("user") or before.user,
        "team": next(filter(None, teams), "") or of_series("team") or before.team,
        "queue": of_series("queue") or wished or before.queue,
    }


def _present(row: JobRow | None) -> _Fields:
    if row is None or not row.is_on_cards:
        return dict(zip(_OF_THE_PRESENT, (0.0, 0.0, 0, None), strict=True))
    figures = row.figures
    memory = None if figures.memory is None else round(figures.memory)
    values = _rounded(figures.held, 3), _rounded(figures.busy, 2), memory, figures.is_partial or None
    return dict(zip(_OF_THE_PRESENT, values, strict=True))


def _idle(row: JobRow | None, uses: Sequence[Use], before: UsageStatus, now: float, least: float) -> _Fields:
    working = (use for use in uses if not use.is_placeholder and (use.is_holder or use.busy))
    times = [use.idle_for for use in working]
    if row is None or row.unseen or not times or None in times or (idle := min(each or 0.0 for each in times)) < least:
        return {"idle_since": None, "idle_seconds": None}
    # Idle time stands still while nothing is observed. Its start stays where it was.
    goes_on = before.idle_since and idle >= (before.idle_seconds or 0) and now - idle >= before.idle_since - 1
    is_same_spell = goes_on and now - idle <= (before.observed_at or 0)
    return {"idle_since": before.idle_since if is_same_spell else int(now - idle), "idle_seconds": round(idle)}


def _hours(checkpoint: Checkpoint, is_missed: bool) -> _Fields:
    """`is_missed`: it ran, and its pods were gone before the controller saw one."""
    seconds, reserved, is_estimated, lacks_hours = hours_of(checkpoint)
    lacks_hours |= is_missed and not seconds.held
    has_nothing = not seconds.held and not lacks_hours
    is_use_known = has_nothing or seconds.busy > 0 or seconds.held - seconds.unknown > 1e-3

    def hours(amount: float, *, is_known: bool) -> float | None:
        return round(amount / HOUR, 4) if is_known else None

    return {
        "held_hours": hours(seconds.held, is_known=has_nothing or seconds.held > 0),
        "unknown_hours": hours(seconds.unknown, is_known=has_nothing or seconds.held > 0),
        "busy_hours": hours(seconds.busy, is_known=is_use_known),
        "idle_hours": hours(seconds.idle, is_known=is_use_known),
        "reserved_hours": hours(reserved, is_known=reserved > 0),
        "lacks_hours": lacks_hours or None,
        "estimated": is_estimated or None,
    }


def _peaks(uses: Sequence[Use], cards: Mapping[tuple[str, str], CardUse], before: UsageStatus) -> _Fields:
    by_card = defaultdict(list)
    for use in uses:
        if not use.is_placeholder:
            by_card[use.card].append(use)
    shares = [sum(use.held or 0 for use in own) for own in by_card.values()]
    peaks: _Fields = {
        "peak_held": max(before.peak_held or 0, round(sum(shares), 3)) or None,
        "peak_card_share": round(max([before.peak_card_share or 0, *(min(each, 1.0) for each in shares)]), 3) or None,
    }
    most = before.peak_memory_bytes
    for card, own in by_card.items():
        known = [use.memory for use in own if use.memory is not None]
        if known and (most is None or sum(known) > most):
            most, size = round(sum(known)), cards[card].memory_total if card in cards else None
            peaks |= {"peak_memory_bytes": most, "card_memory_bytes": size and round(size)}
    return peaks


def figures_after(
    before: UsageStatus,
    row: JobRow | None,
    uses: Sequence[Use],
    checkpoint: Checkpoint,
    cards: Mapping[tuple[str, str], CardUse],
    now: float,
    least_idle: float,
) -> _Fields:
    """The fields of the status that change. A pause shorter than `least_idle` is not shown as idle time."""
    is_missed = bool(row and row.described and row.started and row.finished and not checkpoint.settled_to)
    fields = {
        **_times(row, before, now),
        **_owner(row, uses, before),
        **_present(row),
        **_idle(row, uses, before, now, least_idle),
        **_hours(checkpoint, (is_missed and not checkpoint.pods) or bool(before.lacks_hours and not row)),
        **_peaks(uses, cards, before),
        "checkpoint": checkpoint,
    }
    changes = {name: value for name, value in fields.items() if value != getattr(before, name)}
    return changes | {"observed_at": now} if changes else {}


def has_expired(usage: Usage, now: float, keep_for: float) -> bool:
    status = usage.status
    # The cap on reclaiming is counted from these.
    was_just_stopped = status.reclaim and status.reclaim.acted_at and now - status.reclaim.acted_at < HOUR
    if status.findings or status.notices or was_just_stopped:
        return False
    if usage.job.kind == OF_A_NODE:
        return not status.cleared
    return status.finished_at is not None and now - status.finished_at > keep_for
