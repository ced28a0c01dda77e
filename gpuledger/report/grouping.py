"""From sums of entries and their costs to a report's rows. Pure."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from datetime import date
from functools import cache, lru_cache
from typing import Any

from gpuledger.ledger.entries import EntryBasis, EntryKind
from gpuledger.report.costs import Cost
from gpuledger.report.rows import GROUPINGS, MEASURES, NONE, SHARED, UNALLOCATED, UNOBSERVED, UNSEEN, Key, Row, RowKind
from gpuledger.report.sums import Sum, owner_columns
from gpuledger.report.terms import PLACES, ChargeBasis, Terms
from gpuledger.sources.choice import SourceKind

MARKERS = {
    RowKind.UNSCRAPED: UNSEEN,
    RowKind.SHARED: SHARED,
    RowKind.UNALLOCATED: UNALLOCATED,
    RowKind.UNOBSERVED: UNOBSERVED,
}
_OF_NO_JOB: dict[str, RowKind] = {EntryKind.SHARED: RowKind.SHARED, EntryKind.UNALLOCATED: RowKind.UNALLOCATED}
_OF_QUEUES = ("queue", "namespace")  # all that is known of a job that was never scraped
_NOTHING = 1e-6  # hours; the error of a difference of floats
_NEGLIGIBLE = 0.005  # hours; it shows as 0.00
_USE = frozenset(("busy", "idle", "energy"))
_BILLED = frozenset(("charged", "cost"))


def title_of(row: Row, grouping: str) -> str:
    """Empty for a grouping that the row has no value for."""
    if grouping == "job":
        values = [row.labels.get(column) for column in GROUPINGS["job"]]
        return ("/".join(filter(None, values)) or NONE) if "job_name" in row.labels else ""
    if grouping not in row.labels:
        return ""
    value = row.labels[grouping]
    return f"(unknown {grouping})" if value is None or (grouping == "model" and not value) else value or NONE


def _plus(known: float | None, more: float | None) -> float | None:
    return more if known is None else known + (more or 0)


@lru_cache(maxsize=4096)
def _with(items: frozenset[Any], *more: Hashable) -> frozenset[Any]:
    """Very many rows share a few sets."""
    return items.union(more)


class _Rows:
    def __init__(self, terms: Terms, has_spread_edge: bool) -> None:
        self._terms, self._owners = terms, owner_columns(terms)
        self._places = [column for column in terms.columns if column in PLACES]
        self._day_of = cache(lambda moment: date.fromtimestamp(moment).isoformat())
        self._hides_unscraped = not {*self._owners} <= {*_OF_QUEUES}
        self._of_divided = MEASURES if "day" in terms.by else frozenset(("cost",))
        # The total of a gap is exact, so its parts are estimates only where something tells them apart.
        self._of_spread = _BILLED if terms.charge == ChargeBasis.MAX or terms.tariff.changes else frozenset()
        self._of_spread |= MEASURES if has_spread_edge or "day" in terms.by else frozenset()
        self._of_estimated = _USE if terms.charge == ChargeBasis.HELD else _USE | _BILLED
        self.found: dict[tuple[object, ...], Row] = {}
        # By the id of a row.
        self._sharers: set[int] = set()
        self._unread: dict[int, set[str]] = defaultdict(set)  # what its unobserved hours lack

    def row(self, kind: RowKind, labels: Mapping[str, str | None]) -> Row:
        identity = (kind, *labels.values())
        return self.found.get(identity) or self.found.setdefault(identity, Row((), kind=kind, labels=labels))

    def _row_of(self, each: Sum) -> Row:
        labels: dict[str, str | None] = {}
        if each.kind == EntryKind.CONTAINER or (each.kind == EntryKind.UNSCRAPED and not self._hides_unscraped):
            kind, labels = RowKind.USAGE, dict(zip(self._owners, each.owner, strict=True))
        elif each.kind == EntryKind.UNSCRAPED:
            known = (pair for pair in zip(self._owners, each.owner, strict=True) if pair[0] in _OF_QUEUES)
            kind, labels = RowKind.UNSCRAPED, {name: value for name, value in known if name in self._terms.by}
        else:
            kind = _OF_NO_JOB.get(each.kind, RowKind.UNOBSERVED)
        for place in self._places:
            if place == "day":
                labels[place] = self._day_of(each.moment)
            elif place in self._terms.by or kind == RowKind.USAGE or "node" in self._terms.by:
                labels[place] = getattr(each, place)
        return self.row(kind, labels)

    def add(self, each: Sum, cost: Cost) -> None:
        row = self._row_of(each)
        row.sources = _with(row.sources, each.source)
        if each.lacks_held and each.source == SourceKind.DCGM:
            self._sharers.add(id(row))
            return
        if each.lacks_held:
            row.partial = _with(row.partial, *_BILLED, "held", "idle", "unknown")
        if row.kind == RowKind.UNOBSERVED:
            self._add_unobserved(row, each)
        else:
            row.held, row.busy = _plus(row.held, each.held), _plus(row.busy, each.busy)
            row.idle, row.unknown = _plus(row.idle, each.idle), _plus(row.unknown, each.unknown)
            row.energy = _plus(row.energy, each.energy)
            if each.lacks_busy:
                row.partial = _with(row.partial, "busy")
            if each.lacks_energy:
                row.partial = _with(row.partial, "energy")
        row.charged, row.cost = _plus(row.charged, cost.hours), _plus(row.cost, cost.own)
        if cost.spread is not None and cost.own is not None:
            row.add("cost", cost.spread)
            row.add("spread_cost", cost.spread)
        if cost.rate:
            row.rates = _with(row.rates, cost.rate)
        if each.basis != EntryBasis.MEASURED or each.is_divided:
            self._note_estimates(row, each)

    def _add_unobserved(self, row: Row, each: Sum) -> None:
        row.add("unknown", each.unknown)
        unread = {"busy": each.lacks_busy, "energy": each.lacks_energy, "idle": True}
        self._unread[id(row)].update(figure for figure, lacks in unread.items() if lacks or self._terms.match)
        if not self._terms.match:
            row.add("held", each.held or 0.0)
            row.add("busy", each.busy)
            row.add("energy", each.energy)
            if each.kind == EntryKind.MISSING:
                row.partial |= _BILLED | {"held"}

    def is_shown(self, row: Row) -> bool:
        has_figureless = id(row) in self._sharers or (row.kind == RowKind.USAGE and "held" in row.partial)
        return has_figureless or max(row.held or 0, row.busy or 0, row.unknown or 0, row.energy or 0) > _NOTHING

    def mark_partial(self, rows: Iterable[Row], unwatched: Iterable[Sum]) -> None:
        places = [self._place_of(each) for each in unwatched]
        # An unwatched node may have cards of any model. Rows are told by the places that they have.
        lacking = cache(lambda names: {tuple(place[name] for name in names) for place in places})
        for row in rows:
            if (row.unknown or 0) >= _NEGLIGIBLE:
                row.partial = _with(row.partial, *self._unread.get(id(row), _USE))
                if row.held is None and row.kind == RowKind.UNOBSERVED:
                    row.partial |= {"held"}
            if places:
                names = tuple(name for name in places[0] if name in row.labels)
                if tuple(row.labels[name] for name in names) in lacking(names):
                    row.partial = MEASURES
            if id(row) in self._sharers:
                row.in_shared_row = frozenset() if self._terms.match else MEASURES - row.partial
                row.partial = MEASURES

    def _place_of(self, each: Sum) -> dict[str, str]:
        return {"cluster": each.cluster, "node": each.node, "day": self._day_of(each.moment)}

    def _note_estimates(self, row: Row, each: Sum) -> None:
        if each.basis == EntryBasis.SPREAD:
            row.basis, row.estimated = each.basis, _with(row.estimated, *self._of_spread)
        elif each.basis == EntryBasis.ESTIMATED:
            row.basis = each.basis if row.basis == EntryBasis.MEASURED else row.basis
            row.estimated = _with(row.estimated, *self._of_estimated)
        if each.is_divided:
            row.estimated = _with(row.estimated, *self._of_divided)


def _key(row: Row, by: Sequence[str]) -> Key:
    if row.kind == RowKind.USAGE and by == ("job",):
        return tuple([row.labels[column] or "" for column in GROUPINGS["job"]])
    if row.kind == RowKind.USAGE and len(by) == 1 and title_of(row, by[0]) == NONE:
        return ("",)
    return tuple(filter(None, (MARKERS.get(row.kind), *(title_of(row, grouping) for grouping in by))))


def _name(rows: Sequence[Row], by: Sequence[str]) -> None:
    for row in rows:
        row.key = _key(row, by)
    if "cluster" not in by and len({row.labels["cluster"] for row in rows if "cluster" in row.labels}) > 1:
        namesakes = Counter((row.kind, row.key) for row in rows)
        for row in rows:
            if namesakes[row.kind, row.key] > 1 and "cluster" in row.labels:
                marked = row.kind in MARKERS
                row.key = (*row.key[:marked], title_of(row, "cluster"), *row.key[marked:])


def rows_of(sums: Sequence[Sum], costs: Sequence[Cost], terms: Terms, has_spread_edge: bool) -> list[Row]:
    """Those of jobs first, by day and then the largest first."""
    grouped = _Rows(terms, has_spread_edge)
    for each, cost in zip(sums, costs, strict=True):
        if each.is_wanted and each.kind != EntryKind.UNWATCHED:
            grouped.add(each, cost)
    rows = list(filter(grouped.is_shown, grouped.found.values()))
    unwatched = [each for each in sums if each.kind == EntryKind.UNWATCHED]
    if not terms.match and not unwatched and not {*terms.by} & {*PLACES}:
        for kind in {RowKind.UNALLOCATED, RowKind.UNOBSERVED} - {row.kind for row in rows}:
            unknown = 0.0 if kind == RowKind.UNOBSERVED else None
            rows.append(Row((), 0.0, unknown=unknown, cost=0.0 if terms.tariff else None, kind=kind, charged=0.0))
    grouped.mark_partial(rows, unwatched)
    _name(rows, terms.by)
    order = {kind: number for number, kind in enumerate(RowKind)}
    return sorted(rows, key=lambda row: (order[row.kind], row.labels.get("day", ""), -round(row.held or 0, 7), row.key))
