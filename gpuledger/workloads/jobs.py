"""What a job object will ask for: its roles, each with a pod template. One small function a kind."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from gpuledger.workloads import yunikorn
from gpuledger.workloads.conventions import Conventions
from gpuledger.workloads.frameworks import elastic_training_kind, workflow_kind
from gpuledger.workloads.identity import USER_ANNOTATION, identify
from gpuledger.workloads.kinds import CLUSTER_TRAINING_RUNTIME, POD, TRAINING_RUNTIME, Lookup, job_kind_name
from gpuledger.workloads.nodes import NodePool
from gpuledger.workloads.objects import Json, Meta, api_group, field, mapping, mappings, text
from gpuledger.workloads.quantity import whole_number
from gpuledger.workloads.requests import PodRequest, gpu_request
from gpuledger.workloads.schedulers import KAI, KAI_QUEUE, VOLCANO, VOLCANO_QUEUE, placement
from gpuledger.workloads.sharing import WHOLE_GPU

# Kinds whose GPUs a pod template at this path shows. Those of other kinds are members of a training job regardless.
TEMPLATE_PATHS = {
    "Job": ("spec", "template"),
    "CronJob": ("spec", "jobTemplate", "spec", "template"),
    "Deployment": ("spec", "template"),
    "StatefulSet": ("spec", "template"),
}


class Template(NamedTuple):
    role: str
    replicas: int
    pod: Json | None  # None: it is in an object that was not found


class Role(NamedTuple):
    name: str
    replicas: int
    request: PodRequest | None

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

    @property
    def devices(self) -> int | None:
        """The job's total; None where a part of it is not known."""
        totals = []
        named_claims: dict[tuple[str, str], int] = {}
        for role in self.roles:
            if role.replicas == 0:
                continue
            if role.request is None or role.devices_each is None:
                return None
            totals.append(0)
            for ask in role.request.asks:
                if ask.claim and not ask.claim.from_template:  # one claim, however many pods name it
                    named_claims[ask.claim.source, ask.source.partition("/")[2]] = ask.devices or 0
                else:
                    totals[-1] += role.replicas * (ask.devices or 0)
        combine = max if self.runs_in_steps else sum
        return combine([0, *totals]) + sum(named_claims.values())

    @property
    def runs_in_steps(self) -> bool:
        return self.kind in ("Workflow", "PipelineRun")


def _count(spec: Json, key: str = "replicas", default: int = 1) -> int:
    return whole_number(key, spec.get(key), default)


def _replicated(spec: Json, meta: Meta, lookup: Lookup) -> Iterator[Template]:
    yield Template("", _count(spec), mapping(spec, "template"))


def _batch_job(spec: Json) -> Template:
    parallelism = _count(spec, "parallelism")
    return Template("", min(parallelism, _count(spec, "completions", parallelism)), mapping(spec, "template"))


def _job(spec: Json, meta: Meta, lookup: Lookup) -> Iterator[Template]:
    yield _batch_job(spec)


def _cron_job(spec: Json, meta: Meta, lookup: Lookup) -> Iterator[Template]:
    yield _batch_job(mapping(spec, "jobTemplate", "spec"))


def _replica_specs(spec: Json, meta: Meta, lookup: Lookup) -> Iterator[Template]:
    for key in spec:
        if str(key).endswith("ReplicaSpecs"):
            for role, replica in mapping(spec, key).items():
                yield Template(str(role).lower(), _count(mapping(replica)), mapping(replica, "template"))
    if "template" in spec:  # MPIJob v1alpha1 has one template, for its workers
        yield Template("worker", _count(spec), mapping(spec, "template"))


def _jobset(spec: Json, meta: Meta, lookup: Lookup) -> Iterator[Template]:
    for replicated in mappings(spec, "replicatedJobs"):
        job = _batch_job(mapping(replicated, "template", "spec"))
        yield Template(text(replicated, "name"), _count(replicated) * job.replicas, job.pod)


