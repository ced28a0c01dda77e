import csv
import time
from datetime import UTC, datetime

import pytest
import yaml

from gpuledger.simulator.machine import GIB, MigInstance
from tests.testbed.faults import PLANTED, faulty_node, healthy_node
from tests.testbed.objects import GPU, cards, container, obj, pod, sharing_labels, stored
from tests.testbed.objects import node as node_object
from tests.testbed.processes import ROOT
from tests.testbed.simulated import Node

pytestmark = pytest.mark.slow

IDLE = ("--idle-for", "2m")
OF_METRICS = [part for rule in sorted({rule for rule, _ in PLANTED}) for part in ("--rule", rule)]


def played(node, connect, objects=None):
    connect(objects, node.start_reader())
    node.advance(180)


def found(shown):
    return {(each["rule"], each["pod"]) for each in shown.json()["findings"]}


def test_every_planted_fault_is_found_worst_first_and_nothing_else(cli, connect, tmp_path):
    played(faulty_node(tmp_path), connect)
    shown = cli("audit", *IDLE, "-o", "json")
    findings = shown.json()["findings"]
    assert (shown.status, found(shown), len(findings)) == (1, PLANTED, len(PLANTED))
    assert [each["severity"] for each in findings] == ["critical", *["high"] * 6, *["warning"] * 4]
    assert findings[0].keys() >= {
        "rule",
        "severity",
        "node",
        "gpu_uuid",
        "namespace",
        "pod",
        "container",
        "evidence",
        "fix",
    }
    evidence = {each["pod"]: each["evidence"] for each in findings}
    assert "asked for 2 GPUs and got 1 card(s)" in evidence["ddp"]
    assert "team-a/greedy/main" in evidence["second-owner"] and "holding 11.0 GiB" in evidence["sleeper"]
    assert {each["rule"] for each in shown.json()["unchecked"]} == {
        "config-drift",
        "missed-webhook",
        "possibly-stalled",
    }


@pytest.mark.parametrize("seed", range(5))
def test_a_healthy_node_gives_no_finding(cli, connect, tmp_path, seed):
    played(healthy_node(tmp_path, seed=seed), connect)
    shown = cli("audit", *IDLE, *OF_METRICS)
    assert (shown.status, shown.out.splitlines()[-1]) == (0, "No findings.")


@pytest.mark.parametrize(
    ("flags", "status", "count"),
    [
        (("--severity", "critical"), 1, 1),
        (("--rule", "idle-holder,hidden-sharing", "--fail-on", "high"), 0, 2),
        (("--rule", "memory-over-share", "--memory-factor", "5"), 0, 0),
        (("--rule", "idle-holder", "--severity", "critical"), 0, 0),
        (("--rule", "idle-holder", "--severity", "critical", "--fail-on", "warning"), 1, 0),
        (("--rule", "possibly-stalled"), 2, 0),
        (("--rule", "idle-holder", "-n", "other"), 0, 0),
    ],
)
def test_flags_choose_what_is_shown_and_what_fails(cli, connect, tmp_path, flags, status, count):
    played(faulty_node(tmp_path), connect)
    shown = cli("audit", *IDLE, *flags, "-o", "csv")
    assert (shown.status, len(shown.rows) - 1) == (status, count)


def test_a_memory_hog_is_named_with_its_neighbour_and_what_is_free(cli, connect, tmp_path):
    node = Node(tmp_path, cards(1, memory=16 * GIB))
    node.tenant("a", node.a, 0.1, gib=12)
    node.tenant("b", node.a, 0.1, gib=3.5)
    played(node, connect)
    (finding,) = cli("audit", "-o", "json").json()["findings"]
    assert finding["evidence"] == "uses 12.0 GiB, 3.0x its 4.0 GiB; 0.5 GiB free; at risk: team-a/b/main"


def test_json_and_csv_say_whose_a_finding_is_and_for_how_long_it_has_been_idle(cli, connect, node):
    exempt = {"gpuledger.io/exempt-until": "2999-01-01"}
    pods = [
        node.tenant("sleeper", node.a, annotations={"gpuledger.io/user": "ana"}),
        node.tenant("spare", node.a, annotations=exempt),
    ]
    played(node, connect, pods)
    flags = "audit", *IDLE, "--rule", "idle-holder", "-o"
    shown, (row,) = cli(*flags, "json").json(), csv.DictReader(cli(*flags, "csv").out.splitlines())
    (finding,), (exempted,) = shown["findings"], shown["exempted"]
    assert list(row.items())[-4:] == [("id", finding["id"]), ("user", "ana"), ("team", ""), ("idle_seconds", "180")]
    assert (exempted["user"], exempted["team"], exempted["idle_seconds"]) == (None, None, 180)
    assert exempted["id"] not in ("", finding["id"])


