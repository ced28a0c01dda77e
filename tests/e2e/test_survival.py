"""Faults, while GPU pods are being created. These run last, and end by uninstalling."""

import base64
import itertools
import json
import os
import signal
import threading
import time
from contextlib import contextmanager

import pytest

from certs.pki import parse_certificates
from tests.testbed.kube import create, get, helm, kubectl, namespace, stop_component
from tests.testbed.objects import container, job, ours, pod
from tests.testbed.processes import ROOT, eventually, run

NAMES = (f"p{number}" for number in itertools.count())


class Creations:
    def __init__(self):
        self.created = self.unannotated = self.server_away = 0
        self.slowest, self.failures = 0.0, []

    def create_one(self):
        manifest, started = json.dumps(pod(next(NAMES), namespace="stream", schedulerName="nobody")), time.monotonic()
        done = kubectl("create", "--raw", "/api/v1/namespaces/stream/pods", "-f", "-", stdin=manifest, check=False)
        if done.returncode == 0:
            self.created += 1
            self.unannotated += "job" not in ours(json.loads(done.stdout))
            self.slowest = max(self.slowest, time.monotonic() - started)
        elif "webhook" not in done.stderr and any(word in done.stderr for word in ("refused", "EOF", "reset", "ready")):
            self.server_away += 1
        else:
            self.failures.append(done.stderr)


@pytest.fixture
def fault(bed, request, capsys):
    """While it is entered, pods are created without pause. Afterwards none has failed, and the webhook is whole."""
    namespace("stream")
    namespace("team-a")

    @contextmanager
    def while_pods_are_created():
        creations, stop = Creations(), threading.Event()

        def keep_creating():
            while not stop.wait(0.1):
                creations.create_one()

        thread = threading.Thread(target=keep_creating)
        thread.start()
        try:
            eventually(lambda: creations.created >= 3)
            yield creations
            so_far = creations.created
            eventually(lambda: creations.created >= so_far + 10, 60)
        finally:
            stop.set()
            thread.join()
        with capsys.disabled():
            print(f"\n{request.node.name}: {vars(creations)}")
        assert creations.failures == []

    yield while_pods_are_created
    kubectl("delete", "--raw", "/api/v1/namespaces/stream/pods")
    bed.clear("team-a")


def wait_for_webhook(bed):
    kubectl("rollout", "status", "deployment/gpuledger-webhook", "-n", "gpuledger", "--timeout=120s")
    eventually(lambda: all("job" in ours(create(pod("probe"), "--dry-run=server")) for _ in range(5)), 60)


def assert_attributed(bed, name):
    def busy():
        found = bed.metrics().value("container_gpu_utilization_ratio", job_name=name, job_kind="Job")
        assert found == pytest.approx(0.4)

    eventually(busy, 90, 0.5)


def start_job(bed, name="during"):
    return bed.start(job(name, container(gpus=1, load="0.4,1")), on=[bed.a])[0]


def bundle():
    webhooks = get("mutatingwebhookconfiguration", "gpuledger")["webhooks"]
    return parse_certificates(base64.b64decode(webhooks[0]["clientConfig"].get("caBundle", "")))


def serials(bed):
    name = "webhook_certificate_expiry_timestamp_seconds"
    return {bed.scrape(each, 8080).one(name).labels["serial"] for each in bed.pods_of("webhook")}


def test_one_replica_is_killed(bed, fault):
    with fault():
        os.kill(bed.pids_of("webhook")[0], signal.SIGKILL)
        start_job(bed)
        wait_for_webhook(bed)
    assert_attributed(bed, "during")


def test_both_replicas_are_killed(bed, fault):
    with fault() as creations:
        pids = bed.pids_of("webhook")
        kubectl("scale", "deployment/gpuledger-webhook", "-n", "gpuledger", "--replicas=0")
        for pid in pids:
            os.kill(pid, signal.SIGKILL)
        assert ours(start_job(bed)) == {}
        assert_attributed(bed, "during")
        missed = bed.json("audit", "--rule", "missed-webhook", "-n", "team-a", status=1)["findings"]
        assert [finding["job_name"] for finding in missed] == ["during"]
        assert "no pods" in bed.json("doctor", status=1)["checks"][0]["detail"]
        kubectl("scale", "deployment/gpuledger-webhook", "-n", "gpuledger", "--replicas=2")
        wait_for_webhook(bed)
    assert creations.unannotated > 0


def test_one_replica_is_frozen(bed, fault):
    def reviews(each):
        return bed.scrape(each, 8080).total("webhook_reviews_total")

    with fault() as creations:
        before = [reviews(each) for each in bed.pods_of("webhook")]
        so_far = creations.created
        eventually(lambda: creations.created > so_far + 3)
        # The API server keeps its connection, so freeze the replica that it is talking to.
        in_use = max(zip(bed.pods_of("webhook"), before, strict=True), key=lambda each: reviews(each[0]) - each[1])[0]
        (pid,) = bed.pids_of("webhook", [in_use])
        os.kill(pid, signal.SIGSTOP)
        try:
            # Before the job, whose review could be the one that times out and closes the connection.
            eventually(lambda: creations.unannotated > 0)
            start_job(bed)
            assert_attributed(bed, "during")
        finally:
            os.kill(pid, signal.SIGCONT)
        wait_for_webhook(bed)


