"""What a rule is made of: its judge, the same condition in PromQL, and its row in the manual."""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from gpuledger.audit.findings import Observation, Severity, Thresholds
from gpuledger.audit.support import SUPPORTED, Support, unsupported
from gpuledger.sources.choice import SourceKind
from gpuledger.sources.figures import Use
from gpuledger.sources.snapshot import Snapshot

Query = Callable[[Thresholds], str]


class Alert(NamedTuple):
    """Its name, its severity, its `lasting` and the labels that its query keeps are public."""

    name: str
    query: Query
    severity: str  # Alertmanager's, which says how soon to act. It has no `high`
    summary: str
    lasting: str = ""  # Prometheus's `for`


class NoHistory(NamedTuple):
    reason: str


class Sieve(NamedTuple):
    """How a rule's history is searched where a fault can be brief."""

    query: Query  # cheap, and gives at least each node on which a history query held in the last hour
    figures: tuple[str, ...]  # all that the judge reads, each a query that begins with its metric


class Looks(NamedTuple):
    """How the history of holders is looked at."""

    step: int
    restarts_since: float | None = None  # None where no reader has restarted under a holder


class Rule(NamedTuple):
    """Only `judge` is required, as when this was released. The tests require the rest of each rule in the list."""

    judge: Callable[[Snapshot, Thresholds], Iterator[Observation]]
    needs: str = "uses"  # the snapshot's field that it cannot do without
    name: str = ""
    severities: tuple[Severity, ...] = ()
    finds: str = ""
    thresholds: tuple[str, ...] = ()  # the fields of Thresholds that decide it
    # These hold exactly where the judge finds something. A wider query would hide findings, since the judge sees only
    # the moments at which it stopped holding.
    history: tuple[Query, ...] | NoHistory = NoHistory("it has no history query")
    scope: tuple[str, ...] = ("node",)  # the labels that bound a snapshot of such a moment
    alerts: tuple[Alert, ...] = ()
    # A rule with a history has one of these two. The second is for a fault that builds up in a holder's counts: a query
    # of at least the holders that have it at one step, and not at the next.
    sieve: Sieve | None = None
    endings: Callable[[Thresholds, Looks], str] | None = None
    # The holders that it might find, if their reader had run for longer.
    undecided: Callable[[Snapshot, Thresholds], Iterator[Use]] | None = None
    sources: Mapping[SourceKind, Support] = {}  # each but the node readers, unless it reads no metrics
    # The fields of the subject that stay the same while one of its findings lasts. A pod's job can be learned late.
    known_by: tuple[str, ...] = ("node", "gpu_uuid", "namespace", "pod", "container")

    @property
    def reads_metrics(self) -> bool:
        return self.needs in ("uses", "stalled")

    def support(self, source: SourceKind) -> Support:
        if source is SourceKind.READER or not self.reads_metrics:
            return SUPPORTED
        return self.sources.get(source) or unsupported("it needs a node reader")