def _train_job(spec: Json, meta: Meta, lookup: Lookup) -> Iterator[Template]:
    name = text(spec, "runtimeRef", "name")
    if text(spec, "runtimeRef", "kind") == TRAINING_RUNTIME.name:
        runtime = lookup.find(TRAINING_RUNTIME, meta.namespace, name)
    else:
        runtime = lookup.find(CLUSTER_TRAINING_RUNTIME, "", name)
    steps = {step.role: step for step in _jobset(mapping(runtime, "spec", "template", "spec"), meta, lookup)}
    nodes = _count(mapping(spec, "trainer"), "numNodes", _count(mapping(runtime, "spec", "mlPolicy"), "numNodes"))
    pod = steps["node"].pod if "node" in steps else None
    if resources := mapping(spec, "trainer", "resourcesPerNode"):
        others = [container for container in mappings(pod, "spec", "containers") if container.get("name") != "node"]
        containers = [{"name": "node", "resources": resources}, *others]
        pod = {**(pod or {}), "spec": mapping(pod, "spec") | {"containers": containers}}
    yield from (steps | {"node": Template("node", nodes, pod)}).values()


def _leader_worker_set(spec: Json, meta: Meta, lookup: Lookup) -> Iterator[Template]:
    group, groups = mapping(spec, "leaderWorkerTemplate"), _count(spec)
    worker = mapping(group, "workerTemplate")
    yield Template("leader", groups, mapping(group, "leaderTemplate") or worker)
    yield Template("worker", groups * max(_count(group, "size") - 1, 0), worker)


def _ray(spec: Json, meta: Meta, lookup: Lookup) -> Iterator[Template]:
    cluster = mapping(spec, "rayClusterSpec") or mapping(spec, "rayClusterConfig") or spec
    if head := mapping(cluster, "headGroupSpec"):
        yield Template("head", 1, mapping(head, "template"))
    for group in mappings(cluster, "workerGroupSpecs"):
        least = _count(group, "minReplicas", 0)
        replicas = min(max(_count(group, default=least), least), _count(group, "maxReplicas", 2**31))
        hosts = 0 if group.get("suspend") is True else _count(group, "numOfHosts")
        yield Template(text(group, "groupName"), replicas * hosts, mapping(group, "template"))


def _volcano(spec: Json, meta: Meta, lookup: Lookup) -> Iterator[Template]:
    for task in mappings(spec, "tasks"):
        yield Template(text(task, "name"), _count(task, default=0), mapping(task, "template"))


def _spark(spec: Json, meta: Meta, lookup: Lookup) -> Iterator[Template]:
    initial = max(_count(mapping(spec, "dynamicAllocation"), key, 0) for key in ("initialExecutors", "minExecutors"))
    executors = max(_count(mapping(spec, "executor"), "instances", 0 if initial else 1), initial)
    for role, replicas in (("driver", 1), ("executor", executors)):
        part = mapping(spec, role)
        pod_spec = mapping(part, "template", "spec")
        if gpu := mapping(part, "gpu"):
            limits = {text(gpu, "name") or WHOLE_GPU: gpu.get("quantity")}
            pod_spec = pod_spec | {"containers": [{"name": role, "resources": {"limits": limits}}]}
        metadata = {
            key: mapping(part, "template", "metadata", key) | mapping(part, key) for key in ("labels", "annotations")
        }
        yield Template(role, replicas, {"metadata": metadata, "spec": pod_spec})


def _workflow(spec: Json, meta: Meta, lookup: Lookup) -> Iterator[Template]:
    if not mappings(spec, "templates"):
        yield Template(text(spec, "workflowTemplateRef", "name"), 1, None)
    for step in mappings(spec, "templates"):
        main = mapping(step, "container") or mapping(step, "script")
        if containers := [{"name": "main", **main}] if main else mappings(step, "containerSet", "containers"):
            pod_spec = {
                "containers": containers + mappings(step, "sidecars"),
                "initContainers": mappings(step, "initContainers"),
                "schedulerName": text(step, "schedulerName"),
            }
            yield Template(text(step, "name"), 1, {"metadata": mapping(step, "metadata"), "spec": pod_spec})


