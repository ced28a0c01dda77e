"""The CustomResourceDefinition of GPUUsage, from its model."""

import yaml

from gpuledger.controller.usage import UsageSpec, UsageStatus
from gpuledger.workloads.kinds import GPU_USAGE
from gpuledger.workloads.objects import Json, only

_HEAD = "# `make manifests` writes this file from gpuledger/controller/usage.py. Do not edit it.\n"
# Name, type, field, and whether only `-o wide` shows it.
_COLUMNS = (
    ("Job", "string", ".spec.job.name", False),
    ("Kind", "string", ".spec.job.kind", True),
    ("User", "string", ".status.user", False),
    ("Queue", "string", ".status.queue", True),
    ("Phase", "string", ".status.phase", False),
    ("Held", "number", ".status.held", False),
    ("Busy", "number", ".status.busy", False),
    ("GPU-Hours", "number", ".status.heldHours", False),
    ("Busy-Hours", "number", ".status.busyHours", True),
    ("Unknown-Hours", "number", ".status.unknownHours", True),
    ("Idle", "date", ".status.idleSince", False),
    ("Findings", "string", ".status.findingRules", False),
    ("Age", "date", ".metadata.creationTimestamp", False),
)


def _structural(schema: Json, definitions: Json) -> Json:
    """Kubernetes takes no references and no unions. A field that is None is left out."""
    described = {"description": " ".join(schema["description"].split())} if "description" in schema else {}
    if "anyOf" in schema:
        (own,) = (each for each in schema["anyOf"] if each != {"type": "null"})
        return _structural(own, definitions) | described
    if "$ref" in schema:
        return _structural(definitions[schema["$ref"].rpartition("/")[2]], definitions) | described
    plain = only(schema, "type", "format", "enum", "required") | described
    for name in ("items", "additionalProperties"):
        if name in schema:
            plain[name] = _structural(schema[name], definitions)
    if "properties" in schema:
        plain["properties"] = {name: _structural(each, definitions) for name, each in schema["properties"].items()}
    return plain


def definition() -> Json:
    schemas = {"spec": UsageSpec.model_json_schema(), "status": UsageStatus.model_json_schema()}
    parts = {name: _structural(schema, schema["$defs"]) for name, schema in schemas.items()}
    whole = {"type": "object", "description": "What one job has held and used of the GPUs.", "required": ["spec"]}
    # No status subresource: there is one writer, and each new object would take two writes.
    version = {
        "name": GPU_USAGE.versions[0],
        "served": True,
        "storage": True,
        "additionalPrinterColumns": [
            {"name": name, "type": kind, "jsonPath": path} | ({"priority": 1} if is_wide else {})
            for name, kind, path, is_wide in _COLUMNS
        ],
        "schema": {"openAPIV3Schema": whole | {"properties": parts}},
    }
    names = {"kind": GPU_USAGE.name, "plural": GPU_USAGE.plural, "singular": GPU_USAGE.name.lower()}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": str(GPU_USAGE)},
        "spec": {"group": GPU_USAGE.group, "scope": "Namespaced", "names": names, "versions": [version]},
    }


def files() -> dict[str, str]:
    return {"deploy/chart/files/gpuusages.yaml": _HEAD + yaml.safe_dump(definition(), sort_keys=False, width=120)}
