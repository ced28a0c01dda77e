"""Findings reach their owners: the real controller, API server and Alertmanager, and receivers on loopback."""

import contextlib
import json
import re
import time

import pytest

from gpuledger.cluster.client import Client
from gpuledger.cluster.config import connect
from gpuledger.controller.look import JobLook
from gpuledger.controller.telling.events import Events, involved_in
from gpuledger.controller.telling.state import Notice, NoticeKind
from gpuledger.controller.usage import OF_A_NODE, JobReference, Usage
from gpuledger.controller.writes import Writes
from tests.testbed import objects
from tests.testbed.kube import create, kubectl, namespace
from tests.testbed.live_controller import LiveNode, controller, install_usages, status_of, usages
from tests.testbed.processes import ROOT, eventually, free_port, http_get, run, running
from tests.testbed.telling import receiver

JUDGING = "--idle-for=3s", "--rule=idle-holder,unallocated-use"


@pytest.fixture
def node(tmp_path):
    install_usages()
    with LiveNode(tmp_path).running() as live:
        yield live


def flags(node, name):
    seeing = f"--namespace={namespace(name)}", f"--reader={node.url}", "--team-labels=team", "--user-labels=owner"
    return *seeing, *JUDGING


def telling(node, name, *more, **variables):
    return controller(*flags(node, name), f"--home-namespace={name}", "--clear-after=2s", *more, **variables)


def a_job(name, place, **labels):
    job = objects.job(name, namespace=place, nodeName="gpu-node")
    job["spec"]["template"].setdefault("metadata", {}).setdefault("labels", {}).update(labels)
    return job


def test_an_owner_is_told_once_through_an_outage_and_restarts(node):
    with receiver() as hook:
        hook.answer, secret = lambda body: 503, {"GPULEDGER_NOTIFY": f"{hook.url}/hush"}
        pod = node.start(a_job("lm", namespace("telling"), owner="ana", team="vision"))
        with telling(node, "telling", "--log-level=debug", **secret) as first:
            eventually(lambda: status_of("telling", "lm")["notices"][0]["takenBy"] == ["events"])
            eventually(lambda: first.metrics().value("controller_notices_pending", destination="notify-1") == 1)
            shown = first.log() + first.metrics().text + json.dumps(usages("telling"))
            assert "it answered 503" in shown and "hush" not in shown and hook.url[7:] not in shown
        hook.answer = lambda body: 200
        with telling(node, "telling", **secret):
            eventually(lambda: not status_of("telling", "lm")["notices"])
        (audited,) = json.loads(run("gpuledger", "audit", *flags(node, "telling"), "-o", "json").stdout)["findings"]
        with telling(node, "telling", **secret) as third:
            node.is_up = False
            eventually(lambda: third.metrics().value("controller_rounds_total", outcome="done") >= 5)
            (opened,) = hook.taken
            node.is_up = True
            with node.lock:
                node.node.run(node.node.a, pod, "main", 0.2, 1.0)
            eventually(lambda: len(hook.taken) == 2)
            assert '"level": "error"' not in third.log()
    assert [(each["kind"], each["id"]) for each in hook.taken] == [
        ("opened", audited["id"]),
        ("cleared", audited["id"]),
    ]
    assert (opened["user"], opened["team"]) == (audited["user"], audited["team"]) == ("ana", "vision")
    assert 3 <= opened["idle_seconds"] <= audited["idle_seconds"]
    described = kubectl("describe", "job", "lm", "-n", "telling").stdout
    assert len(re.findall(r"Warning +GpuIdleHolder .* gpuledger-controller .* Fix: release it\.", described)) == 1


