import pytest

from gpuledger.cluster.http import Endpoint
from gpuledger.cluster.yunikorn import YuniKorn
from gpuledger.reader.holdings import background_lookups
from tests.testbed.processes import eventually
from tests.testbed.yunikorn import queue, yunikorn

WISH = {"schedulerName": "yunikorn", "annotations": {"yunikorn.apache.org/queue": "root.b"}}


def tenant(node, name, app_id="app"):
    return node.tenant(
        name, node.a, 0.25, labels={"yunikorn.apache.org/queue": "root.a", "applicationId": app_id}, **WISH
    )


def queues(metrics):
    return {(each.labels["queue"], each.labels["queue_basis"]) for each in metrics.find("container_gpu_info")}


@pytest.fixture
def scheduler(node, monkeypatch):
    monkeypatch.setattr(background_lookups, "RETRY_SECONDS", 0)
    with yunikorn({"app": "root.c"}) as server:
        node.start_reader(yunikorn=YuniKorn(Endpoint(server.url)))
        yield server


def test_without_the_scheduler_the_queue_is_as_requested(node):
    tenant(node, "p")
    assert queues(node.after(5)) == {("root.a", "requested")}


def test_the_real_queue_is_asked_for_once_an_application(node, scheduler):
    for name in "ab":
        tenant(node, name)
    eventually(lambda: queues(node.after(5)) == {("root.c", "confirmed")})
    node.after(50)
    assert scheduler.asked == ["application/app"]


def test_a_unique_generated_id_is_asked_for_with_the_pods_uid(node, scheduler):
    made = tenant(node, "p", "team-a-uniqueautogen")
    scheduler.applications[f"team-a-{made['metadata']['uid']}"] = "root.team-a"
    eventually(lambda: queues(node.after(5)) == {("root.team-a", "confirmed")})


@pytest.mark.parametrize("trouble", ["slow", "failing", "does not know it yet"])
def test_readings_go_on_and_a_late_queue_neither_doubles_nor_loses_a_second(node, scheduler, trouble):
    known, scheduler.applications = scheduler.applications, {}
    scheduler.failing = 500 if trouble == "failing" else 0
    if trouble == "slow":
        scheduler.answering.clear()
    tenant(node, "p")
    early = node.after(30)
    assert queues(early) == {("root.a", "requested")}
    assert trouble != "failing" or eventually(lambda: node.after(5).problems == {"yunikorn"})
    scheduler.applications, scheduler.failing = known, 0
    scheduler.answering.set()
    eventually(lambda: queues(node.after(5)) == {("root.c", "confirmed")})
    late = node.after(20)
    for family in ("container", "queue"):
        for counter in ("held", "busy"):
            assert len(late.find(f"{family}_gpu_{counter}_seconds_total")) == 2
            assert late.total(f"{family}_gpu_{counter}_seconds_total") == pytest.approx(node.machine.elapsed / 4)
    assert late.problems == set()


def test_queue_limits_that_are_left_out_read_as_unset():
    with yunikorn(root=queue("root", children=[queue("root.a", 4, 8), queue("root.b")])) as server:
        assert [tuple(each) for each in YuniKorn(Endpoint(server.url)).queues()[1:]] == [
            ("root.a", {"nvidia.com/gpu": 4}, {"nvidia.com/gpu": 8}),
            ("root.b", {}, {}),
        ]


def test_an_application_id_stays_one_segment_of_the_path():
    with yunikorn() as server:
        assert YuniKorn(Endpoint(server.url)).queue_of("../queues?x") is None
        assert server.asked == ["application/..%2Fqueues%3Fx"]


def test_a_pod_keeps_its_queue_for_its_last_seconds_when_yunikorn_has_forgotten_it(node, scheduler):
    made = node.tenant("p", node.a, labels={"applicationId": "app"}, **WISH)
    eventually(lambda: queues(node.after(5)) == {("root.c", "confirmed")})
    scheduler.applications.clear()
    given, node.kubelet.given = node.kubelet.given, []
    node.after(10)
    node.kubelet.given = given
    assert queues(node.after(10)) == {("root.c", "confirmed")}
    node.delete(made)
    assert {each.labels["queue"] for each in node.after(10).find("queue_gpu_held_seconds_total")} == {"root.c"}
