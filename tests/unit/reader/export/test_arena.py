import random

import pynvml
import pytest

from gpuledger.reader.export.exposition import render
from gpuledger.simulator.machine import GIB
from tests.testbed import arena
from tests.testbed.processes import Scrape
from tests.testbed.simulated import CAPTURES, capture

CAPTURED = arena.by_labels(arena.series_of(Scrape((CAPTURES / "arena/sliced.reader-metrics.txt").read_text())))


def near(figures):
    """The series and Arena's output were captured some seconds apart."""
    return figures | {"gpuDutyCycle": pytest.approx(figures["gpuDutyCycle"], abs=0.2)}


def exported(reader):
    return arena.series_of(Scrape(render(reader, with_arena=True)))


def test_the_stand_in_shows_what_the_real_arena_showed_of_the_captured_series():
    (node,) = capture("arena/sliced-top-node.arena.json")["gpuExclusiveNodes"]
    shown = arena.node_view(CAPTURED, "gpu-node")
    assert shown == {each["id"]: near(each) for each in node["gpuMetrics"]}
    assert round(shown["0"]["gpuDutyCycle"]) == 15  # of a card at 90%
    for instance in (each for job in capture("arena/sliced-top-job.arena.json") for each in job["instances"]):
        real = {index: near(figures) for index, figures in instance["gpuMetrics"].items()}
        assert arena.job_view(CAPTURED, instance["name"]) == real


@pytest.mark.parametrize("name", arena.CASES)
def test_the_node_view_has_the_cards_figures_and_the_job_view_each_pods(name, tmp_path):
    _, reader, truth = arena.case(name, tmp_path)
    series = exported(reader)
    for answer in (series, arena.by_labels(series)):
        (card,) = arena.node_view(answer, name).values()
        arena.assert_shows(card, truth.card)
        assert set(card["podNames"]) == {f"team-a/{each}" for each in truth.pods}
        for pod, true in truth.pods.items():
            arena.assert_shows(arena.job_view(answer, pod)["0"], true)


def test_the_cards_series_stays_the_newest_while_pods_come_and_go(node):
    first_seen = {}

    def busy_after_a_minute():
        now = {tuple(labels.items()): (labels, value) for labels, value in arena.series_of(node.after(65))}
        first_seen.update(now)
        return round(arena.node_view([now[key] for key in first_seen if key in now], "gpu-node")["0"]["gpuDutyCycle"])

    node.tenant("one", node.a, 0.1)
    assert busy_after_a_minute() == 10
    node.tenant("two", node.a, 0.2)
    assert busy_after_a_minute() == 30
    third = node.tenant("three", node.a, 0.4)
    assert busy_after_a_minute() == 70
    node.delete(third)
    assert busy_after_a_minute() == 30


def test_the_cards_series_is_new_when_a_pods_figure_becomes_known(tmp_path):
    node, reader, _ = arena.case("shared", tmp_path)

    def marks():
        return {labels["with_pods"] for labels, _ in exported(reader) if "with_pods" in labels}

    before = marks()
    node.advance(5)
    assert marks() == before and len(before) == 1
    next(iter(reader.reader.ledger.containers.values())).charge.busy = None
    assert marks().isdisjoint(before)


@pytest.mark.parametrize("pods", [1, 2])
def test_a_card_keeps_its_figures_where_its_pods_are_not_known(node, pods):
    for number in range(pods):
        node.tenant(f"p{number}", node.a, 0.6 / pods, 4 / pods)
    for call in ("ProcessUtilization", "ComputeRunningProcesses_v3"):
        node.nvml.failing[f"nvmlDeviceGet{call}"] = pynvml.NVML_ERROR_UNKNOWN
    series = arena.series_of(node.after(60))
    arena.assert_shows(arena.node_view(arena.by_labels(series), "gpu-node")["0"], (60, 4))
    assert {labels["__name__"] for labels, _ in series if "pod_name" in labels} == {"nvidia_gpu_memory_total_bytes"}


def test_a_figure_that_is_not_known_has_no_series(node):
    node.a.memory = 0
    node.tenant("one", node.a, 0.1)
    node.tenant("two", node.a, 0.2)
    assert not node.after(10).find("nvidia_gpu_memory_used_bytes", uuid=node.a.uuid, pod_name="")
    node.a.is_lost = True
    assert not node.after(10).find("nvidia_gpu_duty_cycle", uuid=node.a.uuid)


def test_a_pod_that_is_all_of_its_cards_use_has_the_only_series(tmp_path):
    node, reader, _ = arena.case("one-pod", tmp_path)
    node.a.leaked_memory = GIB // 10
    node.advance(5)
    assert [labels["pod_name"] for labels, _ in exported(reader)] == ["alone"] * 3


def test_the_documented_relabelling_makes_any_order_right(tmp_path):
    _, reader, truth = arena.case("sharers-and-the-host", tmp_path)
    series = exported(reader)
    for labels, _ in series:
        if labels["__name__"] == "nvidia_gpu_duty_cycle" and (
            labels.get("pod_name") and labels["allocate_mode"] == "share"
        ):
            del labels["node_name"]
    for seed in range(10):
        random.Random(seed).shuffle(series)
        arena.assert_shows(arena.node_view(series, "sharers-and-the-host")["0"], truth.card)
        arena.assert_shows(arena.job_view(series, "one")["0"], truth.pods["one"])
