"""An archive's files and a store's entries, as one set of entries."""

import tempfile
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain

from gpuledger.durations import format_moment
from gpuledger.ledger.archive import day_file
from gpuledger.ledger.archive.columns import as_entries, literal
from gpuledger.ledger.archive.contents import Contents
from gpuledger.ledger.archive.files import DayFile
from gpuledger.ledger.archive.layout import days_of
from gpuledger.ledger.archive.merge import NODE_HOUR, cut_hours, improved, prorate
from gpuledger.ledger.archive.names import Cards, cards_of
from gpuledger.ledger.entries import HOUR, Entries, Times, widest
from gpuledger.sources.period import DAY, Period

# Above this DuckDB spills to disk. Each thread needs a share that cannot be spilled, and the process stays under 1 GiB.
_MEMORY_MIB, _MOST_THREADS = 640, 8
_NONE = "FROM added"  # stays empty

Files = Mapping[str, Sequence[DayFile]]  # by the name that their cluster is to have


class Joined(Entries):
    def __init__(self, files: Iterable[DayFile]) -> None:
        self._files = list(files)  # the view reads them through their descriptors
        self._plain: list[tuple[str, Contents]] = []  # the days that are taken as they lie, with their cluster's name
        self._rest = _NONE
        super().__init__()
        day_file.prepare(self.database)
        threads = min(self.query("SELECT current_setting('threads')")[0][0], _MOST_THREADS)
        self.database.execute(f"""
            SET memory_limit = '{_MEMORY_MIB}MiB'; SET threads = {threads}; SET preserve_insertion_order = false;
            CREATE TABLE live AS FROM added; CREATE TABLE edges AS FROM added""")

    def __del__(self) -> None:
        for each in self._files:
            each.file.close()

    def take_live(self, entries: Entries) -> None:
        with tempfile.TemporaryFile() as file:
            path = day_file.path_of(file)
            entries.database.execute(f"COPY (FROM entries) TO '{path}' (FORMAT parquet, USE_TMP_FILE false)")
            self.database.execute(f"INSERT INTO live FROM read_parquet('{path}')")
        self.notes += entries.notes

    def live_cards(self) -> Cards:
        return cards_of(self.database, "live")

    def name_live(self, name: str) -> None:
        self.database.execute(f"UPDATE live SET cluster = {literal(name)} WHERE cluster = ''")

    def drop_live(self, why: str) -> None:
        self.database.execute("DELETE FROM live")
        self.notes[:] = [why]

    def join(self, files: Files, period: Period) -> None:
        """Only a day in which the store replaces a node's hour costs a join. The others are read as they lie."""
        whole = Period(-(-period.start // HOUR) * HOUR, period.end // HOUR * HOUR)
        edges = [_read(files, {hour - hour % DAY}, Period(hour, hour + HOUR)) for hour in cut_hours(period)]
        if edges:
            self.database.execute(f"INSERT INTO edges BY NAME {prorate(f'({_union(edges)})', period)}")
        changed = self._choose(files, whole) if self._days("live") else set()
        plain = {day for day in days_of(period) if whole.start <= day <= whole.end - DAY} - changed
        rest = [_read(files, set(days_of(period)) - plain - changed, whole)]
        if changed:
            rest.append(f"FROM ({_read(files, changed, whole)}) ANTI JOIN replaced USING ({NODE_HOUR})")
        self._rest = _union([*rest, *(f"FROM {table}" for table in ("edges", "live") if self._days(table))])
        self._plain = [
            (name, each.contents) for name, some in files.items() for each in some if each.contents.day in plain
        ]
        self.select(_union([_read(files, plain, whole), self._rest]))
        self.notes += [
            f"The archive has whole hours, so the period's part of the hour from {format_moment(hour)} is prorated."
            for (hour,) in self.query("SELECT DISTINCT hour FROM edges ORDER BY hour")
        ]

    def source_times(self) -> Times:
        """Whole days are not read."""
        noted = (
            ((name, node, source), first, last)
            for name, contents in self._plain
            for first, last, nodes, source in contents.times
            for node in nodes
        )
        return widest(chain(noted, self._spans(f"({self._rest})")))

    def _days(self, table: str) -> set[int]:
        return {day for (day,) in self.query(f"SELECT DISTINCT hour - hour % {DAY} FROM {table}")}

    def _choose(self, files: Files, whole: Period) -> set[int]:
        """Leaves each node's hour to one source. Returns the days in which the files lose some, as `replaced` lists."""
        first, last = self.query("SELECT min(hour), max(hour) FROM live")[0]
        stored = _read(files, self._days("live"), Period(max(first, whole.start), min(last + HOUR, whole.end)))
        contested = f"(FROM edges UNION ALL FROM ({stored}) SEMI JOIN live USING ({NODE_HOUR}))"
        is_cut = f"hour < {whole.start} OR hour >= {whole.end}"
        self.database.execute(f"""
            CREATE TABLE taken AS {improved(contested, "live", prorated=is_cut)};
            CREATE TABLE replaced AS FROM taken WHERE was_known AND NOT ({is_cut});
            CREATE OR REPLACE TABLE edges AS FROM edges ANTI JOIN taken USING ({NODE_HOUR});
            CREATE OR REPLACE TABLE live AS FROM live SEMI JOIN taken USING ({NODE_HOUR})""")
        return self._days("replaced")


def _union(queries: Iterable[str]) -> str:
    return " UNION ALL ".join(each for each in queries if each != _NONE) or _NONE


def _read(files: Files, days: set[int], hours: Period) -> str:
    paths = defaultdict(list)
    for name, some in files.items():
        for each in some:
            if (day := each.contents.day) in days and hours.seconds > 0:
                paths[name, None if hours.start <= day <= hours.end - DAY else hours].append(each.path)
    return _union(as_entries(some, name, part) for (name, part), some in paths.items())
