"""Holdings that the kubelet does not list, from the reader and the sidecar to `top` and the audit."""

import pytest

from gpuledger.reader.export.exposition import render
from gpuledger.reader.holdings.allocations import ClaimedDevice
from gpuledger.reader.holdings.dra import offered_devices
from tests.testbed.card_pickers import KOORDINATOR_NODE, VOLCANO_NODE, allocated, koordinator
from tests.testbed.dra import SHARES, by_claim, consumable_slice
from tests.testbed.objects import A, B, claim, claims_of, container, pod, stored
from tests.testbed.objects import node as node_object
from tests.testbed.processes import Scrape
from tests.testbed.simulated import Node
from tests.testbed.webhook import InProcess

HELD, INFO = "container_gpu_held_ratio", "container_gpu_info"
SIDECAR = {"gpuledger.io/sidecar": "true"}
MEMORY, CARDS, INDEX = "volcano.sh/gpu-memory", "volcano.sh/gpu-number", "volcano.sh/gpu-index"


@pytest.fixture
def node(tmp_path):
    node = Node(tmp_path, replicas=1)
    node.kubelet.offered = []
    node.capacity.items = {node.name: {name: int(each) for name, each in (KOORDINATOR_NODE | VOLCANO_NODE).items()}}
    return node


def asking(limits=None, annotations=None, names=("main",), **more):
    return stored(pod("p", *(container(name, limits=limits) for name in names), annotations=annotations, **more))


def held(metrics, name=HELD):
    return {
        each.labels["gpu_uuid"]: metrics.total(name, gpu_uuid=each.labels["gpu_uuid"]) for each in metrics.find(name)
    }


# Card A has the index 0 and the minor number 1.
PICKED = {
    "Koordinator's minor number": (asking(koordinator(core=50), allocated(1)), {A: 0.5}, 1),
    "bytes": (asking(koordinator(core=10, memory="12Gi"), allocated(0)), {B: 0.25}, 1),
    "whole cards": (asking({"koordinator.sh/gpu": "200"}, allocated(0, 1)), {A: 1, B: 1}, 2),
    "two containers": (asking(koordinator(memory_ratio=25), allocated(1), "ab"), {A: 0.5}, 1),
    "more cards than it asked for": (asking(koordinator(core=50), allocated(1, 0)), {A: 0.5}, 1),
    "a spoilt record": (asking(koordinator(core=50), dict.fromkeys(allocated(), "[")), {"": 0.5}, 1),
    "Volcano's index": (asking({MEMORY: "1200"}, {INDEX: "1"}), {B: 0.25}, 1),
}


@pytest.mark.parametrize(("made", "expected", "count"), PICKED.values(), ids=PICKED)
def test_a_pod_holds_the_cards_that_its_scheduler_picked(node, made, expected, count):
    node.put(made)
    metrics = node.after(10)
    assert held(metrics) == expected and metrics.problems == set()
    assert metrics.total("container_gpu_held_seconds_total") == 10 * sum(expected.values())
    assert metrics.total("container_gpu_requested_devices") == count


def test_with_no_record_the_card_is_the_one_in_use(node):
    node.run(node.b, node.put(asking(koordinator(core=50))), "main", 0.3)
    assert held(node.after(5)) == {B: 0.5}


def test_the_kubelets_card_gives_way_to_the_one_that_volcano_picked(node):
    node.give(node.put(asking({CARDS: "1"}, {INDEX: "1"})), "main", A, resource=CARDS)
    assert held(node.after(5)) == {B: 1}


@pytest.mark.parametrize("used", [0, 1])
def test_a_whole_card_under_koordinator_is_that_of_whichever_choice_took_effect(node, used):
    node.give(made := node.put(asking({"nvidia.com/gpu": "1"}, allocated(0))), "main", A)
    node.run(node.gpus[used], made, "main", 0.3)
    assert held(node.after(5)) == {node.gpus[used].uuid: 1}


def test_top_and_the_audit_take_a_koordinator_pod_for_a_holder(node, cli, connect):
    node.run(node.a, made := node.put(asking(koordinator(core=50), allocated(1))), "main", 0.4)
    connect([made, node_object(node.name, KOORDINATOR_NODE)], node.start_reader())
    node.advance(10)
    (shown,) = cli("top", "node", "-o", "json").json()["gpuShareNodes"]
    assert [shown[key] for key in ("type", "totalGPUs", "allocatedGPUs")] == ["GPUShare", 2, 1]
    assert cli("audit", "--rule", "unallocated-use,stranded-memory").status == 0


UNREAD = {
    "acme.io/gpu-cores": asking({"acme.io/gpu-cores": "50"}),
    "acme.io/gpu-share": asking(annotations={"acme.io/gpu-share": "0.5"}),
    "gpu-fraction": asking(annotations={"gpu-fraction": "half"}),
    "gpu-memory": asking(annotations={"gpu-memory": "2000"}),
}


@pytest.mark.parametrize(("name", "made"), UNREAD.items(), ids=UNREAD)
def test_use_under_a_request_that_cannot_be_read_is_neither_accused_nor_free(node, name, made):
    node.run(node.a, node.put(made), "main", 0.4)
    metrics = node.after(10)
    assert metrics.one(INFO, allocator="unknown", resource=name, gpu_uuid=A) and not metrics.find(HELD)
    assert metrics.value("container_gpu_busy_seconds_total") == pytest.approx(4, abs=0.2)
    assert held(metrics, "gpu_unobserved_holding_ratio") == {A: 1, B: 0}


