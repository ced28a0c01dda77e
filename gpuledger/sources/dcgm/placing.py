"""The node of each card that dcgm-exporter lists. Pure."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from gpuledger.sources.dcgm.known_pods import PodDirectory
from gpuledger.sources.dcgm.labels import Exporters, address_of, index_of, stand_in_node
from gpuledger.sources.dcgm.latest import ExporterCard

OurNodes = Mapping[str | tuple[str, str], str]  # by a card's UUID, and by a pod's namespace and name


def _node_of(
    cards: Sequence[ExporterCard], exporters: Exporters, directory: PodDirectory, ours: OurNodes, nodes: Collection[str]
) -> tuple[str, bool]:
    """Of one exporter's cards; and whether anything but the exporter knows that name."""
    labels, cluster, moment = cards[0].labels, cards[0].exporter.cluster, cards[0].scraped_at
    if node := next((ours[card.uuid] for card in cards if card.uuid in ours), ""):
        return node, True
    stated, address = exporters.stated_node(labels), address_of(labels)
    for name in filter(None, (stated, address)):
        if name in nodes or directory.advertised(cluster, name, moment):
            return name, True
    holders = [(each.namespace, each.pod) for card in cards for each in card.holders]
    node = (
        directory.node_of(cluster, list(exporters.own_pods(labels)), address, moment)
        or directory.node_of(cluster, holders, "", moment)
        or next((ours[each] for each in holders if each in ours), "")
    )
    return node or stated or stand_in_node(labels), bool(node)


def placed(
    cards: Sequence[ExporterCard], exporters: Exporters, directory: PodDirectory, ours: OurNodes
) -> list[ExporterCard]:
    """With their nodes, and once each: one scrape job may have dropped the UUID that another kept."""
    by_target, nodes = defaultdict(list), set(ours.values())
    for card in cards:
        by_target[card.target].append(card)
    for own in by_target.values():
        node, is_known = _node_of(own, exporters, directory, ours, nodes)
        for card in own:
            card.node, card.is_node_known = node, is_known
    kept: list[ExporterCard] = []
    taken: set[tuple[str, str, str]] = set()
    for card in sorted(cards, key=lambda each: (not each.has_uuid, -each.scraped_at)):
        names = filter(None, (card.node, address_of(card.labels)))
        places = {(card.exporter.cluster, name, index_of(card.labels)) for name in names}
        if card.has_uuid or taken.isdisjoint(places):
            kept.append(card)
            taken |= places
    return kept
