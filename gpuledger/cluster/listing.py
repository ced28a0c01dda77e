"""Reading the cluster's jobs, pods and nodes, a page at a time."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

from gpuledger.cluster.client import Client
from gpuledger.cluster.errors import ApiError
from gpuledger.cluster.inventory import Inventory, JobObject
from gpuledger.cluster.job_status import progress
from gpuledger.cluster.kinship import adopt_placeholders, series_aliases, under_their_tops
from gpuledger.cluster.nodes import NodeView, dra_device_counts, node_view
from gpuledger.cluster.pods import pod_view
from gpuledger.workloads import kinds, yunikorn
from gpuledger.workloads.annotations import stored_identity
from gpuledger.workloads.conventions import Conventions
from gpuledger.workloads.frameworks import FRAMEWORKS
from gpuledger.workloads.identity import parent_essentials
from gpuledger.workloads.jobs import describe_job
from gpuledger.workloads.kai import reservations
from gpuledger.workloads.kinds import WEBHOOK_CONFIGURATION, Kind, KnownObjects
from gpuledger.workloads.nodes import NO_NODES
from gpuledger.workloads.objects import LAST_APPLIED, Json, Meta, mapping, mappings, only, text
from gpuledger.workloads.quantity import InvalidObjectError

_CLUSTER_WIDE = (kinds.DEVICE_CLASS, *(kind for framework in FRAMEWORKS for kind in framework.reads_cluster_wide))
_SUPPORTING = (
    kinds.CLAIM_TEMPLATE,
    kinds.RESOURCE_CLAIM,
    kinds.COMPUTE_DOMAIN,
    kinds.POD_GROUP,
    kinds.KAI_POD_GROUP,
    *(kind for framework in FRAMEWORKS for kind in framework.reads),
    *_CLUSTER_WIDE,
)


def _slim(obj: Json) -> Json:
    return only(obj, "apiVersion", "kind", "spec") | {"metadata": only(obj["metadata"], "name", "namespace", "uid")}


class _Loader:
    def __init__(self, client: Client, namespace: str, conventions: Conventions) -> None:
        self._client, self._namespace, self._conventions = client, namespace, conventions
        self._groups = {"", *(text(group, "name") for group in mappings(client.get_path("/apis"), "groups"))}
        self.forbidden: list[str] = []
        self.invalid: list[str] = []

    def objects(self, kind: Kind) -> Iterator[Json]:
        """A kind that is not installed, or not ours to list, has none."""
        try:
            if kind.group in self._groups:
                yield from self._client.list(kind, "" if kind in _CLUSTER_WIDE else self._namespace)
        except ApiError as error:
            if not error.forbidden and not error.not_found:
                raise
            if error.forbidden and kind not in _SUPPORTING:
                self.forbidden.append(str(kind))

    def supporting(self, kind: Kind) -> list[Json]:
        return [_slim(obj) for obj in self.objects(kind)]

    def jobs(self, kind: Kind, lookup: KnownObjects) -> tuple[list[JobObject], list[Json]]:
        jobs, parents = [], []
        for obj in self.objects(kind):
            metadata = mapping(obj, "metadata")
            mapping(metadata, "annotations").pop(LAST_APPLIED, None)
            essentials = parent_essentials(obj, self._conventions)["metadata"] | only(metadata, "name", "namespace")
            parents.append(only(obj, "apiVersion", "kind") | {"metadata": essentials})
            try:
                if job := describe_job(obj, lookup, NO_NODES, self._conventions):
                    jobs.append(JobObject(job, progress(obj)))
            except InvalidObjectError as error:
                self.invalid.append(f"{kind.name} {text(metadata, 'name')} is shown by its pods alone: {error}")
        return jobs, parents


def load_inventory(
    client: Client, namespace: str, conventions: Conventions, each_pod: Callable[[Json], None] = lambda pod: None
) -> Inventory:
    """`each_pod` sees every pod, also those that are not kept."""
    loader, inventory = _Loader(client, namespace, conventions), Inventory()
    with ThreadPoolExecutor(8) as pool:
        known = [obj for objects in pool.map(loader.supporting, _SUPPORTING) for obj in objects]
        lookup = KnownObjects(known)
        for jobs, parents in pool.map(lambda kind: loader.jobs(kind, lookup), kinds.JOB_KINDS.values()):
            inventory.jobs += jobs
            known += parents
    lookup = KnownObjects(known)
    in_gangs = {}
    for pod in client.list(kinds.POD, namespace):
        each_pod(pod)
        if view := pod_view(pod, lookup, conventions):
            inventory.pods.append(view)
        elif text(pod, "spec", "schedulerName") == yunikorn.SCHEDULER and yunikorn.in_gang(meta := Meta.of(pod)):
            in_gangs[meta.uid] = stored_identity(meta, mapping(pod, "spec"), conventions, lookup)
    reserving = reservations([pod.meta for pod in inventory.pods], conventions)
    inventory.pods = [pod for pod in inventory.pods if pod.meta.uid not in reserving]
    adopt_placeholders(inventory.pods, in_gangs)
    inventory.jobs = under_their_tops(inventory.jobs, inventory.pods, lookup, conventions)
    inventory.aliases = series_aliases(inventory.pods, conventions)
    inventory.notes += loader.invalid
    if loader.forbidden:
        inventory.notes.append(
            f"Jobs with no pods may be missing: not allowed to list {', '.join(sorted(loader.forbidden))}."
        )
    return inventory


def load_nodes(client: Client, conventions: Conventions) -> list[NodeView]:
    try:
        dra_devices = dra_device_counts(client.list(kinds.RESOURCE_SLICE))
    except ApiError as error:
        if not error.forbidden and not error.not_found:
            raise
        dra_devices = {}
    return [node_view(node, dra_devices, conventions) for node in client.list(kinds.NODE)]


def webhook_configuration(client: Client) -> Json | None:
    return next(client.list(WEBHOOK_CONFIGURATION, labels="app.kubernetes.io/name=gpuledger"), None)
