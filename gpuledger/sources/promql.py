"""PromQL's building blocks, and what a store must answer. Pure."""

import json
import re
from collections.abc import Iterable
from typing import NamedTuple, Protocol

from gpuledger.errors import GpuledgerError
from gpuledger.metrics import labels_of
from gpuledger.schema import SERIES_LABELS
from gpuledger.sources.figures import Labels, Sample, Source

_SPECIAL = re.compile(r"[\\.+*?()|\[\]{}^$]")


class Series(NamedTuple):
    labels: Labels
    points: list[tuple[float, float]]  # time and value


class Matrix(NamedTuple):
    """Series as they were decoded, for answers of millions of points."""

    labels: list[dict[str, str]]
    lengths: list[int]
    numbers: list[float | str]  # of each series in turn: a time, its value, the next time...


def check_label(label: str) -> None:
    if not re.fullmatch(r"[a-zA-Z_][a-zA-Z0-9_]*", label) or label.startswith("__"):
        raise GpuledgerError(f"--cluster-label {label!r} is not the name of a Prometheus label")
    if label in SERIES_LABELS:
        raise GpuledgerError(f"--cluster-label cannot be {label!r}, which is one of the reader's own labels")


def one_of(label: str, values: Iterable[str]) -> str:
    """A matcher for exactly these values."""
    pattern = "|".join(_SPECIAL.sub(r"\\\g<0>", value) for value in values)
    return f"{label}=~{json.dumps(pattern, ensure_ascii=False)}"


def matchers(match: Labels, *more: str) -> str:
    """Values come from users and from the cluster. A JSON string is a valid PromQL string, whatever is in it."""
    return (
        "{"
        + ",".join([*more, *(f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in match.items())])
        + "}"
    )


def once(metric: str, expression: str) -> str:
    """Two scrape jobs, or two replicas of Prometheus, hold the same series twice."""
    return f"max by ({','.join(labels_of(metric))}) ({expression})"


class QueryStore(Source, Protocol):
    """A source that also keeps the past, and answers PromQL."""

    def at(self, moment: float | None) -> "QueryStore":
        """The same store, asked as of that time."""

    def instant(self, expression: str) -> list[Sample]: ...

    def raw(self, selector: str) -> list[Series]: ...

    def stepped(self, expression: str, start: float, end: float, step: float) -> list[Series]: ...

    def matrix(self, expression: str, start: float, end: float, step: float) -> Matrix:
        """As `stepped`. Where `start` is `end` it is an instant query, which may ask for raw samples."""

    def retention(self) -> str: ...
