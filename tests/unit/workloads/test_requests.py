import pytest

from gpuledger.workloads.claims import generated_claim_names
from gpuledger.workloads.conventions import Conventions
from gpuledger.workloads.objects import Meta
from gpuledger.workloads.quantity import InvalidObjectError
from gpuledger.workloads.requests import gpu_request, request_essentials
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
        ([("sidecar", 1), ("sidecar", 2)], [1], 4),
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
    assert request_of(made).demand.devices is None
    assert request_of(made, conventions=Conventions(gpu_resources=("acme.io/a100",))).demand.devices == 2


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
    "the first alternative that is a GPU": (
        [{"name": "gpu", "firstAvailable": [{"name": "nic", "deviceClassName": "nic.example.com"}, ALTERNATIVES[1]]}],
        [sharing_config("MPS", "gpu/big")],
        (4, "exclusive", ""),
    ),
    "a request's configuration covers its alternatives": (
        [{"name": "gpu", "firstAvailable": ALTERNATIVES}],
        [sharing_config("MPS", "gpu")],
        (2, "mps", ""),
    ),
    "the last configuration wins": (
        [device_request()],
        [sharing_config("MPS"), sharing_config("TimeSlicing")],
        (1, "time-slicing", ""),
    ),
    "another driver's configuration": (
        [device_request()],
        [{"opaque": sharing_config("MPS")["opaque"] | {"driver": "x"}}],
        (1, "exclusive", ""),
    ),
    "capacity under a strategy": (
        [device_request(capacity={"requests": {"memory": "8Gi"}})],
        [sharing_config("MPS")],
        (1, "mps", ""),
    ),
    "either of two profiles": (
        [
            device_request(
                device_class="mig.nvidia.com",
                selectors=[{"cel": {"expression": "a.profile == '1g.5gb' || a.profile == '2g.10gb'"}}],
            )
        ],
        [],
        (1, "exclusive", ""),
    ),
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


def by_claim(made, *containers, **spec):
    return request_of(pod("p", *containers, resourceClaims=claims_of(made), **spec), made)


SHARES = {
    "a template's cards are the pod's own": (claim("t", device_request(count=2), is_template=True), ("exclusive", 2)),
    "other pods may name the same claim": (claim("t"), (None, None)),
    "a MIG instance is not a card": (
        claim("t", device_request(device_class="mig.nvidia.com"), is_template=True),
        ("exclusive", None),
    ),
    "nor is a part of its capacity": (
        claim("t", device_request(capacity={"requests": {"memory": "1Gi"}}), is_template=True),
        ("fraction", None),
    ),
    "all of a node": (claim("t", device_request(allocationMode="All"), is_template=True), ("exclusive", None)),
}


@pytest.mark.parametrize(("made", "expected"), SHARES.values(), ids=SHARES)
def test_a_claim_has_a_share_only_where_whole_cards_are_the_pods_own(made, expected):
    demand = by_claim(made, container(claims=["t"])).demand
    assert (demand.sharing, demand.share) == expected


TWO = claim("t", device_request("a"), device_request("b", count=2), is_template=True)
SLICED = claim("t", config=[sharing_config("TimeSlicing")], is_template=True)
# name: (claim, what init containers use, what the others use, (count, sharing, share) of each, the pod's count)
USES = {
    "one request each": (TWO, [], ["t/a", "t/b"], [(1, "exclusive", 1), (2, "exclusive", 2)], 3),
    "the whole claim and a request of it": (TWO, [], ["t", "t/b"], [(3, "shared", 2), (2, "shared", 1)], 3),
    "a request that nobody uses is still allocated": (TWO, [], ["t/a"], [(1, "exclusive", 1)], 3),
    "an init container shares with nobody": (TWO, ["t/a"], ["t/a"], [(1, "exclusive", 1)] * 2, 3),
    "not even with those that share": (TWO, ["t/a"], ["t/a"] * 2, [(1, "exclusive", 1), *[(1, "shared", 0.5)] * 2], 3),
    "a strategy is kept": (SLICED, [], ["t", "t"], [(1, "time-slicing", 0.5)] * 2, 1),
    "a named claim": (claim("t"), [], ["t", "t"], [(1, "shared", None)] * 2, 1),
    "another entry's name": (TWO, [], ["other"], [], 3),
}


