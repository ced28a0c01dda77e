"""What dcgm-exporter last said of each card, from the raw samples of the last minutes. Pure.

A store keeps answering with a series for minutes after it ended, and may have it several times. So the holders are
those of a card's latest scrape alone.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import NamedTuple

from gpuledger.sources.dcgm.fields import Field, Spelling, scale_of
from gpuledger.sources.dcgm.labels import Device, ExporterId, Exporters, Holder, device_of, exporter_of, host_of
from gpuledger.sources.dcgm.sharing import take_turns
from gpuledger.sources.figures import Labels
from gpuledger.sources.promql import Series

_ONE_SCRAPE = 0.5  # seconds within which samples are of the same scrape
_MISSED_SCRAPE = 5
_MINUTE = 60
# Remote write delivers a scrape in parts, and a second scrape job has a time of its own.
_STILL_COUNTS = 65
_LINGERS = 150  # seconds for which kube-state-metrics' series may still show a pod that has ended
_MEANS = tuple(each for each in Field if each.most == 1)


class FieldSeries(NamedTuple):
    field: Field
    spelling: Spelling
    series: Series


class _Trace(NamedTuple):
    field: Field
    device: Device
    holder: Holder | None
    exporter: ExporterId
    labels: Labels
    points: Sequence[tuple[float, float]]
    scale: float

    @property
    def last(self) -> float:
        return self.points[-1][0]

    @property
    def value(self) -> float | None:
        """A ratio is the mean of its last minute, as ours is."""
        latest = self.field.read(self.points[-1][1], self.scale)
        if latest is None or self.field not in _MEANS:
            return latest
        recent = (self.field.read(value, self.scale) for time, value in self.points if time > self.last - _MINUTE)
        return fmean(each for each in recent if each is not None)


@dataclass
class DeviceReading:
    holders: set[Holder] = field(default_factory=set)
    values: dict[Field, float] = field(default_factory=dict)  # one that the exporter did not give is missing
    is_taken_in_turns: bool = False
    former_pods: set[tuple[str, str]] = field(default_factory=set)  # named lately, and no longer

    def busy(self, device: Device) -> float | None:
        """Of the device's own time."""
        engine = self.values.get(Field.ENGINE)
        return engine if device.instance else self.values.get(Field.UTILIZATION, engine)


@dataclass
class ExporterCard:
    uuid: str  # or what stands for it: see Device
    exporter: ExporterId
    labels: Labels  # of one series of its latest scrape
    scraped_at: float
    readings: dict[Device, DeviceReading]  # none: its exporter has stopped listing it
    node: str = ""
    is_node_known: bool = False  # or it is only the exporter's word, or its address

    @property
    def has_uuid(self) -> bool:
        return Device(self.uuid).has_uuid

    @property
    def target(self) -> tuple[ExporterId, str]:
        """One `instance` can be a Service before the exporters of all nodes."""
        return self.exporter, host_of(self.labels)

    @property
    def parts(self) -> dict[Device, DeviceReading]:
        """What can be held: its MIG instances, or else the card."""
        return {device: each for device, each in self.readings.items() if device.instance} or self.readings

    @property
    def holders(self) -> list[Holder]:
        return sorted(holder for each in self.parts.values() for holder in each.holders)


def _traces(found: Sequence[FieldSeries], exporters: Exporters, cluster_label: str) -> Iterator[_Trace]:
    given: dict[tuple[Spelling, ExporterId], list[Series]] = defaultdict(list)
    fields = {each.spelling: each.field for each in found}
    for _, spelling, series in found:
        given[spelling, exporter_of(series.labels, cluster_label)].append(series)
    for (spelling, exporter), of_exporter in given.items():
        scale = scale_of(spelling, (value for each in of_exporter for _, value in each.points))
        for labels, points in of_exporter:
            if points and (device := device_of(labels)):
                yield _Trace(fields[spelling], device, exporters.holder_of(labels), exporter, labels, points, scale)


def _leading(traces: Sequence[_Trace]) -> _Trace:
    """One of the latest scrape. A second scrape job may have dropped the holders' labels."""
    newest = max(each.last for each in traces)
    recent = [each for each in traces if each.last >= newest - _STILL_COUNTS]
    naming = {each.exporter.job for each in recent if each.holder}
    return max(recent, key=lambda each: (each.exporter.job in naming, each.last))


def _named_alone(traces: Iterable[_Trace]) -> list[tuple[str, ...]]:
    named: dict[float, set[tuple[str, ...]]] = defaultdict(set)
    for trace in traces:
        for time, _ in trace.points if trace.holder else ():
            named[time].add(trace.holder[:3] if trace.holder else ())
    return [min(holders) for _, holders in sorted(named.items()) if len(holders) == 1]


def _reading(traces: Sequence[_Trace], lead: _Trace) -> DeviceReading | None:
    """None for a device that the latest scrape lacks."""

    def is_latest(trace: _Trace) -> bool:
        return trace.exporter.job == lead.exporter.job and trace.last >= lead.last - _ONE_SCRAPE

    def counts(trace: _Trace) -> bool:
        is_theirs = trace.holder[:3] in named if trace.holder else not named or trace.exporter.job != lead.exporter.job
        return is_latest(trace) or (is_theirs and trace.last >= lead.last - _STILL_COUNTS)

    def rank(trace: _Trace) -> tuple[bool, bool, float, bool]:
        """Beside series for each pod, the one with no holder is the card's. A name in percent is never ambiguous."""
        return is_latest(trace), is_latest(trace) and trace.holder is None, trace.last, trace.scale != 1

    if not any(map(is_latest, traces)):
        return None
    holders = {each.holder for each in traces if each.holder and is_latest(each)}
    named = {each[:3] for each in holders}
    best = {each.field: each for each in sorted(filter(counts, traces), key=rank)}
    values = {name: value for name, each in best.items() if (value := each.value) is not None}
    own = [each for each in traces if each.exporter.job == lead.exporter.job]
    others = [each for each in own if each.holder and each.holder[:3] not in named]
    if others and take_turns(_named_alone(own)):
        return DeviceReading(holders, values, is_taken_in_turns=True)
    former = {each.holder[:2] for each in others if each.holder and each.last > lead.last - _LINGERS}
    return DeviceReading(holders, values, former_pods=former)


def _card(traces: Sequence[_Trace]) -> ExporterCard:
    lead, by_device = _leading(traces), defaultdict(list)
    for trace in traces:
        by_device[trace.device].append(trace)
    readings = {device: reading for device, own in sorted(by_device.items()) if (reading := _reading(own, lead))}
    return ExporterCard(lead.device.card, lead.exporter, lead.labels, lead.last, readings)


def latest_cards(
    found: Sequence[FieldSeries], exporters: Exporters, cluster_label: str, since: float = -math.inf
) -> list[ExporterCard]:
    """Those that were scraped after `since`."""
    by_card: dict[tuple[str, str], list[_Trace]] = defaultdict(list)
    for trace in _traces(found, exporters, cluster_label):
        by_card["" if trace.device.has_uuid else trace.exporter.cluster, trace.device.card].append(trace)
    cards = [card for _, traces in sorted(by_card.items()) if (card := _card(traces)).scraped_at >= since]
    latest = {card.target: card.scraped_at for card in sorted(cards, key=lambda each: each.scraped_at)}
    for card in cards:
        if card.scraped_at <= latest[card.target] - _MISSED_SCRAPE:
            card.readings = {}
    return cards
