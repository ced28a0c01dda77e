"""Reclaiming beside the real API server, with the chart's own roles and policies."""

import contextlib
import copy
import functools
import json
import subprocess
import time

import pytest

from gpuledger.cluster.client import Client
from gpuledger.cluster.config import connect
from gpuledger.cluster.errors import ApiError
from gpuledger.controller.reclaiming.patches import Stoppable, way_to_stop
from gpuledger.workloads.frameworks import DECLARED_KINDS, declared_kind
from gpuledger.workloads.kinds import EVENT, GPU_USAGE, POD, Kind
from gpuledger.workloads.objects import field
from gpuledger.workloads.reclaim_wishes import AFTER
from tests.testbed import objects
from tests.testbed.kube import get, install_crd, kubeconfig_for, kubectl, lab, namespace
from tests.testbed.live_controller import LiveNode, controller, installed, status_of
from tests.testbed.processes import eventually, run
from tests.testbed.telling import receiver

CRD = Kind("apiextensions.k8s.io", "CustomResourceDefinition", "customresourcedefinitions")
REPLICAS = 32
RELEASE = "reclaimer"
HERE = {"nodeName": "gpu-node"}
STOPPABLE = [name for name, kind in DECLARED_KINDS.items() if kind.stop]
CUSTOM = [name for name in STOPPABLE if declared_kind(name).api.group not in ("apps", "batch")]


@functools.cache
def client():
    """Quicker than a kubectl for each request."""
    lab()
    return Client(connect())


def create(obj):
    return client().create(POD if obj["kind"] == "Pod" else declared_kind(obj["kind"]).api, obj)


@contextlib.contextmanager
def crd_of(kind):
    """Other files of tests may have installed it, or may count on its absence."""
    was_there = client().get(CRD, "", str(kind), metadata_only=True)
    if not was_there:
        install_crd(kind)
    yield
    if not was_there:
        client().delete(CRD, "", str(kind))


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    with contextlib.ExitStack() as stack:
        stack.enter_context(installed(RELEASE, "controller.reclaim=on"))
        for name in (*CUSTOM, "RayCluster"):
            stack.enter_context(crd_of(declared_kind(name).api))
        live = stack.enter_context(LiveNode(tmp_path_factory.mktemp("node"), objects.cards(2)).running())
        live.node.advertise(REPLICAS)
        live.account = kubeconfig_for(account_name(), RELEASE, tmp_path_factory.mktemp("account"))
        yield live
        kubectl("delete", "namespace", "reclaimed", "kept", "too-old", "--wait=false", "--ignore-not-found")


def account_name():
    (name,) = (each["metadata"]["name"] for each in get("sa", "-n", RELEASE)["items"] if each["metadata"].get("labels"))
    return name


def reclaiming(node, place, *flags):
    kubectl("annotate", "namespace", namespace(place), "--overwrite", f"{AFTER}=2s")
    own = f"--namespace={place}", f"--reader={node.url}", f"--kubeconfig={node.account}"
    return controller(*own, "--reclaim-grace=2s", "--reclaim-per-hour=20", *flags)


def custom(kind, name, place, spec, parent=None):
    api = declared_kind(kind).api
    version = client().path(api).split("/")[3]
    owned_by = parent and objects.owner_of(parent)
    return create(objects.obj(f"{api.group}/{version}", kind, name, namespace=place, owned_by=owned_by, spec=spec))


def start_pod(node, parent, labels=None):
    """As the operator would."""
    name, place = parent["metadata"]["name"], parent["metadata"]["namespace"]
    pod = objects.pod(f"{name}-0", namespace=place, owned_by=objects.owner_of(parent), labels=labels, **HERE)
    node.run_pod(create(pod), 0.0)


def start_part(node, part, parent):
    part["metadata"]["ownerReferences"] = [objects.owner_of(parent)]
    node.start(part, 0.0)


def start(node, kind, place):
    """An idle job of this kind, named as the kind, with the objects that its operator makes."""
    name, template = kind.lower(), objects.template()
    job, server = objects.job(name, namespace=place, **HERE), objects.deployment(name, namespace=place, **HERE)
    if kind == "Job":
        node.start(job, 0.0)
    elif kind in ("Deployment", "StatefulSet"):
        server["spec"] |= {"replicas": 2} | ({"podManagementPolicy": "Parallel"} if kind == "StatefulSet" else {})
        create(server | {"kind": kind})
        pods = "pods", "-n", place, "-l", f"app={name}"
        eventually(lambda: len(get(*pods)["items"]) == 2)
        for pod in get(*pods)["items"]:
            node.run_pod(pod, 0.0)
    elif kind == "Notebook":
        start_part(node, server | {"kind": "StatefulSet"}, custom(kind, name, place, {"template": template}))
    elif kind in ("JobSet", "TrainJob"):
        top = custom(kind, name, place, {"suspend": False}) if kind == "TrainJob" else None
        jobs = [{"name": "node", "template": {"spec": copy.deepcopy(job["spec"])}}]
        start_part(node, job, custom("JobSet", name, place, {"suspend": False, "replicatedJobs": jobs}, top))
    elif kind == "RayJob":
        top = custom(kind, name, place, {"suspend": False, "shutdownAfterJobFinishes": True})
        start_pod(node, custom("RayCluster", name, place, {}, top), {"ray.io/cluster": name})
    else:
        spec = objects.kubeflow_job(kind, name, Worker=(1, 1))["spec"] | {"runPolicy": {"suspend": False}}
        start_pod(node, custom(kind, name, place, spec))


def stored(kind, place):
    return client().get(declared_kind(kind).api, place, kind.lower())


