"""Single steps of the counting, on figures written out by hand. The holder has a quarter of a card."""

import pytest

from gpuledger.controller.counting.jobs import PodSighting, counted, hours_of
from gpuledger.controller.counting.marks import Checkpoint
from gpuledger.controller.counting.pods import Counting
from gpuledger.controller.counting.series import series_step
from gpuledger.controller.model import rfc3339
from gpuledger.sources.snapshot import ReaderLife
from tests.testbed import objects
from tests.testbed.controller import inventory_of
from tests.testbed.snapshots import NOW, holder


def after(seconds, **more):
    counters = {"held_seconds": seconds / 4, "busy_seconds": seconds / 10, "idle_seconds": 0, "unobserved_seconds": 0}
    return holder("lm", **counters | more)


@pytest.mark.parametrize(
    ("started", "later", "rise"),
    [
        pytest.param(NOW + 10, 60, 10, id="a new reader"),
        pytest.param(NOW - 9000, 60, 0, id="an ended reader's last scrape"),
        pytest.param(NOW - 9000, 700, 10, id="a new reader whose clock was set back"),
        pytest.param(NOW - 1000, 60, 0, id="a late scrape"),
        pytest.param(NOW - 1000, 400, 10, id="a series that its reader had dropped"),
    ],
)
def test_a_counter_that_has_fallen_counts_from_zero_only_if_it_began_anew(started, later, rise):
    mark = series_step(after(1000), None, ReaderLife(NOW - 1000, NOW), NOW).mark
    assert series_step(after(40), mark, ReaderLife(started, started + 2000), NOW + later).rise.held == rise


def test_the_audit_gets_the_counters_of_both_readers():
    mark = series_step(after(1000), None, ReaderLife(NOW - 1000, NOW), NOW).mark
    whole = series_step(after(40), mark, ReaderLife(NOW + 10, NOW + 50), NOW + 60).whole
    assert (whole.held_seconds, whole.busy_seconds) == (260, 104)


def hours_after(*rounds, annotations=None):
    """Each round is its time since the pod's start, the time that its reader has counted to, and its use."""
    (pod,) = inventory_of([objects.stored(objects.pod("lm", annotations=annotations), startTime=rfc3339(NOW))]).pods
    checkpoint = Checkpoint()
    for now, counted_to, use in rounds:
        counting = Counting(NOW + now, {"n": ReaderLife(NOW - 5000, NOW + counted_to)})
        checkpoint, _ = counted(checkpoint, {"lm": PodSighting(pod, [use] if use else [])}, counting)
    return hours_of(checkpoint).seconds


def test_the_age_of_a_scrape_is_not_unknown_time():
    seconds = hours_after((660, 600, after(600)))
    assert (seconds.held, seconds.unknown) == (150, 0)


def test_a_request_for_more_than_it_was_given_adds_no_unknown_time():
    seconds = hours_after((60, 60, None), (600, 600, after(600)), annotations={"gpuledger.io/gpu-share": "1"})
    assert (seconds.held, seconds.unknown) == (150, 0)


def test_a_share_that_grows_does_not_make_the_time_before_unknown():
    seconds = hours_after((60, 60, after(60)), (600, 600, after(600, held=0.5)))
    assert (seconds.held, seconds.unknown) == (150, 0)