_TEMPLATES: dict[str, Callable[[Json, Meta, Lookup], Iterator[Template]]] = {
    **dict.fromkeys(("Deployment", "StatefulSet", "ReplicaSet", "DaemonSet", "Notebook"), _replicated),
    **dict.fromkeys(
        ("TFJob", "PyTorchJob", "XGBoostJob", "PaddleJob", "JAXJob", "MPIJob", "TrainingJob"), _replica_specs
    ),
    **dict.fromkeys(("RayCluster", "RayJob", "RayService"), _ray),
    "Job": _job,
    "CronJob": _cron_job,
    "JobSet": _jobset,
    "TrainJob": _train_job,
    "LeaderWorkerSet": _leader_worker_set,
    "VolcanoJob": _volcano,
    "SparkApplication": _spark,
    "Workflow": _workflow,
}


def _kind_of(obj: Json) -> str:
    group, kind = api_group(obj), text(obj, "kind")
    return kind if (group, kind) in (("apps", "ReplicaSet"), ("apps", "DaemonSet")) else job_kind_name(group, kind)


def _scheduler_and_queue(kind: str, spec: Json, meta: Meta, pod_spec: Json, pod: Meta) -> tuple[str, str]:
    """What the job's controller, or the scheduler's own webhook, will put on the pods."""
    queue = (
        text(spec, "runPolicy", "schedulingPolicy", "queue")
        or text(spec, "batchSchedulerOptions", "queue")
        or (text(spec, "queue") if kind == "VolcanoJob" else "")
    )
    scheduler = text(pod_spec, "schedulerName") or text(spec, "schedulerName") or text(spec, "batchScheduler")
    scheduler = scheduler or (VOLCANO if kind == "VolcanoJob" else "")
    for name, key in ((yunikorn.SCHEDULER, yunikorn.QUEUE_KEY), (KAI, KAI_QUEUE), (VOLCANO, VOLCANO_QUEUE)):
        passed_on = meta.label(key) if kind.startswith("Ray") or name == KAI else ""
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


def describe_job(obj: Json, lookup: Lookup, nodes: NodePool, conventions: Conventions) -> Job | None:
    """None for an object that makes no pods. Raises InvalidObjectError for a count that is not one."""
    meta, spec = Meta.of(obj), mapping(obj, "spec")
    if POD.is_of(obj):
        return _pod_as_job(obj, meta, lookup, nodes, conventions)
    if not (kind := _kind_of(obj)):
        return None
    shown_kind = {"TrainingJob": elastic_training_kind, "Workflow": workflow_kind}.get(kind, lambda _: kind)(meta)
    job = Job(shown_kind, meta.display_name, meta, "", "", "", meta.annotation(USER_ANNOTATION), "", [])
    parents = [meta, Meta.of(mapping(spec, "jobTemplate"))]
    templates = list(_TEMPLATES[kind](spec, meta, lookup))
    for template in templates or [Template("", 0, None)]:
        pod, pod_spec = Meta.of(template.pod or {}, meta.namespace), mapping(template.pod, "spec")
        scheduler, queue = _scheduler_and_queue(kind, spec, meta, pod_spec, pod)
        placed = placement(pod, pod_spec | {"schedulerName": scheduler}, parents, lookup, conventions)
        job.name = pod.label(*conventions.job_labels) or job.name
        job.scheduler = job.scheduler or scheduler
        job.queue = job.queue or queue or placed.queue
        job.app_id = job.app_id or placed.app_id or meta.label(yunikorn.APP_ID_KEY)
        job.priority_class = job.priority_class or text(pod_spec, "priorityClassName")
        if templates:
            is_whole = template.pod is not None and (mappings(pod_spec, "containers") or kind == "SparkApplication")
            request = gpu_request(pod, pod_spec, lookup, nodes, conventions) if is_whole else None
            job.roles.append(Role(template.role, template.replicas, request))
    return job


def pod_template(kind: str, obj: Json) -> Json | None:
    """The one pod template of a core kind; None for the other kinds."""
    return mapping(field(obj, *TEMPLATE_PATHS[kind])) if kind in TEMPLATE_PATHS else None
