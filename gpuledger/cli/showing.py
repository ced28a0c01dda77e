"""What `top` and `why` have in common: their session, their jobs' receipts, and showing a page once or repeatedly."""

import time
from collections.abc import Callable
from dataclasses import replace

from gpuledger.cli.flags import ConventionFlags, TargetFlags, ViewFlags, checked
from gpuledger.cli.render import output
from gpuledger.cli.render.output import Page
from gpuledger.cli.render.source_lines import with_sources
from gpuledger.cluster.arena_config import ArenaConfig
from gpuledger.durations import parse_moment
from gpuledger.errors import GpuledgerError
from gpuledger.sources import present
from gpuledger.sources.choice import SourceChoice
from gpuledger.sources.present import Present
from gpuledger.sources.session import Session
from gpuledger.views.job_receipts import give_receipts, gone_jobs, needs_a_receipt
from gpuledger.views.jobs import JobRow, job_rows
from gpuledger.views.selection import JobFilter

PageMaker = Callable[[Session, float, bool], tuple[Page, Present]]  # given the time, and whether to draw bars


class Viewing:
    def __init__(self, target: TargetFlags, names: ConventionFlags | None, view: ViewFlags) -> None:
        at = checked("--at", parse_moment, view.at, time.time()) if view.at else None
        if at and (view.refresh or at > time.time()):
            raise GpuledgerError("--at cannot go with --refresh" if view.refresh else "--at is in the future")
        self._view, self._arena = view, ArenaConfig()
        # Arena has no --context, so its settings are about the current one.
        arena = None if target.context else self._arena
        self.session = Session(target, names, at, arena=arena, watches=view.refresh)
        self.is_live = view.refresh and output.is_for_a_person(view.output)

    def notes(self, found: Present) -> list[str]:
        partial = (f"Figures may be missing: {each}" for each in self.session.take_warnings())
        return [*self._arena.notes, *found.notes, *partial, *self.session.notes_on_watches()]

    def show(self, make_page: PageMaker) -> None:
        session, form = self.session, self._view.output

        def with_notes(bars: bool) -> Page:
            session.facts.forget()
            page, found = make_page(session, session.at or time.time(), bars)
            page = replace(page, notes=self.notes(found))
            return with_sources(page, found.sources, session.choice, form, found.source_notes)

        if self._view.refresh:
            output.show_repeatedly(with_notes, form)
        else:
            output.show(with_notes(False), form)


def jobs_of(found: Present) -> list[JobRow]:
    return job_rows(found.inventory, found.uses, found.seen_nodes, None, found.may_lack_pods, found.placed)


def add_receipts(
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
