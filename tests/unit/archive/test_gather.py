"""A period is the archive's hours and the store's, each node's hour once."""

import shutil

import pytest

from gpuledger.cluster.errors import ApiError
from gpuledger.errors import GpuledgerError
from gpuledger.ledger.entries import Entry
from gpuledger.ledger.gather import gather
from gpuledger.ledger.request import Clusters
from gpuledger.sources.period import Period
from tests.testbed.archive import Store, at, catch_up, gathered, hours, same


@pytest.fixture(scope="module")
def prod(tmp_path_factory):
    """Not to be written to."""
    folder = tmp_path_factory.mktemp("prod")
    catch_up(folder, Store(hours(0, 30, cluster="prod")), 30)
    return folder


@pytest.fixture(scope="module")
def unnamed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unnamed")
    catch_up(folder, Store(hours(0, 30)), 30)
    return folder


def test_the_archive_alone(prod):
    entries = gathered(prod, 2, 40)
    same(entries, hours(2, 30, cluster="prod"))
    assert entries.notes == []


def test_the_store_is_asked_only_for_the_rest(prod):
    store = Store(hours(10, 40, cluster="prod"))
    same(gathered(prod, -500, 40, store), hours(0, 40, cluster="prod"))
    assert store.asked == [Period(at(-24), at(0)), Period(at(30), at(40))]
    store.asked.clear()
    same(gathered(prod, 0, 30, store), hours(0, 30, cluster="prod"))
    assert store.asked == []


@pytest.mark.parametrize(
    ("archive", "label", "flag"),
    [
        ("prod", "", ""),
        ("prod", "", "prod"),
        ("prod", "prod", "prod"),
        ("prod", "renamed", ""),
        ("unnamed", "prod", ""),
        ("unnamed", "prod", "prod"),
        ("unnamed", "", "prod"),
    ],
)
def test_a_cluster_under_two_names_counts_once(request, archive, label, flag):
    store = Store(hours(10, 40, cluster=label))
    same(gathered(request.getfixturevalue(archive), 0, 40, store, flag), hours(0, 40, cluster=label or "prod"))
    assert min(store.asked).start >= at(24)


def test_a_cluster_that_the_archive_lacks_though_it_shares_a_nodes_name(prod):
    other = hours(3, 5, cluster="lab", card="GPU-other")
    entries = gathered(prod, 0, 30, Store(hours(0, 30, cluster="prod"), other))
    same(entries, hours(0, 30, cluster="prod") + other)


def test_a_store_that_cannot_be_surveyed_is_read_whole(prod):
    store = Store(hours(0, 30, cluster="prod"), hours(3, 5, "gpu-2", "lab"))
    same(
        gather(lambda period: store.read(period, Clusters()), str(prod), Period(at(0), at(30)), Clusters()),
        store.entries,
    )


def test_holes_are_filled_and_what_the_store_has_lost_is_kept(tmp_path):
    lost = hours(0, 2, "gpu-2"), hours(2, 4, "gpu-2", kind="missing")
    catch_up(tmp_path, Store(hours(0, 5), hours(9, 48), *lost, hours(0, 20, "gpu-3")), 48)
    store = Store(hours(2, 3.5, kind="missing"), hours(3.5, 48), hours(2, 48, "gpu-2"), hours(19, 48, "gpu-3"))
    same(gathered(tmp_path, 0, 48, store), hours(0, 48) + hours(0, 48, "gpu-2") + hours(0, 48, "gpu-3"))
    ends = {"gpu-1": 30.5, "gpu-2": 2, "gpu-3": 20}
    times = {("", node, "gpuledger"): (at(0), at(end)) for node, end in ends.items()}
    assert gathered(tmp_path, 0, 30.5).source_times() == times


def test_a_node_that_was_out_of_reach_since_before_the_period(tmp_path):
    catch_up(tmp_path, Store(hours(0, 48), hours(0, 24, "gpu-2")), 48)
    store = Store(hours(0, 50), hours(0, 50, "gpu-2"))
    same(gathered(tmp_path, 24, 48, store), hours(24, 48) + hours(24, 48, "gpu-2"))


