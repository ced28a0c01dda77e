"""A /proc tree in a folder, with the files that the reader looks at."""

import hashlib
import itertools
import os
import shutil
from pathlib import Path


def container_id(pod_uid: str, container: str) -> str:
    return hashlib.sha256(f"{pod_uid}/{container}".encode()).hexdigest()


class ProcTree:
    def __init__(self, root: Path, is_host: bool) -> None:
        self.root = root
        self._start_times = itertools.count(1000)
        (root / "self/ns").mkdir(parents=True)
        (root / "self/ns/pid").symlink_to(f"pid:[{4026531836 if is_host else 4026532999}]")

    def add(self, pid: int, pod_uid: str = "", container: str = "", name: str = "python") -> None:
        """With no pod, a process of the host."""
        cgroup, mounts = "/system.slice/cron.service", "30 1 254:0 / / rw - ext4 /dev/vda rw\n"
        if pod_uid:
            pod_slice = f"kubepods-burstable-pod{pod_uid.replace('-', '_')}.slice"
            scope = f"cri-containerd-{container_id(pod_uid, container)}.scope"
            cgroup = f"/kubepods.slice/kubepods-burstable.slice/{pod_slice}/{scope}"
            source = f"/var/lib/kubelet/pods/{pod_uid}/containers/{container}/48456aff"
            mounts += f"435 417 254:0 {source} /dev/termination-log rw,relatime - ext4 /dev/vda rw\n"
        folder = self.root / str(pid)
        folder.mkdir(exist_ok=True)
        started = next(self._start_times)
        (folder / "stat").write_text(f"{pid} ({name[:15]}) S {'0 ' * 18}{started} 0 0\n")
        os.utime(folder / "stat", (started, started))  # the kernel gives each process's files a time of their own
        (folder / "cgroup").write_text(f"0::{cgroup}\n")
        (folder / "mountinfo").write_text(mounts)

    def remove(self, pid: int) -> None:
        shutil.rmtree(self.root / str(pid), ignore_errors=True)
