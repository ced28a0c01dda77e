"""What each view of `top` needs, and no more, from the cluster and the metrics."""

import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from gpuledger.cluster.applications import applicants_of
from gpuledger.cluster.errors import ApiError
from gpuledger.cluster.inventory import Inventory
from gpuledger.cluster.kueue import KueueQueues
from gpuledger.cluster.nodes import NodeView
from gpuledger.cluster.queues import QueueLimits
from gpuledger.cluster.receipts import Receipt, receipt_of
from gpuledger.errors import GpuledgerError
from gpuledger.sources.choice import SourceKind
from gpuledger.sources.dcgm.profiling import has_its_devices
from gpuledger.sources.exporter_source import read_profiling
from gpuledger.sources.figures import (
    JOB_LABELS,
    CardUse,
    Labels,
    ReaderState,
    Source,
    Use,
    add_least_idle,
    nodes_seen_whole,
    read_cards,
    read_uses,
)
from gpuledger.sources.kueue_queues import read_kueue
from gpuledger.sources.names import cards_meant, job_meant, node_meant
from gpuledger.sources.placements import PlacementSearch
from gpuledger.sources.session import NO_METRICS, Session
from gpuledger.sources.snapshot import Snapshot
from gpuledger.sources.snapshot_reader import note_annotations, note_namespaces, note_nodes
from gpuledger.sources.unseen import may_hide_pods, without_sidecars
from gpuledger.wording import not_found, some
from gpuledger.workloads.kinds import GPU_USAGE

_MOST_LISTINGS = 10  # of one namespace each
_SUMMED_BY = (*JOB_LABELS, "user")


@dataclass
class Present:
    inventory: Inventory
    notes: list[str]
    uses: list[Use] | None = None  # None: there are no metrics at all
    cards: list[CardUse] = field(default_factory=list)
    seen_nodes: set[str] = field(default_factory=set)  # all their holders are among `uses`
    nodes: list[NodeView] = field(default_factory=list)
    queue_limits: list[QueueLimits] = field(default_factory=list)
    placed: Mapping[str, str] = field(default_factory=dict)  # YuniKorn's queue, by the UID of a pod or job
    kueue: KueueQueues | None = None
    namespace: str = ""  # the only one that was looked at
    readers: Mapping[str, ReaderState] = field(default_factory=dict)
    sources: set[SourceKind] = field(default_factory=set)
    may_lack_pods: bool = False  # a pod may hold a card, and be in neither `inventory` nor `uses`
    source_notes: list[str] = field(default_factory=list)  # of figures that are from no source
    job_name: str = ""  # of the one job that was asked for

    def note_sources(self, *records: Use | CardUse) -> None:
        self.sources = {each.source for each in records} or {each.source for each in self.readers.values()}

    def snapshot(self, moment: float) -> Snapshot:
        snapshot = Snapshot(moment, self.uses, self.cards, dict(self.readers), pods=self.inventory.pods)
        note_annotations(snapshot, self.inventory)
        note_nodes(snapshot, self.nodes)
        return snapshot

    def note_figures_without_metrics(self) -> None:
        self.notes = [note.replace(NO_METRICS, "No live metrics") for note in self.notes]


def _scope(namespace: str) -> dict[str, str]:
    return {"namespace": namespace} if namespace else {}


def _of_job(inventory: Inventory, name: str) -> dict[str, str]:
    """No selector will do for a job that has series under another name, as its placeholders can."""
    has_alias = any(job[2] == name for job in inventory.aliases.values())
    return {"job_name": name} if name and not has_alias else {}


def _has_job_in_parts(inventory: Inventory, placed: Mapping[str, str]) -> bool:
    """A job's sums do not show which of its pods, and so which queue, they are of."""
    running = [pod for pod in inventory.pods if not pod.is_finished and not pod.identity.is_placeholder]
    wishes = {(pod.job, pod.identity.queue, pod.identity.app_id) for pod in running}
    queues = {(pod.job, placed[pod.meta.uid]) for pod in running if pod.meta.uid in placed}
    is_by_series = bool(placed) and not inventory.pods
    return is_by_series or any(len(each) > len({job for job, *_ in each}) for each in (wishes, queues))


