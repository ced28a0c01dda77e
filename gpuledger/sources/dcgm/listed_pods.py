"""The cluster's own pods and nodes, for dcgm-exporter's present. Pure."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from gpuledger.cluster.nodes import NodeView
from gpuledger.cluster.pods import PodView, pod_place
from gpuledger.sources.dcgm.known_pods import KnownPod, PodDirectory
from gpuledger.workloads.conventions import Conventions
from gpuledger.workloads.objects import Json, text
from gpuledger.workloads.requests import Stage
from gpuledger.workloads.sharing import VOLCANO_NUMBER, counts_devices


@dataclass
class PodListing:
    namespace: str  # empty for all of them
    pods: Sequence[PodView] = ()
    # Also of the pods that ask for no GPU, such as the exporter's own.
    nodes_by_name: dict[tuple[str, str], str] = field(default_factory=dict)
    nodes_by_address: dict[str, str] = field(default_factory=dict)

    def place(self, namespace: str, name: str, node: str, address: str) -> None:
        if node:
            self.nodes_by_name[namespace, name] = self.nodes_by_name["", name] = node
            if address:
                self.nodes_by_address[address] = node

    def notice(self, pod: Json) -> None:
        self.place(text(pod, "metadata", "namespace"), text(pod, "metadata", "name"), *pod_place(pod))


class ListedPods:
    """A `PodDirectory` of the present. `stored` is asked only for what the cluster did not show."""

    def __init__(
        self,
        listing: PodListing,
        nodes: Sequence[NodeView] | None,
        conventions: Conventions,
        stored: Callable[[], PodDirectory],
    ) -> None:
        self._listing, self._conventions, self._read_stored = listing, conventions, stored
        self._nodes = None if nodes is None else {node.name: node for node in nodes}
        self._addresses = {node.ip: node.name for node in nodes or () if node.ip} | listing.nodes_by_address
        self._pods = {(pod.meta.namespace, pod.meta.name): pod for pod in listing.pods}
        self._running: dict[str, list[PodView]] = defaultdict(list)
        for pod in listing.pods:
            if pod.is_allocated and pod.devices != 0:
                self._running[pod.node].append(pod)

    @cached_property
    def _stored(self) -> PodDirectory:
        return self._read_stored()

    def _counted(self, amounts: Mapping[str, int]) -> dict[str, float]:
        return {
            name: amount
            for name, amount in amounts.items()
            if counts_devices(name, self._conventions) or name == VOLCANO_NUMBER
        }

    def _known(self, pod: PodView) -> KnownPod:
        asking = (each for each in pod.request.containers if each.stage is not Stage.INIT)
        requests = {each.name: self._counted(each.resources) for each in asking}
        return KnownPod(pod.meta.namespace, pod.meta.name, pod.meta.uid, pod.node, pod.identity, requests)

    def pod(self, cluster: str, namespace: str, name: str, moment: float) -> KnownPod | None:
        listed = self._pods.get((namespace, name))
        return self._known(listed) if listed else self._stored.pod(cluster, namespace, name, moment)

    def node_of(self, cluster: str, pods: Sequence[tuple[str, str]], address: str, moment: float) -> str:
        listed = (*map(self._listing.nodes_by_name.get, pods), self._addresses.get(address))
        return next(filter(None, listed), "") or self._stored.node_of(cluster, pods, address, moment)

    def running(self, cluster: str, node: str, start: float, end: float) -> list[KnownPod]:
        """The listing is of one moment, and stands for any."""
        listed = self._listing.namespace
        others = self._stored.running(cluster, node, start, end) if listed else ()
        return [*map(self._known, self._running.get(node, ())), *(each for each in others if each.namespace != listed)]

    def advertised(self, cluster: str, node: str, moment: float) -> Mapping[str, float]:
        if self._nodes is None:
            return self._stored.advertised(cluster, node, moment)
        return self._counted(self._nodes[node].capacity) if node in self._nodes else {}
