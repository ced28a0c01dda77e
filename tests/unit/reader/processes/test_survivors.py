"""Real processes, followed through the kernel."""

import os
import subprocess

import pytest

from gpuledger.reader.nvml.reading import Card, Process, Reading
from gpuledger.reader.processes import survivors
from gpuledger.reader.processes.procfs import ProcessNamer
from gpuledger.reader.processes.survivors import Survivors
from gpuledger.simulator.proc import ProcTree
from tests.testbed.objects import A

FIRST, SECOND = "1" * 32, "2" * 32


@pytest.fixture
def sleepers():
    started = [subprocess.Popen(["sleep", "60"]) for _ in range(2)]
    yield started
    for each in started:
        each.kill()
        each.wait()


def following(processes, root="/proc"):
    found = Survivors(str(root))
    for each in processes:
        found.follow(each.pid)
    return found


def descriptors():
    return sum("pidfd" in os.path.realpath(entry) for entry in os.scandir("/proc/self/fd"))


def test_a_process_that_ends_or_is_no_longer_wanted_gives_its_descriptor_back(sleepers):
    before, followed, pids = descriptors(), following(sleepers * 2), {each.pid for each in sleepers}
    assert set(followed.among(pids)) == pids and descriptors() == before + 2
    sleepers[0].kill()
    sleepers[0].wait()
    assert set(followed.among(pids)) == {sleepers[1].pid}
    assert not followed.among(()) and descriptors() == before


def test_a_pid_of_another_namespace_is_not_taken_for_our_process_of_that_number(sleepers, tmp_path):
    ProcTree(tmp_path, is_host=True).add(sleepers[0].pid)
    assert not following(sleepers, tmp_path).among({sleepers[0].pid})


def test_descriptors_are_left_for_the_rest_of_the_reader(sleepers, monkeypatch):
    monkeypatch.setattr(survivors, "_MOST", 1)
    assert list(following(sleepers).among({each.pid for each in sleepers})) == [sleepers[0].pid]


@pytest.mark.parametrize("has_pidfds", [True, False])
def test_a_pid_that_passes_to_another_pod_is_looked_up_again(sleepers, tmp_path, monkeypatch, has_pidfds):
    if not has_pidfds:
        monkeypatch.delattr(os, "pidfd_open")
    proc, pid = ProcTree(tmp_path, is_host=True), sleepers[0].pid
    proc.add(pid, FIRST, "main")
    (stat := tmp_path / f"{pid}/stat").unlink()
    stat.symlink_to(f"/proc/{pid}/stat")
    namer, reading = ProcessNamer(tmp_path), Reading("580.1", 0, 0, [Card(A, processes=[Process(pid, 1)])])
    assert [namer.name(reading).places[pid].pod_uid for _ in range(5)] == [FIRST] * 5
    sleepers[0].kill()
    sleepers[0].wait()
    proc.remove(pid)
    proc.add(pid, SECOND, "main")
    naming = namer.name(reading)
    assert (naming.places[pid].pod_uid, naming.reused) == (SECOND, {pid})


def test_a_new_process_that_could_not_be_read_does_not_keep_the_name_of_the_last(sleepers, tmp_path):
    proc, pid = ProcTree(tmp_path, is_host=True), sleepers[0].pid
    proc.add(pid, FIRST, "main")
    namer, reading = ProcessNamer(tmp_path), Reading("580.1", 0, 0, [Card(A, processes=[Process(pid, 1)])])
    namer.name(reading)
    proc.add(pid, SECOND, "main")
    (stat := tmp_path / f"{pid}/stat").unlink()
    stat.symlink_to(f"/proc/{pid}/stat")
    (cgroup := tmp_path / f"{pid}/cgroup").rename(aside := tmp_path / "aside")
    namer.name(reading)
    aside.rename(cgroup)
    assert namer.name(reading).places[pid].pod_uid == SECOND
