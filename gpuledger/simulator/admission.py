"""The API server's part in the demo: it sends pods to the real webhook process, over TLS, and applies the patches."""

import base64
import contextlib
import http.client
import json
import os
import socket
import ssl
import subprocess
import sys
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path

import jsonpatch

from gpuledger.errors import GpuledgerError
from gpuledger.workloads.objects import Json

_HOST = "127.0.0.1"
_START_SECONDS = 15

Admit = Callable[[Json, str], tuple[Json, list[str]]]


def _environment() -> dict[str, str]:
    """Nothing may lead the demo's webhook to a real cluster."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith(("GPULEDGER_", "KUBERNETES_"))}
    return kept | {"KUBECONFIG": os.devnull}


def _review(port: int, context: ssl.SSLContext, pod: Json, username: str) -> Json:
    request = {
        "uid": str(uuid.uuid4()),
        "kind": {"group": "", "version": "v1", "kind": "Pod"},
        "namespace": pod["metadata"]["namespace"],
        "operation": "CREATE",
        "userInfo": {"username": username},
        "object": pod,
    }
    body = json.dumps({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request})
    with contextlib.closing(http.client.HTTPSConnection(_HOST, port, context=context, timeout=10)) as connection:
        connection.request("POST", "/mutate", body, {"Content-Type": "application/json"})
        response: Json = json.load(connection.getresponse())["response"]
        return response


@contextlib.contextmanager
def running_webhook(folder: Path) -> Iterator[Admit]:
    """Yields a function from a pod and its creator to the stored pod and the admission warnings."""
    python, environment = [sys.executable, "-P", "-m"], _environment()
    issue = [*python, "certs", "issue", "--dir", str(folder), "--name", _HOST]
    subprocess.run(issue, env=environment, check=True, stdout=subprocess.DEVNULL)
    context = ssl.create_default_context(cafile=folder / "ca.crt")
    with socket.create_server((_HOST, 0)) as free:
        port = free.getsockname()[1]
    flags = [f"--cert-dir={folder}", f"--listen={_HOST}:{port}", f"--metrics-listen={_HOST}:0", "--log-level=error"]
    process = subprocess.Popen([*python, "webhook", *flags, "--sidecar-image=gpuledger:demo"], env=environment)
    deadline = time.monotonic() + _START_SECONDS

    def admit(pod: Json, username: str) -> tuple[Json, list[str]]:
        while True:
            try:
                response = _review(port, context, pod, username)
                break
            except ConnectionRefusedError:
                if process.poll() is not None or time.monotonic() > deadline:
                    raise GpuledgerError("the demo's webhook did not start") from None
                time.sleep(0.05)
        patched = jsonpatch.apply_patch(pod, json.loads(base64.b64decode(response.get("patch", "")) or "[]"))
        patched["metadata"]["uid"] = str(uuid.uuid4())
        return patched, response.get("warnings", [])

    try:
        yield admit
    finally:
        process.terminate()
        process.wait()
