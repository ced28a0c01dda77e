"""However runs are spaced, and whatever the store loses or gains between them, each hour is kept once."""

import duckdb
import pytest

from gpuledger.cluster.errors import ApiError
from gpuledger.errors import GpuledgerError
from gpuledger.ledger.archive.catch_up import Written
from gpuledger.ledger.archive.contents import ALL_HOURS, Contents
from gpuledger.ledger.archive.survey import survey
from gpuledger.ledger.request import Clusters
from gpuledger.sources.period import Period
from gpuledger.units import DAY
from tests.testbed.archive import Store, at, catch_up, gathered, hours, same


def test_it_takes_settled_hours_and_goes_on_from_there_for_each_cluster(tmp_path):
    first, late = hours(0, 27, cluster="a"), hours(1, 2, "gpu-2", "b")
    assert catch_up(tmp_path, Store(first), 25.99).written == [Written("a", at(0), 24), Written("a", at(24), 1)]
    store = Store(first)
    assert catch_up(tmp_path, store, 27).written == [Written("a", at(24), 2)]
    assert Period(at(0), at(24)) not in store.asked
    assert catch_up(tmp_path, Store(first, late), 27).written == [Written("b", at(0), 1)]
    same(gathered(tmp_path, 0, 48), first + late)


@pytest.fixture(scope="module")
def merged(tmp_path_factory):
    folder = tmp_path_factory.mktemp("merged")
    for side in (0, 1):
        store = Store(*([each._replace(node=name) for each in case[side]] for name, case in MERGES.items()))
        catch_up(folder, store, 1)
    return gathered(folder, 0, 1).rows()


def as_kind(kind):
    return [each._replace(kind=kind) if each.kind == "container" else each for each in hours(0, 1)]


# What was stored, what the store says now, and which of the two is kept.
MERGES = {
    "dropped": (hours(0, 1), [], 0),
    "partly dropped": (hours(0, 1), hours(0, 0.5, kind="missing") + hours(0.5, 1), 0),
    "as much": (hours(0, 1), [each._replace(queue="other") for each in hours(0, 1)], 0),
    "no longer attributed": (hours(0, 1), as_kind("unscraped"), 0),
    "longer, but unobserved": (hours(0, 0.5), hours(0, 1, kind="unobserved"), 0),
    "new": ([], hours(0, 1), 1),
    "completed": (hours(0, 0.5), hours(0, 1), 1),
    "found missing": (hours(0, 0.5), hours(0, 0.5) + hours(0.5, 1, kind="missing"), 1),
    "came back": (hours(0, 1, kind="missing"), hours(0, 1, kind="unobserved"), 1),
    "observed": (hours(0, 1, kind="unobserved"), as_kind("unscraped"), 1),
    "attributed": (as_kind("unscraped"), hours(0, 1), 1),
}


@pytest.mark.parametrize("name", MERGES)
def test_a_nodes_hour_is_replaced_only_by_one_that_knows_more(merged, name):
    *sides, kept = MERGES[name]
    assert {each._replace(node="gpu-1") for each in merged if each.node == name} == set(sides[kept])


def test_a_day_that_lacks_a_node_is_read_again_however_late_and_then_no_more(tmp_path):
    catch_up(tmp_path, Store(hours(0, 24), hours(0, 20, "gpu-2")), 24)
    store = Store(hours(0, 24), hours(0, 22, "gpu-2"), hours(240, 241))
    assert catch_up(tmp_path, store, 241).written[0] == Written("", at(0), 2)
    store = Store(hours(0, 24, "gpu-2"))
    assert catch_up(tmp_path, store, 24).written == []
    assert catch_up(tmp_path, store, 24, since=at(5)).written == [Written("", at(0), 2)]


@pytest.mark.parametrize(
    ("whole", "missing", "final", "lacking"),
    [
        ({ALL_HOURS: ["a", "b"]}, 0, False, 0),
        ({ALL_HOURS: ["a"]}, 0, False, ALL_HOURS),
        ({ALL_HOURS: ["a"], ALL_HOURS - 0b101: ["b"]}, 0b100, False, 0b101),
        ({ALL_HOURS - 0b10: ["a"], ALL_HOURS - 0b111: ["c"]}, 0b100, True, 0b110),
    ],
)
def test_the_hours_that_a_day_lacks(whole, missing, final, lacking):
    before = Contents("", at(-24), {ALL_HOURS: ["a", "b"]}, 0, frozenset(), final=False)
    assert Contents("", at(0), whole, missing, frozenset(), final).lacking([before]) == lacking


def test_a_day_that_fails_is_named_and_blocks_nothing_and_is_tried_again(tmp_path):
    store = Store(hours(23, 25, cluster="a"), hours(23, 24, "gpu-2", "b"))
    store.failures["a", at(23)] = GpuledgerError("node gpu-1 has too many hours")
    run = catch_up(tmp_path, store, 25)
    assert run.written == [Written("b", at(0), 1), Written("a", at(24), 1)]
    assert run.errors == [
        "2025-03-03 of cluster 'a' was not archived, and the next run will try again: node gpu-1 has too many hours"
    ]
    store.failures.clear()
    assert catch_up(tmp_path, store, 25).written == [Written("a", at(0), 1)]


def test_a_store_that_goes_down_ends_the_run(tmp_path):
    store = Store(hours(0, 72))

    def fail(*_):
        store.stepped = fail
        raise ApiError("cannot reach it")

    store.read = fail
    with pytest.raises(ApiError):
        catch_up(tmp_path, store, 72)


@pytest.mark.parametrize(("first", "then"), [("", "prod"), ("prod", "")])
def test_a_cluster_that_gains_or_loses_its_name_is_kept_once(tmp_path, first, then):
    catch_up(tmp_path, Store(hours(22, 23)), 23, first)
    assert "is taken to be it" in catch_up(tmp_path, Store(hours(22, 25)), 25, then).notes[0]
    assert duckdb.sql(f"SELECT sum(held_seconds) FROM '{tmp_path}/**/*.parquet'").fetchall() == [(3 * 3600,)]
    same(gathered(tmp_path, 0, 24, cluster="prod"), hours(22, 24, cluster="prod"))


def test_one_cluster_under_two_names_is_remarked_on(tmp_path):
    catch_up(tmp_path, Store(hours(0, 1)), 1, "a")
    (note,) = catch_up(tmp_path, Store(hours(0, 1)), 1, "b").notes
    assert "count twice" in note and gathered(tmp_path, 0, 1).notes == [note]


def test_a_store_with_nothing_to_archive_is_an_error(tmp_path):
    assert catch_up(tmp_path, Store(), 1).errors == [
        "the store has no gpuledger data to archive, and none of dcgm-exporter"
    ]
    assert catch_up(tmp_path, Store(hours(0, 1, cluster="a")), 1, "b").errors == ["no cluster 'b'; there is 'a'"]


def test_the_survey_spares_the_store_the_days_that_are_done_and_keeps_within_its_limits():
    store = Store(hours(0, 24 * 20, cluster="a"), hours(0, 1, cluster="b"))
    answer, days = store.stepped, range(at(0), at(24 * 20), DAY)

    def limited(expression, start, end, step):
        if end - start > 2 * DAY:
            raise ApiError("too many samples", 422)
        return answer(expression, start, end, step)

    store.stepped = limited
    assert survey(store, Clusters(), days, {"a": days[:-1]}, days.stop) == {"a": set(days[-8:]), "b": {at(0)}}
