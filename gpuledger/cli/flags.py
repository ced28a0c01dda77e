"""Groups of flags, as dataclasses."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Annotated, Any, TypeVar

import typer

from gpuledger import __version__
from gpuledger.audit.findings import Severity, Thresholds
from gpuledger.durations import format_age
from gpuledger.sources.choice import SourceChoice
from gpuledger.workloads.conventions import Conventions, split_names

T = TypeVar("T")


def option(flag: str, *aliases: str, help: str, **settings: Any) -> Any:
    variable = "GPULEDGER_" + flag.removeprefix("--").replace("-", "_").upper()
    return typer.Option(flag, *aliases, help=help, envvar=variable, show_envvar=False, **settings)


def choice(*allowed: str, also: Mapping[str, str] | None = None) -> dict[str, Any]:
    """Settings for an option with fixed values, taken in any case. `also` has other spellings, which help omits."""

    def parse(text: str) -> str:
        if also and text.lower() in also:
            return also[text.lower()]
        if text.lower() not in allowed:
            raise typer.BadParameter(f"{text!r} is not one of {', '.join(allowed)}")
        return text.lower()

    return {"parser": parse, "metavar": "|".join(allowed), "autocompletion": lambda: list(allowed)}


def checked(flag: str, parse: Callable[..., T], *arguments: object) -> T:
    try:
        return parse(*arguments)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint=flag) from error


def print_version(asked: bool) -> None:
    if asked:
        print(__version__)
        raise typer.Exit


def _log_requests(level: str) -> str:
    """No level hides a note: it says what the figures lack."""
    if level == "debug":
        import logging

        requests = logging.getLogger("urllib3.connectionpool")
        requests.setLevel(logging.DEBUG)
        requests.addHandler(logging.StreamHandler())
    return level


def _only_for_arena(flag: str, **settings: Any) -> Any:
    return option(flag, help="Arena's flag, which has no effect here.", hidden=True, **settings)


@dataclasses.dataclass
class ConventionFlags:
    """The chart's `conventions`."""

    job_labels: Annotated[str, option("--job-labels", help="Extra pod labels that name the job.", metavar="A,B")] = ""
    queue_labels: Annotated[str, option("--queue-labels", help="Extra labels that name the queue.", metavar="A,B")] = ""
    gpu_resources: Annotated[str, option("--gpu-resources", help="Extra GPU resource names.", metavar="A,B")] = ""
    reservation_namespaces: Annotated[
        str, option("--reservation-namespaces", help="Where KAI's reservation pods are.", metavar="A,B")
    ] = ""
    team_labels: Annotated[str, option("--team-labels", help="Labels that name the team.", metavar="A,B")] = ""
    user_labels: Annotated[str, option("--user-labels", help="Extra labels that name the user.", metavar="A,B")] = ""
    non_job_owners: Annotated[
        str, option("--non-job-owners", help="Extra kinds of owner that are no job.", metavar="KIND[.GROUP],...")
    ] = ""

    def conventions(self) -> Conventions:
        return Conventions(**{name: split_names(given) for name, given in dataclasses.asdict(self).items()})


