"""What the node reader keeps of a pod. Pure."""

from dataclasses import dataclass

from gpuledger.workloads import yunikorn
from gpuledger.workloads.annotations import stored_identity
from gpuledger.workloads.claims import generated_claim_names
from gpuledger.workloads.conventions import Conventions
from gpuledger.workloads.identity import Identity
from gpuledger.workloads.objects import Json, Meta, is_finished, mapping, mappings, only, text
from gpuledger.workloads.requests import KAI_ANNOTATIONS, Stage, request_essentials, staged_containers
from gpuledger.workloads.sharing import is_reservation_namespace

KAI_GROUP = "runai-gpu-group"
ASSIGNMENT_ANNOTATIONS = ("hami.io/vgpu-devices-allocated", "volcano.sh/vgpu-ids-new")
ALIYUN_INDEX = "ALIYUN_COM_GPU_MEM_IDX"


@dataclass(slots=True)
class Pod:
    meta: Meta  # with only the labels and annotations that tell of holdings
    spec: Json  # with only what a GPU request is made of; claims are named as the kubelet names them
    identity: Identity
    job_uid: str
    node_uid: str  # what the node calls it; for a static pod, not its UID
    application_ids: tuple[str, ...]
    container_names: dict[str, str]  # by the runtime's container ID
    is_starting: bool
    is_finished: bool

    @property
    def is_reservation(self) -> bool:
        return is_reservation_namespace(self.meta.namespace)

    @property
    def kai_groups(self) -> set[str]:
        return set(self.meta.labels.values())

    @property
    def claim_names(self) -> dict[str, str]:
        return {
            text(entry, "name"): text(entry, "resourceClaimName") for entry in mappings(self.spec, "resourceClaims")
        }

    def container(self, name: str) -> tuple[Json, Stage] | None:
        return next((each for each in staged_containers(self.spec) if each[0].get("name") == name), None)


def _slim_spec(pod: Json) -> Json:
    claims = [{"name": entry, "resourceClaimName": claim} for entry, claim in generated_claim_names(pod).items()]
    return request_essentials(mapping(pod, "spec")) | {"resourceClaims": claims}


def _container_names(pod: Json) -> dict[str, str]:
    return {
        runtime_id.rpartition("/")[2]: text(status, "name")
        for key in ("initContainerStatuses", "containerStatuses", "ephemeralContainerStatuses")
        for status in mappings(pod, "status", key)
        for runtime_id in (text(status, "containerID"), text(status, "lastState", "terminated", "containerID"))
        if runtime_id
    }


def node_pod(pod: Json, conventions: Conventions) -> Pod:
    meta = Meta.of(pod)
    identity = stored_identity(meta, mapping(pod, "spec"), conventions)
    application_ids: tuple[str, ...] = ()
    if identity.scheduler == yunikorn.SCHEDULER:
        application_ids = yunikorn.possible_application_ids(meta)
        identity = identity._replace(app_id=yunikorn.application_id(meta))
    owned_by_job = meta.owner.name == identity.job and identity.kind.endswith(meta.owner.kind)
    job_uid = meta.owner.uid if owned_by_job else meta.uid if identity.kind == "Pod" else ""
    node_uid = meta.annotation("kubernetes.io/config.mirror") if meta.owner.kind == "Node" else ""
    meta.labels = {key: value for key, value in meta.labels.items() if key.partition("/")[0] == KAI_GROUP}
    meta.annotations = only(meta.annotations, *ASSIGNMENT_ANNOTATIONS, ALIYUN_INDEX, *KAI_ANNOTATIONS)
    return Pod(
        meta,
        _slim_spec(pod),
        identity,
        job_uid,
        node_uid or meta.uid,
        application_ids,
        _container_names(pod),
        text(pod, "status", "phase") == "Pending",
        is_finished(pod),
    )
