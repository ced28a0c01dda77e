"""Which parts of a period to ask a store for, beside an archive. Pure."""

from collections.abc import Iterable, Iterator, Mapping

from gpuledger.ledger.archive.contents import ALL_HOURS, Contents
from gpuledger.ledger.archive.layout import days_of
from gpuledger.ledger.archive.merge import cut_hours
from gpuledger.ledger.request import REACH
from gpuledger.sources.choice import SourceChoice, SourceKind
from gpuledger.sources.period import Period
from gpuledger.units import DAY, HOUR


def open_hours(
    files: Mapping[int, Contents], period: Period, kind: SourceKind, choice: SourceChoice
) -> dict[int, list[int]]:
    """By day, the hours that one cluster's files do not settle for this one of the chosen sources."""
    cut, found = cut_hours(period), {}
    for day in days_of(period):
        earlier = (files[other] for other in range(day - REACH, day, DAY) if other in files)
        is_of_use = day in files and files[day].sources <= {*choice.kinds}
        lacking = files[day].lacking(earlier) | files[day].unasked(kind) if is_of_use else ALL_HOURS
        found[day] = [
            hour
            for bit, hour in enumerate(range(day, day + DAY, HOUR))
            if hour in hours_of(period) and (lacking >> bit & 1 or hour in cut)
        ]
    return found


def hours_of(period: Period) -> range:
    return range(period.start - period.start % HOUR, period.end, HOUR)


def spans(hours: Iterable[int], period: Period) -> Iterator[Period]:
    """Each costs its own queries, so hours that are close are asked for together."""
    ordered = sorted(hours)
    start = 0
    for index, hour in enumerate(ordered):
        if index + 1 == len(ordered) or ordered[index + 1] - hour > 3 * HOUR:
            yield Period(max(ordered[start], period.start), min(hour + HOUR, period.end))
            start = index + 1
