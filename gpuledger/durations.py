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
