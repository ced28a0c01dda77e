"""Spark, under its operator or from `spark-submit`."""

from collections.abc import Iterator

from gpuledger.workloads.frameworks.common import count_of
from gpuledger.workloads.frameworks.declaration import Framework, JobKind, Marks, Member, StatusFields, Template
from gpuledger.workloads.lookup import Kind, Lookup
from gpuledger.workloads.objects import Json, Meta, mapping, text
from gpuledger.workloads.sharing import WHOLE_GPU

_API = Kind("sparkoperator.k8s.io", "SparkApplication", "sparkapplications", ("v1beta2",))
_ROLE = "spark-role"


def _identify(pod: Meta, lookup: Lookup) -> Member | None:
    if not (role := pod.label(_ROLE)):
        return None
    application = pod.label("sparkoperator.k8s.io/app-name")
    job = application or pod.label("spark-app-name", "spark-app-selector") or pod.display_name
    return Member("SparkApplication" if application else "Spark", job, role, pod.label("spark-exec-id"))


def _templates(spec: Json, meta: Meta, lookup: Lookup) -> Iterator[Template]:
    initial = max(count_of(mapping(spec, "dynamicAllocation"), key, 0) for key in ("initialExecutors", "minExecutors"))
    executors = max(count_of(mapping(spec, "executor"), "instances", 0 if initial else 1), initial)
    for role, replicas in (("driver", 1), ("executor", executors)):
        part = mapping(spec, role)
        pod_spec = mapping(part, "template", "spec")
        gpu, settings, setting = mapping(part, "gpu"), mapping(spec, "sparkConf"), f"spark.{role}.resource.gpu."
        limits = {text(gpu, "name") or WHOLE_GPU: gpu.get("quantity")} if gpu else {}
        if not limits and (vendor := text(settings, setting + "vendor")) and setting + "amount" in settings:
            limits = {f"{vendor}/gpu": settings[setting + "amount"]}
        if limits:
            pod_spec = pod_spec | {"containers": [{"name": role, "resources": {"limits": limits}}]}
        read = ((part, "gpu"), (settings, setting + "amount")) if limits else ()
        metadata = {
            key: mapping(part, "template", "metadata", key) | mapping(part, key) for key in ("labels", "annotations")
        }
        yield Template(role, replicas, {"metadata": metadata, "spec": pod_spec}, read)


SPARK = Framework(
    _identify,
    distributed=True,
    owner_group=_API.group,
    kinds=(
        JobKind(
            "SparkApplication",
            _API,
            _templates,
            adds_containers=True,
            queue_path=("batchSchedulerOptions", "queue"),
            scheduler_path=("batchScheduler",),
            arena_type="sparkjob",
        ),
        JobKind("Spark", arena_type="sparkjob", aliases=("spark",)),
    ),
    known_by="The labels of Spark and of its operator",
    marks=Marks(labels=(_ROLE,)),
    status=StatusFields(
        phases=(("applicationState", "state"),),
        words=(("submission_failed", "failed"),),
        started=("lastSubmissionAttemptTime",),
        finished=("terminationTime",),
    ),
)
