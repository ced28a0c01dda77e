"""What the gauges say of cards and containers: model, team, memory, and whether busy time is an estimate. Pure."""

from collections import defaultdict
from collections.abc import Sequence
from operator import itemgetter
from typing import TypeVar

import numpy as np

from gpuledger.ledger.arrays import Floats, Indexes, Numbering, greatest, joined, parted, positions
from gpuledger.ledger.asking import Points
from gpuledger.ledger.cards import CardId
from gpuledger.ledger.readings import Gauges
from gpuledger.ledger.rises import Family, Key
from gpuledger.ledger.statements import Timeline
from gpuledger.schema import SERIES_LABELS

T = TypeVar("T")

_JOB = itemgetter(*map(SERIES_LABELS.index, ("namespace", "job_kind", "job_name")))


def _described(timeline: Timeline, points: Points, *names: str) -> list[tuple[int, Key]]:
    """The place of each series, and these labels of it."""
    targets = (timeline.targets.all[timeline.targets.find(labels)] for labels in points.labels)
    return [
        (timeline.place_of.get(target.place, -1), target.own_values(labels, names))
        for target, labels in zip(targets, points.labels, strict=True)
    ]


def _of_cards(timeline: Timeline, points: Points, values: Sequence[T], cards: Sequence[CardId]) -> list[T | None]:
    """A card's own reader is believed first. A sidecar's series of a card may not name its pod."""
    own: dict[tuple[int, str], T] = {}
    on_node: dict[tuple[str, ...], dict[str, T]] = defaultdict(dict)
    places = list(timeline.places)
    for (place, (uuid,)), labels, value in zip(
        _described(timeline, points, "gpu_uuid"), points.labels, values, strict=True
    ):
        own[place, uuid] = value
        on_node[(places[place] if place >= 0 else timeline.targets.place_of(labels))[:2]][uuid] = value

    def of(card: CardId) -> T | None:
        known = on_node[places[card.place][:2]]
        if card.uuid:
            return own.get(card, known.get(card.uuid))
        return next(iter(known.values())) if len(set(known.values())) == 1 else None

    return list(map(of, cards))


class CardTraits:
    """Each in the order of the cards."""

    def __init__(self, timeline: Timeline, cards: Sequence[CardId], gauges: Gauges) -> None:
        models = [model for _, (model,) in _described(timeline, gauges.models, "model")]
        self.models = [each or "" for each in _of_cards(timeline, gauges.models, models, cards)]
        sizes = gauges.card_memory
        of_series = greatest(sizes.series, sizes.values, len(sizes.labels)).tolist()
        memory = np.array(_of_cards(timeline, sizes, of_series, cards), dtype=float)
        self.memory = np.where([card.uuid != "" for card in cards], memory, np.nan)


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
