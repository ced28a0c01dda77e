"""A stand-in for how `arena top` reads its three metrics, and nodes whose true figures are known."""

from collections import defaultdict
from typing import NamedTuple

from gpuledger.simulator.machine import GIB, MigInstance
from tests.testbed.objects import cards, container, pod, stored
from tests.testbed.simulated import Node

FIELDS = {
    "nvidia_gpu_duty_cycle": "gpuDutyCycle",
    "nvidia_gpu_memory_used_bytes": "usedGPUMemory",
    "nvidia_gpu_memory_total_bytes": "totalGPUMemory",
}
NODE_QUERY = f'{{__name__=~"{"|".join(FIELDS)}", node_name=~".*"}}'


def job_query(*pods):
    return f'{{__name__=~"{"|".join(FIELDS)}", pod_name=~"{"|".join(pods)}"}}'


def series_of(scrape):
    """Labels and values, as an answer has them, in the order of the scrape."""
    return [({"__name__": each.name, **each.labels}, each.value) for each in scrape.samples if each.name in FIELDS]


def by_labels(series):
    return sorted(series, key=lambda each: sorted(pair for pair in each[0].items() if pair[1]))


def _figures(series):
    """The last of each metric stands, and one that is missing is 0."""
    figures = dict.fromkeys(FIELDS.values(), 0) | {FIELDS[labels["__name__"]]: value for labels, value in series}
    return figures | {"totalGPUMemory": figures["totalGPUMemory"] // GIB * GIB}


def _by_card(series, label, wanted):
    grouped = defaultdict(list)
    for labels, value in series:
        if labels.get(label) == wanted:
            grouped[labels.get("minor_number", "")].append((labels, value))
    return grouped


def job_view(series, pod_name):
    """An instance's `gpuMetrics` in `arena top job -o json`."""
    return {index: _figures(own) for index, own in _by_card(series, "pod_name", pod_name).items()}


def node_view(series, node):
    """A node's `gpuMetrics` in `arena top node --metric -o json`, by their `id`."""
    view = {}
    for index, own in _by_card(series, "node_name", node).items():
        named = [labels for labels, _ in own if labels.get("namespace_name") and labels.get("pod_name")]
        view[index] = {"id": index, "uuid": own[0][0]["uuid"], **_figures(own)}
        view[index]["podNames"] = [f"{each['namespace_name']}/{each['pod_name']}" for each in named]
        used = [each for each in own if FIELDS[each[0]["__name__"]] == "usedGPUMemory"]
        if shares := [value for labels, value in used if labels.get("allocate_mode") == "share"]:
            view[index]["usedGPUMemory"] = sum(shares)
    return view


class Truth(NamedTuple):
    """Percent busy and GiB used: of the first card, and of each pod on it."""

    card: tuple[float, float]
    pods: dict[str, tuple[float, float]]


def _shared(node):
    loads = {"zeta": (0.45, 3), "alpha": (0.25, 2), "zulu": (0.15, 1), "mid": (0.05, 0.5)}
    for name, (duty, gib) in loads.items():
        node.tenant(name, node.a, duty, gib)
    return Truth((90, 6.5), {name: (duty * 100, gib) for name, (duty, gib) in loads.items()})


def _two_containers_and_an_idle_sharer(node):
    made = node.put(stored(pod("pair", container("a", 1), container("zz", 1))))
    for name, duty in (("a", 0.2), ("zz", 0.4)):
        node.give(made, name, node.free_id(node.a))
        node.run(node.a, made, name, duty, 2)
    node.tenant("waiting", node.a)
    return Truth((60, 4), {"pair": (60, 4), "waiting": (0, 0)})


def _sharers_and_the_host(node):
    node.tenant("one", node.a, 0.2, 1)
    node.tenant("two", node.a, 0.3, 2)
    node.run(node.a, None, "", 0.4, 8)
    return Truth((90, 11), {"one": (20, 1), "two": (30, 2)})


def _one_pod(node):
    node.tenant("alone", node.a, 0.7, 5)
    return Truth((70, 5), {"alone": (70, 5)})


def _one_pod_and_the_host(node):
    node.tenant("beside", node.a, 0.2, 1)
    node.run(node.a, None, "", 0.5, 8)
    return Truth((70, 9), {"beside": (20, 1)})


def _a_pod_that_holds_nothing(node):
    node.tenant("holder", node.a, 0.1, 1)
    node.run(node.a, node.put(stored(pod("stray", container()))), "main", 0.6, 2)
    return Truth((70, 3), {"holder": (10, 1), "stray": (60, 2)})


def _no_holder(node):
    node.run(node.a, None, "", 0.5, 8)
    return Truth((50, 8), {})


def _mig(node):
    node.a.has_gpm = True
    node.a.instances = [MigInstance("MIG-1", "3g.24gb", 1, 24 * GIB), MigInstance("MIG-2", "1g.6gb", 9, 6 * GIB)]
    node.advertise(1)
    for name, instance, duty in zip(("large", "small"), node.a.instances, (0.7, 0.35), strict=True):
        node.run(node.a, node.tenant(name, instance), "main", duty, 4).instance = instance
    return Truth((35, 8), {"large": (30, 4), "small": (5, 4)})


CASES = {
    each.__name__.strip("_").replace("_", "-"): each
    for each in (
        *(_shared, _two_containers_and_an_idle_sharer, _sharers_and_the_host, _one_pod, _one_pod_and_the_host),
        *(_a_pod_that_holds_nothing, _no_holder, _mig),
    )
}


def case(name, folder):
    """A node of that name, a minute after its reader started, with the reader and the truth."""
    node = Node(folder, cards(1), name=name)
    truth = CASES[name](node)
    reader = node.start_reader()
    node.advance(60)
    return node, reader, truth


def assert_shows(figures, true):
    """The driver samples, so a pod's part of a minute is only near the truth."""
    assert abs(figures["gpuDutyCycle"] - true[0]) < 6 and figures["usedGPUMemory"] == true[1] * GIB, (figures, true)
    assert figures["totalGPUMemory"] == 48 * GIB
