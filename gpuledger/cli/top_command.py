"""`gpuledger top`."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial

from gpuledger.cli.flags import ConventionFlags, TargetFlags, ViewFlags, checked
from gpuledger.cli.render import output
from gpuledger.cli.render.cards import cards_page
from gpuledger.cli.render.jobs import job_list_page, job_page
from gpuledger.cli.render.nodes import nodes_page
from gpuledger.cli.render.output import Page
from gpuledger.cli.render.queues import queues_page
from gpuledger.cli.render.receipts import origin_sentences
from gpuledger.cli.render.source_lines import with_sources
from gpuledger.cluster.arena_config import ArenaConfig
from gpuledger.durations import parse_moment
from gpuledger.errors import GpuledgerError
from gpuledger.sources import present
from gpuledger.sources.choice import SourceChoice
from gpuledger.sources.placements import PlacementSearch
from gpuledger.sources.present import Present
from gpuledger.sources.session import Session
from gpuledger.views.cards import card_rows
from gpuledger.views.job_receipts import give_receipts, gone_jobs, needs_a_receipt
from gpuledger.views.jobs import JobRow, job_rows
from gpuledger.views.nodes import node_rows
from gpuledger.views.queues import queue_rows
from gpuledger.views.selection import JobFilter, chosen_cards, chosen_jobs, chosen_nodes, chosen_queues, the_job

_NESTED_FORMS = ("json", "yaml")  # they list every container


def _show(
    target: TargetFlags,
    names: ConventionFlags | None,
    view: ViewFlags,
    make_page: Callable[[Session, float, bool], tuple[Page, Present]],
) -> None:
    at = checked("--at", parse_moment, view.at, time.time()) if view.at else None
    if at and (view.refresh or at > time.time()):
        raise GpuledgerError("--at cannot go with --refresh" if view.refresh else "--at is in the future")
    arena = ArenaConfig()  # Arena has no --context, so its settings are about the current one
    session = Session(target, names, at, arena=None if target.context else arena)

    def with_notes(bars: bool) -> Page:
        session.facts.forget()
        page, found = make_page(session, at or time.time(), bars)
        notes = [*arena.notes, *found.notes, *(f"Figures may be missing: {each}" for each in session.take_warnings())]
        return with_sources(replace(page, notes=notes), found.sources, session.choice, view.output, found.source_notes)

    if view.refresh:
        output.show_repeatedly(with_notes, view.output)
    else:
        output.show(with_notes(False), view.output)


def _add_receipts(
    session: Session, found: Present, rows: list[JobRow], wanted: JobFilter, namespace: str, now: float
) -> list[JobRow]:
    """Returns the jobs of which only a receipt is left. A long list is slow to get, so only what is needed is read."""
    for_the_present = session.choice is SourceChoice.AUTO
    if wanted.name:
        takers = [row for row in rows if row.name == wanted.name]
    else:
        takers = [row for row in rows if wanted.with_receipts or needs_a_receipt(row, for_the_present)]
    is_for_gone_jobs = wanted.with_receipts or bool(wanted.name and (wanted.job_type or not takers))
    namespaces = {namespace} if is_for_gone_jobs or (namespace and not rows) else {row.namespace for row in takers}
    receipts = present.read_receipts(session, found, namespaces, wanted.with_receipts)
    if for_the_present and not wanted.name and not wanted.with_receipts:  # those that wait hold nothing
        takers += (row for row in rows if row.figures.held is None and row.is_active and not row.is_on_cards)
    give_receipts(takers, receipts, now, for_the_present)
    if is_for_gone_jobs:
        return list(gone_jobs(takers, receipts, each_run=not wanted.name))
    if receipts and not rows:
        found.notes.append("Jobs that are gone have left receipts; --receipts lists them.")
    return []


def jobs(
    target: TargetFlags, names: ConventionFlags, view: ViewFlags, wanted: JobFilter, yunikorn_url: str | None = None
) -> None:
    named_namespace, wanted = wanted.unfolded()
    search = cache(partial(PlacementSearch, address=yunikorn_url))

    def make_page(session: Session, now: float, bars: bool) -> tuple[Page, Present]:
        namespace = named_namespace or session.namespace(all_by_default=False)
        found = present.of_jobs(
            session, namespace, wanted.name or "", bool(wanted.name) or view.output in _NESTED_FORMS, search(session)
        )
        rows = job_rows(found.inventory, found.uses, found.seen_nodes, None, found.may_lack_pods, found.placed)
        rows += _add_receipts(session, found, rows, wanted, namespace, now)
        cards = {(card.node, card.uuid): card for card in found.cards}
        if wanted.name:
            rows = [the_job(rows, wanted, namespace)]
            page = job_page(rows[0], cards, wanted.instance, now, bars)
            if rows[0].receipt and not rows[0].uses and view.output == "csv":
                found.notes.append("These rows are by container. The job's receipt is in -o json, and in the list.")
        else:
            rows = chosen_jobs(rows, wanted)
            page = job_list_page(rows, cards, not namespace, now, bars, found.may_lack_pods, wanted.with_receipts)
            if namespace and not rows:
                found.notes.append(f"No jobs in namespace {namespace}; -A shows all namespaces.")
        if session.choice is SourceChoice.AUTO and any(row.receipt for row in rows):
            found.source_notes += origin_sentences(rows, now)
            found.note_figures_without_metrics()
        return page, found

    _show(target, names, view, make_page)


def nodes(
    target: TargetFlags,
    names: ConventionFlags,
    view: ViewFlags,
    wanted: Sequence[str],
    details: bool,
    mode: str | None,
    order: str,
) -> None:
    def make_page(session: Session, now: float, bars: bool) -> tuple[Page, Present]:
        found = present.of_nodes(session, wanted, details or view.output in _NESTED_FORMS)
        uses = found.uses or []
        rows = chosen_nodes(
            node_rows(found.nodes, found.inventory.pods, found.cards, uses, found.readers), wanted, mode, order
        )
        return nodes_page(rows, card_rows(found.cards, uses), details, bars, found.may_lack_pods and not wanted), found

    _show(target, names, view, make_page)


def cards(target: TargetFlags, view: ViewFlags, uuid: str | None, node: str | None, order: str) -> None:
    def make_page(session: Session, now: float, bars: bool) -> tuple[Page, Present]:
        found = present.of_cards(session, uuid, node)
        rows = chosen_cards(card_rows(found.cards, found.uses or []), session.namespace(all_by_default=True), order)
        return cards_page(rows, bars), found

    _show(target, None, view, make_page)


def queues(
    target: TargetFlags,
    names: ConventionFlags,
    view: ViewFlags,
    queue: str | None,
    yunikorn_url: str | None,
    order: str,
) -> None:
    search = cache(partial(PlacementSearch, address=yunikorn_url))

    def make_page(session: Session, now: float, bars: bool) -> tuple[Page, Present]:
        found = present.of_queues(session, search(session))
        members = job_rows(found.inventory, found.uses, found.seen_nodes, None, found.may_lack_pods, found.placed)
        every = queue_rows(
            members, found.queue_limits, session.conventions, found.may_lack_pods, found.kueue, found.namespace
        )
        rows = chosen_queues(every, queue, order)
        if found.kueue and any(row.backing for row in rows):
            found.notes += found.kueue.notes
        return queues_page(rows, now, bars, found.namespace), found

    _show(target, names, view, make_page)
