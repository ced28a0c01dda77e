"""A job's hours, against what the simulated node really did. A replica is a quarter of a card."""

import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuledger.controller.usage import JobPhase
from gpuledger.sources.choice import SourceKind
from gpuledger.sources.snapshot import Count, holding_of
from tests.testbed import objects
from tests.testbed.controller import Rig

GIB = 1024**3


def hours(seconds, share=0.25, slack=8):
    return pytest.approx(seconds * share / 3600, abs=slack * share / 3600)


def test_a_running_job_has_its_figures(rig):
    rig.start_job("lm", 0.2, gib=4)
    rig.run(420)
    status = rig.status("lm")
    assert (status.phase, status.held, status.busy) == (JobPhase.RUNNING, 0.25, pytest.approx(0.2, abs=0.03))
    assert (status.held_hours, status.busy_hours, status.unknown_hours) == (hours(420), hours(420, 0.2, 30), 0)
    assert (status.peak_memory_bytes, status.card_memory_bytes, status.idle_since) == (4 * GIB, 48 * GIB, None)
    assert not status.estimated and not status.lacks_hours


@pytest.mark.parametrize("away", [0, 240, 1800])
def test_hours_are_counted_once_across_a_restart_of_the_controller(rig, away):
    rig.start_job("lm", 0.2)
    rig.run(180)
    rig.restart()
    rig.wait(away)
    rig.run(120)
    status = rig.status("lm")
    assert (status.held_hours, status.busy_hours) == (hours(300 + away), hours(300 + away, 0.2, 30 + away / 30))
    assert status.unknown_hours == 0


def test_a_controller_that_starts_from_an_older_copy_counts_nothing_twice(rig):
    rig.start_job("lm", 0.2)
    rig.run(120)
    older = rig.book.usages()
    rig.run(300)
    rig.book.reset(older)
    rig.run(60)
    assert rig.status("lm").held_hours == hours(480)


@pytest.mark.parametrize("is_watched", [True, False])
def test_the_time_without_a_reader_is_held_and_unknown(rig, is_watched):
    rig.start_job("lm", 0.2)
    rig.run(120)
    rig.stop_reader()
    (rig.run if is_watched else rig.wait)(180)
    rig.start_reader()
    (rig.run if is_watched else rig.wait)(240)  # so the new counters have overtaken the old
    rig.round()
    status = rig.status("lm")
    assert (status.held_hours, status.unknown_hours) == (hours(540), hours(180))
    assert status.busy_hours == hours(360, 0.2, 30)


def test_while_no_source_answers_the_present_is_unknown_and_not_zero(rig):
    rig.start_job("lm", 0.2)
    rig.run(120)
    unreachable = rig.exporters.pop()
    rig.run(180)
    status = rig.status("lm")
    assert (status.held, status.busy, status.memory_bytes, status.idle_since) == (None,) * 4
    assert (status.held_hours, status.unknown_hours) == (hours(300), hours(180))
    rig.exporters.append(unreachable)
    rig.run(60)
    assert (rig.status("lm").held_hours, rig.status("lm").unknown_hours) == (hours(360), 0)


def test_a_late_copy_of_a_scrape_adds_nothing(rig):
    rig.start_job("lm", 0.2)
    rig.run(120)
    late = rig.scraped()
    rig.run(60)
    rig.round(rig.seen(late))
    rig.run(60)
    assert rig.status("lm").held_hours == hours(240)


def test_a_store_that_goes_back_to_the_ended_reader_adds_nothing(rig):
    rig.start_job("lm", 0.2)
    rig.run(600)
    ended = rig.scraped()
    rig.stop_reader()
    rig.start_reader()
    rig.run(60)
    rig.round(rig.seen(ended))
    rig.run(60)
    assert (rig.status("lm").held_hours, rig.status("lm").unknown_hours) == (hours(720), 0)


def test_the_old_counters_beside_the_new_start_are_not_counted_again(rig):
    rig.start_job("lm", 0.2)
    rig.run(600)
    mixed = rig.seen()
    rig.stop_reader()
    rig.start_reader()
    rig.wait(10)
    mixed.snapshot.lives = rig.seen().snapshot.lives
    rig.round(mixed)
    rig.run(60)
    assert rig.status("lm").held_hours == hours(670)


