"""The files' columns, and the SQL between them and entries. Pure."""

from collections.abc import Iterable

from gpuledger.ledger.entries import COLUMN_TYPES, HOUR
from gpuledger.sources.period import Period

FORMAT = 1
# With no zone, and in UTC: a zoned one would be grouped into days by the zone of whoever asks.
_TIMES = ("hour", "start_time", "end_time")
FILE_COLUMNS = COLUMN_TYPES | dict.fromkeys(_TIMES, "TIMESTAMP")


def literal(text: str) -> str:
    return "'" + text.replace("'", "''").replace("\0", "' || chr(0) || '") + "'"


def as_stored(entries: str) -> str:
    """A card's rows lie together, so that labels come in runs, which take no room and are quick to group."""
    times = ", ".join(f"make_timestamp(round({name} * 1e6)::BIGINT) AS {name}" for name in _TIMES)
    return f"SELECT * REPLACE ({times}) FROM {entries} ORDER BY node, gpu_uuid, kind, pod_uid, container, hour"


def as_entries(files: Iterable[str], cluster: str, period: Period) -> str:
    """The entries of every hour that the period touches, uncut, as those of this cluster."""
    return f"""
        SELECT * REPLACE (
            epoch_us(hour) // 1000000 AS hour, epoch_us(start_time) / 1e6 AS start_time,
            epoch_us(end_time) / 1e6 AS end_time, {literal(cluster)} AS cluster
        )
        FROM read_parquet([{", ".join(map(literal, files))}], hive_partitioning = false) AS file
        WHERE file.hour > make_timestamp({(period.start - HOUR) * 10**6})
            AND file.hour < make_timestamp({period.end * 10**6})"""
