"""The webhook: reviews a second, pod creations, and large caches."""

import base64
import contextlib
import json
import os
import re
import subprocess
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from statistics import mean
from urllib.parse import parse_qs, urlsplit

import jsonpatch

from benchmarks.measure import PEERS, Result, create_all, lab_client, peak_mib, resident_mib
from gpuledger.workloads.kinds import GPU_USAGE, NODE, POD
from gpuledger.workloads.objects import Json
from tests.testbed.api import kubeconfig, serving
from tests.testbed.kube import apply, create, kubectl, namespace, rendered
from tests.testbed.objects import GPU, container, job, node, owner_of, review, sharing_labels
from tests.testbed.objects import pod as pod_of
from tests.testbed.processes import ROOT, eventually, free_port, running
from tests.testbed.receipts import finished_run
from tests.testbed.simulated import capture
from tests.testbed.webhook import Served, issue, patch_of, served

# A shared machine's speed drifts within seconds, so the sides take many short turns.
ROUNDS = 20
CREATION_ROUNDS, BATCHES, BATCH = 5, 20, 50


def _review(owner_uid: str) -> Json:
    body = capture("admission/mutating/indexed-job-pod-1.json")
    body["request"]["object"]["metadata"]["ownerReferences"][0]["uid"] = owner_uid
    return body


def _annotations(webhook: Served, body: Json) -> Json:
    patch = patch_of(json.loads(webhook.post(body)[1])["response"])
    return jsonpatch.apply_patch(body["request"]["object"], patch)["metadata"]["annotations"]


def _wrk(webhook: Served, body: Json, connections: int) -> tuple[float, float]:
    """Reviews per second, and the median latency in microseconds. The server has one core and wrk the other."""
    script = webhook.folder / "review.lua"
    script.write_text(
        'wrk.method = "POST"\nwrk.headers["Content-Type"] = "application/json"\n'
        f"wrk.body = [==[{json.dumps(body, separators=(',', ':'))}]==]\n"
        'done = function(summary, latency) print("median " .. latency:percentile(50)) end\n'
    )
    server_core, load_core = sorted(os.sched_getaffinity(0))[:2]
    os.sched_setaffinity(webhook.process.pid, {server_core})
    command = ["taskset", "-c", str(load_core), "wrk", "-t1", f"-c{connections}", "-d1s", "-s", script]
    text = subprocess.check_output([*command, f"https://127.0.0.1:{webhook.port}/mutate"], text=True)
    os.sched_setaffinity(webhook.process.pid, os.sched_getaffinity(0))
    if "Non-2xx" in text or "Socket errors" in text:
        raise RuntimeError(text)
    rate, latency = (float(re.findall(rf"{label}\s+([\d.]+)", text)[0]) for label in ("Requests/sec:", "median"))
    return rate, latency


@contextlib.contextmanager
def _peer(ours: Served, body: Json, command: str | Path, *arguments: object, **variables: str) -> Iterator[Served]:
    port = free_port()
    filled = (str(each).format(port=port) for each in arguments)
    with running(command, *filled, PORT=str(port), CERT_DIR=str(ours.folder), **variables) as process:
        peer = replace(ours, process=process, port=port)
        eventually(lambda: peer.post(body)[0] == 200, 60)
        yield peer


def _register(webhooks: dict[str, Served]) -> None:
    """The chart's pod webhook once for each, chosen by the pod's `side` label."""
    (configuration,) = (each for each in rendered() if each["kind"] == "MutatingWebhookConfiguration")
    entries = []
    for side, webhook in webhooks.items():
        bundle = base64.b64encode((webhook.folder / "ca.crt").read_bytes()).decode()
        own = {
            "name": f"{side}.example.com",
            "clientConfig": {"url": f"https://127.0.0.1:{webhook.port}/mutate", "caBundle": bundle},
            "objectSelector": {"matchLabels": {"side": side}},
            "failurePolicy": "Fail",
        }
        entries.append(configuration["webhooks"][0] | own)
    apply(configuration | {"webhooks": entries})


def _time_creations(sides: list[str], pod: Json) -> list[float]:
    """The seconds that each side's 1,000 pods take."""
    time.sleep(5)  # the API server takes up the configuration, and the controllers finish with the last round's pods
    seconds, create_pod = dict.fromkeys(sides, 0.0), partial(lab_client().create, POD)
    with ThreadPoolExecutor(8) as pool:
        for side in sides * BATCHES:
            labelled = pod | {"metadata": pod["metadata"] | {"labels": {"side": side}}}
            started = time.perf_counter()
            made, *_ = pool.map(create_pod, [labelled] * BATCH)
            seconds[side] += time.perf_counter() - started
            if ("annotations" in made["metadata"]) == (side == "idle"):
                raise RuntimeError(f"the wrong webhook answered for {side}")
    kubectl("delete", "--raw", "/api/v1/namespaces/team-a/pods")
    return list(seconds.values())


