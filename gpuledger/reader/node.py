"""The node reader's view of the world: the kubelet, and this node's own pods, slices and labels."""

import re
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Generic, NamedTuple, Protocol, TypeVar

from gpuledger import moved_name
from gpuledger.cluster.cache import State, WatchCache
from gpuledger.cluster.client import Client
from gpuledger.cluster.yunikorn import YuniKorn
from gpuledger.reader.holdings.allocations import Allocation, DeviceId
from gpuledger.reader.holdings.background_lookups import BackgroundLookups
from gpuledger.reader.holdings.device_ids import Parsed, gpu_device
from gpuledger.reader.holdings.dra import Offered, by_name, claim_essentials, offered_devices, passes_through
from gpuledger.reader.holdings.kubelet import KubeletError
from gpuledger.reader.holdings.node_ownership import ClaimKey, Facts, SceneBuilder
from gpuledger.reader.holdings.ownership import Scene
from gpuledger.reader.holdings.pauses import Handovers, asks_for_pause
from gpuledger.reader.holdings.placeholders import PlaceholderOwners, ReadPod
from gpuledger.reader.holdings.pods import Pod, node_pod
from gpuledger.reader.holdings.replicas import Division, divisions
from gpuledger.reader.nvml.reading import Card
from gpuledger.reader.processes.naming import Naming
from gpuledger.schema import Problem
from gpuledger.workloads import kinds
from gpuledger.workloads.conventions import Conventions
from gpuledger.workloads.objects import Json, mapping, strings, text
from gpuledger.workloads.quantity import parse_quantity
from gpuledger.workloads.sharing import looks_like_gpu

T_co = TypeVar("T_co", covariant=True)

_ALLOCATABLE_ROUNDS = 6  # the list can be huge, and seldom changes
_POD_NAME = re.compile(r"[-.a-z0-9]+")  # a tenant may write anything in an owner reference
_DELETED_ROUNDS = 3  # a deleted pod's last samples are still to come


class PodResources(Protocol):
    def allocations(self) -> list[Allocation]: ...

    def allocatable(self) -> tuple[DeviceId, ...]: ...


class Watched(Protocol[T_co]):
    @property
    def state(self) -> State: ...

    def values(self) -> Sequence[T_co]: ...


class NodeApi(NamedTuple):
    """All that the reader takes from the API server. None of it is cluster-wide."""

    pods: Watched[Pod]
    slices: Watched[list[Offered]]
    labels: Watched[dict[str, str]]
    read_claim: Callable[[str, str], Json | None]
    capacity: Watched[dict[str, int]] | None = None
    read_pod: ReadPod | None = None


class _NodeState(NamedTuple):
    labels: dict[str, str]
    capacity: dict[str, int]  # of the extended resources


def _node_state(node: Json) -> _NodeState:
    amounts = mapping(node, "status", "capacity").items()
    capacity = {name: int(parse_quantity(amount) or 0) for name, amount in amounts if "/" in name}
    return _NodeState(strings(node, "metadata", "labels"), capacity)


@dataclass
class _PartOfNode(Generic[T_co]):
    """One watch serves both parts."""

    cache: WatchCache[_NodeState]
    part: Callable[[_NodeState], T_co]

    @property
    def state(self) -> State:
        return self.cache.state

    def values(self) -> list[T_co]:
        return list(map(self.part, self.cache.values()))


def _claim_key(pod: Pod, name: str) -> ClaimKey:
    return pod.meta.namespace, name, pod.meta.uid


def read_one_pod(client: Client, conventions: Conventions, namespace: str, name: str) -> Pod | None:
    """As a list of one, which the reader has the right to."""
    listed = client.list(kinds.POD, namespace, fields=f"metadata.name={name}") if _POD_NAME.fullmatch(name) else ()
    return next((node_pod(pod, conventions) for pod in listed if text(pod, "metadata", "name") == name), None)


def watch_node(client: Client, node: str, conventions: Conventions) -> NodeApi:
    on_node, named = f"spec.nodeName={node}", f"metadata.name={node}"
    pods = WatchCache(client, kinds.POD, partial(node_pod, conventions=conventions), fields=on_node)
    slices = WatchCache(client, kinds.RESOURCE_SLICE, offered_devices, fields=on_node)
    itself = WatchCache(client, kinds.NODE, _node_state, fields=named)
    for cache in (pods.start(), slices.start(), itself.start()):
        cache.settled.wait(3)
    labels, capacity = _PartOfNode(itself, lambda each: each.labels), _PartOfNode(itself, lambda each: each.capacity)
    read_claim, read_pod = (
        partial(client.get, kinds.RESOURCE_CLAIM, timeout=5),
        partial(read_one_pod, client, conventions),
    )
    return NodeApi(pods, slices, labels, read_claim, capacity, read_pod)


