"""One cluster of a store that may have several."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Collection
from itertools import combinations, starmap
from typing import NamedTuple

from gpuledger.cluster.errors import ApiError
from gpuledger.errors import GpuledgerError
from gpuledger.metrics import Metric
from gpuledger.schema import PREFIX, SIDECAR_PREFIX
from gpuledger.sources.choice import SourceChoice
from gpuledger.sources.dcgm.fields import SIGNS_OF_A_DEVICE
from gpuledger.sources.dcgm.labels import UUID_LABELS, Exporters, address_of, device_of
from gpuledger.sources.dcgm.latest_reader import any_of
from gpuledger.sources.figures import Labels
from gpuledger.sources.prometheus import Prometheus, RewritingService
from gpuledger.sources.promql import matchers, one_of
from gpuledger.sources.selectors import EXPORTER_PREFIXES, with_matcher
from gpuledger.wording import some

_MOST_NAMES = 20
_HANDOVER = 600  # seconds for which a reader may be scraped under both its old labels and its new
_LOOKS = 24  # at the exporter's past, whose series are too many to read whole for this
_OF_A_CARD = ("Hostname", "hostname", "node", "kubernetes_node", "instance", "gpu", *UUID_LABELS)
_ByReader = dict[tuple[str, str], float]  # by node and cluster


class _Reader(NamedTuple):
    cluster: str
    started: float
    first: float  # of its rounds
    last: float


class _Clusters(Prometheus):
    """Those of a store, or only the one that `matcher_for` selects for each metric."""

    def __init__(self, store: Prometheus, matcher_for: Callable[[str], str] | None = None) -> None:
        service = store.service
        if matcher_for:
            service = RewritingService(service, lambda query: with_matcher(query, matcher_for))
        super().__init__(service, store.moment)
        self.warnings = store.warnings

    def _by_reader(self, label: str, aggregation: str, metric: Metric, over_time: str, seconds: int) -> _ByReader:
        selectors = (prefix + metric for prefix in (PREFIX, SIDECAR_PREFIX))
        values = (f"{over_time}_over_time({each}[{seconds}s])" if seconds else each for each in selectors)
        (samples,) = self.present(" or ".join(f"{aggregation} by ({label},node) ({each})" for each in values))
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

    def exported(self, by: Collection[str], seconds: int) -> list[Labels]:
        """These labels of dcgm-exporter's series."""
        expression = f"count by ({','.join(by)}) ({any_of(SIGNS_OF_A_DEVICE)})"
        if not seconds:
            return [labels for labels, _ in self.present(expression)[0]]
        end, step = self.moment or time.time(), math.ceil(seconds / _LOOKS)
        return list(self.matrix(expression, end - step * _LOOKS, end, step).labels)

    def exporters_namesakes(self, label: str, seconds: int) -> list[str]:
        """A cluster that was renamed has the same cards under both names."""
        cards: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
        for labels in self.exported((label, *_OF_A_CARD), seconds):
            if (cluster := labels.get(label)) and (device := device_of(labels)):
                node = Exporters(label).stated_node(labels) or address_of(labels)
                cards[node][cluster].add(device.card if device.has_uuid else cluster)
        return [node for node, each in cards.items() if any(starmap(set.isdisjoint, combinations(each.values(), 2)))]


def _are_two(one: _Reader, other: _Reader) -> bool:
    """A cluster that was renamed, or that got its label later or from only one scrape job, is still one."""
    at_once = min(one.last, other.last) - max(one.first, other.first) > _HANDOVER
    are_two_lives = one.started != other.started
    return at_once or are_two_lives if one.cluster and other.cluster else at_once and are_two_lives


def _scope(label: str, wanted: str, own: set[str], exported: set[str]) -> Callable[[str], str]:
    """`own` and `exported` are the label's values. One source may have the label, and the other lack it."""
    exactly, or_none = matchers({label: wanted})[1:-1], one_of(label, (wanted, ""))

    def matcher_for(metric: str) -> str:
        is_ours, is_exporters = metric.startswith(PREFIX), metric.startswith(EXPORTER_PREFIXES)
        concerned = [own] if is_ours else [exported] if is_exporters else [own, exported]
        return or_none if {""} in concerned or (not is_ours and own | exported == {wanted}) else exactly

    return matcher_for


def of_one_cluster(
    store: Prometheus, label: str, wanted: str | None, seconds: int = 0, choice: SourceChoice = SourceChoice.AUTO
) -> tuple[Prometheus, list[str]]:
    """The store to ask, and notes. `seconds` is how far back it will be asked."""
    clusters, seconds = _Clusters(store), max(seconds, 300) if seconds else 0  # the present, too, reaches back so far
    readers = {} if choice is SourceChoice.DCGM else clusters.readers(label, seconds)
    own = {reader.cluster for of_node in readers.values() for reader in of_node}
    try:
        of_exporters = [] if choice is SourceChoice.GPULEDGER else clusters.exported((label,), seconds)
    except ApiError:
        if not own:
            raise
        of_exporters = []  # our own series are still worth having, and whoever reads the exporter's tells of the fault
    exported = {labels.get(label, "") for labels in of_exporters}
    found = own | exported
    names = sorted(found - {""})
    listed = some(names, _MOST_NAMES) + (f", and series with no {label!r} label" if "" in found else "")
    if not wanted:
        namesakes = [node for node, each in readers.items() if any(starmap(_are_two, combinations(each, 2)))]
        if not namesakes and len(exported - {""}) > 1:
            namesakes = clusters.exporters_namesakes(label, seconds)
        if namesakes:
            raise GpuledgerError(
                f"{store.name} has several clusters with the node {some(namesakes, 3)}: {listed}; choose with --cluster"
            )
        return store, [f"These are several clusters together: {listed}. --cluster chooses one."] * (len(names) > 1)
    if found == {""}:
        return store, [f"{store.name} has no {label!r} label, so it is taken to be cluster {wanted}."]
    if names and wanted not in names and own != {""}:
        raise GpuledgerError(f"{store.name} has no cluster {wanted!r} at that time; it has {listed}")
    unlabelled = (whose for whose, values in (("gpuledger", own), ("dcgm-exporter", exported)) if values == {""})
    notes = [f"{whose}'s series have no {label!r} label, so they are taken to be {wanted}'s." for whose in unlabelled]
    return _Clusters(store, _scope(label, wanted, own, exported)), notes
