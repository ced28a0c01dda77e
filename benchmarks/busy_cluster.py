"""Jobs that fill many time-sliced nodes, on the lab's API server, and the scrapes of those nodes' readers."""

import gzip
import json
import socket
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from ipaddress import ip_address
from pathlib import Path
from typing import Any

from benchmarks.measure import create_all, lab_client
from gpuledger.controller.model import rfc3339
from gpuledger.metrics import Metric
from gpuledger.reader.export.exposition import render
from gpuledger.workloads.kinds import JOB_KINDS, NODE, POD
from gpuledger.workloads.objects import Json
from gpuledger.workloads.sidecar import PORT
from tests.testbed import objects
from tests.testbed.kube import namespace
from tests.testbed.proxying import reader_pod
from tests.testbed.simulated import Node
from tests.testbed.webhook import InProcess

CARDS, REPLICAS, TEAMS = 8, 4, 20
SLOTS = CARDS * REPLICAS
DUTY = 0.2  # of a card. The job in each node's first slot is idle
_FIRST_ADDRESS = ip_address("127.1.0.1")
_BUSY = Metric.BUSY_SECONDS.series
_RISING = ("_total{", "timestamp_seconds{", "idle_duration_seconds{")


def _node(name: str) -> Json:
    made = objects.node(name, {objects.GPU: str(SLOTS)}, **objects.sharing_labels(REPLICAS))
    made["status"]["capacity"] = made["status"]["allocatable"]
    made["metadata"]["labels"][f"{objects.GPU}.count"] = str(CARDS)
    return made  # type: ignore[no-any-return]


class BusyCluster:
    """One simulated node runs under the real reader for two minutes. Each other is a copy, and its counters go on."""

    def __init__(self, folder: Path, nodes: int, began: float) -> None:
        self.nodes, self.began = nodes, began
        node = Node(folder, objects.cards(CARDS), REPLICAS, name="node-NNN", epoch=began)
        webhook = InProcess(_node(node.name), sidecar=False)
        self._jobs = [self._job(slot) for slot in range(SLOTS)]
        self._pods = [node.put(objects.stored(webhook.admit(self._pod(job)))) for job in self._jobs]
        for slot, pod in enumerate(self._pods):
            node.give(pod, "main", node.free_id(gpu := node.gpus[slot // REPLICAS]))
            node.run(gpu, pod, "main", DUTY * bool(slot), 4)
        exporter, scrapes = node.start_reader(), []
        for _ in range(2):
            node.advance(60)
            lines = (line for line in render(exporter).decode().splitlines() if not line.startswith("#"))
            scrapes.append({head: float(value) for head, _, value in (line.rpartition(" ") for line in lines)})
        self._heads = list(scrapes[1])
        self._values = [
            (value, (value - scrapes[0][head]) / 60 * any(each in head for each in _RISING))
            for head, value in scrapes[1].items()
        ]
        busy = (each for each in zip(self._heads, self._values, strict=True) if each[0].startswith(_BUSY))
        # By slot: that of the second minute, which then goes on.
        self.duties = {head.partition('job_name="job-NNN-')[2].partition('"')[0]: rise for head, (_, rise) in busy}
        self._heads_by_address: dict[str, list[str]] = {}

    @staticmethod
    def _job(slot: int) -> Json:
        settings = {f"SETTING_{number}": "value" for number in range(8)}
        main = objects.container(gpus=1, limits={"cpu": "4", "memory": "32Gi"}, env=settings)
        job: Json = objects.stored(objects.job(f"job-NNN-{slot}", main, namespace="team-TT"))
        job["metadata"]["annotations"] = {"gpuledger.io/user": "user-NNN"}
        return job

    @staticmethod
    def _pod(job: Json) -> Json:
        name, uid = job["metadata"]["name"], job["metadata"]["uid"]
        labels = {"job-name": name, "controller-uid": uid}
        labels |= {f"batch.kubernetes.io/{key}": value for key, value in labels.items()}
        pod: Json = objects.pod(f"{name}-0-x7k2p", namespace="team-TT", labels=labels, owned_by=objects.owner_of(job))
        pod["metadata"]["annotations"] = dict(job["metadata"]["annotations"])
        return pod | {"spec": dict(job["spec"]["template"]["spec"])}

    @staticmethod
    def _on(number: int, text: str, templates: list[Json], stored: list[Json]) -> str:
        for template, real in zip(templates, stored, strict=True):
            text = text.replace(template["metadata"]["uid"], real["metadata"]["uid"])
        return text.replace("NNN", str(number)).replace("-TT", f"-{number % TEAMS}").replace("GPU-", f"GPU-{number}")

    def _fill(self, number: int, client: Any) -> None:
        def run(pod: Json, **status: str) -> Json:
            meta = client.create(POD, pod)["metadata"]
            status |= {"phase": "Running", "startTime": rfc3339(self.began)}
            return client.patch(POD, meta["namespace"], meta["name"], {"status": status}, "status")  # type: ignore[no-any-return]

        jobs = json.loads(self._on(number, json.dumps(self._jobs), [], []))
        jobs = [client.create(JOB_KINDS["Job"], job) for job in jobs]
        pods = list(map(run, json.loads(self._on(number, json.dumps(self._pods), self._jobs, jobs))))
        run(reader_pod(f"node-{number}"), podIP=(address := str(_FIRST_ADDRESS + number)))
        heads = self._on(number, "\n".join(self._heads), [*self._jobs, *self._pods], [*jobs, *pods])
        self._heads_by_address[address] = heads.split("\n")

    def create(self) -> None:
        """Nothing else may run the Jobs, or evict from nodes that have no kubelet."""
        for name in ("gpuledger", *(f"team-{number}" for number in range(TEAMS))):
            namespace(name)
        create_all(NODE, [_node(f"node-{number}") for number in range(self.nodes)])
        client = lab_client()
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda number: self._fill(number, client), range(self.nodes)))

    @property
    def addresses(self) -> list[str]:
        return list(self._heads_by_address)

    def scrape(self, address: str) -> bytes:
        since = time.time() - self.began - 120
        lines = zip(self._heads_by_address[address], self._values, strict=True)
        return "".join([f"{head} {value + rise * since!r}\n" for head, (value, rise) in lines]).encode()

    @contextmanager
    def serving(self) -> Iterator[None]:
        scrape = self.scrape

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                body = gzip.compress(scrape(self.connection.getsockname()[0]), 1)
                self.send_response(200)
                self.send_header("Content-Encoding", "gzip")
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_: object) -> None:
                pass

        class Server(ThreadingHTTPServer):
            request_queue_size = socket.SOMAXCONN

        with Server(("", PORT), Handler) as server:  # the lab's network has no way in
            threading.Thread(target=server.serve_forever, daemon=True).start()
            try:
                yield
            finally:
                server.shutdown()
