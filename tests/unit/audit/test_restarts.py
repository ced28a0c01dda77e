"""Idle time and low use across restarts of a reader, and what cannot be checked yet. Times are minutes."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from gpuledger.audit.continuity import continued, nodes_with_a_past
from gpuledger.audit.findings import Thresholds
from gpuledger.audit.rules import audit, unchecked_for
from gpuledger.sources.figures import ReaderState
from gpuledger.sources.snapshot import Count, ReaderLife, Snapshot, holding_of
from tests.testbed.audit_cases import user
from tests.testbed.objects import B
from tests.testbed.snapshots import GIB, NOW, holder, snapshot, trespasser

IDLE, LOW = "idle-holder", "low-use"


def life(start, end, *, idle=None, held=None, unknown=0, used=0, **given):
    """From `start` to `end` minutes ago, with a holder that was there and idle throughout unless more is said."""
    held = start - end if held is None else held
    idle_for = 60 * (held - unknown if idle is None else idle)
    figures = {"hours": (held - unknown) / 60, "unknown": unknown / 60, "used": used, "idle_for": idle_for}
    return Count(ReaderLife(NOW - start * 60, NOW - end * 60), user(**figures | given))


def after(*counts, beside=(), **more):
    *earlier, (now, use) = counts
    return snapshot(*beside, use, lives={"n": now}, earlier={holding_of(use): earlier}, **more)


def outcome(present, rules=(IDLE, LOW), past=(), namespace=""):
    verdict = audit(present, rules, Thresholds(), {}, past, namespace)
    return [each.rule for each in verdict.findings] + [f"{each.rule}?" for each in verdict.unchecked]


WORKED = {"used": 0.5, "last_used": NOW - 200 * 60}
# The lives, the minutes for which it is known to be idle, and whether it may have been for an hour.
IDLENESS = {
    "idle on both sides": ((life(300, 20, idle=40, **WORKED), life(20, 0)), 60, False),
    "idle through three lives": ((life(300, 40, idle=15, **WORKED), life(40, 20), life(20, 0)), 55, False),
    "used in the middle one": ((life(300, 40), life(40, 20, idle=5, used=0.1), life(20, 0)), 25, False),
    "busy since the restart": ((life(300, 20), life(20, 0, idle=19.5, used=0.001)), 19.5, False),
    "encoding as the reader started": ((life(300, 20), life(20, 0, last_used=NOW - 1200)), 20, False),
    "a time of use left from the old reader": ((life(300, 20, idle=9, **WORKED), life(20, 0, last_used=1)), 29, False),
    "set back in the first 90 seconds": ((life(300, 20, idle=9, **WORKED), life(20, 0, idle=18.5)), 27.5, False),
    "set back later": ((life(300, 20), life(20, 0, idle=18.4)), 18.4, False),
    "used as the old reader stopped": ((life(300, 20, last_used=NOW - 1199), life(20, 0)), 20, False),
    "used in the old reader's last round": (
        (life(300, 20, idle=1, used=0.5, last_used=NOW - 1200), life(20, 0)),
        21,
        False,
    ),
    "its memory changed meanwhile": ((life(300, 20, memory=1), life(20, 0, memory=2)), 20, False),
    "its memory stayed": ((life(300, 20, memory=1), life(20, 0, memory=1)), 300, False),
    "its memory is known on one side": ((life(300, 20, memory=1), life(20, 0)), 300, False),
    "unknown time is not idle": ((life(300, 50, idle=5, **WORKED), life(50, 0, unknown=40)), 15, False),
    "a restart of five minutes": ((life(300, 25, idle=36, **WORKED), life(20, 0)), 56, False),
    "an outage that makes up the hour": ((life(300, 26, idle=34, **WORKED), life(20, 0)), 54, True),
    "an outage that does not": ((life(300, 26, idle=33, **WORKED), life(20, 0)), 53, False),
    "two outages that do": ((life(300, 50, idle=10, **WORKED), life(40, 30), life(20, 0)), 40, True),
    "an old reader that ended blind": ((life(300, 20, idle_for=None), life(20, 0)), 20, True),
    "a reader between that saw nothing": (
        (life(300, 30, idle=10, **WORKED), life(30, 20, unknown=10, idle_for=None), life(20, 0)),
        30,
        False,
    ),
    "no history": ((life(20, 0),), 20, True),
    "a history that is too short": ((life(40, 20), life(20, 0)), 40, True),
    "no history, and idle for long enough": ((life(60, 0),), 60, False),
    "no history, and busy": ((life(20, 0, idle=0, used=0.5),), 0, False),
    "a holder 90 seconds younger than its reader": ((life(20, 0, held=18.5),), 18.5, True),
    "a younger one": ((life(20, 0, held=18.4),), 18.4, False),
    "a share that is not known": (
        (life(300, 20, idle=9, **WORKED), life(20, 0)._replace(use=holder("p", held=None, idle_for=1110))),
        27.5,
        False,
    ),
    "a share that is not known, set back": (
        (life(300, 20), life(20, 0)._replace(use=holder("p", held=None, idle_for=1109))),
        1109 / 60,
        False,
    ),
    "the old reader's figures beside the new one's start": ((life(50, 2), life(2, 0, held=48)), 48, False),
    "its own life, with a start that a store rounded": ((life(20.001, 1), life(20, 0)), 20, True),
    "a life that has ended since": ((life(300, 50, idle=5, **WORKED), life(50, 0), life(50, 20)), 35, False),
}


@pytest.mark.parametrize(("counts", "minutes", "is_open"), IDLENESS.values(), ids=IDLENESS)
def test_idle_time_is_what_was_observed_since_the_last_use(counts, minutes, is_open):
    present = after(*counts)
    assert continued(present).uses[0].idle_for == pytest.approx(minutes * 60)
    assert outcome(present, [IDLE]) == [IDLE] * (minutes >= 60) + [f"{IDLE}?"] * is_open


def test_a_card_that_was_used_before_the_restart_was_not_never_opened():
    (finding,) = audit(after(life(300, 20, idle=100, **WORKED), life(20, 0)), [IDLE], Thresholds(), {}).findings
    assert finding.evidence == "holds 0.25 of a card, idle for 2h: it has closed the card"


def test_a_past_idle_time_counts_to_its_peak():
    past = after(life(300, 20, idle=35, **WORKED), life(20, 0))
    assert continued(replace(past, idle_peaks={holding_of(past.uses[0]): 1500})).uses[0].idle_for == 3600


def little(start, end, used=0.1, **given):
    return life(start, end, idle=0, used=used, **given)


LOW_USE = {
    "just long enough together": ((little(300, 80), little(20, 0)), [LOW]),
    "nearly long enough together": ((little(400, 80, held=219), little(20, 0)), []),
    "unknown time in the old life": ((little(300, 80, held=218, unknown=60), little(80, 0)), []),
    "well used before the restart": ((little(900, 300, 0.9), little(300, 0)), []),
    "in bursts before the restart": ((little(900, 300, busy_seconds=9000), little(300, 0)), []),
    "well used only since": ((little(900, 20), little(20, 0, 0.9)), [LOW]),
    "idle across the restart": ((life(900, 20), life(20, 0)), [IDLE]),
    "no history": ((little(239, 0),), [f"{LOW}?"]),
    "no history, and long enough": ((little(240, 0),), [LOW]),
    "no history, and well used": ((little(20, 0, 0.5),), []),
    "no history, and a young holder": ((little(200, 0, held=20),), []),
}


@pytest.mark.parametrize(("counts", "expected"), LOW_USE.values(), ids=LOW_USE)
def test_low_use_is_of_all_lives_together(counts, expected):
    assert outcome(after(*counts)) == expected


def test_what_cannot_be_checked_yet_is_named_and_only_idleness_fails_among_other_rules():
    present = after(life(20, 0), beside=[holder("busy", B), trespasser("q", B)])
    reason = "cannot be checked yet for ns/p/main: older than what was counted since a reader restart"
    assert audit(present, [IDLE, LOW], Thresholds(), {}).unchecked == [(IDLE, reason, True), (LOW, reason, False)]
    assert audit(present, [LOW], Thresholds(), {}).unchecked == [(LOW, reason, True)]


def started(minutes):
    meta = SimpleNamespace(uid="p-uid", namespace="ns", name="p")
    pod = SimpleNamespace(meta=meta, node="n", started=minutes and NOW - minutes * 60, is_allocated=False)
    return {"pods": [pod]}


EXCUSES = {
    "a pod of 59 minutes": (life(20, 0), started(59), []),
    "a pod of an hour": (life(20, 0), started(60), [f"{IDLE}?"]),
    "a pod of four hours": (life(20, 0), started(240), [f"{IDLE}?", f"{LOW}?"]),
    "a pod of unknown age": (life(20, 0), started(None), [f"{IDLE}?", f"{LOW}?"]),
    "a pod that came with its reader": (life(70, 0, unknown=50), started(70), []),
    "an exemption": (
        life(20, 0),
        {"annotations": {("pod", "ns", "p"): {"gpuledger.io/exempt-until": "2999-01-01"}}},
        [],
    ),
    "its use unknown now": (life(20, 0, idle_for=None, used=0.5), {}, []),
}


@pytest.mark.parametrize(("count", "known", "expected"), EXCUSES.values(), ids=EXCUSES)
def test_a_holder_that_could_not_be_a_finding_is_not_unchecked(count, known, expected):
    assert outcome(after(count, **known)) == expected


def test_only_the_namespace_that_is_asked_for_and_no_trespasser_is_unchecked():
    assert [outcome(after(life(20, 0)), [IDLE], namespace=each) for each in ("ns", "other")] == [[f"{IDLE}?"], []]
    assert outcome(after(life(20, 0), beside=[trespasser("p", B, memory=GIB)])) == []


def test_history_is_asked_for_only_where_a_reader_began_with_a_holder():
    counts = (life(20, 0), life(21, 0), life(20, 0, held=5), life(20, 0, allocator="none"))
    assert [nodes_with_a_past(after(each), 21 * 60) for each in counts] == [{"n"}, set(), set(), set()]
    assert nodes_with_a_past(Snapshot(NOW), 1) == nodes_with_a_past(snapshot(holder("p")), 1) == set()


def earlier(rule, use, ago=3600):
    return snapshot(use, moment=NOW - ago, only_for=rule)


WAS_LOW, WAS_IDLE = earlier(LOW, user()), earlier(IDLE, holder("p", idle_for=3600), 7200)
PASTS = {
    "low use that has ended": ([WAS_LOW], [], [LOW]),
    "a holder that has made up for it": ([WAS_LOW], [user(used=0.5)], []),
    "a holder that made up for it, and ended": ([WAS_LOW, earlier(LOW, user(used=0.5), 60)], [], []),
    "a holder of which only counters are left": ([WAS_LOW], [holder("p", has_ended=True, held_seconds=9)], [LOW]),
    "a holder that is only another's evidence": ([WAS_LOW, earlier(LOW, holder("p"), 60)], [], [LOW]),
    "low use for having been idle": ([WAS_IDLE, WAS_LOW], [], [IDLE]),
    "low use now, and idle before": ([WAS_IDLE], [user()], [IDLE, LOW]),
    "a snapshot that is for another rule": ([earlier(IDLE, user()), earlier(LOW, user(idle_for=3600))], [], []),
}


@pytest.mark.parametrize(("past", "now", "expected"), PASTS.values(), ids=PASTS)
def test_past_low_use_stands_until_more_is_known(past, now, expected):
    assert outcome(snapshot(*now), past=past) == expected


def test_a_reader_that_hangs_is_not_clean():
    reasons = [
        [each.reason for each in audit(snapshot(readers={"n": ReaderState(age)}), [IDLE], Thresholds(), {}).unchecked]
        for age in (120, 121)
    ]
    assert reasons == [[], ["not on n (stalled)"]]


def test_a_query_that_failed_or_was_partial_fails_the_rules_that_rest_on_it():
    rules = [IDLE, "possibly-stalled", "config-drift"]
    assert list(unchecked_for(rules, {"stalled": "a", "earlier": "b"}, ["c"])) == [
        ("possibly-stalled", "a", True),
        (IDLE, "b", True),
        (IDLE, "c", True),
        ("possibly-stalled", "c", True),
    ]
