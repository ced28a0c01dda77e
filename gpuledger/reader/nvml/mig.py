"""A card's MIG instances. They are listed anew at each reading, since DRA makes and removes them on the fly."""

import ctypes
from typing import Any

import pynvml

from gpuledger.reader.nvml import calls
from gpuledger.reader.nvml.calls import attempt
from gpuledger.reader.reading import UNSUPPORTED, Card, Instance


class InstanceMeter:
    """Busy time of GPU instances through GPM (Hopper and newer), which compares two samples."""

    def __init__(self) -> None:
        self._previous: dict[str, Any] = {}

    def busy(self, parent: object, gpu_instance: int, uuid: str) -> float | None:
        earlier = self._previous.pop(uuid, None)
        try:
            later = self._previous[uuid] = pynvml.nvmlGpmSampleAlloc()
            pynvml.nvmlGpmMigSampleGet(parent, gpu_instance, later)
            if earlier is None:
                return None
            query = pynvml.c_nvmlGpmMetricsGet_t(
                version=pynvml.NVML_GPM_METRICS_GET_VERSION, numMetrics=1, sample1=earlier, sample2=later
            )
            query.metrics[0].metricId = pynvml.NVML_GPM_METRIC_GRAPHICS_UTIL
            metric = pynvml.nvmlGpmMetricsGet(query).metrics[0]
            return metric.value / 100 if metric.nvmlReturn == pynvml.NVML_SUCCESS and 0 <= metric.value <= 100 else None
        except pynvml.NVMLError:
            self._free(self._previous.pop(uuid, None))
            raise
        finally:
            self._free(earlier)

    @staticmethod
    def _free(sample: ctypes.c_void_p | None) -> None:
        if sample is not None:
            attempt({}, "", pynvml.nvmlGpmSampleFree, sample)

    def keep_only(self, uuids: set[str]) -> None:
        for uuid in self._previous.keys() - uuids:
            self._free(self._previous.pop(uuid))


def _instance_handle(parent: object, index: int) -> Any:
    try:
        return pynvml.nvmlDeviceGetMigDeviceHandleByIndex(parent, index)
    except pynvml.NVMLError as error:
        if error.value == pynvml.NVML_ERROR_NOT_FOUND:  # the indexes have holes
            return None
        raise


def read_instances(card: Card, parent: object, meter: InstanceMeter) -> None:
    gaps = card.gaps
    card.instances, card.processes = [], []
    support = attempt({}, "", pynvml.nvmlGpmQueryDeviceSupport, parent)
    has_gpm = bool(support and support.isSupportedDevice)
    gaps["samples"] = UNSUPPORTED
    if not has_gpm:
        gaps["busy"] = UNSUPPORTED
    for index in range(attempt(gaps, "instances", pynvml.nvmlDeviceGetMaxMigDeviceCount, parent) or 0):
        handle = attempt(gaps, "instances", _instance_handle, parent, index)
        uuid = handle and attempt(gaps, "instances", pynvml.nvmlDeviceGetUUID, handle)
        if not uuid:
            continue
        name = attempt(gaps, "instances", pynvml.nvmlDeviceGetName, handle) or ""
        gpu_instance = attempt(gaps, "instances", pynvml.nvmlDeviceGetGpuInstanceId, handle)
        compute_instance = attempt(gaps, "instances", pynvml.nvmlDeviceGetComputeInstanceId, handle)
        busy = (
            attempt(gaps, "busy", meter.busy, parent, gpu_instance, uuid)
            if has_gpm and gpu_instance is not None
            else None
        )
        used, total = calls.memory(gaps, handle)
        card.instances.append(
            Instance(uuid, name.partition(" MIG ")[2], gpu_instance, compute_instance, used, total, busy)
        )
        card.processes += calls.processes(gaps, handle, uuid) or []
    if not card.instances:
        # With the privilege to see instances this lists nothing; without it, it says so.
        calls.processes(gaps, parent)
        if "instances" not in gaps:
            gaps["busy"] = UNSUPPORTED  # GPM measures only instances
    if "processes" in gaps:
        card.processes = None
    meter.keep_only({instance.uuid for instance in card.instances})
