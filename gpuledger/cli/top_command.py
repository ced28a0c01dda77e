"""`gpuledger top`."""

import sys
from collections.abc import Sequence
from functools import cache, partial
from typing import Any

from gpuledger.cli.flags import ConventionFlags, TargetFlags, ViewFlags
from gpuledger.cli.render.cards import cards_page
from gpuledger.cli.render.jobs import job_list_page, job_page
from gpuledger.cli.render.nodes import nodes_page
from gpuledger.cli.render.output import Page
from gpuledger.cli.render.queues import queues_page
from gpuledger.cli.render.receipts import origin_sentences
from gpuledger.cli.showing import Viewing, add_receipts, jobs_of
from gpuledger.sources import present
from gpuledger.sources.choice import SourceChoice
from gpuledger.sources.names import node_meant
from gpuledger.sources.placements import PlacementSearch
from gpuledger.sources.present import Present
from gpuledger.sources.session import Session
from gpuledger.views.cards import card_rows
from gpuledger.views.nodes import node_rows
from gpuledger.views.queues import queue_rows
from gpuledger.views.selection import JobFilter, chosen_cards, chosen_jobs, chosen_nodes, chosen_queues, the_job

_NESTED_FORMS = ("json", "yaml")  # they list every container


def _live(
    viewing: Viewing,
    view: str,
    order: str,
    yunikorn_url: str | None = None,
    card: str | None = None,
    details: bool = False,
    **chosen: Any,
) -> None:
    from gpuledger.cli.live.lists import Choice, Tab
    from gpuledger.cli.live.start import live_screen

    chosen.setdefault("namespace", viewing.session.namespace(all_by_default=True))
    screen = live_screen(viewing, Choice(Tab(view), orders={Tab(view): order}, **chosen), yunikorn_url, card, details)
    screen.run()
    sys.exit(screen.return_code)


def jobs(
    target: TargetFlags, names: ConventionFlags, view: ViewFlags, wanted: JobFilter, yunikorn_url: str | None = None
) -> None:
    named_namespace, given = wanted.unfolded()
    search = cache(partial(PlacementSearch, address=yunikorn_url))

    def make_page(session: Session, now: float, bars: bool) -> tuple[Page, Present]:
        namespace = named_namespace or session.namespace(all_by_default=False)
        in_detail = bool(given.name) or view.output in _NESTED_FORMS
        found = present.of_jobs(session, namespace, given.name or "", in_detail, search(session), given.pod)
        wanted = given._replace(name=found.job_name)
        rows = jobs_of(found)
        rows += add_receipts(session, found, rows, wanted, namespace, now)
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

    viewing = Viewing(target, names, view)
    if viewing.is_live:
        namespace = named_namespace or viewing.session.namespace(all_by_default=False)
        _live(viewing, "jobs", given.sort_by, yunikorn_url, namespace=namespace, jobs=given)
    else:
        viewing.show(make_page)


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
        named = [node_meant(session.facts, each) for each in wanted]
        found = present.of_nodes(session, named, details or view.output in _NESTED_FORMS)
        uses = found.uses or []
        every = node_rows(found.nodes, found.inventory.pods, found.cards, uses, found.readers)
        rows = chosen_nodes(every, named, mode, order)
        return nodes_page(rows, card_rows(found.cards, uses), details, bars, found.may_lack_pods and not wanted), found

    viewing = Viewing(target, names, view)
    if viewing.is_live:
        _live(viewing, "nodes", order, details=details, nodes=wanted, mode=mode)
    else:
        viewing.show(make_page)


def cards(target: TargetFlags, view: ViewFlags, uuid: str | None, node: str | None, order: str) -> None:
    def make_page(session: Session, now: float, bars: bool) -> tuple[Page, Present]:
        found = present.of_cards(session, uuid, node)
        rows = chosen_cards(card_rows(found.cards, found.uses or []), session.namespace(all_by_default=True), order)
        return cards_page(rows, bars), found

    viewing = Viewing(target, None, view)
    if viewing.is_live:
        _live(viewing, "cards", order, card=uuid, nodes=[node] if node else [])
    else:
        viewing.show(make_page)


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
        members = jobs_of(found)
        every = queue_rows(
            members, found.queue_limits, session.conventions, found.may_lack_pods, found.kueue, found.namespace
        )
        rows = chosen_queues(every, queue, order)
        if found.kueue and any(row.backing for row in rows):
            found.notes += found.kueue.notes
        return queues_page(rows, now, bars, found.namespace), found

    viewing = Viewing(target, names, view)
    if viewing.is_live:
        _live(viewing, "queues", order, yunikorn_url, queue=queue)
    else:
        viewing.show(make_page)
