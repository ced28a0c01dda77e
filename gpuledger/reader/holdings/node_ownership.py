"""The node reader's scene, from one round's facts about the node. Pure."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from gpuledger.reader.holdings.allocations import Allocation
from gpuledger.reader.holdings.device_ids import CardIndex, Parsed, Unit
from gpuledger.reader.holdings.device_plugins import PluginResolver
from gpuledger.reader.holdings.dra import ClaimUse, Offered, dra_holdings
from gpuledger.reader.holdings.ownership import Container, Holding, Scene
from gpuledger.reader.holdings.pods import Pod
from gpuledger.reader.holdings.unlisted import Asker, picked_holdings, true_devices, unread_holdings
from gpuledger.reader.nvml.reading import FORBIDDEN, Card
from gpuledger.reader.processes.naming import Naming
from gpuledger.schema import Allocator, ContainerLabels, Problem
from gpuledger.workloads.card_pickers import PICKER_RESOURCES
from gpuledger.workloads.conventions import Conventions
from gpuledger.workloads.identity import Identity
from gpuledger.workloads.kai import reservations
from gpuledger.workloads.kinds import Kind
from gpuledger.workloads.nodes import NO_NODES, offer_from_labels
from gpuledger.workloads.objects import Json
from gpuledger.workloads.requests import KAI_FRACTION, KAI_MEMORY, ContainerRequest, PodRequest, Stage, stored_request
from gpuledger.workloads.shared_claims import ClaimSharers
from gpuledger.workloads.sharing import WHOLE_GPU, Sharing

ClaimKey = tuple[str, str, str]  # namespace, name, and the pod's UID, since a name can be used again


@dataclass(slots=True)
class Facts:
    pods: Mapping[str, Pod]  # by the UID that the node knows; those deleted a moment ago too
    # Each with the UID that its pod had when the kubelet listed it; empty if the API had no such pod.
    allocations: Sequence[tuple[Allocation, str]]
    allocatable: Mapping[Parsed, int]
    node_labels: Mapping[str, str] = field(default_factory=dict)
    offered: Mapping[tuple[str, str], Offered] = field(default_factory=dict)
    claims: Mapping[ClaimKey, Json] = field(default_factory=dict)
    queues: Mapping[tuple[str, ...], str] = field(default_factory=dict)
    unhealthy: Mapping[Parsed, int] = field(default_factory=dict)  # they are among `allocatable`
    is_current: bool = True  # else the kubelet is away, and its facts are the last that it gave
    capacity: Mapping[str, int] = field(default_factory=dict)  # the node's, of extended resources


@dataclass(slots=True)
class _Claims:
    pod: Pod
    claims: Mapping[ClaimKey, Json]

    def find(self, kind: Kind, namespace: str, name: str, uid: str = "") -> Json | None:
        return self.claims.get((namespace, name, self.pod.meta.uid))


@dataclass(slots=True)
class _Tenant:
    """A pod with its request worked out. That is done again only when one of `inputs` changes."""

    pod: Pod
    inputs: tuple[object, ...]
    request: PodRequest
    asking: dict[str, ContainerRequest]
    containers: dict[str, Container] = field(default_factory=dict)
    cards_in_use: dict[str, list[str]] = field(default_factory=dict)


def _layout(card: Card) -> tuple[object, ...]:
    """All that a scene takes from a card."""
    pids = [process.pid for process in card.processes or ()]
    return card.uuid, card.index, card.minor, card.model, card.memory_total, card.gaps, card.mig_layout, pids


def _picked_part(request: PodRequest) -> float:
    """How much of each container's count is its own, where the scheduler puts several on one card."""
    running = [ask for each in request.containers if each.stage is not Stage.INIT for ask in each.asks]
    in_all, one_by_one = (
        sum(ask.devices or 0 for ask in asks if ask.source in PICKER_RESOURCES) for asks in (request.asks, running)
    )
    return min(in_all / one_by_one, 1.0) if one_by_one else 1.0


