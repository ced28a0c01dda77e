"""Reading the cluster's jobs, pods and nodes, a page at a time."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

from gpuledger.cluster import assembly
from gpuledger.cluster.client import Client
from gpuledger.cluster.errors import ApiError
from gpuledger.cluster.inventory import Inventory
from gpuledger.cluster.nodes import NodeView, dra_device_counts, node_view
from gpuledger.workloads import kinds
from gpuledger.workloads.conventions import Conventions
from gpuledger.workloads.kinds import WEBHOOK_CONFIGURATION, Kind, KnownObjects
from gpuledger.workloads.objects import Json, mappings, text

OURS = "app.kubernetes.io/name=gpuledger"


def served_groups(apis: Json) -> set[str]:
    return {"", *(text(group, "name") for group in mappings(apis, "groups"))}


class _Loader:
    def __init__(self, client: Client, namespace: str, conventions: Conventions) -> None:
        self._client, self._namespace, self._conventions = client, namespace, conventions
        self._groups = served_groups(client.get_path("/apis"))
        self.forbidden: list[Kind] = []

    def objects(self, kind: Kind) -> Iterator[Json]:
        """A kind that is not installed, or not ours to list, has none."""
        try:
            if kind.group in self._groups:
                yield from self._client.list(kind, "" if kind in assembly.CLUSTER_WIDE else self._namespace)
        except ApiError as error:
            if not error.forbidden and not error.not_found:
                raise
            if error.forbidden:
                self.forbidden.append(kind)

    def supporting(self, kind: Kind) -> list[Json]:
        return [assembly.as_support(obj) for obj in self.objects(kind)]

    def jobs(self, kind: Kind, lookup: KnownObjects) -> list[tuple[Json, assembly.JobEntry]]:
        conventions = self._conventions
        return [
            (assembly.as_parent(obj, conventions), assembly.job_entry(obj, lookup, conventions))
            for obj in self.objects(kind)
        ]


def load_inventory(
    client: Client, namespace: str, conventions: Conventions, each_pod: Callable[[Json], None] = lambda pod: None
) -> Inventory:
    """`each_pod` sees every pod, also those that are not kept."""
    loader = _Loader(client, namespace, conventions)
    with ThreadPoolExecutor(8) as pool:
        supporting = [obj for objects in pool.map(loader.supporting, assembly.SUPPORTING) for obj in objects]
        for_jobs = KnownObjects(supporting)
        by_kind = pool.map(lambda kind: loader.jobs(kind, for_jobs), kinds.JOB_KINDS.values())
        jobs = [each for of_kind in by_kind for each in of_kind]
    lookup, pods = KnownObjects([*supporting, *(parent for parent, _ in jobs)]), []
    for pod in client.list(kinds.POD, namespace):
        each_pod(pod)
        pods.append(assembly.pod_entry(pod, lookup, conventions))
    return assembly.assembled(pods, [entry for _, entry in jobs], loader.forbidden, lookup, conventions)


def load_nodes(client: Client, conventions: Conventions) -> list[NodeView]:
    try:
        dra_devices = dra_device_counts(client.list(kinds.RESOURCE_SLICE))
    except ApiError as error:
        if not error.forbidden and not error.not_found:
            raise
        dra_devices = {}
    return [node_view(node, dra_devices, conventions) for node in client.list(kinds.NODE)]


def webhook_configuration(client: Client) -> Json | None:
    return next(client.list(WEBHOOK_CONFIGURATION, labels=OURS), None)
