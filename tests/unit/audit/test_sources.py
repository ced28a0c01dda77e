"""What each source may be judged on, and what stays unchecked."""

from dataclasses import replace

import pytest

from gpuledger.audit.blind_time import BlindTime
from gpuledger.audit.findings import Thresholds
from gpuledger.audit.other_sources import OtherSources
from gpuledger.audit.past_coverage import Hindsight
from gpuledger.audit.rules import RULES, audit
from gpuledger.cluster.pods import pod_view
from gpuledger.sources.choice import SourceChoice, SourceKind
from gpuledger.sources.figures import ReaderState
from gpuledger.sources.open_past import where_unread
from gpuledger.sources.period import Period
from gpuledger.sources.rests import rest_step, rests_in
from gpuledger.sources.sidecar_store import of_sidecars
from gpuledger.sources.sightings import SIDECARS_ONLY, MinuteRun, Sightings
from gpuledger.sources.snapshot import Snapshot
from gpuledger.units import DAY, HOUR
from gpuledger.workloads.conventions import BUILT_IN, Conventions
from gpuledger.workloads.lookup import NO_LOOKUP
from tests.testbed.dcgm import Exporter
from tests.testbed.histories import EPOCH, Hold, Machine, World
from tests.testbed.objects import pod, stored
from tests.testbed.snapshots import NOW, holder, snapshot, trespasser

SIDECAR, DCGM = SourceKind.SIDECAR, SourceKind.DCGM


def placed(name, node="n", age=2 * HOUR, **status):
    made = stored(pod(name, namespace="ns", nodeName=node), **status)
    made["metadata"]["uid"] = f"{name}-uid"
    return replace(pod_view(made, NO_LOOKUP, Conventions()), started=NOW - age)


def outcome(rules, source, *uses, **more):
    readers = {"n": ReaderState(0, is_sidecar=source is SIDECAR, source=source)}
    verdict = audit(snapshot(*uses, readers=readers, **more), rules.split(), Thresholds(), {})
    return [(each.subject.pod, each.source) for each in verdict.findings], [each.reason for each in verdict.unchecked]


@pytest.mark.parametrize("rule", RULES.values(), ids=RULES)
def test_a_rule_that_reads_metrics_says_how_far_each_source_supports_it(rule):
    assert rule.sources.keys() == ({SIDECAR, DCGM} if rule.reads_metrics else set())
    assert all(bool(each.reason) == (each.reach.name != "FULLY") for each in rule.sources.values())


def test_with_sidecars_in_every_running_gpu_pod_the_audit_can_be_clean():
    busy = holder("p", source=SIDECAR, idle_for=0, held_seconds=HOUR)
    pods = [placed("p"), replace(placed("new", age=60), sidecar_port="9445")]
    assert outcome("idle-holder", SIDECAR, busy, pods=[*pods, placed("waits", phase="Pending")]) == ([], [])
    bare = [placed("bare", age=60), placed("far", "other")]
    why = "not for ns/bare, ns/far: no sidecar reports on it"
    assert outcome("idle-holder", SIDECAR, busy, pods=[*pods, *bare]) == ([], [why])
    exempt = {("namespace", "ns"): {"gpuledger.io/exempt-until": "2999-01-01"}}
    assert outcome("idle-holder", SIDECAR, busy, pods=bare, annotations=exempt) == ([], [])


def test_without_a_cluster_or_a_figure_sidecars_are_never_clean():
    assert outcome("idle-holder", SIDECAR, holder("p", source=SIDECAR))[1] == [
        "not for ns/p: its sidecar does not know its use",
        "not for all of n (sidecars only): there may be pods without a sidecar",
    ]


@pytest.mark.parametrize(("age", "is_decided"), [(1900, True), (2 * HOUR, False)])
def test_a_sidecar_that_is_much_younger_than_its_idle_pod_decides_nothing_yet(age, is_decided):
    idle = holder("p", source=SIDECAR, idle_for=1800, held_seconds=1800 * 0.25)
    why = "cannot be checked yet for ns/p/main: older than what was counted since a sidecar restart"
    assert outcome("idle-holder", SIDECAR, idle, pods=[placed("p", age=age)])[1] == [why] * (not is_decided)


def test_a_rule_does_not_judge_a_source_that_cannot_support_it():
    guessed, stray = holder("p", source=SIDECAR, devices=2), trespasser("q", source=SIDECAR, memory=1)
    found, reasons = outcome("replicas-same-card unallocated-use", SIDECAR, guessed, stray)
    assert (found, len(reasons)) == ([("q", "sidecar")], 2)


@pytest.mark.parametrize(("busy", "found"), [(0, [("p", "cluster")]), (0.5, [])])
def test_a_pending_pod_is_judged_from_the_cluster_unless_its_card_is_at_work(busy, found):
    use, pods = holder("p", source=DCGM, busy=busy), [placed("p", age=3 * HOUR, phase="Pending")]
    assert outcome("pending-holder", DCGM, use, pods=pods) == (found, [])


