"""The four lists of the live screen, and what opens from their rows."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple

from gpuledger.audit.findings import Finding, Severity
from gpuledger.cli.flags import JOB_ORDERS, ORDERS
from gpuledger.cli.live.overview import Overview
from gpuledger.cli.live.recent import STEP, RecentUse
from gpuledger.cli.render.cards import card_table, cards_page
from gpuledger.cli.render.jobs import job_page, job_table, job_totals
from gpuledger.cli.render.nodes import node_table, node_totals, nodes_page
from gpuledger.cli.render.output import Block, Paragraph
from gpuledger.cli.render.queues import queue_footnotes, queue_table, queues_page
from gpuledger.cli.render.table import Cell, Column, Table
from gpuledger.cluster.queues import is_under
from gpuledger.durations import format_age
from gpuledger.views.cards import CardRow
from gpuledger.views.job_receipts import GoneJob
from gpuledger.views.jobs import JobRow
from gpuledger.views.nodes import NodeRow, all_together
from gpuledger.views.queues import QueueRow
from gpuledger.views.selection import JobFilter, chosen_cards, chosen_jobs, chosen_nodes, chosen_queues

Row = JobRow | NodeRow | CardRow | QueueRow
_SPARK_WIDTH = 12


class Tab(StrEnum):
    JOBS = "jobs"
    NODES = "nodes"
    CARDS = "cards"
    QUEUES = "queues"

    @property
    def orders(self) -> Sequence[str]:
        return JOB_ORDERS if self is Tab.JOBS else ORDERS


@dataclass
class Choice:
    """Which rows the user wants to see: by the command's flags at first, and then by keys."""

    view: Tab
    namespace: str = ""
    jobs: JobFilter = field(default_factory=lambda: JobFilter(None, None, None, None, "requested"))
    nodes: Sequence[str] = ()
    mode: str | None = None
    cards: Sequence[str] = ()
    queue: str | None = None
    orders: dict[Tab, str] = field(default_factory=dict)
    is_reversed: bool = False
    text: str = ""
    only_findings: bool = False
    opened: Hashable | None = None

    @property
    def order(self) -> str:
        return self.orders.get(self.view, self.view.orders[0])


class Listing(NamedTuple):
    keys: list[Hashable]
    table: Table
    totals: list[Block]


def key_of(row: Row) -> Hashable:
    match row:
        case JobRow():
            return Tab.JOBS, row.namespace, row.kind, row.name, row.uid if isinstance(row, GoneJob) else ""
        case NodeRow():
            return Tab.NODES, row.name
        case CardRow():
            return Tab.CARDS, row.card.node, row.card.uuid
    return Tab.QUEUES, row.id, row.is_parent


def _use_of(row: Row) -> float | None:
    """As a part of what a job or queue holds, and of all that a card or node has."""
    if isinstance(row, CardRow):
        return row.card.busy
    figures = row.figures
    of = row.card_count if isinstance(row, NodeRow) else figures.held
    return figures.busy / of if figures.busy is not None and of and not figures.is_partial else None


