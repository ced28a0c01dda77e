"""Entries from each source that a store has, with no card's time counted twice. Pure, but for the clock."""

import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from gpuledger.ledger import overlay
from gpuledger.ledger.activity import add_activity
from gpuledger.ledger.dcgm.read import BetterSources, ExporterLedger, whole_hours
from gpuledger.ledger.dcgm.search import exporters_clusters
from gpuledger.ledger.entries import OF_DCGM, OF_SIDECAR, Entries, EntryKind
from gpuledger.ledger.request import EVERY_CLUSTER, Clusters, Detail
from gpuledger.ledger.scouting import SETTLED, UnknownClusterError
from gpuledger.ledger.sidecars.read import read_sidecar_entries
from gpuledger.ledger.stored import read_entries
from gpuledger.sources.choice import SourceChoice, SourceKind
from gpuledger.sources.period import Period
from gpuledger.sources.promql import QueryStore, check_label
from gpuledger.wording import some
from gpuledger.workloads.conventions import BUILT_IN, Conventions


def _exporter_notes(entries: Entries) -> Iterator[str]:
    def nodes(which: str) -> str:
        found = entries.query(f"SELECT DISTINCT node FROM added WHERE {OF_DCGM} AND {which}")
        return some([node for (node,) in found])

    if unnamed := nodes(f"kind = '{EntryKind.UNOBSERVED}' AND busy_seconds IS NOT NULL AND held_seconds > 600"):
        yield f"On {unnamed}, dcgm-exporter names no holder for cards that seem to be held. They are (unobserved)."
    own = f"(SELECT node FROM added WHERE NOT {OF_DCGM})"
    if unmatched := nodes(f"gpu_uuid LIKE '%/%' AND EXISTS {own} AND node NOT IN {own}"):
        yield (
            f"dcgm-exporter's series of {unmatched} have no UUID. If gpuledger has the same node under another name, "
            "its cards count twice; then choose one with --source."
        )


class _Reading:
    def __init__(
        self,
        store: QueryStore,
        period: Period,
        clusters: Clusters,
        detail: Detail,
        track: Callable[[list[Any]], Iterable[Any]],
        conventions: Conventions,
    ) -> None:
        self._asked, self._conventions = (store, period, clusters, detail, track), conventions
        self.entries, self.other_clusters = Entries(), set[str]()
        self.has_lesser = False
        self.seen_by_the_exporter: set[tuple[str, int]] = set()

    def read_readers(self) -> None:
        try:
            self.entries = read_entries(*self._asked)
        except UnknownClusterError as error:  # another source may have it
            self.other_clusters |= error.known

    def read_sidecars(self) -> None:
        sidecars = read_sidecar_entries(*self._asked, self._conventions)
        if sidecars.query("SELECT 1 FROM added LIMIT 1"):
            overlay.add_sidecars(self.entries, sidecars)
            self.has_lesser = True
            if self.entries.query(f"SELECT 1 FROM added WHERE {OF_SIDECAR} LIMIT 1"):
                self.entries.notes += sidecars.notes

    def read_exporter(self) -> None:
        store, period, clusters, detail, track = self._asked
        label, only = clusters
        entries, now = self.entries, int(time.time()) - SETTLED
        hours, match = whole_hours(period, now), {label: only} if only else {}
        if not (found := exporters_clusters(store, hours, match, label)) and only:
            found, match = exporters_clusters(store, hours, {}, label), {}
            self.other_clusters |= found - {""}
            found = set() if self.other_clusters else found
        if not found:
            return
        better = BetterSources(
            overlay.known_times(entries), overlay.listed_times(entries), overlay.nodes_of_cards(entries)
        )
        ledger = ExporterLedger(store, match, label, self._conventions, better, now)
        for batch in ledger.entries(period, detail, track):
            entries.extend(batch)
        if Detail.ACTIVITY in detail:
            add_activity(entries, store, match, label, hours)
        self.has_lesser, self.seen_by_the_exporter = True, ledger.seen
        if only and not match:
            entries.query(f"UPDATE added SET cluster = ? WHERE {OF_DCGM}", [only])
            entries.notes.append(clusters.unlabelled_note(store.name))


def read_combined(
    store: QueryStore,
    period: Period,
    clusters: Clusters = EVERY_CLUSTER,
    detail: Detail = Detail.ALL,
    track: Callable[[list[Any]], Iterable[Any]] = iter,
    choice: SourceChoice = SourceChoice.AUTO,
    conventions: Conventions = BUILT_IN,
) -> Entries:
    """`conventions` apply to pods that are known only from kube-state-metrics."""
    check_label(clusters.label)
    reading = _Reading(store, period, clusters, detail, track, conventions)
    if SourceKind.READER in choice.kinds:
        reading.read_readers()
    if SourceKind.SIDECAR in choice.kinds:
        reading.read_sidecars()
    if SourceKind.DCGM in choice.kinds:
        reading.read_exporter()
    entries = reading.entries
    if reading.has_lesser:
        overlay.settle(entries, reading.seen_by_the_exporter)
        entries.notes[:] = dict.fromkeys([*entries.notes, *_exporter_notes(entries)])
    if reading.other_clusters and not entries.query("SELECT 1 FROM added LIMIT 1"):
        raise UnknownClusterError(store.name, clusters.only, reading.other_clusters)
    return entries
