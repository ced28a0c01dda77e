"""How much of a card its jobs kept at work while they were busy. Pure."""

from typing import NamedTuple

from gpuledger.ledger.entries import Entries
from gpuledger.report.evidence import JOB, SOURCE_BITS, Answerable, job_title, latest, sources_in, uses
from gpuledger.report.fit import LEAST_HOURS
from gpuledger.sources.choice import SourceKind
from gpuledger.units import HOUR

MOST_PROFILED = 300
_LEAST_SECONDS = 600  # fewer samples say little
_BUSY = 0.5
# As parts of the busy time. Even a well-tuned job leaves its tensor cores waiting for much of that.
_LOW_TENSOR, _LOW_SM = 0.15, 1 / 3


class ProfiledJob(NamedTuple):
    """Means over the hours that have profiling figures, as parts of the cards or MIG instances that it held."""

    key: tuple[str, ...]  # namespace, kind and name
    cluster: str  # only where there are several
    owner: Answerable
    hours: float
    busy: float | None
    is_estimate: bool  # the busy figure
    tensor: float | None
    sm: float | None
    has_low_tensor: bool
    has_low_sm: bool

    @property
    def name(self) -> str:
        return job_title(self.cluster, self.key)

    @property
    def remark(self) -> str:
        low = [name for name, is_low in (("tensor cores", self.has_low_tensor), ("SMs", self.has_low_sm)) if is_low]
        return f"busy, with its {' and '.join(low)} mostly unused" if low else ""


def _mean(value: str, weight: str = "held_seconds") -> str:
    return f"sum({value} * {weight}) / nullif(sum({weight}) FILTER ({value} IS NOT NULL), 0)"


def _is_low(column: str, part: float) -> str:
    """Against the busy time of the same hours: a field may be exported for only a part of the period."""
    weight = f"if({column} IS NULL, 0, known)"
    busy = _mean("duty", weight)
    time = f"sum(end_time - start_time) FILTER ({weight} > 0)"
    return f"""coalesce({time} >= {LEAST_HOURS * HOUR} AND {busy} >= {_BUSY}
        AND {_mean(column, weight)} < {part} * {busy}, false)"""


def profiled_jobs(entries: Entries, namespace: str, *, has_several_clusters: bool) -> list[ProfiledJob]:
    """Those that are busy with little activity first, and then those that held most."""
    rows = entries.query(
        f"""
        SELECT {JOB}, {latest("user")}, {latest("team")}, sum(held_seconds) / {HOUR} AS hours, {_mean("duty", "known")},
            {SOURCE_BITS}, {_mean("tensor_active")}, {_mean("sm_active")},
            {_is_low("tensor_active", _LOW_TENSOR)} AS low_tensor, {_is_low("sm_active", _LOW_SM)} AS low_sm
        FROM (
            -- An instance's busy seconds are those of a whole card, and its share may be that of its memory.
            SELECT *, if(mig_profile = '', busy_seconds, known - idle_seconds) / nullif(known, 0) AS duty
            FROM {uses("(FROM entries WHERE tensor_active IS NOT NULL OR sm_active IS NOT NULL)")}
        ) GROUP BY {JOB} HAVING sum(end_time - start_time) >= {_LEAST_SECONDS}
        ORDER BY low_tensor OR low_sm DESC, hours DESC, {JOB} LIMIT {MOST_PROFILED}
        """,
        {"namespace": namespace},
    )
    return [
        ProfiledJob(
            (home, kind, name),
            cluster if has_several_clusters else "",
            Answerable.of(user, team, home),
            hours,
            busy,
            SourceKind.DCGM in sources_in(sources),
            *activity,
        )
        for cluster, home, kind, name, user, team, hours, busy, sources, *activity in rows
    ]
