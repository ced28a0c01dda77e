"""Pods and nodes from kube-state-metrics."""

import pytest

from gpuledger.simulator.store import SimulatedStore
from gpuledger.sources.dcgm.kube_state import read_kube_state
from gpuledger.sources.period import Period
from gpuledger.units import HOUR
from gpuledger.workloads.conventions import Conventions

START = 1_790_002_800
END = START + 4 * HOUR
PERIOD = Period(START, END)
GPU = "nvidia.com/gpu"


class KubeState(SimulatedStore):
    def __init__(self, *, honored=True, uids=True, without=(), **target):
        super().__init__()
        self.honored, self.uids, self.without, self.target, self.asked = honored, uids, without, target, []

    def put(self, metric, labels, first=START - 600, last=END, value=1):
        if not self.honored:
            own = {"namespace": "monitoring", "pod": "kube-state-metrics-0", "container": "main", "node": "infra"}
            labels = {f"exported_{key}" if key in own else key: each for key, each in labels.items()} | own
        if metric not in self.without:
            times = range(first + 7, last, 60)
            self.add(metric, self.target | labels, times, [value] * len(times))

    def run(self, name, first=START - 600, last=END, *, node="n1", owner=("", ""), asks="nvidia_com_gpu", **more):
        pod = {"namespace": "ml", "pod": name, "uid": f"{name}@{first}" if self.uids else ""}
        listed = first - 120, more.get("listed_until", last)
        for place, span in (("", (listed[0], first)), (node, (first, listed[1]))):
            created = {"created_by_kind": owner[0], "created_by_name": owner[1], "pod_ip": more.get("ip", "")}
            self.put("kube_pod_info", pod | created | {"node": place}, *span)
            for kind in ("requests", "limits") if asks else ():
                request = {"node": place, "container": "main", "resource": asks}
                self.put(f"kube_pod_container_resource_{kind}", pod | request, *span, value=2)
        for span, value in (((listed[0], first), 0), ((first, last), 1), ((last, listed[1]), 0)):
            self.put("kube_pod_status_phase", pod | {"phase": "Running"}, *span, value=value)
        self.put("kube_pod_owner", pod | owned_by(*owner), *listed)
        for metric in ("labels", "annotations", "scheduler"):
            if metric in more:
                self.put(f"kube_pod_{metric}", pod | more[metric], *listed)
        return pod

    def matrix(self, expression, *steps):
        found = super().matrix(expression, *steps)
        self.asked.append((expression, len(found.labels)))
        return found

    def directory(self, period=PERIOD, match=None, **more):
        return read_kube_state(self, period, match or {}, "cluster", **more)


def owned_by(kind, name, controller="true"):
    return {"owner_kind": kind, "owner_name": name, "owner_is_controller": controller}


def names(pods):
    return [pod.name for pod in pods]


KUBEFLOW = {"label_training_kubeflow_org_job_name": "bert", "label_training_kubeflow_org_replica_type": "Worker"}
OURS = {"annotation_gpuledger_io_user": "ada", "annotation_gpuledger_io_queue": "root.a"}
IDENTITIES = {
    "no owner": ({}, {"kind": "Pod", "job": "p-0", "scheduler": ""}),
    "no owner, as old releases say it": ({"owner": ("<none>", "<none>")}, {"kind": "Pod", "job": "p-0"}),
    "deployment": ({"owner": ("ReplicaSet", "web-6b8")}, {"kind": "Deployment", "job": "web"}),
    "replica set alone": ({"owner": ("ReplicaSet", "solo-1")}, {"kind": "ReplicaSet", "job": "solo-1"}),
    "cron job": ({"owner": ("Job", "nightly-297")}, {"kind": "CronJob", "job": "nightly"}),
    "job of a job set": ({"owner": ("Job", "lm-workers-0")}, {"kind": "JobSet", "job": "lm"}),
    "job that a workflow started": ({"owner": ("Job", "step")}, {"kind": "Job", "job": "step"}),
    "stateful set": ({"owner": ("StatefulSet", "p")}, {"kind": "StatefulSet", "job": "p", "index": "0"}),
    "custom kind": ({"owner": ("Trial", "t")}, {"kind": "Trial", "job": "t"}),
    "kind whose group matters": (
        {"owner": ("TrainingJob", "et"), "labels": {"label_app": "etjob"}},
        {"kind": "ETJob", "job": "et"},
    ),
    "framework's labels": (
        {"owner": ("PyTorchJob", "bert"), "labels": KUBEFLOW},
        {"kind": "PyTorchJob", "job": "bert", "role": "worker"},
    ),
    "our annotations": ({"annotations": OURS}, {"user": "ada", "queue": "root.a"}),
    "key in camel case": (
        {"labels": {"label_application_id": "a1", "label_queue": "root.b"}, "scheduler": {"name": "yunikorn"}},
        {"app_id": "a1", "queue": "root.b"},
    ),
    "scheduler known by its label": ({"labels": {"label_yunikorn_apache_org_queue": "root.c"}}, {"queue": "root.c"}),
    "queue that may be hidden": ({"scheduler": {"name": "volcano"}}, {"queue": "", "scheduler": "volcano"}),
    "team": ({"labels": {"label_example_com_cost_center": "vision"}}, {"team": "vision"}),
}


