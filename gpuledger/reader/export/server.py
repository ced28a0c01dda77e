"""The reader's port: /metrics and /healthz. Neither ever calls the driver."""

import socket
from http.server import ThreadingHTTPServer

from gpuledger.reader.export.exporter import Exporter
from gpuledger.reader.export.exposition import render
from gpuledger.reader.loop import describe
from gpuledger.schema import DRIVER_PROBLEMS
from gpuledger.status_port import serve_pages


def health(metrics: Exporter) -> tuple[int, str]:
    """503 only for what a restart can cure. The text has every problem."""
    problems = metrics.reader.problems
    lines = [describe(problem, detail) for problem, detail in problems.items()]
    if is_stale := metrics.is_stale():
        lines.append("stalled: no round has finished for too long; restart the reader")
    if is_stale or not DRIVER_PROBLEMS.isdisjoint(problems):
        return 503, "\n".join(["failing", *lines, ""])
    if metrics.reader.last_round is None:
        return 503, "starting\n"
    return 200, "\n".join(["degraded" if lines else "ok", *lines, ""])


def serve(listener: socket.socket, metrics: Exporter, with_arena: bool = False) -> ThreadingHTTPServer:
    def probe() -> tuple[int, bytes]:
        status, text = health(metrics)
        return status, text.encode()

    return serve_pages(listener, {"/metrics": lambda: (200, render(metrics, with_arena)), "/healthz": probe})
