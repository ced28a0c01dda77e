"""The watched cluster gives what a listing gives, or else it fails."""

import json

import pytest

from gpuledger.cluster import cache, watched
from gpuledger.cluster.client import Client
from gpuledger.cluster.config import connect
from gpuledger.cluster.errors import ApiError
from gpuledger.cluster.listing import load_inventory, load_nodes
from gpuledger.cluster.watched import WatchedCluster
from gpuledger.workloads.conventions import Conventions
from tests.testbed import objects
from tests.testbed.api import KINDS, kubeconfig
from tests.testbed.objects import container, obj, owner_of, stored
from tests.testbed.processes import eventually
from tests.testbed.simulated import CAPTURES
from tests.testbed.watched_api import WatchedApi

CONVENTIONS = Conventions(team_labels=("team",))
CAPTURED = {
    "kubeflow": "kubeflow/*.json",
    "kueue": "kueue/*.json",
    "arena": "arena/sliced.objects.json",
    "gangs": "yunikorn/4-unique-app-ids.[pj]o*.json",
    "sidecar-in-gang": "yunikorn/5-*.json",
    "claims": "dra/shared-by-two-pods/[nr]*.json",
    "templates": "dra/template-claim/[nr]*.json",
}


def objects_in(value):
    if isinstance(value, dict) and "metadata" in value and any(kind.is_of(value) for kind in KINDS):
        yield value
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from objects_in(each)


@pytest.fixture
def api():
    return WatchedApi([obj("v1", "Namespace", "team-a", namespace="", annotations={"a": "1"})])


@pytest.fixture
def client(api, tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "_FIRST_PAUSE", 0.02)
    monkeypatch.setattr(watched, "_CATCHING_UP", 0.1)
    with api.serving() as url:
        yield Client(connect(kubeconfig(tmp_path / "k", url)))


@pytest.fixture
def cluster(client):
    made = WatchedCluster(client, CONVENTIONS)
    yield made
    made.stop()


def fails_with(cluster, words):
    def has_failed():
        try:
            cluster.confirm()
        except ApiError as error:
            return words in str(error)
        return False

    eventually(has_failed, 10, 0.02)


def agrees(cluster, client):
    inventory, nodes = load_inventory(client, "", CONVENTIONS), load_nodes(client, CONVENTIONS)
    cluster.confirm()

    def is_the_same():
        assert (cluster.inventory(), cluster.nodes()) == (inventory, nodes)

    eventually(is_the_same, 5, 0.02)
    return cluster.inventory()


@pytest.mark.parametrize("files", CAPTURED.values(), ids=CAPTURED)
def test_it_agrees_on_a_captured_cluster_also_when_its_objects_go(api, client, cluster, files):
    every = [each for file in sorted(CAPTURES.glob(files)) for each in objects_in(json.loads(file.read_text()))]
    api.put(*every)
    assert agrees(cluster, client).pods
    api.delete(*(each for each in every if each["kind"] != "Pod"))
    assert agrees(cluster, client).pods
    api.delete(*[each for each in every if each["kind"] == "Pod"][::2])
    agrees(cluster, client)


def test_an_entry_is_made_again_only_when_it_or_what_it_rests_on_changes(api, client, cluster):
    job, claim = stored(objects.job("lm")), stored(objects.claim("cards", objects.device_request(count=2)))
    member = stored(objects.pod("lm-0", owned_by=owner_of(job)))
    asker = stored(objects.pod("asker", container(claims=["cards"]), resourceClaims=objects.claims_of(claim)))
    api.put(job, member, asker, stored(objects.pod("other")), stored(objects.claim("unused")))
    before = agrees(cluster, client)
    job["metadata"]["labels"] = {"team": "vision"}
    api.put(job, claim)
    after = agrees(cluster, client)
    assert [(pod.devices, pod.identity.team) for pod in after.pods] == [(2, ""), (1, "vision"), (1, "")]
    assert after.pods[2] is before.pods[2]


def test_a_pod_that_had_no_entry_gets_one_when_its_claim_changes(api, client, cluster):
    network = stored(objects.claim("cards", objects.device_request(device_class="nic.example.com")))
    api.put(network, stored(objects.pod("p", container(claims=["cards"]), resourceClaims=objects.claims_of(network))))
    assert agrees(cluster, client).pods == []
    api.put(stored(objects.claim("cards")))
    assert [pod.devices for pod in agrees(cluster, client).pods] == [1]


def test_nothing_is_listed_twice_and_a_group_is_asked_for_only_once_it_is_there(api, client, cluster):
    for _ in range(3):
        cluster.confirm()
    assert api.count("list", "pods") == 1 and not [each for each in api.asked if each[1] == "pytorchjobs"]
    assert api.count("get", "apis") == 3 and cluster.namespace_annotations() == {"team-a": {"a": "1"}}
    api.put(stored(objects.kubeflow_job("PyTorchJob", "late", Worker=(2, 1))))
    assert [each.job.name for each in agrees(cluster, client).jobs] == ["late"]


@pytest.mark.parametrize(
    ("plural", "status"),
    [("pods", 403), ("pods", 500), ("namespaces", 403), ("jobs", 403), ("jobs", 404), ("jobs", 503), ("nodes", 429)],
)
def test_it_fails_rather_than_give_what_is_stale_or_partial(api, cluster, plural, status):
    api.put(stored(objects.job("lm")))
    cluster.confirm()
    eventually(lambda: api.count("watch", plural) > 0, every=0.01)
    api.fault = lambda _, asked: (status, {}) if asked == plural else None
    api.cut()
    fails_with(cluster, f"cannot watch {plural}")


def test_it_fails_when_the_server_is_away_though_no_watch_has_noticed(api, cluster):
    cluster.confirm()
    api.fault = lambda *_: (503, {})
    with pytest.raises(ApiError, match="503"):
        cluster.confirm()


def test_a_kind_that_was_never_allowed_is_a_note_as_in_a_listing(api, client, cluster):
    api.put(stored(objects.job("lm")), stored(objects.pod("p")))
    api.fault = lambda _, plural: (403, {}) if plural == "jobs" else None
    assert "not allowed to list jobs.batch" in agrees(cluster, client).notes[0]
