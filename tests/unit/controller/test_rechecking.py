"""A finding clears only where its rule could be checked for it."""

from dataclasses import replace

import pytest

from gpuledger.audit.findings import Thresholds
from gpuledger.cluster.nodes import node_view
from gpuledger.cluster.setup import PluginConfig
from gpuledger.controller.rounds import RoundPolicy
from gpuledger.workloads.conventions import Conventions
from tests.testbed import objects
from tests.testbed.controller import Rig
from tests.testbed.faults import PLANTED, faulty_node
from tests.testbed.telling import Telling, idle_job, told, work

RULES = ("idle-holder", "memory-over-share", "unallocated-use")


@pytest.fixture
def rig(tmp_path):
    rig = Rig(tmp_path, RoundPolicy(Thresholds(idle_for=60), RULES), interval=30)
    Telling(rig, clear_after=60)
    return rig


def without(seen, **changes):
    return replace(seen, snapshot=replace(seen.snapshot, **changes))


def with_reader(seen, **changes):
    return without(seen, readers={node: replace(each, **changes) for node, each in seen.snapshot.readers.items()})


BLINDNESS = {
    "no metrics": lambda seen: without(seen, uses=None, readers={}),
    "its node's reader is away": lambda seen: without(seen, readers={}),
    "a stale reader": lambda seen: with_reader(seen, reading_age=600),
    "a reader with a new problem": lambda seen: with_reader(seen, problems=["kubelet"]),
    "a partial answer": lambda seen: replace(seen, warnings=["a store did not answer"]),
    "its series are missing": lambda seen: without(seen, uses=[]),
    "its use is unknown": lambda seen: without(seen, uses=[replace(use, idle_for=None) for use in seen.snapshot.uses]),
}


@pytest.mark.parametrize("blinded", BLINDNESS.values(), ids=BLINDNESS)
def test_what_cannot_be_checked_is_not_cleared(rig, blinded):
    _, pod = idle_job(rig)
    rig.node.run(rig.node.a, pod, "main", 0.2, 1.0)
    for _ in range(4):
        rig.wait(30)
        assert not rig.round(blinded(rig.seen())).verdict.findings
    assert told(rig) == ["opened"]
    rig.run(90)
    assert told(rig) == ["opened", "not-found"]


def test_a_problem_that_never_hid_it_does_not_keep_it_open(rig):
    seen = rig.seen
    rig.seen = lambda: with_reader(seen(), problems=["mig-hidden"])
    work(rig, idle_job(rig)[1], 120)
    assert told(rig) == ["opened", "not-found"]


def test_a_reader_that_restarts_clears_nothing(rig):
    rig.policy = rig.policy._replace(limits=Thresholds(idle_for=300))
    rig.start_job("lm")
    rig.run(330)
    rig.stop_reader()
    rig.run(90)
    rig.start_reader()
    rig.run(150)
    assert told(rig) == ["opened"] and rig.status("lm").findings[0].absent_since is None


def test_a_holder_that_the_audit_cannot_judge_yet_is_not_cleared(rig):
    rig.policy = rig.policy._replace(limits=Thresholds(idle_for=300))
    rig.start_job("lm")
    rig.run(330)
    rig.stop_reader()
    rig.wait(30)
    rig.start_reader()
    (usage,) = rig.runs("lm")
    rig.book.reset([usage.with_status(checkpoint=type(usage.status.checkpoint)())])
    rig.run(150)
    assert not rig.look.verdict.findings and told(rig) == ["opened"]


def test_a_pod_that_only_the_reader_knows_has_not_ended_because_the_reader_is_away(rig):
    pod = rig.node.put(rig.add(objects.pod("debug", objects.container(gpus=0))))
    process = rig.node.run(rig.node.a, pod, "main", 0.5, 1.0)
    rig.run(30)
    rig.stop_reader()
    rig.run(120)
    assert told(rig, "debug") == ["opened"]
    rig.node.end(process.pid)
    rig.start_reader()
    rig.run(120)
    assert told(rig, "debug") == ["opened", "not-found"]


def test_a_finding_about_a_node_waits_for_the_configmap_and_clears_when_the_node_leaves(rig):
    def with_config(content, *nodes):
        rig.wait(60)
        configs = {"n": PluginConfig("cm", content)} if content is not None else {}
        rig.round(without(rig.seen(), nodes=list(nodes), plugin_configs=configs))
        return told(rig, "n")

    rig.policy = rig.policy._replace(rules=["config-drift"])
    telling = Telling(rig, clear_after=60)
    node, wrong = node_view(objects.node("n", {objects.GPU: "1"}), {}, Conventions()), {"replicas": 2}
    assert with_config(wrong | {"renameByDefault": True}, node) == ["opened"] * 2
    assert len({each.id for each in rig.status("n").findings}) == 2
    telling.deliver()
    assert [(each["metadata"]["namespace"], each["involvedObject"]["kind"]) for each in telling.events] == [
        ("default", "Node")
    ] * 2
    assert [with_config(None, node) for _ in range(3)] == [[]] * 3
    assert [with_config(wrong, node) for _ in range(2)] == [[], ["not-found"]]
    assert with_config(None) == ["not-found", "node-left"]


def test_every_fault_of_a_node_clears_once_its_processes_have_gone(tmp_path):
    rig = Rig(tmp_path, RoundPolicy(Thresholds(idle_for=120)), interval=60)
    rig.node = faulty_node(tmp_path)
    rig.exporters = [rig.node.start_reader()]
    Telling(rig, clear_after=60)

    def rules():
        return {each.rule for usage in rig.book.usages() for each in usage.status.findings if each.told_as}

    rig.run(180)
    assert rules() == {rule for rule, _ in PLANTED}
    for pid in {each.pid for gpu in rig.node.gpus for each in gpu.workloads}:
        rig.node.end(pid)
    rig.node.gpus[2].leaked_memory = 0
    rig.run(180)
    assert rules() == {"idle-holder", "pending-holder", "double-allocated", "replicas-same-card"}
