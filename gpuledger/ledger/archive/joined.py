"""An archive's files and a store's entries, as one set of entries."""

import tempfile
from collections.abc import Mapping, Sequence

from gpuledger.durations import format_moment
from gpuledger.ledger.archive import day_file
from gpuledger.ledger.archive.columns import as_entries, literal
from gpuledger.ledger.archive.files import DayFile
from gpuledger.ledger.archive.merge import NODE_HOUR, cut_hours, improved, prorate
from gpuledger.ledger.entries import HOUR, Entries
from gpuledger.sources.period import DAY, Period

# Above this DuckDB spills to disk. Each thread needs a share that cannot be spilled, and the process stays under 1 GiB.
_MEMORY_MIB, _MOST_THREADS = 640, 8

Files = Mapping[str, Sequence[DayFile]]  # by the name that their cluster is to have


class Joined(Entries):
    def __init__(self) -> None:
        super().__init__()
        self.files: list[DayFile] = []  # the view reads them through their descriptors
        day_file.prepare(self.database)
        threads = min(self.query("SELECT current_setting('threads')")[0][0], _MOST_THREADS)
        self.database.execute(f"""
            SET memory_limit = '{_MEMORY_MIB}MiB'; SET threads = {threads}; SET preserve_insertion_order = false;
            CREATE TABLE live AS FROM added""")

    def __del__(self) -> None:
        for each in self.files:
            each.file.close()

    def take_live(self, entries: Entries) -> None:
        with tempfile.TemporaryFile() as file:
            path = day_file.path_of(file)
            entries.database.execute(f"COPY (FROM entries) TO '{path}' (FORMAT parquet, USE_TMP_FILE false)")
            self.database.execute(f"INSERT INTO live FROM read_parquet('{path}')")
        self.notes += entries.notes

    def join(self, files: Files, period: Period) -> None:
        """Only the days in which a node's hour comes from the store cost a join. The others are read as they lie."""
        cut = ", ".join(map(str, cut_hours(period))) or "NULL"
        live_days = {day for (day,) in self.query(f"SELECT DISTINCT hour - hour % {DAY} FROM live")}
        edges = [Period(hour, hour + HOUR) for hour in cut_hours(period)]
        whole = Period(-(-period.start // HOUR) * HOUR, period.end // HOUR * HOUR)
        stored_edges = " UNION ALL ".join(
            _read(files, {edge.start - edge.start % DAY}, edge) for edge in edges or [Period(0, 0)]
        )
        self.database.execute(f"CREATE TABLE edges AS {prorate(f'({stored_edges})', period)}")
        contested = f"(FROM edges UNION ALL FROM ({_read(files, live_days, whole)}) SEMI JOIN live USING ({NODE_HOUR}))"
        self.database.execute(f"""
            CREATE TABLE taken AS {improved(contested, "live", prorated=f"hour IN ({cut})")};
            DELETE FROM edges WHERE ({NODE_HOUR}) IN (SELECT ({NODE_HOUR}) FROM taken);
            DELETE FROM live WHERE ({NODE_HOUR}) NOT IN (SELECT ({NODE_HOUR}) FROM taken);
            CREATE TABLE replaced AS SELECT DISTINCT {NODE_HOUR} FROM ({_read(files, live_days, whole)})
                SEMI JOIN taken USING ({NODE_HOUR})""")
        changed = {day for (day,) in self.query(f"SELECT DISTINCT hour - hour % {DAY} FROM replaced")}
        parts = [_read(files, {each.contents.day for some in files.values() for each in some} - changed, whole)]
        if changed:
            parts.append(f"FROM ({_read(files, changed, whole)}) ANTI JOIN replaced USING ({NODE_HOUR})")
        parts += [f"FROM {table}" for table in ("edges", "live") if self.query(f"FROM {table} LIMIT 1")]
        self.select(" UNION ALL ".join(parts))
        self.notes += [
            f"The archive has whole hours, so the period's part of the hour from {format_moment(hour)} is prorated."
            for (hour,) in self.query("SELECT DISTINCT hour FROM edges ORDER BY hour")
        ]

    def rename_live(self, old: str, new: str) -> None:
        self.database.execute(f"UPDATE live SET cluster = {literal(new)} WHERE cluster = {literal(old)}")


def _read(files: Files, days: set[int], period: Period) -> str:
    paths = {name: [each.path for each in some if each.contents.day in days] for name, some in files.items()}
    parts = [as_entries(some, name, period) for name, some in paths.items() if some and period.seconds > 0]
    return " UNION ALL ".join(parts) or "FROM added"
