"""A finding's life. Nothing is delivered here, so the outbox has all that the owner would be told."""

import pytest

from gpuledger.audit.findings import Severity, Thresholds
from gpuledger.controller.rounds import RoundPolicy
from gpuledger.controller.telling.notices import MOST_WAITING
from gpuledger.workloads.annotations import JOB_KEY
from tests.testbed import objects
from tests.testbed.controller import Rig
from tests.testbed.telling import Telling, idle_job, told, work

RULES = ("idle-holder", "memory-over-share", "unallocated-use")
EXEMPT = {"gpuledger.io/exempt-until": "2999-01-01"}


@pytest.fixture
def rig(tmp_path):
    rig = Rig(tmp_path, RoundPolicy(Thresholds(idle_for=60), RULES), interval=30)
    Telling(rig, clear_after=60)
    return rig


def test_it_opens_once_with_the_audits_id_and_clears_once_it_has_stayed_away(rig):
    _, pod = idle_job(rig)
    rig.restart()
    Telling(rig, clear_after=60)
    rig.run(60)
    (finding,), (audited,) = rig.status("lm").findings, rig.look.verdict.findings
    assert (finding.id, finding.fix, finding.idle_seconds) == (audited.id, "release it", round(audited.idle_for))
    assert told(rig) == ["opened"]
    rig.node.run(rig.node.a, pod, "main", 0.2, 1.0)
    rig.run(60)
    assert told(rig) == ["opened"]
    rig.restart()
    rig.run(90)
    assert told(rig) == ["opened", "not-found"] and not rig.status("lm").findings
    assert {each.finding.id for each in rig.status("lm").notices} == {finding.id}


def test_a_short_absence_is_not_told(rig):
    Telling(rig, clear_after=150)
    _, pod = idle_job(rig)
    for _ in range(3):
        work(rig, pod, 30)
        assert not rig.look.verdict.findings
        rig.run(120)
        assert rig.look.verdict.findings
    assert told(rig) == ["opened"]


def test_one_that_keeps_coming_back_must_last_ever_longer_to_be_told(rig):
    _, pod = idle_job(rig)
    for _ in range(3):
        work(rig, pod, 90)
        rig.restart()
        rig.run(180)
        assert rig.status("lm").findings  # it is listed, whether or not it is told
    assert told(rig) == ["opened", "not-found"] * 2
    rig.run(180)
    assert told(rig)[4:] == ["opened"]


ENDS = {
    "job-ended": lambda rig, job, pod: rig.finish(pod, job),
    "pod-ended": lambda rig, job, pod: rig.delete(pod),
    "exempted": lambda rig, job, pod: job["metadata"].update(annotations=EXEMPT),
}


@pytest.mark.parametrize("is_blind", [False, True])
@pytest.mark.parametrize("cause", ENDS)
def test_an_end_or_an_exemption_clears_it_at_once_and_is_named(rig, cause, is_blind):
    job, pod = idle_job(rig)
    if is_blind:
        rig.stop_reader()
    ENDS[cause](rig, job, pod)
    rig.run(30)
    assert told(rig) == ["opened", cause]


def test_a_rule_that_is_turned_off_clears_its_findings(rig):
    idle_job(rig)
    rig.policy = rig.policy._replace(rules=RULES[1:])
    Telling(rig)
    rig.run(30)
    assert told(rig) == ["opened", "rule-off"]


def ranks(rig, job, numbers):
    return [rig.start_pod(f"lm-{each}", of=job, gpu=(rig.node.a, rig.node.b)[each % 2]) for each in numbers]


def test_many_ranks_are_one_notice_which_clears_with_the_last_of_them(rig):
    pods = ranks(rig, rig.add(objects.job("lm")), range(8))
    rig.run(90)
    (entry,), (notice,) = rig.status("lm").findings, rig.status("lm").notices
    assert entry.count == 8 and "There are 7 more like it." in notice.text
    rig.delete(*pods[:7])
    rig.run(120)
    assert [(each.id, each.count, each.pod) for each in rig.status("lm").findings] == [(entry.id, 1, "lm-7")]
    rig.delete(pods[7])
    rig.run(30)
    assert told(rig) == ["opened", "pod-ended"]


def test_ranks_that_fall_idle_one_by_one_are_five_notices_at_most(rig):
    job = rig.add(objects.job("lm"))
    for number in range(8):
        ranks(rig, job, [number])
        rig.run(30)
    rig.run(60)
    assert [each.count for each in rig.status("lm").findings] == [None] * 4 + [4]
    assert told(rig) == ["opened"] * 5


def test_a_pod_that_missed_the_webhook_is_listed_and_told_only_on_request(rig):
    rig.policy = rig.policy._replace(rules=["missed-webhook"])
    _, pod = rig.start_job("lm", 0.2)
    assert JOB_KEY not in pod["metadata"].get("annotations", {})
    Telling(rig)
    rig.run(30)
    (before,) = rig.status("lm").findings
    rig.run(30)
    assert rig.status("lm").findings[0] is before and told(rig) == []
    Telling(rig, least_severity=Severity.INFO)
    rig.run(30)
    assert told(rig) == ["opened"]


def test_nothing_of_another_tenant_is_in_a_gpuusage(rig):
    rig.start_job("lm", 0.2, gib=30)
    rig.start_job("secret", 0.2, namespace="team-b")
    rig.run(30)
    assert "team-b/secret" in rig.look.verdict.findings[0].evidence
    stored = str(rig.runs("lm")[0].as_json())
    assert "at risk: a pod of another namespace" in stored and "secret" not in stored and "team-b" not in stored


def test_an_outbox_that_nobody_empties_stays_small_and_says_what_it_dropped(rig):
    telling = Telling(rig)
    idle_job(rig)
    (usage,), (first,) = rig.runs("lm"), rig.status("lm").notices
    of_reclaiming, old = first.but(id="reclaimed", finding=None), first.but(id="old", at=rig.now - 8 * 86400)
    more = (first.but(id=str(each)) for each in range(MOST_WAITING - 1))
    rig.book.reset([usage.with_status(notices=(old, of_reclaiming, first, *more))])
    rig.run(30)
    status = rig.status("lm")
    assert (len(status.notices), status.notices[0].id, status.undelivered) == (50, "reclaimed", ("old", first.id))
    assert telling.metrics().value("controller_notices_dropped_total") == 2
