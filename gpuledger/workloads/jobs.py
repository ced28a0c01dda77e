"""What a job object will ask for: its roles, each with a pod template."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple

from gpuledger.workloads import yunikorn
from gpuledger.workloads.conventions import Conventions
from gpuledger.workloads.frameworks import DECLARED_KINDS, declared_kind
from gpuledger.workloads.frameworks.declaration import JobKind
from gpuledger.workloads.frameworks.declaration import Template as Template
from gpuledger.workloads.identity import USER_ANNOTATION, identify
from gpuledger.workloads.kinds import POD, Lookup
from gpuledger.workloads.nodes import NodePool
from gpuledger.workloads.objects import Json, Meta, api_group, field, mapping, mappings, text
from gpuledger.workloads.requests import PodRequest, gpu_request
from gpuledger.workloads.schedulers import KAI, KAI_QUEUE, VOLCANO, VOLCANO_QUEUE, placement
from gpuledger.workloads.shared_claims import devices_in_all

# Kinds whose GPUs a pod template at this path shows. Those of other kinds are members of a training job regardless.
TEMPLATE_PATHS = {name: kind.template_path for name, kind in DECLARED_KINDS.items() if kind.template_path}
_BY_API = {(kind.api.group, kind.api.name): kind for kind in DECLARED_KINDS.values() if kind.api}


class Role(NamedTuple):
    name: str
    replicas: int
    request: PodRequest | None
    doubt: str = ""  # why its pods may ask for more

    @property
    def devices_each(self) -> int | None:
        return self.request.demand.devices if self.request else None


@dataclass(slots=True)
class Job:
    kind: str
    name: str
    meta: Meta
    scheduler: str
    queue: str
    app_id: str
    user: str
    priority_class: str
    roles: list[Role]
    read_as: JobKind | None = None  # where that may be a kind that no framework declares

    @property
    def devices(self) -> int | None:
        """The job's total; None where a part of it is not known."""
        is_known = all(role.devices_each is not None for role in self.roles if role.replicas)
        return self.known_devices if is_known else None

    @property
    def known_devices(self) -> int:
        """The total of the parts that are known."""
        own: list[int] = []
        named: list[tuple[Hashable, int]] = []
        for role in self.roles:
            if role.replicas == 0 or role.request is None:
                continue
            uses = [(ask.named_claim(self.meta.namespace), ask.devices or 0) for ask in role.request.asks]
            own.append(role.replicas * sum(devices for claim, devices in uses if not claim))
            named += [(claim, devices) for claim, devices in uses if claim]
        combine = max if self.runs_in_steps else sum
        return combine([0, *own]) + devices_in_all(named)

    @property
    def declared(self) -> JobKind:
        return self.read_as or declared_kind(self.kind)

    @property
    def runs_in_steps(self) -> bool:
        return self.declared.runs_in_steps


def _scheduler_and_queue(kind: JobKind, spec: Json, meta: Meta, pod_spec: Json, pod: Meta) -> tuple[str, str]:
    """What the job's controller, or the scheduler's own webhook, will put on the pods."""
    queue = text(spec, *kind.queue_path) if kind.queue_path else ""
    scheduler = text(pod_spec, "schedulerName") or text(spec, *kind.scheduler_path) or kind.default_scheduler
    for name, key in ((yunikorn.SCHEDULER, yunikorn.QUEUE_KEY), (KAI, KAI_QUEUE), (VOLCANO, VOLCANO_QUEUE)):
        passed_on = meta.label(key) if kind.passes_queue_on or name == KAI else ""
        if scheduler in ("", name) and (wish := passed_on or pod.either(key)):
            return name, queue or wish
    return scheduler or "default-scheduler", queue


def _pod_as_job(pod: Json, meta: Meta, lookup: Lookup, nodes: NodePool, conventions: Conventions) -> Job:
    spec = mapping(pod, "spec")
    who = identify(meta, spec, lookup, conventions)
    request = gpu_request(meta, spec, lookup, nodes, conventions) if mappings(spec, "containers") else None
    priority_class = text(spec, "priorityClassName")
    roles = [Role(who.role, 1, request)]
    return Job(who.kind, who.job, meta, who.scheduler, who.queue, who.app_id, who.user, priority_class, roles)


def job_kind_of(obj: Json) -> JobKind | None:
    return _BY_API.get((api_group(obj), text(obj, "kind")))


def templates_of(kind: JobKind, obj: Json, lookup: Lookup) -> list[Template]:
    """One for each of the job's roles, in their order."""
    return list(kind.templates(mapping(obj, "spec"), Meta.of(obj), lookup)) if kind.templates else []


def describe_job(obj: Json, lookup: Lookup, nodes: NodePool, conventions: Conventions) -> Job | None:
    """None for an object that makes no pods. Raises InvalidObjectError for a count that is not one."""
    if POD.is_of(obj):
        return _pod_as_job(obj, Meta.of(obj), lookup, nodes, conventions)
    kind = job_kind_of(obj)
    return describe_as(kind, obj, lookup, nodes, conventions) if kind else None


def describe_as(kind: JobKind, obj: Json, lookup: Lookup, nodes: NodePool, conventions: Conventions) -> Job:
    meta, spec = Meta.of(obj), mapping(obj, "spec")
    shown_kind = kind.named_by(meta) if kind.named_by else kind.name
    job = Job(shown_kind, meta.display_name, meta, "", "", "", meta.annotation(USER_ANNOTATION), "", [], kind)
    parents = [meta, Meta.of(mapping(spec, "jobTemplate"))]
    templates = templates_of(kind, obj, lookup)
    for template in templates or [Template("", 0, None)]:
        pod, pod_spec = Meta.of(template.pod or {}, meta.namespace), mapping(template.pod, "spec")
        scheduler, queue = _scheduler_and_queue(kind, spec, meta, pod_spec, pod)
        placed = placement(pod, pod_spec | {"schedulerName": scheduler}, parents, lookup, conventions)
        job.name = pod.label(*conventions.job_labels) or job.name
        job.scheduler = job.scheduler or scheduler
        is_by_group = scheduler == KAI and placed.gang  # a PodGroup's queue wins over a label
        job.queue = job.queue or (placed.queue if is_by_group else "") or queue or placed.queue
        job.app_id = job.app_id or placed.app_id or meta.label(yunikorn.APP_ID_KEY)
        job.priority_class = job.priority_class or text(pod_spec, "priorityClassName")
        if templates:
            is_whole = template.pod is not None and (mappings(pod_spec, "containers") or kind.adds_containers)
            request = gpu_request(pod, pod_spec, lookup, nodes, conventions) if is_whole else None
            job.roles.append(Role(template.role, template.replicas, request, template.doubt))
    return job


def pod_template(kind: str, obj: Json) -> Json | None:
    """The one pod template of a core kind; None for the other kinds."""
    return mapping(field(obj, *TEMPLATE_PATHS[kind])) if kind in TEMPLATE_PATHS else None
