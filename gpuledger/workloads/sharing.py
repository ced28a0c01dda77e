"""The ways a card is shared, and the resource names under which it is asked for."""

import re
from collections.abc import Mapping
from enum import StrEnum

from gpuledger.units import GIB
from gpuledger.workloads.conventions import Conventions
from gpuledger.workloads.quantity import parse_quantity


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
VOLCANO_CARDS = "volcano.sh/gpu-number"
MPS_DAEMON_PODS = ".*mps-control-daemon.*"  # as NVIDIA's device plugin and its DRA driver name them

COUNTED_RESOURCES = {
    WHOLE_GPU,
    WHOLE_GPU + SHARED_SUFFIX,
    "aliyun.com/gpu",
    VOLCANO_CARDS,
    *(DEVICE_CLASS_PREFIX + name for name in DEVICE_CLASSES),
}
# Compute slices, from NVIDIA's MIG user guide. The other cards have seven, and eight slices of memory.
MIG_SLICES = {
    re.compile(r"A30\b|RTX.PRO.6000", re.IGNORECASE): 4,
    re.compile(r"RTX.PRO.(5000|4500)|\bThor\b", re.IGNORECASE): 2,
}
_PROFILE = re.compile(r"(?:([1-9])c\.)?([1-9])g\.(\d{1,4})gb")
# Where the card's size is not known: the gigabytes of the 1g profiles that take two slices of memory, on which models.
DOUBLE_MEMORY = {10: "40GB", 20: "", 24: "H100|H800|H20|PG506", 35: "H200", 36: "", 45: "", 47: "", 67: "", 70: ""}
# Plugins for virtual machines name a resource after the chip, as in GA102GL_A10. NICs and NVSwitches are not cards.
_PASSTHROUGH = re.compile(r"nvidia\.com/(pgpu|[A-Z]{2}\d{2,3}[A-Z]{0,3}_(?!.*(NVSWITCH|AUDIO)).*)", re.IGNORECASE)

# The chart's CEL and our PromQL take these patterns too, so they keep to RE2 and let any mark stand between words:
# kube-state-metrics writes each as `_`. They are for names in lower case.
_START, _END = "(^|[^a-z0-9])", "($|[^a-z0-9])"
_MODELS = "g?[abhlpv][124]00|[hb]20|a(10g?|16|30|40|800)|h800|l40?s?|t4|g?b300|rtx[a-z0-9]*|tesla|geforce|quadro|radeon"
GPU_WORDS = f"gpu|vram|{_START}(v?cuda|(mig|mps|{_MODELS}){_END})|^nvidia.com.(grid|nvidia|[a-z]{{2}}[0-9]{{3}}[a-z]*)_"
# What comes with GPUs and is named after them: networks, fabrics, the right to monitor, and our own keys.
NO_GPU_WORDS = (
    "rdma|gpu.?direct|infiniband|nvswitch|compute.?domain|network|gpu.net|monitoring|audio|gpuledger"
    f"|{_START}(roce|ib|nics?|efa|imex|gdr|gds|hostdev|no.?gpu|non.?gpu)[0-9]*{_END}"
)
_GPU_WORDS, _NO_GPU_WORDS = re.compile(GPU_WORDS), re.compile(NO_GPU_WORDS)


def looks_like_gpu(name: str) -> bool:
    """Whether the name of a resource, an annotation or a DeviceClass speaks of a GPU or a part of one, known or not."""
    name = name.lower()
    return _GPU_WORDS.search(name) is not None and _NO_GPU_WORDS.search(name) is None


def counts_devices(resource: str, conventions: Conventions) -> bool:
    """Whether one unit of the resource is one card, replica or MIG instance."""
    return resource in COUNTED_RESOURCES or resource.startswith(MIG_PREFIX) or resource in conventions.gpu_resources


def asked_memory(resources: Mapping[str, object]) -> int:
    """The bytes on each card that a container asks of HAMi or Volcano, where it names them."""
    mebibytes = (parse_quantity(resources.get(name)) for name in ("nvidia.com/gpumem", "volcano.sh/vgpu-memory"))
    return int(next(filter(None, mebibytes), 0)) * 1024**2


def passes_cards_through(resource: str) -> bool:
    return _PASSTHROUGH.fullmatch(resource) is not None


def mig_profile_of(resource: str) -> str:
    return resource.removeprefix(MIG_PREFIX).removesuffix(SHARED_SUFFIX) if resource.startswith(MIG_PREFIX) else ""


def mig_slices(model: str) -> int:
    return next((slices for models, slices in MIG_SLICES.items() if models.search(model)), 7)


def mig_fraction(profile: str, model: str) -> float | None:
    """The instance's part of the card's compute slices: `3g.20gb` has three, `1c.3g.20gb` one of those three."""
    slices = re.match(r"(\d)[cg]\.", profile)
    return min(int(slices[1]) / mig_slices(model), 1.0) if slices else None


def mig_share(profile: str, model: str, card_memory: float | None = None) -> float | None:
    """What the instance takes from others: its part of the compute slices or of the memory, whichever is more."""
    compute, parts = mig_fraction(profile, model), _PROFILE.match(profile)
    if compute is None or parts is None or mig_slices(model) != 7:
        return compute
    slices, gigabytes = int(parts[2]), int(parts[3])
    if card_memory:
        eighths = min(round(8 * gigabytes * GIB / card_memory), 8)
    else:
        is_double = slices == 1 and gigabytes in DOUBLE_MEMORY and re.search(DOUBLE_MEMORY[gigabytes], model)
        eighths = slices + 1 if is_double or slices == 3 else slices
    return max(compute, eighths / 8 * int(parts[1] or slices) / slices)


def is_reservation_namespace(namespace: str) -> bool:
    """Where KAI and Run:ai keep their reservation pods by default."""
    return namespace in ("kai-resource-reservation", "runai-reservation")
