"""Slices and claims on a simulated node."""

from gpuledger.reader.holdings.allocations import ClaimedDevice
from gpuledger.reader.holdings.dra import offered_devices
from tests.testbed.objects import A, claim, claims_of, container, device_request, obj, pod, stored


def offer(node, *devices, beta=False):
    described = [
        {
            "attributes": {key: {"string": value} for key, value in attributes.items()},
            "capacity": {key: {"value": value} for key, value in capacity.items()},
        }
        for _, attributes, capacity in devices
    ]
    listed = [
        {"name": name, **({"basic": each} if beta else each)}
        for (name, _, _), each in zip(devices, described, strict=True)
    ]
    node.slices.items = {
        "s": offered_devices({"spec": {"driver": "gpu.nvidia.com", "pool": {"name": "pool"}, "devices": listed}})
    }


def by_claim(node, name, device, driver="gpu.nvidia.com", device_class="gpu.nvidia.com", **result):
    made_claim = claim(name, device_request(device_class=device_class))
    results = [{"request": "gpu", "driver": driver, "pool": "pool", "device": device, **result}]
    node.claims["team-a", name] = made_claim | {"status": {"allocation": {"devices": {"results": results}}}}
    made = node.put(stored(pod(name, container(claims=[name]), resourceClaims=claims_of(made_claim))))
    node.give(made, "main", claimed=[ClaimedDevice(name, driver, "pool", device)])
    return made


# As NVIDIA's driver publishes four consumable shares.
SHARES = {
    "shares": {"default": "1", "validRange": {"min": "1", "max": "4", "step": "1"}},
    "memory": {"default": "0", "validRange": {"min": "0", "max": "48Gi", "step": "1Mi"}},
}


def consumable_slice(node, policies, is_consumable=True):
    totals = {"memory": "48Gi"} | ({"shares": "4"} if "shares" in policies else {})
    capacity = {name: {"value": total, "requestPolicy": policies.get(name)} for name, total in totals.items()}
    attributes = {"type": {"string": "gpu"}, "uuid": {"string": A}}
    device = {
        "name": "gpu-1",
        "allowMultipleAllocations": is_consumable,
        "attributes": attributes,
        "capacity": capacity,
    }
    pool = {"name": "pool", "generation": 1, "resourceSliceCount": 1}
    spec = {"driver": "gpu.nvidia.com", "nodeName": node, "pool": pool, "devices": [device]}
    return obj("resource.k8s.io/v1", "ResourceSlice", node, namespace="", spec=spec)
