"""An archive of several sources: the better one replaces the lesser, and a card's time counts once."""

import shutil
from collections import Counter

import duckdb
import pytest

from gpuledger.errors import GpuledgerError
from gpuledger.ledger.entries import Entry
from gpuledger.report.build import report_of
from gpuledger.sources.period import Period
from gpuledger.units import HOUR
from tests.testbed.archive import FORMAT_1, IN_FORMAT_1, Store, at, catch_up, gathered, hours, same


def exported(first, end, node="exporter-pod", card="GPU-gpu-1", **more):
    return [each._replace(source="dcgm", basis="estimated") for each in hours(first, end, node, card=card, **more)]


def with_sidecar(first, end):
    own, rest = hours(first, end)
    return [own._replace(source="sidecar"), rest._replace(source="sidecar", kind="unobserved")]


def unwatched(first, end):
    node = Entry(at(int(first)), at(first), at(end), "unwatched", source="sidecar", node="gpu-1")
    return [node, node._replace(kind="container", namespace="team-b", pod="no-sidecar")]


def halves():
    """The job ends when the reader starts, so the exporter's unallocated time is all in the reader's half."""
    job, free = exported(0, 1)
    return [job._replace(end_time=at(0.5), held_seconds=HOUR / 2), free._replace(held_seconds=HOUR / 2)]


def between_outages():
    (both,) = hours(0, 1, kind="unobserved")
    return [*hours(0.25, 0.75), both._replace(held_seconds=HOUR / 2, unknown_seconds=HOUR / 2)]


# Two accounts of one hour, and the minutes that each source and kind has in the end, whichever came first.
ACCOUNTS = {
    "the exporter has another name for the node": (hours(0, 1), exported(0, 1), {"gpuledger": 60}),
    "it has no UUIDs": (hours(0, 1), exported(0, 1, "gpu-1", "gpu-1/gpu0"), {"gpuledger": 60}),
    "its node gets a name": (exported(0, 0.5), exported(0, 1, "gpu-1"), {"dcgm": 60}),
    "the reader starts in the hour": (hours(0.5, 1), halves(), {"gpuledger": 30, "dcgm": 30}),
    "with no UUIDs too": (hours(0.5, 1), exported(0, 1, "gpu-1", "gpu-1/gpu0"), {"gpuledger": 30, "dcgm": 30}),
    "both against the reader": (exported(0, 0.5) + hours(0.5, 1), hours(0.5, 1), {"gpuledger": 30, "dcgm": 30}),
    "both against the exporter": (exported(0, 0.25) + hours(0.25, 1), exported(0, 1), {"gpuledger": 45, "dcgm": 15}),
    "the reader is down": (hours(0, 1, kind="unobserved"), exported(0, 1), {"dcgm": 60}),
    "it goes down": (
        hours(0, 0.25) + hours(0.25, 1, kind="unobserved"),
        exported(0, 0.75),
        {"gpuledger": 15, "dcgm": 30, "gpuledger unobserved": 15},
    ),
    "it runs between two outages": (between_outages(), exported(0, 1), {"gpuledger": 30, "dcgm": 30}),
    "with nothing to fill them": (between_outages(), between_outages(), {"gpuledger": 30, "gpuledger unobserved": 30}),
    "it goes missing": (hours(0, 0.25) + hours(0.25, 1, kind="missing"), exported(0, 1), {"gpuledger": 15, "dcgm": 45}),
    "a sidecar against the reader": (hours(0, 1), with_sidecar(0, 1) + unwatched(0, 1), {"gpuledger": 60}),
    "two sidecars in turn, on one of two cards": (
        with_sidecar(0, 0.25) + with_sidecar(0.75, 1) + unwatched(0, 1),
        exported(0, 1) + exported(0, 1, card="GPU-gpu-1-b"),
        {"sidecar": 22.5, "sidecar unobserved": 7.5, "dcgm": 90},
    ),
    "sidecars alone, and beside the exporter": (
        with_sidecar(0, 1) + unwatched(0, 1),
        with_sidecar(0, 1) + exported(0, 1, card="GPU-gpu-1-b"),
        {"sidecar": 45, "sidecar unobserved": 15, "dcgm": 60},
    ),
    "an exporter of another node": (
        with_sidecar(0, 1) + unwatched(0, 1),
        exported(0, 1, card="GPU-gpu-1-b"),
        {"sidecar": 45, "sidecar unobserved": 15, "sidecar unwatched": 0, "dcgm": 60},
    ),
}


def in_both_orders(turn):
    """Each case has nodes and cards of its own."""
    return [
        each._replace(node=f"{order}{name}:{each.node}", gpu_uuid=each.gpu_uuid and f"{order}{name}:{each.gpu_uuid}")
        for order in (0, 1)
        for name, case in ACCOUNTS.items()
        for each in case[turn ^ order]
    ]


@pytest.fixture(scope="module")
def blended(tmp_path_factory):
    """What a report takes from the files and a store, and what the files hold after the next run."""
    folder = tmp_path_factory.mktemp("blended")
    first, second = (Store(in_both_orders(turn)) for turn in (0, 1))
    catch_up(folder, first, 1)
    beside = gathered(folder, 0, 2, second).rows()
    assert catch_up(folder, second, 2, since=at(0)).errors == []
    return folder, beside, gathered(folder, 0, 1).rows()


