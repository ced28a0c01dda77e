"""The API kinds that gpuledger reads. Those of jobs come from the frameworks."""

from gpuledger.workloads.frameworks import JOB_KINDS as JOB_KINDS
from gpuledger.workloads.frameworks import job_kind_name as job_kind_name
from gpuledger.workloads.frameworks import object_kind_name as object_kind_name
from gpuledger.workloads.frameworks.jobset import CLUSTER_TRAINING_RUNTIME as CLUSTER_TRAINING_RUNTIME
from gpuledger.workloads.frameworks.jobset import TRAINING_RUNTIME as TRAINING_RUNTIME
from gpuledger.workloads.lookup import NO_LOOKUP as NO_LOOKUP
from gpuledger.workloads.lookup import Kind as Kind
from gpuledger.workloads.lookup import KnownObjects as KnownObjects
from gpuledger.workloads.lookup import Lookup as Lookup

POD = Kind("", "Pod", "pods")
NODE = Kind("", "Node", "nodes")
NAMESPACE = Kind("", "Namespace", "namespaces")
SERVICE = Kind("", "Service", "services")
SECRET = Kind("", "Secret", "secrets")
CONFIG_MAP = Kind("", "ConfigMap", "configmaps")
LIMIT_RANGE = Kind("", "LimitRange", "limitranges")
RESOURCE_QUOTA = Kind("", "ResourceQuota", "resourcequotas")
EVENT = Kind("", "Event", "events")
LEASE = Kind("coordination.k8s.io", "Lease", "leases")
GPU_USAGE = Kind("gpuledger.io", "GPUUsage", "gpuusages", ("v1alpha1",))
WEBHOOK_CONFIGURATION = Kind(
    "admissionregistration.k8s.io", "MutatingWebhookConfiguration", "mutatingwebhookconfigurations"
)

_DRA = ("v1", "v1beta2", "v1beta1")
RESOURCE_CLAIM = Kind("resource.k8s.io", "ResourceClaim", "resourceclaims", _DRA)
CLAIM_TEMPLATE = Kind("resource.k8s.io", "ResourceClaimTemplate", "resourceclaimtemplates", _DRA)
RESOURCE_SLICE = Kind("resource.k8s.io", "ResourceSlice", "resourceslices", _DRA)
DEVICE_CLASS = Kind("resource.k8s.io", "DeviceClass", "deviceclasses", _DRA)
COMPUTE_DOMAIN = Kind("resource.nvidia.com", "ComputeDomain", "computedomains", ("v1beta1",))

_KUEUE = ("v1beta2", "v1beta1")
LOCAL_QUEUE = Kind("kueue.x-k8s.io", "LocalQueue", "localqueues", _KUEUE)
KUEUE_WORKLOAD = Kind("kueue.x-k8s.io", "Workload", "workloads", _KUEUE)
CLUSTER_QUEUE = Kind("kueue.x-k8s.io", "ClusterQueue", "clusterqueues", _KUEUE)

POD_GROUP = Kind("scheduling.volcano.sh", "PodGroup", "podgroups", ("v1beta1",))
KAI_POD_GROUP = Kind("scheduling.run.ai", "PodGroup", "podgroups", ("v2alpha2",))