def test_a_job_that_is_older_than_its_reader_has_that_time_as_unknown(rig):
    rig.stop_reader()
    rig.start_job("lm", 0.2)
    rig.wait(600)
    rig.start_reader()
    rig.run(120)
    assert (rig.status("lm").held_hours, rig.status("lm").unknown_hours) == (hours(720), hours(600))


def test_what_a_store_kept_of_an_earlier_reader_is_taken_once(rig):
    rig.start_job("lm")
    rig.wait(600)
    before = rig.seen().snapshot
    earlier = {holding_of(use): [Count(before.lives["gpu-node"], use)] for use in before.uses}
    rig.stop_reader()
    rig.start_reader()
    for _ in range(2):
        rig.wait(60)
        (seen := rig.seen()).snapshot.earlier = earlier
        rig.round(seen)
    status = rig.status("lm")
    assert (status.held_hours, status.unknown_hours) == (hours(720), 0)
    assert status.idle_seconds == pytest.approx(720, abs=15)


def test_a_job_that_nothing_measured_has_no_hours_rather_than_none(rig):
    rig.stop_reader()
    rig.start_job("lm", 0.2)
    rig.run(120)
    status = rig.status("lm")
    assert (status.held_hours, status.busy_hours, status.unknown_hours, status.lacks_hours) == (None, None, None, True)


@pytest.mark.parametrize(("recorded", "held"), [("0.25", hours(120)), ("1e9", None), ("-1", None), ("much", None)])
def test_with_no_source_the_request_gives_an_estimate_of_the_held_hours(rig, recorded, held):
    rig.stop_reader()
    rig.start_job("lm", 0.2, annotations={"gpuledger.io/gpu-share": recorded})
    rig.run(120)
    status = rig.status("lm")
    assert (status.held_hours, status.unknown_hours, status.busy_hours) == (held, held, None)
    assert status.estimated or status.lacks_hours


def test_a_recorded_share_changes_no_measured_hour(rig):
    rig.start_job("lm", 0.2, annotations={"gpuledger.io/gpu-share": "0.01"})
    rig.run(300)
    assert (rig.status("lm").held_hours, rig.status("lm").estimated) == (hours(300), None)


def test_pods_that_come_and_go_add_up_and_leave_no_marks(rig):
    job = rig.add(objects.job("sweep"))
    for number in range(3):
        pod = rig.start_pod(f"sweep-{number}", 0.2, of=job)
        rig.run(120)
        rig.finish(pod) if number else rig.delete(pod)
    rig.run(1500)
    rig.restart()
    rig.run(120)
    status = rig.status("sweep")
    assert (status.held_hours, status.unknown_hours, status.checkpoint.pods) == (hours(360, slack=16), 0, {})


def test_a_job_that_lived_between_two_rounds_gets_its_receipt(rig):
    job, pod = rig.start_job("brief", 0.2)
    rig.wait(30)
    rig.delete(job, pod)
    rig.run(1500)
    assert (rig.status("brief").phase, rig.status("brief").held_hours) == (JobPhase.ENDED, hours(30))


def test_a_job_that_finished_while_the_controller_was_away_has_the_rest_as_unknown(rig):
    job, pod = rig.start_job("lm", 0.2)
    rig.run(120)
    rig.wait(180)
    rig.finish(pod, job)
    rig.wait(600)
    rig.run(60)
    assert (rig.status("lm").held_hours, rig.status("lm").unknown_hours) == (hours(300), hours(180))


def test_a_job_that_was_deleted_while_the_controller_was_away_says_that_hours_are_missing(rig):
    job, pod = rig.start_job("lm", 0.2)
    rig.run(120)
    rig.wait(180)
    rig.delete(pod, job)
    rig.wait(600)
    rig.run(1500)
    assert (rig.status("lm").held_hours, rig.status("lm").lacks_hours) == (hours(120), True)


def test_a_finished_job_whose_pods_were_never_seen_does_not_have_zero_hours(rig):
    job, pod = rig.start_job("lm", 0.2)
    rig.wait(60)
    rig.finish(pod, job)
    rig.delete(pod)
    rig.wait(600)
    rig.run(60)
    rig.delete(job)
    rig.run(60)
    assert (rig.status("lm").held_hours, rig.status("lm").lacks_hours) == (None, True)


def as_source(seen, source):
    for use in seen.snapshot.uses:
        use.source = source
        if source is SourceKind.DCGM:
            use.held_seconds = use.busy_seconds = use.idle_seconds = use.unobserved_seconds = use.idle_for = None
            use.labels["pod_uid"], use.info = "", [{"busy_basis": "estimated", "held_basis": "allocated"}]
    return seen


