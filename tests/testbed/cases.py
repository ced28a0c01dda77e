"""Each framework's pods and job objects, and each way to ask for a GPU. Unit and API server tests share them."""

from tests.testbed.objects import GPU, container, deployment, kubeflow_job, obj, owner, pod, template

KF, JS, LWS = "training.kubeflow.org/", "jobset.sigs.k8s.io/", "leaderworkerset.sigs.k8s.io/"
INDEX = "batch.kubernetes.io/job-completion-index"


def member(name, labels, owned_by=None, annotations=None):
    """A pod with no GPU. A name that ends in a dash is a generateName."""
    made = pod(name, container(), labels=labels, annotations=annotations, owned_by=owned_by and owner(*owned_by))
    if name.endswith("-"):
        made["metadata"]["generateName"] = made["metadata"].pop("name")
    return made


def kubeflow(kind, name):
    return "kubeflow.org/v1", kind, name


def batch(name):
    return "batch/v1", "Job", name


def stateful(name):
    return "apps/v1", "StatefulSet", name


PARENTS = [
    obj("batch/v1", "Job", "nightly-29969533", owned_by=owner("batch/v1", "CronJob", "nightly")),
    obj(
        "jobset.x-k8s.io/v1alpha2",
        "JobSet",
        "tune",
        owned_by=owner("trainer.kubeflow.org/v1alpha1", "TrainJob", "tune"),
    ),
    obj("ray.io/v1", "RayCluster", "half", labels={"ray.io/originated-from-crd": "RayJob"}),
    obj("ray.io/v1", "RayCluster", "etl-x7k2p", owned_by=owner("ray.io/v1", "RayJob", "etl")),
    obj(
        "ray.io/v1",
        "RayCluster",
        "sd-ab12c",
        labels={"ray.io/originated-from-crd": "RayService", "ray.io/originated-from-cr-name": "sd"},
    ),
]

