import base64
import contextlib
import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from gpuledger.workloads.kinds import JOB_KINDS, POD_GROUP
from tests.testbed.cases import GENERAL, REQUESTS, TRAINING, asking, member
from tests.testbed.dra import SHARES, consumable_slice
from tests.testbed.kube import apply, create, get, install_crd, kubectl, namespace
from tests.testbed.objects import (
    GPU,
    claim,
    claims_of,
    container,
    deployment,
    job,
    kubeflow_job,
    kubeflow_pod,
    node,
    obj,
    ours,
    owner_of,
    pod,
    sharing_labels,
)
from tests.testbed.processes import eventually

WANTED = {"gpuledger.io/sidecar": "true"}
SIZED = {"cpu": "1", "memory": "1Gi"}


def admitted(made, *flags):
    return create(made, "--dry-run=server", *flags)


def reviews(webhook):
    return webhook.metrics().total("webhook_reviews_total")


PODS = {name: case[0] for name, case in (TRAINING | GENERAL | REQUESTS).items()} | {
    "an extra resource": asking({"acme.io/a100": "1"}),
    "Koordinator": asking({"koordinator.sh/gpu-core": "50"}),
    "Volcano's GPU sharing": asking({"volcano.sh/gpu-memory": "1024"}),
    "a resource that cannot be read": asking({"nvidia.com/GRID_T4-1Q": "1"}),
    "an annotation that cannot be read": pod("p", container(), annotations={"acme.io/vGPU-share": "0.5"}),
    "a claim": pod("p", container(claims=["c"]), resourceClaims=claims_of(claim("c"))),
    "legacy mpi-operator": member("p", {"mpi-job-name": "m"}),
    "pytorch-operator": member("p", {"pytorch-job-name": "m"}),
    "Kubeflow's group with no owner": member("p", {"group-name": "kubeflow.org", "job-name": "m"}),
}


@pytest.mark.parametrize("made", PODS.values(), ids=PODS)
def test_the_charts_conditions_let_through_all_that_the_code_annotates(webhook, made):
    assert ours(admitted(made)) == ours(webhook.admit(made, username="admin"))


@pytest.mark.parametrize(
    "made",
    [
        pod(
            "p", container(limits=SIZED), labels={"app": "web", "job-name": "x", "release": "r"}, annotations={"a": "b"}
        ),
        pod("p", container(limits={"rdma/gpu_ib": "1"}), annotations={"a/cuda-version": "12", "a/gpu": "large"}),
        pod("p", {"name": "bare", "image": "x"}),
        GENERAL["Argo"][0],
        GENERAL["Notebook"][0],
        pod("p", namespace="kube-system"),
        pod("p", namespace="gpuledger"),
        deployment("web", container()),
        job("cpu", container()),
    ],
    ids=["labelled", "look-alikes", "bare", "Argo", "Notebook", "kube-system", "our own", "Deployment", "Job"],
)
def test_ordinary_objects_never_call_the_webhook(webhook, made):
    before = reviews(webhook)
    admitted(made)
    assert reviews(webhook) == before


def test_a_forged_annotation_on_a_cpu_pod_is_removed(webhook):
    assert ours(admitted(pod("p", container(), annotations={"gpuledger.io/queue": "forged"}))) == {}


def test_replicas_follow_the_nodes_as_they_change(webhook):
    create(node("n1", {GPU: "8"}, **sharing_labels(4)))
    eventually(lambda: ours(admitted(pod())).get("gpu-share") == "0.25")
    kubectl("label", "--overwrite", "node", "n1", f"{GPU}.replicas=8")
    eventually(lambda: ours(admitted(pod())).get("gpu-share") == "0.125")
    kubectl("delete", "node", "n1")
    eventually(lambda: ours(admitted(pod()))["gpu-sharing"] == "depends-on-node")


