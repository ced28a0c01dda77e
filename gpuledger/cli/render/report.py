"""A report as a table, and as a page in each of its forms."""

from collections.abc import Iterator, Sequence

from gpuledger.cli.render import formatting
from gpuledger.cli.render.advice import ACTIVITY, no_fit
from gpuledger.cli.render.charts import MOST_LISTED
from gpuledger.cli.render.output import Block, Page, Paragraph
from gpuledger.cli.render.report_data import (
    FIT_FIELDS,
    LATER_FIT_FIELDS,
    all_notes,
    as_cells,
    csv_rows,
    fit_data,
    is_spread,
    period_cells,
    report_data,
)
from gpuledger.cli.render.table import Cell, Column, Table, name, number
from gpuledger.durations import format_moment
from gpuledger.report.efficiency import ProfiledJob
from gpuledger.report.fit import Fit
from gpuledger.report.grouping import MARKERS, title_of
from gpuledger.report.rows import TOTAL, Report, Row, RowKind
from gpuledger.report.terms import ChargeBasis, Terms

_TITLES = {
    "held": "HELD_H",
    "busy": "BUSY_H",
    "idle": "IDLE_H",
    "unknown": "UNKNOWN_H",
    "energy": "ENERGY_KWH",
    "charged": "CHARGED_H",
    "spread_cost": "SPREAD",
    "cost": "COST",
}
_MARKS = {"~": "~ estimated", "+": "+ at least: a part is not known"}
_CHARGED = {
    ChargeBasis.HELD: "the hours that they held",
    ChargeBasis.BUSY: "their busy hours, and for held hours whose use is not known",
    ChargeBasis.MAX: "what they held or were busy for, whichever is more in each hour",
}
_STYLES = {RowKind.USAGE: "", RowKind.TOTAL: "bold"}


def _names(row: Row, by: Sequence[str]) -> list[str]:
    names = [title_of(row, grouping) for grouping in by]
    if row.kind == RowKind.USAGE:
        return [f'"{each}"' if each == TOTAL or each in MARKERS.values() else each for each in names]
    # What the row is goes in the first column that it has no value for.
    place = names.index("") if "" in names else 0
    names[place] = " ".join(filter(None, (MARKERS.get(row.kind, TOTAL), names[place])))
    return names


def _figure(row: Row, figure: str) -> Cell:
    if (value := formatting.rounded(getattr(row, figure), 2)) is None:
        return formatting.UNKNOWN if row.kind in _STYLES else Cell("")
    return Cell(f"{'~' * (figure in row.estimated)}{value:.2f}{'+' * (figure in row.partial)}")


def _table(report: Report, terms: Terms) -> Iterator[Block]:
    left_out = {
        "charged": terms.charge == ChargeBasis.HELD,
        "spread_cost": not is_spread(report, terms),
        "cost": not terms.tariff,
    }
    figures = [figure for figure in _TITLES if not left_out.get(figure)]
    by = list(terms.by)
    if len(report.clusters) > 1 and "cluster" in terms.columns and "cluster" not in by:
        by.append("cluster")
    rows = [*report.rows, *report.remainder, report.total]
    cells = [[_figure(row, figure) for figure in figures] for row in rows]
    # The digits of a column line up, whichever of them have a mark behind.
    marked = [any(cell.text.endswith("+") for cell in column) for column in zip(*cells, strict=True)]
    titles = (number(_TITLES[figure] + " " * pad) for figure, pad in zip(figures, marked, strict=True))
    table = Table([*(name(grouping.upper()) for grouping in by), *titles])
    for row, own in zip(rows, cells, strict=True):
        padded = (
            Cell(text + " " * (pad and not text.endswith("+")), style)
            for (text, style), pad in zip(own, marked, strict=True)
        )
        table.add(*_names(row, by), *padded, style=_STYLES.get(row.kind, "dim"))
    yield table
    if legend := [said for mark, said in _MARKS.items() if any(mark in cell.text for own in cells for cell in own)]:
        yield Paragraph("   ".join(legend), "dim")


