"""The dashboard's queries and the alert rules, on the real Prometheus and promtool."""

import json
import re
import subprocess
import time
from collections import defaultdict

import pytest
import yaml

from gpuledger.metrics import Metric
from gpuledger.reader.export.exposition import render
from gpuledger.schema import PREFIX, SIDECAR_PREFIX
from tests.testbed.api import api_of, kubeconfig, serving
from tests.testbed.dcgm_dashboard import QUERIES, filled, posted
from tests.testbed.faults import PLANTED, faulty_node, healthy_node
from tests.testbed.kube import CHART, rendered
from tests.testbed.objects import A, cards
from tests.testbed.processes import run
from tests.testbed.prometheus import History
from tests.testbed.simulated import Node

MINUTES = 70
EXPIRY = {"gpuledger_webhook_certificate_expiry_timestamp_seconds": f"99999999x{MINUTES}"}
RULES = CHART / "files/alerts.yaml"
ALERTS = [rule["alert"] for group in yaml.safe_load(RULES.read_text())["groups"] for rule in group["rules"]]


@pytest.fixture(scope="module")
def scrapes(tmp_path_factory):
    """Each node's exposition, minute by minute. The last minute ends ten minutes ago."""
    folder, start = tmp_path_factory.mktemp("nodes"), time.time() // 60 * 60 - (MINUTES + 10) * 60
    found = defaultdict(list)
    for node in (faulty_node(folder, epoch=start), healthy_node(folder, epoch=start)):
        reader = node.start_reader()
        for minute in range(MINUTES):
            faults = [48] if node.name == "faulty" else [13, 31, 43, 45, 68, 109]  # the card's, or an application's
            node.a.xids = faults * (minute == MINUTES - 3)
            node.advance(60)
            found[node.name].append((render(reader), node.machine.wall()))
    return found


@pytest.fixture(scope="module")
def prometheus(scrapes, tmp_path_factory):
    """Two scrape jobs hold the faulty node, and its series are still there after it is gone."""
    history = History()
    for name, jobs in (("faulty", ("one", "two")), ("healthy", ("one",))):
        for exposition, moment in scrapes[name]:
            for job in jobs:
                history.scrape(exposition, moment, name, job)
    with history.served(tmp_path_factory.mktemp("prometheus")) as url:
        yield url


def test_each_query_of_the_dashboard_gives_a_real_readers_series_with_its_legends_labels(prometheus, scrapes):
    """tests/control_plane/test_dashboard.py checks the values, from each source."""
    unanswered = set()
    for (title, legend), query in QUERIES.items():
        found = posted(prometheus, filled(query, {"gpu_uuid": A}), scrapes["faulty"][-1][1])
        if not any(set(re.findall(r"{{(\w+)}}", legend)) <= labels.keys() for labels, _ in found):
            unanswered.add((title, legend))
    assert unanswered == {("Held, and not split by holder", ""), ("Cards", "use not known")}