class Lists:
    def __init__(self, overview: Overview, recent: RecentUse) -> None:
        self.overview, self._recent = overview, recent
        every: Iterable[Row] = (*overview.jobs, *overview.nodes, *overview.cards, *overview.queues)
        self._rows = {key_of(row): row for row in every}
        recent.note(overview.moment, {key: _use_of(row) for key, row in self._rows.items()})
        self._by_place: dict[tuple[str, ...], list[Finding]] = defaultdict(list)
        for each in overview.findings:
            at = each.subject
            for place in (("pod", at.namespace, at.pod), ("node", at.node), ("card", at.node, at.gpu_uuid)):
                self._by_place[place].append(each)

    def _jobs_in(self, queue: QueueRow) -> list[JobRow]:
        members = self.overview.members
        inside = [each for each in members if is_under(each.name, queue.name)] if queue.is_parent else [queue.id]
        return list({id(job): job for each in inside for job in members.get(each, ())}.values())

    def _findings(self, row: Row) -> list[Finding]:
        match row:
            case JobRow():
                pods = {*(pod.meta.name for pod in row.pods), *(use["pod"] for use in row.uses)}
                return [each for pod in sorted(pods) for each in self._by_place.get(("pod", row.namespace, pod), ())]
            case NodeRow():
                return self._by_place.get(("node", row.name), [])
            case CardRow():
                return self._by_place.get(("card", row.card.node, row.card.uuid), [])
        return [each for job in self._jobs_in(row) for each in self._findings(job)]

    def _mark(self, row: Row) -> Cell:
        severities = [each.severity.value for each in self._findings(row)]
        if isinstance(row, JobRow) and row.is_from_receipt and row.receipt:
            severities += (each.severity for each in row.receipt.findings)
        is_grave = Severity.CRITICAL in severities or Severity.HIGH in severities
        return Cell("!", "bold red" if is_grave else "bold yellow") if severities else Cell("")

    def _chosen(self, choice: Choice) -> list[Any]:
        overview, order, nodes = self.overview, choice.order, choice.nodes
        match choice.view:
            case Tab.JOBS:
                inside = [row for row in overview.jobs if choice.namespace in ("", row.namespace)]
                return chosen_jobs(inside, choice.jobs._replace(sort_by=order), must_know_type=False)
            case Tab.NODES:
                return chosen_nodes(
                    [row for row in overview.nodes if not nodes or row.name in nodes], (), choice.mode, order
                )
            case Tab.CARDS:
                cards = [row for row in overview.cards if not nodes or row.card.node in nodes]
                named = [row for row in cards if not choice.cards or row.card.uuid in choice.cards]
                return chosen_cards(named, choice.namespace, order)
        return chosen_queues(overview.queues, choice.queue, order)

    def _table(self, choice: Choice, rows: list[Any]) -> Table:
        match choice.view:
            case Tab.JOBS:
                return job_table(rows, not choice.namespace, self.overview.moment)
            case Tab.NODES:
                return node_table(rows)
            case Tab.CARDS:
                return card_table(rows)
        return queue_table(rows, self.overview.moment)

    def _totals(self, choice: Choice, rows: list[Any]) -> Iterable[Block]:
        match choice.view:
            case Tab.JOBS:
                return job_totals(rows, self.overview.may_lack_pods)
            case Tab.NODES:
                return node_totals(rows, all_together(rows, self.overview.may_lack_pods))
            case Tab.QUEUES:
                return queue_footnotes(rows, self.overview.namespace)
        return ()

    def listing(self, choice: Choice) -> Listing:
        rows = self._chosen(choice)[:: -1 if choice.is_reversed else 1]
        plain, words = self._table(choice, rows), choice.text.lower().split()
        last_to_go = max(column.can_go for column in plain.columns) + 1
        table, kept = Table([Column("!"), *plain.columns, Column("RECENT", can_go=last_to_go)]), []
        for row, cells in zip(rows, plain.rows, strict=True):
            mark, text = self._mark(row), " ".join(cell.text for cell in cells).lower()
            if all(word in text for word in words) and (mark.text or not choice.only_findings):
                table.rows.append([mark, *cells, self._recent.sparkline(key_of(row), _SPARK_WIDTH)])
                kept.append(row)
        return Listing(list(map(key_of, kept)), table, [each for each in self._totals(choice, kept) if each])

    def _page(self, row: Row, instance: str | None) -> Iterable[Block]:
        overview = self.overview
        match row:
            case JobRow():
                cards = {(each.card.node, each.card.uuid): each.card for each in overview.cards}
                is_its = any(pod.meta.name == instance for pod in row.pods)
                return job_page(row, cards, instance if is_its else None, overview.moment, bars=True).blocks()
            case NodeRow():
                return nodes_page([row], overview.cards, details=True, bars=True).blocks()
            case CardRow():
                return cards_page([row], bars=True).blocks()
        own = queues_page([row], overview.moment, namespace=overview.namespace)
        return [*own.blocks(), "", job_table(self._jobs_in(row), True, overview.moment)]

    def details(self, choice: Choice, width: int) -> Iterator[Block]:
        if (row := self._rows.get(choice.opened)) is None:
            yield "It is no longer there."
            return
        line = self._recent.sparkline(choice.opened, max(width - 24, _SPARK_WIDTH))
        if shown := line.text.lstrip():
            yield from ([Cell(f"Use, last {format_age(len(shown) * STEP) + ':':<5}"), line._replace(text=shown)], "")
        for each in (findings := self._findings(row)):
            style = "bold red" if each.severity.rank <= Severity.HIGH.rank else "bold yellow"
            about = each.subject.pod or each.subject.node
            yield Paragraph(f"{each.rule}: {about} {each.evidence}. Fix: {each.fix}.", "", "  ", [Cell("! ", style)])
        yield from [""] * bool(findings)
        yield from self._page(row, choice.jobs.instance)
