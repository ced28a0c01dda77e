"""Which device a stored series of dcgm-exporter is of, and who held it. Pure.

A scrape adds the exporter's own `namespace`, `pod` and `container`. They either displace the holder's, which then
have `exported_` before them, or stand where a free card has none.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from gpuledger.sources.figures import Labels

UUID_LABELS = ("UUID", "uuid")
EXPORTED = "exported_"
_HOLDER_LABELS = (("namespace", "pod", "container"), ("pod_namespace", "pod_name", "container_name"))
_NODE_LABELS = ("node", "kubernetes_node", "node_name", "nodename")
_EXPORTER = re.compile(r"dcgm.*exporter|gpu-metrics-exporter")


class ExporterId(NamedTuple):
    """One way in which an exporter is scraped."""

    cluster: str
    job: str
    instance: str


class Device(NamedTuple):
    """A card, or a MIG instance of it."""

    card: str  # its UUID, or where the scrape dropped that, its target's address and its index
    instance: str = ""  # unique only on its card
    profile: str = ""

    @property
    def has_uuid(self) -> bool:
        return "/" not in self.card


class Holder(NamedTuple):
    namespace: str
    pod: str
    container: str
    pod_uid: str = ""
    replica: str = ""  # which part of a shared card, where the exporter tells
    claim: str = ""


def spelling_of(name: str, labels: Labels) -> str:
    """Each scrape that does not honour labels puts one more `exported_` before those that its target has too."""
    while EXPORTED + name in labels:
        name = EXPORTED + name
    return name


def innermost(labels: Labels, name: str) -> str:
    return labels.get(spelling_of(name, labels), "")


def _first(labels: Labels, *names: str) -> str:
    return next(filter(None, (innermost(labels, name) for name in names)), "")


def exporter_of(labels: Labels, cluster_label: str) -> ExporterId:
    return ExporterId(labels.get(cluster_label, ""), innermost(labels, "job"), innermost(labels, "instance"))


def address_of(labels: Labels) -> str:
    """Of the target, without its port."""
    return re.sub(r":\d+$", "", innermost(labels, "instance")).strip("[]")


def host_of(labels: Labels) -> str:
    """The exporter's word for where it runs. It is the node's name, or that of the exporter's own pod."""
    return _first(labels, "Hostname", "hostname")


def index_of(labels: Labels) -> str:
    return labels.get("gpu", "")


def model_of(labels: Labels) -> str:
    return labels.get("modelName", "")


def device_of(labels: Labels) -> Device | None:
    """None for a series that is of no one card, such as a recorded sum or a switch's."""
    card = _first(labels, *UUID_LABELS)
    if not card and index_of(labels):
        card = f"{host_of(labels) or address_of(labels)}/gpu{index_of(labels)}"
    return Device(card, labels.get("GPU_I_ID", ""), labels.get("GPU_I_PROFILE", "")) if card else None


class Exporters:
    """Tells an exporter's own pod from a holder, by the labels of its target's `up`."""

    def __init__(self, cluster_label: str, up: Iterable[Labels] = ()) -> None:
        self._cluster_label = cluster_label
        self._up: dict[ExporterId, list[Labels]] = defaultdict(list)
        for labels in up:
            self._up[exporter_of(labels, cluster_label)].append(labels)

    def _is_own(self, labels: Labels, names: tuple[str, ...]) -> bool:
        namespace, pod, container = (innermost(labels, name) for name in names)
        if targets := self._up.get(exporter_of(labels, self._cluster_label)):
            return any(
                innermost(each, names[1]) == pod and innermost(each, names[0]) in ("", namespace) for each in targets
            )
        # Only names are left to go by. A displaced one is a holder's, unless a second scrape displaced the first's.
        scrapes = 1 + (EXPORTED + "job" in labels)
        if EXPORTED * scrapes + names[1] in labels:
            return False
        is_of_the_service = "service" in labels and pod.rpartition("-")[0] == labels["service"]
        return is_of_the_service or pod == host_of(labels) or bool(_EXPORTER.search(f"{pod} {container}"))

    def holder_of(self, labels: Labels) -> Holder | None:
        """None does not say that the device is free, or idle: see docs/sources.md."""
        for names in _HOLDER_LABELS:
            if innermost(labels, names[1]) and not self._is_own(labels, names):
                more = (labels.get(name, "") for name in ("pod_uid", "vgpu", "dra_claim_name"))
                return Holder(*(innermost(labels, name) for name in names), *more)
        return None

    def own_pods(self, labels: Labels) -> Iterator[tuple[str, str]]:
        """Namespaces and names that the exporter's pod may have. A namespace that is not known is empty."""
        for each in self._up.get(exporter_of(labels, self._cluster_label), ()):
            if pod := innermost(each, "pod"):
                yield innermost(each, "namespace"), pod
        if "pod" in labels and (EXPORTED + "pod" in labels or self._is_own(labels, _HOLDER_LABELS[0])):
            yield labels.get("namespace", ""), labels["pod"]
        if host := host_of(labels):
            yield "", host

    def stated_node(self, labels: Labels) -> str:
        """Empty unless a label names the node. Then look for the node of the exporter's pod, or of a holder."""
        host = host_of(labels)
        is_a_pod = _EXPORTER.search(host) or any(namespace and pod == host for namespace, pod in self.own_pods(labels))
        return _first(labels, *_NODE_LABELS) or ("" if is_a_pod else host) or labels.get("dra_pool_name", "")


def stand_in_node(labels: Labels) -> str:
    """What to call a node whose name cannot be found."""
    return host_of(labels) or address_of(labels) or "(unknown node)"
