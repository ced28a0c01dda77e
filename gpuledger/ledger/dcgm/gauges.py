"""Each device's hourly means and peaks. Pure: the store is passed in."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from statistics import fmean

from gpuledger.ledger.asking import LAST, LEAST, MOST, P95
from gpuledger.ledger.dcgm.tracks import MEAN, ListedCard, Track, Tracks
from gpuledger.ledger.request import Detail
from gpuledger.sources.dcgm.fields import BUSY_FIELDS, VIDEO_FIELDS, Field
from gpuledger.sources.dcgm.labels import Device, Holder

_PARTS_OF_MEMORY = (Field.MEMORY_USED, Field.MEMORY_FREE, Field.MEMORY_RESERVED)


class ByHolder:
    """Hourly values. Of several series, which are copies or replicas, the greatest counts."""

    def __init__(self, found: Mapping[Track, Mapping[int, float]]) -> None:
        self._series: dict[Device, dict[tuple[str, ...], list[Mapping[int, float]]]] = defaultdict(dict)
        for track, values in found.items():
            self._series[track.device].setdefault(_container(track.holder), []).append(values)

    def of(self, device: Device, holder: Holder | None, hour: int) -> float | None:
        own = self._series.get(device, {}).get(_container(holder), ())
        return max((values[hour] for values in own if hour in values), default=None)

    def mean_of_all(self, device: Device, hour: int) -> float | None:
        found = [values[hour] for own in self._series.get(device, {}).values() for values in own if hour in values]
        return fmean(found) if found else None


def _container(holder: Holder | None) -> tuple[str, ...]:
    return holder[:3] if holder else ()


def _card_memory(tracks: Tracks) -> dict[ListedCard, float]:
    """Used and free fall a little short of the size where the reserved part is not exported."""
    parts: dict[tuple[ListedCard, object, int], dict[Field, float]] = defaultdict(dict)
    for track, values in tracks.hourly(LAST, [Field.MEMORY_TOTAL, *_PARTS_OF_MEMORY]).items():
        if values and not track.device.instance:
            hour = max(values)
            parts[track.card, (track.exporter, track.holder), hour][track.field] = values[hour]
    return {
        card: found.get(Field.MEMORY_TOTAL) or sum(found.values())
        for (card, _, _), found in parts.items()
        if Field.MEMORY_TOTAL in found or {Field.MEMORY_USED, Field.MEMORY_FREE} <= found.keys()
    }


class DeviceGauges:
    def __init__(self, tracks: Tracks, detail: Detail, needs_power: bool) -> None:
        def read(form: str, *fields: Field, is_wanted: bool = True) -> ByHolder:
            return ByHolder(tracks.hourly(form, fields) if is_wanted else {})

        has_size = Detail.SIZE in detail
        self.video = read(MEAN, *VIDEO_FIELDS)
        self.least_memory = read(LEAST, Field.MEMORY_USED)
        self.memory = read(MOST, Field.MEMORY_USED, is_wanted=has_size)
        self.p95 = [read(P95, each, is_wanted=has_size) for each in BUSY_FIELDS]
        self.card_memory = _card_memory(tracks) if has_size else {}
        # Some releases repeat the card's power on each of its MIG instances.
        power = tracks.hourly(MEAN, [Field.POWER]) if needs_power else {}
        self.power = ByHolder({_of_its_card(track): values for track, values in power.items()})


def _of_its_card(track: Track) -> Track:
    return replace(track, device=Device(track.device.card))
