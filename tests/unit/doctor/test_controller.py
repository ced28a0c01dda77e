"""`doctor` on a controller, with each of its faults staged in a stand-in API server."""

import time

import pytest

from gpuledger.cluster.client import Client
from gpuledger.cluster.config import connect
from gpuledger.cluster.listing import load_inventory
from gpuledger.controller.model import rfc3339
from gpuledger.doctor import controller_survey
from gpuledger.doctor.controller_facts import RIGHTS_TO_RUN, RIGHTS_TO_STOP
from gpuledger.workloads.conventions import Conventions
from gpuledger.workloads.reclaim_wishes import AFTER
from tests.testbed import objects
from tests.testbed.api import api_of, kubeconfig

OURS = {"app.kubernetes.io/name": "gpuledger", "app.kubernetes.io/component": "controller"}
HOME = "gpuledger"


def ago(seconds):
    return rfc3339(time.time() - seconds)


def deployment(*args, replicas=1, **status):
    made = objects.deployment("c", {"name": "c", "args": list(args)}, namespace=HOME, replicas=replicas)
    made["metadata"]["labels"] = OURS
    return made | {"status": status}


def replica(name="c-1", ready="True", **status):
    made = objects.pod(name, {"name": "c"}, namespace=HOME, labels=OURS)
    return objects.stored(made, conditions=[{"type": "Ready", "status": ready}], **status)


def waiting(reason):
    return replica(ready="False", containerStatuses=[{"state": {"waiting": {"reason": reason}}}])


def lease(age=0, held_for=7200, holder="c-1_0a1b"):
    spec = {"holderIdentity": holder, "renewTime": ago(age), "acquireTime": ago(held_for)}
    return objects.obj("coordination.k8s.io/v1", "Lease", "gpuledger-controller", namespace=HOME, spec=spec)


def usage(age=0, **status):
    return objects.obj("gpuledger.io/v1alpha1", "GPUUsage", "u", status={"held": 1, "observedAt": ago(age)} | status)


def asking(wait="4h"):
    return objects.obj("v1", "Namespace", "team-a", namespace="", annotations={AFTER: wait})


@pytest.fixture
def doctor(serve, tmp_path, monkeypatch):
    """Each keyword replaces a part of a sound installation. `answers` has the status for the paths that end so."""
    monkeypatch.setattr(controller_survey, "_RENEWED_WITHIN", 0)

    def ask(rights=RIGHTS_TO_RUN, answers=(), meanwhile=None, **changes):
        work = objects.stored(objects.pod(nodeName="n"), startTime=ago(3600))
        sound = {"deployment": deployment(), "pod": replica(), "lease": lease(), "usage": usage(), "work": work}
        parts = sound | changes

        def answer(request):
            path = request.path.partition("?")[0]
            staged = next((given for end, given in dict(answers).items() if path.endswith(end)), None)
            reply = staged or api_of([each for each in parts.values() if each])(request)
            parts.update(meanwhile if meanwhile and path.endswith("leases") else {})
            return reply

        def review(self, kind, obj):
            asked = tuple(obj["spec"]["resourceAttributes"][key] for key in ("verb", "resource", "subresource"))
            return {"status": {"allowed": asked in {(verb, kind.plural, part) for verb, kind, part in rights}}}

        monkeypatch.setattr(Client, "create", review)
        client = Client(connect(kubeconfig(tmp_path / "kubeconfig", serve(answer))))
        return list(controller_survey.check_controller(client, load_inventory(client, "team-a", Conventions()).pods))

    return ask


