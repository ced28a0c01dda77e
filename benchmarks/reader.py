"""The readers' CPU and memory, beside nvitop-exporter on the same simulated driver."""

import contextlib
import gc
import json
import os
import subprocess
import time
import tracemalloc
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import grpc

from benchmarks.measure import PEERS, Result, cpu_seconds, create_all, peak_mib
from gpuledger.reader.holdings import podresources_pb2 as wire
from gpuledger.simulator.machine import GIB, Workload
from gpuledger.simulator.proc import ProcTree
from gpuledger.workloads.kinds import NODE, POD
from tests.testbed.driver import DriverServer
from tests.testbed.kube import kubectl, namespace
from tests.testbed.objects import GPU, cards, container, node, pod
from tests.testbed.plugins import serve
from tests.testbed.processes import Scrape, eventually, free_port, http_get, running
from tests.testbed.simulated import Node

SCRAPES, SCRAPE_SECONDS = 6, 15


class Exporter(NamedTuple):
    process: Any
    url: str


def _exporter(stack: contextlib.ExitStack, command: str | Path, *flags: str, **variables: str) -> Exporter:
    port = free_port()
    process = stack.enter_context(running(command, *(each.format(port=port) for each in flags), **variables))
    eventually(lambda: http_get(f"http://127.0.0.1:{port}/metrics")[0] == 200, 60)
    return Exporter(process, f"http://127.0.0.1:{port}/metrics")


def _sleeper(stack: contextlib.ExitStack, proc: ProcTree, pod_uid: str) -> int:
    """A real process, which nvitop needs. Only its cgroup and mounts are made up."""
    process = stack.enter_context(subprocess.Popen(["sleep", "900"]))
    stack.callback(process.kill)
    proc.add(process.pid, pod_uid, "main")
    stat = proc.root / f"{process.pid}/stat"
    stat.unlink()
    stat.symlink_to(f"/proc/{process.pid}/stat")
    return process.pid


