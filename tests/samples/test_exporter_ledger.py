"""An hour of each real scrape of dcgm-exporter, on a real Prometheus, as entries. SAMPLES names their folder."""

import os
from pathlib import Path

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from gpuledger.cluster.http import Endpoint
from gpuledger.ledger.combined import read_combined
from gpuledger.ledger.request import Clusters
from gpuledger.sources.choice import SourceChoice
from gpuledger.sources.prometheus import Prometheus
from tests.testbed.histories import EPOCH, hours, period
from tests.testbed.prometheus import History

FREE, SHARED, UNOBSERVED = ("unallocated", ""), ("shared", ""), ("unobserved", "")
# By the file's number: held hours by kind and pod, and all busy hours.
EXPECTED = {
    "01": ({("container", "serve-a-6c5d7f9b8-q2w4z"): 2, FREE: 1}, 0),
    "02": ({("container", "serve-b-0-worker-m8n2p"): 1, FREE: 1}, 0),
    "03": ({("container", "serve-b-0-worker-m8n2p"): 1, FREE: 3}, 0),
    "04": ({("container", "serve-b-0-worker-r5t7v"): 1, FREE: 2}, 0),
    "05": ({("container", "model-c-predictor-7d8f9c6b5-x3z5w"): 1}, 0.02),
    "06": ({("container", "job1"): 2}, 0),
    "07": ({FREE: 2}, 0),
    "08": ({UNOBSERVED: 1 / 7, FREE: 6 / 7}, 0.995687 / 7),
    "09": ({("container", "infer-server-5b7c9d64-k2j4h"): 0.25, FREE: 0.75, UNOBSERVED: 1}, 0),
    "10": ({UNOBSERVED: 1}, 0.44),
    "11": ({SHARED: 1}, 0),
    "12": ({SHARED: 1}, 0),
    "13": ({SHARED: 1}, 0),
}
# These two show the labels of a shared card on a field that gpuledger does not read.
IN_PLACE_OF = {"11": "DCGM_FI_DEV_GPU_UTIL", "13": "DCGM_FI_DEV_GPU_UTIL"}


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    history, times = History(), EPOCH + np.arange(-3600, 7200, 30)
    for number in EXPECTED:
        (path,) = Path(os.environ["SAMPLES"], "dcgm").glob(f"{number}-*.prom")
        samples = [each for family in text_string_to_metric_families(path.read_text()) for each in family.samples]
        for position, (name, labels, value, *_) in enumerate(samples):
            own = times[position::2] if number == "11" else times  # its two lines are not simultaneous
            stored = {"job": "dcgm", "instance": f"{number}:9400", **labels, "cluster": number}
            if number in IN_PLACE_OF:
                name, value = IN_PLACE_OF[number], 0
            history.add(name.removesuffix("_total"), stored, own, [value] * len(own))
    with history.served(tmp_path_factory.mktemp("samples")) as url:
        yield Prometheus(Endpoint(url))


@pytest.mark.parametrize("number", EXPECTED)
def test_who_held_and_how_busy(store, number):
    entries = read_combined(store, period(0, 1), Clusters(only=number), choice=SourceChoice.DCGM)
    held, busy = EXPECTED[number]
    assert hours(entries, "kind", "pod") == pytest.approx(held)
    assert sum(hours(entries, "kind", figure="busy").values()) == pytest.approx(busy)


def test_an_idle_pod_with_nearly_all_of_its_cards_memory(store):
    entries = read_combined(store, period(0, 1), Clusters(only="01"), choice=SourceChoice.DCGM)
    found = entries.query(
        "SELECT DISTINCT idle_seconds, peak_memory_bytes, card_memory_bytes FROM entries WHERE pod != ''"
    )
    assert found == [(3600, 77581 << 20, 81559 << 20)]
