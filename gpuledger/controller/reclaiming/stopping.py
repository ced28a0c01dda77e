"""Stopping one job, so that it is done and said once, wherever the controller is killed."""

from collections.abc import Callable
from typing import NamedTuple

from gpuledger.cluster.errors import ApiError
from gpuledger.controller.look import Look
from gpuledger.controller.reclaiming import messages
from gpuledger.controller.reclaiming.exempt import protected_until
from gpuledger.controller.reclaiming.patches import Stoppable, way_to_stop
from gpuledger.controller.reclaiming.policy import ReclaimPolicy
from gpuledger.controller.reclaiming.record import ReclaimRecord, state_of
from gpuledger.controller.reclaiming.state import ReclaimStage, StoppedObject
from gpuledger.controller.reclaiming.targets import ObjectReader, OwnerTree
from gpuledger.controller.reclaiming.vetoes import Veto
from gpuledger.controller.usage import UsageKey
from gpuledger.controller.writes import Writes
from gpuledger.views.jobs import JobRow
from gpuledger.workloads.kinds import NAMESPACE
from gpuledger.workloads.objects import Meta
from gpuledger.workloads.reclaim_wishes import asked_wait

OLDEST_LOOK = 45.0  # from the start of a round to a stop
REFUSALS = (400, 403, 405, 422)
_STORED_WITHIN = 5.0
_CHANGED = (404, 409)


class IdleJob(NamedTuple):
    key: UsageKey
    row: JobRow
    idle: float
    wait: float

    @property
    def why(self) -> str:
        return messages.why_idle(self.idle, self.wait)


def read_again(reader: ObjectReader, namespace: str, stop: StoppedObject) -> Stoppable | None:
    """By its name, so it may be a namesake."""
    way = way_to_stop(stop.kind)
    found = way and reader.find(way[0], namespace, stop.name)
    return Stoppable(*way, found) if way and found else None


class Stopper:
    def __init__(
        self,
        record: ReclaimRecord,
        writes: Writes,
        reader: ObjectReader,
        policy: ReclaimPolicy,
        clock: Callable[[], float],
    ) -> None:
        self._record, self._writes, self._reader, self._policy, self._clock = record, writes, reader, policy, clock

    def _give_up(self, key: UsageKey, now: float) -> None:
        self._record.put(key, self._record.state(key).but(stage=ReclaimStage.WARNED, stop=None), now)

    def _done(self, key: UsageKey, stop: StoppedObject, now: float) -> None:
        state = self._record.state(key).but(stage=ReclaimStage.STOPPED, acted_at=stop.at, warning=None, clock=None)
        self._record.put(key, state, now, messages.reclaimed(stop))

    def _confirmed(self, job: IdleJob, look: Look, stop: StoppedObject) -> Stoppable | Veto:
        """All that can be read again, is."""
        namespace, idle_since = job.row.namespace, look.moment - job.wait
        annotations = Meta.of(self._reader.find(NAMESPACE, "", namespace) or {}).annotations
        if asked_wait(annotations) != job.wait or protected_until([annotations]) > idle_since:
            return Veto.CHANGED
        target = OwnerTree(self._reader, look, namespace, self._policy.conventions).target_of(job.row, idle_since)
        is_same = isinstance(target, Stoppable) and (target.uid, target.generation) == (stop.uid, stop.generation)
        return target if isinstance(target, Stoppable) and is_same and target.undo == stop.undo else Veto.CHANGED

    def _patch(self, job: IdleJob, look: Look, stop: StoppedObject, target: Stoppable) -> Veto | None:
        client, now = self._writes.turn(), look.moment
        if not 0 <= self._clock() - now <= OLDEST_LOOK:
            return Veto.OLD_FIGURES
        try:
            stored = client.patch(target.api, target.namespace, target.name, target.patch(now), target.subresource)
        except ApiError as error:
            if error.status in _CHANGED:
                return Veto.CHANGED
            if error.status in REFUSALS:
                self._give_up(job.key, now)
                self._record.say_once(job.key, "refused", now, messages.refused(target, str(error)[:400]))
            raise  # with no clear answer it may have been applied, and `recover` finds out
        if target._replace(obj=stored).is_stopped:
            self._done(job.key, stop, now)
        else:
            state = self._record.state(job.key).but(stage=ReclaimStage.LEFT_ALONE, warning=None, clock=None, stop=None)
            self._record.put(job.key, state, now, messages.pruned(target))
        return None

    def stop(self, job: IdleJob, look: Look, target: Stoppable) -> Veto | None:
        """Raises ApiError."""
        stop = StoppedObject(
            kind=target.api.name,
            name=target.name,
            uid=target.uid,
            generation=target.generation,
            at=look.moment,
            reason=messages.reason_to_stop(job.why, target),
            undo=target.undo,
        )
        record = self._record
        record.put(job.key, record.state(job.key).but(stage=ReclaimStage.STOPPING, stop=stop), look.moment)
        if not record.book.wait_until_stored(job.key, lambda usage: state_of(usage).stop == stop, _STORED_WITHIN):
            veto: Veto | None = Veto.API_SERVER
        elif isinstance(current := self._confirmed(job, look, stop), Veto):
            veto = current
        else:
            veto = self._patch(job, look, stop, current)
        if veto:
            self._give_up(job.key, look.moment)
        return veto

    def recover(self, key: UsageKey, stop: StoppedObject, now: float) -> None:
        """For a stop that is on record, and of which the outcome is not. It never patches. Raises ApiError."""
        found = read_again(self._reader, key[0], stop)
        # Two changes to its spec are ours, and that of whatever has resumed it since.
        if found and found.uid == stop.uid and (found.is_stopped or found.generation >= stop.generation + 2):
            self._done(key, stop, now)
        else:
            self._give_up(key, now)
