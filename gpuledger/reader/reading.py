"""What the driver said at one moment, unjudged. None is a figure that it did not give."""

from dataclasses import dataclass, field
from typing import NamedTuple

from gpuledger.errors import GpuledgerError
from gpuledger.schema import Problem

UNSUPPORTED = "unsupported"
FORBIDDEN = "forbidden"


class DriverError(GpuledgerError):
    """No card could be read."""

    def __init__(self, problem: Problem, detail: str = "") -> None:
        super().__init__(detail)
        self.problem = problem


class Process(NamedTuple):
    pid: int
    memory: int | None
    instance: str = ""  # a MIG instance's UUID
    is_mps_client: bool = False


class Sample(NamedTuple):
    pid: int
    stamp: int  # microseconds of wall time
    percent: int  # of the time since the cursor


class Instance(NamedTuple):
    uuid: str
    profile: str
    gpu_instance: int | None
    compute_instance: int | None
    memory_used: int | None
    memory_total: int | None
    busy: float | None  # of its GPU instance, 0 to 1


@dataclass(slots=True)
class Card:
    uuid: str
    index: int | None = None
    minor: int | None = None
    model: str = ""
    cursor: int = 0  # samples and `busy` cover the time since this stamp
    busy: float | None = None
    ticks: int = 0  # driver samples behind `busy`; 0 where it is only the latest one
    samples: list[Sample] | None = None
    processes: list[Process] | None = None
    memory_used: int | None = None
    memory_total: int | None = None
    power: float | None = None
    power_limit: float | None = None
    energy: float | None = None  # joules since the driver was loaded
    instances: list[Instance] | None = None  # None: MIG is off
    xids: list[int] = field(default_factory=list)
    # Why a figure is missing: UNSUPPORTED, FORBIDDEN, or the driver's error.
    gaps: dict[str, str] = field(default_factory=dict)

    @property
    def failures(self) -> list[str]:
        return [reason for reason in self.gaps.values() if reason not in (UNSUPPORTED, FORBIDDEN)]

    @property
    def mig_layout(self) -> list[Instance] | None:
        """The instances without their changing figures."""
        return self.instances and [each._replace(busy=None, memory_used=None) for each in self.instances]

    @property
    def is_lost(self) -> bool:
        return bool(self.failures) and self.busy is None and self.memory_total is None and not self.processes


@dataclass(slots=True)
class Reading:
    driver_version: str
    wall: float
    monotonic: float
    cards: list[Card]
    unreadable_cards: int = 0  # counted by the driver, but with no handle or UUID
