"""From the warning to the stop, and what comes after it."""

import shlex

import pytest

from gpuledger.audit.exemptions import UNTIL
from gpuledger.cluster.errors import ApiError
from gpuledger.controller.model import rfc3339
from gpuledger.controller.reclaiming.aftermath import SOON
from gpuledger.workloads.reclaim_wishes import AFTER
from tests.testbed.reclaiming import GRACE, Killed

LONG_ENOUGH = GRACE + 180
STOPPED = ["warning", "reclaimed"]


@pytest.fixture(autouse=True)
def soon(site):
    site.namespaces["team-a"][AFTER] = "2m"


@pytest.fixture
def lm(site):
    started = site.start_job("lm", 0.0)
    site.run_until_warned()
    return started


def raising(error):
    def hook():
        raise error

    return hook


def test_it_warns_waits_and_stops_and_says_how_to_keep_and_undo(site, lm):
    (job, _), warned = lm, site.now
    assert f"Job lm will be suspended at {rfc3339(warned + GRACE)} or later" in site.last_text()
    assert f"run: kubectl annotate job.batch/lm -n team-a --overwrite {UNTIL}=2027-01-22" in site.last_text()
    site.run(GRACE)
    assert "suspend" not in job["spec"]
    site.run(LONG_ENOUGH)
    assert job["spec"]["suspend"] is True and site.api.patched == ["lm"] and site.told() == STOPPED
    notice = site.notices[-1][1]
    assert "reclaims them after 2m. Job lm was suspended." in notice.text and notice.event_reason == "GpuReclaimed"
    assert shlex.split(notice.undo)[-1] == '{"spec":{"suspend":false}}'
    assert (site.metric("warnings_total"), site.metric("actions_total")) == (1, 1)


def test_the_grace_counts_from_the_delivery(site):
    site.start_job("lm", 0.0)
    site.receiver = "down"
    site.run(600)
    assert site.metric("vetoes_total", reason="undelivered") > 4
    site.receiver = "up"
    site.run(60 + GRACE)
    assert not site.api.patched
    site.run(180)
    assert site.told() == STOPPED


def test_a_warning_that_was_refused_for_good_stops_nothing(site):
    site.start_job("lm", 0.0)
    site.receiver = "refusing"
    site.run(300)
    site.book.update(site.runs("lm")[0].key, lambda usage: usage.with_status(undelivered=None), 0)
    site.run(LONG_ENOUGH)
    assert (site.api.patched, site.told()) == ([], ["warning"])


def test_a_shorter_grace_does_not_shorten_a_warning(site, lm):
    site.run(60)
    site.restart(grace=1)
    site.run(GRACE - 60)
    assert not site.api.patched


@pytest.mark.parametrize("is_video", [False, True])
def test_use_while_the_controller_is_away_withdraws_the_warning(site, lm, is_video):
    workload = site.workloads(lm[1])[0]
    workload.decoder, workload.duty = (0.3, 0.0) if is_video else (0.0, 0.3)
    site.wait(10)
    workload.decoder = workload.duty = 0.0
    site.wait(LONG_ENOUGH)
    site.restart()
    site.run(120)
    assert not site.api.patched and site.told()[:2] == ["warning", "cancelled"]


WITHDRAWALS = {
    "no longer asks": lambda site: site.namespaces["team-a"].clear(),
    "idle for long enough": lambda site: site.namespaces["team-a"].update({AFTER: "4h"}),
    "now a dry run": lambda site: site.restart(is_on=False),
}


@pytest.mark.parametrize("why", WITHDRAWALS)
def test_a_change_of_mind_withdraws_the_warning(site, lm, why):
    WITHDRAWALS[why](site)
    site.run(LONG_ENOUGH)
    assert not site.api.patched and site.told()[:2] == ["warning", "cancelled"] and why in site.notices[1][1].text


def test_a_dry_run_says_it_once_and_is_no_warning(site):
    site.restart(is_on=False)
    _, pod = site.start_job("lm", 0.0)
    site.run(240)
    site.restart()
    site.run(LONG_ENOUGH)
    assert site.told() == ["dry-run"] and "Job lm would be suspended 3m after a warning" in site.last_text()
    site.work(pod)
    site.run(240)
    assert site.told() == ["dry-run"] * 2
    site.restart(is_on=True)
    site.run(GRACE)
    assert site.told()[2:] == ["warning"] and not site.api.patched


@pytest.mark.parametrize("error", [Killed(), ApiError("no answer")])
@pytest.mark.parametrize("moment", ["list", "stored", "patch", "patched"])
def test_it_is_done_and_said_once_wherever_it_breaks_off(site, lm, moment, error):
    site.api.hooks[moment] = raising(error if moment != "stored" else Killed())
    site.run(LONG_ENOUGH + 180)
    assert not site.api.hooks and site.api.patched == ["lm"] and site.told() == STOPPED


