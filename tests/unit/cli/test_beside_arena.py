"""The captured objects and series, through the CLI, against what the real Arena printed of them."""

import json
import re
import time
from collections.abc import Callable
from typing import NamedTuple

import pytest
import yaml

from gpuledger.reader.export.exposition import render
from gpuledger.simulator.machine import GIB, Gpu
from tests.testbed.objects import GPU, sharing_labels
from tests.testbed.objects import node as node_object
from tests.testbed.processes import ROOT
from tests.testbed.simulated import CAPTURES, Node, capture

MIB = 1024**2
# Each output of Arena's, its arguments, and the second in which it was printed.
OUTPUTS = {
    "sliced-top-job.arena.txt": ("job -A", 1798199519),
    "sliced-top-job.arena.json": ("job -A -o json", 1798199528),
    "sliced-top-job.arena.yaml": ("job -A -o yaml", 1798199530),
    "sliced-top-job-name.arena.txt": ("job style-transfer", 1798199530),
    "sliced-top-job-chief.arena.txt": ("job chiefjob", 1798199530),
    "sliced-top-job-done.arena.txt": ("job done", 1798199530),
    "sliced-top-node.arena.txt": ("node", 1798199530),
    "sliced-top-node.arena.json": ("node --metric -o json", 1798199530),
    "sliced-top-node-details.arena.txt": ("node -d --metric", 1798199530),
    "exclusive-top-job.arena.json": ("job -o json", 1798200244),
    "exclusive-top-job-name.arena.txt": ("job excl", 1798200244),
    "exclusive-top-node.arena.txt": ("node", 1798200244),
    "exclusive-top-node.arena.json": ("node --metric -o json", 1798200244),
    "exclusive-top-node-details.arena.txt": ("node -d --metric", 1798200244),
}


def numbers(text):
    return [float(each) for each in re.findall(r"-?[\d.]+", str(text))]