def wished(obj):
    return obj["spec"], field(obj, "metadata", "annotations", "kubeflow-resource-stopped")


def events(place, reason):
    return list(client().list(EVENT, place, fields=f"reason={reason}"))


def are_left_alone(place):
    states = {each["spec"]["job"]["name"]: each["status"]["reclaim"] for each in client().list(GPU_USAGE, place)}
    assert {name: state for name, state in states.items() if state["stage"] != "LeftAlone"}.keys() == {"busy", "bare"}


def test_each_kind_is_stopped_and_the_command_in_its_event_undoes_that(node):
    place = namespace("reclaimed")
    for kind in STOPPABLE:
        start(node, kind, place)
    node.start(objects.job("busy", namespace=place, **HERE), 0.5, gpu=node.node.b)
    node.start(objects.pod("bare", namespace=place, **HERE), 0.0)
    before = {kind: wished(stored(kind, place)) for kind in STOPPABLE}

    with receiver() as inbox, reclaiming(node, place, "--reclaim=on", f"--notify={inbox.url}") as running:
        eventually(lambda: len(events(place, "GpuReclaimed")) == len(STOPPABLE), 60, every=1)
        eventually(lambda: sum(each["kind"] == "reclaimed" for each in inbox.taken) == len(STOPPABLE))
        assert running.metrics().value("controller_reclaim_actions_total") == len(STOPPABLE)
        assert [each["involvedObject"]["name"] for each in events(place, "GpuReclaimSkipped")] == ["bare"]
        assert get("job", "busy", "-n", place)["spec"]["suspend"] is False
        eventually(lambda: not get("pods", "-n", place, "-l", "app=deployment")["items"])

        for event in events(place, "GpuReclaimed"):
            kind, command = event["involvedObject"]["kind"], event["message"].partition("To undo it: ")[2]
            assert field(stored(kind, place), *declared_kind(kind).stop.path) is not None
            assert wished(stored(kind, place)) != before[kind]
            assert command in [each["undo"] for each in inbox.taken]
            subprocess.run(command, shell=True, check=True, capture_output=True)
            assert wished(stored(kind, place)) == before.pop(kind)
        assert not before
        eventually(lambda: are_left_alone(place))
        assert '"level": "error"' not in running.log()


def test_off_and_a_dry_run_change_no_job_and_the_warnings_command_keeps_it(node):
    place = namespace("kept")
    start(node, "Deployment", place)
    with reclaiming(node, place, "--reclaim=off"):
        eventually(lambda: status_of(place, "deployment")["idleHours"] * 3600 / (2 / REPLICAS) > 3)
        assert "reclaim" not in status_of(place, "deployment")
    with reclaiming(node, place):
        (event,) = eventually(lambda: events(place, "GpuReclaimDryRun"))
        assert "Deployment deployment would be scaled to zero 2s after a warning" in event["message"]
    with reclaiming(node, place, "--reclaim=on", "--reclaim-grace=8s"):
        (event,) = eventually(lambda: events(place, "GpuReclaimWarning"))
        subprocess.run(event["message"].partition("run: ")[2], shell=True, check=True, capture_output=True)
        (event,) = eventually(lambda: events(place, "GpuReclaimCancelled"))
    assert event["message"].endswith("it is exempt.") and stored("Deployment", place)["spec"]["replicas"] == 2


def test_a_crd_that_drops_the_field_is_found_out(node):
    place, api = namespace("too-old"), declared_kind("PaddleJob").api
    path = "/spec/versions/0/schema/openAPIV3Schema"
    was = get("crd", str(api))["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    roles = {"paddleReplicaSpecs": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}

    def use_schema(schema):
        change = json.dumps([{"op": "replace", "path": path, "value": schema}])
        kubectl("patch", "crd", str(api), "--type=json", "-p", change)

    use_schema({"type": "object", "properties": {"spec": {"type": "object", "properties": roles}}})
    try:
        spec = objects.kubeflow_job("PaddleJob", "paddlejob", Worker=(1, 1))["spec"]
        start_pod(node, custom("PaddleJob", "paddlejob", place, spec))
        with reclaiming(node, place, "--reclaim=on"):
            (event,) = eventually(lambda: events(place, "GpuReclaimSkipped"))
    finally:
        use_schema(was)
    assert "did not keep spec.runPolicy.suspend" in event["message"] and not events(place, "GpuReclaimed")


@pytest.mark.parametrize("kind", ["Job", "Deployment"])
def test_the_api_server_refuses_the_patch_of_an_object_that_has_changed(kind):
    place = namespace("preconditions")
    make, (api, stop) = objects.job if kind == "Job" else objects.deployment, way_to_stop(kind)
    made = create(make("lm", namespace=place))
    kubectl("label", str(api), "lm", "-n", place, "changed=yes")
    current = eventually(lambda: (found := get(str(api), "lm", "-n", place))["status"] and found)
    for read in (made, current | {"metadata": current["metadata"] | {"uid": "another", "resourceVersion": None}}):
        target = Stoppable(api, stop, read)
        with pytest.raises(ApiError) as refusal:
            client().patch(api, place, "lm", target.patch(time.time()), target.subresource)
        assert refusal.value.status in (409, 422)
    assert not Stoppable(api, stop, get(str(api), "lm", "-n", place)).is_stopped
    kubectl("delete", str(api), "lm", "-n", place)


def test_a_grace_with_no_unit_is_refused():
    done = run("gpuledger-controller", "--reclaim-grace=1")
    assert done.returncode == 2 and "--reclaim-grace" in done.stderr and "unit" in done.stderr