def test_a_stop_that_was_undone_before_the_restart_is_not_made_again(site, lm):
    def undo_and_die():
        site.change(lm[0], {"spec": {"suspend": False}})
        raise Killed

    site.api.hooks["patched"] = undo_and_die
    site.run(LONG_ENOUGH + 180)
    assert site.api.patched == ["lm"] and site.told() == [*STOPPED, "skipped"]


def replaced(site, job):
    job["metadata"]["uid"] = "another"


AT_THE_LAST_MOMENT = {
    "the job is exempted": ("stored", lambda site, job: site.annotate(job, {UNTIL: "2099-01-01"})),
    "the namespace is exempted": ("stored", lambda site, job: site.namespaces["team-a"].update({UNTIL: "2099-01-01"})),
    "the annotation is removed": ("stored", lambda site, job: site.namespaces["team-a"].clear()),
    "a pod starts": ("stored", lambda site, job: site.start_pod("lm-2", 0.5, of=job)),
    "its pod is deleted": ("stored", lambda site, job: site.delete(site.objects[-1])),
    "the job is replaced": ("stored", replaced),
    "the round has taken too long": ("stored", lambda site, job: setattr(site, "delay", 60)),
    "the Lease is lost": ("stored", lambda site, job: setattr(site, "is_leading", False)),
    "the job changes after it was read": ("patch", lambda site, job: site.annotate(job, {UNTIL: "2099-01-01"})),
    "the job is replaced after it was read": ("patch", replaced),
}


@pytest.mark.parametrize("case", AT_THE_LAST_MOMENT)
def test_it_looks_again_before_it_patches(site, lm, case):
    moment, happen = AT_THE_LAST_MOMENT[case]
    site.api.hooks[moment] = lambda: happen(site, lm[0])
    site.run(LONG_ENOUGH)
    assert not site.api.hooks and not site.api.patched and "reclaimed" not in site.told()


def test_nothing_is_stopped_that_is_not_on_record(site, lm):
    site.can_store = False
    site.run(LONG_ENOUGH)
    assert not site.api.patched and site.metric("vetoes_total", reason="api-server")


def test_figures_that_froze_since_the_last_round_stop_nothing(site, lm):
    site.run(GRACE + 60)
    site.wait(10)
    scraped = site.scraped()
    site.scraped = lambda: scraped
    site.work(lm[1], 1000)
    site.wait(50)
    site.round()
    assert not site.api.patched and site.metric("vetoes_total", reason="old-figures") == 1


def test_a_refusal_is_said_once_and_tried_again_later(site, lm):
    for _ in range(2):
        site.api.hooks["patch"] = raising(ApiError("jobs.batch is forbidden", 403))
        site.run(900)
    assert not site.api.patched and site.told() == ["warning", "skipped"] and "is forbidden" in site.last_text()
    site.run(420)
    assert site.api.patched == ["lm"]


@pytest.mark.parametrize(("prunes", "why"), [(True, "did not keep spec.suspend"), (False, "its pods still run")])
def test_a_stop_with_no_effect_is_said_once(site, lm, prunes, why):
    site.api.prunes = prunes
    site.run(LONG_ENOUGH + SOON + 60)
    assert site.api.patched == ["lm"] and why in site.last_text()
    assert site.told() == ["warning", *["reclaimed"] * (not prunes), "skipped"]


def resumed(site, *, after, is_replaced):
    """A server that is stopped, and comes back."""
    top, part, (pod,) = site.start_server("lm")
    site.run(120 + LONG_ENOUGH)
    assert site.api.patched == ["lm"]
    site.delete(pod)
    site.run(after)
    site.restart()
    if is_replaced:
        site.delete(top, part)
        return site.start_server("lm")[2][0]
    site.change(top, {"spec": {"replicas": 1}})
    return site.start_replica(part, 1)


@pytest.mark.parametrize("is_replaced", [False, True])
def test_a_job_that_is_resumed_soon_is_left_alone_for_good(site, is_replaced):
    pod = resumed(site, after=120, is_replaced=is_replaced)
    site.run(120)
    site.work(pod)
    site.run(240 + LONG_ENOUGH)
    assert site.api.patched == ["lm"] and site.told() == [*STOPPED, "skipped"] and "resumed soon" in site.last_text()


@pytest.mark.parametrize("is_replaced", [False, True])
def test_one_that_is_resumed_later_is_left_alone_until_it_has_worked(site, is_replaced):
    pod = resumed(site, after=SOON + 60, is_replaced=is_replaced)
    site.work(pod)  # it loads its model
    site.wait(20)
    site.run(240 + LONG_ENOUGH)
    assert site.told() == STOPPED and site.state().stage == "Resumed"
    site.work(pod)
    site.run(240 + LONG_ENOUGH)
    assert site.told() == STOPPED * 2
