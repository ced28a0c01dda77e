"""A pod's GPU request and its annotations, worked out once for all the pods of a gang."""

from functools import lru_cache
from typing import NamedTuple

import orjson

from gpuledger.workloads.annotations import request_annotations
from gpuledger.workloads.conventions import Conventions
from gpuledger.workloads.kinds import NO_LOOKUP, Lookup
from gpuledger.workloads.nodes import NodePool
from gpuledger.workloads.objects import Json, Meta
from gpuledger.workloads.quantity import InvalidObjectError
from gpuledger.workloads.requests import PodRequest, gpu_request, request_annotation_essentials, request_essentials

_LARGEST_KEY = 4096  # bytes; bounds what a tenant can make the cache hold


class Asked(NamedTuple):
    request: PodRequest | None  # None: an amount is invalid
    annotations: dict[str, str]
    warnings: list[str]


def _work_out(pod: Meta, spec: Json, lookup: Lookup, nodes: NodePool, conventions: Conventions) -> Asked:
    try:
        request = gpu_request(pod, spec, lookup, nodes, conventions)
    except InvalidObjectError as error:
        return Asked(None, {}, [f"the GPU request was not recorded: {error}"])
    return Asked(request, request_annotations(request), request.warnings)


@lru_cache(maxsize=128)
def _remembered(key: bytes, nodes: NodePool, conventions: Conventions) -> Asked:
    """It is worked out from the key alone, so two pods with one key cannot differ in their answer."""
    annotations, spec = orjson.loads(key)
    return _work_out(Meta.of({"metadata": {"annotations": annotations}}), spec, NO_LOOKUP, nodes, conventions)


def asked_by(pod: Meta, spec: Json, lookup: Lookup, nodes: NodePool, conventions: Conventions) -> Asked:
    """A change to the nodes makes a new pool, and so a new answer. Claims can change unseen, and are never kept."""
    if not spec.get("resourceClaims"):
        key = orjson.dumps((request_annotation_essentials(pod.annotations), request_essentials(spec)))
        if len(key) <= _LARGEST_KEY:
            return _remembered(key, nodes, conventions)
    return _work_out(pod, spec, lookup, nodes, conventions)
