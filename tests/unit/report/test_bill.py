"""Rows and costs, of entries worked out on paper."""

import csv
import io
from datetime import datetime

import pytest

from gpuledger.cli.render import output
from gpuledger.cli.render.report import report_page
from gpuledger.errors import GpuledgerError
from gpuledger.report.build import report_of
from gpuledger.report.tariff import Prices, Rate, Tariff
from gpuledger.report.terms import ChargeBasis, Terms
from gpuledger.sources.period import Period
from tests.testbed.report_entries import H100, T4, at, column, entries_of, free, held, reported, stretch
from tests.testbed.report_history import EPOCH

pytestmark = pytest.mark.usefixtures("zone")
TARIFF = Tariff(Prices(by_model={"H100": 4, "T4": 1}))


@pytest.fixture(scope="module")
def mixed():
    """One node with an H100, which `a` and `b` share, and a T4, which `c` holds for 4 of the 10 hours."""
    return entries_of(
        held("a", 0, 5, 0.25, busy=0.75),
        held("a", 5, 10, 0.25, busy=0.0),
        held("b", 0, 8, 0.5, busy=0.125),
        held("b", 8, 10, 0.5, busy=None, unknown=0.5),
        free(0, 10, 0.25),
        held("c", 0, 4, busy=0.5, card=1, model=T4),
        free(4, 9, card=1, model=T4),
        stretch("unobserved", 9, 10, card=1, model=T4),
    )


@pytest.mark.parametrize(
    ("charge", "of_jobs"),
    [
        ("held", {"a": 10, "b": 20, "c": 4}),
        ("busy", {"a": 15, "b": 4 + 4, "c": 2}),  # b's two unknown hours cost as held
        ("max", {"a": 15 + 5, "b": 20, "c": 4}),  # by the hour: a's total is busy 3.75 against held 2.5
    ],
)
def test_a_job_pays_its_own_cards_price_for_the_hours_that_are_charged(mixed, charge, of_jobs):
    data = reported(mixed, 0, 10, tariff=TARIFF, charge=ChargeBasis(charge))
    rest = {"(unallocated)": 15, "(unobserved)": 1}
    assert column(data, "cost") == {**of_jobs, **rest, "TOTAL": sum(of_jobs.values()) + 16}
    assert (data["capacity_cost"], data["total"]["held_hours"], data["charge"]) == (50, 20, charge)


def test_the_remainder_is_split_by_place_and_a_sum_with_an_unknown_part_says_so(mixed):
    data = reported(mixed, 0, 10, "model", tariff=TARIFF)
    assert [(row["kind"], row["model"], row["cost"], row["rates"]) for row in data["rows"]] == [
        ("usage", H100, 30, ["H100 = 4"]),
        ("usage", T4, 4, ["T4 = 1"]),
        ("unallocated", T4, 5, ["T4 = 1"]),
        ("unallocated", H100, 10, ["H100 = 4"]),
        ("unobserved", T4, 1, ["T4 = 1"]),
    ]
    assert [data["named"][name]["partial"] for name in (H100, T4)] == [["busy_hours", "idle_hours", "energy_kwh"], []]


def test_unallocated_cost_goes_to_the_jobs_on_that_model_whatever_is_asked(mixed):
    terms = {"tariff": TARIFF, "spreads_unallocated": True}
    data = reported(mixed, 0, 10, **terms)
    expected = {"a": 40 / 3, "b": 80 / 3, "c": 9, "(unallocated)": 0, "(unobserved)": 1, "TOTAL": 50}
    assert column(data, "cost") == pytest.approx(expected)
    assert (data["named"]["(unallocated)"]["held_hours"], data["named"]["c"]["spread_cost"]) == (7.5, 5)
    assert column(reported(mixed, 0, 10, "node", "a", **terms), "cost") == pytest.approx({"a": 40 / 3, "TOTAL": 40 / 3})


def test_a_model_that_nobody_held_is_spread_over_its_cluster_and_an_empty_cluster_over_all():
    entries = entries_of(
        held("a", 0, 1, cluster="east"),
        free(0, 1, cluster="east", card=1, model=T4),
        held("b", 0, 1, cluster="west"),
        free(0, 1, cluster="north"),
    )
    costs = column(reported(entries, 0, 1, tariff=TARIFF, spreads_unallocated=True), "cost")
    assert costs == {"a": 4 + 1 + 2, "b": 4 + 2, "(unallocated)": 0, "(unobserved)": 0, "TOTAL": 13}


def test_with_no_job_the_unallocated_cost_stays():
    data = reported(entries_of(free(0, 2)), 0, 2, tariff=TARIFF, spreads_unallocated=True)
    assert data["named"]["(unallocated)"]["cost"] == 8 and "could not be spread" in data["notes"][-1]


def test_a_namespace_needs_no_price_for_the_cards_of_others(mixed):
    assert reported(mixed, 0, 10, namespace="c", tariff=Tariff(Prices(by_model={"T4": 1})))["total"]["cost"] == 4
    assert "Nothing of namespace d held" in reported(mixed, 0, 10, namespace="d")["notes"][-1]


def test_a_price_that_matches_no_card_is_named_with_the_models(mixed):
    named = f"No card matches --price H10O. The models are {H100}, {T4}."
    assert named in reported(mixed, 0, 10, tariff=Tariff(Prices(1, {"H10O": 4, "T4": 2})))["notes"]
    with pytest.raises(GpuledgerError, match=f"^no price for {H100}: .*{named}$"):
        reported(mixed, 0, 10, tariff=Tariff(Prices(by_model={"H10O": 4, "T4": 2})))


