"""Which part of a snapshot a rule may judge, which source a finding rests on, and whose it is."""

from collections.abc import Iterator
from dataclasses import replace

from gpuledger.audit.declaration import Rule
from gpuledger.audit.findings import CLUSTER, Finding, Subject, Thresholds, Wording
from gpuledger.audit.support import Reach
from gpuledger.sources.choice import SourceKind
from gpuledger.sources.figures import Use
from gpuledger.sources.snapshot import Snapshot, Uncounted, holding_of


def _visible_to(rule: Rule, snapshot: Snapshot) -> Snapshot:
    hidden = {each for each in SourceKind if rule.support(each).reach is Reach.NOT_AT_ALL}
    uses = snapshot.uses and [use for use in snapshot.uses if use.source not in hidden]
    return replace(snapshot, uses=uses, cards=[card for card in snapshot.cards if card.source not in hidden])


def _as_an_estimate(use: Use, snapshot: Snapshot, limits: Thresholds) -> str:
    unseen = snapshot.uncounted.get(holding_of(use), Uncounted(0.0, False))
    is_cut_short = unseen.idle > 0 if (use.idle_for or 0) >= limits.idle_for else unseen.may_be_older
    return f" (an estimate from dcgm-exporter{'; it may have begun earlier' * is_cut_short})"


def _source_with_no_use(rule: Rule, subject: Subject, snapshot: Snapshot) -> str:
    """Of a finding about a card, a pod or a node."""
    reader = snapshot.readers.get(subject.node)
    is_read = snapshot.pods is None or subject.gpu_uuid or (reader and reader.source is SourceKind.READER)
    return SourceKind.READER.value if rule.reads_metrics and is_read else CLUSTER


def _owners(snapshot: Snapshot) -> dict[tuple[str, str], tuple[str, str]]:
    """Each pod's user and team."""
    owners = {
        (pod.meta.namespace, pod.meta.name): (pod.identity.user, pod.identity.team) for pod in snapshot.pods or ()
    }
    for use in snapshot.uses or ():
        user, team = owners.get(pod := (use["namespace"], use["pod"]), ("", ""))
        owners[pod] = use["user"] or user, use["team"] or team
    return owners


def findings_of(name: str, rule: Rule, snapshot: Snapshot, limits: Thresholds) -> Iterator[Finding]:
    observations = list(rule.judge(_visible_to(rule, snapshot), limits))
    uses = {Subject.of(use): use for use in snapshot.uses or ()} if observations else {}
    owners = _owners(snapshot) if observations else {}
    for severity, subject, evidence, fix in observations:
        use = uses.get(subject)
        source = use.source.value if use else _source_with_no_use(rule, subject, snapshot)
        remark = _as_an_estimate(use, snapshot, limits) if use and use.source is SourceKind.DCGM else ""
        user, team = owners.get((subject.namespace, subject.pod), ("", ""))
        yield Finding(
            *(name, severity, subject, evidence + remark, str(fix), snapshot.moment, source),
            user=user or None,
            team=team or None,
            idle_for=use.idle_for if use and use.is_holder else None,
            owners_evidence=Wording.of(evidence).for_owner + remark,
            owners_fix=Wording.of(fix).for_owner,
            topic=Wording.of(evidence).topic,
        )
