"""Stored series that are lacking, doubled, relabelled or wrong."""

import numpy as np
import pytest

from gpuledger.errors import GpuledgerError
from gpuledger.ledger.asking import batches
from gpuledger.ledger.counters import increase
from gpuledger.ledger.request import Clusters, Detail
from gpuledger.metrics import Metric
from tests.testbed.drawn_histories import CASES, REPLICAS, one_card, restarted
from tests.testbed.histories import EPOCH, H100, T4, Hold, Life, Machine, Scraper, World, hours, period, rewritten

TWO_CLUSTERS, _ = CASES["two clusters share a node name"]
QUARTER = World([Machine([Hold("train", share=0.25)], node="gpu.1+(a)")])


def near(expected):
    return pytest.approx(expected, abs=0.04)


def without(*parts):
    return lambda name, *rest: [] if any(part in name for part in parts) else [(name, *rest)]


def scaled(factor, *parts, since=0):
    def change(name, labels, times, values):
        extra = (values - np.interp(EPOCH + since * 3600, times, values)).clip(min=0) * (factor - 1)
        return [(name, labels, times, values + extra * any(part in name for part in parts))]

    return change


@pytest.mark.parametrize(
    "change",
    [
        scaled(2, "held_seconds"),
        scaled(2, "held_seconds", since=47.5),
        scaled(1.02, "held_seconds"),
        scaled(2, "container_gpu_held_seconds"),
        scaled(2, "queue_gpu_held_seconds"),
        scaled(2, "seconds_total"),
        scaled(2, "capacity"),
    ],
)
def test_more_hours_than_the_cards_existed_for_is_an_error_that_names_the_node(read, change):
    with pytest.raises(GpuledgerError, match="node node-a of cluster east has more hours than its cards existed for"):
        read(rewritten(World([one_card(cluster="east")]), change))


def test_a_fault_outside_the_period_does_not_stop_it(read):
    assert hours(read(rewritten(World([one_card()]), scaled(2, "held_seconds", since=49.1))), "kind") == near(
        {"container": 48}
    )


def test_a_scrape_that_comes_between_two_queries_overfills_no_card(read):
    def ahead(name, labels, times, values):
        return [(name, labels, times, values + 60 * (times > EPOCH + 47.5 * 3600) * ("container_gpu_held" in name))]

    assert hours(read(rewritten(World([one_card()]), ahead)), "kind") == pytest.approx({"container": 48}, abs=1e-4)


def test_a_container_that_two_jobs_label_differently_is_an_error_even_where_the_card_has_room(read):
    def twice(name, labels, *samples):
        return [(name, labels, *samples), *[(name, labels | {"user": ""}, *samples)] * ("user" in labels)]

    with pytest.raises(
        GpuledgerError, match=r"node gpu\.1\+\(a\) has more hours in its containers than in their queue"
    ):
        read(rewritten(QUARTER, twice))


def test_a_series_that_the_store_refused_at_first_is_not_billed_for_those_hours_again(read):
    def late(name, labels, times, values):
        kept = times > (EPOCH + 20.5 * 3600) * ("container" in name)
        return [(name, labels, times[kept], values[kept])]

    entries = read(rewritten(QUARTER, late))
    assert hours(entries, "kind") == near({"unscraped": 5, "container": 7, "unallocated": 36})
    assert hours(entries, "kind", figure="busy") == near({"unscraped": 2.5, "container": 3.5})
    assert entries.notes == ["On gpu.1+(a), a container was first stored late, and its queue's total is used."]


@pytest.mark.parametrize(
    ("lacking", "expected", "note"),
    [
        (["container"], {"unscraped": 12, "unallocated": 36}, ""),
        (["queue"], {"container": 12, "unallocated": 36}, ""),
        (["container", "queue"], {"unallocated": 48}, ""),
        (["held_ratio", "info", "unattributed", "unobserved"], {"container": 12, "unallocated": 36}, ""),
        (["capacity"], {"container": 12}, "its free hours are lacking"),
        (["container", "gpuledger_gpu"], {"unscraped": 12}, "its free hours are lacking"),
    ],
)
def test_metrics_that_a_scrape_drops_lose_no_held_hour(read, lacking, expected, note):
    entries = read(rewritten(QUARTER, without(*lacking)))
    assert hours(entries, "kind") == near(expected)
    assert len(entries.notes) == bool(note) and note in "".join(entries.notes)


def test_a_figure_that_was_never_counted_is_unknown_and_not_zero(read):
    entries = read(rewritten(QUARTER, without("energy", "busy", "gpu_info")))
    assert entries.query("SELECT DISTINCT energy_joules, model FROM entries") == [(None, "")]
    assert entries.query("SELECT DISTINCT busy_seconds, team FROM entries WHERE kind = 'container'") == [(None, None)]


