"""Reading what may stand in a waiting job's way, as far as the caller's rights go."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from gpuledger.cluster.applications import Applicant, applications_of
from gpuledger.cluster.client import Client
from gpuledger.cluster.errors import ApiError
from gpuledger.cluster.waits import WarningEvent, kueue_wait
from gpuledger.sources.kueue_queues import read_kueue
from gpuledger.sources.obstacles import Obstacles
from gpuledger.sources.placements import PlacementSearch
from gpuledger.sources.session import Session
from gpuledger.workloads.kinds import EVENT, KUEUE_WORKLOAD


@contextmanager
def _or_unseen(found: Obstacles, what: str, refused: str) -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        found.unseen.append(f"{what}: {f'you may not {refused}' if error.forbidden else error}")


def _add_kueue(found: Obstacles, session: Session, client: Client, namespace: str) -> None:
    if (kueue := read_kueue(client, namespace, session.conventions)) is None:
        return
    found.kueue, found.workloads = kueue, None
    with _or_unseen(found, "Kueue's reason", "list Workloads"):
        found.workloads = list(filter(None, map(kueue_wait, client.list(KUEUE_WORKLOAD, namespace))))


def _add_yunikorn(found: Obstacles, search: PlacementSearch, applicants: Sequence[Applicant]) -> None:
    what = "YuniKorn's reason and limits"
    if (yunikorn := search.yunikorn) is None:
        found.unseen.append(f"{what}: its Service was not found (see --yunikorn-url)")
        return
    with _or_unseen(found, what, "reach its Service"):
        own = applications_of(applicants, yunikorn.applications("active"))
        if rest := [each for each in applicants if each.uid not in own]:
            own |= applications_of(rest, yunikorn.applications("rejected"))
        found.applications = list(dict.fromkeys(own.values()))
        found.queue_rooms = yunikorn.queue_rooms()


def read_obstacles(
    session: Session, search: PlacementSearch, namespace: str, applicants: Sequence[Applicant], may_be_queued: bool
) -> Obstacles:
    """`applicants` are the job's that YuniKorn schedules. With `may_be_queued`, Kueue may be holding it."""
    found = Obstacles()
    if session.at or (client := session.optional_client) is None:
        return found
    with _or_unseen(found, "which nodes could take it", "list nodes"):
        found.nodes = session.facts.nodes()
    if (listing := session.facts.widest_listing()) and not listing.namespace:
        found.pods = listing.pods
    else:
        found.unseen.append("what is free, and who holds the rest: the pods of other namespaces could not be listed")
    with _or_unseen(found, "its Events", "list them"):
        found.events = list(map(WarningEvent.of, client.list(EVENT, namespace, fields="type=Warning")))
    if may_be_queued:
        _add_kueue(found, session, client, namespace)
    if applicants:
        _add_yunikorn(found, search, applicants)
    return found
