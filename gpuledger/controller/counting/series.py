"""The rise of one container's counters on one card, and its figures as if its reader had never restarted."""

from dataclasses import replace
from typing import NamedTuple

from gpuledger.controller.counting.marks import NOTHING, Seconds, SeriesMark
from gpuledger.sources.figures import Use
from gpuledger.sources.snapshot import ReaderLife

_SAME_START = 0.5  # a store may round what a reader says
_ROUNDING = 0.01
_LATE = 90.0  # a store can answer from a replica whose last scrape is this much older
_LINGERS = 600.0  # and give an ended reader's last scrape for this long
_FORGOTTEN = 300.0  # a reader drops a series that has ended, and starts it from 0 if it returns
_LONGEST_GAP = 900.0  # over which idle time goes on. Work may have been done in it
_FIRST_READINGS = 30.0  # a new reader's idle time begins a little after its held time


class SeriesStep(NamedTuple):
    mark: SeriesMark | None
    rise: Seconds
    whole: Use


def counters_of(use: Use) -> Seconds:
    return Seconds(
        use.held_seconds or 0.0, use.busy_seconds or 0.0, use.idle_seconds or 0.0, use.unobserved_seconds or 0.0
    )


def _held_for(use: Use) -> float:
    return (use.held_seconds or 0) / use.held if use.held else 0.0


def _is_lower(own: Seconds, mark: SeriesMark) -> bool:
    return own.held < mark.own.held - _ROUNDING or own.busy < mark.own.busy - _ROUNDING


def _began_anew(use: Use, mark: SeriesMark, life: ReaderLife | None, now: float) -> bool | None:
    """None for a sample that is older than the mark."""
    is_lower, since = _is_lower(counters_of(use), mark), now - mark.seen
    if life is None or mark.life is None:
        # Only the fall shows that a sidecar has restarted. A late sample falls too, but not as far.
        has_fallen_far = mark.own.held - (use.held_seconds or 0) > _LATE * (use.held or 1)
        return (has_fallen_far or _held_for(use) <= since + _FIRST_READINGS or None) if is_lower else False
    if abs(life.started - mark.life) >= _SAME_START:
        # After that long, it is a node whose clock was set back.
        return life.started > mark.life or since > _LINGERS or None
    return (since > _FORGOTTEN or None) if is_lower else False


def _is_of_an_earlier_life(use: Use, life: ReaderLife | None) -> bool:
    """Just after a restart, a store has the new reader's start beside the old one's counters."""
    return life is not None and max(_held_for(use), use.held_seconds or 0, use.busy_seconds or 0) > life.age + _LATE


def _shows_use(use: Use) -> bool:
    """In this life. A change in its memory, or work that may be its own, only sets the idle time back."""
    if use.busy_seconds or use.last_used is not None:
        return True
    observed = _held_for(use) - (use.unobserved_seconds or 0) / (use.held or 1)
    return use.idle_for is not None and use.idle_for < observed - _FIRST_READINGS


def _restarted(use: Use, mark: SeriesMark, now: float) -> SeriesMark:
    has_moved = None not in (use.memory, mark.memory) and use.memory != mark.memory
    goes_on = now - mark.seen - _held_for(use) <= _LONGEST_GAP and not has_moved
    idle_before = (mark.idle_before + mark.idle_for) * goes_on
    return SeriesMark(None, now, NOTHING, mark.before.plus(mark.own), 0.0, idle_before)


def _first_mark(use: Use, with_its_past: Use | None, now: float) -> SeriesMark:
    if with_its_past is None:
        return SeriesMark(None, now, NOTHING)
    before = counters_of(with_its_past).plus(counters_of(use), -1)
    return SeriesMark(None, now, NOTHING, before, 0.0, (with_its_past.idle_for or 0) - (use.idle_for or 0))


def _whole(use: Use, mark: SeriesMark) -> Use:
    if mark.before == NOTHING and not mark.idle_before:
        return use
    whole = replace(use, idle_for=None if use.idle_for is None else use.idle_for + mark.idle_before)
    if use.held_seconds is not None:
        whole.held_seconds, busy, idle, whole.unobserved_seconds = mark.own.plus(mark.before)
        whole.busy_seconds = None if use.busy_seconds is None and not busy else busy
        whole.idle_seconds = None if use.idle_seconds is None and not idle else idle
    return whole


def series_step(
    use: Use, mark: SeriesMark | None, life: ReaderLife | None, now: float, with_its_past: Use | None = None
) -> SeriesStep:
    """`with_its_past` has what a store kept of earlier readers, for a series that has no mark yet."""
    has_no_counters = use.held_seconds is None and use.busy_seconds is None
    if has_no_counters or _is_of_an_earlier_life(use, life):
        return SeriesStep(mark, NOTHING, use)
    inherited = NOTHING
    if mark is None:
        mark = _first_mark(use, with_its_past, now)
        inherited = mark.before
    elif (began_anew := _began_anew(use, mark, life, now)) is None:
        return SeriesStep(mark, NOTHING, use)
    elif began_anew:
        mark = _restarted(use, mark, now)
    own = Seconds(*map(max, counters_of(use), mark.own))
    idle_for = mark.idle_for if use.idle_for is None else use.idle_for
    idle_before = 0.0 if idle_for < mark.idle_for or _shows_use(use) else mark.idle_before
    memory = mark.memory if use.memory is None else use.memory
    moved = SeriesMark(life and life.started, now, own, mark.before, idle_for, idle_before, memory)
    return SeriesStep(moved, own.plus(mark.own, -1).plus(inherited), _whole(use, moved))
