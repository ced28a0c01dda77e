"""The other jobs that hold slots and do not use them."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gpuledger.audit.findings import Subject, Thresholds
from gpuledger.audit.parties import grouped
from gpuledger.audit.waste_rules import idle_holder
from gpuledger.cluster.pods import JobKey
from gpuledger.durations import format_age
from gpuledger.sources.figures import Use
from gpuledger.sources.snapshot import Snapshot
from gpuledger.why.reasons import are
from gpuledger.wording import first_of

IDLE_AFTER = 600.0  # longer than a pause for a checkpoint


class Idler(NamedTuple):
    job: JobKey
    user: str
    slots: float
    idle_for: float

    def __str__(self) -> str:
        details = ", ".join(filter(None, (self.job[1], self.user, f"idle {format_age(self.idle_for)}")))
        return f"{self.job[0]}/{self.job[2]} ({details})"


def idle_uses(snapshot: Snapshot, besides: JobKey) -> list[Use]:
    """By the audit's rule, so not one whose card is at work for a partner."""
    found = {each.subject for each in idle_holder(snapshot, Thresholds(idle_for=IDLE_AFTER))}
    return [use for use in snapshot.uses or () if use.job != besides and use.devices and Subject.of(use) in found]


def idlers_of(uses: Iterable[Use]) -> list[Idler]:
    """Those that hold most come first."""
    idlers = (
        Idler(own[0].job, own[0]["user"], sum(use.devices or 0 for use in own), min(use.idle_for or 0 for use in own))
        for own in grouped(uses, lambda use: use.job)
    )
    return sorted(idlers, key=lambda each: (-each.slots, -each.idle_for, each.job))


def held_idle(idlers: Sequence[Idler]) -> str:
    return f"{are(sum(each.slots for each in idlers))} held idle by {first_of(list(map(str, idlers)))}"


def idlers_data(idlers: Sequence[Idler]) -> list[dict[str, object]]:
    return [
        dict(zip(("namespace", "kind", "name"), job, strict=True), user=user, slots=slots, idleSeconds=round(idle_for))
        for job, user, slots, idle_for in idlers
    ]
