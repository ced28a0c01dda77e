"""KubeRay: a RayCluster, by itself or made for a RayJob or a RayService."""

from collections.abc import Iterator

from gpuledger.workloads.frameworks.common import SUSPEND, count_of
from gpuledger.workloads.frameworks.declaration import Framework, JobKind, Marks, Member, StatusFields, Template
from gpuledger.workloads.lookup import Kind, Lookup
from gpuledger.workloads.objects import Json, Meta, mapping, mappings, text

_GROUP = "ray.io"
_CLUSTER = Kind(_GROUP, "RayCluster", "rayclusters")
_CLUSTER_NAME = "ray.io/cluster"
RAY_ORIGIN_KIND = "ray.io/originated-from-crd"
RAY_ORIGIN_NAME = "ray.io/originated-from-cr-name"


def _identify(pod: Meta, lookup: Lookup) -> Member | None:
    if not (cluster := pod.label(_CLUSTER_NAME)):
        kind, job = pod.label(RAY_ORIGIN_KIND), pod.label(RAY_ORIGIN_NAME)
        return Member(kind, job, "submitter") if kind and job else None
    kind, job = "RayCluster", cluster
    found = lookup.find(_CLUSTER, pod.namespace, cluster, pod.owner.uid if pod.owner.kind == _CLUSTER.name else "")
    parent = Meta.of(found) if found else None
    if parent and parent.owner.group == _GROUP:
        kind, job = parent.owner.kind, parent.owner.name
    elif parent and parent.label(RAY_ORIGIN_KIND) and parent.label(RAY_ORIGIN_NAME):
        kind, job = parent.label(RAY_ORIGIN_KIND), parent.label(RAY_ORIGIN_NAME)
    elif pod.label("app") == "rayjob" and pod.label("release"):
        kind, job = "RayJob", pod.label("release")
    role = "head" if pod.label("ray.io/node-type") == "head" else pod.label("ray.io/group", "ray.io/node-type")
    index = (pod.label("ray.io/worker-group-replica-index"), pod.label("ray.io/replica-host-index"))
    return Member(kind, job, role, "-".join(filter(None, index)))


def _templates(spec: Json, meta: Meta, lookup: Lookup) -> Iterator[Template]:
    cluster = mapping(spec, "rayClusterSpec") or mapping(spec, "rayClusterConfig") or spec
    if head := mapping(cluster, "headGroupSpec"):
        yield Template("head", 1, mapping(head, "template"))
    for group in mappings(cluster, "workerGroupSpecs"):
        least = count_of(group, "minReplicas", 0)
        replicas = min(max(count_of(group, default=least), least), count_of(group, "maxReplicas", 2**31))
        hosts = 0 if group.get("suspend") is True else count_of(group, "numOfHosts")
        yield Template(text(group, "groupName"), replicas * hosts, mapping(group, "template"))


def _refuses_suspend(obj: Json) -> str:
    """The API server may take the field all the same, and KubeRay then holds the spec to be invalid."""
    if mapping(obj, "spec", "clusterSelector"):
        return "KubeRay cannot suspend a RayJob that has a clusterSelector"
    if mapping(obj, "spec").get("shutdownAfterJobFinishes") is not True:
        return "KubeRay suspends a RayJob only if it has shutdownAfterJobFinishes"
    return ""


RAY = Framework(
    _identify,
    distributed=True,
    owner_group=_GROUP,
    kinds=(
        JobKind("RayCluster", _CLUSTER, _templates, passes_queue_on=True, can_be_part=True),
        JobKind(
            "RayJob",
            Kind(_GROUP, "RayJob", "rayjobs"),
            _templates,
            passes_queue_on=True,
            aliases=("rj",),
            stop=SUSPEND._replace(obstacle=_refuses_suspend),
        ),
        JobKind("RayService", Kind(_GROUP, "RayService", "rayservices"), _templates, passes_queue_on=True),
    ),
    known_by="KubeRay's labels, and the origin of the RayCluster",
    marks=Marks(labels=(_CLUSTER_NAME, RAY_ORIGIN_KIND)),
    status=StatusFields(
        phases=(("jobStatus",), ("jobDeploymentStatus",)), words=(("stopped", "failed"),), finished=("endTime",)
    ),
    parent_labels=(RAY_ORIGIN_KIND, RAY_ORIGIN_NAME),
    list_fields=("workerGroupSpecs",),
    free_form_fields=("rayStartParams",),
)
