"""Reads after a cache miss: many at once, of kinds that are not cached, and given up."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import jsonpatch
import pytest

from gpuledger.cluster.cache import State
from gpuledger.cluster.client import Client
from gpuledger.cluster.config import connect
from gpuledger.workloads.conventions import BUILT_IN
from gpuledger.workloads.kinds import JOB_KINDS
from tests.testbed.api import api_of, kubeconfig
from tests.testbed.objects import obj, ours, owner, owner_of, pod, review, stored
from tests.testbed.webhook import patch_of
from webhook import direct_reads
from webhook.app import DEADLINE_KEY, create_app
from webhook.lookups import Caches, View
from webhook.metrics import Metrics
from webhook.mutation import Settings

MODEL = owner("acme.example/v1", "Model", "top")


def new_job(name="j", **options):
    labels, annotations = {"kueue.x-k8s.io/queue-name": "q"}, {"gpuledger.io/user": "ana"}
    return stored(obj("batch/v1", "Job", name, labels=labels, annotations=annotations, **options))


class Missing:
    """The webhook with caches that were never started, so that every look-up misses."""

    def __init__(self, config):
        self.metrics = Metrics()
        self.caches = Caches(Client(connect(config)), BUILT_IN, self.metrics, for_sidecar=False)
        self.app = create_app(lambda deadline: View(self.caches, deadline), Settings(), self.metrics)

    def admit(self, made, seconds=60):
        environ = {DEADLINE_KEY: time.monotonic() + seconds}
        response = self.app.test_client().post("/mutate", json=review(made), environ_base=environ).json["response"]
        return ours(jsonpatch.apply_patch(made, patch_of(response))), response.get("warnings", [])

    def given_up(self):
        (family,) = self.metrics.lookups_given_up.collect()
        return {each.labels["reason"]: each.value for each in family.samples if each.value}


@pytest.fixture
def before(serve, tmp_path, monkeypatch):
    monkeypatch.setattr(direct_reads, "READ_BUDGET", 60)
    monkeypatch.setattr(direct_reads, "READ_TIMEOUT", 60)
    return lambda answer: Missing(kubeconfig(tmp_path / "config", serve(answer)))


def test_the_reads_of_many_new_jobs_are_under_way_together(before):
    jobs = [new_job(f"j{number}") for number in range(34)]  # a hundred then take three turns
    together, api = threading.Barrier(len(jobs), timeout=20), api_of(jobs)
    webhook = before(lambda request: (together.wait(), api(request))[1])
    with ThreadPoolExecutor(len(jobs)) as pool:
        admitted = list(pool.map(webhook.admit, [pod(owned_by=owner_of(each)) for each in jobs]))
    assert {(written["queue"], written["user"], *warnings) for written, warnings in admitted} == {("q", "ana")}
    assert webhook.given_up() == {}


@pytest.mark.parametrize(("status", "reason"), [(200, "slow"), (429, "failed"), (500, "failed"), (403, "forbidden")])
def test_a_look_up_that_is_given_up_is_counted_for_each_pod_and_told(before, caplog, status, reason):
    answering, job = threading.Event(), new_job()
    webhook = before(lambda request: (status != 200 or answering.wait(20), (status, job))[1])
    for _ in range(2):
        written, (warning,) = webhook.admit(pod(owned_by=owner_of(job)), 0 if reason == "slow" else 60)
        assert (written["job"], "user" in written) == ("j", False)
        assert warning.startswith("gpuledger: the look-up of Job j was given up")
    answering.set()
    assert webhook.given_up() == {reason: 2}
    assert [each.levelname for each in caplog.records if "given up" in each.message] == ["WARNING"]


def test_a_cache_that_is_forbidden_is_told_too_and_a_tenants_name_stays_text(before):
    webhook = before(api_of([]))
    webhook.caches.objects[JOB_KINDS["Job"]].state = State.FORBIDDEN
    _, (warning,) = webhook.admit(pod(owned_by=owner("batch/v1", "Job", "a\x1b[2J\nb" + "c" * 300)))
    assert "may not read" in warning and warning.isprintable() and len(warning) < 256
    assert webhook.given_up() == {"forbidden": 1}


def test_an_object_that_is_not_there_is_an_answer(before):
    webhook = before(api_of([]))
    assert webhook.admit(pod(owned_by=owner_of(new_job())))[1] == [] and webhook.given_up() == {}


def test_after_one_failure_a_review_waits_for_no_other_read(before):
    answering = threading.Event()
    webhook = before(lambda request: (500, {}) if "/jobs/" in request.path else (answering.wait(20), (404, {}))[1])
    grouped = {"annotations": {"scheduling.k8s.io/group-name": "g"}, "schedulerName": "volcano"}
    assert len(webhook.admit(pod(owned_by=owner_of(new_job()), **grouped))[1]) == 2
    answering.set()
    assert webhook.given_up() == {"failed": 1, "slow": 1}


def test_an_object_that_the_watch_brings_while_its_read_fails_is_used(before):
    job, brought = new_job(), {}
    webhook = before(lambda request: (brought.update(j=job), (500, {}))[1])
    webhook.caches.objects[JOB_KINDS["Job"]].get = lambda namespace, name: brought.get(name)
    written, warnings = webhook.admit(pod(owned_by=owner_of(job)))
    assert (written["user"], warnings) == ("ana", [])


def with_models(job, asked, model_answer):
    api = api_of([job])
    resources = [{"name": name, "kind": "Model", "namespaced": True} for name in ("models/status", "models")]
    answers = {
        "/apis/acme.example": (200, {"preferredVersion": {"version": "v2"}}),
        "/apis/acme.example/v2": (200, {"resources": resources}),
        "/apis/acme.example/v2/namespaces/team-a/models/top": model_answer,
    }

    def answer(request):
        asked.append(request.path)
        return answers.get(request.path) or api(request)

    return answer


def test_with_the_right_to_an_owners_kind_the_webhook_sees_further(before):
    job = new_job(owned_by=MODEL)
    model = obj("acme.example/v2", "Model", "top", owned_by=owner("acme.example/v2", "Study", "study"))
    model["metadata"]["uid"] = MODEL["uid"]
    written, warnings = before(with_models(job, [], (200, model))).admit(pod(owned_by=owner_of(job)))
    assert (written["job-kind"], written["job"], written["user"], warnings) == ("Study", "study", "ana", [])


def test_without_it_that_owner_is_the_job_and_the_kind_is_not_asked_for_again(before):
    job, asked = new_job(owned_by=MODEL), []
    webhook = before(with_models(job, asked, (403, {})))
    written, warnings = webhook.admit(pod(owned_by=owner_of(job)))
    assert (written["job-kind"], written["job"], warnings, webhook.given_up()) == ("Model", "top", [], {})
    asked.clear()
    assert webhook.admit(pod(owned_by=MODEL | {"name": "other"}))[0]["job"] == "other"
    assert asked == []


def test_an_owners_group_stays_one_segment_of_the_path(before):
    asked = []
    webhook = before(with_models(new_job(), asked, None))
    assert webhook.admit(pod(owned_by=owner("../api/v1/secrets?x=/v1", "Model", "m")))[0]["job"] == "m"
    assert asked == []
