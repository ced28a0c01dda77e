"""Jobs that hold whole cards and would fit a replica or a MIG instance. Pure."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from gpuledger.ledger.counters import Key, increase
from gpuledger.ledger.entries import HOUR, Entries
from gpuledger.metrics import Metric
from gpuledger.report.evidence import JOB, Horizon, Owner, job_title, latest, records, uses
from gpuledger.report.rows import GROUPINGS
from gpuledger.report.slices import Candidate, bursting_fit, limits, smallest_fit
from gpuledger.report.tariff import Tariff
from gpuledger.report.worth import priced
from gpuledger.sources.figures import Labels
from gpuledger.sources.period import DAY, Period
from gpuledger.sources.promql import QueryStore, matchers

LEAST_COVERAGE = 0.9
LEAST_HOURS = 0.5
_LEAST_MEASURED = 0.5  # of the held time. A gap in the scrapes hides the peaks
_LEAST_FREED_BY_ENDED = 0.1  # cards. Advice for a next run, which may never come, must be worth more
# What each level of the query passes up from the one below.
_TOTALS = """
    sum(held) AS held, sum(known) AS known, sum(measured) AS measured, sum(work) AS work,
    sum(held_worth) AS held_worth, sum(idle_worth) AS idle_worth, max(p95) AS p95, max(memory) AS memory,
    min(card) AS card, min(began) AS began, max(ended) AS ended, arg_max("user", ended) AS "user",
    arg_max(team, ended) AS team
