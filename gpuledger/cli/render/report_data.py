"""A report for programs: JSON, YAML and CSV. Released fields come first."""

import math
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from functools import cache

from gpuledger.cli.render import formatting
from gpuledger.report.coverage import Gap
from gpuledger.report.efficiency import ProfiledJob
from gpuledger.report.fit import Fit
from gpuledger.report.grouping import title_of
from gpuledger.report.rows import Report
from gpuledger.report.source_use import SourceUse
from gpuledger.report.tariff import Rate
from gpuledger.report.terms import Terms
from gpuledger.sources.choice import SourceKind

FIELDS = {
    "held": "held_hours",
    "busy": "busy_hours",
    "idle": "idle_hours",
    "unknown": "unknown_hours",
    "energy": "energy_kwh",
    "cost": "cost",
    "charged": "charged_hours",
    "spread_cost": "spread_cost",
}
FIT_FIELDS = (
    *("job", "held_hours", "busy_p95", "memory_peak_bytes", "candidate", "cards_freed", "coverage"),
    *("cluster", "jobs", "has_ended", "bursts", "busy_mean"),
)
LATER_FIT_FIELDS = ("sources", "estimated")  # in a CSV, after the period's columns
_DIGITS = 7  # enough for thousands of rows of a few seconds each to add up

Data = dict[str, object]


def _time(moment: float | None) -> str | None:
    return None if moment is None or math.isinf(moment) else datetime.fromtimestamp(round(moment), UTC).isoformat()


def is_spread(report: Report, terms: Terms) -> bool:
    return terms.spreads_unallocated and not report.coverage.has_unwatched


def all_notes(report: Report) -> list[str]:
    return [report.coverage.sentence, *report.notes, *report.source_sentences, *report.shared_sentences]


def rows_data(report: Report, terms: Terms) -> Iterator[Data]:
    """The total is last."""
    released = ["held", "busy", "idle", "unknown", "energy", *["cost"] * bool(terms.tariff)]
    added = ["charged", *["spread_cost"] * terms.spreads_unallocated]
    fields = cache(lambda figures: [FIELDS[figure] for figure in (*released, *added) if figure in figures])
    rates = cache(lambda used: sorted(map(str, used)))
    sources = cache(lambda used: [kind.value for kind in SourceKind if kind in used])
    columns, has_job = terms.columns, "job" in terms.by
    for row in (*report.rows, *report.remainder, report.total):
        data: Data = {"name": row.name}
        for figure in released:
            data[FIELDS[figure]] = formatting.rounded(getattr(row, figure), _DIGITS)
        data["kind"] = row.kind.value
        if has_job:
            data["job"] = title_of(row, "job") or None
        for column in columns:
            data[column] = row.labels.get(column)
        for figure in added:
            data[FIELDS[figure]] = formatting.rounded(getattr(row, figure), _DIGITS)
        data["basis"], data["estimated"], data["partial"] = str(row.basis), fields(row.estimated), fields(row.partial)
        data["rates"] = rates(row.rates)
        data["sources"] = sources(row.sources)
        yield data


def fit_data(fit: Fit) -> Data:
    values = (
        "/".join(fit.key),
        formatting.rounded(fit.hours),
        formatting.rounded(fit.busy_p95),
        formatting.whole(fit.memory_peak),
        fit.candidate and fit.candidate.name,
        formatting.rounded(fit.cards_freed),
        formatting.rounded(fit.coverage),
        fit.cluster or None,
        fit.jobs,
        fit.has_ended,
        fit.bursts,
        formatting.rounded(fit.busy_mean),
        [kind.value for kind in fit.sources],
        fit.is_estimate,
    )
    return dict(zip((*FIT_FIELDS, *LATER_FIT_FIELDS), values, strict=True))


def _activity_data(job: ProfiledJob) -> Data:
    return {
        "job": "/".join(job.key),
        "cluster": job.cluster or None,
        "profiled_hours": formatting.rounded(job.hours),
        "busy_mean": formatting.rounded(job.busy),
        "busy_estimated": job.is_estimate,
        "tensor_active": formatting.rounded(job.tensor),
        "sm_active": formatting.rounded(job.sm),
        "low_tensor": job.has_low_tensor,
        "low_sm": job.has_low_sm,
    }


def _rate_data(rate: Rate, used: frozenset[Rate]) -> Data:
    return {
        "model": rate.model or None,
        "node": rate.node or None,
        "start": _time(rate.start),
        "end": _time(rate.end),
        "price": rate.price,
        "line": rate.line or None,
        "used": rate in used,
    }


def _gap_data(gap: Gap) -> Data:
    place = {"cause": gap.cause.value, "cluster": gap.cluster, "node": gap.node or None}
    return {**place, "start": _time(gap.start), "end": _time(gap.end)}


def _source_data(use: SourceUse) -> Data:
    return {
        "source": use.kind.value,
        "held_hours": formatting.rounded(use.hours, _DIGITS),
        "first": _time(use.first),
        "last": _time(use.last),
        "cannot_know": use.kind.cannot_know or None,
    }


def report_data(
    report: Report, terms: Terms, fits: list[Data] | None = None, profiled: Sequence[ProfiledJob] = ()
) -> Data:
    *rows, total = rows_data(report, terms)
    coverage, used = report.coverage, frozenset[Rate]().union(*{row.rates for row in (*report.rows, *report.remainder)})
    return {
        "by": report.by,
        "start": _time(report.covered.start),
        "end": _time(report.covered.end),
        "rows": rows,
        "total": total,
        "notes": report.notes,
        **({} if fits is None else {"fit": fits}),
        "period": {"start": _time(report.period.start), "end": _time(report.period.end)},
        "clusters": report.clusters,
        "namespace": report.namespace or None,
        "currency": report.currency or None,
        "charge": str(report.charge),
        "spread_unallocated": is_spread(report, terms),
        "capacity_cost": formatting.rounded(report.capacity_cost, _DIGITS),
        "rates": [_rate_data(rate, used) for rate in terms.tariff.rates],
        "coverage": {
            "ratio": formatting.rounded(coverage.known_ratio, _DIGITS),
            "complete": not coverage.lacking,
            "lacking": list(map(_gap_data, coverage.lacking)),
            "bridged": list(map(_gap_data, coverage.bridged)),
            "came_or_went": [
                {"cluster": stay.cluster, "node": stay.node, "came": _time(stay.came), "went": _time(stay.went)}
                for stay in coverage.stays
            ],
        },
        "sources": list(map(_source_data, report.sources)),
        "unattributed_shared_hours": formatting.rounded(report.shared.reported, _DIGITS),
        **({} if fits is None else {"activity": list(map(_activity_data, profiled))}),
    }


def period_cells(report: Report) -> Data:
    """On every row of a CSV, since rows get filtered and pasted elsewhere."""
    return {
        "period_start": _time(report.period.start),
        "period_end": _time(report.period.end),
        "period_coverage": formatting.rounded(report.coverage.known_ratio, _DIGITS),
    }


def as_cells(row: Data) -> Data:
    return row | {name: "; ".join(value) for name, value in row.items() if isinstance(value, list)}


def csv_rows(report: Report, terms: Terms) -> list[Data]:
    common = {"currency": report.currency, "charge": str(report.charge), **period_cells(report), "notes": ""}
    rows = list(rows_data(report, terms))
    for row in rows:
        row |= as_cells(row) | common
        row["sources"] = row.pop("sources")  # after the released columns
    rows[-1]["notes"] = " ".join(all_notes(report))
    return rows
