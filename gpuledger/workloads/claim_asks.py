"""What a pod's DRA claims ask for, and each container's part of that."""

from collections.abc import Iterable, Iterator

from gpuledger.workloads.asks import Ask, ContainerRequest, Stage
from gpuledger.workloads.claims import DeviceRequest, PodClaim
from gpuledger.workloads.nodes import NodesOfPod
from gpuledger.workloads.objects import Json, mappings, text
from gpuledger.workloads.shared_claims import ClaimSharers
from gpuledger.workloads.sharing import (
    Sharing,
)


def _claim_ask(entry: str, claim: PodClaim, request: DeviceRequest, nodes: NodesOfPod) -> Ask:
    source = f"{entry}/{request.name}"
    if request.unread_class:
        return Ask(source, None, None, claim=claim, unread=request.unread_class)
    # The driver's slices say whether a device is given whole, also to a claim that names no amount.
    offer = nodes.claimed(request.is_mig, request.capacity)
    part = offer.share if offer else None if request.capacity else 1.0
    sharing = request.sharing
    if offer and sharing in (None, Sharing.FRACTION):
        sharing = None if offer.sharing is Sharing.EXCLUSIVE else offer.sharing
    # Other pods can name the same claim, so only one made from a template is known to be the pod's own.
    sharing = sharing or (Sharing.EXCLUSIVE if claim.from_template else None)
    share = request.devices * part if claim.from_template and not request.is_mig and request.devices and part else None
    return Ask(source, request.devices, sharing, request.mig_profile, share=share, claim=claim)


def claim_asks(claims: dict[str, PodClaim], nodes: NodesOfPod) -> Iterator[Ask]:
    for entry, claim in claims.items():
        if claim.requests is None:
            yield Ask(f"{entry}/", None, None, claim=claim)
        yield from (_claim_ask(entry, claim, request, nodes) for request in claim.requests or ())


def add_claims(containers: list[tuple[Json, ContainerRequest]], of_claims: Iterable[Ask]) -> list[Ask]:
    """Give each container its claims' asks, and return the pod's: a claim counts once, used or not."""
    asks = {ask.source: ask for ask in of_claims}
    used: list[tuple[ContainerRequest, str]] = []
    for container, request in containers:
        sources: dict[str, None] = {}
        for reference in mappings(container, "resources", "claims"):
            entry, wanted = text(reference, "name"), text(reference, "request")
            for source in asks:
                of_entry, _, name = source.partition("/")
                if of_entry == entry and (not wanted or name in (wanted, "")):
                    sources[source] = None
        used += [(request, source) for source in sources]
        request.claims = list(dict.fromkeys(source.partition("/")[0] for source in sources))
    sharers = ClaimSharers(source for request, source in used if request.stage is not Stage.INIT)
    for request, source in used:
        ask = asks[source]
        if sharers.is_shared(source) and request.stage is not Stage.INIT:
            sharing = Sharing.SHARED if ask.sharing in (Sharing.EXCLUSIVE, None) else ask.sharing
            ask = ask._replace(sharing=sharing, share=ask.share and sharers.part(source, ask.share))
        request.asks.append(ask)
    return list(asks.values())
