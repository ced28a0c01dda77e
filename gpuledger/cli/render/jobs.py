"""`top job`: Arena's layout, with our columns beside its own."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from gpuledger.cli.render import formatting, receipts
from gpuledger.cli.render.formatting import NA
from gpuledger.cli.render.instances import Cards, instance_table
from gpuledger.cli.render.job_data import CSV_COLUMNS, job_data, summary, use_rows
from gpuledger.cli.render.output import Block, Page, Paragraph
from gpuledger.cli.render.table import Cell, Column, Table, name, number
from gpuledger.durations import format_age, format_moment
from gpuledger.sources.figures import Figures, Use, total
from gpuledger.views.job_receipts import GoneJob
from gpuledger.views.jobs import JobRow, together

_STATUS_STYLES = {"RUNNING": "green", "FAILED": "red", "PENDING": "yellow", "QUEUING": "yellow"}
_SHORTEST_IDLE = 60  # BUSY is the mean of a minute


def _age(job: JobRow, now: float) -> Cell:
    return formatting.UNKNOWN if (duration := job.duration(now)) is None else Cell(format_age(duration))


def _reserved(jobs: Sequence[JobRow]) -> Iterator[Block]:
    if reserved := sum(job.reserved for job in jobs):
        yield f"Reserved by gang placeholders: {reserved}"


def _legend(jobs: Sequence[JobRow], marks: Collection[str], *sums: Figures) -> Iterator[Block]:
    figures = [*sums, *(job.figures for job in jobs)]
    for line in formatting.legend(figures, any(job.queue_is_only_requested for job in jobs), marks):
        yield Paragraph(line, "dim")


def _worth(figures: Figures) -> str:
    return f"held: {formatting.held(figures).text}, busy: {formatting.busy(figures).text}"


def _sums(jobs: Sequence[JobRow], may_lack_pods: bool) -> dict[str, Figures]:
    """By title. Live figures and those of GPUUsages are of different times, so they are never in one sum."""
    recorded, live = ([job for job in jobs if job.is_from_receipt is each] for each in (True, False))
    if not recorded or not any(job.is_on_cards and job.uses for job in live):
        return {"Cards' worth": together(jobs, may_lack_pods)}
    return {"Cards' worth": together(live, may_lack_pods=True), "Besides, by GPUUsages,": together(recorded)}


def _idle(job: JobRow) -> Cell:
    if (seconds := job.idle_for) is None:
        return formatting.UNKNOWN
    return Cell(format_age(seconds), "bold red") if seconds >= _SHORTEST_IDLE else formatting.text("")


def job_table(jobs: Sequence[JobRow], with_namespace: bool, now: float, bars: bool = False) -> Table:
    columns = [
        name("NAMESPACE"),
        name("NAME"),
        Column("STATUS"),
        Column("TRAINER", can_go=3),
        number("AGE", can_go=5),
        number("GPU(Requested)", "REQ", can_go=9),
        number("GPU(Allocated)", "ALLOC", can_go=6),
        Column("NODE", can_go=1),
        name("QUEUE", can_go=4),
        number("HELD"),
        number("BUSY"),
        number("MEMORY", can_go=7),
        name("USER", can_go=8),
        number("IDLE"),
        Column("BUSY/HELD", can_go=2),
    ]
    shown = slice(0 if with_namespace else 1, None if bars else -1)
    table = Table(columns[shown])
    for job in jobs:
        chief, status = job.chief, job.status
        row = (
            job.namespace,
            job.name,
            Cell(status, _STATUS_STYLES.get(status, "dim")),
            job.trainer.upper(),
            _age(job, now),
            formatting.count(job.requested),
            formatting.count(job.allocated),
            Cell(chief.node_ip or chief.node)
            if chief and chief.node and chief.phase != "Pending"
            else formatting.UNKNOWN,
            formatting.queue(",".join(job.queues), job.queue_is_only_requested),
            formatting.held(job.figures),
            formatting.busy(job.figures),
            formatting.memory(job.figures),
            formatting.text(job.user),
            _idle(job),
            formatting.bar(job.figures.busy, job.figures.held),
        )
        table.add(*row[shown])
    return table


def _totals(jobs: Sequence[JobRow], sums: Mapping[str, Figures]) -> Iterator[Block]:
    active = [job for job in jobs if job.is_active]
    allocated, requested = (
        formatting.count(total(values) if values else 0).text + "+" * (None in values and total(values) is not None)
        for values in ([job.allocated for job in jobs], [job.requested for job in active])
    )
    yield f"Total Allocated/Requested GPUs of Training Jobs: {allocated}/{requested}"
    yield from (f"{title} {_worth(figures)}" for title, figures in sums.items() if figures.held is not None)
    yield from _reserved(jobs)


def job_totals(jobs: Sequence[JobRow], may_lack_pods: bool) -> list[Block]:
    sums = _sums(jobs, may_lack_pods)
    return [*_totals(jobs, sums), *_legend(jobs, (), *sums.values())]


def _list_blocks(
    jobs: Sequence[JobRow],
    sums: Mapping[str, Figures],
    with_namespace: bool,
    now: float,
    bars: bool,
    with_receipts: bool,
) -> Iterator[Block]:
    yield from (job_table(jobs, with_namespace, now, bars), "", *_totals(jobs, sums))
    billed = [job for job in jobs if with_receipts or not job.is_active]
    yield from receipts.receipt_list(billed, with_namespace, now)
    yield from _legend(jobs, receipts.marks_of(job.receipt for job in billed), *sums.values())


def _detail_blocks(job: JobRow, cards: Cards, only: str | None, now: float, bars: bool) -> Iterator[Block]:
    header = {
        "Name": job.name,
        "Status": job.status,
        "Namespace": job.namespace,
        "Priority": job.priority_class or NA,
        "Trainer": job.trainer.upper(),
        "Duration": _age(job, now).text,
        "CreateTime": format_moment(job.created) if job.created else NA,
        "EndTime": format_moment(job.finished) if job.finished else "",
        "Queue": job.queue and formatting.queue(",".join(job.queues), job.queue_is_only_requested).text,
        "User": job.user,
        "Idle": _idle(job).text if (job.idle_for or 0) >= _SHORTEST_IDLE else "",
    }
    yield from (f"{key + ':':<12} {value}" for key, value in header.items() if value or key == "EndTime")
    if not isinstance(job, GoneJob):
        yield from ("", "Instances:", instance_table(job, cards, only, bars), "", "GPUs:")
        allocated, requested = formatting.count(job.allocated).text, formatting.count(job.requested).text
        yield f"  Allocated/Requested GPUs of Job: {allocated}/{requested}"
        if job.figures.held is not None:
            memory = f", memory: {formatting.memory(job.figures).text}" * job.is_from_receipt
            yield f"  Cards' worth {_worth(job.figures)}{memory}"
    yield from _reserved([job])
    yield from receipts.receipt_details(job, now)
    yield from _legend([job], receipts.marks_of([job.receipt, *job.earlier]))
    if any(map(formatting.is_profiled, job.uses)):
        yield Paragraph(
            "TENSOR and SM, from dcgm-exporter: how much the device's tensor cores and SMs were active.", "dim"
        )


def job_list_page(
    jobs: Sequence[JobRow],
    cards: Cards,
    with_namespace: bool,
    now: float,
    bars: bool = False,
    may_lack_pods: bool = False,
    with_receipts: bool = False,
) -> Page:
    return Page(
        lambda: _list_blocks(jobs, _sums(jobs, may_lack_pods), with_namespace, now, bars, with_receipts),
        lambda: [job_data(job, cards, now, for_yaml=False) for job in jobs],
        CSV_COLUMNS + receipts.COLUMNS * (with_receipts or any(job.receipt for job in jobs)),
        lambda: (summary(job, now) | (receipts.receipt_cells(job.receipt) if job.receipt else {}) for job in jobs),
        yaml_data=lambda: [job_data(job, cards, now, for_yaml=True) for job in jobs],
    )


def job_page(job: JobRow, cards: Cards, only: str | None, now: float, bars: bool = False) -> Page:
    page = job_list_page([job], cards, False, now)
    page.blocks = lambda: _detail_blocks(job, cards, only, now, bars)
    profiling = formatting.profiling_data(Use({})) if any(map(formatting.is_profiled, job.uses)) else {}
    page.csv_columns, page.csv_rows = (*formatting.USE_COLUMNS, *profiling), lambda: use_rows(job)
    return page
