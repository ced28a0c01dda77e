"""The keys of a pod's `gpuledger.io/` annotations, and reading them back. The sidecar needs no more than this."""

import json
from collections.abc import Mapping

from gpuledger.workloads.identity import MAX_VALUE_LENGTH, Identity
from gpuledger.workloads.objects import Json, mapping

PREFIX = "gpuledger.io/"
IDENTITY_KEYS = tuple(
    PREFIX + key for key in ("job", "job-kind", "role", "index", "scheduler", "queue", "app-id", "gang", "user", "team")
)
DEMAND_KEYS = tuple(
    PREFIX + key for key in ("gpu-count", "gpu-sharing", "gpu-mig-profile", "gpu-replicas", "gpu-share")
)
REQUESTS_KEY = PREFIX + "gpu-requests"
# Most useful first: a pod near the size limit keeps as many as fit.
POD_KEYS = (*IDENTITY_KEYS, *DEMAND_KEYS, REQUESTS_KEY)
JOB_KEY, COUNT_KEY, SHARE_KEY = IDENTITY_KEYS[0], DEMAND_KEYS[0], DEMAND_KEYS[-1]


def recorded_identity(annotations: Mapping[str, str]) -> Identity:
    return Identity(*[annotations.get(key, "")[:MAX_VALUE_LENGTH] for key in IDENTITY_KEYS])


def recorded_requests(annotations: Mapping[str, str]) -> dict[str, Json]:
    try:
        decoded = mapping(json.loads(annotations.get(REQUESTS_KEY) or "{}"))
    except (ValueError, RecursionError):
        return {}
    return {name: entry for name, entry in decoded.items() if isinstance(entry, dict)}
