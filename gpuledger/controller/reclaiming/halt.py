"""The full stop when most of the cluster turns idle at once, which is more likely a fault of ours. Pure."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gpuledger.audit.exemptions import expiry_of
from gpuledger.controller.look import Look
from gpuledger.controller.reclaiming.state import HaltMark
from gpuledger.controller.usage import Usage, UsageKey, UsageStatus
from gpuledger.workloads.reclaim_wishes import RESUME

FEWEST_JOBS = 3
AT_ONCE = 900.0
_LATELY = 3600.0  # or the last few jobs of every working day would be most of those at work


class Halt(NamedTuple):
    since: float | None = None  # None: reclaiming goes on
    jobs: int = 0  # that are still idle


def _mark(usage: Usage) -> HaltMark | None:
    return usage.status.reclaim.halt if usage.status.reclaim else None


def _has_worked(usage: Usage, mark: HaltMark) -> bool:
    return (usage.status.busy_hours or 0) > mark.busy_hours


def _last_work(usages: Sequence[Usage], look: Look) -> Iterator[tuple[float, Usage]]:
    for usage in usages:
        uses = look.jobs[usage.key].uses if usage.status.busy_hours else ()
        if times := [use.idle_for for use in uses if use.idle_for is not None]:
            yield look.moment - min(times), usage


def _last_held(status: UsageStatus) -> float:
    """Of a job that has ended, or has given up its cards."""
    ends = (mark.end or 0.0 for mark in status.checkpoint.pods.values() if not mark.is_running)
    return max([status.checkpoint.settled_to, *ends])


def _fallen(usages: Sequence[Usage], look: Look, least_idle: float) -> list[Usage]:
    """The largest group that stopped working at once, and is most of the jobs that have worked since shortly before."""
    holders = sorted(_last_work(usages, look), key=lambda each: each[0])
    worked = [moment for moment, _ in holders]
    ends = sorted(_last_held(each.status) for each in usages if each.status.busy_hours and not look.jobs[each.key].uses)
    idle = [(moment, usage) for moment, usage in holders if look.moment - moment >= least_idle and not _mark(usage)]
    falls, largest = [moment for moment, _ in idle], range(0)
    for first, moment in enumerate(falls):
        group = range(first, bisect_right(falls, moment + AT_ONCE))
        at_work = len(worked) - bisect_left(worked, moment - _LATELY) + len(ends) - bisect_right(ends, moment + AT_ONCE)
        if len(group) >= FEWEST_JOBS and len(group) > max(at_work / 2, len(largest)):
            largest = group
    return [idle[index][1] for index in largest]


def _is_lifted(since: float, look: Look, home: str) -> bool:
    """A time in the future would take the brake off for good."""
    given = expiry_of(look.snapshot.annotations.get(("namespace", home), {}).get(RESUME, ""))
    return given is not None and int(since) <= given <= look.moment


def halt_after(
    usages: Sequence[Usage], look: Look, shortest_wait: float, home: str
) -> tuple[Halt, dict[UsageKey, HaltMark | None]]:
    """With the marks that change. A halt never just runs out: if the fault lasts, the jobs that look idle are busy."""
    changes: dict[UsageKey, HaltMark | None] = {}
    marked = []
    for usage in usages:
        if (mark := _mark(usage)) and not mark.is_over:
            marked.append((usage, mark))
        elif mark and _has_worked(usage, mark):
            changes[usage.key] = None
    for usage in _fallen(usages, look, min(shortest_wait, AT_ONCE) / 2):
        changes[usage.key] = mark = HaltMark(at=look.moment, busy_hours=usage.status.busy_hours or 0)
        marked.append((usage, mark))
    if not marked:
        return Halt(), changes
    since, again = max(mark.at for _, mark in marked), sum(_has_worked(*each) for each in marked)
    rows = (look.jobs[usage.key].row for usage, mark in marked if not _has_worked(usage, mark))
    still_idle = sum(bool(row and row.is_on_cards) for row in rows)
    is_work_seen = again or any(use.busy for use in look.snapshot.uses or ())
    if (is_work_seen and again >= still_idle) or _is_lifted(since, look, home):
        return Halt(), changes | {usage.key: mark.but(is_over=True) for usage, mark in marked}
    return Halt(since, still_idle), changes
