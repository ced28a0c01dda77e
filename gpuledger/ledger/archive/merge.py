"""SQL that chooses between two accounts of a node's hour, and that cuts hours at a period's edges. Pure."""

from gpuledger.ledger.archive.contents import SLACK
from gpuledger.ledger.entries import EntryBasis, EntryKind
from gpuledger.sources.period import Period
from gpuledger.units import HOUR

NODE_HOUR = "cluster, node, hour"
NEARLY_ALL = 0.99  # of a prorated hour's time
# Seconds in which the cards are known to have been there, to have been held or free, and by which container.
_KNOWN = {
    "present": "true",
    "observed": f"kind != '{EntryKind.UNOBSERVED}'",
    "attributed": f"kind NOT IN ('{EntryKind.UNOBSERVED}', '{EntryKind.UNSCRAPED}')",
}
_SUMS = ("held_seconds", "busy_seconds", "idle_seconds", "unknown_seconds", "energy_joules")


def _knowledge(entries: str) -> str:
    sums = ", ".join(f"coalesce(sum(held_seconds) FILTER ({which}), 0) AS {name}" for name, which in _KNOWN.items())
    missing = f"coalesce(sum(unknown_seconds) FILTER (kind = '{EntryKind.MISSING}'), 0) AS missing"
    profiled = "coalesce(sum(held_seconds) FILTER (coalesce(tensor_active, sm_active) IS NOT NULL), 0) AS profiled"
    return f"(SELECT {NODE_HOUR}, {sums}, {missing}, {profiled} FROM {entries} GROUP BY {NODE_HOUR})"


def _improved(old: str, new: str, prorated: str) -> str:
    """The node-hours of which `new` knows strictly more, and those `prorated` in `old` of which it has as much."""
    no_less = " AND ".join(f"new.{name} > old.{name} - {SLACK}" for name in _KNOWN)
    more = " OR ".join(f"new.{name} > old.{name} + {SLACK}" for name in (*_KNOWN, "missing", "profiled"))
    return f"""
        SELECT {NODE_HOUR}, old.present IS NOT NULL AS was_known, false AS keeps_old
        FROM {_knowledge(new)} AS new LEFT JOIN {_knowledge(old)} AS old USING ({NODE_HOUR})
        WHERE old.present IS NULL OR CASE
            WHEN {prorated} THEN new.present > {NEARLY_ALL} * old.present - {SLACK} ELSE {no_less} AND ({more})
        END"""


def chosen(old: str, new: str, prorated: str) -> str:
    """Statements that make `taken`, the node-hours that change, and `gained`, the entries that those then have.

    This is for node readers' entries. `prorated` is a condition on the hour.
    """
    return f"""
        CREATE OR REPLACE TABLE taken AS {_improved(old, new, prorated)};
        CREATE OR REPLACE VIEW gained AS FROM {new} SEMI JOIN taken USING ({NODE_HOUR})"""


def cut_hours(period: Period) -> list[int]:
    """Those that an edge of the period falls inside."""
    return sorted({edge - edge % HOUR for edge in period if edge % HOUR})


def prorate(entries: str, period: Period) -> str:
    return parts_within(entries, str(period.start), str(period.end))


def parts_within(entries: str, since: str, until: str, *apart_by: str) -> str:
    """Each entry's part between two times, as if its figures had accrued evenly.

    The unallocated time did not: it is what the card's other entries leave, so that the card still adds up. Each
    source has its own part of a card's hour, and sidecars have no unallocated time.
    """

    def part(start: str, end: str) -> str:
        inside = f"greatest(least({end}, {until}) - greatest({start}, {since}), 0)"
        whole = f"({start} >= {since} AND {start} < {until})::DOUBLE"
        return f"CASE WHEN {end} > {start} THEN {inside} / ({end} - {start}) ELSE {whole} END"

    free = f"kind = '{EntryKind.UNALLOCATED}'"
    first, last = (
        f"{edge} FILTER (kind != '{EntryKind.MISSING}') OVER card" for edge in ("min(start_time)", "max(end_time)")
    )
    scaled = ", ".join(f"{name} * part AS {name}" for name in _SUMS if name != "held_seconds")
    return f"""
        SELECT * EXCLUDE (part, capacity, taken, is_as_it_accrued) REPLACE (
            greatest(start_time, {since}) AS start_time, least(end_time, {until}) AS end_time, {scaled},
            if(part < 1 AND basis = '{EntryBasis.MEASURED}', '{EntryBasis.ESTIMATED}', basis) AS basis,
            CASE
                WHEN held_seconds IS NULL OR is_as_it_accrued THEN held_seconds * part
                WHEN {free} THEN greatest(capacity - taken, 0)
                ELSE held_seconds * part * CASE WHEN taken > capacity THEN capacity / taken ELSE 1 END
            END AS held_seconds
        ) FROM (
            SELECT *, sum(held_seconds) OVER card * {part(first, last)} AS capacity,
                coalesce(sum(held_seconds * part) FILTER (NOT {free}) OVER card, 0) AS taken,
                bool_and(part = 1) OVER card OR NOT bool_or({free}) OVER card AS is_as_it_accrued
            FROM (SELECT *, {part("start_time", "end_time")} AS part FROM {entries})
            WINDOW card AS (PARTITION BY {", ".join((NODE_HOUR, "gpu_uuid", "source", *apart_by))})
        ) WHERE part > 0"""
