"""The real reader on simulated cards: the ledger on its scrapes, and the histories on paper against them."""

import pytest

from gpuledger.reader.export.exposition import render
from gpuledger.simulator.machine import GIB
from gpuledger.simulator.store import SimulatedStore
from tests.testbed.histories import EPOCH, Hold, Life, Machine, World, hours
from tests.testbed.objects import cards
from tests.testbed.simulated import Node, capture

pytestmark = pytest.mark.slow


def played(node, minutes, changes):
    store, reader = SimulatedStore(), node.start_reader()
    for minute in range(minutes):
        changes.get(minute, lambda: None)()
        node.advance(60)
        store.scrape(render(reader), node.machine.wall(), job="gpuledger")
    return store


def test_the_histories_on_paper_have_the_readers_series_for_as_long(tmp_path):
    node, pods = Node(tmp_path, cards(1), interval=10, epoch=EPOCH), []
    real = played(node, 30, {6: lambda: pods.append(node.tenant("a", node.a, 0.1)), 15: lambda: node.delete(pods[0])})
    machine = Machine([Hold("a", (0.1001, 0.25), share=0.25, duty=0.4)], [Life((0, 1))])
    for name, labels, times, values in World([machine], stored=(0.01, 0.501), interval=60).series():
        ((key, (real_times, real_values)),) = real.series[name].items()
        assert labels.keys() - {"instance", "team", "user", "queue"} <= dict(key).keys(), name
        assert (times[0], times[-1]) == pytest.approx((real_times[0], real_times[-1]), abs=70), name
        assert "energy" in name or values[-1] == pytest.approx(real_values[-1], abs=10), name


def test_an_entry_has_the_hours_peak_memory_and_busy_time(tmp_path, read):
    node, pods = Node(tmp_path, cards(1), interval=10, epoch=EPOCH), []
    changes = {
        30: lambda: pods.append(node.tenant("a", node.a, 0.2, gib=3)),
        70: lambda: node.run(node.a, pods[0], "main", 0.3, 4),
        100: lambda: setattr(node.kubelet, "is_up", False),
    }
    entries = read(played(node, 120, changes), 0, 2)
    figures = [
        (each.held_seconds, each.busy_seconds, each.peak_memory_bytes / GIB, each.busy_p95, each.card_memory_bytes)
        for each in entries.rows()
        if each.kind == "container"
    ]
    expected = [(450, 360, 3, 0.2, node.a.memory), (900, 1620, 7, 0.5, node.a.memory)]
    assert figures == [pytest.approx(each, rel=0.01) for each in expected]
    assert hours(entries, "kind") == pytest.approx(
        {"container": 0.375, "unallocated": 1.375, "unobserved": 0.25}, abs=0.005
    )


def test_a_placeholders_hours_are_of_the_job_and_user_behind_it(tmp_path, read):
    node = Node(tmp_path, cards(1), interval=10, epoch=EPOCH)
    for made in capture("yunikorn/3-admission-controller.pods.json")["items"]:
        if made["metadata"]["labels"].get("applicationId") == "yunikorn-team-a-autogen":
            node.give(node.put(made), made["spec"]["containers"][0]["name"], node.free_id(node.a))
    entries = read(played(node, 12, {}), 0, 1)
    booked = {(each.job_name, each.user, each.role) for each in entries.rows() if each.kind == "container"}
    assert booked == {("autogang", "bob", ""), ("autogang", "bob", "placeholder"), ("bystander", "carol", "")}
