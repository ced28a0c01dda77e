"""Pods as each framework makes them, and each way to ask for a GPU. The unit tests and the API server's share them."""

from tests.testbed.objects import GPU, container, obj, owner, pod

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
