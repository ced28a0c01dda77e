"""Arena keeps the last of a card's series, so the real stores' order of results decides what it shows."""

import contextlib
import time

import pytest
import yaml

from gpuledger.reader.export.exposition import render
from tests.testbed import arena
from tests.testbed.api import serving
from tests.testbed.processes import Scrape, eventually
from tests.testbed.prometheus import ask, prometheus_on, victoria_metrics
from tests.testbed.simulated import CAPTURES, capture

CAPTURED = (CAPTURES / "arena/sliced.reader-metrics.txt").read_bytes()
# What a ServiceMonitor adds, and a label that sorts after all of ours.
TARGET = {"endpoint": "metrics", "service": "gpuledger-reader", "zone": "a"}


def answer(url, query, **more):
    return [(each["metric"], float(each["value"][1])) for each in ask(url, "query", query=query, **more)["result"]]


def assert_right(query, name, truth):
    arena.assert_shows(arena.node_view(query(arena.NODE_QUERY), name)["0"], truth.card)
    for pod, true in truth.pods.items():
        arena.assert_shows(arena.job_view(query(arena.job_query(*truth.pods)), pod)["0"], true)


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    return {name: arena.case(name, tmp_path_factory.mktemp("node")) for name in arena.CASES}


@pytest.fixture(scope="module")
def pages(cases):
    return {"gpu-node": CAPTURED} | {name: render(reader, with_arena=True) for name, (_, reader, _) in cases.items()}


@pytest.fixture(scope="module")
def prometheus(pages, tmp_path_factory):
    with contextlib.ExitStack() as stack:
        address = stack.enter_context(serving(lambda request: (200, pages[request.path[1:]]))).removeprefix("http://")
        targets = [
            {"targets": [address], "labels": TARGET | {"__metrics_path__": f"/{name}", "instance": name}}
            for name in pages
        ]
        job = {"job_name": "gpuledger", "scrape_interval": "1s", "honor_labels": True, "static_configs": targets}
        config = yaml.safe_dump({"scrape_configs": [job]})
        url = stack.enter_context(prometheus_on(tmp_path_factory.mktemp("prometheus"), config=config))
        eventually(lambda: len(answer(url, "nvidia_gpu_num_devices")) == len(pages))
        yield lambda query: answer(url, query)


def test_the_captured_series_give_the_captured_fault(prometheus):
    (node,) = capture("arena/sliced-top-node.arena.json")["gpuExclusiveNodes"]
    (real,) = (each for each in node["gpuMetrics"] if each["id"] == "0")
    shown = arena.node_view(prometheus(arena.NODE_QUERY), "gpu-node")["0"]
    assert shown == real | {"gpuDutyCycle": pytest.approx(15)}


@pytest.mark.parametrize("name", arena.CASES)
def test_both_views_are_right_on_prometheus(prometheus, cases, name):
    assert_right(prometheus, name, cases[name][2])


def test_both_views_are_right_on_victoria_metrics(cases, pages, tmp_path):
    then = int(time.time()) - 120
    series = [
        (labels.pop("__name__"), labels | TARGET | {"job": "gpuledger", "instance": name}, [then], [value])
        for name, page in pages.items()
        for labels, value in arena.series_of(Scrape(page))
    ]
    with victoria_metrics(tmp_path, series) as url:
        eventually(lambda: len(answer(url, arena.NODE_QUERY, time=then, nocache=1)) == len(series))
        for name, (_, _, truth) in cases.items():
            assert_right(lambda query: answer(url, query, time=then), name, truth)


def test_a_pod_that_joins_later_leaves_no_older_series_last(prometheus, cases, pages):
    name = "sharers-and-the-host"
    node, reader, truth = cases[name]
    node.tenant("late", node.a, 0.1, 4)
    node.advance(65)
    pages[name] = render(reader, with_arena=True)
    eventually(lambda: bool(prometheus(arena.job_query("late"))))
    assert_right(prometheus, name, arena.Truth((100, 15), truth.pods | {"late": (10, 4)}))
