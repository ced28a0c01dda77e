"""Kubeflow's training operator and mpi-operator, and the older operators that Arena still installs."""

from collections.abc import Iterator

from gpuledger.workloads.frameworks.common import count_of, ordinal
from gpuledger.workloads.frameworks.declaration import (
    Framework,
    JobKind,
    Marks,
    Member,
    StatusFields,
    Stop,
    StopWay,
    Template,
)
from gpuledger.workloads.lookup import Kind, Lookup
from gpuledger.workloads.objects import Json, Meta, mapping, text

_GROUP = "kubeflow.org"
_PREFIX = "training.kubeflow.org/"
_JOB_NAME = _PREFIX + "job-name"
_MPI_NAMES = ("mpi_job_name", "mpi-job-name")
_TF_NAME, _PYTORCH_NAME = "tf-job-name", "pytorch-job-name"
QUEUE_PATH = ("runPolicy", "schedulingPolicy", "queue")


def _current(pod: Meta) -> Member | None:
    if not (job := pod.label(_JOB_NAME)):
        return None
    operator, index = pod.label(_PREFIX + "operator-name"), pod.label(_PREFIX + "replica-index")
    if operator == "mpi-operator":
        return Member("MPIJob", job, pod.label(_PREFIX + "job-role"), index)
    kind = pod.owner.kind if pod.owner.group == _GROUP else _OPERATORS.get(operator, pod.owner.kind)
    role = pod.label(_PREFIX + "replica-type").lower()
    return Member(kind, job, role, index or (ordinal(pod.name) if role != "launcher" else ""))


def _legacy_mpi(pod: Meta) -> Member | None:
    if not (job := pod.label(*_MPI_NAMES)):
        return None
    role = pod.label("mpi_role_type", "mpi-job-role")
    return Member("MPIJob", job, role, ordinal(pod.name) if role != "launcher" else "")


def _legacy(pod: Meta) -> Member | None:
    # Every batch Job's pod has `job-name` too, so it counts only beside Kubeflow's `group-name`.
    generic = pod.label("job-name") if pod.label("group-name") == _GROUP else ""
    if pod.owner.group == _GROUP:
        kind, job = pod.owner.kind, pod.owner.name
    elif job := pod.label(_TF_NAME):
        kind = "TFJob"
    elif job := pod.label(_PYTORCH_NAME):
        kind = "PyTorchJob"
    elif job := generic:
        kind = pod.owner.kind
    else:
        return None
    role = pod.label("replica-type", "tf-replica-type", "pytorch-replica-type").lower()
    return Member(kind, job, role, pod.label("replica-index", "tf-replica-index", "pytorch-replica-index"))


def _identify(pod: Meta, lookup: Lookup) -> Member | None:
    return _current(pod) or _legacy_mpi(pod) or _legacy(pod)


def replica_specs(spec: Json, meta: Meta, lookup: Lookup) -> Iterator[Template]:
    for key in spec:
        if str(key).endswith("ReplicaSpecs"):
            for role, replica in mapping(spec, key).items():
                yield Template(str(role).lower(), count_of(mapping(replica)), mapping(replica, "template"))
    if "template" in spec:  # MPIJob v1alpha1 has one template, for its workers
        yield Template("worker", count_of(spec), mapping(spec, "template"))


def _is_too_old(obj: Json) -> str:
    """The CRDs of those versions may take any field, and their operators ignore this one."""
    version = text(obj, "apiVersion")
    return f"the operator of {version} cannot suspend a job" if "alpha" in version else ""


_SUSPEND = Stop(StopWay.SUSPEND, ("spec", "runPolicy", "suspend"), _is_too_old)
_KINDS = tuple(
    JobKind(
        name,
        Kind(_GROUP, name, f"{name.lower()}s", versions),
        replica_specs,
        queue_path=QUEUE_PATH,
        aliases=aliases,
        stop=_SUSPEND,
    )
    for name, versions, aliases in (
        ("TFJob", ("v1",), ("tensorflow", "tf")),
        ("PyTorchJob", ("v1",), ("pytorch", "py")),
        ("XGBoostJob", ("v1",), ()),
        ("PaddleJob", ("v1",), ()),
        ("JAXJob", ("v1",), ()),
        ("MPIJob", ("v2beta1", "v1", "v1alpha2", "v1alpha1"), ("mpi",)),
    )
)
_OPERATORS = {f"{kind.name.lower()}-controller": kind.name for kind in _KINDS}

TRAINING_OPERATOR = Framework(
    _identify,
    distributed=True,
    owner_group=_GROUP,
    kinds=_KINDS,
    known_by="Kubeflow's current or older labels, or the pod's owner",
    marks=Marks((_JOB_NAME, *_MPI_NAMES, _TF_NAME, _PYTORCH_NAME), (("group-name", _GROUP),), (_GROUP,)),
    status=StatusFields(phases=(("launcherStatus",),), words=(("queuing", "suspended"),)),
)