def test_a_rate_holds_for_its_nodes_and_from_its_start():
    entries = entries_of(*(held(node, 0, 4, node=node) for node in ("spot-1", "spot-2", "own")))
    rates = [Rate(4, "H100", line=2), Rate(2, "H100", start=at(1.5), line=3), Rate(1, node="spot-*", line=4)]
    data = reported(entries, 0, 4, tariff=Tariff(rates=[*rates, Rate(9, node="gone", line=5)]))
    assert [data["named"][name]["cost"] for name in ("spot-1", "spot-2", "own")] == [4, 4, 1.5 * 4 + 2.5 * 2]
    assert [rate["used"] for rate in data["rates"]] == [True, True, True, False]
    assert data["notes"][0].startswith("No card matches line 5 of the rates (any model on gone = 9).")
    with pytest.raises(GpuledgerError, match=f"no price for {H100} on own at 2025-03-03 00:00:00"):
        reported(entries, 0, 4, tariff=Tariff(rates=rates[1:]))


def test_jobs_never_scraped_are_their_queues_but_no_teams_and_an_unknown_team_is_not_none():
    entries = entries_of(
        held("a", 0, 1, 0.5, busy=0.25, kind="unscraped"),
        held("a", 0, 1, 0.25, team=None),
        held("a", 0, 1, 0.125, team="", job_name="other"),
    )
    assert reported(entries, 0, 1)["named"]["a"]["held_hours"] == 0.875
    rows = reported(entries, 0, 1, "queue,team")["rows"][:3]
    assert [
        [row[field] for field in ("name", "kind", "queue", "team", "held_hours", "busy_hours")] for row in rows
    ] == [
        ["a/(unknown team)", "usage", "a", None, 0.25, 0],
        ["a/(none)", "usage", "a", "", 0.125, 0],
        ["(jobs never scraped)/a", "unscraped", "a", None, 0.5, 0.25],
    ]
    assert reported(entries, 0, 1, "job", "a")["total"]["held_hours"] == 0.875


def test_jobs_and_nodes_of_one_name_in_two_clusters_are_two():
    entries = entries_of(
        held("lm", 0, 3, cluster="east"), held("lm", 0, 2, cluster="west"), held("own", 2, 3, cluster="west")
    )
    data = reported(entries, 0, 3, "job")
    assert [(row["name"], row["job"], row["cluster"], row["held_hours"]) for row in data["rows"][:3]] == [
        ("east/lm/lm", "lm/lm", "east", 3),
        ("west/lm/lm", "lm/lm", "west", 2),
        ("own/own", "own/own", "west", 1),
    ]
    assert data["notes"][0].startswith("This is the sum of 2 clusters: east, west.")
    assert column(reported(entries, 0, 3, "node"), "held_hours") == {"east/a": 3, "west/a": 3, "TOTAL": 6}
    assert reported(entries, 0, 3)["named"]["lm"]["held_hours"] == 5


@pytest.mark.parametrize(
    ("name", "first", "hours", "is_estimate"),
    [
        ("Europe/Berlin", "2025-03-29", [24, 23, 24], False),
        ("America/New_York", "2025-11-01", [24, 25, 24], False),
        ("America/Santiago", "2025-09-06", [24, 23, 24], False),  # midnight itself is skipped
        ("Asia/Kolkata", "2025-03-29", [24, 24, 24], True),
        ("Australia/Lord_Howe", "2025-10-04", [24, 23.5, 24], True),
    ],
)
def test_a_day_is_a_local_day(zone, name, first, hours, is_estimate):
    zone(name)
    start = (datetime.fromisoformat(first).timestamp() - EPOCH) / 3600
    span = (start, start + sum(hours))
    rows = reported(entries_of(held("a", *span)), *span, "day")["rows"]
    assert [row["held_hours"] for row in rows] == hours and rows[0]["day"] == first
    assert ("held_hours" in rows[0]["estimated"]) == is_estimate


def test_a_job_that_ended_before_a_midnight_inside_its_hour_is_not_in_the_next_day(zone):
    zone("Asia/Kolkata")
    data = reported(entries_of(held("a", 18, 18.25), free(18.25, 18.75), held("b", 18.75, 19)), 18, 19, "day")
    assert column(data, "held_hours") == {
        "2025-03-03": 0.25,
        "2025-03-04": 0.25,
        "(unallocated)/2025-03-03": 0.25,
        "(unallocated)/2025-03-04": 0.25,
        "TOTAL": 1,
    }


def test_a_user_called_total_is_no_total_and_an_estimate_is_marked_in_every_form(capsys):
    terms = Terms(("user",), tariff=Tariff(Prices(2, currency="EUR")))
    entries = entries_of(held("TOTAL", 0, 1, busy=0.5, basis="estimated"), stretch("unobserved", 1, 2))
    report = report_of(entries, Period(at(0), at(2)), terms)
    output.show(report_page(report, terms, None, "csv"), "csv")
    user, *_, total = csv.DictReader(io.StringIO(capsys.readouterr().out))
    assert [user[field] for field in ("name", "kind", "user", "basis")] == ["TOTAL", "usage", "TOTAL", "estimated"]
    assert list(total.values())[7:] == [
        *("total", "", "2.0", "estimated", "busy_hours; idle_hours; energy_kwh", "busy_hours; idle_hours; energy_kwh"),
        *("any model = 2", "EUR", "held", "2025-03-03T00:00:00+00:00", "2025-03-03T02:00:00+00:00", "0.5"),
        f"This report covers 50% of the period. {report.notes[0]} Source: gpuledger's node readers.",
        "gpuledger",
    ]
    output.show(report_page(report, terms, None, "table"), "table")
    lines = [line.split()[:3] for line in capsys.readouterr().out.splitlines()]
    assert ['"TOTAL"', "1.00", "~0.50"] in lines and ["TOTAL", "2.00", "~0.50+"] in lines
