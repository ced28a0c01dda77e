"""Rewriting selectors, and dividing a range query until a store accepts it."""

import re
import threading

import pytest

from gpuledger.cluster.errors import ApiError
from gpuledger.sources.period import Period
from gpuledger.sources.promql import Series
from gpuledger.sources.selectors import later, with_matcher
from gpuledger.sources.sweeps import AT_ONCE, SweepWindow, in_parts, side_by_side, sweep, windows
from gpuledger.units import DAY, HOUR

HELD, POWER = "gpuledger_container_gpu_held_ratio", "gpuledger_gpu_power_watts"


@pytest.mark.parametrize(
    ("expression", "scoped"),
    [
        ("gpuledger_a", "gpuledger_a{c}"),
        ("gpuledger_a{}[5m] or up == 0", "gpuledger_a{c}[5m] or up{c} == 0"),
        ('group by (node) (gpuledger_a{x="1", y=~"up"})', 'group by (node) (gpuledger_a{c,x="1", y=~"up"})'),
        (
            r'gpuledger_a{x="\"} or gpuledger_b{\\"} / gpuledger_c',
            r'gpuledger_a{c,x="\"} or gpuledger_b{\\"} / gpuledger_c{c}',
        ),
        ('label_replace(gpuledger_a, "gpuledger_position")', 'label_replace(gpuledger_a{c}, "gpuledger_position")'),
    ],
)
def test_each_selector_gets_the_matcher_and_no_string_does(expression, scoped):
    assert with_matcher(expression, lambda metric: "c") == scoped


def test_each_selector_is_moved():
    assert later('gpuledger_a{x="}"} > gpuledger_b', 9) == 'gpuledger_a{x="}"} offset -9s > gpuledger_b offset -9s'


def test_a_selector_is_narrowed_by_the_first_label_that_it_has():
    window = SweepWindow(Period(0, 0), [("lm", "a.b"), ("", "c")], ("job_name", "node"))
    assert window.narrowed(f"{HELD} and {POWER}") == f'{HELD}{{job_name=~"|lm"}} and {POWER}{{node=~"a\\\\.b|c"}}'


def test_hours_share_a_window_until_it_is_too_large():
    def spans(nodes):
        hours = {hour * HOUR: {(f"{hour}-{each}",) for each in range(nodes)} for hour in range(1, 25)}
        return [each.period for each in windows(hours, Period(7, DAY), 15)]

    assert spans(1)[0] == (15, 22 * HOUR) and len(spans(1)) == 2
    assert spans(1000) == [(max(hour * HOUR, 15), (hour + 1) * HOUR) for hour in range(24)]


class Picky:
    """It has each of these nodes at every step."""

    def __init__(self, nodes, refusal):
        self.nodes, self.refusal, self.asked = nodes, refusal, 0

    def stepped(self, query, start, end, step):
        self.asked += 1
        if error := self.refusal(query, (end - start) // step + 1):
            raise error
        named = re.search('"(.*)"', query)
        nodes = named[1].split("|") if named else self.nodes
        return [Series({"node": node}, [(moment, 1) for moment in range(start, end + 1, step)]) for node in nodes]


NODES = [f"node{number:0200}" for number in range(30)]
REFUSALS = {
    "none": (lambda query, steps: None, 1),
    "too many samples": (lambda query, steps: steps > 3 and ApiError("would load too many samples", 422), 6),
    "too slow": (lambda query, steps: steps > 6 and ApiError("query timed out in expression evaluation", 503), 3),
    "a proxy that hangs up": (lambda query, steps: len(query) > 4000 and ApiError("cannot reach it: Broken pipe"), 3),
    "too long a URL": (lambda query, steps: len(query) > 4000 and ApiError("URI Too Long", 414), 3),
}


@pytest.mark.parametrize(("refusal", "queries"), REFUSALS.values(), ids=REFUSALS)
def test_each_point_comes_once_whatever_is_refused(refusal, queries):
    store = Picky(NODES, refusal)
    found = sweep(store, HELD, SweepWindow(Period(0, 600), [(node,) for node in NODES]), 60)
    points = sorted((labels["node"], moment) for labels, points in found for moment, _ in points)
    assert (points, store.asked) == ([(node, moment) for node in NODES for moment in range(0, 601, 60)], queries)


def test_a_cheap_query_drops_names_that_are_too_long():
    store = Picky([*NODES, "other"], REFUSALS["too long a URL"][0])
    assert (
        len(list(sweep(store, HELD, SweepWindow(Period(0, 60), [(node,) for node in NODES], is_cheap=True), 60))) == 31
    )


@pytest.mark.parametrize(
    "error", [ApiError("too many samples", 422), ApiError("no", 403), ApiError("bad", 400), ApiError("timed out")]
)
def test_a_refusal_that_no_division_cures_is_raised(error):
    with pytest.raises(ApiError, match=str(error)):
        list(sweep(Picky(NODES, lambda *_: error), HELD, SweepWindow(Period(0, 600), [(node,) for node in NODES]), 60))


@pytest.mark.parametrize("steps", [0, 1, 2, 10, 11, 12, 33, 34, 100])
def test_the_parts_of_a_sweep_have_each_step_once_and_take_no_more_queries(steps):
    period, whole = Period(60, steps * 60), Picky(["a"], lambda *_: None)
    parts = in_parts(period, 60, 600)
    assert [moment for start, end in parts for moment in range(start, end + 1, 60)] == [*range(60, period.end + 1, 60)]
    assert len(parts) == {0: 0, 12: 2, 33: 3, 34: 2, 100: 3}.get(steps, 1)
    if steps > 1:
        list(sweep(whole, HELD, SweepWindow(period), 60, 600))
        assert sum(len(range(start, end + 1, 660)) for start, end in parts) == whole.asked


def test_sweeps_side_by_side_run_at_once_and_keep_their_order():
    all_have_begun = threading.Barrier(AT_ONCE, timeout=10)

    def lazy(number):
        all_have_begun.wait()
        yield from (number, -number)

    assert list(side_by_side(map(lazy, range(1, AT_ONCE + 1)))) == [1, -1, 2, -2, 3, -3]


def test_one_refused_sweep_fails_them_all():
    stores = Picky(NODES, lambda *_: None), Picky(NODES, lambda *_: ApiError("no", 403))
    with pytest.raises(ApiError, match="no"):
        list(side_by_side(sweep(store, HELD, SweepWindow(Period(0, 600)), 60) for store in stores))
