"""The controller's watches on the real API server, and its figures from each source."""

import json
import os
import signal
import time
from urllib.parse import urlsplit

import pytest

from gpuledger.cli.flags import TargetFlags
from gpuledger.cluster.client import Client
from gpuledger.cluster.config import connect
from gpuledger.cluster.errors import ApiError
from gpuledger.cluster.listing import load_inventory, load_nodes
from gpuledger.cluster.watched import WatchedCluster
from gpuledger.controller.model import rfc3339
from gpuledger.controller.rounds import RoundPolicy
from gpuledger.controller.sight import Sight
from gpuledger.reader.export.exposition import render
from gpuledger.sources.lasting_session import LastingSession
from gpuledger.workloads.conventions import BUILT_IN
from gpuledger.workloads.kinds import JOB_KINDS, POD
from tests.testbed import objects
from tests.testbed.api import kubeconfig, serving
from tests.testbed.dcgm import Exporter
from tests.testbed.histories import EPOCH, Hold, Machine, World
from tests.testbed.in_pod import as_a_pod
from tests.testbed.kube import create, install_crd, kubectl, lab, namespace
from tests.testbed.live_controller import controller, install_usages, installed, status_of
from tests.testbed.processes import eventually, free_port
from tests.testbed.prometheus import History
from tests.testbed.simulated import Node
from tests.testbed.watched_api import WatchedApi
from tests.testbed.webhook import InProcess

NODE, AGE, LATER = "sources-node", 1800, 300
DUTIES = {"busy": 0.6, "idle": 0}


@pytest.fixture(scope="module")
def client():
    install_usages()
    create(objects.node(NODE, {}))
    yield Client(connect())
    kubectl("delete", "pods", "--all-namespaces", f"--field-selector=spec.nodeName={NODE}")
    kubectl("delete", "node", NODE)


def test_the_watches_agree_with_a_listing_through_changes(client):
    here, kind = namespace("watched"), JOB_KINDS["XGBoostJob"]
    cluster = WatchedCluster(client, BUILT_IN, here)

    def agree(pods, jobs):
        def check():
            cluster.confirm()
            found = cluster.inventory()
            assert (found, cluster.nodes()) == (load_inventory(client, here, BUILT_IN), load_nodes(client, BUILT_IN))
            assert (len(found.pods), len(found.jobs)) == (pods, jobs)

        eventually(check, 70)

    agree(0, 0)
    install_crd(kind)
    create(objects.job("lm", namespace=here, pods=2))
    create(objects.deployment("serve", namespace=here))
    create(objects.kubeflow_job(kind.name, "late", here, Master=(1, 1)))
    agree(3, 3)
    kubectl("scale", "deployment", "serve", "-n", here, "--replicas=0")
    kubectl("delete", "job", "lm", "-n", here, "--cascade=orphan")
    kubectl("annotate", "namespace", here, "a=1")
    agree(2, 2)
    eventually(lambda: cluster.namespace_annotations() == {here: {"a": "1"}})

    server = int((lab() / "kube-apiserver.pid").read_text())
    os.kill(server, signal.SIGSTOP)
    try:
        with pytest.raises(ApiError, match="timed out"):
            cluster.confirm()
    finally:
        os.kill(server, signal.SIGCONT)
    kubectl("delete", f"{kind},deployments,pods", "--all", "-n", here)
    agree(0, 0)
    cluster.stop()


def test_the_server_tells_its_version_and_refuses_one_from_the_future(client):
    latest = client.latest_version(POD, "", "1")
    with pytest.raises(ApiError, match="Too large resource version"):
        client.latest_version(POD, "", str(int(latest) + 10**9))


def running_pods(place, began, labels=None, **status):
    webhook = InProcess(objects.node(NODE, {objects.GPU: "2"}, **objects.sharing_labels(1)))
    status |= {"phase": "Running", "startTime": rfc3339(began)}
    for name in DUTIES:
        made = webhook.admit(objects.pod(f"{name}-0", namespace=namespace(place), labels=labels, nodeName=NODE))
        yield made, status


def start(client, made, status):
    meta = client.create(POD, made)["metadata"]
    return client.patch(POD, meta["namespace"], meta["name"], {"status": status}, "status")


def simulated(folder, pods, began):
    """The node, and what is scraped on it."""
    node, sidecars = Node(folder, objects.cards(2), 1, interval=10, name=NODE, epoch=began), []
    for made, gpu, duty in zip(map(node.put, pods), node.gpus, DUTIES.values(), strict=True):
        node.give(made, "main", gpu.uuid)
        if "initContainers" in made["spec"]:
            sidecars.append(node.start_sidecar(made, [gpu.uuid]))
        node.run(gpu, made, "main", duty)
    return node, sidecars or [node.start_reader()]


