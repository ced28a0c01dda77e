"""One round: count each job's hours, audit, and put the results in the book. Pure."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from gpuledger.audit.continuity import continued
from gpuledger.audit.findings import Finding, Subject, Thresholds
from gpuledger.audit.rules import RULES, audit, unchecked_for
from gpuledger.controller.book import Book, Urgency
from gpuledger.controller.counting.jobs import counted
from gpuledger.controller.counting.pods import Counting
from gpuledger.controller.look import JobLook, Look, Sighted
from gpuledger.controller.matching import Match, Matcher
from gpuledger.controller.plausible import without_the_absurd
from gpuledger.controller.receipt import figures_after, has_expired
from gpuledger.controller.usage import OF_A_NODE, JobPhase, JobReference, Usage, UsageKey
from gpuledger.sources.snapshot import Snapshot, holding_of

_SHORTEST_IDLE = 60.0  # that a GPUUsage shows
_NEWS = frozenset(("phase", "user", "team", "queue", "held", "lacks_a_part", "idle_since", "finished_at"))


class RoundPolicy(NamedTuple):
    limits: Thresholds = Thresholds()
    rules: Sequence[str] = tuple(RULES)
    keep_for: float = 7 * 86400.0  # after a job's end
    home: str = "gpuledger"  # the namespace of the Lease, and of the findings that are about no job
    namespace: str = ""  # the only one to look at


def _changed(job: JobReference, changes: dict[str, Any], usage: Usage) -> Usage:
    return usage._replace(job=job).with_status(**changes)


def _enter(book: Book, usage: Usage, changes: dict[str, Any]) -> None:
    if (before := book.get(usage.key)) is None:
        book.add(usage.with_status(**changes))
    elif changes or before.job != usage.job:
        urgency = Urgency.FIGURES if _NEWS.isdisjoint(changes) else Urgency.CHANGED
        book.update(usage.key, partial(_changed, usage.job, changes), urgency)


def _count(book: Book, matches: Iterable[Match], snapshot: Snapshot, limits: Thresholds) -> dict[UsageKey, JobLook]:
    with_their_past = (continued(snapshot).uses or ()) if snapshot.earlier else ()
    counting = Counting(snapshot.moment, snapshot.lives, {holding_of(use): use for use in with_their_past})
    cards = {(card.node, card.uuid): card for card in snapshot.cards}
    least_idle, jobs = min(_SHORTEST_IDLE, limits.idle_for), {}
    for match in matches:
        usage, before = match.usage, match.usage.status
        checkpoint, uses = counted(before.checkpoint, match.pods, counting)
        jobs[usage.key] = JobLook(match.row, uses)
        is_at_rest = before.phase.is_over and not match.row and checkpoint is before.checkpoint
        if usage.job.kind != OF_A_NODE and not is_at_rest:
            _enter(book, usage, figures_after(before, match.row, uses, checkpoint, cards, counting.now, least_idle))
    return jobs


def _hand_out(look: Look, matcher: Matcher, book: Book) -> None:
    pod_uids = {(use["namespace"], use["pod"]): use["pod_uid"] for use in look.snapshot.uses or ()}

    def job_of(finding: Finding, *, may_open: bool) -> JobLook:
        subject: Subject = finding.subject
        key = matcher.of_subject(subject, pod_uids.get((subject.namespace, subject.pod), ""), may_open=may_open)
        if key and key not in look.jobs:
            book.add(matcher.matches[key].usage.with_status(phase=JobPhase.RUNNING, observed_at=look.moment))
        return look.jobs.setdefault(key, JobLook()) if key else JobLook()

    for finding in look.verdict.findings:
        job_of(finding, may_open=True).findings.append(finding)
    for finding, _ in look.verdict.exempted:
        job_of(finding, may_open=False).exempted.append(finding)


def play_round(book: Book, seen: Sighted, policy: RoundPolicy) -> Look:
    seen = without_the_absurd(seen)
    matcher = Matcher(book.usages(), seen, policy.keep_for, policy.home)
    jobs = _count(book, matcher.matches.values(), seen.snapshot, policy.limits)
    uses = [*(use for job in jobs.values() for use in job.uses), *(use for use in matcher.unmatched if use.is_live)]
    snapshot = replace(seen.snapshot, uses=None if seen.snapshot.uses is None else uses, earlier={})
    verdict = audit(snapshot, policy.rules, policy.limits, seen.reasons, (), policy.namespace)
    verdict.unchecked += unchecked_for(policy.rules, seen.failures, seen.warnings)
    verdict.findings = [each for each in verdict.findings if policy.namespace in ("", each.subject.namespace)]
    look = Look(seen, snapshot, policy.limits, verdict, jobs)
    _hand_out(look, matcher, book)
    return look


def expire(book: Book, look: Look, policy: RoundPolicy) -> None:
    for key, job in look.jobs.items():
        if not job.findings:
            book.remove_if(key, partial(has_expired, now=look.moment, keep_for=policy.keep_for))
