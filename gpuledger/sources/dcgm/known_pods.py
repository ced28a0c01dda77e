"""What is known of pods and nodes beside dcgm-exporter's series, which name a holder and nothing else. Pure."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from gpuledger.workloads.identity import Identity


class KnownPod(NamedTuple):
    namespace: str
    name: str
    uid: str
    node: str
    identity: Identity
    # Devices by container, and then by resource as Kubernetes spells it. Empty for a pod that asks for no GPU.
    # A container that asks for a part of a card, or in a way that cannot be read, is there with no resource.
    # Init containers are left out, since the others take over their devices.
    requests: Mapping[str, Mapping[str, float]]


class PodDirectory(Protocol):
    """`cluster` is the value of the store's cluster label. Where that is empty on either side, it is not compared."""

    def pod(self, cluster: str, namespace: str, name: str, moment: float) -> KnownPod | None:
        """A name can recur. This is the pod that had it then, or nearest to then."""

    def node_of(self, cluster: str, pods: Sequence[tuple[str, str]], address: str, moment: float) -> str:
        """Of the first known of these pods, whose namespace may be empty; or else of the pod or node at the address."""

    def running(self, cluster: str, node: str, start: float, end: float) -> list[KnownPod]:
        """The pods that asked for a GPU and are known to have run on the node for all of that time."""

    def advertised(self, cluster: str, node: str, moment: float) -> Mapping[str, float]:
        """The node's capacity by GPU resource: cards, replicas or instances. Empty where it is not known."""