def assert_firing(tmp_path, series, expected, rules=RULES, how="group"):
    """`expected` has, for each alert that must fire at the end, its pod or ''. No other may fire."""
    samples = [
        {"labels": f'{{alertname="{name}", pod="{pod}"}}'.replace(', pod=""', ""), "value": 1} for name, pod in expected
    ]
    check = {
        "expr": f'{how} by (alertname, pod) (ALERTS{{alertstate="firing"}})',
        "eval_time": f"{MINUTES - 1}m",
        "exp_samples": samples,
    }
    inputs = [{"series": name, "values": values} for name, values in series.items()]
    test = {
        "rule_files": [str(rules)],
        "tests": [{"interval": "1m", "input_series": inputs, "promql_expr_test": [check]}],
    }
    (tmp_path / "test.yaml").write_text(yaml.safe_dump(test))
    done = subprocess.run(["promtool", "test", "rules", tmp_path / "test.yaml"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def as_series(minutes):
    values = defaultdict(lambda: ["_"] * MINUTES)
    for minute, (exposition, _) in enumerate(minutes):
        for name, _, value in (line.rpartition(" ") for line in exposition.decode().splitlines() if line[0] != "#"):
            values[name][minute] = f"{float(value):f}"
    return {name: " ".join(each) for name, each in values.items()} | EXPIRY


FINDINGS = {
    ("GpuReplicasSameCard", "ddp"),
    ("GpuUnallocatedUse", "debug"),
    ("GpuHostProcess", ""),
    ("GpuWrongDevice", "strayer"),
    ("GpuMemoryOverShare", "greedy"),
    ("GpuComputeOverShare", "hog"),
    ("GpuHiddenSharing", "unaware"),
    ("GpuIdleHolder", "sleeper"),
    ("GpuPendingHolder", "stuck"),
    ("GpuStrandedMemory", ""),
    ("GpuDoubleAllocated", ""),
    ("GpuJobPossiblyStalled", ""),
    ("GpuXidError", ""),
    ("GpuledgerLittleAttributed", ""),
}
AILING = {
    'gpuledger_reader_info{node="n", job="j", instance="i"}': "1x5",
    'gpuledger_reader_problem{node="m", problem="kubelet"}': f"1x{MINUTES}",
    'up{job="j", instance="i"}': f"1x5 0x{MINUTES}",
    'gpuledger_webhook_reviews_total{outcome="fault"}': f"0+1x{MINUTES}",
    'gpuledger_webhook_lookups_given_up_total{reason="slow"}': f"0+1x{MINUTES}",
    "gpuledger_webhook_certificate_expiry_timestamp_seconds": f"86400x{MINUTES}",
}
HEALTH = {
    "GpuledgerReaderDown",
    "GpuledgerNoReaders",
    "GpuledgerReaderProblem",
    "GpuledgerWebhookFaults",
    "GpuledgerWebhookLookupsGivenUp",
    "GpuledgerCertificateExpiring",
}
OF_THE_CONTROLLER = {
    f"GpuledgerController{each}" for each in ("Down", "RoundsFailing", "WritesFailing", "NoticesStuck", "ReclaimHalted")
}
UNREAD = {"GpuUnreadRequest"}
SLOW = {"GpuLowUse"}  # it needs hours, which test_audit_forms.py gives it
ABSENT = {"GpuledgerNoReaders", "GpuledgerWebhookDown"}


def test_each_planted_fault_fires_its_alert_and_a_healthy_node_none(scrapes, tmp_path):
    assert_firing(tmp_path, as_series(scrapes["faulty"]), FINDINGS)
    assert_firing(tmp_path, as_series(scrapes["healthy"]), set())


def test_a_request_that_cannot_be_read_fires_once_it_has_a_card(tmp_path):
    labels = {"used": 'resource="r", gpu_uuid="a"', "unused": 'resource="r"', "init": 'gpu_uuid="a"'}
    series = (f'gpuledger_container_gpu_info{{allocator="unknown", pod="{pod}", {own}}}' for pod, own in labels.items())
    inputs = dict.fromkeys([*series, "gpuledger_reader_info"], f"1x{MINUTES}") | EXPIRY
    assert_firing(tmp_path, inputs, {("GpuUnreadRequest", "used")})


def test_our_own_ill_health_fires_and_no_alert_goes_untested(tmp_path):
    assert_firing(tmp_path, AILING, {(name, "") for name in HEALTH})
    assert_firing(tmp_path, {"other": "1"}, {(name, "") for name in ABSENT})
    assert {name for name, _ in FINDINGS} | HEALTH | ABSENT | UNREAD | SLOW | OF_THE_CONTROLLER == set(ALERTS)


A_SIDECAR = 'gpuledger_sidecar_reader_info{node="n", namespace="team-a", pod="p"}'
INJECTED = 'gpuledger_webhook_reviews_total{outcome="injected"}'
NO_READERS = {("GpuledgerNoReaders", "")}


@pytest.mark.parametrize(
    ("readers_asked_for", "series", "expected"),
    [
        (None, {A_SIDECAR: f"1x{MINUTES}"}, set()),
        (None, {A_SIDECAR: "1x5"}, set()),
        (None, {INJECTED: f"3x{MINUTES}"}, set()),
        (None, {INJECTED: f"0x{MINUTES}"}, NO_READERS),
        (None, {A_SIDECAR: f"1x{MINUTES}", 'gpuledger_reader_info{node="n"}': "1x5"}, NO_READERS),
        (False, {}, set()),
        (True, {A_SIDECAR: f"1x{MINUTES}"}, NO_READERS),
        (True, {'gpuledger_reader_info{node="n"}': f"1x{MINUTES}"}, set()),
    ],
)
def test_readers_are_missed_only_where_they_were_asked_for(tmp_path, readers_asked_for, series, expected):
    """The file by itself does not know whether they were. The chart does."""
    rules = RULES
    if readers_asked_for is not None:
        values = ("metrics.prometheusRule=true", "sidecar.enabled=true", f"reader.enabled={readers_asked_for}".lower())
        (spec,) = (each["spec"] for each in rendered(*values) if each["kind"] == "PrometheusRule")
        names = {rule["alert"] for group in spec["groups"] for rule in group["rules"]}
        assert names | {"GpuledgerNoReaders"} == set(ALERTS) - OF_THE_CONTROLLER
        (rules := tmp_path / "rules.yaml").write_text(yaml.safe_dump(spec))
    assert_firing(tmp_path, series | EXPIRY, expected, rules)


ALWAYS, NEVER, RISING = f"1x{MINUTES}", f"0x{MINUTES}", f"0+1x{MINUTES}"
SOUND_CONTROLLER = {
    'active{instance="a"}': ALWAYS,
    'active{instance="b"}': NEVER,
    'rounds_total{instance="a", outcome="done"}': RISING,
    'rounds_total{instance="b", outcome="done"}': NEVER,
    'writes_total{outcome="written"}': RISING,
    'writes_total{outcome="failed"}': f"0x{MINUTES - 5} 1x5",
    'notices_pending{destination="events"}': f"0x{MINUTES - 5} 1x5",
    "reclaim_halted": NEVER,
}


def of_a_controller(series):
    return {f"{PREFIX}controller_{name}": values for name, values in series.items()} | {"gpuledger_reader_info": ALWAYS}


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        ({}, ""),
        ({'active{instance="a"}': NEVER}, "Down"),
        ({'active{instance="a"}': "1x5", 'active{instance="b"}': "0x5"}, "Down"),
        ({'rounds_total{instance="a", outcome="done"}': f"0+1x5 5x{MINUTES}"}, "RoundsFailing"),
        ({'writes_total{outcome="refused"}': RISING}, "WritesFailing"),
        ({'notices_pending{destination="notify-1"}': ALWAYS}, "NoticesStuck"),
        ({"reclaim_halted": ALWAYS}, "ReclaimHalted"),
    ],
)
def test_each_fault_of_the_controller_fires_its_alert(tmp_path, fault, expected):
    firing = {(f"GpuledgerController{expected}", "")} if expected else set()
    assert_firing(tmp_path, of_a_controller(SOUND_CONTROLLER | fault) | EXPIRY, firing)


