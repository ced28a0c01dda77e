"""What the CLI keeps of a pod. Pure."""

from collections.abc import Hashable
from dataclasses import dataclass

from gpuledger.cluster.pod_status import shown_status
from gpuledger.cluster.waits import PodWait
from gpuledger.workloads.annotations import COUNT_KEY, stored_identity
from gpuledger.workloads.conventions import Conventions
from gpuledger.workloads.frameworks import in_distributed_job
from gpuledger.workloads.identity import Identity
from gpuledger.workloads.kai import reservations
from gpuledger.workloads.kinds import Lookup
from gpuledger.workloads.nodes import NO_NODES
from gpuledger.workloads.objects import (
    FINISHED_PHASES,
    LAST_APPLIED,
    Json,
    Meta,
    field,
    mapping,
    mappings,
    text,
    timestamp,
)
from gpuledger.workloads.quantity import parse_quantity
from gpuledger.workloads.requests import PodRequest, is_our_sidecar, staged_containers, stored_request
from gpuledger.workloads.shared_claims import devices_in_all

JobKey = tuple[str, str, str]  # namespace, kind, name


@dataclass(slots=True)
class PodView:
    meta: Meta
    identity: Identity
    request: PodRequest
    devices: int | None
    phase: str
    status: str  # as `kubectl get pods` shows it
    is_terminating: bool
    node: str
    node_ip: str
    ip: str
    priority_class: str
    created: float | None
    started: float | None
    finished: float | None
    sidecar_port: str
    running_since: float | None = None  # the start of its first container
    wait: PodWait | None = None
    failure: str = ""  # why it was failed from outside, as by an eviction

    @property
    def job(self) -> JobKey:
        return self.meta.namespace, self.identity.kind, self.identity.job

    @property
    def is_finished(self) -> bool:
        return self.phase in FINISHED_PHASES

    @property
    def is_allocated(self) -> bool:
        return bool(self.node) and not self.is_finished and not self.is_terminating

    @property
    def is_waiting(self) -> bool:
        return not self.node and not self.is_finished and not self.is_terminating


def _running_since(status: Json) -> float | None:
    containers = (*mappings(status, "initContainerStatuses"), *mappings(status, "containerStatuses"))
    starts = (timestamp(each, "state", state, "startedAt") for each in containers for state in mapping(each, "state"))
    return min(filter(None, starts), default=None)


def _sidecar_port(spec: Json) -> str:
    for container, stage in staged_containers(spec):
        if is_our_sidecar(container, stage):
            listen = {each.get("name"): text(each, "value") for each in mappings(container, "env")}
            port = listen.get("GPULEDGER_LISTEN", "").rpartition(":")[2]
            return port if port.isdecimal() else ""
    return ""


def pod_place(pod: Json) -> tuple[str, str]:
    """Its node, and its address while it runs."""
    is_running = text(pod, "status", "phase") == "Running"
    return text(pod, "spec", "nodeName"), text(pod, "status", "podIP") if is_running else ""


def pod_view(pod: Json, lookup: Lookup, conventions: Conventions) -> PodView | None:
    """None for a pod that neither asks for a GPU nor belongs to a training job."""
    meta, spec, status = Meta.of(pod), mapping(pod, "spec"), mapping(pod, "status")
    request = stored_request(meta, spec, lookup, NO_NODES, conventions)
    devices = request.demand.devices
    # The webhook may have known a resource name, or a claim template, that we do not.
    if not devices and (recorded := parse_quantity(meta.annotations.get(COUNT_KEY))):
        devices = int(recorded)
    if (devices == 0 and not in_distributed_job(meta)) or reservations([meta], conventions):
        return None
    phase = text(status, "phase") or "Pending"
    ends = (timestamp(each, "state", "terminated", "finishedAt") for each in mappings(status, "containerStatuses"))
    meta.annotations.pop(LAST_APPLIED, None)
    return PodView(
        meta,
        stored_identity(meta, spec, conventions, lookup),
        request,
        devices,
        phase,
        shown_status(pod),
        field(pod, "metadata", "deletionTimestamp") is not None,
        text(spec, "nodeName"),
        text(status, "hostIP"),
        text(status, "podIP"),
        text(spec, "priorityClassName"),
        timestamp(pod, "metadata", "creationTimestamp"),
        timestamp(status, "startTime"),
        max(filter(None, ends), default=None) if phase in FINISHED_PHASES else None,
        _sidecar_port(spec),
        _running_since(status),
        PodWait.of(pod) if phase == "Pending" else None,
        text(status, "message").strip() if phase == "Failed" else "",
    )


def devices_of(pods: list[PodView]) -> int | None:
    """Their total, with a claim that several of them name counted once. None where one's is not known."""
    uses: list[tuple[Hashable, int]] = []
    for pod in pods:
        if pod.devices is None:
            return None
        asked = [(ask.named_claim(pod.meta.namespace), ask.devices or 0) for ask in pod.request.asks]
        # The rest is what only the webhook could count.
        uses += [*asked, (None, pod.devices - sum(devices for _, devices in asked))]
    return devices_in_all(uses)
