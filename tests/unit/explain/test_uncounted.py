import csv
import json
import sys

import pytest

from gpuledger.explain.jobs import explain as explain_manifests
from gpuledger.workloads.conventions import BUILT_IN
from gpuledger.workloads.manifests import parse_manifest
from tests.testbed.cases import runtime, spark, train_job
from tests.testbed.manifests import JOB, LOST, POD, REFUSED, REPEATED
from tests.testbed.objects import GPU, claim, claims_of, container, deployment, job, obj, template
from tests.testbed.simulated import CAPTURES

MISTAKES = REFUSED | LOST


@pytest.mark.parametrize(
    ("name", "total", "queue"),
    [
        ("argo-podspecpatch", 4, ""),
        ("compute-domain", 8, ""),
        ("inference-service", 2, ""),
        ("kai-podgroup-queue", 1, "vision"),
        ("own-device-class", 2, ""),
    ],
)
def test_the_captured_manifests_get_their_right_answers(cli, name, total, queue):
    shown = cli("explain", "-f", CAPTURES / f"failing/explain-{name}.yaml", "-o", "json", "--strict")
    assert [(each["requestGPUs"], each["queue"]) for each in shown.json()] == [(total, queue)]
    assert (shown.status, shown.err) == (0, "")


def test_the_queue_of_kais_pod_group_wins_over_a_label(explain):
    content = (CAPTURES / "failing/explain-kai-podgroup-queue.yaml").read_text()
    assert "queue vision" in explain(content.replace("name: fit,", "name: fit, labels: {kai.scheduler/queue: a},")).out


@pytest.mark.parametrize(("content", "message"), MISTAKES.values(), ids=MISTAKES)
def test_a_mistake_fails_the_command_and_leaves_no_total(explain, content, message):
    shown = explain(content, "-o", "json")
    assert shown.status == 1 and message in shown.err and len(shown.err.splitlines()) == 1
    assert not shown.out or shown.json()[0]["requestGPUs"] is None


@pytest.mark.parametrize(("content", "total", "message"), REPEATED.values(), ids=REPEATED)
def test_a_duplicate_key_is_a_warning_and_the_last_wins(explain, content, total, message):
    shown = explain(content, "-o", "json")
    assert (shown.status, shown.json()[0]["requestGPUs"]) == (0, total)
    assert shown.err.startswith("warning: ") and message in shown.err
    assert explain(content, "--strict").status == 1


def test_to_override_a_merged_key_is_no_duplicate(explain):
    shown = explain(POD.replace("limits:", "limits:\n        <<: {nvidia.com/gpu: 5}"), "--strict")
    assert (shown.status, shown.err) == (0, "") and "Total: 1 GPU(s)" in shown.out


@pytest.mark.parametrize(
    "content", [POD, "apiVersion: v1\nkind: List\nitems:\n- " + POD.replace("\n", "\n  ").rstrip() + "\n"]
)
def test_an_object_lost_for_want_of_a_separator_is_named(explain, content):
    shown = explain(content + content)
    assert shown.status == 1 and "is a `---` missing?" in shown.err and "is not counted" in shown.err


def test_a_total_that_lacks_something_says_so_in_every_form(explain):
    content = JOB + "      - {name: d, resources: {limit: {nvidia.com/gpu: 4}}}\n"
    assert "Total: not known; 2 GPU(s) counted\n  Note: line 12: nvidia.com/gpu is not counted" in explain(content).out
    (found,) = explain(content, "-o", "json").json()
    assert (found["requestGPUs"], found["countedGPUs"], found["roles"][0]["gpus"]) == (None, 2, None)
    assert [(each["line"], each["path"]) for each in found["uncounted"]] == [
        (12, "spec.template.spec.containers[1].resources.limit")
    ]
    (row,) = csv.DictReader(explain(content, "-o", "csv").out.splitlines())
    assert (row["requestGPUs"], row["countedGPUs"], row["problems"]) == ("", "2", "1")


def test_a_request_that_repeats_its_limit_is_named_once(explain):
    content = POD.replace("nvidia", "amd") + "      requests: {amd.com/gpu: 1}\n"
    assert explain(content).err.count("is not counted") == 1


def test_an_anchor_that_counts_in_one_place_does_not_vouch_for_another(explain):
    content = JOB.replace("resources:", "resources: &gpu") + "      - {name: d, resource: *gpu}\n"
    assert "containers[1].resource.limits is not counted" in explain(content).err


def misspelt(thing, right, wrong):
    return json.loads(json.dumps(thing).replace(f'"{right}"', f'"{wrong}"'))