# name: (pod, (kind, job, role, index)). These are annotated even with no GPU.
TRAINING = {
    "mpi-operator worker": (
        member(
            "hvd-worker-1",
            {
                KF + "job-name": "hvd",
                KF + "operator-name": "mpi-operator",
                KF + "job-role": "worker",
                KF + "replica-index": "1",
            },
            kubeflow("MPIJob", "hvd"),
        ),
        ("MPIJob", "hvd", "worker", "1"),
    ),
    "mpi-operator launcher under a batch Job": (
        member(
            "hvd-launcher-",
            {KF + "job-name": "hvd", KF + "operator-name": "mpi-operator", KF + "job-role": "launcher"},
            batch("hvd-launcher"),
        ),
        ("MPIJob", "hvd", "launcher", ""),
    ),
    "TFJob": (
        member(
            "st-ps-0",
            {KF + "job-name": "st", KF + "replica-type": "ps", KF + "replica-index": "0"},
            kubeflow("TFJob", "st"),
        ),
        ("TFJob", "st", "ps", "0"),
    ),
    "MPIJob v1 has no index label": (
        member("m-worker-12", {KF + "job-name": "m", KF + "replica-type": "worker"}, kubeflow("MPIJob", "m")),
        ("MPIJob", "m", "worker", "12"),
    ),
    "MPIJob v1's launcher has no index": (
        member("m-launcher-2", {KF + "job-name": "m", KF + "replica-type": "launcher"}, kubeflow("MPIJob", "m")),
        ("MPIJob", "m", "launcher", ""),
    ),
    "mpi-operator counts from 1 where the launcher works too": (
        member(
            "hvd-worker-0",
            {
                KF + "job-name": "hvd",
                KF + "operator-name": "mpi-operator",
                KF + "job-role": "worker",
                KF + "replica-index": "1",
            },
        ),
        ("MPIJob", "hvd", "worker", "1"),
    ),
    "an orphan is known by its operator": (
        member(
            "j-w",
            {
                KF + "job-name": "j",
                KF + "operator-name": "jaxjob-controller",
                KF + "replica-type": "Worker",
                KF + "replica-index": "3",
            },
        ),
        ("JAXJob", "j", "worker", "3"),
    ),
    "the owner decides the kind, not a copied operator's name": (
        member("p-0", {KF + "job-name": "p", KF + "operator-name": "tfjob-controller"}, kubeflow("PaddleJob", "p")),
        ("PaddleJob", "p", "", "0"),
    ),
    "another vendor's operator with Kubeflow's labels": (
        member("x-0", {KF + "job-name": "x"}, ("example.com/v1", "XDLJob", "x")),
        ("XDLJob", "x", "", "0"),
    ),
    "pytorch-operator": (
        member("p-worker-1", {"pytorch-job-name": "p", "pytorch-replica-type": "Worker", "pytorch-replica-index": "1"}),
        ("PyTorchJob", "p", "worker", "1"),
    ),
    "Kubeflow's group under another owner": (
        member("g-ps-0", {"group-name": "kubeflow.org", "job-name": "g"}, ("example.com/v1", "XDLJob", "other")),
        ("XDLJob", "g", "", ""),
    ),
    "mpi-operator 0.3 worker": (
        member("b-worker-1", {"mpi-job-name": "b", "mpi-job-role": "worker"}),
        ("MPIJob", "b", "worker", "1"),
    ),
    "MPIJob v1alpha1 launcher, whose random suffix is all digits": (
        member("a-launcher-24567", {"mpi_job_name": "a", "mpi_role_type": "launcher"}, batch("a-launcher")),
        ("MPIJob", "a", "launcher", ""),
    ),
    "Arena ETJob": (
        member(
            "et-launcher",
            {"app": "etjob", "training-job-name": "et", "training-job-role": "launcher"},
            ("kai.alibabacloud.com/v1alpha1", "TrainingJob", "et-object"),
        ),
        ("ETJob", "et", "launcher", ""),
    ),
    "a TrainingJob from outside Arena": (
        member("t-worker-0", {}, ("kai.alibabacloud.com/v1alpha1", "TrainingJob", "t")),
        ("TrainingJob", "t", "", ""),
    ),
    "tf-operator 0.5": (
        member("old-worker-2", {"tf-job-name": "old", "tf-replica-type": "worker", "tf-replica-index": "2"}),
        ("TFJob", "old", "worker", "2"),
    ),
    "training-operator 1.3": (
        member(
            "p-master-0",
            {"job-name": "p", "group-name": "kubeflow.org", "replica-type": "master", "replica-index": "0"},
            kubeflow("PyTorchJob", "p"),
        ),
        ("PyTorchJob", "p", "master", "0"),
    ),
    "Kubeflow owner with no labels": (member("x-0", {}, kubeflow("XGBoostJob", "x")), ("XGBoostJob", "x", "", "")),
    "MPIJob v1alpha1 worker under a StatefulSet": (
        member("a-worker-3", {"mpi_job_name": "a", "mpi_role_type": "worker"}, stateful("a-worker")),
        ("MPIJob", "a", "worker", "3"),
    ),
    "Arena DeepSpeed": (
        member(
            "ds-worker-1",
            {"app": "deepspeedjob", "training-job-name": "ds", "training-job-role": "worker", "replica-index": "1"},
            ("kai.alibabacloud.com/v1alpha1", "TrainingJob", "ds"),
        ),
        ("DeepSpeedJob", "ds", "worker", "1"),
    ),
    "JobSet": (
        member(
            "s-w-1-0-",
            {JS + "jobset-name": "s", JS + "replicatedjob-name": "w", JS + "job-index": "1", INDEX: "0"},
            batch("s-w-1"),
        ),
        ("JobSet", "s", "w", "1-0"),
    ),
    "TrainJob": (
        member(
            "tune-node-0-2-",
            {
                JS + "jobset-name": "tune",
                JS + "replicatedjob-name": "node",
                JS + "replicatedjob-replicas": "1",
                JS + "job-index": "0",
                INDEX: "2",
            },
            batch("tune-node-0"),
        ),
        ("TrainJob", "tune", "node", "2"),
    ),
    "LWS leader before its own webhook": (
        member("llm-1", {LWS + "name": "llm", LWS + "worker-index": "0"}, stateful("llm")),
        ("LeaderWorkerSet", "llm", "leader", "1-0"),
    ),
    "LWS worker before its own webhook": (
        member("llm-1-3", {LWS + "name": "llm", LWS + "group-index": "1"}, stateful("llm-1")),
        ("LeaderWorkerSet", "llm", "worker", "1-3"),
    ),
    "LWS worker after its own webhook": (
        member("w", {LWS + "name": "llm", LWS + "group-index": "2", LWS + "worker-index": "5"}),
        ("LeaderWorkerSet", "llm", "worker", "2-5"),
    ),
    "LWS worker by its name alone": (
        member("my-llm-4-3", {LWS + "name": "my-llm"}),
        ("LeaderWorkerSet", "my-llm", "worker", "4-3"),
    ),
    "LWS with half an index": (
        member("w", {LWS + "name": "llm", LWS + "group-index": "2"}),
        ("LeaderWorkerSet", "llm", "worker", ""),
    ),
    "Ray worker of a multi-host group": (
        member(
            "c-tpu-",
            {
                "ray.io/cluster": "c",
                "ray.io/group": "big",
                "ray.io/worker-group-replica-index": "1",
                "ray.io/replica-host-index": "3",
            },
        ),
        ("RayCluster", "c", "big", "1-3"),
    ),
    "Ray worker with no group": (
        member("c-w-", {"ray.io/cluster": "c", "ray.io/node-type": "worker", "release": "other"}),
        ("RayCluster", "c", "worker", ""),
    ),
    "Arena's RayJob needs no look-up": (
        member("r-x-head", {"ray.io/cluster": "r-x", "ray.io/node-type": "head", "app": "rayjob", "release": "r"}),
        ("RayJob", "r", "head", ""),
    ),
    "a RayCluster with half an origin": (
        member("half-head", {"ray.io/cluster": "half", "ray.io/node-type": "head"}),
        ("RayCluster", "half", "head", ""),
    ),
    "Volcano's own index": (
        member(
            "v-ps-x", {"volcano.sh/job-name": "v"}, None, {"volcano.sh/task-spec": "ps", "volcano.sh/task-index": "7"}
        ),
        ("VolcanoJob", "v", "ps", "7"),
    ),
    "Ray submitter": (
        member("etl-", {"ray.io/originated-from-crd": "RayJob", "ray.io/originated-from-cr-name": "etl"}, batch("etl")),
        ("RayJob", "etl", "submitter", ""),
    ),
    "RayJob worker": (
        member(
            "etl-x7k2p-gpu-",
            {
                "ray.io/cluster": "etl-x7k2p",
                "ray.io/node-type": "worker",
                "ray.io/group": "gpu",
                "ray.io/worker-group-replica-index": "4",
            },
        ),
        ("RayJob", "etl", "gpu", "4"),
    ),
    "RayService head": (
        member(
            "sd-ab12c-head", {"ray.io/cluster": "sd-ab12c", "ray.io/node-type": "head", "ray.io/group": "headgroup"}
        ),
        ("RayService", "sd", "head", ""),
    ),
    "RayCluster": (
        member("c-head", {"ray.io/cluster": "c", "ray.io/node-type": "head"}),
        ("RayCluster", "c", "head", ""),
    ),
    "Volcano": (
        member(
            "v-ps-0",
            {"volcano.sh/job-name": "v", "volcano.sh/task-spec": "ps"},
            ("batch.volcano.sh/v1alpha1", "Job", "v"),
        ),
        ("VolcanoJob", "v", "ps", "0"),
    ),
    "the owner's framework wins": (
        member(
            "v-w-1",
            {"volcano.sh/job-name": "v", "volcano.sh/task-spec": "w", KF + "job-name": "copied"},
            ("batch.volcano.sh/v1alpha1", "Job", "v"),
        ),
        ("VolcanoJob", "v", "w", "1"),
    ),
    "Spark operator": (
        member(
            "pi-exec-2",
            {"spark-role": "executor", "sparkoperator.k8s.io/app-name": "pi", "spark-exec-id": "2"},
            ("v1", "Pod", "pi-driver"),
        ),
        ("SparkApplication", "pi", "executor", "2"),
    ),
    "spark-submit": (
        member("d", {"spark-role": "driver", "spark-app-selector": "spark-1f"}),
        ("Spark", "spark-1f", "driver", ""),
    ),
    "spark-submit with a name": (
        member("d", {"spark-role": "driver", "spark-app-selector": "spark-1f", "spark-app-name": "etl"}),
        ("Spark", "etl", "driver", ""),
    ),
    "Spark with only a role": (member("d", {"spark-role": "driver"}), ("Spark", "d", "driver", "")),
    "Arena Horovod's master": (
        member("h-tf-horovod-job-24567", {"app": "tf-horovod", "release": "h", "role": "mpimaster"}, batch("h-job")),
        ("HorovodJob", "h", "mpimaster", ""),
    ),
    "Arena Horovod": (
        member("h-tf-horovod-1", {"app": "tf-horovod", "release": "h", "role": "mpiworker"}, stateful("h-tf-horovod")),
        ("HorovodJob", "h", "mpiworker", "1"),
    ),
}

