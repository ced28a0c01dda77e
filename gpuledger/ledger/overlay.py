"""Leaving each moment of a card to one source. Pure."""

from collections.abc import Collection, Mapping, Sequence

from gpuledger.ledger.entries import OF_DCGM, OF_READER, OF_SIDECAR, Entries, EntryKind
from gpuledger.ledger.runs import runs_of
from gpuledger.ledger.spans import TOUCHING, Claimed, Span, outside
from gpuledger.sources.period import LATE_DATA
from gpuledger.units import HOUR

# Two sources are never scraped at the same instant. Less time than this beside a node reader's is not another's.
_SLIVER = LATE_DATA / 2
_FIGURES = ("held_seconds", "busy_seconds", "idle_seconds", "unknown_seconds", "energy_joules")

_IS_THERE = f"kind != '{EntryKind.MISSING}'"
_OUTAGE = f"{OF_READER} AND kind IN ('{EntryKind.UNOBSERVED}', '{EntryKind.MISSING}')"
_READ = f"{OF_READER} AND kind = '{EntryKind.UNALLOCATED}'"  # a card has one for each hour, as long as it was read
_KNOWN = f"({_READ}) OR ({OF_SIDECAR} AND {_IS_THERE} AND gpu_uuid != '')"
_CARDLESS = f"{OF_SIDECAR} AND gpu_uuid = '' AND kind != '{EntryKind.UNWATCHED}'"
_SAME_NODE_HOUR = """theirs.node = added.node AND theirs.hour = added.hour
    AND (theirs.cluster = added.cluster OR '' IN (theirs.cluster, added.cluster))"""


def _stretches(entries: Entries, key: str, which: str) -> dict[str, list[Span]]:
    return runs_of(entries, f"{key} != '' AND ({which})", key, TOUCHING)


def _as_table(entries: Entries, stretches: Mapping[str, Sequence[Span]]) -> None:
    rows = [(name, *span) for name, spans in stretches.items() for span in spans]
    entries.query(
        """CREATE OR REPLACE TEMP TABLE stretches AS
        SELECT unnest(?::VARCHAR[]) AS name, unnest(?::DOUBLE[]) AS since, unnest(?::DOUBLE[]) AS until""",
        [[row[column] for row in rows] for column in range(3)],
    )


def known_times(entries: Entries) -> Claimed:
    """In which our own series say what became of a card."""
    return Claimed(*(_stretches(entries, key, _KNOWN) for key in ("gpu_uuid", "node")))


def listed_times(entries: Entries) -> Claimed:
    """Those, and the times that are already there as unknown."""
    return Claimed(*(_stretches(entries, key, f"({_KNOWN}) OR ({_OUTAGE})") for key in ("gpu_uuid", "node")))


def nodes_of_cards(entries: Entries) -> dict[str, str]:
    return dict(entries.query("SELECT gpu_uuid, arg_max(node, hour) FROM added WHERE gpu_uuid != '' GROUP BY ALL"))


def _drop_slivers(entries: Entries, key: str, lesser: str) -> None:
    if not (theirs := _stretches(entries, key, lesser)):
        return
    read = _stretches(entries, key, _READ)

    def is_sliver(name: str, start: float, end: float) -> bool:
        around = start - 1, end + 1
        return end - start < _SLIVER and outside(around, read.get(name, ())) != [around]

    _as_table(entries, {name: [each for each in spans if is_sliver(name, *each)] for name, spans in theirs.items()})
    entries.query(f"""
        DELETE FROM added USING stretches
        WHERE {lesser} AND {key} = name AND start_time >= since AND end_time <= until""")


def add_sidecars(entries: Entries, sidecars: Entries) -> None:
    """For the times in which their node had no reader. A sidecar's figures accrue evenly within an entry."""
    entries.extend(sidecars.rows())
    scaled = ", ".join(f"{name} * (until - since) / (end_time - start_time) AS {name}" for name in _FIGURES)
    entries.query(f"""
        CREATE TEMP TABLE read AS
            SELECT cluster, node, hour, min(start_time) AS first, max(end_time) AS last
            FROM added WHERE {_READ} GROUP BY ALL;
        CREATE TEMP TABLE contested AS
            SELECT added.*, first, last FROM added JOIN read AS theirs ON {_SAME_NODE_HOUR}
            WHERE {OF_SIDECAR} QUALIFY row_number() OVER (PARTITION BY added.rowid) = 1;
        DELETE FROM added USING read AS theirs WHERE {OF_SIDECAR} AND {_SAME_NODE_HOUR};
        INSERT INTO added BY NAME
            SELECT * EXCLUDE (first, last, since, until) REPLACE (since AS start_time, until AS end_time, {scaled})
            FROM (
                SELECT *, start_time AS since, least(end_time, first) AS until FROM contested
                UNION ALL SELECT *, greatest(start_time, last), end_time FROM contested
            )
            -- A pod with no sidecar is known only to the hour.
            WHERE until - since > {TOUCHING} AND (kind != '{EntryKind.CONTAINER}' OR held_seconds IS NOT NULL)""")
    _drop_slivers(entries, "node", OF_SIDECAR)


