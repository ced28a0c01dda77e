"""The running jobs that left cards unused, hour by hour. Pure."""

from itertools import groupby
from typing import NamedTuple

from gpuledger.ledger.entries import Entries
from gpuledger.report.evidence import (
    IS_FIGURELESS,
    JOB,
    SOURCE_BITS,
    Answerable,
    Horizon,
    job_title,
    latest,
    sources_in,
    uses,
)
from gpuledger.report.partners import keep_partners_work, uses_with_partners
from gpuledger.sources.choice import SourceKind
from gpuledger.units import HOUR

# Ten actions are shown, and none saves more than its job's unused hours cost. So only the jobs with the most of those
# leave the database.
MOST_JOBS = 300
_UNUSED = "work = 0 AND measured > 0"
_ALL_HAVE_FIGURES = f"(NOT bool_or({IS_FIGURELESS}))::INTEGER"
_IN_USE = 0.005  # of an hour. A framework opens every card that it sees, and then may work on one


class JobHour(NamedTuple):
    """Seconds are those of a whole card."""

    hour: int
    start: float
    end: float
    held: float
    known: float  # held, and its use is known
    measured: float  # the same, and not from a gap in the scrapes
    work: float
    unused: float  # measured, on cards that did no work at all in this hour
    unused_worth: float  # their cost, or else their hours
    whole_cards: int  # on average, while it held any
    cards_in_use: int

    @property
    def is_measured(self) -> bool:
        return self.held > 0 and self.measured >= 0.9 * self.held

    @property
    def is_unused(self) -> bool:
        return self.is_measured and not self.work


class RunningJob(NamedTuple):
    name: str
    owner: Answerable
    peak_memory: float | None
    hours: list[JobHour]
    sources: tuple[SourceKind, ...]


def running_jobs(entries: Entries, source: str, namespace: str) -> list[RunningJob]:
    """`source` is the relation that `priced` gave."""
    horizon = Horizon.of(entries)
    keep_partners_work(entries)
    entries.query(
        f"""
        CREATE OR REPLACE TEMP TABLE examined AS
        WITH running AS (
            SELECT DISTINCT {JOB} FROM {uses()} WHERE held_seconds > 0 AND end_time > $running_after
        )
        SELECT row_number() OVER () AS job, * FROM (
            SELECT {JOB}, {latest("user")} AS owner, {latest("team")} AS owners_team, max(peak_memory_bytes) AS memory,
                {SOURCE_BITS} AS sources
            FROM {uses_with_partners(source)} SEMI JOIN running USING ({JOB}) GROUP BY {JOB}
            HAVING bool_or({_UNUSED}) ORDER BY sum(price * measured) FILTER ({_UNUSED}) DESC, {JOB} LIMIT {MOST_JOBS}
        )
        """,
        {"namespace": namespace, "running_after": horizon.running_after},
    )
    rows = entries.query(
        f"""
        SELECT job, hour, min(start_time), max(end_time),
            sum(coalesce(held_seconds, if({IS_FIGURELESS}, end_time - start_time, 0))),
            sum(known) * {_ALL_HAVE_FIGURES}, sum(measured) * {_ALL_HAVE_FIGURES},
            sum(work), sum(if({_UNUSED}, measured, 0)), sum(if({_UNUSED}, coalesce(price, 0) * measured, 0)) / {HOUR},
            round(sum(if(is_whole, held_seconds, 0)) / greatest(max(end_time) - min(start_time), 1))::INTEGER,
            count(DISTINCT (gpu_uuid, pod, container)) FILTER (work > {_IN_USE} * (end_time - start_time))
        FROM {uses_with_partners(source)} JOIN examined USING ({JOB})
        WHERE held_seconds > 0 OR work > 0 OR {IS_FIGURELESS}
        GROUP BY job, hour ORDER BY job, hour
        """,
        {"namespace": namespace},
    )
    hours = {job: [JobHour(*row[1:]) for row in own] for job, own in groupby(rows, lambda row: row[0])}
    return [
        RunningJob(
            job_title(cluster if horizon.has_several_clusters else "", (home, kind, name)),
            Answerable.of(user, team, home),
            memory,
            hours[job],
            sources_in(sources),
        )
        for job, cluster, home, kind, name, user, team, memory, sources in entries.query("FROM examined")
    ]
