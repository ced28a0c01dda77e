"""No node reader: one job has no sidecar, and the others have one. The CLI has only an operator's rights."""

import json
import re
import time
from collections import Counter

import pytest

from gpuledger.metrics import Metric
from gpuledger.schema import SIDECAR_PREFIX
from tests.testbed.kube import get, kubeconfig_for, kubectl, namespace
from tests.testbed.objects import container, job
from tests.testbed.processes import eventually
from tests.testbed.prometheus import History, ask

GIB = 1024**3
HERE = "sidecars-only"
QUEUE = {"kueue.x-k8s.io/queue-name": "research"}
SIDECAR = {"gpuledger.io/sidecar": "true"}


@pytest.fixture(scope="module")
def began(bed, prometheus):
    """When the reader had gone. A replica is a quarter of a card."""
    bed.install("reader.enabled=false")
    try:
        eventually(lambda: not ask(prometheus, "query", query="gpuledger_reader_info")["result"], 60, 0.5)
        moment = int(time.time())
        namespace(HERE)
        bed.start(job("seen", container(gpus=1, load="0.2,3"), namespace=HERE, labels=QUEUE | SIDECAR), on=[bed.a])
        bed.start(job("unseen", container(gpus=2, load="0.5,1"), namespace=HERE, labels=QUEUE), on=[bed.b])
        bed.start(job("idle", container(gpus=1, load="0,1"), namespace=HERE, labels=SIDECAR), on=[bed.a])
        short = container(gpus=1, load="0.2,2", seconds=8)
        bed.start(job("short", short, namespace=HERE, labels=SIDECAR), on=[bed.a])
        held = f'{SIDECAR_PREFIX}{Metric.HELD_SECONDS}{{namespace="{HERE}",job_name!="short"}} > 3'
        eventually(lambda: len(ask(prometheus, "query", query=held)["result"]) == 2, 60, 0.5)
        yield moment
    finally:
        bed.install()
        bed.wait_for_reader()
        bed.clear(HERE)


@pytest.fixture(scope="module")
def operator(began, tmp_path_factory):
    account = f"--serviceaccount={HERE}:default"
    kubectl("create", "clusterrolebinding", HERE, "--clusterrole=gpuledger-operator", account)
    for place in ("gpuledger", "monitoring"):
        kubectl("create", "rolebinding", HERE, "-n", place, "--clusterrole=gpuledger-sources", account)
    return "--kubeconfig", kubeconfig_for("default", HERE, tmp_path_factory.mktemp("operator"))


def by(key, rows):
    return {row[key]: row for row in rows}


def test_what_is_installed_passes_pod_security_restricted(began):
    label = "pod-security.kubernetes.io/enforce=restricted"
    assert kubectl("label", "namespace", "gpuledger", label, "--dry-run=server").stderr == ""


def test_top_has_the_pods_with_a_sidecar_and_each_sum_with_another_says_so(bed, operator):
    for access in (operator, ("-n", HERE)):  # from Prometheus, and from the sidecars themselves
        jobs = by("name", bed.json("top", "job", *access))
        seen, unseen = jobs["seen"], jobs["unseen"]
        assert (seen["heldGPUs"], seen["usedGPUMemory"], seen["partial"]) == (0.25, 3 * GIB, False)
        assert seen["busyGPUs"] == pytest.approx(0.2, abs=0.05)
        assert (unseen["heldGPUs"], unseen["busyGPUs"], unseen["partial"]) == (None, None, True)
    queue = by("queue", bed.json("top", "queue", *operator))["research"]
    assert (queue["heldGPUs"], queue["partial"]) == (0.25, True)
    assert "sidecar" in bed.cli("top", "node", *operator).stdout


def test_the_audit_finds_the_idle_pod_and_does_not_call_the_rest_clean(bed, began, operator):
    def finds_it(*period):
        result = bed.json("audit", "-A", "--idle-for=5s", *period, *operator, status=1)
        assert [(each["rule"], each["pod"][:5]) for each in result["findings"]] == [("idle-holder", "idle-")]
        assert "unallocated-use" in by("rule", result["unchecked"])

    finds_it()
    eventually(lambda: finds_it(f"--since={began}"), 40, 2)  # the past is searched at steps of 15 s


def test_doctor_passes(bed, operator):
    checks = bed.json("doctor", *operator)["checks"]
    assert by("name", checks)["prometheus"]["outcome"] == "ok"
    assert "DaemonSet" not in json.dumps(checks)


def test_the_report_has_the_hours_that_the_sidecar_counted(bed, began, operator):
    (pod,) = get("pods", "-n", HERE, "-l", "job-name=seen")["items"]
    result = bed.json("report", "-A", "--by=job", f"--since={began}", *operator)
    counted = bed.scrape(pod).total(f"sidecar_{Metric.HELD_SECONDS}")
    row = by("job_name", result["rows"])["seen"]
    assert counted / 2 < row["held_hours"] * 3600 <= counted
    assert row["busy_hours"] / row["held_hours"] == pytest.approx(0.8, abs=0.2)
    assert row["sources"] == ["sidecar"] and "held_hours" in result["total"]["partial"]


def test_the_archive_keeps_the_same_hours(bed, began, prometheus, tmp_path):
    """No hour of the lab's is over, so its scrapes are stored again in one that is."""
    history, held = History(), Counter()
    hour = (began // 3600 - 2) * 3600
    earlier = began - hour - 600
    for each in ask(prometheus, "query", query=f'{{__name__=~"{SIDECAR_PREFIX}.+",namespace="{HERE}"}}[20m]')["result"]:
        name, points = each["metric"].pop("__name__"), [(at - earlier, float(value)) for at, value in each["values"]]
        shift = earlier * name.endswith((Metric.READER_START_TIME, Metric.READER_LAST_ROUND))
        history.add(name, each["metric"], [at for at, _ in points], [value - shift for _, value in points])
        if name.endswith(Metric.HELD_SECONDS):
            held[each["metric"]["job_name"]] += points[-1][1] / 3600
    archive, period = f"--archive={tmp_path}/archive", (f"--since={hour}", f"--until={hour + 3600}")
    with history.served(tmp_path) as past:
        bed.cli("archive", archive, f"--prometheus={past}", period[0])
    rows = bed.json("report", "-A", "--by=job", archive, *period)["rows"]
    assert {row["job_name"]: row["held_hours"] for row in rows if row["job_name"]} == pytest.approx(held, rel=0.001)


def test_a_job_that_completes_has_its_totals_in_the_sidecars_log(bed, began):
    kubectl("wait", "--for=condition=Complete", "job/short", "-n", HERE, "--timeout=60s")
    line = kubectl("logs", "job/short", "-n", HERE, "-c", "gpuledger-reader", "--tail=1").stdout
    pattern = rf"totals of {HERE}/short-\S+, in the (\d+)s .* held ([\d.]+), busy ([\d.]+), .* peak memory 2.0 GiB"
    seconds, held, busy = map(float, re.fullmatch(pattern, json.loads(line)["message"]).groups())
    assert held * 3600 == pytest.approx(0.25 * seconds, abs=0.6)
    assert 0 < busy < held
