import pytest

from gpuledger.workloads.conventions import Conventions
from gpuledger.workloads.jobs import describe_job
from gpuledger.workloads.kinds import JOB_KINDS, KnownObjects
from gpuledger.workloads.nodes import NO_NODES
from tests.testbed.objects import GPU, claim, claims_of, container, deployment, kubeflow_job, obj, template


def of_kind(name, **spec):
    kind = JOB_KINDS[name]
    return obj(f"{kind.group}/{kind.versions[0]}", kind.name, "j", spec=spec)


def with_gpus(count):
    return template(container("node", count))


def batch(gpus, **counts):
    return {"spec": {"template": with_gpus(gpus), **counts}}


RAY = {
    "headGroupSpec": {"template": with_gpus(0)},
    "workerGroupSpecs": [
        {"groupName": "g", "replicas": 1, "minReplicas": 2, "numOfHosts": 2, "template": with_gpus(4)}
    ],
}
RUNTIME = obj(
    "trainer.kubeflow.org/v1alpha1",
    "ClusterTrainingRuntime",
    "torch",
    namespace="",
    spec={
        "mlPolicy": {"numNodes": 2},
        "template": {"spec": {"replicatedJobs": [{"name": "node", "template": batch(8)}]}},
    },
)
SHARED = claim("shared")
JOBS = {
    "Job runs no more than its completions": (of_kind("Job", **batch(2, parallelism=8, completions=3)["spec"]), 6),
    "Job runs no more than its parallelism": (of_kind("Job", **batch(2, completions=100)["spec"]), 2),
    "CronJob": (of_kind("CronJob", jobTemplate=batch(1, parallelism=3)), 3),
    "scaled to zero": (deployment("j", replicas=0), 0),
    "chief and evaluator without GPUs": (kubeflow_job("TFJob", "j", Chief=(1, 0), Evaluator=(1, 0), Worker=(2, 1)), 2),
    "MPIJob v1alpha1": (of_kind("MPIJob", replicas=3, template=with_gpus(2)), 6),
    "elastic training": (
        of_kind("TrainingJob", etReplicaSpecs={"worker": {"replicas": 3, "template": with_gpus(1)}}),
        3,
    ),
    "JobSet": (
        of_kind("JobSet", replicatedJobs=[{"name": "w", "replicas": 2, "template": batch(4, parallelism=3)}]),
        24,
    ),
    "TrainJob by its runtime": (of_kind("TrainJob", runtimeRef={"name": "torch"}), 16),
    "TrainJob over its runtime": (
        of_kind(
            "TrainJob", runtimeRef={"name": "torch"}, trainer={"numNodes": 3, "resourcesPerNode": {"limits": {GPU: 1}}}
        ),
        3,
    ),
    "TrainJob with no runtime at hand": (of_kind("TrainJob", runtimeRef={"name": "other"}), None),
    "LeaderWorkerSet": (
        of_kind("LeaderWorkerSet", replicas=2, leaderWorkerTemplate={"size": 3, "workerTemplate": with_gpus(8)}),
        48,
    ),
    "RayCluster": (of_kind("RayCluster", **RAY), 16),
    "RayJob": (of_kind("RayJob", rayClusterSpec=RAY), 16),
    "RayJob on an existing cluster": (of_kind("RayJob", clusterSelector={"ray.io/cluster": "c"}), 0),
    "RayService": (of_kind("RayService", rayClusterConfig=RAY), 16),
    "Volcano": (of_kind("VolcanoJob", tasks=[{"name": "w", "replicas": 4, "template": with_gpus(1)}]), 4),
    "Spark": (
        of_kind("SparkApplication", driver={}, executor={"instances": 5, "gpu": {"name": GPU, "quantity": 1}}),
        5,
    ),
    "Workflow": (
        of_kind("Workflow", templates=[{"name": n, "container": container(gpus=g)} for n, g in (("a", 1), ("b", 4))]),
        4,
    ),
    "Notebook": (of_kind("Notebook", template=with_gpus(1)), 1),
    "one claim for all replicas": (
        deployment("j", container(claims=["shared"]), replicas=5, resourceClaims=claims_of(SHARED)),
        1,
    ),
}


@pytest.mark.parametrize(("job", "expected"), JOBS.values(), ids=JOBS)
def test_each_kind_of_job_gives_its_total(job, expected):
    assert describe_job(job, KnownObjects([RUNTIME, SHARED]), NO_NODES, Conventions()).devices == expected


@pytest.mark.parametrize("name", JOB_KINDS)
def test_every_kind_can_be_described_from_an_empty_spec(name):
    assert describe_job(of_kind(name), KnownObjects(), NO_NODES, Conventions()).kind == name
