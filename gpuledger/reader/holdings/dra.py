"""Holdings under DRA: from the kubelet's (pool, device), through the node's slices and the claims. Pure."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from typing import NamedTuple

from gpuledger.reader.holdings.allocations import ClaimedDevice
from gpuledger.reader.holdings.device_ids import CardIndex, Parsed, Part, Unit
from gpuledger.reader.holdings.ownership import Container, Holding
from gpuledger.reader.holdings.pods import Pod
from gpuledger.schema import Allocator
from gpuledger.workloads.claims import configured_sharing
from gpuledger.workloads.consumable import amounts_of, consumed_part, short_names
from gpuledger.workloads.objects import Json, field, mapping, mappings, only, text
from gpuledger.workloads.quantity import parse_quantity
from gpuledger.workloads.requests import SIDECAR_NAME, is_our_sidecar
from gpuledger.workloads.sharing import DRA_DRIVER, Sharing


class Offered(NamedTuple):
    """A device of a ResourceSlice. Its name holds the minor number and is never parsed."""

    pool: str
    name: str
    generation: int
    card: str
    instance: str  # empty for a whole card, and for a MIG instance that is made on demand
    profile: str
    model: str
    capacity: dict[str, Decimal]
    pci_address: str = ""
    is_passthrough: bool = False  # the card as a VFIO device, for a virtual machine


def offered_devices(resource_slice: Json) -> list[Offered] | None:
    spec = mapping(resource_slice, "spec")
    if spec.get("driver") != DRA_DRIVER:
        return None
    devices = []
    for device in mappings(spec, "devices"):
        details = mapping(device, "basic") or device  # v1beta1 nests them
        attributes = {key: text(value, "string") for key, value in short_names(mapping(details, "attributes")).items()}
        uuid, parent = attributes.get("uuid", ""), attributes.get("parentUUID", "")
        address = attributes.get("resource.kubernetes.io/pciBusID") or attributes.get("pcieBusID", "")
        # Its `uuid` is made up from its address, and is not the card's.
        is_passthrough = attributes.get("type") == "vfio"
        amounts = {
            key: parse_quantity(field(each, "value")) for key, each in short_names(mapping(details, "capacity")).items()
        }
        devices.append(
            Offered(
                text(spec, "pool", "name"),
                text(device, "name"),
                field(spec, "pool", "generation") or 0,
                (is_passthrough and address.lower()) or parent or uuid,
                uuid if parent else "",
                attributes.get("profile", ""),
                attributes.get("productName", ""),
                {key: amount for key, amount in amounts.items() if amount},
                address.lower(),
                is_passthrough,
            )
        )
    return devices


def by_name(slices: Iterable[list[Offered]]) -> dict[tuple[str, str], Offered]:
    """While a pool is being replaced, its newest generation wins."""
    devices = sorted((device for each in slices for device in each), key=lambda device: device.generation)
    cards = {each.pci_address: each.card for each in devices if each.pci_address and not each.is_passthrough}
    devices = [each._replace(card=cards.get(each.card, each.card)) for each in devices]
    return {(device.pool, device.name): device for device in devices}


def passes_through(claim: Json | None, offered: Mapping[tuple[str, str], Offered]) -> bool:
    results = mappings(claim, "status", "allocation", "devices", "results")
    devices = (offered.get((text(each, "pool"), text(each, "device"))) for each in results)
    return any(device and device.is_passthrough for device in devices)


def claim_essentials(claim: Json) -> Json | None:
    """None until it is allocated, so that it is asked for again."""
    allocation = only(mapping(claim, "status", "allocation"), "devices")
    return {"spec": mapping(claim, "spec"), "status": {"allocation": allocation}} if allocation else None


class ClaimUse(NamedTuple):
    """One container's use of one device of a claim, as the kubelet lists it."""

    container: Container
    pod: Pod | None
    device: ClaimedDevice
    claim: Json | None


