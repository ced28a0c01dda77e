"""The words of a notice, and its JSON. Names come from tenants, and must stay text wherever they are shown. Pure."""

import re

from gpuledger.controller.model import rfc3339
from gpuledger.controller.telling.state import ClearedBy, Notice, NoticeKind, OpenFinding
from gpuledger.controller.usage import OF_A_NODE, Usage
from gpuledger.workloads.objects import Json

_LONGEST_NAME = 253  # as of a Kubernetes object. An annotation can be a thousand times as long
_CAUSES = {
    ClearedBy.NOT_FOUND: "it is no longer found",
    ClearedBy.EXEMPTED: "it is exempt",
    ClearedBy.JOB_ENDED: "the job has ended",
    ClearedBy.POD_ENDED: "its pod has ended",
    ClearedBy.NODE_LEFT: "its node has left the cluster",
    ClearedBy.RULE_OFF: "the rule was turned off",
}
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})
# Slack has no escape for its markup, so each sign gives way to one that looks like it.
_LOOKALIKES = str.maketrans({"*": "\N{ASTERISK OPERATOR}", "~": "\N{TILDE OPERATOR}", "`": "'"})
_ITALICS = re.compile(r"(?<![^\W_])_")
_MENTIONS_AND_LINKS = re.compile(r"(?<![^\W_])@|:(?=//)|\bwww(?=\.)|\bmailto(?=:)", re.IGNORECASE)


def one_line(text: str) -> str:
    return "".join(each if each.isprintable() else " " for each in text)


def short_name(name: str | None) -> str | None:
    return name[:_LONGEST_NAME] if name else None


def _where(finding: OpenFinding) -> str:
    pod = "/".join(filter(None, (finding.pod, finding.container)))
    return f" in pod {pod}" if pod else ""


def opened_text(finding: OpenFinding) -> str:
    others = (finding.count or 1) - 1
    more = f" There {'is' if others == 1 else 'are'} {others} more like it." if others else ""
    return f"{finding.rule}{_where(finding)}: {finding.evidence}.{more} Fix: {finding.fix}."


def cleared_text(finding: OpenFinding, cause: ClearedBy) -> str:
    return f"{finding.rule}{'' if finding.count else _where(finding)} has cleared: {_CAUSES[cause]}."


def event_reason(finding: OpenFinding) -> str:
    return "Gpu" + finding.rule.title().replace("-", "")


def undo_text(notice: Notice) -> str:
    return f" To undo it: {one_line(notice.undo)}" if notice.undo else ""


def owner_of(usage: Usage, notice: Notice) -> tuple[str | None, str | None]:
    """The user and the team."""
    whose = notice.finding or usage.status
    return short_name(whose.user), short_name(whose.team)


def summary(usage: Usage, notice: Notice, cluster: str) -> str:
    """Plain text, without the command."""
    job, (user, _) = usage.job, owner_of(usage, notice)
    place = "" if job.kind == OF_A_NODE else f"{usage.namespace}/"
    title = f"{short_name(job.kind) or 'Job'} {place}{short_name(job.name)}"
    title += f" of {user}" * bool(user) + f" in cluster {cluster}" * bool(cluster)
    return one_line(f"{title}: {notice.text}")


def chat_text(usage: Usage, notice: Notice, cluster: str) -> str:
    """The command is ours, and must work when it is pasted, so it gets only the escapes that Slack takes back."""
    words = _ITALICS.sub("\N{FULLWIDTH LOW LINE}", summary(usage, notice, cluster).translate(_LOOKALIKES))
    words = _MENTIONS_AND_LINKS.sub("\\g<0>\N{ZERO WIDTH SPACE}", words)
    return (words + undo_text(notice)).translate(_ENTITIES)


def notice_json(usage: Usage, notice: Notice, cluster: str) -> Json:
    finding, (user, team) = notice.finding, owner_of(usage, notice)
    of_finding = ("id", "rule", "severity", "node", "gpu_uuid", "pod", "container", "evidence", "fix", "source")
    is_of_a_job = usage.job.kind != OF_A_NODE
    idle = None if notice.kind is NoticeKind.CLEARED else (finding or usage.status).idle_seconds
    return {
        "text": chat_text(usage, notice, cluster),
        "mrkdwn": False,
        "notice_id": notice.id,
        "kind": notice.kind.value,
        "time": rfc3339(notice.at),
        "cluster": cluster or None,
        "namespace": usage.namespace if is_of_a_job else None,
        "job_kind": usage.job.kind if is_of_a_job else None,
        "job_name": usage.job.name if is_of_a_job else None,
        "gpuusage": usage.name,
        "user": user,
        "team": team,
        "idle_seconds": idle,
        **{name: getattr(finding, name, None) for name in of_finding},
        "since": finding and rfc3339(finding.since),
        "count": finding and (finding.count or 1),
        "cleared_by": notice.cleared_by and notice.cleared_by.value,
        "undo": notice.undo,
    }