class NodeWorld:
    def __init__(
        self,
        node: str,
        api: NodeApi,
        kubelet: PodResources,
        yunikorn: YuniKorn | None,
        conventions: Conventions,
        monotonic: Callable[[], float] = time.monotonic,
    ) -> None:
        self._pods, self._slices, self._labels, read_claim, self._capacity, read_pod = api
        self._placeholders = PlaceholderOwners(read_pod)
        self._monotonic, self._handovers = monotonic, Handovers()
        self._kubelet, self._yunikorn, self._conventions = kubelet, yunikorn, conventions
        self._builder = SceneBuilder(node, conventions)
        self._claims: BackgroundLookups[ClaimKey, Json] = BackgroundLookups(
            lambda key: claim_essentials(read_claim(*key[:2]) or {})
        )
        self._queues = BackgroundLookups(self._read_queue)
        self._remembered: dict[str, tuple[int, Pod]] = {}
        self._allocations: list[tuple[Allocation, str]] = []
        self._divisions: dict[Parsed, Division] = {}
        self._allocatable_due = 0
        self._seen_devices: set[DeviceId] = set()
        self._round = 0

    def _node_labels(self) -> dict[str, str]:
        return next(iter(self._labels.values()), {})

    def _node_capacity(self) -> dict[str, int]:
        return next(iter(self._capacity.values()), {}) if self._capacity else {}

    def wants_pause(self) -> bool:
        return self._handovers.wants_pause or asks_for_pause(self._node_labels())

    def _read_queue(self, application_ids: tuple[str, ...]) -> str | None:
        return next(filter(None, map(self._yunikorn.queue_of, application_ids)), None) if self._yunikorn else None

    def _current_pods(self, naming: Naming) -> dict[str, Pod]:
        """A deleted pod counts as finished, and stays known while it has processes."""
        live = self._placeholders.adopt({pod.node_uid: pod for pod in self._pods.values()})
        with_processes = {place.pod_uid for place in naming.places.values()}
        remembered = {uid: (self._round, pod) for uid, pod in live.items()}
        for uid, (seen, pod) in self._remembered.items():
            if uid not in live and (uid in with_processes or self._round - seen <= _DELETED_ROUNDS):
                remembered[uid] = seen, pod if pod.is_finished else replace(pod, is_finished=True)
        self._remembered = remembered
        return {uid: pod for uid, (_, pod) in remembered.items()}

    def _ask_kubelet(self, pods: Mapping[str, Pod]) -> None:
        allocations = self._kubelet.allocations()
        # Of two pods with one name, the one that is not finished sorts last, and wins.
        ordered = sorted(pods.values(), key=lambda pod: not pod.is_finished)
        uids = {(pod.meta.namespace, pod.meta.name): pod.node_uid for pod in ordered}
        self._allocations = [(each, uids.get((each.namespace, each.pod), "")) for each in allocations]
        devices = {device for each in allocations for device in each.devices}
        is_new = any(gpu_device(device, self._conventions) for device in devices - self._seen_devices)
        if is_new or self._round >= self._allocatable_due:
            capacity = self._node_capacity()
            self._divisions = divisions(
                self._kubelet.allocatable(), devices, capacity, self._node_labels(), self._divisions, self._conventions
            )
            self._allocatable_due = self._round + _ALLOCATABLE_ROUNDS
        self._seen_devices = devices

    def _read_claims(self, running: Mapping[str, Pod], can_pass_through: bool, naming: Naming) -> dict[ClaimKey, Json]:
        """Every claim of a pod that has a GPU by claim, or is on a card: one not read could be for a GPU too."""
        names: dict[str, list[str]] = defaultdict(list)
        for each, uid in self._allocations:
            if each.claimed and uid in running and any(looks_like_gpu(device.driver) for device in each.claimed):
                names[uid] += [*(device.claim for device in each.claimed), *running[uid].all_claims]
        # The kubelet need not list a claim until it is prepared, and a handover waits for us before that.
        on_cards = {place.pod_uid for place in naming.places.values()}
        for uid, pod in running.items():
            if (can_pass_through or uid in on_cards) and (claims := pod.all_claims):
                names[uid] += claims
        return self._claims.collect(_claim_key(running[uid], name) for uid in names for name in names[uid])

    def _problems(self) -> dict[Problem, str]:
        problems: dict[Problem, str] = {}
        if self._pods.state is not State.SYNCED:
            problems[Problem.API_SERVER] = f"the watch is {self._pods.state}"
        elif self._labels.state is State.SYNCED and not self._labels.values():
            problems[Problem.API_SERVER] = "there is no node of this name; check --node-name"
        if self._slices.state is State.FORBIDDEN or (self._claims.error and self._claims.error.forbidden):
            problems[Problem.DRA_FORBIDDEN] = ""
        elif self._claims.error:
            problems.setdefault(Problem.API_SERVER, f"a ResourceClaim cannot be read: {self._claims.error}")
        if error := self._placeholders.error:
            problems.setdefault(Problem.API_SERVER, f"the pod behind a placeholder cannot be read: {error}")
        if self._queues.error:
            problems[Problem.YUNIKORN] = str(self._queues.error)
        return problems

    def scene(self, cards: Mapping[str, Card], naming: Naming) -> Scene:
        self._round += 1
        pods, failure = self._current_pods(naming), None
        try:
            self._ask_kubelet(pods)
        except KubeletError as error:
            failure = str(error)
        running = {uid: pod for uid, pod in pods.items() if not pod.is_finished}
        offered = by_name(self._slices.values())
        claims = self._read_claims(running, any(device.is_passthrough for device in offered.values()), naming)
        claimants = {uid for (_, _, uid), claim in claims.items() if passes_through(claim, offered)}
        unprepared = {pod.meta.uid for pod in running.values() if not pod.is_prepared}
        self._handovers.update(claimants, unprepared, self._monotonic())
        on_gpus = {uid for _, uid in self._allocations} | {place.pod_uid for place in naming.places.values()}
        queues = self._queues.collect(
            pod.application_ids
            for uid, pod in running.items()
            if self._yunikorn and pod.application_ids and uid in on_gpus
        )
        allocatable = {part: each.devices for part, each in self._divisions.items()}
        facts = Facts(pods, self._allocations, allocatable, self._node_labels(), offered, claims, queues)
        facts.unhealthy = {part: each.unhealthy for part, each in self._divisions.items()}
        facts.is_current, facts.capacity = failure is None, self._node_capacity()
        scene = self._builder.build(facts, cards, naming)
        scene.problems |= self._problems() | ({Problem.KUBELET: failure} if failure else {})
        return scene


if not TYPE_CHECKING:  # which would take any misspelt name for a moved one
    __getattr__ = partial(moved_name, __name__)
