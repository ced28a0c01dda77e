"""Whether the nodes have room for what a job waits for. Only GPUs are counted."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from gpuledger.cluster.nodes import NodeView
from gpuledger.cluster.pods import PodView
from gpuledger.schema import Allocator
from gpuledger.sources.figures import Use
from gpuledger.why.idlers import held_idle, idlers_data, idlers_of
from gpuledger.why.reasons import JobCause, JobReason, Reasoning, are
from gpuledger.why.wants import CLAIMED, Want, slots_of
from gpuledger.wording import counted, first_of, some
from gpuledger.workloads.nodes import GpuNode


class _Shape(NamedTuple):
    """Pods that are alike."""

    slots: int
    pods: int
    nodes: list[str]


def _size(node: NodeView, resource: str) -> int:
    return node.dra_devices if resource == CLAIMED else node.capacity.get(resource, 0)


def _healthy(node: NodeView, resource: str) -> int:
    return node.dra_devices if resource == CLAIMED else node.allocatable.get(resource, 0)


def _bar(node: NodeView, resource: str, want: Want) -> str:
    """What keeps the pod off a node that is large enough."""
    wait = want.wait
    if wait and not wait.constraints.allow(GpuNode(node.name, node.meta.labels, {})):
        return "not matching its node selector or affinity"
    if node.status != "Ready":
        return "cordoned" if node.status.startswith("Ready") else "not ready"
    for taint in node.taints:
        if wait and not any(each.covers(taint) for each in wait.tolerations):
            return f"tainted {taint.key}{f'={taint.value}' * bool(taint.value)}, which it does not tolerate"
    return "short of healthy devices" if _healthy(node, resource) < want.slots else ""


def _never(resource: str, want: Want, nodes: Sequence[NodeView]) -> JobReason | None:
    largest = max((_size(node, resource) for node in nodes), default=0)
    if want.slots <= largest:
        return None
    evidence = {"resource": resource, "slotsInOnePod": want.slots, "largestNode": largest}
    if largest:
        says = f"One of its pods asks for {want.slots} of {resource}, and the largest node has {largest}."
        step = f"ask for at most {largest} in each pod, with more pods. Waiting helps only if a larger node is added"
    else:
        offered = {name for node in nodes for name in (*node.capacity, *[CLAIMED] * bool(node.dra_devices))}
        says = f"No node offers {resource}" + (f"; the nodes have {some(list(offered))}." if offered else ".")
        step = "ask for one of those" if offered else "see whether the device plugin runs"
        step += ". Waiting helps only if such a node is added"
    return JobReason(JobCause.NEVER_FITS, says, step, evidence)


def _barred(resource: str, want: Want, nodes: Sequence[NodeView]) -> JobReason | None:
    by_bar = defaultdict(list)
    for node in nodes:
        if _size(node, resource) >= want.slots:
            by_bar[_bar(node, resource, want)].append(node.name)
    if "" in by_bar:
        return None
    bars = "; ".join(f"{some(names, 3)} {'is' if len(names) == 1 else 'are'} {bar}" for bar, names in by_bar.items())
    says = f"No node with {want.slots} of {resource} can take it: {bars}."
    step = "change its selector or tolerations, or ask the cluster's operator about those nodes"
    return JobReason(
        JobCause.NO_NODE, says, step, {"resource": resource, "slotsInOnePod": want.slots, "nodes": dict(by_bar)}
    )


def _shapes(resource: str, wants: Sequence[Want], nodes: Sequence[NodeView]) -> list[_Shape]:
    """With the nodes that each may run on, also those that are too small, whose free slots a user will ask about."""
    return [
        _Shape(want.slots, pods, [node.name for node in nodes if not _bar(node, resource, want._replace(slots=1))])
        for want, pods in Counter(wants).items()
    ]


def _fitting(shapes: Sequence[_Shape], free: Mapping[str, float]) -> int:
    """How many pods fit, when the largest go first and each into the fullest node."""
    left, fitting = dict(free), 0
    for slots, pods, names in shapes:
        for name in sorted(names, key=left.__getitem__):
            taken = min(pods, int(left[name] // slots))
            left[name], pods, fitting = left[name] - taken * slots, pods - taken, fitting + taken
    return fitting


def _taken(resource: str, pods: Sequence[PodView], names: set[str]) -> Counter[str] | None:
    """A pod that is ending keeps its slots. None where DRA devices are divided or shared, and so cannot be counted."""
    taken: Counter[str] = Counter()
    for pod in (pod for pod in pods if pod.node in names and not pod.is_finished):
        if resource != CLAIMED:
            taken[pod.node] += sum(ask.devices or 0 for ask in pod.request.asks if ask.source == resource)
        elif None in (slots := slots_of(pod.request)):
            return None
        else:
            taken[pod.node] += slots[resource]
    return taken


def _is_of(use: Use, resource: str) -> bool:
    return use["allocator"] == Allocator.DRA if resource == CLAIMED else use["resource"] in ("", resource)


def _shortage(resource: str, shapes: Sequence[_Shape], free: Mapping[str, int], idle: Sequence[Use]) -> JobReason:
    pods, needed = sum(each.pods for each in shapes), sum(each.pods * each.slots for each in shapes)
    fitting, all_free, idlers = _fitting(shapes, free), sum(free.values()), idlers_of(idle)
    with_free = sorted(((name, slots) for name, slots in free.items() if slots), key=lambda each: (-each[1], each[0]))
    evidence = {"resource": resource, "neededSlots": needed, "waitingPods": pods, "podsThatFit": fitting}
    evidence |= {"freeSlots": all_free, "freeByNode": dict(with_free), "heldIdle": idlers_data(idlers)}
    needs = f"It needs {counted(needed, 'slot')} of {resource}"
    if fitting == pods:
        return JobReason(JobCause.ROOM, f"{needs}, and {are(all_free)} free: the nodes do not lack GPUs.", "", evidence)
    freed: Counter[str] = Counter(free)
    for use in idle:
        freed[use["node"]] += int(use.devices or 0)
    step = "wait for other jobs to end"
    if idlers and _fitting(shapes, {name: freed[name] for name in free}) == pods:
        step = "ask the owners of the idle jobs to release them, which would be enough"
    elif idlers:
        step += " (the idle ones alone would not be enough)"
    if all_free < needed:
        says = f"{needs}; {are(all_free)} free" + (f", and {held_idle(idlers)}." if idlers else ".")
        return JobReason(JobCause.FULL, says, step + (", or ask for fewer" if all_free else ""), evidence)
    spread = first_of([f"{slots} on {name}" for name, slots in with_free])
    says = f"{needs}, {shapes[0].slots} of them on one node. {all_free} are free, but scattered: {spread}."
    says += f" Besides, {held_idle(idlers)}." if idlers else ""
    return JobReason(JobCause.SCATTERED, says, f"use more pods with fewer GPUs each, or {step}", evidence)


def room_for(
    resource: str,
    wants: Sequence[Want],
    nodes: Sequence[NodeView],
    pods: Sequence[PodView] | None,
    idle: Sequence[Use],
) -> Reasoning:
    """`pods` are those of all namespaces, and `idle` the other jobs' idle holders."""
    for want in dict.fromkeys(wants):
        if reason := _never(resource, want, nodes) or _barred(resource, want, nodes):
            return Reasoning([reason])
    shapes = _shapes(resource, wants, nodes)
    names = {name for shape in shapes for name in shape.nodes}
    sizes = {node.name: _healthy(node, resource) for node in nodes if node.name in names}
    if (at_once := _fitting(shapes, sizes)) < len(wants):
        says = f"Its {len(wants)} waiting pods ask for {sum(want.slots for want in wants)} of {resource}. "
        says += f"Even if they were empty, the nodes that it can use would take only {at_once} of those pods."
        step = "if the pods must run together, ask for fewer: waiting helps only if nodes are added"
        evidence = {"resource": resource, "waitingPods": len(wants), "podsThatEverFit": at_once}
        return Reasoning([JobReason(JobCause.NEVER_FITS, says, step, evidence)])
    if pods is None:
        return Reasoning()
    if (taken := _taken(resource, pods, names)) is None:
        return Reasoning(unseen=["how many DRA devices are free: some claims share or divide theirs"])
    free = {name: max(size - taken[name], 0) for name, size in sizes.items()}
    in_its_way = [use for use in idle if use["node"] in names and _is_of(use, resource)]
    unseen = ["whether the free devices match its claim's selectors"] * (resource == CLAIMED)
    unseen += ["its node selector and tolerations, until its pods are made"] * any(not each.wait for each in wants)
    return Reasoning([_shortage(resource, shapes, free, in_its_way)], unseen)
