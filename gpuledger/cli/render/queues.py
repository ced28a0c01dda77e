"""`top queue`."""

from collections.abc import Iterator, Sequence

from gpuledger.cli.render import formatting
from gpuledger.cli.render.bars import add_row, bar_table
from gpuledger.cli.render.output import Block, Page, Paragraph
from gpuledger.cli.render.table import Cell, Table, name, number
from gpuledger.cluster.kueue import FlavorQuota
from gpuledger.durations import format_age
from gpuledger.sources.figures import Figures
from gpuledger.views.queues import Backing, QueueRow
from gpuledger.wording import some

_QUOTA_FIELDS = {
    "nominal": "QuotaGPUs",
    "reserved": "ReservedGPUs",
    "borrowed": "BorrowedGPUs",
    "borrowing_limit": "BorrowingLimitGPUs",
}
_QUEUE_COLUMNS = (
    *("queue", "guaranteedGPUs", "maxGPUs", "jobs", "allocatedGPUs", "placeholderGPUs", "pendingGPUs"),
    *("oldestPendingTimestamp", "heldGPUs", "busyGPUs", "usedGPUMemory", "source", "estimated", "partial"),
    *("isParent", "parent", "namespace", "onlyRequested", "partialCounts"),
    *("clusterQueue", "cohort", "clusterQueueSharedBy", *(f"clusterQueue{each}" for each in _QUOTA_FIELDS.values())),
)


def _counts(row: QueueRow) -> tuple[int | None, ...]:
    return (row.allocated, row.placeholders, row.pending) if row.has_counts else (None, None, None)


def _flavor_data(quota: FlavorQuota) -> dict[str, object]:
    figures = {key[0].lower() + key[1:]: getattr(quota, figure) for figure, key in _QUOTA_FIELDS.items()}
    return {"flavor": quota.flavor, "resource": quota.resource, **figures}


def _backing_data(backing: Backing | None) -> dict[str, object]:
    title, queue, users = backing or (None, None, None)
    return {
        "clusterQueue": title or None,
        "cohort": queue.cohort if queue else None,
        "clusterQueueSharedBy": users,
        **{f"clusterQueue{key}": queue.total(figure) if queue else None for figure, key in _QUOTA_FIELDS.items()},
        "clusterQueueFlavors": list(map(_flavor_data, queue.quotas)) if queue else None,
    }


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
        "isParent": row.is_parent,
        "parent": row.parent or None,
        "namespace": row.id.namespace or None,
        "onlyRequested": row.is_only_requested,
        "partialCounts": row.lacks_counts,
        **_backing_data(row.backing),
    }


def _amount(value: float | None) -> Cell:
    return formatting.UNKNOWN if value is None else Cell(f"{value:.10g}")


def _bound(row: QueueRow, bound: float | None) -> Cell:
    if row.backing and (row.backing.queue is None or row.backing.users is None):
        return formatting.UNKNOWN
    if row.backing and row.backing.users != 1:
        return Cell("shared", "dim")
    return formatting.text("") if bound is None else _amount(bound)


def _count(row: QueueRow, value: int | None) -> Cell:
    return Cell(f"{value}+") if row.lacks_counts and value is not None else formatting.count(value)


def _cluster_queue(backing: Backing | None) -> Cell:
    if backing is None:
        return formatting.text("")
    if backing.name is None:
        return formatting.UNKNOWN
    return Cell(backing.name) if backing.name else Cell("(missing)", "red")


def _quota_blocks(rows: Sequence[QueueRow]) -> Iterator[Block]:
    """Each quota once, however many LocalQueues draw on it."""
    queues = {row.backing.queue.name: row.backing.queue for row in rows if row.backing and row.backing.queue}
    names = name("CLUSTER_QUEUE"), name("COHORT", can_go=2), name("FLAVOR"), name("RESOURCE")
    amounts = *map(number, ("QUOTA", "RESERVED")), number("BORROWED", can_go=3), number("BORROWING_LIMIT", can_go=1)
    table = Table([*names, *amounts])
    for title, queue in sorted(queues.items()):
        for each in queue.quotas:
            limit = formatting.text("") if each.borrowing_limit is None else _amount(each.borrowing_limit)
            figures = map(_amount, (each.nominal, each.reserved, each.borrowed))
            table.add(title, formatting.text(queue.cohort), each.flavor, each.resource, *figures, limit)
    if table.rows:
        yield from ("", table)


def _footnotes(rows: Sequence[QueueRow], namespace: str) -> Iterator[str]:
    yield "HELD and BUSY are in whole cards; the other columns count devices, as the scheduler does."
    if parents := [row.name for row in rows if row.is_parent]:
        yield f"A parent is the sum of the queues under it: {some(parents)}."
    lacks_counts = any(row.lacks_counts for row in rows)
    if namespace and lacks_counts:
        yield f"Only the jobs of namespace {namespace} are counted. GUARANTEED and MAX are for the whole queue."
    of_counts = [Figures(0, lacks_nodes=True)] * lacks_counts  # for the same mark
    yield from formatting.legend(
        [*of_counts, *(row.figures for row in rows)], any(row.is_only_requested for row in rows)
    )


def queue_footnotes(rows: Sequence[QueueRow], namespace: str) -> list[Block]:
    return [Paragraph(line, "dim") for line in _footnotes(rows, namespace)]


def queue_table(rows: Sequence[QueueRow], now: float, bars: bool = False) -> Table:
    figures = (
        number("GUARANTEED", can_go=4),
        number("MAX", can_go=7),
        number("JOBS", can_go=6),
        *map(number, ("ALLOCATED", "HELD", "BUSY")),
        number("PLACEHOLDERS", can_go=2),
        number("PENDING"),
        number("OLDEST", can_go=5),
    )
    has_kueue = any(row.backing for row in rows)
    table = bar_table([name("QUEUE"), *figures, *[name("CLUSTER_QUEUE", can_go=3)] * has_kueue], bars, "BUSY/HELD")
    for row in rows:
        allocated, placeholders, pending = (_count(row, each) for each in _counts(row))
        add_row(
            table,
            formatting.queue(row.name or "(none)", row.is_only_requested),
            _bound(row, row.guaranteed),
            _bound(row, row.maximum),
            str(row.jobs),
            allocated,
            formatting.held(row.figures) if row.jobs else formatting.text(""),
            formatting.busy(row.figures) if row.jobs else formatting.text(""),
            placeholders,
            pending,
            formatting.text(format_age(now - row.oldest_pending) if row.oldest_pending else ""),
            *[_cluster_queue(row.backing)] * has_kueue,
            formatting.bar(row.figures.busy, row.figures.held),
        )
    return table


def _queue_blocks(rows: Sequence[QueueRow], now: float, bars: bool, namespace: str) -> Iterator[Block]:
    yield queue_table(rows, now, bars)
    yield from _quota_blocks(rows)
    yield from queue_footnotes(rows, namespace)


def queues_page(rows: Sequence[QueueRow], now: float, bars: bool = False, namespace: str = "") -> Page:
    """With a `namespace`, the rows count only its jobs."""
    data = list(map(_queue_data, rows))
    return Page(lambda: _queue_blocks(rows, now, bars, namespace), lambda: data, _QUEUE_COLUMNS, lambda: data)
