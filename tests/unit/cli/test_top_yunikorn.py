"""`top` beside the replies of the real YuniKorn."""

import json

import pytest

from gpuledger.cluster.applications import Applicant, Application, applications_of
from gpuledger.cluster.errors import ApiError
from gpuledger.cluster.http import Endpoint
from tests.testbed.objects import GPU, container, owner, pod, stored
from tests.testbed.scheduled import cluster_flags, named, reader_flags, yunikorn_objects, yunikorn_replies
from tests.testbed.simulated import capture
from tests.testbed.yunikorn import PARTITION, application, queue, yunikorn

DEFAULTS, TREE = "1-default-placement", "2-queue-tree"
SUMMED = ("jobs", "allocatedGPUs", "placeholderGPUs", "pendingGPUs", "heldGPUs", "busyGPUs", "usedGPUMemory")


@pytest.fixture(scope="module")
def _server():
    with yunikorn() as server:
        yield server


@pytest.fixture
def scheduler(_server):
    _server.asked, _server.failing, _server.root = [], 0, queue("root")
    _server.listed = {state: [] for state in _server.listed}
    return _server


@pytest.fixture
def top(cli, serve, scheduler, tmp_path):
    def of(case=None, objects=None, has_reader=True, **options):
        if case:
            scheduler.listed = yunikorn_replies(case)
            scheduler.root = scheduler.listed.pop("root")
        flags = cluster_flags(serve, tmp_path, yunikorn_objects(case) if objects is None else objects, **options)
        flags += reader_flags(serve, case) if case and has_reader else ()
        return lambda *arguments: cli("top", *arguments, *flags, "--yunikorn-url", scheduler.url)

    return of


def by(key, shown):
    return {row[key]: row for row in shown.json()}


def queues_of_jobs(shown):
    return {row["name"]: row["queue"] + "*" * (not row["queueConfirmed"]) for row in shown.json()}


def flattened(reply):
    return [reply, *(each for child in reply.get("children", ()) for each in flattened(child))]


def wishing(name, job, wish, app_id, gpus=1, **options):
    labels = {"queue": wish, "applicationId": app_id}
    made = pod(name, container(gpus=gpus), labels=labels, owned_by=owner("batch/v1", "Job", job), **options)
    made["spec"]["schedulerName"] = "yunikorn"
    return stored(made, phase="Running" if "nodeName" in options else "Pending")


@pytest.mark.parametrize("case", [DEFAULTS, TREE, "3-admission-controller", "4-unique-app-ids"])
def test_every_row_has_yunikorns_own_figures_and_top_job_agrees(top, scheduler, case):
    run = top(case)
    rows, jobs = by("queue", run("queue", "-o", "json")), run("job", "-A", "-o", "json").json()
    keys = ("allocatedResource", "pendingResource", "guaranteedResource", "maxResource")
    root, *others = flattened(scheduler.root)
    assert rows.keys() <= {each["queuename"] for each in others}
    for each in others:
        allocated, pending, *limits = (each.get(key, {}).get(GPU) for key in keys)
        if allocated or pending or any(limits) or each["queuename"] in rows:
            row = rows[each["queuename"]]
            assert (row["allocatedGPUs"] + row["placeholderGPUs"], row["pendingGPUs"]) == (allocated or 0, pending or 0)
            assert [row["guaranteedGPUs"], row["maxGPUs"], row["isParent"]] == [*limits, not each["isLeaf"]]
            assert not row["onlyRequested"] and not row["partialCounts"]
    leaves = [row for row in rows.values() if not row["isParent"]]
    assert sum(row["allocatedGPUs"] + row["placeholderGPUs"] for row in leaves) == root["allocatedResource"][GPU]
    active = [job["queue"] for job in jobs if job["status"] in ("RUNNING", "PENDING") and job["queueConfirmed"]]
    assert sorted(active) == sorted(row["queue"] for row in leaves for _ in range(row["jobs"]))


def test_a_parent_sums_its_subtree_and_a_namespace_is_only_a_part(top):
    run = top(TREE)
    parent, *children = run("queue", "root.research", "-o", "json").json()
    assert [parent[key] for key in SUMMED] == pytest.approx([sum(row[key] for row in children) for key in SUMMED], 1e-3)
    assert {row["parent"] for row in children} == {"root.research"} and not parent["partial"]
    part = run("queue", "-n", "team-a")
    assert part.rows[1][:9] == ["root.research", "6", "10", "3", "5+", "0.62+", "0.16+", "1+", "2+"]
    assert "Only the jobs of namespace team-a" in part.out


def test_parents_without_limits_sum_too_and_a_wish_for_one_is_beside_it(top, scheduler):
    scheduler.root = queue(
        "root", children=[queue("root.a", children=[queue("root.a.b", children=[queue("root.a.b.c")])])]
    )
    scheduler.listed["active"] = [application("deep", "root.a.b.c")]
    run = top(objects=[wishing("p", "deep", "x", "deep", 2), wishing("q", "lost", "root.a", "lost")])
    rows = run("queue", "-o", "json").json()
    assert [[row[key] for key in ("queue", "isParent", "parent", "pendingGPUs", "onlyRequested")] for row in rows] == [
        ["root.a", True, None, 2, False],
        ["root.a", False, None, 1, True],
        ["root.a.b", True, "root.a", 2, False],
        ["root.a.b.c", False, "root.a.b", 2, False],
    ]


def test_a_waiting_pod_is_found_by_its_uid_or_by_a_generated_id(top, scheduler):
    run = top(DEFAULTS, has_reader=False)
    (generated,) = [each for each in scheduler.listed["active"] if "autogen" in each["applicationID"]]
    by_uid = [generated | {"applicationID": "not-to-be-guessed"}, application(generated["applicationID"], "root.x")]
    for active in (by_uid, [generated | {"requests": []}]):
        scheduler.listed["active"] = active
        assert queues_of_jobs(run("job", "team-b/waits-labelled", "-o", "json")) == {"waits-labelled": "root.team-b"}


