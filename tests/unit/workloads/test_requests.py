import pytest

from gpuledger.workloads.conventions import Conventions
from gpuledger.workloads.objects import Meta
from gpuledger.workloads.quantity import InvalidObjectError
from gpuledger.workloads.requests import gpu_request
from tests.testbed.cases import REQUESTS, asking
from tests.testbed.objects import (
    GPU,
    claim,
    claims_of,
    container,
    device_request,
    node,
    pod,
    sharing_config,
    sharing_labels,
)
from tests.testbed.simulated import capture
from tests.testbed.webhook import Cluster


def request_of(made, *objects, conventions=None):
    cluster = Cluster(objects)
    return gpu_request(Meta.of(made), made["spec"], cluster, cluster.nodes(), conventions or Conventions())


@pytest.mark.parametrize(("made", "expected"), REQUESTS.values(), ids=REQUESTS)
def test_each_way_of_asking_is_understood(made, expected):
    demand = request_of(made).demand
    assert (demand.devices, demand.sharing, demand.mig_profile, demand.share) == expected


@pytest.mark.parametrize(
    ("inits", "mains", "expected"),
    [
        ([("plain", 1)], [2, 1], 3),
        ([("plain", 4)], [1], 4),
        ([("sidecar", 1), ("plain", 2)], [1], 3),
        ([("plain", 2), ("sidecar", 1)], [1], 2),
        ([("sidecar", 1)], [1], 2),
    ],
)
def test_the_pods_total_is_the_schedulers(inits, mains, expected):
    policies = {"plain": {}, "sidecar": {"restartPolicy": "Always"}}
    first = [container(f"i{n}", gpus, **policies[kind]) for n, (kind, gpus) in enumerate(inits)]
    made = pod("p", *(container(f"c{n}", gpus) for n, gpus in enumerate(mains)), initContainers=first)
    demand = request_of(made, node("n", {GPU: "32"}, **sharing_labels(4))).demand
    assert (demand.devices, demand.share) == (expected, expected / 4)


@pytest.mark.parametrize("amount", ["0.5", "-1", "one", "1e99", True, [1], "１"])  # noqa: RUF001
def test_an_amount_that_no_cluster_accepts_is_an_error(amount):
    with pytest.raises(InvalidObjectError, match=r"nvidia\.com/gpu is .*not a whole number"):
        request_of(asking({GPU: amount}))


def test_an_extra_resource_name_counts_only_where_it_is_configured():
    made = asking({"acme.io/a100": "2"})
    assert request_of(made).demand.devices == 0
    assert request_of(made, conventions=Conventions(gpu_resources=("acme.io/a100",))).demand.devices == 2


def term(key, operator, *values, part="matchExpressions"):
    return {part: [{"key": key, "operator": operator, "values": list(values)}]}


def affinity(*terms):
    return {
        "affinity": {
            "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": list(terms)}}
        }
    }


NODES = (
    node("four", {GPU: "8"}, pool="dev", size="4", **sharing_labels(4)),
    node("eight", {GPU: "16"}, pool="dev", size="8", **sharing_labels(8)),
    node("mps", {GPU: "8"}, pool="serve", **sharing_labels(4, "mps")),
    node("whole", {GPU: "2"}, pool="train", **sharing_labels(1)),
    node("unlabelled", {GPU: "2"}, pool="bare"),
    node("cpu", {GPU: "0"}, pool="train"),
)
NARROWING = {
    "any node": ({}, ("depends-on-node", None, None)),
    "node name": ({"nodeName": "four"}, ("time-slicing", 4, 0.25)),
    "selector": ({"nodeSelector": {"pool": "train"}}, ("exclusive", 1, 1)),
    "replicas differ": ({"nodeSelector": {"pool": "dev"}}, ("time-slicing", None, None)),
    "strategies differ": (affinity(term("size", "In", "4"), term("pool", "In", "serve")), ("shared", 4, 0.25)),
    "greater than": (affinity(term("size", "Gt", "5")), ("time-slicing", 8, 0.125)),
    "not in": (affinity(term("pool", "NotIn", "dev", "train", "bare")), ("mps", 4, 0.25)),
    "by field": (affinity(term("metadata.name", "In", "eight", part="matchFields")), ("time-slicing", 8, 0.125)),
    "a node that does not say": ({"nodeName": "unlabelled"}, ("depends-on-node", None, None)),
    "no node fits": ({"nodeSelector": {"pool": "none"}}, ("depends-on-node", None, None)),
}