@pytest.mark.parametrize(("made", "inits", "mains", "of_each", "total"), USES.values(), ids=USES)
def test_each_container_gets_its_part_of_a_claim(made, inits, mains, of_each, total):
    first = [container(f"i{n}", claims=[each]) for n, each in enumerate(inits)]
    request = by_claim(made, *(container(f"c{n}", claims=[each]) for n, each in enumerate(mains)), initContainers=first)
    assert [(each.demand.devices, each.demand.sharing, each.demand.share) for each in request.containers] == of_each
    assert [each.claims for each in request.containers] == [["t"]] * len(of_each)
    assert request.demand.devices == total


def test_a_request_of_a_claim_that_is_not_found_is_unknown_too():
    request = request_of(pod("p", container(claims=["t/a"]), resourceClaims=claims_of(claim("t"))))
    assert [(each.demand.devices, each.asks[0].claim.source) for each in request.containers] == [(None, "t")]


def test_a_claims_count_that_is_no_number_is_named():
    with pytest.raises(InvalidObjectError, match=r"^count is 'two'"):
        by_claim(claim("t", device_request(count="two")))


def test_an_extra_device_class_counts_where_it_is_configured():
    made = claim("t", device_request(device_class="acme.io"))
    asking_pod = pod(resourceClaims=claims_of(made))
    assert request_of(asking_pod, made).claims == {}
    assert list(request_of(asking_pod, made, conventions=Conventions(gpu_resources=("acme.io",))).claims) == ["t"]


def test_a_running_pod_names_the_claims_that_were_made_for_it():
    made = pod(resourceClaims=claims_of(claim("named"), TWO, claim("late", is_template=True)))
    made["status"] = {"resourceClaimStatuses": [{"name": "t", "resourceClaimName": "p-t-x7k2p"}]}
    assert generated_claim_names(made) == {"named": "named", "t": "p-t-x7k2p"}


CORES, PERCENT, MEBIBYTES = "nvidia.com/gpucores", "nvidia.com/gpumem-percentage", "nvidia.com/gpumem"
# name: (limits, [(resource, count, share)])
FRACTIONS = {
    "the memory is the larger": ({GPU: 1, CORES: 30, PERCENT: 50}, [(GPU, 1, 0.5)]),
    "the cores are the larger, on each card": ({GPU: 2, CORES: 75, PERCENT: 50}, [(GPU, 2, 1.5)]),
    "no more than the card": ({CORES: 150}, [(GPU, 1, 1)]),
    "MiB are not in the share": ({CORES: 10, MEBIBYTES: 80000}, [(GPU, 1, 0.1)]),
    "Volcano's memory": (
        {"volcano.sh/vgpu-number": 2, "volcano.sh/vgpu-memory-percentage": 25},
        [("volcano.sh/vgpu-number", 2, 0.5)],
    ),
    "Aliyun's GiB are on one card": ({"aliyun.com/gpu-mem": 8}, [("aliyun.com/gpu-mem", 1, None)]),
}


@pytest.mark.parametrize(("limits", "expected"), FRACTIONS.values(), ids=FRACTIONS)
def test_a_fraction_is_the_larger_percentage(limits, expected):
    asks = request_of(asking(limits)).asks
    assert [(ask.source, ask.devices, ask.share) for ask in asks] == expected
    assert {ask.sharing for ask in asks} == {"fraction"}


MIG = "nvidia.com/mig-1g.10gb"
MIXED = node("n", {GPU: "8", MIG: "7"}, **sharing_labels(4), **{f"{MIG}.replicas": "1"})
# name: (each container's limits, (count, sharing, MIG profile, replicas, share))
TOGETHER = {
    "the same in two containers": ([{MIG: 1}, {MIG: 2}], (3, "exclusive", "1g.10gb", 1, 3 / 7)),
    "a replica and an instance": ([{GPU: 1, MIG: 1}], (2, "shared", "", None, 1 / 4 + 1 / 7)),
    "one that no node offers": ([{GPU: 1}, {"nvidia.com/mig-2g.20gb": 1}], (2, "depends-on-node", "", None, None)),
    "a share that is known in part": ([{GPU: 1, CORES: 30}, {GPU: 1, MEBIBYTES: 100}], (2, "fraction", "", None, None)),
    "none of a resource": ([{GPU: 0}], (0, None, "", None, None)),
}


@pytest.mark.parametrize(("limits", "expected"), TOGETHER.values(), ids=TOGETHER)
def test_several_requests_as_one(limits, expected):
    made = pod("p", *(container(f"c{n}", limits=each) for n, each in enumerate(limits)))
    assert tuple(request_of(made, MIXED).demand) == pytest.approx(expected)


