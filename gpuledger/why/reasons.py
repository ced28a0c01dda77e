"""The parts of an answer."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from gpuledger.sources.figures import Use


class JobCause(StrEnum):
    """These words are public."""

    NOT_CREATED = "not-created"
    SUSPENDED = "suspended"
    GATED = "gated"
    SCHEDULER = "scheduler"
    QUOTA = "quota"
    NEVER_FITS = "never-fits"
    NO_NODE = "no-node"
    SCATTERED = "scattered"
    FULL = "full"
    ROOM = "room"
    NOT_STARTING = "not-starting"
    NOT_RUNNING = "not-running"
    NEIGHBOUR = "neighbour"
    UNEVEN = "uneven"
    SAME_CARD = "same-card"
    MEMORY = "memory"
    WRONG_CARD = "wrong-card"
    NEVER_OPENED = "never-opened"
    IDLE = "idle"
    UNDERFED = "underfed"
    STALLED = "stalled"
    FINDING = "finding"
    FAILED = "failed"


class JobReason(NamedTuple):
    cause: JobCause
    says: str
    next_step: str = ""
    evidence: Mapping[str, object] = {}


@dataclass
class Reasoning:
    reasons: list[JobReason] = field(default_factory=list)
    unseen: list[str] = field(default_factory=list)

    def add(self, other: "Reasoning") -> None:
        self.reasons += other.reasons
        self.unseen += other.unseen


def are(count: float) -> str:
    return "none is" if not count else f"{count:g} {'is' if count == 1 else 'are'}"


def quoted(message: str) -> str:
    return f'"{" ".join(message.split()).rstrip(".")}".'


def place_of(use: Use) -> dict[str, object]:
    return {"pod": use["pod"], "container": use["container"], "node": use["node"], "gpuUUID": use["gpu_uuid"]}