def _node_reader(stack: contextlib.ExitStack, folder: Path, scale: int) -> tuple[Exporter, DriverServer]:
    """8 cards, and `scale` times 64 containers with 256 processes, among 46 pods with no GPU."""
    name, holders = f"node-{scale}", 64 * scale
    folder.mkdir()
    driver, proc = stack.enter_context(DriverServer(folder, cards(8))), ProcTree(folder / "proc", is_host=True)
    create_all(NODE, [node(name, {})])
    pods = [
        pod(f"{name}-{n}", container(gpus=n < holders and 1), namespace="readers", nodeName=name)
        for n in range(holders + 46)
    ]
    listed, ids = [], []
    for number, made in enumerate(create_all(POD, pods)):
        devices = []
        if number < holders:
            gpu = driver.machine.gpus[number % 8]
            ids.append(f"{gpu.uuid}::{number // 8}")
            devices = [wire.Devices(resource=GPU, ids=ids[-1:])]
            gpu.workloads += [
                Workload(_sleeper(stack, proc, made["metadata"]["uid"]), 0.025 / scale, GIB // scale) for _ in range(4)
            ]
        listed.append(
            wire.Pod(
                name=made["metadata"]["name"],
                namespace="readers",
                containers=[wire.Container(name="main", devices=devices)],
            )
        )
    replies = {
        "List": wire.ListResponse(pods=listed),
        "GetAllocatableResources": wire.AllocatableResponse(
            devices=[wire.Devices(resource=GPU, ids=[each]) for each in ids]
        ),
    }
    methods = {
        key: grpc.unary_unary_rpc_method_handler(lambda *_, reply=reply: reply.SerializeToString())
        for key, reply in replies.items()
    }
    stack.callback(serve(folder / "kubelet.sock", {"v1.PodResourcesLister": methods}).stop, 0)
    flags = (f"--node-name={name}", f"--kubelet-socket={folder}/kubelet.sock", f"--proc-root={proc.root}")
    reader = _exporter(stack, "gpuledger-reader", "--listen=127.0.0.1:{port}", *flags, **driver.environment)
    eventually(lambda: Scrape(http_get(reader.url)[1]).total("container_gpu_processes") == 4 * holders, 60, 2)
    return reader, driver


def _sidecar(stack: contextlib.ExitStack, folder: Path) -> Exporter:
    folder.mkdir()
    uid = "2ebe9314-c455-4572-bcbf-eabae0151f69"
    driver, proc = stack.enter_context(DriverServer(folder, cards(8))), ProcTree(folder / "proc", is_host=False)
    driver.machine.gpus[0].workloads += [Workload(_sleeper(stack, proc, uid), 0.2, GIB) for _ in range(4)]
    of_pod = {"GPULEDGER_POD_UID": uid, "GPULEDGER_POD_GPU_REQUESTS": json.dumps({"main": {"count": 1}})}
    flags = ("--mode=sidecar", "--listen=127.0.0.1:{port}", f"--proc-root={proc.root}")
    return _exporter(stack, "gpuledger-reader", *flags, **of_pod, **driver.environment)


def _timed_scrape(url: str) -> float:
    started = time.perf_counter()
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(urllib.request.Request(url, headers={"Accept-Encoding": "gzip"})) as response:
        response.read()
    return (time.perf_counter() - started) * 1000


@contextlib.contextmanager
def _on_one_core() -> Iterator[None]:
    """For the threads and processes that start inside.

    Waking the simulator on another core is charged to the caller, and where the kernel puts it differs between runs.
    """
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def cost(folder: Path) -> Iterator[Result]:
    namespace("readers")
    with _on_one_core(), contextlib.ExitStack() as stack:
        (ours, driver), (tenfold, _) = (_node_reader(stack, folder / str(scale), scale) for scale in (1, 10))
        flags = ("--bind-address=127.0.0.1", "--hostname=bench", "--port={port}", "--interval=5")
        peer = _exporter(stack, PEERS / "nvitop-exporter", *flags, **driver.environment)
        eventually(lambda: http_get(peer.url)[1].count("\nprocess_gpu_memory") >= 256, 60, 2)
        exporters = (ours, tenfold, peer, sidecar := _sidecar(stack, folder / "sidecar"))
        time.sleep(10)
        before, started, scrapes = [cpu_seconds(each.process.pid) for each in exporters], time.monotonic(), []
        for number in range(1, SCRAPES + 1):
            scrapes.append([_timed_scrape(each.url) for each in exporters])
            time.sleep(max(started + number * SCRAPE_SECONDS - time.monotonic(), 0))
        own, of_tenfold, of_peer, of_sidecar = (
            100 * (cpu_seconds(each.process.pid) - earlier) / (time.monotonic() - started)
            for each, earlier in zip(exporters, before, strict=True)
        )
        own_scrape, _, peers_scrape, _ = map(median, zip(*scrapes, strict=True))
        yield Result(
            "Node reader's CPU, to nvitop-exporter's",
            f"{own:.2f}% and {of_peer:.2f}% of a core",
            own / of_peer,
            "x",
            0.1,
        )
        yield Result("Node reader's CPU", "", own, "%", 1)
        yield Result(
            "Node reader's peak memory",
            f"nvitop-exporter: {peak_mib(peer.process.pid):.0f} MiB",
            peak_mib(ours.process.pid),
            " MiB",
            100,
        )
        yield Result("A scrape", f"nvitop-exporter: {peers_scrape:.0f} ms", own_scrape, " ms", 25)
        yield Result(
            "Node reader's CPU at ten times the containers and processes",
            f"{of_tenfold:.2f}% of a core",
            of_tenfold / own,
            "x",
            10,
        )
        yield Result("Sidecar's peak memory", "", peak_mib(sidecar.process.pid), " MiB", 35)
        yield Result("Sidecar's CPU, with 8 cards in sight", "", of_sidecar, "%", 0.3)
    kubectl("delete", "--raw", "/api/v1/namespaces/readers/pods")


def churn(folder: Path) -> Iterator[Result]:
    """On simulated time, and with the simulator in the same process."""
    simulated = Node(folder, cards(8), replicas=8)

    def after_pods(first: int, count: int) -> tuple[int, int]:
        for batch in range(first, first + count, 50):
            pods = [simulated.tenant(f"p{batch + n}", simulated.gpus[n % 8], 0.1) for n in range(50)]
            simulated.after(0) if not simulated.readers else simulated.advance(10)
            for each in pods:
                simulated.delete(each)
        series = len(simulated.after(360).samples)
        simulated.machine.truth.clear()
        gc.collect()
        return series, tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    (series_before, bytes_before), (series_after, bytes_after) = after_pods(0, 2000), after_pods(2000, 10_000)
    tracemalloc.stop()
    yield Result(
        "Series after 10,000 short pods, to before",
        f"{series_after} and {series_before}",
        series_after / series_before,
        "x",
        1,
    )
    kib = f"{bytes_after / 1024:,.0f} KiB and {bytes_before / 1024:,.0f} KiB"
    yield Result("Python's heap after them, to before", kib, bytes_after / bytes_before, "x", 1.05)
