"""`gpuledger report` on a simulated history, against its truth. The control plane's tests run these on Prometheus."""

import contextlib
import csv
import io
import os
import re
import shlex
import time
from functools import partial
from urllib.parse import parse_qsl, urlsplit

import pytest

from gpuledger.ledger.archive.catch_up import CatchUp, Written
from gpuledger.ledger.archive.files import Archive
from gpuledger.ledger.archive.storage import storage_at
from gpuledger.ledger.combined import read_combined
from gpuledger.ledger.request import Clusters
from gpuledger.ledger.stored import read_entries
from gpuledger.report.build import build_report
from gpuledger.report.rows import Prices
from gpuledger.simulator.store import SimulatedStore
from gpuledger.sources.period import Period
from tests.testbed.objects import obj
from tests.testbed.processes import ROOT
from tests.testbed.prometheus import answering, serving_store
from tests.testbed.report_history import EPOCH, HOURS, LIVE, scraped_into, truth

PRICES = ("--price=1", "--price=H100=4", "--price=H10=99")
FIELDS = {
    "held": "held_hours",
    "busy": "busy_hours",
    "idle": "idle_hours",
    "unknown": "unknown_hours",
    "energy": "energy_kwh",
    "cost": "cost",
}
pytestmark = pytest.mark.usefixtures("zone")
# The driver's sampling, and the round of ten seconds in which a reader finds its feet.
NOISE = 0.01


@pytest.fixture(scope="module")
def store():
    return scraped_into(SimulatedStore("30d"))


@pytest.fixture(scope="module")
def prometheus(store):
    live = os.environ.get(LIVE)
    with contextlib.nullcontext(live) if live else serving_store(store) as url:
        yield url


@pytest.fixture(scope="module", autouse=True)
def _each_period_read_once():
    """Reading takes most of a report's time here, and nearly all tests are of one period."""
    found = {}

    def read(store, period, clusters, detail, track, choice, conventions):
        if (key := (store.name, period, clusters, detail, choice)) not in found:
            found[key] = read_combined(store, period, clusters, detail, track, choice, conventions)
        return found[key]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("gpuledger.ledger.combined.read_combined", read)
        yield


@pytest.fixture
def report(cli, prometheus):
    def run(*flags, since=0, until=HOURS, status=0):
        period = (f"--since={EPOCH + since * 3600}", f"--until={EPOCH + until * 3600}")
        done = cli("report", "--prometheus", prometheus, *period, *flags)
        assert done.status == status, done.err
        return done

    return run


def assert_true(rows, expected, within=NOISE):
    """`rows` are a name and then each column, as numbers or text. An empty cell is a figure that the row lacks."""
    assert [name for name, *_ in rows] == list(expected)
    for name, *cells in rows:
        found = {figure: float(cell) for figure, cell in zip(FIELDS, cells, strict=True) if cell not in (None, "")}
        assert found == pytest.approx(expected[name], abs=within), name


def json_rows(data):
    return [[row["name"], *(row[field] for field in FIELDS.values())] for row in (*data["rows"], data["total"])]


@pytest.mark.parametrize("by", ["queue", "namespace", "job", "user"])
def test_each_figure_of_each_row_is_true(report, by):
    data = report(f"--by={by}", *PRICES, "-o", "json").json()
    assert_true(json_rows(data), truth(by))
    assert data["total"]["held_hours"] == pytest.approx(3 * HOURS)
    head = [data[key] for key in ("by", "start", "end")]
    assert head == [by, "2025-03-03T00:00:00+00:00", "2025-03-04T06:00:00+00:00"]


def test_a_period_counts_neither_the_hours_nor_the_restarts_outside_it(report):
    assert_true(json_rows(report(*PRICES, "-o", "json", since=12, until=26).json()), truth("queue", 12, 26))


def test_one_namespace_has_its_own_jobs_and_none_of_the_rest(report):
    data = report("--by=job", "-n", "vision", *PRICES, "-o", "json").json()
    assert_true(json_rows(data), truth("job", namespace="vision"))


def test_a_namespace_has_the_hours_in_which_its_reader_was_down_as_unknown_and_pays_nothing_for_them(report):
    done = report("-n", "language", *PRICES, "-o", "json", since=19, until=21)
    held, unobserved, total = ([row[1], row[4], row[6]] for row in json_rows(done.json()))
    assert held == pytest.approx([3, 0, 12], abs=NOISE) and total == pytest.approx([3, 1, 12], abs=NOISE)
    assert unobserved == [None, pytest.approx(1, abs=NOISE), None] and "two-h100" in done.err


