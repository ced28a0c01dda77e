"""What the webhook knows of the cluster: watch caches, and a bounded direct read where one misses."""

import re
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

from gpuledger.cluster.cache import State, WatchCache
from gpuledger.cluster.client import Client
from gpuledger.cluster.errors import ApiError
from gpuledger.workloads import kinds
from gpuledger.workloads.consumable import node_slice
from gpuledger.workloads.conventions import Conventions
from gpuledger.workloads.identity import parent_essentials
from gpuledger.workloads.kinds import Kind
from gpuledger.workloads.nodes import GpuNode, NodePool, gpu_node
from gpuledger.workloads.objects import Json, mapping, only, text
from gpuledger.workloads.sidecar import LABEL as SIDECAR_LABEL
from webhook.direct_reads import READ_BUDGET as READ_BUDGET
from webhook.direct_reads import DirectReads
from webhook.earlier_runs import RunIndex, earlier_run
from webhook.given_up import GivenUp, Reason
from webhook.metrics import Metrics
from webhook.remedy import offered_replicas
from webhook.sidecar_fit import Surroundings

T = TypeVar("T")
V = TypeVar("V")

_NATIVE_SIDECARS = (1, 29)


class WouldWaitError(Exception):
    """The answer needs a direct read, and the caller must not wait: it is on the event loop."""


class _Node(NamedTuple):
    gpus: GpuNode
    kubelet: tuple[int, ...]


def _release(version: str) -> tuple[int, ...]:
    match = re.match(r"v?(\d+)\.(\d+)", version)
    return (int(match[1]), int(match[2])) if match else _NATIVE_SIDECARS


def _node(node: Json, conventions: Conventions) -> _Node | None:
    gpus = gpu_node(node, conventions)
    return gpus and _Node(gpus, _release(text(node, "status", "nodeInfo", "kubeletVersion")))


def _spec_only(*keys: str) -> Callable[[Json], Json]:
    return lambda obj: {"spec": only(mapping(obj, "spec"), *keys)}


def _namespace(obj: Json) -> Json:
    return {"metadata": {"labels": only(mapping(obj, "metadata", "labels"), SIDECAR_LABEL)}}


def _policy(obj: Json) -> Json:
    return {"metadata": only(mapping(obj, "metadata"), "name", "namespace"), **only(obj, "spec", "status")}


def _uncached(obj: Json) -> Json:
    """Of a placeholder's pod, a pod group or a DeviceClass."""
    return only(obj, "metadata") | {"spec": only(mapping(obj, "spec"), "schedulerName", "queue", "selectors", "config")}


def _by_namespace(objects: Iterable[Json]) -> dict[str, list[Json]]:
    grouped = defaultdict(list)
    for obj in objects:
        grouped[text(obj, "metadata", "namespace")].append(obj)
    return grouped


class _Derived(Generic[T, V]):
    """A value made from a cache's contents, and made again only when they change."""

    def __init__(self, cache: WatchCache[T], make: Callable[[list[T]], V], also: WatchCache[Any] | None = None) -> None:
        """`also` is another cache that `make` reads."""
        self.cache, self._make, self._also = cache, make, also or cache
        self._made = (cache.revision, self._also.revision), make([])

    def get(self) -> V:
        if self._made[0] != (revision := (self.cache.revision, self._also.revision)):
            self._made = revision, self._make(self.cache.values())
        return self._made[1]


