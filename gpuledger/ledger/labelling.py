"""Postings as entries: one for each holder, card and hour, with its labels and what the gauges say of it. Pure."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from operator import itemgetter

import numpy as np

from gpuledger.ledger.arrays import Flags, Floats, Indexes, Numbering, greatest, joined, known_totals, parted, positions
from gpuledger.ledger.asking import Points
from gpuledger.ledger.cards import CardId
from gpuledger.ledger.entries import HOUR, TEXTS, Entries, Entry, EntryBasis, EntryKind
from gpuledger.ledger.posting import NOBODY, Postings
from gpuledger.ledger.readings import Gauges
from gpuledger.ledger.rises import Family, Key
from gpuledger.ledger.statements import Timeline
from gpuledger.schema import QUEUE_LABELS, SERIES_LABELS
from gpuledger.sources.period import LATE_DATA, Period

_FIGURES = ("held_seconds", "busy_seconds", "idle_seconds", "unknown_seconds", "energy_joules")
_BASES = (EntryBasis.MEASURED, EntryBasis.ESTIMATED, EntryBasis.SPREAD)  # an entry has the last that applies
_JOB = itemgetter(*map(SERIES_LABELS.index, ("namespace", "job_kind", "job_name")))
_BLANK = {name: Entry._field_defaults[name] for name in TEXTS}
_LEAST_TIME = 1e-3


def _described(timeline: Timeline, points: Points, *names: str) -> list[tuple[int, Key]]:
    """The place of each series, and these labels of it."""
    targets = (timeline.targets.all[timeline.targets.find(labels)] for labels in points.labels)
    return [
        (timeline.place_of.get((target.cluster, target.node), -1), target.own_values(labels, names))
        for target, labels in zip(targets, points.labels, strict=True)
    ]


class CardTraits:
    def __init__(self, timeline: Timeline, cards: Sequence[CardId], gauges: Gauges) -> None:
        models = {
            CardId(place, uuid): model
            for place, (uuid, model) in _described(timeline, gauges.models, "gpu_uuid", "model")
        }
        of_place: dict[int, set[str]] = defaultdict(set)
        for card, model in models.items():
            of_place[card.place].add(model)
        self.is_among_others = np.array([len(of_place[card.place]) > 1 for card in cards], dtype=bool)
        only = {place: min(names) for place, names in of_place.items() if len(names) == 1}
        self.models = [models.get(card, "") if card.uuid else only.get(card.place, "") for card in cards]
        sized = [CardId(place, uuid) for place, (uuid,) in _described(timeline, gauges.card_memory, "gpu_uuid")]
        memory = {sized[series]: size for series, size in zip(*gauges.card_memory[1::2], strict=True)}
        self.memory = np.array([memory.get(card, np.nan) for card in cards], dtype=float)


class _Hourly:
    """The greatest of a gauge's values, by container and cell."""

    def __init__(self, family: Family, points: Points, bounds: Floats, values: Floats | None = None) -> None:
        series, cell = family.series_of(points)[points.series], np.searchsorted(bounds, points.times) - 1
        known = (series >= 0) & (cell >= 0)
        self._keys, at = np.unique(joined(series[known], cell[known]), return_inverse=True)
        self._values = greatest(at, (points.values if values is None else values)[known], len(self._keys))

    def of(self, series: Indexes, cells: Indexes) -> Floats:
        return np.append(self._values, np.nan)[positions(joined(series, cells), self._keys)]

    def at_any_time(self, size: int) -> Floats:
        return greatest(parted(self._keys)[0], self._values, size)


