"""One run of `gpuledger archive`.

No position is kept. A day is due while its file is absent, lacks something or was written without a source, and the
store has that source's scrapes near it. So a run that was killed, or a day that failed, needs no record.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import duckdb

from gpuledger.cluster.errors import ApiError
from gpuledger.errors import GpuledgerError
from gpuledger.ledger.archive import day_file, names
from gpuledger.ledger.archive.columns import literal
from gpuledger.ledger.archive.contents import Contents, near
from gpuledger.ledger.archive.files import Archive
from gpuledger.ledger.archive.layout import Partition, date_of, days_of, key_of
from gpuledger.ledger.archive.survey import ScrapedDays, check_answers, none_done
from gpuledger.ledger.archive.update import update
from gpuledger.ledger.entries import Entries
from gpuledger.ledger.request import REACH, Clusters
from gpuledger.ledger.signs import no_data_words, other_source_remark
from gpuledger.sources.choice import SourceChoice, SourceKind
from gpuledger.sources.period import Period
from gpuledger.sources.promql import QueryStore
from gpuledger.units import DAY, HOUR

SETTLING = 900  # seconds after its end by which an hour's last scrapes are in the store
FURTHEST = 3 * 365 * DAY  # without --since
_VERIFIED_BYTES = 256 << 20  # of the newest files, in each run. Of the others, only the end is read


class Written(NamedTuple):
    cluster: str
    day: int
    node_hours: int  # that are new, or better known


Event = Written | GpuledgerError | str  # text is a note


def _is_done(contents: Contents, days: Mapping[int, Contents]) -> bool:
    return contents.final or not contents.lacking(days[day] for day in near(contents.day) if day in days)


class CatchUp:
    def __init__(
        self,
        archive: Archive,
        store: QueryStore,
        read: Callable[[Period, Clusters], Entries],
        clusters: Clusters,
        now: float,
        since: float | None = None,
        choice: SourceChoice = SourceChoice.AUTO,
    ) -> None:
        """`read` gives the entries of `choice`."""
        self._choice = choice
        self._archive, self._store, self._read, self._clusters, self._now = archive, store, read, clusters, now
        self._refill = since is not None
        self.settled = int(now - SETTLING) // HOUR * HOUR
        self._wanted = days_of(Period(int(now - FURTHEST if since is None else since), self.settled))
        self._files: dict[Partition, Contents] = {}
        self._unnamed = ""  # the name that the cluster with none also has
        self._done: dict[SourceKind, dict[str, set[int]]] = {}
        self._newest: dict[str, int] = {}

    def run(self) -> Iterator[Event]:
        yield from self._archive.strays
        yield from self._read_files()
        scraped = ScrapedDays.of(self._store, self._clusters, self._wanted, self._done, self._now)
        if not scraped:
            yield self._nothing_scraped()
        elif self._clusters.only:
            scraped = scraped.named(self._clusters.only)
        self._newest = {cluster: max(scraped.days(cluster)) for cluster in scraped.clusters}
        for day in self._wanted:
            if due := sorted({name for name, kind in scraped.near(day) if self._is_due(name, day, kind)}):
                yield from self._take_day(day, due)
        yield from names.doubled(self._files.values())

    def _read_files(self) -> Iterator[GpuledgerError]:
        places = sorted(self._archive.sizes, key=lambda place: -place.day)
        if only := self._clusters.only:
            newest = {place.key: place for place in reversed(places)}
            places = [
                place for place in places if place.key in (key_of(only), key_of("")) or place == newest[place.key]
            ]
        verified, size = set(), 0
        for place in places:
            if (size := size + self._archive.sizes[place]) <= _VERIFIED_BYTES:
                verified.add(place)
        self._files, bad = self._archive.each(
            lambda place: self._archive.contents(place, verified=place in verified), places
        )
        yield from bad.values()
        self._plan(names.name_of_unnamed(names.cards_in(self._files.values())))

    def _plan(self, unnamed: str) -> None:
        self._unnamed = unnamed
        complete = {
            cluster: [contents for contents in days.values() if _is_done(contents, days) and not self._refill]
            for cluster, days in names.by_cluster(self._files.values(), {"": unnamed}).items()
        }
        self._done = {
            kind: {name: {each.day for each in days if not each.unasked(kind)} for name, days in complete.items()}
            for kind in self._choice.kinds
        }

    def _is_due(self, cluster: str, day: int, *kinds: SourceKind) -> bool:
        return any(day not in self._done[kind].get(cluster or self._unnamed, ()) for kind in kinds)

    def _nothing_scraped(self) -> Event:
        only, has_files = self._clusters.only, bool(self._files)
        is_new = only and not any(contents.cluster == only for contents in self._files.values())
        every = Clusters(self._clusters.label)
        if is_new and (others := ScrapedDays.of(self._store, every, self._wanted, none_done(self._choice), self._now)):
            return names.no_such_cluster(only, others.clusters)
        which = f" of {names.spelled(only)}" if only else ""
        if has_files:
            return f"{self._store.name} has {no_data_words(self._choice, f'{which} that the archive lacks')}."
        lack = f"{self._store.name} has {no_data_words(self._choice, f'{which} to archive')}"
        last_day = Period(int(self._now) - DAY, int(self._now))
        remark = other_source_remark(self._store, self._clusters, self._choice, last_day)
        return GpuledgerError(f"{lack}. {remark}" if remark else lack)

    def _take_day(self, day: int, due: list[str]) -> Iterator[Event]:
        try:
            yield from self._take(day, self._clusters)
        except GpuledgerError as error:
            if isinstance(error, ApiError):
                check_answers(self._store, self.settled)  # a store that is down ends the run, and a heavy day does not
            if self._clusters.only or len(self._newest) == 1:
                yield self._failure(due[0], day, error)
                return
            for cluster in due:  # the others need not wait for the one that failed
                try:
                    if not cluster:
                        raise
                    yield from self._take(day, self._clusters._replace(only=cluster))
                except GpuledgerError as own_error:
                    yield self._failure(cluster, day, own_error)

    def _failure(self, cluster: str, day: int, cause: Exception) -> GpuledgerError:
        which = f" of {names.spelled(cluster)}" if cluster else ""
        return GpuledgerError(f"{date_of(day)}{which} was not archived, and the next run will try again: {cause}")

    def _take(self, day: int, clusters: Clusters) -> Iterator[Event]:
        entries = self._read(Period(day, min(day + DAY, self.settled)), clusters)
        with entries.database as database:
            day_file.prepare(database)
            cards = names.cards_of(database, "entries")
            unnamed = names.name_of_unnamed(names.cards_in(self._files.values()), cards) or self._unnamed
            if unnamed != self._unnamed:
                self._plan(unnamed)
                yield f"The cluster with no name has the cards of {names.spelled(unnamed)}, and is taken to be it."
            yield from entries.notes if cards else ()
            for name in sorted({cluster or unnamed for cluster in cards}):
                if self._is_due(name, day, *self._choice.kinds):
                    yield from self._write(database, [each for each in cards if (each or unnamed) == name], name, day)

    def _write(self, database: duckdb.DuckDBPyConnection, read_as: list[str], name: str, day: int) -> Iterator[Event]:
        has_file = {place.key for place in self._archive.sizes.keys() | self._files.keys() if place.day == day}
        # A day stays in the file that it began in, since a file cannot be renamed and added to in one step.
        cluster = "" if name == self._unnamed and has_file & {key_of(""), key_of(name)} == {key_of("")} else name
        new = f"""(
            SELECT * REPLACE ({literal(cluster)} AS cluster) FROM entries
            WHERE cluster IN ({", ".join(map(literal, read_as))}))"""
        final = max(self._newest.get(each, day) for each in read_as) > day + REACH
        hours = (1 << (min(day + DAY, self.settled) - day) // HOUR) - 1
        asked = {kind.value: hours for kind in self._choice.kinds}
        try:
            contents, gained = update(self._archive, database, new, cluster, day, final=final, asked=asked)
        except day_file.BadFileError as error:
            yield error
        except (GpuledgerError, duckdb.Error, OSError) as error:
            yield self._failure(name, day, error)
        else:
            self._files[Partition(key_of(cluster), day)] = contents
            if gained:
                yield Written(name, day, gained)
