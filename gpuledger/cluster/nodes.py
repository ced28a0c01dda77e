"""What the CLI keeps of a node. Pure."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from gpuledger.cluster.waits import Taint, barring_taints
from gpuledger.workloads.card_pickers import PICKER_RESOURCES, as_devices, divides_cards
from gpuledger.workloads.conventions import Conventions
from gpuledger.workloads.nodes import offer_from_labels
from gpuledger.workloads.objects import Json, Meta, field, mapping, mappings, only, text
from gpuledger.workloads.quantity import parse_quantity
from gpuledger.workloads.sharing import (
    ALIYUN_MEMORY,
    DRA_DRIVER,
    VOLCANO_NUMBER,
    Sharing,
    counts_devices,
    looks_like_gpu,
)

_NOT_SHARED = (Sharing.EXCLUSIVE, Sharing.DEPENDS_ON_NODE)


@dataclass(slots=True)
class NodeView:
    meta: Meta
    ip: str
    status: str
    capacity: dict[str, int]  # GPU resources only
    allocatable: dict[str, int]
    dra_devices: int
    has_fractions: bool = False  # Koordinator or Volcano hands out parts of its cards
    is_unread: bool = False  # all that it offers of GPUs is under names whose meaning is not known
    addresses: tuple[str, ...] = ()
    taints: tuple[Taint, ...] = ()

    @property
    def name(self) -> str:
        return self.meta.name

    @property
    def role(self) -> str:
        prefix = "node-role.kubernetes.io/"
        roles = {key.removeprefix(prefix) for key in self.meta.labels if key.startswith(prefix)}
        return ",".join(sorted((roles | {self.meta.label("kubernetes.io/role")}) - {""}))

    @property
    def slots(self) -> int:
        """What the scheduler can hand out: cards, replicas and MIG instances alike."""
        return sum(count for name, count in self.capacity.items() if name != ALIYUN_MEMORY) + self.dra_devices

    @property
    def unhealthy(self) -> int:
        return sum(
            count - self.allocatable.get(name, 0) for name, count in self.capacity.items() if name != ALIYUN_MEMORY
        )

    @property
    def has_gpus(self) -> bool:
        return bool(self.capacity or self.dra_devices)

    @property
    def labelled_cards(self) -> int | None:
        count = self.meta.label("nvidia.com/gpu.count")
        return int(count) if count.isdecimal() and "-MIG-" not in self.meta.label("nvidia.com/gpu.product") else None

    @property
    def is_shared(self) -> bool:
        return self.has_fractions or any(
            name in (ALIYUN_MEMORY, VOLCANO_NUMBER)
            or offer_from_labels(name, self.meta.labels).sharing not in _NOT_SHARED
            for name in self.capacity
        )


def _gpu_amounts(amounts: Json, conventions: Conventions) -> dict[str, int]:
    return {
        name: int(amount)
        for name, quantity in amounts.items()
        if counts_devices(name, conventions)
        or name in (ALIYUN_MEMORY, "aliyun.com/gpu-count", VOLCANO_NUMBER, *PICKER_RESOURCES)
        if (amount := parse_quantity(quantity))
    }


def _offers_something_like_gpus(status: Json) -> bool:
    amounts = mapping(status, "allocatable") | mapping(status, "capacity")
    return any(looks_like_gpu(name) and parse_quantity(amount) for name, amount in amounts.items())


def slice_essentials(obj: Json) -> Json | None:
    """All that `dra_device_counts` reads."""
    devices = [only(device, "name") for device in mappings(obj, "spec", "devices")]
    spec = only(mapping(obj, "spec"), "driver", "nodeName") | {"devices": devices}
    return {"spec": spec} if spec.get("driver") == DRA_DRIVER else None


def with_dra(node: NodeView, dra_devices: dict[str, int]) -> NodeView:
    return replace(node, dra_devices=count, is_unread=False) if (count := dra_devices.get(node.name)) else node


def dra_device_counts(slices: Iterable[Json]) -> dict[str, int]:
    names: dict[str, set[str]] = {}
    for each in slices:
        if text(each, "spec", "driver") == DRA_DRIVER:
            devices = (text(device, "name") for device in mappings(each, "spec", "devices"))
            names.setdefault(text(each, "spec", "nodeName"), set()).update(devices)
    return {node: len(devices) for node, devices in names.items()}


def node_view(node: Json, dra_devices: dict[str, int], conventions: Conventions) -> NodeView:
    meta, status = Meta.of(node), mapping(node, "status")
    addresses = [(each.get("type"), text(each, "address")) for each in mappings(status, "addresses")]
    is_ready = any(
        each.get("type") == "Ready" and each.get("status") == "True" for each in mappings(status, "conditions")
    )
    state = ("Ready" if is_ready else "NotReady") + (
        ",SchedulingDisabled" if field(node, "spec", "unschedulable") else ""
    )
    capacity, allocatable = (_gpu_amounts(mapping(status, key), conventions) for key in ("capacity", "allocatable"))
    offered, address = allocatable | capacity, next((each for kind, each in addresses if kind == "InternalIP"), "")
    is_unread = not offered and _offers_something_like_gpus(status)
    view = NodeView(
        meta, address, state, as_devices(offered), as_devices(allocatable), 0, divides_cards(offered), is_unread
    )
    view.addresses, view.taints = tuple(each for _, each in addresses), barring_taints(node)
    return with_dra(view, dra_devices)
