"""Where and when there are entries, and where they say that something is lacking. Pure."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from gpuledger.ledger.entries import Entries, Times, widest
from gpuledger.ledger.runs import runs_query
from gpuledger.report.coverage import Cause, Coverage, Gap, Stay
from gpuledger.sources.choice import SourceKind
from gpuledger.sources.period import LATE_DATA, Period
from gpuledger.units import HOUR

_TOUCHING = 1  # seconds; times that are this near are the same
_OF_NO_JOB = "('missing', 'unobserved', 'shared', 'unwatched')"

# An entry of a few unobserved seconds may have the times of its whole hour. It would blur an outage beside it.
# The filters are two, since each alone lets a Parquet file's statistics skip nearly all of it.
_GAPS = f"""
WITH of_cards AS (
    SELECT kind AS cause, cluster, node, gpu_uuid, start_time, end_time,
        sum(if(kind = 'shared', held_seconds, unknown_seconds)) AS seconds
    FROM entries WHERE kind IN {_OF_NO_JOB} GROUP BY ALL
    HAVING kind IN ('missing', 'unwatched') OR seconds > least(60, (end_time - start_time) / 2)
    UNION ALL
    SELECT 'spread', cluster, node, '', start_time, end_time, sum(held_seconds)
    FROM entries WHERE basis = 'spread' AND kind NOT IN {_OF_NO_JOB} GROUP BY ALL
), of_nodes AS (
    SELECT cause, cluster, node, start_time, end_time, sum(seconds) AS total, max(seconds) AS longest
    FROM of_cards GROUP BY ALL
), runs (cause, cluster, node, since, until, total, longest) AS (
    {runs_query("true", "cause, cluster, node", _TOUCHING, ", sum(total), sum(longest)", "of_nodes")}
)
SELECT cause, cluster, node, since, until, coalesce(total, 0) FROM runs
WHERE cause NOT IN ('unobserved', 'shared') OR least(longest, until - since) > {LATE_DATA}
ORDER BY since, cluster, node, cause
"""


class Extent(NamedTuple):
    start: float
    end: float


class Capacity(NamedTuple):
    """In seconds of a card."""

    known: float
    unattributed: float  # a part of the known: unobserved, or shared


@dataclass
class Presence:
    period: Period
    hours: dict[str, dict[int, Extent]]  # by cluster; the part of each hour that has data
    nodes: dict[tuple[str, str], Extent]  # by cluster and name
    gaps: dict[Gap, float]  # and the seconds of a card in each
    times: Times

    @cached_property
    def sources(self) -> dict[SourceKind, tuple[float, float]]:
        """The best first, each with its first and last moment."""
        found = widest((source, *times) for (*_, source), times in self.times.items())
        return {kind: found[kind] for kind in SourceKind if kind in found}

    @property
    def clusters(self) -> list[str]:
        return sorted(self.hours)

    @property
    def covered(self) -> Period:
        first, last = min(span.start for span in self.nodes.values()), max(span.end for span in self.nodes.values())
        return Period(max(int(first), self.period.start), min(math.ceil(last), self.period.end))

    def is_at_an_edge(self, gap: Gap) -> bool:
        return gap.start <= self.period.start + _TOUCHING or gap.end >= self.period.end - _TOUCHING

    @property
    def has_spread_edge(self) -> bool:
        return any(gap.cause == Cause.SPREAD and self.is_at_an_edge(gap) for gap in self.gaps)

    def _holes(self, cluster: str) -> Iterator[Gap]:
        reached: float = self.period.start
        for start, end in [*sorted(self.hours[cluster].values()), (self.period.end, self.period.end)]:
            if start > reached:
                yield Gap(Cause.NO_DATA, cluster, "", reached, start)
            reached = max(reached, end)

    def _stays(self) -> Iterator[Stay]:
        missing = defaultdict(list)
        for gap in self.gaps:
            if gap.cause == Cause.MISSING:
                missing[gap.cluster, gap.node].append(gap)
        ends = {
            cluster: (min(each.values()).start, max(each.values()).end) for cluster, each in self.hours.items() if each
        }
        for (cluster, node), (came, went) in sorted(self.nodes.items()):
            first, last = ends[cluster]
            # A node that is missing is not known to have gone.
            has_come = came > first + LATE_DATA and not any(gap.start < came for gap in missing[cluster, node])
            has_gone = went < last - LATE_DATA and not any(gap.end > went for gap in missing[cluster, node])
            # A sidecar comes and goes with its pod.
            with_sidecar = self.times.get((cluster, node, SourceKind.SIDECAR), (math.inf, -math.inf))
            has_come, has_gone = has_come and came < with_sidecar[0], has_gone and went > with_sidecar[1]
            if has_come or has_gone:
                yield Stay(cluster, node, came if has_come else None, went if has_gone else None)

    def coverage(self, capacities: dict[str, Capacity]) -> Coverage:
        """While a cluster has no data, it is taken to have had its mean number of cards."""
        holes = {cluster: list(self._holes(cluster)) for cluster in self.clusters}
        lacking = [hole for each in holes.values() for hole in each if hole.end - hole.start > LATE_DATA]
        bridged, seen, expected = [], 0.0, 0.0
        for cluster, (known, unattributed) in capacities.items():
            with_data = self.period.seconds - sum(hole.end - hole.start for hole in holes[cluster])
            seen += known - unattributed
            expected += known * self.period.seconds / with_data if with_data > 0 else 0
        for gap, seconds in self.gaps.items():
            if gap.cause == Cause.SPREAD and not self.is_at_an_edge(gap):
                bridged.append(gap)
                continue
            lacking.append(gap)
            if gap.cause == Cause.SPREAD:
                seen -= seconds
            elif gap.cause == Cause.MISSING:
                expected += seconds * (_part_outside(gap, holes[gap.cluster]) if self.hours[gap.cluster] else 1)
        ratio = min(max(seen / expected, 0), 1) if expected else 0.0
        lacking.sort(key=lambda gap: gap.start)
        return Coverage(ratio, tuple(lacking), tuple(bridged), tuple(self._stays()))


def _part_outside(gap: Gap, holes: Sequence[Gap]) -> float:
    inside = sum(max(min(gap.end, hole.end) - max(gap.start, hole.start), 0) for hole in holes)
    return 1 - inside / (gap.end - gap.start) if inside else 1


class _Scans:
    """Each one may read many millions of entries, so it has no more keys and filters than it needs."""

    def __init__(self, entries: Entries, has_missing: bool) -> None:
        self._entries, self._filter = entries, "kind <> 'missing'" if has_missing else "true"
        self._any_cluster = [name for (name,) in entries.query("SELECT cluster FROM entries LIMIT 1")]
        self._has_several = bool(self._any_cluster) and bool(
            entries.query("SELECT 1 FROM entries WHERE cluster <> ? LIMIT 1", self._any_cluster)
        )

    def extents(self, by: str, where: str = "true", given: Sequence[object] = ()) -> dict[tuple[str, Any], Extent]:
        keys, cluster = (f"cluster, {by}", []) if self._has_several else (by, self._any_cluster)
        found = self._entries.query(
            f"SELECT {keys}, min(start_time), max(end_time) FROM entries WHERE {self._filter} AND {where} GROUP BY ALL",
            given,
        )
        return {(*cluster, *key): Extent(start, end) for *key, start, end in found}


def _hours(scans: _Scans, nodes: dict[tuple[str, str], Extent]) -> dict[tuple[str, int], Extent]:
    """One node shows that its cluster has data in most hours. All nodes are read only for the other hours."""
    longest = dict(sorted(nodes, key=lambda key: nodes[key].end - nodes[key].start))  # by cluster
    names = sorted({*longest.values()})
    hours = scans.extents("hour", f"node IN ({', '.join('?' * len(names))})", names)
    first, last = min(each.start for each in nodes.values()), max(each.end for each in nodes.values())
    doubtful = [
        hour
        for hour in range(int(first) // HOUR * HOUR, math.ceil(last), HOUR)
        if any(hours.get((each, hour)) != (max(hour, first), min(hour + HOUR, last)) for each in longest)
    ]
    return hours | scans.extents("hour", "hour BETWEEN ? AND ?", (doubtful[0], doubtful[-1])) if doubtful else hours


def presence_of(entries: Entries, period: Period) -> Presence:
    gaps = {
        Gap(Cause(cause), cluster, node, start, end): seconds
        for cause, cluster, node, start, end, seconds in entries.query(_GAPS)
    }
    scans = _Scans(entries, any(gap.cause == Cause.MISSING for gap in gaps))
    times = entries.source_times()
    nodes = {node: Extent(*span) for node, span in widest((key[:2], *span) for key, span in times.items()).items()}
    hours: dict[str, dict[int, Extent]] = {gap.cluster: {} for gap in gaps}
    for (cluster, hour), extent in _hours(scans, nodes).items() if nodes else ():
        hours.setdefault(cluster, {})[hour] = extent
    return Presence(period, hours, nodes, gaps, times)
