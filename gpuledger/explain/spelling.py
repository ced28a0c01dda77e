"""What the writer of a manifest probably meant. Pure."""

import difflib
import re
from collections.abc import Sequence
from functools import lru_cache

from gpuledger.explain import other_kinds
from gpuledger.workloads.frameworks import DECLARED_KINDS
from gpuledger.workloads.kinds import CLAIM_TEMPLATE, POD, RESOURCE_CLAIM, Kind
from gpuledger.workloads.objects import Json, api_group, text
from gpuledger.workloads.sharing import WHOLE_GPU

_READ = (POD, *(kind.api for kind in (*DECLARED_KINDS.values(), *other_kinds.KINDS) if kind.api))
_KINDS = (*_READ, RESOURCE_CLAIM, CLAIM_TEMPLATE)
_VERSION = re.compile(r"v\d+((alpha|beta)\d+)?")
# Real kinds whose names are close to one that we read.
_NO_SLIPS = ("Service", "PodClique", "PodTemplate", "ResourceSlice", "ResourceClass", "ControllerRevision")

# The fields on the way to a request, and those that say how many pods make it.
_ON_THE_WAY = (
    *("spec", "template", "jobTemplate", "metadata", "annotations", "containers", "initContainers", "resources"),
    *("limits", "requests", "resourceClaims", "devices", "exactly", "firstAvailable", "deviceClassName"),
    *("replicatedJobs", "tasks", "trainer", "resourcesPerNode", "leaderWorkerTemplate", "leaderTemplate"),
    *("workerTemplate", "rayClusterSpec", "rayClusterConfig", "headGroupSpec", "workerGroupSpecs", "driver"),
    *("executor", "gpu", "predictor", "transformer", "explainer", "workerSpec", "cliques", "podSpec", "podSpecPatch"),
)
_IN_WORKFLOWS = ("workflowSpec", "templates", "container", "script", "containerSet", "sidecars", "resource")
COUNTS = (
    *("replicas", "parallelism", "completions", "minReplicas", "maxReplicas", "numOfHosts", "numNodes", "instances"),
    *("size", "count", "quantity"),
)
_NO_COUNTS = ("completionMode", "replicaSpecs", "replicaType", "replicatedJobs")


@lru_cache(4096)
def nearest(word: str, words: tuple[str, ...], cutoff: float = 0.8) -> str:
    """Empty if the word is one of them, or is like none."""
    if word in words:
        return ""
    by_lower = {each.lower(): each for each in words}
    swapped = [each for each in by_lower if sorted(each) == sorted(word.lower())]
    near = swapped or difflib.get_close_matches(word.lower(), by_lower, 1, cutoff)
    return by_lower[near[0]] if near else ""


def misspelt_field(path: Sequence[str | int], kind: str) -> tuple[str, str] | None:
    words = _ON_THE_WAY + (_IN_WORKFLOWS if "Workflow" in kind else ())
    for parent, part in zip(("", *path), path, strict=False):
        if isinstance(part, int) or str(parent).endswith("ReplicaSpecs") or part.endswith("ReplicaSpecs"):
            continue
        if roles := re.fullmatch(r"(?i)(\w+?)replicas?_?specs?", part):
            return part, f"{roles[1]}ReplicaSpecs"
        if meant := nearest(part, words):
            return part, meant
    return None


def misspelt_count(field: str) -> str:
    return "" if field in _NO_COUNTS else nearest(field, COUNTS, 0.85)


def misspelt_resource(name: str) -> str:
    """Another vendor's name is no slip, and nor is one of NVIDIA's for a kind of GPU, such as `vgpu`."""
    if "/" not in name:
        return WHOLE_GPU
    return "" if re.fullmatch(r"nvidia\.com/[a-z]gpu", name) else nearest(name, (WHOLE_GPU,), 0.92)


def is_built_in(group: str) -> bool:
    return "." not in group or group == RESOURCE_CLAIM.group


def _full_name(kind: Kind) -> str:
    return f"{kind.name} of {f'{kind.group}/' if kind.group else ''}{kind.versions[0]}"


@lru_cache(1024)
def _kind_meant(name: str, group: str, version: str) -> Kind | None:
    if exact := next((kind for kind in _KINDS if (kind.group, kind.name) == (group, name)), None):
        is_served = version in exact.versions if is_built_in(group) else _VERSION.fullmatch(version)
        return None if is_served else exact
    if name in _NO_SLIPS:
        return None
    # `apiVersion: kubeflow.org` has no version, and reads as one.
    written = group or ("" if _VERSION.fullmatch(version) else version)
    for kind in sorted(_KINDS, key=lambda kind: (kind.name != name, kind.group != written)):
        is_near_group = kind.group == written or is_built_in(written) or nearest(written, (kind.group,), 0.9)
        # A longer name, such as LLMInferenceService, is another kind.
        is_near_name = kind.name == name or (abs(len(name) - len(kind.name)) < 2 and nearest(name, (kind.name,), 0.85))
        if is_near_group and is_near_name and kind.name != "Service":
            return kind
    return None


def misspelt_kind(obj: Json) -> str:
    """Why no cluster will take the object's `kind` and `apiVersion`; empty if one may."""
    name, api_version = text(obj, "kind"), text(obj, "apiVersion")
    if not name and api_version and "metadata" in obj:
        return "the object has no kind"
    if not name or not (kind := _kind_meant(name, api_group(obj), api_version.rpartition("/")[2])):
        return ""
    if not api_version:
        return f"the {name} has no apiVersion"
    return f"{name} of {api_version} is not a known kind; did you mean {_full_name(kind)}?"
