"""Which entries are wanted of a store. Pure."""

from enum import Flag, auto
from typing import NamedTuple

from gpuledger.units import DAY

# How far outside a period the ledger looks for a node's last statement, or its next. So a scrape can add to the entries
# of this long before or after it.
REACH = 7 * DAY


class Clusters(NamedTuple):
    label: str = "cluster"  # by which a store tells its clusters apart
    only: str = ""

    def unlabelled_note(self, store: str) -> str:
        return f"{store} has no label {self.label!r}, so it is taken to be {self.only}."


EVERY_CLUSTER = Clusters()


class Detail(Flag):
    """Columns that cost queries of their own. One that was not asked for is not known."""

    NONE = 0
    TEAM = auto()
    SIZE = auto()  # peak_memory_bytes, busy_p95 and card_memory_bytes
    ACTIVITY = auto()  # tensor_active and sm_active
    ALL = TEAM | SIZE | ACTIVITY
