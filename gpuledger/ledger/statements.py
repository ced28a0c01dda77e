"""Sightings as statements: in this life of this node's reader, by this time. Pure.

Replicas, second scrape jobs and renamed targets only repeat statements. A value belongs to the life that its own
scrape names, so no clock has a say in that.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from gpuledger.ledger.arrays import Flags, Floats, Indexes, Numbering, positions
from gpuledger.ledger.asking import hour_before
from gpuledger.ledger.dating import dated
from gpuledger.ledger.survey import SAME_LIFE, Sighting
from gpuledger.ledger.targets import NodeId, Targets
from gpuledger.sources.period import LATE_DATA
from gpuledger.units import HOUR

_SAME_ROUND = 0.05
_REPLICA_SKEW = 120.0


@dataclass(slots=True)
class Statement:
    sightings: list[Sighting]
    round_time: float
    lag: float | None = None  # from the round to its scrape, which is by another clock
    time: float = 0.0  # roughly, by the store's clock
    cluster: str = ""

    @classmethod
    def of(cls, sightings: list[Sighting]) -> "Statement":
        last = max(sightings, key=lambda each: (each.scraped or 0, each.round_time))
        newest = max(each.round_time for each in sightings if each.round_time <= last.round_time + _REPLICA_SKEW)
        return cls(sightings, newest, last.scraped and last.scraped - last.round_time)

    @property
    def slot(self) -> float:
        return self.sightings[0].slot


@dataclass(slots=True)
class Life:
    place: NodeId
    started: float  # by the node's clock
    statements: list[Statement]
    has_other_beginning: bool = False  # its first hours may be stored under another cluster's name, or be made up

    @property
    def birth(self) -> float:
        first = self.statements[0]
        return first.time - max(first.round_time - self.started, 0)


def _statements(sightings: list[Sighting]) -> list[Statement]:
    made: list[Statement] = []
    for _, group in groupby(sorted(sightings, key=lambda each: each.slot), lambda each: each.slot):
        new = Statement.of(list(group))
        if made and _repeats(new, made[-1]):
            made[-1].sightings += new.sightings
        else:
            made.append(new)
    lag = next((each.lag for each in made if each.lag is not None), 0.0)
    for each in made:
        lag = lag if each.lag is None else each.lag
        each.time = min(each.round_time + lag, each.slot)
    return made


def _repeats(new: Statement, last: Statement) -> bool:
    """The same scrape, or that of a replica which is a little behind. Not one after the clock was set back."""
    is_soon_after = new.lag is None or last.lag is None or new.lag - last.lag <= _REPLICA_SKEW
    return is_soon_after and -_SAME_ROUND <= last.round_time - new.round_time <= _REPLICA_SKEW


def lives_of(sightings: Iterable[Sighting], targets: Targets) -> list[Life]:
    """Series with no cluster label are of the node's cluster, if it has just one: the label can be new, or a job's."""
    by_node: dict[tuple[str, ...], list[Sighting]] = defaultdict(list)
    for each in sightings:
        by_node[targets.all[each.target].place[1:]].append(each)
    return [life for node, of_node in sorted(by_node.items()) for life in _lives_of_a_node(node, of_node, targets)]


def _lives_of_a_node(node: tuple[str, ...], sightings: list[Sighting], targets: Targets) -> Iterator[Life]:
    named = {targets.all[each.target].cluster for each in sightings} - {""}
    only = next(iter(named)) if len(named) == 1 else ""
    by_start: dict[float, dict[str, list[Sighting]]] = defaultdict(lambda: defaultdict(list))
    started = -np.inf
    for each in sorted(sightings, key=lambda each: each.life):
        started = started if each.life - started <= SAME_LIFE else each.life
        by_start[started][targets.all[each.target].cluster or only].append(each)
    for started, by_cluster in by_start.items():
        if len(by_cluster) > 1 and (unlabelled := by_cluster.pop("", None)):
            by_cluster[min(by_cluster)] += unlabelled
        for cluster, of_life in by_cluster.items():
            life = Life(NodeId(cluster, *node), started, _statements(of_life), len(by_cluster) > 1)
            for statement in life.statements:
                statement.cluster = max(targets.all[each.target].cluster for each in statement.sightings)
            yield life


class Timeline:
    """The statements of some nodes as columns. Segment i is the time from statement i - 1 of its life to statement i.

    A life that began while the store was recording gets a first statement at its birth, at which all was 0.
    """

    def __init__(self, lives: Sequence[Life], targets: Targets, recording_since: Mapping[str, float]) -> None:
        self.lives, self.targets = lives, targets
        self.places, self.clusters = Numbering[NodeId](), Numbering[str]({"": 0})
        statements: list[Statement] = []
        lengths = []
        for life in lives:
            first = life.statements[0]
            since = first.time if life.has_other_beginning else recording_since[life.place.cluster]
            birth = [Statement([], life.started, None, life.birth, first.cluster)] if life.birth >= since - HOUR else []
            statements += (*birth, *life.statements)
            lengths.append(len(birth) + len(life.statements))
        self.life = np.repeat(np.arange(len(lives)), lengths)
        self.place = np.array([self.places[life.place] for life in lives], dtype=np.int64)[self.life]
        self.nodes = [place.node for place in self.places]
        self.cluster = np.array([self.clusters[each.cluster] for each in statements], dtype=np.int64)
        self.is_first = np.diff(self.life, prepend=-1) != 0
        self.time = np.array([each.time for each in statements])
        self._round_time = np.array([each.round_time for each in statements])
        self._lag = np.array([each.lag for each in statements], dtype=float)
        self._slot = np.array([each.slot if each.sightings else np.inf for each in statements])
        self._hour = np.array([hour_before(each.slot) if each.sightings else 0 for each in statements])
        life_of = {each.target: life for life in lives for one in life.statements for each in one.sightings}
        names = {number: targets.all[number].place for number in life_of}
        self.place_of = {names[number]: self.places[life.place] for number, life in life_of.items()}
        self._stand_ins = {number: targets.any_of(name) for number, name in names.items()}
        self._keys = {is_raw: self._index(statements, is_raw) for is_raw in (False, True)}

    def _index(self, statements: Sequence[Statement], is_raw: bool) -> tuple[Indexes, Indexes]:
        found: dict[tuple[int, float], int] = {}
        for number, statement in enumerate(statements):
            for each in statement.sightings:
                if each.is_raw == is_raw:
                    found[each.target, each.dated] = number
                    stand_in = self._stand_ins[each.target], each.dated
                    found[stand_in] = number if found.get(stand_in, number) == number else -1
        table = np.array(list(found), dtype=float).reshape(-1, 2)
        keys = _key(table[:, 0].astype(np.int64), table[:, 1])
        order = keys.argsort()
        return keys[order], np.append(np.array(list(found.values()), dtype=np.int64)[order], -1)

    def statement_of(self, targets: Indexes, times: Floats, is_raw: bool) -> Indexes:
        """For each value of a target that the store dated so. -1 is none."""
        keys, statements = self._keys[is_raw]
        return statements[positions(_key(targets, times), keys)]

    def settle(self, counted: Floats) -> None:
        """Dates the statements anew, with the seconds that the reader counted in each segment."""
        self.time = dated(self._round_time, self._lag, counted, self.is_first, self._slot)

    @property
    def start(self) -> Floats:
        return np.where(self.is_first, self.time, np.roll(self.time, 1))

    @property
    def is_gap(self) -> Flags:
        """Segments across the end of an hour at which the store had no recent scrape."""
        is_gap: Flags = self.start < self._hour - LATE_DATA
        return is_gap


def _key(targets: Indexes, times: Floats) -> Indexes:
    milliseconds: Indexes = np.rint(times * 1000).astype(np.int64)
    return targets << 42 | milliseconds
