"""`audit` from dcgm-exporter, from sidecars and from a mixture, on the real Prometheus. Each story is a cluster.

Times are hours from now.
"""

import csv
import time
from datetime import UTC, datetime
from itertools import pairwise

import pytest

from gpuledger.reader.export.exposition import render
from tests.testbed.api import api_of, kubeconfig, serving
from tests.testbed.dcgm import Exporter
from tests.testbed.histories import EPOCH, Hold, Life, Machine, World
from tests.testbed.objects import GPU, cards, container, owner, pod, sharing_labels, stored
from tests.testbed.objects import node as node_object
from tests.testbed.prometheus import History
from tests.testbed.simulated import Node
from tests.testbed.webhook import InProcess
from tests.unit.conftest import cli  # noqa: F401

HOUR, LATER = 3600, 0.2  # some of the future is needed for the time that the tests take
CLOCKS = ("start_time_seconds", "timestamp_seconds")  # how the names of our Unix times end
COUNTS = "--rule=idle-holder,low-use"
IDLE, LOW = "idle-holder", "low-use"


def turns(job, card, *edges_and_duties):
    """From an edge to the next, with the duty between them."""
    edges, duties = edges_and_duties[::2], edges_and_duties[1::2]
    return [Hold(job, span, card, duty=duty) for span, duty in zip(pairwise(edges), duties, strict=True)]


WASTE = [
    *turns("sleeper", 0, -7, 0.9, -2.5, 0, 9),
    *turns("busy", 1, -7, 0.9, 9),
    *turns("low", 2, -6.5, 0.1, 9),
    *turns("woke", 3, -7, 0.9, -4.6, 0, -3.4, 0.9, 9),  # no whole hour of it need be idle
    *turns("resting", 4, -7, 0.9, -0.8, 0, 9),
    *turns("low-ended", 5, -7, 0.1, -2),
    *turns("transcoder", 6, -7, 0, 9),
    *turns("loading", 7, -3, 0, 9),
]
NOW_WASTED = {(IDLE, "sleeper-0"), (LOW, "low-0")}
ONCE_WASTED = NOW_WASTED | {(IDLE, "woke-0"), (LOW, "low-ended-0")}


def with_other_use(series):
    """Video work on one card, and memory that grows on another."""
    for name, labels, times, values in series:
        holder = labels.get("exported_pod") or labels.get("pod_name") or labels.get("pod")
        if holder == "transcoder-0" and "ENC_UTIL" in name.upper():
            yield name, labels, times, values + (0.8 if name.endswith("RATIO") else 80)
        else:
            grows = holder == "loading-0" and "FB_USED" in name.upper()
            yield name, labels, times, values + grows * ((times - times[0]) // 1200)


def world(cluster, holds, count=1, lives=None, first=-8, **more):
    machine = Machine(holds, lives or [Life()], "n", cluster, count, serial=cluster)
    return World([machine], stored=(first, LATER), **more)


def stories():
    fields = {"fields": ("util", "used", "encoder")}
    yield with_other_use(Exporter(world("usual", WASTE, 9), **fields).series())
    bare = {"up": False, "kube_state": False}
    yield with_other_use(Exporter(world("new", WASTE, 9), "4.9", "honoured", **fields, **bare).series())
    yield with_other_use(Exporter(world("old", WASTE, 9), "1.x", "static", **fields, **bare).series())
    yield Exporter(world("well", turns("busy", 0, -7, 0.5, 9), 2), burst=20, **fields).series()
    sharers = [Hold(name, share=0.5, duty=0) for name in "ab"]
    yield Exporter(world("copies", sharers), sharing="vgpu", **fields, **bare).series()
    yield Exporter(world("turns", sharers), **fields, **bare).series()
    slices = [Hold("slice", share=3 / 7, duty=0), Hold("worker", share=2 / 7, duty=0.9)]
    yield Exporter(world("mig", slices, first=-7.5), mig={"GPU-mig-0": ("3g.40gb", "2g.20gb")}, profiling=True).series()
    yield Exporter(world("no-busy", slices), mig={"GPU-no-busy-0": ("3g.40gb", "2g.20gb")}).series()
    yield Exporter(world("unnamed", [Hold("hidden"), Hold("named", card=1)], 2), unnamed=["hidden"], **bare).series()
    yield Exporter(world("gap", turns("p", 0, -7, 0.9, -3.5, 0, 9), down=[(-3, -0.6)]), **fields).series()
    installed = world("installed", [*turns("early", 0, -7, 0, -4), *turns("p", 1, -7, 0.9, 9)], 2, [Life((-2, 9))])
    yield installed.series()
    yield Exporter(installed, **fields).series()


def sidecar_scrapes(folder, now):
    """Of real sidecars on a simulated node, each with its minute and its pod."""
    node = Node(folder, cards(2), 1, interval=10, name="n", epoch=now - 200 * 60)
    webhook, sidecars = InProcess(node_object("n", {GPU: "2"}, **sharing_labels(1))), {}
    duties = {"sleeper": 0, "woke": lambda elapsed: float(not 1800 < elapsed < 7200)}
    for (name, duty), gpu in zip(duties.items(), node.gpus, strict=True):
        made = node.put(stored(webhook.admit(pod(name, labels={"gpuledger.io/sidecar": "true"}))))
        sidecars[name] = node.start_sidecar(made, [gpu.uuid])
        node.run(gpu, made, "main", duty)
    for minute in range(-200, int(LATER * 60), 2):
        yield from ((minute, name, render(each)) for name, each in sidecars.items())
        node.advance(120)


@pytest.fixture(scope="module")
def now():
    return int(time.time())


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory, now):
    folder, history = tmp_path_factory.mktemp("prometheus"), History()
    for name, labels, times, values in (each for story in stories() for each in story):
        history.add(name, labels, times + now - EPOCH, values + (now - EPOCH) * name.endswith(CLOCKS))
    for minute, name, text in sidecar_scrapes(folder, now):
        history.scrape(text.replace(b'node="n"', b'node="n",cluster="sidecars"'), now + minute * 60, name)
    with history.served(folder) as url:
        yield url


