"""Kubeflow's notebooks: a Notebook in version 1, and a Workspace in version 2."""

from gpuledger.workloads.frameworks.common import replicated
from gpuledger.workloads.frameworks.declaration import Framework, JobKind, Member, Stop, StopWay
from gpuledger.workloads.lookup import Kind, Lookup
from gpuledger.workloads.objects import Meta

_API = Kind("kubeflow.org", "Notebook", "notebooks")
_STOP = Stop(StopWay.ANNOTATE, ("metadata", "annotations", "kubeflow-resource-stopped"))  # as its Stop button does


def _identify(pod: Meta, lookup: Lookup) -> Member | None:
    if job := pod.label("notebook-name"):
        return Member("Notebook", job, index="0")
    if job := pod.label("notebooks.kubeflow.org/workspace-name"):
        return Member("Workspace", job, index="0")
    return None


NOTEBOOKS = Framework(
    _identify,
    distributed=False,
    kinds=(JobKind("Notebook", _API, replicated, stop=_STOP), JobKind("Workspace")),
    known_by="Their labels",
    needs_pid_one="Kubeflow's notebook images exit unless they are PID 1",
)