def steps(signs):
    """A minute each. `.` is at rest, `#` at work, `m` at rest with more memory, and a space has no sample."""
    memories = [signs[: minute + 1].count("m") for minute in range(len(signs))]
    return [(minute * 60 + 60, sign != "#", memories[minute]) for minute, sign in enumerate(signs) if sign != " "]


RESTS = {
    "between work": ("#...#.", [(3, True), (1, True)]),
    "from the first sample": ("...", [(2, False)]),
    "scrapes that are minutes apart": ("#. . .", [(5, True)]),
    "memory that changes": ("#..m..", [(2, True), (2, True)]),
    "a short gap is not counted": (f"#..{' ' * 10}..", [(3, True)]),
    "a long one ends it": (f"#..{' ' * 20}..", [(2, True), (1, False)]),
}


@pytest.mark.parametrize(("signs", "expected"), RESTS.values(), ids=RESTS)
def test_a_rest_is_only_the_time_in_which_samples_show_no_use(signs, expected):
    assert [(each.seconds / 60, each.follows_use) for each in rests_in(steps(signs), 60)] == expected


def test_the_history_is_looked_at_less_closely_for_many_cards():
    week = Period(0, 7 * DAY)
    assert [rest_step(HOUR, cards, week) for cards in (8, 100, 8000)] == [60, 300, 900]
    assert rest_step(10, 8, week) == 15


def idle_past(count, **present):
    holds = [Hold(f"j{card}", (0, 2), card, duty=0) for card in range(count)]
    store, asked = Exporter(World([Machine(holds, cards=count)], stored=(0, 3)), kube_state=False).store(), []
    answer = store.stepped
    store.stepped = lambda *query: asked.append(query) or answer(*query)
    others, now = OtherSources(store, "cluster", BUILT_IN, Thresholds()), Snapshot(EPOCH + 3 * HOUR, **present)
    ended = others.ended(now, EPOCH, ["idle-holder"], SourceChoice.DCGM)
    unjudged = others.hindsight(now, Sightings(Period(EPOCH, EPOCH + 3 * HOUR)), [], SourceChoice.DCGM).unjudged
    return [each.uses[0]["pod"] for each in ended], [use["pod"] for use in unjudged], len(asked)


def test_more_pods_cost_no_more_queries():
    (few, _, queries), (many, _, as_many) = idle_past(1), idle_past(12)
    assert (len(few), len(many), queries) == (1, 12, as_many)


def test_a_card_that_is_sliced_now_is_not_taken_to_have_been_whole():
    assert idle_past(2, uses=[holder("now", "GPU-a-0")])[:2] == (["j1-0"], ["j0-0"])


def test_a_card_with_no_holder_and_no_busy_figure_was_scraped_all_the_same():
    world = World([Machine([Hold("hidden")])], stored=(0, 3), down=[(1, 2)])
    others = OtherSources(
        Exporter(world, unnamed=["hidden"], fields=["used"]).store(), "cluster", BUILT_IN, Thresholds()
    )
    seen = Sightings(Period(EPOCH, EPOCH + 3 * HOUR))
    gaps = others.hindsight(Snapshot(seen.period.end), seen, [], SourceChoice.DCGM).gaps
    assert [(each.cause, round(each.hours)) for each in gaps] == [("not scraped", 1), *[("holder not named", 1)] * 2]


def test_each_stretch_of_blind_time_has_the_one_cause_that_says_most():
    times = [BlindTime("n", 0, 9000, "no reader"), BlindTime("n", 3000, 6000, SIDECARS_ONLY)]
    left = Hindsight({"n": [(100, 4000)], "other": [(0, 9000)]}).still_blind(times)
    assert left == [BlindTime("n", 4000, 6000, SIDECARS_ONLY), BlindTime("n", 6000, 9000, "no reader")]


def test_a_sidecars_past_counts_only_where_no_node_reader_was():
    seen = Sightings(Period(0, DAY), troubles={("n", SIDECARS_ONLY): [MinuteRun(1, 60, HOUR)]})
    uses = [holder("before", idle_for=3 * HOUR), holder("after", idle_for=HOUR), holder("far", node="m", idle_for=DAY)]
    (kept,) = where_unread([Snapshot(3 * HOUR, uses)], seen)
    assert [(use["pod"], use.source) for use in kept.uses] == [("before", SIDECAR)]


def test_only_the_names_of_metrics_are_changed_for_sidecars():
    query = 'gpuledger_a{job_name="gpuledger_b"} or gpuledger_sidecar_c'
    assert of_sidecars(query) == 'gpuledger_sidecar_a{job_name="gpuledger_b"} or gpuledger_sidecar_c'
