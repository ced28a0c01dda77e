"""Which job a pod belongs to: one small function a framework, tried in the order of `FRAMEWORKS`."""

import re
from collections.abc import Callable
from typing import NamedTuple

from gpuledger.workloads import yunikorn
from gpuledger.workloads.kinds import JOB_KINDS, NO_LOOKUP, Lookup, job_kind_name
from gpuledger.workloads.objects import Meta, Owner

PLACEHOLDER = "placeholder"
RAY_ORIGIN_KIND = "ray.io/originated-from-crd"
RAY_ORIGIN_NAME = "ray.io/originated-from-cr-name"

_KUBEFLOW = "training.kubeflow.org/"
_JOBSET = "jobset.sigs.k8s.io/"
_LWS = "leaderworkerset.sigs.k8s.io/"
_COMPLETION_INDEX = "batch.kubernetes.io/job-completion-index"
_KUBEFLOW_OPERATORS = {f"{name.lower()}-controller": name for name in JOB_KINDS}
_ARENA_KINDS = {"etjob": "ETJob", "deepspeedjob": "DeepSpeedJob"}


class Member(NamedTuple):
    """A pod's place in its top-level job."""

    kind: str
    job: str
    role: str = ""
    index: str = ""  # type: ignore[assignment]  # the public name; hides tuple.index


def _ordinal(name: str) -> str:
    suffix = name.rpartition("-")[2]
    return suffix if "-" in name and suffix.isdecimal() else ""


def _parent(kind: str, pod: Meta, name: str, uid: str, lookup: Lookup) -> Meta | None:
    found = lookup.find(JOB_KINDS[kind], pod.namespace, name, uid)
    return Meta.of(found) if found else None


def elastic_training_kind(meta: Meta) -> str:
    return _ARENA_KINDS.get(meta.label("app"), "TrainingJob")


def workflow_kind(meta: Meta) -> str:
    return "PipelineRun" if meta.label("pipeline/runid") else "Workflow"


def _placeholder(pod: Meta, lookup: Lookup) -> Member | None:
    if not yunikorn.is_placeholder(pod):
        return None
    return Member("", yunikorn.gang(pod) or pod.display_name, PLACEHOLDER)


def _kubeflow(pod: Meta, lookup: Lookup) -> Member | None:
    if not (job := pod.label(_KUBEFLOW + "job-name")):
        return None
    operator, index = pod.label(_KUBEFLOW + "operator-name"), pod.label(_KUBEFLOW + "replica-index")
    if operator == "mpi-operator":
        return Member("MPIJob", job, pod.label(_KUBEFLOW + "job-role"), index)
    kind = pod.owner.kind if pod.owner.group == "kubeflow.org" else _KUBEFLOW_OPERATORS.get(operator, pod.owner.kind)
    role = pod.label(_KUBEFLOW + "replica-type").lower()
    return Member(kind, job, role, index or (_ordinal(pod.name) if role != "launcher" else ""))


def _legacy_mpi(pod: Meta, lookup: Lookup) -> Member | None:
    if not (job := pod.label("mpi_job_name", "mpi-job-name")):
        return None
    role = pod.label("mpi_role_type", "mpi-job-role")
    return Member("MPIJob", job, role, _ordinal(pod.name) if role != "launcher" else "")


def _legacy_kubeflow(pod: Meta, lookup: Lookup) -> Member | None:
    # Every batch Job's pod has `job-name` too, so it counts only beside Kubeflow's `group-name`.
    generic = pod.label("job-name") if pod.label("group-name") == "kubeflow.org" else ""
    if pod.owner.group == "kubeflow.org":
        kind, job = pod.owner.kind, pod.owner.name
    elif job := pod.label("tf-job-name"):
        kind = "TFJob"
    elif job := pod.label("pytorch-job-name"):
        kind = "PyTorchJob"
    elif job := generic:
        kind = pod.owner.kind
    else:
        return None
    role = pod.label("replica-type", "tf-replica-type", "pytorch-replica-type").lower()
    return Member(kind, job, role, pod.label("replica-index", "tf-replica-index", "pytorch-replica-index"))


