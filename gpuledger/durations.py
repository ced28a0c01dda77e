"""Durations and dates as people type and read them."""

import re
from datetime import datetime, time, timedelta

_UNITS = {
    name: seconds
    for seconds, names in {
        0.001: "ms",
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hrs hour hours",
        86400: "d day days",
        7 * 86400: "w wk week weeks",
        30 * 86400: "mo month months",
        365 * 86400: "y yr year years",
    }.items()
    for name in names.split()
}
_NUMBER = r"\d{1,12}(?:\.\d+)?|\.\d+"
_PART = re.compile(rf"({_NUMBER})\s*([a-z]+)[\s,]*")


def parse_duration(text: str) -> float:
    """Seconds in `90`, `5m`, `1h30m` or `2 weeks`."""
    spelled = text.strip().lower()
    if re.fullmatch(_NUMBER, spelled):
        return float(spelled)
    parts = _PART.findall(spelled)
    if not parts or _PART.sub("", spelled) or any(unit not in _UNITS for _, unit in parts):
        raise ValueError(f"{text!r} is not a duration; write it like 90s, 15m, 1h30m or 7d")
    return sum(float(number) * _UNITS[unit] for number, unit in parts)


def parse_moment(text: str, now: float) -> float:
    """The Unix time meant by `7d`, `2h ago`, `14:05`, `yesterday 9:30` or an ISO date. No zone means local time."""
    spelled = text.strip().lower()
    if spelled == "now":
        return now
    if re.fullmatch(r"\d{9,10}(\.\d+)?", spelled):
        return float(spelled)
    try:
        if match := re.fullmatch(r"(today|yesterday)?\s*(?:(\d{1,2}):(\d\d)(?::(\d\d))?)?", spelled):
            return _on_a_recent_day(match, now)
        if match := re.fullmatch(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)(?:[ t]+(\d\d?)(:.*))?", spelled):
            year, month, day, hour, rest = match.groups()
            clock = f"T{hour:0>2}{rest.upper().replace('UTC', 'Z').replace(' ', '')}" if hour else ""
            return max(datetime.fromisoformat(f"{year}-{month:0>2}-{day:0>2}{clock}").timestamp(), 1)
        ago = parse_duration(spelled.removeprefix("last ").removeprefix("-").removesuffix("ago"))
        if ago < now and not re.fullmatch(_NUMBER, spelled):
            return now - ago
    except (ValueError, OverflowError):
        pass
    raise ValueError(f"{text!r} is not a time; write it like 7d, '2h ago', 14:05, yesterday or '2026-03-01 14:05'")


def minute_notes(*given: str | None) -> list[str]:
    """A note for each time or duration with a capital M, which other tools read as months."""
    return [
        f"{found[0]} was read as {found[1]} minute{'s' * (found[1] != '1')}. For months, write {found[1]}mo."
        for text in given
        if (found := re.fullmatch(rf"(?i:last |-)?({_NUMBER})\s*M(?i:\s*ago)?", (text or "").strip()))
    ]


def parse_month(text: str, now: float) -> tuple[int, int]:
    """When `2026-11`, `last` or `this` begins and ends, in local time."""
    spelled, today = text.strip().lower(), datetime.fromtimestamp(now)
    if spelled in ("last", "this"):
        months = today.year * 12 + today.month - 1 - (spelled == "last")
    elif match := re.fullmatch(r"(2\d{3})[-/.](0?[1-9]|1[0-2])", spelled):
        months = int(match[1]) * 12 + int(match[2]) - 1
    else:
        raise ValueError(f"{text!r} is not a month; write it like 2026-11, or last")
    start, end = (int(datetime(each // 12, each % 12 + 1, 1).timestamp()) for each in (months, months + 1))
    return start, end


def _on_a_recent_day(match: re.Match[str], now: float) -> float:
    if not match.group():
        raise ValueError
    day, *clock = match.groups()
    hour, minute, second = (int(part or 0) for part in clock)
    moment = datetime.combine(datetime.fromtimestamp(now).date(), time(hour, minute, second))
    if day == "yesterday" or (day is None and moment.timestamp() > now):
        moment -= timedelta(days=1)
    return moment.timestamp()


def format_age(seconds: float) -> str:
    """One unit, rounded down, as Arena prints it."""
    for unit in "ydhm":
        if seconds >= _UNITS[unit]:
            return f"{int(seconds // _UNITS[unit])}{unit}"
    return f"{max(0, int(seconds))}s"


def format_moment(moment: float) -> str:
    return datetime.fromtimestamp(moment).strftime("%Y-%m-%d %H:%M:%S")
