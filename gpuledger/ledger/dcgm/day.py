"""All that is asked of the store for one day of dcgm-exporter's series. Pure: the store is passed in."""

from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

from gpuledger.ledger.dcgm.census import CardHour, Census
from gpuledger.ledger.dcgm.gauges import DeviceGauges
from gpuledger.ledger.dcgm.meters import CardMeter, read_meters
from gpuledger.ledger.dcgm.places import Places
from gpuledger.ledger.dcgm.tracks import ListedCard, Tracks
from gpuledger.ledger.request import Detail
from gpuledger.ledger.spans import Claimed, outside, united
from gpuledger.sources.dcgm.known_pods import PodDirectory
from gpuledger.sources.dcgm.labels import Device
from gpuledger.sources.period import Period
from gpuledger.units import HOUR

ReadPods = Callable[[Period, Collection[tuple[str, str]]], PodDirectory]


class ExporterDay(NamedTuple):
    period: Period
    hours: Sequence[CardHour]  # also those that a better source has, which tell of the rest of their node
    pods: PodDirectory
    meters: Mapping[ListedCard, CardMeter]
    gauges: DeviceGauges


class DayReader:
    """It is given the days in order."""

    def __init__(self, period: Period, detail: Detail, claimed: Claimed, places: Places, read_pods: ReadPods) -> None:
        self._period, self._detail, self._claimed = period, detail, claimed
        self._places, self._read_pods = places, read_pods

    def _open(self, hours: Sequence[CardHour]) -> list[CardHour]:
        """Leaves each hour the parts that no better source has, and returns those that have any."""
        for each in hours:
            uuid = each.card.name if Device(each.card.name).has_uuid else ""
            span = max(each.hour, self._period.start), min(each.hour + HOUR, self._period.end)
            each.open = outside(span, self._claimed.times(uuid, each.node.text))
        return [each for each in hours if each.open]

    def _place(self, tracks: Tracks, hours: Sequence[CardHour]) -> PodDirectory:
        moments = {track: each.hour + HOUR / 2 for each in hours for track in each.tracks}
        named = {track.holder[:2] for track in moments if track.holder}
        for track in {each.exporter: each for each in moments}.values():
            named.update(tracks.exporters.own_pods(track.labels))
        pods = self._read_pods(tracks.hours, named)
        self._places.learn(moments.items(), tracks.exporters, pods)
        for each in hours:
            each.node = self._places.of(each.tracks)
        return pods

    def read(self, tracks: Tracks, hours: Sequence[CardHour]) -> ExporterDay | None:
        """None where the better sources have all of it."""
        if not self._open(hours):
            return None
        pods = self._place(tracks, hours)
        if not (wanted := self._open(hours)):  # a card with no UUID goes by its node, which is known only now
            return None
        meters = read_meters(tracks, wanted, Census(tracks, wanted).margin)
        lacks_energy = any(
            each.card not in meters or meters[each.card].joules(*span) is None
            for each in wanted
            for span in united(spell[:2] for spell in chain(*each.spells.values()))
        )
        return ExporterDay(tracks.hours, hours, pods, meters, DeviceGauges(tracks, self._detail, lacks_energy))
