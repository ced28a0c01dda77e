"""The figures of many past moments, from one query. Pure."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from gpuledger.metrics import Metric
from gpuledger.schema import PREFIX
from gpuledger.sources.figures import Labels, Sample, distinct
from gpuledger.sources.promql import Series

_FIGURE = "figure"
_NOT_THE_TARGETS = {"__name__", _FIGURE, *(name for metric in Metric for name in metric.declared.labels)}


@dataclass
class StoredFigures:
    """A source of the samples of one moment."""

    samples: dict[str, list[Sample]] = field(default_factory=lambda: defaultdict(list))
    name: str = "the past"
    failures: Mapping[str, str] = field(default_factory=dict)

    def query(self, metrics: Sequence[str], match: Labels, by: Sequence[str] | None = None) -> dict[str, list[Sample]]:
        return {metric: distinct(metric, self.samples[metric]) for metric in metrics if metric in self.samples}


def named(expressions: Iterable[str]) -> dict[str, str]:
    """Each by the metric with which it begins."""
    return {re.split("[{ ]", each)[0].removeprefix(PREFIX): each for each in expressions}


def together(figures: Mapping[str, str]) -> str:
    """Each series tells in a label which figure it is, since `or` would drop one that differs only in its name.

    Give those with many series first: a figure is copied once for each that is before it.
    """
    parts = [f'label_replace({each}, "{_FIGURE}", "{name}", "", "")' for name, each in figures.items()]
    return f"({' or ('.join(parts)}{')' * len(parts)}"


def as_figure(name: str, found: Iterable[Series]) -> Iterator[Series]:
    """As if they had come from `together`, which costs a store far more than a query for each does."""
    return (Series({**labels, _FIGURE: name}, points) for labels, points in found)


def target_of(labels: Labels) -> tuple[str, ...]:
    """The node, and what the scrape added. Samples that share it and a moment are of one scrape."""
    return labels.get("node", ""), *(f"{name}={labels[name]}" for name in sorted(labels.keys() - _NOT_THE_TARGETS))


def by_moment(
    found: Iterable[Series], scope: Sequence[str] | None = None
) -> dict[tuple[float, tuple[str, ...]], StoredFigures]:
    """By moment and the values of `scope`; with none, by moment and target."""
    moments: dict[tuple[float, tuple[str, ...]], StoredFigures] = defaultdict(StoredFigures)
    for labels, points in found:
        key = target_of(labels) if scope is None else tuple(labels.get(name, "") for name in scope)
        for moment, value in points:
            if math.isfinite(value):
                moments[moment, key].samples[labels[_FIGURE]].append(Sample(labels, value))
    return moments
