"""`why` for a job that waits: beside the real schedulers' replies, and on clusters built for one cause each."""

import csv
import io

import pytest

from gpuledger.cluster.applications import Application
from gpuledger.cluster.inventory import Inventory
from gpuledger.cluster.kueue import ClusterQueue, FlavorQuota, KueueQueues
from gpuledger.cluster.nodes import node_view
from gpuledger.cluster.pods import pod_view
from gpuledger.cluster.queues import QueueId, QueueRoom
from gpuledger.cluster.waits import KueueWait, Taint, Toleration, WarningEvent, kueue_wait
from gpuledger.sources.obstacles import Obstacles
from gpuledger.views.jobs import job_rows
from gpuledger.why.waiting import why_waiting
from gpuledger.workloads.conventions import Conventions
from gpuledger.workloads.kinds import KnownObjects
from tests.testbed.floor import Floor, ago, of_job, placed, ready_node, waiting
from tests.testbed.objects import GPU, claim, claims_of, container, deployment, device_request, job, obj, pod, stored
from tests.testbed.scheduled import (
    captured_objects,
    cluster_flags,
    named,
    reader_flags,
    yunikorn_objects,
    yunikorn_replies,
)
from tests.testbed.snapshots import holder, snapshot
from tests.testbed.yunikorn import yunikorn

TREE = "2-queue-tree"
NO_GPUS = "0/1 nodes are available: 1 Insufficient nvidia.com/gpu."


@pytest.fixture
def why(cli, serve, tmp_path):
    def ask(objects, name="big", *flags, **options):
        shown = cli("why", name, "-o", "json", *flags, *cluster_flags(serve, tmp_path, objects, **options))
        assert shown.status == 0, shown.err
        answer = shown.json()
        return answer | {"by": {each["cause"]: each for each in answer["reasons"]}, "all": shown.out + shown.err}

    return ask


def as_a_tenant(path):
    return path != "/apis" and path.count("/") > 2 + path.startswith("/apis") and "/namespaces/team-a/" not in path


def test_it_says_what_is_free_and_who_holds_the_rest_idle(cli, connect, tmp_path):
    floor = Floor(tmp_path)
    floor.start("nb-a", [(0, 0)], user="ann", namespace="team-b")
    floor.start("nb-b", [(1, None)], namespace="team-b")
    floor.start("busy", [(2, 0.9)])
    connect([*floor.objects, waiting("big", 4, message=NO_GPUS), waiting("small", 3)], floor.after(780).reader)
    assert cli("why", "big").out.splitlines()[:5] == [
        "team-a/big has waited for 5m.",
        "",
        '- The scheduler says: "0/1 nodes are available: 1 Insufficient nvidia.com/gpu".',
        "- It needs 4 slots of nvidia.com/gpu; 1 is free, and 2 are held idle by team-b/nb-a (Job, ann, idle 13m), "
        "team-b/nb-b (Job, idle 13m).",
        "  Next: wait for other jobs to end (the idle ones alone would not be enough), or ask for fewer.",
    ]
    (row,) = csv.DictReader(io.StringIO(cli("why", "small", "-o", "csv").out))
    assert row["cause"] == "full" and "which would be enough" in row["nextStep"]


def test_free_cards_that_are_scattered_are_no_room(why):
    nodes = [ready_node(name, 4) for name in "abc"]
    holders = [placed("x", "a", 2), placed("y", "b", 3, namespace="team-b"), placed("z", "c", 2)]
    ended = stored(of_job("old", 2, nodeName="a"), phase="Succeeded")
    found = why([*nodes, *holders, ended, waiting("big", 4)])
    assert "5 are free, but scattered: 2 on a, 2 on c, 1 on b." in found["by"]["scattered"]["says"]
    assert "whether 3 pods with GPUs are idle" in found["unseen"]
    fits = why([*nodes, *holders, waiting("big", 2), waiting("big", 2, 1)])
    assert (list(fits["by"]), fits["outcome"]) == (["room"], "unknown")
    holders[0]["metadata"]["deletionTimestamp"] = ago(1)  # it keeps its slots until it is gone
    assert why([*nodes, *holders, waiting("big", 3)])["by"]["scattered"]["evidence"]["freeSlots"] == 5


