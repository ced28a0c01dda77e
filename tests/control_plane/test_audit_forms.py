"""Each rule's judge, history query and alerts, on the same cases and on the real Prometheus and promtool.

All cases share one store, so the names of a case's nodes, namespaces, pods' UIDs and cards begin with its own.
"""

import re
import subprocess
import time
from collections import defaultdict
from functools import partial

import pytest
import yaml

from gpuledger.audit.findings import Thresholds
from gpuledger.audit.rules import RULES, audit, history_queries
from gpuledger.audit.searches import ending_queries, episode_searches
from gpuledger.audit.waste_rules import stalled
from gpuledger.cluster.http import Endpoint
from gpuledger.schema import CARD_LABELS, SERIES_LABELS
from gpuledger.sources.figures import read_cards, read_uses
from gpuledger.sources.past_reader import PastReader
from gpuledger.sources.past_snapshots import moments_worth_a_look, past_snapshots, stalled_series
from gpuledger.sources.period import Period
from gpuledger.sources.prometheus import Prometheus
from gpuledger.sources.sightings import Sightings
from gpuledger.sources.snapshot import Snapshot
from tests.testbed.audit_cases import CASES, MINUTES
from tests.testbed.kube import CHART
from tests.testbed.prometheus import History
from tests.testbed.snapshots import samples

ALERTS = CHART / "files/alerts.yaml"
EVERY = 2  # minutes between scrapes
END = int(time.time()) // 60 * 60
SCRAPES = {"once": ("one",), "twice": ("one", "two")}
COPIES = {
    f"{re.sub('[^a-z0-9]+', '-', name.lower())}-{times}": (case, jobs)
    for name, case in CASES.items()
    for times, jobs in SCRAPES.items()
}
WITH_HISTORY = list(history_queries(Thresholds()))
# Their queries give a card or a job, and the judge names one of its pods.
WITHOUT_POD = ("double-allocated", "stranded-memory", "possibly-stalled")


def scraped(copy, case, minute, moment):
    """Each series' name, its labels as text, and its value."""
    for metric, labels, value in samples(case.things if minute >= MINUTES - case.minutes else case.before, moment):
        own = {
            name: f"{copy}.{labels[name]}" for name in ("node", "namespace", "pod_uid", "gpu_uuid") if labels.get(name)
        }
        yield metric.series, ",".join(f'{name}="{text}"' for name, text in (labels | own).items() if text), value


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory):
    history = History()
    for minute in range(0, MINUTES + 1, EVERY):
        moment = END - (MINUTES - minute) * 60
        for copy, (case, jobs) in COPIES.items():
            text = "".join(f"{name}{{{of}}} {value}\n" for name, of, value in scraped(copy, case, minute, moment))
            for job in jobs:
                history.scrape(text.encode(), moment, job=job)
    with history.served(tmp_path_factory.mktemp("prometheus")) as url:
        yield Prometheus(Endpoint(url), END)


def snapshot_of(prometheus, limits, *, ended_too=False):
    uses, cards = read_uses(prometheus, {}, ended_too=ended_too), read_cards(prometheus, {})
    return Snapshot(END, uses, cards, stalled=stalled_series(prometheus, stalled(limits)))


def judged(present, limits, past=()):
    findings = audit(present, WITH_HISTORY, limits, {}, past).findings
    return {(each.subject.node.partition(".")[0], each.rule, each.subject.pod) for each in findings}


def expected(of):
    return {(copy, *each) for copy, (case, _) in COPIES.items() for each in of(case)}


def as_queries_name_it(rule, pod):
    return rule, "" if rule in WITHOUT_POD else pod


def test_the_judges_find_what_each_case_says(prometheus):
    limits = Thresholds()
    assert judged(snapshot_of(prometheus, limits), limits) == expected(lambda case: case.finds)


LIMITS = {
    "the defaults": Thresholds(),
    "lower": Thresholds(1800, 1.05, 1.2, 0.8, 0.01, 600, 0.5, 1.0, 3600, 0.15, 7200),
    "others": Thresholds(3599, 1.15, 2.0, 0.95, 0.1, 1080, 0.2, 2.5, 9000, 0.3, 14000),
}


@pytest.mark.parametrize("limits", LIMITS.values(), ids=LIMITS)
def test_each_history_query_holds_exactly_where_its_judge_finds_something(prometheus, limits):
    held = {
        ((labels.get("node") or labels["namespace"]).partition(".")[0], rule, labels.get("pod", ""))
        for rule, queries in history_queries(limits).items()
        for query in queries
        for labels, _ in prometheus.instant(query)
    }
    found = judged(snapshot_of(prometheus, limits, ended_too=True), limits)
    assert {rule for _, rule, _ in held} == set(WITH_HISTORY)
    assert held == {(copy, *as_queries_name_it(rule, pod)) for copy, rule, pod in found}