def test_a_finished_job_keeps_its_queue_from_the_readers_counters_or_a_completed_application(top, scheduler):
    objects = named(yunikorn_objects(DEFAULTS), "short")
    assert queues_of_jobs(top(DEFAULTS, objects)("job", "-A", "-o", "json"))["short"] == "root.team-c"
    assert scheduler.asked == []
    run = top(DEFAULTS, objects, has_reader=False)
    assert queues_of_jobs(run("job", "-A", "-o", "json")) == {"short": "root.team-c"}
    scheduler.listed["completed"] = []
    assert queues_of_jobs(run("job", "-A", "-o", "json")) == {"short": "root.sandbox*"}


def test_an_id_that_was_used_again_names_the_application_of_the_pods_own_time():
    runs = {"root.first": (100, 200), "root.second": (300, 400), "root.now": (500, None)}
    applications = [
        Application.of(application("a", name, submitted=at[0], finished=at[1])) for name, at in runs.items()
    ]
    lives = {"older": (10, 50), "second": (299, 390), "between": (420, 450), "waiting": (600, None)}
    pods = [Applicant(uid, ("ns", "Job", uid), True, ("a",), "", *life) for uid, life in lives.items()]
    found = applications_of(pods, applications)
    assert {uid: each.queue for uid, each in found.items()} == {"second": "root.second", "waiting": "root.now"}


def test_a_rejected_job_was_in_no_queue_and_says_why(top):
    shown = top(TREE)("job", "team-c/gang-rejected")
    assert ["Queue:", "root.sandbox*"] in shown.rows and "larger than max queue allocation" in shown.err


def test_a_job_in_two_queues_has_a_part_in_each_and_an_id_spans_namespaces(top, scheduler, node, connect):
    pods = [node.put(wishing(name, "both", "root.wish", name, nodeName="gpu-node")) for name in ("one", "two")]
    for each in pods:
        node.give(each, "main", node.free_id(node.a))
    pods += [wishing("three", "both", "root.wish", "two", 2), wishing("far", "far", "root.x", "one", namespace="b")]
    scheduler.listed["active"] = [application("one", "root.a"), application("two", "root.b")]
    connect(None, node.start_reader())
    node.advance(10)
    run = top(objects=pods)
    rows = run("queue", "-o", "json").json()
    figures = [[row[key] for key in ("queue", "jobs", "allocatedGPUs", "pendingGPUs", "heldGPUs")] for row in rows]
    assert figures == [["root.a", 2, 1, 1, 0.25], ["root.b", 1, 1, 2, 0.25]]
    (job,) = run("job", "--queue", "root.a", "-o", "json").json()
    assert (job["queue"], job["queues"], job["queueConfirmed"], job["heldGPUs"]) == (
        "root.b",
        ["root.b", "root.a"],
        True,
        0.5,
    )


def test_with_yunikorn_down_the_readers_word_stands_and_the_rest_is_a_wish(top, scheduler):
    run, scheduler.failing = top(TREE), 503
    shown = run("job", "-n", "team-b", "-o", "json")
    expected = {"gang-partial": "root.fifo", "nlp-waits": "root.research.nlp*", "short-name": "root.fifo"}
    assert (shown.status, queues_of_jobs(shown), len(scheduler.asked)) == (0, expected, 1)
    assert shown.err.startswith("No queues from YuniKorn")


def test_top_job_looks_for_yunikorn_only_for_its_pods_and_a_refusal_is_silent(cli, serve, tmp_path):
    service = {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "yunikorn-service", "namespace": "yk"}}
    for made, looks in ((stored(pod()), False), (wishing("p", "j", "root.wish", "app"), True)):
        flags = cluster_flags(serve, tmp_path, [made, service], lambda path: "/proxy" in path, asked := [])
        shown = cli("top", "job", *flags, *reader_flags(serve, TREE))
        assert (shown.status, shown.err, any("yunikorn" in path for path in asked)) == (0, "", looks)


def is_part_of(ours, real):
    if isinstance(ours, dict):
        return all(key in real and is_part_of(value, real[key]) for key, value in ours.items())
    return len(ours) == len(real) and all(map(is_part_of, ours, real)) if isinstance(ours, list) else ours == real


def test_the_stand_in_says_only_what_the_real_one_said(scheduler):
    def rebuilt(real):
        limits = (real.get(key, {}).get(GPU) for key in ("guaranteedResource", "maxResource"))
        return queue(real["queuename"], *limits, [rebuilt(child) for child in real.get("children", ())])

    replies = yunikorn_replies(TREE)
    assert is_part_of(rebuilt(replies["root"]), replies["root"])
    for real in (*replies["active"], *replies["completed"], *replies["rejected"]):
        pods = ([each["allocationKey"] for each in real.get(key, ())] for key in ("allocations", "requests"))
        assert is_part_of(application(real["applicationID"], real["queueName"], real["applicationState"], *pods), real)
    (completed,) = scheduler.listed["completed"] = replies["completed"]
    assert is_part_of(application("short", "root.team-c", "Completed", submitted=1798198904), completed)
    with pytest.raises(ApiError) as refusal:
        Endpoint(scheduler.url).fetch(f"{PARTITION}application/short")
    real = capture("yunikorn/rest-application-finished-404.json")
    assert refusal.value.not_found and json.loads(str(refusal.value).partition("404: ")[2]) == real
    assert real == capture("yunikorn/rest-application-404.json")
