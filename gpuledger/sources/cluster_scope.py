"""One cluster of a store that may have several."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from gpuledger.cluster.http import Fetcher
from gpuledger.errors import GpuledgerError
from gpuledger.metrics import Metric
from gpuledger.schema import PREFIX, SERIES_LABELS, SIDECAR_PREFIX
from gpuledger.sources.prometheus import Prometheus
from gpuledger.sources.promql import matchers
from gpuledger.sources.selectors import with_matcher
from gpuledger.wording import some

_MOST_NAMES = 20
Starts = dict[str, dict[str, float]]  # when each reader started, by node and then by cluster


def check_label(label: str) -> None:
    if not re.fullmatch(r"[a-zA-Z_][a-zA-Z0-9_]*", label) or label.startswith("__"):
        raise GpuledgerError(f"--cluster-label {label!r} is not the name of a Prometheus label")
    if label in SERIES_LABELS:
        raise GpuledgerError(f"--cluster-label cannot be {label!r}, which is one of the reader's own labels")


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
        service = store._service
        super().__init__(_ScopedService(service, matcher, service.name) if matcher else service, store._at)
        self.warnings = store.warnings

    def starts(self, label: str, seconds: int = 0) -> Starts:
        selectors = (prefix + Metric.READER_START_TIME for prefix in (PREFIX, SIDECAR_PREFIX))
        latest = (f"last_over_time({each}[{seconds}s])" if seconds else each for each in selectors)
        (samples,) = self._present(" or ".join(f"max by ({label},node) ({each})" for each in latest))
        starts: Starts = defaultdict(dict)
        for labels, value in samples:
            starts[labels.get("node", "")][labels.get(label, "")] = value
        return starts


def _namesakes(now: Starts, ever: Starts) -> list[str]:
    """One reader under two names is one node. A label that was added or dropped meanwhile makes no second cluster."""
    named = ((node, [start for name, start in each.items() if name]) for node, each in ever.items())
    at_once = ((node, list(each.values())) for node, each in now.items())
    return sorted({node for node, starts in (*named, *at_once) if len(set(starts)) > 1})


def of_one_cluster(store: Prometheus, label: str, wanted: str | None, seconds: int = 0) -> tuple[Prometheus, list[str]]:
    """The store to ask, and notes. `seconds` is how far back it will be asked."""
    now = _Clusters(store).starts(label)
    ever = _Clusters(store).starts(label, seconds) if seconds > 0 else now
    found = {name for each in (*now.values(), *ever.values()) for name in each}
    names = sorted(found - {""})
    listed = some(names, _MOST_NAMES) + (f", and series with no {label!r} label" if "" in found else "")
    if not wanted:
        if namesakes := _namesakes(now, ever):
            raise GpuledgerError(
                f"{store.name} has several clusters with the node {some(namesakes, 3)}: {listed}; choose with --cluster"
            )
        return store, [f"These are several clusters together: {listed}. --cluster chooses one."] * (len(names) > 1)
    if not names:
        return store, [f"{store.name} has no {label!r} label, so it is taken to be cluster {wanted}."] * bool(found)
    if wanted not in names:
        raise GpuledgerError(f"{store.name} has no cluster {wanted!r} at that time; it has {listed}")
    return _Clusters(store, matchers({label: wanted})[1:-1]), []