@pytest.fixture
def audit(cli, prometheus):  # noqa: F811
    def call(cluster, *flags):
        shown = cli("audit", "--prometheus", prometheus, "--cluster", cluster, "-o", "json", *flags)
        assert shown.out, shown.err
        result = shown.json()
        found = {(each["rule"], each["pod"]) for each in result["findings"]}
        return shown.status, found, result

    return call


def reasons(result, rule=IDLE):
    return [each["reason"] for each in result["unchecked"] if each["rule"] == rule]


def blind(result):
    return [(each["node"], each["cause"], round(each["hours"], 1)) for each in result["blind"]]


def test_idle_and_little_used_holders_are_found_as_estimates_and_the_other_rules_are_unchecked(audit):
    status, found, result = audit("usual")
    assert (status, found, [each["source"] for each in result["sources"]]) == (1, NOW_WASTED, ["dcgm"])
    assert {(each["source"], each["job_name"], each["evidence"]) for each in result["findings"]} == {
        ("dcgm", "sleeper", "holds 1.00 of a card, idle for 2h: holding 28.0 GiB (an estimate from dcgm-exporter)"),
        ("dcgm", "low", "has held 1.00 of a card for 6h, and used 10% of that (an estimate from dcgm-exporter)"),
    }
    assert len({each["rule"] for each in result["unchecked"]} - {IDLE, LOW}) == len(result["unchecked"]) == 12


@pytest.mark.parametrize("cluster", ["usual", "new", "old"])
def test_the_past_has_the_waste_that_has_ended_under_each_of_the_exporters_names(audit, now, cluster):
    _, found, result = audit(cluster, COUNTS, "--since=7h")
    assert (found, len(result["findings"]), result["unchecked"], result["blind"]) == (ONCE_WASTED, 4, [], [])
    ago = {each["pod"]: (now - each["last_seen"]) / HOUR for each in result["findings"] if each["last_seen"] < now}
    assert ago == pytest.approx({"woke-0": 3.4, "low-ended-0": 2}, abs=0.06)


def test_waste_that_ended_before_the_period_is_left_out(audit):
    assert audit("new", COUNTS, "--since=1h")[1] == NOW_WASTED


def test_the_audit_is_clean_only_for_the_rules_that_the_source_supports(audit):
    assert audit("well", COUNTS, "--since=6h")[:2] == (0, set())
    status, _, result = audit("well", "--rule=idle-holder,wrong-device")
    why = "not on n (dcgm-exporter only): dcgm-exporter does not see which process uses a card"
    assert (status, result["unchecked"]) == (2, [{"rule": "wrong-device", "reason": why}])


