"""Real scrapes of kube-state-metrics, on a real Prometheus. SAMPLES names their folder."""

import os
import time
from pathlib import Path

from gpuledger.cluster.http import Endpoint
from gpuledger.sources.dcgm.kube_state import read_kube_state
from gpuledger.sources.period import Period
from gpuledger.sources.prometheus import Prometheus
from gpuledger.units import HOUR
from tests.testbed.prometheus import History

JOBS = {
    "bare-pending": ("Pod", "bare-pending", ""),
    "nightly-29700000-b2c4d": ("CronJob", "nightly", "node-e-1"),
    "web-6b8d7c9f54-j8k2l": ("Deployment", "web", "node-e-1"),
    "train-f5g7h": ("Job", "train", "node-e-1"),
    "notebook-0": ("StatefulSet", "notebook", "node-e-1"),
}


def test_jobs_requests_and_capacity_are_read_from_real_scrapes(tmp_path):
    end, history = int(time.time()) - HOUR, History()
    scrape = b"".join(each.read_bytes() for each in Path(os.environ["SAMPLES"], "dcgm").glob("*-ksm-*.prom"))
    for moment in range(end - 2 * HOUR, end, 60):
        history.scrape(scrape, moment, job="kube-state-metrics")
    with history.served(tmp_path) as url:
        holders = [("team-k", name) for name in JOBS]
        known = read_kube_state(Prometheus(Endpoint(url)), Period(end - HOUR, end), {}, "cluster", holders=holders)
    pods = [known.pod("", *each, end) for each in holders]
    assert {pod.name: (pod.identity.kind, pod.identity.job, pod.node) for pod in pods} == JOBS
    assert known.pod("", "team-m", "work1", end).requests == {"app": {"nvidia.com/gpu": 1}}
    assert known.advertised("", "node-f-1", end) == {"nvidia.com/gpu": 4}
    assert known.node_of("", [], "192.0.2.12", end) == "node-e-1"
