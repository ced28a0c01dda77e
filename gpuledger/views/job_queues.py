"""The queues that a job's pods are in, from what YuniKorn and the readers say. Pure."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from gpuledger.cluster.pods import PodView
from gpuledger.sources.figures import Use
from gpuledger.workloads import yunikorn


class _Place(NamedTuple):
    queue: str
    is_confirmed: bool


@dataclass(slots=True)
class QueueShare:
    """What a job has in one queue."""

    queue: str
    is_confirmed: bool = False
    pods: list[PodView] = field(default_factory=list)
    placeholders: list[PodView] = field(default_factory=list)
    uses: list[Use] = field(default_factory=list)


def _is_confirmed(use: Use) -> bool:
    return any(info.get("queue_basis") == "confirmed" for info in use.info)


def _places(pods: Sequence[PodView], uses: Sequence[Use], placed: Mapping[str, str]) -> list[_Place]:
    """A pod that nothing names is where the job's other pods of the same wish and application are."""
    of_readers = {use["pod_uid"]: use["queue"] for use in uses if _is_confirmed(use)}
    own = [placed.get(pod.meta.uid) or of_readers.get(pod.meta.uid, "") for pod in pods]
    wishes = [(pod.identity.queue, pod.identity.app_id) for pod in pods]
    of_siblings = {wish: queue for wish, queue in zip(wishes, own, strict=True) if queue}
    of_sums = of_readers.get("", "")
    # A placeholder has the id that YuniKorn generated for its pod.
    of_any = next(filter(None, own), of_sums)
    places = []
    for pod, wish, queue in zip(pods, wishes, own, strict=True):
        if not queue and pod.identity.scheduler == yunikorn.SCHEDULER:
            queue = of_siblings.get(wish) or (of_any if pod.identity.is_placeholder or not wish[1] else of_sums)
        places.append(_Place(queue or pod.identity.queue, bool(queue)))
    return places


def shares_of(pods: Sequence[PodView], uses: Sequence[Use], placed: Mapping[str, str]) -> list[QueueShare]:
    """The largest first. `placed` is by UID. What has no queue of its own, or has ended, does not divide a job."""
    pods = [pod for pod in pods if not pod.is_finished] or pods
    of_pods = _places(pods, uses, placed)
    by_uid = {pod.meta.uid: place for pod, place in zip(pods, of_pods, strict=True)}
    shares: dict[str, QueueShare] = {}

    def share(place: _Place) -> QueueShare:
        found = shares.get(place.queue) or shares.setdefault(place.queue, QueueShare(place.queue))
        found.is_confirmed |= place.is_confirmed
        return found

    main = next((place for place in of_pods if place.queue), _Place("", False))
    for pod, place in zip(pods, of_pods, strict=True):
        own = share(place if place.queue else main)
        (own.placeholders if pod.identity.is_placeholder else own.pods).append(pod)
    for use in uses:
        confirmed = placed.get(use["pod_uid"]) or (use["queue"] if _is_confirmed(use) else "")
        place = by_uid.get(use["pod_uid"], main) if pods else _Place(confirmed or use["queue"], bool(confirmed))
        share(place if place.queue else main).uses.append(use)

    def size(each: QueueShare) -> tuple[float, float]:
        return sum(pod.devices or 0 for pod in each.pods), sum(use.held or 0 for use in each.uses)

    return sorted(shares.values(), key=size, reverse=True)
