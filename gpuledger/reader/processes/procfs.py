"""Naming the driver's PIDs through /proc, and judging whether they can be named from here at all."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from gpuledger.reader.nvml.reading import Reading
from gpuledger.reader.processes import cgroups
from gpuledger.reader.processes.naming import Naming, Place
from gpuledger.reader.processes.survivors import Survivors
from gpuledger.schema import Problem

_INITIAL_PID_NAMESPACE = "pid:[4026531836]"  # a constant of the kernel
_MPS_SERVER = "nvidia-cuda-mps"  # as the kernel cuts its name
# What the open driver tells a caller outside the initial PID namespace, from each version on (docs/accuracy.md).
_LISTS_LOCAL_PIDS = (535, 113)
_REPORTS_MEMORY = (565, 0)
_SAMPLES_LOCAL_PIDS = (570, 0)
_REMEMBERED_ROUNDS = 2


@dataclass(slots=True)
class _Known:
    inode: tuple[int, int]
    started: str
    place: Place
    last_listed: int


def _version(text: str) -> tuple[int, int]:
    match = re.match(r"(\d+)\.(\d+)", text)
    return (int(match[1]), int(match[2])) if match else (0, 0)


class ProcessNamer:
    """`own_pod` is the sidecar's pod UID; the node reader has none."""

    def __init__(self, root: Path, own_pod: str | None = None) -> None:
        self._root, self._own_pod = str(root), own_pod
        self._known: dict[int, _Known] = {}
        self._survivors = Survivors(self._root)
        self._missing: set[int] = set()
        self._round = 0
        self._samples_have_joined = False
        try:
            self.in_host_namespace = os.readlink(f"{root}/self/ns/pid") == _INITIAL_PID_NAMESPACE
        except OSError:
            self.in_host_namespace = False
        self.is_confined = own_pod is None and not self.in_host_namespace and self._init_is_ours()

    def _text(self, pid: int | str, name: str) -> str:
        with open(f"{self._root}/{pid}/{name}", encoding="utf-8", errors="replace", newline="\n") as file:
            return file.read()

    def _init_is_ours(self) -> bool:
        """Without hostPID, process 1 has our pod's mounts. (With it in kind, it is the node's, yet not the host's.)"""
        try:
            return (
                re.search(r"/pods/[0-9a-f-]{32,36}/containers/\S+ /dev/termination-log ", self._text(1, "mountinfo"))
                is not None
            )
        except OSError:
            return False

    def _inode(self, pid: int) -> tuple[int, int]:
        """A new process gets new inodes in /proc. An old one can too, so only a match is conclusive."""
        found = os.stat(f"{self._root}/{pid}/stat")
        return found.st_ino, found.st_mtime_ns

    def _stat(self, pid: int) -> tuple[str, str]:
        """The process's name and start time."""
        head, _, tail = self._text(pid, "stat").rpartition(") ")
        fields = tail.split(" ", 20)
        if len(fields) < 20 or fields[0] in ("Z", "X"):  # a zombie has left its cgroup
            raise ProcessLookupError
        return head.partition("(")[2], fields[19]

    def _place(self, pid: int, name: str) -> Place:
        pod_uid, container_id = cgroups.pod_and_container_id(self._text(pid, "cgroup"))
        # From a private cgroup namespace, a container of the same pod shows no pod UID.
        pod_uid = pod_uid or self._own_pod or ""
        container = cgroups.container_name(self._text(pid, "mountinfo"), pod_uid) if pod_uid else ""
        return Place(pod_uid, container_id, container, name == _MPS_SERVER)

    def _look_up(self, pid: int, naming: Naming) -> bool:
        known = self._known.get(pid)
        try:
            inode = self._inode(pid)
            if known and known.inode == inode:
                known.last_listed = self._round
                return True
            self._survivors.follow(pid)  # first, so that if the PID passes on meanwhile, the next round looks again
            name, started = self._stat(pid)
            if known and known.started == started:
                place = known.place
            else:
                place = self._place(pid, name)
                if self._stat(pid)[1] != started:
                    return False
                if known and known.place != place:
                    naming.reused.add(pid)
        except OSError:
            return False
        self._known[pid] = _Known(inode, started, place, self._round)
        return True

    def name(self, reading: Reading) -> Naming:
        self._round += 1
        version = _version(reading.driver_version)
        if self.is_confined:
            return Naming(problem=Problem.NO_HOST_PID)
        if self._own_pod is not None and not self.in_host_namespace and version < _LISTS_LOCAL_PIDS:
            return Naming(problem=Problem.PIDS_UNJOINED)

        naming = Naming(lists_joined=True)
        listed = {process.pid for card in reading.cards for process in card.processes or () if process.pid}
        survivors = listed & self._survivors.among(self._known)
        for pid in survivors:
            self._known[pid].last_listed = self._round
        missing = {pid for pid in listed - survivors if not self._look_up(pid, naming)}
        for pid in missing:
            self._survivors.forget(pid)
        # Once is a process that ended just now. Twice is a driver that speaks of another PID namespace.
        foreign, self._missing = (missing & self._missing) - self._known.keys(), missing
        self._known = {
            pid: known for pid, known in self._known.items() if self._round - known.last_listed <= _REMEMBERED_ROUNDS
        }
        if foreign and not self.in_host_namespace:
            return Naming(problem=Problem.PIDS_UNJOINED)
        naming.places = {pid: known.place for pid, known in self._known.items()}

        sampled = {sample.pid for card in reading.cards for sample in card.samples or ()}
        self._samples_have_joined |= not sampled.isdisjoint(listed - missing)
        naming.samples_joined = self.in_host_namespace or version >= _SAMPLES_LOCAL_PIDS or self._samples_have_joined
        naming.zero_memory_is_real = self.in_host_namespace or version >= _REPORTS_MEMORY
        if sampled and not naming.samples_joined:
            naming.problem = Problem.PIDS_UNJOINED
        return naming