def test_the_table_has_each_figure_under_its_title(report):
    heading, _, titles, *lines, _, _, _, _ = report("--by=user", *PRICES).out.replace("+", " ").splitlines()
    assert heading == "GPU-hours from 2025-03-03 00:00:00 to 2025-03-04 06:00:00"
    assert titles.split() == ["USER", "HELD_H", "BUSY_H", "IDLE_H", "UNKNOWN_H", "ENERGY_KWH", "COST"]
    # A figure ends where its title does.
    ends = [len("(jobs never scraped)"), *(title.end() for title in re.finditer(r"\S+", titles) if title.start())]
    rows = [[line[start:end].strip() for start, end in zip([0, *ends], ends, strict=False)] for line in lines]
    assert_true(rows, truth("user"), NOISE + 0.005)


def test_the_csv_has_each_figure_under_its_title(report):
    titles, *rows = csv.reader(io.StringIO(report("--by=job", *PRICES, "-o", "csv").out))
    assert titles[:7] == ["name", *FIELDS.values()]
    assert_true([row[:7] for row in rows], truth("job"))


def test_the_page_has_the_rows_the_coverage_and_the_fits(report):
    done = report(*PRICES, "--fit", "-o", "html")
    text = " ".join(re.sub(r"<[^>]*>", " ", done.out).split())
    for name, figures in truth("queue").items():
        assert f"{name} {figures['held']:.1f}" in text
    assert "covers 96.1% of the period" in text and "mig-1g.10gb" in text and "not known who held" in text


def test_a_failure_to_read_the_period_before_leaves_the_page_with_a_note(cli, serve, store):
    def refusing_the_past(request):
        is_early = float(dict(parse_qsl(urlsplit(request.path).query)).get("end", "inf")) <= EPOCH + 16 * 3600
        return (400, {"status": "error", "error": "too old"}) if is_early else answering(store)(request)

    period = (f"--since={EPOCH + 15 * 3600}", f"--until={EPOCH + HOURS * 3600}")
    done = cli("report", "--prometheus", serve(refusing_the_past), *period, "-o", "html")
    assert done.status == 0 and "The period before could not be read" in done.out and "too old" in done.err


def test_the_released_function_gives_the_same_rows_and_each_day(store):
    found = build_report(store, "queue", Period(EPOCH, EPOCH + HOURS * 3600), {}, Prices(1, {"H100": 4}))
    rows = (*found.rows, *found.remainder, found.total)
    assert_true([[row.name, *(getattr(row, figure) for figure in FIELDS)] for row in rows], truth("queue"))
    for day, span in zip(found.days, ((0, 24), (24, HOURS)), strict=True):
        true = truth("queue", *span)
        of_jobs = [
            sum(true[name][figure] for name in true if name[0] not in "(T") for figure in ("held", "busy", "idle")
        ]
        rest = [true["TOTAL"]["held"], true.get("(unobserved)", {}).get("held", 0)]
        assert day.start == EPOCH + span[0] * 3600
        assert [day.held, day.busy, day.idle, day.capacity, day.unobserved] == pytest.approx(of_jobs + rest, abs=NOISE)


def test_only_the_job_that_would_fit_a_mig_instance_is_named(report):
    (fit,) = report("--fit", "-o", "json").json()["fit"]
    evaluate = truth("job")["language/Job/evaluate"]
    assert fit == {
        "job": "language/Job/evaluate",
        "held_hours": pytest.approx(evaluate["held"], abs=NOISE),
        "busy_p95": pytest.approx(0.1),
        "memory_peak_bytes": 6 * 1024**3,
        "candidate": "mig-1g.10gb",
        "cards_freed": pytest.approx(evaluate["held"] / HOURS * 6 / 7, abs=0.001),
        "coverage": pytest.approx(1 - evaluate["unknown"] / evaluate["held"], abs=0.001),
        "cluster": None,
        "jobs": 1,
        "has_ended": True,
        "bursts": False,
        "busy_mean": pytest.approx(0.1, abs=0.001),
        "sources": ["gpuledger"],
        "estimated": False,
    }


def test_hours_outside_the_data_are_named_and_not_counted_and_no_price_is_no_cost(report):
    data = report("-o", "json", since=-2, until=HOURS + 2).json()
    assert data["notes"][:2] == [
        "Prometheus has no data before 2025-03-03 00:00:00 (its retention is 30d). The report starts there.",
        "Prometheus has no data after 2025-03-04 06:00:00. The report ends there.",
    ]
    total = {FIELDS[figure]: amount for figure, amount in truth("queue")["TOTAL"].items() if figure != "cost"}
    assert {field: data["total"][field] for field in total} == pytest.approx(total, abs=NOISE)
    assert "cost" not in data["total"]


def test_a_period_with_no_data_is_an_error_and_not_a_bill_of_zero(report):
    done = report(since=-48, until=-24, status=1)
    assert done.out == "" and "no gpuledger data between 2025-03-01 00:00:00 and 2025-03-02 00:00:00" in done.err


def test_a_model_with_no_price_is_an_error(report):
    assert "no price for NVIDIA L40S" in report("--price=H100=4", status=1).err


