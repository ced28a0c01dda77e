"""One look at the cluster, with the rows of all four views and the audit's findings."""

import time
from collections import defaultdict
from dataclasses import dataclass

from gpuledger.audit.findings import Finding, Thresholds
from gpuledger.audit.rules import RULES, audit
from gpuledger.cli.render.receipts import origin_sentences
from gpuledger.cli.showing import Viewing, add_receipts, jobs_of
from gpuledger.cluster.queues import QueueId
from gpuledger.sources import present
from gpuledger.sources.choice import SourceKind, source_sentences
from gpuledger.sources.placements import PlacementSearch
from gpuledger.views.cards import CardRow, card_rows
from gpuledger.views.jobs import JobRow
from gpuledger.views.nodes import NodeRow, node_rows
from gpuledger.views.queue_scope import queue_id
from gpuledger.views.queues import QueueRow, queue_rows
from gpuledger.views.selection import JobFilter

_OF_THE_CARDS = [name for name, rule in RULES.items() if rule.reads_metrics]


@dataclass
class Overview:
    moment: float
    namespace: str  # the only one whose pods and jobs are known
    jobs: list[JobRow]
    nodes: list[NodeRow]
    cards: list[CardRow]
    queues: list[QueueRow]
    members: dict[QueueId, list[JobRow]]
    findings: list[Finding]
    notes: list[str]
    may_lack_pods: bool


def take_overview(viewing: Viewing, search: PlacementSearch, namespace: str, wanted: JobFilter) -> Overview:
    session, now = viewing.session, time.time()
    session.facts.forget()
    found = present.of_everything(session, namespace, search)
    jobs = [row for row in jobs_of(found) if found.namespace in ("", row.namespace)]
    gone = add_receipts(session, found, jobs, wanted, found.namespace, now)
    queues = queue_rows(
        jobs, found.queue_limits, session.conventions, found.may_lack_pods, found.kueue, found.namespace
    )
    members = defaultdict(list)
    for job in (job for job in jobs if job.is_active):
        for part in job.parts or [job]:
            members[queue_id(part, (found.kueue and found.kueue.local) or (), session.conventions)].append(job)
    snapshot, uses = found.snapshot(now), found.uses or []
    present.add_namespace_annotations(session, snapshot)
    if any(row.is_from_receipt for row in jobs):
        found.notes += origin_sentences(jobs, now)
        found.note_figures_without_metrics()
    sources = [] if found.sources == {SourceKind.READER} else list(source_sentences(found.sources))
    return Overview(
        now,
        found.namespace,
        jobs + gone,
        node_rows(found.nodes, found.inventory.pods, found.cards, uses, found.readers),
        card_rows(found.cards, uses),
        queues,
        members,
        audit(snapshot, _OF_THE_CARDS, Thresholds(), defaultdict(str)).findings,
        list(dict.fromkeys([*viewing.notes(found), *sources])),
        found.may_lack_pods,
    )