def run_with(rig, source, seconds):
    for _ in range(seconds // 60):
        rig.wait(60)
        rig.round(as_source(rig.seen(), source))


def test_snapshots_of_dcgm_exporter_are_summed_as_an_estimate(rig):
    rig.start_job("lm", 0.2)
    run_with(rig, SourceKind.DCGM, 600)
    status = rig.status("lm")
    assert (status.held_hours, status.busy_hours, status.estimated) == (hours(540), hours(540, 0.2, 40), True)
    rig.wait(600)
    run_with(rig, SourceKind.DCGM, 60)
    assert (rig.status("lm").held_hours, rig.status("lm").unknown_hours) == (hours(1260), hours(720))


@pytest.mark.parametrize("other", [SourceKind.DCGM, SourceKind.SIDECAR])
def test_time_that_two_sources_saw_is_counted_once(rig, other):
    rig.start_job("lm", 0.2)
    rig.run(300)
    run_with(rig, other, 300)
    rig.run(300)
    status = rig.status("lm")
    assert (status.held_hours, status.busy_hours) == (hours(900), hours(900, 0.2, 60))


def test_a_sidecar_is_counted_across_its_restart_and_not_for_a_late_scrape(rig):
    rig.start_job("lm", 0.2)
    run_with(rig, SourceKind.SIDECAR, 300)
    late = as_source(rig.seen(), SourceKind.SIDECAR)
    run_with(rig, SourceKind.SIDECAR, 60)
    rig.round(late)
    rig.stop_reader()
    rig.start_reader()
    run_with(rig, SourceKind.SIDECAR, 120)
    assert (rig.status("lm").held_hours, rig.status("lm").unknown_hours) == (hours(480), 0)


def test_a_placeholder_is_held_and_reserved_and_neither_idle_nor_unknown(rig):
    _, pod = rig.start_job("gang", 0.2)
    marks = {"yunikorn.apache.org/placeholder": "true", "yunikorn.apache.org/task-group-name": "workers"}
    rig.start_pod("tg-gang-1", of=pod, annotations=marks, labels={"placeholder": "true"}, schedulerName="yunikorn")
    rig.run(300)
    status = rig.status("gang")
    assert (status.held_hours, status.reserved_hours) == (hours(600, slack=16), hours(300))
    assert (status.unknown_hours, status.held, status.peak_held) == (0, 0.25, 0.25)


@settings(max_examples=12)
@given(st.lists(st.sampled_from(["run", "away", "reader", "unreachable", "controller", "late"]), max_size=8))
def test_any_run_of_faults_leaves_the_held_hours_right(tmp_path_factory, events):
    rig = Rig(tmp_path_factory.mktemp("rig"))
    began, _ = rig.now, rig.start_job("lm", 0.2)
    rig.run(60)
    late = rig.scraped()
    for event in events:
        if event == "reader":
            rig.stop_reader()
            rig.wait(20)
            rig.start_reader()
        elif event == "controller":
            rig.restart()
        elif event == "unreachable":
            exporter = rig.exporters.pop()
            rig.run(60)
            rig.exporters.append(exporter)
        elif event == "late":
            rig.round(rig.seen(late))
        else:
            late = rig.scraped()
            (rig.run if event == "run" else rig.wait)(60)
    rig.run(60)
    status = rig.status("lm")
    assert status.held_hours == hours(rig.now - began, slack=16)
    assert status.busy_hours == hours((status.held_hours - status.unknown_hours) * 4 * 3600, 0.2, 30)


@pytest.mark.parametrize("figure", ["held", "busy", "memory", "idle_for", "held_seconds", "busy_seconds"])
@pytest.mark.parametrize("value", [1e300, -1, 1e-320])
def test_an_absurd_figure_of_a_sidecar_breaks_nothing(rig, figure, value):
    rig.start_job("lm", 0)
    rig.wait(10)
    seen = as_source(rig.seen(), SourceKind.SIDECAR)
    setattr(seen.snapshot.uses[0], figure, value)
    rig.round(seen)
    assert orjson.dumps(rig.runs("lm")[0].as_json())
    rig.restart()
    assert 0 <= (rig.status("lm").held_hours or 0) < 0.01 and 0 <= (rig.status("lm").busy_hours or 0) < 0.01
