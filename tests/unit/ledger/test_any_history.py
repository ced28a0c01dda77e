"""Whatever happened to the store, every row is true. tests/control_plane runs some draws on real stores."""

from collections import Counter

import pytest

from tests.testbed.drawn_histories import CASES, draw
from tests.testbed.histories import errors, found, hours


@pytest.mark.parametrize("case", CASES)
def test_one_held_card_is_billed_once(read, case):
    world, expected = CASES[case]
    entries = read(world)
    assert hours(entries, "kind")["container"] == pytest.approx(expected, rel=0.001)
    assert sum(hours(entries, "kind").values()) == pytest.approx(expected, abs=0.005)
    assert entries.notes == []


@pytest.mark.parametrize("seed", range(32))
def test_every_row_of_a_drawn_history_is_within_half_a_percent(read, seed):
    world, start, end = draw(seed)
    entries = read(world, start, end)
    assert errors(found(entries), world.truth(start, end)) == {}
    teams = {hold.job: hold.team for machine in world.machines for hold in machine.holds}
    for job, user, role, team in entries.query("""SELECT DISTINCT job_name, "user", role, team FROM entries"""):
        assert not job or (user, role, team or teams[job]) == (f"owner-of-{job}", "", teams[job])
    overfull = """SELECT node, gpu_uuid, hour FROM entries GROUP BY ALL
        HAVING sum(held_seconds) > max(end_time) - min(start_time) + 2 OR min(held_seconds) < 0
        OR min(start_time) < hour OR max(end_time) > hour + 3600"""
    assert entries.query(overfull) == []


@pytest.mark.parametrize("seed", range(40, 44))
def test_an_hour_is_the_same_in_whatever_period_it_is_read(read, seed):
    """So the archive's days add up."""

    def by_hour(*periods):
        held = Counter()
        for start, end in periods:
            held.update(hours(read(store, start, end), "hour", "node", "cluster", "kind", "job_name"))
        return held

    store = draw(seed)[0].store()
    whole, parts = by_hour((0, 48)), by_hour((0, 11), (11, 24), (24, 48))
    assert {key: (whole[key], parts[key]) for key in whole | parts if abs(whole[key] - parts[key]) > 6 / 3600} == {}
