"""Which entries are wanted of a store. Pure."""

from enum import Flag, auto
from typing import NamedTuple


class Clusters(NamedTuple):
    label: str = "cluster"  # by which a store tells its clusters apart
    only: str = ""


class Detail(Flag):
    """Columns that cost queries of their own. One that was not asked for is not known."""

    NONE = 0
    TEAM = auto()
    SIZE = auto()  # peak_memory_bytes, busy_p95 and card_memory_bytes
    ALL = TEAM | SIZE
