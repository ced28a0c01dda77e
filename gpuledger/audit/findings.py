"""What the rules are given, and what they find. The flags take their defaults from here, so it imports little."""

from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING, NamedTuple, Self

if TYPE_CHECKING:
    from gpuledger.cluster.pods import PodView
    from gpuledger.sources.figures import Use

CLUSTER = "cluster"  # the source of a finding that rests on no metric


class Severity(StrEnum):
    """Worst first."""

    CRITICAL = "critical"
    HIGH = "high"
    WARNING = "warning"
    INFO = "info"

    @property
    def rank(self) -> int:
        return list(Severity).index(self)


@dataclass(frozen=True)
class Thresholds:
    idle_for: float = 3600.0
    memory_factor: float = 1.1  # times its share of the memory
    compute_factor: float = 1.5  # times its share of the card
    saturated: float = 0.9  # a card at least this busy makes its sharers wait
    busy: float = 0.05  # less is not taken for work
    stalled_for: float = 900.0
    stalled_power: float = 0.3  # of the power limit
    stranded_gib: float = 2.0  # more than a driver's or a daemon's own overhead
    pending_for: float = 7200.0  # longer than the slowest pull of an image
    low_use: float = 0.2  # of what it holds
    low_use_for: float = 4 * 3600.0  # longer than a job takes to load its data


class Subject(NamedTuple):
    node: str = ""
    gpu_uuid: str = ""
    namespace: str = ""
    pod: str = ""
    container: str = ""
    job_kind: str = ""
    job_name: str = ""

    @classmethod
    def of(cls, use: "Use") -> "Subject":
        return cls(*(use[label] for label in cls._fields))

    @classmethod
    def of_pod(cls, pod: "PodView") -> "Subject":
        return cls(pod.node, "", pod.meta.namespace, pod.meta.name, "", pod.identity.kind, pod.identity.job)


class Wording(str):
    """The operator's evidence or fix, with what else there is to know of it. Plain text is the same for everyone."""

    for_owner: str  # it names nothing of another namespace
    topic: str  # tells it from the rule's other findings on the same subject, and has no figure in it

    def __new__(cls, text: str, for_owner: str = "", topic: str = "") -> Self:
        wording = super().__new__(cls, text)
        wording.for_owner, wording.topic = for_owner or str(text), topic
        return wording

    @classmethod
    def of(cls, text: str) -> "Wording":
        return text if isinstance(text, Wording) else cls(text)


class Observation(NamedTuple):
    """What a rule returns. Evidence that names another pod must be a Wording."""

    severity: Severity
    subject: Subject
    evidence: str
    fix: str


class Finding(NamedTuple):
    rule: str
    severity: Severity
    subject: Subject
    evidence: str
    fix: str
    last_seen: float
    source: str = "gpuledger"  # a SourceKind, or CLUSTER
    id: str = ""
    user: str | None = None
    team: str | None = None
    idle_for: float | None = None
    owners_evidence: str = ""
    owners_fix: str = ""
    topic: str = ""


class Unchecked(NamedTuple):
    rule: str
    reason: str
    # False where that is only to be expected, such as a rule that needs Prometheus when there is none.
    is_failure: bool = True
