"""`top job` for a caller with no metrics, on the GPUUsages that the controller wrote of a simulated node."""

import csv
import io
import sys
from types import SimpleNamespace

import pytest

from gpuledger.audit.findings import Thresholds
from gpuledger.cli import showing
from gpuledger.cluster.receipts import receipt_of
from gpuledger.controller.model import rfc3339
from gpuledger.controller.rounds import RoundPolicy
from tests.testbed import objects
from tests.testbed.api import kubeconfig
from tests.testbed.controller import Rig
from tests.testbed.proxying import ProxyingApi, reader_pod
from tests.testbed.telling import Telling
from tests.testbed.webhook import InProcess

RECEIPT = "7m, 0.12 GPU-hours, 12% busy, peak 4 of 48 GiB"
UNKNOWN = ["N/A"] * 3


class Tenant:
    """`changes` are laid over the status of each GPUUsage, and `answer` takes the place of their list."""

    def __init__(self, rig, cli):
        self.rig, self._cli = rig, cli
        self.exporters, self.changes, self.more, self.answer, self.only = {}, {}, [], None, "team-a"

    def __call__(self, request):
        return self.answer if self.answer and "gpuusages" in request.path else self.api(request)

    def top(self, *arguments):
        usages = [each | {"status": each["status"] | self.changes} for each in self.rig.stored_usages()]
        self.api = ProxyingApi([*self.rig.objects, *usages, *self.more], self.exporters, only_namespace=self.only)
        return self._cli("top", "job", *arguments)

    def figures(self, name, *arguments):
        return next(row[-5:-2] for row in self.top(*arguments).rows if row[:1] == [name])

    def listings(self):
        return [path.partition("?")[0] for path in self.api.asked if "gpuusages" in path]


@pytest.fixture
def rig(tmp_path):
    return Rig(tmp_path, gpus=objects.cards(4), replicas=1)


@pytest.fixture
def tenant(rig, cli, serve, tmp_path, monkeypatch):
    monkeypatch.setattr(showing, "time", SimpleNamespace(time=lambda: rig.now))
    monkeypatch.setenv("KUBECONFIG", kubeconfig(tmp_path / "k", serve(made := Tenant(rig, cli))))
    return made


def start(rig, name, duty, gib=4, card=0, **options):
    return rig.start_job(name, duty, gib, gpu=rig.node.gpus[card], nodeName="gpu-node", **options)


def run_to_its_end(rig, name="lm", duty=0.12, seconds=420, **options):
    job, pod = start(rig, name, duty, **options)
    rig.run(seconds)
    rig.finish(pod, job)
    rig.run(60)
    return job, pod


def test_a_running_job_has_the_figures_of_its_gpuusage_and_their_age(rig, tenant):
    start(rig, "lm", 0.6, gib=9)
    rig.add(objects.job("waits"))
    rig.run(120)
    rig.wait(40)
    shown = tenant.top()
    assert [row[-5:-2] for row in shown.rows[1:3]] == [["1.00", "0.60", "9.0GiB"], ["0.00", "0.00", "0.0GiB"]]
    assert "held: 1.00, busy: 0.60\n" in shown.out and "from the controller's GPUUsages, 40s old" in shown.out
    assert "N/A" not in shown.err and "No live metrics" in shown.err
    assert "held: 1.00, busy: 0.60, memory: 9.0GiB" in tenant.top("lm").out
    as_json = tenant.top("-o", "json")
    assert [as_json.json()[0][key] for key in ("heldGPUs", "source", "partial")] == [1, "gpuusage", False]
    assert "40s old" in as_json.err
    assert tenant.figures("lm", "--source=gpuledger") == UNKNOWN
    assert "worth held" not in tenant.top("lm", "--source=gpuledger").out


def test_figures_that_are_too_old_are_not_the_present(rig, tenant):
    job, pod = start(rig, "lm", 0.6)
    rig.run(120)
    rig.stop_reader()
    rig.wait(660)
    assert tenant.figures("lm")[0] == "1.00"
    rig.wait(300)
    assert tenant.figures("lm") == UNKNOWN and "last wrote of lm 16m ago" in tenant.top().out
    assert "2m, 0.03+ GPU-hours, 60% busy, peak 4 of 48 GiB, as of 16m ago" in tenant.top("lm").out
    rig.finish(pod, job)
    assert "0.03+ GPU-hours" in tenant.top().out
    rig.delete(pod, job)
    assert "0.03+ GPU-hours" in tenant.top("lm").out and "ENDED" in tenant.top("lm").out


def test_pods_that_started_after_the_gpuusage_was_written_are_missing_from_it(rig, tenant):
    job = rig.add(objects.job("lm", pods=2))
    rig.run(60)
    rig.start_pod("lm-0", 0.5, of=job, nodeName="gpu-node")
    assert tenant.figures("lm") == UNKNOWN
    rig.run(120)
    rig.wait(5)
    rig.start_pod("lm-1", 0.5, of=job, gpu=rig.node.b, nodeName="gpu-node")
    assert tenant.figures("lm") == ["1.00+", "0.50+", "1.0GiB+"]


