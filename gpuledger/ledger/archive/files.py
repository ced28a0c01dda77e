"""The files of one archive."""

import contextlib
import functools
import resource
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import IO, NamedTuple, TypeVar

import duckdb

from gpuledger.ledger.archive import day_file
from gpuledger.ledger.archive.contents import Contents
from gpuledger.ledger.archive.day_file import BadFileError
from gpuledger.ledger.archive.layout import MARKER, Partition, cluster_of, partition_at
from gpuledger.ledger.archive.storage import Storage, StorageError

T = TypeVar("T")

_FOOTER_BYTES = 1 << 18
_SPARE_DESCRIPTORS = 256


class DayFile(NamedTuple):
    """Checked, and open: it stays as it is, whatever another run writes."""

    contents: Contents
    file: IO[bytes]
    version: str

    @property
    def path(self) -> str:
        return day_file.path_of(self.file)


@functools.cache
def _footer_reader() -> duckdb.DuckDBPyConnection:
    database = duckdb.connect(config={"autoinstall_known_extensions": False})
    day_file.prepare(database)
    return database


def _allow_open(count: int) -> None:
    allowed, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 2 * count + _SPARE_DESCRIPTORS  # DuckDB opens each once more
    if 0 <= allowed < wanted:
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted if most < 0 else min(wanted, most), most))


class Archive:
    def __init__(self, storage: Storage) -> None:
        self.storage = storage
        self._database = _footer_reader()
        listed = storage.sizes()
        places = {path: partition_at(path) for path in listed if path.endswith(".parquet")}
        self.sizes = {place: listed[path] for path, place in places.items() if place}
        self.exists = bool(self.sizes) or MARKER in listed
        # A plain read_parquet would count them, and a newer format may lay its files out in another way.
        self.strays = [
            BadFileError(
                f"{storage.name}/{path} is not where an archive has its files: it is a copy, another program's, "
                "or of a newer format. Move it out of the archive, or upgrade gpuledger"
            )
            for path, place in sorted(places.items())
            if not place
        ]

    def name(self, place: Partition) -> str:
        return f"{self.storage.name}/{place.path}"

    def clusters(self) -> set[str]:
        newest = {place.key: place for place in sorted(self.sizes)}
        names = {key: cluster_of(key) for key in newest}
        return {self.contents(newest[key]).cluster if name is None else name for key, name in names.items()}

    def open(self, place: Partition) -> DayFile | None:
        """None if there is no file now, whatever there was when the archive was listed."""
        if not (opened := self.storage.open(place.path)):
            return None
        try:
            contents = day_file.read_contents(self._database.cursor(), opened.file, self.name(place), place)
            day_file.verify(opened.file, self.name(place))
        except BadFileError:
            opened.file.close()
            raise
        return DayFile(contents, *opened)

    def open_listed(self, place: Partition) -> DayFile:
        if not (found := self.open(place)):
            raise StorageError(f"{self.name(place)} is listed, and cannot be opened")
        return found

    def contents(self, place: Partition, *, verified: bool = False) -> Contents:
        if not verified and (opened := self.storage.open(place.path, _FOOTER_BYTES)):
            with opened.file, contextlib.suppress(BadFileError):  # the footer may only be longer
                return day_file.read_contents(self._database.cursor(), opened.file, self.name(place), place)
        found = self.open_listed(place)
        found.file.close()
        return found.contents

    def each(
        self, read: Callable[[Partition], T], places: Iterable[Partition]
    ) -> tuple[dict[Partition, T], dict[Partition, BadFileError]]:
        """What could be read, and what could not."""
        good, bad = {}, {}
        listed = sorted(places)
        _allow_open(len(listed))
        with ThreadPoolExecutor(8) as pool:
            for place, future in [(place, pool.submit(read, place)) for place in listed]:
                try:
                    good[place] = future.result()
                except BadFileError as error:
                    bad[place] = error
        return good, bad
