"""From the rules' findings to a verdict: their order, the past, exemptions, and what could not be checked."""

import time
from types import SimpleNamespace

import pytest

from gpuledger.audit.exemptions import exempt_until, unreadable
from gpuledger.audit.findings import Finding, Severity, Subject, Thresholds
from gpuledger.audit.rules import RULES, audit, unchecked_in_the_past
from gpuledger.cluster.nodes import node_view
from gpuledger.cluster.setup import PluginConfig
from gpuledger.sources.figures import ReaderState
from gpuledger.sources.snapshot import Snapshot
from gpuledger.workloads.conventions import Conventions
from tests.testbed.objects import GPU, B, node
from tests.testbed.snapshots import GIB, NOW, holder, snapshot

UNTIL, ONLY = "gpuledger.io/exempt-until", "gpuledger.io/exempt-rules"
REASONS = {"uses": "no metrics", "stalled": "no Prometheus", "pods": "no pods", "nodes": "no nodes"}


def verdict(present, rules=RULES, past=()):
    return audit(present, rules, Thresholds(), REASONS, past)


def gpu_node(name, slots=8):
    return node_view(node(name, {GPU: str(slots)}), {}, Conventions())


def test_findings_come_worst_first_then_by_rule_and_subject():
    things = (
        holder("z", idle_for=3600),
        holder("a", B, idle_for=3600, memory=20 * GIB),
        holder("y", devices=2),
        holder("x", idle_for=3600, allocator="dra"),
    )
    assert [(each.rule, each.subject.pod) for each in verdict(snapshot(*things)).findings] == [
        ("double-allocated", "x"),
        ("replicas-same-card", "y"),
        ("idle-holder", "x"),
        ("idle-holder", "z"),
        ("idle-holder", "a"),
        ("memory-over-share", "a"),
    ]


def test_a_fault_is_one_finding_with_its_latest_evidence():
    past = [
        snapshot(holder("ended", idle_for=hours * 3600), holder("lasts", idle_for=hours * 3600), moment=NOW - ago)
        for hours, ago in ((1, 7200), (2, 3600))
    ]
    found = verdict(snapshot(holder("lasts", idle_for=3 * 3600)), past=past).findings
    assert [(each.subject.pod, each.evidence.partition(":")[0], each.last_seen) for each in found] == [
        ("ended", "holds 0.25 of a card, idle for 2h", NOW - 3600),
        ("lasts", "holds 0.25 of a card, idle for 3h", NOW),
    ]


def test_a_node_keeps_each_of_its_setup_findings():
    config = PluginConfig("cm", {"renameByDefault": True, "replicas": 4})
    found = verdict(Snapshot(NOW, nodes=[gpu_node("n")], plugin_configs={"n": config})).findings
    assert [each.evidence.split()[1] for each in found] == ["renameByDefault", "replicas"]


def test_only_the_rules_that_are_asked_for_run():
    found = verdict(snapshot(holder("p", devices=2, idle_for=3600)), ["idle-holder"]).findings
    assert [each.rule for each in found] == ["idle-holder"]


MISSING = {
    "no metrics": (["idle-holder", "wrong-device"], [("no metrics", True)] * 2),
    "no cluster": (["config-drift", "missed-webhook"], [("no nodes", True), ("no pods", True)]),
    "Prometheus is optional": (["possibly-stalled", "idle-holder"], [("no Prometheus", False), ("no metrics", True)]),
    "unless nothing else is asked for": (["possibly-stalled"], [("no Prometheus", True)]),
}


@pytest.mark.parametrize(("rules", "expected"), MISSING.values(), ids=MISSING)
def test_a_rule_that_lacks_its_input_is_unchecked(rules, expected):
    assert verdict(Snapshot(NOW), rules).unchecked == [
        (rule, *each) for rule, each in zip(rules, expected, strict=True)
    ]


def test_a_rule_with_no_history_is_unchecked_for_the_past_and_fails_only_alone():
    reason = "not for the past: no metric records a pod's annotations"
    assert list(unchecked_in_the_past(["idle-holder", "missed-webhook"])) == [("missed-webhook", reason, False)]
    assert list(unchecked_in_the_past(["missed-webhook"])) == [("missed-webhook", reason, True)]
    assert [each.is_failure for each in unchecked_in_the_past(["missed-webhook", "config-drift"])] == [True, True]


def placed(node_name, devices=1, is_allocated=True):
    return SimpleNamespace(node=node_name, devices=devices, is_allocated=is_allocated)


def dark(count):
    return {"nodes": [gpu_node(name) for name in "abcdefghijkl"[:count]]}