TAINTED = {"taints": [{"key": "team", "value": "x", "effect": "NoSchedule"}]}
SUSPENDED = stored(job("big", container(gpus=1)))
SUSPENDED["spec"]["suspend"] = True
NO_WAY = {
    "too large": ([ready_node("a", 8)], [waiting("big", 9)], "never-fits", "the largest node has 8"),
    "no such resource": (
        [ready_node("a", 8, f"{GPU}.shared")],
        [waiting("big")],
        "never-fits",
        "No node offers nvidia.com/gpu; the nodes have nvidia.com/gpu.shared.",
    ),
    "too many pods": (
        [ready_node("a", 8), ready_node("b", 4)],
        [waiting("big", 5, each) for each in range(2)],
        "never-fits",
        "would take only 1 of those pods",
    ),
    "selector": ([ready_node("a", 8)], [waiting("big", nodeSelector={"x": "y"})], "no-node", "a is not matching"),
    "taint": ([ready_node("a", 8, spec=TAINTED)], [waiting("big")], "no-node", "a is tainted team=x"),
    "cordon": ([ready_node("a", 8, spec={"unschedulable": True})], [waiting("big")], "no-node", "a is cordoned"),
    "down": ([ready_node("a", 8, ready="Unknown"), ready_node("b", 1)], [waiting("big", 2)], "no-node", "not ready"),
    "unhealthy": ([ready_node("a", 8, healthy=7)], [waiting("big", 8)], "no-node", "short of healthy devices"),
    "tolerated": (
        [ready_node("a", 8, spec=TAINTED), ready_node("b", 8, ready="False")],
        [waiting("big", tolerations=[{"key": "team", "value": "x"}])],
        "room",
        "8 are free",
    ),
    "gate": ([], [waiting("big", schedulingGates=[{"name": "acme.io/wait"}])], "gated", "lifted: acme.io/wait."),
    "by hand": ([], [SUSPENDED], "suspended", "no queue holds it"),
    "no operator": ([], [stored(job("big", container(gpus=1)))], "not-created", "no Event says why"),
}


@pytest.mark.parametrize(("nodes", "objects", "cause", "words"), NO_WAY.values(), ids=NO_WAY)
def test_each_obstacle_is_named(why, nodes, objects, cause, words):
    assert words in why([*nodes, *objects])["by"][cause]["says"]


@pytest.mark.parametrize(
    ("toleration", "covers"),
    [
        (("", "", "", "Exists"), True),
        (("k", "", "NoSchedule", "Exists"), True),
        (("k", "v", "NoExecute", ""), False),
        (("k", "w", "", "Equal"), False),
        (("j", "", "", "Exists"), False),
    ],
)
def test_tolerations(toleration, covers):
    assert Toleration(*toleration).covers(Taint("k", "v", "NoSchedule")) is covers


def event(about, reason, message, age=30):
    return obj("v1", "Event", f"e{age}", involvedObject=about, reason=reason, message=message, lastTimestamp=ago(age))


def test_a_pod_that_was_refused_or_cannot_start_has_the_clusters_own_words(why):
    def of_set(name):
        return {"kind": "ReplicaSet", "name": name, "uid": "other"}

    events = [
        event(of_set("big-5b98"), "FailedCreate", "exceeded quota: gpus"),
        event(of_set("big-2-5b98"), "FailedCreate", "no", 9),
    ]
    refused = why([stored(deployment("big", container(gpus=1))), *events])["by"]["not-created"]
    assert refused["evidence"] == {"message": "exceeded quota: gpus"}
    state = {"waiting": {"reason": "ErrImagePull", "message": "not found\n\x1b[2J"}}
    pulling = stored(of_job("big", nodeName="a"), phase="Pending", containerStatuses=[{"state": state}])
    assert 'the state is ErrImagePull: "not found' in why([pulling])["by"]["not-starting"]["says"]
    mounting = stored(of_job("big", nodeName="a"), phase="Pending")
    failed = event({"kind": "Pod", "uid": mounting["metadata"]["uid"]}, "FailedMount", "no such volume")
    assert "no such volume" in why([mounting, failed])["by"]["not-starting"]["says"]


def test_a_request_that_cannot_be_counted_is_not_said_to_fit(why):
    part = stored(pod("big", container(limits={GPU: "1", "nvidia.com/gpucores": "50"})), phase="Pending")
    found = why([ready_node("a", 8), part])
    assert (found["reasons"], found["outcome"]) == ([], "unknown") and "whether it would fit" in found["unseen"][0]


