"""What tells queues apart, and what a scheduler says of one. Pure."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from gpuledger.workloads import yunikorn
from gpuledger.workloads.objects import Json
from gpuledger.workloads.schedulers import KAI, RUNAI, VOLCANO

# Their queues belong to the cluster. Under any other scheduler a queue is Kueue's, or is from a site's own label.
SCHEDULERS_WITH_QUEUES = (yunikorn.SCHEDULER, VOLCANO, KAI, RUNAI)
KINDS_WITH_QUEUES = ("VolcanoJob",)  # whichever scheduler places their pods
ROOT = "root"  # of YuniKorn's tree


class QueueLimits(NamedTuple):
    """Resource names to amounts. YuniKorn leaves out what is not set."""

    name: str
    guaranteed: Json
    maximum: Json


class QueueRoom(NamedTuple):
    """The same for how full a queue is. Placeholders count as allocated."""

    name: str
    maximum: Json
    allocated: Json


class QueueId(NamedTuple):
    name: str
    namespace: str = ""  # only a LocalQueue has one

    @property
    def qualified(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name


def is_under(queue: str, parent: str) -> bool:
    return queue.startswith(f"{parent}.")


def may_be_local(queue: str, scheduler: str, job_kind: str) -> bool:
    """Whether it can be a LocalQueue, from what a series says. A path in a tree is none, whichever scheduler has it."""
    has_queues = scheduler in SCHEDULERS_WITH_QUEUES or job_kind in KINDS_WITH_QUEUES
    return bool(queue) and not has_queues and not is_under(queue, ROOT)


def titles_of(queues: Iterable[QueueId]) -> dict[QueueId, str]:
    """A name has its namespace only where another queue has the same name."""
    distinct = set(queues)
    namesakes = Counter(each.name for each in distinct)
    return {each: each.qualified if namesakes[each.name] > 1 else each.name for each in distinct}
