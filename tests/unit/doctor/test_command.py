"""The failures that the tests on a live cluster do not stage."""

import pytest

from gpuledger.doctor.readers import check_readers, check_yunikorn
from gpuledger.doctor.store import check_prometheus, check_sidecar_scrape
from gpuledger.sources.figures import ReaderState, Sample, Use


class Answering:
    name = "Prometheus at test"

    def __init__(self, counts, renamed=False):
        self._answers = iter(
            [
                [Sample({"node": node, "namespace": "team-a", "pod": node}, count) for node, count in counts.items()],
                [Sample({}, 1)] * renamed,
            ]
        )

    def instant(self, expression):
        return next(self._answers)


@pytest.mark.parametrize(
    ("prometheus", "outcome", "cure"),
    [
        (Answering({"n": 1}), "ok", ""),
        (Answering({}), "failed", "podMonitor"),
        (Answering({"n": 1}, renamed=True), "failed", "honor_labels"),
        (Answering({"n": 2}), "warning", "one scrape job"),
        (None, "unchecked", "--prometheus"),
    ],
)
def test_each_fault_of_the_scrape_has_its_cure(prometheus, outcome, cure):
    (check,) = check_prometheus(prometheus, ["n"])
    assert check.outcome == outcome and cure in check.cure


@pytest.mark.parametrize(
    ("prometheus", "outcome", "cure"),
    [
        (Answering({"p": 1}), "ok", ""),
        (Answering({"other": 1}), "failed", "podMonitor"),
        (Answering({"p": 1}, renamed=True), "failed", "container label"),
        (Answering({"p": 2}), "warning", "one scrape job"),
        (None, "unchecked", "--prometheus"),
    ],
)
def test_each_fault_of_a_sidecars_scrape_has_its_cure(prometheus, outcome, cure):
    check = check_sidecar_scrape(prometheus, ["team-a/p"])
    assert check.outcome == outcome and cure in check.cure


def test_absent_unreachable_and_stale_readers_are_told_apart():
    readers = {"stale": ReaderState(2520, ["nvml-hung"]), "blind": ReaderState(1, ["kubelet"], attributed=0.0)}
    checks = [
        each for each in check_readers(["absent", "down"], readers, {"down": "timed out"}) if each.outcome != "ok"
    ]
    assert [each.detail.partition(":")[0] for each in checks] == [
        "no reader on absent",
        "down",
        "no fresh reading on stale (42m)",
        "stale",
        "blind",
        "little busy time is attributed on blind (0%)",
    ]
    assert all(each.cure for each in checks)


def test_queues_that_yunikorn_has_not_confirmed_are_a_warning_and_a_yunikorn_that_is_down_a_failure():
    uses = [Use({"job_name": "j", "scheduler": "yunikorn"}, [{"queue_basis": "requested"}])]
    assert [each.outcome for each in check_yunikorn(uses, {})] == ["warning"]
    assert [each.outcome for each in check_yunikorn(uses, {"n": ReaderState(1, ["yunikorn"])})] == ["failed"]


def test_a_cluster_with_nothing_installed_fails_with_cures(cli, connect):
    connect([])
    shown = cli("doctor")
    assert shown.status == 1 and "install the chart" in shown.out and "install NVIDIA's device plugin" in shown.out
