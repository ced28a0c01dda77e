"""GPU requests in DRA claims, for resource.k8s.io v1, v1beta2 and v1beta1."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from gpuledger.workloads.consumable import Amounts, amounts_of
from gpuledger.workloads.conventions import Conventions
from gpuledger.workloads.kinds import CLAIM_TEMPLATE, COMPUTE_DOMAIN, DEVICE_CLASS, RESOURCE_CLAIM, Lookup
from gpuledger.workloads.objects import Json, mapping, mappings, sequence, text
from gpuledger.workloads.quantity import whole_number
from gpuledger.workloads.sharing import DEVICE_CLASSES, DRA_DRIVER, Sharing, looks_like_gpu

_NVIDIAS_CLASSES = (*DEVICE_CLASSES, "compute-domain-default-channel.nvidia.com")  # which need no look-up
_STRATEGIES = {"TimeSlicing": Sharing.TIME_SLICING, "MPS": Sharing.MPS}
_DRIVER_SELECTOR = re.compile(
    r"""device\.driver\s*(?:==|in\s*\[)\s*['"]([^'"]+)|['"]([^'"]+)['"]\s*==\s*device\.driver"""
)
_DOMAIN_SELECTOR = re.compile(r"""device\.(?:attributes|capacity)\[['"]([^'"]+)""")
_MIG_SELECTOR = re.compile(r"""type['"\]]*\s*==\s*['"]mig['"]""")
_PROFILE_SELECTOR = re.compile(r"""profile['"\]]*\s*==\s*['"]([\w.+-]{1,30})['"]""")


class DeviceRequest(NamedTuple):
    name: str
    devices: int | None  # None: all of the node's, however many that is
    sharing: Sharing | None  # None: the claim does not say
    is_mig: bool
    mig_profile: str
    capacity: Amounts = ()  # what it asks for of each device
    unread_class: str = ""  # its class, where that only looks like one of GPUs


class PodClaim(NamedTuple):
    """An entry of `spec.resourceClaims`. `requests` is None where the claim or template was not found."""

    source: str
    from_template: bool
    requests: tuple[DeviceRequest, ...] | None


def configured_sharing(configs: Sequence[Json], request: str) -> Sharing | None:
    """The strategy in NVIDIA's opaque configuration. The last entry that applies wins."""
    for config in reversed(configs):
        applies_to = sequence(config, "requests")
        if text(config, "opaque", "driver") == DRA_DRIVER and (
            not applies_to or request in applies_to or request.partition("/")[0] in applies_to
        ):
            strategy = text(config, "opaque", "parameters", "sharing", "strategy")
            if strategy in _STRATEGIES:
                return _STRATEGIES[strategy]
    return None


def _selectors(*specs: Json) -> str:
    return " ".join(text(selector, "cel", "expression") for spec in specs for selector in mappings(spec, "selectors"))


def _drivers(selectors: str, claim: Json, request: str) -> set[str]:
    """Those that can serve a request, as far as its allocation or its selectors tell."""
    results = mappings(claim, "status", "allocation", "devices", "results")
    allocated = {text(each, "driver") for each in results if text(each, "request").partition("/")[0] == request}
    selected = {left or right for left, right in _DRIVER_SELECTOR.findall(selectors)}
    return allocated or selected or set(filter(looks_like_gpu, _DOMAIN_SELECTOR.findall(selectors)))


def _device_request(
    request: Json, configs: list[Json], claim: Json, lookup: Lookup, conventions: Conventions
) -> DeviceRequest | None:
    name = text(request, "name")
    # Of `firstAvailable`, the most preferred GPU alternative stands for the request. v1beta1 has no `exactly`.
    for choice in mappings(request, "firstAvailable") or [mapping(request, "exactly") or request]:
        if choice.get("adminAccess") is True:
            continue
        class_name = text(choice, "deviceClassName")
        is_known = class_name in (*DEVICE_CLASSES, *conventions.gpu_resources)
        found = None if class_name in _NVIDIAS_CLASSES else lookup.find(DEVICE_CLASS, "", class_name)
        device_class = mapping(found, "spec")
        selectors = _selectors(device_class, choice)
        if not is_known and (drivers := _drivers(selectors, claim, name)) != {DRA_DRIVER}:
            if any(map(looks_like_gpu, drivers or [class_name])):
                return DeviceRequest(name, None, None, False, "", unread_class=class_name)
            continue
        count = None if choice.get("allocationMode") == "All" else whole_number("count", choice.get("count")) or 1
        sharing = configured_sharing(mappings(device_class, "config") + configs, f"{name}/{text(choice, 'name')}")
        capacity = amounts_of(mapping(choice, "capacity", "requests"))
        if sharing is None and capacity:
            sharing = Sharing.FRACTION
        profiles = set(_PROFILE_SELECTOR.findall(selectors))
        is_mig = class_name == "mig.nvidia.com" or bool(profiles or _MIG_SELECTOR.search(selectors))
        return DeviceRequest(name, count, sharing, is_mig, profiles.pop() if len(profiles) == 1 else "", capacity)
    return None


def pod_claims(spec: Json, namespace: str, lookup: Lookup, conventions: Conventions) -> dict[str, PodClaim]:
    """The pod's claims that are for GPUs, or might be, by the name that its containers use."""
    claims = {}
    for entry in mappings(spec, "resourceClaims"):
        template = text(entry, "resourceClaimTemplateName")
        source = template or text(entry, "resourceClaimName")
        found = lookup.find(CLAIM_TEMPLATE if template else RESOURCE_CLAIM, namespace, source) if source else None
        requests = None
        if found is not None:
            devices = mapping(found, "spec", "spec", "devices") if template else mapping(found, "spec", "devices")
            configs, asked = mappings(devices, "config"), mappings(devices, "requests")
            parsed = (_device_request(each, configs, found, lookup, conventions) for each in asked)
            requests = tuple(filter(None, parsed))
        elif template and lookup.find(COMPUTE_DOMAIN, namespace, template):
            continue  # the template that it will make is for a channel of the NVLink fabric
        if requests != ():
            claims[text(entry, "name")] = PodClaim(source, bool(template), requests)
    return claims


def generated_claim_names(pod: Json) -> dict[str, str]:
    """For a running pod: the ResourceClaim behind each entry of `spec.resourceClaims`."""
    entries = mappings(pod, "spec", "resourceClaims") + mappings(pod, "status", "resourceClaimStatuses")
    return {text(entry, "name"): name for entry in entries if (name := text(entry, "resourceClaimName"))}
