"""`gpuledger audit`."""

import time
from collections.abc import Sequence

from gpuledger.audit import exemptions
from gpuledger.audit.continuity import nodes_with_a_past
from gpuledger.audit.findings import Severity, Thresholds, Unchecked
from gpuledger.audit.gathering import AuditedPast, Gatherer
from gpuledger.audit.past_coverage import merged
from gpuledger.audit.rules import (
    RULES,
    Verdict,
    audit,
    of_counts,
    unchecked_for,
    unchecked_in_the_past,
)
from gpuledger.audit.waste_rules import stalled
from gpuledger.cli.flags import AuditFlags, ConventionFlags, TargetFlags, checked
from gpuledger.cli.render import output
from gpuledger.cli.render.audit import audit_page
from gpuledger.durations import parse_duration, parse_moment
from gpuledger.errors import GpuledgerError
from gpuledger.sources.choice import source_sentences
from gpuledger.sources.lives import REMEMBERED
from gpuledger.sources.session import Session
from gpuledger.sources.snapshot_reader import SnapshotReader
from gpuledger.views.nodes import node_rows


def thresholds_of(flags: AuditFlags) -> Thresholds:
    idle_for, stalled_for, pending_for, low_use_for = (
        checked("--idle-for", parse_duration, flags.idle_for),
        checked("--stalled-for", parse_duration, flags.stalled_for),
        checked("--pending-for", parse_duration, flags.pending_for),
        checked("--low-use-for", parse_duration, flags.low_use_for),
    )
    if min(idle_for, stalled_for, pending_for, low_use_for) < 1:
        raise GpuledgerError("--idle-for, --stalled-for, --pending-for and --low-use-for must be at least 1s")
    return Thresholds(
        idle_for,
        flags.memory_factor,
        flags.compute_factor,
        flags.saturated,
        flags.busy,
        stalled_for,
        flags.stalled_power,
        flags.stranded_gib,
        pending_for,
        flags.low_use,
        low_use_for,
    )


def chosen_rules(given: Sequence[str] | None) -> list[str]:
    names = [name.strip() for each in given or () for name in each.split(",")]
    for name in set(names) - RULES.keys():
        raise GpuledgerError(f"there is no rule {name!r}; the rules are {', '.join(RULES)}")
    return list(dict.fromkeys(names)) or list(RULES)


def _exit_status(verdict: Verdict, fail_on: str) -> int:
    if fail_on != "never" and any(finding.severity.rank <= Severity(fail_on).rank for finding in verdict.findings):
        return 1
    return 2 if any(each.is_failure for each in verdict.unchecked) else 0


def run(target: TargetFlags, names: ConventionFlags, flags: AuditFlags) -> int:
    limits, rules = thresholds_of(flags), chosen_rules(flags.rule)
    since = checked("--since", parse_moment, flags.since, time.time()) if flags.since else None
    session = Session(target, names, since=since)
    reader, namespace = SnapshotReader(session), session.namespace(all_by_default=True)
    reader.read_cluster(namespace)
    refusal = reader.read_plugin_configs(flags.plugin_config) if "config-drift" in rules else ""
    reader.read_metrics(stalled(limits) if "possibly-stalled" in rules else "")
    gatherer = Gatherer(reader, rules, limits, output.progress("Searching the history"))
    if of_counts(rules) and not since:
        reader.read_earlier_counts(nodes_with_a_past(reader.snapshot, REMEMBERED))
        gatherer.count_exporters_holders()
    past = gatherer.past(since) if since else AuditedPast()
    snapshot = reader.snapshot
    verdict = audit(snapshot, rules, limits, reader.reasons, past.snapshots, namespace)
    verdict.unchecked += unchecked_for(rules, reader.failures, session.take_warnings())
    if since:
        verdict.blind = past.blind
        verdict.sources |= past.sources
        of_the_past = past.hindsight.unchecked(rules, past.blind, snapshot, namespace)
        verdict.unchecked = merged(verdict.unchecked, [*unchecked_in_the_past(rules), *of_the_past])
    if refusal:
        verdict.unchecked.append(Unchecked("config-drift", f"not against the ConfigMap: {refusal}", is_failure=False))
    verdict.unchecked = list(dict.fromkeys(verdict.unchecked))
    verdict.findings = [each for each in verdict.findings if namespace in ("", each.subject.namespace)]
    verdict.exempted = [each for each in verdict.exempted if namespace in ("", each[0].subject.namespace)]
    status, found = _exit_status(verdict, flags.fail_on or flags.severity), len(verdict.findings)
    verdict.findings = [each for each in verdict.findings if each.severity.rank <= Severity(flags.severity).rank]
    nodes = node_rows(snapshot.nodes or [], snapshot.pods or [], snapshot.cards, snapshot.uses or [])
    page = audit_page(verdict, [] if namespace else [row for row in nodes if row.mode != "none"], snapshot.moment)
    page.notes = [*reader.notes, *session.cluster_notes, *exemptions.unreadable(snapshot.annotations)]
    if status == 1 and not verdict.findings:
        page.notes.append(f"--severity hides {found} finding(s), among them what --fail-on {flags.fail_on} fails for.")
    if flags.output == "csv":
        page.notes += [f"Unchecked: {each.rule}: {each.reason}" for each in verdict.unchecked]
        page.notes += source_sentences(verdict.sources)
    output.show(page, flags.output)
    return status
