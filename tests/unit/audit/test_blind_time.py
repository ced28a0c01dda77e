"""From when a store saw each reader to the times that were blind. Times are minutes of a period of six hours."""

import pytest

from gpuledger.audit.blind_time import BlindTime, blind_hours, blind_times
from gpuledger.audit.rules import unchecked_when_blind
from gpuledger.sources.period import Period
from gpuledger.sources.sightings import Sightings, extend

T0, END, OLD = 1_800_000_000, 360, -9999


def at(minute):
    return T0 + minute * 60


def scraped(first=1, last=END, started=OLD, every=1):
    return [(at(minute), at(started)) for minute in range(first, last + 1, every)]


def runs(points, step=60):
    extend(found := [], points[:2], step)  # as two queries would give them
    extend(found, points[2:], step)
    return found


def blind(points, *, alone=False, troubles=None, created=None, cards=(), scraping=(), **more):
    """`points` are of the node n. Unless it is `alone`, another node is seen throughout."""
    seen = Sightings(
        Period(T0, at(END)),
        ({"n": runs(points)} if points else {}) | ({} if alone else {"other": runs(scraped())}),
        {("n", name): runs([(at(minute), 1) for minute in minutes]) for name, minutes in (troubles or {}).items()},
        created if created is None else {name: made and at(made) for name, made in created.items()},
        cards={"n": [Period(at(first), at(last)) for first, last in cards]},
        scraping=runs([(at(minute), 1) for minute in scraping], 300),
        **more,
    )
    return [(each.node, (each.start - T0) / 60, (each.end - T0) / 60, each.cause) for each in blind_times(seen)]


def on_n(start, end, cause="not scraped"):
    return [("n", start, end, cause)]


