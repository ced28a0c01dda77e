"""A placeholder belongs to the job, user and team of the pod that owns it: on the real YuniKorn's pods."""

import copy

import pytest

from gpuledger.cluster.client import Client
from gpuledger.cluster.config import connect
from gpuledger.reader import node as node_reader
from gpuledger.reader.holdings import background_lookups
from gpuledger.reader.holdings.pods import node_pod
from gpuledger.workloads.conventions import BUILT_IN, Conventions
from tests.testbed.api import api_of, kubeconfig
from tests.testbed.objects import container, ours, owner_of, pod, stored
from tests.testbed.processes import eventually
from tests.testbed.simulated import CAPTURES, capture
from tests.testbed.webhook import InProcess

YK = "yunikorn.apache.org/"
# The capture, how the placeholder's name begins, and its job, kind and user.
CASES = {
    "an id that is not the job's name": ("1-default-placement", "tg-gang-scheduling", ("gang", "Job", None)),
    "an owner that waits": ("2-queue-tree", "tg-gang-waits-tg-rw", ("gang-waits", "Job", None)),
    "an operator's pod": ("3-admission-controller", "tg-tf-gang", ("tf-gang", "TFJob", "alice")),
    "the namespace's id": ("3-admission-controller", "tg-yunikorn", ("autogang", "Job", "bob")),
    "a unique id": ("4-unique-app-ids", "tg-team-a", ("uniq-gang", "Job", None)),
}
each_case = pytest.mark.parametrize(("case", "start", "expected"), CASES.values(), ids=CASES)


def captured(case, start):
    """All the pods, the placeholder, and its owner."""
    pods = capture(f"yunikorn/{case}.pods.json")["items"]
    (placeholder,) = [each for each in pods if each["metadata"]["name"].startswith(start)]
    (owning,) = [
        each for each in pods if each["metadata"]["uid"] == placeholder["metadata"]["ownerReferences"][0]["uid"]
    ]
    return pods, placeholder, owning


def whose(expected, owning):
    job, kind, user = expected
    return job, kind, user or ours(owning)["user"]


@each_case
def test_the_webhook_writes_the_owners_job_where_it_may_read_pods(case, start, expected):
    _, placeholder, owning = captured(case, start)
    owning["metadata"]["annotations"]["gpuledger.io/team"] = "nlp"
    written = ours(InProcess(owning).admit(placeholder))
    keys = ("job", "job-kind", "user", "team", "role")
    assert tuple(map(written.get, keys)) == (*whose(expected, owning), "nlp", "placeholder")
    assert list(map(ours(InProcess().admit(placeholder)).get, keys)) == list(map(ours(placeholder).get, keys))


def labels_of(metrics, placeholder):
    found = metrics.one("container_gpu_info", pod=placeholder["metadata"]["name"]).labels
    return found["job_name"], found["job_kind"], found["user"]


def hold(node, made):
    node.put(made)
    node.give(made, made["spec"]["containers"][0]["name"], node.free_id(node.a))


@each_case
def test_the_reader_books_it_to_an_owner_that_is_on_no_node_of_its_own(node, case, start, expected):
    _, placeholder, owning = captured(case, start)
    node.elsewhere["team-a", owning["metadata"]["name"]] = node_pod(owning, BUILT_IN)
    hold(node, placeholder)
    eventually(lambda: labels_of(node.after(5), placeholder) == whose(expected, owning))


def test_its_last_seconds_stay_with_the_job_when_the_owner_is_deleted_first(node):
    _, placeholder, owning = captured("3-admission-controller", "tg-yunikorn")
    node.conventions = Conventions(team_labels=("team",))
    owning["metadata"]["labels"]["team"] = "nlp"
    hold(node, owning)
    hold(node, placeholder)
    node.after(30)
    node.delete(owning)
    node.put(copy.deepcopy(placeholder))
    metrics = node.after(30)
    assert labels_of(metrics, placeholder) == ("autogang", "Job", "bob")
    info = metrics.one("container_gpu_info", role="placeholder").labels
    assert (info["team"], info["job_uid"]) == ("nlp", owning["metadata"]["ownerReferences"][0]["uid"])
    assert metrics.value("container_gpu_held_seconds_total", role="placeholder") == pytest.approx(60 / 4)


def test_a_namesake_of_the_owner_is_not_the_owner(node, monkeypatch):
    monkeypatch.setattr(background_lookups, "RETRY_SECONDS", 0)
    _, placeholder, owning = captured("3-admission-controller", "tg-tf-gang")
    namesake, key = copy.deepcopy(owning), ("team-a", "tf-gang-worker-0")
    namesake["metadata"]["uid"] = "later"
    node.elsewhere[key] = node_pod(namesake, BUILT_IN)
    hold(node, placeholder)
    assert labels_of(node.after(20), placeholder) == ("tf-gang-app", "", "")
    node.elsewhere[key] = node_pod(owning, BUILT_IN)
    eventually(lambda: labels_of(node.after(5), placeholder) == ("tf-gang", "TFJob", "alice"))
    assert node.after(20).total("container_gpu_held_seconds_total") == pytest.approx(node.machine.elapsed / 4)


