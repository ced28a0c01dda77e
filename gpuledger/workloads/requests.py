"""What a pod asks for: each container's GPUs, and the pod's total by the scheduler's arithmetic."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from gpuledger.workloads.asks import Ask as Ask
from gpuledger.workloads.asks import ContainerRequest as ContainerRequest
from gpuledger.workloads.asks import Demand as Demand
from gpuledger.workloads.asks import PodRequest as PodRequest
from gpuledger.workloads.asks import Stage as Stage
from gpuledger.workloads.asks import demand_of
from gpuledger.workloads.asks import effective as effective
from gpuledger.workloads.card_pickers import KOORDINATOR_MEMORY, PICKER_RESOURCES, Pick, pick_of
from gpuledger.workloads.claim_asks import add_claims, claim_asks
from gpuledger.workloads.claims import pod_claims
from gpuledger.workloads.conventions import Conventions
from gpuledger.workloads.kinds import Lookup
from gpuledger.workloads.nodes import NodePool, NodesOfPod
from gpuledger.workloads.objects import Json, Meta, mapping, mappings, only, text
from gpuledger.workloads.quantity import InvalidObjectError, amount, parse_quantity, whole_number
from gpuledger.workloads.sharing import (
    ALIYUN_MEMORY,
    VOLCANO_NUMBER,
    WHOLE_GPU,
    Sharing,
    counts_devices,
    looks_like_gpu,
)
from gpuledger.workloads.sharing import asked_memory as asked_memory
from gpuledger.workloads.unread import asking_annotations

SIDECAR_NAME = "gpuledger-reader"
KAI_FRACTION = "gpu-fraction"
KAI_MEMORY = "gpu-memory"
KAI_ANNOTATIONS = (KAI_FRACTION, KAI_MEMORY, "gpu-fraction-num-devices", "gpu-fraction-container-name")


class FractionScheme(NamedTuple):
    """A scheduler that hands out parts of a card. Naming any of its resources asks for a part."""

    devices: str
    percentages: tuple[str, ...]
    others: tuple[str, ...]


FRACTION_SCHEMES = (
    FractionScheme(WHOLE_GPU, ("nvidia.com/gpucores", "nvidia.com/gpumem-percentage"), ("nvidia.com/gpumem",)),
    FractionScheme(
        VOLCANO_NUMBER,
        ("volcano.sh/vgpu-cores", "volcano.sh/vgpu-memory-percentage"),
        (VOLCANO_NUMBER, "volcano.sh/vgpu-memory"),
    ),
    FractionScheme("", (), (ALIYUN_MEMORY,)),
)
_FRACTION_RESOURCES = {name for scheme in FRACTION_SCHEMES for name in (*scheme.percentages, *scheme.others)}
_READ_RESOURCES = _FRACTION_RESOURCES | PICKER_RESOURCES


def _unread_ask(name: str) -> Ask:
    return Ask(name, None, None, unread=name)


def staged_containers(spec: Json) -> Iterator[tuple[Json, Stage]]:
    for container in mappings(spec, "initContainers"):
        yield container, Stage.SIDECAR if container.get("restartPolicy") == "Always" else Stage.INIT
    for container in mappings(spec, "containers"):
        yield container, Stage.MAIN


def is_our_sidecar(container: Json, stage: Stage) -> bool:
    return (
        stage is Stage.SIDECAR and container.get("name") == SIDECAR_NAME and container.get("command") == [SIDECAR_NAME]
    )


def _gpu_resources(container: Json, conventions: Conventions) -> tuple[dict[str, int], list[str]]:
    """The amounts that can be read, and the names of the others that look like GPUs."""
    resources, read, unread = mapping(container, "resources"), {}, []
    for key, value in (mapping(resources, "limits") | mapping(resources, "requests")).items():
        if (name := str(key)) in _READ_RESOURCES or counts_devices(name, conventions):
            if count := int(amount(name, value)) if name == KOORDINATOR_MEMORY else whole_number(name, value):
                read[name] = count
        elif "/" in name and looks_like_gpu(name) and parse_quantity(value) != 0:
            unread.append(name)
    return read, unread


def _picked_ask(pick: Pick, nodes: NodesOfPod) -> Ask:
    unit = nodes.offer(pick.memory_resource).share if pick.memory else None
    return Ask(pick.source, pick.devices, pick.sharing, share=pick.share(unit))


def pod_pick(containers: Sequence[ContainerRequest]) -> Pick | None:
    """Its containers get the same cards, so two halves are one card."""
    names = {name for each in containers for name in each.resources} & PICKER_RESOURCES
    amounts = {name: effective(((each.stage, each.resources.get(name, 0)) for each in containers), 0) for name in names}
    return pick_of(amounts) if amounts else None


def _resource_asks(resources: dict[str, int], nodes: NodesOfPod) -> list[Ask]:
    counted = {name: count for name, count in resources.items() if name not in PICKER_RESOURCES}
    pick = pick_of(resources) if len(counted) < len(resources) else None
    asks = [_picked_ask(pick, nodes)] if pick else []
    if not _FRACTION_RESOURCES.isdisjoint(resources):
        for scheme in FRACTION_SCHEMES:
            if named := [name for name in (*scheme.percentages, *scheme.others) if counted.pop(name, 0)]:
                counted.pop(scheme.devices, None)
                devices = resources.get(scheme.devices, 1)
                percent = min(max((resources.get(name, 0) for name in scheme.percentages), default=0), 100)
                share = devices * percent / 100 if percent else None
                asks.append(Ask(scheme.devices or named[0], devices, Sharing.FRACTION, share=share))
    for name, devices in counted.items():
        offer = nodes.offer(name)
        share = devices * offer.share if offer.share else None
        asks.append(Ask(name, devices, offer.sharing, offer.mig_profile, offer.replicas, share))
    return asks


def kai_ask(pod: Meta, spec: Json) -> tuple[str, Ask] | None:
    """KAI's fractions are annotations, with no resource. Returns the container that they are for."""
    fraction, memory = pod.annotation(KAI_FRACTION), pod.annotation(KAI_MEMORY)
    # `gpu-memory` is too plain a key to be KAI's unless it holds what KAI accepts.
    if not fraction and not memory.isdecimal():
        return None
    if fraction and not 0 < amount(KAI_FRACTION, fraction) <= 1:
        raise InvalidObjectError(KAI_FRACTION, fraction, "a fraction of one card")
    devices = whole_number("gpu-fraction-num-devices", pod.annotation("gpu-fraction-num-devices") or None, 1)
    share = devices * float(parse_quantity(fraction) or 0) or None
    first = next((text(container, "name") for container in mappings(spec, "containers")), "")
    ask = Ask(KAI_FRACTION if fraction else KAI_MEMORY, devices, Sharing.FRACTION, share=share)
    return pod.annotation("gpu-fraction-container-name") or first, ask


