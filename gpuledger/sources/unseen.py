"""The pods that a sidecar or dcgm-exporter does not see, where there is no cluster to list them. Pure."""

from collections.abc import Iterator, Mapping, Sequence

from gpuledger.sources.choice import SourceKind
from gpuledger.sources.dcgm.as_ours import unseen_labels
from gpuledger.sources.dcgm.known_pods import PodDirectory
from gpuledger.sources.figures import CardUse, Labels, ReaderState, Use
from gpuledger.workloads.sharing import Sharing


def without_sidecars(
    directory: PodDirectory, readers: Mapping[str, ReaderState], uses: Sequence[Use], match: Labels, moment: float
) -> Iterator[Use]:
    """They have no figures. `uses` are those that `match` selects."""
    seen = {(use["namespace"], use["pod"]) for use in uses}
    for node in sorted(node for node, reader in readers.items() if reader.is_sidecar):
        for pod in directory.running("", node, moment, moment):
            for container in pod.requests if (pod.namespace, pod.name) not in seen else ():
                labels = unseen_labels(pod, container)
                if match.items() <= labels.items():
                    yield Use(labels, [labels], source=SourceKind.SIDECAR)


def may_hide_pods(
    directory: PodDirectory | None,
    readers: Mapping[str, ReaderState],
    cards: Sequence[CardUse],
    uses: Sequence[Use],
    moment: float,
) -> bool:
    """Whether a pod may hold a card, and be neither among `uses` nor in the directory."""
    if any(each.is_sidecar for each in readers.values()):
        return True  # and a node with no sidecar at all is not even known of
    doubtful = {card.node for card in cards if card.source is SourceKind.DCGM and card.unobserved_holding}
    doubtful |= {
        use["node"] for use in uses if use.source is SourceKind.SIDECAR and use["sharing"] != Sharing.EXCLUSIVE
    }
    return any(not (directory and directory.running("", node, moment, moment)) for node in doubtful)
