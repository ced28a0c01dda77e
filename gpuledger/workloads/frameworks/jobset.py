"""JobSet, and Kubeflow's TrainJob, which runs as one."""

from collections.abc import Iterator

from gpuledger.workloads.frameworks.common import COMPLETION_INDEX, SUSPEND, batch_job, count_of
from gpuledger.workloads.frameworks.declaration import Framework, JobKind, Marks, Member, Template
from gpuledger.workloads.lookup import Kind, Lookup
from gpuledger.workloads.objects import Json, Meta, mapping, mappings, text

_JOB_SET = Kind("jobset.x-k8s.io", "JobSet", "jobsets", ("v1alpha2",))
_TRAINER = "trainer.kubeflow.org"
TRAINING_RUNTIME = Kind(_TRAINER, "TrainingRuntime", "trainingruntimes", ("v1alpha1",))
CLUSTER_TRAINING_RUNTIME = Kind(_TRAINER, "ClusterTrainingRuntime", "clustertrainingruntimes", ("v1alpha1",))
_PREFIX = "jobset.sigs.k8s.io/"
_NAME = _PREFIX + "jobset-name"


def _identify(pod: Meta, lookup: Lookup) -> Member | None:
    if not (job := pod.label(_NAME)):
        return None
    # The completion index alone identifies a pod only where the replicated job has one Job.
    job_index = pod.label(_PREFIX + "job-index") if pod.label(_PREFIX + "replicatedjob-replicas") != "1" else ""
    index = "-".join(filter(None, (job_index, pod.either(COMPLETION_INDEX))))
    return Member("JobSet", job, pod.label(_PREFIX + "replicatedjob-name"), index)


def _jobset(spec: Json, meta: Meta, lookup: Lookup) -> Iterator[Template]:
    for replicated in mappings(spec, "replicatedJobs"):
        job = batch_job(mapping(replicated, "template", "spec"))
        yield Template(text(replicated, "name"), count_of(replicated) * job.replicas, job.pod)


def _train_job(spec: Json, meta: Meta, lookup: Lookup) -> Iterator[Template]:
    name = text(spec, "runtimeRef", "name")
    if text(spec, "runtimeRef", "kind") == TRAINING_RUNTIME.name:
        runtime = lookup.find(TRAINING_RUNTIME, meta.namespace, name)
    else:
        runtime = lookup.find(CLUSTER_TRAINING_RUNTIME, "", name)
    steps = {step.role: step for step in _jobset(mapping(runtime, "spec", "template", "spec"), meta, lookup)}
    nodes = count_of(mapping(spec, "trainer"), "numNodes", count_of(mapping(runtime, "spec", "mlPolicy"), "numNodes"))
    pod = steps["node"].pod if "node" in steps else None
    if resources := mapping(spec, "trainer", "resourcesPerNode"):
        others = [container for container in mappings(pod, "spec", "containers") if container.get("name") != "node"]
        containers = [{"name": "node", "resources": resources}, *others]
        pod = {**(pod or {}), "spec": mapping(pod, "spec") | {"containers": containers}}
    yield from (steps | {"node": Template("node", nodes, pod)}).values()


JOBSET = Framework(
    _identify,
    distributed=True,
    kinds=(
        JobKind("JobSet", _JOB_SET, _jobset, uid_label=_PREFIX + "jobset-uid", can_be_part=True, stop=SUSPEND),
        JobKind("TrainJob", Kind(_TRAINER, "TrainJob", "trainjobs", ("v1alpha1",)), _train_job, stop=SUSPEND),
    ),
    known_by="JobSet's labels, and the owner of the JobSet",
    marks=Marks(labels=(_NAME,)),
    reads=(TRAINING_RUNTIME,),
    reads_cluster_wide=(CLUSTER_TRAINING_RUNTIME,),
    list_fields=("replicatedJobs",),
)
