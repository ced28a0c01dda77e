"""The report as a page."""

import html
import re
from dataclasses import replace
from functools import cache
from itertools import chain

import pytest

from gpuledger.cli.render import advice
from gpuledger.cli.render.charts import Shade
from gpuledger.cli.render.report_html import render_html
from gpuledger.ledger.entries import Entries
from gpuledger.report.build import report_of
from gpuledger.report.fit import fits_of
from gpuledger.report.rows import Day, Report, Row, RowKind
from gpuledger.report.summary import Idleness, Summary, summarise
from gpuledger.report.tariff import Prices, Tariff
from gpuledger.report.terms import Terms
from gpuledger.sources.period import Period
from gpuledger.units import DAY
from tests.testbed.advice_entries import EPOCH, HOURS, WEEK, card, job
from tests.testbed.pages import table, text_of

HOSTILE = '<script>"\u202e\x1b[31m\n'


def sizes(cell):
    return {Shade(colour).name: float(size) for size, colour in re.findall(r"([\d.]+)(?:px|%);background:(#\w+)", cell)}


@pytest.fixture
def page(zone):
    return _page()


@cache
def _page():
    """Three cards, of which one is unobserved on Monday. There is no data of Wednesday."""
    hours = [hour for hour in range(HOURS) if hour // 24 != 2]
    entries = Entries(
        chain(
            job("train", lambda hour: None if hour < 24 else 0.75, hours, queue="training"),
            job(HOSTILE, 0.1, hours, gib=6, queue=HOSTILE, user=HOSTILE),
            card("unobserved", hours[:24], node=HOSTILE),
            card("unallocated", hours[24:]),
        )
    )
    terms = Terms(tariff=Tariff(Prices(2), currency="EUR"), has_days=True)
    summary = summarise(entries, None, WEEK, "", terms.tariff)
    return render_html(report_of(entries, WEEK, terms), fits_of(entries, WEEK), summary)


def test_it_opens_with_the_cost_of_idle_time_and_then_the_actions(page):
    assert text_of(page.partition("<h1")[2].partition(">")[2]).startswith(
        "Idle time cost at least 319.20 EUR There is no data of the 7 days before to compare with."
    )
    (_, action) = table(page, "actions")
    assert re.fullmatch(
        r"1 Move to a slice: mig-1g.10gb lab/Job/.* Owner: .* At most 10% busy .* 6.0 GiB. 246.86 EUR",
        text_of("".join(action)),
    )
    assert page.index('id="actions"') < page.index('id="days"') < page.index('id="rows"')


def test_it_states_its_coverage_notes_rates_and_the_cost_of_free_cards(page):
    said = ("covers 81% of the period", "no data from 2025-03-05", "in EUR: any model = 2", "which cost 240.00 EUR")
    assert [each for each in said if each not in text_of(page)] == []


def test_each_figure_is_under_its_title_and_unobserved_hours_have_their_own_colour(page):
    rows = {text_of(row[0]): row for row in table(page, "rows")}
    assert [list(map(text_of, rows[name][1:-1])) for name in ("Queue", "training", "(unobserved)")] == [
        ["Held", "Busy", "Idle", "Unknown", "kWh", "Cost, EUR"],
        ["144.0", "90.0+", "30.0+", "24.0", "n/a", "288.00"],
        ["24.0", "", "", "24.0", "", "48.00"],
    ]
    for name, hours in {
        "training": {"BUSY": 90, "IDLE": 30, "UNOBSERVED": 24},
        "(unobserved)": {"UNOBSERVED": 24},
        "(unallocated)": {"FREE": 120},
    }.items():
        assert sizes(rows[name][-1]) == pytest.approx({use: each / 1.44 for use, each in hours.items()}, abs=0.3)


def test_days_are_one_chart_in_which_a_day_with_no_data_is_no_zero(page):
    (monday, tuesday, wednesday, *others), _ = table(page, "days")
    pixels = 160 / 72
    for column, hours in (
        (monday, {"BUSY": 2.4, "IDLE": 21.6, "OTHER": 24, "UNOBSERVED": 24}),
        (tuesday, {"BUSY": 20.4, "IDLE": 27.6, "FREE": 24}),
    ):
        assert sizes(column) == pytest.approx({use: each * pixels for use, each in hours.items()}, abs=0.1)
    assert (sizes(wednesday), len(others)) == ({}, 4) and "Wed 05 Mar: no data" in wednesday


def test_names_stay_text_and_the_page_needs_nothing_else(page):
    assert r'<script>"\u202e\x1b[31m\n' in text_of(page)
    assert html.unescape(page).replace("\n", "").isprintable()
    assert not re.search(r"<(script|style|link|img|svg)|https?:|url\(", page)


def rows_page(by, rows, remainder=(), period=WEEK, days=()):
    return render_html(Report(by, period, list(rows), list(remainder), list(days), [], period), None)


def test_thousands_of_rows_are_the_largest_and_the_sum_of_the_rest():
    rows = [Row((f"user-{number}", "H100"), held=number, busy=0, idle=number) for number in range(5000)]
    free = [Row(("(unallocated)", f"model-{number}"), held=1, kind=RowKind.UNALLOCATED) for number in range(1000)]
    page = rows_page("user,model", rows, free)
    titles, first, *others, total = ([*map(text_of, row)] for row in table(page, "rows"))
    assert (titles[:3], first[:3]) == (["User", "Model", "Held"], ["user-4900", "H100", "4,900.0"])
    assert others[99][:2] == ["4,900 smaller rows", f"{sum(range(4900)):,}.0"]
    assert others[-1][:2] == ["(unallocated) 969 smaller rows", "969.0"]
    assert total[:2] == ["TOTAL", f"{sum(range(5000)) + 1000:,}.0"]
    assert len(page) < 100_000  # Gmail cuts a longer message


def test_a_user_called_total_is_no_total():
    assert [text_of(row[0]) for row in table(rows_page("user", [Row(("TOTAL",), 1)]), "rows")[1:]] == [
        '"TOTAL"',
        "TOTAL",
    ]


def test_a_year_has_a_column_for_each_week(zone):
    days = [Day(EPOCH + number * DAY, held=number % 7, capacity=24) for number in range(364)]
    columns, _ = table(rows_page("queue", [], period=Period(EPOCH, EPOCH + 364 * DAY), days=days), "days")
    assert len(columns) == 52 and "3.0 other held time, 0.0 unobserved, 21.0 not held" in columns[0]


NOW = Idleness(WEEK, 50, 100, known_hours=200, unknown_hours=0, time_with_data=1, clusters=frozenset([""]))


@pytest.mark.parametrize(
    ("earlier", "sentence"),
    [
        ({"cost": 80}, "That is 25% more than in the 7 days before ($80.00)."),
        ({"cost": 400}, "That is 75% less than in the 7 days before ($400.00)."),
        ({"cost": 100.1}, "That is the same as in the 7 days before ($100.10)."),
        ({"cost": 80, "unknown_hours": 5}, "That is 25% more than in the 7 days before (at least $80.00)."),
        ({"cost": 0}, "In the 7 days before, it was $0.00."),
        ({"cost": None, "hours": 25}, "That is 100% more than in the 7 days before (25.0 GPU-hours)."),
        (
            {"time_with_data": 0.4, "hours": 20},
            "The totals are not compared, since use is known for only 40% of the 7 days before. "
            "Of the time that is known, 10% was idle then.",
        ),
        (
            {"hours": None, "cost": None, "known_hours": 0, "unknown_hours": 9},
            "The totals are not compared, since use is known for only 0% of the 7 days before.",
        ),
    ],
)
def test_the_comparison_says_only_what_is_known(earlier, sentence):
    assert advice.comparison(Summary(NOW, replace(NOW, **earlier), [], "$")) == sentence


@pytest.mark.parametrize(
    ("changes", "headline"),
    [
        ({}, "Idle time cost $100.00"),
        ({"unknown_hours": 5}, "Idle time cost at least $100.00"),
        ({"cost": None}, "Idle time was 50.0 GPU-hours"),
        ({"cost": None, "hours": None}, "Idle time is not known"),
    ],
)
def test_the_headline_is_money_or_hours_or_not_known(changes, headline):
    assert advice.headline(Summary(replace(NOW, **changes), None, [], "$")) == headline
