"""What `listing` reads, kept current by watches, for a process that looks again and again."""

import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple, TypeVar

from gpuledger.cluster import assembly
from gpuledger.cluster.assembly import JobEntry, PodEntry
from gpuledger.cluster.cache import BRIEF_WATCH, State, WatchCache
from gpuledger.cluster.client import Client
from gpuledger.cluster.errors import ApiError
from gpuledger.cluster.inventory import Inventory
from gpuledger.cluster.kept import Packed, shared, without_bookkeeping
from gpuledger.cluster.listing import OURS, served_groups
from gpuledger.cluster.nodes import NodeView, dra_device_counts, node_view, slice_essentials, with_dra
from gpuledger.cluster.plugin_config import PluginPods
from gpuledger.cluster.pods import pod_place
from gpuledger.cluster.setup import Admission
from gpuledger.workloads import kinds
from gpuledger.workloads.conventions import Conventions
from gpuledger.workloads.kinds import NO_LOOKUP, Kind, KnownObjects
from gpuledger.workloads.objects import Json, field, strings

T = TypeVar("T")

_ALIVE_WITHIN = 5.0
_FIRST_LISTS = 300.0
_CATCHING_UP = 3.0


class _KeptJob(NamedTuple):
    parent: Json
    packed: Packed[JobEntry]


class _KeptPod(NamedTuple):
    node: str
    address: str
    plugin: PluginPods | None
    packed: Packed[PodEntry] | None


def _allowed(cache: WatchCache[T]) -> list[T]:
    return [] if cache.state is State.FORBIDDEN else cache.in_order()


def _if_allowed(cache: WatchCache[T]) -> list[T]:
    if cache.state is State.FORBIDDEN:
        raise ApiError(str(cache.error), 403)
    return cache.in_order()