def test_a_tenant_is_told_what_it_cannot_see_and_of_nobody_else(why):
    objects = [ready_node("a", 4), placed("secret", "a", 4, namespace="team-b"), waiting("big", message=NO_GPUS)]
    found = why(objects, refuses=as_a_tenant)
    assert list(found["by"]) == ["scheduler"] and "secret" not in found["all"]
    assert found["unseen"][0] == "which nodes could take it: you may not list nodes"
    only_nodes = why(objects, refuses=lambda path: as_a_tenant(path) and not path.endswith("nodes"))
    assert list(only_nodes["by"]) == ["scheduler"] and only_nodes["unseen"][0].startswith("what is free")


@pytest.fixture
def kueue():
    return [*captured_objects("kueue/objects.json", "kueue/pods.json"), ready_node("gpu-node", 16)]


@pytest.mark.parametrize(("name", "needed"), [("queued", 3), ("tf-queued", 4), ("gated", 5)])
def test_our_sum_of_kueues_quota_agrees_with_its_own_message(why, kueue, name, needed):
    found = why(kueue, name)["by"]
    quota = found["quota"]["evidence"]
    assert list(found) == ["scheduler", "quota", "room"] and (quota["queue"], quota["neededSlots"]) == ("cq", needed)
    assert f"{quota['used'] + needed - quota['limit']} more needed" in found["scheduler"]["says"]


def test_kueue_without_rights_and_with_a_quota_that_is_too_small_or_borrows(why, kueue):
    tenant = why(kueue, "queued", refuses=as_a_tenant)
    assert list(tenant["by"]) == ["scheduler"] and "Kueue's quota: you may not list ClusterQueues" in tenant["unseen"]
    blind = why(kueue, "queued", refuses=lambda path: path.endswith("workloads"))
    assert "as a job is while it waits in Kueue" in blind["by"]["suspended"]["says"]
    queue = named(kueue, "cq", "ClusterQueue")[0]
    queue["spec"]["resourceGroups"][0]["flavors"][0]["resources"][0]["nominalQuota"] = "2"
    assert "allows 2 in all" in why(kueue, "queued")["by"]["never-fits"]["says"]
    queue["spec"]["cohortName"] = "all"
    assert "only if cohort all has some to lend" in why(kueue, "queued")["by"]["quota"]["says"]


def test_a_workload_with_quota_waits_for_its_checks_and_an_admitted_one_for_nothing(kueue):
    (admitted,) = named(kueue, "job-admitted")
    assert kueue_wait(admitted) is None
    admitted["status"]["conditions"] = [{"type": "QuotaReserved", "status": "True", "message": "reserved"}]
    admitted["status"]["admissionChecks"] = [{"name": "a", "state": "Ready"}, {"name": "b", "state": "Pending"}]
    assert kueue_wait(admitted)[-2:] == (True, "admission check b is Pending")


def test_yunikorns_reason_comes_with_the_limit_that_is_met(why, serve):
    replies = yunikorn_replies(TREE)
    objects = [*yunikorn_objects(TREE), ready_node("gpu-node", 16)]
    with yunikorn(root=replies.pop("root"), **replies) as scheduler:
        flags = "--yunikorn-url", scheduler.url, *reader_flags(serve, TREE)
        found = {
            name: why(objects, name, *flags)["by"]
            for name in ("team-b/nlp-waits", "gang-waits", "team-b/gang-partial", "team-c/zero", "team-c/gang-rejected")
        }
    assert found["team-b/nlp-waits"]["scheduler"]["says"] == 'YuniKorn says: "Not enough queue quota".'
    assert "queue root.research.nlp allows 4; 4 are taken" in found["team-b/nlp-waits"]["quota"]["says"]
    # Three pods, of which one has its placeholder.
    assert found["gang-waits"]["quota"]["evidence"]["neededSlots"] == 2
    partial = found["team-b/gang-partial"]
    assert list(partial) == ["scheduler", "full"] and "the whole cluster" in partial["scheduler"]["says"]
    assert partial["full"]["evidence"]["freeSlots"] == scheduler.root["headroom"][GPU]
    assert "allows 0 in all" in found["team-c/zero"]["never-fits"]["says"]
    assert "queue root.sandbox cannot fit" in found["team-c/gang-rejected"]["failed"]["says"]
    assert "its Service was not found" in why(objects, "gang-waits")["unseen"][0]