def outlives(node, duty):
    made = node.tenant("ended", node.a, duty, gib=40)
    node.advance(10)
    node.kubelet.given.clear()
    del node.pods.items[made["metadata"]["uid"]]


STRANDED = {
    "a process that outlives its pod": (lambda node: outlives(node, 0), {("stranded-memory", "ended")}),
    "one that goes on working": (
        lambda node: outlives(node, 0.5),
        {("stranded-memory", "ended"), ("unallocated-use", "ended")},
    ),
    "one whose pod the reader never saw": (
        lambda node: node.run(node.a, stored(pod("ended")), "main", 0, gib=40),
        {("stranded-memory", "")},
    ),
    "a host process": (lambda node: node.run(node.a, None, "", 0, gib=40), {("stranded-memory", "")}),
    "no process at all": (lambda node: setattr(node.a, "leaked_memory", 40 * GIB), {("stranded-memory", "")}),
    "a trespasser, once": (
        lambda node: node.run(node.a, node.put(stored(pod("debug", container()))), "main", 0, gib=40),
        {("unallocated-use", "debug")},
    ),
    "an init container": (
        lambda node: node.run(
            node.a, node.put(stored(pod("p", container(), initContainers=[container("warm", 1)]))), "warm", 0.1, gib=40
        ),
        set(),
    ),
}


@pytest.mark.parametrize(("plant", "expected"), STRANDED.values(), ids=STRANDED)
def test_memory_that_is_lost_to_the_next_holder_is_found(cli, connect, node, plant, expected):
    connect(None, node.start_reader())
    plant(node)
    node.tenant("next", node.a, 0.1, gib=5)
    node.advance(180)
    shown = cli("audit", "-o", "json")
    assert found(shown) == expected
    for each in shown.json()["findings"]:
        assert each["rule"] != "stranded-memory" or each["evidence"].startswith("40.0 GiB of 48.0 GiB on GPU-3f6c1a52")


def test_memory_is_not_stranded_for_a_moment_nor_where_holders_are_not_known(cli, connect, node):
    played(node, connect)
    outlives(node, 0)
    node.advance(30)
    assert not found(cli("audit", "-o", "json"))
    node.kubelet.is_up = False
    node.advance(180)
    assert not found(cli("audit", "-o", "json"))


@pytest.mark.parametrize("with_cluster", [False, True])
def test_a_pod_that_holds_a_card_and_stays_pending_is_found_also_by_a_new_reader(cli, connect, tmp_path, with_cluster):
    node = Node(tmp_path, epoch=time.time() - 180)

    def pending(made, hours):
        started = datetime.fromtimestamp(time.time() - hours * 3600 - 30, UTC).isoformat()
        waiting = [{"state": {"waiting": {"reason": "ImagePullBackOff"}}}]
        return node.put(stored(made, phase="Pending", startTime=started, containerStatuses=waiting))

    pods = [pending(node.tenant(name, node.a), hours) for name, hours in (("stuck", 3), ("new", 1), ("warming", 3))]
    pods.append(pending(pod("unlisted", container(), initContainers=[container("wait", 1)]), 3))
    node.run(node.a, pods[2], "init", 0.5)
    played(node, connect, pods if with_cluster else None)
    shown = cli("audit", "--rule", "pending-holder", "-o", "json").json()["findings"]
    evidence = "holds a GPU and has been Pending for 3h" + " (ImagePullBackOff)" * with_cluster
    assert {each["pod"]: each["evidence"] for each in shown} == dict.fromkeys(
        ["stuck", *["unlisted"] * with_cluster], evidence
    )


