"""What the gauges say of cards and containers: model, team, memory, and whether busy time is an estimate. Pure."""

from collections import defaultdict
from collections.abc import Sequence
from operator import itemgetter

import numpy as np

from gpuledger.ledger.arrays import Floats, Indexes, Numbering, greatest, joined, parted, positions
from gpuledger.ledger.asking import Points
from gpuledger.ledger.cards import CardId
from gpuledger.ledger.readings import Gauges
from gpuledger.ledger.rises import Family, Key
from gpuledger.ledger.statements import Timeline
from gpuledger.schema import SERIES_LABELS

_JOB = itemgetter(*map(SERIES_LABELS.index, ("namespace", "job_kind", "job_name")))


def _described(timeline: Timeline, points: Points, *names: str) -> list[tuple[int, Key]]:
    """The place of each series, and these labels of it."""
    targets = (timeline.targets.all[timeline.targets.find(labels)] for labels in points.labels)
    return [
        (timeline.place_of.get((target.cluster, target.node), -1), target.own_values(labels, names))
        for target, labels in zip(targets, points.labels, strict=True)
    ]


class CardTraits:
    """Each in the order of the cards."""

    def __init__(self, timeline: Timeline, cards: Sequence[CardId], gauges: Gauges) -> None:
        described = _described(timeline, gauges.models, "gpu_uuid", "model")
        models = {CardId(place, uuid): model for place, (uuid, model) in described}
        of_place: dict[int, set[str]] = defaultdict(set)
        for card, model in models.items():
            of_place[card.place].add(model)
        only = {place: min(names) for place, names in of_place.items() if len(names) == 1}
        self.models = [models.get(card, "") if card.uuid else only.get(card.place, "") for card in cards]
        sized = [CardId(place, uuid) for place, (uuid,) in _described(timeline, gauges.card_memory, "gpu_uuid")]
        sizes = gauges.card_memory
        memory = {sized[series]: size for series, size in zip(sizes.series, sizes.values, strict=True)}
        self.memory = np.array([memory.get(card, np.nan) for card in cards], dtype=float)


class HourlyGauge:
    """The greatest of a gauge's values, by container and cell."""

    def __init__(self, containers: Family, points: Points, bounds: Floats) -> None:
        series, cell = containers.series_of(points)[points.series], np.searchsorted(bounds, points.times) - 1
        known = (series >= 0) & (cell >= 0)
        self._keys, at = np.unique(joined(series[known], cell[known]), return_inverse=True)
        self._values = greatest(at, points.values[known], len(self._keys))

    def of(self, series: Indexes, cells: Indexes) -> Floats:
        return np.append(self._values, np.nan)[positions(joined(series, cells), self._keys)]

    def at_any_time(self, size: int) -> Floats:
        return greatest(parted(self._keys)[0], self._values, size)


class Teams:
    """Only a scrape of a live container has its team. One that no scrape met alive has its job's."""

    UNKNOWN, NONE = range(2)

    def __init__(self, timeline: Timeline, containers: Family, info: Points, bounds: Floats) -> None:
        numbering = Numbering[str | None]({None: self.UNKNOWN, "": self.NONE})
        numbers = np.array([numbering[team] for _, (team,) in _described(timeline, info, "team")], dtype=float)
        self.names = list(numbering)
        self._hourly = HourlyGauge(containers, info._replace(values=numbers[info.series]), bounds)
        own = np.nan_to_num(self._hourly.at_any_time(len(containers.keys))).astype(int).tolist()
        jobs = [(place, _JOB(labels)) for place, labels in containers.keys]
        of_job = {job: team for job, team in zip(jobs, own, strict=True) if team and job[1][-1]}
        otherwise = self.NONE if len(numbers) and numbers.max() == self.NONE else self.UNKNOWN
        self._usual = np.array(
            [*(team or of_job.get(job, otherwise) for job, team in zip(jobs, own, strict=True)), self.NONE]
        )

    def of(self, series: Indexes, cells: Indexes) -> Indexes:
        """Numbers of `names`. Nobody has no team."""
        hourly = self._hourly.of(series, cells)
        return np.where(np.isnan(hourly), self._usual[series], hourly).astype(np.int64)
