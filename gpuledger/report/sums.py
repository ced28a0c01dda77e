"""The one pass that adds up the entries, into as few groups as a report's terms allow. Pure."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from datetime import date, datetime, time, timedelta
from itertools import pairwise
from typing import NamedTuple

from gpuledger.cluster.queues import QueueId
from gpuledger.ledger.entries import TEXTS, Entries, EntryKind
from gpuledger.report.namesakes import QUEUE_NAMESPACE, queue_titles
from gpuledger.report.presence import Presence
from gpuledger.report.terms import PLACES, ChargeBasis, Terms
from gpuledger.sources.choice import SourceKind
from gpuledger.sources.period import Period
from gpuledger.units import HOUR

_KWH = 3.6e6
# Held time whose use is not known is charged as held.
_CHARGED = {
    ChargeBasis.HELD: "held_seconds",
    ChargeBasis.BUSY: "coalesce(busy_seconds + coalesce(unknown_seconds, 0), held_seconds)",
    ChargeBasis.MAX: "greatest(held_seconds, busy_seconds)",
}
# Nearly all entries are of the first two sorts. Files are sorted so that each branch reads only its own, and DuckDB
# groups twice as fast without the two keys.
_READERS_BRANCHES = {
    "kind = 'container' AND basis = 'measured'": "'container', 'measured', {}",
    "kind = 'unallocated' AND basis = 'measured'": "'unallocated', 'measured', {}",
    "kind <> 'container' AND kind <> 'unallocated' AND basis = 'measured'": "kind, 'measured', source",
    "basis <> 'measured'": "kind, basis, source",
}
_LACKS_HELD = "kind = 'container' AND held_seconds IS NULL"
# The part of an entry that lies between `since` and `until`.
_PART = """CASE
    WHEN NOT is_divided THEN 1
    WHEN end_time > start_time THEN (least(end_time, until) - greatest(start_time, since)) / (end_time - start_time)
    ELSE (start_time >= since AND start_time < until)::INTEGER
END"""


class Sum(NamedTuple):
    """Of entries that have one price. Hours of a whole card, and kWh."""

    owner: tuple[str | None, ...]  # the values of `owner_columns`
    kind: str
    basis: str
    source: str
    lacks_held: bool  # of pods that were on a card, with no word of how much of it they held
    is_wanted: bool  # it has the values of the terms' match
    cluster: str
    model: str  # these three are told only where the terms need them
    node: str
    moment: float
    is_divided: bool  # a day or a price begins inside its hour
    held: float | None
    busy: float | None
    idle: float | None
    unknown: float | None
    energy: float | None
    charged: float | None
    lacks_busy: bool
    lacks_energy: bool


def owner_columns(terms: Terms) -> list[str]:
    return [column for column in terms.columns if column not in PLACES]


def day_starts(period: Period) -> list[int]:
    """The period's start, and each local midnight in it."""
    first, last = date.fromtimestamp(period.start), date.fromtimestamp(period.end - 1)
    later = (first + timedelta(days + 1) for days in range((last - first).days))
    return [period.start, *(int(datetime.combine(day, time()).timestamp()) for day in later)]


def _pieces(presence: Presence, starts: list[float]) -> Iterator[tuple[int, float, float, float, bool]]:
    """Each hour, cut at the `starts` in it: the hour, the piece's times, and the last start that is not after it."""
    first, last = presence.period
    for hour in range(first - first % HOUR, last, HOUR):
        since, until = max(hour, first), min(hour + HOUR, last)
        after = bisect_right(starts, since)
        inside = starts[after : bisect_left(starts, until)]
        for start, (begins, ends) in zip([starts[after - 1], *inside], pairwise([since, *inside, until]), strict=True):
            yield hour, begins, ends, start, bool(inside)


def _branches(sources: Collection[SourceKind]) -> dict[str, str]:
    """Which entries, and their kind, basis, source and `lacks_held`. With only readers, few sources are looked at."""
    reader = f"'{SourceKind.READER}'"
    has_others = any(source != SourceKind.READER for source in sources)
    only = f" AND source = {reader}" if has_others else ""
    branches = {which + only: f"{keys.format(reader)}, false" for which, keys in _READERS_BRANCHES.items()}
    return branches | ({f"source <> {reader}": f"kind, basis, source, {_LACKS_HELD}"} if has_others else {})


