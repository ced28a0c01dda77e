"""The alerts that are no rule of the audit: a card's errors, and gpuledger's own health."""

from prometheus_client.metrics import MetricWrapperBase

from gpuledger.audit.declaration import Alert
from gpuledger.audit.queries import bracketed, lines, series
from gpuledger.metrics import Metric
from gpuledger.schema import PREFIX, SIDECAR_PREFIX
from gpuledger.sources.promql import one_of
from webhook.metrics import Metrics

# An application's faults, after which NVIDIA's device plugin keeps the card healthy too.
_APPLICATION_XIDS = ("13", "31", "43", "45", "68", "109")


def _name(metric: MetricWrapperBase) -> str:
    (family,) = metric.describe()
    return family.name + "_total" * (family.type == "counter")


def _alert(name: str, expression: str, severity: str, summary: str, lasting: str = "") -> Alert:
    return Alert(name, lambda limits: expression, severity, summary, lasting)


def card_alerts() -> list[Alert]:
    errors = series(Metric.CARD_XID_ERRORS)
    # The second half catches the first error, which starts its series at 1.
    recent = bracketed(f"increase({errors}[10m]) > 0", f"or {errors} unless {errors} offset 10m")
    return [
        _alert(
            "GpuXidError",
            lines(recent, f"unless {series(Metric.CARD_XID_ERRORS, one_of('xid', _APPLICATION_XIDS))}"),
            "warning",
            "A card on {{ $labels.node }} reported XID {{ $labels.xid }}.",
        )
    ]


def _no_readers(webhook: Metrics) -> str:
    """For the file by itself. The chart knows whether readers were asked for, and has the first line or no alert."""
    reader, injections = series(Metric.READER_INFO), _name(webhook.reviews["injected"])
    has_sidecars = bracketed(
        f"last_over_time({SIDECAR_PREFIX}{Metric.READER_INFO}[1d])", f'or {injections}{{outcome="injected"}} > 0'
    )
    only_sidecars = bracketed(has_sidecars, f"unless on () last_over_time({reader}[1d])")
    return lines(f"absent({reader})", f"unless on () {only_sidecars}")


def _controller_alerts() -> list[Alert]:
    """The chart leaves out those that begin with GpuledgerController where there is no controller."""
    own = f"{PREFIX}controller_"
    rounds, writes = f'{own}rounds_total{{outcome="done"}}', f'{own}writes_total{{outcome=~"refused|failed"}}'
    return [
        _alert(
            "GpuledgerControllerDown",
            # As with the readers, the chart knows that one was asked for, and has the first line.
            lines(f"absent({own}active == 1)", f"and on () last_over_time({own}active[1d])"),
            "warning",
            "No replica of the controller is active, so no receipt is written and no owner is told.",
            lasting="10m",
        ),
        _alert(
            "GpuledgerControllerRoundsFailing",
            lines(f"max({own}active) == 1", f"unless sum(increase({rounds}[10m])) > 0"),
            "warning",
            "The controller's rounds fail; its log and its /readyz say why.",
            lasting="10m",
        ),
        _alert(
            "GpuledgerControllerWritesFailing",
            f"sum(increase({writes}[5m])) > 0",
            "warning",
            "The controller cannot write some GPUUsages; its log says why.",
            lasting="15m",
        ),
        _alert(
            "GpuledgerControllerNoticesStuck",
            f"max by (destination) ({own}notices_pending) > 0",
            "warning",
            "Notices wait for {{ $labels.destination }}; the controller's log says why.",
            lasting="15m",
        ),
        _alert(
            "GpuledgerControllerReclaimHalted",
            f"max({own}reclaim_halted) == 1",
            "warning",
            "Most jobs turned idle at once, so nothing is reclaimed; gpuledger doctor says how to go on.",
        ),
    ]


def health_alerts() -> list[Alert]:
    webhook, reader = Metrics(), series(Metric.READER_INFO)
    expiry, reviews = _name(webhook.certificate_expiry), _name(webhook.reviews["fault"])
    return [
        _alert(
            "GpuledgerReaderDown",
            # The target is still there and does not answer. A node that was removed has no target.
            f"max by (node, job, instance) (last_over_time({reader}[6h])) and on (job, instance) up == 0",
            "warning",
            "The reader on {{ $labels.node }} does not answer.",
            lasting="10m",
        ),
        _alert("GpuledgerNoReaders", _no_readers(webhook), "warning", "No reader is being scraped.", lasting="30m"),
        _alert(
            "GpuledgerReaderProblem",
            series(Metric.READER_PROBLEM),
            "warning",
            "The reader on {{ $labels.node }} has a problem ({{ $labels.problem }}); gpuledger doctor names the cure.",
            lasting="15m",
        ),
        _alert(
            "GpuledgerLittleAttributed",
            f"{series(Metric.READER_ATTRIBUTED)} < 0.9",
            "info",
            "Over a tenth of the busy time on {{ $labels.node }} belongs to no container.",
            lasting="30m",
        ),
        _alert(
            "GpuledgerWebhookDown",
            f"absent({expiry})",
            "warning",
            "No webhook replica is serving, so pods are admitted without annotations.",
            lasting="15m",
        ),
        _alert(
            "GpuledgerWebhookFaults",
            f'sum(increase({reviews}{{outcome="fault"}}[15m])) > 0',
            "warning",
            "The webhook admitted pods unchanged after a fault; its log has the stack.",
        ),
        _alert(
            "GpuledgerWebhookLookupsGivenUp",
            f"sum by (reason) (increase({_name(webhook.lookups_given_up)}[15m])) > 0",
            "warning",
            "The webhook gave up look-ups ({{ $labels.reason }}), so pods may lack their job, queue or user.",
        ),
        _alert(
            "GpuledgerCertificateExpiring",
            f"min({expiry}) - time() < 7 * 86400",
            "warning",
            "The webhook's certificate expires within a week, and has not been renewed.",
            lasting="1h",
        ),
        *_controller_alerts(),
    ]
