"""Adding to one day's file, beside other runs that do the same."""

import duckdb

from gpuledger.ledger.archive import day_file
from gpuledger.ledger.archive.columns import as_entries
from gpuledger.ledger.archive.contents import Contents, describe
from gpuledger.ledger.archive.files import Archive, DayFile
from gpuledger.ledger.archive.layout import Partition, key_of
from gpuledger.ledger.archive.merge import NODE_HOUR, improved
from gpuledger.ledger.archive.storage import StorageError

_ATTEMPTS = 20  # each one that fails is another run's success


def _merge(database: duckdb.DuckDBPyConnection, new: str, stored: DayFile | None, cluster: str) -> int:
    """Into the view `merged`. Returns how many node-hours are taken from `new`."""
    old = f"({as_entries([stored.path], cluster)})" if stored else f"(FROM {new} LIMIT 0)"
    database.execute(f"""
        CREATE OR REPLACE TABLE taken AS {improved(old, new)};
        CREATE OR REPLACE VIEW merged AS
            FROM {old} ANTI JOIN taken USING ({NODE_HOUR}) UNION ALL FROM {new} SEMI JOIN taken USING ({NODE_HOUR})""")
    return int(database.execute("SELECT count(*) FROM taken").fetchall()[0][0])


def update(
    archive: Archive, database: duckdb.DuckDBPyConnection, new: str, cluster: str, day: int, *, final: bool
) -> tuple[Contents, int]:
    """`new` is a relation with entries of this cluster and day. Returns the result, and the node-hours gained."""
    place = Partition(key_of(cluster), day)
    for _ in range(_ATTEMPTS):
        stored = archive.open(place)
        try:
            gained = _merge(database, new, stored, cluster)
            final = final or bool(stored and stored.contents.final)
            if stored and not gained and stored.contents.final == final:
                return stored.contents, 0
            contents = describe(database, "merged", cluster, day, final=final)
            with day_file.write(database, "merged", contents) as file:
                if archive.storage.replace(place.path, file, stored.version if stored else None):
                    return contents, gained
        finally:
            if stored:
                stored.file.close()
    raise StorageError(f"cannot write {archive.name(place)}: it changed each of the {_ATTEMPTS} times that it was read")
