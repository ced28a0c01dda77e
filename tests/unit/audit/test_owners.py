"""A finding's id, whose it is, and what its owner may read of it."""

from dataclasses import replace

from gpuledger.audit.findings import Thresholds
from gpuledger.audit.rules import RULES, audit
from gpuledger.sources.figures import Use
from tests.testbed.audit_cases import CASES, HOUR
from tests.testbed.objects import A, B
from tests.testbed.snapshots import GIB, NOW, holder, snapshot

NAMING = ("namespace", "pod", "job_name", "user", "team")


def found(*things, past=(), stalled=True, **more):
    seen = snapshot(*things, pods=[], nodes=[], **more)
    seen.stalled = {(use["pod_uid"], use["container"], use["gpu_uuid"]) for use in seen.uses if stalled}
    return audit(seen, list(RULES), Thresholds(), {}, past).findings


def one(*things, **more):
    (finding,) = found(*things, **{"stalled": False} | more)
    return finding


def of_its_own_tenant(thing):
    if not isinstance(thing, Use):
        return thing
    names = {name: f"[{thing['pod']}]{name}" for name in NAMING}
    return replace(thing, labels=thing.labels | names, info=[each | names for each in thing.info])


def test_no_owner_reads_a_name_of_another_namespace_in_any_case():
    rules, hiding = set(), set()
    for case in CASES.values():
        for finding in found(*map(of_its_own_tenant, case.things)):
            own = finding.subject.pod.removesuffix("pod") or "none"
            for_owner = f"{finding.owners_evidence} {finding.owners_fix} {finding.user} {finding.team}"
            assert "[" not in for_owner.replace(own, "") and "its owner" not in for_owner, for_owner
            rules.add(finding.rule)
            hiding |= {finding.rule} if "[" in finding.evidence.replace(own, "") else set()
    assert rules == {name for name, rule in RULES.items() if rule.reads_metrics}
    assert hiding >= {"double-allocated", "memory-over-share", "compute-over-share", "unallocated-use"}


def test_a_holder_on_anothers_card_is_not_told_whose_it_is():
    case = CASES["memory on another card"]
    finding = one(*case.things, holder("q", B, namespace="other"))
    assert finding.evidence.endswith("which other/q/main holds")
    assert finding.owners_evidence.endswith("which a pod of another namespace holds")


def test_an_owner_reads_the_names_of_its_own_namespace():
    finding = one(holder("p", memory=30 * GIB), holder("q"), holder("r", namespace="other"))
    assert finding.owners_evidence.endswith("at risk: ns/q/main, a pod of another namespace")


def test_ids_differ_within_each_case():
    for case in CASES.values():
        findings = found(*case.things, stalled=case.stalled)
        assert len({each.id for each in findings}) == len(findings) >= len(case.finds)


def test_an_id_is_the_same_in_every_release_and_as_figures_move():
    """Its digits begin the SHA-256 of "", the rule, node, card, namespace, pod, container and "", by NULs."""
    first, later = one(holder("p", idle_for=HOUR)), one(holder("p", idle_for=9 * HOUR, job_name="lm", user="ana"))
    assert first.id == later.id == "idle-holder-a1c02b71e309"
    assert first.id != one(holder("p", B, idle_for=HOUR)).id


def test_an_id_stays_when_another_container_or_rank_takes_the_lead():
    over = [one(holder("p", memory=a * GIB), holder("p", container="b", memory=b * GIB)) for a, b in ((30, 1), (1, 30))]
    ranks = holder("p", A, job_name="lm"), holder("q", B, job_name="lm")
    for first, second in (over, [one(*each, stalled=True) for each in (ranks, ranks[::-1])]):
        assert first.subject != second.subject and first.id == second.id


def test_the_clusters_name_counts_where_no_card_tells_clusters_apart():
    pending, idle = holder("p", pending_for=3 * HOUR), holder("p", idle_for=HOUR)
    assert one(pending, cluster="east").id != one(pending, cluster="west").id
    assert one(idle, cluster="east").id == one(idle).id


def test_the_user_team_and_idle_time_are_none_where_they_are_not_known():
    idle = holder("p", idle_for=HOUR, user="ana", team="vision")
    now, past = one(idle), one(past=[snapshot(idle, moment=NOW - 60)])
    assert (now.user, now.team, now.idle_for) == (past.user, past.team, past.idle_for) == ("ana", "vision", HOUR)
    assert now.id == past.id
    pending = one(holder("p", pending_for=3 * HOUR, user="ana"))
    assert (pending.user, pending.team, pending.idle_for) == ("ana", None, None)
