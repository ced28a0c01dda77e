"""`gpuledger why`."""

from dataclasses import replace
from functools import cache, partial

from gpuledger.cli.flags import ConventionFlags, TargetFlags, ViewFlags
from gpuledger.cli.render.output import Page
from gpuledger.cli.render.receipts import origin_sentences
from gpuledger.cli.render.why import answer_page
from gpuledger.cli.showing import Viewing, add_receipts, jobs_of
from gpuledger.cluster.applications import applicants_of
from gpuledger.sources import present
from gpuledger.sources.obstacles import Obstacles
from gpuledger.sources.obstacles_reader import read_obstacles
from gpuledger.sources.placements import PlacementSearch
from gpuledger.sources.present import Present
from gpuledger.sources.session import Session
from gpuledger.views.selection import JobFilter, the_job
from gpuledger.why.answer import answer, is_waiting
from gpuledger.why.waiting import may_be_queued


def run(
    target: TargetFlags, names: ConventionFlags, view: ViewFlags, wanted: JobFilter, yunikorn_url: str | None
) -> None:
    named_namespace, given = wanted.unfolded()
    search = cache(partial(PlacementSearch, address=yunikorn_url))

    def make_page(session: Session, now: float, bars: bool) -> tuple[Page, Present]:
        namespace = named_namespace or session.namespace(all_by_default=False)
        found = present.with_neighbours(session, namespace, given.name or "", given.pod)
        wanted = given._replace(name=found.job_name)
        rows = [row for row in jobs_of(found) if namespace in ("", row.namespace)]
        job = the_job([*rows, *add_receipts(session, found, rows, wanted, namespace, now)], wanted, namespace)
        snapshot, obstacles = found.snapshot(now), Obstacles()
        if is_waiting(job):
            key = job.namespace, job.kind, job.name
            applicants = [each for each in applicants_of(found.inventory) if each.job == key and each.ended is None]
            obstacles = read_obstacles(session, search(session), job.namespace, applicants, may_be_queued(job))
            snapshot = replace(snapshot, pods=list(obstacles.pods or found.inventory.pods))
        if job.is_from_receipt:
            found.source_notes += origin_sentences([job], now)
            found.note_figures_without_metrics()
        return answer_page(answer(job, snapshot, obstacles, wanted.instance or ""), now), found

    Viewing(target, names, view).show(make_page)
