"""The `gpuledger.io/` annotations of a pod: writing them, and how far to trust them later."""

import json

from gpuledger.workloads import yunikorn
from gpuledger.workloads.conventions import BUILT_IN, Conventions
from gpuledger.workloads.frameworks import PLACEHOLDER
from gpuledger.workloads.identity import Identity, identify
from gpuledger.workloads.kinds import NO_LOOKUP, POD, Lookup
from gpuledger.workloads.objects import Json, Meta, mapping
from gpuledger.workloads.owners import is_no_job
from gpuledger.workloads.recorded import COUNT_KEY as COUNT_KEY
from gpuledger.workloads.recorded import DEMAND_KEYS as DEMAND_KEYS
from gpuledger.workloads.recorded import IDENTITY_KEYS as IDENTITY_KEYS
from gpuledger.workloads.recorded import JOB_KEY as JOB_KEY
from gpuledger.workloads.recorded import POD_KEYS as POD_KEYS
from gpuledger.workloads.recorded import PREFIX as PREFIX
from gpuledger.workloads.recorded import REQUESTS_KEY as REQUESTS_KEY
from gpuledger.workloads.recorded import recorded_identity as recorded_identity
from gpuledger.workloads.recorded import recorded_requests as recorded_requests
from gpuledger.workloads.requests import ContainerRequest, Demand, PodRequest, Stage
from gpuledger.workloads.users import is_a_user

_DEMAND_FIELDS = ("count", "sharing", "migProfile", "replicas", "share")


def format_number(value: float) -> str:
    return f"{value:.4f}".rstrip("0").rstrip(".")


def demand_json(demand: Demand) -> Json:
    values = (*demand[:4], demand.share and round(demand.share, 4))
    return {name: value for name, value in zip(_DEMAND_FIELDS, values, strict=True) if value not in (None, "")}


def _container_json(container: ContainerRequest) -> Json:
    entry = demand_json(container.demand)
    if container.resources:
        entry["resources"] = dict(sorted(container.resources.items()))
    if container.claims:
        entry["claims"] = container.claims
    if named := sorted({ask.claim.source for ask in container.asks if ask.claim and not ask.claim.from_template}):
        entry["claimNames"] = named
    if container.unread:
        entry["unread"] = container.unread
    if container.stage is Stage.INIT:
        entry["init"] = True
    return entry


def identity_annotations(identity: Identity) -> dict[str, str]:
    return {key: value for key, value in zip(IDENTITY_KEYS, identity, strict=True) if value}


def request_annotations(request: PodRequest) -> dict[str, str]:
    annotations = {}
    for key, value in zip(DEMAND_KEYS, request.demand, strict=True):
        if value is not None and value != "":
            annotations[key] = format_number(value) if isinstance(value, float) else str(value)
    if request.containers:
        by_container = {container.name: _container_json(container) for container in request.containers}
        annotations[REQUESTS_KEY] = json.dumps(by_container, separators=(",", ":"))
    return annotations


def with_its_owner(identity: Identity, pod: Meta, lookup: Lookup, conventions: Conventions) -> Identity:
    """A placeholder belongs to the job, user and team of the pod that owns it."""
    if not identity.is_placeholder or identity.kind or not pod.owning_pod.name:
        return identity
    found = lookup.find(POD, pod.namespace, pod.owning_pod.name, pod.owning_pod.uid)
    if found is None or yunikorn.is_placeholder(owner := Meta.of(found, pod.namespace)):
        return identity
    return identity.standing_for(stored_identity(owner, mapping(found, "spec"), conventions, lookup))


def _still_stands(recorded: Identity, pod: Meta) -> Identity:
    """Without what an earlier release took for a job or a person, and is none."""
    if recorded.kind == pod.owner.kind and is_no_job(pod.owner, BUILT_IN):
        recorded = recorded._replace(job="", kind="")
    return recorded if not recorded.user or is_a_user(recorded.user, pod) else recorded._replace(user="")


def stored_identity(pod: Meta, spec: Json, conventions: Conventions, lookup: Lookup = NO_LOOKUP) -> Identity:
    """A stored pod's identity: what the webhook found, and the pod's own word for whatever it left out."""
    derived = identify(pod, spec, lookup, conventions)
    recorded = _still_stands(recorded_identity(pod.annotations), pod)
    merged = Identity(*[found or own for found, own in zip(recorded, derived, strict=True)])
    # A webhook that ran after ours may have set the scheduler, and only YuniKorn's marks make a placeholder.
    role = derived.role if PLACEHOLDER in (derived.role, merged.role) else merged.role
    return with_its_owner(merged._replace(scheduler=derived.scheduler, role=role), pod, lookup, conventions)
