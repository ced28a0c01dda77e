"""Whether a job's figures are of the present. A store, or a reader that hangs, can repeat old ones. Pure."""

from collections.abc import Mapping
from typing import NamedTuple

from gpuledger.controller.usage import UsageKey

_JITTER = 10.0


class _Moved(NamedTuple):
    at: float
    series: Mapping[str, float]


class Pulse:
    """It is kept in memory only, so a new controller looks twice before it stops anything."""

    def __init__(self) -> None:
        self._last: dict[UsageKey, _Moved] = {}

    def keeps_up(self, key: UsageKey, series: Mapping[str, float], now: float) -> bool:
        """True if each idle time has just risen, and by the time that has passed."""
        last = self._last.get(key)
        if last is None or last.series.keys() != series.keys():
            self._last[key] = _Moved(now, series)
            return False
        rise = min(idle - last.series[name] for name, idle in series.items())
        if rise:
            self._last[key] = _Moved(now, series)
        return rise > max(now - last.at - _JITTER, 0)

    def forget(self, key: UsageKey) -> None:
        self._last.pop(key, None)
