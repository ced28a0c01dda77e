"""A report of entries from sidecars and from dcgm-exporter."""

import csv
import io
from itertools import chain

import pytest

from gpuledger.cli.render import advice, output
from gpuledger.cli.render.report import report_page
from gpuledger.cli.render.report_html import render_html
from gpuledger.ledger.entries import Entries
from gpuledger.report.build import report_of
from gpuledger.report.efficiency import profiled_jobs
from gpuledger.report.summary import summarise
from gpuledger.report.tariff import Prices, Tariff
from gpuledger.report.terms import ChargeBasis, Terms
from gpuledger.sources.period import Period
from gpuledger.units import HOUR
from tests.testbed.advice_entries import HOURS, WEEK, card, job
from tests.testbed.pages import table, text_of
from tests.testbed.report_entries import (
    EXPORTED,
    at,
    column,
    entries_of,
    figureless,
    free,
    held,
    reported,
    shared,
    stretch,
    unwatched,
)

pytestmark = pytest.mark.usefixtures("zone")
TWO = Tariff(Prices(2))
BILLED = {"held_hours", "cost"}
NO_FIGURES = dict.fromkeys(("held_seconds", "busy_seconds", "idle_seconds", "unknown_seconds", "busy_p95"))


@pytest.fixture(scope="module")
def exported():
    """Three cards for four hours: one is held whole, one is shared, and one is free."""
    return entries_of(
        held("both", 0, 4, busy=0.25, **EXPORTED),
        shared(0, 4, "sharer", ("both", 0, 1.5), ("both", 1, 1.75), card=1),
        free(0, 4, card=2, **EXPORTED),
    )


@pytest.fixture(scope="module")
def sidecars():
    """A reader on node `b`. On `a`, a pod with a sidecar holds a quarter of a card, and another pod has none."""
    return entries_of(
        held("seen", 0, 4, 0.25, 0.25, source="sidecar"),
        stretch("unobserved", 0, 4, 0.75, source="sidecar"),
        figureless("unseen", 0, 4, source="sidecar", gpu_uuid="", model=""),
        unwatched(0, 4),
        held("read", 0, 4, node="b"),
    )


def shown(capsys, entries, form, namespace=""):
    terms = Terms(match={"namespace": namespace} if namespace else {}, tariff=TWO, has_days=True)
    report = report_of(entries, Period(at(0), at(4)), terms)
    if form == "html":
        return render_html(report, None, summarise(entries, None, report.period, namespace, TWO))
    output.show(report_page(report, terms, None, form), form)
    return capsys.readouterr().out


@pytest.mark.parametrize(("charge", "own"), [(ChargeBasis.HELD, 8), (ChargeBasis.BUSY, 2)])
def test_a_shared_card_is_one_row_at_its_price_and_a_sharer_has_no_figures(exported, charge, own):
    data = reported(exported, 0, 4, tariff=TWO, charge=charge)
    assert column(data, "cost") == {
        "both": own,
        "sharer": None,
        "(shared cards)": 8,
        "(unallocated)": 8,
        "(unobserved)": 0,
        "TOTAL": own + 16,
    }
    sharer = data["named"]["sharer"]
    assert {value for field, value in sharer.items() if field.endswith(("_hours", "_kwh"))} == {None}
    assert [name for name, fields in column(data, "partial").items() if {*fields} >= BILLED] == ["both", "sharer"]
    assert (data["total"]["held_hours"], data["total"]["busy_hours"], data["total"]["partial"]) == (12, 3, [])
    assert data["named"]["(shared cards)"]["kind"] == "shared" and "busy_hours" in data["total"]["estimated"]
    assert data["unattributed_shared_hours"] == 4


def test_the_cost_of_shared_cards_is_not_spread_and_a_sharer_gets_no_part_of_what_is(exported):
    costs = column(reported(exported, 0, 4, tariff=TWO, spreads_unallocated=True), "cost")
    assert [costs[name] for name in ("both", "sharer", "(shared cards)", "(unallocated)")] == [16, None, 8, 0]


