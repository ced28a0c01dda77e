"""What the page's bars, columns and table show. A page of any report stays short enough to read and to mail."""

import math
from collections.abc import Iterable, Sequence
from datetime import date, timedelta
from enum import Enum
from typing import NamedTuple

from gpuledger.report.grouping import MARKERS
from gpuledger.report.rows import TOTAL, Day, Report, Row, RowKind

_MOST_ROWS = 100
MOST_LISTED = 25  # fits, and rates
_MOST_OF_THE_REST = 31  # rows of each kind that is no job's; a month by day has them all
_MOST_COLUMNS = 62
_ROUNDING = 1e-6  # hours
_MOST_DATES = 6  # under the chart; a phone has room for no more


class Shade(Enum):
    """Each has its colour, and they differ in lightness too."""

    BUSY = "#1f6fb2"
    IDLE = "#f0b24a"
    OTHER = "#8fbfc9"
    SHARED = "#3f8f6b"
    UNOBSERVED = "#6d3580"
    FREE = "#dde1e6"


Parts = dict[Shade, float]


def _parts(held: float, busy: float, idle: float, unknown: float) -> Parts:
    """A sharer can be busy for more than it holds, and its bar is as long as what it holds."""
    at_work = max(held - idle - unknown, 0)
    return {
        Shade.BUSY: min(busy, at_work),
        Shade.IDLE: idle,
        Shade.OTHER: max(at_work - busy, 0),
        Shade.UNOBSERVED: unknown,
    }


def present(bars: Sequence[Parts]) -> list[Shade]:
    """The uses that are large enough to see."""
    longest = max((sum(bar.values()) for bar in bars), default=0)
    return [use for use in Shade if any(bar.get(use, 0) > longest / 500 for bar in bars)]


class Line(NamedTuple):
    names: list[str]  # one for each grouping, or one across them all
    row: Row
    bar: Parts


def _bar(row: Row) -> Parts:
    if row.kind == RowKind.UNALLOCATED:
        return {Shade.FREE: row.held or 0}
    if row.kind == RowKind.SHARED:
        return {Shade.SHARED: row.held or 0}
    if row.kind == RowKind.UNOBSERVED:
        return {Shade.UNOBSERVED: row.held or row.unknown or 0}
    held = row.held or 0
    return _parts(held, row.busy or 0, row.idle or 0, held if row.busy is None else row.unknown or 0)


def _names(row: Row, by: Sequence[str]) -> list[str]:
    if row.kind != RowKind.USAGE:
        return [" ".join(row.key)]
    # With more, the key begins with a cluster that tells namesakes apart.
    names = list(row.key) if len(by) > 1 else [row.name]
    names[: len(names) - len(by) + 1] = ["/".join(names[: len(names) - len(by) + 1])]
    return [f'"{name}"' if name in (TOTAL, *MARKERS.values()) else name for name in names]


def _size(row: Row) -> tuple[float, float]:
    return row.cost or 0, row.held or row.unknown or 0


def _lines_of(rows: Sequence[Row], by: Sequence[str], most: int) -> Iterable[Line]:
    """The largest rows in their order, and the sum of the others."""
    ranked = sorted(range(len(rows)), key=lambda index: _size(rows[index]), reverse=True)
    shown = most if len(rows) > most + 1 else len(rows)
    for row in (rows[index] for index in sorted(ranked[:shown])):
        yield Line(_names(row, by), row, _bar(row))
    if others := [rows[index] for index in ranked[shown:]]:
        name = f"{MARKERS.get(others[0].kind, '')} {len(others):,} smaller rows".strip()
        # No bar: it could dwarf all the others.
        yield Line([name], Row.total_of(name, others), {})


def table_lines(report: Report) -> list[Line]:
    by = report.by.split(",")
    lines = list(_lines_of(report.rows, by, _MOST_ROWS))
    for kind in RowKind:
        lines += _lines_of([row for row in report.remainder if row.kind == kind], by, _MOST_OF_THE_REST)
    return lines


class ChartColumn(NamedTuple):
    first: date
    last: date
    parts: Parts  # for a mean day of those with data. Empty where there is none


def _column(dates: Sequence[date], days: dict[date, Day], knows_free: bool) -> ChartColumn:
    own = [day for each in dates if (day := days.get(each)) and (day.capacity or day.held or day.unobserved)]
    if not own:
        return ChartColumn(dates[0], dates[-1], {})
    held, busy, idle, unobserved, shared, capacity = (
        sum(getattr(day, figure) for day in own) / len(own)
        for figure in ("held", "busy", "idle", "unobserved", "shared", "capacity")
    )
    rest = {Shade.SHARED: shared} if shared else {}
    free = max(capacity - held - shared - unobserved, 0)
    rest |= {Shade.UNOBSERVED: unobserved} | ({Shade.FREE: free} if knows_free or free > _ROUNDING else {})
    return ChartColumn(dates[0], dates[-1], _parts(held, busy, idle, 0) | rest)


class Chart(NamedTuple):
    columns: list[ChartColumn]
    days_each: int
    top: float
    dated: int  # columns for each date that is written


def day_chart(report: Report) -> Chart:
    """Of the whole period, so that days with no data show as such. A long one has a column for each week or weeks."""
    first, last = date.fromtimestamp(report.period.start), date.fromtimestamp(report.period.end - 1)
    dates = [first + timedelta(number) for number in range((last - first).days + 1)]
    each = 1 if len(dates) <= _MOST_COLUMNS else 7 * math.ceil(len(dates) / 7 / _MOST_COLUMNS)
    days = {date.fromtimestamp(day.start): day for day in report.days}
    knows_free = not report.coverage.has_unwatched
    columns = [_column(dates[start : start + each], days, knows_free) for start in range(0, len(dates), each)]
    top = max(sum(column.parts.values()) for column in columns)
    dated = 1 if len(columns) <= 8 else 7 if each == 1 and 14 < len(columns) <= 42 else -(-len(columns) // _MOST_DATES)
    return Chart(columns, each, top, dated)