def test_an_edge_inside_an_hour_is_the_stores_if_it_has_it(prod):
    entries = gathered(prod, 2.5, 20.25, Store(hours(10, 40, cluster="prod")))
    expected = hours(2.5, 20.25, cluster="prod")
    same(entries, [each._replace(basis="estimated") if each.hour == at(2) else each for each in expected])
    (note,) = entries.notes
    assert "prorated" in note
    assert gathered(prod, 12.5, 12.75, Store(hours(10, 40, cluster="prod"))).notes == []


@pytest.mark.parametrize(
    ("first", "end", "expected"),
    [(0, 0.25, {"container": 900, "unallocated": 0}), (0.25, 0.75, {"container": 900, "unallocated": 900})],
)
def test_a_prorated_card_still_adds_up(tmp_path, first, end, expected):
    card = Entry(at(0), at(0), at(1), "unallocated", node="gpu-1", gpu_uuid="GPU-1", held_seconds=1800)
    catch_up(tmp_path, Store([card, card._replace(kind="container", end_time=at(0.5))]), 1)
    assert dict(gathered(tmp_path, first, end).query("SELECT kind, held_seconds FROM entries")) == expected
    assert gathered(tmp_path, first, end).query("SELECT DISTINCT basis FROM entries") == [("estimated",)]


def test_a_store_that_is_down_is_a_note_and_one_that_refuses_is_an_error(prod):
    store = Store(hours(0, 40, cluster="prod"))
    store.failures["prod", at(35)] = ApiError("cannot reach it", 503)
    entries = gathered(prod, 0, 40, store)
    same(entries, hours(0, 30, cluster="prod"))
    assert entries.notes == ["What the archive lacks is left out: cannot reach it"]
    store.failures["prod", at(35)] = ApiError("a partial answer")
    with pytest.raises(ApiError, match="partial"):
        gathered(prod, 0, 40, store)


def test_one_cluster_of_several(tmp_path):
    first, second = hours(0, 3, cluster="a"), hours(0, 3, cluster="b", card="GPU-b")
    catch_up(tmp_path, Store(first, second), 3)
    same(gathered(tmp_path, 0, 3, cluster="b"), second)
    same(gathered(tmp_path, 0, 5, Store(hours(0, 5, cluster="a")), "b"), second)
    entries = gathered(tmp_path, 0, 5, Store(hours(0, 5)), "b")
    same(entries, second)
    assert entries.notes == ["The store is left out: its cards are those of cluster 'a'."]
    for store, known in ((None, ""), (Store(hours(0, 5)), ""), (Store(hours(0, 5, "gpu-2", "c")), ", 'c'")):
        with pytest.raises(GpuledgerError, match=f"^no cluster 'd'; there are 'a', 'b'{known}$"):
            gathered(tmp_path, 0, 5, store, "d")


def test_an_archive_with_no_name_is_taken_to_be_the_cluster_asked_for(unnamed):
    entries = gathered(unnamed, 0, 30, cluster="prod")
    same(entries, hours(0, 30, cluster="prod"))
    assert entries.notes == ["Hours of the cluster with no name count as those of cluster 'prod'."]


def test_two_archives_of_one_cluster_poured_together(prod, unnamed, tmp_path):
    for folder in (prod, unnamed):
        shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    with pytest.raises(GpuledgerError, match=r"cluster_key=_/day=2025-03-03/entries\.parquet has the cards of"):
        gathered(tmp_path, 0, 30)


def test_the_entries_stay_as_they_were_while_the_archive_grows(tmp_path):
    store = Store(hours(0, 10))
    catch_up(tmp_path, store, 5)
    entries = gathered(tmp_path, 0, 10, store)
    catch_up(tmp_path, store, 10)
    same(entries, hours(0, 10))


def test_a_mistyped_folder_is_no_empty_archive(tmp_path):
    for folder, message in ((tmp_path / "typo", "No such file"), (tmp_path, "there is no archive in")):
        with pytest.raises(GpuledgerError, match=message):
            gathered(folder, 0, 1, Store(hours(0, 1)))
