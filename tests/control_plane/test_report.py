"""A simulated week in a real Prometheus, against the simulator's truth."""

import csv
import io
import json
import random
import time
from collections import defaultdict
from types import SimpleNamespace

import pytest

from gpuledger.reader.export.exposition import render
from gpuledger.schema import CONTAINER_METRICS, PREFIX, QUEUE_METRICS
from gpuledger.simulator.machine import GIB
from tests.testbed import report_history
from tests.testbed.objects import cards, container, pod, stored
from tests.testbed.processes import ROOT, run
from tests.testbed.prometheus import History
from tests.testbed.simulated import Node

WEEK, INTERVAL, SCRAPE = 7 * 86400, 10, 120
HOSTILE = "=cmd|<script>"
KEPT = {
    PREFIX + name
    for name in (
        *(name for name in (*CONTAINER_METRICS, *QUEUE_METRICS) if name.endswith("_total")),
        *(
            "container_gpu_mean_utilization_ratio",
            "container_gpu_memory_used_bytes",
            "gpu_memory_total_bytes",
            "gpu_info",
        ),
        *("gpu_capacity_seconds_total", "gpu_unattributed_seconds_total", "gpu_unattributed_energy_joules_total"),
        *("reader_start_time_seconds", "reader_last_round_timestamp_seconds"),
    )
}


class Week:
    """A long job on a whole card, jobs of hours and jobs of 20 seconds on a shared one."""

    def __init__(self, folder):
        self.end = int(time.time()) - 60
        gpus = cards(model="NVIDIA A100-SXM4-80GB", memory=80 * GIB)
        self.node = node = Node(folder, gpus, interval=INTERVAL, epoch=self.end - WEEK)
        node.kubelet.offered = [each for each in node.kubelet.offered if each.id.startswith(node.a.uuid)]
        node.kubelet.offered.append(node.kubelet.offered[0]._replace(id=node.b.uuid))
        self.random, self.history = random.Random(1), History()
        self.held, self.accounts, self.running = defaultdict(float), defaultdict(list), []

    def start(self, queue, name, gpu, duty, seconds):
        annotations = {"gpuledger.io/queue": queue, "gpuledger.io/user": HOSTILE if queue == "dev" else queue}
        made = self.node.put(stored(pod(name, container(gpus=1), annotations=annotations)))
        self.node.give(made, "main", self.node.free_id(gpu))
        self.node.run(gpu, made, "main", duty, gib=6)
        now = self.node.machine.elapsed
        self.running.append((now + seconds, made))
        self.held[queue] += min(seconds, WEEK - now) / 3600 / (4 if gpu is self.node.a else 1)
        self.accounts[queue].append(f"{name}/main")

    def busy(self, queue):
        return sum(self.node.machine.truth[each] for each in self.accounts[queue]) / 3600

    def _jobs_come_and_go(self, second):
        for each in [each for each in self.running if each[0] <= self.node.machine.elapsed]:
            self.running.remove(each)
            self.node.delete(each[1])
        if second % 900 == 300:
            self.start("sweep", f"short-{second}", self.node.a, self.random.uniform(0.3, 0.6), 20)
        if second % (5 * 3600) == 0:
            self.start(
                "dev", f"long-{second}", self.node.a, self.random.uniform(0.1, 0.4), self.random.uniform(1, 4) * 3600
            )

    def play(self):
        node, instance = self.node, 0
        self.start("prod", "eval", node.b, 0.09, WEEK)
        reader = node.start_reader()
        # Off the jobs' grid. Every other restart is a new pod, and so a new instance.
        restarts = {40_000 + 90_010 * number for number in range(6)}
        down_until = 0
        for second in range(0, WEEK, INTERVAL):
            offset = self.random.uniform(0, INTERVAL) if second % 900 == 300 else 0
            offset = offset or (self.running[-1][0] - second if 0 < self.running[-1][0] - second < INTERVAL else 0)
            node.machine.advance(offset + 1e-9)
            self._jobs_come_and_go(second)
            node.machine.advance(second + INTERVAL - node.machine.elapsed)
            if second in restarts:
                node.readers.clear()
                reader, down_until, instance = None, second + 60, instance + 0.5
            if reader:
                reader.reader.round()
            elif second >= down_until:
                reader = node.start_reader()
            if reader and (second + INTERVAL) % SCRAPE == 0 and (self.random.random() > 0.02 or second > WEEK - SCRAPE):
                self.history.scrape(render(reader), node.machine.wall(), f"reader-{int(instance)}", keep=KEPT)
        return self


@pytest.fixture(scope="module")
def week(tmp_path_factory):
    folder = tmp_path_factory.mktemp("week")
    played = Week(folder).play()
    with played.history.served(folder) as url:

        def report(*flags, since=WEEK):
            period = (f"--since={played.end - since}", f"--until={played.end + 1}")
            return run("gpuledger", "report", "--prometheus", url, *period, *flags, KUBECONFIG="/dev/null")

        def data(*flags, **options):
            done = report(*flags, "-o", "json", **options)
            assert done.returncode == 0, done.stderr
            found = json.loads(done.stdout)
            return SimpleNamespace(**found, by_name={row["name"]: row for row in found["rows"]})

        played.report, played.data = report, data
        yield played


