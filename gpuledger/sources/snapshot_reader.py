"""Gathering what the audit judges."""

import time
from collections.abc import Collection, Iterable, Mapping

from gpuledger.cluster.errors import ApiError
from gpuledger.cluster.inventory import Inventory
from gpuledger.cluster.nodes import NodeView
from gpuledger.errors import GpuledgerError
from gpuledger.sources.choice import SourceChoice, SourceKind
from gpuledger.sources.figures import Source, Use, read_cards, read_uses
from gpuledger.sources.lives import REMEMBERED, earlier_counts, read_lives
from gpuledger.sources.open_past import OpenPast
from gpuledger.sources.past_reader import PastReader
from gpuledger.sources.past_snapshots import stalled_series
from gpuledger.sources.period import LATE_DATA, Period, first_round
from gpuledger.sources.prometheus import Prometheus
from gpuledger.sources.session import FoundMetrics, Session
from gpuledger.sources.sidecar_store import sidecar_store, sidecars_past
from gpuledger.sources.sightings_reader import read_sightings
from gpuledger.sources.snapshot import Snapshot
from gpuledger.workloads.kinds import NODE
from gpuledger.workloads.objects import Meta, text, timestamp

_NO_CLUSTER = "there is no cluster"


def _refusal(error: ApiError) -> str:
    if not error.forbidden:
        raise error
    return str(error)


def _first_of_ours(store: Prometheus, period: Period) -> float | None:
    first = first_round(store, period)
    if first is None or first > period.start + LATE_DATA:
        return min(filter(None, (first, first_round(sidecar_store(store), period))), default=None)
    return first


def note_annotations(snapshot: Snapshot, inventory: Inventory) -> None:
    for meta in (*(pod.meta for pod in inventory.pods), *inventory.other_pods):
        snapshot.annotations["pod", meta.namespace, meta.name] = meta.annotations
    for job, _ in inventory.jobs:
        snapshot.annotations["job", job.meta.namespace, job.kind, job.name] = job.meta.annotations
    for alias, key in inventory.aliases.items():  # a finding has the job's name as the reader gave it
        own, of_whole = (snapshot.annotations.get(("job", *each), {}) for each in (alias, key))
        snapshot.annotations["job", *alias] = {**of_whole, **own}


def note_nodes(snapshot: Snapshot, nodes: Iterable[NodeView]) -> None:
    snapshot.annotations |= {("node", node.name): node.meta.annotations for node in nodes}


def note_namespaces(snapshot: Snapshot, annotations: Mapping[str, Mapping[str, str]]) -> None:
    snapshot.annotations |= {("namespace", name): own for name, own in annotations.items()}


def read_figures(snapshot: Snapshot, source: Source) -> list[Use]:
    """Into the snapshot. Returns the series of which only counters are left."""
    snapshot.lives = read_lives(source)  # first, so that no counter is older than the life that it is taken for
    uses = read_uses(source, {}, ended_too=True)
    snapshot.uses, snapshot.cards = [use for use in uses if use.is_live], read_cards(source, {})
    return [use for use in uses if not use.is_live]


class SnapshotReader:
    """A part that may not be read is not an error. It stays None in the snapshot, and `reasons` says why."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self.snapshot, self.choice = Snapshot(time.time(), cluster=session.target.cluster or ""), session.choice
        self.cluster_label, self.conventions = session.target.cluster_label, session.conventions
        self.reasons = {"pods": _NO_CLUSTER, "nodes": _NO_CLUSTER, "stalled": "it needs Prometheus"}
        self.notes: list[str] = []
        self.inventory: Inventory | None = None
        self.ended: list[Use] = []  # the series of which only counters are left
        self.failures: dict[str, str] = {}  # of the queries for the snapshot's `stalled` and `earlier`

    def read_cluster(self, namespace: str) -> None:
        if (client := self._session.optional_client) is None:
            return
        snapshot, facts = self.snapshot, self._session.facts
        try:
            self.inventory = inventory = self._session.inventory(namespace)
            snapshot.pods = inventory.pods
            note_annotations(snapshot, inventory)
        except ApiError as error:
            self.reasons["pods"] = _refusal(error)
        try:
            snapshot.nodes = facts.nodes()
            note_nodes(snapshot, snapshot.nodes)
        except ApiError as error:
            self.reasons["nodes"] = _refusal(error)
        try:
            note_namespaces(snapshot, facts.namespace_annotations(client))
            snapshot.admission = facts.admission(client)
        except ApiError as error:
            _refusal(error)

    def read_plugin_configs(self, named: str | None) -> str:
        """After `read_cluster`. Returns why they could not be read, if so."""
        client, snapshot = self._session.optional_client, self.snapshot
        try:
            if client and snapshot.nodes:
                snapshot.plugin_configs = self._session.facts.plugin_configs(client, snapshot.nodes, named)
        except ApiError as error:
            return _refusal(error)
        return ""

    def read_metrics(self, stall_query: str = "") -> FoundMetrics:
        snapshot = self.snapshot
        source, snapshot.readers, notes = found = self._session.metrics(snapshot.pods or (), may_lack=True)
        if source is None:
            self.reasons["uses"] = self.reasons["stalled"] = f"no metrics: {notes[0].partition(': ')[2]}"
            return found
        self.notes += self._session.notes_on_clusters(source)
        self.ended = read_figures(snapshot, source)
        try:
            if stall_query and (prometheus := self._session.cluster_prometheus):
                snapshot.stalled = stalled_series(prometheus, stall_query)
                if any(use.source is SourceKind.SIDECAR for use in snapshot.uses or ()):
                    snapshot.stalled |= stalled_series(sidecar_store(prometheus), stall_query)
        except ApiError as error:
            snapshot.stalled, self.failures["stalled"] = set(), str(error)
        return found

    def read_earlier_counts(self, nodes: Collection[str]) -> None:
        """Of the holders on these nodes, if there is a Prometheus."""
        snapshot = self.snapshot
        period = Period(int(snapshot.moment) - REMEMBERED, int(snapshot.moment))
        try:
            if nodes and (prometheus := self._session.cluster_prometheus):
                snapshot.earlier = earlier_counts(prometheus, period, nodes, snapshot.lives)
        except ApiError as error:
            self.failures["earlier"] = str(error)

    def _nodes_created(self) -> dict[str, float | None] | None:
        client = self._session.optional_client
        if client is None or self.snapshot.nodes is None:
            return None
        return {
            Meta.of(node).name: timestamp(text(node, "metadata", "creationTimestamp")) for node in client.list(NODE)
        }

    def open_past(self, since: float) -> OpenPast:
        session = self._session
        whole = session.need_prometheus("--since")
        period = Period(int(since), int(self.snapshot.moment))
        if period.seconds <= 0:
            raise GpuledgerError("--since is in the future")
        prometheus = session.cluster_prometheus or whole
        first = None if session.choice is SourceChoice.DCGM else _first_of_ours(prometheus, period)
        gpu_nodes = {node.name for node in self.snapshot.nodes or () if node.has_gpus}
        seen = read_sightings(prometheus, period, first, self._nodes_created(), gpu_nodes)
        readers = PastReader(prometheus, seen) if seen.runs else None
        return OpenPast(prometheus, seen, first, readers, sidecars_past(prometheus, seen))

    def exporters_store(self) -> Prometheus | None:
        return self._session.exporter_prometheus
