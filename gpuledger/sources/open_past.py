"""The past as each of the audit's sources has it. Pure."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple, Protocol

from gpuledger.sources.choice import SourceChoice, SourceKind
from gpuledger.sources.figures import Use
from gpuledger.sources.past_reader import PastReader
from gpuledger.sources.promql import QueryStore
from gpuledger.sources.sightings import MINUTE, SIDECARS_ONLY, Sightings
from gpuledger.sources.snapshot import Snapshot
from gpuledger.workloads.conventions import Conventions


class OpenPast(NamedTuple):
    store: QueryStore
    seen: Sightings
    first: float | None  # that a node reader or a sidecar reported on
    readers: PastReader | None
    sidecars: PastReader | None


class AuditSources(Protocol):
    snapshot: Snapshot
    notes: list[str]
    failures: dict[str, str]
    choice: SourceChoice
    cluster_label: str
    conventions: Conventions

    def open_past(self, since: float) -> OpenPast: ...

    def exporters_store(self) -> QueryStore | None:
        """The one that has dcgm-exporter's series now, if they may be used."""


def where_unread(snapshots: Iterable[Snapshot], seen: Sightings) -> Iterator[Snapshot]:
    """Of the sidecars' past: the containers that were on a node with no node reader, for any of their time."""

    def was_unread(use: Use, moment: float) -> bool:
        start = moment - max((use.held_seconds or 0) / (use.held or 1), use.idle_for or 0)
        runs, slack = seen.troubles.get((use["node"], SIDECARS_ONLY), ()), seen.patience(use["node"])
        return any(run.first - MINUTE <= moment and start <= run.last + slack for run in runs)

    for each in snapshots:
        uses = [replace(use, source=SourceKind.SIDECAR) for use in each.uses or () if was_unread(use, each.moment)]
        yield replace(each, uses=uses, cards=[replace(card, source=SourceKind.SIDECAR) for card in each.cards])
