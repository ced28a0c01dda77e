"""What it means that a round did not find an open finding. Not to have seen is not to have seen nothing. Pure."""

from collections.abc import Collection, Sequence
from functools import cached_property

from gpuledger.audit import allocation_rules, low_use_rule, sharing_rules, trespass_rules, waste_rules
from gpuledger.audit.blind_time import blinds
from gpuledger.audit.exemptions import is_exempt
from gpuledger.audit.findings import Subject
from gpuledger.audit.rules import RULES, unchecked_for
from gpuledger.audit.support import Reach
from gpuledger.cluster.pods import PodView
from gpuledger.controller.look import JobLook, Look
from gpuledger.controller.telling.state import ClearedBy, OpenFinding
from gpuledger.controller.usage import Usage
from gpuledger.schema import BusyBasis
from gpuledger.sources.choice import SourceKind
from gpuledger.sources.figures import CardUse, Use
from gpuledger.sources.sightings import STALLED_AFTER

_NO_PLUGIN_CONFIG, _UNLISTED = "no-plugin-config", "node-not-listed"
_STRANDED, _STALLED = trespass_rules.STRANDED_MEMORY.name, waste_rules.POSSIBLY_STALLED.name
_LOW_USE, _PENDING = low_use_rule.LOW_USE.name, waste_rules.PENDING_HOLDER.name
# These are about a card. What they find may hold nothing, and may outlive its pod.
_OF_A_CARD = (trespass_rules.UNALLOCATED_USE.name, _STRANDED)
_OF_CONTENTION = (sharing_rules.COMPUTE_OVER_SHARE.name, sharing_rules.HIDDEN_SHARING.name)
# What must be known of a holder to say that the rule has nothing against it.
_FIGURES = {
    allocation_rules.REPLICAS_SAME_CARD.name: ("devices",),
    sharing_rules.MEMORY_OVER_SHARE.name: ("memory", "memory_held"),
    waste_rules.IDLE_HOLDER.name: ("idle_for",),
    _LOW_USE: ("held", "idle_seconds", "idle_for"),
    _STALLED: ("busy",),
    **dict.fromkeys(_OF_CONTENTION, ("busy", "held")),
}


def _is_of_the_whole_job(finding: OpenFinding) -> bool:
    return finding.count is not None or finding.rule == _STALLED


def _pods_of(finding: OpenFinding, job: JobLook) -> list[PodView]:
    """Those that have not ended."""
    pods = (pod for pod in (*job.row.pods, *job.row.placeholders) if not pod.is_finished) if job.row else ()
    return [pod for pod in pods if _is_of_the_whole_job(finding) or pod.meta.uid == finding.pod_uid]


