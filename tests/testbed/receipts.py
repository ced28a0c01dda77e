"""GPUUsages of finished runs, for tests that need many, or longer ones than they have time to play."""

from gpuledger.controller.usage import JobPhase, JobReference, Usage, UsageStatus
from gpuledger.simulator.machine import GIB

_FIRST_END = 1_790_000_000


def finished_run(name, number=0, *, namespace="team-a", kind="Job", busy=0.09, gib=7, held=1.0, hours=1.0, **changes):
    """A higher `number` ended later."""
    total, end = held * hours, _FIRST_END + number
    status = UsageStatus(
        phase=JobPhase.SUCCEEDED,
        started_at=end - hours * 3600,
        finished_at=end,
        observed_at=end,
        held_hours=total,
        busy_hours=total * busy,
        idle_hours=total * (1 - busy),
        unknown_hours=0,
        peak_held=held,
        peak_card_share=min(held, 1),
        peak_memory_bytes=round(gib * GIB),
        card_memory_bytes=48 * GIB,
    )
    usage = Usage.opened(namespace, JobReference(kind=kind, name=name, uid=f"run-{number}"), end)
    return usage._replace(status=status.but(**changes)).as_json()
