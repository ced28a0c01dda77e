"""All that reclaiming says to a job's owner. The job's name goes before each text. Pure."""

import shlex
from typing import NamedTuple

from gpuledger.audit.exemptions import UNTIL
from gpuledger.controller.model import rfc3339
from gpuledger.controller.reclaiming.patches import Stoppable
from gpuledger.controller.reclaiming.state import StoppedObject
from gpuledger.controller.reclaiming.vetoes import Veto
from gpuledger.controller.telling.state import NoticeKind
from gpuledger.durations import format_age
from gpuledger.workloads.reclaim_wishes import AFTER

_WEEK = 7 * 86400
_WHY_WITHDRAWN = {
    Veto.WORKING: "it has used its GPUs",
    Veto.EXEMPT: "it is exempt",
    Veto.STARTING: "its pods have changed",
    Veto.PLACEHOLDER: "its gang is being placed",
    Veto.OTHER_CARD: "it uses a card that it does not hold",
    Veto.PARTNER: "a pod that shares its claim or its card has worked",
    Veto.UNCHARGED_USE: "its card may have done work that nobody can be charged for",
    Veto.HALTED: "reclaiming is halted in the whole cluster",
}
NOT_ASKED = "its namespace no longer asks for reclaiming"
NOT_ON = "reclaiming is now a dry run"
NOT_IDLE = "it is no longer known to have been idle for long enough"


class Message(NamedTuple):
    kind: NoticeKind
    reason: str  # of its Event
    text: str
    is_warning: bool = True
    undo: str | None = None


def _length(seconds: float) -> str:
    """Two units, so that 90 minutes are not an hour."""
    for larger, smaller in ((86400, 3600), (3600, 60), (60, 1)):
        if seconds >= larger:
            return format_age(seconds) + (format_age(rest) if (rest := seconds % larger) >= smaller else "")
    return format_age(seconds)


def why_idle(idle: float, wait: float) -> str:
    return f"Its GPUs have been idle for {_length(idle)}, and its namespace reclaims them after {_length(wait)}."


def warning(why: str, target: Stoppable, stop_at: float) -> Message:
    keep = shlex.join(("kubectl", "annotate", *target.place, "--overwrite", f"{UNTIL}={rfc3339(stop_at + _WEEK)[:10]}"))
    plan = f"{target.title} will be {target.stop.way} at {rfc3339(stop_at)} or later, and its pods will end."
    return Message(
        NoticeKind.RECLAIM_WARNING, "GpuReclaimWarning", f"{why} {plan} To keep it, use a GPU, or run: {keep}"
    )


def dry_run(why: str, target: Stoppable, grace: float) -> Message:
    plan = f"With reclaiming on, {target.title} would be {target.stop.way} {_length(grace)} after a warning."
    return Message(NoticeKind.RECLAIM_DRY_RUN, "GpuReclaimDryRun", f"Dry run: nothing is changed. {why} {plan}", False)


def why_withdrawn(veto: Veto) -> str:
    return _WHY_WITHDRAWN.get(veto, "its use could not be measured for too long")


def withdrawn(why: str) -> Message:
    return Message(NoticeKind.RECLAIM_CANCELLED, "GpuReclaimCancelled", f"The warning is withdrawn: {why}.", False)


def reason_to_stop(why: str, target: Stoppable) -> str:
    return f"{why} {target.title} was {target.stop.way}."


def reclaimed(stop: StoppedObject) -> Message:
    return Message(NoticeKind.RECLAIMED, "GpuReclaimed", stop.reason, undo=stop.undo)


def _skipped(text: str, undo: str | None = None) -> Message:
    return Message(NoticeKind.RECLAIM_SKIPPED, "GpuReclaimSkipped", text, undo=undo)


def only_reported(why: str, obstacle: str) -> Message:
    return _skipped(f"{why} It is only reported: {obstacle}.")


def refused(target: Stoppable, answer: str) -> Message:
    return _skipped(f"{target.title} could not be {target.stop.way}, and this will be tried again: {answer}")


def pruned(target: Stoppable) -> Message:
    why = f"the API server did not keep {'.'.join(target.stop.path)}. Its CRD may be too old"
    return _skipped(f"Stopping {target.title} had no effect: {why}. It is left alone from now on.")


def ignored(stop: StoppedObject) -> Message:
    why = "its pods still run. Its operator may be down, or too old"
    return _skipped(f"Stopping {stop.kind} {stop.name} has had no effect: {why}. The change is still there.", stop.undo)


def resumed_soon() -> Message:
    text = "It was resumed soon after it was stopped, so something wants it to run. It is left alone from now on."
    return _skipped(text)._replace(is_warning=False)


def unreadable_wish(namespace: str, value: str) -> Message:
    cure = "It must be a time above zero with a unit, such as 30m, 4h or 2d"
    return _skipped(f"Nothing is reclaimed in {namespace}, since its annotation {AFTER} is {value[:40]!r}. {cure}.")