def is_less_by_rounding(arenas, ours):
    """Of bytes, of `used/total(MiB)`, or of the GiB of up to two cards."""
    if not isinstance(arenas, str):
        return arenas == ours // GIB * GIB
    (*used, total), (*our_used, our_total) = numbers(arenas), numbers(ours)
    return used == our_used and (total == our_total // 1024 * 1024 if used else 0 < our_total - total < 2)


class Intended(NamedTuple):
    where: str  # a pattern of the output's name and the field or cell
    holds: Callable[[object, object], bool]  # of Arena's value and ours


def pair(arenas, ours):
    return lambda *values: values == (arenas, ours)


# By the first cell of their rows in docs/cli.md.
INTENDED = {
    "The total line of `top job`": Intended(r"job.*Training Jobs$", pair("6/6", "6/46")),
    "Jobs that request equally many GPUs": Intended(r"job.* order$", lambda a, b: sorted(a) == sorted(b)),
    "`tensorboard`": Intended(r" tensorboard$", lambda a, b: b == ""),
    "Total memory": Intended(
        r"(totalGPUMemory|Used/Total\)|MEMORY\(Total\)|Total GPU Memory)$"
        r"|exclusive.*(MEMORY\(Allocated\)|Allocated GPU Memory)$",
        is_less_by_rounding,
    ),
    "Allocated memory of a shared card": Intended(
        r"sliced.*(MEMORY\(Allocated\)|Allocated GPU Memory)$", lambda a, b: b == "11.9GiB"
    ),
    "Duty cycle of a shared card": Intended(
        r"sliced-top-node.* 0 (gpuDutyCycle|DUTY_CYCLE)$", lambda a, b: [round(*numbers(x)) for x in (a, b)] == [15, 90]
    ),
    "Type of a time-sliced node": Intended(
        r"sliced.* ([Tt]ype|group)$", lambda a, b: a.replace("Exclusive", "Share") == b
    ),
    "Total and unhealthy GPUs of such a node": Intended(
        r"sliced.*(totalGPUs|unhealthyGPUs|Unhealthy GPUs)$", lambda a, b: (int(a), int(b)) in ((2, 16), (-14, 0))
    ),
    "`Total GPUs` with `-d`": Intended(r" Total GPUs$", lambda a, b: a == "2" and b.endswith(" on 2 card(s)")),
    "`podNames`": Intended(r" podNames$", lambda a, b: sorted(a) == sorted(b * 3)),
    "A node's `description`": Intended(r" [Dd]escription$", lambda a, b: not b),
    "A node's `role` in JSON and YAML": Intended(r" role$", pair("", "<none>")),
    "The total's title in `top node`": Intended(
        r" total's title$", lambda a, b: b == "Allocated/Total GPUs In Cluster:"
    ),
}


def is_same(place, arenas, ours):
    """The series were captured some seconds after the output. We write no space before GiB."""
    if re.search(r"DutyCycle\)?$", place) and ours not in (None, "N/A"):
        return numbers(arenas) == pytest.approx(numbers(ours), abs=0.2)
    if place.endswith((" age", " duration")) and ours:
        return numbers(arenas) == pytest.approx(numbers(ours), abs=int(numbers(arenas)[0] > 60))
    return ours == (arenas.replace(" GiB", "GiB") if isinstance(arenas, str) else arenas)


def fields(value, path=""):
    if isinstance(value, list) and value and isinstance(value[0], dict) and value[0].keys() & {"id", "name"}:
        value = {each.get("id") or f"{each.get('namespace', '')}/{each['name']}": each for each in value}
        yield from [(f"{path} order", list(value))] * (not path.endswith("gpuMetrics"))  # Arena's is random there
    if isinstance(value, dict) and value:
        for key, each in value.items():
            yield from fields(each, f"{path} {key}")
    else:
        yield path, value


def of_data(text):
    data = yaml.load(text, yaml.CSafeLoader)
    if isinstance(data, dict):
        (group,) = (key for key in data if data[key])
        data = {"groups": sorted(data), "group": group, "nodes": data[group]}
    return dict(fields(data))


def of_text(text):
    found, titles, row = {}, [], ""
    for line in text.splitlines():
        cells = re.split(r"\s{2,}", line.strip())
        if not line.strip(" -") or line.startswith(("  1.", "  2.")):  # a rule, or the node's description
            titles = titles if line.startswith("  -") else []
        elif cells[0] in ("NAME", "NAMESPACE", "INDEX"):
            titles = cells
        elif line.endswith("In Cluster:"):
            found[" total's title"] = line
        elif ":" in line:
            key, _, value = line.partition(":")
            found[f" {key.strip()}"], titles = value.strip(), []
        elif titles:
            is_further_card = line.startswith(" " * 20)
            row = f"{row}+" if is_further_card else "/".join(cells[: 1 + (titles[0] == "NAMESPACE")])
            found |= {
                f" {row} {title}": cell for title, cell in zip(titles[4 * is_further_card :], cells, strict=False)
            }
            found.setdefault(f" {' '.join(titles[:3])} order", []).append(row)
        else:
            found[" total"] = line
    return found


def gpu_node(replicas):
    """It was not captured."""
    made = node_object("gpu-node", {GPU: str(2 * replicas)}, **sharing_labels(replicas))
    made["status"]["addresses"] = [{"type": "InternalIP", "address": "192.0.2.10"}]
    made["status"]["conditions"] = [{"type": "Ready", "status": "True"}]
    return made


def sliced(folder):
    objects = capture("arena/sliced.objects.json")["items"]
    return [*objects, gpu_node(8)], (CAPTURES / "arena/sliced.reader-metrics.txt").read_bytes()


def exclusive(folder):
    """Only outputs were captured. The job was one like team-a's style-transfer, on two whole simulated cards."""
    own = [each for each in sliced(folder)[0] if each["metadata"]["name"].startswith("style-transfer")]
    own = [each for each in own if each["metadata"]["namespace"] == "team-a"]
    (real,) = capture("arena/exclusive-top-job.arena.json")
    text = json.dumps(own).replace("style-transfer", "excl").replace(own[0]["metadata"]["uid"], real["uuid"])
    for old, new in (("11:49:48", "12:02:33"), ("11:49:49", "12:02:34"), ("113.45", "113.89"), ("113.46", "113.90")):
        text = text.replace(old, new)
    objects = json.loads(text)
    cards = capture("arena/exclusive-top-node.arena.json")["gpuExclusiveNodes"][0]["gpuMetrics"]
    node = Node(folder, [Gpu(each["uuid"], int(each["id"]), memory=16276 * MIB) for each in cards], replicas=1)
    node.give(worker := node.put(objects[-1]), "tensorflow", node.a.uuid, node.b.uuid)
    node.run(node.a, worker, "tensorflow", 0.98, 15641 / 1024)
    node.run(node.b, worker, "tensorflow", 0, 15481 / 1024)
    reader = node.start_reader()
    node.advance(60)
    return [*objects, gpu_node(1)], render(reader)


@pytest.fixture
def in_utc():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "UTC")
        time.tzset()
        yield
    time.tzset()