@pytest.mark.parametrize(("namespace", "hours", "cost", "sharing"), [("both", 4, 8, 1.75), ("sharer", None, None, 4)])
def test_a_namespace_on_a_shared_card_has_a_partial_total_and_its_time_there(exported, namespace, hours, cost, sharing):
    data = reported(exported, 0, 4, namespace=namespace, tariff=TWO)
    assert (data["total"]["held_hours"], data["total"]["cost"]) == (hours, cost)
    assert {*data["total"]["partial"]} >= BILLED and data["unattributed_shared_hours"] == sharing


def test_shared_hours_are_lacking(exported):
    coverage = reported(exported, 0, 4)["coverage"]
    assert [gap["cause"] for gap in coverage["lacking"]] == ["shared"] and coverage["ratio"] == pytest.approx(2 / 3)


@pytest.mark.parametrize("form", ["table", "csv", "html"])
def test_each_form_names_its_source_and_ends_with_the_hours_that_could_not_be_attributed(capsys, exported, form):
    text = shown(capsys, exported, form)
    text = {"html": text_of, "csv": lambda _: list(csv.DictReader(io.StringIO(text)))[-1]["notes"]}.get(form, str)(text)
    assert "Source: dcgm-exporter. dcgm-exporter's busy figure is a snapshot" in text
    assert (
        text.strip()
        .removesuffix(" Made by gpuledger.")
        .endswith(
            "4.00 GPU-hours on shared cards could not be attributed to jobs. gpuledger's node reader would split them."
        )
    )


def test_the_page_draws_a_shared_card_as_held_and_not_as_free(capsys, exported):
    page = shown(capsys, exported, "html")
    assert "4.0 shared cards, 4.0 not held" in table(page, "days")[0][0]
    assert "66.7% were held and ~25.0% were busy" in text_of(page)


def test_the_total_keeps_the_work_of_a_card_whose_holder_is_not_named():
    hours = [
        each._replace(busy_seconds=HOUR / 2, energy_joules=3.6e6) for each in stretch("unobserved", 0, 2, **EXPORTED)
    ]
    total = reported(entries_of(hours), 0, 2)["total"]
    assert (total["busy_hours"], total["energy_kwh"], total["partial"]) == (1, 2, ["idle_hours"])


def test_with_an_unwatched_node_every_sum_is_a_least_amount_and_nothing_is_free(sidecars):
    data = reported(sidecars, 0, 4, tariff=TWO, spreads_unallocated=True)
    assert column(data, "cost") == {"read": 8, "seen": 2, "unseen": None, "(unobserved)": 6, "TOTAL": 16}
    assert all({*fields} >= BILLED for fields in column(data, "partial").values())
    assert [data["capacity_cost"], data["coverage"]["ratio"], data["coverage"]["complete"]] == [None, None, False]
    assert not data["spread_unallocated"] and "--spread-unallocated cannot" in data["notes"][-1]


def test_a_node_with_a_reader_is_whole_beside_an_unwatched_one(sidecars):
    assert [name for name, fields in column(reported(sidecars, 0, 4, "node"), "partial").items() if not fields] == ["b"]


def test_a_namespace_that_no_sidecar_saw_is_unknown(sidecars):
    data = reported(sidecars, 0, 4, namespace="other")
    assert data["total"]["held_hours"] is None and "held_hours" in data["total"]["partial"]
    assert "Nothing of namespace other was seen on a card in the period." in data["notes"]


@pytest.mark.parametrize("form", ["table", "html"])
def test_no_form_calls_what_sidecars_saw_the_capacity(capsys, sidecars, form):
    text = text_of(shown(capsys, sidecars, form))
    claims = ("is the cluster's capacity", "of capacity", "not held", "% of the period", "(unallocated) 0")
    assert [claim for claim in claims if claim in text] == [] and "Pods without one and free cards are unknown" in text


def test_a_sidecar_that_comes_and_goes_is_no_node_that_does():
    entries = entries_of(free(0, 9), held("a", 3, 5, node="b", source="sidecar"), unwatched(3, 5, node="b"))
    assert reported(entries, 0, 9)["coverage"]["came_or_went"] == []


