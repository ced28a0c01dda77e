"""Idle time from dcgm-exporter, whose history is not read in every round."""

import pytest

from gpuledger.audit.exporter_interim import ExporterCounts, brought_forward
from gpuledger.audit.findings import Thresholds
from gpuledger.audit.other_sources import OtherSources
from gpuledger.cluster.errors import ApiError
from gpuledger.cluster.pods import pod_view
from gpuledger.controller import exporter_past
from gpuledger.controller.exporter_past import ExporterPast
from gpuledger.controller.model import rfc3339
from gpuledger.errors import GpuledgerError
from gpuledger.sources.choice import SourceKind
from gpuledger.sources.figures import Use
from gpuledger.sources.snapshot import Snapshot
from gpuledger.workloads.conventions import BUILT_IN
from gpuledger.workloads.kinds import NO_LOOKUP
from tests.testbed.dcgm import Exporter
from tests.testbed.histories import EPOCH, Hold, Machine, World
from tests.testbed.objects import pod, stored

MINUTE = 1 / 60
# The history is read at hour 0.
STORIES = {
    "sleeper": [((-3, -2), 0.9), ((-2, 1), 0)],
    "woke": [((-3, 5 * MINUTE), 0), ((5 * MINUTE, 1), 0.9)],
    "stirred": [((-3, 4 * MINUTE), 0), ((4 * MINUTE, 6 * MINUTE), 0.9), ((6 * MINUTE, 1), 0)],
    "woke-just-before": [((-3, -2 * MINUTE), 0), ((-2 * MINUTE, 1), 0.9)],
    "busy": [((-3, 1), 0.9)],
}


@pytest.fixture(scope="module")
def store():
    holds = [Hold(job, span, card, duty=duty) for card, job in enumerate(STORIES) for span, duty in STORIES[job]]
    world = World([Machine(holds, cards=len(STORIES))], stored=(-3, 1), interval=60)
    return Exporter(world, fields=("util", "used"), kube_state=False).store()


def holder(card, job):
    labels = {"gpu_uuid": f"GPU-a-{card}", "namespace": "team-a", "pod": f"{job}-0", "container": "main"}
    return Use(labels, held=1.0, busy=0.0, source=SourceKind.DCGM)


def idle_minutes(past, store, minute):
    present = Snapshot(EPOCH + minute * 60, [holder(*each) for each in enumerate(STORIES)])
    return [use.idle_for / 60 for use in past.counted(present, store.at(present.moment)).uses]


@pytest.fixture
def past(monkeypatch):
    monkeypatch.setattr(exporter_past, "_WAITED_FOR", 100)
    return ExporterPast("cluster", BUILT_IN, Thresholds())


def test_between_two_readings_idle_time_goes_on_and_any_work_ends_it(past, store, monkeypatch):
    readings, counted = [], OtherSources.counted
    monkeypatch.setattr(OtherSources, "counted", lambda *given: readings.append(1) or counted(*given))
    assert idle_minutes(past, store, 0) == pytest.approx([120, 180, 180, 0, 0], abs=1.1)
    assert idle_minutes(past, store, 3) == pytest.approx([123, 183, 183, 0, 0], abs=1.1)
    assert idle_minutes(past, store, 14) == pytest.approx([134, 0, 8, 0, 0], abs=1.1)
    assert len(readings) == 1
    assert idle_minutes(past, store, 15) == pytest.approx([135, 0, 9, 0, 0], abs=1.1)
    assert len(readings) == 2


@pytest.mark.parametrize(("age", "idle_for"), [(120, 0.0), (7200, None)])
def test_a_holder_that_the_history_lacks_is_unknown_unless_it_is_too_young_to_be_idle(store, age, idle_for):
    made = pod_view(stored(pod("new-0"), startTime=rfc3339(EPOCH - age)), NO_LOOKUP, BUILT_IN)
    present = Snapshot(EPOCH, [holder(9, "new")], pods=[made])
    (use,) = brought_forward(ExporterCounts(EPOCH - 300, {}, {}), present, store, Thresholds()).uses
    assert use.idle_for == idle_for


def test_a_history_that_cannot_be_read_is_told_and_not_asked_for_in_every_round(past, store, monkeypatch):
    tries = []

    def refuse(*_):
        tries.append(1)
        raise ApiError("too many samples")

    monkeypatch.setattr(OtherSources, "counted", refuse)
    for minute in (0, 1, 2):
        with pytest.raises(GpuledgerError, match="too many samples"):
            idle_minutes(past, store, minute)
    assert len(tries) == 2