def test_the_marks_of_the_present_are_kept(rig, tenant):
    start(rig, "lm", 0.6)
    rig.run(120)
    tenant.changes = {"lacksAPart": True, "estimated": True}
    assert tenant.figures("lm") == ["1.00+", "~0.60+", "4.0GiB+"] and "busy: ~0.60+\n" in tenant.top().out


def with_a_sidecar(rig, tenant, name, job, card):
    made = objects.pod(
        name, labels={"gpuledger.io/sidecar": "true"}, owned_by=objects.owner_of(job), nodeName="gpu-node"
    )
    webhook = InProcess(objects.node("gpu-node", {objects.GPU: "4"}, **objects.sharing_labels(1)))
    made, gpu = rig.node.put(rig.add(webhook.admit(made), startTime=rfc3339(rig.now))), rig.node.gpus[card]
    rig.node.give(made, "main", gpu.uuid)
    tenant.exporters[name] = rig.node.start_sidecar(made, [gpu.uuid])
    rig.node.run(gpu, made, "main", 0.5)


def test_a_job_has_live_figures_or_those_of_its_gpuusage_and_never_both(rig, tenant):
    half, _ = start(rig, "half", 0.2)
    with_a_sidecar(rig, tenant, "half-1", half, 1)
    with_a_sidecar(rig, tenant, "seen-0", rig.add(objects.job("seen")), 2)
    rig.run(120)
    jobs = {job["name"]: job for job in tenant.top("-o", "json").json()}
    figures = {name: (job["heldGPUs"], round(job["busyGPUs"], 1), job["source"]) for name, job in jobs.items()}
    assert figures == {"half": (2, 0.7, "gpuusage"), "seen": (1, 0.5, "sidecar")}
    shown = tenant.top().out
    assert "held: 1.00+, busy: 0.50+\nBesides, by GPUUsages, held: 2.00, busy: 0.70\n" in shown
    assert "The figures of half are from" in shown
    tenant.changes = {"lacksAPart": True}
    assert tenant.figures("half")[0] == "1.00+"


def test_a_finished_job_has_its_receipt_in_every_form_also_after_it_is_deleted(rig, tenant):
    job, pod = run_to_its_end(rig)
    assert f"\nReceipts:\n  lm: {RECEIPT}\n" in tenant.top().out and RECEIPT in tenant.top("--source=dcgm").out
    (row,) = csv.DictReader(io.StringIO(tenant.top("-o", "csv").out))
    assert float(row["heldHours"]) == pytest.approx(7 / 60, abs=0.002) and row["peakMemoryBytes"] == str(4 << 30)
    rig.delete(pod, job)
    rig.run(60)
    shown = tenant.top("lm")
    assert f"\nReceipt:\n  {RECEIPT}\n" in shown.out and ["Status:", "SUCCEEDED"] in shown.rows
    (gone,) = tenant.top("lm", "-o", "json").json()
    assert (gone["uuid"], gone["duration"]) == (job["metadata"]["uid"], "420s")
    assert gone["receipt"]["busyRatio"] == pytest.approx(0.12, abs=0.005)
    assert tenant.top("-o", "json").json() == [] and "--receipts lists them" in tenant.top().err
    assert [each["name"] for each in tenant.top("--receipts", "-o", "json").json()] == ["lm"]
    assert "did you mean lm?" in tenant.top("lm2").err


@pytest.mark.parametrize("named_by", ["its object", "an annotation"])
def test_a_name_that_is_used_again_does_not_get_the_earlier_runs_figures(rig, tenant, named_by):
    def submit(duty):
        if named_by == "its object":
            return start(rig, "lm", duty)[::-1]
        annotations = {"gpuledger.io/job": "lm", "gpuledger.io/job-kind": "Pod"}
        return (rig.start_pod(f"p-{duty}", duty, 4, annotations=annotations, nodeName="gpu-node"),)

    first = submit(0.12)
    rig.run(420)
    rig.delete(*first)
    rig.wait(5)
    if named_by == "an annotation":
        rig.run(60)  # with no UID, only a round between them parts two runs
    second = submit(0.9)
    assert tenant.figures("lm") == UNKNOWN
    rig.wait(5)
    rig.finish(*second)
    (job,) = tenant.top("lm", "-o", "json").json()
    assert "receipt" not in job and len(job["earlierRuns"]) == 1
    rig.run(60)
    own, earlier = tenant.top("lm").out.partition("Earlier runs")[::2]
    assert "Receipt:\n  5s, <0.01 GPU-hours" in own and "Ended, 7m, 0.12 GPU-hours, 12% busy" in earlier
    assert [each["status"] for each in tenant.top("--receipts", "-o", "json").json()] == ["SUCCEEDED", "ENDED"]
    rig.delete(*second)
    assert len(tenant.top("--receipts", "-o", "json").json()) == 2
    assert len(tenant.top("lm", "-o", "json").json()[0]["earlierRuns"]) == 1