def test_the_reader_finds_the_owner_with_its_right_to_list(serve, tmp_path):
    pods, _, owning = captured("3-admission-controller", "tg-yunikorn")
    asked, api = [], api_of(pods)
    client = Client(connect(kubeconfig(tmp_path / "config", serve(lambda each: asked.append(each.path) or api(each)))))
    assert node_reader.read_one_pod(client, BUILT_IN, "team-a", owning["metadata"]["name"]).identity.job == "autogang"
    assert node_reader.read_one_pod(client, BUILT_IN, "team-a", "x,spec.nodeName=n") is None
    assert asked == ["/api/v1/namespaces/team-a/pods?limit=500&fieldSelector=metadata.name%3Dautogang-cshwh"]


@pytest.fixture
def as_captured(connect, serve, monkeypatch):
    """The cluster of a capture, with the series that the first release's reader gave for it."""

    def of(case):
        connect(capture(f"yunikorn/{case}.pods.json")["items"])
        scrape = (CAPTURES / f"yunikorn/{case}.reader-metrics.txt").read_bytes()
        monkeypatch.setenv("GPULEDGER_READER", serve(lambda request: (200, scrape)))

    return of


@each_case
def test_top_job_has_no_phantom_and_one_job_keeps_its_placeholders_figures(cli, as_captured, case, start, expected):
    as_captured(case)
    jobs = {each["name"]: each for each in cli("top", "job", "-A", "-o", "json").json()}
    assert "placeholder" not in {each["trainer"] for each in jobs.values()}
    assert jobs[expected[0]]["reservedGPUs"] == 1 and not jobs.get("bystander", {}).get("reservedGPUs")
    (row,) = [row for row in cli("top", "job", expected[0]).rows if row and row[0].startswith(start)]
    assert "0.12" in row, row


def test_a_gangs_first_pod_owns_the_placeholders_also_with_no_gpu(cli, connect, node):
    _, placeholder, _ = captured("3-admission-controller", "tg-yunikorn")
    first = stored(pod("driver", container(), annotations={YK + "task-groups": "[]"}, schedulerName="yunikorn"))
    placeholder["metadata"]["ownerReferences"] = [owner_of(first) | {"controller": False}]
    hold(node, placeholder)
    connect([first, placeholder], node.start_reader())
    (job,) = cli("top", "job", "-o", "json").json()
    assert (job["name"], job["trainer"], job["reservedGPUs"]) == ("driver", "pod", 1)


def test_a_placeholder_that_owns_itself_stays_as_it_is():
    _, placeholder, _ = captured("3-admission-controller", "tg-tf-gang")
    placeholder["metadata"]["ownerReferences"] = [owner_of(placeholder) | {"controller": False}]
    webhook = InProcess(placeholder)
    assert (ours(webhook.admit(placeholder))["job"], webhook.count("fault")) == ("tf-gang-app", 0)


def test_with_its_owner_gone_it_is_of_its_applications_job_if_there_is_only_one(cli, connect, node):
    pods, placeholder, _ = captured("3-admission-controller", "tg-tf-gang")
    (worker,) = [each for each in pods if each["metadata"]["name"] == "tf-gang-worker-1"]
    hold(node, placeholder)
    reader = node.start_reader()
    node.advance(10)
    connect([worker, placeholder], reader)
    (row,) = [row for row in cli("top", "job", "tf-gang").rows if row and row[0].startswith("tg-")]
    assert "0.25" in row
    connect(
        [worker, stored(pod("other", labels={"applicationId": "tf-gang-app"}, schedulerName="yunikorn")), placeholder]
    )
    reserved = {each["name"]: each["reservedGPUs"] for each in cli("top", "job", "-o", "json").json()}
    assert reserved == {"tf-gang": 0, "other": 0, "tf-gang-app": 1}


def test_from_the_metrics_alone_a_job_with_only_placeholders_is_not_running(cli, connect, node):
    _, placeholder, owning = captured("2-queue-tree", "tg-gang-waits-tg-rw")
    node.elsewhere["team-a", owning["metadata"]["name"]] = node_pod(owning, BUILT_IN)
    hold(node, placeholder)
    connect(None, node.start_reader())
    eventually(lambda: labels_of(node.after(5), placeholder)[0] == "gang-waits")
    assert [(each["name"], each["status"]) for each in cli("top", "job", "-o", "json").json()] == [
        ("gang-waits", "PENDING")
    ]
