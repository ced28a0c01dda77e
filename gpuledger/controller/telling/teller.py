"""The step that follows findings from round to round, and the threads that deliver its notices."""

import logging
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial

from gpuledger.controller.book import Book, Urgency
from gpuledger.controller.look import JobLook, Look
from gpuledger.controller.service import Controller
from gpuledger.controller.telling.alertmanager import ALERTS_PATH, Alertmanager
from gpuledger.controller.telling.courier import Courier, NoticeMetrics
from gpuledger.controller.telling.destinations import NoticeDestination, Webhook
from gpuledger.controller.telling.events import Events, involved_in
from gpuledger.controller.telling.lifecycle import JobReview, TellingPolicy
from gpuledger.controller.telling.notices import overdue, tidied
from gpuledger.controller.telling.posting import SecretUrl
from gpuledger.controller.telling.rechecking import Recheck
from gpuledger.controller.usage import Usage
from gpuledger.errors import GpuledgerError

log = logging.getLogger(__name__)

_ALERTS_AGAIN = 60.0  # as often as Prometheus sends its own


def _news(usage: Usage) -> object:
    """What is written before figures are."""
    return [(each.id, each.severity, each.told_as, each.absent_since) for each in usage.status.findings]


class Teller:
    def __init__(
        self,
        book: Book,
        rules: Collection[str],
        policy: TellingPolicy,
        events: Events,
        others: Sequence[NoticeDestination],
        may_send: Callable[[], bool],
        metrics: NoticeMetrics,
    ) -> None:
        self._book, self._rules, self._policy, self._events, self._metrics = book, rules, policy, events, metrics
        self._marks = [each.mark for each in (events, *others)]
        self.couriers = [Courier(each, self._marks, book, may_send, metrics) for each in (events, *others)]

    def _follow(self, before: Usage, job: JobLook, recheck: Recheck, now: float) -> None:
        def change(usage: Usage) -> Usage:
            return JobReview(usage, job, recheck, self._policy, now).result()

        after = self._book.update(before.key, change, Urgency.FIGURES)
        if after and _news(after) != _news(before):
            self._book.queue(before.key, Urgency.CHANGED)

    def _tidy(self, usage: Usage, now: float) -> None:
        dropped = overdue(usage, now)
        for each in dropped:
            self._metrics.dropped.inc()
            log.error("notice %s (%s) of GPUUsage %s/%s is dropped undelivered", each.id, each.kind, *usage.key)
        change = partial(tidied, marks=self._marks, dropped=[each.id for each in dropped])
        self._book.update(usage.key, change, Urgency.CHANGED)

    def review(self, look: Look) -> None:
        recheck, involved = Recheck(look, self._rules), {}
        for key, job in look.jobs.items():
            if (usage := self._book.get(key)) is None:
                continue
            if job.findings or usage.status.findings or usage.status.cleared:
                self._follow(usage, job, recheck, look.moment)
            status = (usage := self._book.get(key) or usage).status
            if status.notices:
                self._tidy(usage, look.moment)
            if status.notices or status.idle_since or status.reclaim:  # reclaiming may announce in this round
                involved[key] = involved_in(usage, job)
        self._events.involved = involved


def _urls(flag: str, given: Sequence[str] | None, path: str = "") -> Iterator[tuple[str, SecretUrl]]:
    marks = set()
    for number, each in enumerate(dict.fromkeys(given or ()), 1):
        try:
            url = SecretUrl(each, path)
        except ValueError as error:
            raise GpuledgerError(f"--{flag}: URL number {number} {error}") from None
        url.mark += f"-{number}" if url.mark in marks else ""
        marks.add(url.mark)
        yield f"{flag}-{number}", url


def destinations_of(
    notify: Sequence[str] | None, alertmanager: Sequence[str] | None, cluster: str, policy: TellingPolicy
) -> list[NoticeDestination]:
    pace = min(max(policy.clear_after, 5), _ALERTS_AGAIN), policy.clear_after
    return [
        *(Webhook(name, url, cluster) for name, url in _urls("notify", notify)),
        *(Alertmanager(name, url, cluster, *pace) for name, url in _urls("alertmanager", alertmanager, ALERTS_PATH)),
    ]


def start_telling(
    controller: Controller, rules: Collection[str], policy: TellingPolicy, destinations: Sequence[NoticeDestination]
) -> Teller:
    def may_send() -> bool:
        return controller.writes.is_leading() and not controller.stopping.is_set()

    events, metrics = Events(controller.writes), NoticeMetrics(controller.registry)
    teller = Teller(controller.book, rules, policy, events, destinations, may_send, metrics)
    for courier in teller.couriers:
        controller.in_background(courier.destination.name, courier.work)
    return teller
