"""The controller beside the real API server: its GPUUsages, and its Lease."""

import json
import time

import pytest

from gpuledger.cluster.client import Client
from gpuledger.cluster.config import connect
from gpuledger.controller.lease import ACTS_FOR, DURATION, Lease
from tests.testbed import objects
from tests.testbed.kube import create, get, kubectl, namespace
from tests.testbed.live_controller import LiveNode, controller, install_usages, status_of, usages
from tests.testbed.processes import eventually


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    install_usages()
    with LiveNode(tmp_path_factory.mktemp("node")).running() as live:
        yield live


def flags(node, name):
    return f"--namespace={namespace(name)}", f"--home-namespace={name}", f"--reader={node.url}"


def a_job(name, place):
    return objects.job(name, namespace=place, nodeName="gpu-node")


def held_seconds(place, job):
    return status_of(place, job)["heldHours"] * 3600 / 0.25


def test_a_job_gets_its_receipt_and_a_second_replica_goes_on_with_it(node):
    here = flags(node, "receipts")
    with controller(*here) as first:
        eventually(lambda: first.metrics().value("controller_active") == 1)
        pod, began = node.start(a_job("lm", "receipts"), 0.2, gib=4), time.time()
        eventually(lambda: held_seconds("receipts", "lm") > 3)
        name = usages("receipts", "lm")[0]["metadata"]["name"]
        kubectl("label", "gpuusage", name, "-n", "receipts", "billed=no")
        with controller(*here, "--keep-for=8s") as second:
            eventually(lambda: second.page("/readyz") == (200, "ok\nstanding by\n"))
            assert second.metrics().find("controller_usages") == []
            header, row = kubectl("get", "gpuusages", "-n", "receipts").stdout.splitlines()
            assert " ".join(header.split()) == "NAME JOB USER PHASE HELD BUSY GPU-HOURS IDLE FINDINGS AGE"
            assert row.split()[:2] == [name, "lm"] and {"Running", "0.25"} <= set(row.split())

            first.terminate()
            assert first.wait(20) == 0
            eventually(lambda: second.page("/readyz") == (200, "ok\nactive\n"), DURATION - 3)
            node.finish(pod)
            ran = time.time() - began
            eventually(lambda: status_of("receipts", "lm")["phase"] == "Succeeded")
            kubectl("delete", "job", "lm", "-n", "receipts")
            (receipt,) = usages("receipts", "lm")
            assert held_seconds("receipts", "lm") == pytest.approx(ran, abs=3)
            assert receipt["status"]["peakMemoryBytes"] == 4 << 30 and receipt["metadata"]["labels"] == {"billed": "no"}
            assert receipt["metadata"].keys().isdisjoint(("finalizers", "ownerReferences"))
            eventually(lambda: not usages("receipts"))
            assert '"level": "error"' not in first.log() + second.log()


def test_it_puts_back_what_was_deleted_and_leaves_what_it_cannot_read(node):
    here = flags(node, "mending")
    later = {"spec": {"job": {"kind": "Job", "name": "old"}}, "status": {"checkpoint": "2:later", "heldHours": 9}}
    stored = create(objects.obj("gpuledger.io/v1alpha1", "GPUUsage", "later", namespace="mending", **later))
    with controller(*here, "--keep-for=1s") as running:
        node.start(a_job("lm", "mending"), 0.2)
        eventually(lambda: held_seconds("mending", "lm") > 2)
        kubectl("delete", "gpuusage", usages("mending", "lm")[0]["metadata"]["name"], "-n", "mending")
        eventually(lambda: held_seconds("mending", "lm") > 2)
        assert running.metrics().value("controller_unreadable_usages") == 1
    assert usages("mending", "old") == [stored]


def test_one_replica_holds_the_lease_and_it_stops_before_another_starts():
    client, now = Client(connect()), [0.0]
    first, second = (Lease(client, namespace("leases"), name, lambda: now[0]) for name in ("first", "second"))

    def after(seconds, *renewing):
        now[0] += seconds
        for each in renewing:
            each.renew()
        return first.is_held, second.is_held

    assert after(0, first, second) == (True, False)
    assert after(DURATION + 1, first, second) == (True, False)
    assert after(ACTS_FOR, second) == (False, False)
    assert after(0, first) == (True, False) and first.term == 1  # nobody came in between, so its memory still holds
    assert after(0, second) == (True, False)
    assert after(DURATION + 1, second, first) == (False, True)
    second.release()
    assert after(0, first) == (True, False) and first.term == 2
    spec = get("lease", "gpuledger-controller", "-n", "leases")["spec"]
    assert (spec["holderIdentity"], spec["leaseTransitions"]) == ("first", 2), json.dumps(spec)
