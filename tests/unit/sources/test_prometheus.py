"""A store that is busy, answers in part, or refuses a pattern of names."""

import time
from email.utils import formatdate

import orjson
import pytest

from gpuledger.cluster.errors import ApiError
from gpuledger.cluster.http import Endpoint
from gpuledger.metrics import Metric
from gpuledger.sources.prometheus import Prometheus

ONE = {"status": "success", "data": {"result": [{"metric": {"gpuledger_position": "0"}, "value": [1, "7"]}]}}


class Scripted:
    """Gives these answers in turn, and then the last one again."""

    name = "the store"

    def __init__(self, *answers):
        self.answers, self.asked = list(answers), []

    def fetch(self, path, query=None, timeout=10):
        self.asked.append(query["query"])
        answer = self.answers.pop(0) if len(self.answers) > 1 else self.answers[0]
        if isinstance(answer, Exception):
            raise answer
        return orjson.dumps(answer)


@pytest.fixture
def pauses(monkeypatch):
    monkeypatch.setattr(time, "sleep", (slept := []).append)
    return slept


def test_a_busy_store_is_asked_again_when_it_says(pauses):
    busy = (ApiError("busy", 429, header) for header in ("", "soon", "7", formatdate(time.time() + 30, usegmt=True)))
    assert Prometheus(Scripted(*busy, ONE)).instant("up")[0].value == 7
    assert 0.25 <= pauses[0] < pauses[1] < 1 and pauses[2] == 7 and 25 < pauses[3] <= 30


@pytest.mark.parametrize(
    ("status", "header", "tries"),
    [(429, "", 6), (429, "3600", 1), (429, "40", 3), (503, "", 2), (503, "1", 6), (400, "1", 1)],
)
def test_patience_has_an_end(pauses, status, header, tries):
    store = Scripted(ApiError("no", status, header))
    with pytest.raises(ApiError, match="no"):
        Prometheus(store).instant("up")
    assert (len(store.asked), len(pauses)) == (tries, tries - 1)


def test_the_header_comes_from_the_answer(serve):
    def answer(request):
        request.end_headers = lambda end=request.end_headers: (request.send_header("Retry-After", "12"), end())
        return 429, b"slow down"

    with pytest.raises(ApiError) as refused:
        Endpoint(serve(answer)).fetch("/")
    assert (refused.value.status, refused.value.retry_after) == (429, "12")


@pytest.mark.parametrize(
    ("sign", "said"), [({"warnings": ["store 2 is down"]}, "store 2 is down"), ({"isPartial": True}, "storage")]
)
def test_a_partial_answer_is_an_error_for_the_past_and_a_warning_for_the_present(sign, said):
    store = Prometheus(Scripted(ONE | sign))
    for start in (0, 3600):
        with pytest.raises(ApiError, match=f"partial answer.*{said}"):
            store.matrix("up", start, 3600, 3600)
    assert store.at(5).query([Metric.HELD], {})[Metric.HELD][0].value == 7
    assert len(store.warnings) == 1 and said in store.warnings[0]


def test_a_remark_on_the_query_is_no_partial_answer():
    assert Prometheus(Scripted(ONE | {"warnings": ["PromQL info: not a counter"], "isPartial": False})).instant("up")


@pytest.mark.parametrize("by", [None, ["node"]])
def test_no_query_has_a_pattern_of_names(by):
    store = Scripted(ONE)
    Prometheus(store).query([Metric.HELD, Metric.INFO], {"namespace": "a"}, by)
    assert store.asked and not any("__name__" in each for each in store.asked)
