"""Where and for whom a clean result in the present would only mean that nothing could be seen."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property

from gpuledger.audit.blind_time import BRIEF, blinds
from gpuledger.audit.declaration import Rule
from gpuledger.audit.exemptions import is_exempt
from gpuledger.audit.findings import Subject
from gpuledger.audit.parties import holders
from gpuledger.audit.support import Reach
from gpuledger.audit.unread_requests import unread_pods
from gpuledger.sources.choice import SourceKind
from gpuledger.sources.figures import ReaderState, Use
from gpuledger.sources.sightings import STALLED, STALLED_AFTER
from gpuledger.sources.snapshot import Snapshot
from gpuledger.wording import first_of, some
from gpuledger.workloads.sharing import Sharing

_MOST_NAMES = 10  # in a sentence
ONLY = {SourceKind.SIDECAR: "sidecars only", SourceKind.DCGM: "dcgm-exporter only"}
NO_SIDECAR = "no sidecar reports on it"
OTHER_PODS = "there may be pods without a sidecar"
_NOT_NAMED = "dcgm-exporter does not name it"
_SHARER = "dcgm-exporter cannot split a shared card's use"
_USE_UNKNOWN = {
    SourceKind.SIDECAR: "its sidecar does not know its use",
    SourceKind.DCGM: "Prometheus has no busy figure of dcgm-exporter for it",
}


def first_few(names: list[str]) -> str:
    return first_of(names, _MOST_NAMES)


def why_unknown(use: Use) -> str:
    """Of a holder that is not a node reader's, and that has no figure of use."""
    return (
        _SHARER if use.source is SourceKind.DCGM and use["sharing"] != Sharing.EXCLUSIVE else _USE_UNKNOWN[use.source]
    )


def not_for(rule: str, unknown: Iterable[tuple[Subject, str]], present: Snapshot, namespace: str) -> Iterator[str]:
    """Given pods, each with why it cannot be judged."""
    pods = defaultdict(set)
    for subject, why in unknown:
        if namespace in ("", subject.namespace) and not is_exempt(rule, subject, present):
            pods[why].add(f"{subject.namespace}/{subject.pod}")
    return (f"not for {some(list(names), _MOST_NAMES)}: {why}" for why, names in pods.items())


def _source(reader: ReaderState) -> SourceKind:
    return SourceKind.SIDECAR if reader.is_sidecar else reader.source


class BlindSpots:
    def __init__(self, snapshot: Snapshot, namespace: str) -> None:
        self._snapshot, self._namespace = snapshot, namespace
        expected = {node.name for node in snapshot.nodes or () if node.has_gpus}
        expected |= {pod.node for pod in snapshot.pods or () if pod.is_allocated and pod.devices}
        self._sources = {node: _source(reader) for node, reader in sorted(snapshot.readers.items())}
        self._unread = unread_pods(snapshot)
        self._dark = sorted(expected - self._sources.keys())
        # Where sidecars are all there is, a node is meant to have none until a pod brings one.
        if set(self._sources.values()) == {SourceKind.SIDECAR}:
            self._sources, self._dark = dict.fromkeys(sorted({*self._sources, *self._dark}), SourceKind.SIDECAR), []

    def _nodes_of(self, source: SourceKind) -> list[str]:
        return [node for node, each in self._sources.items() if each is source]

    @cached_property
    def _troubled(self) -> str:
        lack = "no reader" if SourceKind.DCGM not in self._sources.values() else "no reader and no dcgm-exporter"
        spots = [f"{node} ({lack})" for node in self._dark]
        for node, reader in sorted(self._snapshot.readers.items()):
            if problems := list(filter(blinds, reader.problems)):
                spots.append(f"{node} ({', '.join(problems)})")
            elif reader.reading_age > STALLED_AFTER and reader.source is not SourceKind.DCGM:
                spots.append(f"{node} ({STALLED})")
        return first_few(spots)

    @cached_property
    def _unknown_pods(self) -> Mapping[SourceKind, list[tuple[Subject, str]]]:
        snapshot = self._snapshot
        unknown: dict[SourceKind, list[tuple[Subject, str]]] = defaultdict(list)
        for use in holders(snapshot):
            if use.source is not SourceKind.READER and use.idle_for is None:
                unknown[use.source].append((Subject.of(use), why_unknown(use)))
        seen = {(use["namespace"], use["pod"]) for use in snapshot.uses or ()}
        for pod in snapshot.pods or ():
            if (source := self._sources.get(pod.node, SourceKind.READER)) is SourceKind.READER:
                continue
            will_show = source is SourceKind.DCGM or bool(pod.sidecar_port)
            is_new = pod.phase == "Pending" or (will_show and snapshot.moment - (pod.started or 0) < BRIEF)
            is_holder = pod.is_allocated and pod.devices != 0 and not pod.identity.is_placeholder and not is_new
            if is_holder and (pod.meta.namespace, pod.meta.name) not in seen:
                unknown[source].append((Subject.of_pod(pod), _NOT_NAMED if source is SourceKind.DCGM else NO_SIDECAR))
        return unknown

    def _unknown_cards(self) -> list[str]:
        """The nodes that have one."""
        named = {use.card for use in self._snapshot.uses or () if use["sharing"] != Sharing.EXCLUSIVE}
        cards = (card for card in self._snapshot.cards if card.source is SourceKind.DCGM and card.unobserved_holding)
        return sorted({card.node for card in cards if (card.node, card.uuid) not in named})

    def _of_source(self, name: str, rule: Rule, source: SourceKind) -> Iterator[str]:
        support, nodes, has_pods = rule.support(source), self._nodes_of(source), self._snapshot.pods is not None
        if support.reach is Reach.FULLY:
            yield from not_for(name, self._unknown_pods.get(source, ()), self._snapshot, self._namespace)
            if source is SourceKind.SIDECAR and nodes and not has_pods:
                yield f"not for all of {first_few(nodes)} ({ONLY[source]}): {OTHER_PODS}"
            # With the cluster, the holder of such a card is named above, or there is none.
            if source is SourceKind.DCGM and not has_pods and (unnamed := self._unknown_cards()):
                yield f"not for some cards of {first_few(unnamed)}: dcgm-exporter names no holder, and there may be one"
        elif nodes and not (support.reach is Reach.FROM_THE_CLUSTER and has_pods):
            yield f"not on {first_few(nodes)} ({ONLY[source]}): {support.reason}"

    def gaps(self, name: str, rule: Rule) -> Iterator[str]:
        """Why the rule may have missed something."""
        yield from [f"not on {self._troubled}"] * bool(self._troubled)
        yield from not_for(name, self._unread, self._snapshot, self._namespace)
        for source in ONLY:
            yield from self._of_source(name, rule, source)