@dataclasses.dataclass
class TargetFlags:
    """Which cluster, which part of it, and where its metrics are."""

    namespace: Annotated[str | None, option("--namespace", "-n", help="Only this namespace.")] = None
    all_namespaces: Annotated[bool, option("--all-namespaces", "-A", "--allNamespaces", help="Every namespace.")] = (
        False
    )
    kubeconfig: Annotated[str | None, option("--kubeconfig", "--config", help="Kubeconfig file.", metavar="FILE")] = (
        None
    )
    context: Annotated[str | None, option("--context", help="Kubeconfig context.")] = None
    reader: Annotated[list[str] | None, option("--reader", help="Scrape this reader; repeatable.", metavar="URL")] = (
        None
    )
    prometheus: Annotated[
        str | None,
        option(
            "--prometheus",
            help="Ask this Prometheus: a URL, or NAMESPACE/SERVICE[:PORT] through the API server.",
            metavar="URL",
        ),
    ] = None
    prometheus_token: Annotated[str | None, option("--prometheus-token", help="Its bearer token, or @FILE.")] = None
    prometheus_ca: Annotated[str | None, option("--prometheus-ca", help="Its CA, in PEM.", metavar="FILE")] = None
    prometheus_header: Annotated[
        list[str] | None, option("--prometheus-header", help="An extra header; repeatable.", metavar="NAME=VALUE")
    ] = None
    cluster: Annotated[
        str | None, option("--cluster", help="Only this cluster, of a store that has several.", metavar="NAME")
    ] = None
    cluster_label: Annotated[
        str, option("--cluster-label", help="The label that names a series' cluster.", metavar="LABEL")
    ] = "cluster"
    source: Annotated[
        str,
        option(
            "--source",
            help="Whose figures: ours, dcgm-exporter's, or ours where a card has them.",
            **choice(*(each.value for each in SourceChoice)),
        ),
    ] = SourceChoice.AUTO.value
    loglevel: Annotated[
        str,
        option(
            "--loglevel",
            help="With debug, each request is shown on standard error.",
            callback=_log_requests,
            **choice("debug", "info", "warn", "error"),
        ),
    ] = "info"
    arena_namespace: Annotated[str, _only_for_arena("--arena-namespace")] = ""
    pprof: Annotated[bool, _only_for_arena("--pprof")] = False
    trace: Annotated[bool, _only_for_arena("--trace")] = False
    helm_binary: Annotated[bool, _only_for_arena("--helm-binary")] = False


JOB_ORDERS = ("requested", "allocated", "held", "busy", "idle", "memory", "name", "age", "queue", "status")
ORDERS = ("name", "held", "busy", "idle", "memory")
SEVERITIES = tuple(each.value for each in Severity)


@dataclasses.dataclass
class ViewFlags:
    output: Annotated[
        str, option("--output", "-o", help="Format.", **choice("wide", "table", "json", "yaml", "csv"))
    ] = "wide"
    refresh: Annotated[
        bool, option("--refresh", "-r", help="Every 2 seconds; for top on a terminal, a live screen.")
    ] = False
    at: Annotated[str | None, option("--at", help="As it was then; needs Prometheus.", metavar="TIME")] = None


@dataclasses.dataclass
class AuditFlags:
    rule: Annotated[list[str] | None, option("--rule", help="Only this rule; repeatable.")] = None
    severity: Annotated[str, option("--severity", help="Show only this and worse.", **choice(*SEVERITIES))] = "info"
    fail_on: Annotated[
        str | None,
        option(
            "--fail-on", help="Exit 1 for this and worse; else for any that is shown.", **choice(*SEVERITIES, "never")
        ),
    ] = None
    since: Annotated[
        str | None, option("--since", help="Also what has ended since then; needs Prometheus.", metavar="TIME")
    ] = None
    output: Annotated[str, option("--output", "-o", help="Format.", **choice("table", "json", "yaml", "csv"))] = "table"
    idle_for: Annotated[str, option("--idle-for", help="Unused for this long is idle.", metavar="DURATION")] = (
        format_age(Thresholds.idle_for)
    )
    memory_factor: Annotated[
        float, option("--memory-factor", help="Times its memory share that is over it.", min=1)
    ] = Thresholds.memory_factor
    compute_factor: Annotated[
        float, option("--compute-factor", help="Times its share that is well over it.", min=1)
    ] = Thresholds.compute_factor
    saturated: Annotated[float, option("--saturated", help="A card this busy is saturated.", min=0, max=1)] = (
        Thresholds.saturated
    )
    busy: Annotated[float, option("--busy", help="Less than this is not work.", min=0.001, max=1)] = Thresholds.busy
    stalled_for: Annotated[
        str, option("--stalled-for", help="Busy at low power for this long.", metavar="DURATION")
    ] = format_age(Thresholds.stalled_for)
    stalled_power: Annotated[
        float, option("--stalled-power", help="Low, as a part of the power limit.", min=0, max=1)
    ] = Thresholds.stalled_power
    plugin_config: Annotated[
        str | None,
        option("--plugin-config", help="The device plugin's ConfigMap; else discovered.", metavar="NAMESPACE/NAME"),
    ] = None
    stranded_gib: Annotated[
        float, option("--stranded-gib", help="This much memory of no holder is stranded.", min=0.1)
    ] = Thresholds.stranded_gib
    pending_for: Annotated[
        str, option("--pending-for", help="Holding a GPU and Pending for this long.", metavar="DURATION")
    ] = format_age(Thresholds.pending_for)
    low_use: Annotated[
        float, option("--low-use", help="Less than this part of what it holds is low use.", min=0.001, max=1)
    ] = Thresholds.low_use
    low_use_for: Annotated[
        str, option("--low-use-for", help="Low use counts once it has held for this long.", metavar="DURATION")
    ] = format_age(Thresholds.low_use_for)