"""


@dataclass(slots=True)
class Fit:
    key: tuple[str, ...]  # namespace, kind and name. Several jobs have the start of their names and a *
    hours: float = 0.0
    unobserved_hours: float = 0.0
    busy_p95: float | None = None
    memory_peak: float | None = None
    card: tuple[float, str] | None = None  # the memory and model of the smallest card that it ran on
    candidate: Candidate | None = None
    cards_freed: float = 0.0  # on average over the period
    cluster: str = ""  # only where there are several
    owner: Owner | None = None
    busy_mean: float | None = None
    bursts: bool = False  # it fits by its mean, and not by its p95
    jobs: int = 1
    has_ended: bool = False
    recurs: bool = False  # there were several runs
    saving: float = 0.0  # the measured idle time that the move would have freed, in money or else in hours

    @property
    def coverage(self) -> float:
        return 1 - self.unobserved_hours / self.hours if self.hours else 0.0

    @property
    def name(self) -> str:
        return job_title(self.cluster, self.key)


def _jobs(source: str) -> str:
    """A job is judged by its busiest card on its busiest day. A card on which it never worked is not to be sliced."""
    return f"""
        WITH days AS (
            SELECT {JOB}, gpu_uuid,
                sum(held_seconds) AS held, sum(known) AS known, sum(measured) AS measured, sum(work) AS work,
                sum(price * measured) AS held_worth, sum(price * idle_seconds * sign(measured)) AS idle_worth,
                quantile_disc(busy_p95 + other_work / held_seconds, 0.95) AS p95, max(peak_memory_bytes) AS memory,
                min((card_memory_bytes, model)) FILTER (card_memory_bytes > 0) AS card,
                min(start_time) AS began, max(end_time) AS ended, {latest("user")} AS "user", {latest("team")} AS team
            FROM {uses(source)} WHERE is_whole GROUP BY {JOB}, gpu_uuid, (hour - $start) // {DAY}
        ), cards AS (SELECT {JOB}, {_TOTALS} FROM days GROUP BY {JOB}, gpu_uuid)
        SELECT {JOB}, max(work / known) FILTER (known >= {LEAST_HOURS * HOUR}) AS busiest, {_TOTALS}
        FROM cards WHERE work > 0 OR known = 0 GROUP BY {JOB}
    """


def _fitting(source: str) -> str:
    """Jobs that have ended are one row for each owner and kind: what can change is the next run of them."""
    return f"""
        WITH jobs AS (
            SELECT *, greatest(busiest, work / known) AS mean, ended <= $running_after AS has_ended
            FROM ({_jobs(source)})
            WHERE held >= {LEAST_HOURS * HOUR} AND known >= {LEAST_COVERAGE} * held
                AND measured >= {_LEAST_MEASURED} * held AND p95 IS NOT NULL
        ), fitting AS (
            SELECT *, p95 > most_busy OR memory > most_memory AS bursts
            FROM jobs JOIN largest_parts ON card = (card_memory, model)
            WHERE NOT bursts OR (mean <= most_mean AND memory <= most_bursting_memory)
        )
        SELECT cluster, namespace, job_kind, min(job_name) AS first_name, max(job_name) AS last_name,
            count(*) AS jobs, has_ended, bursts, max(mean) AS mean, {_TOTALS}
        FROM fitting
        GROUP BY cluster, namespace, job_kind, if(has_ended, '', job_name), has_ended, bursts, "user", card
        HAVING max(ended) > $recent
    """


def _declare_largest_parts(entries: Entries) -> None:
    """So that jobs which fit no part of their card, which may be millions, stay in the database."""
    cards = entries.query("SELECT DISTINCT card_memory_bytes, model FROM entries WHERE card_memory_bytes > 0")
    entries.database.execute(
        """CREATE OR REPLACE TEMP TABLE largest_parts (card_memory DOUBLE, model VARCHAR,
            most_busy DOUBLE, most_memory DOUBLE, most_mean DOUBLE, most_bursting_memory DOUBLE)"""
    )
    for memory, model in cards:
        entries.query("INSERT INTO largest_parts VALUES (?, ?, ?, ?, ?, ?)", (memory, model, *limits(model, memory)))


def _shared_name(first: str, last: str) -> str:
    """Of sorted names, the first and the last have the least in common."""
    start = "".join(one for one, _ in takewhile(lambda pair: pair[0] == pair[1], zip(first, last, strict=False)))
    return first if first == last else start.rstrip("0123456789") + "*"


def _fit(row: Mapping[str, Any], period: Period, horizon: Horizon) -> Fit | None:
    card_memory, model = row["card"]
    candidate = (
        bursting_fit(row["mean"], row["memory"], card_memory)
        if row["bursts"]
        else smallest_fit(row["p95"], row["memory"], model, card_memory)
    )
    if candidate is None:
        return None
    return Fit(
        (row["namespace"], row["job_kind"], _shared_name(row["first_name"], row["last_name"])),
        row["held"] / HOUR,
        (row["held"] - row["known"]) / HOUR,
        row["p95"],
        row["memory"],
        row["card"],
        candidate,
        row["held"] / period.seconds * (1 - candidate.share),
        cluster=row["cluster"] if horizon.has_several_clusters else "",
        owner=Owner.of(row["user"], row["team"], row["namespace"]),
        busy_mean=row["work"] / row["known"],
        bursts=row["bursts"],
        jobs=row["jobs"],
        has_ended=row["has_ended"],
        recurs=row["jobs"] > 1 or row["held"] < (row["ended"] - row["began"]) / 2,
        saving=min((row["held_worth"] or 0) * (1 - candidate.share), row["idle_worth"] or 0) / HOUR,
    )


def fits_of(entries: Entries, period: Period, namespace: str = "", tariff: Tariff | None = None) -> list[Fit]:
    """The jobs that still run, and those whose like ended in the last tenth of the period or its last day."""
    horizon = Horizon.of(entries)
    _declare_largest_parts(entries)
    parameters = {
        "namespace": namespace,
        "start": period.start // HOUR * HOUR,
        "running_after": horizon.running_after,
        "recent": horizon.end - max(DAY, period.seconds / 10),
    }
    found = (_fit(row, period, horizon) for row in records(entries, _fitting(priced(entries, tariff)), parameters))
    fits = (fit for fit in found if fit and (not fit.has_ended or fit.cards_freed >= _LEAST_FREED_BY_ENDED))
    return sorted(fits, key=lambda fit: (-fit.cards_freed, fit.key, fit.cluster))


def _add_day(prometheus: QueryStore, match: Labels, day: Period, fits: dict[Key, Fit]) -> None:
    by, whole = GROUPINGS["job"], {**match, "sharing": "exclusive", "mig_profile": ""}
    for figure, counter in (("hours", Metric.HELD_SECONDS), ("unobserved_hours", Metric.UNOBSERVED_SECONDS)):
        for key, seconds in increase(prometheus, counter, whole, day, by).items():
            fit = fits.setdefault(key, Fit(key))
            setattr(fit, figure, getattr(fit, figure) + seconds / 3600)

    def largest(expression: str, *more: str) -> Iterator[tuple[Fit, Labels, float]]:
        for labels, value in prometheus.at(day.end).instant(f"max by ({','.join((*by, *more))}) ({expression})"):
            if fit := fits.get(tuple(labels.get(name, "") for name in by)):
                yield fit, labels, value

    busy, memory = (
        f"{metric.series}{matchers(whole)}[{day.seconds}s]" for metric in (Metric.MEAN_UTILIZATION, Metric.MEMORY_USED)
    )
    for fit, _, value in largest(f"quantile_over_time(0.95, {busy})"):
        fit.busy_p95 = max(fit.busy_p95 or 0, value)
    for fit, _, value in largest(f"max_over_time({memory})"):
        fit.memory_peak = max(fit.memory_peak or 0, value)
    sizes = f"max by (node, gpu_uuid) ({day.last(Metric.CARD_MEMORY_TOTAL.series)})"
    models = "max by (node, gpu_uuid, model) (" + day.last(Metric.CARD_INFO.series + '{model!=""}') + ")"
    on_card = "on (node, gpu_uuid)"
    for fit, labels, size in largest(
        f"last_over_time({memory}) * 0 + {on_card} group_left (model) ({models} * {on_card} group_left () {sizes})",
        "model",
    ):
        fit.card = min(filter(None, (fit.card, (size, labels.get("model", "")))))


def find_fits(
    prometheus: QueryStore,
    period: Period,
    match: Labels,
    track: Callable[[list[Period]], Iterable[Period]] = iter,
) -> list[Fit]:
    """A job is judged by its busiest card on its busiest day."""
    fits: dict[Key, Fit] = {}
    for day in track(list(period.days())):
        _add_day(prometheus, match, day, fits)
    for fit in fits.values():
        is_known = fit.hours >= LEAST_HOURS and fit.coverage >= LEAST_COVERAGE
        if is_known and fit.card and fit.busy_p95 is not None and fit.memory_peak is not None:
            fit.candidate = smallest_fit(fit.busy_p95, fit.memory_peak, fit.card[1], fit.card[0])
        if fit.candidate:
            fit.cards_freed = fit.hours * 3600 / period.seconds * (1 - fit.candidate.share)
    return sorted((fit for fit in fits.values() if fit.candidate), key=lambda fit: (-fit.cards_freed, fit.key))
