"""The alerts that sidecars' series can raise too."""

import re

from gpuledger.audit.queries import JOB, bracketed, lines
from gpuledger.audit.rules import RULES
from gpuledger.audit.support import SUPPORTED
from gpuledger.metrics import Metric
from gpuledger.schema import PREFIX, SIDECAR_PREFIX
from gpuledger.sources.choice import SourceKind

_SUPPORTED = (rule for rule in RULES.values() if rule.support(SourceKind.SIDECAR) == SUPPORTED)
FROM_SIDECARS = (*(alert.name for rule in _SUPPORTED for alert in rule.alerts), "GpuledgerReaderProblem")
# A reader that restarts must not hand its alerts to the sidecars and back.
_ON_A_READ_NODE = f"on (node) last_over_time({Metric.READER_INFO.series}[15m])"
_WITH_NO_NODE = {"GpuJobPossiblyStalled": f"on ({JOB}) last_over_time({Metric.INFO.series}[15m])"}


def with_sidecars(alert: str, expression: str) -> str:
    if alert not in FROM_SIDECARS:
        return expression
    found = bracketed(re.sub(rf"\b{PREFIX}", SIDECAR_PREFIX, expression))
    unread = bracketed(found, f"unless {_WITH_NO_NODE.get(alert, _ON_A_READ_NODE)}")
    # A tenant controls its sidecar's labels. Series that differ only in those that the rule sets would make it fail.
    return lines(bracketed(expression), f"or max without (alertname, rule, severity) {unread}")