def _widest_inventory(session: Session, namespace: str) -> tuple[str, Inventory]:
    """A queue spans namespaces. A tenant sees its own part."""
    try:
        return namespace, session.inventory(namespace)
    except ApiError as error:
        if not error.forbidden or namespace or session.target.all_namespaces:
            raise
    namespace = session.namespace(all_by_default=False)
    inventory = session.inventory(namespace)
    inventory.notes.append(f"Only namespace {namespace} is counted: you may not list the others' pods.")
    return namespace, inventory


def _has_only_node_readers(found: Present) -> bool:
    return all(each.source is SourceKind.READER for each in found.readers.values())


def _look(session: Session, inventory: Inventory, nodes: Sequence[str] = ()) -> tuple[Source | None, Present]:
    source, readers, notes = session.metrics(inventory.pods, nodes)
    return source, Present(inventory, inventory.notes + notes, seen_nodes=nodes_seen_whole(readers), readers=readers)


def _add_unlisted(session: Session, source: Source, found: Present, match: Labels) -> None:
    """Where there is no cluster to show the pods that the source does not see."""
    moment, uses, directory = session.at or time.time(), found.uses or [], None
    try:
        if session.asks_a_store and (store := session.cluster_prometheus):
            directory = session.facts.stored(store, session.at)
            found.uses = [*uses, *without_sidecars(directory, found.readers, uses, match, moment)]
    except ApiError as error:
        found.notes.append(f"No pods from kube-state-metrics: {error}")
    found.may_lack_pods = may_hide_pods(directory, found.readers, read_cards(source, {}), uses, moment)


def _add_uses(session: Session, source: Source, found: Present, match: Labels, in_detail: bool) -> None:
    """Unless `in_detail`, only each job's sums, which Prometheus can do. But a sum does not show which pod it lacks."""
    can_sum = not in_detail and _has_only_node_readers(found)
    found.uses = read_uses(source, match, _SUMMED_BY if can_sum else None)
    if can_sum:
        add_least_idle(source, match, _SUMMED_BY, found.uses)
    if not _has_only_node_readers(found) and (session.at or session.optional_client is None):
        _add_unlisted(session, source, found, match)
    found.note_sources(*found.uses)


def _add_profiling(session: Session, found: Present) -> None:
    uses = list(filter(has_its_devices, found.uses or ()))
    try:
        if uses and (store := session.exporter_prometheus):
            read_profiling(store, session.target.cluster_label, uses, found.cards)
    except GpuledgerError as error:
        found.notes.append(f"No tensor or SM activity: {error}")


def of_jobs(
    session: Session, namespace: str, name: str, in_detail: bool, search: PlacementSearch, or_of_pod: str = ""
) -> Present:
    source, found = _look(session, session.inventory(namespace))
    name = found.job_name = name and job_meant(found.inventory, source, _scope(namespace), name, or_of_pod)
    applicants = [each for each in applicants_of(found.inventory) if name in ("", each.job[2])]
    placements = search.of_jobs(applicants, source, _scope(namespace), bool(name))
    found.placed = placements.queues
    found.notes += placements.notes
    if source:
        match = _scope(namespace) | _of_job(found.inventory, name)
        _add_uses(session, source, found, match, in_detail or _has_job_in_parts(found.inventory, found.placed))
        if found.uses and in_detail:
            on_nodes = {use["node"] for use in found.uses}
            found.cards = read_cards(source, {"node": on_nodes.pop()} if len(on_nodes) == 1 else {})
        if name:
            _add_profiling(session, found)
    return found


def with_neighbours(session: Session, namespace: str, name: str, or_of_pod: str) -> Present:
    """One namespace's jobs, and every card and container that the caller's metrics show."""
    source, found = _look(session, session.inventory(namespace))
    found.job_name = job_meant(found.inventory, source, _scope(namespace), name, or_of_pod)
    if source:
        _add_uses(session, source, found, {}, in_detail=True)
        found.cards = read_cards(source, {})
    return found


