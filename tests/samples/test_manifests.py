"""`explain` on the public example manifests. They are not in this repository: SAMPLES names their folder."""

import json
import os
from collections import defaultdict
from pathlib import Path

import pytest

from tests.testbed.processes import run

FOLDER = Path(os.environ["SAMPLES"], "manifests")
# By file: each job's kind, queue and total. Model-labelled, from reading the files.
EXPECTED = {
    "argo-workflows/dag-diamond": [("Workflow", "", 0)],
    "hami/default_use": [("Pod", "", 1)],
    "hami/mig_example": [("Pod", "", 1)],
    "hami/use_memory_fraction": [("Pod", "", 2)],
    "jobset/depends-on": [("JobSet", "", 0)],
    **{f"kai/gpu-{name}": [("Pod", "default-queue", 1)] for name in ("memory", "sharing", "sharing-init-container")},
    "kuberay/ray-cluster.kai-gpu-sharing": [("RayCluster", "team-a", 2)],
    "kuberay/ray-job.batch-inference": [("RayJob", "", 4)],
    "kuberay/ray-job.yunikorn-scheduler": [("RayJob", "root.test", 0)],
    "kuberay/ray-service.stable-diffusion": [("RayService", "", 1)],
    "kueue/kueue-pod-group": [("Pod", "user-queue", 0)] * 2,
    "kueue/sample-cronjob": [("CronJob", "user-queue", 0)],
    "kueue/sample-statefulset": [("StatefulSet", "user-queue", 0)],
    "mpi-operator/tensorflow-benchmarks": [("MPIJob", "", 2)],
    "notebooks/notebook-v1": [("Notebook", "", 0)],
    **{f"nvidia-dra/gpu-test{name}": [("Pod", "", 1)] * 2 for name in ("1", "1-v1beta1", "3")},
    "nvidia-dra/gpu-test2": [("Pod", "", 1)],
    "nvidia-dra/gpu-test5": [("Pod", "", 2)],
    "nvidia-dra/gpu-test6": [("Deployment", "", 4)],
    "nvidia-dra/imex-test1": [("Deployment", "", 2)] * 4,
    "pod-dumps/volcano-job-pod.metadata-only": [("VolcanoJob", "default", None)],
    "spark-operator/spark-pi-yunikorn": [("SparkApplication", "root.default", 0)],
    "trainer/03-kueue-integration": [("TrainJob", "training-queue", 0)],
    "trainer/lammps-train-gpus": [("TrainJob", "", 2)],
    "training-operator/jaxjob-cpu-demo": [("JAXJob", "", 0)],
    "training-operator/mpijob-v1-tensorflow-mnist": [("MPIJob", "", 0)],
    "training-operator/multi_worker_tfjob": [("TFJob", "", 2)],
    "training-operator/pytorch_job_mnist_nccl": [("PyTorchJob", "", 2)],
    "training-operator/pytorchjob-elastic-imagenet": [("PyTorchJob", "", 0)],
    "training-operator/tfjob-dist-mnist": [("TFJob", "", 0)],
    "training-operator/xgboostjob": [("XGBoostJob", "", 0)],
    "volcano/job": [("VolcanoJob", "default", 0)],
    "yunikorn/gang-job-timeout": [("Job", "fifo", 0)],
    "yunikorn/gang-job": [("Job", "root.sandbox", 0)],
    "yunikorn/tf-gpu-time-slicing": [("TFJob", "", 2)],
    "yunikorn/tf-job-mnist": [("TFJob", "root.sandbox", 0)],
    "yunikorn/time-slicing-deployment": [("Deployment", "", 5)],
}


@pytest.fixture(scope="module")
def explained():
    done = run("gpuledger", "explain", "-f", FOLDER, "-o", "json")
    assert done.returncode == 0, done.stderr
    by_file = defaultdict(list)
    for job in json.loads(done.stdout):
        by_file[job["file"]].append((job["kind"], job["queue"], job["requestGPUs"]))
    return by_file, done.stderr


def test_no_public_manifest_or_schema_draws_a_warning(explained):
    more = [word for name in ("more-manifests", "crds") for word in ("-f", FOLDER.parent / name)]
    done = run("gpuledger", "explain", "--strict", *more)
    assert done.returncode == 0, done.stderr
    assert "warning: " not in explained[1]


@pytest.mark.parametrize("file", sorted(FOLDER.rglob("*.yaml")), ids=lambda file: file.name)
def test_each_file_gives_its_jobs_or_says_why_it_has_none(explained, file):
    by_file, notes = explained
    assert by_file[str(file)] == EXPECTED.get(str(file.relative_to(FOLDER).with_suffix("")), [])
    assert (f"{file} holds no job: " in notes) == (not by_file[str(file)])
