"""Each device's spells in each hour. Pure: the store is passed in.

An hour in which each of a device's series has every scrape is one spell, and needs only its mean. Any other is read
raw. So a quiet week costs a value an hour, and a change of holder is still placed to the scrape.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from gpuledger.ledger.asking import hour_before
from gpuledger.ledger.dcgm.places import NodeName
from gpuledger.ledger.dcgm.spells import Scrapes, Spell, reach_of
from gpuledger.ledger.dcgm.tracks import MEAN, ListedCard, Stored, Track, Tracks
from gpuledger.ledger.spans import Span, outside, united
from gpuledger.sources.dcgm.fields import BUSY_FIELDS, SIGNS_OF_A_DEVICE, Field
from gpuledger.sources.dcgm.labels import Device, ExporterId, model_of
from gpuledger.units import HOUR

_USUAL_SIGNS = (*BUSY_FIELDS, Field.MEMORY_USED)
_RANKS = {each: rank for rank, each in enumerate(SIGNS_OF_A_DEVICE)}
_USUAL_INTERVAL = 30.0  # for an exporter with one scrape
_NOT_PLACED = NodeName("", False)
_JITTER = 0.05  # of a scrape in an hour

Counts = dict[Track, float]  # the samples in an hour of one device's series, from one exporter and under one name


@dataclass(slots=True)
class CardHour:
    card: ListedCard
    hour: int
    tracks: list[Track] = field(default_factory=list)
    streams: dict[Device, dict[tuple[ExporterId, str], Counts]] = field(default_factory=dict)
    node: NodeName = _NOT_PLACED
    open: Sequence[Span] = ()  # the parts that are wanted
    spells: dict[Device, list[Spell]] = field(default_factory=dict)
    is_steady: bool = True

    @property
    def is_all_open(self) -> bool:
        return list(self.open) == [(self.hour, self.hour + HOUR)]

    @property
    def model(self) -> str:
        return max(model_of(track.labels) for track in self.tracks)


def card_hours(tracks: Tracks) -> list[CardHour]:
    """In the order of time."""
    found: dict[tuple[int, ListedCard], CardHour] = {}
    for track, times, counts in tracks.open(_USUAL_SIGNS) or tracks.open(SIGNS_OF_A_DEVICE):
        stream = track.exporter, track.spelling.name
        for time, count in zip(times.tolist(), counts.tolist(), strict=True):
            key = hour_before(time), track.card
            each = found.get(key) or found.setdefault(key, CardHour(track.card, key[0]))
            each.tracks.append(track)
            each.streams.setdefault(track.device, {}).setdefault(stream, {})[track] = count
    return [found[key] for key in sorted(found)]


def _any_of(counts: Counts) -> Track:
    return next(iter(counts))


def _rank(counts: Counts) -> tuple[bool, int, float]:
    """A second scrape job may drop the holders' labels."""
    return not any(track.holder for track in counts), _RANKS[_any_of(counts).field], -sum(counts.values())


def _intervals(tracks: Tracks, hours: Iterable[CardHour]) -> dict[ExporterId, float]:
    """From the hour in which each exporter was scraped most often. Should that change, more hours are read raw."""
    fullest: dict[ExporterId, tuple[float, Track, int]] = {}
    for each in hours:
        for counts in (counts for streams in each.streams.values() for counts in streams.values()):
            for track, count in counts.items():
                if track.exporter not in fullest or count > fullest[track.exporter][0] + 1:
                    fullest[track.exporter] = count, track, each.hour
    wanted = defaultdict(list)
    for _, track, hour in fullest.values():
        wanted[hour].append(track)
    raw = tracks.raw(wanted, margin=0)
    steps = {
        exporter: np.diff(raw[track, hour].times) if (track, hour) in raw else ()
        for exporter, (_, track, hour) in fullest.items()
    }
    # Not the median: a series that is named at random lacks many scrapes.
    return {
        exporter: float(np.quantile(each, 0.25, method="lower")) if len(each) else _USUAL_INTERVAL
        for exporter, each in steps.items()
    }


class Census:
    """Gives each of the hours its spells."""

    def __init__(self, tracks: Tracks, hours: Sequence[CardHour]) -> None:
        self._intervals = _intervals(tracks, hours)
        self.margin = int(reach_of(max(self._intervals.values()))) + 1
        used = {track.field for each in hours for track in each.tracks}
        self._means = tracks.hourly(MEAN, [each for each in BUSY_FIELDS if each in used])
        plans = [(each, device, self._plan(each, device)) for each in hours for device in each.streams]
        wanted: dict[int, set[Track]] = defaultdict(set)
        for each, _, plan in plans:
            for counts, spell in plan:
                if spell is None:
                    each.is_steady = False
                    wanted[each.hour].update(counts)
        raw: dict[tuple[int, Device, ExporterId, str], list[Stored]] = defaultdict(list)
        for (track, hour), stored in tracks.raw(wanted, self.margin).items():
            raw[hour, track.device, track.exporter, track.spelling.name].append(stored)
        for each, device, plan in plans:
            each.spells[device] = _filled(each.open, [self._source(each.hour, *one, raw) for one in plan])

    def _steady(self, each: CardHour, counts: Counts) -> Spell | None:
        first = _any_of(counts)
        if min(counts.values()) < max(int(HOUR / self._intervals[first.exporter] + _JITTER), 2):
            return None
        holders, busy = frozenset(track.holder for track in counts if track.holder), None
        if first.field in BUSY_FIELDS:
            of_the_card = [track for track in counts if not track.holder] or counts
            means = [self._means.get(track, {}).get(each.hour) for track in of_the_card]
            if None in means or not each.is_all_open:
                return None
            busy = max(mean or 0.0 for mean in means)
        return Spell(each.hour, each.hour + HOUR, holders, busy)

    def _plan(self, each: CardHour, device: Device) -> list[tuple[Counts, Spell | None]]:
        """The streams that can add something, the best first, each with its spell if it needs no raw samples."""
        plan: list[tuple[Counts, Spell | None]] = []
        most: dict[ExporterId, float] = {}
        for counts in sorted(each.streams[device].values(), key=_rank):
            exporter, samples = _any_of(counts).exporter, sum(counts.values())
            if samples > most.get(exporter, 0):
                most[exporter] = samples
                plan.append((counts, spell := self._steady(each, counts)))
                if spell:
                    break
        return plan

    def _source(
        self,
        hour: int,
        counts: Counts,
        spell: Spell | None,
        raw: Mapping[tuple[int, Device, ExporterId, str], list[Stored]],
    ) -> Callable[[Span], Iterable[Spell]]:
        if spell:
            return lambda span: [Spell(*span, spell.holders, spell.busy)]
        first = _any_of(counts)
        if not (series := raw.get((hour, first.device, first.exporter, first.spelling.name))):
            return lambda span: []
        return Scrapes(series, self._intervals[first.exporter], first.field in BUSY_FIELDS).spells


def _filled(spans: Sequence[Span], sources: Iterable[Callable[[Span], Iterable[Spell]]]) -> list[Spell]:
    """Each source gives the time that those before it lack."""
    spells: list[Spell] = []
    for source in sources:
        taken = united(each[:2] for each in spells)
        spells += [spell for span in spans for left in outside(span, taken) for spell in source(left)]
    return sorted(spells, key=lambda each: each.start)
