"""The job is the top of its owners."""

import json

import pytest

from gpuledger.workloads.annotations import stored_identity
from gpuledger.workloads.conventions import BUILT_IN, Conventions
from gpuledger.workloads.objects import Meta
from tests.testbed.identity import who
from tests.testbed.objects import kubeflow_job, kubeflow_pod, obj, owner, owner_of, pod

VC, KSERVE = "vcluster.loft.sh/", "serving.kserve.io/inferenceservice"
MODEL = owner("acme.example/v1", "Model", "top")


def of_revision(name, label="pod-template-hash", revision="5d4f", **labels):
    return pod("p", labels={label: revision, **labels}, owned_by=owner("apps/v1", "ReplicaSet", f"{name}-{revision}"))


def of_clique(clique):
    labels = {"app.kubernetes.io/part-of": "llm", "grove.io/podclique": f"llm-0-{clique}"}
    return pod("p", labels=labels, owned_by=owner("grove.io/v1alpha1", "PodClique", f"llm-0-{clique}"))


KNATIVE = {"serving.knative.dev/service": "chat-predictor"}
BY_THE_POD_ALONE = {
    "a Rollout": (of_revision("web", "rollouts-pod-template-hash"), ("Rollout", "web", "")),
    "its next revision": (of_revision("web", "rollouts-pod-template-hash", "77b"), ("Rollout", "web", "")),
    "KServe on Knative": (
        of_revision("chat-predictor-00002-deployment", **KNATIVE, **{KSERVE: "chat"}, component="predictor"),
        ("InferenceService", "chat", "predictor"),
    ),
    "Knative": (of_revision("chat-predictor-00002-deployment", **KNATIVE), ("KnativeService", "chat-predictor", "")),
    "a Grove clique": (of_clique("prefill"), ("PodCliqueSet", "llm", "prefill")),
    "another clique": (of_clique("decode"), ("PodCliqueSet", "llm", "decode")),
    "a clique that only its owner shows": (
        pod(labels={"app.kubernetes.io/part-of": "llm"}, owned_by=owner("grove.io/v1alpha1", "PodClique", "llm-0-a")),
        ("PodCliqueSet", "llm", ""),
    ),
    "part-of without Grove": (of_revision("web", **{"app.kubernetes.io/part-of": "shop"}), ("Deployment", "web", "")),
    "a task of Tekton": (
        pod(
            labels={"tekton.dev/pipelineRun": "ci", "tekton.dev/pipelineTask": "fit"},
            owned_by=owner("tekton.dev/v1", "TaskRun", "ci-fit"),
        ),
        ("TektonPipelineRun", "ci", "fit"),
    ),
    "a static pod": (pod("p", owned_by=owner("v1", "Node", "n")), ("Pod", "p", "")),
    "a pod of a Service": (pod("p", owned_by=owner("v1", "Service", "s")), ("Pod", "p", "")),
    "a pod of a pod": (pod("p", owned_by=owner("v1", "Pod", "first")), ("Pod", "first", "")),
}


@pytest.mark.parametrize(("made", "expected"), BY_THE_POD_ALONE.values(), ids=BY_THE_POD_ALONE)
def test_the_top_that_a_pod_shows_needs_no_look_up(made, expected):
    found = who(made)
    assert (found.kind, found.job, found.role) == expected


def parts(above):
    """An object of each kind that is seen, under this owner, and a pod of it."""
    tf = kubeflow_job("TFJob", "part", Worker=(1, 1))
    tf["metadata"]["ownerReferences"] = [above]
    job, sts = (obj(*kind, "part", owned_by=above) for kind in (("batch/v1", "Job"), ("apps/v1", "StatefulSet")))
    return [
        (obj("apps/v1", "Deployment", "part", owned_by=above), of_revision("part")),
        (job, pod(owned_by=owner_of(job))),
        (sts, pod(owned_by=owner_of(sts))),
        (tf, kubeflow_pod(tf, "worker", 0)),
    ]


def test_an_owner_that_we_have_not_heard_of_is_the_job():
    assert {who(made, part)[:2] for part, made in parts(MODEL)} == {("top", "Model")}


NO_JOBS = {
    "Helm's controller": (owner("helm.cattle.io/v1", "HelmChart", "top"), ()),
    "Argo CD": (owner("argoproj.io/v1alpha1", "Application", "top"), ()),
    "a workflow, whose steps start jobs": (owner("argoproj.io/v1alpha1", "Workflow", "top"), ()),
    "Flyte": (owner("flyte.lyft.com/v1alpha1", "flyteworkflow", "top"), ()),
    "the Deployment of a launcher": (owner("apps/v1", "Deployment", "top"), ()),
    "the pod of a launcher": (owner("v1", "Pod", "top"), ()),
    "no controller": (MODEL | {"controller": False}, ()),
    "named by its kind": (MODEL, ("model",)),
    "named with its group": (MODEL, ("Model.acme.example",)),
}


@pytest.mark.parametrize(("above", "named"), NO_JOBS.values(), ids=NO_JOBS)
def test_the_way_up_stops_below_an_owner_that_is_no_job(above, named):
    for part, made in parts(above):
        assert who(made, part, conventions=Conventions(non_job_owners=named))[:2] == ("part", part["kind"])


def test_a_kind_of_that_name_in_another_group_is_still_a_job():
    part, made = parts(MODEL)[0]
    assert who(made, part, conventions=Conventions(non_job_owners=("Model.other.example",))).job == "top"