def searched(prometheus, limits):
    """Holdings are searched once they are all over, since the present is left out."""
    present = Snapshot(END + 1200, [], stalled=set())
    reader, later = (PastReader(prometheus, Sightings(Period(END - MINUTES * 60, end))) for end in (END, END + 1200))
    past = reader.episodes(episode_searches(RULES, limits))
    past += later.holdings(present, limits.idle_for, partial(ending_queries, RULES, limits))
    return present, sorted(past, key=lambda each: each.moment)


def test_a_search_of_the_past_finds_the_same_and_what_has_ended(prometheus):
    present, past = searched(prometheus, limits := Thresholds())
    assert judged(present, limits, past) == expected(lambda case: case.finds | case.ended)


def test_a_search_with_few_figures_tells_what_a_whole_snapshot_does(prometheus):
    limits = LIMITS["lower"]

    def told(present, past=()):
        return {each._replace(last_seen=0) for each in audit(present, WITH_HISTORY, limits, {}, past).findings}

    assert told(*searched(prometheus, limits)) >= told(snapshot_of(prometheus, limits, ended_too=True))


def test_the_released_search_still_finds_what_has_ended(prometheus):
    limits = Thresholds()
    queries = {
        query: scope
        for rule in ("wrong-device", "possibly-stalled")
        for query, scope in history_queries(limits)[rule].items()
    }
    moments = moments_worth_a_look(prometheus, queries, Period(END - MINUTES * 60, END))
    found = judged(Snapshot(END, [], stalled=set()), limits, past_snapshots(prometheus, moments, stalled(limits)))
    wanted = expected(lambda case: case.finds | case.ended)
    assert wanted >= found >= {each for each in wanted if each[1] in ("wrong-device", "possibly-stalled")}


def test_the_alerts_fire_for_the_same(tmp_path):
    values = defaultdict(lambda: ["_"] * (MINUTES // EVERY + 1))
    checks = []
    for copy, (case, jobs) in COPIES.items():
        for minute in range(0, MINUTES + 1, EVERY):
            for name, labels, value in scraped(copy, case, minute, minute * 60):
                for job in jobs:
                    values[f'{name}{{job="{job}",{labels}}}'][minute // EVERY] = f"{value:f}"
        of_rules = 'alertstate="firing", rule!=""'
        firing = " or ".join(f'ALERTS{{{of_rules}, {each}=~"{copy}[.].*"}}' for each in ("node", "namespace"))
        wanted = {as_queries_name_it(*each) for each in case.finds}
        labels = [f'{{rule="{rule}", pod="{pod}"}}'.replace(', pod=""', "") for rule, pod in wanted]
        checks.append(
            {
                "expr": f"group by (rule, pod) ({firing})",
                "eval_time": f"{MINUTES}m",
                "exp_samples": [{"labels": each, "value": 1} for each in labels],
            }
        )
    inputs = [{"series": name, "values": " ".join(each)} for name, each in values.items()]
    group = {"interval": f"{EVERY}m", "input_series": inputs, "promql_expr_test": checks}
    test = {"rule_files": [str(ALERTS)], "evaluation_interval": f"{EVERY}m", "tests": [group]}
    (tmp_path / "test.yaml").write_text(yaml.safe_dump(test))
    done = subprocess.run(["promtool", "test", "rules", tmp_path / "test.yaml"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


OF_A_SERIES = {*SERIES_LABELS, "job", "instance"} - {"role", "scheduler", "queue", "user", "mig_profile"}
KEPT_LABELS = {
    "GpuReplicasSameCard": OF_A_SERIES,
    "GpuUnallocatedUse": OF_A_SERIES - {"sharing"},
    "GpuHostProcess": {*CARD_LABELS, "job", "instance"},
    "GpuWrongDevice": OF_A_SERIES - {"sharing"},
    "GpuMemoryOverShare": {*CARD_LABELS, "namespace", "pod"},
    "GpuComputeOverShare": OF_A_SERIES,
    "GpuHiddenSharing": OF_A_SERIES,
    "GpuIdleHolder": OF_A_SERIES | {"mig_profile"},
    "GpuLowUse": OF_A_SERIES,
    "GpuPendingHolder": {"node", "namespace", "pod", "pod_uid"},
    "GpuStrandedMemory": {*CARD_LABELS},
    "GpuDoubleAllocated": {*CARD_LABELS},
    "GpuJobPossiblyStalled": {"namespace", "job_kind", "job_name"},
}


def test_each_alert_keeps_the_labels_that_people_route_it_by(prometheus):
    kept = {
        alert.name: {name for labels, _ in prometheus.instant(alert.query(Thresholds())) for name in labels}
        for rule in RULES.values()
        for alert in rule.alerts
    }
    assert {name: labels - {"__name__"} for name, labels in kept.items()} == KEPT_LABELS