def test_a_period_that_spans_the_installation_says_from_when_each_source_was_used(capsys):
    entries = entries_of(held("a", 0, 2.5, **EXPORTED), held("a", 2.5, 4), held("b", 3, 4, card=1))
    data = reported(entries, 0, 4)
    assert [
        (each["source"], each["held_hours"], each["first"][11:16], each["last"][11:16]) for each in data["sources"]
    ] == [
        ("gpuledger", 2.5, "02:30", "04:00"),
        ("dcgm", 2.5, "00:00", "02:30"),
    ]
    assert [column(data, "sources")[name] for name in "ab"] == [["gpuledger", "dcgm"], ["gpuledger"]]
    assert "readers from 2025-03-03 02:30 to 2025-03-03 04:00 (2.50 GPU-hours)" in shown(capsys, entries, "table")


def summary(*parts, namespace=""):
    return summarise(Entries(chain(*parts)), None, WEEK, namespace, TWO)


def test_advice_from_snapshots_is_an_estimate_and_no_job_with_a_figureless_pod_is_called_unused():
    idle = [entry for number in range(20) for entry in job("it", 0, card=number, **EXPORTED)]
    actions = summary(
        idle,
        job("it", 0, card=20, **EXPORTED, **NO_FIGURES),
        job("shared before", 0, range(HOURS - 2), **EXPORTED, **NO_FIGURES),
        job("shared before", 0, range(HOURS - 2, HOURS), **EXPORTED),
        job("unused", 0, **EXPORTED),
        job("small", 0.1, gib=6, **EXPORTED),
    ).actions
    assert [(each.job, each.kind) for each in actions] == [("lab/Job/unused", "release"), ("lab/Job/small", "slice")]
    assert all(each.is_estimate and "an estimate from dcgm-exporter's snapshots" in each.evidence for each in actions)


@pytest.mark.parametrize(
    ("namespace", "headline"),
    [("", "Idle time cost an estimated 168.00"), *((name, "Idle time is not known") for name in ("lab", "unnamed"))],
)
def test_a_shared_cards_idle_time_is_the_clusters_and_no_sharers(namespace, headline):
    of_card = card("shared", idle_seconds=HOUR / 2, **EXPORTED)
    found = summary(of_card, job("it", 0, **EXPORTED, **NO_FIGURES), namespace=namespace)
    assert advice.headline(found) == headline


@pytest.mark.parametrize(
    ("namespace", "headline"), [("lab", "Idle time cost at least 168.00"), ("x", "Idle time is not known")]
)
def test_idle_time_beside_an_unwatched_node_is_a_least_amount(namespace, headline):
    found = summary(job("it", 0.5, source="sidecar"), unwatched(0, HOURS), namespace=namespace)
    assert advice.headline(found) == headline and not found.idle.is_whole


def test_a_job_is_named_only_if_it_is_busy_with_little_activity_in_the_same_hours():
    day, next_day = range(24), range(24, 48)
    jobs = chain(
        job("tuned", 0.9, day, tensor_active=0.5, sm_active=0.8),
        job("no tensors", 0.9, day, tensor_active=0.01),
        job("tiny kernels", 0.9, range(12), tensor_active=0.2, sm_active=0.1),
        job("resting", 0.2, day, tensor_active=0, sm_active=0.01),
        job("unread", None, day, tensor_active=0),
        job("profiled at rest", 0, day, tensor_active=0, sm_active=0),
        job("profiled at rest", 1, range(24, 96), sm_active=0.9),
        job("unprofiled", 0.9, next_day),
    )
    found = profiled_jobs(Entries(jobs), "", has_several_clusters=False)
    assert [(each.key[-1], each.remark) for each in found] == [
        ("no tensors", "busy, with its tensor cores mostly unused"),
        ("tiny kernels", "busy, with its SMs mostly unused"),
        *((name, "") for name in ("profiled at rest", "resting", "tuned", "unread")),
    ]
    assert (found[0].sm, found[-1].busy, found[2].sm) == (None, None, pytest.approx(0.675))
