"""DRA's consumable capacity: a device that several claims get at once, each taking an amount of it."""

import math
from collections.abc import Mapping
from decimal import Decimal
from typing import NamedTuple

from gpuledger.workloads.objects import Json, field, mapping, mappings, sequence, text
from gpuledger.workloads.quantity import parse_quantity
from gpuledger.workloads.sharing import DRA_DRIVER

_DIVIDED = ("shares", "memory")  # the capacities by which NVIDIA's driver divides a device

Amounts = tuple[tuple[str, Decimal], ...]


def short_names(names: Json) -> Json:
    """A driver may spell its own attributes and capacities with its domain."""
    return {key.removeprefix(f"{DRA_DRIVER}/"): value for key, value in names.items()}


def amounts_of(quantities: Json) -> Amounts:
    parsed = ((name, parse_quantity(value)) for name, value in short_names(quantities).items())
    return tuple((name, amount) for name, amount in parsed if amount is not None)


def consumed_part(consumed: Mapping[str, Decimal], totals: Mapping[str, Decimal]) -> float | None:
    """Whichever is more, since nobody else can have either. None where it takes no amount of any."""
    parts = (consumed.get(name, 0) / totals[name] for name in _DIVIDED if totals.get(name))
    return float(max(parts, default=0)) or None


class DeviceCapacity(NamedTuple):
    """With its `requestPolicy`."""

    name: str
    total: Decimal
    default: Decimal | None
    least: Decimal
    step: Decimal | None
    choices: tuple[Decimal, ...]

    @classmethod
    def of(cls, name: str, capacity: Json) -> "DeviceCapacity":
        policy = mapping(capacity, "requestPolicy")
        least, step = (parse_quantity(field(policy, "validRange", key)) for key in ("min", "step"))
        total, default = parse_quantity(capacity.get("value")), parse_quantity(policy.get("default"))
        choices = tuple(filter(None, map(parse_quantity, sequence(policy, "validValues"))))
        return cls(name, total or Decimal(), default, least or Decimal(), step, choices)

    def taken_by(self, asked: Decimal | None) -> Decimal:
        """The scheduler rounds up to what the policy allows. With no amount and no default, a claim takes all."""
        if asked is None:
            return self.total if self.default is None else self.default
        if self.choices:
            return min((each for each in self.choices if each >= asked), default=asked)
        above = max(asked - self.least, Decimal())
        return self.least + (math.ceil(above / self.step) * self.step if self.step else above)


class SliceDevice(NamedTuple):
    """All that a request's share depends on, so that like devices are one."""

    is_mig: bool
    is_consumable: bool
    capacities: tuple[DeviceCapacity, ...]

    def part_for(self, asked: Amounts) -> float | None:
        """0 where the device cannot serve the request. One that is not consumable is given whole."""
        wanted, totals = dict(asked), {each.name: each.total for each in self.capacities}
        taken = {each.name: each.taken_by(wanted.get(each.name)) for each in self.capacities}
        if any(name in wanted and taken.get(name, math.inf) > totals.get(name, 0) for name in _DIVIDED):
            return 0.0
        return consumed_part(taken, totals) if self.is_consumable else 1.0


class NodeSlice(NamedTuple):
    node: str
    devices: frozenset[SliceDevice]


def node_slice(resource_slice: Json) -> NodeSlice | None:
    """None for another driver's."""
    spec = mapping(resource_slice, "spec")
    if spec.get("driver") != DRA_DRIVER:
        return None
    devices = set()
    for device in mappings(spec, "devices"):
        details = mapping(device, "basic") or device  # v1beta1 nests them
        kind = text(short_names(mapping(details, "attributes")), "type", "string")
        listed = short_names(mapping(details, "capacity"))
        capacities = tuple(DeviceCapacity.of(name, mapping(listed, name)) for name in _DIVIDED if name in listed)
        if kind != "vfio":  # a second entry for a card, which is never divided
            devices.add(SliceDevice(kind == "mig", details.get("allowMultipleAllocations") is True, capacities))
    return NodeSlice(text(spec, "nodeName"), frozenset(devices))
