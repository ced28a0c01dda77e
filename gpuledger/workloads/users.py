"""The person behind a pod. A controller is none, and neither is a launcher, which submits for many people."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gpuledger.workloads import vcluster, yunikorn
from gpuledger.workloads.conventions import Conventions
from gpuledger.workloads.frameworks import FRAMEWORKS
from gpuledger.workloads.objects import Meta
from gpuledger.workloads.schedulers import KAI, RUNAI

USER_ANNOTATION = "gpuledger.io/user"
_SERVICE_ACCOUNT = "system:serviceaccount:"


class Launcher(NamedTuple):
    """Its keys are labels or annotations, of the pod or of a job object."""

    name: str
    users: tuple[str, ...] = ()  # where it writes whom it acts for
    marks: tuple[str, ...] = ()  # what else shows that it made the object
    plain_users: tuple[str, ...] = ()  # words that other tools use too, so they count only beside a mark


_ARGO_EMAIL = "workflows.argoproj.io/creator-email"
LAUNCHERS = (
    Launcher("JupyterHub", ("hub.jupyter.org/username",)),
    Launcher("Kubeflow's notebooks", ("notebooks.kubeflow.org/creator", "notebooks.kubeflow.org/created-by")),
    Launcher("Open Data Hub", ("opendatahub.io/username",)),
    Launcher("Coder", ("com.coder.user.username",)),
    Launcher("Determined", ("determined.ai/user",)),
    Launcher("Metaflow", ("metaflow/user", "metaflow/owner")),
    Launcher("Argo Server", ("workflows.argoproj.io/creator-preferred-username", _ARGO_EMAIL)),
    Launcher("Airflow", marks=("airflow-worker", "kubernetes_pod_operator", "airflow_version"), plain_users=("owner",)),
    Launcher("Dagster", marks=("dagster/run-id",)),
    Launcher("Prefect", marks=("prefect.io/flow-run-id",)),
    Launcher("GitLab Runner", marks=("job.runner.gitlab.com/id",)),
    Launcher("vcluster", marks=(vcluster.MARK,)),
)
_SIGNS = tuple(key for launcher in LAUNCHERS for key in (*launcher.users, *launcher.marks))
_RECORDS = tuple(key for framework in FRAMEWORKS for key in framework.user_annotations)
# What is read of a job object, and so what a cache of them must keep.
USER_KEYS = (USER_ANNOTATION, "user", *_SIGNS, *(key for launcher in LAUNCHERS for key in launcher.plain_users))

# What tools write where they do not know the person.
_NOBODIES = frozenset(("airflow", "argo-workflows", "anonymous@kubeflow.org"))
_ARENA = "kubecfg:"  # and then the kind of credentials that it found
_NOBODY_PREFIXES = (_ARENA, "system-serviceaccount-")


def _value(objects: Sequence[Meta], key: str) -> str:
    """An annotation comes first: a label holds a name with its odd characters escaped."""
    for each in objects:
        if value := each.annotations.get(key) or each.labels.get(key):
            return value
    return ""


def _launchers(objects: Sequence[Meta]) -> list[Launcher]:
    signs = {key for each in objects for key in _SIGNS if key in each.labels or key in each.annotations}
    return [each for each in LAUNCHERS if not signs.isdisjoint((*each.users, *each.marks))] if signs else []


def _person(name: str) -> str:
    name = name.removeprefix(f"{_ARENA}basicauth:")
    return "" if name in _NOBODIES or name.startswith(_NOBODY_PREFIXES) else name


def _is_own_account(username: str, obj: Meta) -> bool:
    in_own_namespace = username.startswith(f"{_SERVICE_ACCOUNT}{obj.namespace}:") and obj.namespace != "kube-system"
    return in_own_namespace and not obj.owner.kind


def submitter(username: str, obj: Meta) -> str:
    """The name if it is a person's or the tenant's own account; empty if it is a controller's or a launcher's."""
    if not username.startswith("system:"):
        return username
    return username if _is_own_account(username, obj) and not _launchers([obj]) else ""


def is_a_user(recorded: str, pod: Meta) -> bool:
    """Whether a name on a stored pod stands. An earlier release wrote stand-ins and launchers too."""
    return not recorded.startswith(_ARENA) and not (recorded.startswith(_SERVICE_ACCOUNT) and _launchers([pod]))


def _claims(objects: Sequence[Meta], launchers: Sequence[Launcher], scheduler: str) -> Iterator[str]:
    pod = objects[0]
    for key in (key for launcher in launchers for key in (*launcher.users, *launcher.plain_users)):
        yield _value(objects, key).replace(".at.", "@") if key == _ARGO_EMAIL else _value(objects, key)
    yield from filter(None, map(pod.annotations.get, _RECORDS))
    yield from yunikorn.users(pod)
    if scheduler in (KAI, RUNAI):
        yield _value(objects, "user")


def user_of(pod: Meta, scheduler: str, parents: Sequence[Meta], requester: str, conventions: Conventions) -> str:
    objects = (pod, *parents)
    for key in conventions.user_labels:
        if name := _value(objects, key):
            return name
    launchers = _launchers(objects)
    for claim in _claims(objects, launchers, scheduler):
        if claim and (name := submitter(_person(claim), pod)):
            return name
    for name in (*(parent.annotation(USER_ANNOTATION) for parent in parents), submitter(requester, pod)):
        if name and not (launchers and name.startswith(_SERVICE_ACCOUNT)):
            return name
    return ""
