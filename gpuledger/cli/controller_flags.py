"""The flags of `gpuledger-controller`."""

import dataclasses
from typing import Annotated

from gpuledger.audit.findings import Severity
from gpuledger.cli.flags import AuditFlags, TargetFlags, choice, option, some_of

SourceFlags = some_of(
    TargetFlags,
    *("namespace", "kubeconfig", "context", "reader", "cluster", "cluster_label", "source"),
    *("prometheus", "prometheus_token", "prometheus_ca", "prometheus_header"),
)
RuleFlags = some_of(
    AuditFlags, *{each.name for each in dataclasses.fields(AuditFlags)} - {"severity", "fail_on", "since", "output"}
)


@dataclasses.dataclass
class ControllerFlags:
    interval: Annotated[str, option("--interval", help="From one round to the next.", metavar="DURATION")] = "1m"
    listen: Annotated[str, option("--listen", help="For /metrics, /healthz and /readyz.", metavar="[HOST]:PORT")] = (
        ":9446"
    )
    keep_for: Annotated[str, option("--keep-for", help="How long a GPUUsage outlives its job.", metavar="DURATION")] = (
        "7d"
    )
    home_namespace: Annotated[
        str | None,
        option("--home-namespace", help="Where the Lease is; else the pod's or the context's.", metavar="NAME"),
    ] = None
    log_level: Annotated[
        str, option("--log-level", help="Least level to log.", **choice("debug", "info", "warning", "error"))
    ] = "info"


@dataclasses.dataclass
class TellingFlags:
    notify: Annotated[
        list[str] | None, option("--notify", help="Post each notice there as JSON; repeatable.", metavar="URL")
    ] = None
    alertmanager: Annotated[
        list[str] | None, option("--alertmanager", help="Send alerts to this Alertmanager; repeatable.", metavar="URL")
    ] = None
    notify_severity: Annotated[
        str,
        option("--notify-severity", help="Tell of findings that are at least this bad.", **choice(*Severity)),
    ] = Severity.WARNING.value
    clear_after: Annotated[
        str | None,
        option("--clear-after", help="How long a finding must stay away; else five intervals.", metavar="DURATION"),
    ] = None


@dataclasses.dataclass
class ReclaimFlags:
    reclaim: Annotated[
        str,
        option("--reclaim", help="Stop idle jobs where a namespace asks for that.", **choice("off", "dry-run", "on")),
    ] = "dry-run"
    reclaim_grace: Annotated[
        str, option("--reclaim-grace", help="From the warning to the stop.", metavar="DURATION")
    ] = "1h"
    reclaim_per_hour: Annotated[
        int, option("--reclaim-per-hour", help="The most jobs to stop in any hour.", metavar="COUNT", min=0)
    ] = 10
