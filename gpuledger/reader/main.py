"""The `gpuledger-reader` command."""

import argparse
import gc
import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from gpuledger.daemon import Flags, address, conventions_of, duration, listening_socket, start_logging
from gpuledger.durations import format_age
from gpuledger.errors import GpuledgerError
from gpuledger.reader.accounting.pod_totals import PodTotals
from gpuledger.reader.export.exporter import Exporter
from gpuledger.reader.export.server import serve
from gpuledger.reader.loop import RING_SECONDS, Reader
from gpuledger.reader.nvml.driver import Driver
from gpuledger.reader.nvml.watchdog import Watchdog
from gpuledger.reader.processes.procfs import ProcessNamer
from gpuledger.reader.sidecar import SidecarWorld
from gpuledger.schema import Problem
from gpuledger.workloads.sidecar import PORT

log = logging.getLogger(__name__)

_SHORTEST_INTERVAL = 0.2  # the driver takes about six samples a second
_DRIVER_PATIENCE = 4.0
_LAST_ROUND_PATIENCE = 0.5  # by which a hung driver can delay the end of a pod
_OBJECTS_OF_A_ROUND = 10_000  # they go at its end, so searching them for cycles is wasted
_ENDING_SIGNALS = {signal.SIGTERM, signal.SIGINT}


def parser() -> Flags:
    flags = Flags(prog="gpuledger-reader", description="Records each container's GPU use as Prometheus metrics.")
    flags.flag("--mode", "one for the node, or one inside a pod", "node", choices=("node", "sidecar"))
    flags.flag("--node-name", "this node's name in the cluster")
    flags.flag("--listen", "HOST:PORT for /metrics and /healthz", f":{PORT}", type=address)
    flags.flag("--interval", "time between readings, at most 10s", "5s", type=duration)
    flags.flag("--yunikorn-url", "YuniKorn's REST API, to confirm queues")
    flags.switch("--arena-metrics", "also export the metrics that `arena top` reads")
    flags.flag("--kubelet-socket", "the PodResources socket", "/var/lib/kubelet/pod-resources/kubelet.sock", type=Path)
    flags.flag("--proc-root", "where /proc is mounted", "/proc", type=Path)
    flags.convention_flags()
    flags.cluster_flags()
    flags.log_flags()
    return flags


def _node_reader(options: argparse.Namespace, driver: Watchdog) -> Exporter:
    # Imported here: the sidecar needs neither gRPC nor the Kubernetes client.
    from gpuledger.cluster.client import Client
    from gpuledger.cluster.config import connect
    from gpuledger.cluster.http import Endpoint
    from gpuledger.cluster.yunikorn import YuniKorn
    from gpuledger.reader.holdings.kubelet import KubeletSocket
    from gpuledger.reader.node import NodeWorld, watch_node

    if not options.node_name:
        raise GpuledgerError("--node-name is needed in node mode")
    yunikorn = YuniKorn(Endpoint(options.yunikorn_url)) if options.yunikorn_url else None
    conventions = conventions_of(options)
    api = watch_node(Client(connect(options.kubeconfig, options.context)), options.node_name, conventions)
    world = NodeWorld(options.node_name, api, KubeletSocket(options.kubelet_socket), yunikorn, conventions)
    reader = Reader(driver, ProcessNamer(options.proc_root), world)
    return Exporter(reader, {"node": options.node_name}, options.interval)


def _sidecar_reader(options: argparse.Namespace, driver: Watchdog) -> Exporter:
    world = SidecarWorld(options.node_name or "", os.environ)
    reader = Reader(driver, ProcessNamer(options.proc_root, world.pod_uid), world)
    return Exporter(reader, world.labels, options.interval, is_sidecar=True)


def _rounds(options: argparse.Namespace, metrics: Exporter) -> Iterator[float]:
    """Yields after each round how long to wait for the next.

    A sidecar that exits makes its pod NotReady, so nothing here ends it: not a fault, and not a taken port.
    """
    is_serving, complaint = False, ""
    pause = min(options.interval, 1.0)  # the first reading only sets the cursor, so the second follows soon
    due = time.monotonic()
    while True:
        if not is_serving:
            try:
                serve(listening_socket(options.listen), metrics, options.arena_metrics)
                is_serving = True
                log.info("listening on %s", options.listen)
            except GpuledgerError as error:
                if not metrics.is_sidecar:
                    raise
                if complaint != str(error):
                    log.warning("%s; trying again at each reading", error)
                complaint = str(error)
        try:
            metrics.reader.round()
        except Exception:
            if Problem.INTERNAL not in metrics.reader.problems:
                log.exception("a round failed")
            metrics.reader.report({Problem.INTERNAL: ""})
        due = max(due + pause, time.monotonic() + pause / 2)
        yield max(due - time.monotonic(), 0)
        pause = options.interval


def _run_on_the_node(options: argparse.Namespace, driver: Watchdog) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        metrics = _node_reader(options, driver)
        gc.freeze()
        gc.set_threshold(_OBJECTS_OF_A_ROUND)
        for wait in _rounds(options, metrics):
            time.sleep(wait)
    except KeyboardInterrupt:
        driver.close()


def _run_in_the_pod(options: argparse.Namespace, driver: Watchdog) -> None:
    """The rounds have a thread of their own, so that the end neither breaks into one nor waits for one that hangs."""
    signal.pthread_sigmask(signal.SIG_BLOCK, _ENDING_SIGNALS)
    metrics, totals, ending = _sidecar_reader(options, driver), PodTotals(), threading.Event()
    reader = metrics.reader

    def count() -> None:
        is_last = False
        for wait in _rounds(options, metrics):
            with reader.lock:
                totals.note(reader.ledger)
            if is_last:
                break
            is_last = ending.wait(wait)
        driver.close()

    gc.freeze()
    (counting := threading.Thread(target=count, name="rounds", daemon=True)).start()
    signal.sigwait(_ENDING_SIGNALS)
    end = reader.clock.monotonic()
    ending.set()
    counting.join(_LAST_ROUND_PATIENCE)
    with reader.lock:
        figures = totals.describe(unread=max(end - reader.last_round[1], 0) if reader.last_round else 0)
    pod = "{namespace}/{pod}".format_map(metrics.identity)
    log.info("totals of %s, in the %s that this sidecar ran: %s", pod, format_age(end - reader.started), figures)


def main(arguments: Sequence[str] | None = None) -> None:
    flags = parser()
    options = flags.parse_args(arguments)
    if not _SHORTEST_INTERVAL <= options.interval <= RING_SECONDS:
        flags.error(
            f"--interval must be from {_SHORTEST_INTERVAL:g}s to {RING_SECONDS:g}s: the driver keeps no older samples"
        )
    start_logging(options.log_level)
    run = _run_in_the_pod if options.mode == "sidecar" else _run_on_the_node
    try:
        run(options, Watchdog(Driver(), _DRIVER_PATIENCE))
    except GpuledgerError as error:
        sys.exit(f"gpuledger-reader: {error}")
    os._exit(0)  # a thread may be stuck in the driver, and a normal exit would wait for it
