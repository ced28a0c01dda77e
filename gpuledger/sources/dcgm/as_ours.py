"""dcgm-exporter's cards as samples of our own metrics. A figure that is not known has no sample. Pure."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from gpuledger.metrics import Metric
from gpuledger.schema import Allocator, BusyBasis, ContainerLabels, HoldingLabels
from gpuledger.sources.choice import SourceKind
from gpuledger.sources.dcgm.fields import VIDEO_FIELDS, Field
from gpuledger.sources.dcgm.known_pods import KnownPod, PodDirectory
from gpuledger.sources.dcgm.labels import Device, Holder, index_of, model_of
from gpuledger.sources.dcgm.latest import DeviceReading, ExporterCard
from gpuledger.sources.dcgm.listed_pods import ListedPods
from gpuledger.sources.dcgm.sharing import AT_WORK, NodeEvidence, Tenancy
from gpuledger.sources.figures import SOURCE_LABEL, Labels, Sample
from gpuledger.workloads.identity import Identity
from gpuledger.workloads.sharing import Sharing, mig_fraction, mig_share

_Figures = Mapping[Metric, float | None]
_FROM_THE_EXPORTER = {SOURCE_LABEL: SourceKind.DCGM.value}


class _Part(NamedTuple):
    """A card or a MIG instance. `share` and `busy` are in whole cards."""

    device: Device
    reading: DeviceReading
    tenancy: Tenancy
    share: float | None
    busy: float | None


def _whole_sum(values: Iterable[float | None]) -> float | None:
    """None unless every part is known."""
    given = list(values)
    return sum(each or 0.0 for each in given) if given and None not in given else None


def _size(reading: DeviceReading) -> float | None:
    """Where the reserved part is not exported, this falls short by under 1%."""
    value = reading.values.get
    parts = value(Field.MEMORY_USED), value(Field.MEMORY_FREE), value(Field.MEMORY_RESERVED, 0.0)
    return value(Field.MEMORY_TOTAL) or _whole_sum(parts)


def _busy_basis(busy: float | None) -> str:
    return BusyBasis.UNSUPPORTED if busy is None else BusyBasis.ESTIMATED


def _samples(labels: Labels, figures: _Figures) -> Iterator[tuple[Metric, Sample]]:
    marked = {name: value for name, value in labels.items() if value} | _FROM_THE_EXPORTER
    return ((metric, Sample(marked, value)) for metric, value in figures.items() if value is not None)


def _parts(card: ExporterCard, evidence: NodeEvidence) -> list[_Part]:
    model, size = model_of(card.labels), _size(card.readings.get(Device(card.uuid), DeviceReading()))
    parts = []
    for device, reading in card.parts.items():
        busy = reading.busy(device)
        video = (reading.values.get(each, 0.0) for each in VIDEO_FIELDS)
        tenancy = evidence.tenancy(
            device, reading.holders, max(busy or 0.0, *video), reading.values.get(Field.MEMORY_USED)
        )
        tenancy = Tenancy.SHARED if tenancy is Tenancy.WHOLE and reading.is_taken_in_turns else tenancy
        fraction = mig_fraction(device.profile, model) if device.instance else 1.0
        share = mig_share(device.profile, model, size) if device.instance else 1.0
        parts.append(_Part(device, reading, tenancy, share, None if busy is None else fraction and busy * fraction))
    # One instance can take more than its part of the memory, and the next more than its part of the compute slices.
    taken = max(sum(part.share or 0 for part in parts if part.tenancy is not Tenancy.FREE), 1)
    return [part._replace(share=part.share and part.share / taken) for part in parts]


def _card_samples(card: ExporterCard, parts: Sequence[_Part]) -> Iterator[tuple[Metric, Sample]]:
    own = card.readings.get(Device(card.uuid), DeviceReading())
    busy = _whole_sum(part.busy for part in parts)
    memory = _whole_sum(part.reading.values.get(Field.MEMORY_USED) for part in parts)
    powers = (each.values.get(Field.POWER) for each in (own, *card.readings.values()))  # each instance repeats it
    doubtful = (part.share or 1.0 for part in parts if part.tenancy in (Tenancy.SHARED, Tenancy.UNNAMED))
    unattributed = sum(part.busy or 0.0 for part in parts if part.tenancy is not Tenancy.WHOLE)
    labels = {"node": card.node, "gpu_uuid": card.uuid}
    figures = {
        Metric.CARD_MEAN_UTILIZATION: busy,
        Metric.CARD_UNATTRIBUTED_UTILIZATION: None if busy is None else unattributed,
        Metric.CARD_MEMORY_USED: own.values.get(Field.MEMORY_USED, memory),
        Metric.CARD_MEMORY_TOTAL: _size(own),
        Metric.CARD_POWER: next((each for each in powers if each is not None), None),
        Metric.CARD_ENCODER: own.values.get(Field.ENCODER),
        Metric.CARD_DECODER: own.values.get(Field.DECODER),
        Metric.CARD_UNOBSERVED_HOLDING: min(sum(doubtful), 1.0) if parts else 1.0,
    }
    is_mig = any(device.instance for device in card.readings)
    described = {"model": model_of(card.labels), "index": index_of(card.labels), "mig": str(is_mig).lower()}
    yield from _samples(labels, figures)
    yield from _samples(labels | described | {"busy_basis": _busy_basis(busy)}, {Metric.CARD_INFO: 1})


def _container_labels(pod: KnownPod, container: str) -> ContainerLabels:
    who = pod.identity
    named = who.job, who.kind, who.role, who.scheduler, who.queue, who.user
    return ContainerLabels(pod.node, pod.namespace, pod.name, pod.uid, container, *named)


def unseen_labels(pod: KnownPod, container: str) -> dict[str, str]:
    """Of the info of a container that is known to run, and for which there is no figure and no card."""
    return _container_labels(pod, container)._asdict() | {
        "app_id": pod.identity.app_id,
        "busy_basis": _busy_basis(None),
    }


def _pod_of(holder: Holder, card: ExporterCard, directory: PodDirectory) -> KnownPod:
    known = directory.pod(card.exporter.cluster, holder.namespace, holder.pod, card.scraped_at)
    alone = KnownPod(holder.namespace, holder.pod, holder.pod_uid, "", Identity(holder.pod, "Pod"), {})
    return (known or alone)._replace(node=card.node)


def _own_figures(parts: Sequence[_Part]) -> _Figures:
    def of(field: Field) -> float | None:
        return _whole_sum(part.reading.values.get(field) for part in parts)

    return {
        Metric.HELD: _whole_sum(part.share for part in parts),
        Metric.HELD_DEVICES: len(parts),
        Metric.MEAN_UTILIZATION: _whole_sum(part.busy for part in parts),
        Metric.MEMORY_USED: of(Field.MEMORY_USED),
        Metric.MEMORY_HELD: _whole_sum(_size(part.reading) for part in parts),
        Metric.ENCODER: of(Field.ENCODER),
        Metric.DECODER: of(Field.DECODER),
    }


def _holder_samples(
    card: ExporterCard, parts: Sequence[_Part], directory: PodDirectory
) -> Iterator[tuple[Metric, Sample]]:
    held: dict[tuple[Holder, str, Sharing], list[_Part]] = defaultdict(list)
    for part in parts:
        sharing = Sharing.EXCLUSIVE if part.tenancy is Tenancy.WHOLE else Sharing.SHARED
        # A container can be named several times: for each replica, and with and without its pod's UID.
        for holder in {each[:3]: each for each in sorted(part.reading.holders)}.values():
            held[holder._replace(replica=""), part.device.profile, sharing].append(part)
    for (holder, profile, sharing), own in held.items():
        pod, figures = _pod_of(holder, card, directory), _own_figures(own) if sharing is Sharing.EXCLUSIVE else {}
        holding = HoldingLabels(card.uuid, profile, sharing, Allocator.DRA if holder.claim else Allocator.DEVICE_PLUGIN)
        labels = _container_labels(pod, holder.container)._asdict() | holding._asdict()
        described = {
            "app_id": pod.identity.app_id,
            "team": pod.identity.team,
            "claim": holder.claim,
            "busy_basis": _busy_basis(figures.get(Metric.MEAN_UTILIZATION)),
            "held_basis": "" if figures.get(Metric.HELD) is None else "allocated",
            "queue_basis": "requested" if pod.identity.queue else "",
        }
        yield from _samples(labels, figures)
        yield from _samples(labels | described, {Metric.INFO: 1})


def _unnamed_samples(running: Iterable[KnownPod], parts: Sequence[_Part]) -> Iterator[tuple[Metric, Sample]]:
    """For the containers that ask for more devices than the exporter names them on."""
    named = Counter(name for part in parts for name in {each[:3] for each in part.reading.holders})
    sharers = {each[:3] for part in parts if part.tenancy is Tenancy.SHARED for each in part.reading.holders}
    for pod in running:
        for container, amounts in pod.requests.items():
            name = pod.namespace, pod.name, container
            if name not in sharers and named[name] < sum(amounts.values()):
                yield from _samples(unseen_labels(pod, container), {Metric.INFO: 1})


def _running(cards: Sequence[ExporterCard], directory: PodDirectory, moment: float) -> list[KnownPod]:
    """On the node of these cards."""
    running = directory.running(cards[0].exporter.cluster, cards[0].node, moment, moment)
    if isinstance(directory, ListedPods):
        return running
    ended = {pod for card in cards for each in card.readings.values() for pod in each.former_pods}
    ended -= {holder[:2] for card in cards for holder in card.holders}
    return [pod for pod in running if (pod.namespace, pod.name) not in ended]


def _is_nameless(cards: Iterable[ExporterCard]) -> bool:
    parts = [each for card in cards for each in card.parts.items()]
    is_at_work = any((reading.busy(device) or 0) >= AT_WORK for device, reading in parts)
    return is_at_work and not any(reading.holders for _, reading in parts)


def as_ours(cards: Sequence[ExporterCard], directory: PodDirectory, now: float) -> dict[str, list[Sample]]:
    """By metric. The cards have their nodes. Each node's exporter stands as its reader."""
    by_node, found = defaultdict(list), defaultdict(list)
    for card in cards:
        by_node[card.exporter.cluster, card.node].append(card)
    clusters = {cluster for cluster, _ in by_node}
    nameless = {name for name in clusters if _is_nameless(each for each in cards if each.exporter.cluster == name)}
    for (cluster, node), own in by_node.items():
        moment = max(card.scraped_at for card in own)
        evidence = NodeEvidence(
            {device: index_of(card.labels) for card in own for device in card.readings or [Device(card.uuid)]},
            {(holder.namespace, holder.pod) for card in own for holder in card.holders},
            _running(own, directory, now),
            directory.advertised(cluster, node, moment),
            cluster in nameless,
        )
        health = {Metric.READER_INFO: 1, Metric.READER_LAST_READING_AGE: max(now - moment, 0)}
        samples, every_part = list(_samples({"node": node}, health)), []
        for card in own:
            parts = _parts(card, evidence)
            samples += (*_card_samples(card, parts), *_holder_samples(card, parts, directory))
            every_part += parts
        if not isinstance(directory, ListedPods):  # or the views have those pods from the cluster
            samples += _unnamed_samples(evidence.running, every_part)
        for metric, sample in samples:
            found[metric.value].append(sample)
    return found
