"""`top` where there are only sidecars: one job has a sidecar, and one that holds four cards has none."""

import csv
import io
import sys

import pytest

from tests.testbed.api import kubeconfig
from tests.testbed.objects import GPU, cards, container, owner, pod, sharing_labels, stored
from tests.testbed.objects import node as node_object
from tests.testbed.proxying import ProxyingApi, reader_pod
from tests.testbed.simulated import Node
from tests.testbed.webhook import InProcess


def member(name, job, gpus, queue="research", labels=None, **options):
    labels = {"kueue.x-k8s.io/queue-name": queue} | (labels or {})
    return pod(name, container(gpus=gpus), owned_by=owner("batch/v1", "Job", job), labels=labels, **options)


@pytest.fixture(scope="module")
def watched(tmp_path_factory):
    node = Node(tmp_path_factory.mktemp("node"), cards(8), replicas=1)
    webhook = InProcess(node_object("gpu-node", {GPU: "8"}, **sharing_labels(1)))
    made = node.put(stored(webhook.admit(member("seen-0", "seen", 1, labels={"gpuledger.io/sidecar": "true"}))))
    node.give(made, "main", node.a.uuid)
    sidecar, reader = node.start_sidecar(made, [node.a.uuid]), node.start_reader()
    node.run(node.a, made, "main", 0.5)
    node.advance(10)
    return made, sidecar, reader


@pytest.fixture
def cluster(watched, serve, tmp_path, monkeypatch):
    def with_pods(*more, answers=True, **options):
        objects = [watched[0], node_object("gpu-node", {GPU: "8"}), *more]
        pods = {"seen-0": watched[1], "reader-gpu-node": watched[2]} if answers else {}
        monkeypatch.setenv("KUBECONFIG", kubeconfig(tmp_path / "k", serve(ProxyingApi(objects, pods, **options))))

    return with_pods


def unseen(job="big", queue="research"):
    return stored(member(f"{job}-9", job, 4, queue, nodeName="gpu-node"))


def rows_of(shown):
    return list(csv.DictReader(io.StringIO(shown.out)))


@pytest.mark.parametrize("only_namespace", [None, "team-a"])
def test_a_sum_with_a_pod_that_has_no_sidecar_says_so(cli, cluster, only_namespace):
    cluster(unseen(), only_namespace=only_namespace)
    shown = cli("top", "job")
    assert shown.rows[1][-5:] == ["N/A", "N/A", "N/A", "-", "N/A"]
    assert shown.rows[2][-5:] == ["1.00", "0.50", "1.0GiB", "-", "-"]
    assert "held: 1.00+, busy: 0.50+\n+ at least" in shown.out and "Source: gpuledger's sidecars." in shown.out
    (queue,) = rows_of(cli("top", "queue", "-o", "csv"))
    assert [queue[key] for key in ("heldGPUs", "partial", "source")] == ["1.0", "true", "sidecar"]
    assert [each["podNames"] for each in cli("top", "gpu", "-o", "json").json()] == [["team-a/seen-0"]]


def test_a_job_of_which_one_pod_has_a_sidecar_is_partial(cli, cluster):
    cluster(unseen("seen"))
    (job,) = cli("top", "job", "-o", "json").json()
    assert (job["heldGPUs"], job["partial"]) == (1, True)
    shown = rows_of(cli("top", "job", "seen", "-o", "csv"))
    assert [(each["pod"], each["heldGPUs"]) for each in shown] == [("seen-0", "1.0"), ("seen-9", "")]


def test_a_queue_whose_running_jobs_are_unknown_does_not_hold_nothing(cli, cluster):
    cluster(stored(member("next-0", "next", 1, "blind"), phase="Pending"), unseen(queue="blind"))
    queues = cli("top", "queue", "-o", "json").json()
    assert [(each["heldGPUs"], each["partial"]) for each in queues] == [(None, True), (1, False)]


def test_cards_that_no_sidecar_sees_are_not_free_and_no_reader_is_missed(cli, cluster):
    cluster(node_object("other", {GPU: "8"}))
    rows = cli("top", "node", "-o", "json").json()["gpuExclusiveNodes"]
    names = ("cards", "heldGPUs", "totalGPUMemory", "partial")
    assert [[row[name] for name in names] for row in rows] == [[None, 1, None, True], [None, None, None, True]]
    shown = cli("top", "node")
    assert "held: 1.00+, busy: 0.50+" in shown.out and "No source has figures for other" in shown.err
    assert "reader" not in shown.out + shown.err


def test_with_no_sidecar_answering_every_figure_is_unknown(cli, cluster):
    cluster(answers=False)
    shown = cli("top", "queue", "-o", "json")
    assert (shown.json()[0]["heldGPUs"], shown.json()[0]["partial"]) == (None, True) and "refused" in shown.err


def test_with_no_cluster_every_sum_may_lack_a_pod(cli, connect, watched):
    connect(None, watched[1])
    assert [cli("top", view, "-o", "json").json()[0]["partial"] for view in ("job", "queue")] == [True, True]
    assert all("held: 1.00+" in cli("top", view).out for view in ("job", "node"))


def test_a_card_that_a_sidecars_pod_holds_in_part_may_have_other_holders(cli, connect, node):
    sharer = pod("p", container(limits={f"{GPU}.shared": "1"}), labels={"gpuledger.io/sidecar": "true"})
    sidecar = node.start_sidecar(node.put(stored(InProcess().admit(sharer))), [node.a.uuid])
    node.advance(10)
    connect(None, sidecar)
    assert cli("top", "gpu", "-o", "json").json()[0]["partial"] and "others may hold" in cli("top", "gpu").out


def test_node_readers_are_named_only_on_a_terminal_or_when_chosen(cli, cluster, monkeypatch):
    cluster(reader_pod("gpu-node"))
    said, as_json = "Source: gpuledger's node readers.", cli("top", "job", "-o", "json")
    assert (as_json.json()[0]["source"], as_json.err) == ("gpuledger", "") and said not in cli("top", "job").out
    assert said in cli("top", "job", "--source=gpuledger").out
    assert said in cli("top", "job", "--source=gpuledger", "-o", "csv").err
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert said in cli("top", "job").out
