"""Which jobs `--fit` names."""

from itertools import chain

import pytest

from gpuledger.ledger.entries import Entries
from gpuledger.report import sizing
from gpuledger.report.fit import find_fits, fits_of
from gpuledger.simulator.store import SimulatedStore
from gpuledger.sources.period import Period
from tests.testbed.advice_entries import GIB, H100, HOURS, WEEK, card, job
from tests.testbed.report_history import EPOCH, scraped_into


def fits(*parts, namespace=""):
    return fits_of(Entries(chain(card("unallocated"), *parts)), WEEK, namespace)


def sweep(name, first_hour, count=86, **fields):
    return [
        entry
        for number in range(count)
        for entry in job(name.format(number), 0.1, [first_hour + number // 2], gib=6, **fields)
    ]


def test_a_steady_small_job_has_each_released_figure():
    (fit,) = fits(job("serve", lambda hour: None if hour < 8 else 0.1, gib=6))
    assert (fit.key, fit.candidate.name, fit.card) == (("lab", "Job", "serve"), "mig-1g.10gb", (80 * GIB, H100))
    figures = (fit.hours, fit.unobserved_hours, fit.coverage, fit.busy_p95, fit.memory_peak, fit.cards_freed)
    assert figures == pytest.approx((HOURS, 8, 160 / HOURS, 0.1, 6 * GIB, 6 / 7))


# Each job is the only one of its name, so that one query judges them all.
CASES = {
    "never-opened": (None, job("never-opened", 0, gib=0)),
    "loaded-and-never-used": (None, job("loaded-and-never-used", 0, gib=6)),
    "bursts": ("replica 1/4", job("bursts", 0.07, p95=1, gib=6)),
    "bursts-with-more-memory": ("replica 1/2", job("bursts-with-more-memory", 0.07, p95=1, gib=20)),
    "bursts-with-too-much-memory": (None, job("bursts-with-too-much-memory", 0.07, p95=1, gib=34)),
    "bursts-too-often": (None, job("bursts-too-often", 0.3, p95=1, gib=6)),
    "one-busy-hour": ("mig-1g.10gb", job("one-busy-hour", lambda hour: 1 if hour == 30 else 0.1, gib=6)),
    "one-busy-day": ("replica 1/2", job("one-busy-day", lambda hour: 1 if hour < 24 else 0.1, gib=6)),
    "transcodes": (None, job("transcodes", 0.02, video=0.85, gib=2)),
    "transcodes-a-little": ("mig-2g.20gb", job("transcodes-a-little", 0, video=0.2, gib=2)),
    "often-unknown": (None, job("often-unknown", lambda hour: None if hour < 20 else 0.1, gib=6)),
    "spread": (None, job("spread", 0.1, gib=6, basis="spread")),
    "memory-not-known": (None, job("memory-not-known", 0.1, peak_memory_bytes=None)),
    "peaks-not-known": (None, job("peaks-not-known", 0.1, gib=6, busy_p95=None)),
    "placeholder": (None, job("placeholder", 0, gib=0, role="placeholder", idle_seconds=0)),
    "shares-already": (None, job("shares-already", 0.05, gib=6, share=0.5)),
    "one-busy-card": (None, chain(job("one-busy-card", 0.05, gib=6), job("one-busy-card", 0.9, gib=6, card=1))),
    "just-begun": (None, job("just-begun", 0.1, [HOURS - 1], gib=6, held_seconds=600, idle_seconds=240)),
    "ended-today": ("mig-1g.10gb", job("ended-today", 0.1, range(HOURS - 8), gib=6, user="bo")),
    "ended-days-ago": (None, job("ended-days-ago", 0.1, range(96), gib=6, user="cy")),
    "short-and-ended": (None, job("short-and-ended", 0.1, range(160, 164), gib=6, user="dee")),
}


@pytest.fixture(scope="module")
def candidates():
    return {fit.key[-1]: fit.candidate.name for fit in fits(*(entries for _, entries in CASES.values()))}


@pytest.mark.parametrize("name", CASES)
def test_each_kind_of_job_gets_its_candidate(candidates, name):
    assert candidates.get(name) == CASES[name][0]


def test_a_card_that_a_job_never_used_is_not_counted_as_one_to_slice():
    (fit,) = fits(job("lm", 0.1, gib=6), job("lm", 0, gib=0, card=1))
    assert fit.hours == HOURS


def test_jobs_that_have_ended_are_one_row_while_their_like_still_come():
    old, running = sweep("old-{}", 10, user="bo"), job("sweep-99", 0.1, range(160, HOURS), gib=6)
    found = fits(sweep("sweep-{}", 110), old, running)
    assert [(fit.name, fit.jobs, fit.has_ended, fit.hours) for fit in found] == [
        ("lab/Job/sweep-*", 86, True, 86),
        ("lab/Job/sweep-99", 1, False, 8),
    ]


def test_ended_jobs_need_no_common_name_and_get_the_slice_that_all_of_them_fit():
    (fit,) = fits(sweep("{}-run", 110), job("large", 0.1, [120], gib=30))
    assert (fit.name, fit.jobs, fit.candidate.name) == ("lab/Job/*", 87, "mig-3g.40gb")


def test_jobs_of_one_name_in_two_clusters_or_namespaces_stay_apart():
    places = [{"cluster": "east"}, {"cluster": "west"}, {"cluster": "west", "namespace": "it's"}]
    entries = [entry for place in places for entry in job("serve", 0.1, gib=6, **place)]
    assert [fit.name for fit in fits(entries, namespace="lab")] == ["east/lab/Job/serve", "west/lab/Job/serve"]
    assert [fit.name for fit in fits(entries, namespace="it's")] == ["west/it's/Job/serve"]


def test_no_entries_have_no_fits():
    assert fits_of(Entries(), WEEK) == []


def test_the_released_function_reads_a_store_and_matches_any_label():
    store, period = scraped_into(SimulatedStore()), Period(EPOCH, EPOCH + 30 * 3600)
    found = [[fit.name for fit in find_fits(store, period, {"user": user})] for user in ("bo", "ana")]
    assert found == [["language/Job/evaluate"], []]


def test_a_period_taken_a_day_at_a_time_has_the_same_fits(monkeypatch):
    entries = [*job("serve", lambda hour: hour / 1000, gib=6), *sweep("sweep-{}", 110)]
    at_once = fits(entries)
    monkeypatch.setattr(sizing, "_ENTRIES_AT_ONCE", 1)
    figures = [[(fit.name, fit.hours, fit.busy_p95) for fit in each] for each in (at_once, fits(entries))]
    assert figures[0] == figures[1] == [("lab/Job/serve", HOURS, 0.166), ("lab/Job/sweep-*", 86, 0.1)]
