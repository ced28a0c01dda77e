"""The JSON Patch between an object and its edited copy.

Every path is found by walking the original, so the patch always applies. That matters: the API server rejects a pod
whose patch does not apply, whatever the failure policy.
"""

from functools import lru_cache

from gpuledger.workloads.objects import Json


def difference(before: Json, after: Json, path: str = "") -> list[Json]:
    operations: list[Json] = [{"op": "remove", "path": _child(path, key)} for key in before if key not in after]
    for key, new in after.items():
        if key not in before:
            operations.append({"op": "add", "path": _child(path, key), "value": new})
            continue
        if (old := before[key]) is new or (not isinstance(new, dict) and old == new):
            continue
        child = _child(path, key)
        if isinstance(old, dict) and isinstance(new, dict):
            operations += difference(old, new, child)
        elif isinstance(old, list) and isinstance(new, list) and new[1:] == old and new:
            operations.append({"op": "add", "path": f"{child}/0", "value": new[0]})
        elif isinstance(old, list) and isinstance(new, list) and new[:-1] == old and new:
            operations.append({"op": "add", "path": f"{child}/-", "value": new[-1]})
        else:
            operations.append({"op": "add", "path": child, "value": new})
    return operations


@lru_cache(maxsize=256)  # only keys that we change get here, and they are the same for every pod
def _child(path: str, key: str) -> str:
    return f"{path}/{key.replace('~', '~0').replace('/', '~1')}"
