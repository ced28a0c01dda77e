"""The controller on the real node, with reclaiming on. Whatever is taken away, the busy job is never touched."""

import json
import os
import shlex
import signal
import threading
import time
from datetime import datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.testbed.kube import get, kubectl, namespace, stop_component
from tests.testbed.live_controller import status_of
from tests.testbed.objects import container, deployment, job
from tests.testbed.processes import eventually

HERE, NODE_IP = "reclaimed", "192.0.2.10"
INTERVAL, AFTER, GRACE = 2, 16, 4


class Receiver(ThreadingHTTPServer):
    def __init__(self):
        self.notices, self.is_up = [], True

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                notice = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                if self.server.is_up:
                    self.server.notices.append(notice)
                    self.send_response(200)
                    self.end_headers()

            def log_message(self, *_):
                pass

        super().__init__((NODE_IP, 0), Handler)
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def of(self, name, kind=None):
        own = [each for each in self.notices if each["job_name"] == name]
        return [each for each in own if kind in (None, each["kind"]) and each["rule"] in (None, "idle-holder")]


@pytest.fixture(scope="module")
def receiver(bed):
    with Receiver() as server:
        bed.install(
            f"controller.enabled=true,controller.reclaim=on,controller.interval={INTERVAL}s",
            f"controller.reclaimGrace={GRACE}s,controller.extraArgs={{--idle-for=8s,--clear-after=4s}}",
            f"controller.notify.urls={{http://{NODE_IP}:{server.server_port}/hooks/s3cret}}",
        )
        namespace(HERE)
        kubectl("annotate", "namespace", HERE, f"gpuledger.io/reclaim-after={AFTER}s")
        yield server
        bed.clear(HERE)
        bed.install()
        server.shutdown()


@pytest.fixture(scope="module")
def busy(bed, receiver):
    """It shares its card with the idle ones. Gives a check that it is as it was."""
    (pod,) = bed.start(job("trains", container(gpus=1, load="0.2,4"), namespace=HERE), on=[bed.a])

    def is_untouched():
        assert get("job", "trains", "-n", HERE)["metadata"]["generation"] == 1
        assert get("pod", pod["metadata"]["name"], "-n", HERE)["status"]["phase"] == "Running"
        assert receiver.of("trains") == []

    is_untouched.started = datetime.fromisoformat(pod["status"]["startTime"]).timestamp()
    return is_untouched


def start_idle(bed, name):
    bed.start(deployment(name, container(gpus=1, load="0,2"), namespace=HERE), on=[bed.a])


def replicas(name):
    return get("deployment", name, "-n", HERE)["spec"]["replicas"]


def reasons(name):
    events = get("events", "-n", HERE, f"--field-selector=involvedObject.name={name}")["items"]
    return sorted(each["reason"] for each in events if each["reportingComponent"] == "gpuledger-controller")


def metrics(bed):
    return bed.scrape(bed.pods_of("controller")[0], 9446)


def after_rounds(bed, count):
    def done():
        return metrics(bed).value("controller_rounds_total", outcome="done")

    before = eventually(lambda: done() or 0, 60, 0.5)
    eventually(lambda: done() >= before + count, 60, 0.5)