def test_every_field_and_cell_is_arenas_but_for_the_intended_differences(
    cli, connect, serve, monkeypatch, tmp_path, in_utc
):
    assert OUTPUTS.keys() == {path.name for path in CAPTURES.glob("arena/*.arena.*")}
    met, unexplained = set(), []
    for setting in (sliced, exclusive):
        objects, series = setting(tmp_path)
        connect(objects)
        reader = serve(lambda request, series=series: (200, series))
        for name in (name for name in OUTPUTS if name.startswith(setting.__name__)):
            arguments, moment = OUTPUTS[name]
            monkeypatch.setattr(time, "time", lambda moment=moment: moment)
            read = of_text if name.endswith(".txt") else of_data
            ours = read(cli("top", *arguments.split(), "--reader", reader).out)
            for key, arenas in read((CAPTURES / "arena" / name).read_text()).items():
                place, own = name + key, ours.get(key)
                if not is_same(place, arenas, own):
                    reasons = {
                        title
                        for title, each in INTENDED.items()
                        if re.search(each.where, place) and each.holds(arenas, own)
                    }
                    met |= reasons
                    unexplained += [(place, arenas, own)] * (not reasons)
    assert not unexplained, "\n".join(map(str, unexplained))
    assert met == INTENDED.keys()


def test_the_manual_gives_each_difference():
    section = (ROOT / "docs/cli.md").read_text().partition("### Coming from Arena")[2].partition("\n## ")[0]
    assert set(re.findall(r"^\| (.*?) \|", section, re.MULTILINE)) >= INTENDED.keys()


def test_a_node_has_the_roles_that_arena_and_kubectl_show(cli, connect):
    connect([node_object("old", {}, **{"kubernetes.io/role": "agent", "node-role.kubernetes.io/gpu": ""})])
    assert cli("top", "node").rows[1][2] == "agent,gpu"


def test_a_nodes_memory_is_unknown_without_metrics_and_marked_without_a_card(cli, connect, node):
    def shown():
        return [row[3] for row in cli("top", "node", "-d").rows if row[1:3] == ["GPU", "Memory:"]]

    connect([gpu_node(4)])
    assert shown() == ["N/A"] * 3
    connect([gpu_node(4), node.tenant("a", node.a, 0.5, gib=2), node.tenant("b", node.b, 0.5)], node.start_reader())
    node.advance(10)
    assert shown() == ["96.0GiB", "24.0GiB", "3.0GiB"]
    node.b.is_lost = True
    node.advance(10)
    assert shown() == ["N/A", "12.0GiB+", "2.0GiB+"]
