"""Entries from the readers' series in a store. Pure, but for the clock: the store is passed in."""

import time
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from gpuledger.ledger.arrays import Floats, Indexes, Numbering, greatest, joined
from gpuledger.ledger.cards import CardId, CardTime
from gpuledger.ledger.entries import HOUR, Entries
from gpuledger.ledger.labelling import Labeller
from gpuledger.ledger.limits import check_limits
from gpuledger.ledger.outages import REACH, Outages
from gpuledger.ledger.posting import Books, Holdings, shares_of, unscraped_rises
from gpuledger.ledger.readings import (
    CARD_COUNTERS,
    CONTAINER_COUNTERS,
    QUEUE_COUNTERS,
    Gauges,
    read_counters,
    read_gauges,
)
from gpuledger.ledger.request import Clusters, Detail
from gpuledger.ledger.rises import Family, Rises
from gpuledger.ledger.scouting import Batch, Scout
from gpuledger.ledger.statements import Timeline
from gpuledger.schema import CARD_LABELS, QUEUE_LABELS, SERIES_LABELS
from gpuledger.sources.period import LATE_DATA, Period
from gpuledger.sources.promql import QueryStore
from gpuledger.wording import some
from gpuledger.workloads.sharing import Sharing

_UUID, _SHARING, _MIG = map(SERIES_LABELS.index, ("gpu_uuid", "sharing", "mig_profile"))
_QUEUE = [SERIES_LABELS.index(name) for name in QUEUE_LABELS]
_ANY_CLUSTER = Clusters()


def _numbers(values: Iterable[int]) -> Indexes:
    return np.fromiter(values, np.int64)


def _bounds(timeline: Timeline, period: Period) -> Floats:
    """Whole hours and the period's edges, over all that can bear on the period."""
    first, last = (
        int(each) // HOUR * HOUR for each in (max(timeline.time.min(), period.start - 2 * REACH), timeline.time.max())
    )
    return np.union1d(
        np.arange(min(first, period.start // HOUR * HOUR), max(last, period.end) + 2 * HOUR, HOUR), period
    ).astype(float)


def _stated_shares(containers: Family, gauges: Gauges) -> Floats:
    keys, series = containers.keys, containers.series_of(gauges.shares)[gauges.shares.series]
    is_whole = [
        labels[_SHARING] == Sharing.EXCLUSIVE and not labels[_MIG] and labels[_UUID] != "" for _, labels in keys
    ]
    return np.where(is_whole, 1.0, greatest(series[series >= 0], gauges.shares.values[series >= 0], len(keys)))


def _books(timeline: Timeline, families: list[Family], rises: list[Rises], gauges: Gauges, bounds: Floats) -> Books:
    (containers, queues, card_family), (used, queued, counted) = families, rises
    cards, keys = Numbering[CardId](), containers.keys
    counted = counted._replace(
        series=_numbers(cards[CardId(place, uuid)] for place, (_, uuid) in card_family.keys)[counted.series]
    )
    card = _numbers(cards[CardId(place, labels[_UUID])] for place, labels in keys)[used.series]
    is_placed = np.array([labels[_UUID] != "" for _, labels in keys], dtype=bool)[used.series]

    queue_numbers = {key: number for number, key in enumerate(queues.keys)}
    queue_of = _numbers(queue_numbers.get((place, tuple(labels[at] for at in _QUEUE)), -1) for place, labels in keys)
    unscraped = unscraped_rises(queued, used, queue_of)
    # Hours that are known only from a queue need a card to be on, also where the reader saw none.
    cardless = np.setdiff1d(unscraped.segment, np.union1d(counted.segment, used.segment[is_placed]))
    stand_ins = _numbers(cards[CardId(place, "")] for place in timeline.place[cardless].tolist())

    time_of = CardTime(
        timeline, cards, counted, np.union1d(joined(card, used.segment)[is_placed], joined(stand_ins, cardless))
    )
    row, start = np.where(is_placed, time_of.rows(card, used.segment), -1), timeline.start
    seconds = np.where(is_placed, np.append(time_of.capacity, 0)[row], (timeline.time - start)[used.segment])
    holdings = Holdings(used, card, row, shares_of(used, seconds, _stated_shares(containers, gauges)))
    return Books(time_of, holdings, unscraped, (start, timeline.time), bounds)


def _doubts(timeline: Timeline, cards: CardTime, period: Period) -> dict[str, set[str]]:
    """What a reader of the entries should know, and of which nodes."""

    def nodes(rows: np.ndarray) -> set[str]:
        within = (cards.end > period.start) & (cards.start < period.end)
        return {timeline.nodes[place] for place in set(timeline.place[cards.segment[rows & within]].tolist())}

    return {
        "two readers counted the same cards at once, and the cards are counted once": nodes(
            np.minimum(cards.counts_from, cards.end) - cards.start > LATE_DATA
        ),
        "a card has no count of its capacity, so its unallocated hours are lacking": nodes(~cards.is_counted),
    }


def _enter(
    entries: Entries, store: QueryStore, scout: Scout, batch: Batch, period: Period, detail: Detail
) -> dict[str, set[str]]:
    kinds = ((SERIES_LABELS, CONTAINER_COUNTERS), (QUEUE_LABELS, QUEUE_COUNTERS), (CARD_LABELS, CARD_COUNTERS))
    counters = read_counters(
        store, scout.survey, batch.scope, batch.grid, [each for _, metrics in kinds for each in metrics]
    )
    gauges, timeline = read_gauges(store, batch.scope, batch.grid, detail), scout.timeline(batch)
    families = [Family(timeline, names) for names, _ in kinds]
    rises = [
        family.rises([counters[each] for each in metrics]) for family, (_, metrics) in zip(families, kinds, strict=True)
    ]
    bounds = _bounds(timeline, period)
    books = _books(timeline, families, rises, gauges, bounds)
    check_limits(timeline, books, period)
    postings = (*books.postings(), *Outages(timeline, books, scout.recorded).postings(bounds))
    Labeller(timeline, list(books.cards.cards), families[0], families[1], gauges, bounds).enter(
        entries, postings, period, scout.unnamed
    )
    return _doubts(timeline, books.cards, period)


def read_entries(
    store: QueryStore,
    period: Period,
    clusters: Clusters = _ANY_CLUSTER,
    detail: Detail = Detail.ALL,
    track: Callable[[list[Any]], Iterable[Any]] = iter,
) -> Entries:
    """Of every namespace, since what one container held bears on what is left of its card."""
    entries, now = Entries(), int(time.time())
    if period.start >= min(period.end, now):
        return entries
    scout, doubts = Scout(store, period, clusters, now), dict[str, set[str]]()
    for batch in track(list(scout.batches())):
        for doubt, nodes in _enter(entries, store, scout, batch, period, detail).items():
            doubts.setdefault(doubt, set()).update(nodes)
    entries.notes += [f"On {some(list(nodes))}, {doubt}." for doubt, nodes in doubts.items() if nodes]
    if scout.unnamed and doubts:
        entries.notes.append(
            f"{store.name} has no label {clusters.label!r}, so all of it is taken to be {scout.unnamed}."
        )
    return entries