# These are annotated only when they ask for a GPU.
GENERAL = {
    "YuniKorn placeholder with a worker's labels": (
        member(
            "tg-app-w-x",
            {"applicationId": "app", KF + "job-name": "st"},
            annotations={"internal.yunikorn.apache.org/placeholder": "true"},
        ),
        ("", "app", "placeholder", ""),
    ),
    "Argo": (
        member(
            "wf-train-1",
            {"workflows.argoproj.io/workflow": "wf"},
            ("argoproj.io/v1alpha1", "Workflow", "wf"),
            {"workflows.argoproj.io/node-name": "wf[1].train(0:lr=0.1)"},
        ),
        ("Workflow", "wf", "train", ""),
    ),
    "Pipelines": (
        member("run-1", {"workflows.argoproj.io/workflow": "run", "pipeline/runid": "9"}),
        ("PipelineRun", "run", "", ""),
    ),
    "Notebook": (member("nb-0", {"notebook-name": "nb"}, stateful("nb")), ("Notebook", "nb", "", "0")),
    "Workspace": (
        member("ws-x-0", {"notebooks.kubeflow.org/workspace-name": "ws"}, stateful("ws-x")),
        ("Workspace", "ws", "", "0"),
    ),
    "Flyte": (
        member(
            "f-n0-0", {"execution-id": "f", "task-name": "train"}, ("flyte.lyft.com/v1alpha1", "flyteworkflow", "f")
        ),
        ("Flyte", "f", "train", ""),
    ),
    "SkyPilot": (
        member(
            "sky-ab-worker2",
            {"parent": "skypilot", "skypilot-cluster-name": "sky-ab", "ray-node-type": "worker"},
            annotations={"skypilot-managed-job-name": "bert"},
        ),
        ("SkyPilot", "bert", "worker", "2"),
    ),
    "Argo step under a DAG, in a workflow with a dot in its name": (
        member(
            "a.b-1",
            {"workflows.argoproj.io/workflow": "a.b"},
            None,
            {"workflows.argoproj.io/node-name": "a.b.fit(0:f(x))"},
        ),
        ("Workflow", "a.b", "fit", ""),
    ),
    "Flyte 1 by its execution": (
        member("e-n0-0", {"execution-id": "e"}, ("flyte.lyft.com/v1alpha1", "FlyteWorkflow", "object")),
        ("Flyte", "e", "", ""),
    ),
    "Flyte 2": (
        member("r-a0", {"run": "r", "task-name": "fit"}, ("flyte.org/v1", "TaskAction", "r-a0")),
        ("Flyte", "r", "fit", ""),
    ),
    "Flyte with no labels": (member("r-a0", {}, ("flyte.org/v1", "TaskAction", "a0")), ("Flyte", "a0", "", "")),
    "SkyPilot's head, by the exact name": (
        member(
            "sky-ab-head",
            {"parent": "skypilot", "skypilot-cluster-name": "sky-ab", "ray-node-type": "head"},
            annotations={"skypilot-cluster-name": "Sky"},
        ),
        ("SkyPilot", "Sky", "head", "0"),
    ),
    "SkyPilot by its label": (
        member("sky-x", {"parent": "skypilot", "skypilot-cluster-name": "new", "skypilot-cluster": "old"}),
        ("SkyPilot", "new", "", ""),
    ),
    "SkyPilot by its older label": (
        member("sky-x", {"parent": "skypilot", "skypilot-cluster": "old"}),
        ("SkyPilot", "old", "", ""),
    ),
    "SkyPilot with no name": (member("sky-x", {"parent": "skypilot"}), ("SkyPilot", "sky-x", "", "")),
    "Arena's TensorBoard is no member": (
        member("h-tb", {"app": "tf-horovod", "release": "h", "role": "tensorboard"}),
        ("Pod", "h-tb", "", ""),
    ),
    "Horovod's app with no release": (member("h", {"app": "tf-horovod"}), ("Pod", "h", "", "")),
    "half of a Ray submitter's labels": (member("s", {"ray.io/originated-from-crd": "RayJob"}), ("Pod", "s", "", "")),
    "Volcano's Job is not a batch Job": (
        member("v-0", {}, ("batch.volcano.sh/v1alpha1", "Job", "v")),
        ("VolcanoJob", "v", "", ""),
    ),
    "StatefulSet with an index label": (
        member("db-x", {"apps.kubernetes.io/pod-index": "4"}, stateful("db")),
        ("StatefulSet", "db", "", "4"),
    ),
    "a name that is only a number has no index": (member("7", {}, stateful("db")), ("StatefulSet", "db", "", "")),
    "DaemonSet": (member("agent-", {}, ("apps/v1", "DaemonSet", "agent")), ("DaemonSet", "agent", "", "")),
    "a batch Job's job-name is not Kubeflow's": (
        member("j-3-", {"job-name": "j"}, batch("j"), {INDEX: "3"}),
        ("Job", "j", "", "3"),
    ),
    "CronJob": (member("nightly-29969533-", {}, batch("nightly-29969533")), ("CronJob", "nightly", "", "")),
    "a Job that is only named like a CronJob's": (
        member("x-29969533-", {}, batch("x-29969533")),
        ("Job", "x-29969533", "", ""),
    ),
    "StatefulSet": (member("db-2", {}, stateful("db")), ("StatefulSet", "db", "", "2")),
    "Deployment": (
        member("web-5d4f-", {"pod-template-hash": "5d4f"}, ("apps/v1", "ReplicaSet", "web-5d4f")),
        ("Deployment", "web", "", ""),
    ),
    "bare ReplicaSet": (member("rs-", {}, ("apps/v1", "ReplicaSet", "rs")), ("ReplicaSet", "rs", "", "")),
    "any other owner": (member("i-", {}, ("serving.example.com/v1", "Model", "m")), ("Model", "m", "", "")),
    "no owner": (member("alone", {"release": "unrelated"}), ("Pod", "alone", "", "")),
    "no owner and no name": (member("alone-", {}), ("Pod", "alone", "", "")),
}


