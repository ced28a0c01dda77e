"""When hours are booked, and which are said to be lacking."""

import time

import pytest

from gpuledger.ledger.stored import read_entries
from gpuledger.sources.period import Period
from tests.testbed.drawn_histories import NEVER, one_card, restarted
from tests.testbed.histories import EPOCH, H100, T4, Hold, Life, Machine, Scraper, World, hours, rewritten, spans

STEADY = Machine([], node="steady", serial="s")  # shows that the store was recording


def near(expected, seconds=10):
    return {key: pytest.approx(value, abs=seconds / 3600) for key, value in expected.items()}


def near_a_scrape(expected):
    return near(expected, seconds=130)


@pytest.mark.parametrize("share", [1, 0.25])
def test_a_job_has_no_entry_in_an_hour_in_which_it_did_not_run(read, share):
    holds = [
        Hold("a", (1.5, 1.99), share=share),
        Hold("b", (2.01, 3.2), share=share),
        Hold("c", (4.1, 4.2), share=share),
    ]
    entries = read(World([Machine(holds)], [Scraper(phase=30)]), 0, 6)
    expected = {("a", 1): 0.49, ("b", 2): 0.99, ("b", 3): 0.2, ("c", 4): 0.1}
    held = hours(entries, "job_name", f"(hour - {EPOCH}) // 3600")
    assert {key: each / share for key, each in held.items() if key[0]} == near(expected, 1)
    assert spans(entries, "job_name = 'b'") == near({"node-a": (2.01, 3.2)}, 1)


@pytest.mark.parametrize("share", [1, 0.25])
def test_a_job_that_began_in_a_gap_is_booked_from_when_it_began(read, share):
    world = World([Machine([Hold("late", (25, 40), share=share)])], down=[(19, 29)])
    assert hours(read(world, 0, 24), "job_name") == near({"": 24})
    assert hours(read(world, 24, 48), "job_name") == near({"late": 15 * share, "": 24 - 15 * share})


def test_a_job_that_ended_in_a_gap_leaves_its_last_hours_to_its_queue_in_the_time_that_was_free(read):
    entries = read(World([Machine([Hold("gone", (0, 25)), Hold("next", (25, 48), queue="other")])], down=[(19, 29)]))
    expected = {("container", "research"): 19, ("unscraped", "research"): 6, ("container", "other"): 23}
    assert hours(entries, "kind", "queue") == near_a_scrape(expected)
    assert spans(entries, "kind = 'unscraped'") == near_a_scrape({"node-a": (19, 25)})
    assert entries.query("SELECT DISTINCT namespace, team, model FROM entries WHERE kind = 'unscraped'") == [
        ("team-a", None, H100)
    ]


def test_only_the_hours_of_a_gap_are_an_estimate(read):
    entries = read(World([one_card()], down=[(19, 29.5)]))
    assert spans(entries, "basis = 'spread'") == {"node-a": (19, 30)}
    assert hours(entries, "basis") == near({"measured": 37, "spread": 11})


def test_a_period_is_cut_at_its_edges_and_not_at_the_hour(read):
    holds = [Hold("before", (0, 2.3)), Hold("inside", (2.6, 2.7)), Hold("across", (2.7, 3.9), duty=0.25)]
    entries = read(World([Machine(holds)]), 2.5, 3.25)
    assert hours(entries, "job_name") == near({"": 0.1, "inside": 0.1, "across": 0.55})
    assert hours(entries, "job_name", figure="busy") == near({"inside": 0.05, "across": 0.1375})


@pytest.mark.parametrize("now", [5.001, 5.01, 5.4])
def test_a_period_up_to_now_ends_at_the_last_scrape_and_asks_nothing_of_the_future(monkeypatch, now):
    monkeypatch.setattr(time, "time", lambda: EPOCH + now * 3600)
    store = World([one_card()], interval=15).store()
    entries = read_entries(store, Period(EPOCH, EPOCH + 48 * 3600))
    assert now - 25 / 3600 < hours(entries, "kind")["container"] < now
    assert read_entries(store, Period(EPOCH + 6 * 3600, EPOCH + 7 * 3600)).rows() == []