def test_the_operator_can_name_an_owner_that_only_a_label_shows():
    trial = obj("batch/v1", "Job", "t1", owned_by=owner("kubeflow.org/v1beta1", "Trial", "t1"))
    made = pod(labels={"katib.kubeflow.org/experiment": "search"}, owned_by=owner_of(trial))
    assert who(made, trial)[:2] == ("search", "Experiment")
    assert who(made, trial, conventions=Conventions(non_job_owners=("Experiment",)))[:2] == ("t1", "Trial")


def test_each_owner_that_can_be_seen_leads_on_and_gives_its_queue_and_user():
    part, made = parts(MODEL)[1]
    model = obj("acme.example/v1", "Model", "top", owned_by=owner("acme.example/v1", "Study", "study"))
    model["metadata"]["annotations"] = {"gpuledger.io/user": "ana"}
    part["metadata"]["labels"] = {"kueue.x-k8s.io/queue-name": "q"}
    found = who(made, part, model)
    assert (found.kind, found.job, found.user, found.queue) == ("Study", "study", "ana", "q")


def test_a_rollout_that_can_be_seen_gives_its_user():
    rollout = obj("argoproj.io/v1alpha1", "Rollout", "web", annotations={"gpuledger.io/user": "ana"})
    assert who(of_revision("web", "rollouts-pod-template-hash"), rollout).user == "ana"


def test_a_workflow_engines_own_objects_are_one_job():
    task = obj("tekton.dev/v1", "TaskRun", "ci-fit", owned_by=owner("tekton.dev/v1", "PipelineRun", "ci"))
    assert who(pod(owned_by=owner_of(task)), task)[:2] == ("ci", "TektonPipelineRun")


def test_the_job_does_not_depend_on_whether_pods_can_be_seen():
    first = pod("first", owned_by=MODEL)
    assert who(pod(owned_by=owner_of(first)), first)[:2] == ("first", "Pod")


def test_a_label_does_not_pull_a_job_down_from_a_higher_owner_that_is_seen():
    service = obj("serving.kserve.io/v1beta1", "InferenceService", "chat", owned_by=MODEL)
    part = obj("apps/v1", "Deployment", "part", owned_by=owner_of(service))
    assert who(of_revision("part", **{KSERVE: "chat"}), part, service)[:2] == ("top", "Model")


def test_an_owner_that_is_only_a_namesake_leads_nowhere():
    part, made = parts(MODEL)[1]
    later = obj("acme.example/v1", "Model", "top", owned_by=owner("acme.example/v1", "Study", "study"))
    later["metadata"]["uid"] = "another"
    assert who(made, part, later).job == "top"


def test_owners_in_a_circle_end_the_way():
    first = obj("acme.example/v1", "Model", "a", owned_by=owner("acme.example/v1", "Model", "b"))
    second = obj("acme.example/v1", "Model", "b", owned_by=owner_of(first))
    assert who(pod(owned_by=owner_of(first)), first, second).job == "b"


def synced(virtual, namespace="default", labels=True):
    """As vcluster's syncer copies a pod into the host's namespace."""
    metadata = virtual["metadata"]
    annotations = {
        VC + "name": metadata["name"],
        VC + "namespace": namespace,
        VC + "labels": "\n".join(f"{key}={json.dumps(value)}" for key, value in metadata.get("labels", {}).items()),
    }
    if owners := metadata.get("ownerReferences"):
        annotations[VC + "owner-references"] = json.dumps(owners)
    return pod(
        f"{metadata['name']}-x-{namespace}-x-vc",
        labels={VC + "managed-by": "vc"} | (metadata.get("labels", {}) if labels else {}),
        annotations=annotations,
        owned_by=owner("v1", "Service", "vc") | {"controller": bool(owners)},
    )


def of_job(name):
    return pod("p", owned_by=owner("batch/v1", "Job", name))


IN_A_VCLUSTER = {
    "a Job": (synced(of_job("fit")), ("fit", "Job")),
    "its namesake in another virtual namespace": (synced(of_job("fit"), "ml"), ("fit-x-ml", "Job")),
    "a Deployment": (synced(of_revision("web")), ("web", "Deployment")),
    "a release that hashes labels": (synced(of_revision("web"), labels=False), ("web", "Deployment")),
    "a bare pod": (synced(pod("alone")), ("alone", "Pod")),
}


@pytest.mark.parametrize(("made", "expected"), IN_A_VCLUSTER.values(), ids=IN_A_VCLUSTER)
def test_a_virtual_clusters_pod_has_its_own_owner_and_none_of_the_hosts(made, expected):
    of_host = obj("apps/v1", "Deployment", "web", owned_by=MODEL, annotations={"gpuledger.io/user": "ana"})
    found = who(made, of_host, requester="system:serviceaccount:team-a:vc-vc")
    assert (found[:2], found.user) == (expected, "")


def test_a_virtual_namespace_that_has_a_host_namespace_of_its_own_is_not_in_the_name():
    made = synced(of_job("fit"), "ml")
    made["metadata"]["name"] = "p"
    assert who(made).job == "fit"


@pytest.mark.parametrize("written", ["{", "[" * 5000, "7", '[{"controller": true, "kind": 7}]'], ids=range(4))
def test_owners_that_cannot_be_read_leave_the_pod_as_its_own_job(written):
    made = synced(of_job("fit"))
    made["metadata"]["annotations"][VC + "owner-references"] = written
    assert who(made)[:2] == ("p", "Pod")


def test_a_running_pod_that_was_given_to_the_vclusters_service_gets_its_own_job():
    made = synced(of_job("fit"))
    made["metadata"]["annotations"] |= {"gpuledger.io/job": "vc", "gpuledger.io/job-kind": "Service"}
    assert stored_identity(Meta.of(made), made["spec"], BUILT_IN)[:2] == ("fit", "Job")