def test_the_release_is_upgraded(bed, fault):
    with fault() as creations:
        before = {each["metadata"]["name"] for each in bed.pods_of("webhook")}
        bed.install("certificates.leafLifetime=1m", "certificates.caLifetime=2m")
        start_job(bed)
        eventually(lambda: len(get("pods", "-n", "gpuledger")["items"]) == 3, 60, 0.5)
        assert before.isdisjoint(each["metadata"]["name"] for each in bed.pods_of("webhook"))
    assert creations.unannotated == 0
    assert_attributed(bed, "during")


def test_the_leaf_and_the_ca_rotate_by_themselves(bed, fault):
    bed.install("certificates.leafLifetime=1m", "certificates.caLifetime=2m")
    with fault() as creations:
        seen = serials(bed)
        done = run("gpuledger-certs", "rotate", "--ca", "--leaf-lifetime=1m", "--ca-lifetime=2m")
        assert done.returncode == 0, done.stderr
        short_lived = bundle()[0]
        start_job(bed)

        def replaced():
            seen.update(serials(bed))
            return short_lived not in bundle()

        eventually(replaced, 150, 1)
        assert len(bundle()) == 1 and len(seen) >= 4
    assert creations.unannotated == 0
    assert [each["status"]["containerStatuses"][0]["restartCount"] for each in bed.pods_of("webhook")] == [0, 0]
    assert_attributed(bed, "during")


def test_the_secret_is_deleted(bed, fault):
    with fault() as creations:
        old = bundle()[0]
        kubectl("delete", "secret", "gpuledger-webhook-tls", "-n", "gpuledger")
        start_job(bed)
        eventually(lambda: old not in bundle(), 60, 0.5)
    assert creations.unannotated == 0
    assert_attributed(bed, "during")


def test_the_api_server_is_restarted(bed, fault):
    start_job(bed, "before")
    assert_attributed(bed, "before")
    reader = bed.pods_of("reader")[0]
    with fault() as creations:
        start_again = stop_component("kube-apiserver")
        eventually(lambda: "api-server" in bed.scrape(reader).problems)
        assert bed.scrape(reader).value("container_gpu_utilization_ratio", job_name="before") == pytest.approx(0.4)
        start_again()
        eventually(lambda: kubectl("get", "--raw", "/readyz"), 90)
        bed.start(job("after", container(gpus=1, load="0.4,1")), on=[bed.b])
    assert creations.server_away > 0
    assert_attributed(bed, "after")


def test_the_kubelet_is_restarted(bed, fault):
    start_job(bed, "before")
    with fault() as creations:
        start_again = stop_component("kubelet")
        eventually(lambda: "kubelet" in bed.metrics().problems)
        assert_attributed(bed, "before")
        assert bed.metrics().value("container_gpu_held_ratio", job_name="before") == 0.25
        start_again()
        eventually(lambda: not (bed.plugin.folder / "nvidia-gpu.sock").exists(), 60)
        eventually(lambda: not bed.metrics().problems, 60)
        bed.plugin.register()
        eventually(lambda: get("node", "gpu-node")["status"]["allocatable"]["nvidia.com/gpu"] == "8", 60)
        bed.start(job("after", container(gpus=1, load="0.4,1")), on=[bed.b])
    assert creations.server_away == 0
    assert_attributed(bed, "after")


def test_uninstalling_leaves_nothing_that_can_affect_a_pod(bed):
    bed.install("controller.enabled=true,controller.reclaim=on,controller.interval=2s")
    create(pod("waits", namespace=namespace("leaving"), schedulerName="nobody"))
    eventually(lambda: get("gpuusages", "-n", "leaving")["items"], 60)
    helm("uninstall", "gpuledger", "-n", "gpuledger")
    kinds = "mutatingwebhookconfigurations,validatingadmissionpolicies,validatingadmissionpolicybindings"
    assert get(kinds)["items"] == []
    eventually(lambda: get("secrets,pods", "-n", "gpuledger")["items"] == [], 90, 0.5)
    assert ours(create(pod("later", namespace=namespace("team-a")))) == {}
    assert len(get("gpuusages", "-n", "leaving")["items"]) == 1
    kubectl("delete", "crd", "gpuusages.gpuledger.io", "--timeout=30s")  # a finalizer would hold this up


def test_the_plain_manifests_install_it_too(bed, tmp_path):
    overlay = {"resources": [os.path.relpath(ROOT / "deploy/manifests", tmp_path)]}
    overlay["images"] = [{"name": "gpuledger", "newName": "localhost/gpuledger", "newTag": "lab"}]
    (tmp_path / "kustomization.yaml").write_text(json.dumps(overlay))
    kubectl("apply", "-k", tmp_path)
    wait_for_webhook(bed)
    kubectl("delete", "pod", "later", "-n", "team-a", "--ignore-not-found")
    assert ours(start_job(bed))["gpu-share"] == "0.25"
    assert_attributed(bed, "during")
