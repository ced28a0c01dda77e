"""Reclaiming's step in each round: where each job stands, and what is due."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from prometheus_client import CollectorRegistry

from gpuledger.controller.book import Book
from gpuledger.controller.look import JobLook, Look
from gpuledger.controller.reclaiming import aftermath, messages
from gpuledger.controller.reclaiming.clock import idle_times
from gpuledger.controller.reclaiming.errands import DRY_RUN, Errands
from gpuledger.controller.reclaiming.permission import Permission
from gpuledger.controller.reclaiming.policy import ReclaimPolicy
from gpuledger.controller.reclaiming.pulse import Pulse
from gpuledger.controller.reclaiming.reading import DirectReader
from gpuledger.controller.reclaiming.record import ReclaimRecord, has_said, state_of, unsaid
from gpuledger.controller.reclaiming.state import Reclaim, ReclaimStage
from gpuledger.controller.reclaiming.stopping import IdleJob
from gpuledger.controller.reclaiming.vetoes import IdleJudge, Veto, has_worked_within
from gpuledger.controller.reclaiming.watching import unwarned, watched, with_delivery
from gpuledger.controller.usage import Usage, UsageKey
from gpuledger.controller.writes import Writes


@dataclass
class _Agenda:
    look: Look
    judge: IdleJudge
    stopped: list[UsageKey] = field(default_factory=list)  # of which the outcome is to be read
    due: list[IdleJob] = field(default_factory=list)
    idle: list[IdleJob] = field(default_factory=list)  # for long enough to be warned


class Reclaimer:
    def __init__(
        self,
        book: Book,
        writes: Writes,
        registry: CollectorRegistry,
        policy: ReclaimPolicy,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._book, self._policy, self._pulse = book, policy, Pulse()
        self._record = ReclaimRecord(book, registry)
        self._permission = Permission(self._record, registry, policy.home, writes.is_leading)
        self._errands = Errands(self._record, writes, DirectReader(writes.reader), policy, clock)

    def _inherit(self, usages: Sequence[Usage], now: float) -> None:
        stopped = defaultdict(list)
        for usage in filter(aftermath.was_ever_stopped, usages):
            stopped[usage.job_key].append(usage)
        for usage in usages if stopped else ():
            is_new = usage.status.reclaim is None and not usage.status.phase.is_over
            if is_new and (state := aftermath.inherited(stopped.get(usage.job_key, ()), now)):
                self._record.put(usage.key, state, now)

    def _withdraw(self, key: UsageKey, state: Reclaim, now: float, why: str) -> None:
        """With no reason, nothing is said."""
        self._pulse.forget(key)
        self._record.put(key, unwarned(state), now, messages.withdrawn(why) if why else None)

    def _await_the_stop(self, usage: Usage, state: Reclaim, job: IdleJob, agenda: _Agenda) -> None:
        now = agenda.look.moment
        if not (warning := state.warning and with_delivery(state.warning, usage, now, self._policy.grace)):
            self._withdraw(job.key, state, now, "")
            return
        self._record.put(job.key, state.but(warning=warning), now)
        is_current = self._pulse.keeps_up(job.key, idle_times(agenda.look.jobs[job.key].uses), now)
        if warning.delivered_at is None:
            self._record.count(Veto.UNDELIVERED)
        elif now >= max(warning.stop_at, warning.delivered_at + self._policy.grace):
            if is_current:
                agenda.due.append(job)
            else:
                self._record.count(Veto.OLD_FIGURES)

    def _watch(self, usage: Usage, state: Reclaim, job: JobLook, wait: float, agenda: _Agenda) -> None:
        assert job.row
        key, now, is_halted = usage.key, agenda.look.moment, self._permission.is_halted
        state, veto, idle, why = watched(state, usage, job, job.row, agenda.look, agenda.judge, wait)
        if (state.said or state.warning) and any(has_worked_within(use, wait) for use in job.uses):
            state, why = unsaid(state, DRY_RUN), messages.why_withdrawn(Veto.WORKING)
        if veto := veto or (Veto.HALTED if is_halted and idle >= wait else None):
            self._record.count(veto)
        why = why or messages.why_withdrawn(Veto.HALTED) * is_halted or messages.NOT_ON * (not self._policy.is_on)
        if state.warning and why:
            self._withdraw(key, state, now, why)
        elif state.warning and not veto:
            self._await_the_stop(usage, state, IdleJob(key, job.row, idle, wait), agenda)
        else:
            self._record.put(key, state, now)
            if not veto and idle >= wait and (self._policy.is_on or not has_said(state, DRY_RUN)):
                agenda.idle.append(IdleJob(key, job.row, idle, wait))

    def _review(self, usage: Usage, job: JobLook, wait: float | None, agenda: _Agenda) -> None:
        state, pods, now = state_of(usage), aftermath.live_pods(job.row), agenda.look.moment
        if state.stage is ReclaimStage.STOPPING or (state.stage is ReclaimStage.STOPPED and pods):
            agenda.stopped.append(usage.key)
        elif state.stage is ReclaimStage.RESUMED:
            if aftermath.has_worked_again(pods, job.uses, wait or 0):
                self._record.put(usage.key, state.but(stage=ReclaimStage.WATCHED, stop=None), now)
        elif state.stage in (ReclaimStage.STOPPED, ReclaimStage.LEFT_ALONE):
            self._pulse.forget(usage.key)
        elif wait and any(pod.devices != 0 for pod in pods):
            self._watch(usage, state, job, wait, agenda)
        elif state.clock or state.veto:
            why = messages.NOT_ASKED if state.warning and pods and not wait else ""
            self._withdraw(usage.key, state.but(clock=None, veto=None), now, why)

    def review(self, look: Look) -> None:
        self._inherit(self._book.usages(), look.moment)
        self._permission.review(look)
        agenda, waits = _Agenda(look, IdleJudge(look)), self._permission.waits
        for usage in self._book.usages():
            if usage.status.reclaim or usage.namespace in waits:
                self._review(usage, look.jobs[usage.key], waits.get(usage.namespace), agenda)
        self._errands.run(look, agenda.stopped, agenda.due, agenda.idle)
