"""The demo's story: a time-sliced TFJob under YuniKorn, and two neighbours on the same card."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from gpuledger.reader.export.exporter import Exporter
from gpuledger.reader.export.exposition import render
from gpuledger.simulator.admission import Admit
from gpuledger.simulator.machine import Gpu, Machine
from gpuledger.simulator.node import SimulatedNode
from gpuledger.simulator.store import SimulatedStore
from gpuledger.workloads.objects import Json
from gpuledger.workloads.sharing import WHOLE_GPU

REPLICAS = 4
SECONDS = 2 * 3600
_SCRAPE_INTERVAL = 120
JOB, NAMESPACE = "tf-smoke-gpu", "kubeflow"
_SHARING_LABELS = {f"{WHOLE_GPU}.sharing-strategy": "time-slicing", f"{WHOLE_GPU}.replicas": str(REPLICAS)}
_OPERATOR = "system:serviceaccount:kubeflow:training-operator"


@dataclass
class Scenario:
    node: Json
    pods: dict[str, Json]
    warnings: dict[str, list[str]]
    reader: Exporter
    sidecar: Exporter
    now: float
    truth: dict[str, float]  # each container's mean duty, by pod/container
    store: SimulatedStore = field(default_factory=SimulatedStore)  # the node reader's scrapes


def _pod(namespace: str, name: str, container: str, gpus: int, labels: Json, owner: tuple[str, ...] = ()) -> Json:
    metadata: Json = {"name": name, "namespace": namespace, "labels": labels}
    if owner:
        metadata["ownerReferences"] = [
            dict(zip(("apiVersion", "kind", "name", "uid"), owner, strict=True), controller=True)
        ]
    spec: Json = {"schedulerName": "yunikorn", "containers": [{"name": container, "image": "simulated"}]}
    if gpus:
        spec["containers"][0]["resources"] = {"limits": {WHOLE_GPU: str(gpus)}}
        spec["nodeSelector"] = _SHARING_LABELS  # with no cluster to ask, this is how the webhook learns the replicas
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def _member(role: str, gpus: int, **more_labels: str) -> Json:
    own = {"job-name": JOB, "operator-name": "tfjob-controller", "replica-type": role, "replica-index": "0"}
    labels = {f"training.kubeflow.org/{key}": value for key, value in own.items()}
    labels |= {"applicationId": "tf_job_20200521_001", "queue": "root.research"} | more_labels
    return _pod(NAMESPACE, f"{JOB}-{role}-0", "tensorflow", gpus, labels, ("kubeflow.org/v1", "TFJob", JOB, "1"))


def _submissions() -> list[tuple[Json, str]]:
    return [
        (_member("ps", 0), _OPERATOR),
        (_member("worker", 2, **{"gpuledger.io/sidecar": "true"}), _OPERATOR),
        (_pod("vision", "finetune", "main", 1, {"queue": "root.vision"}), "ana"),
        (_pod("dev", "notebook", "jupyter", 1, {"queue": "root.dev"}), "bo"),
    ]


def play(folder: Path, admit: Admit, now: float) -> Scenario:
    """Two simulated hours, which end `now`."""
    card, spare = Gpu("GPU-51a0c1de-0000-4000-8000-000000000000", 0), Gpu("GPU-51b1c1de-0000-4000-8000-000000000001", 1)
    node = SimulatedNode(folder, Machine([card, spare], seed=3, epoch=now - SECONDS))
    node.advertise(REPLICAS)
    started = datetime.fromtimestamp(now - SECONDS, UTC).isoformat()
    pods, warnings = {}, {}
    for submitted, username in _submissions():
        name = submitted["metadata"]["name"]
        pods[name], warnings[name] = admit(submitted, username)
        pods[name]["metadata"]["creationTimestamp"] = started
        pods[name]["status"] = {"phase": "Running", "startTime": started, "hostIP": "192.0.2.10"}
        node.put(pods[name])
    _, worker, finetune, notebook = pods.values()
    node.give(worker, "tensorflow", f"{card.uuid}::0", f"{card.uuid}::1")
    node.give(finetune, "main", f"{card.uuid}::2")
    node.give(notebook, "jupyter", f"{card.uuid}::3")
    reader, sidecar = node.start_reader(), node.start_sidecar(worker)
    node.run(card, worker, "tensorflow", 0.5, gib=14)
    node.run(card, finetune, "main", 0.3, gib=9)
    node.run(card, notebook, "jupyter", 0.0, gib=20)
    store = SimulatedStore()
    for seconds in (0, *[_SCRAPE_INTERVAL] * (SECONDS // _SCRAPE_INTERVAL)):
        node.advance(seconds)
        store.scrape(render(reader), node.machine.wall(), job="gpuledger", instance=node.name)
    slots = {WHOLE_GPU: str(2 * REPLICAS)}
    node_object = {
        "metadata": {"name": node.name, "labels": _SHARING_LABELS | {f"{WHOLE_GPU}.count": "2"}},
        "status": {"capacity": slots, "allocatable": slots},
    }
    truth = {account: seconds / SECONDS for account, seconds in node.machine.truth.items()}
    return Scenario(node_object, pods, warnings, reader, sidecar, now, truth, store)
