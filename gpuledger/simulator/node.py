"""A whole simulated node: cards, processes, the kubelet's answers and the API's, around the real reader."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, TypeVar

from gpuledger.cluster.cache import State
from gpuledger.cluster.yunikorn import YuniKorn
from gpuledger.reader.export.exporter import Exporter
from gpuledger.reader.holdings.allocations import Allocation, ClaimedDevice, DeviceId
from gpuledger.reader.holdings.dra import Offered
from gpuledger.reader.holdings.kubelet import KubeletError
from gpuledger.reader.holdings.pods import Pod, node_pod
from gpuledger.reader.loop import Reader
from gpuledger.reader.node import NodeApi, NodeWorld
from gpuledger.reader.processes.procfs import ProcessNamer
from gpuledger.reader.sidecar import SidecarWorld
from gpuledger.simulator.in_process import SimulatedDriver
from gpuledger.simulator.machine import GIB, Duty, Gpu, Machine, MigInstance, Workload
from gpuledger.simulator.nvml import Caller, Nvml
from gpuledger.simulator.proc import ProcTree
from gpuledger.workloads.conventions import Conventions
from gpuledger.workloads.objects import Json, Meta, mappings, text
from gpuledger.workloads.sharing import WHOLE_GPU

T = TypeVar("T")


@dataclass
class Listed(Generic[T]):
    """In the place of a watch cache."""

    items: dict[str, T] = field(default_factory=dict)
    state: State = State.SYNCED

    def values(self) -> list[T]:
        return list(self.items.values())


@dataclass
class Kubelet:
    given: list[Allocation] = field(default_factory=list)
    offered: list[DeviceId] = field(default_factory=list)
    is_up: bool = True

    def allocations(self) -> list[Allocation]:
        if not self.is_up:
            raise KubeletError("unavailable")
        return list(self.given)

    def allocatable(self) -> tuple[DeviceId, ...]:
        return tuple(self.offered)


@dataclass
class _Process:
    pod_uid: str
    container: str
    name: str
    local_pid: int


def _downward_api(pod: Json, container: Json) -> dict[str, str]:
    """The container's environment, as the kubelet resolves it."""
    environment = {}
    for variable in mappings(container, "env"):
        path, _, key = text(variable, "valueFrom", "fieldRef", "fieldPath").removesuffix("']").partition("['")
        environment[variable["name"]] = variable.get("value") or text(pod, *path.split("."), *filter(None, [key]))
    return environment


