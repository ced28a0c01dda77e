"""Many new jobs at once, before the webhook's caches have them."""

import contextlib
import json
import threading
import time
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import jsonpatch

from benchmarks.measure import Result
from gpuledger.workloads.objects import Json
from tests.testbed.api import api_of, kubeconfig, serving
from tests.testbed.objects import obj, ours, owner_of, pod, review, stored
from tests.testbed.webhook import Served, issue, patch_of, served

JOBS, PODS_EACH, ROUNDS = 100, 2, 10
LATENCY = 0.05


def _job(name: str) -> Json:
    labels, annotations = {"kueue.x-k8s.io/queue-name": "q"}, {"gpuledger.io/user": "ana"}
    return stored(obj("batch/v1", "Job", name, labels=labels, annotations=annotations))


def _admit_together(webhook: Served, pods: list[Json]) -> list[Json]:
    """Every connection is open before the first review is sent, and all are sent before an answer is read."""
    with contextlib.ExitStack() as stack:
        connections = [stack.enter_context(contextlib.closing(webhook.connect())) for _ in pods]
        for connection in connections:
            connection.request("GET", "/")  # the server hangs up on one that stays silent
            connection.getresponse().read()
        for connection, made in zip(connections, pods, strict=True):
            connection.request("POST", "/mutate", json.dumps(review(made)), {"Content-Type": "application/json"})
        answers = [json.load(connection.getresponse())["response"] for connection in connections]
    return [jsonpatch.apply_patch(made, patch_of(answer)) for made, answer in zip(pods, answers, strict=True)]


def new_jobs(folder: Path) -> Iterator[Result]:
    """The stand-in's lists are empty and its watches silent, so every job takes a direct read."""
    over, jobs, empty = threading.Event(), {}, api_of([])

    def answer(request: BaseHTTPRequestHandler) -> tuple[int, object]:
        if "watch=" in request.path:
            over.wait()
        time.sleep(LATENCY)
        name = request.path.rpartition("/")[2]
        return (200, json.dumps(jobs[name]).encode()) if name in jobs else empty(request)

    with (
        serving(answer) as url,
        served(issue(folder), f"--kubeconfig={kubeconfig(folder / 'kubeconfig', url)}") as webhook,
    ):
        lost = 0
        for turn in range(ROUNDS):
            jobs |= (new := {name: _job(name) for name in (f"job-{turn}-{number}" for number in range(JOBS))})
            pods = [pod(owned_by=owner_of(job)) for job in new.values()] * PODS_EACH
            written = map(ours, _admit_together(webhook, pods))
            lost += sum((each.get("queue"), each.get("user")) != ("q", "ana") for each in written)
        seconds = webhook.metrics().value("webhook_review_duration_seconds_sum") / (ROUNDS * len(pods))
        over.set()
    what = f"Pods that lose their queue or user, of {JOBS} new jobs at once with an API server that takes 50 ms"
    yield Result(what, f"of {ROUNDS * len(pods):,}; a review takes {seconds * 1000:.0f} ms on average", lost, "", 0)
