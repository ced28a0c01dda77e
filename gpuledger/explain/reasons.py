"""Why a mention of GPUs was not counted. Pure."""

from enum import Enum, auto
from typing import NamedTuple

from gpuledger.explain.mentions import Mention, is_parameter, misspelt_fraction, path_text
from gpuledger.explain.spelling import is_built_in, misspelt_field, misspelt_resource, nearest
from gpuledger.workloads.conventions import Conventions
from gpuledger.workloads.frameworks import declared_kind
from gpuledger.workloads.kinds import POD
from gpuledger.workloads.objects import Json, api_group, text
from gpuledger.workloads.requests import KAI_FRACTION, KAI_MEMORY
from gpuledger.workloads.sharing import DEVICE_CLASSES, counts_devices

_HOME = "containers[].resources.limits"


class Weight(Enum):
    HARMLESS = auto()  # the total is right without it
    DOUBT = auto()  # the total may lack it
    MISTAKE = auto()  # the cluster refuses the object, or runs it without these GPUs


class WhyNot(NamedTuple):
    text: str
    weight: Weight


_UNKNOWN_NAME = WhyNot("it is not a known GPU resource; if a unit is one GPU, name it in --gpu-resources", Weight.DOUBT)


def _is_a_limit(mention: Mention) -> bool:
    return mention.path[-3:-1] in (("resources", "limits"), ("resources", "requests"))


def _of_its_form(mention: Mention) -> WhyNot | None:
    if key := mention.overwritten_by:
        return WhyNot(f"the duplicate key {key} on line {key.line} overwrites it", Weight.HARMLESS)
    if mention.is_in_text and mention.key in ("limits", "requests"):
        return WhyNot(f"{mention.key} must be a map, as in `{mention.name}: 1`", Weight.MISTAKE)
    if mention.is_in_text:
        return WhyNot("it is inside a string, which explain cannot resolve", Weight.DOUBT)
    if is_parameter(mention.value):
        return WhyNot("its amount is a template parameter", Weight.DOUBT)
    return None


def _of_its_name(mention: Mention, conventions: Conventions) -> WhyNot | None:
    name = mention.name
    if mention.is_device_class:
        if meant := nearest(name, DEVICE_CLASSES, 0.9):
            return WhyNot(f"did you mean {meant}?", Weight.MISTAKE)
        if name not in (*DEVICE_CLASSES, *conventions.gpu_resources):
            return WhyNot("no DeviceClass in the input ties it to NVIDIA's driver", Weight.DOUBT)
    elif _is_a_limit(mention):
        if mention.value is None:
            return WhyNot("it has no amount", Weight.MISTAKE)
        if not counts_devices(name, conventions) and (meant := misspelt_resource(name)):
            return WhyNot(f"no node offers that; did you mean {meant}?", Weight.MISTAKE)
    return None


def _of_its_spelling(mention: Mention, kind: str, conventions: Conventions) -> WhyNot | None:
    path = mention.path[:-1] if "/" in mention.key or _is_a_limit(mention) else mention.path
    if slip := misspelt_field(path, kind):
        return WhyNot(f"{slip[0]} is not a field; did you mean {slip[1]}?", Weight.MISTAKE)
    return _of_its_name(mention, conventions)


def in_job(mention: Mention, obj: Json, is_in_pod: bool, conventions: Conventions) -> WhyNot:
    """For a kind that we read. `is_in_pod`: the mention is within one of its pod templates."""
    kind = text(obj, "kind")
    if reason := _of_its_form(mention) or _of_its_spelling(mention, kind, conventions):
        return reason
    if meant := misspelt_fraction(mention.name):
        return WhyNot(f"did you mean {meant}?", Weight.MISTAKE)
    if mention.name in (KAI_FRACTION, KAI_MEMORY):
        advice = "KAI takes one fraction, from the pod's own annotations, for a container that the pod has"
        return WhyNot(advice, Weight.MISTAKE if mention.name == KAI_FRACTION else Weight.DOUBT)
    if is_in_pod and _is_a_limit(mention) and not counts_devices(mention.name, conventions):
        return _UNKNOWN_NAME
    if not is_built_in(api_group(obj)) and not is_in_pod:
        return WhyNot(f"explain does not read this field of a {kind}", Weight.DOUBT)
    template = declared_kind(kind).template_path
    home = f"{path_text((*template, 'spec'))}.{_HOME}" if template or POD.is_of(obj) else f"a pod's {_HOME}"
    # Any text may stand in an annotation.
    return WhyNot(f"it belongs in {home}", Weight.DOUBT if "annotations" in mention.path else Weight.MISTAKE)


def in_support(mention: Mention, obj: Json, conventions: Conventions) -> WhyNot:
    """For a claim, a runtime or a template that a job names."""
    kind = text(obj, "kind")
    if reason := _of_its_form(mention) or _of_its_spelling(mention, kind, conventions):
        return reason
    if mention.is_device_class:
        home = "spec.spec" if kind.endswith("Template") else "spec"
        return WhyNot(f"it belongs in {home}.devices.requests[].exactly", Weight.MISTAKE)
    if _is_a_limit(mention) and not counts_devices(mention.name, conventions):
        return _UNKNOWN_NAME
    return WhyNot(f"the jobs that name this {kind} override it, or do not use this part", Weight.HARMLESS)


def is_template(kind: str) -> bool:
    """It makes no pods until a job names it."""
    return kind.endswith(("Template", "Runtime", "Claim", "Config"))


def elsewhere(mention: Mention, obj: Json) -> WhyNot:
    kind = text(obj, "kind")
    if reason := _of_its_form(mention):
        return reason
    if not kind:
        return WhyNot("the object has no kind", Weight.MISTAKE if "apiVersion" in obj else Weight.DOUBT)
    if is_template(kind):
        return WhyNot(f"no job that was read names this {kind}", Weight.HARMLESS)
    return WhyNot(f"explain does not read {kind} of {text(obj, 'apiVersion') or 'no apiVersion'}", Weight.DOUBT)
