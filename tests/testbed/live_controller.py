"""The controller as a process beside the lab's API server, with a simulated node that runs in real time."""

import contextlib
import json
import threading
import time

import yaml

from gpuledger.controller.model import rfc3339
from gpuledger.reader.export.exposition import render
from gpuledger.workloads.kinds import GPU_USAGE
from tests.testbed import objects
from tests.testbed.api import serving
from tests.testbed.kube import CHART, apply, create, get, helm, kubectl, namespace
from tests.testbed.processes import BIN, Scrape, eventually, free_port, http_get, running
from tests.testbed.simulated import Node


def install_usages():
    apply(yaml.safe_load((CHART / "files/gpuusages.yaml").read_text()))
    eventually(lambda: kubectl("get", str(GPU_USAGE), check=False).returncode == 0)


def usages(namespace, job=None):
    return [each for each in get("gpuusages", "-n", namespace)["items"] if job in (None, each["spec"]["job"]["name"])]


def status_of(namespace, job):
    found = usages(namespace, job)
    assert len(found) == 1, found
    return found[0]["status"]


class LiveNode:
    """It plays the kubelet for the pods that it is given. Its reader is at `url` while `is_up`."""

    def __init__(self, folder, gpus=None):
        gpus = gpus or objects.cards(4)
        self.node, self.lock, self.is_up = Node(folder, gpus, interval=1.0, epoch=time.time()), threading.RLock(), True
        self._exporter, self._stopped = self.node.start_reader(), threading.Event()

    def _keep_time(self):
        while not self._stopped.wait(0.1):
            with self.lock:
                while self.node.machine.wall() + 1 <= time.time():
                    self.node.advance(1)

    def _answer(self, request):
        with self.lock:
            return (200, render(self._exporter, False)) if self.is_up else (503, b"away")

    @contextlib.contextmanager
    def running(self):
        threading.Thread(target=self._keep_time, daemon=True).start()
        # Kubernetes deletes the pods of a node that does not exist, within a minute.
        apply(objects.obj("v1", "Node", self.node.name, namespace="", spec={"unschedulable": True}))
        try:
            with serving(self._answer) as self.url:
                yield self
        finally:
            self._stopped.set()
            kubectl("delete", "node", self.node.name, "--ignore-not-found")

    def restart_reader(self):
        with self.lock:
            self.node.readers.clear()
            self._exporter = self.node.start_reader()

    def _set_status(self, pod, **status):
        place = pod["metadata"]["name"], "-n", pod["metadata"]["namespace"]
        patch = json.dumps({"status": status})
        return json.loads(
            kubectl("patch", "pod", *place, "--subresource=status", "--type=merge", "-p", patch, "-o", "json").stdout
        )

    def run_pod(self, pod, duty=None, gib=1.0, gpu=None):
        """A stored pod that has `nodeName` gpu-node, on one replica. With no duty it never opens the card."""
        pod, gpu = self._set_status(pod, phase="Running", startTime=rfc3339(time.time())), gpu or self.node.a
        with self.lock:
            self.node.give(self.node.put(pod), "main", self.node.free_id(gpu))
            if duty is not None:
                self.node.run(gpu, pod, "main", duty, gib)
        return pod

    def start(self, obj, duty=None, gib=1.0, gpu=None):
        """A pod, or an object of which the cluster makes one. Give its template `nodeName="gpu-node"`."""
        meta = create(obj)["metadata"]

        def its_pods():
            every = get("pods", "-n", meta["namespace"])["items"]
            own = (pod for pod in every if f"{pod['metadata']['name']}-".startswith(f"{meta['name']}-"))
            return [pod for pod in own if pod["status"]["phase"] == "Pending"]

        return self.run_pod(eventually(its_pods)[0], duty, gib, gpu)

    def finish(self, pod):
        with self.lock:
            self.node.delete(pod)
        state = {"terminated": {"exitCode": 0, "finishedAt": rfc3339(time.time())}}
        ended = {"name": "main", "image": "x", "imageID": "x", "ready": False, "restartCount": 0, "state": state}
        self._set_status(pod, phase="Succeeded", containerStatuses=[ended])


@contextlib.contextmanager
def controller(*flags, before=(), **variables):
    """Yields the process, with `page(path)` and `metrics()`. It ends in order, so that it lets go of the Lease."""
    port = free_port()
    command = *before, BIN / "gpuledger-controller"
    with running(*command, f"--listen=127.0.0.1:{port}", "--interval=1s", *flags, **variables) as process:
        process.page = lambda path: http_get(f"http://127.0.0.1:{port}{path}")
        process.metrics = lambda: Scrape(process.page("/metrics")[1])
        eventually(lambda: process.poll() is not None or bool(process.page("/healthz")))
        assert process.poll() is None, process.log()
        try:
            yield process
        finally:
            process.terminate()
            process.wait(30)


@contextlib.contextmanager
def installed(release, *settings):
    """The chart's controller in a namespace of that name, with its roles and policies. No node runs its pod."""
    flags = "--set", ",".join(("webhook.enabled=false,reader.enabled=false,controller.enabled=true", *settings))
    manifests = helm("template", release, CHART, "-n", namespace(release), *flags).stdout
    parts = [each for each in yaml.safe_load_all(manifests) if each and each["kind"] != "CustomResourceDefinition"]
    install_usages()
    apply(*parts)
    try:
        yield
    finally:
        kubectl("delete", "--ignore-not-found", "--wait=false", "-f", "-", stdin=yaml.safe_dump_all(parts))
        kubectl("delete", "pods", "-n", release, "-l", "app.kubernetes.io/component=controller")
