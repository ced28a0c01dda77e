"""What the chart and the manual repeat of the frameworks, and of the keys of our annotations."""

import json
import textwrap
from collections import defaultdict
from collections.abc import Iterable

from gpuledger.workloads.frameworks import DECLARED_KINDS, FRAMEWORKS, JOB_KINDS, core
from gpuledger.workloads.frameworks.declaration import JobKind, StopWay
from gpuledger.workloads.lookup import Kind
from gpuledger.workloads.owners import SIGNPOSTS
from gpuledger.workloads.recorded import POD_KEYS
from gpuledger.workloads.sharing import GPU_WORDS, NO_GPU_WORDS
from gpuledger.workloads.unread import AMOUNT, DESCRIBING_WORDS
from gpuledger.workloads.users import LAUNCHERS
from tools.generate import with_tables

_LABELS = "object.metadata.labels"
_HEADER = "{{/* `make manifests` writes this file from gpuledger/workloads. Do not edit it. */}}\n"


def _define(name: str, comment: str, lines: Iterable[str]) -> str:
    return "\n".join(
        ["", "{{/* " + comment + " */}}", '{{- define "gpuledger.' + name + '" -}}', *lines, "{{- end }}\n"]
    )


def _by_group(kinds: Iterable[Kind]) -> list[tuple[str, str]]:
    plurals = defaultdict(list)
    for kind in kinds:
        plurals[kind.group].append(kind.plural)
    return [(group or '""', ", ".join(names)) for group, names in sorted(plurals.items())]


def _rules(verb: str, kinds: Iterable[Kind]) -> list[str]:
    return [f"- {{apiGroups: [{group}], resources: [{names}], verbs: [{verb}]}}" for group, names in _by_group(kinds)]


def _patched_to_stop() -> list[Kind]:
    return [
        kind.api._replace(plural=kind.api.plural + "/scale" * (kind.stop.way is StopWay.SCALE))
        for kind in DECLARED_KINDS.values()
        if kind.api and kind.stop
    ]


def _member_condition() -> list[str]:
    marks = [framework.marks for framework in FRAMEWORKS]
    keys = textwrap.fill(str([key for each in marks for key in each.labels]), 110, break_on_hyphens=False)
    by_label = [
        keys.replace("\n", "\n   ") + f".exists(key, key in {_LABELS})",
        *(
            f"({key!r} in {_LABELS} && {_LABELS}[{key!r}] == {value!r})"
            for each in marks
            for key, value in each.label_values
        ),
    ]
    by_owner = [f"owner.apiVersion.startsWith('{group}/')" for each in marks for group in each.owner_groups]
    return [
        f"(has({_LABELS}) && (",
        "  " + " ||\n  ".join(by_label) + ")) ||",
        "(has(object.metadata.ownerReferences) && object.metadata.ownerReferences.exists(owner,",
        "  " + " || ".join(by_owner) + "))",
    ]


def _gpu_like(*also_not: str) -> list[str]:
    others = (f"&& !name.matches('(?i){each}')" for each in (NO_GPU_WORDS, *also_not))
    return [f"name.matches('(?i){GPU_WORDS}')", *others]


def _chart_definitions() -> str:
    jobs = [f"{group}: [{names}]" for group, names in _by_group(JOB_KINDS.values())]
    namespaced = [kind for framework in FRAMEWORKS for kind in framework.reads]
    cluster_wide = [kind for framework in FRAMEWORKS for kind in framework.reads_cluster_wide]
    return _HEADER + "".join(
        [
            _define("jobResources", "Job objects by API group.", jobs),
            _define(
                "tenantTemplateRules",
                "Rules to read the objects that a job takes its pod templates from.",
                _rules("list, watch", namespaced),
            ),
            _define(
                "operatorTemplateRules",
                "The same, with those that have no namespace.",
                _rules("list, watch", namespaced + cluster_wide),
            ),
            _define(
                "reclaimReadRules",
                "What reclaiming reads beside the audit, also in a dry run: which Deployment owns a pod.",
                _rules("list", [core.REPLICA_SET]),
            ),
            _define("reclaimRules", "Rules to stop idle jobs.", _rules("patch", _patched_to_stop())),
            _define("memberCondition", "CEL: whether a pod may be a member of a training job.", _member_condition()),
            _define("looksLikeGpu", "CEL: whether the resource `name` looks like a GPU.", _gpu_like()),
            _define(
                "annotationAsks",
                "CEL: whether the annotation `name` of `p` may ask for a GPU.",
                [*_gpu_like(DESCRIBING_WORDS), f"&& p.metadata.annotations[name].matches('{AMOUNT}')"],
            ),
            _define("podKeys", "The pod annotations that are ours.", [json.dumps(POD_KEYS, separators=(",", ":"))]),
        ]
    )


def _row(kinds: Iterable[JobKind], known_by: str, distributed: bool) -> str:
    names = ", ".join(f"`{kind.name}`" for kind in kinds)
    return f"| {names} | {known_by} | {'All' if distributed else 'Those with GPUs'} |"


def _signposts() -> list[str]:
    return [
        f"| `{sign.name}` | `{sign.label}`{f', beside `{sign.role_label}`' * sign.needs_role} |" for sign in SIGNPOSTS
    ]


def _launchers() -> list[str]:
    keys = {each.name: ", ".join(f"`{key}`" for key in (*each.users, *each.plain_users)) for each in LAUNCHERS}
    silent = ", ".join(name for name, named in keys.items() if not named)
    return [*(f"| {name} | {named} |" for name, named in keys.items() if named), f"| {silent} | Nowhere |"]


def files() -> dict[str, str]:
    rows = [_row(each.kinds, each.known_by, each.distributed) for each in FRAMEWORKS]
    rows.append(_row(core.KINDS, "The pod's owner. Any other owner gives its own kind.", distributed=False))
    tables = {"frameworks": rows, "signposts": _signposts(), "launchers": _launchers()}
    return {
        "deploy/chart/templates/_generated.tpl": _chart_definitions(),
        "docs/annotations.md": with_tables("docs/annotations.md", tables),
    }
