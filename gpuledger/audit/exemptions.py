"""Exemptions: an annotation with an expiry date, on a pod, its job, its namespace or a node."""

from collections.abc import Iterator, Mapping
from datetime import UTC, datetime, timedelta

from gpuledger.audit.findings import Finding, Severity, Subject
from gpuledger.sources.snapshot import Snapshot

UNTIL = "gpuledger.io/exempt-until"
RULES = "gpuledger.io/exempt-rules"

Annotations = Mapping[tuple[str, ...], Mapping[str, str]]


def expiry_of(text: str) -> float | None:
    """A date alone holds through that day, in UTC."""
    try:
        moment = datetime.fromisoformat(text.strip())
        end = moment + timedelta(days=1) if len(text.strip()) <= len("2000-01-01") else moment
        return end.replace(tzinfo=end.tzinfo or UTC).timestamp()
    except (ValueError, OverflowError):
        return None


def rules_of(found: Mapping[str, str]) -> list[str]:
    """With none, the exemption is from all."""
    return found.get(RULES, "").replace(",", " ").split()


def exempt_until(finding: Finding, annotations: Annotations, now: float) -> str:
    subject = finding.subject
    places = (
        ("pod", subject.namespace, subject.pod),
        ("job", subject.namespace, subject.job_kind, subject.job_name),
        ("namespace", subject.namespace),
        ("node", subject.node),
    )
    for place in places:
        found = annotations.get(place, {})
        rules = rules_of(found)
        if (expiry_of(found.get(UNTIL, "")) or 0) > now and (not rules or finding.rule in rules):
            return found[UNTIL]
    return ""


def is_exempt(rule: str, subject: Subject, present: Snapshot) -> bool:
    return bool(exempt_until(Finding(rule, Severity.INFO, subject, "", "", 0), present.annotations, present.moment))


def unreadable(annotations: Annotations) -> Iterator[str]:
    for (kind, *names), found in annotations.items():
        if (UNTIL in found or RULES in found) and expiry_of(found.get(UNTIL, "")) is None:
            yield f"The exemption on {kind} {'/'.join(names)} does not count: {UNTIL} must be a date like 2027-01-31."
