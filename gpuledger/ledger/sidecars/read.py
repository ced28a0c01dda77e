"""Entries from the sidecars' series in a store. Pure, but for the clock: the store is passed in."""

import time
from collections.abc import Callable, Iterable
from typing import Any

from gpuledger.ledger.entries import Entries, EntryKind
from gpuledger.ledger.labelling import Labeller
from gpuledger.ledger.readings import CONTAINER_COUNTERS, read_ahead
from gpuledger.ledger.request import EVERY_CLUSTER, Clusters, Detail
from gpuledger.ledger.sidecars.blanks import Blank, BlankCause, blank_notes
from gpuledger.ledger.sidecars.booking import SidecarBooking
from gpuledger.ledger.sidecars.bystanders import PodHour, bystanders
from gpuledger.ledger.sidecars.doubts import believable
from gpuledger.ledger.sidecars.search import SidecarSearch
from gpuledger.sources.choice import SourceKind
from gpuledger.sources.period import Period
from gpuledger.sources.promql import QueryStore
from gpuledger.units import HOUR
from gpuledger.wording import some
from gpuledger.workloads.conventions import BUILT_IN, Conventions

_WATCHED = "SELECT DISTINCT cluster, namespace, pod, hour FROM added WHERE pod != ''"
_UNWATCHED = f"""
    INSERT INTO added BY NAME
    SELECT hour, min(start_time) AS start_time, max(end_time) AS end_time, cluster, node,
        '{EntryKind.UNWATCHED}' AS kind, '{SourceKind.SIDECAR}' AS source
    FROM added GROUP BY hour, cluster, node"""


def read_sidecar_entries(
    store: QueryStore,
    period: Period,
    clusters: Clusters = EVERY_CLUSTER,
    detail: Detail = Detail.ALL,
    track: Callable[[list[Any]], Iterable[Any]] = iter,
    conventions: Conventions = BUILT_IN,
) -> Entries:
    """Also where another source has the same cards."""
    entries, now = Entries(), int(time.time())
    past = Period(period.start, min(period.end, now))
    if past.seconds <= 0:
        return entries
    search = SidecarSearch(store, period, clusters, now)
    survey, batches, crowded = search.survey, list(search.batches()), set[str]()
    blanks = [Blank(place, hour, hour + HOUR, BlankCause.IMPOSSIBLE, {}) for place, hour in survey.garbled]
    answers = read_ahead(store, survey, batches, CONTAINER_COUNTERS, detail)
    for batch, (counters, gauges) in zip(track(batches) if batches else (), answers, strict=True):
        booking = SidecarBooking(search.timeline(batch), counters, gauges.shares, period)
        labeller = Labeller(booking, believable(gauges), "", SourceKind.SIDECAR)
        labeller.enter(entries, booking.postings(), period)
        blanks += booking.blanks()
        crowded |= booking.crowded_nodes()
    entries.extend(entry for each in blanks for entry in each.entries(past))
    if not (watched := set(map(PodHour._make, entries.query(_WATCHED)))):
        return entries
    entries.extend(bystanders(store, past, survey.match, clusters.label, watched, conventions))
    if search.unnamed:
        entries.query("UPDATE added SET cluster = ?", [search.unnamed])
        entries.notes.append(clusters.unlabelled_note(store.name))
    entries.query(_UNWATCHED)
    entries.notes += blank_notes(blanks, past)
    if crowded:
        entries.notes.append(
            f"On {some(list(crowded))}, pods declared more than a whole card, so their shares are scaled to fit."
        )
    return entries
