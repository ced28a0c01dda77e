"""`ClusterFacts` from watches, so that looking again lists nothing."""

import time
from collections.abc import Callable, Mapping, Sequence

from gpuledger.cluster.client import Client
from gpuledger.cluster.inventory import Inventory
from gpuledger.cluster.nodes import NodeView
from gpuledger.cluster.plugin_config import likely_config_map
from gpuledger.cluster.setup import Admission, PluginConfig
from gpuledger.cluster.watched import WatchedCluster
from gpuledger.sources.cluster_facts import ClusterFacts
from gpuledger.sources.dcgm.listed_pods import PodListing
from gpuledger.workloads.conventions import Conventions
from gpuledger.workloads.kinds import CONFIG_MAP
from gpuledger.workloads.objects import Json, Meta

_SEARCH_EVERY = 3600.0  # among all ConfigMaps


class WatchedFacts(ClusterFacts):
    """They are of the one namespace that is watched, or of all."""

    def __init__(self, client: Client, watched: WatchedCluster, conventions: Conventions, cluster_label: str) -> None:
        super().__init__(lambda: client, conventions, cluster_label)
        self.watched = watched
        self._config_map: Meta | None = None
        self._next_search = time.monotonic()

    def forget(self) -> None:
        super().forget()
        self._inventory: Inventory | None = None

    def _current(self) -> Inventory:
        self._inventory = self._inventory or self.watched.inventory()
        return self._inventory

    def inventory(self, client: Client, namespace: str, each_pod: Callable[[Json], None] | None = None) -> Inventory:
        if namespace != self.watched.namespace or each_pod:
            raise ValueError("a watch keeps no whole pods, and no other namespace")
        return self._current()

    def widest_listing(self) -> PodListing:
        if self._listing is None:
            self._listing = PodListing(self.watched.namespace, self._current().pods)
            for place in self.watched.pod_places():
                self._listing.place(*place)
        return self._listing

    def nodes(self) -> list[NodeView]:
        return self.watched.nodes()

    def namespace_annotations(self, client: Client) -> dict[str, Mapping[str, str]]:
        return self.watched.namespace_annotations()

    def admission(self, client: Client) -> Admission:
        return self.watched.admission()

    def _likely_config_map(self, client: Client) -> Json | None:
        if time.monotonic() >= self._next_search:
            self._next_search = time.monotonic() + _SEARCH_EVERY
            found = likely_config_map(client)
            self._config_map = Meta.of(found) if found else None
            return found
        return client.get(CONFIG_MAP, self._config_map.namespace, self._config_map.name) if self._config_map else None

    def plugin_configs(self, client: Client, nodes: Sequence[NodeView], named: str | None) -> dict[str, PluginConfig]:
        return dict(self.watched.plugin_pods().configs(client, nodes, named, self._likely_config_map))
