"""Reading Kueue's queues, as far as the user may."""

from gpuledger.cluster.client import Client
from gpuledger.cluster.errors import ApiError
from gpuledger.cluster.kueue import KueueQueues, cluster_queue, local_queue
from gpuledger.cluster.queues import QueueId
from gpuledger.errors import GpuledgerError
from gpuledger.sources.session import Session
from gpuledger.workloads.conventions import Conventions
from gpuledger.workloads.kinds import CLUSTER_QUEUE, LOCAL_QUEUE


def local_queues(client: Client, namespace: str = "") -> dict[QueueId, str]:
    return dict(map(local_queue, client.list(LOCAL_QUEUE, namespace)))


def read_kueue(client: Client, namespace: str, conventions: Conventions) -> KueueQueues | None:
    """None without Kueue. Other namespaces' LocalQueues show whether a quota is shared."""
    found = KueueQueues()
    try:
        try:
            found.local, found.has_all_namespaces = local_queues(client), True
        except ApiError as error:
            if not error.forbidden or not namespace:
                raise
            found.local = local_queues(client, namespace)
        listed = (cluster_queue(each, conventions) for each in client.list(CLUSTER_QUEUE))
        found.cluster = {each.name: each for each in listed}
    except ApiError as error:
        if error.not_found:
            return None
        kind = LOCAL_QUEUE if found.local is None else CLUSTER_QUEUE
        why = f"you may not list {kind.name}s" if error.forbidden else error
        found.notes.append(f"Kueue's quota is N/A: {why}.")
    return found


def local_queue_names(session: Session) -> tuple[frozenset[str], list[str]]:
    """For a site whose own labels name queues too, since a series does not say which sort it has. With any note."""
    why = "there is no cluster"
    try:
        if client := session.optional_client:
            return frozenset(each.name for each in local_queues(client)), []
    except GpuledgerError as error:
        if isinstance(error, ApiError) and error.not_found:
            return frozenset(), []
        why = str(error)
    return frozenset(), [f"Queues of one name are one row, as Kueue's LocalQueues could not be listed: {why}"]
