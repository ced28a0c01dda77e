"""Holdings of which the kubelet knows nothing, or nothing true. Pure."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from gpuledger.reader.holdings.allocations import DeviceId
from gpuledger.reader.holdings.device_ids import CardIndex, Parsed, Unit
from gpuledger.reader.holdings.ownership import Container, Holding
from gpuledger.reader.holdings.pods import Pod
from gpuledger.schema import Allocator
from gpuledger.workloads.card_pickers import KOORDINATOR_GPU, PICKER_RESOURCES, Pick, pick_of, picked_numbers, unit_part
from gpuledger.workloads.requests import KAI_FRACTION, KAI_MEMORY, ContainerRequest, Stage, pod_pick
from gpuledger.workloads.sharing import WHOLE_GPU, Sharing


class Asker(NamedTuple):
    container: Container
    request: ContainerRequest
    in_use: Sequence[str]  # the cards on which it has been seen


def _recorded_cards(source: str, pod: Pod, inventory: CardIndex) -> list[str]:
    parsed = (
        Parsed(Unit.WHOLE, minor=each) if source == KOORDINATOR_GPU else Parsed(Unit.WHOLE, number=each)
        for each in picked_numbers(source, pod.meta.annotations)
    )
    return list(dict.fromkeys(part.card for part in map(inventory.part, parsed) if part))


def true_devices(
    listed: Sequence[DeviceId], pod: Pod, in_use: Sequence[str], inventory: CardIndex, capacity: Mapping[str, int]
) -> list[DeviceId]:
    """Koordinator also picks whole cards, and its agent, where it is set to, overrules the device plugin's choice."""
    devices = [each for each in listed if each.resource not in PICKER_RESOURCES]
    cards = _recorded_cards(KOORDINATOR_GPU, pod, inventory) if capacity.get(KOORDINATOR_GPU) else []
    whole = [each for each in devices if each.resource == WHOLE_GPU and each.id in inventory.cards]
    if len(cards) != len(whole) or not set(in_use) <= set(cards):
        return devices
    return [*(each for each in devices if each not in whole), *(DeviceId(WHOLE_GPU, card) for card in cards)]


def _picked_cards(pick: Pick, pod: Pod, askers: Sequence[Asker], inventory: CardIndex) -> list[str]:
    """One for each device, and empty where it is not known. A tenant can edit the annotation, but not the count."""
    cards = _recorded_cards(pick.source, pod, inventory) or [card for asker in askers for card in asker.in_use]
    if len(inventory.cards) == pick.devices:
        cards += inventory.cards
    cards = list(dict.fromkeys(cards))[: pick.devices]
    return cards + [""] * min(pick.devices - len(cards), len(inventory.cards) or 1)


def picked_holdings(
    pod: Pod, askers: Sequence[Asker], inventory: CardIndex, capacity: Mapping[str, int]
) -> Iterator[Holding]:
    """Under Koordinator and Volcano. Each container is given all of the pod's cards, and holds its own part of each."""
    whole = pod_pick([asker.request for asker in askers])
    if whole is None:
        return
    running = (asker for asker in askers if asker.request.stage is not Stage.INIT)
    picks = [(asker.container, pick) for asker in running if (pick := pick_of(asker.request.resources))]
    sharing = Sharing.SHARED if whole.sharing is Sharing.EXCLUSIVE and len(picks) > 1 else whole.sharing
    of_the_node = unit_part(whole.memory_resource, capacity)
    for card in _picked_cards(whole, pod, askers, inventory):
        size = inventory.whole(card).memory
        # Koordinator counts bytes, and a node's cards may differ. Only the node says what Volcano's unit is.
        by_size = whole.unit_part(size)
        unit = (by_size or of_the_node) if whole.source == KOORDINATOR_GPU else (of_the_node or by_size)
        for container, pick in picks:
            share, memory = pick.share(unit), pick.memory_share(unit)
            yield Holding(
                container,
                card,
                Allocator.DEVICE_PLUGIN,
                sharing,
                share and share / whole.devices,
                pick.devices / sum(each.devices for _, each in picks),
                memory=memory * size / whole.devices if memory and size else None,
                resource=pick.source,
                is_declared=True,
            )


def unread_holdings(pod: Pod, asker: Asker) -> Iterator[Holding]:
    """Of a container that no allocator accounts for: it may hold any part of each card that it has opened.

    Until then, a resource or a claim may be for any card. An annotation, which anyone can write, is for none.
    """
    # KAI's annotations are read, but mean nothing where no reservation pod holds a card for them.
    ask = next((each for each in asker.request.asks if each.unread or each.source in (KAI_FRACTION, KAI_MEMORY)), None)
    is_init = asker.request.stage is Stage.INIT
    if ask is None or (is_init and not pod.is_starting):
        return
    for card in asker.in_use or ([] if is_init or ask.source in pod.meta.annotations else [""]):
        yield Holding(asker.container, card, Allocator.UNKNOWN, "", None, None, resource=ask.unread or ask.source)