def test_a_counter_that_lacks_some_samples_loses_and_doubles_nothing(read):
    def holed(name, labels, times, values):
        kept = (abs(times - EPOCH - 10 * 3600) > 2 * 3600) | ("energy" not in name)
        return [(name, labels, times[kept], values[kept])]

    total = "SELECT sum(energy_joules) FROM entries"
    assert read(rewritten(QUARTER, holed)).query(total)[0] == pytest.approx(read(QUARTER).query(total)[0])


def test_without_the_start_time_there_is_no_result(read):
    with pytest.raises(GpuledgerError, match="lacks gpuledger_reader_start_time_seconds"):
        read(rewritten(QUARTER, without("start_time")))


@pytest.mark.parametrize("added", [{"department": "physics"}, {"instance": "elsewhere"}])
def test_labels_that_only_the_containers_series_get_change_nothing(read, added):
    def relabel(name, labels, *samples):
        return [(name, labels | (added if "container" in name else {}), *samples)]

    assert hours(read(rewritten(QUARTER, relabel)), "job_name") == near({"train": 12, "": 36})


def test_a_target_that_overwrites_the_node_label_changes_nothing(read):
    world = World([one_card(*restarted(20.5))], [Scraper((("node", "10.0.0.1"),), honours=False)])
    assert hours(read(world), "node", "job_name") == near({("node-a", "train"): 48})


def test_a_holding_whose_card_is_not_known_is_taken_from_the_free_hours(read):
    def unplaced(name, labels, *samples):
        return [(name, labels | ({"gpu_uuid": ""} if "container" in name else {}), *samples)]

    held = hours(read(rewritten(QUARTER, unplaced)), "kind", "gpu_uuid", "model")
    assert held == near({("container", "", H100): 12, ("unallocated", "GPU-a-0", H100): 36})


def test_each_card_has_its_own_model_and_hours_with_no_card_are_an_estimate(read):
    def mixed(name, labels, *samples):
        return [
            (
                name,
                labels | ({"model": T4} if labels.get("model") and labels["gpu_uuid"] == "GPU-a-1" else {}),
                *samples,
            )
        ]

    machine = Machine([Hold("small", (0, 10), card=1), Hold("unseen", (20.1, 20.5))], cards=2)
    held = hours(read(rewritten(World([machine], down=[(20.05, 20.9)]), mixed)), "kind", "model", "basis")
    assert {key: each for key, each in held.items() if key[0] != "unallocated"} == near(
        {("container", T4, "measured"): 10, ("unscraped", T4, "estimated"): 0.2, ("unscraped", H100, "estimated"): 0.2}
    )


def test_a_team_is_that_of_the_hour_and_a_pod_never_seen_alive_has_its_jobs(read):
    holds = [Hold("moved", (0, 10)), Hold("blink", (20.01, 20.02), team="lost"), Hold("twin", (30.01, 30.02))]

    def change(name, labels, times, values):
        labels = labels | ({"job_name": "moved"} if labels.get("job_name") == "twin" else {})
        if "team" not in labels:
            return [(name, labels, times, values)]
        early = times < EPOCH + 4 * 3600
        return [
            (name, labels | {"team": team}, times[when], values[when])
            for team, when in (("old", early), ("new", ~early))
        ]

    store = rewritten(World([Machine(holds)]), change)
    expected = {
        ("moved-0", "old"): 4,
        ("moved-0", "new"): 6,
        ("blink-0", None): 0.01,
        ("twin-0", "new"): 0.01,
        ("", ""): 37.98,
    }
    assert hours(read(store), "pod", "team") == pytest.approx(expected, abs=0.001)
    assert hours(read(store, detail=Detail.SIZE), "team").keys() == {None, ""}


def test_a_cluster_is_chosen_by_any_label(read):
    assert hours(read(TWO_CLUSTERS), "cluster") == near({"east": 48, "west": 48})
    assert hours(read(TWO_CLUSTERS, clusters=Clusters(only="west")), "cluster") == near({"west": 48})

    def renamed(name, labels, *samples):
        return [(name, labels | {"cluster": "", "site": labels["cluster"]}, *samples)]

    store = rewritten(TWO_CLUSTERS, renamed)
    assert hours(read(store, clusters=Clusters("site", "east")), "cluster") == near({"east": 48})


