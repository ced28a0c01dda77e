"""What admission makes of a pod or a job object. Pure: it edits a copy, and never sees HTTP."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from gpuledger.workloads.annotations import POD_KEYS, identity_annotations, with_its_owner
from gpuledger.workloads.conventions import Conventions
from gpuledger.workloads.frameworks import in_distributed_job
from gpuledger.workloads.gangs import reservation
from gpuledger.workloads.identity import USER_ANNOTATION, Identity, identify, submitter
from gpuledger.workloads.jobs import pod_template
from gpuledger.workloads.kinds import NAMESPACE, NO_LOOKUP, Lookup, job_kind_name
from gpuledger.workloads.nodes import NO_NODES, NodePool
from gpuledger.workloads.objects import Json, Meta, mapping, text
from gpuledger.workloads.requests import PodRequest
from gpuledger.workloads.sidecar import LABEL as SIDECAR_LABEL
from webhook import sidecar
from webhook.pid_one import why_pid_one
from webhook.request_cache import asked_by
from webhook.review import Request
from webhook.sidecar import SidecarSettings
from webhook.sidecar_fit import Surroundings
from webhook.sidecar_gang import excess, fit

ANNOTATION_BYTES = 256 * 1024  # the API server's limit on all of an object's annotations
_POD_KEYS = frozenset(POD_KEYS)


class Cluster(Lookup, Protocol):
    def nodes(self) -> NodePool: ...

    def surroundings(self, namespace: str) -> Surroundings: ...


class NoCluster:
    """Look-ups are off."""

    find = NO_LOOKUP.find

    def nodes(self) -> NodePool:
        return NO_NODES

    def surroundings(self, namespace: str) -> Surroundings:
        return Surroundings()


@dataclass(frozen=True)
class Settings:
    conventions: Conventions = field(default_factory=Conventions)
    sidecar: SidecarSettings | None = None


class Mutation(NamedTuple):
    obj: Json
    warnings: list[str]
    injected: bool = False


def _size(annotations: Mapping[str, object]) -> int:
    return len("".join([*annotations, *map(str, annotations.values())]).encode())


def _annotated(obj: Json, ours: Mapping[str, str], owned: Collection[str]) -> Mutation:
    """Every key that is ours is set anew or removed, so a forged or stale value does not survive."""
    metadata = mapping(obj, "metadata")
    present = mapping(metadata, "annotations")
    annotations = {key: value for key, value in present.items() if key not in owned}
    warnings = []
    if _size({**annotations, **ours}) <= ANNOTATION_BYTES:
        annotations.update(ours)
    else:
        warnings.append("some annotations were left out: the object's own are near the limit of 256 KiB")
        room = ANNOTATION_BYTES - _size(annotations)
        for key, value in ours.items():
            if (size := _size({key: value})) <= room:
                annotations[key] = value
                room -= size
    if annotations == present:
        return Mutation(obj, warnings)
    return Mutation(obj | {"metadata": metadata | {"annotations": annotations}}, warnings)


def _wants_sidecar(pod: Meta, cluster: Cluster) -> bool:
    choice = pod.label(SIDECAR_LABEL) or text(
        cluster.find(NAMESPACE, "", pod.namespace), "metadata", "labels", SIDECAR_LABEL
    )
    return choice == "true"


def _with_sidecar(
    done: Mutation, pod: Meta, identity: Identity, request: PodRequest, cluster: Cluster, settings: Settings
) -> Mutation:
    spec, asked = mapping(done.obj, "spec"), pod.label(SIDECAR_LABEL) == "true"
    if settings.sidecar is None:
        done.warnings.extend(["no sidecar: this installation does not allow it (sidecar.enabled)"] if asked else [])
        return done
    if not _wants_sidecar(pod, cluster):
        return done
    reserved, surroundings = reservation(pod, spec, identity), cluster.surroundings(pod.namespace)
    if present := sidecar.injected(spec):
        # A later webhook may have put the pod in a gang since our first call.
        spec = sidecar.without(spec, present)
        if not reserved or not excess(spec, present, reserved, surroundings):
            return done
    if (needs_pid_one := why_pid_one(spec, identity)) and not asked:
        warning = f"no sidecar: {needs_pid_one}; the pod's own label {SIDECAR_LABEL}=true overrides this"
        return Mutation(done.obj, [*done.warnings, warning])
    container = sidecar.container(spec, request, settings.sidecar)
    if pod.annotation(sidecar.SCC_ANNOTATION):
        container = sidecar.within_scc(spec, container)
    fitted = fit(spec, container, reserved, surroundings)
    warnings = [*done.warnings, *filter(None, [fitted.warning])]
    if fitted.sidecar is None:
        return Mutation(done.obj | {"spec": spec}, warnings)
    if needs_pid_one:
        warnings.append(f"the pod may not start with the sidecar, which takes PID 1 from it: {needs_pid_one}")
    return Mutation(done.obj | {"spec": sidecar.inject(spec, fitted.sidecar)}, warnings, injected=True)


def _mutate_pod(review: Request, cluster: Cluster, settings: Settings) -> Mutation:
    pod, spec = Meta.of(review.obj, review.namespace), mapping(review.obj, "spec")
    if "kubernetes.io/config.mirror" in pod.annotations:
        return Mutation(review.obj, [])
    request, of_request, warnings = asked_by(pod, spec, cluster, cluster.nodes(), settings.conventions)
    if request is not None and not request.asks and not in_distributed_job(pod):
        return _annotated(review.obj, {}, _POD_KEYS)
    identity = identify(pod, spec, cluster, settings.conventions, review.username)
    identity = with_its_owner(identity, pod, cluster, settings.conventions)
    done = _annotated(review.obj, identity_annotations(identity) | of_request, _POD_KEYS)
    done.warnings.extend(warnings)
    if request is None or not request.containers or identity.is_placeholder:
        return done
    return _with_sidecar(done, pod, identity, request, cluster, settings)


def _may_have_annotated_pods(template: Json, conventions: Conventions) -> bool:
    request = asked_by(Meta.of(template), mapping(template, "spec"), NO_LOOKUP, NO_NODES, conventions).request
    return request is None or bool(request.asks)


def _mutate_job(review: Request, kind: str, settings: Settings) -> Mutation:
    """Only the object's own metadata: a change to its pod template would start a rollout, and GitOps would fight it."""
    user = submitter(review.username, Meta.of(review.obj, review.namespace))
    template = pod_template(kind, review.obj)
    wanted = user and (template is None or _may_have_annotated_pods(template, settings.conventions))
    return _annotated(review.obj, {USER_ANNOTATION: user} if wanted else {}, (USER_ANNOTATION,))


def mutate(review: Request, cluster: Cluster, settings: Settings) -> Mutation:
    if review.is_create and review.obj:
        if (review.group, review.kind) == ("", "Pod"):
            return _mutate_pod(review, cluster, settings)
        if kind := job_kind_name(review.group, review.kind):
            return _mutate_job(review, kind, settings)
    return Mutation(review.obj, [])