def throughput(folder: Path) -> Iterator[Result]:
    namespace("team-a")
    create_all(NODE, [node("bench", {GPU: "8"}, **sharing_labels(4))])
    parent = job("train", pods=2)
    parent["spec"] |= {"managedBy": "example.com/nobody"}
    parent = create(parent)
    body = _review(parent["metadata"]["uid"])
    with contextlib.ExitStack() as stack:
        ours = stack.enter_context(served(issue(folder), "--sidecar-image=gpuledger"))
        written = _annotations(ours, body)
        peers = ROOT / "benchmarks/peers"
        null_run = ("python", peers / "null_webhook.py", folder, "{port}")
        null = stack.enter_context(_peer(ours, body, *null_run))
        kopf_run = (PEERS / "kopf", "run", "--standalone", "-A", "--quiet", peers / "kopf_webhook.py")
        with _peer(ours, body, *kopf_run, ANNOTATIONS=json.dumps(written)) as kopf:
            if _annotations(kopf, body) != written or written["gpuledger.io/gpu-share"] != "0.25":
                raise RuntimeError("the two webhooks do not write the same, whole annotations")
            rounds = [[_wrk(each, body, 16)[0] for each in (ours, null, kopf)] for _ in range(ROUNDS)]
        own, bare, of_kopf = map(mean, zip(*rounds, strict=True))
        yield Result(
            "Reviews per second, to the bare server", f"{own:,.0f} and {bare:,.0f}", own / bare, "x", 0.6, True
        )
        figures = f"{own:,.0f} and {of_kopf:,.0f}; the bare server is {bare / of_kopf:.1f}x"
        yield Result("Reviews per second, to Kopf", figures, own / of_kopf, "x", 4, True)

        pod = body["request"]["object"]
        pod["metadata"] = {"generateName": "train-", "namespace": "team-a", "ownerReferences": [owner_of(parent)]}
        pod["spec"] |= {"schedulerName": "nobody", "terminationGracePeriodSeconds": 0}
        patch = json.dumps([{"op": "add", "path": "/metadata/annotations", "value": written}])
        fixed = stack.enter_context(_peer(ours, body, *null_run, PATCH=patch))
        _register(sides := {"ours": ours, "idle": null, "patching": fixed})
        rounds = [_time_creations(list(sides), pod) for _ in range(CREATION_ROUNDS)]
        own, idle, patching = map(mean, zip(*rounds, strict=True))
        figures = f"{own:.2f} s and {patching:.2f} s; {idle:.2f} s with no patch"
        yield Result(
            "1,000 pod creations, to a webhook that only sends the same patch", figures, own / patching, "x", 1.05
        )
    kubectl("delete", "mutatingwebhookconfiguration", "gpuledger")


def _listed(kind: str, number: int) -> Json:
    if kind == "gpuusages":  # a tenth are of one name, and the others each of its own
        return finished_run(f"job-{number}" if number % 10 else "train", number, held=0.125)
    if kind == "jobs":
        made = job(f"job-{number}" if number else "train", labels={})
        made["metadata"] |= {"uid": f"{number:036}", "annotations": {"gpuledger.io/user": f"user-{number % 500}"}}
        return {"metadata": made["metadata"] | {"labels": {"kueue.x-k8s.io/queue-name": f"queue-{number % 50}"}}}
    labels = capture("device-plugin-time-slicing/gfd-labels.json") | {
        f"feature.node.kubernetes.io/cpu-{n}": "true" for n in range(60)
    }
    return node(f"node-{number}", {GPU: "32"}, **labels, **{"kubernetes.io/hostname": f"node-{number}"})


@contextlib.contextmanager
def _with_caches_of(
    folder: Path, *flags: str, expiry: threading.Barrier | None = None, **counts: int
) -> Iterator[Served]:
    """A stand-in serves the lists: the real controllers would work through 50,000 jobs on the same two cores.

    Whoever meets the watch of Jobs at `expiry` makes it expire, and so also learns that a list has ended.
    """
    over = threading.Event()

    def answer(request: BaseHTTPRequestHandler) -> tuple[int, Json]:
        url = urlsplit(request.path)
        query, kind = parse_qs(url.query), url.path.rpartition("/")[2]
        if "watch" in query and expiry and url.path == "/apis/batch/v1/jobs":
            with contextlib.suppress(threading.BrokenBarrierError):
                expiry.wait()
                return 410, {"message": "too old resource version"}
        if "watch" in query:
            over.wait()
        if kind not in counts or "volcano" in url.path:
            return 404, {}
        start = int(query.get("continue", ["0"])[0])
        end = min(start + 500, counts[kind])
        metadata = {"resourceVersion": "1", "continue": str(end) if end < counts[kind] else ""}
        return 200, {"metadata": metadata, "items": [_listed(kind, number) for number in range(start, end)]}

    with (
        serving(answer) as url,
        served(issue(folder), f"--kubeconfig={kubeconfig(folder / 'kubeconfig', url)}", *flags) as webhook,
    ):
        yield webhook
        over.set()


