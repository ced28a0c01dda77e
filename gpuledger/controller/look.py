"""What one round saw, and what it made of that. Pure."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from gpuledger.audit.findings import Finding, Thresholds
from gpuledger.audit.rules import Verdict
from gpuledger.cluster.inventory import Inventory
from gpuledger.controller.usage import UsageKey
from gpuledger.sources.figures import Use
from gpuledger.sources.snapshot import Snapshot
from gpuledger.views.jobs import JobRow


@dataclass
class Sighted:
    """The pods and jobs are current and whole. Where they cannot be had, there is no round."""

    inventory: Inventory
    snapshot: Snapshot
    ended: Sequence[Use] = ()  # the series of which only counters are left
    reasons: dict[str, str] = field(default_factory=dict)  # why a field of the snapshot is None
    failures: Mapping[str, str] = field(default_factory=dict)  # why its `stalled` or `earlier` lacks a part
    warnings: Sequence[str] = ()  # of a store that gave a partial answer
    # Why nothing may be stopped on these figures, if so: anyone can label a Service as Prometheus.
    distrust: str = ""


@dataclass(slots=True)
class JobLook:
    row: JobRow | None = None  # None: nothing of it is left. Its `uses` are as the source gave them
    uses: list[Use] = field(default_factory=list)  # as if no reader had restarted
    findings: list[Finding] = field(default_factory=list)
    exempted: list[Finding] = field(default_factory=list)


@dataclass
class Look:
    seen: Sighted
    snapshot: Snapshot  # that of `seen`, as if no reader had restarted
    limits: Thresholds
    verdict: Verdict
    jobs: dict[UsageKey, JobLook]  # one for each GPUUsage

    @property
    def moment(self) -> float:
        return self.snapshot.moment
