"""`gpuledger report` on a store that is busy, that answers in part, or that has only dcgm-exporter."""

from itertools import count

import pytest

from gpuledger.cluster import retries
from tests.testbed.dcgm import Exporter
from tests.testbed.drawn_histories import CASES
from tests.testbed.histories import Hold, Machine, World, period
from tests.testbed.prometheus import answering


@pytest.fixture
def report(cli, serve):
    def run(change):
        answer, (start, end) = answering(CASES["two replicas"][0].store()), period(0, 48)
        url = serve(lambda request: change(request.path, *answer(request)))
        return cli("report", f"--prometheus={url}", f"--since={start}", f"--until={end}", "--strict", "-o", "json")

    return run


def test_a_store_that_refuses_some_queries_for_now_gives_the_whole_bill(report, monkeypatch):
    monkeypatch.setattr(retries, "_FIRST_PAUSE", 0.001)
    asked = count()
    done = report(lambda path, *answer: (429, b"slow down") if next(asked) in (0, 1, 12, 30) else answer)
    assert (done.status, done.json()["rows"][0]["held_hours"]) == (0, pytest.approx(48))
    assert next(asked) > 30


def test_a_partial_answer_to_one_query_gives_no_bill(report):
    done = report(
        lambda path, status, body: (status, body | {"warnings": ["store 2 is down"] * ("queue_gpu_held" in path)})
    )
    assert (done.status, done.out) == (1, "") and "store 2 is down" in done.err


@pytest.fixture
def trial(cli, serve):
    def run(*flags, **dialect):
        store, (start, end) = (
            Exporter(World([Machine([Hold("train")])], stored=(0, 2)), **dialect).store(),
            period(0, 2),
        )
        return cli("report", f"--prometheus={serve(answering(store))}", f"--since={start}", f"--until={end}", *flags)

    return run


def test_a_table_is_by_namespace_where_no_queue_is_known(trial):
    assert [row[0] for row in trial().rows[2:4]] == ["NAMESPACE", "team-a"]
    assert [row[0] for row in trial(pod_labels=True).rows[2:4]] == ["QUEUE", "research"]
    data = trial("-o", "json").json()
    assert (data["by"], "a job's queue is known only if" in data["notes"][0]) == ("queue", True)


def test_conventions_name_the_labels_of_kube_state_metrics(trial):
    found = trial("--by=team", "--team-labels=team", "-o", "json", pod_labels=True).json()
    assert (found["rows"][0]["team"], found["notes"]) == ("vision", [])
