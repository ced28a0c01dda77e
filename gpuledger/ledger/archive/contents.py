"""What a day's file says of itself, so that a run can be planned without reading entries. Pure."""

import sys
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from operator import and_, or_
from typing import NamedTuple

import orjson
from duckdb import DuckDBPyConnection

from gpuledger.ledger.entries import EntryKind, source_times
from gpuledger.ledger.request import REACH
from gpuledger.sources.choice import SourceKind
from gpuledger.units import DAY, HOUR

SLACK = 1.0  # seconds; a smaller difference is rounding
ALL_HOURS = (1 << 24) - 1  # a set of a day's hours is a number, in which bit 0 is the hour from midnight
_SAMPLED_CARDS = 32

Card = tuple[str, str]  # node and UUID
# dcgm-exporter may have another name for a node, so a card of which it has the UUID is taken to be on any.
CARD = f"if(source = '{SourceKind.DCGM}' AND NOT contains(gpu_uuid, '/'), '', node), gpu_uuid"
_ASKED_IN_FORMAT_1 = {SourceKind.READER.value: ALL_HOURS}


class NodeTimes(NamedTuple):
    """From when to when these nodes have entries of this source that are not `missing`."""

    first: float
    last: float
    nodes: Sequence[str]
    source: str = SourceKind.READER.value  # format 1 has no other


class Contents(NamedTuple):
    cluster: str
    day: int
    whole: Mapping[int, Sequence[str]]  # the nodes, by the hours that they have from start to end
    missing: int  # the hours with a `missing` entry
    cards: frozenset[Card]  # a sample, by which the cluster is known under another name
    final: bool  # it was read when no later scrape could add to it
    times: Sequence[NodeTimes] = ()  # they save a report a pass over all entries
    asked: Mapping[str, int] = _ASKED_IN_FORMAT_1  # by source, the hours for which a store was asked
    has_activity: bool = True  # the file has those columns

    @property
    def sources(self) -> set[str]:
        return {each.source for each in self.times}

    def unasked(self, kind: SourceKind) -> int:
        """The hours of which this source may know more, however complete they look."""
        return ALL_HOURS & ~self.asked.get(kind, 0)

    def lacking(self, around: Iterable["Contents"]) -> int:
        """The hours that a store may know more of. A node of the days `around` may only have been out of reach."""
        if self.final:
            return ALL_HOURS & ~reduce(or_, self.whole, 0) | self.missing
        nodes = set().union(*self.whole.values())
        if not all(nodes.issuperset(theirs) for other in around for theirs in other.whole.values()):
            return ALL_HOURS
        return ALL_HOURS & ~reduce(and_, self.whole, ALL_HOURS) | self.missing

    def to_json(self) -> str:
        whole = {f"{hours:06x}": nodes for hours, nodes in self.whole.items()}
        plain = {"whole": whole, "cards": sorted(self.cards), "times": list(map(tuple, self.times))}
        kept = {name: value for name, value in self._asdict().items() if name != "has_activity"}
        return orjson.dumps(kept | plain).decode()

    @classmethod
    def from_json(cls, text: bytes) -> "Contents":
        given = orjson.loads(text)
        # Years of days name the same nodes.
        whole = {int(hours, 16): list(map(sys.intern, nodes)) for hours, nodes in given["whole"].items()}
        cards = frozenset((node, uuid) for node, uuid in given["cards"])
        times = [
            NodeTimes(first, last, list(map(sys.intern, nodes)), *rest) for first, last, nodes, *rest in given["times"]
        ]
        asked = {source: int(hours) for source, hours in given.get("asked", _ASKED_IN_FORMAT_1).items()}
        return cls(given["cluster"], given["day"], whole, given["missing"], cards, given["final"], times, asked)


def near(day: int) -> range:
    return range(day - REACH, day + REACH + DAY, DAY)


def describe(database: DuckDBPyConnection, entries: str, cluster: str, day: int, *, final: bool) -> Contents:
    """`entries` is a relation with those of one cluster and day."""
    nodes = database.execute(f"""
        SELECT node, coalesce(bit_or(bit) FILTER (spanned AND NOT missing), 0), bit_or(bit) FILTER (missing) FROM (
            SELECT node, 1 << ((hour - {day}) // {HOUR}) AS bit, bool_or(kind = '{EntryKind.MISSING}') AS missing,
                min(start_time) <= hour + {SLACK} AND max(end_time) >= hour + {HOUR - SLACK} AS spanned
            FROM {entries} GROUP BY node, hour
        ) GROUP BY node ORDER BY node""").fetchall()
    whole, missing = defaultdict(list), 0
    for node, whole_hours, missing_hours in nodes:
        whole[whole_hours].append(node)
        missing |= missing_hours or 0
    # In the order of a digest, so that two days of one cluster choose much the same cards.
    cards = database.execute(f"""
        FROM (SELECT DISTINCT {CARD} FROM {entries} WHERE gpu_uuid != '') AS cards(node, gpu_uuid)
        ORDER BY md5(node || gpu_uuid) LIMIT {_SAMPLED_CARDS}""").fetchall()
    times = database.execute(f"""
        SELECT first, last, list(node ORDER BY node), source FROM ({source_times(entries)})
        GROUP BY ALL ORDER BY ALL""").fetchall()
    return Contents(cluster, day, dict(whole), missing, frozenset(cards), final, list(map(NodeTimes._make, times)))
