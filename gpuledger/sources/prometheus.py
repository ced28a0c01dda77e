"""Metrics from Prometheus, or from a store that answers as it does."""

import math
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import chain

import orjson

from gpuledger.cluster.errors import ApiError
from gpuledger.cluster.http import Fetcher
from gpuledger.cluster.retries import patiently
from gpuledger.metrics import Metric
from gpuledger.schema import PREFIX, SIDECAR_PREFIX
from gpuledger.sources.choice import SourceKind
from gpuledger.sources.figures import SOURCE_LABEL, Labels, Sample, distinct, of_a_sidecar
from gpuledger.sources.promql import Matrix, Series, matchers, once
from gpuledger.workloads.objects import Json, mappings, text

_TIMEOUT = 120.0
_POSITION = "gpuledger_position"
_ABOUT_THE_QUERY = ("PromQL info", "PromQL warning")  # as against the data


def _unless_read(sidecars: str) -> str:
    return f"({sidecars}) unless on (node) {Metric.READER_INFO.series}"


def _sum(metric: str, match: Labels, by: Sequence[str]) -> str:
    own, sidecars = PREFIX + metric + matchers(match), _unless_read(SIDECAR_PREFIX + metric + matchers(match))
    if SOURCE_LABEL not in by:
        return f"sum by ({','.join(by)}) ({once(metric, f'{own} or ({sidecars})')})"
    marked = f'label_replace({once(metric, sidecars)},"{SOURCE_LABEL}","{SourceKind.SIDECAR}","","")'
    return f"sum by ({','.join(by)}) ({once(metric, own)} or {marked})"


def _together(prefix: str, metrics: Sequence[str], match: Labels) -> str:
    """Google's managed Prometheus refuses a pattern of names, and `or` drops a series that differs only in its name."""
    return " or ".join(
        f'label_replace({prefix}{metric}{matchers(match)},"{_POSITION}","{position}","","")'
        for position, metric in enumerate(metrics)
    )


def _lacks(answer: Json) -> list[str]:
    """Why the answer may be only a part of the truth. VictoriaMetrics has a field of its own for that."""
    warnings = [str(each) for each in answer.get("warnings") or () if not str(each).startswith(_ABOUT_THE_QUERY)]
    return warnings or (["a part of its storage did not answer"] if answer.get("isPartial") is True else [])


def _samples(results: list[Json]) -> list[Sample]:
    samples = (Sample(each["metric"], float(each["value"][1])) for each in results)
    return [sample for sample in samples if math.isfinite(sample.value)]


@dataclass
class RewritingService:
    """Every query passes here, so none can be forgotten."""

    service: Fetcher
    rewrite: Callable[[str], str]

    def __post_init__(self) -> None:
        self.name = self.service.name

    def fetch(self, path: str, query: Mapping[str, str] | None = None, timeout: float = 10) -> bytes:
        if query and "query" in query:
            query = {**query, "query": self.rewrite(query["query"])}
        return self.service.fetch(path, query, timeout)


class Prometheus:
    """A partial answer is an error, except to `query`, `present` and `recent`, which add its cause to `warnings`."""

    def __init__(self, service: Fetcher, at: float | None = None) -> None:
        self.service, self.moment = service, at
        self.name = f"Prometheus at {service.name}"
        self.failures: Mapping[str, str] = {}
        self.warnings: list[str] = []

    def at(self, moment: float | None) -> "Prometheus":
        then = Prometheus(self.service, moment)
        then.warnings = self.warnings
        return then

    def _get(self, path: str, timeout: float = _TIMEOUT, *, may_lack: bool = False, **query: str) -> Json:
        try:
            answer = orjson.loads(patiently(partial(self.service.fetch, f"/api/v1/{path}", query, timeout)))
        except orjson.JSONDecodeError:
            answer = None
        if text(answer, "status") != "success":
            raise ApiError(f"{self.service.name} does not answer as Prometheus's query API does")
        if lacks := _lacks(answer):
            warning = f"{self.name} gave only a partial answer, with the warning: {'; '.join(lacks)[:300]}"
            if not may_lack:
                raise ApiError(warning)
            if warning not in self.warnings:
                self.warnings.append(warning)
        data: Json = answer["data"]
        return data

    def _evaluate(self, expression: str, timeout: float = _TIMEOUT, *, may_lack: bool = False) -> list[Json]:
        moment = f"{self.moment:.3f}" if self.moment else ""
        return mappings(self._get("query", timeout, may_lack=may_lack, query=expression, time=moment), "result")

    def _evaluate_range(self, expression: str, start: float, end: float, step: float) -> list[Json]:
        limits = {"start": f"{start:.3f}", "end": f"{end:.3f}", "step": f"{step:g}"}
        limits["max_source_resolution"] = "0s"  # or Thanos may answer a long step with means of five minutes
        return mappings(self._get("query_range", _TIMEOUT, may_lack=False, query=expression, **limits), "result")

    def instant(self, expression: str, timeout: float = _TIMEOUT) -> list[Sample]:
        return _samples(self._evaluate(expression, timeout))

    def raw(self, selector: str) -> list[Series]:
        return _series(self._evaluate(selector))

    def stepped(self, expression: str, start: float, end: float, step: float) -> list[Series]:
        return _series(self._evaluate_range(expression, start, end, step))

    def matrix(self, expression: str, start: float, end: float, step: float) -> Matrix:
        is_instant = start == end
        results = (
            self.at(end)._evaluate(expression) if is_instant else self._evaluate_range(expression, start, end, step)
        )
        # VictoriaMetrics dates the answer to a recent instant query a little earlier than it was asked for.
        points = [[(end, each["value"][1])] if "value" in each else each.get("values", ()) for each in results]
        numbers = list(chain.from_iterable(chain.from_iterable(points)))
        return Matrix([each["metric"] for each in results], list(map(len, points)), numbers)

    def retention(self) -> str:
        """Empty where the server does not tell."""
        try:
            return text(self._get("status/runtimeinfo"), "storageRetention")
        except ApiError:
            return ""

    def _at_once(self, expressions: Sequence[str]) -> list[list[Json]]:
        with ThreadPoolExecutor(4) as pool:
            return list(pool.map(partial(self._evaluate, may_lack=True), expressions))

    def present(self, *expressions: str) -> list[list[Sample]]:
        return list(map(_samples, self._at_once(expressions)))

    def recent(self, *selectors: str) -> list[list[Series]]:
        """Raw samples."""
        return list(map(_series, self._at_once(selectors)))

    def query(self, metrics: Sequence[str], match: Labels, by: Sequence[str] | None = None) -> dict[str, list[Sample]]:
        if by is not None:
            return dict(zip(metrics, self.present(*(_sum(each, match, by) for each in metrics)), strict=True))
        own, sidecars = (_together(prefix, metrics, match) for prefix in (PREFIX, SIDECAR_PREFIX))
        found: dict[str, list[Sample]] = {metric: [] for metric in metrics}
        of_readers, of_sidecars = self.present(own, _unless_read(sidecars))
        for labels, value in chain(of_readers, map(of_a_sidecar, of_sidecars)):
            stored = {name: each for name, each in labels.items() if name != _POSITION}
            found[metrics[int(labels[_POSITION])]].append(Sample(stored, value))
        return {metric: distinct(metric, samples) for metric, samples in found.items()}


def _series(results: list[Json]) -> list[Series]:
    return [Series(each["metric"], [(float(time), float(value)) for time, value in each["values"]]) for each in results]