RESTARTED, JOINED = scraped(1, 100) + scraped(200, started=199), scraped(200, started=199)
CASES = {
    "scraped throughout": (scraped(), {}, []),
    "a gap of four minutes": (scraped(1, 100) + scraped(104), {}, []),
    "a gap of five minutes": (scraped(1, 100) + scraped(105), {}, on_n(100, 105)),
    "a gap in one life, whatever else is known": (
        scraped(1, 100) + scraped(200),
        {"cards": [(0, 120), (240, 360)]},
        on_n(100, 200),
    ),
    "a restart of seconds": (scraped(1, 100) + scraped(101, started=100), {}, []),
    "a scrape every ten minutes": (scraped(10, every=10), {}, []),
    "one of those missed": (scraped(10, 100, every=10) + scraped(120, every=10), {}, []),
    "two of those missed": (scraped(10, 100, every=10) + scraped(130, every=10), {}, on_n(100, 130)),
    "a scrape every hour": (scraped(60, every=60), {"alone": True}, []),
    "scrapes too rare to be an interval": (scraped(1, every=179), {}, on_n(1, 180) + on_n(180, 359)),
    "a reader that lives for a minute in every six": (
        [each for minute in range(348, 361, 6) for each in scraped(minute, minute, started=minute)],
        {},
        on_n(348, 354, "reader down") + on_n(354, 360, "reader down"),
    ),
    "a reader down": (RESTARTED, {"cards": [(0, 360)]}, on_n(100, 200, "reader down")),
    "a reader down, on cards that are not known": (RESTARTED, {}, on_n(100, 200, "reader down")),
    "a reader down, and then not scraped": (
        scraped(1, 100) + scraped(200, started=150),
        {},
        on_n(100, 150, "reader down") + on_n(150, 200),
    ),
    "a restart that no scrape saw": (scraped(1, 100) + scraped(200, started=104), {}, on_n(104, 200)),
    "a name that comes back with other cards": (RESTARTED, {"cards": [(0, 159), (160, 360)]}, []),
    "a card that was there on both sides": (RESTARTED, {"cards": [(159, 200)]}, on_n(100, 200, "reader down")),
    "a node that was made again": (RESTARTED, {"cards": [(0, 360)], "created": {"n": 190}}, []),
    "a node that joined": (JOINED, {}, []),
    "a node that joined, and took 19 minutes": (JOINED, {"created": {"n": 181}}, []),
    "a node that joined, and took 20 minutes": (JOINED, {"created": {"n": 180}}, on_n(195, 200, "no reader")),
    "a node that joined just before": (JOINED, {"created": {"n": -10}}, on_n(5, 200, "no reader")),
    "a node that was there all along": (JOINED, {"created": {"n": -99}}, on_n(0, 200, "no reader")),
    "a node whose age is not known": (JOINED, {"created": {"n": None}}, []),
    "a node that was made again later": (JOINED, {"created": {"n": 300}}, []),
    "cards that were there the day before": (JOINED, {"cards": [(-600, 360)]}, on_n(0, 200, "no reader")),
    "a reader that ran before it was scraped": (scraped(200), {}, on_n(0, 200)),
    "a reader that ran for five minutes before": (scraped(200, started=195), {}, on_n(195, 200)),
    "a reader whose clock is ahead": (scraped(200, started=260), {"created": {"n": -99}}, on_n(0, 200, "no reader")),
    "a node that left": (scraped(1, 100), {}, []),
    "a node that was cut off": (scraped(1, 100), {"cut_off": {"n"}}, on_n(100, 360)),
    "a node that the cluster no longer has": (scraped(1, 100), {"created": {"other": OLD}, "cut_off": {"n"}}, []),
    "a node that the cluster still has": (scraped(1, 100), {"created": {"n": None}}, on_n(100, 360)),
    "a GPU node never seen": ([], {"created": {"n": OLD}, "gpu_nodes": {"n"}}, on_n(0, 360, "no reader")),
    "a GPU node that has just joined": ([], {"created": {"n": 350}, "gpu_nodes": {"n"}}, []),
    "nothing at the start": (JOINED, {"alone": True}, [("", 0, 200, "no data")]),
    "nothing at the end": (scraped(1, 100), {"alone": True}, [("", 100, 360, "no data")]),
    "nothing, and a node that says it all": (scraped(200), {"alone": True}, on_n(0, 200)),
    "nothing, and a node that says nearly all": (scraped(200, started=4), {"alone": True}, on_n(4, 200)),
    "nothing, and a node that says a part": (
        scraped(200, started=5),
        {"alone": True},
        [("", 0, 200, "no data"), *on_n(5, 200)],
    ),
    "a cluster with no GPU node": (JOINED, {"alone": True, "created": {"n": 190}, "scraping": range(5, 361, 5)}, []),
    "the same, if the store was down": (
        JOINED,
        {"alone": True, "created": {"n": 190}, "scraping": range(10, 361, 5)},
        [("", 0, 200, "no data")],
    ),
    "a problem in two minutes": (scraped(), {"troubles": {"kubelet": [10, 11]}}, []),
    "a problem in three minutes": (scraped(), {"troubles": {"kubelet": [10, 11, 12]}}, on_n(9, 12, "kubelet")),
    "a problem that comes and goes": (scraped(), {"troubles": {"kubelet": [10, 14, 18]}}, on_n(9, 18, "kubelet")),
    "a problem that passes, three times": (scraped(), {"troubles": {"kubelet": [10, 15, 20]}}, []),
    "a problem that passes, and later stays": (
        scraped(),
        {"troubles": {"paused": [1, 10, 11, 12]}},
        on_n(9, 12, "paused"),
    ),
    "a problem in a rare scrape": (scraped(5, every=10), {"troubles": {"kubelet": [5]}}, on_n(0, 5, "kubelet")),
    "problems that blind no rule": (scraped(), {"troubles": {"yunikorn": range(99), "new": range(99)}}, []),
    "a reader that hangs": (scraped(), {"troubles": {"stalled": range(11, 21)}}, on_n(10, 20, "stalled")),
    "a driver that fails, and so no readings": (
        scraped(),
        {"troubles": {"nvml-hung": range(11, 21), "stalled": range(13, 21)}},
        on_n(10, 20, "nvml-hung"),
    ),
    "sidecars alone": ([], {"troubles": {"sidecars only": range(11, 21)}}, on_n(10, 20, "sidecars only")),
}


@pytest.mark.parametrize(("points", "known", "expected"), CASES.values(), ids=CASES)
def test_what_was_blind(points, known, expected):
    assert blind(points, **known) == expected


def test_blind_hours_count_once_and_fail_each_rule_of_the_metrics():
    spans = (("a", 0, 1), ("b", 0, 2), ("b", 0.5, 1), ("b", 1.5, 3), ("b", 5, 6), ("", 1, 1.5))
    times = [BlindTime(node, at(start * 60), at(end * 60), "") for node, start, end in spans]
    assert times[3].hours == 1.5 and list(blind_hours(times).items()) == [("b", 4), ("a", 1), ("", 0.5)]
    assert unchecked_when_blind(["wrong-device", "config-drift"], times) == [
        ("wrong-device", "blind for 4.00 h on b, 1.00 h on a, 0.50 h on any node", True)
    ]
    assert unchecked_when_blind(["wrong-device"], []) == []
