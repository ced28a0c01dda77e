"""The actions on the page, and what idle time cost."""

from itertools import chain

import pytest

from gpuledger.ledger.entries import Entries
from gpuledger.report.summary import summarise
from gpuledger.report.tariff import Prices, Rate, Tariff
from gpuledger.units import HOUR
from tests.testbed.advice_entries import EPOCH, HOURS, WEEK, between, card, job

TWO = Tariff(Prices(2))
BEFORE = range(-HOURS, 0)

pytestmark = pytest.mark.usefixtures("zone")


def summary(*parts, earlier=None, tariff=TWO, namespace=""):
    entries = Entries(chain(card("unallocated"), *parts))
    return summarise(entries, None if earlier is None else Entries(earlier), WEEK, namespace, tariff)


def advice(*parts, **options):
    return [(each.advice, round(each.saving, 2)) for each in summary(*parts, **options).actions]


def cards(*duties, hours=range(HOURS)):
    return [entry for number, duty in enumerate(duties) for entry in job("it", duty, hours, card=number)]


NIGHTS = "Stop at night, 18:00 to 09:00"
# What is advised, with the hours that it saves.
ADVISED = {
    "never opened": (job("it", 0, gib=0), "Release", HOURS),
    "a replica that is never used": (job("it", 0, share=0.25), "Release", HOURS / 4),
    "abandoned": (job("it", lambda hour: 0.1 * (hour < 48), gib=6), "Release", HOURS - 48),
    "never used, but for an unknown day": (job("it", lambda hour: None if hour < 24 else 0), "Release", HOURS - 24),
    "never used, with a gap in the scrapes": (
        chain(job("it", 0, range(100), basis="spread"), job("it", 0, range(100, HOURS))),
        "Release",
        HOURS - 100,
    ),
    "office hours": (job("it", between(9, 17)), NIGHTS, 7 * 15),
    "long days": (job("it", between(7, 22)), "Stop at night, 22:00 to 07:00", 7 * 9),
    "one card of four": (cards(0.9, 0, 0, 0), "Ask for fewer cards: 1, not 4", 3 * HOURS),
    "two cards of four, and at times one": (
        cards(0.9, between(0, 12), 0, 0),
        "Ask for fewer cards: 2, not 4",
        2 * HOURS,
    ),
    "one card of two, in office hours": (cards(between(9, 17), 0), NIGHTS, 2 * 7 * 15),
    "small": (job("it", 0.1, gib=6), "Move to a slice: mig-1g.10gb", HOURS * 6 / 7),
    "small, in office hours": (job("it", between(9, 17, 0.1), gib=6), "Move to a slice: mig-1g.10gb", HOURS * 6 / 7),
    "small, each night": (
        job("it", 0.1, [hour for hour in range(HOURS) if hour % 24 < 4], gib=6),
        "Move the next runs to a slice: mig-1g.10gb",
        28 * 6 / 7,
    ),
}
LEFT_ALONE = {
    "busy": job("it", 0.9),
    "never used, and ended": job("it", 0, range(HOURS - 1)),
    "small, and ended": job("it", 0.1, range(HOURS - 1), gib=6),
    "one card of four, and ended": cards(0.9, 0, 0, 0, hours=range(HOURS - 1)),
    "one card of four, so far": cards(0.9, 0, 0, 0, hours=range(HOURS - 3, HOURS)),
    "all its cards at times": cards(0.9, lambda hour: hour == 50),
    "one of its cards is not known": cards(0.9, None),
    "unknown": job("it", None),
    "unknown for half the time": job("it", lambda hour: None if hour % 2 else 0),
    "its reader was mostly down": job("it", 0, [0, 1, HOURS - 2, HOURS - 1]),
    "spread": job("it", 0, basis="spread"),
    "a placeholder": job("it", 0, role="placeholder"),
    "video": job("it", 0, video=0.85),
    "a request now and then": job("it", 0.00001),
    "it works on a card that it does not hold": chain(job("it", 0), job("it", 0.5, card=1, share=0)),
    "two nights": job("it", between(9, 17), range(HOURS - 48, HOURS)),
    "unknown at night": job("it", lambda hour: 0.9 if 9 <= hour % 24 < 17 else None),
    "it works on some nights": job("it", lambda hour: 0.9 * (9 <= hour % 24 < 17 or hour in (26, 98))),
}


def named(cases):
    """Each case is a job of that name, so that one summary judges many."""
    return [entry._replace(job_name=case) for case, entries in cases for entry in entries]


@pytest.mark.parametrize("cases", [list(ADVISED)[::2], list(ADVISED)[1::2]])
def test_a_job_gets_the_one_action_that_saves_most(cases):
    actions = summary(named((case, ADVISED[case][0]) for case in cases)).actions
    assert sorted((each.job, each.advice, each.saving) for each in actions) == [
        (f"lab/Job/{case}", ADVISED[case][1], pytest.approx(2 * ADVISED[case][2])) for case in sorted(cases)
    ]


