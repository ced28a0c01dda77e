"""The ways a card is shared, and the resource names under which it is asked for."""

import re
from enum import StrEnum

from gpuledger.workloads.conventions import Conventions


class Sharing(StrEnum):
    EXCLUSIVE = "exclusive"
    TIME_SLICING = "time-slicing"
    MPS = "mps"
    FRACTION = "fraction"
    SHARED = "shared"
    DEPENDS_ON_NODE = "depends-on-node"


WHOLE_GPU = "nvidia.com/gpu"
SHARED_SUFFIX = ".shared"
MIG_PREFIX = "nvidia.com/mig-"
DRA_DRIVER = "gpu.nvidia.com"
DEVICE_CLASSES = ("gpu.nvidia.com", "mig.nvidia.com", "vfio.gpu.nvidia.com")
DEVICE_CLASS_PREFIX = "deviceclass.resource.kubernetes.io/"
ALIYUN_MEMORY = "aliyun.com/gpu-mem"
VOLCANO_NUMBER = "volcano.sh/vgpu-number"

_COUNTED = {
    WHOLE_GPU,
    WHOLE_GPU + SHARED_SUFFIX,
    "aliyun.com/gpu",
    *(DEVICE_CLASS_PREFIX + name for name in DEVICE_CLASSES),
}
_FOUR_SLICE_MODELS = re.compile(r"A30\b|RTX.PRO.6000", re.IGNORECASE)


def counts_devices(resource: str, conventions: Conventions) -> bool:
    """Whether one unit of the resource is one card, replica or MIG instance."""
    return resource in _COUNTED or resource.startswith(MIG_PREFIX) or resource in conventions.gpu_resources


def mig_profile_of(resource: str) -> str:
    return resource.removeprefix(MIG_PREFIX).removesuffix(SHARED_SUFFIX) if resource.startswith(MIG_PREFIX) else ""


def mig_fraction(profile: str, model: str) -> float | None:
    """The instance's part of the card's compute slices: `3g.20gb` has three, `1c.3g.20gb` one of those three."""
    slices = re.match(r"(\d)[cg]\.", profile)
    return int(slices[1]) / (4 if _FOUR_SLICE_MODELS.search(model) else 7) if slices else None


def is_reservation_namespace(namespace: str) -> bool:
    """KAI's pods there hold whole cards for the pods that ask for fractions. They are not tenants."""
    return namespace in ("kai-resource-reservation", "runai-reservation")
