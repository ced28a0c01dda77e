"""The kubelet's PodResources socket."""

import time
from functools import lru_cache
from pathlib import Path

import grpc
from google.protobuf.message import DecodeError

from gpuledger.errors import GpuledgerError
from gpuledger.reader.holdings import podresources_pb2 as wire
from gpuledger.reader.holdings.allocations import Allocation, ClaimedDevice, DeviceId

_TIMEOUT = 2.0
# The kubelet's allowance is shared by all its clients, and refills at 100 calls a second.
_RATE_LIMIT_PAUSES = (0.05, 0.2)
_OPTIONS = (
    ("grpc.max_receive_message_length", 64 * 1024 * 1024),  # the default of 4 MiB is too little for a busy node
    ("grpc.default_authority", "localhost"),
    ("grpc.http2.bdp_probe", 0),  # a local socket has no bandwidth to estimate
    ("grpc.use_local_subchannel_pool", 1),  # or a new channel can inherit the backoff of a closed one
)


class KubeletError(GpuledgerError):
    """No answer. This never means that there are no pods."""


def _device_ids(groups: "list[wire.Devices]") -> tuple[DeviceId, ...]:
    return tuple(DeviceId(group.resource, device_id) for group in groups for device_id in group.ids)


@lru_cache(maxsize=1)  # the reply seldom changes
def parse_list(reply: bytes) -> list[Allocation]:
    allocations = []
    for pod in wire.ListResponse.FromString(reply).pods:
        for container in pod.containers:
            if not container.devices and not container.claims:
                continue
            # The kubelet repeats a claim's devices once for each pod that shares it.
            claimed = dict.fromkeys(
                ClaimedDevice(claim.name, device.driver, device.pool, device.name)
                for claim in container.claims
                for device in claim.devices
            )
            devices = _device_ids(list(container.devices))
            allocations.append(Allocation(pod.namespace, pod.name, container.name, devices, tuple(claimed)))
    return allocations


def parse_allocatable(reply: bytes) -> tuple[DeviceId, ...]:
    return _device_ids(list(wire.AllocatableResponse.FromString(reply).devices))


class KubeletSocket:
    def __init__(self, socket: Path) -> None:
        self._socket = socket.absolute()

    def _call(self, method: str) -> bytes:
        """A channel for each call: an open one keeps gRPC's threads waking, and backs off from a restarted kubelet."""
        with grpc.insecure_channel(f"unix://{self._socket}", _OPTIONS) as channel:
            for pause in (*_RATE_LIMIT_PAUSES, None):
                try:
                    return channel.unary_unary(f"/v1.PodResourcesLister/{method}", bytes, bytes)(b"", _TIMEOUT)
                except grpc.RpcError as error:
                    code = error.code()
                if code is not grpc.StatusCode.RESOURCE_EXHAUSTED or pause is None:
                    break
                time.sleep(pause)
        raise KubeletError(f"{self._socket}: {code.name.lower().replace('_', ' ')}")

    def allocations(self) -> list[Allocation]:
        try:
            return parse_list(self._call("List"))
        except DecodeError as error:
            raise KubeletError(f"{self._socket}: the reply is not a PodResources list") from error

    def allocatable(self) -> tuple[DeviceId, ...]:
        try:
            return parse_allocatable(self._call("GetAllocatableResources"))
        except DecodeError as error:
            raise KubeletError(f"{self._socket}: the reply is not a list of devices") from error
