"""The node reader's view of the world: the kubelet, and this node's own pods, slices and labels."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple, Protocol, TypeVar

from gpuledger.cluster.cache import State, WatchCache
from gpuledger.cluster.client import Client
from gpuledger.cluster.yunikorn import YuniKorn
from gpuledger.reader.allocations import Allocation, DeviceId
from gpuledger.reader.answers import Answers
from gpuledger.reader.device_ids import Parsed, count_allocatable, gpu_device
from gpuledger.reader.dra_holdings import Offered, by_name, claim_essentials, offered_devices
from gpuledger.reader.kubelet import KubeletError
from gpuledger.reader.node_scene import ClaimKey, Facts, SceneBuilder
from gpuledger.reader.pods import Pod, node_pod
from gpuledger.reader.reading import Card
from gpuledger.reader.scene import Naming, Scene
from gpuledger.schema import Problem
from gpuledger.workloads import kinds
from gpuledger.workloads.conventions import Conventions
from gpuledger.workloads.objects import Json, strings
from gpuledger.workloads.sharing import DRA_DRIVER

T_co = TypeVar("T_co", covariant=True)

PAUSE_LABEL = "gpuledger.io/paused"
_ALLOCATABLE_ROUNDS = 6  # the list can be huge, and seldom changes
_DELETED_ROUNDS = 3  # a deleted pod's last samples are still to come


class PodResources(Protocol):
    def allocations(self) -> list[Allocation]: ...

    def allocatable(self) -> tuple[DeviceId, ...]: ...


def asks_for_pause(labels: Mapping[str, str]) -> bool:
    """The labels by which the GPU Operator tells its own monitors to leave, and one for doing so by hand."""
    return (
        labels.get(PAUSE_LABEL) == "true"
        or labels.get("nvidia.com/mig.config.state") in ("pending", "rebooting")
        or labels.get("nvidia.com/gpu-driver-upgrade-state") == "pod-restart-required"
        or any(key.startswith("nvidia.com/gpu.deploy.") and "paused-for-" in value for key, value in labels.items())
    )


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


def watch_node(client: Client, node: str, conventions: Conventions) -> NodeApi:
    on_node, named = f"spec.nodeName={node}", f"metadata.name={node}"
    pods = WatchCache(client, kinds.POD, partial(node_pod, conventions=conventions), fields=on_node)
    slices = WatchCache(client, kinds.RESOURCE_SLICE, offered_devices, fields=on_node)
    labels = WatchCache(
        client, kinds.NODE, lambda obj: strings(obj, "metadata", "labels"), fields=named, metadata_only=True
    )
    for cache in (pods.start(), slices.start(), labels.start()):
        cache.settled.wait(3)
    return NodeApi(pods, slices, labels, partial(client.get, kinds.RESOURCE_CLAIM, timeout=5))


class NodeWorld:
    def __init__(
        self, node: str, api: NodeApi, kubelet: PodResources, yunikorn: YuniKorn | None, conventions: Conventions
    ) -> None:
        self._pods, self._slices, self._labels, read_claim = api
        self._kubelet, self._yunikorn, self._conventions = kubelet, yunikorn, conventions
        self._builder = SceneBuilder(node, conventions)
        self._claims: Answers[ClaimKey, Json] = Answers(lambda key: claim_essentials(read_claim(*key[:2]) or {}))
        self._queues = Answers(self._read_queue)
        self._remembered: dict[str, tuple[int, Pod]] = {}
        self._allocations: list[tuple[Allocation, str]] = []
        self._allocatable: dict[Parsed, int] = {}
        self._allocatable_due = 0
        self._seen_devices: set[DeviceId] = set()
        self._round = 0

    def _node_labels(self) -> dict[str, str]:
        return next(iter(self._labels.values()), {})

    def wants_pause(self) -> bool:
        return asks_for_pause(self._node_labels())

    def _read_queue(self, application_ids: tuple[str, ...]) -> str | None:
        return next(filter(None, map(self._yunikorn.queue_of, application_ids)), None) if self._yunikorn else None

    def _current_pods(self, naming: Naming) -> dict[str, Pod]:
        """A deleted pod counts as finished, and stays known while it has processes."""
        live = {pod.node_uid: pod for pod in self._pods.values()}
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
            # An unhealthy card is missing from the list, yet its holders still hold the same share of it.
            counted = count_allocatable(self._kubelet.allocatable(), self._conventions)
            held = {gpu_device(device, self._conventions) for device in devices}
            self._allocatable = {key: count for key, count in self._allocatable.items() if key in held} | counted
            self._allocatable_due = self._round + _ALLOCATABLE_ROUNDS
        self._seen_devices = devices

    def _problems(self) -> dict[Problem, str]:
        problems: dict[Problem, str] = {}
        if self._pods.state is not State.SYNCED:
            problems[Problem.API_SERVER] = f"the watch is {self._pods.state}"
        elif self._labels.state is State.SYNCED and not self._labels.values():
            problems[Problem.API_SERVER] = "there is no node of this name; check --node-name"
        if self._slices.state is State.FORBIDDEN or (self._claims.error and self._claims.error.forbidden):
            problems[Problem.DRA_FORBIDDEN] = ""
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
        # Every claim of a pod that has a GPU by claim: one that is not read could be for a GPU too.
        claims = self._claims.collect(
            (each.namespace, name, running[uid].meta.uid)
            for each, uid in self._allocations
            if uid in running and any(device.driver == DRA_DRIVER for device in each.claimed)
            for name in (*(device.claim for device in each.claimed), *running[uid].claim_names.values())
        )
        on_gpus = {uid for _, uid in self._allocations} | {place.pod_uid for place in naming.places.values()}
        queues = self._queues.collect(
            pod.application_ids
            for uid, pod in running.items()
            if self._yunikorn and pod.application_ids and uid in on_gpus
        )
        offered = by_name(self._slices.values())
        facts = Facts(pods, self._allocations, self._allocatable, self._node_labels(), offered, claims, queues)
        scene = self._builder.build(facts, cards, naming)
        scene.problems |= self._problems()
        if failure:
            scene.problems[Problem.KUBELET], scene.holdings_are_current = failure, False
        return scene