@dataclasses.dataclass
class ReportFlags:
    by: Annotated[
        list[str] | None,
        option(
            "--by",
            help="One row for each queue (the default), namespace, job, user, team, model, node, cluster or day.",
            metavar="A,B",
        ),
    ] = None
    since: Annotated[
        str | None, option("--since", help="Start: 7d (the default), yesterday, 2026-03-01...", metavar="TIME")
    ] = None
    until: Annotated[str | None, option("--until", help="End; now by default.", metavar="TIME")] = None
    price: Annotated[
        list[str] | None,
        option("--price", help="Of a card for an hour; repeatable, by model.", metavar="[MODEL=]AMOUNT"),
    ] = None
    fit: Annotated[bool, option("--fit", help="Jobs that would fit a replica or a MIG instance.")] = False
    output: Annotated[
        str, option("--output", "-o", help="Format.", **choice("table", "json", "yaml", "csv", "html"))
    ] = "table"
    month: Annotated[
        str | None, option("--month", help="A calendar month, in place of --since and --until.", metavar="2026-11|last")
    ] = None
    rates: Annotated[str | None, option("--rates", help="A CSV of prices by model, node and date.", metavar="FILE")] = (
        None
    )
    charge: Annotated[str, option("--charge", help="The hours that cost.", **choice("held", "busy", "max"))] = "held"
    spread_unallocated: Annotated[
        bool, option("--spread-unallocated", help="Share the cost of unallocated hours among the jobs.")
    ] = False
    strict: Annotated[bool, option("--strict", help="Exit 2 if the report lacks a part of the period.")] = False
    archive: Annotated[
        str | None, option("--archive", help="Read this archive, and the rest from Prometheus.", metavar="DIR|URL")
    ] = None


def some_of(group: type, *names: str) -> type:
    """A group with only these of its flags."""
    kept = [(each.name, each.type, each.default) for each in dataclasses.fields(group) if each.name in names]
    return dataclasses.make_dataclass(group.__name__, kept)


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Let a command take a dataclass of flags as one parameter."""
    parameters = list(inspect.signature(command).parameters.values())
    groups = {each.name: each.annotation for each in parameters if dataclasses.is_dataclass(each.annotation)}
    flat = [each.replace(kind=each.KEYWORD_ONLY) for each in parameters if each.name not in groups]
    for group in groups.values():
        flat += [
            inspect.Parameter(each.name, inspect.Parameter.KEYWORD_ONLY, default=each.default, annotation=each.type)
            for each in dataclasses.fields(group)
        ]

    @functools.wraps(command)
    def call(**given: Any) -> None:
        for name, group in groups.items():
            given[name] = group(**{each.name: given.pop(each.name) for each in dataclasses.fields(group)})  # type: ignore[operator]
        command(**given)

    call.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    call.__annotations__ = {each.name: each.annotation for each in flat}
    return call
