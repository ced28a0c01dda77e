"""The webhook, in this process or as its own."""

import base64
import contextlib
import http.client
import json
import ssl
from dataclasses import dataclass
from pathlib import Path

import jsonpatch

from gpuledger.workloads.consumable import node_slice
from gpuledger.workloads.conventions import Conventions
from gpuledger.workloads.kinds import KnownObjects
from gpuledger.workloads.nodes import NodePool, gpu_node
from tests.testbed.objects import review
from tests.testbed.processes import Scrape, eventually, free_port, http_get, run, running
from webhook.app import create_app
from webhook.metrics import Metrics
from webhook.mutation import Settings
from webhook.sidecar import SidecarSettings
from webhook.sidecar_fit import Surroundings


class Cluster(KnownObjects):
    def __init__(self, objects=()):
        super().__init__(objects)
        self._all = list(objects)

    def _of(self, kind):
        return [each for each in self._all if each["kind"] == kind]

    def nodes(self):
        nodes = filter(None, (gpu_node(each, Conventions()) for each in self._of("Node")))
        return NodePool(nodes, map(node_slice, self._of("ResourceSlice")))

    def surroundings(self, namespace):
        return Surroundings(self._of("LimitRange"), self._of("ResourceQuota"))


def patch_of(response):
    assert response["allowed"] is True
    assert ("patch" in response) == ("patchType" in response)
    return json.loads(base64.b64decode(response.get("patch", "")) or "[]")


class InProcess:
    def __init__(self, *objects, sidecar=True, conventions=None, cluster=None):
        self.metrics = Metrics()
        settings = Settings(conventions or Conventions(), SidecarSettings("gpuledger:test") if sidecar else None)
        self.client = create_app(lambda deadline: cluster or Cluster(objects), settings, self.metrics).test_client()

    def answer(self, body):
        response = self.client.post("/mutate?timeout=2s", json=body).get_json()["response"]
        assert response["uid"] == body["request"]["uid"]
        return response

    def admit(self, obj, **request):
        """The object as the API server would store it. `warnings` and `patch` are then those of this review."""
        response = self.answer(review(obj, **request))
        self.patch, self.warnings = patch_of(response), response.get("warnings", [])
        return jsonpatch.apply_patch(obj, self.patch)

    def count(self, outcome):
        return self.metrics.registry.get_sample_value("gpuledger_webhook_reviews_total", {"outcome": outcome})


def issue(folder):
    done = run("gpuledger-certs", "issue", "--dir", folder, "--name", "127.0.0.1", "localhost")
    assert done.returncode == 0, done.stderr
    return Path(folder)


@dataclass
class Served:
    process: object
    folder: Path
    port: int
    probe_port: int

    def connect(self, ca=None):
        context = ssl.create_default_context(cafile=ca or self.folder / "ca.crt")
        return http.client.HTTPSConnection("127.0.0.1", self.port, context=context, timeout=15)

    def post(self, body, content_type="application/json", ca=None):
        with contextlib.closing(self.connect(ca)) as connection:
            connection.request(
                "POST", "/mutate", body if isinstance(body, bytes) else json.dumps(body), {"Content-Type": content_type}
            )
            response = connection.getresponse()
            return response.status, response.read().decode()

    def admit(self, obj, **request):
        return jsonpatch.apply_patch(obj, patch_of(json.loads(self.post(review(obj, **request))[1])["response"]))

    def probe(self, path):
        return http_get(f"http://127.0.0.1:{self.probe_port}{path}")

    def metrics(self):
        return Scrape(self.probe("/metrics")[1])


@contextlib.contextmanager
def served(folder, *flags, ready=True):
    port, probe_port = free_port(), free_port()
    listen = (f"--listen=127.0.0.1:{port}", f"--metrics-listen=127.0.0.1:{probe_port}")
    with running("gpuledger-webhook", f"--cert-dir={folder}", *listen, *flags) as process:
        webhook = Served(process, Path(folder), port, probe_port)

        def is_up():
            if process.poll() is not None:
                raise RuntimeError(f"the webhook has ended: {process.log()}")
            assert webhook.probe("/readyz" if ready else "/healthz")[0] == 200, process.log()

        eventually(is_up, 60)
        yield webhook