@pytest.mark.parametrize("clock", [0, -30, 7000, -90000])
def test_the_nodes_clock_moves_no_hour(read, clock):
    entries = read(World([Machine([Hold("a", (3, 7.5))], [Life(clock=clock)])]))
    assert spans(entries, "job_name = 'a'") == near({"node-a": (3, 7.5)})


def test_a_clock_that_is_set_soon_after_boot_loses_no_hour(read):
    lives = [Life((-480, 3)), Life((3.2, NEVER), "reader-2", clock=1000, step=(3.3, -1000))]
    assert hours(read(World([one_card(*lives)])), "kind") == near_a_scrape({"container": 47.8, "unobserved": 0.2})


def test_a_readers_outage_is_unobserved_and_names_who_may_have_held_the_card(read):
    holds = [Hold("throughout", share=0.5), Hold("before", (0, 20), share=0.25), Hold("after", (25, 48), share=0.5)]
    holds += [Hold("over", (0, 11.5), card=1), Hold("later", (36.5, 48), card=1)]
    entries = read(World([Machine(holds, [Life((-480, 12)), Life((36, NEVER), "reader-2")], cards=2)]))
    unknown = {"throughout": 12, "before": 4, "after": 8, "": 24}
    assert hours(entries, "job_name", figure="unknown") == near_a_scrape(unknown)
    assert spans(entries, "kind = 'unobserved'") == near_a_scrape({"node-a": (12, 36)})
    assert sum(hours(entries, "kind").values()) == pytest.approx(96)


@pytest.mark.parametrize("span", [(0, 24), (-1, 10), (20, 31)])
def test_an_outage_is_found_from_statements_outside_the_period(read, span):
    world = World([one_card(Life((-480, -3.5)), Life((40, NEVER), "reader-2")), STEADY])
    held = hours(read(world, *span), "node", "kind", "job_name")
    assert held == near(
        {("node-a", "unobserved", "train"): span[1] - span[0], ("steady", "unallocated", ""): span[1] - span[0]}
    )


def test_a_reader_that_stops_under_a_job_leaves_missing_hours_and_no_capacity(read):
    stopped = Machine([Hold("train", share=0.25)], [Life((-480, 30))], cards=2)
    entries = read(World([stopped, STEADY]))
    assert hours(entries, "node") == near_a_scrape({"node-a": 59.97, "steady": 48})
    assert hours(entries, "kind", "job_name", figure="unknown") == near(
        {("missing", "train"): 4.5, ("missing", ""): 31.5}, 250
    )
    assert spans(read(World([stopped, STEADY]), 40, 48), "kind = 'missing'") == {"node-a": (40, 48)}


@pytest.mark.parametrize("last_job", [(0, 29.8), (29.2, 29.7)])
def test_a_node_that_comes_and_goes_with_its_cards_free_lacks_nothing(read, last_job):
    entries = read(World([Machine([Hold("train", last_job)], [Life((10, 29.9))]), STEADY]))
    assert hours(entries, "node") == near_a_scrape({"node-a": 19.9, "steady": 48})
    assert hours(entries, "kind", figure="unknown") == {}


def test_the_end_of_the_whole_store_is_no_nodes_outage(read):
    assert hours(read(World([one_card(), STEADY], stored=(10, 30))), "kind", figure="unknown") == {}


def test_a_node_that_the_store_scrapes_late_has_missing_hours_until_then(read):
    store = World([STEADY]).store()
    for name, labels, times, values in World([one_card()], stored=(20.5, 56)).series():
        store.add(name, labels, times.tolist(), values.tolist())
    entries = read(store)
    assert hours(entries, "kind", "job_name", figure="unknown") == near_a_scrape({("missing", "train"): 20.5})
    assert hours(entries, "job_name") == near_a_scrape({"train": 27.5, "": 48})


