"""The real sidecar on simulated cards: the ledger on its scrapes, and the series on paper against them."""

import pytest

from gpuledger.ledger.sidecars.read import read_sidecar_entries
from gpuledger.reader.export.exposition import render
from gpuledger.simulator.machine import GIB
from gpuledger.simulator.store import SimulatedStore
from tests.testbed.histories import EPOCH, Hold, Machine, World, period
from tests.testbed.objects import GPU, A, container, pod, sharing_labels, stored
from tests.testbed.objects import node as node_object
from tests.testbed.sidecars import Sidecars
from tests.testbed.simulated import Node
from tests.testbed.webhook import InProcess

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def scraped(tmp_path_factory):
    """A pod holds a quarter of a card from 0:45 to 1:15, and opens it at 0:51."""
    node = Node(tmp_path_factory.mktemp("node"), interval=10, epoch=EPOCH + 45 * 60)
    webhook, store = InProcess(node_object("n", {GPU: "8"}, **sharing_labels(4))), SimulatedStore()
    made = node.put(stored(webhook.admit(pod("a-0", container(gpus=1), labels={"gpuledger.io/sidecar": "true"}))))
    sidecar = node.start_sidecar(made)
    for minute in range(45, 75):
        if minute == 51:
            node.run(node.a, made, "main", 0.1, gib=3)
        node.advance(60)
        store.scrape(render(sidecar), node.machine.wall(), job="sidecars", namespace="team-a", pod="a-0")
    return store


def test_the_entries_have_what_the_pod_held_and_used(scraped):
    rows = [each for each in read_sidecar_entries(scraped, period(0, 2)).rows() if each.kind == "container"]
    assert {(each.gpu_uuid, each.model, each.container) for each in rows} == {(A, "NVIDIA L40S", "main")}
    figures = [
        (each.held_seconds, each.busy_seconds, each.idle_seconds, each.peak_memory_bytes / GIB, each.busy_p95)
        for each in rows
    ]
    assert figures == [pytest.approx(each, rel=0.03) for each in [(225, 54, 171, 3, 0.1), (225, 90, 135, 3, 0.1)]]


def test_the_series_on_paper_are_the_sidecars_for_as_long(scraped):
    world = World([Machine([Hold("a", (0.75, 1.26), share=0.25, duty=0.4)])], stored=(0.76, 2), interval=60)
    for name, labels, times, values in Sidecars(world, opens_after=0.1).series():
        (key,) = (each for each in scraped.series[name] if ("gpu_uuid" in dict(each)) == ("gpu_uuid" in labels))
        real_times, real_values = scraped.series[name][key]
        assert labels.keys() - {"instance", "team", "user", "queue"} <= dict(key).keys(), name
        assert (times[0], times[-1]) == pytest.approx((real_times[0], real_times[-1]), abs=70), name
        assert "seconds" not in name or values[-1] == pytest.approx(real_values[-1], abs=10), name
