"""The pods of an Argo Workflow: its steps, with their parameters filled in and their `podSpecPatch` applied."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator

from gpuledger.errors import GpuledgerError
from gpuledger.workloads.frameworks.declaration import Template
from gpuledger.workloads.lookup import Kind, Lookup
from gpuledger.workloads.objects import Json, Meta, mapping, mappings, sequence, text
from gpuledger.workloads.sharing import looks_like_gpu

_TEMPLATE = Kind("argoproj.io", "WorkflowTemplate", "workflowtemplates", ("v1alpha1",))
_CLUSTER_TEMPLATE = Kind("argoproj.io", "ClusterWorkflowTemplate", "clusterworkflowtemplates", ("v1alpha1",))
_PATCH = "podSpecPatch"
_VARIABLE = re.compile(r"\{\{\s*([^{}]*?)\s*\}\}")
_LATER = "set-at-run-time"
_MAX_CALLS = 2000  # a template can call itself with ever new arguments
_MAX_VALUE = 100_000

Values = dict[str, str]


def _fill(content: str, values: Values) -> str:
    return _VARIABLE.sub(lambda variable: values.get(variable[1], _LATER), content)


def _parameters(holder: Json, values: Values) -> Values:
    found = {}
    for each in mappings(holder, "parameters"):
        value = None if "valueFrom" in each else each.get("value", each.get("default"))
        filled = _LATER if value is None else _fill(value if isinstance(value, str) else json.dumps(value), values)
        found[text(each, "name")] = filled if len(filled) <= _MAX_VALUE else _LATER
    return found


def _named(prefix: str, parameters: Values) -> Values:
    return {f"{prefix}.parameters.{name}": value for name, value in parameters.items()}


def _merged(base: object, patch: object) -> object:
    """A strategic merge, as far as requests need it: maps by key, and lists by `name`."""
    if isinstance(base, dict) and isinstance(patch, dict):
        return base | {key: _merged(base.get(key), value) for key, value in patch.items()}
    if isinstance(base, list) and isinstance(patch, list):
        by_name = {text(item, "name"): item for item in base}
        return list(
            (by_name | {text(each, "name"): _merged(by_name.get(text(each, "name")), each) for each in patch}).values()
        )
    return patch


def _parsed(content: str) -> Json | None:
    from gpuledger.workloads.manifests import parse_manifest  # the sidecar cannot afford a YAML parser

    try:
        documents = parse_manifest(_PATCH, content.encode(errors="replace")).documents
    except GpuledgerError:
        return None
    return documents[0].obj if documents else None


def _hides_gpus(value: object) -> bool:
    """Whether what is set only at run time could be a GPU request, or could hold one."""
    if isinstance(value, list):
        return any(map(_hides_gpus, value))
    if not isinstance(value, dict):
        return _LATER in str(value)
    holders = ("containers", "initContainers", "resources", "limits", "requests", "resourceClaims")
    return any(
        _LATER in key or ((key in holders or looks_like_gpu(key)) and _hides_gpus(item)) for key, item in value.items()
    )


def _pod(step: Json, workflow: Json, values: Values) -> Template | None:
    main = mapping(step, "container") or mapping(step, "script")
    containers = [{**main, "name": "main"}] if main else mappings(step, "containerSet", "containers")
    if not containers:
        return None
    spec: object = {
        "containers": containers + mappings(step, "sidecars"),
        "initContainers": mappings(step, "initContainers"),
        "schedulerName": text(step, "schedulerName") or text(workflow, "schedulerName"),
    }
    name, read, doubt = text(step, "name"), [], ""
    for holder in (workflow, step):
        if not (content := _fill(text(holder, _PATCH), values).strip()):
            continue
        if (patch := _parsed(content)) is not None and not _hides_gpus(patch):
            spec = _merged(spec, patch)
            read.append((holder, _PATCH))
            continue
        cause = "has a parameter that is set only at run time" if _LATER in content else "is not valid YAML or JSON"
        doubt = f"the {_PATCH} of {name} {cause}"
        if looks_like_gpu(content):
            return Template(name, 1, None, doubt=doubt)
    return Template(name, 1, {"metadata": mapping(step, "metadata"), "spec": spec}, tuple(read), doubt)


def _calls(step: Json) -> list[Json]:
    in_steps = (each for group in sequence(step, "steps") for each in (group if isinstance(group, list) else [group]))
    return [*(each for each in in_steps if isinstance(each, dict)), *mappings(step, "dag", "tasks")]


class _Run:
    """Follows the calls from the entry point, since a step's request can depend on its caller's arguments."""

    def __init__(self, workflow: Json, arguments: Values, meta: Meta, lookup: Lookup) -> None:
        self._workflow, self._globals = workflow, _named("workflow", arguments)
        self._namespace, self._lookup = meta.namespace, lookup
        self._seen: dict[int, set[tuple[tuple[str, str], ...]]] = defaultdict(set)
        self._calls = 0
        self.pods: dict[object, list[Template]] = {id(step): [] for step in mappings(workflow, "templates")}

    def has_reached(self, step: Json) -> bool:
        return id(step) in self._seen

    def follow(self, first: Json, arguments: Values) -> None:
        pending = [(first, self._workflow, arguments)]
        while pending:
            step, library, given = pending.pop()
            own = _parameters(mapping(step, "inputs"), self._globals)
            self._calls += self.has_reached(step)
            inputs = {name: _LATER if self._calls > _MAX_CALLS else given.get(name, own[name]) for name in own}
            if (call := tuple(inputs.items())) in self._seen[id(step)]:
                continue
            self._seen[id(step)].add(call)
            values = self._globals | _named("inputs", inputs)
            pods = self.pods.setdefault(id(step), [])
            if (pod := _pod(step, self._workflow, values)) and pod not in pods:
                pods.append(pod)
            for each in reversed(_calls(step)):
                if callee := self._callee(each, library):
                    pending.append((*callee, _parameters(mapping(each, "arguments"), values)))

    def _callee(self, call: Json, library: Json) -> tuple[Json, Json] | None:
        if reference := mapping(call, "templateRef"):
            library = _stored(reference, self._namespace, self._lookup)
        if step := mapping(call, "inline") or _step(library, text(reference or call, "template")):
            return step, library
        if reference:
            name = f"{text(reference, 'name')}/{text(reference, 'template')}"
            self.pods[name] = [Template(name, 0, None, doubt=f"the template {name} is not in the input")]
        return None


def _stored(reference: Json, namespace: str, lookup: Lookup) -> Json:
    kind, place = (_CLUSTER_TEMPLATE, "") if reference.get("clusterScope") is True else (_TEMPLATE, namespace)
    return mapping(lookup.find(kind, place, text(reference, "name")), "spec")


def _step(library: Json, name: str) -> Json:
    return next((step for step in mappings(library, "templates") if text(step, "name") == name), {})


def steps(spec: Json, meta: Meta, lookup: Lookup) -> Iterator[Template]:
    reference = mapping(spec, "workflowTemplateRef")
    stored = _stored(reference, meta.namespace, lookup) if reference else {}
    workflow = stored | spec
    if not mappings(workflow, "templates"):
        yield Template(text(reference, "name"), 1, None)
        return
    arguments = _parameters(mapping(stored, "arguments"), {}) | _parameters(mapping(spec, "arguments"), {})
    run = _Run(workflow, arguments, meta, lookup)
    if entry := _step(workflow, text(workflow, "entrypoint")):
        run.follow(entry, arguments)
    # Exit handlers and hooks, and whatever another entry point would run. Callers first.
    for step in sorted(mappings(workflow, "templates"), key=lambda step: not _calls(step)):
        if not run.has_reached(step):
            run.follow(step, {})
    for pods in run.pods.values():
        yield from pods
