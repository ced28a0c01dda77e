"""Adding to one day's file, beside other runs that do the same."""

from collections.abc import Mapping

import duckdb

from gpuledger.ledger.archive import day_file
from gpuledger.ledger.archive.blend import merging
from gpuledger.ledger.archive.columns import as_entries
from gpuledger.ledger.archive.contents import Contents, describe
from gpuledger.ledger.archive.files import Archive, DayFile
from gpuledger.ledger.archive.layout import Partition, key_of
from gpuledger.ledger.archive.merge import NODE_HOUR
from gpuledger.ledger.archive.storage import StorageError

_ATTEMPTS = 20  # each one that fails is another run's success


def _merge(database: duckdb.DuckDBPyConnection, new: str, stored: DayFile | None, cluster: str) -> int:
    """Into the view `merged`. Returns how many node-hours are taken from `new`."""
    old, sources = f"(FROM {new} LIMIT 0)", set()
    if stored:
        old = f"({as_entries([stored.path], cluster, has_activity=stored.contents.has_activity)})"
        sources = {
            source
            for (source,) in database.execute(f"SELECT source FROM {old} UNION SELECT source FROM {new}").fetchall()
        }
    database.execute(f"""
        {merging(old, new, sources)};
        CREATE OR REPLACE VIEW merged AS FROM {old} ANTI JOIN taken USING ({NODE_HOUR}) UNION ALL FROM gained""")
    return int(database.execute(f"SELECT count(*) FROM taken SEMI JOIN gained USING ({NODE_HOUR})").fetchall()[0][0])


def update(
    archive: Archive,
    database: duckdb.DuckDBPyConnection,
    new: str,
    cluster: str,
    day: int,
    *,
    final: bool,
    asked: Mapping[str, int],
) -> tuple[Contents, int]:
    """`new` is a relation with entries of this cluster and day. Returns the result, and the node-hours gained."""
    place = Partition(key_of(cluster), day)
    for _ in range(_ATTEMPTS):
        stored = archive.open(place)
        try:
            gained = _merge(database, new, stored, cluster)
            final = final or bool(stored and stored.contents.final)
            before = stored.contents.asked if stored else {}
            asked = {**before, **{source: hours | before.get(source, 0) for source, hours in asked.items()}}
            if stored and not gained and (stored.contents.final, before) == (final, asked):
                return stored.contents, 0
            contents = describe(database, "merged", cluster, day, final=final)._replace(asked=asked)
            with day_file.write(database, "merged", contents) as file:
                if archive.storage.replace(place.path, file, stored.version if stored else None):
                    return contents, gained
        finally:
            if stored:
                stored.file.close()
    raise StorageError(f"cannot write {archive.name(place)}: it changed each of the {_ATTEMPTS} times that it was read")