def reasons_for(objects, uses=(), **obstacles):
    known, conventions = KnownObjects(objects), Conventions()
    pods = [pod_view(each, known, conventions) for each in objects if each["kind"] == "Pod"]
    nodes = [node_view(each, {"dra": 2}, conventions) for each in objects if each["kind"] == "Node"]
    (big,) = (row for row in job_rows(Inventory(pods), None) if row.name == "big")
    told = why_waiting(big, Obstacles(nodes, pods, **obstacles), snapshot(*uses))
    return {each.cause: each.evidence for each in told.reasons}


def idler(name, node="a", **more):
    return holder(name, f"GPU-{name}", node=node, **{"busy": 0, "idle_for": 600, "resource": GPU} | more)


def idle_in(evidence):
    return [each["name"] for each in evidence["heldIdle"]]


def test_only_idlers_that_are_in_its_way_are_named():
    objects = [ready_node("a", 2), ready_node("b", 2, spec=TAINTED), placed("x", "a", 2), waiting("big")]
    uses = [
        idler("named"),
        idler("paused", idle_for=599),
        idler("elsewhere", "b"),
        idler("mig", resource="nvidia.com/mig-1g.10gb"),
        idler("big", namespace="team-a"),
    ]
    assert idle_in(reasons_for(objects, uses)["full"]) == ["named"]


def test_as_many_free_as_it_needs_are_scattered_and_not_too_few():
    objects = [ready_node("a", 2), ready_node("b", 2), placed("x", "a"), placed("y", "b"), waiting("big", 2)]
    assert list(reasons_for(objects)) == ["scattered"]


def test_claims_are_counted_unless_one_on_the_node_may_be_shared():
    own, common = claim("own", device_request(count=2), is_template=True), claim("common", device_request())
    one = claim("one", device_request(), is_template=True)

    def beside(held):
        other = stored(pod("x", container(), nodeName="dra", resourceClaims=claims_of(held)))
        big = stored(pod("big", container(), resourceClaims=claims_of(own)), phase="Pending")
        return reasons_for([ready_node("dra", 0), own, held, other, big])

    assert beside(one)["full"]["freeSlots"] == 1 and beside(common) == {}


@pytest.mark.parametrize(("needed", "is_over"), [(2, False), (3, True)])
def test_a_quota_is_met_one_slot_past_it_and_names_only_its_own_idlers(needed, is_over):
    big = waiting("big", needed)
    rooms = [QueueRoom(name, {GPU: most}, {GPU: 6}) for name, most in (("root", 6), ("root.a", 8), ("root.b", 6))]
    uses = [idler("inside", queue="root.a.y"), idler("outside", queue="root.ab")]
    found = reasons_for([big], uses, applications=[Application("id", "root.a.x", (), 0, 0, "")], queue_rooms=rooms)
    assert [(each["queue"], idle_in(each)) for cause, each in found.items() if cause == "quota"] == [
        ("root.a", ["inside"])
    ] * is_over

    local = {QueueId("lq", "team-a"): "cq", QueueId("lq", "ns"): "cq", QueueId("lq", "far"): "other"}
    kueue = KueueQueues(local, {"cq": ClusterQueue("cq", "", [FlavorQuota("f", GPU, 8, 0, 6, 0)])})
    workload = KueueWait("w", "lq", frozenset([big["metadata"]["uid"]]), True, False, "")
    uses = [idler("inside", queue="lq"), idler("outside", queue="lq", namespace="far")]
    found = reasons_for([big], uses, workloads=[workload], kueue=kueue)
    assert [idle_in(each) for cause, each in found.items() if cause == "quota"] == [["inside"]] * is_over


@pytest.mark.parametrize(("age", "stands"), [(30, True), (3000, False)])
def test_a_refusal_from_before_its_newest_pod_is_over(age, stands):
    big = waiting("big")
    big["metadata"]["ownerReferences"][0]["uid"] = "u"
    refusal = WarningEvent.of(event({"kind": "Job", "uid": "u"}, "FailedCreate", "no", age))
    assert ("not-created" in reasons_for([big], events=[refusal])) is stands
