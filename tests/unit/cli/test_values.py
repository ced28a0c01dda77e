"""Times, prices and sizes."""

import time
from datetime import datetime

import pytest

from gpuledger.cli.report_command import parse_prices
from gpuledger.durations import parse_duration, parse_moment
from gpuledger.report.fit import smallest_fit
from gpuledger.sources.prometheus import Prometheus

GIB = 1024**3


@pytest.fixture(autouse=True)
def _an_hour_east(monkeypatch):
    monkeypatch.setenv("TZ", "EAST-1")
    time.tzset()
    yield
    monkeypatch.undo()
    time.tzset()


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90", 90), ("1h30m", 5400), ("2 Weeks", 1209600), ("1.5d", 129600), ("500ms", 0.5), ("1 hour, 5 min", 3900)],
)
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("7d", "2027-03-03T12:00+01:00"),
        ("2 hours ago", "2027-03-10T10:00+01:00"),
        ("last 24h", "2027-03-09T12:00+01:00"),
        ("9:30", "2027-03-10T09:30+01:00"),
        ("14:05", "2027-03-09T14:05+01:00"),
        ("Yesterday", "2027-03-09T00:00+01:00"),
        ("2027-03-01", "2027-03-01T00:00+01:00"),
        ("2027/3/1 9:05", "2027-03-01T09:05+01:00"),
        ("2027-03-01T09:05:00Z", "2027-03-01T09:05Z"),
        ("2027-03-01 09:05 UTC", "2027-03-01T09:05Z"),
    ],
)
def test_moments(text, meant):
    assert (
        parse_moment(text, datetime.fromisoformat("2027-03-10T12:00+01:00").timestamp())
        == datetime.fromisoformat(meant).timestamp()
    )


@pytest.mark.parametrize("text", ["01/02/2027", "7", "", "25:00", "2027-02-30", "7 fortnights", "99999999999y"])
def test_an_ambiguous_or_impossible_time_is_refused(text):
    with pytest.raises(ValueError, match="is not a time"):
        parse_moment(text, 1.8e9)


def test_a_price_goes_to_the_model_that_it_names_most_closely():
    prices = parse_prices(["$1", "A10=2", "a100=3", "A100 SXM4 80GB=4"])
    assert [prices.of(f"NVIDIA {model}") for model in ("L4", "A10", "A100-PCIE-40GB", "A100-SXM4-80GB")] == [1, 2, 3, 4]


@pytest.mark.parametrize("text", ["2,50", "-1", "nan", "H100=", "a=1,b=2"])
def test_a_price_that_could_be_misread_is_refused(text):
    with pytest.raises(ValueError, match="is not a price"):
        parse_prices([text])


@pytest.mark.parametrize(
    ("busy", "gib", "model", "card_gib", "expected"),
    [
        (0.09, 7, "NVIDIA A100-SXM4-80GB", 80, "mig-1g.10gb"),
        (0.09, 7, "NVIDIA A100-SXM4-40GB", 40, "mig-1g.10gb"),
        (0.25, 7, "NVIDIA H100 80GB HBM3", 80, "mig-2g.20gb"),
        (0.2, 4, "NVIDIA L40S", 48, "replica 1/4"),
        (0.01, 30, "NVIDIA L40S", 48, None),
        (0.7, 1, "NVIDIA H100 80GB HBM3", 80, None),
    ],
)
def test_a_job_fits_by_both_its_time_and_its_memory(busy, gib, model, card_gib, expected):
    candidate = smallest_fit(busy, gib * GIB, model, card_gib * GIB)
    assert (candidate and candidate.name) == expected


class Recorder:
    name = "recorder"

    def __init__(self):
        self.queries = []

    def fetch(self, path, query=None, timeout=0):
        self.queries.append(query["query"])
        return b'{"status": "success", "data": {"result": []}}'


def test_lists_ask_prometheus_for_sums():
    recorder = Recorder()
    Prometheus(recorder).query(["container_gpu_held_ratio"], {}, ("namespace", "job_name"))
    assert [query.partition(")")[0] for query in recorder.queries] == ["sum by (namespace,job_name"]
