"""The pods and nodes that a command has listed, so that a source which needs them does not list them again."""

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress

from gpuledger.cluster.client import Client
from gpuledger.cluster.errors import ApiError
from gpuledger.cluster.inventory import Inventory
from gpuledger.cluster.listing import load_inventory, load_nodes, webhook_configuration
from gpuledger.cluster.nodes import NodeView
from gpuledger.cluster.plugin_config import PluginPods
from gpuledger.cluster.setup import Admission, PluginConfig
from gpuledger.sources.dcgm.known_pods import PodDirectory
from gpuledger.sources.dcgm.kube_state import read_kube_state
from gpuledger.sources.dcgm.listed_pods import ListedPods, PodListing
from gpuledger.sources.period import Period
from gpuledger.sources.promql import QueryStore
from gpuledger.workloads.conventions import Conventions
from gpuledger.workloads.kinds import NAMESPACE
from gpuledger.workloads.objects import Json, Meta

_RECENT = 300


class ClusterFacts:
    def __init__(self, client: Callable[[], Client | None], conventions: Conventions, cluster_label: str) -> None:
        """`client` gives None where there is no cluster, or where its present is of no use."""
        self._client, self._conventions, self._cluster_label = client, conventions, cluster_label
        self.forget()

    def forget(self) -> None:
        """Before each new look at the cluster."""
        self._listing: PodListing | None = None
        self._plugin_pods = PluginPods()
        self._nodes: list[NodeView] | None = None
        self._stored: PodDirectory | None = None

    def inventory(self, client: Client, namespace: str, each_pod: Callable[[Json], None] | None = None) -> Inventory:
        listing, plugin_pods = PodListing(namespace), PluginPods()

        def notice(pod: Json) -> None:
            listing.notice(pod)
            plugin_pods.notice(pod)
            if each_pod:
                each_pod(pod)

        inventory = load_inventory(client, namespace, self._conventions, notice)
        listing.pods, self._listing, self._plugin_pods = inventory.pods, listing, plugin_pods
        return inventory

    def widest_listing(self) -> PodListing | None:
        """Of all namespaces; or else of the one that was listed, or of the context's; or else there is none."""
        if (client := self._client()) is None:
            return None
        for namespace in ("", self._listing.namespace if self._listing else client.namespace):
            with suppress(ApiError):
                if self._listing is None or self._listing.namespace != namespace:
                    self.inventory(client, namespace)
                break
        return self._listing

    def nodes(self) -> list[NodeView]:
        if self._nodes is None:
            client = self._client()
            self._nodes = load_nodes(client, self._conventions) if client else []
        return self._nodes

    def nodes_if_allowed(self) -> list[NodeView] | None:
        try:
            return self.nodes()
        except ApiError:
            return None

    def namespace_annotations(self, client: Client) -> dict[str, Mapping[str, str]]:
        return {meta.name: meta.annotations for meta in map(Meta.of, client.list(NAMESPACE))}

    def admission(self, client: Client) -> Admission:
        return Admission.of(webhook_configuration(client))

    def plugin_configs(self, client: Client, nodes: Sequence[NodeView], named: str | None) -> dict[str, PluginConfig]:
        """After `inventory`."""
        return dict(self._plugin_pods.configs(client, nodes, named))

    def stored(self, store: QueryStore, moment: float | None, pods: Collection[tuple[str, str]] = ()) -> PodDirectory:
        """What kube-state-metrics says, also of these pods if they ask for no GPU."""
        if self._stored is None:
            end = int(moment or time.time())
            period = Period(end - _RECENT, end)
            self._stored = read_kube_state(store, period, {}, self._cluster_label, self._conventions, pods)
        return self._stored

    def directory(self, store: QueryStore, moment: float | None, pods: Collection[tuple[str, str]]) -> PodDirectory:
        """Whether a card is shared shows only among the pods of all namespaces."""
        if (listing := self.widest_listing()) is None:
            return self.stored(store, moment, pods)
        nodes = self.nodes_if_allowed()
        return ListedPods(listing, nodes, self._conventions, lambda: self.stored(store, moment, pods))
