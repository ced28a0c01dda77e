"""The ledger's questions to a store: one value an hour for each series, or an hour's raw samples. Pure.

No query adds series up or joins them, so any store that speaks PromQL gives the same answer.
"""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from gpuledger.ledger.arrays import Floats, Indexes
from gpuledger.schema import PREFIX
from gpuledger.sources.promql import Matrix, QueryStore, matchers, one_of
from gpuledger.units import HOUR

LAST = "last_over_time({selector}[{seconds}s])"
LEAST = "min_over_time({selector}[{seconds}s])"
MOST = "max_over_time({selector}[{seconds}s])"
P95 = "quantile_over_time(0.95, {selector}[{seconds}s])"
SCRAPE_TIME = "timestamp({selector})"
RAW = "{selector}[{seconds}s]"

_AT_ONCE = 4
_HOURS_A_QUERY = 48  # Prometheus works at each step for each series of the whole range, and pods come and go
_LONGEST_PATTERN = 3000  # characters of node names, since a query goes in a URL
_NODE_HOURS = 7_000  # that are in memory at once


def hour_before(moment: float) -> int:
    """The start of the hour that ends at this moment or later."""
    return int(-(-moment // HOUR) - 1) * HOUR


class Grid(NamedTuple):
    """The store is asked about each hour after `start`, up to `end`, and about each hour up to a cut in it."""

    start: int
    end: int
    cuts: tuple[int, ...] = ()

    @property
    def moments(self) -> list[int]:
        return sorted({*range(self.start + HOUR, self.end + 1, HOUR), *self.cuts})

    @property
    def hours(self) -> int:
        return (self.end - self.start) // HOUR + 1


class Question(NamedTuple):
    expression: str
    start: int
    end: int


class Points(NamedTuple):
    labels: list[dict[str, str]]
    series: Indexes  # of each point, in `labels`
    times: Floats
    values: Floats

    @classmethod
    def of(cls, answer: Matrix) -> "Points":
        times, values = (np.fromiter(map(float, answer.numbers[first::2]), float) for first in (0, 1))
        series, known = np.repeat(np.arange(len(answer.labels)), answer.lengths), np.isfinite(values)
        return cls(answer.labels, series[known], times[known], values[known])

    @classmethod
    def together(cls, parts: Sequence["Points"]) -> "Points":
        offsets = np.cumsum([0, *(len(part.labels) for part in parts)])
        return cls(
            [labels for part in parts for labels in part.labels],
            np.concatenate(
                [offsets[:0], *(part.series + offset for part, offset in zip(parts, offsets, strict=False))]
            ),
            np.concatenate([[], *(part.times for part in parts)]),
            np.concatenate([[], *(part.values for part in parts)]),
        )


def batches(nodes: Iterable[str], hours: int) -> Iterator[list[str]]:
    """As many nodes at a time as one query can name, and answer for."""
    batch: list[str] = []
    for node in sorted(nodes):
        if batch and (sum(map(len, batch)) + len(batch) > _LONGEST_PATTERN or (len(batch) + 1) * hours > _NODE_HOURS):
            yield batch
            batch = []
        batch.append(node)
    if batch:
        yield batch


class Scope(NamedTuple):
    """The series that a question is about, apart from their name."""

    match: dict[str, str]
    nodes: Sequence[str] | None = None
    prefix: str = PREFIX  # what our own metrics' names begin with

    def selector(self, name: str, *more: str) -> str:
        nodes = () if self.nodes is None else (one_of("node", self.nodes),)
        return name.replace(PREFIX, self.prefix, 1) + matchers(self.match, *nodes, *more)

    def hourly(self, form: str, grid: Grid, name: str, *more: str) -> list[Question]:
        selector = self.selector(name, *more)
        longest = _HOURS_A_QUERY * HOUR
        last_hour = grid.end // HOUR * HOUR
        spans = [
            (first, min(first + longest - HOUR, last_hour))
            for first in range(grid.start + HOUR, last_hour + 1, longest)
        ]
        return [
            Question(form.format(selector=selector, seconds=first - hour_before(first)), first, last)
            for first, last in (*spans, *((cut, cut) for cut in grid.cuts))
        ]

    def once(self, form: str, start: int, end: int, name: str, *more: str) -> list[Question]:
        return [Question(form.format(selector=self.selector(name, *more), seconds=end - start), end, end)]


def ask(store: QueryStore, groups: Sequence[Sequence[Question]]) -> list[Points]:
    """The answers to each group of questions, as one."""

    def answer(question: Question) -> Points:
        return Points.of(store.matrix(question.expression, question.start, question.end, HOUR))

    pool = ThreadPoolExecutor(_AT_ONCE)
    try:
        coming = [[pool.submit(answer, question) for question in group] for group in groups]
        return [Points.together([each.result() for each in group]) for group in coming]
    finally:
        pool.shutdown(cancel_futures=True)
