"""The controller with 10,000 running jobs, as the chart runs it, with no Prometheus."""

import time
from bisect import bisect_left
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.busy_cluster import REPLICAS, SLOTS, BusyCluster
from benchmarks.measure import Result, audited_requests, cpu_seconds, create_all, lab_client, peak_mib
from gpuledger.cli.flags import TargetFlags
from gpuledger.cluster.client import Client
from gpuledger.controller.book import Book
from gpuledger.controller.model import rfc3339
from gpuledger.controller.rounds import RoundPolicy, play_round
from gpuledger.controller.sight import Sight
from gpuledger.controller.usage import Usage
from gpuledger.sources.lasting_session import LastingSession
from gpuledger.workloads.kinds import GPU_USAGE, POD
from gpuledger.workloads.sidecar import PORT
from tests.testbed.in_pod import as_a_pod
from tests.testbed.kube import apply, rendered, stop_component
from tests.testbed.live_controller import controller, install_usages
from tests.testbed.processes import eventually

NODES, AGE = 313, 7200
INTERVAL, ROUNDS = 30, 8


def store_usages(cluster: BusyCluster) -> list[Usage]:
    """As an earlier replica would have left them. At the controller's own pace that takes ten minutes."""
    book, policy = Book(), RoundPolicy()
    readers = [f"{address}:{PORT}" for address in cluster.addresses]
    sight = Sight(LastingSession(TargetFlags(reader=readers)), policy, None)
    play_round(book, sight.see(with_the_past=False), policy)
    sight.rest()
    create_all(GPU_USAGE, [usage.as_json() for usage in book.usages()])
    return book.usages()


def _check(client: Client, cluster: BusyCluster, since: float) -> None:
    """Every GPUUsage against the truth, at the time that it states."""
    usages = list(map(Usage.of, client.list(GPU_USAGE)))
    assert len(usages) == len({usage.job.name for usage in usages}) == cluster.nodes * SLOTS
    for _, _, job, status in usages:
        hours, slot = ((status.observed_at or 0) - cluster.began) / 3600, job.name.rpartition("-")[2]
        is_idle = slot == "0"
        assert (status.held, status.unknown_hours) == (1 / REPLICAS, 0), status
        assert abs((status.held_hours or 0) / (hours / REPLICAS) - 1) < 0.01, status
        assert abs((status.busy_hours or 0) - hours * cluster.duties[slot]) < 0.005 * hours, status
        assert bool(status.idle_since) == is_idle, status
        assert [each.rule for each in status.findings] == ["idle-holder"] * is_idle, status
    assert sum((usage.status.observed_at or 0) > since for usage in usages) > min(len(usages) / 2, 1000)


def _most_writes() -> int:
    """In any one second, by the API server's audit log."""
    times = sorted(datetime.fromisoformat(each["requestReceivedTimestamp"]).timestamp() for each in audited_requests())
    assert times, "the API server keeps no audit log; run this through `make bench`"
    return max(bisect_left(times, each + 1) - index for index, each in enumerate(times))


def _after_round(running: Any, number: int, every: float = 2) -> float:
    def has_ended() -> bool:
        assert running.poll() is None, running.log()
        return bool(running.metrics().value("controller_rounds_total", outcome="done") >= number)

    eventually(has_ended, 300, every)
    return float(running.metrics().value("controller_round_duration_seconds"))


def _written_after(client: Client, running: Any, usage: Usage) -> tuple[float, int]:
    """Seconds from the end of the round that sees a pod fail until its GPUUsage has that; and how many others wait."""
    round_before = running.metrics().value("controller_rounds_total", outcome="done") + 1
    _after_round(running, round_before)
    pod = usage.namespace, f"{usage.job.name}-0-x7k2p"
    ended = {"name": "main", "state": {"terminated": {"exitCode": 1, "finishedAt": rfc3339(time.time())}}}
    client.patch(POD, *pod, {"status": {"phase": "Failed", "containerStatuses": [ended]}}, "status")
    phase = usage.status.phase
    _after_round(running, round_before + 1, 0.1)
    began, waiting = time.monotonic(), running.metrics().value("controller_unwritten_usages", urgency="figures")
    eventually(lambda: Usage.of(client.get(GPU_USAGE, *usage.key) or {}).status.phase != phase, 900, 0.05)
    return time.monotonic() - began, int(waiting)


def measured(folder: Path, cluster: BusyCluster, last: Usage) -> Iterator[Result]:
    client, since = lab_client(), time.time()
    with controller(f"--interval={INTERVAL}s", before=as_a_pod(folder, "gpuledger", "gpuledger-controller")) as running:
        first, cpu = _after_round(running, 1), cpu_seconds(running.pid)
        steady = [_after_round(running, number) for number in range(2, ROUNDS + 1)]
        cpu = (cpu_seconds(running.pid) - cpu) / len(steady)
        _check(client, cluster, since)
        delay, waiting = _written_after(client, running, last)
        mib = peak_mib(running.pid)
        assert running.metrics().value("controller_rounds_total", outcome="failed") == 0, running.log()
    figures = f"median {median(steady):.1f} s, and {cpu:.1f} s of CPU with the writes; the first takes {first:.0f} s"
    yield Result(f"The controller's slowest round with {cluster.nodes * SLOTS:,} jobs", figures, max(steady), " s", 10)
    yield Result("Its peak memory", "", mib, " MiB", 300)
    yield Result("Its most writes in any second", "", _most_writes(), "", 20)
    yield Result("From a round's end until a changed job is written", f"{waiting:,} others wait", delay, " s", 1)


def prepared(folder: Path) -> BusyCluster:
    install_usages()
    stop_component("kube-controller-manager")
    stop_component("kube-scheduler")
    (cluster := BusyCluster(folder, NODES, int(time.time()) - AGE)).create()
    chart = rendered("controller.enabled=true")
    apply(*(each for each in chart if "Role" in each["kind"] or each["kind"] == "ServiceAccount"))
    return cluster


def controller_rounds(folder: Path) -> Iterator[Result]:
    cluster = prepared(folder)
    with cluster.serving():
        yield from measured(folder, cluster, store_usages(cluster)[-1])