def test_a_claims_share_follows_the_slices(webhook):
    template = create(claim("part", is_template=True))
    made = pod("p", container(claims=["part"]), resourceClaims=claims_of(template))
    create(consumable_slice("consumable", SHARES))
    eventually(lambda: ours(admitted(made)).items() >= {"gpu-sharing": "fraction", "gpu-share": "0.25"}.items())
    kubectl("delete", "resourceslice", "consumable")
    eventually(lambda: ours(admitted(made))["gpu-sharing"] == "exclusive")


def test_a_gpu_node_too_old_for_native_sidecars_stops_their_injection(webhook):
    old = node("old", {GPU: "1"})
    old["status"]["nodeInfo"] = {"kubeletVersion": "v1.28.9"}
    create(old)
    eventually(lambda: "initContainers" not in admitted(pod(labels=WANTED))["spec"])
    kubectl("delete", "node", "old")
    eventually(lambda: "initContainers" in admitted(pod(labels=WANTED))["spec"])


def test_a_cronjobs_real_pods_get_its_name_and_its_submitter(webhook):
    kubectl("create", "clusterrolebinding", "ana", "--clusterrole=cluster-admin", "--user=ana")
    spec = {"schedule": "0 0 1 1 *", "jobTemplate": {"spec": job("", pods=3)["spec"]}}
    cron = create(obj("batch/v1", "CronJob", "nightly", spec=spec), "--as=ana")
    assert ours(cron) == {"user": "ana"} and "gpuledger" not in json.dumps(cron["spec"])
    kubectl("create", "job", "nightly-1", "--from=cronjob/nightly", "-n", "team-a")
    pods = eventually(
        lambda: len(found := get("pods", "-n", "team-a", "-l", "job-name=nightly-1")["items"]) == 3 and found
    )
    assert [(ours(each)["job"], ours(each)["job-kind"], ours(each)["user"]) for each in pods] == [
        ("nightly", "CronJob", "ana")
    ] * 3


def test_the_submitter_causes_no_rollout_and_no_drift(webhook):
    manifest = json.dumps(deployment("serve"))
    kubectl("apply", "-f", "-", stdin=manifest)
    assert ours(get("deployment", "serve", "-n", "team-a")) == {"user": "admin"}
    eventually(lambda: get("deployment", "serve", "-n", "team-a")["status"].get("replicas") == 1)
    assert kubectl("diff", "-f", "-", stdin=manifest).stdout == ""
    kubectl("replace", "-f", "-", stdin=manifest)
    assert len(get("replicasets", "-n", "team-a", "-l", "app=serve")["items"]) == 1


def test_crds_that_are_installed_later_are_looked_up_at_once(webhook):
    assert webhook.metrics().value("webhook_cache_state", resource="rayclusters.ray.io", state="absent") == 1
    for kind in (JOB_KINDS["RayCluster"], JOB_KINDS["RayJob"], JOB_KINDS["PyTorchJob"], POD_GROUP):
        install_crd(kind)
    ray_job = create(obj("ray.io/v1", "RayJob", "etl", spec={}))
    cluster = create(
        obj(
            "ray.io/v1",
            "RayCluster",
            "etl-x",
            labels={"ray.io/originated-from-crd": "RayJob", "ray.io/originated-from-cr-name": "etl"},
            spec={},
        )
    )
    found = ours(admitted(pod("w", labels={"ray.io/cluster": "etl-x"}, owned_by=owner_of(cluster))))
    assert (found["job"], found["job-kind"], ours(ray_job)) == ("etl", "RayJob", {"user": "admin"})

    create(obj("scheduling.volcano.sh/v1beta1", "PodGroup", "lm", spec={"queue": "research"}))
    parent = create(kubeflow_job("PyTorchJob", "lm", Worker=(1, 1)), "--as=bo", "--as-group=system:masters")
    worker = kubeflow_pod(
        parent, "worker", 0, schedulerName="volcano", annotations={"scheduling.k8s.io/group-name": "lm"}
    )
    assert ours(admitted(worker)).items() >= {"queue": "research", "gang": "lm", "user": "bo"}.items()
    eventually(
        lambda: webhook.metrics().value("webhook_cache_state", resource="rayclusters.ray.io", state="synced") == 1
    )


