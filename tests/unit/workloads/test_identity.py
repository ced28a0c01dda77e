import json

import pytest

from gpuledger.workloads.annotations import stored_identity
from gpuledger.workloads.conventions import Conventions
from gpuledger.workloads.identity import identify, submitter
from gpuledger.workloads.kinds import JOB_KINDS, POD, KnownObjects
from gpuledger.workloads.objects import Meta
from tests.testbed.cases import GENERAL, PARENTS, TRAINING
from tests.testbed.identity import who
from tests.testbed.objects import kubeflow_job, kubeflow_pod, obj, owner, owner_of, pod

YK, KUEUE = "yunikorn.apache.org/", "kueue.x-k8s.io/"
CASES = TRAINING | GENERAL


@pytest.mark.parametrize(("made", "expected"), CASES.values(), ids=CASES)
def test_each_framework_gives_its_top_level_job(made, expected):
    found = who(made, *PARENTS)
    assert (found.kind, found.job, found.role, found.index) == expected


JS = "jobset.sigs.k8s.io/"
# By the parent's kind: its API version, its owner, and a pod that names a parent "j" with the UID "mine".
NAMESAKES = {
    "Job": ("batch/v1", ("batch/v1", "CronJob"), pod(owned_by=owner("batch/v1", "Job", "j", "mine"))),
    "JobSet": (
        "jobset.x-k8s.io/v1alpha2",
        ("trainer.kubeflow.org/v1alpha1", "TrainJob"),
        pod(labels={JS + "jobset-name": "j", JS + "jobset-uid": "mine"}),
    ),
    "RayCluster": (
        "ray.io/v1",
        ("ray.io/v1", "RayJob"),
        pod(labels={"ray.io/cluster": "j"}, owned_by=owner("ray.io/v1", "RayCluster", "j", "mine")),
    ),
}


@pytest.mark.parametrize("kind", NAMESAKES)
def test_a_parent_that_is_only_a_namesake_is_not_used(kind):
    api_version, above, made = NAMESAKES[kind]
    parent = obj(api_version, kind, "j", owned_by=owner(*above, "top"))
    for uid, expected in (("mine", above[1]), ("earlier", kind)):
        parent["metadata"]["uid"] = uid
        assert who(made, parent).kind == expected


def test_a_ray_pod_with_another_owner_still_finds_its_cluster():
    cluster = obj("ray.io/v1", "RayCluster", "c", owned_by=owner("ray.io/v1", "RayJob", "etl"))
    cluster["metadata"]["uid"] = "1"
    assert who(pod(labels={"ray.io/cluster": "c"}, owned_by=owner("v1", "Service", "vcluster")), cluster).job == "etl"


def test_a_new_job_does_not_get_the_submitter_of_a_deleted_namesake():
    parent = obj("batch/v1", "Job", "j", annotations={"gpuledger.io/user": "ana"})
    for uid, expected in (("mine", "ana"), ("earlier", "")):
        parent["metadata"]["uid"] = uid
        assert who(NAMESAKES["Job"][2], parent).user == expected


PARENT_OF = {
    "a launcher's Job is not its job": (
        "mpi-operator launcher under a batch Job",
        "kubeflow.org/v2beta1",
        "MPIJob",
        "hvd",
    ),
    "a DeepSpeedJob is a TrainingJob": ("Arena DeepSpeed", "kai.alibabacloud.com/v1alpha1", "TrainingJob", "ds"),
    "a PipelineRun is a Workflow": ("Pipelines", "argoproj.io/v1alpha1", "Workflow", "run"),
}


@pytest.mark.parametrize(("case", "api_version", "kind", "name"), PARENT_OF.values(), ids=PARENT_OF)
def test_the_submitter_comes_from_the_object_behind_the_job(case, api_version, kind, name):
    made = CASES[case][0]
    parent = obj(api_version, kind, name, annotations={"gpuledger.io/user": "ana"})
    parent["metadata"]["uid"] = owner(api_version, kind, name)["uid"]
    assert who(made, parent).user == "ana"


def test_a_look_up_stays_in_its_namespace_and_falls_back_on_the_next():
    job, elsewhere = JOB_KINDS["Job"], obj("batch/v1", "Job", "j", namespace="team-b")
    elsewhere["metadata"]["uid"] = "1"
    lookup = KnownObjects([anywhere := obj("batch/v1", "Job", "any", namespace="")], KnownObjects([elsewhere]))
    assert lookup.find(job, "team-a", "any") is anywhere
    assert lookup.find(job, "team-b", "j") is elsewhere
    assert lookup.find(job, "team-a", "j") is None
    assert lookup.find(job, "team-b", "j", "2") is None


