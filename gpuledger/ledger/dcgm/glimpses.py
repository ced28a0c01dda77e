"""Which cards the exporter listed before a period and after it, to the hour. Pure: the store is passed in."""

from collections.abc import Iterator
from typing import NamedTuple

from gpuledger.ledger.dcgm.absences import Edge
from gpuledger.ledger.dcgm.places import NodeName
from gpuledger.ledger.dcgm.posting import blank_entry
from gpuledger.ledger.dcgm.tracks import ListedCard, Tracks
from gpuledger.sources.dcgm.fields import BUSY_FIELDS, SIGNS_OF_A_DEVICE
from gpuledger.sources.dcgm.labels import index_of, model_of, stand_in_node

_PLAIN = "{selector}"


class Glimpse(NamedTuple):
    card: ListedCard
    first: Edge
    last: Edge


def glimpses(tracks: Tracks) -> Iterator[Glimpse]:
    """The first and the last of each card, with no holders."""
    edges: dict[ListedCard, list[Edge]] = {}
    found = tracks.open(BUSY_FIELDS, _PLAIN) or tracks.open(SIGNS_OF_A_DEVICE, _PLAIN)
    for track, times, _ in found:
        card, labels, stated = track.card, track.labels, tracks.exporters.stated_node(track.labels)
        node = NodeName(stated or stand_in_node(labels), bool(stated))
        blank = blank_entry(card, node, model_of(labels))
        edges.setdefault(card, []).extend(Edge(float(times[at]), node, index_of(labels), blank) for at in (0, -1))
    for card, own in edges.items():
        yield Glimpse(card, min(own, key=lambda each: each.time), max(own, key=lambda each: each.time))
