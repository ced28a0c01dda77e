"""Putting a job's next state in the book, together with what its owner is told of it."""

import logging

from prometheus_client import CollectorRegistry, Counter

from gpuledger.controller.book import Book, Urgency
from gpuledger.controller.counting.marks import mark_key
from gpuledger.controller.reclaiming.messages import Message
from gpuledger.controller.reclaiming.state import Reclaim
from gpuledger.controller.reclaiming.vetoes import Veto
from gpuledger.controller.telling.notices import announce
from gpuledger.controller.telling.state import NoticeKind
from gpuledger.controller.usage import Usage, UsageKey

log = logging.getLogger(__name__)

_NO_STATE = Reclaim()
_MOST_SAID = 8
_COUNTERS = {
    NoticeKind.RECLAIM_DRY_RUN: ("dry_runs", "Jobs of which a dry run has said that it would stop them."),
    NoticeKind.RECLAIM_WARNING: ("warnings", "Warnings that a job will be stopped."),
    NoticeKind.RECLAIM_CANCELLED: ("withdrawals", "Warnings that were withdrawn."),
    NoticeKind.RECLAIM_SKIPPED: ("reports", "Reports of what is not stopped, or could not be."),
    NoticeKind.RECLAIMED: ("actions", "Jobs that were stopped."),
}


def state_of(usage: Usage) -> Reclaim:
    return usage.status.reclaim or _NO_STATE


def has_said(state: Reclaim, subject: str) -> bool:
    return mark_key(subject) in state.said


def having_said(state: Reclaim, subject: str) -> Reclaim:
    return state.but(said=(*state.said, mark_key(subject))[-_MOST_SAID:])


def unsaid(state: Reclaim, subject: str) -> Reclaim:
    return state.but(said=tuple(each for each in state.said if each != mark_key(subject))) if state.said else state


def _urgency(before: Reclaim, after: Reclaim) -> Urgency:
    """A controller that starts from an older copy finds work in the counters, but not what else has held the clock."""
    if after.stage is not before.stage:
        return Urgency.NOW
    is_only_the_clock = after.veto in (None, Veto.WORKING) and (after.warning, after.halt) == (
        before.warning,
        before.halt,
    )
    return Urgency.FIGURES if is_only_the_clock else Urgency.CHANGED


class ReclaimRecord:
    """Only the round's thread changes `status.reclaim`, so a state that it has read is still the current one."""

    def __init__(self, book: Book, registry: CollectorRegistry) -> None:
        def counter(name: str, help: str, *labels: str) -> Counter:
            return Counter(f"gpuledger_controller_reclaim_{name}", help, labels, registry=registry)

        self.book = book
        self._told = {kind: counter(*declared) for kind, declared in _COUNTERS.items()}
        vetoes = counter("vetoes", "One for each job in each round in which `reason` held it back.", "reason")
        self._vetoes = {veto: vetoes.labels(veto) for veto in Veto}

    def state(self, key: UsageKey) -> Reclaim:
        return state_of(usage) if (usage := self.book.get(key)) else _NO_STATE

    def count(self, veto: Veto) -> None:
        self._vetoes[veto].inc()

    def put(self, key: UsageKey, state: Reclaim, now: float, message: Message | None = None) -> None:
        def change(usage: Usage) -> Usage:
            usage = usage.with_status(reclaim=None if state == _NO_STATE else state)
            if message is None:
                return usage
            kind, reason, text, is_warning, undo = message
            return announce(usage, kind, text, now, event_reason=reason, is_warning=is_warning, undo=undo)

        before = self.state(key)
        if message is None and (state is before or state == before):
            return
        usage = self.book.update(key, change, Urgency.NOW if message else _urgency(before, state))
        if usage and message:
            self._told[message.kind].inc()
            undo = f" To undo: {message.undo}" if message.undo else ""
            log.info("%s %s/%s: %s%s", usage.job.kind, usage.namespace, usage.job.name, message.text, undo)

    def say_once(self, key: UsageKey, subject: str, now: float, message: Message) -> None:
        if not has_said(state := self.state(key), subject):
            self.put(key, having_said(state, subject), now, message)