def test_an_unhealthy_replica_is_shown_and_is_no_drift(cli, connect, tmp_path):
    node = Node(tmp_path, cards(1))
    node.tenant("p", node.a, 0.1)
    node.turn_unhealthy(f"{node.a.uuid}::3")
    described = node_object(node.name, {GPU: "3"}, **sharing_labels(4), **{f"{GPU}.count": "1"})
    described["status"]["capacity"] = {GPU: "4"}
    played(node, connect, [described])
    assert cli("audit", "--rule", "config-drift").status == 0
    assert "1 of 4 slots held, 1 unhealthy" in cli("top", "gpu").out


def test_video_work_and_rare_requests_are_idle_neither_to_the_audit_nor_in_top(cli, connect, node):
    node.tenant("transcoder", node.a, 0)
    node.a.workloads[0].encoder = 0.85
    node.tenant("sleeper", node.a, 0)
    node.tenant("server", node.b, lambda moment: 0.24 * (moment % 10 < 0.16))
    played(node, connect)
    assert found(cli("audit", *IDLE, "-o", "json")) == {("idle-holder", "sleeper")}
    notes = {row[0].split("/")[1]: " ".join(row[6:]) for row in cli("top", "gpu").rows if row and "/main" in row[0]}
    assert notes == {"transcoder": "video 85%", "sleeper": "IDLE", "server": "little use"}


def test_with_the_kubelet_away_no_card_is_shown_as_free_and_the_audit_is_not_clean(cli, connect, node):
    made = node.tenant("p", node.a)
    node.kubelet.is_up = False
    played(node, connect, [made, node_object(node.name, {GPU: "8"})])
    assert [(each["heldGPUs"], each["partial"]) for each in cli("top", "gpu", "-o", "json").json()] == [
        (None, True)
    ] * 2
    assert "nobody holds it" not in cli("top", "gpu").out
    ((shown,),) = filter(None, cli("top", "node", "-o", "json").json().values())
    (job,) = cli("top", "job", "-o", "json").json()
    assert [(each["heldGPUs"], each["partial"]) for each in (shown, job)] == [(None, True)] * 2
    assert cli("audit", "--rule", "idle-holder").status == 2


def test_each_way_of_being_idle_is_told_apart_and_unknown_is_none_of_them(cli, connect, tmp_path):
    gpus = cards(3)
    gpus[2].instances = [MigInstance("MIG-1", "1g.10gb", 9, 10 * GIB)]
    node = Node(tmp_path, gpus)
    node.tenant("unopened", gpus[0])
    node.tenant("on-mig", gpus[2].instances[0])
    spread = node.put(stored(pod("two-cards", container(gpus=2))))
    for gpu, duty in zip(gpus, (0.9, 0), strict=False):
        node.give(spread, "main", node.free_id(gpu))
        node.run(gpu, spread, "main", duty)
    played(node, connect)
    evidence = {each["pod"]: each["evidence"] for each in cli("audit", *IDLE, "-o", "json").json()["findings"]}
    assert evidence == {
        "unopened": "holds 0.25 of a card, idle for 3m: never opened the card",
        "two-cards": "holds 0.25 of a card, idle for 3m: holding 1.0 GiB; 1 of the job's 2 GPUs are busy",
    }


@pytest.mark.parametrize(
    ("annotations", "is_exempt"),
    [
        ({"gpuledger.io/exempt-until": "2999-01-01"}, True),
        ({"gpuledger.io/exempt-until": "2999-01-01", "gpuledger.io/exempt-rules": "wrong-device"}, False),
        ({"gpuledger.io/exempt-until": "2020-01-01"}, False),
        ({"gpuledger.io/exempt-until": "forever"}, False),
    ],
)
def test_an_exemption_holds_until_its_date(cli, connect, node, annotations, is_exempt):
    played(
        node,
        connect,
        [node.tenant("sleeper", node.a), obj("v1", "Namespace", "team-a", namespace="", annotations=annotations)],
    )
    shown = cli("audit", *IDLE, "--rule", "idle-holder", "-o", "json")
    assert (shown.status, len(shown.json()["exempted"])) == (not is_exempt, is_exempt)
    assert ("must be a date" in shown.err) == ("forever" in annotations.values())


