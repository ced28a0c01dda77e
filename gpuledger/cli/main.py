"""The `gpuledger` command, which is also `kubectl gpuledger`: its commands and their flags."""

import gc
import sys
from typing import Annotated

import typer

from gpuledger.cli.arguments import commands_first
from gpuledger.cli.flags import (
    JOB_ORDERS,
    ORDERS,
    AuditFlags,
    ConventionFlags,
    ReportFlags,
    TargetFlags,
    ViewFlags,
    choice,
    option,
    print_version,
    with_groups,
)
from gpuledger.errors import GpuledgerError

app = typer.Typer(
    help="Which job requested, held and used each GPU. Each flag is also a variable, GPULEDGER_<FLAG>.",
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
top = typer.Typer(help="Who holds and uses the cards now.", no_args_is_help=True)
app.add_typer(top, name="top")

SortBy = Annotated[str, option("--sort-by", help="Order of the rows.", **choice(*ORDERS))]
# Arena's --gpu-mode also takes a node's type.
_NODE_TYPES = {"": "", "normal": "n", "gpuexclusive": "e", "gputopology": "t", "gpushare": "s"}
Queue = Annotated[str | None, option("--queue", help="Only this queue and those under it: NAME or NAMESPACE/NAME.")]
Instance = Annotated[str | None, option("--instance", "-i", help="Of one job, only this pod.")]
JobType = Annotated[str | None, option("--type", "-T", help="Only this kind: tfjob, py, mpi, deployment...")]
YuniKornUrl = Annotated[
    str | None,
    option("--yunikorn-url", help="YuniKorn's REST API, or NAMESPACE/SERVICE; else discovered.", metavar="URL"),
]


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=print_version, is_eager=True)
    ] = False,
) -> None:
    pass


@top.command("job")
@with_groups
def _top_job(
    view: ViewFlags,
    target: TargetFlags,
    names: ConventionFlags,
    name: Annotated[
        str | None, typer.Argument(help="One job, as NAME, KIND/NAME, NAMESPACE/NAME or a pod of it.")
    ] = None,
    instance: Instance = None,
    job_type: JobType = None,
    queue: Queue = None,
    sort_by: Annotated[str, option("--sort-by", help="Order of the rows.", **choice(*JOB_ORDERS))] = "requested",
    yunikorn_url: YuniKornUrl = None,
    receipts: Annotated[
        bool, option("--receipts", help="Every job's GPU-hours, and also the deleted jobs that have a receipt.")
    ] = False,
) -> None:
    """One row per job. With a name, one row per container and card."""
    from gpuledger.cli import top_command
    from gpuledger.views.selection import JobFilter

    wanted = JobFilter(name, instance or None, job_type or None, queue, sort_by, receipts)
    top_command.jobs(target, names, view, wanted, yunikorn_url)


@top.command("node")
@with_groups
def _top_node(
    view: ViewFlags,
    target: TargetFlags,
    names: ConventionFlags,
    nodes: Annotated[list[str] | None, typer.Argument(help="Only these nodes, by name or address.")] = None,
    details: Annotated[bool, option("--details", "-d", help="Each node's pods and cards.")] = False,
    mode: Annotated[
        str | None,
        option(
            "--gpu-mode",
            "-m",
            help="Only such nodes.",
            **choice("n", "none", "e", "exclusive", "t", "topology", "s", "share", also=_NODE_TYPES),
        ),
    ] = None,
    metric: Annotated[bool, option("--metric", help="Arena's switch for metrics, which are always on here.")] = True,
    sort_by: SortBy = "name",
) -> None:
    """One row per node."""
    from gpuledger.cli import top_command

    top_command.nodes(target, names, view, nodes or [], details, mode, sort_by)


@top.command("gpu")
@with_groups
def _top_gpu(
    view: ViewFlags,
    target: TargetFlags,
    uuid: Annotated[str | None, typer.Argument(help="One card, by its index, its UUID or the start of that.")] = None,
    node: Annotated[str | None, option("--node", help="Only this node's cards; its name or address.")] = None,
    sort_by: SortBy = "name",
) -> None:
    """Each card with its sharers."""
    from gpuledger.cli import top_command

    top_command.cards(target, view, uuid, node, sort_by)


@top.command("queue")
@with_groups
def _top_queue(
    view: ViewFlags,
    target: TargetFlags,
    names: ConventionFlags,
    name: Annotated[str | None, typer.Argument(help="The same as --queue.")] = None,
    queue: Queue = None,
    yunikorn_url: YuniKornUrl = None,
    sort_by: SortBy = "name",
) -> None:
    """One row per queue."""
    from gpuledger.cli import top_command

    top_command.queues(target, names, view, name or queue, yunikorn_url, sort_by)