def test_a_kind_is_its_group_and_its_name():
    assert [str(each) for each in (POD, JOB_KINDS["Job"])] == ["pods", "jobs.batch"]
    objects = (
        obj("batch/v1", "Job", "j"),
        obj("batch.volcano.sh/v1alpha1", "Job", "j"),
        obj("batch/v1", "CronJob", "j"),
    )
    assert list(map(JOB_KINDS["Job"].is_of, objects)) == [True, False, False]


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
    "Volcano: default": ("volcano", {}, {}, ("default", "", "")),
    "Volcano: a group that is not seen may name any queue": (
        "volcano",
        {},
        {"scheduling.volcano.sh/group-name": "g"},
        ("", "", "g"),
    ),
    "Volcano's Job under another scheduler": ("default-scheduler", {"volcano.sh/queue-name": "q"}, {}, ("q", "", "")),
    "Kueue in front of YuniKorn": ("yunikorn", {"queue": "root.a", KUEUE + "queue-name": "q"}, {}, ("root.a", "", "")),
    "KAI: queue before project": ("kai-scheduler", {"project": "p", "kai.scheduler/queue": "q"}, {}, ("q", "", "")),
    "coscheduling up to 0.24": ("default-scheduler", {"pod-group.scheduling.sigs.k8s.io": "g"}, {}, ("", "", "g")),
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


def test_kubernetes_own_gang_and_default_scheduler():
    found = who(pod(schedulingGroup={"podGroupName": "g"}))
    assert (found.scheduler, found.gang) == ("default-scheduler", "g")


def test_kais_default_queue_is_known_only_where_the_top_owner_is_seen():
    parent = kubeflow_job("TFJob", "t", Worker=(1, 1))
    made = kubeflow_pod(parent, "worker", 0, schedulerName="kai-scheduler")
    assert (who(made).queue, who(made, parent).queue) == ("", "default-queue")


def test_kai_reads_the_top_owner_and_not_the_job_between():
    cron = obj("batch/v1", "CronJob", "c", labels={"user": "di"})
    run = obj("batch/v1", "Job", "c-1", owned_by=owner_of(cron), labels={"kai.scheduler/queue": "between"})
    found = who(pod(owned_by=owner_of(run), schedulerName="kai-scheduler"), cron, run)
    assert (found.queue, found.user) == ("default-queue", "di")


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
    "SkyPilot": ({"annotations": {"skypilot-user": "sy"}}, "shared-account", "sy"),
    "Arena before SkyPilot": ({"annotations": {"skypilot-user": "sy", "arena.kubeflow.org/username": "bo"}}, "", "bo"),
    "KAI": ({"annotations": {"user": "di"}, "schedulerName": "kai-scheduler"}, "ana", "di"),
    "KAI's plain key under another scheduler": ({"labels": {"user": "di"}}, "ana", "ana"),
    "YuniKorn's label": ({"labels": {YK + "username": "cy"}}, "ana", "cy"),
    "YuniKorn's nobody": ({"labels": {YK + "username": "nobody"}}, "ana", "ana"),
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


def test_with_no_requester_the_user_is_not_known():
    assert identify(Meta.of(pod()), {}, KnownObjects(), Conventions()).user == ""


def test_an_account_of_kube_system_is_a_controller_there_too():
    assert submitter("system:serviceaccount:kube-system:job-controller", Meta.of(pod(namespace="kube-system"))) == ""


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


def test_the_extra_labels_are_read_on_the_job_object_too():
    parent = obj("batch/v1", "Job", "j", labels={"acme/pool": "p", "acme/team": "t"})
    found = who(pod(**CONTROLLED), parent, conventions=Conventions((), ("acme/pool",), ("acme/team",)))
    assert (found.queue, found.team) == ("p", "t")


def test_an_extra_label_does_not_rename_a_placeholder():
    made = pod("tg-x", labels={"acme/run": "r1"}, annotations={YK + "placeholder": "true"})
    assert who(made, conventions=Conventions(("acme/run",))).job == "tg-x"


def test_a_value_is_cut_to_the_longest_name_of_an_object():
    assert who(pod(), requester="a" * 300).user == "a" * 253


def test_a_stored_pod_keeps_what_the_webhook_looked_up_but_cannot_pose_as_a_placeholder():
    recorded = {"gpuledger.io/job": "nightly", "gpuledger.io/job-kind": "CronJob", "gpuledger.io/role": "placeholder"}
    made = pod(annotations=recorded, **CONTROLLED)
    found = stored_identity(Meta.of(made), made["spec"], Conventions())
    assert (found.job, found.kind, found.role) == ("nightly", "CronJob", "")