ASKS = {"resources": {"limits": {GPU: 2}}}
TEMPLATE = claim("t", is_template=True)
CLAIMER = job("j", container(claims=["t"]), resourceClaims=claims_of(TEMPLATE))
RUNTIME = runtime("ClusterTrainingRuntime", "r", 1, node=template(container("node", gpus=2)))
# The totals, the exit status and the reason.
UNCOUNTED = {
    "another vendor's": (POD.replace("nvidia", "amd"), [None], 0, "name it in --gpu-resources"),
    "no replicas": ([deployment("d", container(gpus=1), replicas=0)], [0], 0, "it has 0 replicas"),
    "a kind that is not read": (
        [obj("serving.kserve.io/v1alpha1", "LLMInferenceService", "s", spec={"worker": ASKS})],
        [None],
        0,
        "explain does not read LLMInferenceService of serving.kserve.io/v1alpha1",
    ),
    "a plain count": ([obj("acme.io/v1", "Fit", "f", spec={"numGPUs": 2})], [None], 0, "numGPUs in spec"),
    "a parameter": (
        [obj("acme.io/v1", "Fit", "f", spec={"limits": {GPU: "{{ n }}"}})],
        [None],
        0,
        "its amount is a template parameter",
    ),
    "a field that is not read": ([spark(other=ASKS)], [None], 0, "does not read this field of a SparkApplication"),
    "Spark's own field": ([spark(executor={"gpus": {"name": GPU, "quantity": 1}})], [None], 1, "did you mean gpu?"),
    "a manifest in a string": (
        "apiVersion: v1\nkind: ConfigMap\ndata:\n  pod: |\n    " + POD.replace("\n", "\n    "),
        [],
        0,
        "job.yaml:15: nvidia.com/gpu in data.pod is not counted: it is inside a string",
    ),
    "no kind": (POD.replace("kind", "Kind"), [], 1, "the object has no kind"),
    "a template that nothing names": ([TEMPLATE], [], 0, "no job that was read names this ResourceClaimTemplate"),
    "a slip in a claim": ([misspelt(TEMPLATE, "requests", "request"), CLAIMER], [None], 1, "did you mean requests?"),
    "a slip in a class": (
        [misspelt(TEMPLATE, "gpu.nvidia.com", "gpu.nvida.com"), CLAIMER],
        [None],
        1,
        "did you mean gpu.nvidia.com?",
    ),
    "a class that is not here": (
        [misspelt(TEMPLATE, "gpu.nvidia.com", "big-cards"), CLAIMER],
        [None],
        0,
        "big-cards in spec.spec.devices.requests[0].exactly.deviceClassName is not counted: no DeviceClass",
    ),
    "a slip in a runtime": ([misspelt(RUNTIME, "limits", "limit"), train_job("r")], [None], 1, "did you mean limits?"),
    "a runtime that is overridden": (
        [RUNTIME, train_job("r", resourcesPerNode={"limits": {GPU: 1}})],
        [1],
        0,
        "override it",
    ),
}


@pytest.mark.parametrize(("content", "totals", "status", "reason"), UNCOUNTED.values(), ids=UNCOUNTED)
def test_what_was_not_counted_gets_its_reason(explain, content, totals, status, reason):
    shown = explain(content, "-o", "json")
    assert ([each["requestGPUs"] for each in json.loads(shown.out or "[]")], shown.status) == (totals, status)
    assert reason in shown.err


def test_what_asks_for_nothing_is_not_mentioned(explain):
    amount = {GPU: "4"}
    groups = json.dumps([{"minResource": amount, "limits": amount}])
    placed = job("j", container(gpus=1), tolerations=[{"key": GPU}], nodeSelector={f"{GPU}.count": "8"})
    placed["metadata"] |= {"annotations": {"yunikorn.apache.org/task-groups": groups}, "labels": amount}
    queues = f"limits:\n- maxresources: {{{GPU}: 4}}\nresources:\n  max: {{{GPU}: 8}}"
    fpga = {"expression": "device.driver == 'fpga.acme.io'"}
    others = [
        obj("v1", "ResourceQuota", "q", spec={"hard": {f"requests.{GPU}": 4}}),
        obj("v1", "LimitRange", "l", spec={"limits": [{"default": amount}]}),
        obj("v1", "Node", "n", status={"allocatable": amount}),
        obj("v1", "Service", "s", spec={}),
        obj("scheduling.volcano.sh/v1beta1", "Queue", "q", spec={"deserved": amount}),
        obj("v1", "ConfigMap", "yunikorn-configs", data={"queues.yaml": queues}),
        obj("resource.k8s.io/v1", "DeviceClass", "fast", namespace="", spec={"selectors": [{"cel": fpga}]}),
        misspelt(TEMPLATE, "gpu.nvidia.com", "fast"),
        CLAIMER,
        claim("watch", {"name": "all", "exactly": {"deviceClassName": "gpu.nvidia.com", "adminAccess": True}}),
    ]
    shown = explain([placed, *others], "--strict")
    assert (shown.status, shown.err) == (0, "")


@pytest.mark.parametrize("pod", [POD, POD.replace("gpu: 1", "gpu: 0.5"), POD.replace("limits", "limit")])
@pytest.mark.parametrize("as_list", [False, True])
def test_the_work_grows_as_the_input_does(pod, as_list):
    def calls(pods):
        item = "- " + pod.replace("\n", "\n  ").rstrip() + "\n"
        content = "kind: List\nitems:\n" + item * pods if as_list else f"{pod}---\n" * pods
        manifest, events = parse_manifest("f", content.encode()), []
        sys.setprofile(lambda *_: events.append(None))
        try:
            explain_manifests([manifest], BUILT_IN)
        finally:
            sys.setprofile(None)
        return len(events)

    assert calls(40) < 4.1 * calls(10)
