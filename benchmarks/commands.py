"""The CLI, beside kubectl and beside a bare import."""

import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks.measure import Result, create_all
from gpuledger.workloads.kinds import JOB_KINDS, POD
from tests.testbed.kube import install_crd, namespace
from tests.testbed.manifests import POD as POD_MANIFEST
from tests.testbed.objects import container, kubeflow_job, kubeflow_pod
from tests.testbed.processes import BIN

# A fresh interpreter starts the command, since a child's peak memory begins at its parent's size.
_LAUNCHER = (
    "import resource, subprocess, sys, time; started = time.perf_counter();"
    "subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True);"
    "print(time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)"
)


def in_turn(rounds: int, *commands: list[str | Path]) -> list[tuple[float, float]]:
    """Each command's median seconds and peak MiB."""
    runs = [
        [
            tuple(map(float, subprocess.check_output([sys.executable, "-c", _LAUNCHER, *each]).split()))
            for each in commands
        ]
        for _ in range(rounds)
    ]
    return [(median(run[0] for run in of_one), max(run[1] for run in of_one)) for of_one in zip(*runs, strict=True)]


def help_text(folder: Path) -> Iterator[Result]:
    (own, _), (bare, _) = in_turn(21, [BIN / "gpuledger", "--help"], [sys.executable, "-c", "import typer"])
    yield Result(
        "`gpuledger --help`, to `import typer`", f"{own * 1000:.0f} ms and {bare * 1000:.0f} ms", own / bare, "x", 2
    )


def explain_pods(folder: Path) -> Iterator[Result]:
    """The whole command, on pods that it counts and on pods that it refuses."""
    for what, pod, status in (("good", POD_MANIFEST, 0), ("bad", POD_MANIFEST.replace("gpu: 1", "gpu: 0.5"), 1)):
        commands: list[list[str | Path]] = []
        for count in (1500, 150):
            (file := folder / f"{count}.yaml").write_text("---\n".join([pod] * count))
            commands.append(["sh", "-c", f'"$0" explain -f "$1"; [ $? = {status} ]', BIN / "gpuledger", file])
        (many, _), (few, _) = in_turn(7, *commands)
        yield Result(f"`explain` of 1,500 {what} pods, to 150", f"{many:.2f} s and {few:.2f} s", many / few, "x", 10)


def top_job(folder: Path) -> Iterator[Result]:
    """1,250 jobs of 8 workers: every one of the 10,000 pods is a GPU pod, and none can be skipped."""
    install_crd(kind := JOB_KINDS["PyTorchJob"])
    places = [namespace(f"team-{number}") for number in range(10)]
    jobs = create_all(
        kind, [kubeflow_job("PyTorchJob", f"job-{n}", places[n % 10], Worker=(8, 1)) for n in range(1250)]
    )
    worker = container(gpus=1, limits={"cpu": "4", "memory": "32Gi"}, env={f"SETTING_{n}": "value" for n in range(8)})
    create_all(
        POD, [kubeflow_pod(each, "worker", n, worker, schedulerName="nobody") for each in jobs for n in range(8)]
    )
    time.sleep(10)
    ours, theirs = [BIN / "gpuledger", "top", "job", "-A"], ["kubectl", "get", "pods", "-A", "-o", "json"]
    (own, own_mib), (peer, peer_mib) = in_turn(3, ours, theirs)
    yield Result(
        "`top job -A` with 10,000 pods, to `kubectl get pods -A -o json`",
        f"{own:.2f} s and {peer:.2f} s",
        own / peer,
        "x",
        0.5,
    )
    yield Result("Its peak memory", f"kubectl: {peer_mib:,.0f} MiB", own_mib, " MiB", 300)
