"""Metrics straight from the readers."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from prometheus_client.parser import text_string_to_metric_families

from gpuledger.cluster.errors import ApiError
from gpuledger.cluster.http import Fetcher
from gpuledger.metrics import Metric
from gpuledger.schema import PREFIX, SIDECAR_PREFIX
from gpuledger.sources.figures import Labels, Sample, distinct, matching, of_a_sidecar, summed

_TIMEOUT = 5.0


class ScrapeTarget(NamedTuple):
    endpoint: Fetcher
    # Labels that its samples must not contradict. A tenant's pod can serve anything.
    scope: Labels
    is_sidecar: bool = False


@lru_cache(maxsize=4096)
def _parse_labels(text: str) -> Labels:
    """A container's fifteen metrics share one label text, and the library's parser is slow."""
    (family,) = text_string_to_metric_families(f"m{{{text}}} 0")
    return family.samples[0].labels


def parse_exposition(text: str) -> dict[str, list[Sample]]:
    """Our own metrics, by their full names. Raises ValueError for a line of ours that is not a sample."""
    samples = defaultdict(list)
    for line in text.split("\n"):
        if line.startswith(PREFIX) and "{" in line:
            name, _, rest = line.partition("{")
            labels, _, after = rest.rpartition("}")
            if math.isfinite(value := float((after.split() or [""])[0])):
                samples[name].append(Sample(_parse_labels(labels), value))
    return samples


@dataclass
class Scraped:
    """A source over samples at hand."""

    name: str = "the readers"
    samples: dict[str, list[Sample]] = field(default_factory=lambda: defaultdict(list))
    failures: dict[str, str] = field(default_factory=dict)

    @property
    def nodes_with_reader(self) -> set[str]:
        return {labels.get("node", "") for labels, _ in self.samples[Metric.READER_INFO.series]}

    def add(self, samples: dict[str, list[Sample]]) -> None:
        for name, found in samples.items():
            self.samples[name] += found

    def query(self, metrics: Sequence[str], match: Labels, by: Sequence[str] | None = None) -> dict[str, list[Sample]]:
        covered, found = self.nodes_with_reader, {}
        for metric in metrics:
            sidecars = (
                each for each in self.samples[SIDECAR_PREFIX + metric] if each.labels.get("node") not in covered
            )
            own = matching(self.samples[PREFIX + metric], match)
            chosen = distinct(metric, (*own, *map(of_a_sidecar, matching(sidecars, match))))
            found[metric] = chosen if by is None else summed(chosen, by)
        return found

    def scrape(self, targets: Iterable[ScrapeTarget]) -> None:
        targets = list(targets)
        with ThreadPoolExecutor(32) as pool:
            for target, result in zip(targets, pool.map(_scrape, targets), strict=True):
                if isinstance(result, str):
                    self.failures.setdefault(target.scope.get("node", target.endpoint.name), result)
                else:
                    self.add(result)


def _scrape(target: ScrapeTarget) -> dict[str, list[Sample]] | str:
    """Its samples, or why there are none."""
    try:
        samples = parse_exposition(target.endpoint.fetch("/metrics", timeout=_TIMEOUT).decode(errors="replace"))
    except ApiError as error:
        return "not allowed to scrape it (get pods/proxy)" if error.forbidden else str(error)
    except ValueError:
        return f"{target.endpoint.name} does not answer in Prometheus's text format"
    if not samples:
        return f"{target.endpoint.name} is not a gpuledger reader"
    return {
        name: [
            each for each in found if all(each.labels.get(key, value) == value for key, value in target.scope.items())
        ]
        for name, found in samples.items()
        if not target.is_sidecar or name.startswith(SIDECAR_PREFIX)
    }
