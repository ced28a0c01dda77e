"""The files' columns, and the SQL between them and entries. Pure."""

from collections.abc import Iterable

from gpuledger.ledger.entries import COLUMN_TYPES
from gpuledger.sources.period import Period

FORMAT = 2
# With no zone, and in UTC: a zoned one would be grouped into days by the zone of whoever asks.
_TIMES = ("hour", "start_time", "end_time")
FILE_COLUMNS = COLUMN_TYPES | dict.fromkeys(_TIMES, "TIMESTAMP")
ACTIVITY = ("tensor_active", "sm_active")  # the last columns, and new in format 2


def columns_in(version: int) -> list[tuple[str, str]]:
    return [(name, kind) for name, kind in FILE_COLUMNS.items() if version > 1 or name not in ACTIVITY]


def literal(text: str) -> str:
    return "'" + text.replace("'", "''").replace("\0", "' || chr(0) || '") + "'"


def as_stored(entries: str) -> str:
    """In this order, a row group's statistics let a query skip other kinds and nodes, and labels come in runs."""
    times = ", ".join(f"make_timestamp(round({name} * 1e6)::BIGINT) AS {name}" for name in _TIMES)
    return f"SELECT * REPLACE ({times}) FROM {entries} ORDER BY kind, basis, node, gpu_uuid, hour"


def as_entries(files: Iterable[str], cluster: str, hours: Period | None = None, *, has_activity: bool) -> str:
    """As those of this cluster. Leave `hours` out where they are all: even a filter that drops nothing takes time."""
    start, end = (f"make_timestamp({each * 10**6})" for each in hours or (0, 0))
    read = {name: f'"{name}"' if has_activity or name not in ACTIVITY else "NULL::DOUBLE" for name in FILE_COLUMNS}
    read |= {name: f"epoch({name})" for name in _TIMES}
    read |= {"hour": "epoch_us(hour) // 1000000", "cluster": literal(cluster)}
    return f"""
        SELECT {", ".join(f'{value} AS "{name}"' for name, value in read.items())}
        FROM read_parquet([{", ".join(map(literal, files))}], hive_partitioning = false) AS file
        {f"WHERE file.hour >= {start} AND file.hour < {end}" if hours else ""}"""