class SceneBuilder:
    def __init__(self, node: str, conventions: Conventions) -> None:
        self._node, self._conventions = node, conventions
        self._tenants: dict[str, _Tenant] = {}
        self._reserving: set[str] = set()  # the UIDs of KAI's reservation pods
        self._facts: Facts | None = None
        self._inputs: object = None
        self._standing = Scene()

    def _tenant(self, pod: Pod, facts: Facts) -> _Tenant:
        claims = _Claims(pod, facts.claims)
        namespace = pod.meta.namespace
        known_claims = [(namespace, name, pod.meta.uid) in facts.claims for name in pod.claim_names.values()]
        earlier = self._tenants.get(pod.node_uid)
        # A pod keeps its queue when YuniKorn has forgotten its application, or has given the id to another.
        inputs = ((earlier and earlier.inputs[0]) or facts.queues.get(pod.application_ids), *known_claims)
        if earlier and (earlier.pod is pod and earlier.inputs == inputs):
            return earlier
        request = stored_request(pod.meta, pod.spec, claims, NO_NODES, self._conventions)
        tenant = _Tenant(pod, inputs, request, {container.name: container for container in request.containers})
        if earlier:
            tenant.cards_in_use = earlier.cards_in_use
            if pod.is_finished:  # nothing is asked for it any more, and its last seconds belong to the same series
                tenant.containers = {name: each._replace(has_ended=True) for name, each in earlier.containers.items()}
        return tenant

    def _container(self, tenant: _Tenant, name: str) -> Container:
        if name not in tenant.containers:
            pod, confirmed, asks = tenant.pod, tenant.inputs[0], tenant.asking.get(name)
            who = pod.identity._replace(queue=str(confirmed)) if confirmed else pod.identity
            container = Container.of(self._node, pod.meta.namespace, pod.meta.name, pod.meta.uid, name, who)
            tenant.containers[name] = container._replace(
                job_uid=pod.job_uid,
                queue_basis="confirmed" if confirmed else container.queue_basis,
                is_starting=pod.is_starting,
                has_ended=pod.is_finished,
                placed_at=pod.placed_at,
                asks_for_gpu=asks is not None,
                requested_sharing=(asks and asks.demand.sharing) or "",
            )
        return tenant.containers[name]

    def _owners(self, naming: Naming, cards: Mapping[str, Card]) -> dict[int, Container | None]:
        owners: dict[int, Container | None] = {}
        tenants: dict[int, _Tenant] = {}
        for pid, place in naming.places.items():
            tenant = self._tenants.get(place.pod_uid)
            if not place.pod_uid:
                owners[pid] = None
            elif tenant and (name := tenant.pod.container_names.get(place.container_id) or place.container_name):
                owners[pid], tenants[pid] = self._container(tenant, name), tenant
        for card in cards.values():
            for process in card.processes or ():
                if owner := owners.get(process.pid):
                    seen_on = tenants[process.pid].cards_in_use.setdefault(owner.labels.container, [])
                    if card.uuid not in seen_on:
                        seen_on.append(card.uuid)
        return owners

    def _holdings(self, facts: Facts, inventory: CardIndex) -> Iterator[Holding]:
        by_labels = offer_from_labels(WHOLE_GPU, facts.node_labels).sharing
        sharing = Sharing.MPS if by_labels is Sharing.MPS else Sharing.TIME_SLICING
        plugins = PluginResolver(inventory, facts.allocatable, sharing, self._conventions)
        reserved: dict[str, set[str]] = {}
        uses = []
        for allocation, uid in facts.allocations:
            tenant, name = self._tenants.get(uid), allocation.container
            if tenant is None:
                if uid:
                    continue  # deleted while the kubelet was away
                container = Container.of(self._node, allocation.namespace, allocation.pod, "", name, Identity())
                yield from plugins.holdings(container, allocation.devices, None, None, ())
                uses += [ClaimUse(container, None, device, None) for device in allocation.claimed]
                continue
            pod, container, asking = tenant.pod, self._container(tenant, name), tenant.asking.get(name)
            if pod.is_finished:
                continue
            ask, in_use = asking.asks[0] if asking else None, tenant.cards_in_use.get(name, ())
            devices = true_devices(allocation.devices, pod, in_use, inventory, facts.capacity)
            held = plugins.holdings(container, devices, pod, ask, in_use)
            if pod.meta.uid in self._reserving:
                reserved.update((holding.card, pod.kai_groups) for holding in held)
                continue
            yield from held
            for device in allocation.claimed:
                uses.append(
                    ClaimUse(container, pod, device, facts.claims.get((pod.meta.namespace, device.claim, pod.meta.uid)))
                )
        yield from dra_holdings(uses, facts.offered, inventory)
        if reserved:
            yield from self._kai_holdings(plugins, reserved)

    def _running(self) -> Iterator[_Tenant]:
        tenants = self._tenants.values()
        return (each for each in tenants if not each.pod.is_finished and each.pod.meta.uid not in self._reserving)

    def _unlisted_holdings(self, facts: Facts, inventory: CardIndex, listed: Sequence[Holding]) -> Iterator[Holding]:
        known = {holding.container.key for holding in listed}
        for tenant in self._running():
            askers = [
                Asker(self._container(tenant, name), request, tenant.cards_in_use.get(name, ()))
                for name, request in tenant.asking.items()
            ]
            picked = list(picked_holdings(tenant.pod, askers, inventory, facts.capacity))
            known.update(holding.container.key for holding in picked)
            yield from picked
            for asker in (each for each in askers if each.container.key not in known):
                yield from unread_holdings(tenant.pod, asker)

    def _inferred_holdings(self, facts: Facts, scene: Scene) -> Iterator[Holding]:
        """A pod that started while the kubelet is away was given what it asked for, or it would not run."""
        listed = {holding.container.key for holding in scene.holdings}
        counts = set(scene.replicas.values())
        for tenant in self._running():
            for name, asking in () if tenant.pod.is_starting else tenant.asking.items():
                container, ask = self._container(tenant, name), asking.asks[0]
                if container.key in listed or asking.stage is Stage.INIT or not ask.devices:
                    continue
                offer = offer_from_labels(ask.source, facts.node_labels)
                each = 1 / min(counts) if len(counts) == 1 and not offer.mig_profile else offer.share
                is_plain = ask.claim is None and ask.sharing is not Sharing.FRACTION
                share = (each and each * ask.devices) if is_plain else ask.share
                cards = tenant.cards_in_use.get(name, [])[: ask.devices]
                # Each card that it has opened has one of its devices. Where the others are is not known.
                for card, devices in Counter([*cards, *[""] * (ask.devices - len(cards))]).items():
                    part = share and share * devices / ask.devices
                    yield Holding(
                        container, card, Allocator.UNKNOWN, "", part, devices, is_declared=True, is_inferred=True
                    )

    def _kai_holdings(self, plugins: PluginResolver, reserved: Mapping[str, set[str]]) -> Iterator[Holding]:
        for tenant in self._running():
            for name, asking in tenant.asking.items():
                for ask in asking.asks:
                    if ask.source in (KAI_FRACTION, KAI_MEMORY):
                        in_use = tenant.cards_in_use.get(name, ())
                        yield from plugins.kai_holdings(
                            self._container(tenant, name), tenant.pod, ask, reserved, in_use
                        )

    def _requests(self) -> Iterator[tuple[ContainerLabels, float]]:
        """Made so that a plain sum is the scheduler's total: a shared claim is split, and a placeholder is left out."""
        tenants = [each for each in self._running() if each.asking and not each.pod.identity.is_placeholder]
        sharers = ClaimSharers(
            ask.named_claim(tenant.pod.meta.namespace)
            for tenant in tenants
            for asking in tenant.asking.values()
            for ask in asking.asks
            if asking.stage is not Stage.INIT
        )
        for tenant in tenants:
            if (total := tenant.request.demand.devices) is None:
                continue
            counted: dict[str, float] = defaultdict(int)
            picked = _picked_part(tenant.request)
            inits = [asking for asking in tenant.asking.values() if asking.stage is Stage.INIT]
            for asking in tenant.asking.values():
                if asking.stage is Stage.INIT:
                    continue
                devices = 0.0
                for ask in asking.asks:
                    count = (ask.devices or 0) * (picked if ask.source in PICKER_RESOURCES else 1)
                    devices += sharers.part(ask.named_claim(tenant.pod.meta.namespace), count)
                    counted[ask.source] = count if ask.claim else counted[ask.source] + count
                yield self._container(tenant, asking.name).labels, devices
            if inits and (excess := round(total - sum(counted.values()))) > 0:
                largest = max(inits, key=lambda asking: asking.demand.devices or 0)
                yield self._container(tenant, largest.name).labels, excess

    def build(self, facts: Facts, cards: Mapping[str, Card], naming: Naming) -> Scene:
        """In most rounds only the figures have moved, and all else stands as it was."""
        is_same = facts == self._facts
        if not is_same:
            self._facts, self._tenants = facts, {uid: self._tenant(pod, facts) for uid, pod in facts.pods.items()}
        inputs = (naming.places, [_layout(card) for card in cards.values()])
        if not is_same or inputs != self._inputs:
            self._inputs, self._standing = inputs, self._work_out(facts, cards, naming)
        return replace(self._standing, naming=naming, problems=dict(self._standing.problems))

    def _work_out(self, facts: Facts, cards: Mapping[str, Card], naming: Naming) -> Scene:
        inventory = CardIndex(cards)
        # KAI's own pod never opens the card, so one that does is a tenant that imitates it.
        working = {place.pod_uid for place in naming.places.values()}
        self._reserving = reservations([pod.meta for pod in facts.pods.values()], self._conventions) - working
        scene = Scene(naming, self._owners(naming, cards), list(self._holdings(facts, inventory)))
        scene.requests = list(self._requests())
        replicas: Counter[str] = Counter()
        unhealthy: Counter[str] = Counter()
        for parsed, count in facts.allocatable.items():
            if part := inventory.part(parsed):
                scene.offered_cards.add(part.card)
                if parsed.pci_address:
                    scene.passed_through.add(part.card)
                if parsed.unit is not Unit.MEMORY:
                    replicas[part.card] += count
                    unhealthy[part.card] += facts.unhealthy.get(parsed, 0)
        scene.replicas, scene.unhealthy_replicas = dict(replicas), dict(unhealthy)
        for device in filter(lambda device: device.card, facts.offered.values()):
            scene.offered_cards.add(card := inventory.whole(device.card).card)
            if device.is_passthrough:
                scene.passed_through.add(card)
        unplaced = [holding for holding in scene.holdings if not holding.card]
        scene.holdings += list(self._unlisted_holdings(facts, inventory, scene.holdings))
        if not facts.is_current:
            scene.holdings, scene.holdings_are_current = (
                [*scene.holdings, *self._inferred_holdings(facts, scene)],
                False,
            )
        mig_cards = [card for card in cards.values() if card.instances is not None]
        if any(card.gaps.get("processes") == FORBIDDEN or (unplaced and not card.instances) for card in mig_cards):
            scene.problems[Problem.MIG_HIDDEN] = ""
        elif unplaced and cards:
            scene.problems[Problem.UNKNOWN_DEVICE] = f"held by {unplaced[0].container.labels.pod}"
        return scene
