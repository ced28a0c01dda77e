"""Whether the one holder that dcgm-exporter names has all of its card."""

import pytest

from gpuledger.sources.dcgm.known_pods import KnownPod
from gpuledger.sources.dcgm.labels import Device, Holder
from gpuledger.sources.dcgm.sharing import NodeEvidence, Tenancy
from gpuledger.workloads.identity import Identity

GPU, RENAMED, MIG = "nvidia.com/gpu", "nvidia.com/gpu.shared", "nvidia.com/mig-1g.10gb"


@pytest.mark.parametrize(
    ("indexes", "advertised", "asked", "expected"),
    [
        ("01", {GPU: 2}, [GPU, GPU], Tenancy.WHOLE),
        ("01", {GPU: 8}, [GPU], Tenancy.SHARED),
        ("01", {}, [GPU, GPU, GPU], Tenancy.SHARED),
        ("05", {GPU: 8}, [GPU, GPU], Tenancy.WHOLE),  # the free cards are left out
        ("012", {GPU: 4}, [GPU], Tenancy.WHOLE),  # one card is lost
        ("01", {GPU: 1, RENAMED: 4}, [RENAMED], Tenancy.SHARED),
        ("01", {GPU: 1, RENAMED: 4}, [GPU, RENAMED, RENAMED], Tenancy.WHOLE),
        ("01", {GPU: 2, MIG: 14}, [GPU, MIG, MIG], Tenancy.WHOLE),
    ],
)
def test_what_the_node_offers_and_its_pods_ask_for_tells(indexes, advertised, asked, expected):
    pods = [KnownPod("ns", f"p{at}", "", "n", Identity(), {"main": {each: 1}}) for at, each in enumerate(asked)]
    evidence = NodeEvidence({Device(f"GPU-{each}"): each for each in indexes}, {("ns", "p0")}, pods, advertised)
    assert evidence.tenancy(Device("GPU-0"), [Holder("ns", "p0", "main")], 0.5) is expected
