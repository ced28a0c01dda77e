"""The `gpuledger.io/` annotations of a pod: writing them, and reading them back."""

import json
from collections.abc import Mapping

from gpuledger.workloads.conventions import Conventions
from gpuledger.workloads.frameworks import PLACEHOLDER
from gpuledger.workloads.identity import MAX_VALUE_LENGTH, Identity, identify
from gpuledger.workloads.kinds import NO_LOOKUP, Lookup
from gpuledger.workloads.objects import Json, Meta, mapping
from gpuledger.workloads.requests import ContainerRequest, Demand, PodRequest, Stage

PREFIX = "gpuledger.io/"
IDENTITY_KEYS = tuple(
    PREFIX + key for key in ("job", "job-kind", "role", "index", "scheduler", "queue", "app-id", "gang", "user", "team")
)
DEMAND_KEYS = tuple(
    PREFIX + key for key in ("gpu-count", "gpu-sharing", "gpu-mig-profile", "gpu-replicas", "gpu-share")
)
REQUESTS_KEY = PREFIX + "gpu-requests"
# Most useful first: a pod near the size limit keeps as many as fit.
POD_KEYS = (*IDENTITY_KEYS, *DEMAND_KEYS, REQUESTS_KEY)
JOB_KEY, COUNT_KEY = IDENTITY_KEYS[0], DEMAND_KEYS[0]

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


def recorded_identity(annotations: Mapping[str, str]) -> Identity:
    return Identity(*[annotations.get(key, "")[:MAX_VALUE_LENGTH] for key in IDENTITY_KEYS])


def recorded_requests(annotations: Mapping[str, str]) -> dict[str, Json]:
    try:
        decoded = mapping(json.loads(annotations.get(REQUESTS_KEY) or "{}"))
    except (ValueError, RecursionError):
        return {}
    return {name: entry for name, entry in decoded.items() if isinstance(entry, dict)}


def stored_identity(pod: Meta, spec: Json, conventions: Conventions, lookup: Lookup = NO_LOOKUP) -> Identity:
    """A stored pod's identity: what the webhook found, and the pod's own word for whatever it left out."""
    derived, recorded = identify(pod, spec, lookup, conventions), recorded_identity(pod.annotations)
    merged = Identity(*[found or own for found, own in zip(recorded, derived, strict=True)])
    # A webhook that ran after ours may have set the scheduler, and only YuniKorn's marks make a placeholder.
    role = derived.role if PLACEHOLDER in (derived.role, merged.role) else merged.role
    return merged._replace(scheduler=derived.scheduler, role=role)