@pytest.mark.parametrize(("spec", "expected"), NARROWING.values(), ids=NARROWING)
def test_sharing_is_what_every_possible_node_agrees_on(spec, expected):
    demand = request_of(pod(**spec), *NODES).demand
    assert (demand.sharing, demand.replicas, demand.share) == expected


@pytest.mark.parametrize(
    ("config", "resource", "expected"),
    [
        ("exclusive", GPU, ("exclusive", 1)),
        ("time-slicing", GPU, ("time-slicing", 0.25)),
        ("time-slicing-renamed", f"{GPU}.shared", ("time-slicing", 0.25)),
    ],
)
def test_the_labels_of_nvidias_own_feature_discovery_are_read(config, resource, expected):
    labelled = node("n", {resource: "8"}, **capture(f"device-plugin-{config}/gfd-labels.json"))
    demand = request_of(asking({resource: "1"}), labelled).demand
    assert (demand.sharing, demand.share) == expected


def test_mig_under_the_single_strategy_is_a_part_of_a_card():
    labels = {f"{GPU}.product": "NVIDIA-A30-MIG-1g.6gb-SHARED", **sharing_labels(2)}
    demand = request_of(pod(), node("n", {GPU: "8"}, **labels)).demand
    assert (demand.mig_profile, demand.sharing, demand.share) == ("1g.6gb", "time-slicing", 1 / 8)


def test_several_shared_replicas_are_warned_of_and_several_cards_are_not():
    assert "2 shared replicas" in request_of(asking({f"{GPU}.shared": "2"})).warnings[0]
    assert request_of(asking({GPU: "2"})).warnings == []


MIG_SELECTOR = [{"cel": {"expression": "device.attributes['gpu.nvidia.com'].profile == '1g.5gb'"}}]
ALTERNATIVES = [
    {"name": "big", "deviceClassName": "gpu.nvidia.com", "count": 2},
    {"name": "small", "deviceClassName": "gpu.nvidia.com", "count": 4},
]
CLAIMS = {
    "exactly": ([device_request(count=2)], [], (2, "exclusive", "")),
    "v1beta1": ([{"name": "gpu", "deviceClassName": "gpu.nvidia.com"}], [], (1, "exclusive", "")),
    "first available": (
        [{"name": "gpu", "firstAvailable": ALTERNATIVES}],
        [sharing_config("MPS", "gpu/big")],
        (2, "mps", ""),
    ),
    "all": ([device_request(allocationMode="All")], [], (None, "exclusive", "")),
    "time-slicing": ([device_request()], [sharing_config("TimeSlicing")], (1, "time-slicing", "")),
    "configuration of another request": ([device_request()], [sharing_config("MPS", "other")], (1, "exclusive", "")),
    "consumable capacity": ([device_request(capacity={"requests": {"memory": "8Gi"}})], [], (1, "fraction", "")),
    "MIG": ([device_request(device_class="mig.nvidia.com", selectors=MIG_SELECTOR)], [], (1, "exclusive", "1g.5gb")),
    "admin access": ([device_request(adminAccess=True)], [], (0, None, "")),
    "compute domain": ([device_request(device_class="compute-domain-default-channel.nvidia.com")], [], (0, None, "")),
}


@pytest.mark.parametrize(("requests", "config", "expected"), CLAIMS.values(), ids=CLAIMS)
def test_each_form_of_claim_is_understood(requests, config, expected):
    template = claim("t", *requests, config=config, is_template=True)
    assert (
        request_of(pod("p", container(claims=["t"]), resourceClaims=claims_of(template)), template).demand[:3]
        == expected
    )


def test_a_claim_shared_by_containers_counts_once():
    template = claim("t", is_template=True)
    request = request_of(
        pod("p", container("a", claims=["t"]), container("b", claims=["t"]), resourceClaims=claims_of(template)),
        template,
    )
    assert (request.demand.devices, request.demand.share) == (1, 1)
    assert [(each.demand.sharing, each.demand.share) for each in request.containers] == [("shared", 0.5)] * 2


def test_a_claim_that_is_not_found_is_unknown_and_not_zero():
    assert request_of(pod("p", container(claims=["t"]), resourceClaims=claims_of(claim("t")))).demand.devices is None
