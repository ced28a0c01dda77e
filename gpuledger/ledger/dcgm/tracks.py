"""A day's questions about dcgm-exporter's series, and whose each series is. Pure: the store is passed in."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpuledger.ledger.arrays import Floats
from gpuledger.ledger.asking import LAST, MOST, RAW, Grid, Points, Question, Scope, ask, batches, hour_before
from gpuledger.sources.dcgm.fields import AMBIGUOUS, Field, Spelling, scale_of
from gpuledger.sources.dcgm.labels import (
    UUID_LABELS,
    Device,
    ExporterId,
    Exporters,
    Holder,
    device_of,
    exporter_of,
)
from gpuledger.sources.figures import Labels
from gpuledger.sources.period import Period
from gpuledger.sources.promql import QueryStore, one_of
from gpuledger.units import HOUR

COUNT = "count_over_time({selector}[{seconds}s])"
MEAN = "avg_over_time({selector}[{seconds}s])"


class ListedCard(NamedTuple):
    cluster: str
    name: str  # as a Device has it


@dataclass(eq=False, slots=True)
class Track:
    """One stored series."""

    labels: Labels
    field: Field
    spelling: Spelling
    exporter: ExporterId
    card: ListedCard
    device: Device
    holder: Holder | None


class Stored(NamedTuple):
    track: Track
    times: Floats
    values: Floats


def each_series(points: Points) -> Iterator[tuple[dict[str, str], Floats, Floats]]:
    bounds = np.searchsorted(points.series, np.arange(len(points.labels) + 1)).tolist()
    for labels, first, after in zip(points.labels, bounds, bounds[1:], strict=False):
        if after > first:
            yield labels, points.times[first:after], points.values[first:after]


class Tracks:
    """Of whole hours, but for the last, which may not be over."""

    def __init__(self, store: QueryStore, match: Labels, cluster_label: str, hours: Period) -> None:
        self._store, self._scope, self._label, self.hours = store, Scope(dict(match)), cluster_label, hours
        self._known: dict[tuple[str, frozenset[tuple[str, str]]], Track | None] = {}
        self._scales: dict[ExporterId, float] = {}
        self._clusters: dict[str, str] = {}  # by card, for its series that lack the label
        self._empty: set[Spelling] = set()
        self.exporters = Exporters(cluster_label)

    def _hourly(self, form: str, name: str, before: int = 0) -> list[Question]:
        start, end = self.hours
        return self._scope.hourly(form, Grid(start - before, end, (end,) if end % HOUR else ()), name)

    def _spellings(self, fields: Iterable[Field]) -> list[tuple[Field, Spelling]]:
        return [(field, each) for field in fields for each in field.spellings if each not in self._empty]

    def open(self, fields: Sequence[Field], form: str = COUNT) -> list[Stored]:
        """Call it first. It also learns which pods are the exporters' own, and the unit of an ambiguous name."""
        asked = self._spellings(fields)
        answers = ask(self._store, [self._hourly(form, spelling.name) for _, spelling in asked])
        self._empty |= {spelling for (_, spelling), points in zip(asked, answers, strict=True) if not points.labels}
        if found := [labels for points in answers for labels in points.labels]:
            self._learn_targets(found)
        for (_, spelling), points in zip(asked, answers, strict=True):
            if spelling.name == AMBIGUOUS and points.labels:
                self._learn_scales(spelling)
        return [each for what, points in zip(asked, answers, strict=True) for each in self._stored(*what, points)]

    def _learn_targets(self, found: Sequence[Labels]) -> None:
        jobs = one_of("job", sorted({labels.get("job", "") for labels in found}))
        (up,) = ask(self._store, [self._scope.once(LAST, self.hours.start - HOUR, self.hours.end, "up", jobs)])
        self.exporters = Exporters(self._label, up.labels)
        named = defaultdict(set)
        for labels in found:
            if (cluster := labels.get(self._label)) and (device := device_of(labels)):
                named[device.card].add(cluster)
        self._clusters = {card: min(clusters) for card, clusters in named.items()}

    def _learn_scales(self, spelling: Spelling) -> None:
        (peaks,) = ask(self._store, [self._hourly(MOST, spelling.name)])
        values: dict[ExporterId, list[float]] = defaultdict(list)
        for labels, _, most in each_series(peaks):
            values[exporter_of(labels, self._label)] += most.tolist()
        self._scales = {exporter: scale_of(spelling, each) for exporter, each in values.items()}

    def _track(self, field: Field, spelling: Spelling, labels: Labels) -> Track | None:
        if (device := device_of(labels)) is None or (device.instance and field is Field.UTILIZATION):
            return None
        exporter = exporter_of(labels, self._label)
        if spelling.name == AMBIGUOUS:
            spelling = spelling._replace(scale=self._scales.get(exporter, spelling.scale))
        card = ListedCard(exporter.cluster or self._clusters.get(device.card, ""), device.card)
        return Track(labels, field, spelling, exporter, card, device, self.exporters.holder_of(labels))

    def _stored(self, field: Field, spelling: Spelling, points: Points) -> Iterator[Stored]:
        for labels, times, values in each_series(points):
            labels.pop("__name__", None)
            if (key := (spelling.name, frozenset(labels.items()))) not in self._known:
                self._known[key] = self._track(field, spelling, labels)
            if track := self._known[key]:
                yield Stored(track, times, values)

    def hourly(self, form: str, fields: Sequence[Field], before: int = 0) -> dict[Track, dict[int, float]]:
        """By the start of each hour, and in our units. What is no reading is left out."""
        asked = self._spellings(fields)
        answers = ask(self._store, [self._hourly(form, spelling.name, before) for _, spelling in asked])
        found: dict[Track, dict[int, float]] = defaultdict(dict)
        for what, points in zip(asked, answers, strict=True):
            for track, times, values in self._stored(*what, points):
                pairs = zip(times.tolist(), readings(track, values).tolist(), strict=True)
                found[track] |= {hour_before(time): value for time, value in pairs if value >= 0}
        return found

    def raw(self, wanted: Mapping[int, Collection[Track]], margin: int) -> dict[tuple[Track, int], Stored]:
        """By track and hour, with so many seconds on either side. It may give more than was asked for."""
        asked = [(hour, *each) for hour, tracks in wanted.items() for each in _selections(tracks)]
        questions = (
            self._scope.once(RAW, hour - margin, hour + HOUR + margin, spelling.name, *matchers)
            for hour, _, spelling, matchers in asked
        )
        return {
            (each.track, hour): each._replace(values=readings(each.track, each.values))
            for (hour, field, spelling, _), points in zip(asked, ask(self._store, list(questions)), strict=True)
            for each in self._stored(field, spelling, points)
        }


def readings(track: Track, stored: Floats) -> Floats:
    """In our units, and NaN for what is no reading."""
    field, values = track.field, stored * track.spelling.scale
    return np.where((values >= 0) & (values <= field.limit), values.clip(max=field.most), np.nan)


def _selections(tracks: Iterable[Track]) -> Iterator[tuple[Field, Spelling, tuple[str, ...]]]:
    cards: dict[tuple[Field, str, str], set[str]] = defaultdict(set)
    for track in tracks:
        label = next((each for each in UUID_LABELS if each in track.labels), "instance")
        cards[track.field, track.spelling.name, label].add(track.labels.get(label, ""))
    for (field, name, label), names in cards.items():
        spelling = next(each for each in field.spellings if each.name == name)
        yield from ((field, spelling, (one_of(label, batch),)) for batch in batches(names, hours=1))