def _explanations(report: Report, terms: Terms) -> Iterator[str]:
    if report.coverage.has_unwatched:
        yield "The total is of what was seen." + " It is not the cluster's capacity." * (not terms.match)
    elif not terms.match:
        yield "The total is the cluster's capacity. Busy time and energy under (unallocated) are no container's."
    if terms.charge != ChargeBasis.HELD:
        whole = "" if report.capacity_cost is None else f" The capacity costs {report.capacity_cost:.2f}."
        yield f"Jobs are charged for {_CHARGED[terms.charge]}.{whole}"
    if is_spread(report, terms):
        yield "COST includes SPREAD, the row's part of what the unallocated hours cost."
    if report.currency:
        yield f"Costs are in {report.currency}."


def _fit_remark(fit: Fit) -> str:
    remarks = {
        f"{fit.jobs} jobs": fit.jobs > 1,
        "ended": fit.has_ended,
        f"in bursts, mean {formatting.percent(fit.busy_mean).text}": fit.bursts,
        "an estimate": fit.is_estimate,
    }
    return ", ".join(remark for remark, is_so in remarks.items() if is_so)


def _fit_blocks(report: Report, fits: Sequence[Fit]) -> Iterator[Block]:
    columns = [name("JOB"), *map(number, ("HELD_H", "BUSY_P95", "MEM_PEAK")), Column("CANDIDATE")]
    table = Table([*columns, number("WOULD_FREE"), number("COVERED"), Column("")])
    for fit in fits:
        p95 = "~" * fit.is_estimate + formatting.percent(fit.busy_p95).text
        figures = (f"{fit.hours:.1f}", p95, formatting.gib(fit.memory_peak))
        table.add(
            fit.name,
            *figures,
            fit.candidate.name if fit.candidate else "",
            formatting.cards(fit.cards_freed),
            f"{fit.coverage:.0%}",
            Cell(_fit_remark(fit), "dim"),
        )
    yield from (table, "") if fits else ()
    freed = sum(fit.cards_freed for fit in fits)
    yield (f"Moving these would free {freed:.2f} cards on average." if fits else no_fit(report))


def _activity_blocks(jobs: Sequence[ProfiledJob]) -> Iterator[Block]:
    table = Table([name("JOB"), *map(number, ("PROFILED_H", "BUSY", "TENSOR", "SM")), Column("")])
    for job in jobs[:MOST_LISTED]:
        busy = "~" * (job.is_estimate and job.busy is not None) + formatting.percent(job.busy).text
        activity = map(formatting.percent, (job.tensor, job.sm))
        table.add(job.name, f"{job.hours:.1f}", busy, *activity, Cell(job.remark, "yellow"))
    more = " More jobs are in -o json." * (len(jobs) > MOST_LISTED)
    yield from ("", table, "", Paragraph(ACTIVITY + more, "dim"))


def report_blocks(
    report: Report, terms: Terms, fits: Sequence[Fit] | None = None, profiled: Sequence[ProfiledJob] = ()
) -> Iterator[Block]:
    yield f"GPU-hours from {format_moment(report.covered.start)} to {format_moment(report.covered.end)}"
    yield ""
    if fits is None:
        yield from _table(report, terms)
        yield from (Paragraph(text, "dim") for text in _explanations(report, terms))
    else:
        yield from _fit_blocks(report, fits)
        yield from _activity_blocks(profiled) if profiled else ()
    yield Paragraph(" ".join(report.source_sentences), "dim")
    yield Paragraph(report.coverage.sentence, "yellow" if report.coverage.lacking else "dim")
    yield from (Paragraph(text, "yellow" if report.shared.of_all else "dim") for text in report.shared_sentences)


def report_page(
    report: Report, terms: Terms, fits: Sequence[Fit] | None, form: str, profiled: Sequence[ProfiledJob] = ()
) -> Page:
    fitting = None if fits is None else list(map(fit_data, fits))
    page = Page(
        lambda: report_blocks(report, terms, fits, profiled),
        lambda: report_data(report, terms, fitting, profiled),
        notes=report.notes,
    )
    if form == "csv":
        rows = (
            csv_rows(report, terms) if fitting is None else [as_cells(each) | period_cells(report) for each in fitting]
        )
        columns = list(rows[0]) if fitting is None else [*FIT_FIELDS, *period_cells(report), *LATER_FIT_FIELDS]
        page.csv_columns, page.csv_rows = columns, lambda: rows
        if fitting is not None:  # there is no total, which has the notes
            page.notes = all_notes(report) if not rows or report.has_lesser_source else report.notes
    return page
