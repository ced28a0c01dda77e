"""A report and its rows. Pure."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from gpuledger.ledger.entries import EntryBasis
from gpuledger.report.coverage import Coverage
from gpuledger.report.source_use import SharedHours, SourceUse, shared_said, sources_said
from gpuledger.report.tariff import Prices as Prices
from gpuledger.report.tariff import Rate
from gpuledger.sources.figures import total
from gpuledger.sources.period import Period

Key = tuple[str, ...]

GROUPINGS = {
    "queue": ("queue",),
    "namespace": ("namespace",),
    "job": ("namespace", "job_kind", "job_name"),
    "user": ("user",),
    "team": ("team",),
    "model": ("model",),
    "node": ("node",),
    "cluster": ("cluster",),
    "day": ("day",),
}
UNALLOCATED, UNOBSERVED, UNSEEN = "(unallocated)", "(unobserved)", "(jobs never scraped)"
NONE, SHARED, TOTAL = "(none)", "(shared cards)", "TOTAL"
FIGURES = ("held", "busy", "idle", "unknown", "energy", "cost", "charged", "spread_cost")
MEASURES = frozenset(FIGURES) - {"spread_cost"}


class RowKind(StrEnum):
    USAGE = "usage"
    UNSCRAPED = "unscraped"
    SHARED = "shared"
    UNALLOCATED = "unallocated"
    UNOBSERVED = "unobserved"
    TOTAL = "total"


@dataclass(slots=True)
class Row:
    """Hours of a whole card, and kWh. None is not known."""

    key: Key
    held: float | None = None
    busy: float | None = None
    idle: float | None = None
    unknown: float | None = None
    energy: float | None = None
    cost: float | None = None
    kind: RowKind = RowKind.USAGE
    labels: Mapping[str, str | None] = field(default_factory=dict)  # its value for each grouping that it has one for
    charged: float | None = None  # the hours that the cost is for
    spread_cost: float | None = None  # the part of the cost that was moved here from the unallocated hours
    basis: str = EntryBasis.MEASURED  # the weakest of its entries'
    partial: frozenset[str] = frozenset()  # the figures of which a part is not known
    estimated: frozenset[str] = frozenset()
    rates: frozenset[Rate] = frozenset()
    sources: frozenset[str] = frozenset()
    in_shared_row: frozenset[str] = frozenset()  # of the partial figures, those that lack only what that row has

    @property
    def name(self) -> str:
        return "/".join(filter(None, self.key)) or NONE

    def add(self, figure: str, amount: float | None) -> None:
        if amount is not None:
            setattr(self, figure, (getattr(self, figure) or 0.0) + amount)

    @classmethod
    def total_of(cls, name: str, rows: Iterable["Row"]) -> "Row":
        rows = list(rows)
        bases = {row.basis for row in rows}
        summed = cls(
            (name,),
            kind=RowKind.TOTAL,
            basis=next((each for each in reversed(EntryBasis) if each in bases), EntryBasis.MEASURED),
            partial=frozenset().union(*{row.partial for row in rows}),
            estimated=frozenset().union(*{row.estimated for row in rows}),
            rates=frozenset().union(*{row.rates for row in rows}),
            sources=frozenset().union(*{row.sources for row in rows}),
        )
        for figure in FIGURES:
            summed.add(figure, total([getattr(row, figure) for row in rows]))
        return summed


@dataclass(slots=True)
class Day:
    """A local day, or the part of it that is in the period. Held, busy and idle are the hours of jobs."""

    start: int
    held: float = 0.0
    busy: float = 0.0
    capacity: float = 0.0  # 0 in a report of one namespace
    unobserved: float = 0.0
    idle: float = 0.0
    shared: float = 0.0


@dataclass
class Report:
    by: str  # the groupings, with commas between them
    period: Period
    rows: list[Row]
    remainder: list[Row]  # capacity that no row above has
    days: list[Day]
    notes: list[str]
    covered: Period  # the part of the period that has data
    currency: str = ""
    coverage: Coverage = field(default_factory=Coverage)
    namespace: str = ""  # with one, the total is not the capacity, although there may be a remainder
    charge: str = "held"
    capacity_cost: float | None = None  # of every hour of every card
    clusters: list[str] = field(default_factory=list)
    sources: list[SourceUse] = field(default_factory=list)
    shared: SharedHours = field(default_factory=SharedHours)

    @property
    def total(self) -> Row:
        rows = [*self.rows, *self.remainder]
        summed = Row.total_of(TOTAL, rows)
        lacking = {row.partial - row.in_shared_row for row in rows}
        summed.partial = MEASURES if self.coverage.has_unwatched else frozenset().union(*lacking)
        return summed

    @property
    def has_lesser_source(self) -> bool:
        return any(use.kind.cannot_know for use in self.sources)

    @property
    def source_sentences(self) -> list[str]:
        return list(sources_said(self.sources))

    @property
    def shared_sentences(self) -> list[str]:
        return list(shared_said(self.shared, self.sources, self.namespace))
