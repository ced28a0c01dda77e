"""Pods that ran under the real YuniKorn and Kubeflow's operator, through the webhook and both readers."""

import json

import pytest

from gpuledger.workloads.kinds import JOB_KINDS
from gpuledger.workloads.objects import only
from gpuledger.workloads.quantity import parse_quantity
from tests.testbed.kube import create, install_crd, kubectl, namespace
from tests.testbed.objects import A, B, kubeflow_job, obj, ours, owner_of
from tests.testbed.processes import eventually
from tests.testbed.simulated import capture

GIB = 1024**3
BUSY, MEMORY = "container_gpu_mean_utilization_ratio", "container_gpu_memory_used_bytes"


def submitted(case, name, load=None, owner=None):
    """The captured pod without what admission added. It names its node, since no YuniKorn runs here to bind it."""
    (pod,) = [each for each in capture(f"yunikorn/{case}.pods.json")["items"] if each["metadata"]["name"] == name]
    metadata, spec = only(pod["metadata"], "name", "namespace", "labels", "annotations"), pod["spec"]
    metadata["annotations"] = {key: text for key, text in metadata["annotations"].items() if "gpuledger" not in key}
    metadata["ownerReferences"] = [owner_of(owner)] if owner else []
    for added in ("initContainers", "shareProcessNamespace", "volumes"):
        spec.pop(added, None)
    (container,) = spec["containers"]
    container.pop("volumeMounts", None)
    container.setdefault("env", []).extend([{"name": "SIMULATED_LOAD", "value": load}] if load else [])
    container["command"] = ["sleep", "9999"]
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def as_job(pod, name, pods):
    labels = {key: value for key, value in pod["metadata"]["labels"].items() if key.startswith("yunikorn")}
    template = {"metadata": {"labels": labels, "annotations": pod["metadata"]["annotations"]}, "spec": pod["spec"]}
    return obj("batch/v1", "Job", name, spec={"parallelism": pods, "completions": pods, "template": template})


@pytest.fixture
def with_sidecars(bed):
    install_crd(JOB_KINDS["TFJob"])
    names = [namespace(name, **{"gpuledger.io/sidecar": "true"}) for name in ("kubeflow", "team-a")]
    yield
    for name in names:
        kubectl("delete", "tfjobs", "--all", "-n", name)
        bed.clear(namespace(name))


@pytest.mark.usefixtures("with_sidecars")
def test_a_time_sliced_tfjob_and_two_gangs_get_each_containers_own_figure_from_both_readers(bed):
    assert bed.a.latest.stamp / 1e6 < bed.driver.machine.wall() / 1000, "the card's timer counts from boot"
    smoke = create(kubeflow_job("TFJob", "tf-smoke-gpu", "kubeflow", PS=(1, 0), Worker=(1, 2)))
    (server,) = bed.start(submitted("4-unique-app-ids", "tf-smoke-gpu-ps-0", owner=smoke))
    (worker,) = bed.start(submitted("4-unique-app-ids", "tf-smoke-gpu-worker-0", "0.5,14", smoke), on=[bed.a])
    gang_job = create(kubeflow_job("TFJob", "tf-gang", Worker=(2, 1)))
    (first,) = bed.start(submitted("3-admission-controller", "tf-gang-worker-0", "0.3,9", gang_job), on=[bed.a])
    (second,) = bed.start(submitted("3-admission-controller", "tf-gang-worker-1", "0,5", gang_job), on=[bed.a])
    (placeholder,) = bed.start(submitted("3-admission-controller", "tg-tf-gang-app-tg-95um83p0om"), on=[bed.b])
    member = submitted("5-sidecar-in-gang", "with-sidecar-rn8kc", "0.35,3")
    hard_gang = bed.start(as_job(member, "with-sidecar", 2), on=[bed.b], pods=2)

    assert [ours(each)["role"] for each in (server, worker, placeholder)] == ["ps", "worker", "placeholder"]
    assert not any("initContainers" in each["spec"] for each in (server, placeholder))
    for pod in (first, second, *hard_gang):
        (group,) = json.loads(pod["metadata"]["annotations"]["yunikorn.apache.org/task-groups"])
        containers = pod["spec"]["initContainers"] + pod["spec"]["containers"]
        for resource in ("cpu", "memory", "nvidia.com/gpu"):
            asked = sum(parse_quantity(each["resources"].get("requests", {}).get(resource, 0)) for each in containers)
            assert asked <= parse_quantity(group["minResource"].get(resource, 0)), "it outgrew its placeholder"

    expected = [
        (worker, "tf-smoke-gpu", A, 0.5, 0.5, 14),
        (first, "tf-gang", A, 0.25, 0.3, 9),
        (second, "tf-gang", A, 0.25, 0, 5),
        *((pod, "with-sidecar", B, 0.25, 0.35, 3) for pod in hard_gang),
    ]

    def each_has_its_own():
        of_node = bed.metrics()
        for pod, job, card, held, duty, gib in expected:
            own = {"pod": pod["metadata"]["name"], "job_name": job, "gpu_uuid": card, "scheduler": "yunikorn"}
            for metrics, prefix in ((of_node, ""), (bed.scrape(pod), "sidecar_")):
                found = [metrics.value(prefix + name, **own) for name in ("container_gpu_held_ratio", BUSY, MEMORY)]
                assert found == [held, pytest.approx(duty, abs=0.06 if duty else 0), gib * GIB], (prefix, own)
        return of_node

    metrics = eventually(each_has_its_own, 180, 1)
    assert metrics.value("container_gpu_idle_duration_seconds", pod="tf-gang-worker-1") > 0
    assert metrics.total("queue_gpu_reserved_seconds_total") > 0 and metrics.problems == set()
    rows = {row["name"]: row for row in bed.json("top", "job", "-A")}
    assert [rows[name]["heldGPUs"] for name in ("tf-smoke-gpu", "tf-gang", "with-sidecar")] == [0.5] * 3
    assert rows["tf-gang"]["reservedGPUs"] == 1


@pytest.mark.usefixtures("with_sidecars")
def test_a_placeholder_is_booked_to_the_job_and_user_of_a_pod_that_is_on_no_node(bed):
    waiting = submitted("3-admission-controller", "autogang-cshwh")
    del waiting["spec"]["nodeName"]
    waiting = create(waiting)
    placeholder = submitted("3-admission-controller", "tg-yunikorn-team-a-autogen-tg-ieoo3nlocu")
    placeholder["metadata"]["ownerReferences"] = [owner_of(waiting) | {"controller": False}]
    bed.start(placeholder)
    own = {"role": "placeholder", "job_name": "autogang-cshwh", "job_kind": "Pod", "user": "bob"}
    assert eventually(lambda: bed.metrics().total("container_gpu_held_seconds_total", **own), 60, 1) > 0
    (row,) = bed.json("top", "job", "-n", "team-a")
    assert (row["name"], row["user"], row["reservedGPUs"]) == ("autogang-cshwh", "bob", 1)
