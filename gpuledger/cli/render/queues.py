"""`top queue`."""

from collections.abc import Iterator, Sequence

from gpuledger.cli.render import formatting
from gpuledger.cli.render.bars import add_row, bar_table
from gpuledger.cli.render.output import Block, Page, Paragraph
from gpuledger.cli.render.table import name, number
from gpuledger.durations import format_age
from gpuledger.views.queues import QueueRow


def _counts(row: QueueRow) -> tuple[int | None, ...]:
    return (row.allocated, row.placeholders, row.pending) if row.has_counts else (None, None, None)


def _queue_data(row: QueueRow) -> dict[str, object]:
    allocated, placeholders, pending = _counts(row)
    return {
        "queue": row.name,
        "guaranteedGPUs": row.guaranteed,
        "maxGPUs": row.maximum,
        "jobs": row.jobs,
        "allocatedGPUs": allocated,
        "placeholderGPUs": placeholders,
        "pendingGPUs": pending,
        "oldestPendingTimestamp": formatting.whole(row.oldest_pending),
        **formatting.figures_data(row.figures),
        **formatting.source_data(row.figures.sources),
    }


def _queue_blocks(rows: Sequence[QueueRow], now: float, bars: bool) -> Iterator[Block]:
    titles = ("GUARANTEED", "MAX", "JOBS", "ALLOCATED", "HELD", "BUSY", "PLACEHOLDERS", "PENDING", "OLDEST")
    table = bar_table([name("QUEUE"), *map(number, titles)], bars, "BUSY/HELD")
    for row in rows:
        allocated, placeholders, pending = map(formatting.count, _counts(row))
        add_row(
            table,
            formatting.queue(row.name or "(none)", row.is_only_requested),
            *(
                formatting.text("") if bound is None else formatting.count(bound)
                for bound in (row.guaranteed, row.maximum)
            ),
            str(row.jobs),
            allocated,
            formatting.held(row.figures) if row.jobs else formatting.text(""),
            formatting.busy(row.figures) if row.jobs else formatting.text(""),
            placeholders,
            pending,
            formatting.text(format_age(now - row.oldest_pending) if row.oldest_pending else ""),
            formatting.bar(row.figures.busy, row.figures.held),
        )
    yield table
    yield Paragraph("HELD and BUSY are in whole cards; the other columns count devices, as the scheduler does.", "dim")
    for line in formatting.legend([row.figures for row in rows], any(row.is_only_requested for row in rows)):
        yield Paragraph(line, "dim")


_QUEUE_COLUMNS = (
    "queue",
    "guaranteedGPUs",
    "maxGPUs",
    "jobs",
    "allocatedGPUs",
    "placeholderGPUs",
    "pendingGPUs",
    "oldestPendingTimestamp",
    "heldGPUs",
    "busyGPUs",
    "usedGPUMemory",
    "source",
    "estimated",
    "partial",
)


def queues_page(rows: Sequence[QueueRow], now: float, bars: bool = False) -> Page:
    data = list(map(_queue_data, rows))
    return Page(lambda: _queue_blocks(rows, now, bars), lambda: data, _QUEUE_COLUMNS, lambda: data)
