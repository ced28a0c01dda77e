"""Each row's use while the screen has been open."""

from collections.abc import Hashable, Mapping

from gpuledger.cli.render.table import Cell

STEP = 10  # seconds for each character
_KEPT = 180
_LEVELS = "_▁▂▃▄▅▆▇█"
_UNKNOWN = "·"


class RecentUse:
    def __init__(self) -> None:
        self._steps: dict[int, dict[Hashable, float]] = {}

    def note(self, moment: float, ratios: Mapping[Hashable, float | None]) -> None:
        step = int(moment // STEP)
        self._steps.setdefault(step, {}).update({key: each for key, each in ratios.items() if each is not None})
        self._steps = {each: known for each, known in self._steps.items() if 0 <= step - each < _KEPT}

    def sparkline(self, key: Hashable, width: int) -> Cell:
        """The latest is on the right. Only no use at all is the lowest mark, and a time with no figure is a dot."""
        last = max(self._steps, default=0)
        ratios = [self._steps.get(step, {}).get(key) for step in range(last - min(width, _KEPT) + 1, last + 1)]
        top = len(_LEVELS) - 1
        marks = (_UNKNOWN if each is None else _LEVELS[min(max(round(each * top), each > 0), top)] for each in ratios)
        line = "".join(marks).lstrip(_UNKNOWN)
        return Cell(line.rjust(len(ratios)), "cyan")
