"""Mistakes in a job's fields. Read leniently, each would pass for a job with other GPUs than were meant. Pure."""

from collections.abc import Iterator, Sequence

from gpuledger.explain.mentions import Mention
from gpuledger.explain.spelling import COUNTS, misspelt_count
from gpuledger.workloads.conventions import Conventions
from gpuledger.workloads.frameworks import FRAMEWORKS
from gpuledger.workloads.objects import Json, api_group, mapping, mappings, text
from gpuledger.workloads.quantity import InvalidObjectError, parse_quantity
from gpuledger.workloads.requests import staged_containers
from gpuledger.workloads.sharing import counts_devices

_SHAPES = {
    **dict.fromkeys(("containers", "initContainers", "resourceClaims"), list),
    **{key: list for framework in FRAMEWORKS for key in framework.list_fields},
    **dict.fromkeys(("spec", "metadata", "resources", "limits", "labels", "annotations"), dict),
}
_FREE_FORM = {"managedFields", "env", *(key for framework in FRAMEWORKS for key in framework.free_form_fields)}
# The field that says how many pods a built-in group's kinds make.
_COUNTED_BY = {"batch": "parallelism", "apps": "replicas"}

Fault = tuple[str, str]  # the key, which knows its line, and what is wrong


def _check_field(parent: object, key: str, value: object, conventions: Conventions) -> None:
    if parent in ("labels", "annotations"):
        if not isinstance(value, str | None):
            raise InvalidObjectError(key, value, "text; put it in quotes")
    elif key in _SHAPES and not isinstance(value, _SHAPES[key] | None):
        raise InvalidObjectError(key, value, "a list" if _SHAPES[key] is list else "a map")
    elif parent == "resources" and counts_devices(key, conventions):
        raise InvalidObjectError(key, value, "allowed there; put it under resources.limits")


def check_shape(obj: Json, conventions: Conventions) -> None:
    """Raises InvalidObjectError for a field of the wrong type."""
    pending: list[tuple[object, object]] = [("", {key: obj[key] for key in obj if key in ("metadata", "spec")})]
    while pending:
        parent, value = pending.pop()
        if isinstance(value, list):
            pending += [(parent, item) for item in value]
        elif isinstance(value, dict):
            for key, item in value.items():
                _check_field(parent, key, item, conventions)
                if key not in _FREE_FORM:
                    pending.append((key, item))


def _on_the_way(parent: str, value: object, keys: set[int]) -> list[tuple[str, Json]]:
    """The maps that hold a pod or one of these keys, however far down, each after the key that it is under."""
    if isinstance(value, list):
        return [each for item in value for each in _on_the_way(parent, item, keys)]
    if not isinstance(value, dict) or parent in _FREE_FORM or parent in ("status", "metadata"):
        return []
    if (
        value.keys() & {"containers", "workloadRef"}
        or parent in ("trainer", "executor")
        or not keys.isdisjoint(map(id, value))
    ):
        return [(parent, value)]
    below = [each for key, item in value.items() for each in _on_the_way(key, item, keys)]
    return [(parent, value), *below] if below else []


def count_faults(obj: Json, found: Sequence[Mention]) -> Iterator[Fault]:
    """A count that is misspelt or misplaced: the default of 1 would take its place."""
    counted_by = _COUNTED_BY.get(api_group(obj))
    for parent, fields in _on_the_way("", obj, {id(mention.key) for mention in found}):
        is_pod = "containers" in fields and parent == "spec"
        is_template = parent == "template" and mappings(fields, "spec", "containers")
        for key, value in fields.items():
            if parse_quantity(value) is None:
                continue
            if meant := misspelt_count(key):
                yield key, f"{key} is not a field; did you mean {meant}?"
            elif key in ("replicas", "parallelism") and (is_pod or is_template or fields is obj):
                yield key, f"{key} has no effect here; it belongs beside the pod template"
            elif key in _COUNTED_BY.values() and counted_by and key != counted_by:
                yield key, f"a {text(obj, 'kind')} has no {key}; did you mean {counted_by}?"
            elif key in COUNTS and isinstance(value, str):
                yield key, f"{key} is text, not a number; remove the quotes"


def request_faults(pod_spec: Json, conventions: Conventions) -> Iterator[Fault]:
    """The API server's rules for an extended resource, and for a container's claims."""
    claims = {text(entry, "name") for entry in mappings(pod_spec, "resourceClaims")}
    for container, _ in staged_containers(pod_spec):
        limits = mapping(container, "resources", "limits")
        for key, value in mapping(container, "resources", "requests").items():
            if not counts_devices(key, conventions) or value is None:
                continue
            if key not in limits:
                yield key, f"{key} is in requests alone, and the API server refuses that; put it under limits"
            elif parse_quantity(value) != parse_quantity(limits[key]):
                yield key, f"{key} is {value} in requests and {limits[key]} in limits; they must be equal"
        for reference in mappings(container, "resources", "claims"):
            if (name := text(reference, "name")) not in claims:
                yield next(iter(reference), ""), f"the claim {name} is not among the pod's resourceClaims"
