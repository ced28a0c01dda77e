"""Requested, held and used at one moment: what the audit judges. None is a part that could not be read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from gpuledger.usage.figures import CardUse, ReaderState, Use
from gpuledger.usage.nodes import NodeView
from gpuledger.usage.pods import PodView
from gpuledger.workloads.annotations import JOB_KEY
from gpuledger.workloads.objects import Json, mappings, sequence, timestamp


class PluginConfig(NamedTuple):
    source: str  # namespace/ConfigMap[key]
    content: Json
    error: str = ""


class Admission(NamedTuple):
    """The webhook's registration."""

    is_installed: bool | None = None
    since: float | None = None
    excluded_namespaces: Sequence[str] = ("kube-system",)

    @classmethod
    def of(cls, configuration: Json | None) -> "Admission":
        if configuration is None:
            return cls(False)
        excluded = [
            name
            for webhook in mappings(configuration, "webhooks")
            for term in mappings(webhook, "namespaceSelector", "matchExpressions")
            if (term.get("key"), term.get("operator")) == ("kubernetes.io/metadata.name", "NotIn")
            for name in sequence(term, "values")
        ]
        return cls(True, timestamp(configuration, "metadata", "creationTimestamp"), excluded)

    def covers(self, pod: PodView) -> bool:
        is_mirror = "kubernetes.io/config.mirror" in pod.meta.annotations
        return not pod.is_finished and not is_mirror and pod.meta.namespace not in self.excluded_namespaces

    def was_missed_by(self, pod: PodView) -> bool:
        return self.covers(pod) and bool(pod.devices) and JOB_KEY not in pod.meta.annotations


@dataclass
class Snapshot:
    moment: float
    uses: list[Use] | None = None
    cards: list[CardUse] = field(default_factory=list)
    readers: dict[str, ReaderState] = field(default_factory=dict)
    # Containers and cards that were near 100% busy at low power for the whole of the stall window.
    stalled: set[tuple[str, ...]] | None = None
    pods: list[PodView] | None = None
    nodes: list[NodeView] | None = None
    plugin_configs: dict[str, PluginConfig] = field(default_factory=dict)
    admission: Admission = field(default_factory=Admission)
    # By ("pod", namespace, name), ("job", namespace, kind, name), ("namespace", name) and ("node", name).
    annotations: dict[tuple[str, ...], Mapping[str, str]] = field(default_factory=dict)
