import json
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from gpuledger.cluster.client import Client
from gpuledger.cluster.config import connect
from gpuledger.workloads.kinds import Kind
from gpuledger.workloads.objects import Json
from tests.testbed.kube import lab
from tests.testbed.processes import ROOT

PEERS = ROOT / ".venv/peers/bin"


class Result(NamedTuple):
    what: str
    figures: str
    value: float
    unit: str
    target: float
    at_least: bool = False

    def __str__(self) -> str:
        holds = self.value >= self.target if self.at_least else self.value <= self.target
        target = f"{'at least' if self.at_least else 'at most'} {self.target:g}{self.unit}"
        cells = (self.what, self.figures, f"{self.value:.3g}{self.unit}", target, "yes" if holds else "**no**")
        return f"| {' | '.join(cells)} |"


def cpu_seconds(pid: int) -> float:
    """Linux's clock for another process's CPU time, threads that have ended included."""
    return time.clock_gettime((~pid << 3) | 2)


def resident_mib(pid: int, figure: str = "VmRSS") -> float:
    return int(Path(f"/proc/{pid}/status").read_text().split(f"{figure}:")[1].split()[0]) / 1024


def peak_mib(pid: int) -> float:
    return resident_mib(pid, "VmHWM")


def audited_requests() -> list[Json]:
    lines = (lab() / "log/kube-apiserver.log").read_text().splitlines(keepends=True)
    return [json.loads(line) for line in lines if line.startswith('{"kind":"Event"') and line.endswith("\n")]


def lab_client() -> Client:
    return Client(connect(str(lab() / "kubeconfig")))


def create_all(kind: Kind, objects: list[Json]) -> list[Json]:
    client = lab_client()
    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(lambda obj: client.create(kind, obj), objects))
