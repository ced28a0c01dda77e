"""The `gpuledger-controller` command."""

import dataclasses
import gc
import os
import signal
import socket
import sys
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gpuledger.cli.controller_flags import ControllerFlags, ReclaimFlags, RuleFlags, SourceFlags, TellingFlags
from gpuledger.cli.flags import AuditFlags, ConventionFlags, TargetFlags, checked, print_version, with_groups
from gpuledger.durations import parse_duration
from gpuledger.errors import GpuledgerError

if TYPE_CHECKING:
    from gpuledger.controller.reclaiming.policy import ReclaimPolicy

_LONGEST_INTERVAL = 240  # a reader keeps an ended container's last counts for five minutes

app = typer.Typer(
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _interval(text: str) -> float:
    if not 1 <= (seconds := parse_duration(text)) <= _LONGEST_INTERVAL:
        raise ValueError("it must be from 1s to 4m, since a reader forgets an ended container after five minutes")
    return seconds


def _reclaim_policy(flags: ReclaimFlags) -> "ReclaimPolicy | None":
    from gpuledger.controller.reclaiming.policy import ReclaimPolicy
    from gpuledger.workloads.reclaim_wishes import parse_wait

    grace = checked("--reclaim-grace", parse_wait, flags.reclaim_grace)
    return None if flags.reclaim == "off" else ReclaimPolicy(flags.reclaim == "on", grace, flags.reclaim_per_hour)


@app.command()
@with_groups
def _run(
    own: ControllerFlags,
    telling: TellingFlags,
    reclaiming: ReclaimFlags,
    source: SourceFlags,  # type: ignore[valid-type]
    judging: RuleFlags,  # type: ignore[valid-type]
    names: ConventionFlags,
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=print_version, is_eager=True)
    ] = False,
) -> None:
    """Keep a GPUUsage for each job, tell owners of findings, and reclaim idle cards.

    Each flag is also a variable, GPULEDGER_<FLAG>.
    """
    from gpuledger.audit.findings import Severity
    from gpuledger.cli.audit_command import chosen_rules, thresholds_of
    from gpuledger.controller.reclaiming.step import Reclaimer
    from gpuledger.controller.rounds import RoundPolicy
    from gpuledger.controller.service import Controller, Step
    from gpuledger.controller.sight import Sight
    from gpuledger.controller.telling.lifecycle import TellingPolicy
    from gpuledger.controller.telling.teller import destinations_of, start_telling
    from gpuledger.daemon import listening_socket, parse_address, start_logging, use_one_heap
    from gpuledger.sources.lasting_session import LastingSession
    from gpuledger.status_port import serve_pages

    def fields(flags: Any) -> dict[str, Any]:
        return dataclasses.asdict(flags)

    target, audited = TargetFlags(**fields(source)), AuditFlags(**fields(judging))
    interval, listen = checked("--interval", _interval, own.interval), checked("--listen", parse_address, own.listen)
    policy = RoundPolicy(
        thresholds_of(audited), chosen_rules(audited.rule), checked("--keep-for", parse_duration, own.keep_for)
    )
    clear_after = checked("--clear-after", parse_duration, telling.clear_after or str(5 * interval))
    how_to_tell = TellingPolicy(clear_after, Severity(telling.notify_severity))
    destinations = destinations_of(telling.notify, telling.alertmanager, target.cluster or "", how_to_tell)
    how_to_reclaim = _reclaim_policy(reclaiming)
    start_logging(own.log_level)
    use_one_heap()
    session = LastingSession(target, names)
    client = session.client
    policy = policy._replace(home=own.home_namespace or client.namespace, namespace=target.namespace or "")
    identity = f"{socket.gethostname()}_{os.urandom(4).hex()}"
    controller = Controller(client, Sight(session, policy, audited.plugin_config), policy, identity)
    steps: list[Step] = [start_telling(controller, policy.rules, how_to_tell, destinations)]
    if how_to_reclaim:
        how_to_reclaim = how_to_reclaim._replace(home=policy.home, conventions=names.conventions())
        steps.append(Reclaimer(controller.book, controller.writes, controller.registry, how_to_reclaim))
    serve_pages(listening_socket(listen), controller.health.pages())
    for each in (signal.SIGTERM, signal.SIGINT):
        signal.signal(each, lambda *_: controller.stopping.set())
    controller.run(steps, interval)
    os._exit(0)  # or Python would wait for the requests of a round that is under way


def main() -> None:
    gc.set_threshold(200_000)  # as in the CLI
    try:
        app()
    except GpuledgerError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