def test_strict_prints_the_report_and_exits_2_only_where_something_is_lacking(report):
    assert report("--strict", since=22).err == ""
    done = report("--strict", "-o", "json", since=19, status=2)
    assert [tuple(gap.values()) for gap in done.json()["coverage"]["lacking"]] == [
        ("unobserved", "", "two-h100", "2025-03-03T20:00:00+00:00", "2025-03-03T20:30:00+00:00")
    ]
    assert done.json()["coverage"]["ratio"] == pytest.approx(1 - 1 / 33, abs=0.001)
    assert "on two-h100 from 2025-03-03 20:00 to 2025-03-03 20:30" in done.err


def test_a_month_is_the_calendars_and_one_that_is_not_over_says_so(cli, prometheus, monkeypatch):
    def month(which, *flags):
        return cli("report", "--prometheus", prometheus, "--month", which, "-o", "json", *flags)

    assert month("2025-03").json()["period"] == {
        "start": "2025-03-01T00:00:00+00:00",
        "end": "2025-04-01T00:00:00+00:00",
    }
    assert "not over" not in month("2025-03").err
    monkeypatch.setattr(time, "time", lambda: EPOCH + HOURS * 3600)
    assert "The month 2025-03 is not over. The report ends at 2025-03-04 06:00:00." in month("2025-03").json()["notes"]
    assert "between 2025-02-01 00:00:00 and 2025-03-01 00:00:00" in month("last").err
    assert "2025-04 has not begun" in month("2025-04").err


@pytest.mark.parametrize(
    ("flags", "status", "said"),
    [
        (["--month=last", "--since=7d"], 2, "in place of --since"),
        (["--month=last", "--until=now"], 2, "in place of --since"),
        (["--month=2025-13"], 2, "is not a month"),
        (["--by=queue,pod"], 2, "'pod' is not one of"),
        (["--by=,"], 2, "is not one of"),
        (["--spread-unallocated"], 2, "give --price or --rates"),
        (["--price=$1", "--price=H100=€4"], 2, "are mixed"),
        (["--rates=no-such.csv"], 1, "cannot read 'no-such.csv'"),
        (["--since=1M"], 1, "1M was read as 1 minute. For months, write 1mo."),
    ],
)
def test_flags_that_cannot_be_meant_are_named(cli, prometheus, flags, status, said):
    done = cli("report", "--prometheus", prometheus, *flags)
    assert (done.status, done.out) == (status, "") and said in done.err


def test_groupings_can_be_listed_and_repeated(report):
    data = report("--by=Day, queue", "--by=model", "--by=queue", "-o", "json").json()
    first = data["rows"][0]
    assert data["by"] == "day,queue,model"
    assert [first[name] for name in ("day", "queue", "model")] == [
        "2025-03-03",
        "language/training",
        "NVIDIA H100 80GB HBM3",
    ]


def test_with_a_queue_label_of_ones_own_the_cluster_says_which_are_local_queues(report, connect):
    def names(shown):
        return {row["name"] for row in shown.json()["rows"] if row["kind"] == "usage"}

    alone = report("--queue-labels=acme.io/pool", "-o", "json")
    assert names(alone) == {"training", "notebooks", "serving"} and "LocalQueues could not be listed" in alone.err
    connect([obj("kueue.x-k8s.io/v1beta2", "LocalQueue", "notebooks", namespace="vision")])
    found = names(report("--queue-labels=acme.io/pool", "-o", "json"))
    assert found == {"training", "vision/notebooks", "language/notebooks", "serving"}


def test_an_archive_alone_gives_the_same_rows(cli, store, tmp_path):
    storage = storage_at(str(tmp_path))
    storage.prepare()
    catch_up = CatchUp(Archive(storage), store, partial(read_entries, store), Clusters(), EPOCH + 72 * 3600, EPOCH)
    assert sum(isinstance(event, Written) for event in catch_up.run()) == 2
    period = (f"--since={EPOCH}", f"--until={EPOCH + HOURS * 3600}")
    assert_true(json_rows(cli("report", "--archive", tmp_path, *period, *PRICES, "-o", "json").json()), truth("queue"))
    done = cli("report", "--archive", tmp_path, "--month=2025-01")
    assert done.status == 1 and f"the archive {tmp_path} has no gpuledger data" in done.err


def test_the_manual_shows_what_the_command_prints(cli, prometheus, tmp_path, monkeypatch):
    manual = (ROOT / "docs/report.md").read_text()
    monkeypatch.chdir(tmp_path)
    (tmp_path / "rates.csv").write_text(re.search(r"```csv\n([^`]*)```", manual)[1])
    examples = re.findall(r"\$ gpuledger (report .*)\n([^`]*)```", manual)
    assert examples
    for command, shown in examples:
        done = cli(*shlex.split(command), "--prometheus", prometheus)
        assert done.out + done.err == shown
