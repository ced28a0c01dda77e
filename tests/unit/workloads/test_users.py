"""A launcher is not a person."""

import pytest

from gpuledger.workloads.annotations import stored_identity
from gpuledger.workloads.conventions import BUILT_IN, Conventions
from gpuledger.workloads.objects import Meta
from tests.testbed.identity import who
from tests.testbed.objects import job, obj, ours, owner_of, pod
from tests.testbed.simulated import capture
from tests.testbed.webhook import InProcess

ACCOUNT = "system:serviceaccount:team-a:launcher"
HUB, ARENA = "hub.jupyter.org/username", "arena.kubeflow.org/username"
AIRFLOW = {"dag_id": "nightly", "task_id": "fit", "kubernetes_pod_operator": "True"}

OF_PODS = {
    "JupyterHub, whose label is escaped": ({HUB: "a-40x-2ede"}, {HUB: "a@x.de"}, "a@x.de"),
    "JupyterHub's label alone": ({HUB: "ana"}, {}, "ana"),
    "Coder": ({"com.coder.user.username": "ana"}, {}, "ana"),
    "Metaflow": ({}, {"metaflow/user": "ana"}, "ana"),
    "Metaflow on Argo": ({}, {"metaflow/user": "argo-workflows", "metaflow/owner": "ana"}, "ana"),
    "Airflow, which names nobody": (AIRFLOW, {}, ""),
    "Airflow's executor": ({"airflow-worker": "7"}, {}, ""),
    "Airflow with the task's owner": (AIRFLOW | {"owner": "ana"}, {}, "ana"),
    "Airflow's default owner": (AIRFLOW | {"owner": "airflow"}, {}, ""),
    "Airflow under YuniKorn": (AIRFLOW, {"yunikorn.apache.org/user.info": f'{{"user": "{ACCOUNT}"}}'}, ""),
    "an owner with no launcher": ({"owner": "helm"}, {}, ACCOUNT),
    "Arena with a password": ({}, {ARENA: "kubecfg:basicauth:ana"}, "ana"),
    "Arena with a certificate": ({}, {ARENA: "kubecfg:certauth:admin"}, ACCOUNT),
}


@pytest.mark.parametrize(("labels", "annotations", "expected"), OF_PODS.values(), ids=OF_PODS)
def test_a_launchers_pod_is_of_the_person_that_it_names_or_of_nobody(labels, annotations, expected):
    assert who(pod(labels=labels, annotations=annotations), requester=ACCOUNT).user == expected


def test_a_person_who_runs_a_launcher_with_their_own_credentials_is_the_user():
    assert who(pod(labels=AIRFLOW), requester="ana").user == "ana"


ARGO = "workflows.argoproj.io/creator"
NOTEBOOK = ("kubeflow.org/v1", "Notebook", {"notebook-name": "j"})
WORKFLOW = ("argoproj.io/v1alpha1", "Workflow", {"workflows.argoproj.io/workflow": "j"})
OF_JOBS = {
    "Kubeflow's web app": (NOTEBOOK, {"notebooks.kubeflow.org/creator": "a@x.de"}, "a@x.de"),
    "the same with no login": (NOTEBOOK, {"notebooks.kubeflow.org/creator": "anonymous@kubeflow.org"}, ""),
    "Argo Server": (WORKFLOW, {f"{ARGO}-email": "a.at.x.de"}, "a@x.de"),
    "Argo Server for an account": (WORKFLOW, {f"{ARGO}-preferred-username": "system-serviceaccount-argo-ci"}, ""),
    "Prefect's worker": (WORKFLOW, {"prefect.io/flow-run-id": "1"}, ""),
    "no launcher": (WORKFLOW, {}, ACCOUNT),
}


@pytest.mark.parametrize(("kind", "written", "expected"), OF_JOBS.values(), ids=OF_JOBS)
def test_a_launchers_word_on_the_job_object_comes_before_its_account(kind, written, expected):
    parent = obj(*kind[:2], "j", annotations=written | {"gpuledger.io/user": ACCOUNT})
    assert who(pod(labels=kind[2]), parent).user == expected


def test_a_launchers_account_is_not_noted_on_its_job():
    made = job("j")
    assert ours(InProcess().admit(made, username=ACCOUNT)) == {"user": ACCOUNT}
    made["metadata"]["labels"] = {"dagster/run-id": "1"}
    assert ours(InProcess().admit(made, username=ACCOUNT)) == {}


def test_the_operators_labels_come_first_on_the_pod_or_its_job():
    conventions = Conventions(user_labels=("acme/who",))
    assert who(pod(labels={"acme/who": "bo", HUB: "ana"}), requester="cy", conventions=conventions).user == "bo"
    for place in ("labels", "annotations"):
        parent = obj("batch/v1", "Job", "j", **{place: {"acme/who": "bo"}})
        assert who(pod(owned_by=owner_of(parent)), parent, conventions=conventions).user == "bo"


RUNAI = {
    "the queue's label": ({"labels": {"runai/queue": "q", "project": "p"}}, ("q", "")),
    "the project's": ({"labels": {"project": "p"}, "annotations": {"user": "ana"}}, ("p", "ana")),
    "the project's namespace": ({"namespace": "runai-vision", "labels": {"user": "ana"}}, ("vision", "ana")),
    "nothing": ({}, ("", "")),
}


@pytest.mark.parametrize(("options", "expected"), RUNAI.values(), ids=RUNAI)
def test_runais_queue_and_user(options, expected):
    found = who(pod(schedulerName="runai-scheduler", **options))
    assert (found.queue, found.user) == expected


def test_a_pod_group_of_the_users_own_decides_kais_queue_and_leaves_it_unknown_unseen():
    made = pod(schedulerName="kai-scheduler", annotations={"pod-group-name": "g"})
    group = obj("scheduling.run.ai/v2alpha2", "PodGroup", "g", spec={"queue": "vision"})
    assert (who(made, group).queue, who(made).queue) == ("vision", "")
    made["metadata"]["annotations"]["pod-group-name"] = "pg-train-1234"
    assert who(made).queue == "default-queue"


def test_the_real_arenas_job_is_of_the_person_who_submitted_it(cli, connect):
    parent, made = objects = capture("arena/cert-user.objects.json")["items"]
    assert ours(made)["user"] == "kubecfg:certauth:admin"
    connect(objects)
    assert [each["user"] for each in cli("top", "job", "-A", "-o", "json").json()] == ["alice"]
    assert who(made, parent, requester="system:serviceaccount:kubeflow:training-operator").user == "alice"


def test_a_running_pod_that_was_given_to_the_hubs_account_gets_its_person():
    made = pod(annotations={HUB: "ana", "gpuledger.io/user": ACCOUNT})
    assert stored_identity(Meta.of(made), made["spec"], BUILT_IN).user == "ana"
    del made["metadata"]["annotations"][HUB]
    assert stored_identity(Meta.of(made), made["spec"], BUILT_IN).user == ACCOUNT
