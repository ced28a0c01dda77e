"""The sidecar's view of the world: its own pod, as the downward API describes it."""

from collections.abc import Iterator, Mapping

from gpuledger.reader.holdings.ownership import Container, Holding, Scene
from gpuledger.reader.nvml.reading import Card
from gpuledger.reader.processes.naming import Naming
from gpuledger.schema import Allocator, ContainerLabels
from gpuledger.workloads.card_pickers import pick_of
from gpuledger.workloads.objects import Json, mapping, sequence, text
from gpuledger.workloads.quantity import parse_quantity
from gpuledger.workloads.recorded import recorded_identity, recorded_requests
from gpuledger.workloads.shared_claims import ClaimSharers
from gpuledger.workloads.sharing import Sharing, asked_memory
from gpuledger.workloads.sidecar import ANNOTATION_VARIABLES


def _amount(request: Json, key: str) -> float | None:
    return float(quantity) if (quantity := parse_quantity(request.get(key))) else None


def _claim_of(request: Json) -> str | None:
    """An exclusive container has its own request, even in a claim that others use too."""
    return str(request["claims"]) if request.get("claims") and request.get("sharing") != Sharing.EXCLUSIVE else None


def _first(request: Json, key: str) -> str:
    return next(map(str, sequence(request, key)), "")


def _with_memory(part: float | None, request: Json, devices: float, size: int | None) -> float | None:
    """The webhook may not have known the size of the card, and so what part of it an amount of memory is."""
    resources = mapping(request, "resources")
    pick = pick_of({name: amount for name, amount in resources.items() if type(amount) is int})
    if pick and pick.memory:
        memory = pick.memory_share(pick.unit_part(size)) * devices / pick.devices
        return max(part or 0, memory) or None
    if memory := asked_memory(resources):
        return min(max(part or 0, memory * devices / size), 1.0) if size else None
    return part


class SidecarWorld:
    """Held figures are the pod's request, so they are marked as declared."""

    def __init__(self, node: str, environment: Mapping[str, str]) -> None:
        annotations = {key: environment.get(name, "") for name, key in ANNOTATION_VARIABLES.items()}
        self._identity, self._requests = recorded_identity(annotations), recorded_requests(annotations)
        self._node = node
        self.namespace, self.pod, self.pod_uid = (
            environment.get(f"GPULEDGER_POD_{name}", "") for name in ("NAMESPACE", "NAME", "UID")
        )
        self._cards_in_use: dict[str, dict[str, str]] = {}  # container -> card -> MIG profile

    @property
    def labels(self) -> dict[str, str]:
        return {"node": self._node, "namespace": self.namespace, "pod": self.pod}

    def wants_pause(self) -> bool:
        return False  # the pod itself must go before a MIG or driver change

    def _container(self, name: str) -> Container:
        container = Container.of(self._node, self.namespace, self.pod, self.pod_uid, name, self._identity)
        return container._replace(
            asks_for_gpu=name in self._requests, requested_sharing=text(self._requests, name, "sharing")
        )

    def _cards_of(self, name: str, cards: Mapping[str, Card]) -> dict[str, str]:
        """Where its processes have been; or every card that shows, if it must hold them all."""
        request = self._requests[name]
        by_claim_alone = not any(each.get("resources") for each in self._requests.values())
        whole = by_claim_alone or request.get("sharing") == Sharing.EXCLUSIVE
        if len(cards) == 1 or (cards and whole and _amount(request, "count") == len(cards)):
            return dict.fromkeys(cards, text(request, "migProfile")) | self._cards_in_use.get(name, {})
        return self._cards_in_use.get(name) or {"": text(request, "migProfile")}

    def _holdings(self, name: str, cards: Mapping[str, Card]) -> Iterator[Holding]:
        request, held = self._requests[name], self._cards_of(name, cards)
        if unread := _first(request, "unread"):
            for card in self._cards_in_use.get(name, held):
                yield Holding(self._container(name), card, Allocator.UNKNOWN, "", None, None, resource=unread)
            return
        share, count, sharing = _amount(request, "share"), _amount(request, "count"), text(request, "sharing")
        is_whole = sharing == Sharing.EXCLUSIVE and "" not in held and not any(held.values())
        unopened = count - len(held) if is_whole and share and count and count > len(held) else 0
        for card, profile in (held | {"": ""} if unopened else held).items():
            part = share and share / len(held)
            devices = count and count / len(held)
            if is_whole and share and count:
                devices = 1 if card else unopened
                part = share / count * devices
            part = _with_memory(part, request, devices or 1, cards[card].memory_total if card in cards else None)
            yield Holding(
                self._container(name),
                card,
                Allocator.DRA if request.get("claims") else Allocator.DEVICE_PLUGIN,
                sharing if sharing != Sharing.DEPENDS_ON_NODE else "",
                part,
                devices,
                profile,
                claim=_first(request, "claimNames"),
                is_declared=True,
            )

    def _added_by(self, init: Json) -> float:
        """The part of an init container's share that the pod does not hold anyway, for the containers after it."""
        share = _amount(init, "share")
        later = sum(_amount(each, "share") or 0 for each in self._requests.values() if not each.get("init"))
        return max(1 - later / share, 0) if share else 1

    def _requested(self) -> Iterator[tuple[ContainerLabels, float]]:
        running = {name: request for name, request in self._requests.items() if not request.get("init")}
        sharers = ClaimSharers(map(_claim_of, running.values()))
        for name, request in running.items():
            if count := _amount(request, "count"):
                yield self._container(name).labels, sharers.part(_claim_of(request), count)

    def scene(self, cards: Mapping[str, Card], naming: Naming) -> Scene:
        scene = Scene(naming, sees_one_pod=True)
        for pid, place in naming.places.items():
            if place.pod_uid == self.pod_uid and place.container_name:
                scene.owners[pid] = self._container(place.container_name)
        active = set()
        for card in cards.values():
            profiles = {instance.uuid: instance.profile for instance in card.instances or ()}
            for process in card.processes or ():
                if owner := scene.owners.get(process.pid):
                    active.add(name := owner.labels.container)
                    self._cards_in_use.setdefault(name, {})[card.uuid] = profiles.get(process.instance, "")
        for name, request in self._requests.items():
            if not request.get("init"):
                scene.holdings += self._holdings(name, cards)
            elif name in active:
                added = self._added_by(request)
                scene.holdings += (
                    each._replace(share=each.share and each.share * added) for each in self._holdings(name, cards)
                )
        scene.requests = list(self._requested())
        return scene
