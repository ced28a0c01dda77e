"""What the API server shows of the controller. Its port is not needed, so the operator's role is enough. Pure."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gpuledger.workloads.frameworks import DECLARED_KINDS
from gpuledger.workloads.frameworks.declaration import StopWay
from gpuledger.workloads.kinds import EVENT, GPU_USAGE, POD, Kind
from gpuledger.workloads.objects import Json, field, mapping, mappings, sequence, text, timestamp


class Right(NamedTuple):
    verb: str
    kind: Kind
    subresource: str = ""

    def __str__(self) -> str:
        return f"{self.verb} {self.kind.plural}/{self.subresource}".rstrip("/")


RIGHTS_TO_RUN = (
    *(Right(verb, GPU_USAGE) for verb in ("list", "create", "patch", "delete")),
    *(Right(verb, POD) for verb in ("list", "watch")),
    Right("create", EVENT),
)
RIGHTS_TO_STOP = tuple(
    Right("patch", kind.api, "scale" * (kind.stop.way is StopWay.SCALE))
    for kind in DECLARED_KINDS.values()
    if kind.api and kind.stop
)


class UsageGlance(NamedTuple):
    """What the checks need of a GPUUsage."""

    namespace: str
    is_over: bool
    counted_at: float | None  # of a job that holds cards, whose hours rise in every round
    notices: Sequence[float]  # since when each has waited
    halted_at: float | None

    @classmethod
    def of(cls, usage: Json) -> "UsageGlance":
        status = mapping(usage, "status")
        halt = mapping(status, "reclaim", "halt")
        return cls(
            text(usage, "metadata", "namespace"),
            "finishedAt" in status,
            timestamp(status, "observedAt") if field(status, "held") else None,
            [at for notice in mappings(status, "notices") if (at := timestamp(notice, "at"))],
            None if halt.get("isOver") else timestamp(halt, "at"),
        )


@dataclass
class ControllerFacts:
    home: str  # its namespace
    deployment: Json  # empty for one that was started some other way
    pods: Sequence[Json]
    lease: Json | None  # its spec; empty where there is none, and None where it may not be read
    is_active: bool  # the Lease is being renewed
    rights: Mapping[Right, bool] | None  # None: that may not be asked
    complaint: str = ""  # of a replica that runs and is not ready, where its port could be reached

    def flag(self, name: str) -> str:
        """The value that the Deployment gives it last; empty if none."""
        containers = mappings(self.deployment, "spec", "template", "spec", "containers")
        words = [part for each in containers[:1] for arg in sequence(each, "args") for part in str(arg).split("=", 1)]
        return next((value for word, value in zip(words[-2::-1], words[::-1], strict=False) if word == name), "")

    def lacks(self, rights: Sequence[Right]) -> list[str]:
        return [str(each) for each in rights if self.rights and not self.rights[each]]

    @property
    def logs(self) -> str:
        name = text(self.deployment, "metadata", "name")
        return f"kubectl -n {self.home} logs deployment/{name} --all-pods" if name else "the controller's log"


def is_ready(pod: Json) -> bool:
    conditions = mappings(pod, "status", "conditions")
    return any((each.get("type"), each.get("status")) == ("Ready", "True") for each in conditions)
