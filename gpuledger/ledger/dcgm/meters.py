"""Each card's energy. Its counter runs on from one holder's series to the next, so all make one meter. Pure."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from gpuledger.ledger.arrays import Floats
from gpuledger.ledger.asking import LAST
from gpuledger.ledger.dcgm.census import CardHour
from gpuledger.ledger.dcgm.tracks import ListedCard, Track, Tracks
from gpuledger.sources.dcgm.fields import Field
from gpuledger.units import HOUR

_MOST_WATTS = 3000.0
_STALE = 120.0  # seconds by which an exporter's reading can be older than its scrape
_LEAST_COVERED = 0.9  # of a stretch of time, for the rest to be taken as like it


class MeterReading(NamedTuple):
    time: float
    joules: float


def watts_between(first: MeterReading, last: MeterReading) -> float | None:
    joules, seconds = last.joules - first.joules, last.time - first.time
    return joules / seconds if seconds > 0 and 0 <= joules <= _MOST_WATTS * (seconds + _STALE) else None


class CardMeter:
    def __init__(self, times: Floats, values: Floats, margin: float) -> None:
        """In any order, and perhaps from several exporters. `margin` seconds of any stretch may have no readings."""
        self._margin = margin
        order = np.lexsort((values, times))
        self._times, self._values = times[order], values[order]
        rises, seconds = np.diff(self._values), np.diff(self._times)
        # A second exporter can be a little behind. A counter that falls further began anew, at a time not known.
        is_anew = (rises < 0) & ((self._values[1:] < self._values[:-1] / 2) | (-rises > _MOST_WATTS * _STALE))
        is_known = ~is_anew & (rises <= _MOST_WATTS * (seconds + _STALE))
        self._joules = np.maximum.accumulate(np.cumsum(np.append(0, rises * is_known)))
        self._known = np.cumsum(np.append(0, seconds * is_known))

    def joules(self, start: float, end: float) -> float | None:
        seconds = end - start
        for span in ((start, end), (start - self._margin, end + self._margin)):
            first, last = np.interp(span, self._times, self._known).tolist()
            if (covered := last - first) > 0 and covered >= min(seconds * _LEAST_COVERED, seconds - self._margin):
                first, last = np.interp(span, self._times, self._joules).tolist()
                return float((last - first) * seconds / covered)
        return None

    def nearest(self, moment: float) -> MeterReading:
        at = np.abs(self._times - moment).argmin()
        return MeterReading(float(self._times[at]), float(self._values[at]))


def _is_plain(each: CardHour, lasts: dict[int, float]) -> bool:
    """The last readings of the hour and of the one before say all."""
    before, own = lasts.get(each.hour - HOUR), lasts.get(each.hour)
    if before is None or own is None or not each.is_steady:
        return False
    return watts_between(MeterReading(0, before), MeterReading(HOUR, own)) is not None


def _readings(hours: Iterable[CardHour], lasts: dict[int, float], raw: set[int]) -> list[MeterReading]:
    """An hour's last reading stands for its end where the card is listed then, so that the hours add up."""
    ends = {each.hour + HOUR for each in hours if each.hour not in raw}
    return [MeterReading(end, lasts[end - HOUR]) for end in ends | {end - HOUR for end in ends} if end - HOUR in lasts]


def read_meters(tracks: Tracks, hours: Sequence[CardHour], margin: int) -> dict[ListedCard, CardMeter]:
    lasts: dict[ListedCard, dict[int, float]] = defaultdict(dict)
    listed: dict[tuple[ListedCard, int], list[Track]] = defaultdict(list)
    for track, hourly in tracks.hourly(LAST, [Field.ENERGY], before=HOUR).items():
        for hour, value in hourly.items():
            lasts[track.card][hour] = max(value, lasts[track.card].get(hour, value))
            listed[track.card, hour].append(track)
    of_card: dict[ListedCard, list[CardHour]] = defaultdict(list)
    wanted: dict[int, list[Track]] = defaultdict(list)
    raw_hours: dict[ListedCard, set[int]] = defaultdict(set)
    for each in hours:
        of_card[each.card].append(each)
        if not _is_plain(each, lasts[each.card]):
            wanted[each.hour] += listed[each.card, each.hour]
            raw_hours[each.card].add(each.hour)
    parts: dict[ListedCard, list[Floats]] = defaultdict(list)
    for (track, hour), (_, times, values) in tracks.raw(wanted, margin).items():
        if hour in raw_hours[track.card]:
            # Where a plain hour begins or ends, its own reading does.
            start = hour if hour - HOUR not in raw_hours[track.card] and hour - HOUR in lasts[track.card] else -np.inf
            end = hour + HOUR if hour + HOUR in lasts[track.card] else np.inf
            parts[track.card].append(np.array([times, values])[:, (values >= 0) & (times >= start) & (times <= end)])
    for card, own in of_card.items():
        parts[card].append(np.array(_readings(own, lasts[card], raw_hours[card])).reshape(-1, 2).T)
    joined = {card: np.concatenate(each, axis=1) for card, each in parts.items()}
    return {card: CardMeter(table[0], table[1], margin) for card, table in joined.items() if table.size}
