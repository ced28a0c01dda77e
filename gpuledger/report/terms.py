"""What a report is asked for. Pure."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from gpuledger.report.rows import GROUPINGS
from gpuledger.report.tariff import Tariff

# An hour has these whether or not a job held the card.
PLACES = ("model", "node", "cluster", "day")


class ChargeBasis(StrEnum):
    HELD = "held"
    BUSY = "busy"
    MAX = "max"


@dataclass(frozen=True)
class Terms:
    by: tuple[str, ...] = ("queue",)
    match: Mapping[str, str] = field(default_factory=dict)  # only the entries with these values
    tariff: Tariff = field(default_factory=Tariff)
    charge: ChargeBasis = ChargeBasis.HELD
    spreads_unallocated: bool = False
    has_days: bool = False
    # Where a site's own labels name queues too, the names that are Kueue's. With None, any can be.
    local_queues: frozenset[str] | None = None

    @property
    def columns(self) -> tuple[str, ...]:
        """What tells rows apart. Jobs or nodes of one name in two clusters are not the same."""
        implied = ("cluster",) if {"job", "node"} & {*self.by} else ()
        return tuple(dict.fromkeys((*(column for each in self.by for column in GROUPINGS[each]), *implied)))


def parse_groupings(given: str | Iterable[str]) -> tuple[str, ...]:
    names = re.findall(r"[^,\s]+", (given if isinstance(given, str) else ",".join(given)).lower())
    for name in names or [""]:
        if name not in GROUPINGS:
            raise ValueError(f"{name!r} is not one of {', '.join(GROUPINGS)}")
    return tuple(dict.fromkeys(names))
