"""Whether each spell was a holder's, shared, free or of nobody known. Pure."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from gpuledger.ledger.dcgm.census import CardHour
from gpuledger.ledger.dcgm.gauges import DeviceGauges
from gpuledger.ledger.dcgm.spells import Spell
from gpuledger.ledger.spans import Span
from gpuledger.sources.dcgm.known_pods import KnownPod, PodDirectory
from gpuledger.sources.dcgm.labels import Device, index_of
from gpuledger.sources.dcgm.sharing import AT_WORK, NodeEvidence, Tenancy, take_turns
from gpuledger.units import HOUR

_Container = tuple[str, ...]
_SCRAPES_APART = 150.0
_MOST_TURNS = 16  # that are looked at together


class Tenure(NamedTuple):
    device: Device
    spell: Spell
    tenancy: Tenancy


def _containers(spell: Spell) -> set[_Container]:
    """Those of a DRA claim are all named, so one that is alone has the device."""
    return {holder[:3] for holder in spell.holders if not holder.claim}


def _sharers(spells: Sequence[Spell]) -> Iterator[_Container]:
    """Of one device, in the order of time."""
    named = [(spell.start, containers) for spell in spells if (containers := _containers(spell))]
    yield from (each for _, containers in named if len(containers) > 1 for each in containers)
    changes = [after for before, after in pairwise([(0.0, set()), *named]) if after[1] != before[1]]
    for number, (start, _) in enumerate(changes):
        # The turn before began earlier, and went on until this one.
        turns = [min(each) for time, each in changes[max(number - 1, 0) : number + _MOST_TURNS] if time < start + HOUR]
        if take_turns(turns):
            yield from (each for each in turns if turns.count(each) > 1)


def running_in(pods: PodDirectory, cluster: str, node: str, span: Span) -> list[KnownPod]:
    """kube-state-metrics is scraped at other times than the exporter, so the very edges are left out."""
    edge = min((span[1] - span[0]) / 4, _SCRAPES_APART)
    return pods.running(cluster, node, span[0] + edge, span[1] - edge)


class Tenancies:
    """It is given the days in order. A container that once shared a device never has that device alone."""

    def __init__(self) -> None:
        self._sharers: dict[Device, set[_Container]] = defaultdict(set)
        self._indexes: dict[tuple[str, str], dict[Device, str]] = {}  # each node's cards, as of the day
        self._with_names: set[str] = set()  # clusters
        self._at_work: set[str] = set()

    def learn(self, hours: Sequence[CardHour]) -> None:
        of_device: dict[Device, list[Spell]] = defaultdict(list)
        self._indexes = defaultdict(dict)
        for each in hours:
            self._indexes[each.card.cluster, each.node.text][Device(each.card.name)] = index_of(each.tracks[0].labels)
            if any(track.holder for track in each.tracks):
                self._with_names.add(each.card.cluster)
            for device, spells in each.spells.items():
                of_device[device] += spells
                # With no UUID, the scrape has dropped the holders' labels too.
                if not device.has_uuid or any((spell.busy or 0) >= AT_WORK for spell in spells):
                    self._at_work.add(each.card.cluster)
        for device, spells in of_device.items():
            self._sharers[device].update(_sharers(spells))

    def of_a_node(
        self, hours: Sequence[CardHour], pods: PodDirectory, gauges: DeviceGauges
    ) -> Iterator[tuple[CardHour, list[Tenure]]]:
        """Given all of its cards in one hour."""
        cluster, node, hour = hours[0].card.cluster, hours[0].node.text, hours[0].hour
        indexes = self._node_devices(hours)
        advertised = pods.advertised(cluster, node, hour + HOUR / 2)
        spells = [spell for each in hours for own in each.spells.values() for spell in own]
        unread = {track.holder for each in hours if not each.is_all_open for track in each.tracks if track.holder}
        is_nameless = cluster in self._at_work and cluster not in self._with_names

        def tenancy(device: Device, spell: Spell) -> Tenancy:
            if (span := spell[:2]) not in evidence:
                beside = (each.holders for each in spells if each.start < spell.end and spell.start < each.end)
                named = {holder[:2] for holder in unread.union(*beside)}
                running = running_in(pods, cluster, node, span)
                evidence[span] = NodeEvidence(indexes, named, running, advertised, is_nameless)
            if not _containers(spell).isdisjoint(self._sharers[device]):
                return Tenancy.SHARED
            if spell.holders:
                return evidence[span].tenancy(device, spell.holders, spell.busy)
            # A pod that has just ended is still shown as running.
            known = evidence[span] if spell.seconds > 2 * _SCRAPES_APART else replace(evidence[span], running=())
            work = max(spell.busy or 0.0, gauges.video.of(device, None, hour) or 0.0)
            return known.tenancy(device, (), work, gauges.least_memory.of(device, None, hour))

        evidence: dict[Span, NodeEvidence] = {}
        for each in (each for each in hours if each.open):
            pairs = ((device, spell) for device, own in each.spells.items() for spell in own)
            yield each, [Tenure(device, spell, tenancy(device, spell)) for device, spell in pairs]

    def _node_devices(self, hours: Sequence[CardHour]) -> dict[Device, str]:
        """Also the day's cards that are not listed in this hour, unless others have taken their place."""
        listed = {track.device: index_of(track.labels) for each in hours for track in each.tracks}
        taken, of_the_day = set(listed.values()), self._indexes[hours[0].card.cluster, hours[0].node.text]
        return {device: index for device, index in of_the_day.items() if index not in taken} | listed
