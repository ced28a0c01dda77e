"""The list of rules, and the run of them over snapshots."""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain

from gpuledger.audit import allocation_rules, low_use_rule, setup_rules, sharing_rules, trespass_rules, waste_rules
from gpuledger.audit.blind_time import ANY_NODE, BlindTime, blind_hours
from gpuledger.audit.by_source import findings_of
from gpuledger.audit.continuity import continued
from gpuledger.audit.coverage import BlindSpots, first_few
from gpuledger.audit.declaration import NoHistory, Rule
from gpuledger.audit.exemptions import exempt_until, is_exempt
from gpuledger.audit.findings import Finding, Subject, Thresholds, Unchecked
from gpuledger.sources.choice import SourceKind
from gpuledger.sources.figures import Use
from gpuledger.sources.snapshot import Snapshot
from gpuledger.wording import some

_IDLE, _LOW_USE = waste_rules.IDLE_HOLDER.name, low_use_rule.LOW_USE.name
_COUNTED = {
    SourceKind.READER: "what was counted since a reader restart",
    SourceKind.SIDECAR: "what was counted since a sidecar restart",
    SourceKind.DCGM: "what Prometheus has of dcgm-exporter without a gap",
}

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
    sources: set[SourceKind] = field(default_factory=set)
    undecided: set[tuple[str, Subject]] = field(default_factory=set)  # each with the rule that cannot judge it yet


def _key(rule: str, subject: Subject, topic: str = "") -> tuple[str, ...]:
    """It is one finding, however its figures move."""
    whole = subject if subject.job_name else subject._replace(job_name=subject.pod)
    return rule, *(getattr(whole, name) for name in RULES[rule].known_by), topic


def _with_id(finding: Finding, cluster: str) -> Finding:
    """No two clusters have the same card, so its findings have the same id whether or not the cluster is named."""
    has_a_card = finding.subject.gpu_uuid and "gpu_uuid" in RULES[finding.rule].known_by
    parts = "" if has_a_card else cluster, *_key(finding.rule, finding.subject, finding.topic)
    digest = hashlib.sha256("\0".join(parts).encode(errors="replace")).hexdigest()
    return finding._replace(id=f"{finding.rule}-{digest[:12]}")  # bare digits would be a number in a spreadsheet


def _findings(snapshot: Snapshot, rules: Collection[str], limits: Thresholds) -> Iterator[Finding]:
    for name in rules:
        if snapshot.only_for in ("", name) and getattr(snapshot, RULES[name].needs) is not None:
            yield from findings_of(name, RULES[name], snapshot, limits)


def _unchecked(
    snapshot: Snapshot, rules: Collection[str], reasons: dict[str, str], namespace: str
) -> Iterator[Unchecked]:
    spots = BlindSpots(snapshot, namespace)
    for name in rules:
        needs = RULES[name].needs
        if getattr(snapshot, needs) is None:
            # Prometheus is optional, unless the rule that needs it is the only one asked for.
            yield Unchecked(name, reasons[needs], needs != "stalled" or len(rules) == 1)
        elif RULES[name].reads_metrics:
            yield from (Unchecked(name, reason) for reason in spots.gaps(name, RULES[name]))


def _undecided(present: Snapshot, rules: Collection[str], limits: Thresholds) -> dict[str, list[Use]]:
    return {name: list(find(present, limits)) if (find := RULES[name].undecided) else [] for name in rules}


def _not_yet(present: Snapshot, undecided: Mapping[str, list[Use]], namespace: str) -> Iterator[Unchecked]:
    for name, uses in undecided.items():
        titles = defaultdict(set)
        for use in uses:
            if namespace in ("", use["namespace"]) and not is_exempt(name, Subject.of(use), present):
                titles[use.source].add(use.title)
        for source, own in titles.items():
            reason = f"cannot be checked yet for {some(list(own))}: older than {_COUNTED[source]}"
            # To fail for `low-use` would be to fail for hours after every upgrade.
            yield Unchecked(name, reason, is_failure=name != _LOW_USE or len(undecided) == 1)


def _latest(
    present: Snapshot, past: Iterable[Snapshot], rules: Collection[str], limits: Thresholds
) -> Iterator[Finding]:
    latest: dict[tuple[str, ...], Finding] = {}
    for snapshot in chain(map(continued, past), [present]):
        # Low use is judged on all that is known of a holder, so a later count takes the place of an earlier one.
        for use in snapshot.uses or () if latest and snapshot.only_for in ("", _LOW_USE) else ():
            key = _key(_LOW_USE, Subject.of(use))
            if use.held and use.held_seconds is not None and key in latest and latest[key].source == use.source:
                del latest[key]
        for finding in _findings(snapshot, rules, limits):
            latest[_key(finding.rule, finding.subject, finding.topic)] = finding
    for finding in latest.values():
        is_past_low_use = finding.rule == _LOW_USE and finding.last_seen < present.moment
        if not (is_past_low_use and _key(_IDLE, finding.subject) in latest):
            yield _with_id(finding, present.cluster)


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
    undecided = _undecided(present, rules, limits)
    verdict = Verdict(
        unchecked=[*_unchecked(present, rules, reasons, namespace), *_not_yet(present, undecided, namespace)],
        undecided={(name, Subject.of(use)) for name, uses in undecided.items() for use in uses},
    )
    verdict.sources = {each.source for each in (*present.readers.values(), *(present.uses or ()))}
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
    return [Unchecked(name, f"blind for {first_few(spots)}") for name in of_metrics(rules) if spots]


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