def read_receipts(session: Session, found: Present, namespaces: Collection[str], were_asked_for: bool) -> list[Receipt]:
    """Of at least these namespaces; an empty name is all of them. Most clusters have none, and that needs no note."""
    if session.at or (client := session.optional_client) is None:
        if were_asked_for:
            raise GpuledgerError(f"--receipts {'cannot go with --at' if session.at else 'needs a cluster'}")
        return []
    places = sorted(namespaces) if len(namespaces) <= _MOST_LISTINGS else [""]
    try:
        return [each for place in places for usage in client.list(GPU_USAGE, place) if (each := receipt_of(usage))]
    except ApiError as error:
        if were_asked_for or not (error.forbidden or error.not_found):
            why = (
                "the cluster has no GPUUsages; the chart's controller.enabled gives them" if error.not_found else error
            )
            found.notes.append(f"No receipts: {why}")
        return []


def of_nodes(session: Session, wanted: Sequence[str], in_detail: bool) -> Present:
    nodes = session.facts.nodes()
    source, found = _look(session, session.inventory(""), [node.name for node in nodes if node.has_gpus])
    found.nodes = nodes
    if source:
        match = {"node": wanted[0]} if len(wanted) == 1 else {}
        found.cards = read_cards(source, match)
        found.uses = read_uses(
            source, match, ("node", "sharing") if not in_detail and _has_only_node_readers(found) else None
        )
        found.note_sources(*found.cards, *found.uses)
        found.may_lack_pods = not nodes and any(each.is_sidecar for each in found.readers.values())
    return found


def of_cards(session: Session, uuid: str | None, node: str | None) -> Present:
    node = node and node_meant(session.facts, node)
    nodes = None if session.asks_a_store else session.facts.nodes_if_allowed()
    gpu_nodes = [each.name for each in nodes or () if each.has_gpus and node in (None, each.name)]
    source, readers, notes = session.metrics(None, gpu_nodes)
    if source is None:
        raise GpuledgerError(f"cards are known only from metrics. {notes[0]}")
    match = {"node": node} if node else {}
    cards = read_cards(source, match)
    if node and not cards and not (node in readers and readers[node].is_sidecar):
        raise not_found("cards on node", node, (card.node for card in read_cards(source, {})))
    if uuid:
        cards, remarks = cards_meant(cards, uuid, node)
        notes += remarks
    uses = read_uses(source, match | ({"gpu_uuid": cards[0].uuid} if uuid and len(cards) == 1 else {}))
    listed = {(card.node, card.uuid) for card in cards}
    if cardless := {
        use.title for use in uses if use.card not in listed and not uuid and use.source is not SourceKind.READER
    }:
        notes.append(f"It is not known which cards these hold: {some(list(cardless))}.")
    found = Present(Inventory(), notes, uses, cards, readers=readers)
    found.note_sources(*cards, *uses)
    return found


def of_queues(session: Session, search: PlacementSearch) -> Present:
    namespace, inventory = _widest_inventory(session, session.namespace(all_by_default=True))
    source, found = _look(session, inventory)
    placements = search.of_queues([each for each in applicants_of(inventory) if each.ended is None])
    found.namespace, found.queue_limits, found.placed = namespace, placements.limits, placements.queues
    found.notes += placements.notes
    if not session.at and (client := session.optional_client):
        found.kueue = read_kueue(client, namespace, session.conventions)
    if source:
        _add_uses(session, source, found, _scope(namespace), _has_job_in_parts(inventory, found.placed))
    return found


def of_everything(session: Session, namespace: str, search: PlacementSearch) -> Present:
    """For all views at once. Without every namespace's pods, a node's allocation is not known."""
    namespace, inventory = _widest_inventory(session, namespace)
    nodes = (None if namespace else session.facts.nodes_if_allowed()) or []
    source, found = _look(session, inventory, [node.name for node in nodes if node.has_gpus])
    applicants = applicants_of(inventory)
    going = search.of_queues([each for each in applicants if each.ended is None])
    ended = search.of_jobs([each for each in applicants if each.ended is not None], source, _scope(namespace), False)
    found.namespace, found.nodes, found.queue_limits = namespace, nodes, going.limits
    found.placed = ended.queues | going.queues
    found.notes += going.notes + ended.notes
    if client := session.optional_client:
        found.kueue = read_kueue(client, namespace, session.conventions)
    if source:
        _add_uses(session, source, found, {}, in_detail=True)
        found.cards = read_cards(source, {})
    return found


def add_namespace_annotations(session: Session, snapshot: Snapshot) -> None:
    """Where the caller may see them."""
    with suppress(ApiError):
        if client := session.optional_client:
            note_namespaces(snapshot, session.facts.namespace_annotations(client))
