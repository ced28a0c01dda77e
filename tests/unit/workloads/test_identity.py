import json

import pytest

from gpuledger.workloads.annotations import stored_identity
from gpuledger.workloads.conventions import Conventions
from gpuledger.workloads.identity import identify, parent_essentials
from gpuledger.workloads.kinds import KnownObjects
from gpuledger.workloads.objects import Meta, only
from tests.testbed.cases import GENERAL, PARENTS, TRAINING
from tests.testbed.objects import kubeflow_job, kubeflow_pod, obj, owner, owner_of, pod

YK, KUEUE = "yunikorn.apache.org/", "kueue.x-k8s.io/"
CASES = TRAINING | GENERAL


def who(made, *parents, requester="", conventions=None):
    """The parents are cut down as the webhook's caches cut them."""
    conventions = conventions or Conventions()
    cached = [
        each
        | {"metadata": parent_essentials(each, conventions)["metadata"] | only(each["metadata"], "name", "namespace")}
        for each in parents
    ]
    return identify(Meta.of(made), made["spec"], KnownObjects(cached), conventions, requester)


@pytest.mark.parametrize(("made", "expected"), CASES.values(), ids=CASES)
def test_each_framework_gives_its_top_level_job(made, expected):
    found = who(made, *PARENTS)
    assert (found.kind, found.job, found.role, found.index) == expected


def test_a_parent_that_is_only_a_namesake_is_not_used():
    earlier = obj("batch/v1", "Job", "j", owned_by=owner("batch/v1", "CronJob", "gone"))
    earlier["metadata"]["uid"] = "earlier"
    assert who(pod(owned_by=owner("batch/v1", "Job", "j", "later")), earlier).kind == "Job"


GROUP = {YK + "task-group-name": "workers"}
PLACEMENTS = {
    "YuniKorn: canonical label first": (
        "yunikorn",
        {YK + "queue": "root.a", "queue": "root.c"},
        {YK + "queue": "root.b"},
        ("root.a", "", ""),
    ),
    "YuniKorn: annotation before legacy label": (
        "yunikorn",
        {"queue": "root.c", "applicationId": "old"},
        {YK + "queue": "root.b", YK + "app-id": "new"},
        ("root.b", "new", ""),
    ),
    "YuniKorn: Spark's id": ("yunikorn", {"spark-app-selector": "spark-1"}, {}, ("", "spark-1", "")),
    "YuniKorn: gang": ("yunikorn", {"applicationId": "app"}, GROUP, ("", "app", "app")),
    "YuniKorn: the namespace's id is no gang": (
        "yunikorn",
        {"applicationId": "yunikorn-team-a-autogen"},
        GROUP,
        ("", "yunikorn-team-a-autogen", ""),
    ),
    "YuniKorn: a unique id needs the pod's UID": (
        "yunikorn",
        {"applicationId": "team-a-uniqueautogen"},
        {},
        ("", "", ""),
    ),
    "YuniKorn's labels under another scheduler": (
        "default-scheduler",
        {"queue": "root.a", "applicationId": "x"},
        {},
        ("", "", ""),
    ),
    "Kueue: admitted queue": (
        "default-scheduler",
        {KUEUE + "local-queue-name": "l", KUEUE + "queue-name": "q"},
        {KUEUE + "workload": "w"},
        ("l", "", "w"),
    ),
    "Kueue: plain pods": (
        "default-scheduler",
        {KUEUE + "queue-name": "q", KUEUE + "pod-group-name": "g"},
        {},
        ("q", "", "g"),
    ),
    "Volcano: label": (
        "volcano",
        {"volcano.sh/queue-name": "q"},
        {"scheduling.k8s.io/group-name": "g"},
        ("q", "", "g"),
    ),
    "Volcano: automatic group": ("volcano", {}, {"scheduling.volcano.sh/queue-name": "q"}, ("q", "", "")),
    "KAI: project": ("kai-scheduler", {"project": "p"}, {"pod-group-name": "pg"}, ("p", "", "pg")),
    "KAI: default": ("kai-scheduler", {}, {}, ("default-queue", "", "")),
    "coscheduling": ("scheduler-plugins-scheduler", {"scheduling.x-k8s.io/pod-group": "g"}, {}, ("", "", "g")),
    "Arena's --gang": (
        "default-scheduler",
        {"pod-group.scheduling.sigs.k8s.io/name": "tfjob-x"},
        {},
        ("", "", "tfjob-x"),
    ),
}


