"""`gpuledger demo`: the real webhook, readers, ledger and views, on simulated cards."""

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from gpuledger.audit.findings import Thresholds
from gpuledger.audit.rules import RULES, audit
from gpuledger.cli.render import formatting
from gpuledger.cli.render.advice import summary_blocks
from gpuledger.cli.render.audit import audit_page
from gpuledger.cli.render.cards import cards_page
from gpuledger.cli.render.jobs import job_list_page, job_page
from gpuledger.cli.render.output import Block, Paragraph, show_blocks
from gpuledger.cli.render.queues import queues_page
from gpuledger.cli.render.report import report_blocks
from gpuledger.cli.render.table import Cell, Column, Table, name, number
from gpuledger.cluster.inventory import Inventory
from gpuledger.cluster.nodes import node_view
from gpuledger.cluster.pods import pod_view
from gpuledger.ledger.stored import read_entries
from gpuledger.reader.export.exporter import Exporter
from gpuledger.reader.export.exposition import render
from gpuledger.report.build import report_of
from gpuledger.report.summary import summarise
from gpuledger.report.tariff import Prices, Tariff
from gpuledger.report.terms import Terms
from gpuledger.simulator import scenario
from gpuledger.simulator.admission import running_webhook
from gpuledger.sources.figures import read_cards, read_readers, read_uses
from gpuledger.sources.period import Period
from gpuledger.sources.scrape import Scraped, parse_exposition
from gpuledger.sources.snapshot import Snapshot
from gpuledger.views.cards import card_rows
from gpuledger.views.jobs import job_rows
from gpuledger.views.nodes import node_rows
from gpuledger.views.queues import queue_rows
from gpuledger.workloads.annotations import DEMAND_KEYS, IDENTITY_KEYS
from gpuledger.workloads.conventions import Conventions
from gpuledger.workloads.kinds import NO_LOOKUP

_WORKER = f"{scenario.JOB}-worker-0"
_PRICE = 2


def _heading(text: str) -> list[Block]:
    return ["", [Cell(f"== {text}", "bold cyan")]]


def _scraped(metrics: Exporter) -> Scraped:
    source = Scraped()
    source.add(parse_exposition(render(metrics).decode()))
    return source


def _admission(played: scenario.Scenario) -> Iterator[Block]:
    yield from _heading("The annotations that the real webhook added, over TLS")
    table = Table([Column("gpuledger.io/"), *map(name, played.pods)])
    for key in (*IDENTITY_KEYS, *DEMAND_KEYS):
        if any(values := [pod["metadata"]["annotations"].get(key, "") for pod in played.pods.values()]):
            table.add(key.partition("/")[2], *map(formatting.text, values))
    yield table
    for pod, warnings in played.warnings.items():
        yield from (Paragraph(f"Warning for {pod}: {warning}", "yellow") for warning in warnings)


def _sidecar(played: scenario.Scenario) -> Iterator[Block]:
    spec = played.pods[_WORKER]["spec"]
    injected = spec["initContainers"][0]
    yield from _heading(f"The sidecar that it injected into {_WORKER}, and its own readings")
    yield Paragraph(
        f"Init container {injected['name']}, restartPolicy {injected['restartPolicy']}, "
        f"UID {injected['securityContext']['runAsUser']}, "
        f"shareProcessNamespace {str(spec['shareProcessNamespace']).lower()}"
    )
    for use in read_uses(_scraped(played.sidecar), {}):
        yield (
            f"{use['container']} on {use['gpu_uuid'][:12]}: "
            f"{formatting.percent(use.busy).text} busy, {formatting.gib(use.memory).text}"
        )


def _report(played: scenario.Scenario) -> Iterator[Block]:
    period = Period(int(played.now) - scenario.SECONDS, int(played.now))
    entries, terms = read_entries(played.store, period), Terms(tariff=Tariff(Prices(_PRICE)))
    report = report_of(entries, period, terms)
    yield from _heading(f"gpuledger report --since 2h --price {_PRICE}")
    yield from (*report_blocks(report, terms), *map(Paragraph, report.notes))
    yield from _heading("What the same report opens with, as a page (-o html)")
    yield from summary_blocks(summarise(entries, None, period, "", terms.tariff))


def _views(played: scenario.Scenario) -> Iterator[Block]:
    source, conventions, now = _scraped(played.reader), Conventions(), played.now
    uses, cards, readers = read_uses(source, {}), read_cards(source, {}), read_readers(source)
    pods = [view for pod in played.pods.values() if (view := pod_view(pod, NO_LOOKUP, conventions))]
    nodes, by_key = [node_view(played.node, {}, conventions)], {(card.node, card.uuid): card for card in cards}
    jobs = job_rows(Inventory(pods), uses, readers)
    snapshot = Snapshot(now, uses, cards, readers, pods=pods, nodes=nodes)
    verdict = audit(snapshot, RULES, Thresholds(), {"stalled": "it needs Prometheus"})
    pages = {
        "top job -A": job_list_page(jobs, by_key, True, now),
        f"top job {scenario.JOB}": job_page(next(job for job in jobs if job.name == scenario.JOB), by_key, None, now),
        "top gpu": cards_page(card_rows(cards, uses)),
        "top queue": queues_page(queue_rows(jobs, [], conventions), now),
        "audit": audit_page(verdict, node_rows(nodes, pods, cards, uses), now),
    }
    for command, page in pages.items():
        yield from (*_heading(f"gpuledger {command}"), *page.blocks())
    yield from _report(played)
    yield from _heading("How close it came to the simulator's truth")
    table = Table([name("CONTAINER"), number("TRUE"), number("LAST MINUTE"), number("TWO HOURS")])
    for use in uses:
        truth = played.truth[f"{use['pod']}/{use['container']}"]
        table.add(use.title, *map(formatting.percent, (truth, use.busy, (use.busy_seconds or 0) / scenario.SECONDS)))
    yield table


def run() -> None:
    show_blocks(
        [
            [Cell("The cards in this demo are SIMULATED. No figure here comes from hardware.", "bold yellow")],
            Paragraph(
                f"Two cards are time-sliced {scenario.REPLICAS} ways. A TFJob under YuniKorn "
                "and two neighbours share the "
                "first for two simulated hours. The webhook, the readers, the ledger and the views are the real ones."
            ),
        ]
    )
    with tempfile.TemporaryDirectory(prefix="gpuledger-demo-") as folder, running_webhook(Path(folder)) as admit:
        played = scenario.play(Path(folder), admit, time.time())
    show_blocks([*_admission(played), *_sidecar(played), *_views(played)])