def test_an_idle_job_is_told_warned_and_stopped_only_once_its_owner_can_hear(bed, receiver, busy):
    receiver.is_up = False
    start_idle(bed, "notebook")
    eventually(lambda: status_of(HERE, "notebook").get("idleSeconds", 0) > AFTER + GRACE + 6, 90, 1)
    assert replicas("notebook") == 1
    row = kubectl("get", "gpuusages", "-n", HERE).stdout
    assert "idle-holder" in row and "0.25" in row

    (reader,), (controller,) = bed.pids_of("reader"), bed.pids_of("controller")
    os.kill(reader, signal.SIGSTOP)
    try:
        time.sleep(INTERVAL + 0.5)  # so a round has begun, and waits for its scrape
        os.kill(controller, signal.SIGKILL)
    finally:
        os.kill(reader, signal.SIGCONT)
    receiver.is_up = True
    eventually(lambda: replicas("notebook") == 0, 90, 0.5)
    eventually(lambda: receiver.of("notebook", "cleared"), 60)
    kinds = [each["kind"] for each in receiver.of("notebook")]
    again = ["reclaim-cancelled", "reclaim-warning"] * kinds.count("reclaim-cancelled")  # for the frozen reader
    assert kinds == ["opened", "reclaim-warning", *again, "reclaimed", "cleared"]
    assert [reasons("notebook").count(each) for each in ("GpuIdleHolder", "GpuReclaimed")] == [1, 1]
    assert "s3cret" not in kubectl("logs", "deployment/gpuledger-controller", "-n", "gpuledger").stdout
    busy()


def test_a_job_that_is_resumed_is_not_stopped_again(bed, receiver, busy):
    bed.plugin.preferred = [bed.a]
    program, *arguments = shlex.split(receiver.of("notebook", "reclaimed")[0]["undo"])
    assert program == "kubectl"
    kubectl(*arguments)
    eventually(lambda: status_of(HERE, "notebook").get("idleSeconds", 0) > AFTER + GRACE + 6, 90, 1)
    assert replicas("notebook") == 1 and len(receiver.of("notebook", "reclaimed")) == 1
    kubectl("delete", "deployment", "notebook", "-n", HERE)
    busy()


def test_nothing_is_stopped_or_cleared_while_the_readers_are_away(bed, receiver, busy):
    start_idle(bed, "waits")
    eventually(lambda: receiver.of("waits", "opened"), 60)
    place = "daemonset", "gpuledger-reader", "-n", "gpuledger", "--type=merge", "-p"
    kubectl("patch", *place, json.dumps({"spec": {"template": {"spec": {"nodeSelector": {"none": "such"}}}}}))
    eventually(lambda: "busy" not in status_of(HERE, "trains"), 60)
    after_rounds(bed, (AFTER + GRACE) // INTERVAL + 1)
    assert replicas("waits") == 1 and receiver.of("waits", "cleared") == []
    assert status_of(HERE, "trains")["unknownHours"] > 0
    busy()

    # Its new reader has no memory of the busy job's work, and the controller loses the API server while it starts.
    kubectl("patch", *place, json.dumps({"spec": {"template": {"spec": {"nodeSelector": {"none": None}}}}}))
    eventually(lambda: status_of(HERE, "trains").get("busy", 0) > 0, 60)
    pod = bed.pods_of("controller")[0]
    start_again = stop_component("kube-apiserver")
    eventually(lambda: bed.scrape(pod, 9446).value("controller_active") == 0, 30)
    start_again()
    eventually(lambda: kubectl("get", "--raw", "/readyz"), 90)
    eventually(lambda: replicas("waits") == 0, 120, 0.5)
    eventually(lambda: receiver.of("waits", "cleared"), 60)
    assert [len(receiver.of("waits", kind)) for kind in ("opened", "reclaimed")] == [1, 1]
    busy()


def test_the_hours_were_counted_once_and_a_tenant_can_read_them(bed, busy):
    after_rounds(bed, 2)
    status, ran = status_of(HERE, "trains"), time.time() - busy.started
    assert status["heldHours"] * 3600 / 0.25 == pytest.approx(ran, abs=8)
    assert status["busyHours"] / (status["heldHours"] - status["unknownHours"]) == pytest.approx(0.2 / 0.25, abs=0.1)
    kubectl("create", "rolebinding", "views", "--clusterrole=view", "--user=user-a", "-n", HERE)
    eventually(lambda: "trains" in kubectl("get", "gpuusages", "-n", HERE, "--as=user-a").stdout)
    outcomes = {each["name"]: each["outcome"] for each in bed.json("doctor")["checks"]}
    assert [outcomes[name] for name in ("controller", "gpuusages", "notices")] == ["ok"] * 3
