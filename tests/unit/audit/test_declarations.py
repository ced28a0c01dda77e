"""What every rule must declare, and that the PromQL in the checked-in files is the rules' own."""

import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from gpuledger.audit.declaration import NoHistory, Rule
from gpuledger.audit.findings import Thresholds
from gpuledger.audit.rules import RULES
from tests.testbed.audit_cases import CASES
from tests.testbed.kube import CHART
from tools.generate.audit import alerts, history

# Each alert's severity, rule and `for`. People route and silence by these.
PUBLIC_ALERTS = {
    "GpuReplicasSameCard": ("warning", "replicas-same-card", "5m"),
    "GpuUnallocatedUse": ("warning", "unallocated-use", "2m"),
    "GpuHostProcess": ("warning", "unallocated-use", "5m"),
    "GpuWrongDevice": ("warning", "wrong-device", "2m"),
    "GpuMemoryOverShare": ("warning", "memory-over-share", "5m"),
    "GpuComputeOverShare": ("info", "compute-over-share", "15m"),
    "GpuHiddenSharing": ("info", "hidden-sharing", "15m"),
    "GpuIdleHolder": ("info", "idle-holder", None),
    "GpuLowUse": ("info", "low-use", "15m"),
    "GpuPendingHolder": ("info", "pending-holder", None),
    "GpuStrandedMemory": ("warning", "stranded-memory", "5m"),
    "GpuDoubleAllocated": ("critical", "double-allocated", "2m"),
    "GpuJobPossiblyStalled": ("warning", "possibly-stalled", "15m"),
    "GpuUnreadRequest": ("warning", None, "5m"),
    "GpuXidError": ("warning", None, None),
    "GpuledgerReaderDown": ("warning", None, "10m"),
    "GpuledgerNoReaders": ("warning", None, "30m"),
    "GpuledgerReaderProblem": ("warning", None, "15m"),
    "GpuledgerLittleAttributed": ("info", None, "30m"),
    "GpuledgerWebhookDown": ("warning", None, "15m"),
    "GpuledgerWebhookFaults": ("warning", None, None),
    "GpuledgerCertificateExpiring": ("warning", None, "1h"),
}


class Watched:
    """Thresholds that note which of them are read."""

    def __init__(self):
        self.read = set()

    def __getattr__(self, name):
        self.read.add(name)
        return getattr(Thresholds, name)


@pytest.mark.parametrize("rule", RULES.values(), ids=RULES)
def test_a_rule_has_all_three_forms_and_cases_or_says_why_not(rule):
    assert rule.name and rule.severities and rule.finds
    if isinstance(rule.history, NoHistory):
        assert rule.history != Rule(rule.judge).history
        return
    assert rule.history and rule.alerts and bool(rule.sieve) != bool(rule.endings)
    assert any(name == rule.name for case in CASES.values() for name, _ in case.finds)
    limits = Watched()
    for query in rule.history:
        query(limits)
    assert limits.read == set(rule.thresholds)


def test_the_promql_is_what_is_checked_in():
    assert alerts() == (CHART / "files/alerts.yaml").read_text()
    assert history() == Path(__file__).with_name("history-queries.txt").read_text()


def test_released_alerts_keep_their_names_labels_and_waits():
    entries = [each for group in yaml.safe_load(alerts())["groups"] for each in group["rules"]]
    now = {each["alert"]: (each["labels"]["severity"], each["labels"].get("rule"), each.get("for")) for each in entries}
    assert len(now) == len(entries) and now.items() >= PUBLIC_ALERTS.items()


@pytest.mark.slow
def test_the_flags_load_the_defaults_and_no_rule():
    program = "import sys, gpuledger.cli.flags; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert [each for each in sorted(loaded) if each.startswith(("gpuledger.audit.", "gpuledger.sources"))] == [
        "gpuledger.audit.findings",
        "gpuledger.sources",
        "gpuledger.sources.choice",
    ]
