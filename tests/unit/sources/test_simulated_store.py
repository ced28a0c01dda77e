import pytest

from gpuledger.simulator.store import SimulatedStore


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ('busy{pod="a"}', {"a": [(100, 4), (300, 8)]}),
        ("busy", {"a": [(100, 4), (300, 8)], "ab": [(100, 1), (300, 1)]}),
        ('busy{pod!~"a|c"}', {"ab": [(100, 1), (300, 1)]}),
        ('count_over_time(busy{pod="a"}[200s])', {"a": [(100, 2), (300, 1)]}),
        ('avg_over_time(busy{pod!="ab"}[200s])', {"a": [(100, 3), (300, 8)]}),
    ],
)
def test_each_step_has_one_value_until_the_samples_are_too_old(query, expected):
    store = SimulatedStore()
    store.add("busy", {"pod": "a"}, [30, 60, 150], [2, 4, 8])
    store.add("busy", {"pod": "ab"}, [30], [1])
    assert {labels["pod"]: points for labels, points in store.stepped(query, 100, 500, 200)} == expected
