"""Which jobs get a GPUUsage, what it says of them, and for how long."""

import json
import re

import pytest

from gpuledger.audit.findings import Thresholds
from gpuledger.controller.book import Urgency
from gpuledger.controller.receipt import has_expired
from gpuledger.controller.reclaiming.state import Reclaim
from gpuledger.controller.rounds import RoundPolicy
from gpuledger.controller.telling.state import Notice, OpenFinding
from gpuledger.controller.usage import JobPhase, JobReference, Usage
from gpuledger.simulator.machine import GIB
from tests.testbed import objects
from tests.testbed.controller import Rig


def written(rig):
    return [(key[1], urgency) for key, urgency in iter(lambda: rig.book.next_unwritten(0), None)]


def rules(rig, name):
    found = (finding.rule for finding in rig.look.jobs[rig.runs(name)[0].key].findings)
    return [rule for rule in found if rule != "missed-webhook"]


def test_a_receipt_outlives_its_job_for_the_time_that_is_set(tmp_path):
    rig = Rig(tmp_path, RoundPolicy(keep_for=1200))
    job, pod = rig.start_job("lm", 0.2, annotations={"gpuledger.io/user": "user-a", "gpuledger.io/queue": "root.a"})
    began = rig.now
    rig.run(420)
    rig.finish(pod, job)
    rig.run(120)
    rig.delete(pod, job)
    rig.run(1020)
    status = rig.status("lm")
    assert (status.phase, status.started_at, status.finished_at) == (JobPhase.SUCCEEDED, began, began + 420)
    assert (status.user, status.queue, status.held, status.peak_held) == ("user-a", "root.a", 0, 0.25)
    rig.run(120)
    assert rig.book.usages() == []


@pytest.mark.parametrize("is_deleted", [False, True])
def test_an_expired_receipt_does_not_come_back(tmp_path, is_deleted):
    rig = Rig(tmp_path, RoundPolicy(keep_for=30))
    job, pod = rig.start_job("lm", 0.2)
    rig.run(120)
    rig.delete(pod, job) if is_deleted else rig.finish(pod, job)
    rig.run(120)
    written(rig)
    rig.run(120)
    assert rig.book.usages() == [] and written(rig) == []


def test_each_run_under_one_name_has_its_own_receipt(rig):
    for seconds in (120, 240):
        job, pod = rig.start_job("lm", 0.2)
        rig.run(seconds)
        rig.delete(pod, job)  # and no round before the next one starts
    rig.run(60)
    first, second = rig.runs("lm")
    assert [round(each.status.held_hours * 4 * 60) for each in (first, second)] == [2, 4]
    assert first.name != second.name and {first.status.phase, second.status.phase} == {JobPhase.ENDED}


def test_a_job_that_only_a_label_names_gets_a_new_receipt_after_it_has_ended(rig):
    def run(name):
        return rig.start_pod(name, 0.2, annotations={"gpuledger.io/job": "sweep", "gpuledger.io/job-kind": "Pod"})

    first, second = run("a"), run("b")
    rig.run(120)
    rig.finish(first)
    rig.run(60)
    rig.finish(second)
    rig.run(1500)
    run("c")
    rig.run(60)
    assert [round(each.status.held_hours * 4 * 60) for each in rig.runs("sweep")] == [5, 1]


def test_a_deployment_keeps_its_receipt_while_it_is_scaled_to_zero(rig):
    web = rig.add(objects.deployment("web", kind="StatefulSet"))
    pod = rig.start_pod("web-0", 0.2, of=web)
    rig.run(120)
    web["spec"]["replicas"] = 0
    rig.delete(pod)
    rig.run(120)
    assert (rig.status("web").phase, rig.status("web").finished_at) == (JobPhase.SUSPENDED, None)
    web["spec"]["replicas"] = 1
    rig.start_pod("web-0", 0.2, of=web)
    rig.run(120)
    assert (rig.status("web").phase, round(rig.status("web").held_hours * 4 * 60)) == (JobPhase.RUNNING, 4)


def test_a_job_that_waits_has_held_nothing_and_is_written_once(rig):
    rig.add(objects.job("waits"))
    rig.add(objects.kubeflow_job("TFJob", "on-cpus", Worker=(2, 0)))
    rig.run(60)
    ((_, urgency),) = written(rig)
    status = rig.status("waits")
    assert (urgency, status.phase, status.held, status.held_hours) == (Urgency.NEW, JobPhase.PENDING, 0, 0)
    rig.restart()
    rig.run(120)
    assert written(rig) == []


def test_a_job_that_has_changed_is_written_before_those_whose_figures_have_moved(rig):
    rig.start_job("steady", 0.2)
    job, pod = rig.start_job("ends", 0.2)
    rig.run(120)
    written(rig)
    rig.run(60)
    rig.start_job("new", 0.2)
    rig.finish(pod, job)
    rig.run(60)
    order = [(name.split("-")[1], urgency) for name, urgency in written(rig)]
    assert order == [("ends", Urgency.CHANGED), ("new", Urgency.NEW), ("steady", Urgency.FIGURES)]


def test_idle_time_goes_on_across_restarts_and_reaches_the_audit(tmp_path):
    rig = Rig(tmp_path, RoundPolicy(Thresholds(idle_for=800)))
    rig.start_job("notebook", 0)
    rig.run(600)
    since = rig.status("notebook").idle_since
    rig.stop_reader()
    rig.wait(30)
    rig.start_reader()
    rig.restart()
    rig.run(180)
    assert rules(rig, "notebook") == []
    rig.run(60)
    status = rig.status("notebook")
    assert (status.idle_since, status.idle_seconds) == (since, pytest.approx(840, abs=20))
    assert rules(rig, "notebook") == ["idle-holder"]


