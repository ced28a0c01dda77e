"""Workflow engines, whose steps are pods: Argo, Kubeflow Pipelines on top of it, and Flyte."""

import re

from gpuledger.workloads.frameworks import argo_steps
from gpuledger.workloads.frameworks.declaration import Framework, JobKind, Member, StatusFields
from gpuledger.workloads.lookup import Kind, Lookup
from gpuledger.workloads.objects import Meta

_WORKFLOW = Kind("argoproj.io", "Workflow", "workflows", ("v1alpha1",))


def workflow_kind(meta: Meta) -> str:
    return "PipelineRun" if meta.label("pipeline/runid") else "Workflow"


def _argo(pod: Meta, lookup: Lookup) -> Member | None:
    if not (job := pod.label("workflows.argoproj.io/workflow")):
        return None
    # A node's name repeats the workflow's, and in a loop ends with the item, which can be any text.
    step = pod.annotation("workflows.argoproj.io/node-name").partition("(")[0]
    return Member(workflow_kind(pod), job, re.sub(rf"^{re.escape(job)}(\[\d+\])?\.", "", step))


def _flyte(pod: Meta, lookup: Lookup) -> Member | None:
    if pod.owner.kind.lower() not in ("flyteworkflow", "taskaction"):
        return None
    return Member("Flyte", pod.label("execution-id", "run") or pod.owner.name, pod.label("task-name"))


ARGO = Framework(
    _argo,
    distributed=False,
    owner_group=_WORKFLOW.group,
    kinds=(
        JobKind("Workflow", _WORKFLOW, argo_steps.steps, named_by=workflow_kind, runs_in_steps=True),
        JobKind("PipelineRun", stored_as="Workflow", runs_in_steps=True),
    ),
    known_by="The labels of Argo and of Kubeflow Pipelines",
    status=StatusFields(
        phases=(("phase",),), words=(("error", "failed"),), started=("startedAt",), finished=("finishedAt",)
    ),
    free_form_fields=("parameters", "artifacts"),
)
FLYTE = Framework(
    _flyte,
    distributed=False,
    owner_group="flyte.lyft.com",
    kinds=(JobKind("Flyte"),),
    known_by="The pod's owner, and Flyte's labels",
)
