"""How much of its period a report covers. Pure."""

from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple


class Cause(StrEnum):
    NO_DATA = "no-data"  # of any node of the cluster
    MISSING = "missing"
    UNOBSERVED = "unobserved"
    SPREAD = "spread"
    SHARED = "shared"
    UNWATCHED = "unwatched"


class Gap(NamedTuple):
    cause: Cause
    cluster: str
    node: str  # empty for all of them
    start: float
    end: float


class Stay(NamedTuple):
    """Of a node that was not there for all of its cluster's time. None is a time outside the period."""

    cluster: str
    node: str
    came: float | None
    went: float | None


@dataclass(frozen=True)
class Coverage:
    ratio: float = 1.0  # of the time of the cards that are known of
    lacking: tuple[Gap, ...] = ()
    bridged: tuple[Gap, ...] = ()  # gaps in the scrapes whose total is exact
    stays: tuple[Stay, ...] = ()

    @property
    def has_unwatched(self) -> bool:
        """Then nobody knows how many cards there were."""
        return any(gap.cause == Cause.UNWATCHED for gap in self.lacking)

    @property
    def known_ratio(self) -> float | None:
        return None if self.has_unwatched else self.ratio

    @property
    def sentence(self) -> str:
        if self.has_unwatched:
            return "This report covers an unknown part of the cards, since some nodes were seen only by sidecars."
        percent = min(round(self.ratio * 100, 1), 99.9 if self.lacking else 100)
        return f"This report covers {percent:g}% of the period."
