"""GPU-hours, energy and cost over a period, in rows that add up to the cluster's capacity. Pure."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from gpuledger.ledger.entries import Entries, EntryKind
from gpuledger.ledger.request import Detail
from gpuledger.ledger.stored import read_entries
from gpuledger.report.costs import OF_JOBS, Cost, costs_of, price_notes
from gpuledger.report.grouping import rows_of
from gpuledger.report.notes import Provenance, coverage_notes
from gpuledger.report.presence import Capacity, Presence, presence_of
from gpuledger.report.rows import NONE, Day, Report, Row, RowKind
from gpuledger.report.source_use import SharedHours, SourceUse
from gpuledger.report.sums import Sum, day_starts, hours_sharing, owner_columns, sums_of
from gpuledger.report.tariff import Prices, Tariff
from gpuledger.report.terms import Terms, parse_groupings
from gpuledger.sources.choice import SourceKind
from gpuledger.sources.figures import Labels, total
from gpuledger.sources.period import Period, retention_remark
from gpuledger.sources.promql import QueryStore
from gpuledger.units import HOUR

_CANNOT_SPREAD = (
    "--spread-unallocated cannot be applied, and nothing was spread: "
    "where only sidecars ran, neither the unallocated hours nor all the jobs are known."
)


def _capacities(sums: Iterable[Sum]) -> dict[str, Capacity]:
    known: dict[str, float] = defaultdict(float)
    unattributed: dict[str, float] = defaultdict(float)
    for each in sums:
        known[each.cluster] += each.held or 0
        if each.kind in (EntryKind.UNOBSERVED, EntryKind.SHARED):
            unattributed[each.cluster] += each.held or 0
    return {cluster: Capacity(hours * HOUR, unattributed[cluster] * HOUR) for cluster, hours in known.items()}


def _source_uses(sums: Sequence[Sum], presence: Presence, match: Labels) -> Iterator[SourceUse]:
    counted = [each for each in sums if each.is_wanted and (each.kind in OF_JOBS or not match)]
    for kind, times in presence.sources.items():
        held = [each.held for each in counted if each.source == kind]
        yield SourceUse(kind, total(held) if held else 0.0, *times)


def _shared_hours(entries: Entries, sums: Sequence[Sum], match: Labels) -> SharedHours:
    of_all = sum(each.held or 0.0 for each in sums if each.kind == EntryKind.SHARED)
    return SharedHours(of_all, (hours_sharing(entries, match) if of_all else 0.0) if match else None)


def _days(entries: Entries, presence: Presence, match: Labels) -> list[Day]:
    days = {start: Day(start) for start in day_starts(presence.period)}
    for each in sums_of(entries, presence, Terms(("day",), match)):
        day = days[int(each.moment)]
        if not match:
            day.capacity += each.held or 0
        if each.is_wanted and each.kind in OF_JOBS:
            day.held += each.held or 0
            day.busy += each.busy or 0
            day.idle += each.idle or 0
        elif each.is_wanted and (each.kind == EntryKind.UNOBSERVED or (match and each.kind == EntryKind.MISSING)):
            day.unobserved += each.unknown or 0
        elif each.is_wanted and each.kind == EntryKind.SHARED:
            day.shared += each.held or 0
    first, last = presence.covered
    opening = max(start for start in days if start <= first)
    return [day for day in days.values() if opening <= day.start < last]


def knows_no_queue(entries: Entries) -> bool:
    """As is usual with dcgm-exporter alone. A report by queue then has one row for all jobs."""
    return not entries.query(f"SELECT 1 FROM entries WHERE source != '{SourceKind.DCGM}' OR queue != '' LIMIT 1")


def _owner_notes(sums: Sequence[Sum], terms: Terms) -> Iterator[str]:
    owners = owner_columns(terms)
    exported = [each.owner for each in sums if each.source == SourceKind.DCGM and each.kind == EntryKind.CONTAINER]
    for name in ("queue", "user"):
        if name in owners and not all(owner[owners.index(name)] for owner in exported):
            yield (
                f"From dcgm-exporter, a job's {name} is known only if kube-state-metrics exports the label for it. "
                f"So {NONE} may include jobs that have one."
            )


def _bill_notes(sums: Sequence[Sum], costs: Sequence[Cost], rows: Sequence[Row], terms: Terms) -> Iterator[str]:
    yield from price_notes(sums, terms.tariff)
    if terms.match and not rows:
        wanted = " and ".join(f"{name} {value}" for name, value in terms.match.items())
        sees_all = all(each.source == SourceKind.READER for each in sums)
        yield f"Nothing of {wanted} {'held or used' if sees_all else 'was seen on'} a card in the period."
    if terms.spreads_unallocated and all(cost.spread is None for cost in costs):
        yield "No job is charged anything, so the cost of the unallocated hours could not be spread."


def report_of(
    entries: Entries, period: Period, terms: Terms | None = None, provenance: Provenance | None = None
) -> Report:
    """With a match, it is of a part of the cluster, and has no rows for the rest of the capacity."""
    terms, provenance = terms or Terms(), provenance or Provenance()
    presence = presence_of(entries, period)
    if not presence.nodes:
        raise provenance.no_data(period, entries.left_out)
    sums = sums_of(entries, presence, terms)
    coverage, covered = presence.coverage(_capacities(sums)), presence.covered
    cannot_spread = terms.spreads_unallocated and coverage.has_unwatched
    if cannot_spread:
        terms = replace(terms, spreads_unallocated=False)
    costs = costs_of(sums, terms)
    rows = rows_of(sums, costs, terms, presence.has_spread_edge)
    capacity_costs = ((each.held or 0) * cost.rate.price for each, cost in zip(sums, costs, strict=True) if cost.rate)
    return Report(
        by=",".join(terms.by),
        period=period,
        rows=[row for row in rows if row.kind == RowKind.USAGE],
        remainder=[row for row in rows if row.kind != RowKind.USAGE],
        days=_days(entries, presence, terms.match) if terms.has_days else [],
        notes=[
            *provenance.edge_notes(period, covered),
            *coverage_notes(coverage, covered, presence.clusters),
            *entries.notes,
            *filter(None, [entries.left_out]),
            *_owner_notes(sums, terms),
            *_bill_notes(sums, costs, rows, terms),
            *[_CANNOT_SPREAD] * cannot_spread,
        ],
        covered=covered,
        currency=terms.tariff.currency,
        coverage=coverage,
        namespace=terms.match.get("namespace", ""),
        charge=terms.charge,
        capacity_cost=sum(capacity_costs) if terms.tariff and not terms.match and not coverage.has_unwatched else None,
        clusters=presence.clusters,
        sources=list(_source_uses(sums, presence, terms.match)),
        shared=_shared_hours(entries, sums, terms.match),
    )


def build_report(
    prometheus: QueryStore,
    by: str,
    period: Period,
    match: Labels,
    prices: Prices,
    track: Callable[[list[Period]], Iterable[Period]] = iter,
) -> Report:
    terms = Terms(parse_groupings(by), match, Tariff(prices), has_days=True)
    detail = Detail.TEAM if "team" in (*terms.by, *match) else Detail.NONE
    entries = read_entries(prometheus, period, detail=detail, track=track)
    return report_of(entries, period, terms, Provenance(prometheus.name, "", partial(retention_remark, prometheus)))
