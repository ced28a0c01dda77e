"""A period's entries: what an archive holds, and the rest from a store. Never both for one node's hour."""

import time
from collections.abc import Callable, Sequence

from gpuledger.cluster.errors import ApiError
from gpuledger.errors import GpuledgerError
from gpuledger.ledger.archive import names, plan
from gpuledger.ledger.archive.contents import REACH, Contents
from gpuledger.ledger.archive.files import Archive
from gpuledger.ledger.archive.joined import Joined
from gpuledger.ledger.archive.layout import Partition, days_of, key_of
from gpuledger.ledger.archive.storage import storage_at
from gpuledger.ledger.archive.survey import survey, within_reach
from gpuledger.ledger.entries import Entries
from gpuledger.ledger.request import Clusters
from gpuledger.sources.period import Period
from gpuledger.sources.promql import QueryStore

_UNREACHABLE = (0, 502, 503, 504)  # no answer, or a proxy's word for that


def gather(
    read_live: Callable[[Period], Entries] | None,
    archive: str | None,
    period: Period,
    clusters: Clusters,
    store: QueryStore | None = None,
) -> Entries:
    """`store` is the one that `read_live` reads. Pass it: only it can tell, without reading the whole period, whether
    it has a cluster that the archive lacks.
    """
    if archive is not None:
        return _Gathering(Archive(storage_at(archive)), period, clusters).entries(read_live, store)
    if read_live is None:
        raise GpuledgerError("there is nothing to read from: pass --prometheus or --archive")
    return read_live(period)


