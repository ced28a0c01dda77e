"""What the audit learns from the ledger of the cards that no node reader saw. Pure: the store is passed in.

It loads DuckDB and numpy, so a cluster that has only node readers does not import it.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cache
from typing import Any

from gpuledger.audit import hindsight
from gpuledger.audit.blind_time import ANY_NODE, BlindTime
from gpuledger.audit.exporter_history import ExporterHistory, remembered_from
from gpuledger.audit.findings import Thresholds
from gpuledger.audit.past_coverage import Hindsight
from gpuledger.ledger.combined import read_combined
from gpuledger.ledger.entries import Entries
from gpuledger.ledger.request import Clusters, Detail
from gpuledger.ledger.spans import Span, outside, united
from gpuledger.sources.choice import SourceChoice, SourceKind
from gpuledger.sources.period import Period
from gpuledger.sources.promql import QueryStore
from gpuledger.sources.sightings import Sightings
from gpuledger.sources.snapshot import Snapshot
from gpuledger.workloads.conventions import Conventions


class OtherSources:
    def __init__(
        self,
        store: QueryStore,
        cluster_label: str,
        conventions: Conventions,
        limits: Thresholds,
        track: Callable[[list[Any]], Iterable[Any]] = iter,
    ) -> None:
        """`store` has only the cluster that is audited."""
        self._store, self._clusters, self._limits, self._track = store, Clusters(cluster_label), limits, track
        self._conventions = conventions
        self._entries, self._history = cache(self._read_entries), cache(self._read_history)

    def _read_entries(self, period: Period, choice: SourceChoice) -> Entries:
        return read_combined(self._store, period, self._clusters, Detail.NONE, self._track, choice, self._conventions)

    def _read_history(self, period: Period, choice: SourceChoice) -> ExporterHistory:
        occupancies = list(hindsight.occupancies(self._entries(period, choice)))
        return ExporterHistory(self._store, period, occupancies, self._limits)

    def _remembered(self, since: float, present: Snapshot) -> Period:
        return Period(remembered_from(since, self._limits), int(present.moment))

    def counted(self, present: Snapshot, since: float | None = None) -> Snapshot:
        """With the counts of dcgm-exporter's holders, also for any time in which a reader saw them too."""
        return self._history(self._remembered(since or present.moment, present), SourceChoice.DCGM).counted(present)

    def ended(self, present: Snapshot, since: float, rules: Collection[str], choice: SourceChoice) -> list[Snapshot]:
        return list(self._history(self._remembered(since, present), choice).ended(present, since, rules))

    def hindsight(
        self, present: Snapshot, seen: Sightings, blind: Sequence[BlindTime], choice: SourceChoice
    ) -> Hindsight:
        """`blind` are the times of the node readers."""
        start = seen.period.start
        entries = self._entries(period := self._remembered(start, present), choice)

        def unread(node: str, spans: Iterable[Span]) -> list[Span]:
            """The readers' series may be in another store, and then the ledger knows nothing of them."""
            unseeing = united((each.start, each.end) for each in blind if each.node in (node, ANY_NODE))
            runs = [(run.first - seen.patience(node), run.last) for run in seen.runs.get(node, ())]
            taken = united([(0, start), *(part for run in runs for part in outside(run, unseeing))])
            return [part for span in spans for part in outside(span, taken)]

        has_exporter = SourceKind.DCGM in choice.kinds
        times = hindsight.exporter_time(entries) if has_exporter else {}
        gaps = [
            gap._replace(start=first, end=last)
            for gap in hindsight.exporter_gaps(entries)
            for first, last in unread(gap.node, [(gap.start, gap.end)])
        ]
        by_node = {node: own for node, spans in times.items() if (own := unread(node, spans))}
        sharers = self._history(period, choice).likely_sharers(present, start)
        return Hindsight(by_node, gaps, [*hindsight.unjudged(entries, start), *sharers])