def test_two_nodes_of_one_name_that_no_label_tells_apart_both_count(read):
    world = World([one_card(), one_card(Life((-300, 20.5)), Life((20.502, 99)), serial="b")])
    assert hours(read(world), "kind", "gpu_uuid")["container", "GPU-b-0"] == near(48)
    assert hours(read(world), "gpu_uuid") == near({"GPU-a-0": 48, "GPU-b-0": 48})


def test_a_cluster_that_the_store_lacks_is_an_error_and_one_with_no_label_takes_the_name(read):
    with pytest.raises(GpuledgerError, match=r"has no cluster 'wets'; it has east, west"):
        read(TWO_CLUSTERS, clusters=Clusters(only="wets"))
    with pytest.raises(GpuledgerError, match="is not the name of a Prometheus label"):
        read(TWO_CLUSTERS, clusters=Clusters('a="b",c', "east"))
    entries = read(QUARTER, clusters=Clusters(only="prod"))
    assert hours(entries, "cluster") == near({"prod": 48})
    assert entries.notes == ["the simulated store has no label 'cluster', so it is taken to be prod."]


def test_a_cluster_that_is_renamed_is_billed_once(read):
    scrapers = [Scraper((("cluster", "old"),), (-480, 20)), Scraper((("cluster", "new"),), (20, 99))]
    assert hours(read(World([one_card(*restarted(5.5))], scrapers)), "cluster") == near({"old": 20, "new": 28})


def test_many_nodes_are_read_in_batches_that_fit_a_query():
    names = [f"ip-10-0-{number}.eu-west-1.compute.internal" for number in range(500)]
    for hours_each, most in ((1, 100), (720, 9)):
        made = list(batches(names, hours_each))
        assert sorted(names) == [name for batch in made for name in batch]
        assert most * 0.7 < max(map(len, made)) <= most


def test_the_rise_of_any_counter_is_counted_once():
    holds = [
        Hold("train", share=0.5),
        Hold("other", (10, 20), share=0.5, namespace="b"),
        Hold("old", (-9, -2), share=0.5),
    ]
    store = World([Machine(holds, list(restarted(20.5)))], REPLICAS, down=[(-1, 5)]).store()
    rises = increase(store, Metric.HELD_SECONDS, {"namespace": "team-a"}, period(0, 48), ("job_name",))
    assert rises == pytest.approx({("train",): 24 * 3600}, rel=0.001)


def test_an_hour_in_which_the_reader_estimated_is_an_estimate(read):
    def change(name, labels, times, values):
        late = (times > EPOCH + 40.5 * 3600) & ("busy_basis" in labels)
        estimated = labels | {"busy_basis": "estimated"}
        return [(name, labels, times[~late], values[~late]), (name, estimated, times[late], values[late])]

    assert hours(read(rewritten(World([one_card()]), change)), "basis") == near({"measured": 40, "estimated": 8})


def test_a_cluster_label_that_comes_with_a_new_reader_leaves_nothing_missing(read):
    scrapers = [Scraper(span=(-480, 20)), Scraper((("cluster", "prod"),), (20, 99))]
    world = World([one_card(Life((-480, 20)), Life((21, 99), "reader-2"))], scrapers)
    assert hours(read(world), "kind") == near({"container": 47, "unobserved": 1})


def test_time_for_which_a_machine_was_suspended_is_unobserved(read):
    def suspended(name, labels, times, values):
        later = 5 * 3600 * (times > EPOCH + 20.5 * 3600)
        return [(name, labels, times + later, values + later * ("last_round" in name))]

    assert hours(read(rewritten(World([one_card()]), suspended)), "kind") == near({"container": 43, "unobserved": 5})


def test_a_replica_that_is_behind_is_no_restart(read):
    """Its clock is ahead, and its last scrape is the only one of its hour."""
    ends = [
        Scraper((("replica", "a"),), (-9, 20), 110),
        Scraper((("replica", "b"),), (-9, 20), 80),
        Scraper(span=(22, 99)),
    ]

    def ahead(name, labels, times, values):
        return [(name, labels, times + 50 * (labels.get("replica") == "b"), values)]

    assert hours(read(rewritten(World([one_card()], ends), ahead)), "kind") == near({"container": 48})


def test_a_node_that_moves_to_a_cluster_with_an_older_history_brings_no_hours_along(read):
    def moved(name, labels, times, values):
        stays = (times < EPOCH + 20 * 3600) & (labels["node"] == "node-a")
        return [(name, labels | {"cluster": to}, times[at], values[at]) for to, at in (("old", stays), ("new", ~stays))]

    store = rewritten(World([one_card(Life((5, 99))), Machine([], node="steady", serial="s")]), moved)
    assert hours(read(store), "kind")["container"] == near(43)
