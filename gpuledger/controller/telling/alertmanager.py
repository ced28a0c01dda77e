"""Notices as alerts. Alertmanager keeps an alert only until its `endsAt` or its own restart, so each is sent again."""

import time
from collections.abc import Callable, Iterator
from itertools import islice

from gpuledger.controller.book import Book
from gpuledger.controller.model import rfc3339
from gpuledger.controller.telling.destinations import NoticeDestination
from gpuledger.controller.telling.messages import notice_json, opened_text, summary, undo_text
from gpuledger.controller.telling.posting import SecretUrl
from gpuledger.controller.telling.state import Notice, NoticeKind
from gpuledger.controller.usage import Usage, UsageKey
from gpuledger.workloads.objects import Json

ALERTS_PATH = "/api/v2/alerts"
LASTS = 4 * 3600.0  # without a word from us, so that no alert resolves because the controller is away
_ONE_OFF_LASTS = 900.0  # longer than the usual group_interval
_CLOCK_SKEW = 60.0  # an end that Alertmanager's clock has not reached does not shorten an alert
_BATCH = 200
_LABELS = ("cluster", "namespace", "job_kind", "job_name", "gpuusage", "user", "team", "rule")
_ANNOTATIONS = ("text", "evidence", "fix", "node", "pod", "container", "idle_seconds", "cleared_by", "undo")


def alert_of(usage: Usage, notice: Notice, cluster: str, now: float) -> Json:
    fields = notice_json(usage, notice, cluster)
    labels = {name: fields[name] for name in _LABELS}
    if finding := notice.finding:
        labels |= {"alertname": "GpuFinding", "severity": finding.told_as, "id": finding.id}
        labels["node"] = None if fields["namespace"] else finding.node
        start = finding.since
        end = max(notice.at - _CLOCK_SKEW, start) if notice.kind is NoticeKind.CLEARED else now + LASTS
    else:
        severity = "warning" if notice.is_warning else "info"
        labels |= {"alertname": "GpuReclaim", "severity": severity, "id": notice.id, "kind": notice.kind.value}
        start, end = notice.at, now + _ONE_OFF_LASTS
    annotations = {name: str(fields[name]) for name in _ANNOTATIONS if fields[name] is not None}
    return {
        "labels": {name: value for name, value in labels.items() if value},
        "annotations": {"summary": summary(usage, notice, cluster) + undo_text(notice), **annotations},
        "startsAt": rfc3339(start),
        "endsAt": rfc3339(end),
    }


class Alertmanager(NoticeDestination):
    def __init__(
        self,
        name: str,
        url: SecretUrl,
        cluster: str,
        again_after: float,
        shortest_alert: float,
        clock: Callable[[], float] = time.time,
    ) -> None:
        super().__init__(name, f"alertmanager-{url.mark}")
        self._url, self._cluster, self._clock = url, cluster, clock
        self._again_after, self._shortest_alert = again_after, shortest_alert
        self._sent_all_at = 0.0
        self._held_until: dict[tuple[UsageKey, str], float] = {}

    def is_ready_for(self, usage: Usage, notice: Notice) -> bool:
        return not notice.finding or self._held_until.get((usage.key, notice.finding.id), 0) <= self._clock()

    def send(self, usage: Usage, notice: Notice) -> None:
        now, finding = self._clock(), notice.finding
        self._url.post([alert_of(usage, notice, self._cluster, now)])
        if finding and notice.kind is NoticeKind.OPENED:
            ends = (each.finding for each in usage.status.notices if each.cleared_by and each.at >= notice.at)
            if any(each and each.id == finding.id for each in ends):
                # It cleared while Alertmanager was away. Nobody hears of an alert that resolves at once.
                self._held_until[usage.key, finding.id] = now + self._shortest_alert

    def _open_alerts(self, book: Book, now: float) -> Iterator[Json]:
        """Not of a finding that has a notice on its way, which this would overtake."""
        for usage in book.usages():
            waiting = {each.finding.id for each in usage.status.notices if each.finding and self._lacks(each)}
            for finding in usage.status.findings:
                if finding.told_as and finding.id not in waiting:
                    notice = Notice(id="", kind=NoticeKind.OPENED, at=now, text=opened_text(finding), finding=finding)
                    yield alert_of(usage, notice, self._cluster, now)

    def _lacks(self, notice: Notice) -> bool:
        return self.mark not in notice.taken_by

    def keep_up(self, book: Book) -> None:
        if abs((now := self._clock()) - self._sent_all_at) < self._again_after:
            return
        self._sent_all_at = now
        self._held_until = {key: until for key, until in self._held_until.items() if until > now}
        alerts = self._open_alerts(book, now)
        while batch := list(islice(alerts, _BATCH)):
            self._url.post(batch)