def with_gpus(count, name="node"):
    return template(container(name, count))


def job_template(gpus, **counts):
    return {"spec": {"template": with_gpus(gpus), **counts}}


def job_object(api_version, kind, **spec):
    return obj(api_version, kind, "j", spec=spec)


def train_job(runtime, kind="ClusterTrainingRuntime", **trainer):
    return job_object(TRAINER, "TrainJob", runtimeRef={"name": runtime, "kind": kind}, trainer=trainer)


def runtime(kind, name, nodes, namespace="", **steps):
    jobs = [{"name": step, "template": {"spec": {"template": each}}} for step, each in steps.items()]
    spec = {"mlPolicy": {"numNodes": nodes}, "template": {"spec": {"replicatedJobs": jobs}}}
    return obj(TRAINER, kind, name, namespace=namespace, spec=spec)


def ray_cluster(**group):
    return job_object(
        "ray.io/v1", "RayCluster", workerGroupSpecs=[{"groupName": "g", "template": with_gpus(1), **group}]
    )


def spark(**spec):
    return job_object("sparkoperator.k8s.io/v1beta2", "SparkApplication", **spec)


def workflow(*steps, **spec):
    return job_object("argoproj.io/v1alpha1", "Workflow", templates=list(steps), **spec)


TRAINER = "trainer.kubeflow.org/v1alpha1"
RUNTIMES = [
    runtime("ClusterTrainingRuntime", "torch", 2, node=with_gpus(8)),
    runtime("TrainingRuntime", "torch", 3, "team-a", node=with_gpus(4)),
    runtime(
        "ClusterTrainingRuntime",
        "mpi",
        2,
        launcher=with_gpus(0),
        node=template(container("node", 8), container("helper", 1)),
    ),
]
RAY = {
    "headGroupSpec": {"template": with_gpus(0)},
    "workerGroupSpecs": [{"groupName": "g", "replicas": 3, "numOfHosts": 2, "template": with_gpus(4)}],
}
RAY_ROLES = [("head", 1, 0), ("g", 6, 4)]