def test_a_pod_that_asks_for_no_gpu_can_be_exempt_and_only_its_namespace_lists_that(cli, connect, node):
    sneak = node.put(stored(pod("sneak", container(), annotations={"gpuledger.io/exempt-until": "2999-01-01"})))
    node.run(node.a, sneak, "main", 0.5)
    played(node, connect, [sneak, obj("v1", "Namespace", "team-a", namespace="", annotations={})])
    shown = cli("audit", "--rule", "unallocated-use", "-o", "json")
    assert (shown.status, [each["pod"] for each in shown.json()["exempted"]]) == (0, ["sneak"])
    connect(
        [obj("v1", "Namespace", "team-a", namespace="", annotations=sneak["metadata"]["annotations"])], node._reader
    )
    assert cli("audit", "--rule", "unallocated-use", "-n", "other", "-o", "json").json()["exempted"] == []


def sharing(replicas, **options):
    return {"timeSlicing": {"resources": [{"name": GPU, "replicas": replicas}], **options}}


DRIFTS = {
    "all agree": ({"sharing": sharing(4)}, 4, None),
    "not restarted": ({"sharing": sharing(8)}, 4, "replicas per card: configured 8, effective 4, labelled 4"),
    "stale labels": ({"sharing": sharing(4)}, 2, "replicas per card: configured 4, effective 4, labelled 2"),
    "an option under flags": (
        {"sharing": sharing(4), "flags": {"renameByDefault": True}},
        4,
        "renameByDefault is under flags",
    ),
    "a rename that has not happened": (
        {"sharing": sharing(4, renameByDefault=True)},
        4,
        "but the node offers nvidia.com/gpu",
    ),
}


@pytest.mark.parametrize(("config", "labelled", "evidence"), DRIFTS.values(), ids=DRIFTS)
@pytest.mark.parametrize("has_plugin_pod", [True, False])
def test_the_configuration_the_labels_and_the_kubelet_are_compared(
    cli, connect, config, labelled, evidence, has_plugin_pod
):
    labels = {f"{GPU}.count": "2", "nvidia.com/device-plugin.config": "l40s", **sharing_labels(labelled)}
    data = {"l40s": yaml.safe_dump({"version": "v1", **config}), "other": "version: v1"}
    volumes = [{"configMap": {"name": name}} for name in ("nvidia-device-plugin-entrypoint", "sharing")]
    plugin = pod("plugin", container("nvidia-device-plugin"), namespace="nvidia", nodeName="n", volumes=volumes)
    connect(
        [
            node_object("n", {GPU: "8"}, **labels),
            obj("v1", "ConfigMap", "sharing", namespace="nvidia", data=data),
            *[plugin] * has_plugin_pod,
        ]
    )
    findings = cli("audit", "--rule", "config-drift", "-o", "json").json()["findings"]
    assert [evidence in each["evidence"] for each in findings] == ([True] if evidence else [])


def test_with_nothing_installed_the_setup_rules_run_and_the_rest_are_unchecked(cli, connect):
    lying = pod("lying", container(gpus=2), annotations={"gpuledger.io/job": "lying", "gpuledger.io/gpu-count": "1"})
    objects = [
        stored(each) for each in (pod("missed"), lying, pod("system", namespace="kube-system"), pod("cpu", container()))
    ]
    connect(objects)
    shown = cli("audit", "-o", "json")
    assert (shown.status, found(shown)) == (1, {("missed-webhook", "missed"), ("missed-webhook", "lying")})
    assert len(shown.json()["unchecked"]) == 12
    del objects[:2]
    assert cli("audit").status == 2


def test_a_node_with_no_reader_keeps_a_clean_audit_from_passing(cli, connect, node):
    played(node, connect, [node_object("dark", {GPU: "8"})])
    shown = cli("audit")
    assert shown.status == 2 and "not on dark (no reader)" in shown.out


def test_the_manuals_example_is_what_the_command_prints(cli, connect, node):
    pods = [
        node.tenant("greedy", node.a, 0.2, gib=30, nodeName=node.name),
        node.tenant("notebook", node.a, 0, gib=4, nodeName=node.name),
        node.put(stored(pod("debug", container(), nodeName=node.name))),
    ]
    node.run(node.b, pods[2], "main", 0.5, gib=6)
    for each in pods[:2]:
        each["metadata"]["annotations"] = {"gpuledger.io/job": each["metadata"]["name"]}
    played(node, connect, [*pods, node_object(node.name, {GPU: "8"})])
    example = (ROOT / "docs/audit.md").read_text().partition("```text\n")[2].partition("```")[0]
    assert f"$ gpuledger audit {' '.join(IDLE)}\n{cli('audit', *IDLE).out}" == example
