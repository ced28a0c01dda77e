"""The stretches in which dcgm-exporter saw no sign of use by a holder. Pure: the store is passed in."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from gpuledger.sources.dcgm.fields import BUSY_FIELDS, VIDEO_FIELDS, Field, Spelling
from gpuledger.sources.dcgm.kube_state import at_least
from gpuledger.sources.dcgm.labels import UUID_LABELS, Exporters, device_of
from gpuledger.sources.figures import Labels, Use
from gpuledger.sources.period import Period
from gpuledger.sources.promql import QueryStore, Series, matchers
from gpuledger.sources.sweeps import SweepWindow, on_steps, sweep
from gpuledger.units import DAY

_AT_ONCE = 4
_STEPS = (15, 30, 60, 120, 300, 600, 900)
_MOST_POINTS = 400_000  # of one field
_LONGEST_QUERY = 2 * DAY
_AT_REST = 0.0005  # less than one request of 20 ms between two collections
_LATE_SCRAPE = 330  # seconds between two samples that are no gap
LONGEST_GAP = 900  # a shorter one is not counted, and a longer one ends a rest


class Seat(NamedTuple):
    """A container on a card, or on its instances of one profile."""

    card: str
    profile: str
    namespace: str
    pod: str
    container: str


def seat_of(use: Use) -> Seat:
    return Seat(use["gpu_uuid"], use["mig_profile"], use["namespace"], use["pod"], use["container"])


class Rest(NamedTuple):
    start: float
    end: float
    seconds: float  # that were seen
    memory: float | None
    follows_use: bool  # or else time in which nothing was seen


_Peaks = dict[Seat, dict[float, float]]  # by the end of each step


def rest_step(idle_for: float, cards: int, period: Period) -> int:
    """A sixtieth of the time that matters, or for many cards and days up to a quarter of it."""
    wanted = max(idle_for / 60, cards * period.seconds / _MOST_POINTS)
    allowed = [step for step in _STEPS if step <= idle_for / 4] or [_STEPS[0]]
    return next((step for step in allowed if step >= wanted), allowed[-1])


class RestReader:
    def __init__(self, store: QueryStore, period: Period, step: int) -> None:
        self._store, self._period, self._step = store, period, step
        self._exporters = Exporters("")  # to take an exporter for a holder does no harm, as nobody asks about it
        self._uuid_labels: set[str] = set()  # that the series have turned out to have

    def _answer(self, spelling: Spelling, label: str, cards: Collection[str]) -> list[Series]:
        steps = on_steps(Period(self._period.start + 1, self._period.end + self._step - 1), self._step)
        query = f"max_over_time({spelling.name}{matchers({}, at_least(label, cards))}[{self._step}s])"
        return list(sweep(self._store, query, SweepWindow(steps), self._step, _LONGEST_QUERY))

    def _seat(self, field: Field, labels: Labels) -> Seat | None:
        device, holder = device_of(labels), self._exporters.holder_of(labels)
        is_real = device and not (device.instance and field is Field.UTILIZATION)
        return Seat(device.card, device.profile, *holder[:3]) if device and holder and is_real else None

    def _peaks(self, fields: Sequence[Field], seats: Collection[Seat]) -> _Peaks:
        """What is no reading is a high value, and so is taken for the work that it may hide."""
        peaks: _Peaks = defaultdict(dict)
        cards, labels_used = {seat.card for seat in seats}, sorted(self._uuid_labels or UUID_LABELS)
        asked = [(field, each, label) for field in fields for each in field.spellings for label in labels_used if seats]
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            answers = pool.map(lambda each: self._answer(each[1], each[2], cards), asked)
            for (field, spelling, label), answer in zip(asked, answers, strict=True):
                for labels, points in answer:
                    self._uuid_labels.add(label)
                    if (seat := self._seat(field, labels)) and seat in seats:
                        for moment, value in points:
                            end = min(moment, self._period.end)
                            peaks[seat][end] = max(value * spelling.scale, peaks[seat].get(end, 0.0))
        return peaks

    def rests(self, seats: Collection[Seat], least: float) -> dict[Seat, list[Rest]]:
        """Those of at least so many seconds, and any that lasts to a seat's last sample."""
        busy = self._peaks(BUSY_FIELDS, seats)
        resting = {seat for seat, peaks in busy.items() if self._rests(peaks, {}, {}, least)}
        video, memory = self._peaks(VIDEO_FIELDS, resting), self._peaks([Field.MEMORY_USED], resting)
        return {seat: self._rests(busy[seat], video[seat], memory[seat], least) for seat in resting}

    def _rests(
        self, busy: Mapping[float, float], video: Mapping[float, float], memory: Mapping[float, float], least: float
    ) -> list[Rest]:
        steps = ((at, max(busy[at], video.get(at, 0)) < _AT_REST, memory.get(at)) for at in sorted(busy))
        last = max(busy)
        return [each for each in rests_in(steps, self._step) if each.seconds >= least or each.end == last]


def rests_in(steps: Iterable[tuple[float, bool, float | None]], step: int) -> Iterator[Rest]:
    """Each step is its end, whether no engine worked in it, and the most memory. A change in that is use too."""
    rest, before, held = None, None, None
    for moment, is_still, memory in steps:
        gap = LONGEST_GAP + step + 1 if before is None else moment - before
        follows = gap <= LONGEST_GAP + step
        has_changed = follows and None not in (memory, held) and memory != held
        if rest and (not is_still or has_changed or not follows):
            yield rest
            rest = None
        seen = gap if gap <= max(step, _LATE_SCRAPE) else 0.0
        held = held if memory is None else memory
        if rest:
            rest = Rest(rest.start, moment, rest.seconds + seen, held, rest.follows_use)
        elif is_still:
            seen = 0.0 if has_changed else min(seen, step)
            rest = Rest(moment - seen, moment, seen, held, follows)
        before = moment
    if rest:
        yield rest
