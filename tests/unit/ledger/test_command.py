"""`gpuledger report` on a store that is busy, or answers in part."""

from itertools import count

import pytest

from gpuledger.cluster import retries
from tests.testbed.drawn_histories import CASES
from tests.testbed.histories import period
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
