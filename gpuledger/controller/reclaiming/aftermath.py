"""What becomes of a job after its stop. Whatever resumes it wins. Pure."""

from collections.abc import Iterable, Sequence

from gpuledger.cluster.pods import PodView
from gpuledger.controller.reclaiming import messages
from gpuledger.controller.reclaiming.state import Reclaim, ReclaimStage, StoppedObject
from gpuledger.controller.reclaiming.vetoes import is_measured
from gpuledger.controller.usage import Usage
from gpuledger.sources.figures import Use
from gpuledger.views.jobs import JobRow

SOON = 900.0  # longer than the usual intervals of autoscalers and GitOps
_LONGEST_WARM_UP = 900.0
_AFTER_A_STOP = (ReclaimStage.STOPPED, ReclaimStage.RESUMED, ReclaimStage.LEFT_ALONE)

Outcome = tuple[Reclaim, messages.Message | None]


def live_pods(row: JobRow | None) -> list[PodView]:
    return [pod for pod in row.pods if not pod.is_finished and not pod.is_terminating] if row else []


def was_ever_stopped(usage: Usage) -> bool:
    return usage.status.reclaim is not None and usage.status.reclaim.stage in _AFTER_A_STOP


def inherited(earlier: Iterable[Usage], now: float) -> Reclaim | None:
    """For a new object with the name of one that was stopped and has just been deleted: GitOps may have replaced it."""
    states = (each.status.reclaim for each in earlier if now - (each.status.finished_at or now) <= SOON)
    last = max(filter(None, states), key=lambda state: state.stop.at if state.stop else 0, default=None)
    return last and Reclaim(stage=last.stage, stop=last.stop, starts_at_zero=True)


def with_pods_again(
    state: Reclaim, stop: StoppedObject, pods: Sequence[PodView], is_stopped: bool, now: float
) -> Outcome:
    """For a job that was stopped, and has pods."""
    if is_stopped:
        has_no_effect = now - stop.at > SOON and any((pod.created or now) < stop.at for pod in pods)
        return (state.but(stage=ReclaimStage.LEFT_ALONE), messages.ignored(stop)) if has_no_effect else (state, None)
    # By its pods, since the controller may have been away.
    if min(pod.created or now for pod in pods) - stop.at <= SOON:
        return state.but(stage=ReclaimStage.LEFT_ALONE), messages.resumed_soon()
    return state.but(stage=ReclaimStage.RESUMED), None


def has_worked_again(pods: Sequence[PodView], uses: Sequence[Use], wait: float) -> bool:
    """A server that loads its model works at every start, and would be stopped after each."""
    warm_up = min(wait / 4, _LONGEST_WARM_UP)
    warm = {pod.meta.uid: start + warm_up for pod in pods if (start := pod.running_since or pod.started)}
    return any(is_measured(use) and (use.last_used or 0) > warm.get(use["pod_uid"], float("inf")) for use in uses)
