"""Amounts and dates as spreadsheets write them. A cell that can be read in two ways is settled by its column. Pure."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import date, datetime, time, timedelta

from gpuledger.report.currency import known_currency, one_currency

_PER_HOUR = re.compile(r"\s*(/|per\b)\s*((gpu|card)[-/ ]?)?(h|hrs?|hours?)\.?$", re.IGNORECASE)
_AMOUNT = re.compile(
    r"(?P<before>[^\d.,]*(?:[^\W\d]\.)?)\s*(?P<number>[.,]?\d(?:[\d.,' ]*\d)?(?:[eE][-+]?\d\d?)?)(?P<after>\D*)"
)
_EITHER = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")  # a thousand and more, or three decimals
_CLOCK = re.compile(r"(?:,? |T)(\d\d?:\d\d(?::\d\d(?:\.\d+)?)?) ?([AP]M)? ?(Z|UTC|[-+]\d\d(?::?\d\d)?)?$")
_NUMERIC_DATE = re.compile(r"(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{4}|\d\d)\.?")
_DAYS = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%Y %b %d", "%d %b %y", "%b %d %y")
_MONTHS = ("%Y %m", "%m %Y", "%b %Y", "%B %Y")
_YEARS = range(2000, 2100)
_RECENT = 2015  # 26/11/01 is no day of 2001
_WRITE_A_DATE = "write it like 2026-11-01"


def split_amount(text: str) -> tuple[str, str]:
    """Its number, and its currency if it has one."""
    found = _AMOUNT.fullmatch(_PER_HOUR.sub("", text).replace("\N{RIGHT SINGLE QUOTATION MARK}", "'"))
    signs = [sign for side in ("before", "after") if (sign := found[side].strip(" +'"))] if found else []
    if not found or not all(map(known_currency, signs)):
        raise ValueError(f"{text!r} is not a price; write it like 2.50" if text else "the price is missing")
    return found["number"], one_currency(map(known_currency, signs))


def _value(number: str, mark: str) -> float | None:
    """With this decimal mark. None if it cannot be written so."""
    grouped = rf"[1-9]\d{{0,2}}([{',' if mark == '.' else '.'}' ]\d{{3}})+"
    found = re.fullmatch(rf"(?P<whole>\d*|{grouped})(\{mark}(?P<part>\d+))?(?P<power>[eE].*)?", number)
    if not found:
        return None
    return float(re.sub(r"\D", "", found["whole"]) + f".{found['part'] or 0}{found['power'] or ''}")


def decimal_marks(numbers: Iterable[str]) -> set[str]:
    """Those that a number leaves no doubt about."""
    plain = [number for number in numbers if not _EITHER.fullmatch(number)]
    return {mark for mark in ".," for number in plain if mark in number and _value(number, mark) is not None}


def parse_number(number: str, marks: set[str]) -> float:
    """`1.234` is never taken for a thousand: that is a dearer mistake than an error."""
    if _EITHER.fullmatch(number):
        mark = number[-4]
        if marks != {mark}:
            raise ValueError(f"{number} can be read in two ways; write {number}0 or {number.replace(mark, '')}")
        return float(number.replace(mark, "."))
    value = next((value for mark in ".," if (value := _value(number, mark)) is not None), None)
    if value is None or value > 1e12:
        raise ValueError(f"{number!r} is not a price; write it like 2.50")
    return value


def _numeric_days(found: re.Match[str]) -> dict[str, date]:
    first, second, year = int(found[1]), int(found[3]), int(found[4])
    days = {}
    # Nobody who writes a date with dots puts the month first.
    for order, month, day in (("day first", second, first), ("month first", first, second))[
        : 1 if found[2] == "." else 2
    ]:
        with suppress(ValueError):
            days[order] = date(year if year > 99 else 2000 + year, month, day)
    return {order: day for order, day in days.items() if (year > 99 or day.year >= _RECENT) and day.year in _YEARS}


def date_orders(texts: Iterable[str]) -> set[str]:
    """Those that a date leaves no doubt about."""
    numeric = filter(None, (_NUMERIC_DATE.fullmatch(_CLOCK.sub("", text.upper())) for text in texts))
    return {order for found in numeric if found[2] != "." and len(days := _numeric_days(found)) == 1 for order in days}


def _days(text: str, orders: set[str]) -> tuple[date, date]:
    """The day or month that it names: its first day, and the day after its last."""
    if found := _NUMERIC_DATE.fullmatch(text):
        readings = _numeric_days(found)
        days = {*readings.values()}
        if len(days) > 1 and len(orders) != 1:
            raise ValueError(f"{text} can be read in two ways; write {' or '.join(map(str, sorted(days)))}")
        for day in days if len(days) < 2 else (readings[order] for order in orders):
            return day, day + timedelta(1)
    spaced = re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1 \2 \3", text)
    spaced = re.sub(r"^(MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]*|(?<=\d)(ST|ND|RD|TH)\b|(?<=SEP)T\b", "", spaced)
    for form in (*_DAYS, *_MONTHS):
        with suppress(ValueError):
            day = datetime.strptime(" ".join(re.findall(r"[^-/., ]+", spaced)), form).date()
            if day.year in _YEARS:
                return day, day + timedelta(1) if form in _DAYS else (day + timedelta(31)).replace(day=1)
    kind = "looks like a spreadsheet's count of days" if re.fullmatch(r"\d{5}([.,]\d+)?", text) else "is not a date"
    raise ValueError(f"{text!r} {kind}; {_WRITE_A_DATE}")


def parse_date(text: str, orders: set[str], *, is_end: bool = False) -> float:
    """Local time, unless it names a zone. As an end, a day with no time is included."""
    first, after = _days(_CLOCK.sub("", text.upper()), orders)
    if not (found := _CLOCK.search(text.upper())):
        return datetime.combine(after if is_end else first, time()).timestamp()
    clock, half, zone = found.groups("")
    hour, _, rest = clock.partition(":")
    hours = int(hour) % 12 + 12 * (half == "PM") if half else int(hour)
    try:
        moment = datetime.fromisoformat(f"{first}T{hours:02}:{rest}{zone.replace('UTC', 'Z')}")
    except ValueError:
        raise ValueError(f"{text!r} is not a date; {_WRITE_A_DATE}") from None
    # A spreadsheet gives a plain day the time 00:00, and people end one at 23:59.
    is_whole_day = is_end and not zone and (moment.time() == time() or moment.time() >= time(23, 59))
    return (datetime.combine(after, time()) if is_whole_day else moment).timestamp()