@pytest.fixture(scope="module")
def prometheus(client, tmp_path_factory):
    """Each source is a cluster in it, and has a namespace."""
    folder, history, now = tmp_path_factory.mktemp("prometheus"), History(), int(time.time())
    for source, labels in (("reader", None), ("sidecar", {"gpuledger.io/sidecar": "true"}), ("dcgm", None)):
        pods = [start(client, *each) for each in running_pods(f"from-{source}", now - AGE, labels)]
        node, exporters = simulated(folder, pods, now - AGE) if source != "dcgm" else (None, [])
        for moment in range(now - AGE + 30, now + LATER, 30) if node else ():
            node.advance(30)
            for number, each in enumerate(exporters):
                history.scrape(render(each).replace(b"{", b'{cluster="%s",' % source.encode()), moment, str(number))
    holds = [
        Hold(name, (-AGE / 3600, 1), card, duty=DUTIES[name], namespace="from-dcgm") for card, name in enumerate(DUTIES)
    ]
    world = World([Machine(holds, node=NODE, cluster="dcgm", cards=2)], stored=(-1, LATER / 3600), interval=30)
    for name, labels, times, values in Exporter(world).series():
        history.add(name, labels, times + now - EPOCH, values)
    with history.served(folder) as url:
        yield url


def shows_the_truth(place):
    busy, idle = (status_of(place, f"{name}-0") for name in DUTIES)
    assert (busy["held"], idle["held"], idle["busy"]) == (1, 1, 0) and busy["busy"] == pytest.approx(0.6, abs=0.05)
    assert "idleSince" not in busy and idle["idleSeconds"] == pytest.approx(AGE, abs=120)
    assert busy["heldHours"] * 3600 == pytest.approx(AGE, abs=120)


@pytest.mark.parametrize("source", ["reader", "sidecar", "dcgm"])
def test_it_runs_from_prometheus(prometheus, source):
    place = f"from-{source}"
    flags = f"--namespace={place}", f"--home-namespace={place}", f"--prometheus={prometheus}", f"--cluster={source}"
    with controller(*flags, "--idle-for=10m") as running:
        eventually(lambda: shows_the_truth(place))
        eventually(lambda: running.metrics().value("controller_rounds_total", outcome="done") > 2)
        messages = [json.loads(line)["message"] for line in running.log().splitlines()]
    assert messages.count(f"the figures are from Prometheus at {prometheus}") == 1, messages


@pytest.mark.parametrize("is_named", [True, False])
def test_nothing_is_stopped_on_a_prometheus_that_nobody_named(prometheus, is_named, tmp_path):
    with WatchedApi(stores={"found": prometheus}).serving() as url:
        flags = TargetFlags(kubeconfig=kubeconfig(tmp_path / "k", url), cluster="reader")
        flags.prometheus = "monitoring/found:9090" if is_named else None
        sight = Sight(LastingSession(flags), RoundPolicy(), None)
        seen = sight.see(with_the_past=True)
        sight.rest()
    assert len(seen.snapshot.uses) == 2 and bool(seen.distrust) != is_named


def test_in_a_pod_it_scrapes_sidecars_by_their_addresses(client, tmp_path):
    place, began, exporters = "by-address", time.time() - AGE, {}
    with (
        serving(lambda _: (200, render(exporters["busy-0"]))) as first,
        serving(lambda _: (200, render(exporters["idle-0"]))) as second,
    ):
        wanted = running_pods(place, began, {"gpuledger.io/sidecar": "true"}, podIP="127.0.0.1")
        pods = []
        for (made, status), url in zip(wanted, (first, second), strict=True):
            (listen,) = [
                each for each in made["spec"]["initContainers"][0]["env"] if each["name"] == "GPULEDGER_LISTEN"
            ]
            listen["value"] = f":{urlsplit(url).port}"
            pods.append(start(client, made, status))
        node, sidecars = simulated(tmp_path, pods, began)
        exporters |= zip(("busy-0", "idle-0"), sidecars, strict=True)
        node.advance(AGE)
        with installed(place):  # whose roles have no pods/proxy
            before = as_a_pod(tmp_path, place, f"{place}-gpuledger-controller")
            with controller(f"--namespace={place}", before=before, http_proxy=f"127.0.0.1:{free_port()}", no_proxy=""):
                eventually(lambda: shows_the_truth(place))
