"""The API kinds that gpuledger reads, and the way pure code asks for an object of one."""

from collections.abc import Iterable
from typing import NamedTuple, Protocol

from gpuledger.workloads.objects import Json, api_group, text


class Kind(NamedTuple):
    group: str
    name: str
    plural: str
    versions: tuple[str, ...] = ("v1",)  # in order of preference

    def __str__(self) -> str:
        return f"{self.plural}.{self.group}" if self.group else self.plural

    def is_of(self, obj: Json) -> bool:
        return text(obj, "kind") == self.name and api_group(obj) == self.group


POD = Kind("", "Pod", "pods")
NODE = Kind("", "Node", "nodes")
NAMESPACE = Kind("", "Namespace", "namespaces")
SERVICE = Kind("", "Service", "services")
SECRET = Kind("", "Secret", "secrets")
CONFIG_MAP = Kind("", "ConfigMap", "configmaps")
LIMIT_RANGE = Kind("", "LimitRange", "limitranges")
RESOURCE_QUOTA = Kind("", "ResourceQuota", "resourcequotas")
WEBHOOK_CONFIGURATION = Kind(
    "admissionregistration.k8s.io", "MutatingWebhookConfiguration", "mutatingwebhookconfigurations"
)

_DRA = ("v1", "v1beta2", "v1beta1")
RESOURCE_CLAIM = Kind("resource.k8s.io", "ResourceClaim", "resourceclaims", _DRA)
CLAIM_TEMPLATE = Kind("resource.k8s.io", "ResourceClaimTemplate", "resourceclaimtemplates", _DRA)
RESOURCE_SLICE = Kind("resource.k8s.io", "ResourceSlice", "resourceslices", _DRA)

POD_GROUP = Kind("scheduling.volcano.sh", "PodGroup", "podgroups", ("v1beta1",))
TRAINING_RUNTIME = Kind("trainer.kubeflow.org", "TrainingRuntime", "trainingruntimes", ("v1alpha1",))
CLUSTER_TRAINING_RUNTIME = Kind(
    "trainer.kubeflow.org", "ClusterTrainingRuntime", "clustertrainingruntimes", ("v1alpha1",)
)

# Job objects, by the name that the `job-kind` annotation gives them.
JOB_KINDS = {
    "Job": Kind("batch", "Job", "jobs"),
    "CronJob": Kind("batch", "CronJob", "cronjobs"),
    "Deployment": Kind("apps", "Deployment", "deployments"),
    "StatefulSet": Kind("apps", "StatefulSet", "statefulsets"),
    "TFJob": Kind("kubeflow.org", "TFJob", "tfjobs"),
    "PyTorchJob": Kind("kubeflow.org", "PyTorchJob", "pytorchjobs"),
    "XGBoostJob": Kind("kubeflow.org", "XGBoostJob", "xgboostjobs"),
    "PaddleJob": Kind("kubeflow.org", "PaddleJob", "paddlejobs"),
    "JAXJob": Kind("kubeflow.org", "JAXJob", "jaxjobs"),
    "MPIJob": Kind("kubeflow.org", "MPIJob", "mpijobs", ("v2beta1", "v1", "v1alpha2", "v1alpha1")),
    "Notebook": Kind("kubeflow.org", "Notebook", "notebooks"),
    "TrainJob": Kind("trainer.kubeflow.org", "TrainJob", "trainjobs", ("v1alpha1",)),
    "JobSet": Kind("jobset.x-k8s.io", "JobSet", "jobsets", ("v1alpha2",)),
    "LeaderWorkerSet": Kind("leaderworkerset.x-k8s.io", "LeaderWorkerSet", "leaderworkersets"),
    "RayCluster": Kind("ray.io", "RayCluster", "rayclusters"),
    "RayJob": Kind("ray.io", "RayJob", "rayjobs"),
    "RayService": Kind("ray.io", "RayService", "rayservices"),
    "VolcanoJob": Kind("batch.volcano.sh", "Job", "jobs", ("v1alpha1",)),
    "SparkApplication": Kind("sparkoperator.k8s.io", "SparkApplication", "sparkapplications", ("v1beta2",)),
    "Workflow": Kind("argoproj.io", "Workflow", "workflows", ("v1alpha1",)),
    "TrainingJob": Kind("kai.alibabacloud.com", "TrainingJob", "trainingjobs", ("v1alpha1",)),
}
# Kinds that are told apart by a label, and the object behind each.
_BACKED_BY = {"ETJob": "TrainingJob", "DeepSpeedJob": "TrainingJob", "PipelineRun": "Workflow"}
_NAMES = {(kind.group, kind.name): name for name, kind in JOB_KINDS.items()}


def job_kind_name(group: str, kind: str) -> str:
    """Our name for an API kind of job object; empty for any other kind."""
    return _NAMES.get((group, kind), "")


def object_kind_name(job_kind: str) -> str:
    return _BACKED_BY.get(job_kind, job_kind)


class Lookup(Protocol):
    def find(self, kind: Kind, namespace: str, name: str, uid: str = "") -> Json | None:
        """The object, or None where it is not known. With `uid`, a namesake does not count."""


class KnownObjects:
    """A look-up over objects already at hand. With none, look-ups are off."""

    def __init__(self, objects: Iterable[Json] = (), otherwise: Lookup | None = None) -> None:
        self._otherwise = otherwise
        self._objects = {
            (api_group(obj), text(obj, "kind"), text(obj, "metadata", "namespace"), text(obj, "metadata", "name")): obj
            for obj in objects
        }

    def find(self, kind: Kind, namespace: str, name: str, uid: str = "") -> Json | None:
        # A manifest with no namespace lands in whichever one it is applied to.
        for place in (namespace, ""):
            found = self._objects.get((kind.group, kind.name, place, name))
            if found is not None and (not uid or text(found, "metadata", "uid") in (uid, "")):
                return found
        return self._otherwise.find(kind, namespace, name, uid) if self._otherwise else None


NO_LOOKUP = KnownObjects()
