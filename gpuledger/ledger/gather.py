"""A period's entries: what an archive holds, and the rest from a store. Never both for one card's time."""

import time
from collections.abc import Callable, Iterable, Mapping

from gpuledger.cluster.errors import ApiError
from gpuledger.cluster.retries import GATEWAY_FAULTS
from gpuledger.errors import GpuledgerError
from gpuledger.ledger.archive import names, plan
from gpuledger.ledger.archive.files import Archive
from gpuledger.ledger.archive.joined import Joined
from gpuledger.ledger.archive.layout import days_of
from gpuledger.ledger.archive.period_files import PeriodFiles
from gpuledger.ledger.archive.storage import storage_at
from gpuledger.ledger.archive.survey import ScrapedDays, none_done, within_reach
from gpuledger.ledger.entries import Entries
from gpuledger.ledger.request import Clusters
from gpuledger.sources.choice import SourceChoice, SourceKind
from gpuledger.sources.period import Period
from gpuledger.sources.promql import QueryStore

ReadLive = Callable[[Period], Entries]


def gather(
    read_live: ReadLive | None,
    archive: str | None,
    period: Period,
    clusters: Clusters,
    store: QueryStore | None = None,
    choice: SourceChoice = SourceChoice.AUTO,
) -> Entries:
    """`store` is what `read_live` reads. Without it, only reading the whole period shows which clusters it has."""
    if archive is not None:
        stored = PeriodFiles(Archive(storage_at(archive)), period, clusters.only)
        return _Gathering(stored, period, clusters, choice).entries(read_live, store)
    if read_live is None:
        raise GpuledgerError("there is nothing to read from: pass --prometheus or --archive")
    return read_live(period)


def _is_unreachable(error: ApiError) -> bool:
    """An answer that is partial, or not Prometheus's, has no status either, but no fault of the network behind it."""
    return error.status in GATEWAY_FAULTS or (not error.status and error.__cause__ is not None)


class _Gathering:
    def __init__(self, stored: PeriodFiles, period: Period, clusters: Clusters, choice: SourceChoice) -> None:
        self._choice = choice
        self._stored, self._period, self._clusters, self._only = stored, period, clusters, clusters.only
        self._stored_cards = names.cards_in(stored.contents)
        self._joined = Joined(stored.opened.values(), choice)
        self._scraped = ScrapedDays()
        self._asked: set[int] = set()

    def entries(self, read_live: ReadLive | None, store: QueryStore | None) -> Entries:
        joined = self._joined
        try:
            if read_live and store:
                self._ask(read_live, store)
            elif read_live:
                joined.take_live(read_live(self._period))
        except ApiError as error:
            if not _is_unreachable(error) or not self._stored.opened:
                raise
            joined.notes.append(f"What the archive lacks is left out: {error}")
        if self._only:
            self._check_cluster()
        renamed = self._renamed()
        if self._only and not joined.live_cards() and self._stored.archive.clusters() == {""}:
            renamed[""] = self._only  # as with a store that has no cluster label
        if "" in renamed:
            joined.name_live(renamed[""])
        joined.join(self._stored.chosen(renamed), self._period)
        taken = [
            f"Hours of {names.spelled(old)} count as those of {names.spelled(new)}." for old, new in renamed.items()
        ]
        joined.notes[:] = dict.fromkeys([*joined.notes, *taken, *self._stored.notes])
        return joined

    def _renamed(self) -> dict[str, str]:
        return names.renamed(self._stored_cards, self._joined.live_cards(), self._scraped.clusters)

    def _open_hours(self, cluster: str, kind: SourceKind, renamed: Mapping[str, str]) -> dict[int, list[int]]:
        files = names.by_cluster(self._stored.contents, renamed)
        return plan.open_hours(
            files.get(self._only or renamed.get(cluster, cluster), {}), self._period, kind, self._choice
        )

    def _read(self, read_live: ReadLive, hours: Iterable[int]) -> None:
        for span in plan.spans(set(hours) - self._asked, self._period):
            self._joined.take_live(read_live(span))
            self._asked.update(plan.hours_of(span))

    def _ask(self, read_live: ReadLive, store: QueryStore) -> None:
        days, renamed = days_of(self._period), self._renamed()
        done = {
            kind: {
                cluster: {day for day, hours in self._open_hours(cluster, kind, renamed).items() if not hours}
                for cluster in ([self._only] if self._only else self._stored_cards)
            }
            for kind in self._choice.kinds
        }
        self._scraped = ScrapedDays.of(store, self._clusters, days, done, time.time())
        # A cluster that the archive seems to lack may be there under another name. One day of its cards will tell.
        for cluster in sorted(self._scraped.clusters):
            scraped = self._scraped.days(cluster).intersection(days)
            if self._stored_cards and (self._only or cluster) not in self._stored_cards and scraped:
                self._read(read_live, self._open_hours(cluster, self._choice.kinds[0], {})[max(scraped)])
        renamed = self._renamed()
        needed = (
            hour
            for (cluster, kind), scraped in self._scraped.items()
            for day, hours in self._open_hours(cluster, kind, renamed).items()
            if within_reach(scraped, day)
            for hour in hours
        )
        self._read(read_live, needed)
        if self._only and not self._scraped and self._only not in self._stored.archive.clusters():
            every = Clusters(self._clusters.label)  # to name the others
            self._scraped = ScrapedDays.of(store, every, days, none_done(self._choice), time.time())

    def _check_cluster(self) -> None:
        only, live = self._only, self._joined.live_cards().get(self._only, set())
        archived = self._stored.archive.clusters()
        known = archived | self._scraped.clusters
        if not live and only not in known and known - {""}:
            raise names.no_such_cluster(only, known)
        # A store with no label passes for any cluster, and the archive may know better.
        if live and self._scraped.clusters == {""} and not names.sharing(live, self._stored_cards):
            owners = set(names.sharing(live, self._stored.newest_cards())) - {"", only}
            if owners and only not in archived:
                raise names.no_such_cluster(only, archived)
            if owners:
                self._joined.drop_live(f"The store is left out: its cards are those of {names.spelled(min(owners))}.")