class SimulatedNode:
    def __init__(self, folder: Path, machine: Machine, name: str = "gpu-node", interval: float = 5.0) -> None:
        self.name, self.machine, self.interval = name, machine, interval
        self.nvml, self.kubelet, self.conventions = Nvml(machine), Kubelet(), Conventions()
        self.pods, self.slices, self.labels = Listed[Pod](), Listed[list[Offered]](), Listed[dict[str, str]]({name: {}})
        self.capacity = Listed[dict[str, int]]()
        self.claims: dict[tuple[str, str], Json] = {}
        self.elsewhere: dict[tuple[str, str], Pod] = {}  # pods on no node, or on another, by namespace and name
        self.proc = ProcTree(folder / "proc", is_host=True)
        self.readers: list[Reader] = []
        self._folder = folder
        self._pids, self._local_pids = itertools.count(20000), itertools.count(7)
        self._processes: dict[int, _Process] = {}
        self._pod_procs: dict[str, ProcTree] = {}

    def advertise(self, replicas: int = 1, resource: str = WHOLE_GPU) -> None:
        """Offer every card or MIG instance with NVIDIA's device plugin's IDs."""
        suffixes = [f"::{number}" for number in range(replicas)] if replicas > 1 else [""]
        parts: list[Gpu | MigInstance] = []
        for gpu in self.machine.gpus:
            parts += [gpu] if gpu.instances is None else filter(None, gpu.instances)
        self.kubelet.offered = [DeviceId(resource, part.uuid + suffix) for part in parts for suffix in suffixes]
        self.capacity.items = {self.name: {resource: len(self.kubelet.offered)}}

    def turn_unhealthy(self, *ids: str) -> None:
        """The kubelet stops listing them. They stay in the node's capacity, and with whoever holds them."""
        self.kubelet.offered = [each for each in self.kubelet.offered if each.id not in ids]

    def put(self, pod: Json) -> Json:
        """Bind the pod to this node, or store a change to it."""
        pod["spec"]["nodeName"] = self.name
        self.pods.items[pod["metadata"]["uid"]] = node_pod(pod, self.conventions)
        return pod

    def give(
        self, pod: Json, container: str, *ids: str, resource: str = WHOLE_GPU, claimed: Sequence[ClaimedDevice] = ()
    ) -> None:
        meta, devices = Meta.of(pod), tuple(DeviceId(resource, each) for each in ids)
        self.kubelet.given.append(Allocation(meta.namespace, meta.name, container, devices, tuple(claimed)))

    def run(
        self,
        gpu: Gpu,
        pod: Json | None,
        container: str,
        duty: Duty,
        gib: float = 1.0,
        *,
        pid: int | None = None,
        name: str = "python",
    ) -> Workload:
        """Start a process on a card; with no pod, one of the host's."""
        pid, meta = pid or next(self._pids), Meta.of(pod or {})
        process = self._processes[pid] = _Process(meta.uid, container, name, next(self._local_pids))
        self.proc.add(pid, meta.uid, container, name)
        if meta.uid in self._pod_procs:
            self._pod_procs[meta.uid].add(process.local_pid, meta.uid, container, name)
        gpu.workloads.append(workload := Workload(pid, duty, int(gib * GIB), f"{meta.name}/{container}"))
        return workload

    def end(self, pid: int) -> None:
        for gpu in self.machine.gpus:
            gpu.workloads = [each for each in gpu.workloads if each.pid != pid]
        process = self._processes.pop(pid)
        self.proc.remove(pid)
        if process.pod_uid in self._pod_procs:
            self._pod_procs[process.pod_uid].remove(process.local_pid)

    def delete(self, pod: Json) -> None:
        meta = Meta.of(pod)
        for pid in [pid for pid, process in self._processes.items() if process.pod_uid == meta.uid]:
            self.end(pid)
        self.kubelet.given = [each for each in self.kubelet.given if each[:2] != (meta.namespace, meta.name)]
        del self.pods.items[meta.uid]

    def local_pids_of(self, pod_uid: str) -> Callable[[int], int | None]:
        return lambda pid: each.local_pid if (each := self._processes.get(pid)) and each.pod_uid == pod_uid else None

    def start_reader(self, caller: Caller | None = None, yunikorn: YuniKorn | None = None) -> Exporter:
        api = NodeApi(self.pods, self.slices, self.labels, lambda *key: self.claims.get(key), self.capacity)
        api = api._replace(read_pod=lambda *key: self.elsewhere.get(key))
        world = NodeWorld(self.name, api, self.kubelet, yunikorn, self.conventions, self.machine.monotonic)
        driver = SimulatedDriver(self.nvml, caller or Caller())
        self.readers.append(reader := Reader(driver, ProcessNamer(self.proc.root), world, driver.clock))
        reader.round()
        return Exporter(reader, {"node": self.name}, self.interval)

    def start_sidecar(self, pod: Json, cards: Iterable[str] | None = None) -> Exporter:
        """The pod's first init container must be the injected sidecar. Start it before the pod's processes."""
        world = SidecarWorld(self.name, _downward_api(pod, pod["spec"]["initContainers"][0]))
        proc = self._pod_procs[world.pod_uid] = ProcTree(self._folder / world.pod_uid, is_host=False)
        caller = Caller(None if cards is None else set(cards), self.local_pids_of(world.pod_uid))
        driver = SimulatedDriver(self.nvml, caller)
        self.readers.append(reader := Reader(driver, ProcessNamer(proc.root, world.pod_uid), world, driver.clock))
        reader.round()
        return Exporter(reader, world.labels, self.interval, is_sidecar=True)

    def advance(self, seconds: float) -> None:
        """Let simulated time pass, with a round of every reader at each interval."""
        for _ in range(round(seconds / self.interval)):
            self.machine.advance(self.interval)
            for reader in self.readers:
                reader.round()
