"""Koordinator's and Volcano's requests, consumable shares, and requests that cannot be read, as admission sees them."""

import json

import pytest

from tests.testbed.card_pickers import KOORDINATOR_NODE, VOLCANO_NODE, koordinator
from tests.testbed.cases import asking
from tests.testbed.dra import SHARES, consumable_slice
from tests.testbed.objects import GPU, claim, claims_of, container, device_request, node, obj, ours, pod
from tests.testbed.webhook import InProcess


def demand(made, *objects):
    found = ours(InProcess(*objects).admit(made))
    return tuple(found.get(f"gpu-{key}") for key in ("count", "sharing", "share"))


def halves(limits):
    return pod("p", container("a", limits=limits), container("b", limits=limits))


NODES = node("k", KOORDINATOR_NODE), node("v", VOLCANO_NODE)
PICKED = {
    "cores alone": (asking(koordinator(core=50)), ("1", "fraction", "0.5")),
    "the short form": (asking({"koordinator.sh/gpu": "50"}), ("1", "fraction", "0.5")),
    "whole cards": (asking({"koordinator.sh/gpu": "200"}), ("2", "exclusive", "2")),
    "the larger percentage": (asking(koordinator(core=30, memory_ratio=60)), ("1", "fraction", "0.6")),
    "bytes, by the nodes' cards": (asking(koordinator(core=10, memory="12Gi")), ("1", "fraction", "0.25")),
    "parts of two cards": (
        asking(koordinator(core=100, memory_ratio=100) | {"koordinator.sh/gpu.shared": "2"}),
        ("2", "fraction", "1"),
    ),
    "two containers on one card": (halves(koordinator(memory_ratio=25)), ("1", "fraction", "0.5")),
    "Volcano's memory, in the nodes' unit": (asking({"volcano.sh/gpu-memory": "1200"}), ("1", "fraction", "0.25")),
    "Volcano's memory for two containers": (halves({"volcano.sh/gpu-memory": "1200"}), ("1", "fraction", "0.5")),
    "Volcano's whole cards": (asking({"volcano.sh/gpu-number": "2"}), ("2", "exclusive", "2")),
}


@pytest.mark.parametrize(("made", "expected"), PICKED.values(), ids=PICKED)
def test_koordinators_and_volcanos_requests_are_read(made, expected):
    assert demand(made, *NODES) == expected


def test_memory_has_no_share_where_no_node_says_how_large_a_card_is():
    assert demand(asking({"volcano.sh/gpu-memory": "1200"})) == ("1", "fraction", None)


def claiming(*objects, name="t", **request):
    template = claim(name, device_request(**request), is_template=True)
    return pod("p", container(claims=[name]), resourceClaims=claims_of(template)), template, *objects


def annotated(key, value, gpus=0):
    return (pod("p", container(gpus=gpus), annotations={key: value}),)


def device_class(name, driver):
    spec = {"selectors": [{"cel": {"expression": f"device.driver == '{driver}'"}}]}
    return obj("resource.k8s.io/v1", "DeviceClass", name, namespace="", spec=spec)


UNREAD = {
    "tencent.com/vcuda-core": (asking({"tencent.com/vcuda-core": "30"}),),
    "acme.io/gpu-memory": (asking({GPU: "1", "acme.io/gpu-memory": "8Gi"}),),
    "sharedgpu/gpu_request": annotated("sharedgpu/gpu_request", "0.5"),
    "gpu.amd.com": claiming(device_class="gpu.amd.com"),
    "fast": claiming(device_class("fast", "gpu.intel.com"), device_class="fast"),
}


@pytest.mark.parametrize(("name", "objects"), UNREAD.items(), ids=UNREAD)
def test_a_request_that_cannot_be_read_has_no_count_and_a_warning(name, objects):
    webhook = InProcess(*objects[1:])
    found = ours(webhook.admit(objects[0]))
    assert "job" in found and not found.keys() & {"gpu-count", "gpu-sharing", "gpu-share"}
    assert json.loads(found["gpu-requests"])["main"]["unread"] == [name]
    (warning,) = webhook.warnings
    assert name in warning and "conventions.gpuResources" in warning


NO_REQUEST = {
    "RDMA": (asking({"rdma/gpu_ib": "1"}),),
    "none of it": (asking({"amd.com/gpu": "0"}),),
    "a model": annotated("acme.io/gpu-kind", "a100"),
    "a version": annotated("acme.io/cuda-version", "12.4"),
    "Arena's total of the job": annotated("requestGPUsOfJobOwner", "2"),
    "an amount of 0": annotated("acme.io/gpus", "0.0"),
    "a compute domain": claiming(device_class="compute-domain-default-channel.nvidia.com"),
    "a NIC named after its GPU": claiming(device_class("by-gpu", "dra.net"), device_class="by-gpu"),
}


@pytest.mark.parametrize("objects", NO_REQUEST.values(), ids=NO_REQUEST)
def test_a_look_alike_is_no_request(objects):
    assert ours(InProcess(*objects[1:]).admit(objects[0])) == {}


def test_an_annotation_does_not_make_a_known_request_unknown():
    assert demand(*annotated("acme.io/gpu-count", "8", gpus=1))[0] == "1"


def asks(**amounts):
    return {"capacity": {"requests": amounts}}


QUARTERS, WHOLE = consumable_slice("a", SHARES), consumable_slice("b", {}, is_consumable=False)
BY_MEMORY = consumable_slice("a", {"memory": {"default": "48Gi", "validValues": ["12Gi", "24Gi", "48Gi"]}})
IN_STEPS = consumable_slice("a", {"memory": {"default": "0", "validRange": {"min": "0", "step": "6Gi"}}})
CONSUMED = {
    "the default share": (claiming(QUARTERS), ("1", "fraction", "0.25")),
    "two shares of each of two": (claiming(QUARTERS, count=2, **asks(shares="2")), ("2", "fraction", "1")),
    "more of the memory than of the shares": (claiming(QUARTERS, **asks(memory="24Gi")), ("1", "fraction", "0.5")),
    "all of the shares": (claiming(QUARTERS, **asks(shares="4")), ("1", "exclusive", "1")),
    "all of the memory by default": (claiming(BY_MEMORY), ("1", "exclusive", "1")),
    "the next valid amount": (claiming(BY_MEMORY, **asks(memory="13Gi")), ("1", "fraction", "0.5")),
    "the next step": (claiming(IN_STEPS, **asks(memory="1Gi")), ("1", "fraction", "0.125")),
    "no limit on the sharers": (claiming(IN_STEPS), ("1", "shared", None)),
    "nodes that differ": (claiming(QUARTERS, WHOLE), ("1", "depends-on-node", None)),
    "of which only one has shares": (claiming(QUARTERS, WHOLE, **asks(shares="1")), ("1", "fraction", "0.25")),
    "an amount only selects a whole card": (claiming(WHOLE, **asks(memory="1Gi")), ("1", "exclusive", "1")),
}


@pytest.mark.parametrize(("objects", "expected"), CONSUMED.values(), ids=CONSUMED)
def test_a_claim_takes_what_the_slices_say(objects, expected):
    assert demand(*objects) == expected


def test_a_pod_that_names_its_node_gets_that_nodes_answer():
    made, *objects = claiming(QUARTERS, WHOLE)
    assert demand(made | {"spec": made["spec"] | {"nodeName": "a"}}, *objects) == ("1", "fraction", "0.25")
