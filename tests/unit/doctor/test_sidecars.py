"""`doctor` where there are no node readers, on a fixed API server with no Prometheus."""

import time
from datetime import UTC, datetime

import pytest

from gpuledger.doctor.examination import DAEMON_SET, EVENT
from gpuledger.workloads.requests import SIDECAR_NAME
from tests.testbed import api
from tests.testbed.objects import GPU, node, obj, pod, stored

OURS = {"app.kubernetes.io/name": "gpuledger"}
GPU_NODE = stored(node("n", {GPU: "4"}))
GPU_NODE["status"] = node("n", {GPU: "4"})["status"]
REGISTERED = obj("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration", "g", namespace=None, labels=OURS)


def webhook(*flags):
    labels = OURS | {"app.kubernetes.io/component": "webhook"}
    return stored(pod("webhook", {"name": "webhook", "args": list(flags)}, namespace="gpuledger", labels=labels))


def tenant(name, age=3600, has_sidecar=True):
    sidecar = {"name": SIDECAR_NAME, "command": [SIDECAR_NAME], "restartPolicy": "Always"}
    sidecar["env"] = [{"name": "GPULEDGER_LISTEN", "value": ":9445"}]
    started = datetime.fromtimestamp(time.time() - age, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    return stored(pod(name, nodeName="n", initContainers=[sidecar] * has_sidecar), startTime=started)


def exposition(name, age=1, problem=""):
    labels = f'node="n",namespace="team-a",pod="{name}"'
    lines = f"gpuledger_sidecar_reader_last_reading_age_seconds{{{labels}}} {age}\n"
    return (lines + f'gpuledger_sidecar_reader_problem{{{labels},problem="{problem}"}} 1\n' * bool(problem)).encode()


ANSWERS = {
    "sound": (200, exposition("sound")),
    "stale": (200, exposition("stale", 600)),
    "unjoined": (200, exposition("unjoined", problem="pids-unjoined")),
    "impostor": (200, exposition("sound")),
    "private": (403, {"message": "forbidden"}),
}


@pytest.fixture
def doctor(cli, serve, tmp_path, monkeypatch):
    """Gives the checks but for the webhook's, which this server cannot stage."""
    monkeypatch.setattr(api, "KINDS", [*api.KINDS, DAEMON_SET, EVENT])

    def checks(*objects):
        def answer(request):
            if "/proxy/" in request.path:
                return ANSWERS.get(request.path.partition("/pods/")[2].partition(":")[0], (503, {"message": "refused"}))
            return api.api_of([GPU_NODE, REGISTERED, *objects])(request)

        config = api.kubeconfig(tmp_path / "kubeconfig", serve(answer))
        found = cli("doctor", "--kubeconfig", config, "-o", "json").json()["checks"]
        return [each for each in found if each["name"] not in ("webhook", "certificate", "annotations")]

    return checks


INJECTING = webhook("--sidecar-image=gpuledger")


@pytest.mark.parametrize(
    ("pods", "name", "outcome", "words"),
    [
        ([tenant("sound")], "sidecars", "ok", "1/1 sidecar(s)"),
        ([], "sidecars", "unchecked", "no pod with a sidecar is running"),
        ([tenant("bare", has_sidecar=False)], "coverage", "warning", "team-a/bare"),
        ([tenant("sound"), tenant("stale")], "sidecars", "failed", "team-a/stale (10m)"),
        ([tenant("unjoined")], "sidecars", "failed", "team-a/unjoined: this driver names processes"),
        ([tenant("sound"), tenant("dead")], "sidecars", "failed", "no answer from team-a/dead"),
        ([tenant("sound"), tenant("impostor")], "sidecars", "failed", "no answer from team-a/impostor"),
        ([tenant("private")], "sidecars", "unchecked", "team-a/private could not be asked"),
    ],
)
def test_each_sidecar_is_checked_and_nothing_points_at_a_daemon_set(doctor, pods, name, outcome, words):
    checks = doctor(INJECTING, *pods)
    assert any((each["name"], each["outcome"]) == (name, outcome) and words in each["detail"] for each in checks), (
        checks
    )
    assert sum(each["outcome"] == "failed" for each in checks) == (outcome == "failed")
    assert "DaemonSet" not in str(checks) and "hostPID" not in str(checks)


def test_a_sidecar_that_has_only_just_started_is_not_failed(doctor):
    (check,) = (each for each in doctor(INJECTING, tenant("young", age=5)) if each["name"] == "sidecars")
    assert check["outcome"] == "unchecked" and "team-a/young only just started" in check["detail"]


def test_a_daemon_set_with_no_pods_fails_although_the_sidecars_are_sound(doctor):
    labels = OURS | {"app.kubernetes.io/component": "reader"}
    daemon_set = stored(obj("apps/v1", "DaemonSet", "reader", namespace="gpuledger", labels=labels))
    (failed,) = (each for each in doctor(INJECTING, tenant("sound"), daemon_set) if each["outcome"] == "failed")
    assert failed["detail"] == "no reader on n: the DaemonSet has made no pod"


def test_a_webhook_with_nothing_that_measures_fails_and_names_both_ways(doctor):
    (check,) = doctor(webhook())
    assert check["outcome"] == "failed" and "reader.enabled=true, or sidecar.enabled=true" in check["cure"]
