"""Our reading of the driver's lists of processes, held to pynvml's."""

import pynvml
import pytest

from gpuledger.reader.nvml.process_lists import running
from gpuledger.simulator.in_process import SimulatedDriver
from gpuledger.simulator.machine import GIB, Workload
from gpuledger.simulator.nvml import Caller


@pytest.fixture
def handle(node):
    with SimulatedDriver(node.nvml, Caller(open_count=1))._loaded():
        yield pynvml.nvmlDeviceGetHandleByIndex(0)


@pytest.mark.parametrize("count", [0, 1, 64, 65, 1000])
def test_a_list_of_any_length_is_what_pynvml_gives(node, handle, count):
    not_available = 2**64 - 1
    node.a.workloads += [Workload(2**31 + n, 0, 5 * GIB + n if n % 3 else not_available) for n in range(count)]
    theirs = [(each.pid, each.usedGpuMemory) for each in pynvml.nvmlDeviceGetComputeRunningProcesses_v3(handle)]
    assert running("Compute", handle) == theirs and len(theirs) == count


def test_a_list_that_never_fits_is_an_error_and_not_an_empty_card(node, handle):
    node.nvml.failing["nvmlDeviceGetComputeRunningProcesses_v3"] = pynvml.NVML_ERROR_INSUFFICIENT_SIZE
    with pytest.raises(pynvml.NVMLError_InsufficientSize):
        running("Compute", handle)


def test_a_library_without_the_function_says_so(handle, monkeypatch):
    monkeypatch.setattr(pynvml, "nvmlLib", object())
    with pytest.raises(pynvml.NVMLError_FunctionNotFound):
        running("Compute", handle)
