"""Metrics straight from the readers."""

import math
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from gpuledger.cluster.errors import ApiError
from gpuledger.cluster.http import Fetcher
from gpuledger.metrics import Metric
from gpuledger.schema import PREFIX, SIDECAR_PREFIX
from gpuledger.sources.exposition import parse_exposition as parse_exposition
from gpuledger.sources.figures import Labels, Sample, distinct, matching, of_a_sidecar, summed

_TIMEOUT = 5.0
_AT_ONCE = 32
_DECLARED = {prefix + each: each.declared.labels for each in Metric for prefix in (PREFIX, SIDECAR_PREFIX)}


class ScrapeTarget(NamedTuple):
    endpoint: Fetcher
    # Labels that its samples must neither contradict nor leave out. A tenant's pod can serve anything.
    scope: Labels
    is_sidecar: bool = False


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

    def scrape(self, targets: Iterable[ScrapeTarget], within: float = math.inf) -> None:
        """Of a node's readers the first that answers counts, so that its counters and their life are of one scrape."""
        targets, read = list(targets), set()
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            results = pool.map(partial(_scrape, deadline=time.monotonic() + within), targets)
            for target, result in zip(targets, results, strict=True):
                place = target.scope.get("node", target.endpoint.name)
                if isinstance(result, str):
                    self.failures.setdefault(place, result)
                elif target.is_sidecar or place not in read:
                    read.add(place)
                    self.add(result)


def _in_scope(name: str, samples: list[Sample], scope: Labels) -> list[Sample]:
    for label, value in scope.items():
        if_missing = None if label in _DECLARED[name] else value
        samples = [each for each in samples if each.labels.get(label, if_missing) == value]
    return samples


def _scrape(target: ScrapeTarget, deadline: float) -> dict[str, list[Sample]] | str:
    """Its samples, or why there are none."""
    if time.monotonic() > deadline:
        return "the others took too long"
    try:
        samples = parse_exposition(target.endpoint.fetch("/metrics", timeout=_TIMEOUT).decode(errors="replace"))
    except ApiError as error:
        return "not allowed to scrape it (get pods/proxy)" if error.forbidden else str(error)
    except (ValueError, LookupError):
        return f"{target.endpoint.name} does not answer in Prometheus's text format"
    if not samples:
        return f"{target.endpoint.name} is not a gpuledger reader"
    return {
        name: _in_scope(name, found, target.scope)
        for name, found in samples.items()
        if name in _DECLARED and (not target.is_sidecar or name.startswith(SIDECAR_PREFIX))
    }
