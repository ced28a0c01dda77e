"""Entries from the readers' series in a store. Pure, but for the clock: the store is passed in."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from gpuledger.ledger.booking import Booking
from gpuledger.ledger.checks import Inspection
from gpuledger.ledger.entries import Entries
from gpuledger.ledger.labelling import Labeller
from gpuledger.ledger.outages import Outages
from gpuledger.ledger.readings import (
    CARD_COUNTERS,
    CONTAINER_COUNTERS,
    QUEUE_COUNTERS,
    read_ahead,
)
from gpuledger.ledger.request import EVERY_CLUSTER, Clusters, Detail
from gpuledger.ledger.scouting import Scout
from gpuledger.sources.period import Period
from gpuledger.sources.promql import QueryStore
from gpuledger.wording import some

_COUNTERS = (*CONTAINER_COUNTERS, *QUEUE_COUNTERS, *CARD_COUNTERS)


def read_entries(
    store: QueryStore,
    period: Period,
    clusters: Clusters = EVERY_CLUSTER,
    detail: Detail = Detail.ALL,
    track: Callable[[list[Any]], Iterable[Any]] = iter,
) -> Entries:
    """Of every namespace, since what one container held bears on what is left of its card."""
    entries, now = Entries(), int(time.time())
    if period.start >= min(period.end, now):
        return entries
    scout = Scout(store, period, clusters, now)
    batches, doubts = list(scout.batches()), defaultdict[str, set[str]](set)
    answers = read_ahead(store, scout.survey, batches, _COUNTERS, detail)
    for batch, (counters, gauges) in zip(track(batches), answers, strict=True):
        booking = Booking(scout.timeline(batch), counters, gauges.shares, period)
        inspection = Inspection(booking, period)
        inspection.refuse_the_impossible()
        for doubt, node in inspection.doubts():
            doubts[doubt].add(node)
        outages = Outages(booking.timeline, booking.books, scout.recorded).postings(booking.bounds)
        Labeller(booking, gauges, scout.unnamed).enter(entries, (*booking.books.postings(), *outages), period)
    entries.notes += [f"On {some(list(nodes))}, {doubt}." for doubt, nodes in doubts.items()]
    if scout.unnamed and batches:
        entries.notes.append(clusters.unlabelled_note(store.name))
    return entries
