"""What a report says that it lacks."""

import pytest

from gpuledger.errors import GpuledgerError
from gpuledger.report.tariff import Prices, Tariff
from tests.testbed.report_entries import entries_of, free, held, reported, stretch

pytestmark = pytest.mark.usefixtures("zone")
MINUTE = 1 / 60


def gaps(data, listed="lacking"):
    return [
        (gap["cause"], gap["cluster"] or gap["node"], gap["start"][11:16], gap["end"][11:16])
        for gap in data["coverage"][listed]
    ]


def outage(start, end, kind="unobserved", shares=(1.0,), **fields):
    """Node `a` is known from hour 0 to 10 but for this, and node `b` throughout."""
    lost = [stretch(kind, start, end, share, pod=f"pod-{number}", **fields) for number, share in enumerate(shares)]
    return entries_of(free(0, start), *lost, free(end, 10), free(0, 10, node="b"))


@pytest.mark.parametrize(
    ("span", "shares", "lacking"),
    [
        ((2, 2 + 9 * MINUTE), [1], []),
        ((3 - 6 * MINUTE, 3 + 6 * MINUTE), [1], [("unobserved", "a", "02:54", "03:06")]),
        ((2, 2.25), [0.25] * 4, [("unobserved", "a", "02:00", "02:15")]),
        ((2, 7), [1], [("unobserved", "a", "02:00", "07:00")]),
    ],
)
def test_an_outage_is_always_in_the_ratio_and_is_lacking_if_it_lasts_over_ten_minutes(span, shares, lacking):
    data = reported(outage(*span, shares=shares), 0, 10)
    assert gaps(data) == lacking and len(data["notes"]) == len(lacking)
    assert data["coverage"]["ratio"] == pytest.approx(1 - (span[1] - span[0]) / 20)


def test_unobserved_seconds_of_many_cards_with_the_times_of_their_hour_are_no_outage():
    moments = [stretch("unobserved", 0, 1, 2 * MINUTE, card=card) for card in range(8)]
    assert gaps(reported(entries_of(*moments, free(0, 1, 58 * MINUTE)), 0, 1)) == []


def test_a_reader_that_never_came_back_is_unknown_and_neither_capacity_nor_a_node_that_went():
    entries = outage(6, 10, "missing", namespace="lab")
    data = reported(entries, 0, 10, tariff=Tariff(Prices(1)))
    assert gaps(data) == [("missing", "a", "06:00", "10:00")] and data["coverage"]["came_or_went"] == []
    assert [data["total"][field] for field in ("held_hours", "unknown_hours", "cost")] == [16, 4, 16]
    assert {"held_hours", "cost"} <= {*data["total"]["partial"]} and data["coverage"]["ratio"] == 0.8
    row = reported(entries, 0, 10, namespace="lab", tariff=Tariff(Prices(1)))["named"]["(unobserved)"]
    assert [row[field] for field in ("held_hours", "unknown_hours", "cost")] == [None, 4, None]


def test_missing_entries_are_no_data():
    data = reported(entries_of(free(0, 6), stretch("missing", 6, 10)), 0, 10)
    assert data["coverage"]["ratio"] == 0.6 and "no data after 2025-03-03 06:00:00" in data["notes"][0]
    with pytest.raises(GpuledgerError, match="no gpuledger data"):
        reported(entries_of(stretch("missing", 0, 10)), 0, 10)


@pytest.mark.parametrize(("span", "is_lacking"), [((3, 7), False), ((0, 4), True), ((6, 10), True)])
def test_a_gap_in_the_scrapes_is_lacking_only_at_the_periods_edge(span, is_lacking):
    entries = entries_of(held("a", 0, span[0]), held("a", *span, basis="spread"), held("a", span[1], 10))
    data, gap = reported(entries, 0, 10), ("spread", "a", f"{span[0]:02}:00", f"{span[1]:02}:00")
    assert (gaps(data), gaps(data, "bridged")) == (([gap], []) if is_lacking else ([], [gap]))
    assert data["coverage"]["ratio"] == (0.6 if is_lacking else 1) and gap[2] in data["notes"][0]
    assert (data["total"]["basis"], "held_hours" in data["total"]["estimated"]) == ("spread", is_lacking)


def test_a_time_with_no_entries_is_lacking_for_its_cluster_although_another_has_some():
    entries = entries_of(free(0, 10, cluster="east"), free(0, 2.5, cluster="west"), free(3.5, 7, cluster="west"))
    data = reported(entries, 0, 10)
    assert gaps(data) == [("no-data", "west", "02:30", "03:30"), ("no-data", "west", "07:00", "10:00")]
    assert data["coverage"]["ratio"] == 0.8 and "no data on cluster west from 2025-03-03 07:00" in data["notes"][1]


def test_a_time_that_only_the_longest_lived_node_lacks_has_data():
    data = reported(entries_of(free(0, 3), free(6, 10), free(2, 5, node="b")), 0, 10)
    assert gaps(data) == [("no-data", None, "05:00", "06:00")]


def test_the_seconds_since_the_last_scrape_are_not_lacking():
    data = reported(entries_of(free(0, 10 - MINUTE)), 0, 10)
    assert data["coverage"]["complete"] and data["notes"] == []


def test_nodes_that_came_or_went_are_named_and_not_lacking():
    data = reported(entries_of(free(0, 10), free(2.5, 10, node="new"), free(1, 4, node="spot")), 0, 10)
    assert data["coverage"]["complete"] and data["coverage"]["ratio"] == 1
    assert data["notes"] == [
        "Nodes came or went in the period: new came 2025-03-03 02:30; "
        "spot came 2025-03-03 01:00 and went 2025-03-03 04:00."
    ]


def test_a_note_names_a_few_ranges_and_the_data_has_all():
    nodes = [(f"n{number}", 1 + max(number, 4)) for number in range(9)]
    lost = (stretch("unobserved", 0, end, node=node) + free(end, 10, node=node) for node, end in nodes)
    data = reported(entries_of(*lost), 0, 10)
    (note,) = data["notes"]
    assert len(gaps(data)) == 9 and "on n8 from" in note and "n0" not in note and "and 2 more" in note