NO_CONTROLLER = {"deployment": None, "pod": None}
ALL_RIGHTS = (*RIGHTS_TO_RUN, *RIGHTS_TO_STOP)
REFUSED = 403, {"message": "forbidden"}
DEGRADED = 503, b"degraded\nthe round failed: no pods\n"
QUOTA = [{"type": "ReplicaFailure", "message": "exceeded quota"}]
SOUND = {
    "as installed": dict,
    "reclaiming": lambda: {"deployment": deployment("--reclaim=off", "--reclaim", "on"), "rights": ALL_RIGHTS},
    "the caller's clock is wrong": lambda: {"lease": lease(300), "meanwhile": {"lease": lease(298)}},
    "it has just taken over": lambda: {"lease": lease(held_for=30), "usage": usage(3600)},
    "it is kept to another namespace": lambda: {"deployment": deployment("--namespace=team-b"), "usage": None},
    "an old receipt": lambda: {"old": usage(86400, held=0, finishedAt=ago(86400))},
    "a young notice": lambda: {"usage": usage(notices=[{"at": ago(60)}])},
    "a halt that is over": lambda: {"usage": usage(reclaim={"halt": {"at": ago(9), "isOver": True}}), "ns": asking()},
}
FAULTS = {
    "failed: scaled to zero: controller.replicas": lambda: {"deployment": deployment(replicas=0), "pod": None},
    "failed: exceeded quota: ResourceQuota": lambda: {"deployment": deployment(conditions=QUOTA), "pod": None},
    "failed: CrashLoopBackOff: --previous": lambda: {"pod": waiting("CrashLoopBackOff")},
    "failed: CreateContainerConfigError: the Secret": lambda: {"pod": waiting("CreateContainerConfigError")},
    "failed: no pods: logs": lambda: {"pod": replica(ready="False"), "answers": {"readyz": DEGRADED}},
    "failed: rounds of gpuledger/c-1 fail: logs": lambda: {
        "pod": replica(ready="False"),
        "second": replica("c-2"),
        "answers": {"readyz": REFUSED},
    },
    "warning: c-2 could not take over: describe": lambda: {"second": replica("c-2", "False", phase="Pending")},
    "failed: no replica renews: logs": lambda: {"lease": lease(300)},
    "unchecked: may not read the Lease: operator's role": lambda: {"answers": {"leases": REFUSED}},
    "unchecked: not the chart's: readyz": lambda: NO_CONTROLLER,
    "failed: does not serve: controller.enabled": lambda: {"answers": {"gpuusages": (404, {})}},
    "failed: may not create events: upgrade": lambda: {"rights": RIGHTS_TO_RUN[:-1]},
    "failed: not being written in team-a: ResourceQuota": lambda: {"usage": None},
    "failed: not being written in team-a: logs": lambda: {"usage": usage(1800)},
    "failed: for up to 2h: receiver": lambda: {"usage": usage(notices=[{"at": ago(7300)}])},
    "failed: may not patch: controller.reclaim": lambda: {"deployment": deployment("--reclaim=on")},
    "warning: may change jobs: controller.reclaim": lambda: {"rights": ALL_RIGHTS},
    "warning: off, though team-a: dry-run": lambda: {"deployment": deployment("--reclaim=off"), "ns": asking()},
    "warning: needs a clear unit: annotate namespace team-a": lambda: {"ns": asking("4")},
    "warning: no controller: controller.enabled": lambda: NO_CONTROLLER | {"lease": None, "ns": asking()},
    "warning: halted since: reclaim-resume=2026-01-02T03:04:05Z": lambda: {
        "usage": usage(reclaim={"halt": {"at": "2026-01-02T03:04:05Z"}}),
        "ns": asking(),
    },
}


@pytest.mark.parametrize("case", SOUND)
def test_a_sound_controller_passes(doctor, case):
    checks = doctor(**SOUND[case]())
    assert [each[:2] for each in checks] == [(name, "ok") for name in ("controller", "gpuusages", "notices", "reclaim")]


@pytest.mark.parametrize("case", FAULTS)
def test_each_fault_is_named_with_its_cure(doctor, case):
    outcome, detail, cure = case.split(": ")
    first = next(each for each in doctor(**FAULTS[case]()) if each.outcome != "ok")
    assert first.outcome == outcome and detail in first.detail and cure in first.cure, first


def test_nothing_is_said_of_a_controller_that_was_uninstalled_or_cannot_be_seen(doctor):
    assert doctor(**NO_CONTROLLER, lease=lease(300)) == []
    assert doctor(**NO_CONTROLLER, lease=lease(holder="")) == []
    assert doctor(answers={"deployments": REFUSED}, ns=asking()) == []