@pytest.mark.parametrize("what", ["works", "has allocated", "allocates", "is long unseen"])
def test_idle_time_starts_anew_if_the_job_may_have_worked(rig, what):
    rig.start_job("notebook", 0)
    (work,) = rig.node.a.workloads
    rig.run(600)
    rig.stop_reader()
    work.memory += GIB * (what == "has allocated")
    rig.wait(1200 if what == "is long unseen" else 5)
    rig.start_reader()
    rig.wait(60)
    work.memory += GIB * (what == "allocates")
    work.duty = 0.5 * (what == "works")
    rig.wait(10)
    work.duty = 0
    rig.wait(60)
    rig.run(60)
    assert 100 < rig.status("notebook").idle_seconds < 200


def test_a_job_is_idle_only_while_all_of_its_cards_are(rig):
    job, _ = rig.start_job("lm")
    other = rig.start_pod("lm-1", 0.5, of=job, gpu=rig.node.b)
    rig.run(180)
    assert rig.status("lm").idle_since is None
    rig.finish(other)
    rig.run(60)
    assert rig.status("lm").idle_seconds == pytest.approx(240, abs=10)


def test_a_pod_that_takes_a_card_without_asking_has_a_receipt_and_a_host_process_has_the_nodes(rig):
    sneak = rig.node.put(rig.add(objects.pod("sneak", objects.container(), namespace="team-b")))
    rig.node.run(rig.node.a, sneak, "main", 0.5)
    rig.node.run(rig.node.b, None, "", 0.5)
    rig.run(240)
    (own,), (node,) = rig.runs("sneak"), rig.runs("gpu-node")
    assert (own.namespace, own.status.held_hours) == ("team-b", 0)
    assert own.status.busy_hours == pytest.approx(120 / 3600, rel=0.1)
    assert (node.namespace, node.job.kind) == ("gpuledger", "Node")
    assert rules(rig, "sneak") == ["unallocated-use"] and "unallocated-use" in rules(rig, "gpu-node")
    rig.node.b.workloads.clear()
    rig.run(240)
    assert rig.runs("gpu-node") == []


def test_a_receipt_is_the_same_after_it_was_stored(rig):
    rig.start_job("lm", 0.2)
    rig.run(120)
    before = rig.book.usages()
    rig.restart()
    assert rig.book.usages() == before


@pytest.mark.parametrize("checkpoint", ["2:abc", "1:abc", "1:eJyLjgUAARUAuQ==x", "", 7])
def test_a_checkpoint_that_cannot_be_read_is_refused(checkpoint):
    stored = {"spec": {"job": {"kind": "Job", "name": "lm"}}, "status": {"checkpoint": checkpoint}}
    with pytest.raises(ValueError, match="checkpoint"):
        Usage.of(stored)


@pytest.mark.parametrize("name", ["lm", "Über_job.v2", "-", "x" * 253, "名前", "a/../b", "\ud800"])
def test_any_job_gives_a_valid_name(name):
    usage = Usage.opened("team-a", JobReference.model_construct(kind="", name=name, uid="u"), 0)
    assert re.fullmatch("[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", usage.name), json.dumps(usage.name)


def test_a_run_that_waits_does_not_take_the_receipt_of_one_that_was_never_listed(rig):
    brief = rig.start_job("lm", 0.2)
    rig.wait(30)
    rig.delete(*brief)
    rig.run(60)
    rig.add(objects.job("lm"))
    rig.run(60)
    assert [(each.status.phase, bool(each.status.held_hours)) for each in rig.runs("lm")] == [
        (JobPhase.ENDED, True),
        (JobPhase.PENDING, False),
    ]


def test_a_job_with_a_pod_that_nothing_sees_is_not_called_idle(rig):
    job, _ = rig.start_job("lm")
    rig.add(objects.pod("lm-1", owned_by=objects.owner_of(job), nodeName="dark"))
    rig.wait(90)
    rig.round()
    assert (rig.status("lm").idle_since, rig.status("lm").lacks_a_part) == (None, True)


def test_a_pod_that_ended_before_the_time_of_receipts_adds_nothing(tmp_path):
    rig = Rig(tmp_path, RoundPolicy(keep_for=30))
    _, pod = rig.start_job("sweep", annotations={"gpuledger.io/gpu-share": "0.25"})
    rig.wait(20)
    rig.finish(pod)
    rig.wait(40)
    rig.round()
    assert (rig.status("sweep").phase, rig.status("sweep").held_hours) == (JobPhase.PENDING, 0)


@pytest.mark.parametrize(
    "waiting",
    [
        {"notices": (Notice(id="n", kind="cleared", at=0, text=""),)},
        {"findings": (OpenFinding(id="f", rule="r", severity="high", evidence="", fix="", since=0),)},
        {"reclaim": Reclaim.model_construct(acted_at=900)},
    ],
)
def test_a_receipt_stays_while_something_rests_on_it(waiting):
    usage = Usage("team-a", "job-lm", JobReference(kind="Job", name="lm")).with_status(finished_at=0)
    assert has_expired(usage, 1000, 30) and not has_expired(usage.with_status(**waiting), 1000, 30)