@app.command("why")
@with_groups
def _why(
    view: ViewFlags,
    target: TargetFlags,
    names: ConventionFlags,
    job: Annotated[str, typer.Argument(help="As NAME, KIND/NAME, NAMESPACE/NAME or a pod of it.")],
    instance: Instance = None,
    job_type: JobType = None,
    yunikorn_url: YuniKornUrl = None,
) -> None:
    """Why a job waits, or why it is slow."""
    from gpuledger.cli import why_command
    from gpuledger.views.selection import JobFilter

    why_command.run(target, names, view, JobFilter(job, instance or None, job_type or None, None, "name"), yunikorn_url)


@app.command("audit")
@with_groups
def _audit(flags: AuditFlags, target: TargetFlags, names: ConventionFlags) -> None:
    """Find where requested, held and used disagree.

    Exits 0 when clean, 1 with findings, and 2 when it could not check.
    """
    from gpuledger.cli import audit_command
    from gpuledger.cli.render import output

    try:
        status = audit_command.run(target, names, flags)
    except GpuledgerError as error:
        output.fail(error)
        status = 2
    raise typer.Exit(status)


@app.command("report")
@with_groups
def _report(flags: ReportFlags, target: TargetFlags, names: ConventionFlags) -> None:
    """GPU-hours, energy and cost over a period, from Prometheus or an archive."""
    from gpuledger.cli import report_command

    raise typer.Exit(report_command.run(target, flags, names))


@app.command("archive")
@with_groups
def _archive(
    target: TargetFlags,
    names: ConventionFlags,
    archive: Annotated[str, option("--archive", help="A folder, or s3://BUCKET/PREFIX.", metavar="DIR|URL")],
    since: Annotated[
        str | None,
        option("--since", help="Read each day from then on; else only what the archive lacks.", metavar="TIME"),
    ] = None,
) -> None:
    """Keep the ledger as Parquet, for longer than Prometheus does."""
    from gpuledger.cli import archive_command

    raise typer.Exit(archive_command.run(target, archive, since, names))


@app.command("explain")
@with_groups
def _explain(
    names: ConventionFlags,
    files: Annotated[list[str], option("--filename", "-f", help="Manifests; repeatable.", metavar="FILE|DIR|-")],
    namespace: Annotated[str, option("--namespace", "-n", help="For objects that name none.")] = "default",
    output: Annotated[
        str, option("--output", "-o", help="Format.", **choice("table", "json", "yaml", "csv"))
    ] = "table",
    strict: Annotated[bool, option("--strict", help="Exit 1 on a warning, or a total that is not known.")] = False,
) -> None:
    """What a manifest will ask for. Needs no cluster."""
    from gpuledger.cli import explain_command

    raise typer.Exit(explain_command.run(files, namespace, names, output, strict))


@app.command("doctor")
@with_groups
def _doctor(
    target: TargetFlags,
    names: ConventionFlags,
    gpu: Annotated[bool, option("--gpu", help="Examine this machine's driver instead; needs no cluster.")] = False,
    self_test: Annotated[
        bool, option("--self-test", help="With --gpu, run known workloads on a free card and check the figures.")
    ] = False,
    duration: Annotated[
        str | None,
        option("--duration", help="With --gpu, how long to watch: 10s, or 2m for a self-test.", metavar="DURATION"),
    ] = None,
    record: Annotated[str | None, option("--record", help="With --gpu, save the raw readings.", metavar="FILE")] = None,
    replay: Annotated[str | None, option("--replay", help="With --gpu, examine a recording.", metavar="FILE")] = None,
    output: Annotated[str, option("--output", "-o", help="Format.", **choice("table", "json", "yaml"))] = "table",
) -> None:
    """Check each part of the installation, and name the cure for any that fails."""
    if gpu or self_test or record or replay:
        from gpuledger.cli import driver_command

        raise typer.Exit(
            driver_command.run(duration or ("2m" if self_test else "10s"), record, replay, output, self_test)
        )
    from gpuledger.cli import doctor_command

    raise typer.Exit(doctor_command.run(target, names, output))


@app.command("demo")
def _demo() -> None:
    """See it all work on simulated cards. Needs no cluster, GPU or root."""
    from gpuledger.cli import demo

    demo.run()


def main() -> None:
    gc.set_threshold(200_000)  # at the default, searching decoded JSON for cycles is half of a large list's time
    try:
        command = typer.main.get_command(app)
        command(commands_first(command, sys.argv[1:]))
    except GpuledgerError as error:
        from gpuledger.cli.render import output

        output.fail(error)
        sys.exit(1)