def test_the_scheduler_counts_each_resource_by_itself():
    mains = (container("a", limits={MIG: 1}), container("b", limits={MIG: 2}))
    asks = request_of(pod("p", *mains, initContainers=[container("init", 2)])).asks
    assert {ask.source: ask.devices for ask in asks} == {GPU: 2, MIG: 3}


def test_a_card_beside_a_claim_that_is_not_found():
    demand = request_of(pod("p", container(gpus=1, claims=["t"]), resourceClaims=claims_of(claim("t"))), MIXED).demand
    assert (demand.devices, demand.sharing, demand.share) == (None, None, None)


def test_a_container_keeps_its_name_and_its_gpu_resources():
    resources = {"requests": {GPU: "2", "cpu": "1"}, "limits": {CORES: "30"}}
    (found,) = request_of(pod("p", container("cpu"), {"name": "fit", "resources": resources})).containers
    assert (found.name, found.resources) == ("fit", {GPU: 2, CORES: 30})


KAI = {
    "the first container by default": ({"gpu-fraction": "0.25"}, [("a", "gpu-fraction", 1, 0.25)]),
    "a whole card": ({"gpu-fraction": "1"}, [("a", "gpu-fraction", 1, 1)]),
    "a named container": ({"gpu-memory": "2000", "gpu-fraction-container-name": "b"}, [("b", "gpu-memory", 1, None)]),
    "another tool's gpu-memory": ({"gpu-memory": "high"}, []),
}


@pytest.mark.parametrize(("annotations", "expected"), KAI.values(), ids=KAI)
def test_kais_fraction_is_for_one_container(annotations, expected):
    found = request_of(pod("p", container("a"), container("b"), annotations=annotations)).containers
    assert [(each.name, ask.source, ask.devices, ask.share) for each in found for ask in each.asks] == expected


@pytest.mark.parametrize(
    ("annotations", "message"),
    [
        ({"gpu-fraction": "0"}, "gpu-fraction is '0', not a fraction of one card"),
        ({"gpu-fraction": "1.5"}, "gpu-fraction is '1.5', not a fraction of one card"),
        ({"gpu-fraction": "half"}, "gpu-fraction is 'half', not a quantity"),
        ({"gpu-memory": "1", "gpu-fraction-num-devices": "x"}, "gpu-fraction-num-devices is 'x', not a whole number"),
    ],
)
def test_a_fraction_that_kai_refuses_is_an_error(annotations, message):
    with pytest.raises(InvalidObjectError) as raised:
        request_of(pod(annotations=annotations))
    assert str(raised.value) == message


def test_kais_fraction_on_a_pod_with_no_container_is_for_nobody():
    assert request_of(pod(annotations={"gpu-fraction": "0.5"}) | {"spec": {}}).asks == []


OURS = {"name": "gpuledger-reader", "command": ["gpuledger-reader"], "restartPolicy": "Always"}
SIDECARS = {
    "ours only looks at the claim": ({}, ["main"]),
    "a namesake with another command": ({"command": ["train"]}, ["gpuledger-reader", "main"]),
    "our command under another name": ({"name": "x"}, ["x", "main"]),
    "a plain init container": ({"restartPolicy": None}, ["gpuledger-reader", "main"]),
    "one that asks for a card": ({"resources": {"limits": {GPU: 1}}}, ["gpuledger-reader", "main"]),
}


@pytest.mark.parametrize(("change", "expected"), SIDECARS.values(), ids=SIDECARS)
def test_only_our_own_sidecar_is_left_out(change, expected):
    request = by_claim(TWO, container(claims=["t"]), initContainers=[container(claims=["t"]) | OURS | change])
    assert [each.name for each in request.containers] == expected


def test_the_essentials_of_a_spec_are_all_that_a_request_depends_on():
    kept = {
        "nodeName": "n",
        "nodeSelector": {"a": "b"},
        "affinity": {"nodeAffinity": {}},
        "resourceClaims": claims_of(TWO),
    }
    main = {"name": "main", "resources": {"limits": {GPU: "1"}}}
    spec = pod("p", container(gpus=1), initContainers=[OURS | {"image": "x"}], volumes=[], **kept)["spec"]
    assert request_essentials(spec) == kept | {"initContainers": [OURS], "containers": [main]}