def test_the_chart_misses_a_controller_that_was_never_scraped(tmp_path):
    objects = rendered("metrics.prometheusRule=true", "controller.enabled=true")
    (spec,) = (each["spec"] for each in objects if each["kind"] == "PrometheusRule")
    (rules := tmp_path / "rules.yaml").write_text(yaml.safe_dump(spec))
    assert_firing(tmp_path, of_a_controller({}) | EXPIRY, {("GpuledgerControllerDown", "")}, rules)
    assert_firing(tmp_path, of_a_controller(SOUND_CONTROLLER) | EXPIRY, set(), rules)


def of_sidecars(series, pods):
    """What the sidecars of these pods would say where a node reader says this."""
    for name, values in series.items():
        metric = name.partition("{")[0].removeprefix(PREFIX)
        if metric in set(Metric) and not Metric(metric).declared.node_only:
            for pod in pods:
                own = name if ",pod=" in name else name.replace("}", f',namespace="team-a",pod="{pod}"}}')
                if f',pod="{pod}"' in own:
                    yield own.replace(PREFIX, SIDECAR_PREFIX, 1), values


def test_sidecars_raise_the_alerts_that_they_can_and_none_twice_beside_a_reader(scrapes, tmp_path):
    reader = as_series(scrapes["faulty"])
    raised = {("GpuMemoryOverShare", "greedy"), ("GpuComputeOverShare", "hog"), ("GpuIdleHolder", "sleeper")}
    raised |= {("GpuJobPossiblyStalled", "")}
    holders = ("greedy", "hog", "unaware", "sleeper", "hung")
    sidecars = dict(of_sidecars(reader, holders)) | EXPIRY
    assert_firing(tmp_path, sidecars, raised, how="count")
    assert_firing(tmp_path, sidecars | reader, FINDINGS, how="count")


