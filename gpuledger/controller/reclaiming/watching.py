"""A job's state after one more round of looking at it: its clock, and whether its warning still stands. Pure."""

from typing import NamedTuple

from gpuledger.controller.counting.pods import ended_at
from gpuledger.controller.look import JobLook, Look
from gpuledger.controller.reclaiming import clock, messages
from gpuledger.controller.reclaiming.exempt import places_of, protected_until
from gpuledger.controller.reclaiming.state import Reclaim, ReclaimStage, StopWarning
from gpuledger.controller.reclaiming.vetoes import DOUBTS, IdleJudge, Veto
from gpuledger.controller.telling.notices import Delivery, delivery_of, notice_id
from gpuledger.controller.telling.state import NoticeKind
from gpuledger.controller.usage import Usage
from gpuledger.views.jobs import JobRow

_WARNS_AGAIN_AFTER = 86400.0  # a warning that a destination refused
_LEAVE_NO_TRACE = (Veto.ESTIMATED, Veto.READER_PROBLEM)  # in the counters, which would later pass for proof


class Watch(NamedTuple):
    state: Reclaim
    veto: Veto | None = None
    idle: float = 0.0
    ends_warning: str = ""  # why, if it does


def _vetoed(state: Reclaim, veto: Veto, now: float, wait: float) -> Watch:
    running = clock.paused(state.clock, now, wait) if state.clock and veto in DOUBTS else None
    at_zero = state.starts_at_zero or veto not in DOUBTS or veto in _LEAVE_NO_TRACE or None
    if (state.veto, state.clock, state.starts_at_zero) != (veto, running, at_zero):
        state = state.but(veto=veto.value, clock=running, starts_at_zero=at_zero)
    return Watch(state, veto, ends_warning="" if running else messages.why_withdrawn(veto))


def watched(
    state: Reclaim, usage: Usage, job: JobLook, row: JobRow, look: Look, judge: IdleJudge, wait: float
) -> Watch:
    now, exempt_to = look.moment, protected_until(places_of(row, look.snapshot.annotations))
    if veto := (Veto.EXEMPT if exempt_to > now else judge.veto(row, job.uses, wait)):
        return _vetoed(state, veto, now, wait)
    ends = (ended_at(pod) or 0.0 for pod in row.pods if pod.devices != 0)
    most = max(now - max([exempt_to, *ends]), 0.0)
    reading = clock.IdleReading(now, clock.idle_times(job.uses), usage.status.busy_hours or 0.0, most)
    if went_on := state.clock and clock.advanced(state.clock, reading, wait):
        running, idle = went_on
    else:
        proven = 0.0 if state.starts_at_zero else clock.proven_idle(row.uses, job.uses, reading.busy_hours)
        running = clock.started(reading, proven)
        idle = running.seconds
    if running is not state.clock or state.veto:
        state = state.but(veto=None, clock=running, starts_at_zero=True)
    # Video work leaves no busy time. After it, the idle time is too short to reach back to the warning.
    stands = went_on and state.warning and idle >= wait and min(reading.series.values()) >= now - state.warning.at
    return Watch(state, None, idle, "" if stands else messages.NOT_IDLE)


def unwarned(state: Reclaim) -> Reclaim:
    return state.but(stage=ReclaimStage.WATCHED, warning=None)


def with_delivery(warning: StopWarning, usage: Usage, now: float, grace: float) -> StopWarning | None:
    """The grace begins when the warning has been delivered. None where it is time to warn again."""
    if warning.is_lost:
        return warning if now - warning.at < _WARNS_AGAIN_AFTER else None
    if warning.delivered_at is not None:
        return warning
    delivery = delivery_of(usage, notice_id(usage, NoticeKind.RECLAIM_WARNING, warning.at))
    if delivery is Delivery.DELIVERED:
        return warning.but(delivered_at=now, stop_at=max(warning.stop_at, int(now + grace) + 1))
    return warning.but(is_lost=True) if delivery is Delivery.GIVEN_UP else warning