# name: (job object, [(role, pods, GPUs of each)], GPUs in all). None is not known.
JOBS = {
    "Job runs no more than its completions": (
        job_object("batch/v1", "Job", **job_template(2, parallelism=8, completions=3)["spec"]),
        [("", 3, 2)],
        6,
    ),
    "Job runs no more than its parallelism": (
        job_object("batch/v1", "Job", **job_template(2, completions=100)["spec"]),
        [("", 1, 2)],
        2,
    ),
    "CronJob": (job_object("batch/v1", "CronJob", jobTemplate=job_template(1, parallelism=3)), [("", 3, 1)], 3),
    "scaled to zero": (deployment("j", replicas=0), [("", 0, 1)], 0),
    **{kind: (deployment("j", kind=kind, replicas=2), [("", 2, 1)], 2) for kind in ("StatefulSet", "ReplicaSet")},
    "DaemonSet": (job_object("apps/v1", "DaemonSet", template=with_gpus(1)), [("", 1, 1)], 1),
    "chief and evaluator without GPUs": (
        kubeflow_job("TFJob", "j", Chief=(1, 0), Evaluator=(1, 0), Worker=(2, 1)),
        [("chief", 1, 0), ("evaluator", 1, 0), ("worker", 2, 1)],
        2,
    ),
    **{
        kind: (kubeflow_job(kind, "j", Worker=(3, 2)), [("worker", 3, 2)], 6)
        for kind in ("PyTorchJob", "XGBoostJob", "PaddleJob", "JAXJob", "MPIJob")
    },
    "MPIJob v1alpha1": (
        job_object("kubeflow.org/v1alpha1", "MPIJob", replicas=3, template=with_gpus(2)),
        [("worker", 3, 2)],
        6,
    ),
    "elastic training": (
        job_object(
            "kai.alibabacloud.com/v1alpha1",
            "TrainingJob",
            etReplicaSpecs={"worker": {"replicas": 3, "template": with_gpus(1)}},
        ),
        [("worker", 3, 1)],
        3,
    ),
    "JobSet": (
        job_object(
            "jobset.x-k8s.io/v1alpha2",
            "JobSet",
            replicatedJobs=[{"name": "w", "replicas": 2, "template": job_template(4, parallelism=3)}],
        ),
        [("w", 6, 4)],
        24,
    ),
    "TrainJob by its runtime": (train_job("torch"), [("node", 2, 8)], 16),
    "TrainJob by its namespace's runtime": (train_job("torch", "TrainingRuntime"), [("node", 3, 4)], 12),
    "TrainJob over its runtime, whose other steps and containers stay": (
        train_job("mpi", numNodes=3, resourcesPerNode={"limits": {GPU: 2}}),
        [("launcher", 1, 0), ("node", 3, 3)],
        9,
    ),
    "TrainJob with no runtime at hand": (train_job("other"), [("node", 1, None)], None),
    "TrainJob that needs no runtime": (train_job("other", resourcesPerNode={"limits": {GPU: 2}}), [("node", 1, 2)], 2),
    "LeaderWorkerSet": (
        job_object(
            "leaderworkerset.x-k8s.io/v1",
            "LeaderWorkerSet",
            replicas=2,
            leaderWorkerTemplate={"size": 3, "workerTemplate": with_gpus(8)},
        ),
        [("leader", 2, 8), ("worker", 4, 8)],
        48,
    ),
    "LeaderWorkerSet of leaders alone": (
        job_object(
            "leaderworkerset.x-k8s.io/v1",
            "LeaderWorkerSet",
            leaderWorkerTemplate={"leaderTemplate": with_gpus(1), "workerTemplate": with_gpus(8)},
        ),
        [("leader", 1, 1), ("worker", 0, 8)],
        1,
    ),
    "RayCluster": (job_object("ray.io/v1", "RayCluster", **RAY), RAY_ROLES, 24),
    "RayJob": (job_object("ray.io/v1", "RayJob", rayClusterSpec=RAY), RAY_ROLES, 24),
    "RayService": (job_object("ray.io/v1", "RayService", rayClusterConfig=RAY), RAY_ROLES, 24),
    "RayJob on an existing cluster": (
        job_object("ray.io/v1", "RayJob", clusterSelector={"ray.io/cluster": "c"}),
        [],
        0,
    ),
    "a Ray group is raised to its least": (ray_cluster(replicas=1, minReplicas=2), [("g", 2, 1)], 2),
    "a Ray group is cut to its most": (ray_cluster(replicas=9, maxReplicas=4), [("g", 4, 1)], 4),
    "a Ray group has no most by default": (ray_cluster(replicas=1000), [("g", 1000, 1)], 1000),
    "a Ray group of no size": (ray_cluster(), [("g", 0, 1)], 0),
    "a suspended Ray group": (ray_cluster(replicas=2, suspend=True), [("g", 0, 1)], 0),
    "Volcano, where a task has no pods by default": (
        job_object(
            "batch.volcano.sh/v1alpha1",
            "Job",
            tasks=[{"name": "w", "replicas": 4, "template": with_gpus(1)}, {"name": "x", "template": with_gpus(2)}],
        ),
        [("w", 4, 1), ("x", 0, 2)],
        4,
    ),
    "Spark": (
        spark(executor={"instances": 5, "gpu": {"name": GPU, "quantity": 2}}),
        [("driver", 1, 0), ("executor", 5, 2)],
        10,
    ),
    "Spark with a pod template": (
        spark(driver={"template": with_gpus(2)}, executor={"gpu": {"quantity": 1}}),
        [("driver", 1, 2), ("executor", 1, 1)],
        3,
    ),
    "Spark with no executors": (
        spark(executor={"instances": 0, "gpu": {"quantity": 1}}),
        [("driver", 1, 0), ("executor", 0, 1)],
        0,
    ),
    "Spark on another vendor's cards": (
        spark(executor={"gpu": {"name": "amd.com/gpu", "quantity": 1}}),
        [("driver", 1, 0), ("executor", 1, None)],
        None,
    ),
    **{
        f"Spark starts with its {key}": (
            spark(dynamicAllocation={key: 3}, executor={"instances": 2, "gpu": {"quantity": 1}}),
            [("driver", 1, 0), ("executor", 3, 1)],
            3,
        )
        for key in ("initialExecutors", "minExecutors")
    },
    "a Workflow needs its largest step": (
        workflow(
            {"name": "a", "container": container(gpus=1)},
            {"name": "dag", "dag": {}},
            {"name": "b", "script": container(gpus=4)},
        ),
        [("a", 1, 1), ("b", 1, 4)],
        4,
    ),
    "a Workflow step's other containers": (
        workflow(
            {
                "name": "set",
                "containerSet": {"containers": [container("x", 1), container("y", 1)]},
                "sidecars": [container("s", 1)],
            },
            {"name": "init", "container": container(), "initContainers": [container("i", 2)]},
        ),
        [("set", 1, 3), ("init", 1, 2)],
        3,
    ),
    "a Workflow step with KAI's fraction": (
        workflow(
            {
                "name": "a",
                "script": {"image": "x"},
                "metadata": {"annotations": {"gpu-fraction": "0.5", "gpu-fraction-container-name": "main"}},
            }
        ),
        [("a", 1, 1)],
        1,
    ),
    "a Workflow from a template elsewhere": (workflow(workflowTemplateRef={"name": "t"}), [("t", 1, None)], None),
    "Notebook": (job_object("kubeflow.org/v1", "Notebook", template=with_gpus(1)), [("", 1, 1)], 1),
}