def assert_within_one_percent(week, queue, rows, capsys):
    held = sum(row["held_hours"] for row in rows) / week.held[queue] - 1
    busy = sum(row["busy_hours"] or 0 for row in rows) / week.busy(queue) - 1
    with capsys.disabled():
        print(f"\n{queue}, in {len(rows)} row(s): held {held:+.2%}, busy {busy:+.2%}")
    assert abs(held) < 0.01 and abs(busy) < 0.01


def test_each_queue_is_within_one_percent_and_the_total_is_the_capacity(week, capsys):
    report = week.data("--price=A100=2", "--price=9")
    for queue in ("prod", "dev", "sweep"):
        row = report.by_name[queue]
        assert_within_one_percent(week, queue, [row], capsys)
        assert row["cost"] == pytest.approx(2 * row["held_hours"], abs=0.001)
    assert report.total["held_hours"] == pytest.approx(2 * 168, rel=0.001)
    assert report.total["held_hours"] == pytest.approx(sum(row["held_hours"] for row in report.rows))
    assert 6 * 2 * 60 <= report.by_name["(unobserved)"]["held_hours"] * 3600 <= 6 * 2 * (70 + 2 * SCRAPE)
    assert report.total["energy_kwh"] == pytest.approx(sum(gpu.joules for gpu in week.node.gpus) / 3.6e6, rel=0.01)
    assert report.notes == []


def test_the_twenty_second_jobs_add_up_by_job_too(week, capsys):
    report = week.data("--by=job")
    short = [row for row in report.rows if "/short-" in row["name"]]
    assert_within_one_percent(week, "sweep", short, capsys)
    assert report.total["held_hours"] == pytest.approx(2 * 168, rel=0.001)


def test_a_period_inside_the_history_counts_nothing_from_before_it(week):
    report = week.data("--by=namespace", since=30 * 3600)
    assert report.total["held_hours"] == pytest.approx(2 * 30, rel=0.005)


def test_a_range_beyond_the_history_is_said_and_not_shown_as_zero(week):
    assert "no data before" in week.data(since=2 * WEEK).notes[0]
    done = week.report(f"--until={week.end - 2 * WEEK}", since=3 * WEEK)
    assert (
        (done.returncode, done.stdout) == (1, "")
        and "no gpuledger data" in done.stderr
        and "retention is 30d" in done.stderr
    )


def test_a_job_that_would_fit_a_mig_instance_is_named(week):
    (fit,) = week.data("--fit").fit
    assert (fit["job"], fit["candidate"]) == ("team-a/Pod/eval", "mig-1g.10gb")
    assert fit["cards_freed"] == pytest.approx(6 / 7, abs=0.01)


def test_a_users_name_stays_text_in_a_spreadsheet_and_on_the_page(week):
    names = [row["name"] for row in csv.DictReader(io.StringIO(week.report("--by=user", "-o", "csv").stdout))]
    assert f"'{HOSTILE}" in names
    page = week.report("--by=user", "--fit", "--price=2", "-o", "html").stdout
    assert "=cmd|&lt;script&gt;" in page and "<script" not in page and "http" not in page and "mig-1g.10gb" in page


def test_a_model_with_no_price_is_an_error(week):
    assert "no price for NVIDIA A100-SXM4-80GB" in week.report("--price=A10=1").stderr


def test_hours_in_which_the_kubelet_was_away_are_unobserved_and_not_unallocated(tmp_path):
    start = int(time.time()) - 4 * 3600
    node, history = Node(tmp_path, cards(2), replicas=1, interval=10, epoch=start), History()
    reader = node.start_reader()
    for minute in range(180):
        node.kubelet.is_up = not 60 <= minute < 120
        if minute == 90:
            node.tenant("late", node.a, 0.5)
        node.advance(60)
        history.scrape(render(reader), node.machine.wall())
    with history.served(tmp_path) as url:
        flags = ("--prometheus", url, f"--since={start}", "--by=namespace", "-o", "json")
        report = json.loads(run("gpuledger", "report", *flags, KUBECONFIG="/dev/null").stdout)
    hours = {row["name"]: [row["held_hours"], row["unknown_hours"] or 0] for row in [*report["rows"], report["total"]]}
    expected = {"team-a": [1.5, 0.5], "(unallocated)": [3, 0], "(unobserved)": [1.5, 1.5], "TOTAL": [6, 2]}
    assert hours == {name: pytest.approx(figures, abs=0.02) for name, figures in expected.items()}


def test_the_commands_unit_tests_pass_on_the_real_prometheus(tmp_path):
    with report_history.scraped_into(History()).served(tmp_path) as url:
        tests = run(
            "pytest",
            "-q",
            "-p",
            "no:cacheprovider",
            ROOT / "tests/unit/report/test_command.py",
            **{report_history.LIVE: url},
        )
    assert tests.returncode == 0, tests.stdout + tests.stderr
