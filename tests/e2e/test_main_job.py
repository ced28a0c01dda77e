"""From `kubectl create` to per-container figures, with the unmodified image and chart."""

import json
import subprocess
from pathlib import Path

import pytest

from gpuledger.reader.holdings.kubelet import KubeletSocket, parse_allocatable
from gpuledger.workloads.kinds import JOB_KINDS
from tests.testbed.kube import create, get, install_crd, kubectl, namespace
from tests.testbed.objects import A, B, container, deployment, job, kubeflow_job, kubeflow_pod, ours, pod
from tests.testbed.processes import ROOT, eventually
from tests.testbed.simulated import capture, wire_replies

GIB = 1024**3
BUSY = "container_gpu_mean_utilization_ratio"
RESTRICTED = {
    "runAsNonRoot": True,
    "runAsUser": 1000,
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}
KUEUE = {"kueue.x-k8s.io/queue-name": "research"}


@pytest.fixture
def team(bed):
    yield namespace("team-a")
    bed.clear("team-a")


def test_pods_of_each_kind_are_annotated(bed, team):
    shared = {"gpu-count": "1", "gpu-sharing": "time-slicing", "gpu-replicas": "4", "gpu-share": "0.25"}
    common = {"scheduler": "default-scheduler", "user": "admin", **shared}
    expected = [
        (job("sweep", labels=KUEUE, pods=2), 2, {"job-kind": "Job", "index": "1", "queue": "research"}),
        (deployment("serve"), 1, {"job-kind": "Deployment"}),
        (deployment("shard", kind="StatefulSet"), 1, {"job-kind": "StatefulSet", "index": "0"}),
        (pod("bare"), 1, {"job-kind": "Pod"}),
    ]
    for obj, pods, own in expected:
        annotations = ours(bed.start(obj, pods=pods)[-1])
        assert json.loads(annotations.pop("gpu-requests"))["main"]["resources"] == {"nvidia.com/gpu": 1}
        assert annotations == {"job": obj["metadata"]["name"], **common, **own}
    assert ours(create(pod("cpu-only", container()))) == {}


def test_a_tfjob_under_yunikorn_is_annotated_with_its_parameter_server(bed, team):
    install_crd(JOB_KINDS["TFJob"])
    tfjob = create(kubeflow_job("TFJob", "style-transfer", PS=(1, 0), Worker=(2, 2)))
    placed = {"labels": {"applicationId": "tf-001", "queue": "root.research"}, "schedulerName": "yunikorn"}
    identity = {"job": "style-transfer", "job-kind": "TFJob", "scheduler": "yunikorn", "queue": "root.research"}
    identity |= {"app-id": "tf-001", "user": "admin"}
    server = create(kubeflow_pod(tfjob, "ps", 0, container(), **placed))
    worker = create(kubeflow_pod(tfjob, "worker", 1, container(gpus=2), **placed))
    assert ours(server) == identity | {"role": "ps", "index": "0", "gpu-count": "0"}
    assert ours(worker).items() >= (identity | {"role": "worker", "index": "1", "gpu-share": "0.5"}).items()
    kubectl("delete", "tfjob", "style-transfer", "-n", team)


def test_each_of_three_containers_on_a_card_gets_its_own_figure(bed, team):
    pair = job("pair", container("heavy", 1, load="0.5,10"), container("light", 1, load="0.3,4"), labels=KUEUE)
    bed.start(pair, on=[bed.a])
    bed.start(job("sleeper", container("idle", 1, load="0,2"), labels=KUEUE), on=[bed.a])

    def each_has_its_own():
        metrics = bed.metrics()
        busy = [metrics.value(BUSY, container=name, gpu_uuid=A) for name in ("heavy", "light", "idle")]
        assert busy == [pytest.approx(0.5, abs=0.05), pytest.approx(0.3, abs=0.05), 0]
        return metrics

    metrics = eventually(each_has_its_own, 120, 1)
    assert metrics.total("container_gpu_utilization_ratio") == pytest.approx(0.8, abs=0.02)
    assert metrics.value("gpu_utilization_ratio", gpu_uuid=A) == pytest.approx(0.8)
    heavy = metrics.one("container_gpu_memory_used_bytes", container="heavy")
    assert heavy.value == 10 * GIB
    wanted = {"job_name": "pair", "job_kind": "Job", "queue": "research", "user": "admin", "node": "gpu-node"}
    assert heavy.labels.items() >= (wanted | {"sharing": "time-slicing", "allocator": "device-plugin"}).items()
    assert [each.value for each in metrics.find("container_gpu_held_ratio")] == [0.25] * 3
    assert metrics.problems == set()
    lint = subprocess.run(["promtool", "check", "metrics"], input=metrics.text, capture_output=True, text=True)
    assert lint.returncode == 0, lint.stderr

    rows = [line.split() for line in bed.cli("top", "job", "pair", "-n", team).stdout.splitlines()]
    assert [row[row.index(name) - 1] for name in ("heavy", "light") for row in rows if name in row] == [
        "10240.0/49152.0(MiB)",
        "4096.0/49152.0(MiB)",
    ]


