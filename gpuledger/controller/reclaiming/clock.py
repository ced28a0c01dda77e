"""For how long every card of a job has been measured idle. Pure.

The clock runs on the readers' own idle times, so it stands still with them, and needs no write while all goes well.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from gpuledger.controller.counting.marks import mark_key
from gpuledger.controller.reclaiming.state import IdleClock
from gpuledger.sources.figures import Use
from gpuledger.sources.snapshot import holding_of

LONGEST_GAP = 300.0  # of time that was not measured,
_PERIOD = 3600.0  # in this long
_FIRST_READINGS = 30.0  # a reader cannot tell the use of a holder's first seconds
_ROUNDING = 1e-4  # of a GPUUsage's hours
_LAG = 15.0  # a reader's figures are up to a round of its own behind


class IdleReading(NamedTuple):
    """Of a job against which there is no veto now."""

    now: float
    series: Mapping[str, float]  # the idle time of each
    busy_hours: float
    most: float  # the time since an exemption ran out, or another pod of the job ended


def idle_times(uses: Sequence[Use]) -> dict[str, float]:
    return {mark_key(*holding_of(use)): use.idle_for or 0.0 for use in uses}


def proven_idle(raw: Sequence[Use], whole: Sequence[Use], busy_hours: float) -> float:
    """The idle time of which the counters show that all was observed, and that no other series worked in it."""

    def proven(use: Use) -> float:
        if not use.held or use.unobserved_seconds is None or use.unobserved_seconds / use.held > _FIRST_READINGS:
            return 0.0
        return min(use.idle_for or 0.0, (use.held_seconds or 0.0) / use.held)

    has_other_work = busy_hours > sum(use.busy_seconds or 0 for use in whole) / 3600 + _ROUNDING
    return 0.0 if has_other_work else min(map(proven, raw), default=0.0)


def started(reading: IdleReading, seconds: float = 0.0) -> IdleClock:
    seconds = min(seconds, reading.most, *reading.series.values())
    return IdleClock(since=reading.now, seconds=seconds, series=dict(reading.series), busy_hours=reading.busy_hours)


def _longest_gap(wait: float) -> float:
    """The job may have worked in a gap, so one must never be most of the time that is asked for."""
    return min(LONGEST_GAP, wait / 2)


def paused(clock: IdleClock, now: float, wait: float) -> IdleClock | None:
    """None once the gap is too long."""
    if clock.doubted_since is None:
        return clock.but(doubted_since=now)
    return clock if clock.doubted + now - clock.doubted_since <= _longest_gap(wait) else None


def advanced(clock: IdleClock, reading: IdleReading, wait: float) -> tuple[IdleClock, float] | None:
    """The clock, and the idle time on it. None where it must start anew."""
    now, series = reading.now, reading.series
    if series.keys() != clock.series.keys() or reading.busy_hours > clock.busy_hours:
        return None
    if clock.doubted_since is not None:
        clock = clock.but(doubted=clock.doubted + max(now - clock.doubted_since, 0), doubted_since=None)
    elapsed = now - clock.since
    measured = min(elapsed - clock.doubted, *(idle - clock.series[key] for key, idle in series.items()))
    has_a_gap = clock.doubted > _longest_gap(wait) or elapsed - measured > max(_longest_gap(wait), _LAG)
    if has_a_gap or measured < -1:  # a stored time lacks its part of a second
        return None
    seconds = clock.seconds + max(measured, 0)
    if seconds > reading.most or elapsed >= _PERIOD:
        clock = started(reading, seconds)
    return clock, min(seconds, reading.most, *series.values())