@pytest.mark.parametrize(("name", "expected"), [("acme.io/gpu-cores", 1), ("acme.io/gpu-share", 0)])
def test_until_it_opens_a_card_only_a_resource_puts_them_all_in_doubt(node, name, expected):
    node.put(UNREAD[name])
    assert held(node.after(5), "gpu_unobserved_holding_ratio") == {A: expected, B: expected}


@pytest.mark.parametrize(("driver", "allocator"), [("vgpu.acme.io", "unknown"), ("dra.net", "none")])
def test_another_drivers_claim_excuses_only_if_it_looks_like_a_gpu(node, driver, allocator):
    node.run(node.a, by_claim(node, "p", "device-0", driver, "fast"), "main", 0.4)
    assert node.after(5).one(INFO).labels["allocator"] == allocator


@pytest.mark.parametrize("has_cluster", [True, False])
def test_the_audit_says_whom_it_could_not_check(node, cli, connect, has_cluster):
    made = node.put(UNREAD["acme.io/gpu-share"])
    if not has_cluster:
        node.run(node.a, made, "main", 0.4, gib=9)
    connect([made] if has_cluster else None, node.start_reader())
    node.advance(10)
    shown = cli("audit", "--rule", "unallocated-use,stranded-memory", "-o", "json")
    assert (shown.status, shown.json()["findings"]) == (2, [])
    assert "not for team-a/p: it asks for acme.io/gpu-share" in shown.json()["unchecked"][0]["reason"]


def test_top_shows_no_0_for_a_request_that_cannot_be_read(node, cli, connect):
    node.run(node.a, made := node.put(UNREAD["acme.io/gpu-cores"]), "main", 0.4)
    known = stored(pod("known", nodeName="other"))
    connect([made, known, node_object(node.name, {"nvidia.com/gpu": "2"})], node.start_reader())
    node.advance(10)
    assert "Training Jobs: 1+/1+" in cli("top", "job").out
    _, job = cli("top", "job", "-o", "json").json()
    assert (job["requestGPUs"], job["allocatedGPUs"]) == (None, None)
    assert "0+/2 (0.0%+)" in cli("top", "node").out


def with_a_sidecar(node, made, *objects):
    made["metadata"]["labels"] = SIDECAR
    made = node.put(InProcess(*objects).admit(made))
    sidecar = node.start_sidecar(made)
    node.run(node.a, made, "main", 0.2)
    return made, lambda: (node.after(5), Scrape(render(sidecar)))


@pytest.mark.parametrize(
    ("limits", "expected"),
    [
        (koordinator(core=50), 0.5),
        (koordinator(core=10, memory="12Gi"), 0.25),
        ({MEMORY: "1200"}, 0.25),
        ({"acme.io/gpu-cores": "50"}, None),
    ],
)
def test_the_sidecar_agrees_with_the_reader(node, limits, expected):
    outside, inside = with_a_sidecar(node, asking(limits), node_object("v", VOLCANO_NODE))[1]()
    assert (outside.value(HELD), inside.value(f"sidecar_{HELD}")) == (expected, expected)
    assert outside.one(INFO).labels["allocator"] == inside.one(f"sidecar_{INFO}").labels["allocator"]


def test_all_agree_on_a_consumable_share(node, cli, connect):
    template, offered = claim("t", is_template=True), consumable_slice(node.name, SHARES)
    made = stored(pod("p", container(claims=["t"]), resourceClaims=claims_of(template)))
    made["status"]["resourceClaimStatuses"] = [{"name": "t", "resourceClaimName": "p-t"}]
    made, scrape = with_a_sidecar(node, made, template, offered)
    device = {"driver": "gpu.nvidia.com", "pool": "pool", "device": "gpu-1"}
    result = device | {"request": "gpu", "shareID": "s", "consumedCapacity": {"shares": "1", "memory": "0"}}
    node.claims["team-a", "p-t"] = claim("p-t") | {"status": {"allocation": {"devices": {"results": [result]}}}}
    node.slices.items = {"s": offered_devices(offered)}
    node.give(made, "main", claimed=[ClaimedDevice("p-t", *device.values())])
    outside, inside = scrape()
    assert outside.value(HELD, sharing="fraction") == inside.value(f"sidecar_{HELD}", sharing="fraction") == 0.25
    connect([made, template, offered, node_object(node.name, {})], node.start_reader())
    node.advance(5)
    assert {"share", "0.25"} <= set(cli("top", "node").out.replace("/", " ").split())


def test_a_holder_that_serves_others_by_mps_is_not_idle(node):
    node.give(host := node.put(stored(pod("host"))), "main", A)
    server = node.run(node.a, host, "main", 0, name="nvidia-cuda-mps-server")
    node.run(node.a, node.put(asking()), "main", 0.5).mps_server = server.pid
    metrics = node.after(20)
    assert metrics.value("container_gpu_busy_seconds_total", pod="host") == 0
    assert metrics.value("container_gpu_idle_duration_seconds", pod="host") == 0
    assert metrics.value("container_gpu_idle_seconds_total", pod="host") == pytest.approx(10, abs=0.5)


@pytest.mark.parametrize("has_partner", [True, False])
def test_a_sidecars_idle_claim_is_not_judged_if_a_pod_with_none_has_it_too(node, cli, connect, has_partner):
    named = claim("c")
    made, other = (stored(pod(name, container(claims=["c"]), resourceClaims=claims_of(named))) for name in "pq")
    made["metadata"]["labels"] = SIDECAR
    made = node.put(InProcess(named).admit(made))
    connect([named, made, *[node.put(other)] * has_partner], node.start_sidecar(made, [A]))
    node.advance(20)
    findings = cli("audit", "--rule", "idle-holder", "--idle-for", "10s", "-o", "json").json()["findings"]
    assert [each["pod"] for each in findings] == ["p"] * (not has_partner)
