"""A pod as far as kube-state-metrics shows it, put before the identity code that the webhook uses. Pure."""

from typing import NamedTuple

from gpuledger.sources.dcgm.kube_state_series import KubeSeries, MangledKeys
from gpuledger.workloads import yunikorn
from gpuledger.workloads.annotations import stored_identity
from gpuledger.workloads.conventions import Conventions
from gpuledger.workloads.frameworks import DECLARED_KINDS, PLACEHOLDER
from gpuledger.workloads.identity import Identity
from gpuledger.workloads.lookup import KnownObjects
from gpuledger.workloads.objects import Json, Meta, Owner
from gpuledger.workloads.owners import NO_JOBS
from gpuledger.workloads.recorded import recorded_identity
from gpuledger.workloads.schedulers import KAI, KAI_QUEUE

# An owner's API group is not given. Kubernetes' own kinds are declared first, so a Job is taken for a batch Job.
_GROUPS = {kind: group for group, kinds in NO_JOBS.items() for kind in kinds}
_GROUPS |= {kind.api.name: kind.api.group for kind in reversed(DECLARED_KINDS.values()) if kind.api}
_SCHEDULER_MARKS = {
    yunikorn.QUEUE_KEY: yunikorn.SCHEDULER,
    yunikorn.APP_ID_KEY: yunikorn.SCHEDULER,
    KAI_QUEUE: KAI,
}


def owner_in(series: KubeSeries | None, prefix: str = "owner_") -> Owner:
    """The controller. As in the cluster itself, another owner does not make a job."""
    if series is None or series.label("owner_is_controller") == "false":
        return Owner()
    kind = series.label(prefix + "kind")
    return Owner(_GROUPS.get(kind, ""), kind, series.label(prefix + "name"))


class PodSketch(NamedTuple):
    namespace: str
    name: str
    uid: str
    owner: Owner
    above: Owner  # the owner's owner
    scheduler: str
    labels: KubeSeries | None
    annotations: KubeSeries | None
    made_for: Identity | None = None  # of the pod that owns it, and is not its controller


def _owner_objects(sketch: PodSketch) -> list[Json]:
    """The labels that lead from a ReplicaSet or a Job to the job above it are rarely exported. Its owner does too."""
    owner, above = sketch.owner, sketch.above
    reference = {"apiVersion": f"{above.group}/v1", "kind": above.kind, "name": above.name, "controller": True}
    metadata = {"name": owner.name, "ownerReferences": [reference]}
    return [{"apiVersion": f"{owner.group}/v1", "kind": owner.kind, "metadata": metadata}] if above.kind else []


def identity_of(sketch: PodSketch, conventions: Conventions) -> Identity:
    labels, annotations = MangledKeys(sketch.labels, "label_"), MangledKeys(sketch.annotations, "annotation_")
    pod = Meta(sketch.name, "", sketch.namespace, sketch.uid, labels, annotations, sketch.owner)
    scheduler = sketch.scheduler or recorded_identity(annotations).scheduler
    scheduler = scheduler or next((name for key, name in _SCHEDULER_MARKS.items() if pod.either(key)), "")
    found = stored_identity(pod, {"schedulerName": scheduler}, conventions, KnownObjects(_owner_objects(sketch)))
    # YuniKorn's mark on a placeholder is rarely exported, but its name and its owner give it away.
    if sketch.made_for and (found.is_placeholder or sketch.name.startswith("tg-")):
        found = found._replace(role=PLACEHOLDER).standing_for(sketch.made_for)
    # A scheduler's default queue is for a pod that names none, and this one may do so in a label that we cannot see.
    is_stated = found.queue in (*labels.values(), *annotations.values())
    return found._replace(scheduler=scheduler, queue=found.queue if is_stated else "")
