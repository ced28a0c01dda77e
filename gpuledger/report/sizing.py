"""How much of a whole card each job needs, for the jobs that need less than all. Pure.

A month can have millions of jobs. DuckDB cannot spill a quantile or an aggregate of text to disk, so those are taken
of a few days at a time, or of the few rows that are left at the end.
"""

from typing import Any, NamedTuple

from gpuledger.ledger.entries import Entries
from gpuledger.report.evidence import JOB, SOURCE_BITS, Horizon, latest
from gpuledger.report.partners import keep_partners_work, uses_with_partners
from gpuledger.report.slices import limits
from gpuledger.sources.period import Period
from gpuledger.units import DAY, HOUR

_ENTRIES_AT_ONCE = 1_000_000
_LEAST_MEASURED = 0.5  # of the held time. A gap in the scrapes hides the peaks
# What each level passes up from the one below.
_TOTALS = """
    sum(held) AS held, sum(known) AS known, sum(measured) AS measured, sum(work) AS work,
    sum(held_worth) AS held_worth, sum(idle_worth) AS idle_worth, max(p95) AS p95, max(memory) AS memory,
    min(began) AS began, max(ended) AS ended, bit_or(sources) AS sources
"""
_ROWS_OF_LABELS = """
    arg_max(last_day, ended) AS last_day, arg_min(on_smallest, card_memory) AS on_smallest,
    min(card_memory) AS card_memory
"""


class Bar(NamedTuple):
    """What a job must reach to be judged."""

    held_seconds: float
    coverage: float
    ended_after: float


def _card_days(source: str) -> str:
    return f"""
        SELECT {JOB}, hash({JOB}) AS job, hash(gpu_uuid) AS card,
            sum(held_seconds) AS held, sum(known) AS known, sum(measured) AS measured, sum(work) AS work,
            sum(price * measured) AS held_worth, sum(price * idle_seconds * sign(measured)) AS idle_worth,
            quantile_disc(busy_p95 + other_work / held_seconds, 0.95) AS p95, max(peak_memory_bytes) AS memory,
            min(start_time) AS began, max(end_time) AS ended, {latest("user")} AS "user", {latest("team")} AS team,
            min(card_memory_bytes) AS card_memory, max(model) AS model, {SOURCE_BITS} AS sources
        FROM {uses_with_partners(source)} WHERE is_whole AND hour >= $since AND hour < $until
        GROUP BY {JOB}, gpu_uuid, (hour - $since) // {DAY}
    """


# A job is judged by its busiest card on its busiest day. A card on which it never worked is not to be sliced.
# Jobs that have ended are one row for each owner and kind: what can change is the next run of them.
_FITTING = f"""
    WITH cards AS (
        SELECT job, {_TOTALS}, {_ROWS_OF_LABELS}
        FROM (SELECT *, rowid AS last_day, rowid AS on_smallest FROM card_days) GROUP BY job, card
    ), jobs AS (
        SELECT max(work / known) FILTER (known >= $held_seconds) AS busiest, {_TOTALS}, {_ROWS_OF_LABELS}
        FROM cards WHERE work > 0 OR known = 0 GROUP BY job
    ), fitting AS (
        SELECT jobs.*, model, greatest(busiest, work / known) AS mean, ended <= $running_after AS has_ended,
            p95 > most_busy OR memory > most_memory AS bursts
        FROM jobs JOIN (SELECT rowid AS on_smallest, model FROM card_days) USING (on_smallest)
        JOIN largest_parts USING (card_memory, model)
        WHERE held >= $held_seconds AND known >= $coverage * held AND measured >= {_LEAST_MEASURED} * held
            AND p95 IS NOT NULL AND (NOT bursts OR (mean <= most_mean AND memory <= most_bursting_memory))
    )
    SELECT cluster, namespace, job_kind, min(job_name) AS first_name, max(job_name) AS last_name, "user", team,
        card_memory, model, count(*) AS jobs, has_ended, bursts, max(mean) AS mean, {_TOTALS}
    FROM fitting JOIN (SELECT rowid AS last_day, {JOB}, "user", team FROM card_days) USING (last_day)
    GROUP BY cluster, namespace, job_kind, if(has_ended, '', job_name), "user", team, card_memory, model,
        has_ended, bursts
    HAVING max(ended) > $ended_after
"""


def _keep_card_days(entries: Entries, source: str, namespace: str, period: Period) -> None:
    ((count, first, last),) = entries.query("SELECT count(*), min(hour), max(hour) FROM entries")
    start = period.start // HOUR * HOUR
    start += (first - start) // DAY * DAY
    step = DAY * max(((last - start) // DAY + 1) * _ENTRIES_AT_ONCE // count, 1)
    for since in range(start, last + 1, step):
        into = "CREATE OR REPLACE TEMP TABLE card_days AS" if since == start else "INSERT INTO card_days"
        entries.query(f"{into} {_card_days(source)}", {"namespace": namespace, "since": since, "until": since + step})


def _keep_largest_parts(entries: Entries) -> None:
    cards = entries.query("SELECT DISTINCT card_memory, model FROM card_days WHERE card_memory > 0")
    entries.query(
        """CREATE OR REPLACE TEMP TABLE largest_parts (card_memory DOUBLE, model VARCHAR,
            most_busy DOUBLE, most_memory DOUBLE, most_mean DOUBLE, most_bursting_memory DOUBLE)"""
    )
    for memory, model in cards:
        entries.query("INSERT INTO largest_parts VALUES (?, ?, ?, ?, ?, ?)", (memory, model, *limits(model, memory)))


def sized_jobs(
    entries: Entries, source: str, namespace: str, period: Period, horizon: Horizon, bar: Bar
) -> list[dict[str, Any]]:
    """`source` is the relation that `priced` gave."""
    if horizon.end <= horizon.start:
        return []
    keep_partners_work(entries)
    _keep_card_days(entries, source, namespace, period)
    _keep_largest_parts(entries)
    result = entries.database.execute(_FITTING, {**bar._asdict(), "running_after": horizon.running_after})
    names = [column[0] for column in result.description]
    rows = [dict(zip(names, row, strict=True)) for row in result.fetchall()]
    entries.query("DROP TABLE card_days")
    return rows
