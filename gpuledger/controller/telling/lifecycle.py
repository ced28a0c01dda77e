"""A finding's life in its GPUUsage: it opens, its owner is told, and it clears. Pure."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from gpuledger.audit.findings import Finding, Severity
from gpuledger.controller.look import JobLook
from gpuledger.controller.telling.messages import cleared_text, event_reason, opened_text, short_name
from gpuledger.controller.telling.notices import notice_id, with_notice
from gpuledger.controller.telling.rechecking import Recheck
from gpuledger.controller.telling.state import ClearedBy, ClearedRule, Notice, NoticeKind, OpenFinding
from gpuledger.controller.usage import Usage

MOST_OF_A_RULE = 4  # for one job. One more entry stands for all the rest
# These two are times `clear_after`. With its default, they are 5, 20 and 80 minutes, and a day.
_WAITS_AFTER_CLEARING = (1, 4, 16)
_REMEMBERED = 288


class TellingPolicy(NamedTuple):
    clear_after: float = 300.0
    least_severity: Severity = Severity.WARNING


def _with_their_findings(
    entries: Sequence[OpenFinding], findings: Sequence[Finding]
) -> Iterator[tuple[OpenFinding | None, list[Finding], bool]]:
    """Each entry, or None for a new one, with the findings that it stands for, and whether it is one for many."""
    singles, by_id = {each.id for each in entries if each.count is None}, {each.id: each for each in findings}
    rest = defaultdict(list)
    for finding in findings:
        if finding.id not in singles:
            rest[finding.rule].append(finding)
    for entry in entries:
        if entry.count is None:
            yield entry, [by_id[entry.id]] if entry.id in by_id else [], False
        else:
            yield entry, rest.pop(entry.rule, []), True
    for rule, new in rest.items():
        if len(new) + sum(each.rule == rule for each in entries) > MOST_OF_A_RULE:
            yield None, new, True
        else:
            yield from ((None, [each], False) for each in new)


class JobReview:
    """Of one job's findings, after one round."""

    def __init__(self, usage: Usage, job: JobLook, recheck: Recheck, policy: TellingPolicy, now: float) -> None:
        self._usage, self._job, self._recheck, self._policy, self._now = usage, job, recheck, policy, now
        lately = (each for each in usage.status.cleared or () if now - each.at < _REMEMBERED * policy.clear_after)
        self._cleared = {each.rule: each for each in lately}

    def _fields(self, finding: Finding) -> dict[str, Any]:
        subject, row = finding.subject, self._job.row
        pods = (pod for pod in (*row.pods, *row.placeholders) if not pod.is_finished) if row else ()
        return {
            "severity": finding.severity.value,
            "evidence": finding.owners_evidence,
            "fix": finding.owners_fix,
            **{name: getattr(subject, name) or None for name in ("node", "gpu_uuid", "pod", "container")},
            "pod_uid": next((pod.meta.uid for pod in pods if pod.meta.name == subject.pod), None),
            "idle_seconds": None if finding.idle_for is None else round(finding.idle_for),
            "source": finding.source,
            "absent_since": None,
        }

    def _found(self, entry: OpenFinding | None, findings: Sequence[Finding], is_for_many: bool) -> OpenFinding:
        worst, status = findings[0], self._usage.status
        fields = self._fields(worst)
        fields["count"] = len(findings) if is_for_many else None
        problems = {problem for each in findings for problem in self._recheck.problems(each.rule, each.subject.node)}
        fields["despite"] = tuple(sorted(problems.intersection(entry.despite or ()) if entry else problems)) or None
        if not (entry and entry.told_as):  # they label its alert, which would be another if they changed
            fields |= {"user": short_name(worst.user or status.user), "team": short_name(worst.team or status.team)}
        if entry is None:
            return OpenFinding(id=worst.id, rule=worst.rule, since=int(self._now), **fields)
        changes = {name: value for name, value in fields.items() if value != getattr(entry, name)}
        return entry.but(**changes) if changes else entry

    def _tell(self, kind: NoticeKind, entry: OpenFinding, text: str, **more: Any) -> None:
        id_ = notice_id(self._usage, kind, self._now, entry.id)
        self._usage = with_notice(
            self._usage, Notice(id=id_, kind=kind, at=self._now, text=text, finding=entry, **more)
        )

    def _told(self, entry: OpenFinding) -> OpenFinding:
        if entry.told_as or Severity(entry.severity).rank > self._policy.least_severity.rank:
            return entry
        if before := self._cleared.get(entry.rule):
            wait = _WAITS_AFTER_CLEARING[min(before.times, len(_WAITS_AFTER_CLEARING)) - 1] * self._policy.clear_after
            if self._now - entry.since < wait:
                return entry
        entry = entry.but(told_as=entry.severity)
        self._tell(NoticeKind.OPENED, entry, opened_text(entry), event_reason=event_reason(entry), is_warning=True)
        return entry

    def _clear(self, entry: OpenFinding, cause: ClearedBy) -> None:
        if not entry.told_as:
            return
        self._tell(NoticeKind.CLEARED, entry, cleared_text(entry, cause), cleared_by=cause)
        before = self._cleared.get(entry.rule)
        if not before or before.at != int(self._now):
            times = before.times + 1 if before else 1
            self._cleared[entry.rule] = ClearedRule(rule=entry.rule, at=int(self._now), times=times)

    def _not_found(self, entry: OpenFinding) -> OpenFinding | None:
        cause = self._recheck.certain_end(entry, self._usage, self._job)
        if cause is None and self._recheck.was_looked_for(entry, self._job):
            entry = entry if entry.absent_since else entry.but(absent_since=int(self._now))
            if self._now - (entry.absent_since or 0) >= self._policy.clear_after:
                is_exempt = entry.count and any(each.rule == entry.rule for each in self._job.exempted)
                cause = ClearedBy.EXEMPTED if is_exempt else ClearedBy.NOT_FOUND
        if cause is None:
            return entry
        self._clear(entry, cause)
        return None

    def result(self) -> Usage:
        """The same object where nothing has changed."""
        status, kept = self._usage.status, []
        for entry, findings, is_for_many in _with_their_findings(status.findings, self._job.findings):
            if findings:
                kept.append(self._told(self._found(entry, findings, is_for_many)))
            elif entry and (waiting := self._not_found(entry)):
                kept.append(waiting)
        after = tuple(kept), tuple(self._cleared.values()) or None
        if after == (status.findings, status.cleared):
            return self._usage
        return self._usage.with_status(findings=after[0], cleared=after[1])
