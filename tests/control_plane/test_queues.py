"""Queues and pod statuses on the real API server and Prometheus."""

import contextlib
import json
import subprocess
import time

from gpuledger.cluster.pod_status import shown_status
from gpuledger.workloads.kinds import CLUSTER_QUEUE, LOCAL_QUEUE
from tests.testbed.api import serving
from tests.testbed.kube import apply, get, kubeconfig_for, kubectl, namespace
from tests.testbed.objects import container, job, obj, pod, stored
from tests.testbed.processes import BIN, environment, eventually
from tests.testbed.prometheus import History
from tests.testbed.scheduled import captured_objects, cluster_flags, named, yunikorn_objects

HERE = "statuses"


def top(*arguments):
    done = subprocess.run([BIN / "gpuledger", "top", *arguments, "-o", "json"], capture_output=True, env=environment())
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def ended(code, reason="", **more):
    return {"terminated": {"exitCode": code, "reason": reason, **more}}


def waiting(reason):
    return {"waiting": {"reason": reason}}


RUNS, DONE = {"running": {}}, ended(0, "Completed")
# The phase, the states of the init containers and of the others, and the conditions that are true.
STATUSES = [
    ("Pending", [DONE, RUNS], [waiting("PodInitializing")], []),
    ("Pending", [waiting("ImagePullBackOff"), waiting("PodInitializing")], [waiting("PodInitializing")], []),
    ("Failed", [ended(1, "Error")], [waiting("PodInitializing")], []),
    ("Failed", [ended(137, signal=9)], [waiting("PodInitializing")], []),
    ("Running", [waiting("CrashLoopBackOff")], [RUNS], ["Initialized"]),
    ("Running", [ended(2)], [waiting("CrashLoopBackOff")], ["Initialized"]),
    ("Running", [], [DONE, RUNS], ["Ready"]),
    ("Running", [], [DONE, RUNS], []),
    ("Running", [], [RUNS, ended(137, "OOMKilled")], []),
    ("Failed", [], [ended(3)], []),
    ("Failed", [], [ended(143, signal=15)], []),
    ("Succeeded", [DONE], [DONE], []),
]


def test_a_pods_status_is_the_one_that_kubectl_prints():
    def statuses(prefix, states):
        rest = {"image": "i", "imageID": "", "restartCount": 0}
        return [{"name": f"{prefix}{n}", "state": each, "ready": each is RUNS, **rest} for n, each in enumerate(states)]

    made, patches = [pod("gated", namespace=namespace(HERE), schedulingGates=[{"name": "acme.io/gate"}])], []
    for number, (phase, inits, mains, true) in enumerate(STATUSES):
        first, main = ([container(f"{p}{n}") for n in range(len(each))] for p, each in (("i", inits), ("m", mains)))
        made.append(pod(f"p{number}", *main, namespace=HERE, initContainers=first))
        status = {"initContainerStatuses": statuses("i", inits), "containerStatuses": statuses("m", mains)}
        status |= {"phase": phase, "conditions": [{"type": each, "status": "True"} for each in true]}
        patches.append(obj("v1", "Pod", f"p{number}", namespace=HERE, status=status))
    apply(*made)
    listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": patches})
    kubectl("apply", "--server-side", "--force-conflicts", "--subresource=status", "-f", "-", stdin=listed)
    printed = {row[0]: row[2] for row in map(str.split, kubectl("get", "pods", "-n", HERE).stdout.splitlines()[1:])}
    ours = {each["metadata"]["name"]: shown_status(each) for each in get("pods", "-n", HERE)["items"]}
    kubectl("delete", "pods", "--all", "-n", HERE, "--wait=false")
    assert ours == printed and len(set(printed.values())) >= len(STATUSES)


def test_the_charts_roles_read_kueues_queues(chart, tmp_path):
    for kind in (LOCAL_QUEUE, CLUSTER_QUEUE):
        apply(definition_of(kind))
    kubectl("wait", "--for=condition=Established", "crd", *(str(kind) for kind in (LOCAL_QUEUE, CLUSTER_QUEUE)))
    queues = [each for each in captured_objects("kueue/objects.json") if each["kind"].endswith("Queue")]
    for each in queues:
        space = each["metadata"].get("namespace")
        each["metadata"] = {"name": each["metadata"]["name"], **({"namespace": namespace(space)} if space else {})}
        each["apiVersion"] = "kueue.x-k8s.io/v1beta1"
    apply(*queues)
    for role, binding in (("tenant", ("rolebinding", "-n", "team-b")), ("operator", ("clusterrolebinding",))):
        kubectl("create", "serviceaccount", name := f"queues-{role}", "-n", "team-b")
        kubectl("create", *binding, name, f"--clusterrole=gpuledger-{role}", f"--serviceaccount=team-b:{name}")

    def seen(role):
        rows = top("queue", "team-b/lq", "--kubeconfig", kubeconfig_for(f"queues-{role}", "team-b", tmp_path))
        return [[row[key] for key in ("queue", "clusterQueue", "clusterQueueQuotaGPUs")] for row in rows]

    try:
        eventually(lambda: seen("operator") == [["team-b/lq", "cq-b", 4]])
        assert seen("tenant") == [["lq", "cq-b", None]]
    finally:
        kubectl("delete", "crd", str(LOCAL_QUEUE), str(CLUSTER_QUEUE))


def definition_of(kind):
    """As an older Kueue has it."""
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": kind.group,
        "names": {"kind": kind.name, "plural": kind.plural},
        "scope": "Cluster" if kind is CLUSTER_QUEUE else "Namespaced",
        "versions": [{"name": "v1beta1", "served": True, "storage": True, "schema": schema}],
    }
    return obj("apiextensions.k8s.io/v1", "CustomResourceDefinition", str(kind), namespace=None, spec=spec)


def test_a_job_that_ended_yesterday_has_the_queue_that_prometheus_kept(tmp_path):
    then, history = time.time() - 86400, History()
    stamp = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(then))
    (short,) = named(yunikorn_objects("1-default-placement"), "short")
    short["status"]["containerStatuses"][0]["state"]["terminated"]["finishedAt"] = stamp
    complete = {"conditions": [{"type": "Complete", "status": "True"}], "completionTime": stamp}
    podless = {name: stored(job(name, container(gpus=1)), **complete) for name in ("cleaned", "again", "wished")}

    def store(metric, name, queue, **more):
        labels = {"namespace": "team-a", "job_kind": "Job", "job_name": name, "pod_uid": name, "scheduler": "yunikorn"}
        history.add(f"gpuledger_container_gpu_{metric}", labels | {"queue": queue} | more, [then - 30, then], [1, 1])

    store("held_seconds_total", "short", "root.team-c", namespace="team-c", pod_uid=short["metadata"]["uid"])
    for name, basis in (("cleaned", "confirmed"), ("again", "confirmed"), ("wished", "requested")):
        uid = "of-an-earlier-job" if name == "again" else podless[name]["metadata"]["uid"]
        store("info", name, "root.booked", queue_basis=basis, job_uid=uid)
        store("held_seconds_total", name, "root.booked")
    with history.served(tmp_path) as url, contextlib.ExitStack() as stack:
        flags = cluster_flags(lambda answer: stack.enter_context(serving(answer)), tmp_path, [short, *podless.values()])
        rows = top("job", "-A", "--prometheus", url, *flags)
    assert {row["name"]: (row["queue"], row["queueConfirmed"]) for row in rows} == {
        "short": ("root.team-c", True),
        "cleaned": ("root.booked", True),
        "again": ("", False),
        "wished": ("", False),
    }
