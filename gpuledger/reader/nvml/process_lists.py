"""A card's lists of processes, read as bytes from the library that pynvml has loaded.

pynvml asks the driver twice for a list, gives up if it grows in between, and runs Python code for every field of every
entry. This brings a buffer to the first call, as NVIDIA's Go binding does. The tests hold the result to pynvml's.
"""

import ctypes
import struct

import pynvml

_ENTRY = struct.Struct("=I4xQ8x")  # pid, usedGpuMemory
_NOT_AVAILABLE = pynvml.NVML_VALUE_NOT_AVAILABLE_ulonglong.value
_FIRST_ROOM, _ATTEMPTS = 64, 4

Listed = list[tuple[int, int | None]]  # each PID, and its memory


def _read(function: str, handle: object) -> Listed:
    if (call := getattr(pynvml.nvmlLib, function, None)) is None:
        raise pynvml.NVMLError(pynvml.NVML_ERROR_FUNCTION_NOT_FOUND)
    room = _FIRST_ROOM
    for _ in range(_ATTEMPTS):
        count, buffer = ctypes.c_uint(room), (ctypes.c_char * (room * _ENTRY.size))()
        code = call(handle, ctypes.byref(count), buffer)
        if code != pynvml.NVML_ERROR_INSUFFICIENT_SIZE:
            break
        room = 2 * max(room, count.value)
    if code == pynvml.NVML_ERROR_NOT_FOUND:  # an idle card
        return []
    if code != pynvml.NVML_SUCCESS:
        raise pynvml.NVMLError(code)
    entries = _ENTRY.iter_unpack(buffer.raw[: count.value * _ENTRY.size])
    return [(pid, None if used == _NOT_AVAILABLE else used) for pid, used in entries]


def running(kind: str, handle: object) -> Listed:
    """Some drivers of the 535 series lack `_v3`. Its entries have the same layout as `_v2`'s."""
    try:
        return _read(f"nvmlDeviceGet{kind}RunningProcesses_v3", handle)
    except pynvml.NVMLError as error:
        if error.value != pynvml.NVML_ERROR_FUNCTION_NOT_FOUND:
            raise
    return _read(f"nvmlDeviceGet{kind}RunningProcesses_v2", handle)
