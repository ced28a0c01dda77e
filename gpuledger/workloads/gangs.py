"""Whether a scheduler sets room aside for a pod from a size that it learned before admission."""

import re
from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import NamedTuple

from gpuledger.workloads import yunikorn
from gpuledger.workloads.annotations import PREFIX
from gpuledger.workloads.identity import Identity
from gpuledger.workloads.objects import Json, Meta, mapping
from gpuledger.workloads.schedulers import KAI, RUNAI, VOLCANO

_BY_SCHEDULER = {VOLCANO: "Volcano", KAI: "KAI", RUNAI: "Run:ai"}
# The keys of labels and annotations. The scheduler's name is no guide: a later webhook may set it.
_BY_KEY = {
    "Kueue": re.compile(r"kueue\.x-k8s\.io/"),
    "Volcano": re.compile(r"(scheduling\.)?volcano\.sh/(group|job|queue)-name|scheduling\.k8s\.io/group-name"),
    "KAI": re.compile(r"kai\.scheduler/|pod-group-name"),
    "Koordinator": re.compile(r"gang\.scheduling\.koordinator\.sh/|scheduling\.koordinator\.sh/reservation-affinity"),
    "the autoscaler": re.compile(r".*/consume-provisioning-request"),
    # Coscheduling in all its spellings, and any scheduler that names its keys alike.
    "its gang scheduler": re.compile(r"(.*[./-])?((pod)?gang|pod-?group)", re.IGNORECASE),
}


class Reservation(NamedTuple):
    holder: str
    room: Mapping[str, Decimal]  # for the whole pod; empty where it is not known


def _holders(pod: Meta, spec: Json, identity: Identity) -> Iterator[str]:
    """All but YuniKorn, whose room can be read."""
    if identity.scheduler in _BY_SCHEDULER:
        yield _BY_SCHEDULER[identity.scheduler]
    keys = [key for key in (*pod.labels, *pod.annotations) if not key.startswith(PREFIX)]
    yield from (holder for holder, pattern in _BY_KEY.items() if any(map(pattern.match, keys)))
    if mapping(spec, "schedulingGroup") or mapping(spec, "workloadRef"):
        yield "its scheduling group"
    # An older Kueue marks only the job. YuniKorn's queues count pods as they come.
    if identity.queue and not yunikorn.requested_queue(pod).startswith(identity.queue):
        yield "its queue"


def reservation(pod: Meta, spec: Json, identity: Identity) -> Reservation | None:
    if holder := next(_holders(pod, spec, identity), ""):
        return Reservation(holder, {})
    return Reservation("YuniKorn", yunikorn.placeholder_size(pod)) if yunikorn.in_gang(pod) else None