def test_a_namespace_that_is_deleted_still_gets_its_last_notice(node):
    with receiver() as hook:
        pod = node.start(a_job("lm", namespace("leaving")))
        home = f"--home-namespace={namespace('staying')}"
        with controller(*flags(node, "leaving"), home, f"--notify={hook.url}") as process:
            eventually(lambda: bool(hook.taken))
            kubectl("delete", "namespace", "leaving", "--wait=false")
            kubectl("delete", "jobs,pods", "--all", "-n", "leaving", "--force", check=False)
            with node.lock:
                node.node.delete(pod)
            eventually(lambda: [each["kind"] for each in hook.taken] == ["opened", "cleared"])
            eventually(lambda: process.metrics().total("controller_notices_pending") == 0)


@contextlib.contextmanager
def alertmanager(folder, port, hooks):
    """With the manual's routing. Only its addresses and its waits are changed."""
    (routing,) = re.findall(r"```yaml\n(route:.*?)```", (ROOT / "docs/notices.md").read_text(), re.DOTALL)
    routing = re.sub(
        r"(group_wait|group_interval): \w+", r"\1: 1s", routing.replace("https://hooks.example.com", hooks)
    )
    (folder / "routing.yaml").write_text(routing)
    places = f"--config.file={folder}/routing.yaml", f"--storage.path={folder}/{time.time()}"
    with running(
        "prometheus-alertmanager", *places, f"--web.listen-address=127.0.0.1:{port}", "--cluster.listen-address="
    ):
        eventually(lambda: http_get(f"http://127.0.0.1:{port}/-/ready")[0] == 200)
        yield lambda: json.loads(http_get(f"http://127.0.0.1:{port}/api/v2/alerts")[1])


def test_the_manuals_routing_takes_each_alert_to_its_owner(node, tmp_path):
    def at(path):
        return [each.body for each in hooks.requests if each.path == path]

    def states(path):
        return [(alert["labels"]["job_name"], alert["status"]) for each in at(path) for alert in each["alerts"]]

    place, port = namespace("alerting"), free_port()
    owners = {"hers": {"owner": "ana"}, "theirs": {"team": "vision"}, "nobodys": {}}
    pods = {name: node.start(a_job(name, place, **labels)) for name, labels in owners.items()}
    with receiver() as hooks, telling(node, place, f"--alertmanager=http://127.0.0.1:{port}"):
        eventually(lambda: all(status_of(place, name)["notices"] for name in owners))
        node.finish(pods["nobodys"])
        eventually(lambda: len(status_of(place, "nobodys")["notices"]) == 2)
        with alertmanager(tmp_path, port, hooks.url):
            eventually(lambda: states("/operators") == [("nobodys", "firing"), ("nobodys", "resolved")])
            node.finish(pods["hers"])
            eventually(lambda: states("/ana") == [("hers", "firing"), ("hers", "resolved")])
            (slack,) = at("/vision")[0]["attachments"]
            assert slack["title"] == "firing: idle-holder" and slack["text"].startswith(
                "Job alerting/theirs: idle-holder"
            )
        with alertmanager(tmp_path, port, hooks.url) as firing:  # which has forgotten them all
            (alert,) = eventually(firing)
    (usage,) = usages(place, "theirs")
    assert alert["labels"] == {
        "alertname": "GpuFinding",
        "namespace": place,
        "team": "vision",
        "rule": "idle-holder",
        "severity": "warning",
        "job_kind": "Job",
        "job_name": "theirs",
        "gpuusage": usage["metadata"]["name"],
        "id": usage["status"]["findings"][0]["id"],
    }


def test_a_finding_about_no_pod_is_shown_on_its_node():
    create(objects.node("drifting", {}))
    try:
        usage = Usage("gpuledger", "node-drifting", JobReference(kind=OF_A_NODE, name="drifting"))
        notice = Notice(id="1", kind=NoticeKind.OPENED, at=time.time(), text="it drifts", event_reason="GpuConfigDrift")
        events = Events(Writes(Client(connect()), lambda: True))
        events.involved = {usage.key: involved_in(usage, JobLook())}
        for _ in range(2):
            events.send(usage, notice)
        assert kubectl("describe", "node", "drifting").stdout.count("it drifts") == 1
    finally:
        kubectl("delete", "node", "drifting")
