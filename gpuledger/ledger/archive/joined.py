"""An archive's files and a store's entries, as one set of entries."""

import tempfile
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain

from gpuledger.durations import format_moment
from gpuledger.ledger.archive import day_file
from gpuledger.ledger.archive.blend import merging
from gpuledger.ledger.archive.columns import as_entries, literal
from gpuledger.ledger.archive.contents import Contents
from gpuledger.ledger.archive.files import DayFile
from gpuledger.ledger.archive.layout import days_of
from gpuledger.ledger.archive.merge import NODE_HOUR, cut_hours, prorate
from gpuledger.ledger.archive.names import Cards, cards_of
from gpuledger.ledger.archive.one_source import hours_of_others, only_of
from gpuledger.ledger.entries import Entries, Times, widest
from gpuledger.sources.choice import SourceChoice, SourceKind
from gpuledger.sources.period import Period
from gpuledger.units import DAY, HOUR

# Above this DuckDB spills to disk. Each thread needs a share that cannot be spilled, and the process stays under 1 GiB.
_MEMORY_MIB, _MOST_THREADS = 640, 8
_NONE = "FROM added"  # stays empty

Files = Mapping[str, Sequence[DayFile]]  # by the name that their cluster is to have


class Joined(Entries):
    def __init__(self, files: Iterable[DayFile], choice: SourceChoice) -> None:
        self._choice = choice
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
        edges = [self._read(files, {hour - hour % DAY}, Period(hour, hour + HOUR)) for hour in cut_hours(period)]
        if edges:
            self.database.execute(f"INSERT INTO edges BY NAME {prorate(f'({_union(edges)})', period)}")
        changed, still_prorated = self._choose(files, whole) if self._days("live") else (set(), set())
        plain = {day for day in days_of(period) if whole.start <= day <= whole.end - DAY} - changed
        rest = [self._read(files, set(days_of(period)) - plain - changed, whole)]
        if changed:
            rest.append(f"FROM ({self._read(files, changed, whole)}) ANTI JOIN replaced USING ({NODE_HOUR})")
        self._rest = _union([*rest, *(f"FROM {table}" for table in ("edges", "live") if self._days(table))])
        self._plain = [
            (name, each.contents) for name, some in files.items() for each in some if each.contents.day in plain
        ]
        self.select(_union([self._read(files, plain, whole), self._rest]))
        self.notes += [
            f"The archive has whole hours, so the period's part of the hour from {format_moment(hour)} is prorated."
            for hour in sorted({hour for (hour,) in self.query("SELECT DISTINCT hour FROM edges")} | still_prorated)
        ]
        self._note_left_out(files, period, whole)

    def _has_others(self, file: DayFile) -> bool:
        return not file.contents.sources <= {*self._choice.kinds}

    def _read(self, files: Files, days: set[int], hours: Period) -> str:
        """Of the chosen sources. Nothing is filtered where there are no others."""
        with_activity = SourceKind.DCGM in self._choice.kinds
        mixed = {each.contents.day for some in files.values() for each in some if self._has_others(each)}
        filtered = _lying(files, days & mixed, hours, with_activity)
        chosen = _NONE if filtered == _NONE else only_of(filtered, self._choice)
        return _union([_lying(files, days - mixed, hours, with_activity), chosen])

    def _note_left_out(self, files: Files, period: Period, whole: Period) -> None:
        mixed = {name: list(filter(self._has_others, some)) for name, some in files.items()}
        if not any(mixed.values()):
            return
        days = set(days_of(period))
        edges = (f"({_lying(mixed, days, Period(hour, hour + HOUR), False)})" for hour in cut_hours(period))
        stored = _union([_lying(mixed, days, whole, False), *(prorate(each, period) for each in edges)])
        if others := self.query(hours_of_others(stored, self._choice)):
            listed = " and ".join(f"{hours:,.2f} GPU-hours from {SourceKind(kind).words}" for kind, hours in others)
            self.left_out = f"--source {self._choice} leaves out the archive's {listed}."

    def source_times(self) -> Times:
        """Whole days are not read."""
        noted = (
            ((name, node, source), first, last)
            for name, contents in self._plain
            for first, last, nodes, source in contents.times
            if source in self._choice.kinds
            for node in nodes
        )
        return widest(chain(noted, self._spans(f"({self._rest})")))

    def _days(self, table: str) -> set[int]:
        return {day for (day,) in self.query(f"SELECT DISTINCT hour - hour % {DAY} FROM {table}")}

    def _choose(self, files: Files, whole: Period) -> tuple[set[int], set[int]]:
        """Leaves each card's time to the files or to the store.

        Returns the days in which the files lose some, as `replaced` lists, and the hours in which a prorated part has
        joined the store's entries.
        """
        first, last = self.query("SELECT min(hour), max(hour) FROM live")[0]
        stored = self._read(files, self._days("live"), Period(max(first, whole.start), min(last + HOUR, whole.end)))
        sources = {source for (source,) in self.query("SELECT DISTINCT source FROM live")}
        sources.update(*(each.contents.sources for each in self._files))
        rivals = NODE_HOUR if sources == {SourceKind.READER} else "cluster, hour"
        contested = f"(FROM edges UNION ALL FROM ({stored}) SEMI JOIN live USING ({rivals}))"
        is_cut = f"hour < {whole.start} OR hour >= {whole.end}"
        self.database.execute(f"""
            {merging(contested, "live", sources, prorated=is_cut)};
            CREATE TABLE replaced AS FROM taken WHERE was_known AND NOT ({is_cut});
            CREATE OR REPLACE TABLE edges AS FROM edges ANTI JOIN taken USING ({NODE_HOUR});
            CREATE OR REPLACE TABLE live AS FROM gained""")
        joined = self.query(f"SELECT DISTINCT hour FROM taken WHERE keeps_old AND ({is_cut})")
        return self._days("replaced"), {hour for (hour,) in joined}


def _union(queries: Iterable[str]) -> str:
    return " UNION ALL ".join(each for each in queries if each != _NONE) or _NONE


def _lying(files: Files, days: set[int], hours: Period, with_activity: bool) -> str:
    paths = defaultdict(list)
    for name, some in files.items():
        for each in some:
            if (day := each.contents.day) in days and hours.seconds > 0:
                part = None if hours.start <= day <= hours.end - DAY else hours
                paths[name, part, each.contents.has_activity].append(each.path)
    return _union(
        as_entries(some, name, part, has_activity=has and with_activity) for (name, part, has), some in paths.items()
    )
