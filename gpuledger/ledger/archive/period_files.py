"""The files of an archive that bear on one period."""

from collections.abc import Mapping, Sequence

from gpuledger.errors import GpuledgerError
from gpuledger.ledger.archive import names
from gpuledger.ledger.archive.files import Archive, DayFile
from gpuledger.ledger.archive.layout import Partition, days_of, key_of
from gpuledger.ledger.request import REACH
from gpuledger.sources.period import Period

_MOST_NAMED = 5


def _refuse(errors: Sequence[GpuledgerError]) -> None:
    if errors:
        more = f"; and {len(errors) - _MOST_NAMED} more files" if errors[_MOST_NAMED:] else ""
        raise GpuledgerError("; ".join(map(str, errors[:_MOST_NAMED])) + more)


class PeriodFiles:
    """Those of the period are open and checked. Of some others there are the contents."""

    def __init__(self, archive: Archive, period: Period, only: str) -> None:
        _refuse(archive.strays)
        if not archive.exists:
            raise GpuledgerError(f"there is no archive in {archive.storage.name}; `gpuledger archive` writes one")
        self.archive, self._days, self._only = archive, days_of(period), only
        places = {place for place in archive.sizes if not only or place.key in (key_of(only), key_of(""))}
        opened, bad = archive.each(archive.open_listed, (place for place in places if place.day in self._days))
        self.opened = {(each.contents.cluster, each.contents.day): each for each in opened.values()}
        if bad:
            for each in opened.values():
                each.file.close()
            _refuse(list(bad.values()))
        # They tell of a node that has been out of reach since before the period.
        earlier = {place for place in places if 0 < self._days.start - place.day <= REACH}
        others, bad = archive.each(archive.contents, (earlier | self._where_named(places)) - opened.keys())
        self.notes = [f"Outside the period, {error}." for error in bad.values()]
        self.contents = [*(each.contents for each in opened.values()), *others.values()]

    def _where_named(self, places: set[Partition]) -> set[Partition]:
        """If the cluster had no name at first, the two days around the change show it by their cards."""
        named, unnamed = ([place for place in places if place.key == key_of(name)] for name in (self._only, ""))
        if not (self._only and named and unnamed):
            return set()
        first = min(named)
        return {first, min(unnamed, key=lambda place: abs(place.day - first.day))}

    def newest_cards(self) -> names.Cards:
        """Of every cluster, up to the period's end."""
        newest = {place.key: place for place in sorted(self.archive.sizes) if place.day < self._days.stop}
        return names.cards_in(self.archive.each(self.archive.contents, newest.values())[0].values())

    def chosen(self, renamed: Mapping[str, str]) -> dict[str, list[DayFile]]:
        """By the name that their cluster is to have."""
        for (cluster, day), each in self.opened.items():
            twin = self.opened.get((renamed[cluster], day)) if cluster in renamed else None
            if twin and names.have_one_in_common(twin.contents.cards, each.contents.cards):
                one, other = (self.archive.name(Partition(key_of(name), day)) for name in (cluster, renamed[cluster]))
                raise GpuledgerError(f"{one} has the cards of {other}. Move one of them out of the archive")
        files: dict[str, list[DayFile]] = {}
        for name, days in names.by_cluster((each.contents for each in self.opened.values()), renamed).items():
            if self._only in ("", name):
                files[name] = [self.opened[contents.cluster, day] for day, contents in days.items()]
            elif days:
                self.notes.append(f"The archive also has hours of {names.spelled(name)}, which are left out.")
        self.notes += names.doubled(each.contents for some in files.values() for each in some)
        return files
