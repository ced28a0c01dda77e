"""Which object is stopped, and which jobs are only reported."""

import pytest

from gpuledger.audit.exemptions import UNTIL
from gpuledger.controller.reclaiming.vetoes import Veto
from gpuledger.workloads.frameworks import DECLARED_KINDS
from gpuledger.workloads.reclaim_wishes import AFTER
from tests.testbed import objects
from tests.testbed.objects import owner, owner_of
from tests.testbed.processes import ROOT
from tests.testbed.reclaiming import GRACE

NAMED_LM = {"gpuledger.io/job": "lm", "gpuledger.io/job-kind": "Job"}


def job_under(parent):
    def start(site):
        site.change(site.start_job("lm", 0.0)[0], {"metadata": {"ownerReferences": [parent]}})

    return start


def object_of(api_version, kind, **spec):
    def start(site):
        site.start_pod("lm-0", 0.0, of=site.add(objects.obj(api_version, kind, "lm", spec=spec)))

    return start


def changed_job(patch):
    return lambda site: site.change(site.start_job("lm", 0.0)[0], patch)


def half_of_a_server(site):
    _, part, _ = site.start_server("web", 0.5)
    site.start_pod("web-abc-1", 0.0, of=part, annotations=NAMED_LM)


def a_launcher(site):
    _, pod = site.start_job("lm", 0.0)
    site.start_pod("worker", 0.5, of=pod, annotations={"gpuledger.io/job": "work", "gpuledger.io/job-kind": "Pod"})


def two_objects(site):
    for name in ("one", "two"):
        site.start_job(name, 0.0, annotations=NAMED_LM)


def a_borrowed_name(site):
    site.add(objects.job("lm"))
    site.start_pod("stranger", 0.0, annotations=NAMED_LM)


DELETES = {"whenScaled": "Delete"}
ONLY_REPORTED = {
    "no owner": lambda site: site.start_pod("lm", 0.0),
    "can only be deleted": a_borrowed_name,
    "resume a Trial": object_of("acme.io/v1", "Trial"),
    "resume a Job": object_of("acme.io/v1", "Job"),
    "resume a RayCluster": object_of("ray.io/v1", "RayCluster"),
    "resume a CronJob": job_under(owner("batch/v1", "CronJob", "lm")),
    "resume a Workflow": job_under(owner("argoproj.io/v1alpha1", "Workflow", "lm")),
    "a part of InferenceService": lambda site: site.change(
        site.start_server("lm")[0], {"metadata": {"ownerReferences": [owner("acme.io/v1", "InferenceService", "lm")]}}
    ),
    "Kueue manages": changed_job({"metadata": {"labels": {"kueue.x-k8s.io/queue-name": "a"}}}),
    "Kueue manages it": changed_job({"spec": {"managedBy": "kueue.x-k8s.io/multikueue"}}),
    "Kueue manages it,": lambda site: site.start_job("lm", 0.0, annotations={"kueue.x-k8s.io/workload": "job-lm"}),
    "its volumes": object_of("apps/v1", "StatefulSet", replicas=1, persistentVolumeClaimRetentionPolicy=DELETES),
    "shutdownAfterJobFinishes": object_of("ray.io/v1", "RayJob"),
    "clusterSelector": object_of("ray.io/v1", "RayJob", shutdownAfterJobFinishes=True, clusterSelector={"a": "b"}),
    "kubeflow.org/v1alpha1 cannot": object_of("kubeflow.org/v1alpha1", "MPIJob"),
    "Deployment web also has GPU pods": half_of_a_server,
    "Job lm also has GPU pods": a_launcher,
    "one object": two_objects,
}


@pytest.fixture(autouse=True)
def soon(site):
    site.namespaces["team-a"][AFTER] = "30s"


@pytest.mark.parametrize("why", ONLY_REPORTED)
def test_what_cannot_be_stopped_safely_is_reported_once(site, why):
    ONLY_REPORTED[why](site)
    site.run(60)
    site.restart()
    site.run(60)
    asked = site.api.lists
    site.run(60)
    assert site.told() == ["skipped"] and why in site.last_text() and site.api.lists == asked


def test_a_reference_with_another_uid_stops_nothing(site):
    job, _ = site.start_job("lm", 0.0)
    job["metadata"]["uid"] = "a namesake"
    site.run(120)
    assert not site.notices and site.metric("vetoes_total", reason="changed")


def test_an_owner_that_only_installed_the_job_is_no_obstacle(site):
    job_under(owner("helm.cattle.io/v1", "HelmChart", "all"))(site)
    site.run(60)
    assert site.told() == ["warning"]


def test_a_deployment_is_stopped_only_when_all_of_its_pods_are_idle(site):
    top, _, pods = site.start_server("lm", replicas=2)
    site.work(pods[1], 240)
    site.run(240)
    assert not site.notices
    site.run(GRACE + 300)
    assert top["spec"]["replicas"] == 0
    assert site.notices[-1][1].undo == "kubectl scale deployment.apps/lm -n team-a --replicas=2"


def test_an_exemption_on_a_pod_that_the_audit_does_not_keep_counts(site):
    job, _ = site.start_job("lm", 0.0)
    site.add(objects.pod("helper", objects.container(), owned_by=owner_of(job), annotations={UNTIL: "2099-01-01"}))
    site.run(120)
    assert not site.notices and site.metric("vetoes_total", reason="exempt")


def test_the_manual_names_each_kind_veto_and_metric(site):
    page = (ROOT / "docs/reclaiming.md").read_text()
    kinds = [name for name, kind in DECLARED_KINDS.items() if kind.stop]
    metrics = [f"{each.name}{'_total' * (each.type == 'counter')}" for each in site.registry.collect()]
    assert [name for name in (*kinds, *Veto, *metrics) if f"`{name.removeprefix('gpuledger_')}`" not in page] == []
