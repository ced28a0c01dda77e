"""How far a rule can be judged from a source other than a node reader."""

from enum import Enum, auto
from typing import NamedTuple


class Reach(Enum):
    FULLY = auto()  # for each holder that the source sees
    FROM_THE_CLUSTER = auto()  # the cluster's pods stand in for the source, so only for the present
    PARTLY = auto()  # what it finds is so, but that it finds nothing means nothing
    NOT_AT_ALL = auto()


class Support(NamedTuple):
    reach: Reach = Reach.FULLY
    reason: str = ""  # why not fully


SUPPORTED = Support()


def unsupported(reason: str) -> Support:
    return Support(Reach.NOT_AT_ALL, reason)


# Rules that share a reason share a line on screen.
NO_PROCESSES = unsupported("dcgm-exporter does not see which process uses a card")
NO_SPLIT = unsupported("dcgm-exporter cannot split a shared card's use")
NO_ALLOCATIONS = unsupported("dcgm-exporter does not list all that was allocated")
ONLY_ITS_POD = unsupported("a sidecar sees only its own pod")
ONLY_THE_REQUEST = unsupported("a sidecar knows what its pod asked for, not what it was given")