class WatchedCluster:
    """Call `confirm` before each look. Nothing is watched until the first, and a stopped one is of no more use."""

    def __init__(self, client: Client, conventions: Conventions, namespace: str = "") -> None:
        self.namespace, self._client, self._conventions = namespace, client, conventions
        self._waiting: list[WatchCache[Any]] = []  # for their API group
        self._started: list[WatchCache[Any]] = []
        self._supporting = [
            self._watch(kind, assembly.as_support, "" if kind in assembly.CLUSTER_WIDE else namespace)
            for kind in assembly.SUPPORTING
        ]
        self._jobs = [self._watch(kind, self._kept_job, namespace) for kind in kinds.JOB_KINDS.values()]
        self._pods = self._watch(kinds.POD, self._kept_pod, namespace)
        self._nodes = self._watch(kinds.NODE, lambda node: node_view(node, {}, conventions))
        self._slices = self._watch(kinds.RESOURCE_SLICE, slice_essentials)
        self._admission = self._watch(kinds.WEBHOOK_CONFIGURATION, Admission.of, labels=OURS)
        self._namespaces = self._watch(
            kinds.NAMESPACE,
            lambda each: strings(without_bookkeeping(each), "metadata", "annotations"),
            fields=namespace and f"metadata.name={namespace}",
            metadata_only=True,
        )
        self._selections: dict[tuple[str, str], WatchCache[Any]] = {}

    def _watch(
        self, kind: Kind, reduce: Callable[[Json], T | None], namespace: str = "", **options: Any
    ) -> WatchCache[T]:
        typed = {"kind": kind.name, "apiVersion": f"{kind.group}/{kind.versions[0]}".lstrip("/")}  # a list omits them
        cache = WatchCache(
            self._client, kind, lambda obj: reduce(obj | typed), namespace=namespace, watch_for=BRIEF_WATCH, **options
        )
        self._waiting.append(cache)
        return cache

    def _kept_job(self, obj: Json) -> _KeptJob:
        return _KeptJob(shared(assembly.as_parent(obj, self._conventions)), Packed.of(obj))

    def _kept_pod(self, pod: Json) -> _KeptPod:
        node, address = pod_place(pod)
        (plugin := PluginPods()).notice(pod)
        # Only through a claim can another object decide whether it has an entry.
        counts = field(pod, "spec", "resourceClaims") or assembly.pod_entry(pod, NO_LOOKUP, self._conventions)
        return _KeptPod(shared(node), address, plugin if plugin.seen else None, Packed.of(pod) if counts else None)

    def _fault(self, cache: WatchCache[Any]) -> str:
        if (error := cache.error) is None and cache.state is State.SYNCED:
            return ""
        if cache not in (self._pods, self._namespaces):
            # The jobs of a kind that could be seen before would look deleted.
            is_lost = cache.has_listed and cache in self._jobs
            if cache.state is State.ABSENT or (cache.state is State.FORBIDDEN and not is_lost):
                return ""
        return f"cannot watch {cache.kind}: {error or 'the first list has not ended'}"

    def _start(self, groups: set[str]) -> None:
        starting = [cache.start() for cache in self._waiting if cache.kind.group in groups]
        self._waiting = [cache for cache in self._waiting if cache not in starting]
        self._started += starting
        deadline = time.monotonic() + _FIRST_LISTS
        for cache in starting:
            cache.settled.wait(max(deadline - time.monotonic(), 0))

    def confirm(self) -> None:
        """Raises ApiError unless all is current and whole. Its one request also shows a new API group."""
        self._start(served_groups(self._client.get_path("/apis", _ALIVE_WITHIN)))
        deadline = time.monotonic() + _CATCHING_UP
        while fault := next(filter(None, map(self._fault, self._started)), ""):
            if time.monotonic() >= deadline:
                raise ApiError(fault)
            time.sleep(0.05)

    def stop(self) -> None:
        for cache in self._started:
            cache.stop()

    def inventory(self) -> Inventory:
        conventions = self._conventions
        pods, jobs = self._pods.in_order(), [each for cache in self._jobs for each in cache.in_order()]
        supporting = [each for cache in self._supporting for each in _allowed(cache)]
        for_jobs, lookup = KnownObjects(supporting), KnownObjects([*supporting, *(each.parent for each in jobs)])
        of_job, of_pod = (
            partial(assembly.job_entry, conventions=conventions),
            partial(assembly.pod_entry, conventions=conventions),
        )
        return assembly.assembled(
            [each.packed.entry(of_pod, lookup) for each in pods if each.packed],
            [each.packed.entry(of_job, for_jobs) for each in jobs],
            [cache.kind for cache in self._jobs if cache.state is State.FORBIDDEN],
            lookup,
            conventions,
        )

    def nodes(self) -> list[NodeView]:
        devices = dra_device_counts(_allowed(self._slices))
        return [with_dra(node, devices) for node in _if_allowed(self._nodes)]

    def namespace_annotations(self) -> dict[str, Mapping[str, str]]:
        return {name: annotations for (_, name), annotations in self._namespaces.items().items()}

    def admission(self) -> Admission:
        return next(iter(_if_allowed(self._admission)), Admission.of(None))

    def plugin_pods(self) -> PluginPods:
        found = [each.plugin for each in self._pods.in_order() if each.plugin]
        return PluginPods({node: mount for each in found for node, mount in each.mounted.items()}, bool(found))

    def pod_places(self) -> Iterator[tuple[str, str, str, str]]:
        """The namespace, name, node and address of every pod, also of those that ask for no GPU."""
        return ((*key, each.node, each.address) for key, each in self._pods.items().items())

    def selected_pods(self, namespace: str, labels: str, reduce: Callable[[Json], T | None]) -> list[T]:
        """They are watched from the first call on, with its `reduce`."""
        if (namespace, labels) not in self._selections:
            self._selections[namespace, labels] = self._watch(kinds.POD, reduce, namespace, labels=labels)
            self.confirm()
        return _if_allowed(self._selections[namespace, labels])