def _settle_cardless(entries: Entries) -> None:
    """A sidecar may not know its card. Where another source counts every card of the node, that one is among them."""
    unknown = ", ".join(f"{name} = NULL" for name in _FIGURES)
    entries.query(f"""
        DELETE FROM added USING (
            SELECT DISTINCT namespace, pod, hour FROM added WHERE {OF_DCGM} AND kind = '{EntryKind.CONTAINER}'
        ) AS theirs
        WHERE {_CARDLESS} AND theirs.namespace = added.namespace AND theirs.pod = added.pod
            AND abs(theirs.hour - added.hour) <= if(held_seconds IS NULL, {HOUR}, 0);
        UPDATE added SET {unknown} FROM (
            SELECT cluster, node, hour, min(start_time) AS first, max(end_time) AS last FROM added
            WHERE ({OF_DCGM} OR {_OUTAGE}) AND {_IS_THERE} GROUP BY ALL
        ) AS theirs
        WHERE {_CARDLESS} AND {_IS_THERE} AND {_SAME_NODE_HOUR} AND start_time < last AND end_time > first""")


def _drop_watched(entries: Entries, node_hours: Collection[tuple[str, int]]) -> None:
    entries.query(
        f"""DELETE FROM added USING (
            SELECT '' AS cluster, unnest(?::VARCHAR[]) AS node, unnest(?::BIGINT[]) AS hour
            UNION SELECT cluster, node, hour FROM added WHERE ({OF_DCGM} OR {_OUTAGE}) AND {_IS_THERE}
        ) AS theirs WHERE kind = '{EntryKind.UNWATCHED}' AND {_SAME_NODE_HOUR}""",
        [[each[column] for each in node_hours] for column in range(2)],
    )


def _fill_outages(entries: Entries) -> None:
    """A reader's outage keeps only the time for which no other source has the card."""
    _as_table(entries, _stretches(entries, "gpu_uuid", f"NOT {OF_READER} AND {_IS_THERE}"))
    entries.query(f"""
        CREATE TEMP TABLE filled AS
            SELECT gpu_uuid AS card, hour AS of_hour, seconds, min(since) AS since, max(until) AS until,
                greatest(seconds - sum(least(until, last) - greatest(since, first)), 0) AS rest
            FROM (
                SELECT gpu_uuid, hour, min(start_time) AS first, max(end_time) AS last, sum(unknown_seconds) AS seconds
                FROM added WHERE {_OUTAGE} GROUP BY ALL
            ) JOIN stretches ON gpu_uuid = name AND since < last AND until > first
            GROUP BY gpu_uuid, hour, seconds;
        DELETE FROM added USING filled WHERE {_OUTAGE} AND gpu_uuid = card AND hour = of_hour
            AND rest < if({_IS_THERE}, 1, {_SLIVER});
        UPDATE added SET
            held_seconds = held_seconds * rest / seconds, unknown_seconds = unknown_seconds * rest / seconds,
            start_time = if(since < start_time + 1 AND end_time - until > rest - 1, until, start_time),
            end_time = if(until > end_time - 1 AND since - start_time > rest - 1, since, end_time)
        FROM filled WHERE {_OUTAGE} AND gpu_uuid = card AND hour = of_hour""")


def _share_the_clusters_name(entries: Entries) -> None:
    """Only the exporter's scrape job may have the label, or only ours."""
    names = dict(entries.query(f"SELECT {OF_DCGM}, list(DISTINCT cluster) FROM added GROUP BY ALL"))
    match sorted(names.values()):
        case [[""], [name]]:
            entries.query("UPDATE added SET cluster = ?", [name])


def settle(entries: Entries, seen_by_the_exporter: Collection[tuple[str, int]]) -> None:
    """Once every source's entries are in. Given the nodes and hours in which the exporter listed a card of ours."""
    if seen_by_the_exporter:
        _share_the_clusters_name(entries)
    _drop_slivers(entries, "gpu_uuid", f"{OF_DCGM} AND {_IS_THERE}")
    _settle_cardless(entries)
    _drop_watched(entries, seen_by_the_exporter)
    _fill_outages(entries)