def minutes(entries):
    found = Counter()
    for each in entries:
        kind = "" if each.kind in ("container", "unallocated") else f" {each.kind}"
        found[each.source + kind] += (each.held_seconds or 0) / 60
    return dict(found)


@pytest.mark.parametrize("name", ACCOUNTS)
def test_a_cards_time_is_its_best_sources_and_none_is_lost_or_doubled(blended, name):
    for entries in blended[1:]:
        for order in (0, 1):
            own = [each for each in entries if each.node.startswith(f"{order}{name}:")]
            assert minutes(own) == pytest.approx(ACCOUNTS[name][2]), order


def test_neither_account_changes_the_blend_again(blended):
    assert [catch_up(blended[0], Store(in_both_orders(turn)), 2, since=at(0)).written for turn in (0, 1)] == [[], []]


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """A whole day, archived first from the exporter alone. The reader came at hour 6."""
    folder = tmp_path_factory.mktemp("installed")
    catch_up(folder, Store(exported(0, 24, "gpu-1")), 24, source="dcgm")
    store = Store(exported(0, 6, "gpu-1"), hours(6, 24))
    beside = gathered(folder, 0, 24, store).rows()
    written = catch_up(folder, store, 24).written
    return folder, store, beside, written


def test_a_complete_day_is_read_again_for_a_source_that_it_was_written_without_and_then_no_more(installed):
    folder, store, beside, written = installed
    assert [each.node_hours for each in written] == [18] and Counter(beside) == Counter(store.entries)
    store.asked.clear()
    same(gathered(folder, 0, 24, store), store.entries)
    assert store.asked == []


def test_a_report_of_one_source_says_what_it_leaves_out_and_is_not_the_whole(installed):
    report = report_of(gathered(installed[0], 0.5, 24, source="dcgm"), Period(at(0.5), at(24)))
    assert report.total.held == 5.5 and "held" in report.total.partial and report.coverage.lacking
    assert "--source dcgm leaves out the archive's 18.00 GPU-hours from gpuledger's node readers." in report.notes
    assert [use.kind for use in report.sources] == ["dcgm"]
    with pytest.raises(GpuledgerError, match=r"leaves out the archive's 5\.00 GPU-hours from dcgm-exporter$"):
        report_of(gathered(installed[0], 0, 5, source="gpuledger"), Period(at(0), at(5)))


def test_the_store_gives_the_chosen_sources_hours_that_the_archive_has_from_another(installed):
    same(gathered(installed[0], 5, 24, Store(exported(5, 24, "gpu-1")), source="dcgm"), exported(5, 24, "gpu-1"))


def test_sidecars_without_the_exporter_beside_them_are_not_the_capacity_and_prorate_evenly(tmp_path):
    catch_up(tmp_path, Store(with_sidecar(0, 0.4), with_sidecar(0.9, 1), exported(0, 1, "gpu-1", "GPU-b")), 1)
    assert minutes(gathered(tmp_path, 0, 0.5, source="gpuledger").rows()) == pytest.approx(
        {"sidecar": 18, "sidecar unobserved": 6, "sidecar unwatched": 0, "gpuledger missing": 0}
    )


def test_each_sources_part_of_a_prorated_hour_adds_up_and_a_sharer_keeps_no_figures(tmp_path):
    job, free = exported(0, 1, card="GPU-b")
    sharer = job._replace(held_seconds=None, busy_seconds=None, energy_joules=None)
    shared = [sharer, free._replace(held_seconds=0), free._replace(kind="shared", held_seconds=HOUR)]
    catch_up(tmp_path, Store(exported(0, 0.5, "gpu-1"), hours(0.5, 1), shared), 1)
    rows = gathered(tmp_path, 0.25, 1).rows()
    assert minutes(rows) == pytest.approx({"dcgm": 15, "gpuledger": 30, "dcgm shared": 45})
    assert sharer._replace(start_time=at(0.25)) in rows


def test_an_exact_edge_from_the_store_is_taken_unless_its_source_is_lesser(tmp_path):
    catch_up(tmp_path, Store(hours(0, 1), exported(1, 2)), 2)
    entries = gathered(tmp_path, 0.5, 1.5, Store(exported(0, 2)))
    assert minutes(entries.rows()) == {"gpuledger": 30, "dcgm": 30} and len(entries.notes) == 1


def test_a_cluster_that_gets_a_name_is_known_by_the_exporters_cards(tmp_path):
    catch_up(tmp_path, Store(exported(0, 1)), 1)
    same(gathered(tmp_path, 0, 2, Store(hours(0, 2, cluster="prod"))), hours(0, 2, cluster="prod"))


def test_format_1_can_be_added_to_and_is_read_beside_format_2(tmp_path):
    shutil.copytree(FORMAT_1, tmp_path, dirs_exist_ok=True)
    added = [each._replace(tensor_active=0.25) for each in exported(21, 22, cluster="prod")]
    assert catch_up(tmp_path, Store(added, exported(22, 24, cluster="prod")), 24).errors == []
    same(gathered(tmp_path, 0, 48), IN_FORMAT_1 + added)
    formats = f"SELECT value FROM parquet_kv_metadata('{tmp_path}/**/*.parquet') WHERE key = 'gpuledger.format'"
    assert sorted(duckdb.sql(formats).fetchall()) == [(b"1",), (b"1",), (b"2",)]
