"""kube-state-metrics' series, apart from how they were scraped, and its spelling of Kubernetes' names. Pure."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

from gpuledger.sources.dcgm.labels import EXPORTED, innermost
from gpuledger.sources.figures import Labels
from gpuledger.sources.promql import Matrix
from gpuledger.workloads.conventions import Conventions
from gpuledger.workloads.sharing import COUNTED_RESOURCES, GPU_WORDS, MIG_PREFIX, VOLCANO_NUMBER, looks_like_gpu

_DISPLACEABLE = ("namespace", "pod", "container", "node", "uid", "name", "job_name")


class KubeSeries(NamedTuple):
    """A stretch of steps at which a series was there, and was not 0."""

    cluster: str
    labels: Labels
    first: float
    last: float
    step: float  # each point is the last sample of this many seconds
    value: float

    def label(self, name: str) -> str:
        value = self.labels.get(name, "")
        return "" if value == "<none>" else value

    def is_of(self, cluster: str) -> bool:
        return not cluster or self.cluster in ("", cluster)

    def distance(self, moment: float) -> tuple[float, float]:
        """Its first sample is somewhere in the step before `first`, so of two that share a step the nearer wins."""
        outside = max(self.first - self.step - moment, moment - self.last, 0)
        return outside, max(self.first - moment, moment - (self.last - self.step), 0)


def nearest(series: Iterable[KubeSeries], moment: float) -> KubeSeries | None:
    return min(series, key=lambda each: (each.distance(moment), -each.last), default=None)


def read_series(answer: Matrix, cluster_label: str, step: float, longest_gap: float) -> Iterator[KubeSeries]:
    # An empty label is not stored. So a pod with no node yet has only its target's `node`, and others show that.
    scrapes = [(labels.get(cluster_label, ""), labels.get("job", "")) for labels in answer.labels]
    displaced = {scrape for scrape, labels in zip(scrapes, answer.labels, strict=True) if EXPORTED + "node" in labels}
    position = 0
    for scrape, stored, length in zip(scrapes, answer.labels, answer.lengths, strict=True):
        numbers, position = answer.numbers[position : position + 2 * length], position + 2 * length
        labels = stored | {name: innermost(stored, name) for name in _DISPLACEABLE}
        if scrape in displaced and EXPORTED + "node" not in stored:
            labels["node"] = ""
        for first, last, value in _stretches(numbers, longest_gap):
            yield KubeSeries(scrape[0], labels, first, last, step, value)


def _stretches(numbers: Sequence[float | str], longest_gap: float) -> Iterator[tuple[float, float, float]]:
    first = last = value = 0.0
    for moment, now in zip(map(float, numbers[::2]), map(float, numbers[1::2]), strict=True):
        if value > 0 and (now != value or moment - last > longest_gap):
            yield first, last, value
            value = 0.0
        first, last, value = first if value > 0 else moment, moment, now
    if value > 0:
        yield first, last, value


def _sanitized(name: str) -> str:
    return re.sub(r"[^a-zA-Z0-9_]", "_", name)


@cache
def _mangled(key: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", _sanitized(key)).lower()


class MangledKeys(dict[str, str]):
    """A pod's labels or annotations. Their keys cannot be restored, so a key that is looked for is mangled too."""

    def __init__(self, series: KubeSeries | None, prefix: str) -> None:
        labels = series.labels if series else {}
        super().__init__({key.removeprefix(prefix): value for key, value in labels.items() if key.startswith(prefix)})

    def __contains__(self, key: object) -> bool:
        return super().__contains__(_mangled(str(key)))

    def __getitem__(self, key: str) -> str:
        return super().__getitem__(_mangled(key))

    def get(self, key: str, default: str | None = None) -> str | None:  # type: ignore[override]
        return super().get(_mangled(key), default)


class GpuResources:
    """The resources that count devices or look like GPUs, by the value of the label `resource`."""

    _MIG = _sanitized(MIG_PREFIX)

    def __init__(self, conventions: Conventions) -> None:
        names = sorted({*COUNTED_RESOURCES, VOLCANO_NUMBER, *conventions.gpu_resources})
        self._names = {_sanitized(name): name for name in names}

    @property
    def matcher(self) -> str:
        return f'resource=~"{"|".join(self._names)}|{self._MIG}.+|(?i:.*({GPU_WORDS}).*)"'

    def counts_devices(self, series: KubeSeries) -> bool:
        return series.label("resource") in self._names or series.label("resource").startswith(self._MIG)

    def has(self, series: KubeSeries) -> bool:
        return self.counts_devices(series) or looks_like_gpu(series.label("resource"))

    def name_of(self, series: KubeSeries) -> str:
        stored = series.label("resource")
        return self._names.get(stored) or MIG_PREFIX + stored.removeprefix(self._MIG).replace("_", ".")
