"""The list of rules, and the run of them over snapshots."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain

from gpuledger.audit import allocation_rules, low_use_rule, setup_rules, sharing_rules, trespass_rules, waste_rules
from gpuledger.audit.blind_time import ANY_NODE, BlindTime, blind_hours, blinds
from gpuledger.audit.continuity import continued
from gpuledger.audit.declaration import NoHistory, Rule
from gpuledger.audit.exemptions import exempt_until
from gpuledger.audit.findings import Finding, Severity, Subject, Thresholds, Unchecked
from gpuledger.sources.sightings import STALLED, STALLED_AFTER
from gpuledger.sources.snapshot import Snapshot
from gpuledger.wording import some

_IDLE, _LOW_USE = waste_rules.IDLE_HOLDER.name, low_use_rule.LOW_USE.name
_MOST_NODES = 10  # in a sentence

RULES: dict[str, Rule] = {
    rule.name: rule
    for rule in (
        allocation_rules.REPLICAS_SAME_CARD,
        trespass_rules.UNALLOCATED_USE,
        trespass_rules.WRONG_DEVICE,
        sharing_rules.MEMORY_OVER_SHARE,
        sharing_rules.COMPUTE_OVER_SHARE,
        waste_rules.IDLE_HOLDER,
        setup_rules.CONFIG_DRIFT,
        allocation_rules.DOUBLE_ALLOCATED,
        sharing_rules.HIDDEN_SHARING,
        waste_rules.POSSIBLY_STALLED,
        setup_rules.MISSED_WEBHOOK,
        trespass_rules.STRANDED_MEMORY,
        waste_rules.PENDING_HOLDER,
        low_use_rule.LOW_USE,
    )
}


@dataclass
class Verdict:
    findings: list[Finding] = field(default_factory=list)
    exempted: list[tuple[Finding, str]] = field(default_factory=list)
    unchecked: list[Unchecked] = field(default_factory=list)
    blind: list[BlindTime] = field(default_factory=list)


def _findings(snapshot: Snapshot, rules: Collection[str], limits: Thresholds) -> Iterator[Finding]:
    for name in rules:
        if snapshot.only_for in ("", name) and getattr(snapshot, RULES[name].needs) is not None:
            yield from (Finding(name, *seen, snapshot.moment) for seen in RULES[name].judge(snapshot, limits))


def _first_nodes(nodes: list[str]) -> str:
    more = f" and {len(nodes) - _MOST_NODES} more" if len(nodes) > _MOST_NODES else ""
    return ", ".join(nodes[:_MOST_NODES]) + more


def _blind_spots(snapshot: Snapshot) -> str:
    """Where a clean result would only mean that nothing could be seen."""
    expected = {node.name for node in snapshot.nodes or () if node.has_gpus}
    expected |= {pod.node for pod in snapshot.pods or () if pod.is_allocated and pod.devices}
    spots = [f"{node} (no reader)" for node in sorted(expected - snapshot.readers.keys())]
    for node, reader in sorted(snapshot.readers.items()):
        if reader.is_sidecar:
            spots.append(f"{node} (sidecars only)")
        elif problems := list(filter(blinds, reader.problems)):
            spots.append(f"{node} ({', '.join(problems)})")
        elif reader.reading_age > STALLED_AFTER:
            spots.append(f"{node} ({STALLED})")
    return f"not on {_first_nodes(spots)}" if spots else ""


def _unchecked(snapshot: Snapshot, rules: Collection[str], reasons: dict[str, str]) -> Iterator[Unchecked]:
    blind = _blind_spots(snapshot)
    for name in rules:
        needs = RULES[name].needs
        if getattr(snapshot, needs) is None:
            # Prometheus is optional, unless the rule that needs it is the only one asked for.
            yield Unchecked(name, reasons[needs], needs != "stalled" or len(rules) == 1)
        elif needs in ("uses", "stalled") and blind:
            yield Unchecked(name, blind)


def _not_yet(present: Snapshot, rules: Collection[str], limits: Thresholds, namespace: str) -> Iterator[Unchecked]:
    for name in rules:
        undecided = RULES[name].undecided
        titles = {
            use.title
            for use in (undecided(present, limits) if undecided else ())
            if namespace in ("", use["namespace"])
            and not exempt_until(
                Finding(name, Severity.INFO, Subject.of(use), "", "", 0), present.annotations, present.moment
            )
        }
        if titles:
            reason = (
                f"cannot be checked yet for {some(list(titles))}: older than what was counted since a reader restart"
            )
            # To fail for `low-use` would be to fail for hours after every upgrade.
            yield Unchecked(name, reason, is_failure=name != _LOW_USE or len(rules) == 1)


def _latest(
    present: Snapshot, past: Iterable[Snapshot], rules: Collection[str], limits: Thresholds
) -> Iterator[Finding]:
    latest: dict[tuple[str, Subject, str], Finding] = {}
    for snapshot in chain(map(continued, past), [present]):
        # Low use is judged on all that is known of a holder, so a later count takes the place of an earlier one.
        for use in snapshot.uses or () if snapshot.only_for in ("", _LOW_USE) else ():
            if use.held and use.held_seconds is not None:
                latest.pop((_LOW_USE, Subject.of(use), ""), None)
        for finding in _findings(snapshot, rules, limits):
            # A node can have several setup findings. Any other is one finding, however its figures moved.
            is_setup = RULES[finding.rule].needs == "nodes"
            latest[finding.rule, finding.subject, finding.evidence if is_setup else ""] = finding
    for (rule, subject, _), finding in latest.items():
        if not (rule == _LOW_USE and finding.last_seen < present.moment and (_IDLE, subject, "") in latest):
            yield finding


def audit(
    present: Snapshot,
    rules: Collection[str],
    limits: Thresholds,
    reasons: dict[str, str],
    past: Iterable[Snapshot] = (),
    namespace: str = "",
) -> Verdict:
    """`reasons` says why each missing field of the snapshot is missing. `past` comes in order of time."""
    present = continued(present)
    verdict = Verdict(unchecked=[*_unchecked(present, rules, reasons), *_not_yet(present, rules, limits, namespace)])
    found = _latest(present, past, rules, limits)
    for finding in sorted(found, key=lambda each: (each.severity.rank, each.rule, each.subject)):
        if until := exempt_until(finding, present.annotations, present.moment):
            verdict.exempted.append((finding, until))
        else:
            verdict.findings.append(finding)
    return verdict


def history_queries(limits: Thresholds) -> dict[str, dict[str, tuple[str, ...]]]:
    """By rule: expressions, each with the labels that scope the snapshot. Each is one line, since it goes in a URL."""
    return {
        name: {" ".join(query(limits).split()): rule.scope for query in rule.history}
        for name, rule in RULES.items()
        if not isinstance(rule.history, NoHistory)
    }


def unchecked_in_the_past(rules: Collection[str]) -> Iterator[Unchecked]:
    """That is only to be expected, unless no rule that was asked for can look at the past."""
    reasons = {name: history.reason for name in rules if isinstance(history := RULES[name].history, NoHistory)}
    for name, reason in reasons.items():
        yield Unchecked(name, f"not for the past: {reason}", is_failure=reasons.keys() == set(rules))


def of_metrics(rules: Collection[str]) -> list[str]:
    """Those that have a history, and that are blind where the metrics are."""
    return [name for name in rules if not isinstance(RULES[name].history, NoHistory)]


def unchecked_when_blind(rules: Collection[str], times: Iterable[BlindTime]) -> list[Unchecked]:
    spots = [
        f"{hours:.2f} h on {'any node' if node == ANY_NODE else node}" for node, hours in blind_hours(times).items()
    ]
    return [Unchecked(name, f"blind for {_first_nodes(spots)}") for name in of_metrics(rules) if spots]


def of_counts(rules: Collection[str]) -> list[str]:
    """Those that judge what a reader has counted since it started."""
    return [name for name in rules if RULES[name].endings]


def unchecked_for(rules: Collection[str], failures: Mapping[str, str], warnings: Iterable[str]) -> Iterator[Unchecked]:
    """`failures` has why a snapshot's `stalled` or `earlier` could not be read, and `warnings` are the store's."""
    concerned = {"stalled": [name for name in rules if RULES[name].needs == "stalled"], "earlier": of_counts(rules)}
    for part, reason in failures.items():
        yield from (Unchecked(name, reason) for name in concerned[part])
    for warning in warnings:
        yield from (Unchecked(name, warning) for name in of_metrics(rules))
