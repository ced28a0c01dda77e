"""Claims on the real kubelet, for both readers."""

import pytest

from tests.testbed.kube import create, kubectl, namespace
from tests.testbed.objects import C, D, claim, claims_of, container, device_request, job, ours, pod, sharing_config
from tests.testbed.processes import eventually

GIB = 1024**3
SIDECAR = {"gpuledger.io/sidecar": "true"}


@pytest.fixture(autouse=True)
def _team(bed):
    yield namespace("team-a")
    bed.clear("team-a")


def test_a_job_by_claim_has_the_labels_of_one_by_plugin_in_both_readers(bed):
    template = create(claim("one", is_template=True))
    by_claim = job(
        "by-claim", container(claims=["one"], load="0.6,5"), labels=SIDECAR, resourceClaims=claims_of(template)
    )
    (running,) = bed.start(by_claim)
    bed.start(job("by-plugin", container(gpus=1, load="0.6,5")), on=[bed.a])
    assert ours(running).items() >= {"gpu-count": "1", "gpu-sharing": "exclusive", "gpu-share": "1"}.items()
    assert running["spec"]["initContainers"][0]["resources"]["claims"] == [{"name": "one"}]

    def measured():
        node, inside = bed.metrics(), bed.scrape(running)
        found = [node.one("container_gpu_utilization_ratio", job_name=name) for name in ("by-claim", "by-plugin")]
        found.append(inside.one("sidecar_container_gpu_utilization_ratio"))
        assert [each.value for each in found] == [pytest.approx(0.6)] * 3
        return node, inside, *(each.labels for each in found)

    node, inside, claimed, plugged, from_inside = eventually(measured, 60, 0.5)
    assert claimed["gpu_uuid"] in (C, D) and claimed["allocator"] == "dra"
    assert from_inside == claimed
    differing = {name for name in claimed if claimed[name] != plugged[name]}
    assert differing == {"allocator", "sharing", "gpu_uuid", "job_name", "pod", "pod_uid"}
    # The sidecar lists the claim too, and takes no part of it.
    assert node.value("container_gpu_held_ratio", job_name="by-claim") == 1
    assert inside.value("sidecar_container_gpu_memory_used_bytes") == 5 * GIB


def test_a_claim_shared_by_two_pods_is_held_once(bed):
    shared = create(claim("sliced", config=[sharing_config("TimeSlicing")]))
    for name, load in (("left", "0.7,3"), ("right", "0,1")):
        bed.start(pod(name, container(claims=["sliced"], load=load), resourceClaims=claims_of(shared)))

    def split():
        metrics = bed.metrics()
        held = metrics.find("container_gpu_held_ratio", sharing="time-slicing")
        assert {each.labels["pod"]: each.value for each in held} == {"left": 0.5, "right": 0.5}
        assert metrics.value("container_gpu_utilization_ratio", pod="left") == pytest.approx(0.7)
        assert metrics.value("container_gpu_utilization_ratio", pod="right") == 0
        assert metrics.total("container_gpu_requested_devices") == 1

    eventually(split, 60, 0.5)


def test_each_container_holds_only_its_own_request_of_a_claim(bed):
    pair = create(claim("pair", device_request("a"), device_request("b")))
    containers = (
        container("first", claims=["pair/a"], load="0.2,1"),
        container("second", claims=["pair/b"], load="0.9,1"),
    )
    bed.start(pod("split", *containers, resourceClaims=claims_of(pair)))

    def one_card_each():
        metrics = bed.metrics()
        first, second = (metrics.one("container_gpu_utilization_ratio", container=name) for name in ("first", "second"))
        assert (first.value, second.value) == pytest.approx((0.2, 0.9))
        assert {first.labels["gpu_uuid"], second.labels["gpu_uuid"]} == {C, D}
        assert [each.value for each in metrics.find("container_gpu_held_ratio", allocator="dra")] == [1, 1]

    eventually(one_card_each, 60, 0.5)


def test_the_reader_can_reach_the_cards_by_an_admin_claim_that_holds_none(bed):
    kubectl("label", "namespace", "gpuledger", "resource.kubernetes.io/admin-access=true")
    bed.install("reader.adminClaim=true")
    try:
        template = create(claim("own", is_template=True))
        bed.start(pod("tenant", container(claims=["own"], load="0.4,1"), resourceClaims=claims_of(template)))

        def only_the_tenant_holds():
            metrics = bed.metrics()
            assert [each.labels["pod"] for each in metrics.find("container_gpu_held_ratio")] == ["tenant"]
            assert metrics.value("container_gpu_utilization_ratio", pod="tenant") == pytest.approx(0.4)
            assert metrics.total("container_gpu_requested_devices") == 1

        eventually(only_the_tenant_holds, 60, 0.5)
    finally:
        bed.install()
        eventually(lambda: bed.metrics().find("gpu_utilization_ratio", gpu_uuid=bed.a.uuid), 60, 0.5)
