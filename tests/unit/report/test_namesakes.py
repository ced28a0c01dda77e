"""Queues of one name in several namespaces."""

import pytest

from gpuledger.cluster.queues import may_be_local
from tests.testbed.report_entries import column, entries_of, held, reported

PLAIN = "default-scheduler"


def job(namespace, queue, scheduler=PLAIN, hours=1, **fields):
    return held(namespace, 0, hours, queue=queue, scheduler=scheduler, **fields)


def rows(*stretches, **terms):
    hours = column(reported(entries_of(*stretches), 0, 4, **terms), "held_hours")
    return {name: each for name, each in hours.items() if not name.startswith(("(un", "TOTAL"))}


def test_a_name_has_its_namespace_only_where_it_would_collide():
    jobs = job("a", "lq"), job("b", "lq", hours=2), job("c", "own"), job("a", ""), job("b", "")
    assert rows(*jobs) == {"a/lq": 1, "b/lq": 2, "own": 1, "(none)": 2}
    assert rows(*jobs[:2], by="model,queue", namespace="b") == {"NVIDIA H100 80GB HBM3/lq": 2}
    assert rows(*jobs[:2], by="namespace,queue") == {"a/lq": 1, "b/lq": 2}
    assert rows(*jobs[:2], by="queue,team") == {"a/lq/a": 1, "b/lq/b": 2}


def test_the_report_and_top_take_the_same_queues_for_the_clusters():
    whole = [("y", "yunikorn", ""), ("v", "volcano", ""), ("k", "kai-scheduler", ""), ("root.r", PLAIN, "")]
    whole.append(("j", PLAIN, "VolcanoJob"))
    local = [("rooted", PLAIN, ""), ("unknown", "", "")]
    assert [may_be_local(*each) for each in whole + local] == [False] * 5 + [True] * 2
    found = rows(*(job(space, name, by, job_kind=kind) for name, by, kind in whole + local for space in "ab"))
    assert found == {name: 2 for name, *_ in whole} | {f"{space}/{name}": 1 for name, *_ in local for space in "ab"}


@pytest.mark.parametrize(
    ("scheduler", "expected"), [("volcano", {"q": 3, "c/q": 1}), (PLAIN, {"a/q": 2, "b/q": 1, "c/q": 1})]
)
def test_hours_that_no_scrape_saw_follow_their_queue(scheduler, expected):
    unseen = [job(space, "q", "", kind="unscraped") for space in "ab"]
    assert rows(job("a", "q", scheduler), job("c", "q"), *unseen) == expected


def test_where_a_sites_label_names_queues_only_kueues_are_split():
    jobs = [job(space, name) for space in "ab" for name in ("lq", "site")]
    assert rows(*jobs, local_queues=frozenset({"lq"})) == {"a/lq": 1, "b/lq": 1, "site": 2}
