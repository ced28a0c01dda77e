"""Each fault is planted on the live cluster. The audit must find all of them, and nothing else."""

import json
import time

from tests.testbed.faults import INTENDED, PLANTED
from tests.testbed.kube import apply, create, kubectl, namespace
from tests.testbed.objects import claim, claims_of, container, device_request, obj, pod
from tests.testbed.processes import eventually

FLAGS = ("--idle-for=6s", "--stalled-for=6s", "--pending-for=75s", "--plugin-config=team-a/plugin")


def plugin_config(replicas):
    sharing = {"timeSlicing": {"resources": [{"name": "nvidia.com/gpu", "replicas": replicas}]}}
    apply(obj("v1", "ConfigMap", "plugin", data={"any": json.dumps({"version": "v1", "sharing": sharing})}))


def found(bed, *flags, status=1):
    result = bed.json("audit", *FLAGS, *flags, status=status)
    without_past = ["config-drift", "missed-webhook"] if "--since" in flags else []
    assert [each["rule"] for each in result["unchecked"]] == without_past
    return {(finding["rule"], finding["pod"]) for finding in result["findings"]}


def create_past_the_webhook(manifest):
    selector = {"matchExpressions": [{"key": "skip", "operator": "DoesNotExist"}]}
    patch = json.dumps([{"op": "add", "path": "/webhooks/0/objectSelector", "value": selector}])
    kubectl("patch", "mutatingwebhookconfiguration", "gpuledger", "--type=json", "-p", patch)
    manifest["metadata"]["labels"] = {"skip": "yes"}
    eventually(lambda: "annotations" not in create(manifest, "--dry-run=server")["metadata"])
    create(manifest)


def test_intended_sharing_placeholders_and_starting_pods_give_no_finding(bed, prometheus):
    namespace("team-a")
    plugin_config(4)
    bed.start(pod("half", container(gpus=1, load="0.5,10")), on=[bed.a])
    bed.start(pod("third", container(gpus=1, load="0.3,10")), on=[bed.a])
    marks = {"internal.yunikorn.apache.org/placeholder": "true", "yunikorn.apache.org/task-group-name": "workers"}
    bed.start(pod("tg-app-workers-x", labels={"applicationId": "app"}, annotations=marks), on=[bed.b])
    create(pod("starting", container(gpus=1), initContainers=[container("download")]))
    eventually(lambda: (bed.metrics().value("container_gpu_held_seconds_total", pod="starting") or 0) > 0.25 * 8, 60, 1)
    assert found(bed, status=0) == set()
    bed.clear("team-a")


def test_every_planted_fault_is_found_now_and_after_it_has_ended(bed, prometheus):
    began = int(time.time())  # before Prometheus started, the audit is blind
    namespace("team-a")
    plugin_config(8)
    bed.plugin.preferred = [bed.b]
    create(pod("stuck", container(gpus=1), initContainers=[container("download")]))
    eventually(lambda: bed.metrics().find("container_gpu_info", pod="stuck"), 60, 0.5)
    bed.c.leaked_memory = 20 * 1024**3
    bed.start(pod("hog", container(gpus=1, load="0.85,2"), **INTENDED), on=[bed.a])
    bed.start(pod("unaware", container(gpus=1, load="0.15,2")), on=[bed.a])
    bed.start(pod("sleeper", container(gpus=1), **INTENDED), on=[bed.a])
    bed.start(pod("strayer", container(gpus=1, load="0.1,1", env={"NVIDIA_VISIBLE_DEVICES": bed.c.uuid})), on=[bed.a])
    bed.start(pod("ddp", container(gpus=2, load="0.2,2"), **INTENDED), on=[bed.b])
    bed.start(pod("greedy", container(gpus=1, load="0.1,30"), **INTENDED), on=[bed.b])
    bed.start(pod("debug", container(load="0.2,6", env={"NVIDIA_VISIBLE_DEVICES": bed.c.uuid})))
    create_past_the_webhook(pod("unseen", schedulerName="nobody"))

    bed.d.busy_watts = 75
    bed.dra.offer([bed.b, bed.c, bed.d])
    for name, gpu, load in (("hung", bed.d, "1,8"), ("second-owner", bed.b, "0.3,1")):
        selector = {"cel": {"expression": f"device.attributes['gpu.nvidia.com'].uuid == '{gpu.uuid}'"}}
        template = create(claim(name, device_request(selectors=[selector]), is_template=True))
        bed.start(pod(name, container(claims=[name], load=load), resourceClaims=claims_of(template)))

    in_metrics = PLANTED - {("unallocated-use", "")} | {("possibly-stalled", "hung")}

    def all_and_nothing_else():
        assert found(bed) == in_metrics | {("config-drift", ""), ("missed-webhook", "unseen")}

    try:
        eventually(all_and_nothing_else, 150, 2)
        kubectl("annotate", "pod", "sleeper", "-n", "team-a", "gpuledger.io/exempt-until=2999-01-01")
        assert found(bed, "--rule", "idle-holder", status=0) == set()
        # The history is searched at steps of 15 s, so the faults must outlast one.
        counter = "container_gpu_busy_seconds_total"
        so_far = bed.metrics().value(counter, pod="hung")
        eventually(lambda: bed.metrics().value(counter, pod="hung") > so_far + 20, 60, 2)
    finally:
        bed.c.leaked_memory = 0
        bed.clear("team-a")
        bed.dra.offer([bed.c, bed.d])
        bed.d.busy_watts = bed.a.busy_watts
        plugin_config(4)
    assert found(bed, status=0) == set()
    assert found(bed, "--since", str(began)) == in_metrics
