"""Range queries of any size, in pieces that a store accepts."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, TypeVar

from gpuledger.cluster.errors import ApiError
from gpuledger.metrics import labels_of
from gpuledger.schema import PREFIX
from gpuledger.sources.period import Period
from gpuledger.sources.promql import QueryStore, Series, one_of
from gpuledger.sources.selectors import with_matcher
from gpuledger.units import DAY, HOUR

_MOST_STEPS = 10_000  # Prometheus allows 11,000
# With 8 holders on a node and 20 selectors in a query, this is 19 million of the 50 million samples that it allows.
_NODE_STEPS = 120_000
_ALWAYS_ACCEPTED = 2000  # characters of a query
_NEVER_ACCEPTED = 300_000  # Go's servers take 1 MB, and a URL spells some characters in three
AT_ONCE = 3  # of the 20 queries that Prometheus runs at once

T = TypeVar("T")
Suspect = tuple[str, ...]  # the values of some labels, of which the node is the last


class SweepWindow(NamedTuple):
    """Both ends are looked at. With `suspects`, a selector is narrowed by the first of `labels` that its metric has."""

    period: Period
    suspects: Collection[Suspect] = ()
    labels: tuple[str, ...] = ("node",)
    is_cheap: bool = False  # so that it can do without its suspects, if their names make the query too long

    def narrowed(self, expression: str) -> str:
        if not self.suspects:
            return expression
        columns = zip(self.labels, zip(*self.suspects, strict=True), strict=True)
        matchers = {label: one_of(label, sorted(set(values))) for label, values in columns}
        return with_matcher(
            expression,
            lambda name: next(each for label, each in matchers.items() if label in labels_of(name[len(PREFIX) :])),
        )

    def halves(self) -> list["SweepWindow"]:
        """With shorter queries."""
        firsts = sorted({each[0] for each in self.suspects})
        if self.is_cheap or len(firsts) == 1:
            return [self._replace(suspects=())]
        parts = set(firsts[: len(firsts) // 2]), set(firsts[len(firsts) // 2 :])
        return [self._replace(suspects=[each for each in self.suspects if each[0] in part]) for part in parts]


def windows(
    hours: Mapping[int, set[Suspect]], period: Period, step: int, labels: tuple[str, ...] = ("node",)
) -> list[SweepWindow]:
    """As few as cover the suspects of each hour, which is known by its end. Their ends are multiples of `step`."""
    found: list[tuple[int, int, set[Suspect]]] = []
    for end, suspects in sorted(hours.items()):
        if found:
            start, _, earlier = found[-1]
            both = earlier | suspects
            if end - start <= DAY and len({each[-1] for each in both}) * (end - start) // step <= _NODE_STEPS:
                found[-1] = start, end, both
                continue
        found.append((end - HOUR, end, suspects))
    within = ((Period(max(start, period.start), min(end, period.end)), suspects) for start, end, suspects in found)
    return [SweepWindow(on_steps(each, step), suspects, labels) for each, suspects in within]


def on_steps(period: Period, step: int) -> Period:
    """Its first and last multiple of `step`. Thanos and VictoriaMetrics would move any other moments to those."""
    return Period(-(-period.start // step) * step, period.end // step * step)


def in_parts(steps: Period, step: int, longest: int) -> list[Period]:
    """Up to `AT_ONCE` periods, whose sweeps ask the same pieces as one sweep of `steps`."""
    piece = min(longest // step + 1, _MOST_STEPS) * step
    part = max(math.ceil((steps.seconds + 1) / piece / AT_ONCE), 1) * piece
    return [Period(start, min(start + part - step, steps.end)) for start in range(steps.start, steps.end + 1, part)]


def side_by_side(sweeps: Iterable[Iterable[T]]) -> Iterator[T]:
    """What each lazy one gives, in their order. Prometheus gives a query one core, so several are asked at once."""
    with ThreadPoolExecutor(AT_ONCE) as pool:
        for found in pool.map(lambda each: [*each], sweeps):
            yield from found


def _is_too_much(error: ApiError, seconds: int) -> bool:
    """For a query of so long a time."""
    if not error.status:  # we may have given up first, or the store may be gone
        return "timed out" in str(error) and seconds > HOUR
    reasons = ("samples", "timed out", "points")
    return seconds > 0 and error.status in (400, 422, 500, 503) and any(each in str(error) for each in reasons)


def _is_too_long(error: ApiError, query: str) -> bool:
    """Proxies say so in many ways, and some only hang up."""
    is_refused = error.status in (0, 400, 413, 414, 422, 431, 502) and "timed out" not in str(error)
    return is_refused and len(query) > _ALWAYS_ACCEPTED


def sweep(
    store: QueryStore, expression: str | Callable[[int], str], window: SweepWindow, step: int, longest: int = DAY
) -> Iterator[Series]:
    """A series comes once for each piece. A function is given the last moment of the piece, and gives its query."""
    start, steps = window.period.start, min(longest // step + 1, _MOST_STEPS)
    while start <= window.period.end:
        end = min(start + (steps - 1) * step, window.period.end)
        query = " ".join((expression if isinstance(expression, str) else expression(end)).split())
        query = window.narrowed(query)
        try:
            if len(query) > _NEVER_ACCEPTED:
                raise ApiError(f"a query of {len(query)} characters is too long to send", 414)
            if window.period.seconds:
                yield from store.stepped(query, start, end, step)
            else:
                yield from (Series(labels, [(end, value)]) for labels, value in store.at(end).instant(query))
            start = end + step
        except ApiError as error:
            if _is_too_much(error, end - start):
                steps = ((end - start) // step + 2) // 2
            elif _is_too_long(error, query) and window.suspects:
                rest = window._replace(period=Period(start, window.period.end))
                for half in rest.halves():
                    yield from sweep(store, expression, half, step, longest)
                return
            else:
                raise


def hourly(store: QueryStore, expression: str, window: SweepWindow, longest: int = DAY) -> Iterator[Series]:
    """At the end of each hour of UTC in the period, and at the period's own."""
    start, end = window.period
    for each in (on_steps(Period(start + 1, end), HOUR), Period(end, end)):
        yield from sweep(store, expression, window._replace(period=each), HOUR, longest)


def hours_of(found: Iterable[Series], labels: Sequence[str]) -> dict[int, set[Suspect]]:
    hours: dict[int, set[Suspect]] = {}
    for series in found:
        suspect = tuple(series.labels.get(name, "") for name in labels)
        for moment, _ in series.points:
            hours.setdefault(round(moment), set()).add(suspect)
    return hours