def test_no_action_is_without_evidence_or_for_a_job_that_has_ended():
    assert summary(named(LEFT_ALONE.items())).actions == []


@pytest.mark.parametrize(
    ("name", "expected"),
    [("JST-9", [(NIGHTS, 2 * 7 * 15)]), ("IST-5:30", [("Stop at night, 18:30 to 05:30", 2 * 7 * 11)]), ("UTC", [])],
)
def test_night_is_local(zone, name, expected):
    zone(name)
    assert advice(job("it", between(0, 8))) == expected


def test_the_ten_largest_savings_come_first_and_are_hours_without_prices():
    found = summary(*(job(f"j{n}", 0, range(HOURS - n, HOURS)) for n in range(1, 13)), tariff=Tariff())
    assert [(each.job, each.saving) for each in found.actions] == [(f"lab/Job/j{n}", n) for n in range(12, 2, -1)]
    assert (found.idle.hours, found.idle.cost) == (78, None)


def test_the_owner_is_the_user_or_else_the_team_or_else_the_namespace():
    jobs = job("a", 0, team="nlp"), job("b", 0, user="", team="nlp"), job("c", 0, user="", team=None)
    assert [str(each.owner) for each in summary(*jobs).actions] == ["ana", "team nlp", "namespace lab"]


def test_each_hour_has_the_price_of_its_own_card_and_time():
    tariff = Tariff(rates=[Rate(1), Rate(3, "H100"), Rate(5, "H100", start=EPOCH + 24.5 * HOUR)])
    found = summary(job("a", 0), job("b", 0, model="Tesla T4"), tariff=tariff)
    assert [each.saving for each in found.actions] == [3 * 24.5 + 5 * 143.5, HOURS]
    assert found.idle.cost == 3 * 24.5 + 5 * 143.5 + HOURS


def test_one_namespace_has_only_its_own_idle_time_and_actions():
    found = summary(job("a", 0), job("b", 0, namespace="other"), namespace="other")
    assert (found.idle.hours, [each.job for each in found.actions]) == (HOURS, ["other/Job/b"])


def test_idle_time_that_is_not_known_is_not_zero():
    assert summary(job("it", None)).idle.hours is None
    assert summary().idle.hours == 0


EARLIER = {
    "whole": (job("it", 0.75, BEFORE), (HOURS, HOURS / 2, True)),
    "nothing was held": (card("unallocated", BEFORE), (HOURS, 0, True)),
    "no data": ([], None),
    "only its last days": (job("it", 0.75, range(-100, 0)), None),
    "its use is not known": (job("it", None, BEFORE), None),
    "a node's reader was down": (chain(job("it", 0.75, BEFORE), card("unobserved", BEFORE)), None),
    "another cluster": (job("it", 0.75, BEFORE, cluster="west"), None),
    "a card with no price": (job("it", 0.75, BEFORE, model="Tesla T4"), (HOURS / 2, HOURS / 4, False)),
}


@pytest.mark.parametrize("case", EARLIER)
def test_totals_are_compared_only_with_a_period_that_is_known(case):
    earlier, expected = EARLIER[case]
    assert summary(job("it", 0.5), earlier=earlier, tariff=Tariff(rates=[Rate(2, "H100")])).compared == expected


def test_a_period_that_is_itself_partly_known_is_not_compared():
    assert summary(job("it", 0.5), card("unobserved", range(48)), earlier=job("it", 0.5, BEFORE)).compared is None


ONE_CARD = {"gpu_uuid": "GPU-one"}
CLAIM = ONE_CARD | {"share": 0.5, "sharing": "shared", "allocator": "dra"}
GUEST = ONE_CARD | {"share": 0, "sharing": "", "allocator": "none"}
MPS_DAEMON = GUEST | {"namespace": "gpu-operator", "pod": "nvidia-device-plugin-mps-control-daemon-x"}
# name: (what the idle or little used job has, what a busy one has, whether the first is still advised on)
PARTNERS = {
    "one claim": (CLAIM, CLAIM, False),
    "claims of two namespaces": (CLAIM, CLAIM | {"namespace": "other"}, True),
    "replicas of one card": (ONE_CARD | {"share": 0.25}, ONE_CARD | {"share": 0.25}, True),
    "the MPS daemon": (ONE_CARD, MPS_DAEMON, False),
    "a stranger that holds nothing": (ONE_CARD, GUEST, True),
    "a slice would not do for its own job's guest": (ONE_CARD | {"duty": 0.05}, GUEST | {"job_name": "it"}, False),
}


@pytest.mark.parametrize(("own", "other", "is_advised"), PARTNERS.values(), ids=PARTNERS)
def test_a_card_that_a_partner_keeps_busy_is_not_to_be_given_up(own, other, is_advised):
    hours = range(HOURS - 6, HOURS)
    parts = job("it", hours=hours, gib=2, **{"duty": 0} | own), job("other", 0.9, hours, **other)
    assert [each.job for each in summary(*parts, namespace="lab").actions] == ["lab/Job/it"] * is_advised
