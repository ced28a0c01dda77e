"""A job's hours: the sum over its pods, of which only the recent ones keep a mark."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from gpuledger.cluster.pods import PodView
from gpuledger.controller.counting import pods
from gpuledger.controller.counting.marks import Checkpoint, PodMark, Seconds
from gpuledger.sources.figures import Use

# A reader serves an ended container for five minutes, and a store its last scrape for five more.
SETTLES_AFTER = 900.0


@dataclass(slots=True)
class PodSighting:
    pod: PodView | None = None
    uses: list[Use] = field(default_factory=list)


class Hours(NamedTuple):
    seconds: Seconds
    reserved: float
    is_estimated: bool
    lacks_hours: bool


def _settled(checkpoint: Checkpoint, mark: PodMark) -> Checkpoint:
    """With the time that no source gave of this pod."""
    missing = pods.uncounted(mark)
    return checkpoint._replace(
        total=checkpoint.total.plus(Seconds(held=missing, unknown=0.0 if mark.is_reserved else missing)),
        reserved=checkpoint.reserved + (missing if mark.is_reserved else 0.0),
        is_estimated=checkpoint.is_estimated or pods.rests_on_its_request(mark),
        lacks_hours=checkpoint.lacks_hours or pods.lacks_hours(mark),
        settled_to=max(checkpoint.settled_to, mark.end or 0.0),
    )


def counted(
    checkpoint: Checkpoint, sightings: Mapping[str, PodSighting], counting: pods.Counting
) -> tuple[Checkpoint, list[Use]]:
    """After one more round; and the job's live series, as if no reader had restarted. Pods are by their marks' keys."""
    if not sightings and not checkpoint.pods:
        return checkpoint, []
    marks, whole = {}, []
    for key in {**checkpoint.pods, **sightings}:
        seen = sightings.get(key) or PodSighting()
        mark, gain, is_estimate, uses = pods.pod_step(checkpoint.pods.get(key), seen.pod, seen.uses, counting)
        whole += uses
        reserved = max(gain.held - gain.busy - gain.idle - gain.unknown, 0.0) if mark.is_reserved else 0.0
        checkpoint = checkpoint._replace(
            total=checkpoint.total.plus(gain),
            reserved=checkpoint.reserved + reserved,
            is_estimated=checkpoint.is_estimated or is_estimate,
        )
        if counting.now - mark.seen > SETTLES_AFTER:
            checkpoint = _settled(checkpoint, mark)
        else:
            marks[key] = mark
    return checkpoint._replace(pods=marks), whole


def hours_of(checkpoint: Checkpoint) -> Hours:
    for mark in checkpoint.pods.values():
        checkpoint = _settled(checkpoint, mark)
    return Hours(checkpoint.total, checkpoint.reserved, checkpoint.is_estimated, checkpoint.lacks_hours)
