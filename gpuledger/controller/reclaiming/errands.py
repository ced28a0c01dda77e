"""The part of a round that asks the API server: stopping the jobs that are due, and warning the next ones."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from gpuledger.cluster.errors import ApiError
from gpuledger.controller.look import Look
from gpuledger.controller.reclaiming import messages
from gpuledger.controller.reclaiming.aftermath import live_pods, with_pods_again
from gpuledger.controller.reclaiming.patches import Stoppable
from gpuledger.controller.reclaiming.policy import ReclaimPolicy
from gpuledger.controller.reclaiming.record import ReclaimRecord, state_of
from gpuledger.controller.reclaiming.state import ReclaimStage, StopWarning
from gpuledger.controller.reclaiming.stopping import REFUSALS, IdleJob, Stopper, read_again
from gpuledger.controller.reclaiming.targets import ObjectReader, Obstacle, OwnerTree
from gpuledger.controller.reclaiming.vetoes import Veto
from gpuledger.controller.reclaiming.watching import unwarned
from gpuledger.controller.usage import UsageKey
from gpuledger.controller.writes import Writes
from gpuledger.units import HOUR

log = logging.getLogger(__name__)

DRY_RUN = "dry-run"  # as a subject that is said once
_BUDGET = 3.0  # seconds of a round, after which no errand is begun
_MOST_WARNINGS = 50  # in a round
_ASKS_AGAIN_AFTER = 900.0  # about a job that cannot be stopped


class Errands:
    def __init__(
        self,
        record: ReclaimRecord,
        writes: Writes,
        reader: ObjectReader,
        policy: ReclaimPolicy,
        clock: Callable[[], float],
    ) -> None:
        self._record, self._reader, self._policy, self._clock = record, reader, policy, clock
        self._stopper = Stopper(record, writes, reader, policy, clock)
        self._put_off: dict[UsageKey, float] = {}  # until when
        self._trees: dict[str, OwnerTree] = {}
        self._deadline, self._last_error = 0.0, ""

    @contextmanager
    def _asking(self, key: UsageKey, now: float) -> Iterator[None]:
        try:
            yield
        except ApiError as error:
            self._record.count(Veto.API_SERVER)
            if str(error) != self._last_error:
                log.warning("cannot go on with reclaiming for GPUUsage %s/%s: %s", *key, error)
            self._last_error = str(error)
            if error.status in REFUSALS:
                self._put_off[key] = now + _ASKS_AGAIN_AFTER
            else:
                self._deadline = 0.0

    def _may_ask(self, key: UsageKey, now: float) -> bool:
        return self._clock() <= self._deadline and now >= self._put_off.get(key, 0.0)

    def _follow(self, key: UsageKey, look: Look) -> None:
        state, now = self._record.state(key), look.moment
        if state.stop and state.stage is ReclaimStage.STOPPING:
            self._stopper.recover(key, state.stop, now)
        elif state.stop:
            found, pods = read_again(self._reader, key[0], state.stop), live_pods(look.jobs[key].row)
            if found:  # else its pods are about to go too
                state, message = with_pods_again(state, state.stop, pods, found.is_stopped, now)
                self._record.put(key, state, now, message)

    def _target(self, job: IdleJob, look: Look) -> Stoppable | None:
        namespace, now = job.row.namespace, look.moment
        if namespace not in self._trees:
            self._trees[namespace] = OwnerTree(self._reader, look, namespace, self._policy.conventions)
        found = self._trees[namespace].target_of(job.row, now - job.wait)
        if isinstance(found, Stoppable):
            return found
        state = self._record.state(job.key)
        self._put_off[job.key] = now + _ASKS_AGAIN_AFTER * isinstance(found, Obstacle)
        if isinstance(found, Obstacle):
            if state.warning:
                self._record.put(job.key, unwarned(state), now, messages.withdrawn(found.why))
            self._record.say_once(job.key, found.why, now, messages.only_reported(job.why, found.why))
        else:
            self._record.count(found)
            if found is Veto.EXEMPT:  # on an object or a pod that the audit does not keep
                message = messages.withdrawn(messages.why_withdrawn(found)) if state.warning else None
                self._record.put(job.key, unwarned(state).but(clock=None), now, message)
        return None

    def _room(self, now: float) -> int:
        """A stop whose outcome is not known yet counts."""
        states = map(state_of, self._record.book.usages())
        spent = sum(each.stage is ReclaimStage.STOPPING or now - (each.acted_at or 0) < HOUR for each in states)
        return self._policy.per_hour - spent

    def _stop(self, due: Sequence[IdleJob], look: Look) -> None:
        room = self._room(look.moment) if due else 0
        for job in sorted(due, key=lambda job: -job.idle):
            if room <= 0:
                self._record.count(Veto.CAP)
            elif self._may_ask(job.key, look.moment):
                with self._asking(job.key, look.moment):
                    if (target := self._target(job, look)) and (veto := self._stopper.stop(job, look, target)):
                        self._record.count(veto)
                room -= self._record.state(job.key).stage in (ReclaimStage.STOPPING, ReclaimStage.STOPPED)

    def _warn(self, job: IdleJob, look: Look) -> None:
        if (target := self._target(job, look)) is None:
            return
        now, grace = look.moment, self._policy.grace
        if self._policy.is_on:
            warning = StopWarning(at=now, stop_at=now + grace)
            state = self._record.state(job.key).but(stage=ReclaimStage.WARNED, warning=warning)
            self._record.put(job.key, state, now, messages.warning(job.why, target, warning.stop_at))
        else:
            self._record.say_once(job.key, DRY_RUN, now, messages.dry_run(job.why, target, grace))

    def run(self, look: Look, stopped: Sequence[UsageKey], due: Sequence[IdleJob], idle: Sequence[IdleJob]) -> None:
        """What does not fit in this round waits for the next."""
        now, self._deadline = look.moment, self._clock() + _BUDGET
        try:
            for key in stopped:
                if self._may_ask(key, now):
                    with self._asking(key, now):
                        self._follow(key, look)
            self._stop(due, look)
            waiting = (job for job in idle if self._may_ask(job.key, now))
            # Those that were put off go last, or they could take every round's turns.
            for job in sorted(waiting, key=lambda job: (self._put_off.get(job.key, 0), -job.idle))[:_MOST_WARNINGS]:
                if self._may_ask(job.key, now):
                    with self._asking(job.key, now):
                        self._warn(job, look)
        finally:
            self._trees = {}
            self._put_off = {key: until for key, until in self._put_off.items() if key in look.jobs}