def large_caches(folder: Path) -> Iterator[Result]:
    body = _review(f"{0:036}")
    with (
        _with_caches_of(folder / "small", nodes=10, jobs=10) as small,
        _with_caches_of(folder / "large", nodes=5000, jobs=50_000) as large,
    ):
        if _annotations(large, body)["gpuledger.io/user"] != "user-0":
            raise RuntimeError("the caches were not used")
        many, few = map(
            mean, zip(*([_wrk(each, body, 1)[1] for each in (large, small)] for _ in range(ROUNDS)), strict=True)
        )
        yield Result(
            "A review with 5,000 nodes and 50,000 jobs, to one with 10",
            f"{many:.0f} µs and {few:.0f} µs",
            many / few,
            "x",
            1.2,
        )
        yield Result(
            "The webhook's peak memory there",
            f"{peak_mib(small.process.pid):.0f} MiB with 10",
            peak_mib(large.process.pid),
            " MiB",
            200,
        )


def listing_again(folder: Path) -> Iterator[Result]:
    with _with_caches_of(folder, expiry=(expiry := threading.Barrier(2)), nodes=10, jobs=150_000) as webhook:
        eventually(lambda: expiry.n_waiting == 1, 300)
        steady = resident_mib(webhook.process.pid)
        for _ in range(3):
            expiry.wait(300)
            eventually(lambda: expiry.n_waiting == 1, 300)
        peak = peak_mib(webhook.process.pid)
        expiry.abort()
        if _annotations(webhook, _review(f"{0:036}"))["gpuledger.io/user"] != "user-0":
            raise RuntimeError("the caches were not used")
    what = "The webhook's peak memory when it lists 150,000 Jobs again, to before"
    yield Result(what, f"{peak:.0f} MiB and {steady:.0f} MiB", peak / steady, "x", 1.2)


def _wide_pod(size: int) -> Json:
    terms = [
        {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [f"node-{n}"]}]}
        for n in range(size)
    ]
    affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}
    return review(pod_of("wide", *(container(f"c{n}", gpus=1) for n in range(size)), affinity=affinity))


def wide_pods(folder: Path) -> Iterator[Result]:
    with _with_caches_of(folder, nodes=10, jobs=10) as webhook:
        bodies = _wide_pod(300), _wide_pod(30)
        if [_annotations(webhook, each)["gpuledger.io/gpu-share"] for each in bodies] != ["75", "7.5"]:
            raise RuntimeError("the requests were not worked out from the nodes")
        rounds = [[_wrk(webhook, each, 1)[1] / 1000 for each in bodies] for _ in range(ROUNDS // 2)]
    wide, narrow = map(mean, zip(*rounds, strict=True))
    what = "A review of 300 containers with 300 affinity terms, to one of 30 and 30"
    yield Result(what, f"{wide:.1f} ms and {narrow:.1f} ms", wide / narrow, "x", 15)


def advice(folder: Path) -> Iterator[Result]:
    of_pod, of_job = _review(f"{0:036}"), review(job("train"), "user-0")
    with (
        _with_caches_of(folder / "off", nodes=10, jobs=10) as off,
        _with_caches_of(folder / "small", "--advice", nodes=10, jobs=10, gpuusages=200) as small,
        _with_caches_of(folder / "large", "--advice", nodes=10, jobs=10, gpuusages=50_000) as large,
    ):
        for each in small, large:
            synced = {"resource": str(GPU_USAGE), "state": "synced"}
            eventually(lambda each=each, synced=synced: bool(each.metrics().find("webhook_cache_state", **synced)), 120)
            if "9% busy" not in each.post(of_job)[1]:
                raise RuntimeError("no advice was given")
        sides = ((large, of_pod), (off, of_pod), (large, of_job), (small, of_job), (off, of_job))
        rounds = [[_wrk(*side, 1)[1] for side in sides] for _ in range(ROUNDS)]
        pod_on, pod_off, many, few, job_off = map(mean, zip(*rounds, strict=True))
        figures = f"{pod_on:.0f} µs and {pod_off:.0f} µs"
        yield Result("A pod's review with advice from 50,000 receipts, to without", figures, pod_on / pod_off, "x", 1.1)
        figures = f"{many:.0f} µs and {few:.0f} µs; {job_off:.0f} µs without advice"
        yield Result("A job's review with advice from 50,000 receipts, to 200", figures, many / few, "x", 1.2)
        base = peak_mib(off.process.pid)
        yield Result(
            "The memory of those receipts", f"beside {base:.0f} MiB", peak_mib(large.process.pid) - base, " MiB", 64
        )
