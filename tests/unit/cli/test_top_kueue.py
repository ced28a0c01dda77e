"""`top` on the objects of the real Kueue and of Kubeflow's operator."""

import pytest

from gpuledger.cluster.kueue import cluster_queue
from gpuledger.workloads.conventions import Conventions
from tests.testbed.objects import GPU, pod, stored
from tests.testbed.scheduled import captured_objects, cluster_flags, named

KUEUE = "kueue.x-k8s.io/queue-name"


@pytest.fixture
def objects():
    return captured_objects("kueue/objects.json", "kueue/pods.json")


@pytest.fixture
def top(cli, serve, tmp_path):
    def of(objects, **options):
        flags = cluster_flags(serve, tmp_path, objects, **options)
        return lambda *arguments: cli("top", *arguments, *flags)

    return of


def columns(shown, *keys):
    return {row["queue"]: [row[key] for key in keys] for row in shown.json()}


def test_local_queues_of_one_name_are_two_and_a_shared_quota_is_nobodys_own(top, objects):
    run = top(objects)
    keys = ("allocatedGPUs", "pendingGPUs", "guaranteedGPUs", "clusterQueue", "clusterQueueQuotaGPUs")
    assert columns(run("queue", "-o", "json"), *keys, "clusterQueueReservedGPUs", "clusterQueueSharedBy") == {
        "default": [1, 0, None, "cq-b", 4, 2, 2],
        "team-a/lq": [6, 12, 8, "cq", 8, 6, 1],
        "team-b/lq": [1, 0, None, "cq-b", 4, 2, 2],
    }
    table = run("queue", "lq").rows
    assert [row[:3] for row in table[1:3]] == [["team-a/lq", "8", "8"], ["team-b/lq", "shared", "shared"]]
    assert table[5:7] == [["cq", "-", "f", GPU, "8", "6", "0", "0"], ["cq-b", "-", "f", GPU, "4", "2", "0", "0"]]
    assert list(columns(run("queue", "team-b/lq", "-o", "json"))) == ["team-b/lq"]
    assert [row["name"] for row in run("job", "--queue", "team-b/lq", "-o", "json").json()] == ["other-team"]
    (gated,) = run("job", "gated", "-o", "json").json()
    assert gated["instances"][0]["status"] == "SchedulingGated"


def test_a_tenant_sees_its_whole_queue_and_no_quota(top, objects):
    run = top(objects, refuses=lambda path: "/namespaces/team-a/" not in path and path.endswith(("pods", "queues")))
    shown = run("queue")
    assert shown.rows[1][:5] + shown.rows[1][-1:] == ["lq", "N/A", "N/A", "8", "6", "cq"]
    assert "you may not list ClusterQueues" in shown.err


@pytest.mark.parametrize("cohort_field", ["cohort", "cohortName"])
def test_borrowing_is_summed_over_flavors_and_one_without_a_limit_leaves_no_maximum(objects, cohort_field):
    (made,) = [each for each in named(objects, "cq", "ClusterQueue") if each["metadata"]["name"] == "cq"]
    made["spec"][cohort_field] = "all"
    flavors = made["spec"]["resourceGroups"][0]["flavors"]
    flavors[0]["resources"][0]["borrowingLimit"] = "3"
    flavors.append(
        {"name": "spot", "resources": [{"name": "cpu", "nominalQuota": 64}, {"name": GPU, "nominalQuota": 2}]}
    )
    found = cluster_queue(made, Conventions())
    assert (found.cohort, found.total("nominal"), found.maximum, found.total("borrowed")) == ("all", 10, None, None)
    flavors[1]["resources"][1]["borrowingLimit"] = 1
    made["status"]["flavorsReservation"].append(
        {"name": "spot", "resources": [{"name": GPU, "total": 3, "borrowed": 1}]}
    )
    found = cluster_queue(made, Conventions())
    assert (found.maximum, found.total("reserved"), found.total("borrowed")) == (14, 9, 1)


def test_only_kueues_queues_belong_to_a_namespace(top):
    kinds = [
        ("volcano", {"volcano.sh/queue-name": "v", KUEUE: "front"}),
        ("kai-scheduler", {"kai.scheduler/queue": "k"}),
        ("yunikorn", {"queue": "y", KUEUE: "y"}),
        ("yunikorn", {KUEUE: "gate"}),
        ("default-scheduler", {"acme.io/pool": "site"}),
        ("packing-scheduler", {KUEUE: "lq"}),
    ]
    pods = [
        stored(pod(f"p{number}", namespace=space, labels=labels, schedulerName=scheduler), phase="Pending")
        for number, (scheduler, labels) in enumerate(kinds)
        for space in "ab"
    ]
    rows = columns(top(pods)("queue", "--queue-labels", "acme.io/pool", "-o", "json"), "jobs")
    assert rows == {name: [2] for name in ("v", "k", "y", "site")} | {
        f"{space}/{name}": [1] for space in "ab" for name in ("gate", "lq")
    }


def test_a_preempted_job_waits_for_all_that_it_asks_for(top, objects):
    (job,) = named(objects, "admitted", "Job")
    job["spec"]["suspend"] = True
    for each in (pods := named(objects, "admitted", "Pod")):
        each["status"]["phase"] = "Failed"
    assert columns(top([job, *pods])("queue", "-o", "json"), "allocatedGPUs", "pendingGPUs") == {"lq": [0, 2]}


def test_kubeflows_jobs_add_up_to_their_queues(top):
    run = top(captured_objects("kubeflow/jobs.json", "kubeflow/pods.json"))
    assert "Training Jobs: 12/14" in run("job", "-A").out
    rows = columns(run("queue", "-o", "json"), "jobs", "allocatedGPUs", "pendingGPUs", "namespace")
    assert rows == {"": [8, 11, 2, None], "volcano-q": [1, 1, 0, None]}
