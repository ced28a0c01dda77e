"""Jobs that hold whole cards and would fit a replica or a MIG instance. Pure."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from gpuledger.ledger.entries import TEXTS, Entries, EntryKind
from gpuledger.ledger.stored import read_entries
from gpuledger.report.evidence import Answerable, Horizon, job_title, sources_in
from gpuledger.report.sizing import Bar, sized_jobs
from gpuledger.report.slices import Candidate, bursting_fit, smallest_fit
from gpuledger.report.tariff import Tariff
from gpuledger.report.worth import priced
from gpuledger.sources.choice import SourceKind
from gpuledger.sources.figures import Labels
from gpuledger.sources.period import Period
from gpuledger.sources.promql import QueryStore
from gpuledger.units import DAY, HOUR

LEAST_COVERAGE = 0.9
LEAST_HOURS = 0.5
_LEAST_FREED_BY_ENDED = 0.1  # cards. Advice for a next run, which may never come, must be worth more


@dataclass(slots=True)
class Fit:
    key: tuple[str, ...]  # namespace, kind and name. Several jobs have the start of their names and a *
    hours: float = 0.0
    unobserved_hours: float = 0.0
    busy_p95: float | None = None
    memory_peak: float | None = None
    card: tuple[float, str] | None = None  # the memory and model of the smallest card that it ran on
    candidate: Candidate | None = None
    cards_freed: float = 0.0  # on average over the part of the period that has data
    cluster: str = ""  # only where there are several
    owner: Answerable | None = None
    busy_mean: float | None = None
    bursts: bool = False  # it fits by its mean, and not by its p95
    jobs: int = 1
    has_ended: bool = False
    recurs: bool = False  # there were several runs
    saving: float = 0.0  # the measured idle time that the move would have freed, in money or else in hours
    sources: tuple[SourceKind, ...] = (SourceKind.READER,)

    @property
    def is_estimate(self) -> bool:
        return SourceKind.DCGM in self.sources

    @property
    def coverage(self) -> float:
        return 1 - self.unobserved_hours / self.hours if self.hours else 0.0

    @property
    def name(self) -> str:
        return job_title(self.cluster, self.key)

    @property
    def remark(self) -> str:
        ended = "ended" if self.jobs == 1 else f"{self.jobs:,} jobs that ended"
        remarks = ((ended, self.has_ended), ("in bursts", self.bursts), ("an estimate", self.is_estimate))
        return ", ".join(text for text, holds in remarks if holds)


def _shared_name(first: str, last: str) -> str:
    """Of sorted names, the first and the last have the least in common."""
    start = "".join(one for one, _ in takewhile(lambda pair: pair[0] == pair[1], zip(first, last, strict=False)))
    return first if first == last else start.rstrip("0123456789") + "*"


def _fit(row: Mapping[str, Any], horizon: Horizon) -> Fit | None:
    card_memory, model = row["card_memory"], row["model"]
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
        (card_memory, model),
        candidate,
        row["held"] / (horizon.end - horizon.start) * (1 - candidate.share),
        cluster=row["cluster"] if horizon.has_several_clusters else "",
        owner=Answerable.of(row["user"], row["team"], row["namespace"]),
        busy_mean=row["work"] / row["known"],
        bursts=row["bursts"],
        jobs=row["jobs"],
        has_ended=row["has_ended"],
        recurs=row["jobs"] > 1 or row["held"] < (row["ended"] - row["began"]) / 2,
        saving=min((row["held_worth"] or 0) * (1 - candidate.share), row["idle_worth"] or 0) / HOUR,
        sources=sources_in(row["sources"]),
    )


def fits_of(entries: Entries, period: Period, namespace: str = "", tariff: Tariff | None = None) -> list[Fit]:
    """The jobs that still run, and those whose like ended in the last tenth of the period or its last day."""
    horizon = Horizon.of(entries)
    bar = Bar(LEAST_HOURS * HOUR, LEAST_COVERAGE, horizon.end - max(DAY, (horizon.end - horizon.start) / 10))
    rows = sized_jobs(entries, priced(entries, tariff), namespace, period, horizon, bar)
    found = (_fit(row, horizon) for row in rows)
    fits = (fit for fit in found if fit and (not fit.has_ended or fit.cards_freed >= _LEAST_FREED_BY_ENDED))
    return sorted(fits, key=lambda fit: (-fit.cards_freed, fit.key, fit.cluster))


def find_fits(
    prometheus: QueryStore,
    period: Period,
    match: Labels,
    track: Callable[[list[Period]], Iterable[Period]] = iter,
) -> list[Fit]:
    """Of the containers that have the labels in `match`."""
    if unknown := match.keys() - {*TEXTS}:
        raise ValueError(f"an entry has no {', '.join(sorted(unknown))}")
    entries = read_entries(prometheus, period, track=track)
    for label, value in match.items():
        entries.query(f'DELETE FROM added WHERE kind = ? AND "{label}" != ?', (EntryKind.CONTAINER, value))
    return fits_of(entries, period)