TEN_DARK = ", ".join(f"{name} (no reader)" for name in "abcdefghij")
BLIND = {
    "every node has a sound reader": (dark(1) | {"readers": {"a": ReaderState(0)}}, ""),
    "a node with no GPU": ({"nodes": [gpu_node("a", 0)]}, ""),
    "a GPU node, and a GPU pod's node": (dark(1) | {"pods": [placed("b")]}, "a (no reader), b (no reader)"),
    "pods that hold nothing": ({"pods": [placed("a", 0), placed("b", is_allocated=False)]}, ""),
    "problems": ({"readers": {"a": ReaderState(0, ["kubelet", "yunikorn", "paused"])}}, "a (kubelet, paused)"),
    "a harmless problem, and one that we do not know": ({"readers": {"a": ReaderState(0, ["yunikorn", "new"])}}, ""),
    "ten nodes": (dark(10), TEN_DARK),
    "eleven nodes": (dark(11), f"{TEN_DARK} and 1 more"),
}


@pytest.mark.parametrize(("cluster", "where"), BLIND.values(), ids=BLIND)
def test_what_cannot_be_seen_is_never_clean(cluster, where):
    present = snapshot(**{"stalled": set(), "nodes": []} | cluster)
    expected = [(rule, f"not on {where}", True) for rule in ("idle-holder", "possibly-stalled") if where]
    assert verdict(present, ["idle-holder", "possibly-stalled", "config-drift"]).unchecked == expected


IDLE = Finding("idle-holder", Severity.WARNING, Subject("n", "", "ns", "p", "main", "Job", "lm"), "", "", NOW)
POD = ("pod", "ns", "p")
# NOW is 2027-01-15 08:00 UTC.
EXEMPTIONS = {
    "on the pod": (POD, {UNTIL: "2027-02-01"}, True),
    "on the job": (("job", "ns", "Job", "lm"), {UNTIL: "2027-02-01"}, True),
    "on the namespace": (("namespace", "ns"), {UNTIL: "2027-02-01"}, True),
    "on the node": (("node", "n"), {UNTIL: "2027-02-01"}, True),
    "on a pod of that name elsewhere": (("pod", "other", "p"), {UNTIL: "2027-02-01"}, False),
    "through today": (POD, {UNTIL: " 2027-01-15 "}, True),
    "through yesterday": (POD, {UNTIL: "2027-01-14"}, False),
    "for one more second": (POD, {UNTIL: "2027-01-15T08:00:01"}, True),
    "until this moment": (POD, {UNTIL: "2027-01-15T08:00"}, False),
    "until seven this morning": (POD, {UNTIL: "2027-01-15T07"}, False),
    "until nine in a zone where that has passed": (POD, {UNTIL: "2027-01-15T09:00+02:00"}, False),
    "for this rule among others": (POD, {UNTIL: "2027-02-01", ONLY: "wrong-device,idle-holder config-drift"}, True),
    "for another rule": (POD, {UNTIL: "2027-02-01", ONLY: "wrong-device"}, False),
    "with no date": (POD, {ONLY: "idle-holder"}, False),
    "for ever": (POD, {UNTIL: "forever"}, False),
    "through the last day that there is": (POD, {UNTIL: "9999-12-31"}, False),
}


@pytest.fixture
def _far_from_utc(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "FAR-12")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.usefixtures("_far_from_utc")
@pytest.mark.parametrize(("place", "annotations", "is_exempt"), EXEMPTIONS.values(), ids=EXEMPTIONS)
def test_an_exemption_holds_where_and_until_when_it_says(place, annotations, is_exempt):
    assert exempt_until(IDLE, {place: annotations}, NOW) == (annotations[UNTIL] if is_exempt else "")


def test_an_exempted_finding_is_listed_apart_with_its_date():
    annotations = {POD: {UNTIL: "2027-01-01"}, ("job", "ns", "Job", "p"): {UNTIL: "2027-02-01"}}
    result = verdict(snapshot(holder("p", idle_for=3600), holder("q", idle_for=3600), annotations=annotations))
    assert [each.subject.pod for each in result.findings] == ["q"]
    assert [(each.subject.pod, until) for each, until in result.exempted] == [("p", "2027-02-01")]


def test_an_exemption_with_no_readable_date_is_reported():
    annotations = {
        POD: {UNTIL: "forever"},
        ("node", "n"): {ONLY: "idle-holder"},
        ("node", "expired"): {UNTIL: "2020-01-01"},
        ("node", "plain"): {"other": "x"},
    }
    assert list(unreadable(annotations)) == [
        f"The exemption on {place} does not count: gpuledger.io/exempt-until must be a date like 2027-01-31."
        for place in ("pod ns/p", "node n")
    ]
