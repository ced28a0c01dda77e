"""The GPU pods that had no sidecar, where the store has kube-state-metrics. Pure: the store is passed in."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple, TypeVar

from gpuledger.ledger.asking import LAST, MOST, Grid, Points, Scope, ask, hour_before
from gpuledger.ledger.entries import Entry
from gpuledger.ledger.targets import node_of
from gpuledger.sources.choice import SourceKind
from gpuledger.sources.dcgm.kube_state import at_least, read_kube_state
from gpuledger.sources.dcgm.kube_state_directory import KubeMetric
from gpuledger.sources.dcgm.kube_state_series import GpuResources
from gpuledger.sources.dcgm.labels import innermost, spelling_of
from gpuledger.sources.figures import Labels
from gpuledger.sources.period import ROUND_TIME, Period
from gpuledger.sources.promql import QueryStore
from gpuledger.units import HOUR
from gpuledger.workloads.conventions import Conventions

T = TypeVar("T")


class PodHour(NamedTuple):
    cluster: str
    namespace: str
    pod: str
    hour: int


def _hours(points: Points, names: Sequence[T]) -> set[tuple[T, int]]:
    """In which each series was above 0."""
    above = points.values > 0
    pairs = zip(points.series[above].tolist(), points.times[above].tolist(), strict=True)
    return {(names[series], hour_before(time)) for series, time in pairs}


def _running(
    store: QueryStore, period: Period, scope: Scope, cluster_label: str, conventions: Conventions
) -> Iterator[PodHour]:
    """The hours in which a pod that asked for a GPU ran at all. On a node with a reader, it needs no sidecar."""

    def pod_of(labels: Labels) -> tuple[str, str, str]:
        return labels.get(cluster_label, ""), innermost(labels, "namespace"), innermost(labels, "pod")

    gpus, metrics = GpuResources(conventions).matcher, (KubeMetric.REQUESTS, KubeMetric.LIMITS)
    (asking,) = ask(store, [[each for metric in metrics for each in scope.once(LAST, *period, metric, gpus)]])
    if not asking.labels:
        return
    grid = Grid(period.start // HOUR * HOUR, period.end, (period.end,) if period.end % HOUR else ())
    nodes: dict[tuple[str, str, str], set[str]] = defaultdict(set)
    for labels in asking.labels:
        nodes[pod_of(labels)] |= {innermost(labels, "node")} - {""}
    spellings = {spelling_of("pod", labels) for labels in asking.labels}
    named = [at_least(label, {name for _, _, name in nodes}) for label in spellings]
    phases = [one for each in named for one in scope.hourly(MOST, grid, KubeMetric.RUNNING, each, 'phase="Running"')]
    ran, readers = ask(store, [phases, scope.hourly(LAST, grid, ROUND_TIME)])
    read = _hours(readers, [(labels.get(cluster_label, ""), node_of(labels)) for labels in readers.labels])
    for pod, hour in _hours(ran, list(map(pod_of, ran.labels))):
        if not all(((pod[0], node), hour) in read for node in nodes.get(pod, ())):
            yield PodHour(*pod, hour)


def bystanders(
    store: QueryStore,
    period: Period,
    match: dict[str, str],
    cluster_label: str,
    watched: Collection[PodHour],
    conventions: Conventions,
) -> Iterator[Entry]:
    """`watched` have entries from a sidecar. The two scrapes of a pod can fall on either side of an hour's end."""

    def is_watched(pod: PodHour) -> bool:
        hours = (pod.hour - HOUR, pod.hour, pod.hour + HOUR)
        return any(pod._replace(cluster=each, hour=hour) in watched for each in {pod.cluster, ""} for hour in hours)

    running = _running(store, period, Scope(match), cluster_label, conventions)
    unwatched = sorted(each for each in running if not is_watched(each))
    if not unwatched:
        return
    directory = read_kube_state(store, period, match, cluster_label, conventions)
    for cluster, namespace, name, hour in unwatched:
        start, end = max(hour, period.start), min(hour + HOUR, period.end)
        if pod := directory.pod(cluster, namespace, name, (start + end) / 2):
            who = pod.identity
            entry = Entry(hour, start, end, source=SourceKind.SIDECAR, cluster=cluster, node=pod.node)
            entry = entry._replace(namespace=namespace, pod=name, pod_uid=pod.uid, job_name=who.job, job_kind=who.kind)
            entry = entry._replace(role=who.role, scheduler=who.scheduler, queue=who.queue, user=who.user)
            yield from (entry._replace(container=container, team=who.team or None) for container in pod.requests)
