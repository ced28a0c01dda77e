"""What idle time cost, how that compares with the period before, and what to do about it. Pure."""

from dataclasses import dataclass
from statistics import fmean

from gpuledger.ledger.entries import Entries, EntryKind
from gpuledger.report.advice import Action, best_actions
from gpuledger.report.evidence import IN_NAMESPACE, IS_FIGURELESS
from gpuledger.report.fit import fits_of
from gpuledger.report.job_hours import running_jobs
from gpuledger.report.tariff import Tariff
from gpuledger.report.worth import priced
from gpuledger.sources.choice import SourceKind
from gpuledger.sources.period import Period
from gpuledger.units import HOUR
from gpuledger.workloads.frameworks import PLACEHOLDER

_COMPARABLE = 0.95  # of a period must be seen, for its total to be compared with another's


@dataclass(frozen=True)
class Idleness:
    """Of the jobs in one period, in hours of a whole card."""

    period: Period
    hours: float | None  # None where no job's use is known
    cost: float | None  # None too where an idle hour has no price
    known_hours: float  # held, and the use is known
    unknown_hours: float  # held or perhaps held, and the use is not known
    time_with_data: float  # as a part of the period
    clusters: frozenset[str]
    is_estimate: bool = False  # some is from dcgm-exporter's snapshots
    has_unwatched: bool = False  # pods with no sidecar may have held any number of cards
    has_unsplit: bool = False  # of one namespace, whose part of shared cards is not known

    @property
    def share(self) -> float | None:
        return self.hours / self.known_hours if self.hours is not None and self.known_hours else None

    @property
    def seen(self) -> float:
        """The part of the period, and of the jobs' time in it, in which idle time would have shown."""
        held = self.known_hours + self.unknown_hours
        return self.time_with_data * (self.known_hours / held if held else 1)

    @property
    def lacks_some(self) -> bool:
        """More than the seconds that restarts and the last scrape leave."""
        return self.seen < 0.995 or self.has_unwatched or self.has_unsplit

    @property
    def is_whole(self) -> bool:
        return self.hours is not None and self.seen >= _COMPARABLE and not (self.has_unwatched or self.has_unsplit)


@dataclass(frozen=True)
class Summary:
    idle: Idleness
    earlier: Idleness | None  # None where there is no data of the period before
    actions: list[Action]  # their savings are money if `idle` has a cost, and otherwise hours
    currency: str = ""

    @property
    def compared(self) -> tuple[float, float, bool] | None:
        """This period's total, the earlier one's, and whether they are money. None if either lacks too much."""
        now, before = self.idle, self.earlier
        if before is None or before.clusters != now.clusters or not (now.is_whole and before.is_whole):
            return None
        if now.cost is not None and before.cost is not None:
            return now.cost, before.cost, True
        return now.hours or 0.0, before.hours or 0.0, False


def period_before(period: Period) -> Period:
    """As long as this one, so that the totals compare."""
    return Period(period.start - period.seconds, period.start)


def _time_with_data(entries: Entries, period: Period) -> dict[str, float]:
    """For each cluster."""
    rows = entries.query(
        f"""
        SELECT cluster, sum(seconds) FROM (
            SELECT cluster, least(max(end_time), $end) - greatest(min(start_time), $start) AS seconds FROM entries
            WHERE kind != '{EntryKind.MISSING}' AND end_time > $start AND start_time < $end GROUP BY cluster, hour
        ) GROUP BY cluster
        """,
        period._asdict(),
    )
    return {cluster: seconds / period.seconds for cluster, seconds in rows}


def _has_unnamed(entries: Entries) -> bool:
    """dcgm-exporter may leave out a holder of these cards, of any namespace."""
    kinds = f"'{EntryKind.SHARED}', '{EntryKind.UNOBSERVED}'"
    return bool(
        entries.query(f"SELECT 1 FROM entries WHERE source = '{SourceKind.DCGM}' AND kind IN ({kinds}) LIMIT 1")
    )


def _idleness(entries: Entries, period: Period, namespace: str, tariff: Tariff) -> Idleness:
    times = _time_with_data(entries, period)
    ((idle, cost, unpriced, known, unknown, is_estimate, has_unwatched, has_unsplit),) = entries.query(
        f"""
        SELECT sum(idle_seconds) FILTER (is_held), sum(idle_seconds * price) FILTER (is_held),
            bool_or(idle_seconds > 0 AND price IS NULL),
            coalesce(sum(held_seconds - unknown) FILTER (is_held), 0), coalesce(sum(unknown), 0),
            bool_or(source = '{SourceKind.DCGM}' AND idle_seconds IS NOT NULL), bool_or(kind = '{EntryKind.UNWATCHED}'),
            $namespace != '' AND bool_or(source = '{SourceKind.DCGM}' AND {IS_FIGURELESS})
        FROM (
            SELECT *, kind IN ('{EntryKind.CONTAINER}', '{EntryKind.UNSCRAPED}', '{EntryKind.SHARED}') AS is_held,
                coalesce(if(is_held AND idle_seconds IS NULL, held_seconds, unknown_seconds), 0) AS unknown
            FROM {priced(entries, tariff)}
            WHERE kind != '{EntryKind.UNALLOCATED}' AND role != '{PLACEHOLDER}'
                AND ({IN_NAMESPACE} OR kind = '{EntryKind.UNWATCHED}') AND end_time > $start AND start_time < $end
        )
        """,
        {**period._asdict(), "namespace": namespace},
    )
    # Where nothing was held, nothing was idle.
    is_known = known > 0 or (bool(times) and not (unknown or has_unwatched or has_unsplit or _has_unnamed(entries)))
    return Idleness(
        period,
        (idle or 0) / HOUR if is_known else None,
        (cost or 0) / HOUR if is_known and tariff and not unpriced else None,
        known / HOUR,
        unknown / HOUR,
        fmean(times.values()) if times else 0.0,
        frozenset(times),
        *map(bool, (is_estimate, has_unwatched, has_unsplit)),
    )


def summarise(entries: Entries, earlier: Entries | None, period: Period, namespace: str, tariff: Tariff) -> Summary:
    """`earlier` is of `period_before(period)`."""
    idle = _idleness(entries, period, namespace, tariff)
    before = None if earlier is None else _idleness(earlier, period_before(period), namespace, tariff)
    prices = None if idle.cost is None else tariff
    jobs, fits = running_jobs(entries, priced(entries, prices), namespace), fits_of(entries, period, namespace, prices)
    return Summary(idle, before if before and before.clusters else None, best_actions(jobs, fits), tariff.currency)