class Caches:
    def __init__(
        self, client: Client, conventions: Conventions, metrics: Metrics, for_sidecar: bool, for_advice: bool = False
    ) -> None:
        self._client, self._direct = client, DirectReads(client, metrics)
        self._parent = parent = partial(parent_essentials, conventions=conventions)
        objects = [WatchCache(client, kind, parent, metadata_only=True) for kind in kinds.JOB_KINDS.values()]
        objects += [
            WatchCache(client, kinds.POD_GROUP, _spec_only("queue")),
            WatchCache(client, kinds.CLAIM_TEMPLATE, _spec_only("spec")),
            WatchCache(client, kinds.RESOURCE_CLAIM, _spec_only("devices")),
        ]
        nodes = WatchCache(client, kinds.NODE, partial(_node, conventions=conventions))
        slices = WatchCache(client, kinds.RESOURCE_SLICE, node_slice)
        self.pool = _Derived(nodes, lambda found: NodePool((node.gpus for node in found), slices.values()), slices)
        self.replicas = _Derived(nodes, lambda found: offered_replicas(node.gpus for node in found))
        self._oldest_kubelet = _Derived(nodes, lambda found: min([_NATIVE_SIDECARS, *(node.kubelet for node in found)]))
        self._limit_ranges = _Derived(WatchCache(client, kinds.LIMIT_RANGE, _policy), _by_namespace)
        self._quotas = _Derived(WatchCache(client, kinds.RESOURCE_QUOTA, _policy), _by_namespace)
        self._server_release: tuple[int, ...] | None = None
        self._for_sidecar = for_sidecar
        self.all: list[WatchCache[Any]] = [nodes, slices, *objects]
        if for_sidecar:
            objects.append(WatchCache(client, kinds.NAMESPACE, _namespace, metadata_only=True))
            self.all += [objects[-1], self._limit_ranges.cache, self._quotas.cache]
        self.objects = {cache.kind: cache for cache in objects}
        self._needed, self.runs = list(self.all), RunIndex()
        if for_advice:
            self.all.append(WatchCache(client, kinds.GPU_USAGE, earlier_run, on_replace=self.runs.replace))

    def start(self) -> None:
        for cache in self.all:
            cache.start()
        if self._for_sidecar:
            threading.Thread(target=self._learn_server_release, daemon=True).start()

    def _learn_server_release(self) -> None:
        while self._server_release is None:
            try:
                self._server_release = _release(text(self._client.get_path("/version"), "gitVersion"))
            except ApiError:
                time.sleep(2)

    @property
    def settled(self) -> bool:
        return all(cache.settled.is_set() for cache in self._needed)

    def surroundings(self, namespace: str) -> Surroundings:
        blind = (State.STARTING, State.FORBIDDEN)
        if self._server_release is None or self._limit_ranges.cache.state in blind or self._quotas.cache.state in blind:
            return Surroundings(obstacle="the namespace's quotas and LimitRanges could not be read")
        if min(self._server_release, self._oldest_kubelet.get()) < _NATIVE_SIDECARS:
            return Surroundings(obstacle="native sidecars need Kubernetes 1.29, on the GPU nodes too")
        return Surroundings(self._limit_ranges.get().get(namespace, ()), self._quotas.get().get(namespace, ()))

    def read(self, cache: WatchCache[Json], namespace: str, name: str, uid: str) -> Future[Json | None]:
        return self._direct.read(cache.kind, namespace, name, uid, cache.reduce, cache.metadata_only)

    def read_if_allowed(self, kind: Kind, namespace: str, name: str, uid: str) -> Future[Json | None] | None:
        """For a kind that is not cached. The chart need not give the right to it, but an operator may."""
        if self._direct.is_closed(kind, namespace):
            return None
        is_owner = kind not in (kinds.POD, kinds.KAI_POD_GROUP, kinds.DEVICE_CLASS)
        return self._direct.read(kind, namespace, name, uid, self._parent if is_owner else _uncached, is_owner)


def _if_same(found: Json | None, uid: str) -> Json | None:
    return found if not uid or text(found, "metadata", "uid") == uid else None


class CachedView:
    """The cluster as far as the caches have it."""

    def __init__(self, caches: Caches) -> None:
        self._objects, self.runs = caches.objects, caches.runs
        self.nodes, self.replicas = caches.pool.get, caches.replicas.get

    def find(self, kind: Kind, namespace: str, name: str, uid: str = "") -> Json | None:
        cache = self._objects.get(kind)
        return _if_same(cache.get(namespace, name), uid) if cache else None


class View:
    """The cluster as one review sees it. With no deadline, it must not wait at all."""

    def __init__(self, caches: Caches, deadline: float | None) -> None:
        self._caches, self._deadline = caches, deadline
        self.nodes = caches.pool.get
        self.surroundings = caches.surroundings
        self.given_up: list[GivenUp] = []

    def find(self, kind: Kind, namespace: str, name: str, uid: str = "") -> Json | None:
        if not name:
            return None
        cache = self._caches.objects.get(kind)
        if cache is None:
            read = self._caches.read_if_allowed(kind, namespace, name, uid)
        elif (found := _if_same(cache.get(namespace, name), uid)) is not None:
            return found
        elif cache.state is State.FORBIDDEN:
            self._give_up(kind, name, Reason.FORBIDDEN)
            return None
        else:
            read = self._caches.read(cache, namespace, name, uid)
        if read is None:
            return None
        try:
            return _if_same(self._wait_for(read), uid)
        except TimeoutError:
            reason = Reason.SLOW
        except ApiError as error:
            if error.forbidden and cache is None:
                return None
            reason = Reason.FORBIDDEN if error.forbidden else Reason.FAILED
        found = _if_same(cache.get(namespace, name), uid) if cache else None  # the watch may have brought it since
        if found is None:
            self._give_up(kind, name, reason)
        return found

    def _wait_for(self, read: Future[Json | None]) -> Json | None:
        if self._deadline is None and not read.done():
            raise WouldWaitError
        is_down = any(each.reason is not Reason.FORBIDDEN for each in self.given_up)
        return read.result(0 if is_down else max((self._deadline or 0) - time.monotonic(), 0))

    def _give_up(self, kind: Kind, name: str, reason: Reason) -> None:
        if all(each[:2] != (kind.name, name) for each in self.given_up):
            self.given_up.append(GivenUp(kind.name, name, reason))