class _Gathering:
    def __init__(self, archive: Archive, period: Period, clusters: Clusters) -> None:
        if archive.strays:
            raise _first_of(archive.strays)
        if not archive.exists:
            raise GpuledgerError(f"there is no archive in {archive.storage.name}; `gpuledger archive` writes one")
        self._archive, self._period, self._clusters, self._days = archive, period, clusters, days_of(period)
        self._joined = Joined()
        self._asked: set[int] = set()
        self._scraped: dict[str, set[int]] | None = None
        keys = {key_of(clusters.only), key_of("")}
        places = [place for place in archive.sizes if not clusters.only or place.key in keys]
        files, bad = archive.each(archive.open_listed, (place for place in places if place.day in self._days))
        self._joined.files += files.values()
        if bad:
            raise _first_of(list(bad.values()))
        # Earlier days tell of a node that was out of reach all through the period's first days.
        earlier, bad = archive.each(
            archive.contents, (place for place in places if 0 < self._days.start - place.day <= REACH)
        )
        self._joined.notes += [f"Before the period, {error}." for error in bad.values()]
        self._contents = [*(each.contents for each in files.values()), *earlier.values()]

    def entries(self, read_live: Callable[[Period], Entries] | None, store: QueryStore | None) -> Entries:
        try:
            if read_live:
                self._ask(read_live, store)
        except ApiError as error:
            if error.status not in _UNREACHABLE or not self._joined.files:
                raise
            self._joined.notes.append(f"What the archive lacks is left out: {error}")
        renamed, live_cards = self._renamed(), self._live_cards()
        self._check_cluster(live_cards)
        if "" in renamed:
            self._joined.rename_live("", renamed[""])
        self._joined.notes += [
            f"Hours of {names.spelled(old)} are taken to be those of {names.spelled(new)}."
            for old, new in renamed.items()
        ]
        opened = {(each.contents.cluster, each.contents.day): each for each in self._joined.files}
        files = {
            name: [opened[each.cluster, day] for day, each in days.items() if day in self._days]
            for name, days in names.by_cluster(self._contents, renamed).items()
            if name == self._clusters.only or not self._clusters.only
        }
        if not self._clusters.only:
            self._check_doubles([each.contents for each in self._joined.files], renamed)
        self._joined.join(files, self._period)
        self._joined.notes[:] = dict.fromkeys(self._joined.notes)
        return self._joined

    def _live_cards(self) -> names.Cards:
        return names.cards_of(self._joined.database, "live")

    def _renamed(self) -> dict[str, str]:
        """Names that stand for another, as far as what has been read tells."""
        stored, live, only = names.cards_in(self._contents), self._live_cards(), self._clusters.only
        renamed = {"": name} if (name := names.name_of_unnamed(stored, live)) else {}
        if only and not live and set(stored) == {""} == self._archive.clusters():
            renamed[""] = only  # as with a store that has no cluster label
        for name in stored.keys() - live.keys() - (self._scraped or {}).keys() - {""}:
            if len(others := set(names.sharing(stored[name], live)) - stored.keys() - {""}) == 1:
                renamed[name] = others.pop()
        return renamed | ({"": renamed[renamed[""]]} if renamed.get("") in renamed else {})

    def _open_hours(self, cluster: str, renamed: dict[str, str]) -> dict[int, list[int]]:
        files = names.by_cluster(self._contents, renamed).get(self._clusters.only or renamed.get(cluster, cluster), {})
        return plan.open_hours(files, self._period)

    def _ask(self, read_live: Callable[[Period], Entries], store: QueryStore | None) -> None:
        def read(hours: set[int]) -> None:
            for span in plan.spans(hours - self._asked, self._period):
                self._joined.take_live(read_live(span))
            self._asked |= hours

        def needed(cluster: str, renamed: dict[str, str]) -> dict[int, list[int]]:
            return {
                day: hours
                for day, hours in self._open_hours(cluster, renamed).items()
                if self._scraped is None or within_reach(self._scraped[cluster], day)
            }

        stored, only = {contents.cluster for contents in self._contents}, self._clusters.only
        if store is None:
            every = needed(only, {}) if only else plan.open_hours({}, self._period)
            read({hour for hours in every.values() for hour in hours})
            return
        done = {
            name: {day for day, hours in needed(name, {}).items() if not hours} for name in ([only] if only else stored)
        }
        self._scraped = survey(store, self._clusters, self._days, done, time.time())
        # A cluster that the archive seems to lack may be there under another name. One day of its cards will tell.
        for cluster, days in self._scraped.items():
            if stored and (only or cluster) not in stored and (inside := days.intersection(self._days)):
                read(set(needed(cluster, {})[max(inside)]))
        renamed = self._renamed() if not only or self._live_cards() else {}
        read({hour for cluster in self._scraped for hours in needed(cluster, renamed).values() for hour in hours})
        if only and not self._scraped and only not in self._archive.clusters():
            self._scraped = survey(store, Clusters(self._clusters.label), self._days, {}, time.time())

    def _check_cluster(self, live: names.Cards) -> None:
        if not (only := self._clusters.only):
            return
        archived, scraped = self._archive.clusters(), set(self._scraped or ())
        if not live and only not in archived | scraped and (known := archived | scraped) - {""}:
            raise names.no_such_cluster(only, known)
        if live and scraped == {""} and not names.sharing(live[only], names.cards_in(self._contents)):
            # A store with no label passes for any cluster, and the archive may know better.
            newest = {place.key: place for place in sorted(self._archive.sizes) if place.day < self._period.end}
            others, _ = self._archive.each(self._archive.contents, newest.values())
            if owners := set(names.sharing(live[only], names.cards_in(others.values()))) - {"", only}:
                if only not in archived:
                    raise names.no_such_cluster(only, archived)
                self._joined.database.execute("DELETE FROM live")
                self._joined.notes[:] = [f"The store is left out: its cards are those of {names.spelled(min(owners))}."]

    def _check_doubles(self, files: list[Contents], renamed: dict[str, str]) -> None:
        by_place = {(each.cluster, each.day): each for each in files}
        for each in files:
            twin = by_place.get((renamed[each.cluster], each.day)) if each.cluster in renamed else None
            if twin and twin.cards & each.cards:
                one, other = (self._archive.name(Partition(key_of(c.cluster), c.day)) for c in (each, twin))
                raise GpuledgerError(f"{one} has the cards of {other}. Move one of them out of the archive")
        self._joined.notes += names.doubled(files)


def _first_of(errors: Sequence[GpuledgerError]) -> GpuledgerError:
    return GpuledgerError("; ".join(map(str, errors[:5])) + (f"; and {len(errors) - 5} more" if errors[5:] else ""))
