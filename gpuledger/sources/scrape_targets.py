"""Which pods are scraped, by which way, and what each may speak for."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

from gpuledger.cluster.client import Client, Proxy
from gpuledger.cluster.http import Fetcher
from gpuledger.cluster.pod_port import PodPort
from gpuledger.cluster.pods import PodView
from gpuledger.sources.scrape import ScrapeTarget
from gpuledger.workloads.kinds import POD
from gpuledger.workloads.objects import Json, field, is_finished, mappings, text
from gpuledger.workloads.sidecar import PORT

# A container on a card takes about 10 KiB.
_MOST_OF_A_READER = 32 << 20
_MOST_OF_A_SIDECAR = 1 << 20


class ScrapedPod(NamedTuple):
    namespace: str
    name: str
    node: str
    address: str
    port: str
    created: str = ""


Route = Callable[[ScrapedPod, int], Fetcher]  # given the most bytes to take


def through_the_api(client: Client) -> Route:
    return lambda pod, most_bytes: Proxy(client, POD, pod.namespace, pod.name, pod.port, most_bytes=most_bytes)


def by_address(pod: ScrapedPod, most_bytes: int) -> Fetcher:
    return PodPort(f"{pod.namespace}/{pod.name}:{pod.port}", pod.address, pod.port, most_bytes)


def metrics_port(pod: Json, default: int) -> str:
    ports = (port for container in mappings(pod, "spec", "containers") for port in mappings(container, "ports"))
    return str(next((port["containerPort"] for port in ports if port.get("name") == "metrics"), default))


def is_a_reader(pod: Json) -> bool:
    """Anyone can put our labels on a pod. Only a privileged namespace can have hostPID or the kubelet's folder."""
    is_privileged = field(pod, "spec", "hostPID") or any(
        "hostPath" in each for each in mappings(pod, "spec", "volumes")
    )
    return bool(is_privileged) and not is_finished(pod)


def reader_pod(pod: Json) -> ScrapedPod | None:
    """Of a pod with a reader's labels."""
    if not is_a_reader(pod) or not (node := text(pod, "spec", "nodeName")):
        return None
    namespace, name, created = (text(pod, "metadata", key) for key in ("namespace", "name", "creationTimestamp"))
    return ScrapedPod(namespace, name, node, text(pod, "status", "podIP"), metrics_port(pod, PORT), created)


def of_readers(pods: Iterable[ScrapedPod], route: Route) -> list[ScrapeTarget]:
    """Of two on one node, as in a rollout, the newer is first."""
    newest_first = sorted(pods, key=lambda pod: pod.created, reverse=True)
    return [ScrapeTarget(route(pod, _MOST_OF_A_READER), {"node": pod.node}) for pod in newest_first]


def of_sidecars(pods: Iterable[PodView], covered_nodes: Collection[str], route: Route) -> list[ScrapeTarget]:
    return [
        ScrapeTarget(
            route(
                ScrapedPod(pod.meta.namespace, pod.meta.name, pod.node, pod.ip, pod.sidecar_port), _MOST_OF_A_SIDECAR
            ),
            {"node": pod.node, "namespace": pod.meta.namespace, "pod": pod.meta.name, "pod_uid": pod.meta.uid},
            is_sidecar=True,
        )
        for pod in pods
        if pod.sidecar_port and pod.is_allocated and pod.node not in covered_nodes
    ]


def in_turns(sidecars: Iterable[ScrapeTarget]) -> list[ScrapeTarget]:
    """One of each namespace after another, so that a tenant whose pods hang cannot use up the others' time."""
    taken: Counter[str] = Counter()

    def turn(target: ScrapeTarget) -> int:
        taken[target.scope["namespace"]] += 1
        return taken[target.scope["namespace"]]

    return sorted(sidecars, key=turn)
