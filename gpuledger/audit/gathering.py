"""The history that the rules are given, from each source that has a part of it. Pure: the sources are passed in."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

from gpuledger.audit.blind_time import BlindTime, blind_times
from gpuledger.audit.findings import Thresholds
from gpuledger.audit.past_coverage import Hindsight
from gpuledger.audit.rules import of_counts, of_metrics
from gpuledger.audit.searches import ending_queries, episode_searches, with_a_past_in
from gpuledger.audit.unread_requests import unread_in
from gpuledger.cluster.errors import ApiError
from gpuledger.durations import format_moment
from gpuledger.sources.choice import SourceChoice, SourceKind
from gpuledger.sources.exporter_survey import lists_cards
from gpuledger.sources.open_past import AuditSources, OpenPast, where_unread
from gpuledger.sources.period import LATE_DATA, no_data
from gpuledger.sources.promql import QueryStore
from gpuledger.sources.snapshot import Snapshot

if TYPE_CHECKING:
    from gpuledger.audit.other_sources import OtherSources


@dataclass
class AuditedPast:
    snapshots: list[Snapshot] = field(default_factory=list)
    blind: list[BlindTime] = field(default_factory=list)
    hindsight: Hindsight = field(default_factory=Hindsight)
    sources: set[SourceKind] = field(default_factory=set)


class Gatherer:
    """Asks each source only for what the rules need of it."""

    def __init__(
        self,
        reader: AuditSources,
        rules: Sequence[str],
        limits: Thresholds,
        track: Callable[[list[Any]], Iterable[Any]] = iter,
    ) -> None:
        self._reader, self._rules, self._limits = reader, rules, limits
        self._track = track
        self._opened: dict[int, OtherSources] = {}  # by store

    def _others(self, store: QueryStore) -> "OtherSources":
        from gpuledger.audit.other_sources import OtherSources

        if id(store) not in self._opened:
            label, conventions = self._reader.cluster_label, self._reader.conventions
            self._opened[id(store)] = OtherSources(store, label, conventions, self._limits, self._track)
        return self._opened[id(store)]

    def count_exporters_holders(self, since: float | None = None) -> None:
        reader = self._reader
        is_needed = any(use.source is SourceKind.DCGM and use.held for use in reader.snapshot.uses or ())
        try:
            if is_needed and of_counts(self._rules) and (store := reader.exporters_store()):
                reader.snapshot = self._others(store).counted(reader.snapshot, since)
        except ApiError as error:
            reader.failures["earlier"] = str(error)

    def _of_ours(self, past: OpenPast) -> Iterator[Snapshot]:
        rules, limits, track = self._rules, self._limits, self._track
        shortest = min(limits.idle_for, limits.low_use_for)
        if past.readers:
            yield from past.readers.episodes(episode_searches(rules, limits), track)
            if of_counts(rules):
                yield from past.readers.holdings(
                    self._reader.snapshot, shortest, partial(ending_queries, rules, limits)
                )
        if past.sidecars:
            rules = with_a_past_in(SourceKind.SIDECAR, rules)
            found = past.sidecars.episodes(episode_searches(rules, limits), track)
            found += past.sidecars.endings(shortest, partial(ending_queries, rules, limits))
            yield from where_unread(found, past.seen)

    def _store_to_add(self, past: OpenPast, *, has_blind_time: bool) -> QueryStore | None:
        """One in which dcgm-exporter saw a card, at a time when a node reader may not have."""
        if SourceKind.DCGM not in self._reader.choice.kinds:
            return None
        store, unread_only = self._reader.exporters_store() or past.store, bool(past.readers) and not has_blind_time
        return store if lists_cards(store, past.seen.period, unread_only=unread_only) else None

    def _note_a_late_start(self, since: float, first_of_ours: float | None, hindsight: Hindsight) -> None:
        firsts = [first_of_ours, *(spans[0][0] for spans in hindsight.seen.values())]
        if (first := min(filter(None, firsts), default=since)) > since + LATE_DATA:
            when = format_moment(first)
            self._reader.notes.append(f"Prometheus has no data before {when}, so the audit is blind until then.")

    def past(self, since: float) -> AuditedPast:
        reader, rules, opened = self._reader, self._rules, self._reader.open_past(since)
        blind = blind_times(opened.seen)
        exporters = self._store_to_add(opened, has_blind_time=bool(blind))
        if opened.first is None and exporters is None:
            raise no_data(opened.store, opened.seen.period, reader.choice.words)
        snapshots, hindsight = list(self._of_ours(opened)), Hindsight()
        if opened.first is None:  # one reading of the exporter's history then serves for the present too
            choice = SourceChoice.DCGM
            self.count_exporters_holders(since)
        else:
            choice = SourceChoice.AUTO if exporters else SourceChoice.GPULEDGER
            self.count_exporters_holders()
        if (exporters or opened.sidecars) and of_metrics(rules):
            others = self._others(exporters or opened.store)
            snapshots += others.ended(reader.snapshot, since, rules, choice) if of_counts(rules) else ()
            hindsight = others.hindsight(reader.snapshot, opened.seen, blind, choice)
        if opened.readers and of_metrics(rules):
            hindsight.unread = unread_in(opened.store, opened.seen.period)
        self._note_a_late_start(since, opened.first, hindsight)
        blind = hindsight.still_blind(blind) if of_metrics(rules) else []
        sources = hindsight.sources(blind) | ({SourceKind.READER} if opened.readers else set())
        return AuditedPast(sorted(snapshots, key=lambda each: each.moment), blind, hindsight, sources)