@pytest.mark.parametrize("honored", [True, False])
@pytest.mark.parametrize(("pod", "expected"), IDENTITIES.values(), ids=IDENTITIES)
def test_a_pod_gets_the_identity_that_the_webhook_would_give(pod, expected, honored):
    store = KubeState(honored=honored)
    store.run("p-0", **pod)
    store.put("kube_replicaset_owner", {"namespace": "ml", "replicaset": "web-6b8"} | owned_by("Deployment", "web"))
    for job, above in (("nightly-297", "CronJob nightly"), ("lm-workers-0", "JobSet lm"), ("step", "Workflow w")):
        store.put("kube_job_owner", {"namespace": "ml", "job_name": job} | owned_by(*above.split()))
    directory = store.directory(conventions=Conventions(team_labels=("example.com/costCenter",)))
    found = directory.pod("", "ml", "p-0", START)
    assert {name: getattr(found.identity, name) for name in expected} == expected
    assert (found.node, found.requests) == ("n1", {"main": {GPU: 2}})


@pytest.mark.parametrize("without", ["kube_pod_info", "kube_pod_owner", "kube_pod_container_resource_requests"])
def test_one_series_stands_in_for_another_and_only_a_controller_makes_a_job(without):
    store = KubeState(without=[without])
    pod = store.run("p", owner=("Job", "train"))
    store.put("kube_pod_owner", pod | owned_by("Workload", "w", "false"), last=END + 60)
    found = store.directory().pod("", "ml", "p", START + HOUR)
    assert (found.identity.job, found.node, found.requests) == ("train", "n1", {"main": {GPU: 2}})


@pytest.mark.parametrize("uids", [True, False])
@pytest.mark.parametrize("honored", [True, False])
def test_a_name_that_recurs_is_the_pod_that_had_it_then(uids, honored):
    store, moved = KubeState(uids=uids, honored=honored), START + HOUR + 1200
    store.run("nb-0", last=moved, node="n1")
    store.run("nb-0", first=moved + 300, node="n2")
    directory = store.directory()
    moments = (START - HOUR, moved - 200, moved + 500, END + HOUR)
    assert [directory.pod("", "ml", "nb-0", each).node for each in moments] == ["n1", "n1", "n2", "n2"]
    assert [names(directory.running("", node, moved + 600, END)) for node in ("n1", "n2", "infra")] == [
        [],
        ["nb-0"],
        [],
    ]


def test_a_pod_that_is_relabelled_has_the_labels_of_the_moment():
    store = KubeState()
    pod = store.run("p")
    for queue, span in (("a", (START, START + HOUR)), ("b", (START + HOUR, END))):
        store.put("kube_pod_labels", pod | {"label_kueue_x_k8s_io_queue_name": queue}, *span)
    directory = store.directory()
    assert [directory.pod("", "ml", "p", each).identity.queue for each in (START + 600, END - 600)] == ["a", "b"]


def test_running_is_only_what_is_known_to_have_run_throughout():
    store, hour = KubeState(), START + HOUR
    store.run("all")
    store.run("finished", last=hour, listed_until=END)
    store.run("deleted", last=END - 200)
    store.run("brief", hour + 600, hour + 900)
    store.run("no-gpu", asks="")
    directory = store.directory(holders=[("ml", "no-gpu")])
    assert names(directory.running("", "n1", START, END)) == ["all"]
    assert names(directory.running("", "n1", START, hour - 120)) == ["all", "deleted", "finished"]
    assert names(directory.running("", "n1", hour + 700, hour + 780)) == ["all", "brief", "deleted"]
    assert names(directory.running("", "n1", hour + 700, hour + 900)) == ["all", "deleted"]  # its last step
    assert names(store.directory(Period(END - 300, END)).running("", "n1", END, END)) == ["all"]


def test_a_pod_that_waits_is_not_on_the_node_of_kube_state_metrics():
    store = KubeState(honored=False)
    store.run("placed")
    store.run("waits", node="")
    assert store.directory().pod("", "ml", "waits", START).node == ""


def test_without_phases_no_pod_is_known_to_run():
    store = KubeState(without=["kube_pod_status_phase"])
    store.run("p")
    assert store.directory().running("", "n1", START, END) == []
    assert store.directory().pod("", "ml", "p", START).node == "n1"