def test_a_sidecars_problem_fires_and_labels_of_its_tenants_making_break_no_rule(tmp_path):
    problem = 'gpuledger_sidecar_reader_problem{{node="n", pod="p", problem="nvml-failing", severity="{}"}}'
    series = {problem.format(each): f"1x{MINUTES}" for each in "ab"} | {A_SIDECAR: f"1x{MINUTES}"} | EXPIRY
    assert_firing(tmp_path, series, {("GpuledgerReaderProblem", "p")}, how="count")


def test_the_audit_finds_what_has_ended_and_nothing_on_the_healthy_node(prometheus):
    done = run("gpuledger", "audit", "--since=3h", "--prometheus", prometheus, "-o", "json", KUBECONFIG="/dev/null")
    assert done.returncode == 1 and "no data before" in done.stderr, done.stderr
    assert {(each["rule"], each["pod"]) for each in json.loads(done.stdout)["findings"]} == PLANTED | {
        ("possibly-stalled", "hung")
    }
    unchecked = json.loads(done.stdout)["unchecked"]
    assert [each["rule"] for each in unchecked if each["reason"].startswith("not for the past")] == [
        "config-drift",
        "missed-webhook",
    ]


@pytest.mark.parametrize(("rules", "status"), [("missed-webhook", 2), ("missed-webhook,config-drift", 2)])
def test_rules_with_no_past_fail_the_audit_if_no_other_was_asked_for(prometheus, tmp_path, rules, status):
    with serving(api_of([])) as api:
        flags = ("--since=3h", "--rule", rules, "--prometheus", prometheus)
        done = run("gpuledger", "audit", *flags, KUBECONFIG=kubeconfig(tmp_path / "kubeconfig", api))
    assert done.returncode == status and "Unchecked: missed-webhook: not for the past" in done.stdout, done.stderr


def test_the_audit_finds_a_stalled_job_that_was_deleted_while_its_node_went_on(tmp_path):
    node, history = Node(tmp_path, cards(1), epoch=time.time() - 3600), History()
    node.a.busy_watts = 75
    hung, reader = node.tenant("hung", node.a, 1.0), node.start_reader()
    for minute in range(50):
        if minute == 20:
            node.delete(hung)
        node.advance(60)
        history.scrape(render(reader), node.machine.wall())
    flags = ("--since=1h", "--rule=possibly-stalled", "-o", "json")
    with history.served(tmp_path) as url:
        done = run("gpuledger", "audit", *flags, "--prometheus", url, KUBECONFIG="/dev/null")
    assert [each["pod"] for each in json.loads(done.stdout)["findings"]] == ["hung"]


def test_a_series_that_is_scraped_twice_counts_once_and_a_name_stays_text(prometheus):
    def top(*arguments):
        return run(
            "gpuledger",
            "top",
            "job",
            *arguments,
            "--at=11m ago",
            "--prometheus",
            prometheus,
            "-o",
            "csv",
            KUBECONFIG="/dev/null",
        )

    assert ",0.25," in next(line for line in top().stdout.splitlines() if ",hog," in line)
    hostile = top('x"} or {job_name=~".+')
    assert hostile.returncode == 1 and hostile.stderr.startswith("error: no job")


def test_doctor_finds_a_scrape_that_renames_the_workloads_labels(scrapes, tmp_path):
    history, (exposition, _) = History(), scrapes["healthy"][-1]
    history.scrape(exposition.replace(b",namespace=", b',namespace="gpuledger",exported_namespace='), time.time() - 5)
    with history.served(tmp_path) as url:
        done = run("gpuledger", "doctor", "--prometheus", url, KUBECONFIG="/dev/null")
    assert done.returncode == 1 and "honor_labels" in done.stdout