UNKNOWN = {
    "copies": "not for team-a/a-0, team-a/b-0: dcgm-exporter cannot split a shared card's use",
    "turns": "not for team-a/a-0, team-a/b-0: dcgm-exporter cannot split a shared card's use",
    "no-busy": "not for team-a/slice-0, team-a/worker-0: Prometheus has no busy figure of dcgm-exporter for it",
    "unnamed": "not for some cards of n: dcgm-exporter names no holder, and there may be one",
    "gap": "cannot be checked yet for team-a/p-0/main: older than what Prometheus has of dcgm-exporter without a gap",
}


@pytest.mark.parametrize(("cluster", "why"), UNKNOWN.items(), ids=UNKNOWN)
def test_what_the_exporter_does_not_know_is_neither_idle_nor_clean(audit, cluster, why):
    status, found, result = audit(cluster, "--rule=idle-holder", "--since=6h")
    assert (status, found, reasons(result)[0]) == (2, set(), why)
    expected = {"unnamed": [("n", "holder not named", 6)], "gap": [("n", "not scraped", 2.4)]}
    assert blind(result) == expected.get(cluster, [])


def test_a_mig_instance_is_judged_by_its_own_engine(audit):
    (finding,) = audit("mig", COUNTS)[2]["findings"]
    assert (finding["pod"], finding["evidence"][:38]) == ("slice-0", "holds 0.50 of a card, idle for 7h: hol")
    assert finding["evidence"].endswith("it may have begun earlier)")


def test_hours_before_the_reader_was_installed_are_blind_only_for_what_the_exporter_cannot_see(audit):
    _, found, result = audit("installed", "--rule=idle-holder,wrong-device", "--since=6h")
    assert (found, result["blind"], reasons(result)) == ({(IDLE, "early-0")}, [], [])
    assert [each["source"] for each in result["sources"]] == ["gpuledger", "dcgm"]
    assert float(reasons(result, "wrong-device")[0].split()[2]) == pytest.approx(4, abs=0.15)
    _, found, result = audit("installed", "--rule=idle-holder", "--since=6h", "--source=gpuledger")
    assert (found, blind(result)) == (set(), [("", "no data", 4)])


def running(name, now, hours=7, **more):
    started = datetime.fromtimestamp(now - hours * HOUR, UTC).isoformat()
    return stored(pod(name, container(gpus=1), nodeName="n", **more), startTime=started)


def test_the_cluster_gives_jobs_exemptions_and_pending_pods(audit, now, tmp_path):
    exempt = {"gpuledger.io/exempt-until": "2999-01-01"}
    pods = [running("low-0", now, annotations=exempt), running("sleeper-0", now), running("unseen", now)]
    pods.append(running("woke-0", now, owned_by=owner("apps/v1", "StatefulSet", "notebook")))
    pods[1]["status"]["phase"] = "Pending"
    with serving(api_of(pods)) as api:
        flags = ("--kubeconfig", kubeconfig(tmp_path / "kubeconfig", api), "--since=7h")
        _, _, result = audit("new", "--rule=idle-holder,low-use,pending-holder", *flags)
    assert {(each["rule"], each["job_name"], each["source"]) for each in result["findings"]} == {
        ("pending-holder", "sleeper-0", "cluster"),
        (IDLE, "notebook", "dcgm"),
        (LOW, "low-ended-0", "dcgm"),
    }
    assert [each["pod"] for each in result["exempted"]] == ["low-0"]
    assert reasons(result) == ["not for team-a/unseen: dcgm-exporter does not name it"]


def test_sidecars_alone_give_their_pods_past_and_the_rest_is_unchecked(audit, now):
    status, found, result = audit("sidecars", "--since=3h")
    assert (status, found, blind(result)) == (1, {(IDLE, "sleeper"), (IDLE, "woke")}, [("n", "sidecars only", 3)])
    assert {each["source"] for each in (*result["findings"], *result["sources"])} == {"sidecar"}
    assert [each.partition(" h on ")[2] for each in (*reasons(result), *reasons(result, "stranded-memory"))] == [
        "n (sidecars only): there may be pods without a sidecar",
        "n (sidecars only): a sidecar sees only its own pod",
    ]


def test_the_source_is_on_screen_and_in_csv(cli, prometheus):  # noqa: F811
    flags = ("audit", "--prometheus", prometheus, "--cluster=mig", "--rule=idle-holder")
    assert "Source: dcgm-exporter. dcgm-exporter's busy figure is a snapshot" in cli(*flags).out
    table = cli(*flags, "-o", "csv")
    assert [row["source"] for row in csv.DictReader(table.out.splitlines())] == ["dcgm"]
    assert "Source: dcgm-exporter." in table.err
