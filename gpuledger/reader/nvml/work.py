"""The work of a card without MIG since the last reading, from the best source that its driver has."""

from functools import partial

import pynvml

from gpuledger.reader.clock import Clock
from gpuledger.reader.nvml import calls
from gpuledger.reader.nvml.calls import attempt
from gpuledger.reader.nvml.card_time import SECOND, Ring, TimerEstimate, Window
from gpuledger.reader.nvml.reading import STEPPED, Card, Engines, Origin, ProcessSample
from gpuledger.reader.nvml.samples import is_sound


def _sound_samples(handle: object, cursor: int) -> list[ProcessSample]:
    return [each for each in attempt({}, "", calls.process_samples, handle, cursor) or () if is_sound(each, cursor)]


def _stamps_after(handle: object, cursor: int) -> list[int]:
    return [each.stamp for each in _sound_samples(handle, cursor)]


def _percent_after(handle: object, cursor: int) -> int:
    return sum(each.percent for each in _sound_samples(handle, cursor))


def _read_samples(card: Card, handle: object, cursor: int) -> None:
    card.cursor = cursor
    card.samples, card.process_engines = attempt(card.gaps, "samples", calls.process_work, handle, cursor) or (None, {})


def _engine(name: str, handle: object) -> float | None:
    call = getattr(pynvml, f"nvmlDeviceGet{name}Utilization", None)  # an older binding lacks the later engines
    found = call and attempt({}, "", call, handle)
    return found[0] / 100 if found and found[0] <= 100 else None


class WorkMeter:
    def __init__(self, clock: Clock) -> None:
        self._clock, self._ring = clock, Ring()
        self._timer = TimerEstimate(clock.wall() - clock.monotonic())
        self._read_at: float | None = None

    def read(self, card: Card, handle: object) -> None:
        points, now = attempt({}, "", calls.card_samples, handle, 0), self._clock.monotonic()
        seconds, self._read_at = 0.0 if self._read_at is None else now - self._read_at, now
        if window := self._ring.advance(points or (), seconds):
            card.busy, card.ticks, card.origin = window.busy, len(window.points), Origin.RING
            if window.is_mixed:
                card.gaps["samples"] = STEPPED
            else:
                _read_samples(card, handle, window.cursor)
        else:
            self._read_without_ring(card, handle, now, seconds, ring_answers=points is not None)
        card.newest = self._ring.newest
        # After the samples, so that a sampled PID which the list lacks has ended and is not about to start.
        card.processes = calls.processes(card.gaps, handle)
        self._read_other_work(card, handle, window)

    def _read_without_ring(self, card: Card, handle: object, now: float, seconds: float, ring_answers: bool) -> None:
        rates = attempt(card.gaps, "busy", pynvml.nvmlDeviceGetUtilizationRates, handle)
        snapshot = card.busy = rates.gpu / 100 if rates else None
        if ring_answers and self._ring.newest is not None:
            _read_samples(card, handle, self._ring.newest)
            if not self._ring.is_overdue(seconds):
                return
            if not any(is_sound(each, card.cursor) for each in card.samples or ()):
                if snapshot == 0:
                    card.origin = Origin.RING  # it stops while the card is idle
                elif snapshot is not None:
                    card.busy, card.gaps["busy"] = None, "its samples have stopped while it is busy"
                return
        cursor = self._timer.cursor(partial(_stamps_after, handle), now, seconds, bool(snapshot))
        if not seconds:  # the first reading covers no time, and only shows whether the call is supported
            cursor = int(self._clock.wall() * SECOND)
        _read_samples(card, handle, cursor or 0)
        if cursor is None:
            card.samples, card.process_engines = card.samples and [], {}
        if snapshot == 0:
            self._timer.check_for_stop(partial(_percent_after, handle), now)
        if self._timer.ring_stops:
            return
        means = {each.pid: each.percent for each in card.samples or () if is_sound(each, card.cursor)}
        if means or (snapshot == 0 and card.samples is not None and self._timer.has_seen_work):
            # Each mean is rounded down by up to a point. Within that, the snapshot is the best guess.
            least, most = sum(means.values()) / 100, (sum(means.values()) + len(means)) / 100
            card.busy, card.origin = min(max(snapshot or 0, least), most, 1.0), Origin.PROCESSES
            card.gaps.pop("busy", None)

    def _read_other_work(self, card: Card, handle: object, window: Window | None) -> None:
        """What else could show that a process with no sample is at work."""
        sampled = {each.pid for each in card.samples or ()}
        has_silent = any(each.pid not in sampled for each in card.processes or ())
        rest = [_engine(name, handle) or 0.0 for name in ("Jpg", "Ofa") if has_silent]
        card.engines = Engines(_engine("Encoder", handle), _engine("Decoder", handle), max(rest, default=0.0))
        if has_silent and window and window.busy and card.samples is not None:
            glimpsed = _sound_samples(handle, window.clearest_cursor)
            card.samples += [ProcessSample(pid, stamp, 0) for pid, stamp, _ in glimpsed if pid not in sampled]