def _effective_asks(containers: Sequence[ContainerRequest]) -> list[Ask]:
    by_resource: dict[str, list[tuple[Stage, Ask]]] = defaultdict(list)
    for container in containers:
        for ask in container.asks:
            by_resource[ask.source].append((container.stage, ask))
    merged = []
    for source, staged in by_resource.items():
        if len(staged) == 1 or staged[0][1].unread:
            merged.append(staged[0][1])
            continue
        asks = [ask for _, ask in staged]
        devices = effective(((stage, ask.devices or 0) for stage, ask in staged), 0)
        share = effective(((stage, ask.share or 0.0) for stage, ask in staged), 0.0)
        known = all(ask.share for ask in asks)
        merged.append(Ask(source, *demand_of(asks)._replace(devices=devices, share=share if known else None)))
    return merged


def request_essentials(spec: Json) -> Json:
    """All that `gpu_request` reads of a pod's spec."""
    kept = only(spec, "nodeName", "nodeSelector", "affinity", "resourceClaims")
    for key in ("initContainers", "containers"):
        kept[key] = [
            only(each, "name", "resources", "restartPolicy", *(["command"] if each.get("name") == SIDECAR_NAME else ()))
            for each in mappings(spec, key)
        ]
    return kept


def request_annotation_essentials(annotations: Mapping[str, str]) -> dict[str, str]:
    """All that `gpu_request` reads of a pod's annotations."""
    return asking_annotations(annotations) | {key: annotations[key] for key in KAI_ANNOTATIONS if key in annotations}


def unread_request(spec: Json, names: Iterable[str]) -> PodRequest:
    """Nothing says which container an annotation is for, so it may be for any."""
    asks = list(map(_unread_ask, names))
    staged = (each for each in staged_containers(spec) if asks and not is_our_sidecar(*each))
    containers = [ContainerRequest(text(each, "name"), stage, asks) for each, stage in staged]
    return PodRequest(containers, {}, asks if containers else [])


def gpu_request(pod: Meta, spec: Json, lookup: Lookup, nodes: NodePool, conventions: Conventions) -> PodRequest:
    """Raises InvalidObjectError for an amount that no cluster would accept."""
    kai, its_nodes = kai_ask(pod, spec), NodesOfPod(nodes, spec)
    containers = []
    for container, stage in staged_containers(spec):
        resources, unread = _gpu_resources(container, conventions)
        if is_our_sidecar(container, stage) and not resources and not unread:
            continue  # it lists the pod's claims only to see the cards
        request = ContainerRequest(text(container, "name"), stage, _resource_asks(resources, its_nodes), resources)
        request.asks += map(_unread_ask, unread)
        if kai and kai[0] == request.name:
            request.asks.append(kai[1])
        containers.append((container, request))
    asks = _effective_asks([request for _, request in containers])
    if len(containers) > 1 and (pick := pod_pick([request for _, request in containers])):
        asks = [_picked_ask(pick, its_nodes), *(ask for ask in asks if ask.source not in PICKER_RESOURCES)]
    claims = pod_claims(spec, pod.namespace, lookup, conventions)
    if claims:
        asks += add_claims(containers, claim_asks(claims, its_nodes))
    if not asks:  # beside a request that can be read, such an annotation only describes it
        return unread_request(spec, asking_annotations(pod.annotations))
    return PodRequest([request for _, request in containers if request.asks], claims, asks)


def stored_request(pod: Meta, spec: Json, lookup: Lookup, nodes: NodePool, conventions: Conventions) -> PodRequest:
    """Of a pod that exists. Something accepted it, so an amount that is invalid to us is not known, and not 0."""
    try:
        return gpu_request(pod, spec, lookup, nodes, conventions)
    except InvalidObjectError as error:
        return unread_request(spec, [error.key])