class _Query:
    def __init__(self, presence: Presence, terms: Terms) -> None:
        self.branches = _branches(presence.sources)
        self.parameters: dict[str, object] = {}
        self.tables, self.weight, self.filter = "entries", "", "true"
        has_several = len(presence.clusters) > 1
        matches = [f'"{name}" = {self._bind(value)}' for name, value in terms.match.items()]
        self.owners = [f'"{column}"' for column in owner_columns(terms)]
        self.keys = [
            " AND ".join(matches) or "true",
            "cluster" if has_several else self._bind(presence.clusters[0]),
            "model" if terms.tariff or "model" in terms.by else "''",
        ]
        self.splits_queues = "queue" in terms.by and "namespace" not in terms.by
        self.owners += [QUEUE_NAMESPACE] * self.splits_queues
        self.unlisted_keys: list[str] = []
        self._by_node(presence, terms)
        self._by_time(presence, terms)

    def _bind(self, value: object) -> str:
        self.parameters[name := f"value_{len(self.parameters)}"] = value
        return f"${name}"

    def _join(self, how: str, columns: tuple[str, ...], rows: list[tuple[object, ...]]) -> None:
        listed = zip(columns, zip(*rows, strict=True), strict=True)
        table = ", ".join(f"unnest({self._bind(list(values))}) AS {column}" for column, values in listed)
        self.tables += f" {how} (SELECT {table}) USING ({columns[0]})"

    def _by_node(self, presence: Presence, terms: Terms) -> None:
        if "node" in terms.by or not terms.tariff.is_by_node:
            self.keys.append("node" if "node" in terms.by else "''")
            return
        # Nodes that have the same prices are one group, and any of them stands for it.
        numbers: dict[frozenset[str], int] = {}
        names = {node for _, node in presence.nodes} | {gap.node for gap in presence.gaps}
        rows = [(node, numbers.setdefault(terms.tariff.patterns_of(node), len(numbers))) for node in names]
        self._join("LEFT JOIN", ("node", "patterns"), [*rows])
        self.keys.append("any_value(node)")
        self.unlisted_keys.append("patterns")

    def _by_time(self, presence: Presence, terms: Terms) -> None:
        period = presence.period
        starts: set[float] = {period.start, *(at for at in terms.tariff.changes if period.start < at < period.end)}
        starts.update(day_starts(period) if "day" in terms.by else ())
        if len(starts) == 1:
            self.keys += [self._bind(period.start), "false"]
            return
        pieces = list(_pieces(presence, sorted(starts)))
        self._join("JOIN", ("hour", "since", "until", "moment", "is_divided"), [*pieces])
        self.keys += ["moment", "is_divided"]
        if any(is_divided for *_, is_divided in pieces):
            self.weight, self.filter = f" * {_PART}", f"{_PART} > 0"

    def text(self, charge: ChargeBasis) -> str:
        figures = [
            *(f"sum({name}_seconds{self.weight}) / {HOUR}" for name in ("held", "busy", "idle", "unknown")),
            f"sum(energy_joules{self.weight}) / {_KWH}",
            f"sum({_CHARGED[charge]}{self.weight}) / {HOUR}",
            *(f"count({name}) < count(*)" for name in ("busy_seconds", "energy_joules")),
        ]
        columns = ", ".join([*self.keys, *figures, *self.unlisted_keys])
        return " UNION ALL ".join(
            f"SELECT {', '.join([*self.owners, kinds, columns])} FROM {self.tables} "
            f"WHERE {which} AND {self.filter} GROUP BY ALL HAVING count(*) > 0"
            for which, kinds in self.branches.items()
        )


def _with_queue_titles(sums: list[Sum], terms: Terms) -> list[Sum]:
    """Each owner ends with its queue's namespace, which moves into the queue's name where that needs it."""
    at = owner_columns(terms).index("queue")
    queues = [QueueId(each.owner[at] or "", each.owner[-1] or "") for each in sums]
    seen = defaultdict(set)
    for each, queue in zip(sums, queues, strict=True):
        if each.is_wanted and (each.held or each.busy or each.lacks_held):
            seen[each.kind].add(queue)
    titles = queue_titles(seen[EntryKind.CONTAINER], seen[EntryKind.UNSCRAPED], terms.local_queues)
    return [
        Sum((*each.owner[:at], titles.get(queue, queue.name), *each.owner[at + 1 : -1]), *each[1:])
        for each, queue in zip(sums, queues, strict=True)
    ]


def sums_of(entries: Entries, presence: Presence, terms: Terms) -> list[Sum]:
    if unknown := terms.match.keys() - {*TEXTS}:
        raise ValueError(f"an entry has no {', '.join(sorted(unknown))}")
    query = _Query(presence, terms)
    start, end = len(query.owners), len(query.owners) + len(Sum._fields) - 1
    sums = [Sum(row[:start], *row[start:end]) for row in entries.query(query.text(terms.charge), query.parameters)]
    return _with_queue_titles(sums, terms) if query.splits_queues else sums


def hours_sharing(entries: Entries, match: Mapping[str, str]) -> float:
    """Of shared cards, while a container with these values was on them. Two of them on one card count once."""
    wanted = "".join(f' AND "{name}" = ?' for name in match)
    ((seconds,),) = entries.query(
        f"""
        WITH sharers AS (
            SELECT cluster, gpu_uuid, hour, start_time, end_time,
                max(end_time) OVER (
                    PARTITION BY cluster, gpu_uuid, hour ORDER BY start_time, end_time
                    ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
                ) AS reached
            FROM entries WHERE source = '{SourceKind.DCGM}' AND {_LACKS_HELD}{wanted}
        ), of_cards AS (
            SELECT cluster, gpu_uuid, hour, sum(greatest(end_time - greatest(start_time, reached), 0)) AS seconds
            FROM sharers GROUP BY ALL
        ), shared AS (
            SELECT cluster, gpu_uuid, hour, sum(held_seconds) AS held FROM entries WHERE kind = 'shared' GROUP BY ALL
        )
        SELECT coalesce(sum(least(seconds, held)), 0) FROM of_cards JOIN shared USING (cluster, gpu_uuid, hour)
        """,
        list(match.values()),
    )
    return float(seconds) / HOUR