def _elastic_training(pod: Meta, lookup: Lookup) -> Member | None:
    if (pod.owner.group, pod.owner.kind) != ("kai.alibabacloud.com", "TrainingJob"):
        return None
    job = pod.label("training-job-name") or pod.owner.name
    return Member(elastic_training_kind(pod), job, pod.label("training-job-role"), pod.label("replica-index"))


def _jobset(pod: Meta, lookup: Lookup) -> Member | None:
    if not (job := pod.label(_JOBSET + "jobset-name")):
        return None
    jobset = _parent("JobSet", pod, job, pod.label(_JOBSET + "jobset-uid"), lookup)
    kind = "TrainJob" if jobset and jobset.owner.kind == "TrainJob" else "JobSet"
    # The completion index alone identifies a pod only where the replicated job has one Job.
    job_index = pod.label(_JOBSET + "job-index") if pod.label(_JOBSET + "replicatedjob-replicas") != "1" else ""
    index = "-".join(filter(None, (job_index, pod.either(_COMPLETION_INDEX))))
    return Member(kind, job, pod.label(_JOBSET + "replicatedjob-name"), index)


def _leader_worker_set(pod: Meta, lookup: Lookup) -> Member | None:
    if not (job := pod.label(_LWS + "name")):
        return None
    # LWS's own webhook adds the missing index, and may not have run yet.
    worker = pod.label(_LWS + "worker-index") or _ordinal(pod.name)
    leader = pod.label(_LWS + "worker-index") == "0"
    group = pod.label(_LWS + "group-index") or _ordinal(pod.name if leader else pod.name.rpartition("-")[0])
    index = f"{group}-{worker}" if group and worker else ""
    return Member("LeaderWorkerSet", job, "leader" if leader else "worker", index)


def _ray(pod: Meta, lookup: Lookup) -> Member | None:
    if not (cluster := pod.label("ray.io/cluster")):
        kind, job = pod.label(RAY_ORIGIN_KIND), pod.label(RAY_ORIGIN_NAME)
        return Member(kind, job, "submitter") if kind and job else None
    kind, job = "RayCluster", cluster
    parent = _parent("RayCluster", pod, cluster, pod.owner.uid if pod.owner.kind == "RayCluster" else "", lookup)
    if parent and parent.owner.group == "ray.io":
        kind, job = parent.owner.kind, parent.owner.name
    elif parent and parent.label(RAY_ORIGIN_KIND) and parent.label(RAY_ORIGIN_NAME):
        kind, job = parent.label(RAY_ORIGIN_KIND), parent.label(RAY_ORIGIN_NAME)
    elif pod.label("app") == "rayjob" and pod.label("release"):
        kind, job = "RayJob", pod.label("release")
    role = "head" if pod.label("ray.io/node-type") == "head" else pod.label("ray.io/group", "ray.io/node-type")
    index = (pod.label("ray.io/worker-group-replica-index"), pod.label("ray.io/replica-host-index"))
    return Member(kind, job, role, "-".join(filter(None, index)))


def _volcano(pod: Meta, lookup: Lookup) -> Member | None:
    if not (job := pod.label("volcano.sh/job-name")):
        return None
    index = pod.either("volcano.sh/task-index") or _ordinal(pod.name)
    return Member("VolcanoJob", job, pod.either("volcano.sh/task-spec"), index)


def _spark(pod: Meta, lookup: Lookup) -> Member | None:
    if not (role := pod.label("spark-role")):
        return None
    application = pod.label("sparkoperator.k8s.io/app-name")
    job = application or pod.label("spark-app-name", "spark-app-selector") or pod.display_name
    return Member("SparkApplication" if application else "Spark", job, role, pod.label("spark-exec-id"))


def _argo(pod: Meta, lookup: Lookup) -> Member | None:
    if not (job := pod.label("workflows.argoproj.io/workflow")):
        return None
    # A node's name repeats the workflow's, and in a loop ends with the item, which can be any text.
    step = pod.annotation("workflows.argoproj.io/node-name").partition("(")[0]
    return Member(workflow_kind(pod), job, re.sub(rf"^{re.escape(job)}(\[\d+\])?\.", "", step))