def _wanted_requests(use: ClaimUse) -> set[str] | None:
    """The requests of the claim that the container names. None: all of them, or it is not known."""
    if use.pod and use.device.claim == use.pod.extended_claim:
        return use.pod.extended_requests.get(use.container.labels.container, set())
    found = use.pod.container(use.container.labels.container) if use.pod else None
    if use.pod is None or found is None or use.device.claim not in use.pod.claim_names.values():
        return None
    references = mappings(found[0], "resources", "claims")
    named = {
        text(each, "request") for each in references if use.pod.claim_names.get(text(each, "name")) == use.device.claim
    }
    return None if "" in named else named


def _results(use: ClaimUse) -> list[Json]:
    """The allocation results behind a use. Empty where the container does not really hold the device."""
    wanted = _wanted_requests(use)
    if use.claim is None:
        return [{}] if wanted != set() else []
    return [
        result
        for result in mappings(use.claim, "status", "allocation", "devices", "results")
        if (result.get("driver"), result.get("pool"), result.get("device")) == use.device[1:]
        and not result.get("adminAccess")
        and (
            wanted is None
            or not wanted.isdisjoint((text(result, "request"), text(result, "request").partition("/")[0]))
        )
    ]


def _is_observer(use: ClaimUse) -> bool:
    found = use.pod.container(SIDECAR_NAME) if use.pod and use.container.labels.container == SIDECAR_NAME else None
    return found is not None and is_our_sidecar(*found)


def _part(device: Offered | None, inventory: CardIndex) -> Part:
    if device is None or not device.card:
        return Part("", fraction=None)
    if not device.profile:
        return inventory.whole(device.card)
    shown = inventory.part(Parsed(Unit.WHOLE, device.instance)) if device.instance else None
    memory = int(device.capacity.get("memory", 0)) or None
    share = inventory.instance_share(device.card, device.profile, device.model)
    return shown or Part(device.card, device.name, device.profile, share, memory)


def _consumed(result: Json, device: Offered | None) -> float | None:
    """The part of a device with consumable capacity that one allocation takes; None where it sets no amount."""
    return consumed_part(dict(amounts_of(mapping(result, "consumedCapacity"))), device.capacity) if device else None


def dra_holdings(
    uses: Sequence[ClaimUse], offered: Mapping[tuple[str, str], Offered], inventory: CardIndex
) -> Iterator[Holding]:
    """Each allocation is held once, and split among the containers that use it."""
    grants: dict[tuple[str, ClaimedDevice, str], list[tuple[ClaimUse, Json]]] = defaultdict(list)
    for use in uses:
        for result in _results(use) if use.device.driver == DRA_DRIVER else ():
            grants[use.container.labels.namespace, use.device, text(result, "request")].append((use, result))
    grants_a_device = Counter((device.pool, device.name) for _, device, _ in grants)
    for (_, claimed, request), listed in grants.items():
        # Our sidecar lists the claim only to see the card. It is the holder only where nobody else is.
        users = [each for each in listed if not _is_observer(each[0])] or listed
        device, (first, result) = offered.get((claimed.pool, claimed.name)), users[0]
        part, consumed = _part(device, inventory), _consumed(result, device)
        neighbours = grants_a_device[claimed.pool, claimed.name]
        sharing = configured_sharing(mappings(first.claim, "status", "allocation", "devices", "config"), request)
        if consumed is not None and consumed < 1:
            sharing = sharing or Sharing.FRACTION
        elif consumed is None and (result.get("shareID") or neighbours > 1):
            sharing = sharing or Sharing.SHARED
        sharing = sharing or (Sharing.SHARED if len(users) > 1 else Sharing.EXCLUSIVE)
        each = (consumed or 1 / neighbours) / len(users)
        share = part.fraction and part.fraction * each
        memory = part.memory * each if part.profile and part.memory else None
        for use, _ in users:
            yield Holding(
                use.container,
                part.card,
                Allocator.DRA,
                sharing,
                share,
                1 / len(users),
                part.profile,
                memory,
                claim=claimed.claim,
            )