@pytest.mark.parametrize(("scheduler", "labels", "annotations", "expected"), PLACEMENTS.values(), ids=PLACEMENTS)
def test_each_scheduler_has_its_own_precedence(scheduler, labels, annotations, expected):
    found = who(pod(labels=labels, annotations=annotations, schedulerName=scheduler))
    assert (found.queue, found.app_id, found.gang) == expected


def test_a_queue_on_the_job_object_reaches_its_pods():
    parent = kubeflow_job("TFJob", "t", Worker=(1, 1))
    parent["metadata"]["labels"] = {KUEUE + "queue-name": "kueue", "kai.scheduler/queue": "top"}
    assert who(kubeflow_pod(parent, "worker", 0), parent).queue == "kueue"
    under_kai = kubeflow_pod(parent, "worker", 0, labels={"kai.scheduler/queue": "own"}, schedulerName="kai-scheduler")
    assert who(under_kai, parent).queue == "top"


def test_volcanos_pod_group_decides_the_queue():
    made = pod(
        labels={"volcano.sh/queue-name": "label"},
        annotations={"scheduling.k8s.io/group-name": "g"},
        schedulerName="volcano",
    )
    assert who(made, obj("scheduling.volcano.sh/v1beta1", "PodGroup", "g", spec={"queue": "group"})).queue == "group"


CONTROLLED = {"owned_by": owner("batch/v1", "Job", "j")}
USERS = {
    "a person": ({}, "ana", "ana"),
    "the tenant's own account": ({}, "system:serviceaccount:team-a:ci", "system:serviceaccount:team-a:ci"),
    "another namespace's account": ({}, "system:serviceaccount:argocd:controller", ""),
    "an operator in the tenant's namespace": (CONTROLLED, "system:serviceaccount:team-a:operator", ""),
    "Arena": ({"annotations": {"arena.kubeflow.org/username": "bo"}}, "shared-account", "bo"),
    "YuniKorn": ({"annotations": {YK + "user.info": json.dumps({"user": "cy"})}}, "", "cy"),
    "YuniKorn's record of an operator": (
        {"annotations": {YK + "user.info": '{"user": "system:serviceaccount:kubeflow:op"}'}},
        "",
        "",
    ),
    "YuniKorn's record, unparsable": ({"annotations": {YK + "user.info": "[" * 5000}}, "ana", "ana"),
}


@pytest.mark.parametrize(("options", "requester", "expected"), USERS.values(), ids=USERS)
def test_the_user_is_never_a_controller(options, requester, expected):
    assert who(pod(**options), requester=requester).user == expected


def test_the_submitter_of_a_cronjob_is_carried_through_its_job():
    cron = obj("batch/v1", "CronJob", "nightly", annotations={"gpuledger.io/user": "ana"})
    run = obj("batch/v1", "Job", "nightly-1", owned_by=owner_of(cron), labels={KUEUE + "queue-name": "q"})
    found = who(
        pod(owned_by=owner("batch/v1", "Job", "nightly-1")), cron, run, requester="system:kube-controller-manager"
    )
    assert (found.job, found.user, found.queue) == ("nightly", "ana", "q")


def test_an_operator_can_name_extra_labels():
    conventions = Conventions(("acme/run",), ("acme/pool",), ("acme/team",))
    found = who(pod(labels={"acme/run": "r1", "acme/pool": "p", "acme/team": "t"}), conventions=conventions)
    assert (found.job, found.queue, found.team) == ("r1", "p", "t")


def test_a_stored_pod_keeps_what_the_webhook_looked_up_but_cannot_pose_as_a_placeholder():
    recorded = {"gpuledger.io/job": "nightly", "gpuledger.io/job-kind": "CronJob", "gpuledger.io/role": "placeholder"}
    made = pod(annotations=recorded, **CONTROLLED)
    found = stored_identity(Meta.of(made), made["spec"], Conventions())
    assert (found.job, found.kind, found.role) == ("nightly", "CronJob", "")
