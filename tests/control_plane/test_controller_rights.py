"""What the chart lets the controller do, and who can read and write its GPUUsages, on the real API server."""

import json
import re

import pytest

from gpuledger.cli.main import main
from gpuledger.cluster import assembly
from gpuledger.cluster.client import Client
from gpuledger.cluster.config import connect
from gpuledger.cluster.errors import ApiError
from gpuledger.controller.lease import Lease
from gpuledger.workloads import kinds
from tests.testbed import objects
from tests.testbed.kube import CHART, apply, create, get, install_crd, kubeconfig_for, kubectl, namespace
from tests.testbed.live_controller import LiveNode, controller, installed, status_of
from tests.testbed.processes import eventually

HOME, TENANT = "gpuledger-rights", "rights-tenant"
ACCOUNT = f"system:serviceaccount:{HOME}:{HOME}-controller"
SUSPEND = {"spec": {"suspend": True}}


@pytest.fixture(scope="module", autouse=True)
def release():
    namespace(TENANT)
    with installed(HOME):
        yield


def may(user, verb, kind, place="", name="", subresource=""):
    attributes = {"verb": verb, "group": kind.group, "resource": kind.plural, "subresource": subresource}
    spec = {"user": user, "resourceAttributes": attributes | {"namespace": place, "name": name}}
    return {"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "spec": spec}


def answers(*reviews):
    batch = json.dumps({"apiVersion": "v1", "kind": "List", "items": reviews})
    printed = kubectl("create", "-f", "-", "-o", "jsonpath={.status.allowed} ", stdin=batch).stdout
    return [json.loads(each) for each in printed.split()]


def bind(user, role, place):
    kubectl("create", "rolebinding", user, "-n", place, f"--clusterrole={role}", f"--user={user}")


def a_receipt(name, place):
    spec = {"job": {"kind": "Job", "name": name}}
    return objects.obj("gpuledger.io/v1alpha1", "GPUUsage", name, namespace=place, spec=spec)


def test_under_its_own_account_it_does_its_rounds_and_nothing_is_refused(tmp_path):
    config = kubeconfig_for(f"{HOME}-controller", HOME, tmp_path)
    with LiveNode(tmp_path).running() as node:
        flags = f"--kubeconfig={config}", f"--namespace={TENANT}", f"--reader={node.url}", "--keep-for=1s"
        with controller(*flags) as running:
            pod = node.start(objects.job("lm", namespace=TENANT, nodeName="gpu-node"), 0.2)
            eventually(lambda: status_of(TENANT, "lm")["busyHours"] > 0)
            node.finish(pod)
            kubectl("delete", "job", "lm", "-n", TENANT)
            eventually(lambda: not get("gpuusages", "-n", TENANT)["items"])
            metrics = running.metrics()
            assert metrics.value("controller_rounds_total", outcome="failed") == 0
            assert metrics.value("controller_writes_total", outcome="refused") == 0
            alerted_on = re.findall(r"gpuledger_controller_\w+", (CHART / "files/alerts.yaml").read_text())
            assert set(alerted_on) - {each.name for each in metrics.samples} == set()
            assert "forbidden" not in running.log()


@pytest.fixture
def doctor(tmp_path, monkeypatch, capsys):
    """Its checks of the controller, for a caller with only the operator's role."""
    kubectl("create", "serviceaccount", "operator", "-n", HOME)
    binding = f"--clusterrole={HOME}-operator", f"--serviceaccount={HOME}:operator"
    kubectl("create", "clusterrolebinding", f"{HOME}-doctor", *binding)
    config = kubeconfig_for("operator", HOME, tmp_path)

    def ask():
        monkeypatch.setattr("sys.argv", ["gpuledger", "doctor", f"--kubeconfig={config}", "-o", "json"])
        with pytest.raises(SystemExit):
            main()
        checks = json.loads(capsys.readouterr().out)["checks"]
        return {each["name"]: (each["outcome"], each["detail"]) for each in checks}

    yield ask
    kubectl("delete", "clusterrolebinding", f"{HOME}-doctor")


def test_doctor_needs_only_the_operators_role(doctor):
    (pod,) = eventually(lambda: get("pods", "-n", HOME)["items"])
    name = pod["metadata"]["name"]
    assert doctor()["controller"][1].startswith(f"no replica in {HOME} is ready")

    ready = {"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}}
    Client(connect()).patch(kinds.POD, HOME, name, ready, "status")
    (lease := Lease(Client(connect()), HOME, f"{name}_0")).renew()
    checks = doctor()
    assert checks["controller"] == ("ok", f"{HOME}/{name} is active, and its rounds succeed")
    assert [checks[each][0] for each in ("gpuusages", "notices")] == ["ok", "ok"]

    by_hand = [{"op": "add", "path": "/spec/template/spec/containers/0/args/-", "value": "--reclaim=on"}]
    Client(connect()).patch(kinds.JOB_KINDS["Deployment"], HOME, f"{HOME}-controller", by_hand)
    lease.release()
    assert "it is on, but the controller may not patch" in str(doctor())


def test_it_may_follow_every_kind_that_the_inventory_is_made_of():
    """A supporting kind that is refused is taken for empty, without a word."""
    others = kinds.POD, kinds.NODE, kinds.NAMESPACE, kinds.RESOURCE_SLICE, kinds.WEBHOOK_CONFIGURATION
    needed = [
        (verb, kind)
        for kind in (*assembly.SUPPORTING, *kinds.JOB_KINDS.values(), *others)
        for verb in ("list", "watch")
    ]
    allowed = answers(*(may(ACCOUNT, *each) for each in needed))
    assert [each for each, is_allowed in zip(needed, allowed, strict=True) if not is_allowed] == []


def test_it_has_no_other_right():
    refused = [
        *(may(ACCOUNT, verb, kind, TENANT) for kind in kinds.JOB_KINDS.values() for verb in ("patch", "update")),
        *(may(ACCOUNT, "patch", kind, TENANT, subresource="scale") for kind in kinds.JOB_KINDS.values()),
        *(may(ACCOUNT, verb, kinds.POD, TENANT) for verb in ("create", "patch", "delete")),
        *(may(ACCOUNT, "get", kind, HOME, subresource="proxy") for kind in (kinds.POD, kinds.SERVICE)),
        *(may(ACCOUNT, verb, kind, HOME) for kind in (kinds.SECRET, kinds.CONFIG_MAP) for verb in ("get", "list")),
        *(may(ACCOUNT, "create", kinds.LEASE, HOME, name) for name in ("", "another")),
        may(ACCOUNT, "update", kinds.LEASE, TENANT, "gpuledger-controller"),
    ]
    assert [each["spec"] for each, is_allowed in zip(refused, answers(*refused), strict=True) if is_allowed] == []


@pytest.mark.parametrize("role", ["view", "edit", "admin", f"{HOME}-tenant", f"{HOME}-operator"])
def test_a_role_reads_the_receipts_of_its_namespace_and_writes_none(role):
    bind(user := f"has-{role}", role, TENANT)
    reads = [may(user, verb, kinds.GPU_USAGE, TENANT) for verb in ("get", "list", "watch")]
    writes = [may(user, verb, kinds.GPU_USAGE, TENANT) for verb in ("create", "update", "patch", "delete")]
    eventually(lambda: all(answers(*reads)))
    assert not any(answers(*writes, may(user, "list", kinds.GPU_USAGE, HOME)))


def test_a_namespaces_owner_cannot_write_one_but_a_backup_can_and_the_namespace_can_go():
    here = namespace("rights-owned")
    bind("owner", "cluster-admin", here)
    create(a_receipt("lm", here))

    def is_refused(*command, stdin=None):
        done = kubectl(*command, "-n", here, "--as=owner", "--dry-run=server", stdin=stdin, check=False)
        return "written by gpuledger's controller" in done.stderr

    eventually(lambda: is_refused("create", "-f", "-", stdin=json.dumps(a_receipt("forged", here))))
    assert is_refused("patch", "gpuusage", "lm", "--type=merge", "-p", '{"status": {"heldHours": 0}}')
    assert is_refused("delete", "gpuusage", "lm")
    assert is_refused("delete", "gpuusages", "--all")

    kubectl("create", "clusterrolebinding", HOME, "--clusterrole=cluster-admin", "--user=backups")
    try:
        eventually(lambda: bool(create(a_receipt("restored", here), "--as=backups")))
    finally:
        kubectl("delete", "clusterrolebinding", HOME)
    kubectl("delete", "namespace", here, "--wait=false")
    eventually(lambda: not get("gpuusages", "-n", here)["items"], 60)


@pytest.fixture(scope="module")
def change(tmp_path_factory):
    """Sends a patch as a controller with reclaiming on. Gives the refusal, or ''."""
    home, here = "gpuledger-stops", namespace("rights-stopped")
    kubectl("annotate", "namespace", here, "gpuledger.io/reclaim-after=4h")
    for name in ("PyTorchJob", "Notebook"):
        install_crd(kinds.JOB_KINDS[name])
    notebook = objects.obj("kubeflow.org/v1", "Notebook", "a", namespace=here, spec={"template": objects.template()})
    training = objects.kubeflow_job("PyTorchJob", "a", here, Worker=(1, 1))
    sets = (objects.deployment("a", namespace=here, kind=kind) for kind in ("Deployment", "StatefulSet"))
    apply(notebook, training, *sets, *(objects.job("a", namespace=place) for place in (here, TENANT)))

    def send(target, patch, place=here):
        kind, _, subresource = target.partition("/")
        try:
            client.patch(kinds.JOB_KINDS[kind], place, "a", patch, subresource)
        except ApiError as error:
            return str(error)
        return ""

    with installed(home, "controller.reclaim=on"):
        client = Client(connect(str(kubeconfig_for(f"{home}-controller", home, tmp_path_factory.mktemp("account")))))
        eventually(lambda: "reclaim-after" in send("Job", SUSPEND, TENANT))
        yield send
    kubectl("delete", "namespace", here, "--wait=false")
    kubectl("delete", "job", "a", "-n", TENANT)


@pytest.mark.parametrize(
    ("kind", "patch"),
    [
        ("Job", SUSPEND),
        ("PyTorchJob", {"spec": {"runPolicy": {"suspend": True}}}),
        ("Notebook", {"metadata": {"annotations": {"kubeflow-resource-stopped": "2026-01-01T00:00:00Z"}}}),
        ("Deployment/scale", {"spec": {"replicas": 0}}),
        ("StatefulSet/scale", {"spec": {"replicas": 0}}),
    ],
)
def test_with_reclaiming_on_it_may_stop_a_job(change, kind, patch):
    assert change(kind, patch) == ""


@pytest.mark.parametrize(
    ("kind", "patch"),
    [
        ("Job", {"spec": {"suspend": True, "ttlSecondsAfterFinished": 0}}),
        ("Job", SUSPEND | {"metadata": {"labels": {"team": "another"}}}),
        ("Job", SUSPEND | {"metadata": {"annotations": {"gpuledger.io/exempt": "all"}}}),
        ("Job", {"metadata": {"ownerReferences": [objects.owner("v1", "ConfigMap", "gone")]}}),
        ("PyTorchJob", {"spec": {"runPolicy": {"suspend": False}}}),
        ("PyTorchJob", {"spec": {"runPolicy": {"suspend": True, "activeDeadlineSeconds": 1}}}),
        ("Notebook", {"spec": {"template": {"spec": {"serviceAccountName": "admin"}}}}),
        ("Notebook", {"spec": {"template": None}}),
        ("Deployment/scale", {"spec": {"replicas": 5}}),
    ],
)
def test_and_change_nothing_else(change, kind, patch):
    assert "may only stop a job" in change(kind, patch)
