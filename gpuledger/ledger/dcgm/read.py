"""A period's entries from dcgm-exporter's series. Pure: the store is passed in."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

from gpuledger.ledger.ahead import one_ahead
from gpuledger.ledger.dcgm.census import card_hours
from gpuledger.ledger.dcgm.day import DayReader, ExporterDay
from gpuledger.ledger.dcgm.glimpses import glimpses
from gpuledger.ledger.dcgm.journal import Journal
from gpuledger.ledger.dcgm.places import Places
from gpuledger.ledger.dcgm.tracks import Tracks
from gpuledger.ledger.entries import Entry
from gpuledger.ledger.request import REACH, Detail
from gpuledger.ledger.spans import Claimed
from gpuledger.sources.dcgm.known_pods import PodDirectory
from gpuledger.sources.dcgm.kube_state import read_kube_state
from gpuledger.sources.figures import Labels
from gpuledger.sources.period import Period
from gpuledger.sources.promql import QueryStore
from gpuledger.units import DAY, HOUR
from gpuledger.workloads.conventions import Conventions


class BetterSources(NamedTuple):
    """What they have already."""

    known: Claimed  # they know what became of the card
    listed: Claimed  # that, or they have the time as unknown
    nodes: Mapping[str, str]  # by a card's UUID


def whole_hours(period: Period, now: int) -> Period:
    return Period(period.start // HOUR * HOUR, min(-(-period.end // HOUR) * HOUR, now))


class ExporterLedger:
    def __init__(
        self,
        store: QueryStore,
        match: Labels,
        cluster_label: str,
        conventions: Conventions,
        better: BetterSources,
        now: int,
    ) -> None:
        self._store, self._match, self._label, self._better, self._now = store, match, cluster_label, better, now
        self._conventions = conventions
        self.seen: set[tuple[str, int]] = set()  # the better sources' nodes, in each hour in which it lists them too

    def _tracks(self, hours: Period) -> Tracks:
        return Tracks(self._store, self._match, self._label, hours)

    def _read_pods(self, hours: Period, named: Collection[tuple[str, str]]) -> PodDirectory:
        return read_kube_state(self._store, hours, self._match, self._label, self._conventions, named)

    def _glimpse(self, journal: Journal, hours: Period) -> None:
        for card, first, last in glimpses(self._tracks(hours)):
            journal.absences.add(card, first, last)

    def _read(self, reader: DayReader, day: Period) -> ExporterDay | None:
        tracks, nodes = self._tracks(day), self._better.nodes
        hours = card_hours(tracks)
        self.seen |= {(nodes[each.card.name], each.hour) for each in hours if each.card.name in nodes}
        return reader.read(tracks, hours)

    def entries(
        self, period: Period, detail: Detail, track: Callable[[list[Any]], Iterable[Any]] = iter
    ) -> Iterator[Iterable[Entry]]:
        """A day of UTC at a time, so that an hour's entries are the same in a report and in the archive."""
        start, end = whole_hours(period, self._now)
        days = [Period(max(day, start), min(day + DAY, end)) for day in range(start // DAY * DAY, end, DAY)]
        period, journal = Period(period.start, min(period.end, self._now)), None
        reader = DayReader(period, detail, self._better.known, Places(self._better.nodes), self._read_pods)
        for _, day in zip(track(days), one_ahead(partial(self._read, reader), days), strict=True):
            if day:
                if journal is None:
                    self._glimpse(journal := Journal(period), Period(start - REACH, start))
                yield journal.entries(day)
        if journal:
            if end < self._now:
                self._glimpse(journal, Period(end - HOUR, min(end + REACH, self._now)))
            yield journal.absences.entries(self._better.listed)
