"""The sidecar that the webhook injects, under each generation of driver."""

import pytest

from gpuledger.reader.accounting.pod_totals import PodTotals
from gpuledger.reader.export.exposition import render
from gpuledger.simulator.machine import GIB
from tests.testbed.objects import GPU, A, cards, claim, claims_of, container, pod, sharing_labels, stored
from tests.testbed.objects import node as node_object
from tests.testbed.processes import Scrape
from tests.testbed.simulated import Node
from tests.testbed.webhook import InProcess

NOW, MEMORY = "sidecar_container_gpu_utilization_ratio", "sidecar_container_gpu_memory_used_bytes"
TEMPLATE = claim("t", is_template=True)


def injected(node, *containers, replicas=4, visible=None, **spec):
    webhook = InProcess(node_object("n", {GPU: "8"}, **sharing_labels(replicas)), TEMPLATE)
    made = node.put(stored(webhook.admit(pod("p", *containers, labels={"gpuledger.io/sidecar": "true"}, **spec))))
    sidecar = node.start_sidecar(made, visible)

    def after(seconds):
        node.advance(seconds)
        return Scrape(render(sidecar))

    return made, after


def test_it_reports_its_own_containers_as_the_node_reader_does(node):
    made, after = injected(node, container("a", 1), container("b", 1), container("unopened", 1))
    for name, duty in (("a", 0.5), ("b", 0.3)):
        node.give(made, name, node.free_id(node.a))
        node.run(node.a, made, name, duty, gib=3)
    node.tenant("neighbour", node.a, 0.1)
    outside, inside = node.after(60), after(0)
    for name in ("busy_seconds_total", "memory_used_bytes", "held_ratio"):
        for own in ("a", "b"):
            theirs, ours = (
                outside.one(f"container_gpu_{name}", container=own),
                inside.one(f"sidecar_container_gpu_{name}", container=own, gpu_uuid=A),
            )
            assert (ours.labels, ours.value) == (theirs.labels, theirs.value)
    assert inside.value(NOW, container="unopened", gpu_uuid="") == 0
    assert [each.labels["gpu_uuid"] for each in inside.find("sidecar_gpu_utilization_ratio")] == [A]
    assert all(each.name.startswith("gpuledger_sidecar_") for each in inside.samples)
    assert "neighbour" not in inside.text


def test_cards_that_a_container_has_not_opened_are_held_and_idle_beside_the_one_that_it_has(tmp_path):
    node = Node(tmp_path, cards(4))
    made, after = injected(node, container(gpus=3), replicas=1)
    node.run(node.a, made, "main", 0.5)
    idle = after(60).find("sidecar_container_gpu_idle_seconds_total")
    assert {each.labels["gpu_uuid"]: each.value for each in idle} == pytest.approx({A: 30, "": 120}, abs=3)


@pytest.mark.parametrize(
    ("driver", "busy", "memory"),
    [("535.104.12", None, None), ("550.163.01", None, None), ("565.77", None, 3 * GIB), ("570.86.15", 0.5, 3 * GIB)],
)
def test_on_a_shared_card_it_reports_only_what_this_driver_lets_it_know(tmp_path, driver, busy, memory):
    node = Node(tmp_path, driver=driver)
    made, after = injected(node, container(gpus=1))
    node.run(node.a, made, "main", 0.5, gib=3)
    metrics = after(15)
    assert (metrics.value(NOW), metrics.value(MEMORY)) == (pytest.approx(busy), memory)
    assert metrics.problems == (set() if busy else {"pids-unjoined"})
    assert metrics.value("sidecar_gpu_utilization_ratio", gpu_uuid=A) == pytest.approx(0.5)


@pytest.mark.parametrize(("driver", "by_claim"), [("550.163.01", False), ("535.104.12", True)])
def test_the_only_user_of_an_exclusive_card_gets_the_cards_figure_as_an_estimate(tmp_path, driver, by_claim):
    node = Node(tmp_path, driver=driver)
    if by_claim:
        made, after = injected(node, container(claims=["t"]), visible=[A], resourceClaims=claims_of(TEMPLATE))
    else:
        made, after = injected(node, container(gpus=1), replicas=1)
    node.run(node.a, made, "main", 0.5)
    metrics = after(15)
    assert metrics.value(NOW) == pytest.approx(0.5)
    assert metrics.one("sidecar_container_gpu_info").labels["busy_basis"] == "estimated"


def test_a_neighbours_host_pid_that_equals_a_local_one_is_not_charged(node):
    made, after = injected(node, container(gpus=1))
    node.run(node.a, made, "main", 0)
    bystander = node.run(node.b, made, "main", 0)
    node.b.workloads.clear()
    node.run(
        node.a,
        node.put(stored(pod("neighbour"))),
        "main",
        0.9,
        pid=node.local_pids_of(made["metadata"]["uid"])(bystander.pid),
    )
    assert after(15).value(NOW) == 0


def totals_after(node, *stretches):
    """Each stretch is its seconds, and what happens at its end."""
    totals = PodTotals()
    for seconds, then in stretches:
        for _ in range(round(seconds / node.interval)):
            node.advance(node.interval)
            totals.note(node.readers[-1].ledger)
        then()
    return totals


def test_the_totals_keep_an_init_container_that_the_metrics_have_forgotten(tmp_path):
    node = Node(tmp_path, interval=10)
    made, after = injected(node, container(gpus=1), initContainers=[container("warm", 2)])
    warming = node.run(node.a, made, "warm", 0.5, gib=6)

    def begin():
        node.end(warming.pid)
        node.run(node.a, made, "main", 0.2, gib=3)

    totals = totals_after(node, (360, begin), (360, lambda: None))
    assert not after(0).find("sidecar_container_gpu_busy_seconds_total", container="warm")
    # The init container adds a quarter of the card to the pod's quarter.
    hours, share, energy, memory = totals.describe(unread=720).split("; ")
    assert hours == "GPU-hours held 0.1250, busy 0.0700, idle 0.0300, unknown 0.0500"
    assert (share, memory) == ("busy share 93%", "peak memory 6.0 GiB")
    assert float(energy.split()[1]) * 3.6e6 > after(0).total("sidecar_container_gpu_energy_joules_total") > 0


def test_a_total_that_the_driver_hides_is_not_zero(tmp_path):
    node = Node(tmp_path, driver="535.104.12", interval=10)
    made, _ = injected(node, container(gpus=1))
    node.run(node.a, made, "main", 0.5)
    assert totals_after(node, (360, lambda: None)).describe() == (
        "GPU-hours held 0.0250, busy not known, idle not known, unknown 0.0250; busy share not known; "
        "energy not known; peak memory not known"
    )
