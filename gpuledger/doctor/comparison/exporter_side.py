"""Cards' hours from the stored samples of dcgm-exporter, whoever held the cards and however often they are listed."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from gpuledger.doctor.comparison.hour import (
    DEFAULT_COLLECTION,
    ExporterHour,
    Values,
    between,
    first_known,
    held,
    nothing,
    usual_step,
)
from gpuledger.sources.dcgm.fields import Field, Spelling, scale_of
from gpuledger.sources.dcgm.labels import Device, ExporterId, device_of, exporter_of
from gpuledger.sources.promql import Series
from gpuledger.workloads.sharing import mig_fraction, mig_slices

COMPARED = (Field.UTILIZATION, Field.ENGINE, Field.MEMORY_USED, Field.MEMORY_RESERVED, Field.POWER, Field.ENERGY)


class _Readings(NamedTuple):
    """Of one field of one device, from one exporter."""

    times: Values
    values: Values

    @property
    def rate(self) -> Values:
        """A driver that is loaded anew counts from 0. A small fall is from two replicas' scrapes out of order."""
        rises = np.where(self.values[1:] < self.values[:-1] / 2, np.nan, np.diff(self.values))
        return between(self.times, rises / np.diff(self.times)) if self.values.any() else nothing()

    @property
    def step_of_changes(self) -> float:
        return usual_step(self.times[np.diff(self.values, prepend=np.nan) != 0])


_OfDevices = dict[Device, dict[Field, list[_Readings]]]


def _joined(field: Field, scale: float, found: Iterable[Series], start: float) -> _Readings:
    """Each holder has a series. All are copies of the card's figure, except those that `pod_uid` marks as a pod's."""
    values: dict[float, float | None] = {}
    for _, points in sorted(found, key=lambda each: "pod_uid" not in each.labels):
        values |= {moment: field.read(stored, scale) for moment, stored in points}
    real = sorted((moment - start, value) for moment, value in values.items() if value is not None)
    return _Readings(*np.array(real).reshape(-1, 2).T)


def _readings(
    field: Field, spelling: Spelling, found: Sequence[Series], start: float
) -> Iterator[tuple[Device, _Readings]]:
    by_exporter: dict[ExporterId, list[Series]] = defaultdict(list)
    for series in found:
        by_exporter[exporter_of(series.labels, "")].append(series)
    for of_exporter in by_exporter.values():
        scale = scale_of(spelling, (value for _, points in of_exporter for _, value in points))
        by_device = defaultdict(list)
        for series in of_exporter:
            by_device[device_of(series.labels)].append(series)
        yield from ((device, _joined(field, scale, each, start)) for device, each in by_device.items() if device)


def _gauge(copies: Iterable[_Readings]) -> Values:
    return first_known(held(*each) for each in copies)


def _over_instances(instances: _OfDevices, figures: Iterable[Values]) -> Values:
    """The sum over the instances that exist at each second. It is not known where one of them has no figure."""
    exist = ~np.isnan([_gauge(each for copies in fields.values() for each in copies) for fields in instances.values()])
    return np.where(exist.any(axis=0), np.where(exist, list(figures), 0).sum(axis=0), np.nan)


def _hour(devices: _OfDevices, model: str) -> ExporterHour:
    def of_any(field: Field) -> list[_Readings]:
        return [each for fields in devices.values() for each in fields[field]]

    def of_the_card(field: Field) -> Values:
        return _gauge(each for device, fields in devices.items() if not device.instance for each in fields[field])

    steps = [usual_step(each.times) for field in COMPARED for each in of_any(field)]
    hour = ExporterHour(
        busy=of_the_card(Field.UTILIZATION),
        memory=of_the_card(Field.MEMORY_USED),
        energy=first_known(each.rate for each in of_any(Field.ENERGY)),
        step=max(DEFAULT_COLLECTION, *steps, *(each.step_of_changes for each in of_any(Field.ENERGY))),
        engine=of_the_card(Field.ENGINE),
        power=_gauge(of_any(Field.POWER)),
        reserved=max((each.values.max(initial=0) for each in of_any(Field.MEMORY_RESERVED)), default=0.0),
    )
    if instances := {device: fields for device, fields in devices.items() if device.instance}:
        engines = np.array([_gauge(fields[Field.ENGINE]) for fields in instances.values()])
        parts = np.array([[mig_fraction(device.profile, model) or np.nan] for device in instances])
        memory = _over_instances(instances, (_gauge(fields[Field.MEMORY_USED]) for fields in instances.values()))
        hour.is_mig, hour.busy, hour.engine = True, _over_instances(instances, engines * parts), nothing()
        hour.uncapped = _over_instances(instances, np.minimum(engines * parts * mig_slices(model), 1) * parts)
        hour.memory = np.where(np.isnan(hour.memory), memory, hour.memory)
    return hour


def exporter_hours(
    stored: Mapping[str, Sequence[Series]], start: float, models: Mapping[str, str]
) -> dict[str, ExporterHour]:
    """`stored` is by metric name. `models` and the result are by UUID."""
    cards: dict[str, _OfDevices] = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    for field in COMPARED:
        for spelling in field.spellings:
            for device, readings in _readings(field, spelling, stored.get(spelling.name, ()), start):
                cards[device.card][device][field].append(readings)
    return {uuid: _hour(devices, models[uuid]) for uuid, devices in cards.items() if uuid in models}