def test_a_deleted_namesake_of_another_kind_does_not_hide_the_job(rig, tenant):
    pod = rig.start_pod("lm", 0.12, 4, nodeName="gpu-node")
    rig.run(60)
    rig.delete(pod)
    start(rig, "lm", 0.6)
    rig.run(60)
    kinds = [tenant.top("lm", "-o", "json", *flags).json()[0]["kind"] for flags in ([], ["-T", "all"], ["-T", "pod"])]
    assert kinds == ["Job", "Job", "Pod"]


def test_hours_that_no_reader_saw_are_not_idle(rig, tenant):
    job, pod = start(rig, "lm", 0.5)
    rig.run(180)
    rig.stop_reader()
    rig.run(180)
    rig.finish(pod, job)
    rig.run(60)
    assert "0.10 GPU-hours, 50% busy (use unknown for 50% of the hours)" in tenant.top().out


SENTENCES = [
    ({"estimated": True, "lacksHours": True}, "~0.02+ GPU-hours, ~12% busy, peak 4 of 48 GiB\n\n~ estimated   + at"),
    ({"heldHours": 3, "reservedHours": 1, "busyHours": 1}, "3.00 GPU-hours (1.00 reserved), 50% busy, peak"),
    ({"heldHours": 1, "unknownHours": 1, "busyHours": None}, "busy N/A (use unknown for 100% of the hours)"),
    ({"heldHours": 1.0001, "reservedHours": 0.5, "unknownHours": 0.5, "busyHours": 0}, "busy N/A"),
    ({"heldHours": "many", "peakMemoryBytes": -1}, "1m, GPU-hours N/A, busy N/A, peak N/A\n"),
    ({"heldHours": 1, "busyHours": 0.001, "cardMemoryBytes": True}, "<1% busy, peak 4 GiB\n"),
    ({"heldHours": 0, "startedAt": None}, "lm: 0.00 GPU-hours\n"),
]


def test_a_receipt_says_what_it_does_not_know(rig, tenant):
    run_to_its_end(rig, seconds=60)
    for tenant.changes, sentence in SENTENCES:
        assert sentence in tenant.top().out


def test_one_job_shows_its_idle_time_and_open_findings_within_the_terminal(rig, tenant, monkeypatch):
    rig.policy = RoundPolicy(Thresholds(idle_for=60), ["idle-holder"])
    Telling(rig)
    _, pod = start(rig, "lm", None)
    rig.run(180)
    (stored,) = rig.stored_usages()[0]["status"]["findings"]
    (finding,) = tenant.top("lm", "-o", "json").json()[0]["receipt"]["findings"]
    assert finding == {key: stored.get(key) for key in finding} | {"count": 1}
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setenv("NO_COLOR", "1")
    shown = tenant.top("lm").out.partition("GPUs:")[2]
    assert all(each in shown for each in ("Idle for ", "idle-holder (", f"{pod['metadata']['name']}/main: ", "Fix: "))
    tenant.changes = {"findings": [stored | {"evidence": "\x1b[2J" * 30, "count": 7, "absentSince": stored["since"]}]}
    shown = tenant.top("lm").out.partition("GPUs:")[2]
    assert "one of 7, no longer seen" in " ".join(shown.split())
    assert "\x1b" not in shown and max(map(len, shown.splitlines())) <= 80


@pytest.mark.parametrize("arguments", [(), ("lm", "-o", "json"), ("-o", "csv")])
def test_with_no_crd_or_no_right_nothing_changes(rig, tenant, arguments):
    start(rig, "serving", 0.5, card=1)
    run_to_its_end(rig, seconds=60)
    shown = []
    for tenant.answer in (200, {"items": []}), (403, {"message": "forbidden"}), (404, {}):
        result = tenant.top(*arguments)
        shown.append((result.status, result.out, result.err))
    assert len(set(shown)) == 1 and not any(word in str(shown).lower() for word in ("receipt", "gpuusage", "hours"))


def test_a_failure_is_said_and_so_is_why_receipts_that_were_asked_for_are_missing(rig, tenant):
    run_to_its_end(rig, seconds=60)
    tenant.answer = 500, {"message": "etcd is away"}
    assert "No receipts: etcd is away" in tenant.top().err and tenant.top().status == 0
    tenant.answer = 404, {}
    assert "controller.enabled" in tenant.top("--receipts").err


def test_they_are_listed_only_where_a_job_needs_one(rig, tenant):
    start(rig, "serving", 0.5, card=1)
    rig.run(60)
    tenant.only, tenant.more, tenant.exporters = None, [reader_pod("gpu-node")], {"reader-gpu-node": rig.exporters[0]}
    assert tenant.top("-A").rows[1][-5] == "1.00" and tenant.listings() == []
    run_to_its_end(rig, seconds=60, namespace="team-b")
    assert "team-b/lm: 1m" in tenant.top("-A").out
    assert tenant.listings() == ["/apis/gpuledger.io/v1alpha1/namespaces/team-b/gpuusages"]


@pytest.mark.parametrize("spec", [{"job": {"kind": "Node", "name": "gpu-node"}}, {"job": []}, None])
def test_a_gpuusage_that_names_no_job_is_no_receipt(spec):
    assert receipt_of({"metadata": {"name": "x"}, "spec": spec, "status": {"phase": "Running"}}) is None