@pytest.mark.parametrize("honored", [True, False])
def test_pods_that_ask_for_no_gpu_are_known_only_by_name_or_as_exporters(honored):
    store = KubeState(honored=honored)
    for name, node in (("claimer", "n1"), ("gpu-agent-x", "n2"), ("nvidia-dcgm-exporter-z", "n3"), ("other", "n4")):
        store.run(name, node=node, asks="", owner=("Job", "j"), ip=f"10.0.0.{node[1]}")
    store.put("kube_node_info", {"node": "n5", "internal_ip": "10.1.0.5"})
    directory = store.directory(holders=[("ml", "claimer"), ("", "gpu-agent-x")])
    assert directory.pod("", "ml", "claimer", START).identity.job == "j"
    assert directory.pod("", "ml", "other", START) is None
    assert directory.node_of("", [("elsewhere", "claimer"), ("", "gpu-agent-x")], "10.0.0.3", START) == "n2"
    addresses = ("10.0.0.3", "10.1.0.5", "n5", "10.9.9.9", "")
    assert [directory.node_of("", [], each, START) for each in addresses] == ["n3", "n5", "n5", "", ""]


@pytest.mark.parametrize("metric", ["kube_node_status_capacity", "kube_node_status_allocatable"])
def test_a_node_advertises_resources_by_their_real_names_as_of_then(metric):
    store, changed = KubeState(), START + 2 * HOUR
    store.put(metric, {"node": "n1", "resource": "nvidia_com_gpu"}, last=changed, value=4)
    store.put(metric, {"node": "n1", "resource": "nvidia_com_gpu"}, first=changed, value=0)
    for resource in ("nvidia_com_mig_1g_5gb_shared", "example_com_a100", "cpu"):
        store.put(metric, {"node": "n1", "resource": resource}, first=changed, value=7)
    directory = store.directory(conventions=Conventions(gpu_resources=("example.com/a100",)))
    assert directory.advertised("", "n1", START + 600) == {GPU: 4}
    assert directory.advertised("", "n1", END) == {"nvidia.com/mig-1g.5gb.shared": 7, "example.com/a100": 7}
    assert directory.advertised("", "n2", END) == {}


def test_clusters_are_kept_apart_and_replicas_count_once():
    store = KubeState()
    for store.target in ({"cluster": "a", "replica": "0"}, {"cluster": "a", "replica": "1"}, {"cluster": "b"}):
        store.run("p", owner=("Job", store.target["cluster"]))
    directory = store.directory()
    assert [(each.identity.job, each.requests) for each in directory.running("a", "n1", START, END)] == [
        ("a", {"main": {GPU: 2}})
    ]
    assert directory.pod("b", "ml", "p", START).identity.job == "b"
    assert store.directory(match={"cluster": "a"}).pod("b", "ml", "p", START) is None


def test_more_pods_cost_no_more_queries_and_other_pods_are_not_read():
    counts = []
    for pods in (1, 150):
        store = KubeState()
        for number in range(pods):
            store.run(f"training-of-a-long-name-{number}-worker", END - 300, owner=("Job", "train"))
        store.run("web", asks="cpu")
        assert len(store.directory(Period(END - 300, END)).running("", "n1", END, END)) == pods
        assert max(len(expression) for expression, _ in store.asked) < 2300
        assert [found for expression, found in store.asked if "kube_pod_owner" in expression] == [pods]
        counts.append(len(store.asked))
    assert counts[0] == counts[1]


def test_with_no_kube_state_metrics_nothing_is_known():
    directory = KubeState().directory(holders=[("ml", "p")])
    assert directory.pod("", "ml", "p", START) is None
    assert (directory.running("", "n1", START, END), directory.node_of("", [("ml", "p")], "a", START)) == ([], "")


def test_the_top_of_a_pods_owners_is_of_any_kind_that_is_a_job():
    store = KubeState()
    for name, above in (("web-77b", ("Rollout", "web")), ("rs", ("Service", "vc"))):
        store.run(f"of-{name}", owner=("ReplicaSet", name))
        store.put("kube_replicaset_owner", {"namespace": "ml", "replicaset": name} | owned_by(*above))
    found = [store.directory().pod("", "ml", name, END).identity[:2] for name in ("of-web-77b", "of-rs")]
    assert found == [("web", "Rollout"), ("rs", "ReplicaSet")]


def test_a_placeholder_is_of_the_job_of_the_pod_that_owns_it():
    store = KubeState()
    store.run("fit-0", owner=("Job", "fit"))
    for name, above in (("tg-app-x", "fit-0"), ("helper", "fit-0"), ("tg-a", "tg-b"), ("tg-b", "tg-a")):
        store.put("kube_pod_owner", store.run(name) | owned_by("Pod", above, "false"))
    found = [store.directory().pod("", "ml", name, END).identity[:3] for name in ("tg-app-x", "helper", "tg-a")]
    assert found == [("fit", "Job", "placeholder"), ("helper", "Pod", ""), ("tg-a", "Pod", "")]


def test_a_pod_that_asks_in_another_way_runs_there_and_counts_no_devices():
    store = KubeState()
    for name, resource in {"part": "koordinator_sh_gpu_core", "new": "nvidia_com_A100", "nic": "rdma_gpu_ib"}.items():
        store.run(name, asks=resource)
        store.put("kube_node_status_capacity", {"node": "n1", "resource": resource}, value=200)
    directory = store.directory()
    running = {each.name: each.requests for each in directory.running("", "n1", START, END)}
    assert (running, directory.advertised("", "n1", END)) == ({"part": {"main": {}}, "new": {"main": {}}}, {})