def test_a_life_that_began_while_the_store_was_down_counts_from_its_start(read):
    new = Machine([Hold("train", (22, 48))], [Life((21, NEVER))])
    assert hours(read(World([new, STEADY], down=[(19, 29)])), "node", "job_name") == near(
        {("node-a", ""): 1, ("node-a", "train"): 26, ("steady", ""): 48}
    )


def test_a_node_name_that_comes_back_with_other_cards_invents_no_capacity(read):
    first = Machine([Hold("small")], [Life((-480, 8))], model=T4)
    second = Machine([Hold("large")], [Life((20, 26))], cards=2, serial="b")
    entries = read(World([first, second, Machine([], [Life((40, NEVER), "reader-2")], model=T4), STEADY]))
    held = {key[1:]: each for key, each in hours(entries, "node", "model", "job_name").items() if key[0] == "node-a"}
    assert held == near_a_scrape({(T4, "small"): 8, (H100, "large"): 6, (H100, ""): 6, (T4, ""): 8})
    assert hours(entries, "kind", figure="unknown") == {}


def test_restarts_in_place_within_one_hour_lose_nothing_that_was_scraped(read):
    lives = [Life((-480, 5.1)), Life((5.2, 5.5)), Life((5.6, NEVER))]
    entries = read(World([one_card(*lives)], interval=15), 5, 7)
    assert hours(entries, "kind") == near({"container": 1.8, "unobserved": 0.2}, 35)


def test_a_queue_that_the_reader_forgot_counts_anew(read):
    holds = [Hold("first", (0.5, 0.6)), Hold("second", (30.1, 30.9))]
    entries = read(World([Machine(holds)], down=[(30.05, 31.5)]))
    assert hours(entries, "kind") == near({"container": 0.1, "unscraped": 0.8, "unallocated": 47.1})


def test_two_readers_of_one_card_count_it_once(read):
    surge = read(World([one_card(Life((-480, 20.05)), Life((20, NEVER), "reader-2"))]))
    assert (hours(surge, "kind"), surge.notes) == (near({"container": 48}), [])
    twice = read(World([one_card(*restarted(20.5), Life((5, NEVER), "another-install"))]))
    assert hours(twice, "kind") == near({"container": 48})
    assert twice.notes == ["On node-a, two readers counted the same cards at once, and the cards are counted once."]


def test_a_life_within_one_hour_is_dated_by_its_scrapes_and_not_by_its_clock(read):
    entries = read(World([Machine([Hold("brief")], [Life((5.2, 5.7), clock=-9000)]), STEADY], interval=15))
    assert spans(entries, "job_name = 'brief' AND kind = 'container'") == near({"node-a": (5.2, 5.7)}, 20)


def test_a_container_that_the_reader_forgot_between_two_statements_counts_anew(read):
    entries = read(World([Machine([Hold("back", (0, 5.2)), Hold("back", (6.1, 9))])]))
    assert hours(entries, "kind") == near({"container": 8.1, "unallocated": 39.9})


def test_a_queue_that_began_anew_inside_a_long_gap_takes_nothing_from_its_container(read):
    holds = [Hold("first", (0, 3)), Hold("second", (30, 48))]
    assert hours(read(World([Machine(holds)], down=[(5, 40)])), "job_name") == near({"first": 3, "second": 18, "": 27})


def test_a_share_is_what_the_counter_shows_whatever_the_labels_say(read):
    def relabel(name, labels, *samples):
        return [(name, labels | {"sharing": "exclusive"} if "sharing" in labels else labels, *samples)]

    store = rewritten(World([Machine([Hold("late", (21, 48), share=0.5)])], down=[(19, 29)]), relabel)
    assert hours(read(store, 0, 31), "job_name", f"hour < {EPOCH + 24 * 3600}")["late", True] == pytest.approx(
        1.5, abs=0.01
    )
