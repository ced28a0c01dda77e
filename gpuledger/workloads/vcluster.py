"""A pod of a virtual cluster as its tenant made it. The host's copy has another name, and a Service for its owner."""

import json
from dataclasses import replace

from gpuledger.workloads.objects import Meta, Owner

_PREFIX = "vcluster.loft.sh/"
MARK = _PREFIX + "managed-by"
_OWNERS = _PREFIX + "owner-references"
_NAMES = (_PREFIX + "object-name", _PREFIX + "name")
_NAMESPACES = (_PREFIX + "object-namespace", _PREFIX + "namespace")


def is_synced(pod: Meta) -> bool:
    return bool(pod.annotation(_OWNERS, *_NAMES))


def _owner(pod: Meta) -> Owner:
    try:
        return Owner.of({"metadata": {"ownerReferences": json.loads(pod.annotation(_OWNERS) or "[]")}})
    except (ValueError, RecursionError):
        return Owner()


def _own_labels(pod: Meta) -> dict[str, str]:
    """Older releases hash the key of every label, and list the real ones in lines of key="value"."""
    lines = (line.partition("=") for line in pod.annotation(_PREFIX + "labels").splitlines())
    return {key: value.strip('"') for key, _, value in lines}


def as_submitted(pod: Meta) -> Meta:
    labels = pod.labels | own if (own := _own_labels(pod)) else pod.labels
    return replace(pod, name=pod.annotation(*_NAMES) or pod.name, labels=labels, owner=_owner(pod))


def host_name(job: str, pod: Meta) -> str:
    """Where all virtual namespaces land in one of the host's, their jobs are told apart as vcluster tells pods."""
    namespace = pod.annotation(*_NAMESPACES)
    has_own_namespace = pod.annotation(*_NAMES) == pod.name
    return job if namespace in ("", "default") or has_own_namespace else f"{job}-x-{namespace}"