class Recheck:
    def __init__(self, look: Look, rules: Collection[str]) -> None:
        self._look, self._snapshot, self._rules = look, look.snapshot, rules
        self._unanswered = {each.rule for each in unchecked_for(rules, look.seen.failures, look.seen.warnings)}

    @cached_property
    def _cards(self) -> dict[tuple[str, str], CardUse]:
        return {(card.node, card.uuid): card for card in self._snapshot.cards}

    @cached_property
    def _has_gpus(self) -> dict[str, bool]:
        return {node.name: node.has_gpus for node in self._snapshot.nodes or ()}

    def problems(self, rule: str, node: str) -> set[str]:
        """What may hide a finding of the rule there."""
        is_unlisted = node and self._snapshot.nodes is not None and node not in self._has_gpus
        unlisted = {_UNLISTED} if is_unlisted and RULES[rule].needs != "pods" else set()
        if RULES[rule].needs == "nodes":
            lacks_it = self._has_gpus.get(node) and node not in self._snapshot.plugin_configs
            return {_NO_PLUGIN_CONFIG} if lacks_it else unlisted
        reader = self._snapshot.readers.get(node) if RULES[rule].reads_metrics else None
        return unlisted.union(filter(blinds, reader.problems if reader else ()))

    def _is_watched(self, finding: OpenFinding, node: str) -> bool:
        if (reader := self._snapshot.readers.get(node)) is None:
            return False
        source = SourceKind.SIDECAR if reader.is_sidecar else reader.source
        is_fresh = reader.reading_age <= STALLED_AFTER or source is SourceKind.DCGM
        can_judge = RULES[finding.rule].support(source).reach is Reach.FULLY or source == finding.source
        return is_fresh and can_judge and self.problems(finding.rule, node).issubset(finding.despite or ())

    def _can_judge(self, rule: str, use: Use) -> bool:
        if any(getattr(use, name) is None for name in _FIGURES.get(rule, ())):
            return False
        if rule in _OF_CONTENTION:
            card = self._cards.get(use.card)
            return use["busy_basis"] == BusyBasis.MEASURED and card is not None and card.busy is not None
        # `low-use` leaves an idle holder to `idle-holder`, and that is no improvement.
        is_idle = rule == _LOW_USE and (use.idle_for or 0) >= self._look.limits.idle_for
        return not is_idle and (rule, Subject.of(use)) not in self._look.verdict.undecided

    def _may_be_stalled(self, use: Use) -> bool:
        """A gap in the samples hides a stall for as long as it is in the rule's window."""
        card = self._cards.get(use.card)
        power = card.power / card.power_limit if card and card.power and card.power_limit else 0
        return (use.busy or 0) >= waste_rules.NEAR_FULL and power < self._look.limits.stalled_power

    def _are_holders_judged(self, finding: OpenFinding, job: JobLook, pods: Sequence[PodView]) -> bool:
        own = [use for use in job.uses if use.is_holder and use.info]
        if not _is_of_the_whole_job(finding):
            own = [use for use in own if use["pod"] == finding.pod]
        holding = {pod.meta.name for pod in pods if pod.is_allocated and pod.devices}
        if not holding <= {use["pod"] for use in own}:
            return False
        if not _is_of_the_whole_job(finding):
            own = [use for use in own if use["gpu_uuid"] == (finding.gpu_uuid or "")] or own
        if finding.rule == _STALLED and own and all(map(self._may_be_stalled, own)):
            return False
        return all(self._can_judge(finding.rule, use) for use in own if not use.is_placeholder)

    def _is_card_judged(self, finding: OpenFinding) -> bool:
        """A reader that is well and does not list the card no longer has it."""
        card = self._cards.get((finding.node or "", finding.gpu_uuid or ""))
        if card and finding.rule == _STRANDED:
            return card.unheld_memory is not None
        return card is None or bool(finding.pod) or card.busy is not None  # a MIG card has no busy figure

    def was_looked_for(self, finding: OpenFinding, job: JobLook) -> bool:
        rule, node, pods = RULES[finding.rule], finding.node or "", _pods_of(finding, job)
        if finding.rule == _PENDING and finding.pod_uid and all(pod.phase != "Pending" for pod in pods):
            return True
        if getattr(self._snapshot, rule.needs) is None or finding.rule in self._unanswered:
            return False
        if not rule.reads_metrics:
            return self.problems(finding.rule, node).issubset(finding.despite or ())
        nodes = {pod.node for pod in pods if pod.is_allocated and pod.devices} or {node}
        if not all(self._is_watched(finding, each) for each in nodes):
            return False
        if finding.rule in _OF_A_CARD:
            return self._is_card_judged(finding)
        return self._are_holders_judged(finding, job, pods)

    def certain_end(self, finding: OpenFinding, usage: Usage, job: JobLook) -> ClearedBy | None:
        """One that the cluster itself shows, with or without figures."""
        if finding.rule not in self._rules:
            return ClearedBy.RULE_OFF
        may_outlive_its_pod = finding.rule in _OF_A_CARD and finding.source == SourceKind.READER
        if finding.pod_uid and not may_outlive_its_pod and not _pods_of(finding, job):
            return ClearedBy.JOB_ENDED if usage.status.phase.is_over else ClearedBy.POD_ENDED
        node, subject = finding.node or "", Subject(job_kind=usage.job.kind, job_name=usage.job.name)
        subject = subject._replace(namespace=usage.namespace if finding.pod else "")
        if finding.count is None:
            subject = subject._replace(node=node, pod=finding.pod or "")
        is_listed = finding.count is None and any(each.id == finding.id for each in job.exempted)
        if is_listed or is_exempt(finding.rule, subject, self._snapshot):
            return ClearedBy.EXEMPTED
        has_left = _UNLISTED in self.problems(finding.rule, node).difference(finding.despite or ())
        is_empty = node not in self._snapshot.readers and not _pods_of(finding, job)
        return ClearedBy.NODE_LEFT if has_left and is_empty else None