def test_the_webhooks_metrics_pass_promtool(bed):
    text = bed.scrape(bed.pods_of("webhook")[0], 8080).text
    lint = subprocess.run(["promtool", "check", "metrics"], input=text, capture_output=True, text=True)
    assert lint.returncode == 0, lint.stderr


def test_the_sidecar_reports_its_own_containers_in_a_restricted_namespace(bed):
    labels = {"pod-security.kubernetes.io/enforce": "restricted", "gpuledger.io/sidecar": "true"}
    here = namespace("restricted", **labels)
    guaranteed = {"limits": {"cpu": "50m", "memory": "32Mi"}, "securityContext": RESTRICTED}
    containers = container("heavy", 1, load="0.5,10", **guaranteed), container("light", 1, load="0.3,4", **guaranteed)
    bed.start(pod("neighbour", container("other", 1, load="0.1,1"), namespace=namespace("team-a")), on=[bed.b])
    (running,) = bed.start(job("inside", *containers, namespace=here), on=[bed.b])
    assert running["status"]["qosClass"] == "Guaranteed"
    (injected,) = running["spec"]["initContainers"]
    assert [mount["name"] for mount in injected["volumeMounts"]] == ["gpuledger-no-token"]

    def both_readers_agree():
        inside, node = bed.scrape(running), bed.metrics()
        for name, duty, gib in (("heavy", 0.5, 10), ("light", 0.3, 4)):
            own = {"container": name, "gpu_uuid": B, "job_name": "inside"}
            assert inside.value(f"sidecar_{BUSY}", **own) == pytest.approx(duty, abs=0.06)
            assert inside.value(f"sidecar_{BUSY}", **own) == pytest.approx(node.value(BUSY, **own), abs=0.04)
            memory = "container_gpu_memory_used_bytes"
            assert inside.value(f"sidecar_{memory}", **own) == node.value(memory, **own) == gib * GIB
        return inside, node

    inside, node = eventually(both_readers_agree, 150, 1)
    assert not inside.find(f"sidecar_{BUSY}", container="other")
    assert {each.name for each in inside.samples}.isdisjoint(each.name for each in node.samples)
    (row,) = bed.json("top", "job", "-n", here)
    assert (row["heldGPUs"], row["usedGPUMemory"]) == (0.5, 14 * GIB)
    bed.clear(here)
    bed.clear("team-a")


@pytest.mark.parametrize("host_network", [False, True])
def test_jobs_with_the_sidecar_complete_and_release_their_replicas(bed, team, host_network):
    """On the host's network the second sidecar finds its port taken."""
    labels, spec = {"gpuledger.io/sidecar": "true"}, {"hostNetwork": host_network, "terminationGracePeriodSeconds": 60}
    create(job("short", container(gpus=1, load="0.5,1", seconds=4), labels=labels, pods=2, **spec))
    kubectl("wait", "--for=condition=Complete", "job/short", "-n", team, "--timeout=50s")
    for finished in get("pods", "-n", team)["items"]:
        (sidecar,) = finished["status"]["initContainerStatuses"]
        assert (finished["status"]["qosClass"], sidecar["restartCount"]) == ("BestEffort", 0)
        assert sidecar["state"]["terminated"]["exitCode"] == 0
    logs = kubectl("logs", "-n", team, "-l", "job-name=short", "-c", "gpuledger-reader").stdout
    assert ("Address already in use" in logs) == host_network
    assert logs.count("totals of team-a/short-") == 2
    eventually(lambda: not bed.metrics().find("container_gpu_held_ratio", job_name="short"))
    assert bed.metrics().total("container_gpu_busy_seconds_total", job_name="short", allocator="device-plugin") > 1


def test_the_example_job_runs_and_shows_in_top(bed, team):
    manifest = Path(ROOT, "deploy/examples/job.yaml").read_text().replace("busybox:1.37", "localhost/busybox:lab")
    kubectl("create", "-n", team, "-f", "-", stdin=manifest)
    eventually(lambda: [row["heldGPUs"] for row in bed.json("top", "job", "-n", team)] == [0.25], 60)


def test_the_stand_in_plugin_has_the_ids_and_labels_of_nvidias_own(bed):
    offered = parse_allocatable(wire_replies("device-plugin-time-slicing/mixed")["GetAllocatableResources"])
    assert set(KubeletSocket(Path("/var/lib/kubelet/pod-resources/kubelet.sock")).allocatable()) == set(offered)
    labels = {key: value for key, value in get("node", "gpu-node")["metadata"]["labels"].items() if "nvidia" in key}
    assert labels and labels.items() <= capture("device-plugin-time-slicing/gfd-labels.json").items()
