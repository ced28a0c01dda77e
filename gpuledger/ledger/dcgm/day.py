"""One day of dcgm-exporter's series, as entries. Pure: the store is passed in."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import chain

from gpuledger.ledger.dcgm.absences import Absences, Edge
from gpuledger.ledger.dcgm.census import CardHour, Census
from gpuledger.ledger.dcgm.gauges import DeviceGauges
from gpuledger.ledger.dcgm.meters import CardMeter, read_meters
from gpuledger.ledger.dcgm.places import Places
from gpuledger.ledger.dcgm.posting import CardBook, blank_entry, held_by
from gpuledger.ledger.dcgm.tenancies import Tenancies, Tenure, running_in
from gpuledger.ledger.dcgm.tracks import Tracks
from gpuledger.ledger.entries import HOUR, Entry
from gpuledger.ledger.request import Detail
from gpuledger.ledger.spans import TOUCHING, Claimed, outside, united
from gpuledger.sources.dcgm.known_pods import PodDirectory
from gpuledger.sources.dcgm.labels import Device, index_of
from gpuledger.sources.dcgm.sharing import Tenancy
from gpuledger.sources.period import LATE_DATA, Period

ReadPods = Callable[[Period, Collection[tuple[str, str]]], PodDirectory]


class DayReader:
    """It is given the days in order, and keeps what one day tells of the next."""

    def __init__(self, period: Period, detail: Detail, claimed: Claimed, places: Places, read_pods: ReadPods) -> None:
        self._period, self._detail, self._claimed, self._places = period, detail, claimed, places
        self._read_pods, self._tenancies = read_pods, Tenancies()
        self.absences = Absences(period)

    def _open(self, hours: Sequence[CardHour]) -> list[CardHour]:
        """Leaves each hour the parts that no better source has, and returns those that have any."""
        for each in hours:
            uuid = each.card.name if Device(each.card.name).has_uuid else ""
            span = max(each.hour, self._period.start), min(each.hour + HOUR, self._period.end)
            each.open = outside(span, self._claimed.times(uuid, each.node.text))
        return [each for each in hours if each.open]

    def is_wanted(self, hours: Sequence[CardHour]) -> bool:
        return bool(self._open(hours))

    def _place(self, tracks: Tracks, hours: Sequence[CardHour]) -> PodDirectory:
        moments = {track: each.hour + HOUR / 2 for each in hours for track in each.tracks}
        named = {track.holder[:2] for track in moments if track.holder}
        named.update(
            *(tracks.exporters.own_pods(each.labels) for each in {one.exporter: one for one in moments}.values())
        )
        pods = self._read_pods(tracks.hours, named)
        self._places.learn(moments.items(), tracks.exporters, pods)
        for each in hours:
            each.node = self._places.of(each.tracks)
        return pods

    def entries(self, tracks: Tracks, hours: Sequence[CardHour]) -> Iterator[Entry]:
        pods = self._place(tracks, hours)
        if not (wanted := self._open(hours)):
            return
        margin = Census(tracks, wanted).margin
        meters = read_meters(tracks, wanted, margin)
        lacks_energy = any(
            each.card not in meters or meters[each.card].joules(*span) is None
            for each in wanted
            for span in united(spell[:2] for spell in chain(*each.spells.values()))
        )
        gauges = DeviceGauges(tracks, self._detail, lacks_energy)
        self._tenancies.learn(hours)
        nodes = defaultdict(list)
        for each in hours:
            nodes[each.hour, each.card.cluster, each.node.text].append(each)
        judged = (self._tenancies.of_a_node(own, pods, gauges.video) for own in nodes.values())
        for each, tenures in chain.from_iterable(judged):
            meter = meters.get(each.card)
            book = CardBook(each, tenures, gauges, meter, pods)
            yield from book.entries()
            for span in book.there:
                self.absences.add(each.card, *(_edge(each, tenures, moment, meter, pods) for moment in span))
        self._look_for_lost_nodes(tracks.hours, pods)

    def _look_for_lost_nodes(self, day: Period, pods: PodDirectory) -> None:
        for (cluster, node), seen in self.absences.last_seen().items():
            if pods.advertised(cluster, node, seen):
                self.absences.known_nodes.add((cluster, node))
            # The pods of a node that is taken away are Running for some minutes more.
            for hour in range(max(int(seen + LATE_DATA) // HOUR * HOUR, day.start), day.end, HOUR):
                end = min(hour + HOUR, day.end)
                if end > seen + LATE_DATA and running_in(pods, cluster, node, (max(hour, seen + LATE_DATA), end)):
                    self.absences.running[cluster, node].append((seen if seen > hour - LATE_DATA else hour, end))


def _edge(
    each: CardHour, tenures: Sequence[Tenure], moment: float, meter: CardMeter | None, pods: PodDirectory
) -> Edge:
    then = [one for one in tenures if one.spell.start - TOUCHING <= moment <= one.spell.end + TOUCHING]
    blank, holder = blank_entry(each.card, each.node, each.model), None
    if len(then) == 1 and then[0].tenancy is Tenancy.WHOLE and not then[0].device.instance:
        holder = held_by(blank, next(iter(then[0].spell.holders)), moment, pods)
    is_held = any(one.tenancy is not Tenancy.FREE for one in then)
    reading = meter.nearest(moment) if meter else None
    return Edge(moment, each.node, index_of(each.tracks[0].labels), blank, holder, is_held, reading)
