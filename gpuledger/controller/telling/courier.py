"""Taking the stored notices to one destination: each at least once, and those of a job in order."""

import logging
import time
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import partial

from prometheus_client import CollectorRegistry, Counter, Gauge

from gpuledger.cluster.errors import ApiError
from gpuledger.cluster.retries import asked_pause
from gpuledger.controller.book import Book, Urgency
from gpuledger.controller.telling.destinations import NoticeDestination
from gpuledger.controller.telling.notices import taken
from gpuledger.controller.telling.state import Notice
from gpuledger.controller.usage import Usage
from gpuledger.controller.writes import NotLeadingError

log = logging.getLogger(__name__)

_LOOK_EVERY = 0.5
_MANY_JOBS = 1000  # each so many that wait slow a look down, and add to the pause after it
_FIRST_PAUSE, _LONGEST_PAUSE, _LONGEST_ASKED = 0.5, 15.0, 3600.0
_OF_THE_NOTICE = (400, 413, 422)
_OF_THE_MOMENT = (408, 425, 429)
_MOST_REFUSALS = 3
_STORING = 2.0  # seconds to wait for the record of a delivery


class NoticeMetrics:
    def __init__(self, registry: CollectorRegistry) -> None:
        name = "gpuledger_controller_notices"
        self.tries = Counter(
            name, "Tries to deliver, by `destination` and `outcome`.", ["destination", "outcome"], registry=registry
        )
        self.pending = Gauge(
            f"{name}_pending", "Notices that wait for `destination`.", ["destination"], registry=registry
        )
        self.dropped = Counter(f"{name}_dropped", "Notices that waited too long, or had no room.", registry=registry)


@dataclass
class _Trouble:
    """Of one notice."""

    failures: int = 0
    refusals: int = 0
    sent_before: int | None = None  # how many notices the destination had taken at its last failure


class Courier:
    def __init__(
        self,
        destination: NoticeDestination,
        marks: Collection[str],
        book: Book,
        may_send: Callable[[], bool],
        metrics: NoticeMetrics,
    ) -> None:
        """`marks` are those of all destinations."""
        self.destination, self._marks, self._book, self._may_send = destination, marks, book, may_send
        self._pending = metrics.pending.labels(destination.name)
        self._outcomes = {each: metrics.tries.labels(destination.name, each) for each in ("sent", "failed", "refused")}
        self._troubles: dict[str, _Trouble] = {}
        self._sent, self._failures, self._last_error = 0, 0, ""
        self._jobs_waiting = 0

    def _waiting(self, usage: Usage | None) -> list[Notice]:
        return [each for each in usage.status.notices if self.destination.mark not in each.taken_by] if usage else []

    def _queue(self) -> Iterator[tuple[Usage, Notice]]:
        """Each job's next notice, oldest first. One that has failed goes last, so that it holds up no other job."""
        waiting = [
            (usage, own) for usage in self._book.usages() if usage.status.notices and (own := self._waiting(usage))
        ]
        self._jobs_waiting = len(waiting)
        self._pending.set(sum(self.destination.wants(each) for _, own in waiting for each in own))
        self._troubles = {own[0].id: found for _, own in waiting if (found := self._troubles.get(own[0].id))}
        waiting.sort(key=lambda each: (self._troubles.get(each[1][0].id, _Trouble()).failures, each[1][0].at))
        for before, (notice, *_) in waiting:
            usage, stored = self._book.get(before.key), self._book.stored(before.key)
            is_due = all(any(each.id == notice.id for each in self._waiting(copy)) for copy in (usage, stored))
            if usage and is_due and self.destination.is_ready_for(usage, notice):
                yield usage, notice

    def _settle(self, usage: Usage, notice: Notice, *, is_given_up: bool = False) -> None:
        change = partial(taken, id_=notice.id, mark=self.destination.mark, marks=self._marks, is_given_up=is_given_up)
        if not self.destination.shows_repeats:
            self._book.update(usage.key, change, Urgency.CHANGED)
            return
        # On record before the next is sent, so that a crash can repeat only one.
        self._book.update(usage.key, change, Urgency.NOW)
        self._book.wait_until_stored(
            usage.key, lambda it: all(each.id != notice.id for each in self._waiting(it)), _STORING
        )

    def _is_refused_for_good(self, notice: Notice, error: ApiError) -> bool:
        """A 403 or a 404 is more often about the destination. It is about the notice if others get through."""
        trouble = self._troubles.setdefault(notice.id, _Trouble())
        others_got_through = trouble.sent_before is not None and self._sent > trouble.sent_before
        is_a_refusal = 400 <= error.status < 500 and error.status not in _OF_THE_MOMENT
        trouble.refusals += error.status in _OF_THE_NOTICE or (is_a_refusal and others_got_through)
        trouble.failures, trouble.sent_before = trouble.failures + 1, self._sent
        return trouble.refusals >= _MOST_REFUSALS

    def _deliver(self, usage: Usage, notice: Notice) -> None:
        try:
            if self.destination.wants(notice):
                self.destination.send(usage, notice)
                self._outcomes["sent"].inc()
                self._pending.dec()
                self._sent, self._failures, self._last_error = self._sent + 1, 0, ""
        except ApiError as error:
            if not self._is_refused_for_good(notice, error):
                raise
            self._outcomes["refused"].inc()
            what = f"notice {notice.id} ({notice.kind}) of GPUUsage {usage.namespace}/{usage.name}"
            log.error("%s will never get %s: %s", self.destination.name, what, error)
            self._settle(usage, notice, is_given_up=True)
        else:
            self._settle(usage, notice)

    def _pause_after(self, error: ApiError) -> float:
        self._outcomes["failed"].inc()
        if str(error) != self._last_error:
            log.warning("cannot deliver to %s, and will try again: %s", self.destination.name, error)
        self._last_error, self._failures = str(error), self._failures + 1
        pause = min(_FIRST_PAUSE * 2.0 ** min(self._failures - 1, 10), _LONGEST_PAUSE)
        return max(pause, min(asked_pause(error.retry_after) or 0, _LONGEST_ASKED))

    def go_round(self) -> float:
        """Returns the seconds until it should be called again."""
        if not self._may_send():
            self._pending.set(0)  # so that a sum over the replicas counts nothing twice
            return _LOOK_EVERY
        pause = _LOOK_EVERY
        try:
            self.destination.keep_up(self._book)
            for usage, notice in self._queue():
                if not self._may_send():
                    break
                self._deliver(usage, notice)
                pause = 0
        except NotLeadingError:
            return _LOOK_EVERY
        except ApiError as error:
            return self._pause_after(error)
        return pause + self._jobs_waiting // _MANY_JOBS * _LOOK_EVERY

    def work(self) -> None:
        time.sleep(self.go_round())
