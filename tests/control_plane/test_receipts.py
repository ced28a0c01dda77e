"""The two readers of GPUUsages on the real API server: `top job` as a tenant, and the webhook's advice."""

import base64
import json

import pytest

from tests.testbed import objects
from tests.testbed.kube import apply, create, kubeconfig_for, kubectl, namespace, rendered
from tests.testbed.live_controller import LiveNode, controller, install_usages, status_of
from tests.testbed.processes import eventually, run
from tests.testbed.receipts import finished_run
from tests.testbed.webhook import issue, served

ADVICE = "Warning: gpuledger: its last 5 runs were 9% busy with 7 GiB at most; a replica would do\n"


def account_with(role, place, folder, kind="clusterrole"):
    kubectl("create", "serviceaccount", role, "-n", place)
    kubectl("create", "rolebinding", role, "-n", place, f"--{kind}={role}", f"--serviceaccount={place}:{role}")
    return kubeconfig_for(role, place, folder)


def copy_role(name, copy, *settings):
    (role,) = (
        each for each in rendered(*settings) if (each["kind"], each["metadata"]["name"]) == ("ClusterRole", name)
    )
    apply(role | {"metadata": role["metadata"] | {"name": copy}})


@pytest.fixture
def tenants_roles():
    for name in ("view", "tenant"):
        copy_role(f"gpuledger-{name}", f"receipts-{name}", "controller.enabled=true")
    yield "view", "receipts-tenant"
    kubectl("delete", "clusterrole", "receipts-view", "receipts-tenant")


def test_a_tenant_sees_its_jobs_use_and_their_receipts(tenants_roles, tmp_path):
    install_usages()
    place = namespace("tenant-receipts")
    kubectl("create", "role", "pods-only", "-n", place, "--verb=list", "--resource=pods,jobs")
    pods_only = account_with("pods-only", place, tmp_path, "role")
    accounts = [account_with(role, place, tmp_path) for role in tenants_roles]

    def top(account, *arguments):
        done = run("gpuledger", "top", "job", f"--kubeconfig={account}", *arguments)
        assert done.returncode == 0, done.stderr
        return done

    with (
        LiveNode(tmp_path).running() as node,
        controller(f"--namespace={place}", f"--home-namespace={place}", f"--reader={node.url}"),
    ):
        pod = node.start(objects.job("lm", namespace=place, nodeName="gpu-node"), 0.2, gib=4)
        eventually(lambda: status_of(place, "lm").get("busy", 0) > 0.1)
        without_the_right = top(pods_only)
        assert without_the_right.stdout.splitlines()[1].split()[-5:-2] == ["N/A"] * 3
        assert "gpuusage" not in (without_the_right.stdout + without_the_right.stderr).lower()
        for account in accounts:
            (job,) = json.loads(top(account, "-o", "json").stdout)
            assert (job["heldGPUs"], job["usedGPUMemory"], job["source"]) == (0.25, 4 << 30, "gpuusage")
            assert job["busyGPUs"] == pytest.approx(0.2, abs=0.1)
        node.finish(pod)
        eventually(lambda: status_of(place, "lm")["phase"] == "Succeeded")
        assert "% busy" in top(accounts[0]).stdout.partition("Receipts:")[2]
        kubectl("delete", "jobs,pods", "--all", "-n", place)
        deleted = top(accounts[1], "lm").stdout
        assert "peak 4 of 48 GiB" in deleted and "Instances" not in deleted


@pytest.fixture
def advised(chart, tmp_path):
    """The webhook under the chart's rules and its role with no controller, for one namespace."""
    install_usages()
    place, folder = namespace("advised"), issue(tmp_path)
    copy_role("gpuledger-webhook", place)
    kubectl("create", "clusterrolebinding", place, f"--clusterrole={place}", f"--serviceaccount={place}:default")
    with served(folder, "--advice", f"--kubeconfig={kubeconfig_for('default', place, tmp_path)}") as webhook:
        own = {
            "clientConfig": {
                "url": f"https://127.0.0.1:{webhook.port}/mutate",
                "caBundle": base64.b64encode((folder / "ca.crt").read_bytes()).decode(),
            },
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": place}},
        }
        configuration = chart["MutatingWebhookConfiguration"] | {"metadata": {"name": place}}
        apply(configuration | {"webhooks": [each | own for each in configuration["webhooks"]]})
        eventually(lambda: bool(objects.ours(create(objects.pod(namespace=place), "--dry-run=server"))))
        yield webhook
        for kind in ("mutatingwebhookconfiguration", "clusterrolebinding", "clusterrole"):
            kubectl("delete", kind, place)


def test_kubectl_shows_advice_once_the_webhook_may_watch_gpuusages(advised):
    def said(obj, *flags, verb="create"):
        obj["metadata"]["namespace"] = "advised"
        return kubectl(verb, "-f", "-", *flags, stdin=json.dumps(obj)).stderr

    def would_say(obj):
        return said(obj, "--dry-run=server")

    names = [("Job", "lm"), ("Job", "sweep-x7k2p"), ("Pod", "shell")]
    runs = [finished_run(name, number, kind=kind, namespace="advised") for kind, name in names for number in range(5)]
    apply(*runs[1:])
    state = {"resource": "gpuusages.gpuledger.io", "state": "forbidden"}
    eventually(lambda: advised.metrics().value("webhook_cache_state", **state) == 1)
    assert advised.probe("/readyz")[0] == 200 and would_say(objects.job("lm")) == ""

    copy_role("gpuledger-webhook", "advised", "controller.enabled=true")
    eventually(lambda: "its last 4 runs" in would_say(objects.job("lm")))
    apply(runs[0])
    eventually(lambda: would_say(objects.job("lm")) == ADVICE)
    assert would_say(objects.job("") | {"metadata": {"generateName": "sweep-"}}) == ADVICE
    assert would_say(objects.pod("shell")) == ADVICE

    unchanged = advised.metrics().value("webhook_reviews_total", outcome="unchanged")
    launcher = "--as=system:serviceaccount:launchers:ci", "--as-group=system:masters"  # it is not noted as the user
    assert said(objects.job("lm"), "--dry-run=server", *launcher) == ADVICE
    assert advised.metrics().value("webhook_reviews_total", outcome="unchanged") == unchanged + 1

    given = advised.metrics().value("webhook_advice_total")
    assert said(objects.job("lm"), "--save-config") == ADVICE
    eventually(lambda: "lm-0" in kubectl("get", "pods", "-n", "advised").stdout)
    assert said(objects.job("lm") | {"metadata": {"name": "lm", "labels": {"a": "b"}}}, verb="apply") == ""
    assert advised.metrics().value("webhook_advice_total") == given + 1

    kubectl("delete", "gpuusages", "--all", "-n", "advised")
    eventually(lambda: would_say(objects.pod("shell")) == "")
