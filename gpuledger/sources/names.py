"""What one view prints, the others accept: a pod for its job, an address for its node, an index for its card."""

import re
from collections.abc import Sequence
from ipaddress import ip_address

from gpuledger.cluster.inventory import Inventory
from gpuledger.metrics import Metric
from gpuledger.sources.cluster_facts import ClusterFacts
from gpuledger.sources.figures import CardUse, Labels, Source
from gpuledger.wording import not_found

_INDEX = re.compile(r"(?:gpu ?)?([0-9]{1,3})", re.IGNORECASE)


def job_meant(inventory: Inventory, source: Source | None, scope: Labels, name: str, or_of_pod: str) -> str:
    listed = {*(pod.job[2] for pod in inventory.pods), *(each.job.name for each in inventory.jobs)}
    if name in listed or not or_of_pod:
        return name
    jobs = {pod.job[2] for pod in inventory.pods if pod.meta.name == or_of_pod}
    if source and not inventory.pods and not source.query([Metric.INFO], {**scope, "job_name": name})[Metric.INFO]:
        series = source.query([Metric.INFO], {**scope, "pod": or_of_pod})[Metric.INFO]
        jobs = {labels.get("job_name") or or_of_pod for labels, _ in series}
    return jobs.pop() if len(jobs) == 1 else name


def node_meant(facts: ClusterFacts, wanted: str) -> str:
    try:
        ip_address(wanted)
    except ValueError:
        return wanted
    if (nodes := facts.nodes_if_allowed()) is None:
        listing = facts.widest_listing()
        return next((pod.node for pod in (listing.pods if listing else ()) if pod.node_ip == wanted), wanted)
    names = [node.name for node in nodes if wanted in node.addresses]
    return names[0] if len(names) == 1 and not any(node.name == wanted for node in nodes) else wanted


def cards_meant(cards: Sequence[CardUse], wanted: str, node: str | None) -> tuple[list[CardUse], list[str]]:
    """With any note. A number can also be the start of a UUID, which comes first unless a node is named."""
    start, index = wanted.lower().removeprefix("gpu-"), _INDEX.fullmatch(wanted)
    by_uuid = [card for card in cards if card.uuid.lower().removeprefix("gpu-").startswith(start)]
    by_index = [card for card in cards if index and card.index == int(index[1])]
    if not by_uuid and not by_index:
        known = [str(card.index) for card in cards] if index else [card.uuid for card in cards]
        raise not_found("card", wanted, known, f" on {node}" if node else "")
    if by_index and (node or not by_uuid):
        return by_index, []
    return by_uuid, [f"{wanted} was taken for the start of a UUID; with --node it is an index."] * bool(by_index)
