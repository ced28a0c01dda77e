"""A stand-in for Prometheus that answers the ledger's queries, and no others. The tests hold it to the real one."""

import json
import math
import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence

from gpuledger.errors import GpuledgerError
from gpuledger.sources.figures import Labels, Sample
from gpuledger.sources.promql import Matrix, Series

_LOOKBACK = 300
_STRING = r'"(?:[^"\\]|\\.)*"'
_PAIR = re.compile(rf"(\w+)(=~|!~|!=|=)({_STRING})")
_QUERY = re.compile(rf"(?:(\w+)\((?:([\d.]+), )?)?(\w+)(?:\{{((?:{_STRING}|[^}}])*)\}})?(?:\[(\d+)s\])?\)?")
_OVER_TIME: dict[str, Callable[[list[float]], float]] = {
    "last_over_time": lambda values: values[-1],
    "min_over_time": min,
    "max_over_time": max,
    "count_over_time": lambda values: float(len(values)),
    "avg_over_time": lambda values: sum(values) / len(values),
}
_Stored = tuple[list[float], list[float]]  # times and values


def _quantile(values: list[float], part: float) -> float:
    ordered, rank = sorted(values), part * (len(values) - 1)
    return ordered[int(rank)] + (ordered[math.ceil(rank)] - ordered[int(rank)]) * (rank - int(rank))


def _matches(labels: Labels, name: str, operator: str, wanted: str) -> bool:
    value = labels.get(name, "")
    is_alike = bool(re.fullmatch(wanted, value)) if operator.endswith("~") else value == wanted
    return is_alike != operator.startswith("!")


class SimulatedStore:
    name = "the simulated store"

    def __init__(self, kept: str = "") -> None:
        self.failures: Mapping[str, str] = {}
        self.series: dict[str, dict[tuple[tuple[str, str], ...], _Stored]] = defaultdict(dict)
        self._parsed: dict[str, dict[str, str]] = {}
        self._kept, self._at = kept, 0.0

    def add(self, name: str, labels: Labels, times: Sequence[float], values: Sequence[float]) -> None:
        """A series' samples come in the order of time, in whole milliseconds."""
        key = tuple(sorted(pair for pair in labels.items() if pair[1]))
        stored = self.series[name].setdefault(key, ([], []))
        stored[0].extend(times)
        stored[1].extend(values)

    def scrape(self, exposition: bytes, moment: float, **target: str) -> None:
        """As with `honor_labels: true`."""
        for line in exposition.decode().split("\n"):
            if line and not line.startswith("#"):
                name, _, rest = line.partition("{")
                text, _, value = rest.rpartition("} ")
                if text not in self._parsed:
                    self._parsed[text] = {key: json.loads(each, strict=False) for key, _, each in _PAIR.findall(text)}
                self.add(name, target | self._parsed[text], [round(moment, 3)], [float(value)])

    def _answer(self, expression: str, moments: Sequence[float]) -> Iterator[Series]:
        if not (asked := _QUERY.fullmatch(expression)):
            raise GpuledgerError(f"{self.name} cannot answer {expression}")
        function, part, name, text, seconds = asked.groups()
        wanted = [(label, operator, json.loads(value)) for label, operator, value in _PAIR.findall(text or "")]
        for key, (times, values) in self.series.get(name, {}).items():
            if not times or not all(_matches(dict(key), *each) for each in wanted):
                continue
            points: list[tuple[float, float]] = []
            reach = int(seconds or _LOOKBACK)
            for moment in moments[bisect_left(moments, times[0]) : bisect_right(moments, times[-1] + reach)]:
                first, after = bisect_left(times, moment - reach), bisect_right(times, moment)
                if first == after:
                    continue
                if function is None and seconds:
                    points += zip(times[first:after], values[first:after], strict=True)
                elif function is None:
                    points.append((moment, values[after - 1]))
                elif function == "timestamp":
                    points.append((moment, times[after - 1]))
                else:
                    within = values[first:after]
                    points.append((moment, _quantile(within, float(part)) if part else _OVER_TIME[function](within)))
            if points:
                yield Series(dict(key), points)

    def at(self, moment: float | None) -> "SimulatedStore":
        then = SimulatedStore(self._kept)
        then.series, then._at = self.series, moment or 0.0
        return then

    def raw(self, selector: str) -> list[Series]:
        return list(self._answer(selector, [self._at]))

    def instant(self, expression: str) -> list[Sample]:
        return [Sample(labels, points[-1][1]) for labels, points in self.raw(expression)]

    def stepped(self, expression: str, start: float, end: float, step: float) -> list[Series]:
        return list(
            self._answer(expression, [start + step * number for number in range(int((end - start) // step) + 1)])
        )

    def matrix(self, expression: str, start: float, end: float, step: float) -> Matrix:
        found = self.stepped(expression, start, end, step)
        numbers: list[float | str] = [number for _, points in found for point in points for number in point]
        return Matrix([dict(labels) for labels, _ in found], [len(points) for _, points in found], numbers)

    def query(self, metrics: Sequence[str], match: Labels, by: Sequence[str] | None = None) -> dict[str, list[Sample]]:
        raise GpuledgerError(f"{self.name} has only the past")

    def retention(self) -> str:
        return self._kept
