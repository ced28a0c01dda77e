"""The object to stop for an idle job. Pure.

It is found by owner references and UIDs. A job's name will not do, since a label or an annotation can give any.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import NamedTuple, Protocol

from gpuledger.controller.look import Look
from gpuledger.controller.reclaiming.exempt import protected_until
from gpuledger.controller.reclaiming.patches import Stoppable, way_to_stop
from gpuledger.controller.reclaiming.vetoes import Veto
from gpuledger.views.jobs import JobRow
from gpuledger.workloads.conventions import Conventions
from gpuledger.workloads.frameworks import DECLARED_KINDS, core, job_kind_name
from gpuledger.workloads.lookup import Kind
from gpuledger.workloads.objects import Json, Meta, Owner, field, text
from gpuledger.workloads.owners import is_no_job

_PARTS = {
    (api.group, api.name): api
    for api in (core.REPLICA_SET, *(kind.api for kind in DECLARED_KINDS.values() if kind.api and kind.can_be_part))
}
_MOST_OWNERS = 12  # the references may go round in a circle
_KUEUE = "kueue.x-k8s.io/"
_CLOCKS_APART = 5.0


class ListedPod(NamedTuple):
    meta: Meta
    created: float


class ObjectReader(Protocol):
    """Straight from the API server."""

    def find(self, kind: Kind, namespace: str, name: str) -> Json | None: ...
    def owners(self, kind: Kind, namespace: str) -> Mapping[str, Owner]: ...
    def unfinished_pods(self, namespace: str) -> list[ListedPod]: ...


class Obstacle(NamedTuple):
    """Why a job is only reported."""

    why: str


class OwnerTree:
    """Who owns what in one namespace. Each list is read once, when it is first needed."""

    def __init__(self, reader: ObjectReader, look: Look, namespace: str, conventions: Conventions) -> None:
        self._reader, self._look, self._namespace, self._conventions = reader, look, namespace, conventions
        self._parts: dict[Kind, Mapping[str, Owner]] = {}

    def _owner_of_part(self, part: Owner) -> Owner | None:
        if (kind := _PARTS.get(part[:2])) is None:
            return None
        if kind not in self._parts:
            self._parts[kind] = self._reader.owners(kind, self._namespace)
        return self._parts[kind].get(part.uid)

    def _is_in_charge(self, owner: Owner) -> bool:
        return bool(owner.kind) and not is_no_job(owner, self._conventions)

    def _top(self, pod: Meta) -> Owner:
        top = pod.owner if self._is_in_charge(pod.owner) else Owner()
        for _ in range(_MOST_OWNERS):
            if (above := self._owner_of_part(top)) is None or not self._is_in_charge(above):
                break
            top = above
        return top

    @cached_property
    def _pods_under(self) -> Mapping[str, list[ListedPod]]:
        """By UID. Also through pods and other jobs: what a pod owns is deleted with it."""
        pods, under = self._reader.unfinished_pods(self._namespace), defaultdict(list)
        jobs = (each.job.meta for each in self._look.seen.inventory.jobs)
        metas = (*(meta for meta in jobs if meta.namespace == self._namespace), *(pod.meta for pod in pods))
        owners = {meta.uid: meta.owner if meta.owner.kind else meta.owning_pod for meta in metas}
        for pod in pods:
            owner = owners[pod.meta.uid]
            for _ in range(_MOST_OWNERS):
                if not owner.uid:
                    break
                under[owner.uid].append(pod)
                part_of = self._owner_of_part(owner)
                owner = part_of if part_of and part_of.uid else owners.get(owner.uid, Owner())
        return under

    @cached_property
    def _on_cards(self) -> set[str]:
        asking = {pod.meta.uid for pod in self._look.seen.inventory.pods if pod.devices != 0}
        return asking | {use["pod_uid"] for use in self._look.snapshot.uses or ()}

    def _obstacles(self, target: Stoppable, row: JobRow) -> Iterator[str]:
        meta = Meta.of(target.obj)
        if self._is_in_charge(meta.owner):
            yield f"it is a part of {meta.owner.kind} {meta.owner.name}, which has no way to be stopped and resumed"
        keys = (key for each in (meta, *(pod.meta for pod in row.pods)) for key in (*each.labels, *each.annotations))
        if any(each.startswith(_KUEUE) for each in (text(target.obj, "spec", "managedBy"), *keys)):
            yield "Kueue manages it, and would resume it"
        if target.stop.obstacle and (why := target.stop.obstacle(target.obj)):
            yield why

    def _checked(self, target: Stoppable, row: JobRow, idle_since: float) -> Stoppable | Obstacle | Veto:
        if why := next(self._obstacles(target, row), ""):
            return Obstacle(why)
        pods, judged = self._pods_under.get(target.uid, []), {pod.meta.uid for pod in row.pods if not pod.is_finished}
        others = [pod for pod in pods if pod.meta.uid not in judged]
        if any(pod.meta.uid in self._on_cards for pod in others):
            return Obstacle(f"{target.title} also has GPU pods that are not of this job")
        has_new_pods = any(pod.created > self._look.moment - _CLOCKS_APART for pod in others)
        if has_new_pods or not judged <= {pod.meta.uid for pod in pods}:
            return Veto.CHANGED
        places = (Meta.of(target.obj).annotations, *(pod.meta.annotations for pod in pods))
        return Veto.EXEMPT if protected_until(places) > idle_since else target

    def target_of(self, row: JobRow, idle_since: float) -> Stoppable | Obstacle | Veto:
        """Every unfinished pod of `row` has been judged idle. A Veto may be gone in the next round."""
        top, *others = {self._top(pod.meta) for pod in row.pods if not pod.is_finished}
        if others:
            return Obstacle("its pods do not belong to one object")
        if not top.kind:
            return Obstacle("a pod with no owner can only be deleted")
        if (way := way_to_stop(job_kind_name(top.group, top.kind))) is None:
            return Obstacle(f"gpuledger knows no way to stop and resume a {top.kind}")
        target = Stoppable(*way, self._reader.find(way[0], self._namespace, top.name) or {})
        if not top.uid or target.uid != top.uid or target.is_stopped:
            return Veto.CHANGED
        return (
            Veto.CHANGED
            if field(target.obj, "metadata", "deletionTimestamp")
            else self._checked(target, row, idle_since)
        )
