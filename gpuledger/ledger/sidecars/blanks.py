"""The times in which a pod had a sidecar, and it gave no figures that can be used. Pure."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from enum import StrEnum
from typing import Any, NamedTuple

from gpuledger.ledger.entries import Entry, EntryKind
from gpuledger.ledger.targets import NodeId
from gpuledger.sources.choice import SourceKind
from gpuledger.sources.figures import Labels
from gpuledger.sources.period import Period
from gpuledger.units import HOUR
from gpuledger.wording import some

_LONGEST_NAME = 120
_OF_THE_POD = ("pod_uid", "job_name", "job_kind", "role", "scheduler", "queue", "user")


class BlankCause(StrEnum):
    """As in "the sidecar of pod a ..."."""

    IMPOSSIBLE = "gave figures that cannot be true"
    SILENT = "gave no figures"
    PASSED_OVER = "says that it ran for hours in which only others were scraped"


class Blank(NamedTuple):
    place: NodeId
    start: float
    end: float
    cause: BlankCause
    labels: Labels  # of one of the pod's containers, if any is known

    def entries(self, period: Period) -> Iterator[Entry]:
        """Not even the pod's request can be believed, so its time is given as that of one card."""
        start, end = max(self.start, period.start), min(self.end, period.end)
        labels: dict[str, Any] = self.place._asdict() | {name: self.labels.get(name, "") for name in _OF_THE_POD}
        for hour in range(int(start // HOUR * HOUR), int(end), HOUR) if start < end else ():
            first, last = max(start, hour), min(end, hour + HOUR)
            entry = Entry(hour, first, last, EntryKind.MISSING, source=SourceKind.SIDECAR, team=None)
            yield entry._replace(unknown_seconds=last - first, **labels)


def blank_notes(blanks: Iterable[Blank], period: Period) -> Iterator[str]:
    pods: dict[BlankCause, set[str]] = defaultdict(set)
    for each in blanks:
        if each.start < period.end and each.end > period.start:
            pods[each.cause].add(f"{each.place.namespace}/{each.place.pod or '(no name)'}"[:_LONGEST_NAME])
    for cause, names in sorted(pods.items()):
        yield f"The sidecar of {some(list(names))} {cause}, so those hours are unknown."