def asking(limits):
    return pod("p", container(limits=limits))


# name: (pod, (count, sharing, MIG profile, share)), with no node known.
REQUESTS = {
    "whole cards": (asking({GPU: "2"}), (2, "depends-on-node", "", None)),
    "a number": (asking({GPU: 1}), (1, "depends-on-node", "", None)),
    "thousandths": (asking({GPU: "1000m"}), (1, "depends-on-node", "", None)),
    "renamed replicas": (asking({f"{GPU}.shared": "1"}), (1, "shared", "", None)),
    "MIG": (asking({"nvidia.com/mig-1g.10gb": "1"}), (1, "depends-on-node", "1g.10gb", None)),
    "time-sliced MIG": (asking({"nvidia.com/mig-3g.20gb.shared": "1"}), (1, "shared", "3g.20gb", None)),
    "HAMi cores": (
        asking({GPU: "2", "nvidia.com/gpucores": "30", "nvidia.com/gpumem": "3000"}),
        (2, "fraction", "", 0.6),
    ),
    "HAMi memory alone": (asking({"nvidia.com/gpumem": "3k"}), (1, "fraction", "", None)),
    "Volcano vGPU": (asking({"volcano.sh/vgpu-number": "1", "volcano.sh/vgpu-cores": "25"}), (1, "fraction", "", 0.25)),
    "Aliyun": (asking({"aliyun.com/gpu-mem": "8"}), (1, "fraction", "", None)),
    "DRA by its implicit resource": (
        asking({"deviceclass.resource.kubernetes.io/gpu.nvidia.com": "1"}),
        (1, "depends-on-node", "", None),
    ),
    "KAI fraction": (
        pod("p", container(), annotations={"gpu-fraction": "0.5", "gpu-fraction-num-devices": "2"}),
        (2, "fraction", "", 1.0),
    ),
    "KAI memory": (pod("p", container(), annotations={"gpu-memory": "2000"}), (1, "fraction", "", None)),
    "an init container alone": (
        pod("p", container(), initContainers=[container("init", 1)]),
        (1, "depends-on-node", "", None),
    ),
    "GKE time-sharing": (
        pod(
            "p",
            nodeSelector={
                "cloud.google.com/gke-gpu-sharing-strategy": "time-sharing",
                "cloud.google.com/gke-max-shared-clients-per-gpu": "8",
            },
        ),
        (1, "time-slicing", "", 0.125),
    ),
}
