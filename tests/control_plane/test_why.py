"""`why` beside the real scheduler and Job controller, and `top -r` on real watches, under the chart's roles."""

import json
import subprocess

import pytest

from tests.testbed.floor import ago, ready_node
from tests.testbed.kube import apply, get, kubeconfig_for, kubectl, namespace
from tests.testbed.objects import container, job, obj, pod
from tests.testbed.processes import BIN, environment, eventually, running

HERE, OTHER = "asking", "asking-other"
# A resource and a taint of their own keep these nodes and the other tests' pods apart.
RESOURCE = "nvidia.com/mig-7g.99gb"
TOLERANT = {"tolerations": [{"key": HERE, "operator": "Exists"}]}


def asking(count):
    return container(limits={RESOURCE: str(count)})


@pytest.fixture(scope="module")
def accounts(chart, tmp_path_factory):
    namespace(HERE), namespace(OTHER)
    nodes = [
        ready_node(f"asked-{n}", 4, RESOURCE, spec={"taints": [{"key": HERE, "effect": "NoSchedule"}]}) for n in "ab"
    ]
    for each in nodes:
        each["status"]["allocatable"]["pods"] = each["status"]["capacity"]["pods"] = "10"
        each["status"]["conditions"][0]["lastHeartbeatTime"] = ago(0)
    apply(*(obj("v1", "ServiceAccount", each, namespace=HERE) for each in ("tenant", "operator")))
    kubectl(
        "create", "rolebinding", "t", "-n", HERE, "--clusterrole=gpuledger-tenant", f"--serviceaccount={HERE}:tenant"
    )
    kubectl(
        "create", "clusterrolebinding", HERE, "--clusterrole=gpuledger-operator", f"--serviceaccount={HERE}:operator"
    )
    for each in nodes:
        kubectl("create", "-f", "-", stdin=json.dumps(each))
    eventually(lambda: all(len(get("node", f"asked-{n}")["spec"]["taints"]) == 1 for n in "ab"))
    apply(*(pod(f"theirs-{n}", asking(2), namespace=OTHER, nodeName=f"asked-{n}", **TOLERANT) for n in "ab"))
    folder = tmp_path_factory.mktemp("accounts")
    yield {each: kubeconfig_for(each, HERE, folder) for each in ("tenant", "operator")}
    for each in (HERE, OTHER):
        kubectl("delete", "jobs,pods", "--all", "-n", each, "--wait=false")
    kubectl("delete", "node", "asked-a", "asked-b")


def why(name, config):
    command = [BIN / "gpuledger", "why", name, "-o", "json", "--kubeconfig", config]
    done = subprocess.run(command, capture_output=True, text=True, env=environment())
    assert done.returncode == 0, done.stderr
    return {each["cause"]: each["says"] for each in json.loads(done.stdout)["reasons"]}


def test_our_count_agrees_with_the_scheduler_and_a_tenant_has_only_its_message(accounts):
    apply(pod("three", asking(3), namespace=HERE, **TOLERANT), pod("intolerant", asking(1), namespace=HERE))
    eventually(lambda: all(each["status"].get("conditions") for each in get("pods", "-n", HERE)["items"]))
    found = why("three", accounts["operator"])
    assert f"2 Insufficient {RESOURCE}" in found["scheduler"] and "4 are free, but scattered" in found["scattered"]
    found = why("intolerant", accounts["operator"])
    assert "untolerated taint" in found["scheduler"] and f"are tainted {HERE}" in found["no-node"]
    assert list(why("three", accounts["tenant"])) == ["scheduler"]


def test_a_resource_quota_that_refuses_a_jobs_pods_is_named(accounts):
    apply(obj("v1", "ResourceQuota", "gpus", namespace=HERE, spec={"hard": {"requests.nvidia.com/gpu": "1"}}))
    eventually(lambda: get("resourcequota", "gpus", "-n", HERE).get("status"))
    apply(job("over", container(gpus=2), namespace=HERE))
    eventually(lambda: "exceeded quota: gpus" in why("over", accounts["tenant"])["not-created"])


@pytest.mark.parametrize("account", ["tenant", "operator"])
def test_a_view_that_refreshes_follows_watches_and_lists_no_more(accounts, account):
    def requests_after_the_first_view():
        return [line for line in top.log().partition("-" * 43)[2].splitlines() if '"GET ' in line]

    with running("gpuledger", "top", "job", "-r", "--loglevel=debug", f"--kubeconfig={accounts[account]}") as top:
        eventually(lambda: "-" * 43 in top.log())
        apply(pod(f"for-{account}", asking(9), namespace=HERE))
        eventually(lambda: f"for-{account} " in top.log())
        later = requests_after_the_first_view()
        assert "may not watch" not in top.log()
    assert later and [line for line in later if "limit=500" in line] == []
