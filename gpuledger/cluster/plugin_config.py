"""Which sharing configuration NVIDIA's device plugin has on each node."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from gpuledger.cluster.client import Client
from gpuledger.cluster.nodes import NodeView
from gpuledger.cluster.setup import PluginConfig
from gpuledger.errors import GpuledgerError
from gpuledger.workloads.kinds import CONFIG_MAP
from gpuledger.workloads.manifests import ManifestError, parse_manifest
from gpuledger.workloads.objects import Json, Meta, mappings, strings, text

CONFIG_LABEL = "nvidia.com/device-plugin.config"


@lru_cache(maxsize=32)
def _parse(source: str, document: str) -> PluginConfig:
    try:
        documents = parse_manifest(source, document.encode()).documents
    except ManifestError as error:
        return PluginConfig(source, {}, str(error))
    return PluginConfig(source, documents[0].obj if documents else {})


def _config_for(node: NodeView, config_map: Json, default: str) -> PluginConfig | None:
    """The node's label chooses a key. Without it, the plugin takes its default, or the only key."""
    meta, data = Meta.of(config_map), strings(config_map, "data")
    key = (
        node.meta.label(CONFIG_LABEL)
        or default
        or next((key for key in data if key == "default" or len(data) == 1), "")
    )
    source = f"{meta.namespace}/{meta.name}[{key}]"
    if key and key not in data:
        return PluginConfig(source, {}, f"{source} does not exist")
    return _parse(source, data[key]) if key else None


def _looks_like_ours(config_map: Json) -> bool:
    return any(
        "version:" in each and ("timeSlicing" in each or "mps:" in each)
        for each in strings(config_map, "data").values()
    )


def likely_config_map(client: Client) -> Json | None:
    """The one that looks the part. To find it takes a list of all."""
    candidates = list(filter(_looks_like_ours, client.list(CONFIG_MAP)))
    return candidates[0] if len(candidates) == 1 else None


@dataclass
class PluginPods:
    """Collects, from a listing of all pods, the ConfigMap that each node's device plugin mounts."""

    mounted: dict[str, tuple[str, str, str]] = field(default_factory=dict)  # node -> namespace, name, default key
    seen: bool = False

    def notice(self, pod: Json) -> None:
        containers = mappings(pod, "spec", "containers")
        if not any("nvidia-device-plugin" in text(each, "name") for each in containers):
            return
        self.seen = True
        variables = {
            each.get("name"): text(each, "value") for container in containers for each in mappings(container, "env")
        }
        # The GPU Operator also mounts the plugin's start script from a ConfigMap.
        names = (text(volume, "configMap", "name") for volume in mappings(pod, "spec", "volumes"))
        if name := next((name for name in names if name and "entrypoint" not in name), ""):
            self.mounted[text(pod, "spec", "nodeName")] = (
                Meta.of(pod).namespace,
                name,
                variables.get("DEFAULT_CONFIG", ""),
            )

    def configs(
        self,
        client: Client,
        nodes: Sequence[NodeView],
        named: str | None,
        search: Callable[[Client], Json | None] = likely_config_map,
    ) -> Iterator[tuple[str, PluginConfig]]:
        """`named` is NAMESPACE/NAME. With neither that nor a plugin's pod, it is left to `search`."""
        nodes = [node for node in nodes if node.capacity]
        fallback = None
        if named:
            namespace, _, name = named.partition("/")
            if (fallback := client.get(CONFIG_MAP, namespace, name)) is None:
                raise GpuledgerError(f"there is no ConfigMap {named}; write it as NAMESPACE/NAME")
        elif nodes and not self.seen:
            fallback = search(client)
        maps = (
            {}
            if named
            else {place: client.get(CONFIG_MAP, *place) for place in {each[:2] for each in self.mounted.values()}}
        )
        for node in nodes:
            namespace, name, default = self.mounted.get(node.name, ("", "", ""))
            if (config_map := fallback or maps.get((namespace, name))) and (
                config := _config_for(node, config_map, default)
            ):
                yield node.name, config
