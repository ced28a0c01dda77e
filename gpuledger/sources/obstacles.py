"""What may stand in a waiting job's way. None is a part that could not be read. Pure."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from gpuledger.cluster.applications import Application
from gpuledger.cluster.kueue import KueueQueues
from gpuledger.cluster.nodes import NodeView
from gpuledger.cluster.pods import PodView
from gpuledger.cluster.queues import QueueRoom
from gpuledger.cluster.waits import KueueWait, WarningEvent


@dataclass
class Obstacles:
    nodes: Sequence[NodeView] | None = None
    pods: Sequence[PodView] | None = None  # of every namespace
    events: Sequence[WarningEvent] = ()  # of its namespace, like the Workloads
    workloads: Sequence[KueueWait] | None = ()
    kueue: KueueQueues | None = None
    applications: Sequence[Application] = ()  # its own, also those that YuniKorn rejected
    queue_rooms: Sequence[QueueRoom] = ()
    unseen: list[str] = field(default_factory=list)
