"""One cluster of a store that may have several."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations, starmap
from typing import NamedTuple

from gpuledger.cluster.http import Fetcher
from gpuledger.errors import GpuledgerError
from gpuledger.metrics import Metric
from gpuledger.schema import PREFIX, SIDECAR_PREFIX
from gpuledger.sources.prometheus import Prometheus
from gpuledger.sources.promql import matchers
from gpuledger.sources.selectors import with_matcher
from gpuledger.wording import some

_MOST_NAMES = 20
_HANDOVER = 600  # seconds for which a reader may be scraped under both its old labels and its new
_ByReader = dict[tuple[str, str], float]  # by node and cluster


class _Reader(NamedTuple):
    cluster: str
    started: float
    first: float  # of its rounds
    last: float


@dataclass
class _ScopedService:
    """Every query passes here, so none can be forgotten."""

    service: Fetcher
    matcher: str
    name: str

    def fetch(self, path: str, query: Mapping[str, str] | None = None, timeout: float = 10) -> bytes:
        if query and "query" in query:
            query = {**query, "query": with_matcher(query["query"], lambda metric: self.matcher)}
        return self.service.fetch(path, query, timeout)


class _Clusters(Prometheus):
    """Those of a store, or only the one that `matcher` selects."""

    def __init__(self, store: Prometheus, matcher: str = "") -> None:
        service = store.service
        super().__init__(_ScopedService(service, matcher, service.name) if matcher else service, store.moment)
        self.warnings = store.warnings

    def _by_reader(self, label: str, aggregation: str, metric: Metric, over_time: str, seconds: int) -> _ByReader:
        selectors = (prefix + metric for prefix in (PREFIX, SIDECAR_PREFIX))
        values = (f"{over_time}_over_time({each}[{seconds}s])" if seconds else each for each in selectors)
        (samples,) = self._present(" or ".join(f"{aggregation} by ({label},node) ({each})" for each in values))
        return {(labels.get("node", ""), labels.get(label, "")): value for labels, value in samples}

    def readers(self, label: str, seconds: int) -> dict[str, list[_Reader]]:
        """By node: those of the last `seconds`, or of the present."""
        starts = self._by_reader(label, "max", Metric.READER_START_TIME, "last", seconds)
        firsts: _ByReader = {}
        lasts: _ByReader = {}
        if seconds and len({node for node, _ in starts}) < len(starts):
            firsts, lasts = (
                self._by_reader(label, each, Metric.READER_LAST_ROUND, each, seconds) for each in ("min", "max")
            )
        readers = defaultdict(list)
        for key, started in starts.items():
            readers[key[0]].append(_Reader(key[1], started, firsts.get(key, -math.inf), lasts.get(key, math.inf)))
        return readers


def _are_two(one: _Reader, other: _Reader) -> bool:
    """A cluster that was renamed, or that got its label later or from only one scrape job, is still one."""
    at_once = min(one.last, other.last) - max(one.first, other.first) > _HANDOVER
    are_two_lives = one.started != other.started
    return at_once or are_two_lives if one.cluster and other.cluster else at_once and are_two_lives


def of_one_cluster(store: Prometheus, label: str, wanted: str | None, seconds: int = 0) -> tuple[Prometheus, list[str]]:
    """The store to ask, and notes. `seconds` is how far back it will be asked."""
    # The present, too, reaches back five minutes.
    readers = _Clusters(store).readers(label, max(seconds, 300) if seconds else 0)
    found = {reader.cluster for of_node in readers.values() for reader in of_node}
    names = sorted(found - {""})
    listed = some(names, _MOST_NAMES) + (f", and series with no {label!r} label" if "" in found else "")
    if not wanted:
        if namesakes := [node for node, each in readers.items() if any(starmap(_are_two, combinations(each, 2)))]:
            raise GpuledgerError(
                f"{store.name} has several clusters with the node {some(namesakes, 3)}: {listed}; choose with --cluster"
            )
        return store, [f"These are several clusters together: {listed}. --cluster chooses one."] * (len(names) > 1)
    if found == {""}:
        return store, [f"{store.name} has no {label!r} label, so it is taken to be cluster {wanted}."]
    if names and wanted not in names:
        raise GpuledgerError(f"{store.name} has no cluster {wanted!r} at that time; it has {listed}")
    return _Clusters(store, matchers({label: wanted})[1:-1]), []