class Labeller:
    def __init__(
        self,
        timeline: Timeline,
        cards: Sequence[CardId],
        containers: Family,
        queues: Family,
        gauges: Gauges,
        bounds: Floats,
    ) -> None:
        self._timeline, self._cards, self._bounds = timeline, cards, bounds
        self._containers, self._queues = containers.keys, queues.keys
        self._facts = CardTraits(timeline, cards, gauges)
        self._estimates, self._memory, self._p95 = (
            _Hourly(containers, points, bounds) for points in (gauges.estimates, gauges.memory, gauges.busy_p95)
        )
        self._teams = Numbering[str | None]({None: 0, "": 1})
        numbers = np.array(
            [self._teams[team] for _, (team,) in _described(timeline, gauges.teams, "team")], dtype=float
        )
        self._team = _Hourly(containers, gauges.teams, bounds, numbers[gauges.teams.series])
        self._usual_team = self._usual_teams(has_any=bool(len(numbers)))

    def _usual_teams(self, has_any: bool) -> Floats:
        """Only a scrape of a live container has its team. One that no scrape met alive has its job's."""
        own = self._team.at_any_time(len(self._containers)).tolist()
        jobs = [(place, _JOB(labels)) for place, labels in self._containers]
        of_job = {job: team for job, team in zip(jobs, own, strict=True) if team > 0 and job[1][-1]}
        otherwise = self._teams["" if has_any and len(self._teams) == 2 else None]
        teams = [team if team > 0 else of_job.get(job, otherwise) for job, team in zip(jobs, own, strict=True)]
        return np.array([*teams, np.nan])

    def _texts(
        self, kind: EntryKind, card: int, who: int, cluster: str, basis: int, team: str | None
    ) -> list[str | None]:
        place, uuid = self._cards[card]
        names, series = (
            (QUEUE_LABELS, self._queues) if kind is EntryKind.UNSCRAPED else (SERIES_LABELS, self._containers)
        )
        texts = _BLANK | ({} if who == NOBODY else dict(zip(names, series[who][1], strict=True)))
        texts.update(kind=kind, basis=_BASES[basis], cluster=cluster, team=team, gpu_uuid=uuid)
        texts.update(node=self._timeline.nodes[place], model=self._facts.models[card])
        return list(texts.values())

    def enter(self, entries: Entries, postings: Iterable[Postings], period: Period, unnamed: str) -> None:
        """`unnamed` is the name for series that have no cluster label."""
        by_kind: dict[EntryKind, list[Sequence[np.ndarray]]] = defaultdict(list)
        is_gap = self._timeline.is_gap
        for kind, card, who, segment, pieces, figures in postings:
            counts = (pieces.start >= period.start) & (pieces.end <= period.end) & (pieces.seconds > _LEAST_TIME)
            if kind is EntryKind.CONTAINER:
                counts &= (figures > 0).any(axis=1)
            is_spread = is_gap[segment] & self._is_mostly_in(segment, pieces.cell)
            columns = (
                card,
                who,
                pieces.cell,
                pieces.start,
                pieces.end,
                self._timeline.cluster[segment],
                is_spread,
                figures,
            )
            by_kind[kind].append([column[counts] for column in columns])
        for kind, parts in by_kind.items():
            self._enter(entries, kind, unnamed, *map(np.concatenate, zip(*parts, strict=True)))

    def _is_mostly_in(self, segment: Indexes, cell: Indexes) -> Flags:
        """A few seconds of a gap do not make an hour an estimate."""
        start = np.maximum(self._timeline.start[segment], self._bounds[cell])
        seconds = np.minimum(self._timeline.time[segment], self._bounds[cell + 1]) - start
        is_much: Flags = seconds > np.minimum(LATE_DATA, np.diff(self._bounds)[cell] / 2)
        return is_much

    def _enter(self, entries: Entries, kind: EntryKind, unnamed: str, *columns: np.ndarray) -> None:
        cards, whos, cells, starts, ends, clusters, is_spread, figures = columns
        holders, holder_of = np.unique(joined(cards, whos + 1), return_inverse=True)
        keys, at = np.unique(joined(holder_of, cells), return_inverse=True)
        (holder, cell), size = parted(keys), len(keys)
        card, who = parted(holders[holder])
        who = who - 1
        series = np.full(size, NOBODY) if kind is EntryKind.UNSCRAPED else who
        numbers = {name: known_totals(at, column, size) for name, column in zip(_FIGURES, figures.T, strict=True)}
        numbers |= {
            "hour": self._bounds[cell] // HOUR * HOUR,
            "start_time": -greatest(at, -starts, size),
            "end_time": greatest(at, ends, size),
            "card_memory_bytes": self._facts.memory[card],
        }
        is_estimated = self._facts.is_among_others[card] & (kind is EntryKind.UNSCRAPED)
        if kind is EntryKind.CONTAINER:
            numbers |= {"peak_memory_bytes": self._memory.of(who, cell), "busy_p95": self._p95.of(who, cell)}
            is_estimated = ~np.isnan(self._estimates.of(who, cell))
        basis = np.maximum(is_estimated, 2 * greatest(at, is_spread.astype(float), size))
        team = self._team.of(series, cell)
        team = np.where(np.isnan(team), self._usual_team[series], team)
        team = np.where(np.isnan(team), self._teams[None if kind is EntryKind.UNSCRAPED else ""], team)
        traits = (greatest(at, clusters.astype(float), size) * len(self._teams) + team) * len(_BASES) + basis
        _, firsts, which = np.unique(joined(holder, traits.astype(np.int64)), return_index=True, return_inverse=True)
        cluster_names, teams = [name or unnamed for name in self._timeline.clusters], list(self._teams)
        cluster = traits // (len(self._teams) * len(_BASES))
        distinct = np.column_stack([card, who, cluster, basis, team])[firsts].astype(np.int64).tolist()
        texts = [self._texts(kind, a, b, cluster_names[c], d, teams[e]) for a, b, c, d, e in distinct]
        entries.add(texts, which, numbers)
