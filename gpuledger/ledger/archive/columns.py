"""The files' columns, and the SQL between them and entries. Pure."""

from collections.abc import Iterable

from gpuledger.ledger.entries import COLUMN_TYPES
from gpuledger.sources.period import Period

FORMAT = 1
# With no zone, and in UTC: a zoned one would be grouped into days by the zone of whoever asks.
_TIMES = ("hour", "start_time", "end_time")
FILE_COLUMNS = COLUMN_TYPES | dict.fromkeys(_TIMES, "TIMESTAMP")


def literal(text: str) -> str:
    return "'" + text.replace("'", "''").replace("\0", "' || chr(0) || '") + "'"


def as_stored(entries: str) -> str:
    """In this order, a row group's statistics let a query skip other kinds and nodes, and labels come in runs."""
    times = ", ".join(f"make_timestamp(round({name} * 1e6)::BIGINT) AS {name}" for name in _TIMES)
    return f"SELECT * REPLACE ({times}) FROM {entries} ORDER BY kind, basis, node, gpu_uuid, hour"


def as_entries(files: Iterable[str], cluster: str, hours: Period | None = None) -> str:
    """As those of this cluster. Leave `hours` out where they are all: even a filter that drops nothing takes time."""
    start, end = (f"make_timestamp({each * 10**6})" for each in hours or (0, 0))
    return f"""
        SELECT * REPLACE (
            epoch_us(hour) // 1000000 AS hour, epoch(start_time) AS start_time, epoch(end_time) AS end_time,
            {literal(cluster)} AS cluster
        )
        FROM read_parquet([{", ".join(map(literal, files))}], hive_partitioning = false) AS file
        {f"WHERE file.hour >= {start} AND file.hour < {end}" if hours else ""}"""
