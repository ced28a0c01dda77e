import pytest

from gpuledger.workloads.sharing import (
    asked_memory,
    is_reservation_namespace,
    looks_like_gpu,
    mig_fraction,
    mig_share,
    passes_cards_through,
)

GIB = 1024**3
A100, H100 = "NVIDIA-A100-SXM4-40GB", "NVIDIA-H100-80GB-HBM3"
# name: (profile, model, the card's GiB, its part of the compute slices, its share)
INSTANCES = {
    "the smallest": ("1g.5gb", A100, 40, 1 / 7, 1 / 7),
    "the smallest of a larger card": ("1g.10gb", H100, 80, 1 / 7, 1 / 7),
    "twice the memory": ("1g.10gb", A100, 40, 1 / 7, 1 / 4),
    "twice the memory of a larger card": ("1g.20gb", H100, 80, 1 / 7, 1 / 4),
    "two slices": ("2g.20gb", H100, 80, 2 / 7, 2 / 7),
    "three slices take half of the memory": ("3g.20gb", A100, 40, 3 / 7, 1 / 2),
    "four slices": ("4g.20gb", A100, 40, 4 / 7, 4 / 7),
    "the whole card": ("7g.40gb", A100, 40, 1, 1),
    "a third of an instance": ("1c.3g.20gb", A100, 40, 1 / 7, 1 / 6),
    "two thirds of it": ("2c.3g.20gb", A100, 40, 2 / 7, 1 / 3),
    "an A30 has four slices": ("1g.6gb", "NVIDIA-A30", 24, 1 / 4, 1 / 4),
    "half of an A30": ("2g.12gb", "NVIDIA A30", 24, 1 / 2, 1 / 2),
    "a profile of a larger card": ("7g.40gb", "NVIDIA-A30", 24, 1, 1),
    "no profile": ("all", A100, 40, None, None),
    "no memory in the name": ("2g.", A100, 40, 2 / 7, 2 / 7),
}


@pytest.mark.parametrize(("profile", "model", "gib", "compute", "share"), INSTANCES.values(), ids=INSTANCES)
def test_an_instance_takes_the_larger_of_its_compute_and_its_memory(profile, model, gib, compute, share):
    assert mig_fraction(profile, model) == pytest.approx(compute)
    assert mig_share(profile, model) == pytest.approx(share)
    assert mig_share(profile, model, gib * GIB) == pytest.approx(share)


@pytest.mark.parametrize(
    ("profile", "gib", "share"),
    [("1g.10gb", 40, 1 / 4), ("1g.12gb", 94, 1 / 7), ("3g.47gb", 94, 1 / 2), ("7g.80gb", 70, 1)],
)
def test_the_cards_size_decides_where_its_model_is_not_known(profile, gib, share):
    assert mig_share(profile, "", gib * GIB) == pytest.approx(share)


@pytest.mark.parametrize(
    ("resources", "expected"),
    [({"nvidia.com/gpumem": "3k"}, 3000 * 2**20), ({"volcano.sh/vgpu-memory": 1024}, GIB), ({"nvidia.com/gpu": 1}, 0)],
)
def test_hami_and_volcano_ask_for_memory_in_mib(resources, expected):
    assert asked_memory(resources) == expected


def test_only_cards_are_passed_through():
    names = ("pgpu", "GA102GL_A10", "GH100_H100_NVSWITCH", "gpu")
    assert [passes_cards_through(f"nvidia.com/{name}") for name in names] == [True, True, False, False]


def test_the_namespaces_of_reservation_pods():
    names = ("kai-resource-reservation", "runai-reservation", "kai-scheduler")
    assert list(map(is_reservation_namespace, names)) == [True, True, False]


GPU_LIKE = """nvidia.com/gpu amd.com/gpu gpu.intel.com/i915 tencent.com/vcuda-core tke.cloud.tencent.com/qgpu-memory
    nvidia.com/mig-1g.5gb nvidia.com/A100 nvidia.com/GRID_T4-1Q nvidia.com/GA102GL_A10 acme.io/h100-80gb gpu-fraction
    tensor-fusion.ai/vram-request gpu.amd.com aliyun_com_gpu_core_percentage"""
LOOK_ALIKES = """cpu memory hugepages-2Mi rdma/gpu_ib nvidia.com/hostdev nvidia.com/mlnxnics acme.io/gpudirect-nic
    networking.gke.io.networks/gpu-1 compute-domain-default-channel.nvidia.com nvidia.com/GH100_H100_NVSWITCH
    gpu.intel.com/i915_monitoring gpuledger.io/gpu-count vpc.amazonaws.com/efa acme.io/migration koordinator.sh/rdma"""


def test_a_name_looks_like_a_gpu_unless_it_is_of_what_comes_with_one():
    assert list(filter(looks_like_gpu, GPU_LIKE.split() + LOOK_ALIKES.split())) == GPU_LIKE.split()