def test_a_claim_template_made_with_its_pod_is_counted(webhook):
    template = claim("fresh", is_template=True)
    create(template)
    assert ours(admitted(pod("p", container(claims=["fresh"]), resourceClaims=claims_of(template))))["gpu-count"] == "1"


@contextlib.contextmanager
def yunikorns_webhook(webhook, name):
    """It sets the scheduler and a generated application id, as YuniKorn's does, and is never called twice."""
    labels = [
        {"op": "add", "path": f"/metadata/labels/{key}", "value": "yunikorn-team-a-autogen"}
        for key in ("applicationId", "yunikorn.apache.org~1app-id")
    ]
    patch = base64.b64encode(
        json.dumps([{"op": "add", "path": "/spec/schedulerName", "value": "yunikorn"}, *labels]).encode()
    )

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            response = {
                "uid": asked.pop("request")["uid"],
                "allowed": True,
                "patchType": "JSONPatch",
                "patch": patch.decode(),
            }
            body = json.dumps(asked | {"response": response}).encode()
            self.wfile.write(
                b"HTTP/1.0 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body)
            )

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(webhook.folder / "tls.crt", webhook.folder / "tls.key")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        hook = {
            "name": "admission-webhook.yunikorn.mutate-pods",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "clientConfig": webhook.client_config | {"url": f"https://127.0.0.1:{server.server_port}"},
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]}],
            "objectSelector": {"matchLabels": {"yunikorn.apache.org/queue": "root.a"}},
        }
        create(
            obj("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration", name, namespace="", webhooks=[hook])
        )
        yield
        kubectl("delete", "mutatingwebhookconfiguration", name)
        server.shutdown()


@pytest.mark.parametrize(("name", "calls"), [("a-before-ours", 1), ("yunikorn-admission-controller-mutations", 2)])
def test_the_stored_annotations_are_right_whichever_webhook_runs_first(webhook, name, calls):
    made = pod(f"order-{calls}", labels={"yunikorn.apache.org/queue": "root.a", **WANTED})
    with yunikorns_webhook(webhook, name):
        eventually(
            lambda: (
                kubectl(
                    "create", "--dry-run=server", "-o=json", "-f-", stdin=json.dumps(made), check=False
                ).stdout.count("autogen")
                > 1
            )
        )
        before = reviews(webhook)
        stored = create(made)
        assert reviews(webhook) - before >= calls
    expected = {
        "job": f"order-{calls}",
        "scheduler": "yunikorn",
        "queue": "root.a",
        "app-id": "yunikorn-team-a-autogen",
    }
    assert ours(stored).items() >= expected.items() and "gang" not in ours(stored)
    assert all(key.startswith("gpuledger.io/") for key in stored["metadata"]["annotations"])
    assert len(stored["spec"]["initContainers"]) == 1


def test_our_annotations_cannot_be_edited_and_everything_else_can(webhook):
    create(pod("kept"))
    here = ("pod", "kept", "-n", "team-a")
    forged = json.dumps({"metadata": {"annotations": {"gpuledger.io/job": "other"}}})
    for attempt in (
        ("annotate", *here, "gpuledger.io/job-"),
        ("annotate", *here, "gpuledger.io/queue=free"),
        ("patch", *here, "--subresource=status", "-p", forged),
    ):
        assert "cannot be changed" in kubectl(*attempt, check=False).stderr
    kubectl("annotate", *here, "gpuledger.io/exempt-until=2030-01-01", "other=1")
    plain = pod("plain", container())
    plain["metadata"]["finalizers"] = ["example.com/hold"]
    create(plain)
    kubectl("patch", "pod", "plain", "-n", "team-a", "-p", '{"metadata":{"finalizers":null}}')


def limit_range(**limit):
    return {"apiVersion": "v1", "kind": "LimitRange", "spec": {"limits": [{"type": "Container", **limit}]}}


