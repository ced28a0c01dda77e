"""The present from dcgm-exporter's series in a store, alone or for the cards that our own sources lack."""

import time
from collections.abc import Callable, Collection, Sequence

from gpuledger.metrics import Metric
from gpuledger.sources.choice import SourceKind
from gpuledger.sources.combined_source import CombinedSource, OurCoverage, combined
from gpuledger.sources.dcgm.as_ours import as_ours
from gpuledger.sources.dcgm.known_pods import PodDirectory
from gpuledger.sources.dcgm.latest import ExporterCard
from gpuledger.sources.dcgm.latest_reader import listed_cards, read_exporters
from gpuledger.sources.dcgm.placing import placed
from gpuledger.sources.dcgm.profiling import PROFILING_FIELDS, add_profiling
from gpuledger.sources.figures import CardUse, Source, Use, source_of
from gpuledger.sources.prometheus import Prometheus
from gpuledger.wording import some

# Given the namespaces and names of the pods that it will be asked about.
DirectoryOf = Callable[[Collection[tuple[str, str]]], PodDirectory]


def _beyond(store: Prometheus, own: Source) -> set[str]:
    """The exporters that list a card which no node reader has. With none there is nothing more to ask."""
    if not (listed := listed_cards(store)):
        return set()
    cards = own.query([Metric.CARD_INFO], {})[Metric.CARD_INFO]
    read = {labels.get("gpu_uuid") for labels, _ in cards if source_of(labels) is SourceKind.READER}
    return {instance for instance, uuids in listed.items() if not uuids <= read}


def _may_be_ours(cards: Sequence[ExporterCard], ours: OurCoverage) -> set[str]:
    """Nodes of unconfirmed names and no UUIDs, while one of our nodes has no exporter that is known to be on it."""
    unmatched = {each.get("node") for each in ours.cards} - {card.node for card in cards}
    return {card.node for card in cards if unmatched and not card.has_uuid and not card.is_node_known}


def with_exporter(
    own: Source | None, store: Prometheus, cluster_label: str, directory_of: DirectoryOf, has_node_readers: bool
) -> CombinedSource | None:
    """None where the exporter adds nothing."""
    instances = _beyond(store, own) if own and has_node_readers else None
    if instances is not None and not instances:
        return None
    cards, exporters = read_exporters(store, cluster_label, instances)
    if not cards:
        return None
    pods = {(holder.namespace, holder.pod) for card in cards for holder in card.holders}
    directory = directory_of(pods | {pod for card in cards for pod in exporters.own_pods(card.labels)})
    ours = OurCoverage.of(own) if own else OurCoverage()
    cards = placed(cards, exporters, directory, ours.nodes)
    doubtful = _may_be_ours(cards, ours)
    exported = as_ours([card for card in cards if card.node not in doubtful], directory, store.moment or time.time())
    if own is None:
        return CombinedSource(None, exported, store.name)
    source = combined(own, ours, exported, own.name if own.name == store.name else f"{own.name} and {store.name}")
    if doubtful:
        source.notes.append(
            f"dcgm-exporter's cards at {some(list(doubtful))} are left out: with no UUID and no node, they may be ours."
        )
    return source


def read_profiling(store: Prometheus, cluster_label: str, uses: Sequence[Use], cards: Sequence[CardUse]) -> None:
    """Into the uses."""
    wanted = {"", *(use["gpu_uuid"] for use in uses)}
    if instances := {name for name, uuids in listed_cards(store, PROFILING_FIELDS).items() if uuids & wanted}:
        add_profiling(uses, cards, *read_exporters(store, cluster_label, instances, PROFILING_FIELDS))
