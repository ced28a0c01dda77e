"""The controller's own metrics, and its probes."""

import time
from collections import Counter as Tally

from prometheus_client import CollectorRegistry, Counter, Gauge, disable_created_metrics, generate_latest

from gpuledger import __version__
from gpuledger.controller.book import Book, Urgency
from gpuledger.controller.lease import Lease
from gpuledger.controller.look import Look
from gpuledger.controller.usage import JobPhase
from gpuledger.status_port import Pages

_LONGEST_ROUND = 900.0  # every source at its timeout


def new_registry() -> CollectorRegistry:
    disable_created_metrics()  # type: ignore[no-untyped-call]
    return CollectorRegistry()


class ControllerMetrics:
    def __init__(self, registry: CollectorRegistry) -> None:
        def gauge(name: str, help: str, *labels: str) -> Gauge:
            return Gauge(f"gpuledger_controller_{name}", help, labels, registry=registry)

        self.registry = registry
        gauge("info", "The controller's `version`.", "version").labels(__version__).set(1)
        self.active = gauge("active", "1 on the replica that holds the Lease.")
        rounds = Counter("gpuledger_controller_rounds", "Rounds, by `outcome`.", ["outcome"], registry=registry)
        self.rounds_done, self.rounds_failed = rounds.labels("done"), rounds.labels("failed")
        self.round_seconds = gauge("round_duration_seconds", "How long the last round took.")
        self.last_round = gauge("last_round_timestamp_seconds", "When a round last succeeded, or 0.")
        self.usages = gauge("usages", "GPUUsages, by `phase`.", "phase")
        self.unwritten = gauge("unwritten_usages", "GPUUsages that wait to be written, by `urgency`.", "urgency")
        self.unchecked = gauge("rule_unchecked", "1 if the last round could not check `rule` everywhere.", "rule")


class ControllerHealth:
    def __init__(self, lease: Lease, book: Book, metrics: ControllerMetrics) -> None:
        self._lease, self._book, self._metrics = lease, book, metrics
        self._round_began: float | None = None
        self.problem = ""  # of the last round

    def round_begins(self) -> None:
        self._round_began = time.monotonic()

    def round_ends(self, look: Look | None, problem: str = "") -> None:
        metrics = self._metrics
        metrics.round_seconds.set(time.monotonic() - (self._round_began or 0))
        (metrics.rounds_done if look else metrics.rounds_failed).inc()
        self._round_began, self.problem = None, problem
        if look:
            metrics.last_round.set(look.moment)
            metrics.unchecked.clear()
            for each in look.verdict.unchecked:
                if each.is_failure:
                    metrics.unchecked.labels(each.rule).set(1)

    def _exposition(self) -> tuple[int, bytes]:
        """A replica that stands by has no figures, so that a sum counts nothing twice."""
        metrics, is_active = self._metrics, self._lease.is_held
        metrics.active.set(is_active)
        for each in () if is_active else (metrics.usages, metrics.unwritten, metrics.unchecked):
            each.clear()
        if is_active:
            phases, backlog = Tally(usage.status.phase for usage in self._book.usages()), self._book.backlog()
            for phase in JobPhase:
                metrics.usages.labels(phase).set(phases[phase])
            for urgency in Urgency:
                metrics.unwritten.labels(urgency.name.lower()).set(backlog[urgency])
        return 200, generate_latest(metrics.registry)

    def _liveness(self) -> tuple[int, bytes]:
        """503 only for what a restart can cure."""
        if (began := self._round_began) and time.monotonic() - began > _LONGEST_ROUND:
            return 503, b"failing\na round has not ended for too long; restart the controller\n"
        return 200, self._readiness()[1]

    def _readiness(self) -> tuple[int, bytes]:
        is_active = self._lease.is_held
        problem = self._lease.problem or (self.problem if is_active else "")
        lines = ["degraded", problem] if problem else ["ok", "active" if is_active else "standing by"]
        return 503 if problem else 200, "\n".join([*lines, ""]).encode()

    def pages(self) -> Pages:
        return {"/metrics": self._exposition, "/healthz": self._liveness, "/readyz": self._readiness}
