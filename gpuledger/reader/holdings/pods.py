"""What the node reader keeps of a pod. Pure."""

from dataclasses import dataclass, field, replace

from gpuledger.workloads import kai, yunikorn
from gpuledger.workloads.annotations import stored_identity
from gpuledger.workloads.card_pickers import PICKER_ANNOTATIONS
from gpuledger.workloads.claims import generated_claim_names
from gpuledger.workloads.conventions import Conventions
from gpuledger.workloads.identity import Identity
from gpuledger.workloads.objects import Json, Meta, is_finished, mapping, mappings, only, text, timestamp
from gpuledger.workloads.requests import Stage, request_annotation_essentials, request_essentials, staged_containers
from gpuledger.workloads.sharing import is_reservation_namespace

KAI_GROUP = kai.GROUP_LABEL
HAMI_ASSIGNMENT = "hami.io/vgpu-devices-allocated"
ASSIGNMENT_ANNOTATIONS = (HAMI_ASSIGNMENT, "volcano.sh/vgpu-ids-new")
ALIYUN_INDEX = "ALIYUN_COM_GPU_MEM_IDX"
_OF_HOLDINGS = (*ASSIGNMENT_ANNOTATIONS, ALIYUN_INDEX, *PICKER_ANNOTATIONS)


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
    placed_at: float | None = None
    is_prepared: bool = True  # its sandbox is there, so its claims have been prepared
    # The claim that the scheduler made for its extended resources, and that claim's requests by container.
    extended_claim: str = ""
    extended_requests: dict[str, set[str]] = field(default_factory=dict)

    @property
    def lacks_its_owner(self) -> bool:
        """A placeholder whose annotations do not say which job it stands for."""
        return self.identity.is_placeholder and not self.identity.kind and bool(self.meta.owning_pod.name)

    def standing_for(self, owner: "Pod") -> "Pod":
        return replace(self, identity=self.identity.standing_for(owner.identity), job_uid=owner.job_uid)

    @property
    def is_reservation(self) -> bool:
        return is_reservation_namespace(self.meta.namespace)

    @property
    def kai_groups(self) -> set[str]:
        return kai.groups(self.meta)

    @property
    def claim_names(self) -> dict[str, str]:
        return {
            text(entry, "name"): text(entry, "resourceClaimName") for entry in mappings(self.spec, "resourceClaims")
        }

    @property
    def all_claims(self) -> list[str]:
        named = self.claim_names.values() if self.spec.get("resourceClaims") else ()
        return list(filter(None, (*named, self.extended_claim)))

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


def _extended_requests(pod: Json) -> dict[str, set[str]]:
    requests: dict[str, set[str]] = {}
    for each in mappings(pod, "status", "extendedResourceClaimStatus", "requestMappings"):
        requests.setdefault(text(each, "containerName"), set()).add(text(each, "requestName"))
    return requests


def _is_prepared(pod: Json) -> bool:
    return text(pod, "status", "phase") != "Pending" or any(
        (each.get("type"), each.get("status")) == ("PodReadyToStartContainers", "True")
        for each in mappings(pod, "status", "conditions")
    )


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
    meta.annotations = request_annotation_essentials(meta.annotations) | only(meta.annotations, *_OF_HOLDINGS)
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
        timestamp(pod, "status", "startTime"),
        _is_prepared(pod),
        text(pod, "status", "extendedResourceClaimStatus", "resourceClaimName"),
        _extended_requests(pod),
    )
