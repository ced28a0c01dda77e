"""The counters of containers, queues and cards, joined into one set of books. Pure."""

from collections.abc import Iterable, Sequence

import numpy as np

from gpuledger.ledger.arrays import Floats, Indexes, Numbering, greatest, joined
from gpuledger.ledger.asking import Points
from gpuledger.ledger.cards import CardId, CardTime
from gpuledger.ledger.entries import EntryKind
from gpuledger.ledger.posting import Books, Holdings, shares_of
from gpuledger.ledger.queues import reconcile
from gpuledger.ledger.readings import CONTAINER_COUNTERS, QUEUE_COUNTERS
from gpuledger.ledger.request import REACH
from gpuledger.ledger.rises import Family, Rises, StoredCounter
from gpuledger.ledger.statements import Timeline
from gpuledger.schema import CARD_LABELS, QUEUE_LABELS, SERIES_LABELS
from gpuledger.sources.period import Period
from gpuledger.units import DAY, HOUR
from gpuledger.workloads.sharing import Sharing

_UUID, _SHARING, _MIG = map(SERIES_LABELS.index, ("gpu_uuid", "sharing", "mig_profile"))
_QUEUE = [SERIES_LABELS.index(name) for name in QUEUE_LABELS]
_QUEUE_RETENTION = DAY  # for which a reader keeps the counts of a queue that is out of use


def _numbers(values: Iterable[int]) -> Indexes:
    return np.fromiter(values, np.int64)


def bounds_of(timeline: Timeline, period: Period) -> Floats:
    """Whole hours and the period's edges, over all that can bear on the period."""
    first = np.clip(timeline.time.min() - HOUR, period.start - 2 * REACH, period.start)
    last = max(timeline.time.max(), period.end)
    return np.union1d(np.arange(first // HOUR, last // HOUR + 2) * HOUR, period).astype(float)


def stated_shares(containers: Family, gauge: Points) -> Floats:
    keys, series = containers.keys, containers.series_of(gauge)[gauge.series]
    is_whole = [own[_SHARING] == Sharing.EXCLUSIVE and not own[_MIG] and own[_UUID] != "" for _, own in keys]
    return np.where(is_whole, 1.0, greatest(series[series >= 0], gauge.values[series >= 0], len(keys)))


class Booking:
    """`counters` are those of containers, then of queues, then of cards."""

    def __init__(self, timeline: Timeline, counters: Sequence[StoredCounter], shares: Points, period: Period) -> None:
        self.timeline, self.cards = timeline, Numbering[CardId]()
        self.containers, self.queues = Family(timeline, SERIES_LABELS), Family(timeline, QUEUE_LABELS)
        queues_from = len(CONTAINER_COUNTERS)
        cards_from = queues_from + len(QUEUE_COUNTERS)
        used = self.containers.rises(counters[:queues_from])
        queued = self.queues.rises(counters[queues_from:cards_from])
        self.reconciled = reconcile(queued, used, self._queue_of(), timeline.time - timeline.start < _QUEUE_RETENTION)
        used, unscraped = self.reconciled.containers, self.reconciled.unscraped

        card = _numbers(self.cards[CardId(place, own[_UUID])] for place, own in self.containers.keys)[used.series]
        is_placed = np.array([own[_UUID] != "" for _, own in self.containers.keys], dtype=bool)[used.series]
        counted = self._card_rises(counters[cards_from:])
        # Hours that are known only from a queue need a card to be on, also where the reader saw none.
        cardless = np.setdiff1d(unscraped.segment, np.union1d(counted.segment, used.segment[is_placed]))
        stand_ins = _numbers(self.cards[CardId(place, "")] for place in timeline.place[cardless].tolist())
        needed = np.union1d(joined(card, used.segment)[is_placed], joined(stand_ins, cardless))
        time_of = CardTime(timeline, self.cards, counted, needed)

        row, segments = np.where(is_placed, time_of.rows(card, used.segment), -1), (timeline.start, timeline.time)
        seconds = np.where(is_placed, np.append(time_of.capacity, 0)[row], np.diff(segments, axis=0)[0, used.segment])
        holdings = Holdings(used, card, row, shares_of(used, seconds, stated_shares(self.containers, shares)))
        self.bounds = bounds_of(timeline, period)
        self.books = Books(time_of, holdings, unscraped, segments, self.bounds)

    def holders(self, kind: EntryKind) -> Family:
        return self.queues if kind is EntryKind.UNSCRAPED else self.containers

    def _queue_of(self) -> Indexes:
        numbers = {key: number for number, key in enumerate(self.queues.keys)}
        return _numbers(
            numbers.get((place, tuple(own[at] for at in _QUEUE)), -1) for place, own in self.containers.keys
        )

    def _card_rises(self, counters: Sequence[StoredCounter]) -> Rises:
        family = Family(self.timeline, CARD_LABELS)
        rises = family.rises(counters)
        cards = _numbers(self.cards[CardId(place, uuid)] for place, (_, uuid) in family.keys)
        return rises._replace(series=cards[rises.series])
