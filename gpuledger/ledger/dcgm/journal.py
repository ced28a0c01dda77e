"""Days of dcgm-exporter's series as entries, and what each tells of the time in which cards were not listed. Pure."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from gpuledger.ledger.dcgm.absences import Absences, Edge
from gpuledger.ledger.dcgm.census import CardHour
from gpuledger.ledger.dcgm.day import ExporterDay
from gpuledger.ledger.dcgm.posting import CardBook, blank_entry, held_by
from gpuledger.ledger.dcgm.tenancies import Tenancies, Tenure, running_in
from gpuledger.ledger.dcgm.tracks import ListedCard
from gpuledger.ledger.entries import Entry
from gpuledger.ledger.spans import TOUCHING
from gpuledger.sources.dcgm.labels import index_of
from gpuledger.sources.dcgm.sharing import Tenancy
from gpuledger.sources.period import LATE_DATA, Period
from gpuledger.units import HOUR


class _Moment(NamedTuple):
    time: float
    of: CardHour
    tenures: Sequence[Tenure]

    def edge(self, day: ExporterDay) -> Edge:
        time, each, meter = self.time, self.of, day.meters.get(self.of.card)
        then = [one for one in self.tenures if one.spell.start - TOUCHING <= time <= one.spell.end + TOUCHING]
        blank, holder = blank_entry(each.card, each.node, each.model), None
        if len(then) == 1 and then[0].tenancy is Tenancy.WHOLE and not then[0].device.instance:
            holder = held_by(blank, next(iter(then[0].spell.holders)), time, day.pods)
        is_held = any(one.tenancy is not Tenancy.FREE for one in then)
        reading = meter.nearest(time) if meter else None
        return Edge(time, each.node, index_of(each.tracks[0].labels), blank, holder, is_held, reading)


class Journal:
    """It is given the days in order."""

    def __init__(self, period: Period) -> None:
        self._tenancies, self.absences = Tenancies(), Absences(period)

    def entries(self, day: ExporterDay) -> Iterator[Entry]:
        self._tenancies.learn(day.hours)
        nodes = defaultdict(list)
        for each in day.hours:
            nodes[each.hour, each.card.cluster, each.node.text].append(each)
        judged = (self._tenancies.of_a_node(own, day.pods, day.gauges) for own in nodes.values())
        listed: dict[ListedCard, list[list[_Moment]]] = defaultdict(list)
        for each, tenures in chain.from_iterable(judged):
            book, own = CardBook(each, tenures, day.gauges, day.meters.get(each.card), day.pods), listed[each.card]
            yield from book.entries()
            for start, end in book.there:
                if not own or start > own[-1][-1].time + TOUCHING:
                    own.append([_Moment(start, each, tenures)])
                own[-1][1:] = [_Moment(end, each, tenures)]
        for card, stretches in listed.items():
            for first, last in stretches:
                self.absences.add(card, first.edge(day), last.edge(day))
        self._look_for_lost_nodes(day)

    def _look_for_lost_nodes(self, day: ExporterDay) -> None:
        for (cluster, node), seen in self.absences.last_seen().items():
            if day.pods.advertised(cluster, node, seen):
                self.absences.known_nodes.add((cluster, node))
            late = seen + LATE_DATA  # the pods of a node that is taken away are Running for some minutes more
            for hour in range(max(int(late) // HOUR * HOUR, day.period.start), day.period.end, HOUR):
                end = min(hour + HOUR, day.period.end)
                if end > late and running_in(day.pods, cluster, node, (max(hour, late), end)):
                    self.absences.running[cluster, node].append((seen if late > hour else hour, end))
