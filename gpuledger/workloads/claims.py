"""GPU requests in DRA claims, for resource.k8s.io v1, v1beta2 and v1beta1."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from gpuledger.workloads.conventions import Conventions
from gpuledger.workloads.kinds import CLAIM_TEMPLATE, RESOURCE_CLAIM, Lookup
from gpuledger.workloads.objects import Json, mapping, mappings, sequence, text
from gpuledger.workloads.quantity import whole_number
from gpuledger.workloads.sharing import DEVICE_CLASSES, DRA_DRIVER, Sharing

_STRATEGIES = {"TimeSlicing": Sharing.TIME_SLICING, "MPS": Sharing.MPS}
_PROFILE_SELECTOR = re.compile(r"""profile['"\]]*\s*==\s*['"]([\w.+-]{1,30})['"]""")


class DeviceRequest(NamedTuple):
    name: str
    devices: int | None  # None: all of the node's, however many that is
    sharing: Sharing | None  # None: the claim does not say
    is_mig: bool
    mig_profile: str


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


def _device_request(request: Json, configs: Sequence[Json], conventions: Conventions) -> DeviceRequest | None:
    name = text(request, "name")
    # Of `firstAvailable`, the most preferred GPU alternative stands for the request. v1beta1 has no `exactly`.
    for choice in mappings(request, "firstAvailable") or [mapping(request, "exactly") or request]:
        device_class = text(choice, "deviceClassName")
        if choice.get("adminAccess") is True or device_class not in (*DEVICE_CLASSES, *conventions.gpu_resources):
            continue
        count = None if choice.get("allocationMode") == "All" else whole_number("count", choice.get("count")) or 1
        sharing = configured_sharing(configs, f"{name}/{text(choice, 'name')}")
        if sharing is None and mapping(choice, "capacity", "requests"):
            sharing = Sharing.FRACTION
        selectors = " ".join(text(selector, "cel", "expression") for selector in mappings(choice, "selectors"))
        profiles = set(_PROFILE_SELECTOR.findall(selectors))
        profile = profiles.pop() if len(profiles) == 1 else ""
        return DeviceRequest(name, count, sharing, device_class == "mig.nvidia.com", profile)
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
            configs = mappings(devices, "config")
            parsed = (_device_request(request, configs, conventions) for request in mappings(devices, "requests"))
            requests = tuple(filter(None, parsed))
        if requests != ():
            claims[text(entry, "name")] = PodClaim(source, bool(template), requests)
    return claims


def generated_claim_names(pod: Json) -> dict[str, str]:
    """For a running pod: the ResourceClaim behind each entry of `spec.resourceClaims`."""
    entries = mappings(pod, "spec", "resourceClaims") + mappings(pod, "status", "resourceClaimStatuses")
    return {text(entry, "name"): name for entry in entries if (name := text(entry, "resourceClaimName"))}