def quota(**hard):
    return {"apiVersion": "v1", "kind": "ResourceQuota", "spec": {"hard": hard}}


SURROUNDINGS = {
    "roomy-quota": (quota(cpu="8"), {}, True),
    "tight-quota": (quota(cpu="1"), {}, False),
    "defaults": (limit_range(default={"cpu": "2", "ephemeral-storage": "1Gi"}), {}, True),
    "minimum": (limit_range(min={"memory": "512Mi"}), {}, False),
    "pod-maximum": (limit_range(type="Pod", max=SIZED), {}, False),
    "pod-level": (None, {"resources": {"limits": SIZED}}, True),
    "pod-level-and-defaults": (limit_range(default={"cpu": "1"}), {"resources": {"limits": SIZED}}, False),
    "host-pid": (None, {"hostPID": True}, False),
    "windows": (None, {"os": {"name": "windows"}}, False),
    "taken-name": (None, {"initContainers": [container("gpuledger-reader", limits=SIZED)]}, False),
    "full-annotations": (None, {"annotations": {"big": "x" * (256 * 1024 - 60)}}, True),
}


@pytest.mark.parametrize(("name", "case"), SURROUNDINGS.items(), ids=SURROUNDINGS)
def test_a_pod_that_wants_the_sidecar_is_admitted_with_it_or_without(webhook, name, case):
    policy, spec, expected = case
    namespace(name, **WANTED)
    if policy:
        apply(policy | {"metadata": {"name": "policy", "namespace": name}})
    made = pod("p", container(gpus=1, limits=SIZED), namespace=name, **spec)

    def outcome():
        stored = admitted(made)
        assert stored["spec"].get("shareProcessNamespace", False) == expected
        assert (ours(stored)["job"], stored["status"]["qosClass"]) == ("p", "Guaranteed")

    eventually(outcome, 10)


GANG_SIZE = {"cpu": "500m", "memory": "1Gi"}
AROUND_A_GANG = {
    "gang": (None, GANG_SIZE, {}, "Burstable"),
    "gang-defaults": (limit_range(default={"cpu": "2500m", "ephemeral-storage": "1Gi"}), {}, {}, "Burstable"),
    "gang-exact-quota": (
        quota(**GANG_SIZE, **{f"limits.{name}": amount for name, amount in GANG_SIZE.items()}),
        GANG_SIZE,
        {},
        "Burstable",
    ),
    "gang-zeros-under-quota": (quota(cpu="1", **{"limits.cpu": "1"}), {"cpu": "0"}, {}, "BestEffort"),
    "gang-pod-level": (quota(**GANG_SIZE), {}, {"resources": {"limits": GANG_SIZE}}, "Guaranteed"),
    "gang-pod-level-and-defaults": (
        limit_range(defaultRequest={"cpu": "100m"}),
        {},
        {"resources": {"limits": {"memory": "1Gi"}}},
        "Burstable",
    ),
}


@pytest.mark.parametrize(("name", "case"), AROUND_A_GANG.items(), ids=AROUND_A_GANG)
def test_after_the_servers_own_defaults_the_sidecar_of_a_gang_still_requests_nothing(webhook, name, case):
    policy, limits, spec, qos = case
    namespace(name, **WANTED)
    if policy:
        apply(policy | {"metadata": {"name": "policy", "namespace": name}})
    if policy and policy["kind"] == "ResourceQuota":  # it binds only once its controller has counted
        eventually(lambda: bool(get("quota", "policy", "-n", name)["status"].get("used")))
    in_gang = {"yunikorn.apache.org/task-group-name": "tg"}
    made = pod("p", container(gpus=1, limits=limits), namespace=name, annotations=in_gang, **spec)

    def outcome():
        stored = admitted(made)
        assert "initContainers" in stored["spec"]
        assert set(stored["spec"]["initContainers"][0]["resources"].get("requests", {}).values()) <= {"0"}
        assert stored["status"]["qosClass"] == qos

    eventually(outcome, 10)