def _notebook(pod: Meta, lookup: Lookup) -> Member | None:
    if job := pod.label("notebook-name"):
        return Member("Notebook", job, index="0")
    if job := pod.label("notebooks.kubeflow.org/workspace-name"):
        return Member("Workspace", job, index="0")
    return None


def _flyte(pod: Meta, lookup: Lookup) -> Member | None:
    if pod.owner.kind.lower() not in ("flyteworkflow", "taskaction"):
        return None
    return Member("Flyte", pod.label("execution-id", "run") or pod.owner.name, pod.label("task-name"))


def _skypilot(pod: Meta, lookup: Lookup) -> Member | None:
    if pod.label("parent") != "skypilot":
        return None
    job = pod.annotation("skypilot-managed-job-name", "skypilot-cluster-name")
    job = job or pod.label("skypilot-cluster-name", "skypilot-cluster") or pod.display_name
    suffix = re.search(r"-(?:head|worker(\d+))$", pod.name)
    return Member("SkyPilot", job, pod.label("ray-node-type"), (suffix[1] or "0") if suffix else "")


def _arena_horovod(pod: Meta, lookup: Lookup) -> Member | None:
    if pod.label("app") != "tf-horovod" or not pod.label("release") or pod.label("role") == "tensorboard":
        return None
    index = _ordinal(pod.name) if pod.owner.kind == "StatefulSet" else ""
    return Member("HorovodJob", pod.label("release"), pod.label("role"), index)


def _by_owner(pod: Meta, lookup: Lookup) -> Member:
    owner = pod.owner
    kind = job_kind_name(owner.group, owner.kind) or owner.kind
    if kind == "Job":
        above = Owner.of(lookup.find(JOB_KINDS["Job"], pod.namespace, owner.name, owner.uid))
        top = above if (above.group, above.kind) == ("batch", "CronJob") else owner
        return Member(top.kind, top.name, index=pod.either(_COMPLETION_INDEX))
    if kind == "StatefulSet":
        return Member(kind, owner.name, index=pod.label("apps.kubernetes.io/pod-index") or _ordinal(pod.name))
    if kind == "ReplicaSet" and owner.name.endswith(suffix := "-" + pod.label("pod-template-hash")):
        return Member("Deployment", owner.name.removesuffix(suffix))
    return Member(kind, owner.name) if kind and owner.name else Member("Pod", pod.display_name)


class Framework(NamedTuple):
    identify: Callable[[Meta, Lookup], Member | None]
    # Its pods are annotated even with no GPU (launchers, parameter servers). The chart's matchConditions agree.
    distributed: bool
    # A pod can carry two frameworks' labels. The one whose API group owns it wins.
    owner_group: str = ""


FRAMEWORKS = (
    Framework(_kubeflow, True, "kubeflow.org"),
    Framework(_legacy_mpi, True, "kubeflow.org"),
    Framework(_legacy_kubeflow, True, "kubeflow.org"),
    Framework(_elastic_training, True, "kai.alibabacloud.com"),
    Framework(_jobset, True),
    Framework(_leader_worker_set, True),
    Framework(_ray, True, "ray.io"),
    Framework(_volcano, True, "batch.volcano.sh"),
    Framework(_spark, True, "sparkoperator.k8s.io"),
    Framework(_argo, False, "argoproj.io"),
    Framework(_notebook, False),
    Framework(_flyte, False, "flyte.lyft.com"),
    Framework(_skypilot, False),
    Framework(_arena_horovod, True),
)
_OWNER_FIRST = {
    group: sorted(FRAMEWORKS, key=lambda framework: framework.owner_group != group)
    for group in {framework.owner_group for framework in FRAMEWORKS} - {""}
}


def _match(pod: Meta, lookup: Lookup) -> tuple[Member, bool] | None:
    if placeholder := _placeholder(pod, lookup):
        return placeholder, False
    for framework in _OWNER_FIRST.get(pod.owner.group, FRAMEWORKS):
        if member := framework.identify(pod, lookup):
            return member, framework.distributed
    return None


def in_distributed_job(pod: Meta) -> bool:
    match = _match(pod, NO_LOOKUP)
    return match is not None and match[1]


def membership(pod: Meta, lookup: Lookup) -> Member:
    match = _match(pod, lookup)
    return match[0] if match else _by_owner(pod, lookup)
