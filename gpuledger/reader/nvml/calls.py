"""Single NVML calls, with pynvml's traps evened out."""

import struct
from collections.abc import Callable
from typing import Any

import pynvml

from gpuledger.reader.nvml.process_lists import running
from gpuledger.reader.nvml.reading import FORBIDDEN, UNSUPPORTED, Engines, Process, ProcessSample

_REASONS = {
    pynvml.NVML_ERROR_NOT_SUPPORTED: UNSUPPORTED,
    pynvml.NVML_ERROR_FUNCTION_NOT_FOUND: UNSUPPORTED,
    pynvml.NVML_ERROR_ARGUMENT_VERSION_MISMATCH: UNSUPPORTED,
    pynvml.NVML_ERROR_NO_PERMISSION: FORBIDDEN,
}
_SIZING_ATTEMPTS = 3
# pynvml's structs run Python code for each field that is read, so the many samples are read as bytes.
_PROCESS_SAMPLE = struct.Struct("=I4xQIIII")  # pid, timeStamp, smUtil, memUtil, encUtil, decUtil
_CARD_SAMPLE = struct.Struct("=QI")  # timeStamp, sampleValue.uiVal


def attempt(gaps: dict[str, str], figure: str, call: Callable[..., Any], *arguments: object) -> Any:
    """The call's result; or None, with the reason noted under `figure`."""
    try:
        return call(*arguments)
    except pynvml.NVMLError as error:
        gaps[figure] = _REASONS.get(error.value) or str(error)
        return None


def _sized(call: Callable[..., Any], *arguments: object) -> Any:
    """A two-call query; None where it has nothing. The list can grow between the calls, and pynvml gives up."""
    for attempts_left in reversed(range(_SIZING_ATTEMPTS)):
        try:
            return call(*arguments)
        except pynvml.NVMLError as error:
            # NOT_FOUND is an idle card. pynvml raises SUCCESS when the sizing call finds nothing to size.
            if error.value in (pynvml.NVML_ERROR_NOT_FOUND, pynvml.NVML_SUCCESS):
                break
            if error.value != pynvml.NVML_ERROR_INSUFFICIENT_SIZE or not attempts_left:
                raise
    return None


def process_work(handle: object, cursor: int) -> tuple[list[ProcessSample], dict[int, Engines]]:
    """Each process's means since the cursor: of the compute engine, and of the others where it used one."""
    entries = _sized(pynvml.nvmlDeviceGetProcessUtilization, handle, cursor) or ()
    samples, engines = [], {}
    for pid, stamp, compute, memory, encoder, decoder in map(_PROCESS_SAMPLE.unpack_from, entries):
        samples.append(ProcessSample(pid, stamp, compute))
        memory = 0 if compute else memory  # beside compute it tells nothing new
        if stamp > cursor and (memory or encoder or decoder) and max(memory, encoder, decoder) <= 100:
            engines[pid] = Engines(encoder / 100, decoder / 100, memory / 100)
    return samples, engines


def process_samples(handle: object, cursor: int) -> list[ProcessSample]:
    return process_work(handle, cursor)[0]


def card_samples(handle: object, cursor: int) -> list[tuple[int, int]]:
    """The stamp and the card's busy percentage at each of the driver's own samples since the cursor."""
    _, entries = _sized(pynvml.nvmlDeviceGetSamples, handle, pynvml.NVML_GPU_UTILIZATION_SAMPLES, cursor) or (0, ())
    return [point for point in map(_CARD_SAMPLE.unpack_from, entries) if point[0] > cursor]


def busy_ticks(handle: object, cursor: int) -> list[int]:
    return [percent for _, percent in card_samples(handle, cursor)]


def pci_address(handle: object) -> str:
    """As Linux writes it."""
    return str(pynvml.nvmlDeviceGetPciInfo(handle).busIdLegacy).lower()


def processes(gaps: dict[str, str], handle: object, instance: str = "") -> list[Process] | None:
    """Compute, graphics and MPS processes. One can be in several lists, with the same memory."""
    compute = attempt(gaps, "processes", running, "Compute", handle)
    if compute is None:
        return None
    graphics = attempt(gaps, "graphics processes", running, "Graphics", handle) or []
    clients = attempt(gaps, "MPS clients", running, "MPSCompute", handle) or []
    client_pids = {pid for pid, _ in clients}
    memory: dict[int, int | None] = {}
    for pid, used in (*compute, *clients, *graphics):
        memory[pid] = memory.get(pid) or used
    return [Process(pid, used, instance, pid in client_pids) for pid, used in memory.items()]


def memory(gaps: dict[str, str], handle: object) -> tuple[int | None, int | None]:
    """Used and total. Version 1 counts the driver's reserve as used. Unified memory has neither, or a total of 0."""
    info = attempt({}, "", pynvml.nvmlDeviceGetMemoryInfo, handle, pynvml.nvmlMemory_v2)
    info = info or attempt(gaps, "memory", pynvml.nvmlDeviceGetMemoryInfo, handle)
    if info and not info.total:
        gaps["memory"] = UNSUPPORTED
    return (info.used, info.total) if info and info.total else (None, None)
