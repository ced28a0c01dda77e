"""The audit's result."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from gpuledger.audit.blind_time import ANY_NODE, BlindTime
from gpuledger.audit.findings import Finding, Severity
from gpuledger.audit.rules import Verdict
from gpuledger.cli.render import formatting
from gpuledger.cli.render.output import Block, Page, Paragraph
from gpuledger.cli.render.table import Cell, Table, name, number
from gpuledger.durations import format_age, format_moment
from gpuledger.sources.choice import SourceKind, source_sentences
from gpuledger.views.nodes import NodeRow
from gpuledger.wording import some

_STYLES = {Severity.CRITICAL: "bold red", Severity.HIGH: "red", Severity.WARNING: "yellow", Severity.INFO: "cyan"}
_MOST_OF_A_RULE = 20
_COLUMNS = (
    "rule",
    "severity",
    "node",
    "gpu_uuid",
    "namespace",
    "pod",
    "container",
    "evidence",
    "fix",
    "last_seen",
    "blind_hours",
    "source",
    "id",
    "user",
    "team",
    "idle_seconds",
)
_BLIND = "(blind)"  # in the place of a rule, in CSV


def _finding_data(finding: Finding) -> dict[str, object]:
    return {
        "rule": finding.rule,
        "severity": finding.severity,
        **finding.subject._asdict(),
        "evidence": finding.evidence,
        "fix": finding.fix,
        "last_seen": round(finding.last_seen),
        "source": finding.source,
        "id": finding.id,
        "user": finding.user,
        "team": finding.team,
        "idle_seconds": None if finding.idle_for is None else round(finding.idle_for),
    }


def _blind_data(time: BlindTime) -> dict[str, object]:
    span = {"start": round(time.start), "end": round(time.end), "hours": round(time.hours, 3)}
    return {"node": time.node, **span, "cause": time.cause}


def _blind_row(time: BlindTime) -> dict[str, object]:
    evidence = f"{time.cause} from {format_moment(time.start)} to {format_moment(time.end)}"
    span = {"last_seen": round(time.end), "blind_hours": round(time.hours, 3)}
    return {"rule": _BLIND, "node": time.node, "evidence": evidence, **span}


def _blind_blocks(times: Sequence[BlindTime]) -> Iterator[Block]:
    """Nodes that were blind together share a row."""
    together: dict[BlindTime, list[str]] = {}
    for each in times:
        together.setdefault(each._replace(node=ANY_NODE), []).append("any" if each.node == ANY_NODE else each.node)
    table = Table([name("BLIND FROM"), name("TO"), number("HOURS"), name("CAUSE"), name("NODES")])
    for each in sorted(sorted(together, key=lambda each: -each.hours)[:_MOST_OF_A_RULE]):
        table.add(
            format_moment(each.start), format_moment(each.end), f"{each.hours:.2f}", each.cause, some(together[each])
        )
    yield table
    if len(together) > _MOST_OF_A_RULE:
        yield f"... and {len(together) - _MOST_OF_A_RULE} shorter times; -o csv has them all"
    yield ""


def _node_data(row: NodeRow) -> dict[str, object]:
    return {
        "node": row.name,
        "cards": row.card_count,
        "replicas_per_card": row.replicas,
        "slots_advertised": row.node.slots
        if row.node
        else formatting.whole(sum(card.replicas or 0 for card in row.cards)),
        "slots_held": row.allocated,
        "cards_held": formatting.rounded(row.held),
        "cards_busy": formatting.rounded(row.figures.busy),
    }


def _sharing_table(nodes: Sequence[NodeRow]) -> Table:
    table = Table(
        [name("NODE"), *map(number, ("CARDS", "REPLICAS/CARD", "SLOTS", "SLOTS HELD", "CARDS HELD", "CARDS BUSY"))]
    )
    for row in nodes:
        replicas = ",".join(map(str, row.replicas)) or formatting.UNKNOWN
        slots = formatting.count(row.node.slots if row.node else None)
        figures = (formatting.count(row.allocated), formatting.held(row.figures), formatting.busy(row.figures))
        table.add(row.name, formatting.count(row.card_count), replicas, slots, *figures)
    return table


def _where(finding: Finding) -> str:
    subject = finding.subject
    who = "/".join(filter(None, (subject.namespace, subject.pod, subject.container)))
    return " on ".join(filter(None, (who, subject.node)))


def _finding_blocks(finding: Finding, now: float) -> Iterator[Block]:
    ago = f"  (last seen {format_age(now - finding.last_seen)} ago)" if finding.last_seen < now else ""
    yield [
        Cell(f"{finding.severity.upper():<9}", _STYLES[finding.severity]),
        Cell(f"{finding.rule}  ", "bold"),
        Cell(_where(finding) + ago),
    ]
    yield Paragraph(finding.evidence, indent=" " * 9)
    yield Paragraph(f"Fix: {finding.fix}", "dim", " " * 9)


def _blocks(verdict: Verdict, nodes: Sequence[NodeRow], now: float) -> Iterator[Block]:
    yield from (_sharing_table(nodes), "") if nodes else ()
    for rule, group in groupby(verdict.findings, lambda finding: finding.rule):
        findings = list(group)
        for finding in findings[:_MOST_OF_A_RULE]:
            yield from _finding_blocks(finding, now)
        if len(findings) > _MOST_OF_A_RULE:
            yield f"{'':9}... and {len(findings) - _MOST_OF_A_RULE} more of {rule}; -o csv has them all"
    yield from [""] * bool(verdict.findings)
    yield from _blind_blocks(verdict.blind) if verdict.blind else ()
    for finding, until in verdict.exempted:
        yield Paragraph(
            f"Exempt until {until}: {finding.rule}, {_where(finding)}",
            "dim",
        )
    for reason in dict.fromkeys(each.reason for each in verdict.unchecked):
        rules = ", ".join(each.rule for each in verdict.unchecked if each.reason == reason)
        yield Paragraph(f"Unchecked: {rules}: {reason}", "yellow")
    if verdict.sources:
        yield Paragraph(" ".join(source_sentences(verdict.sources)), "dim")
    is_whole = not any(each.is_failure for each in verdict.unchecked)
    yield (
        f"{len(verdict.findings)} finding(s)."
        if verdict.findings
        else "No findings."
        if is_whole
        else "No findings in what could be checked."
    )


def audit_page(verdict: Verdict, nodes: Sequence[NodeRow], now: float) -> Page:
    def data() -> dict[str, object]:
        return {
            "sharing": list(map(_node_data, nodes)),
            "findings": list(map(_finding_data, verdict.findings)),
            "exempted": [_finding_data(finding) | {"until": until} for finding, until in verdict.exempted],
            "unchecked": [{"rule": each.rule, "reason": each.reason} for each in verdict.unchecked],
            "blind": list(map(_blind_data, verdict.blind)),
            "sources": [
                {"source": each, "cannot_know": each.cannot_know or None}
                for each in SourceKind
                if each in verdict.sources
            ],
        }

    def rows() -> list[dict[str, object]]:
        return [*map(_finding_data, verdict.findings), *map(_blind_row, verdict.blind)]

    return Page(lambda: _blocks(verdict, nodes, now), data, _COLUMNS, rows)
