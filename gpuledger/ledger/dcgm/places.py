"""Which node each card is on. Pure."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from gpuledger.ledger.dcgm.tracks import ListedCard, Track
from gpuledger.sources.dcgm.known_pods import PodDirectory
from gpuledger.sources.dcgm.labels import ExporterId, Exporters, address_of, host_of, stand_in_node


class NodeName(NamedTuple):
    text: str
    is_real: bool  # or it only stands in for a name that could not be found
    stated: str = ""  # by the exporter

    def may_be(self, other: "NodeName") -> bool:
        return not (self.is_real and other.is_real) or not {self.text, self.stated}.isdisjoint(
            {other.text, other.stated} - {""}
        )


def _node_of(track: Track, exporters: Exporters, pods: PodDirectory, moment: float) -> str:
    cluster, stated = track.card.cluster, exporters.stated_node(track.labels)
    if stated and pods.advertised(cluster, stated, moment):
        return stated
    # A host's own name need not be its node's.
    near = [*exporters.own_pods(track.labels), *([track.holder[:2]] if track.holder else ())]
    return pods.node_of(cluster, near, address_of(track.labels), moment)


class Places:
    """A card keeps the name that its node had, for as long as nothing tells a better one."""

    def __init__(self, by_uuid: Mapping[str, str]) -> None:
        """`by_uuid` has the nodes on which our own readers and sidecars saw cards."""
        self._by_uuid = by_uuid
        self._last: dict[ListedCard, NodeName] = {}
        self._nodes: dict[Track, NodeName] = {}

    def learn(self, tracks: Iterable[tuple[Track, float]], exporters: Exporters, pods: PodDirectory) -> None:
        """Each track with a moment of it. One holder whose node is known places all of its exporter's cards."""
        known: dict[tuple[ExporterId, str], str] = {}
        hosts = {}
        for track, moment in tracks:
            hosts[track] = host = track.exporter, host_of(track.labels)
            known[host] = known.get(host) or _node_of(track, exporters, pods, moment)
        stated = ((track, known[host], exporters.stated_node(track.labels)) for track, host in hosts.items())
        self._nodes = {track: NodeName(node or own, True, own) for track, node, own in stated if node or own}

    def of(self, tracks: Sequence[Track]) -> NodeName:
        """`tracks` are one card's, in one hour."""
        card = tracks[0].card
        if node := next(filter(None, map(self._nodes.get, tracks)), None):
            self._last[card] = node
        elif card.name in self._by_uuid:
            self._last[card] = NodeName(self._by_uuid[card.name], True)
        return self._last.get(card) or self._last.setdefault(card, NodeName(stand_in_node(tracks[0].labels), False))
