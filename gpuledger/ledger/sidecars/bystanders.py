"""The GPU pods that had no sidecar, where the store has kube-state-metrics. Pure: the store is passed in."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from gpuledger.ledger.asking import LAST, MOST, Grid, Scope, ask, hour_before
from gpuledger.ledger.entries import HOUR, Entry
from gpuledger.sources.choice import SourceKind
from gpuledger.sources.dcgm.kube_state import at_least, read_kube_state
from gpuledger.sources.dcgm.kube_state_directory import KubeMetric
from gpuledger.sources.dcgm.kube_state_series import GpuResources, spelling_of
from gpuledger.sources.figures import Labels
from gpuledger.sources.period import Period
from gpuledger.sources.promql import QueryStore
from gpuledger.workloads.conventions import Conventions


class PodHour(NamedTuple):
    cluster: str
    namespace: str
    pod: str
    hour: int


def _name(labels: Labels) -> tuple[str, str]:
    return labels.get(spelling_of("namespace", labels), ""), labels.get(spelling_of("pod", labels), "")


def _running(store: QueryStore, period: Period, scope: Scope, cluster_label: str) -> set[PodHour]:
    """The hours in which each pod that asked for a GPU ran at all."""
    gpus = GpuResources(Conventions()).matcher
    metrics = (KubeMetric.REQUESTS, KubeMetric.LIMITS)
    (asking,) = ask(store, [[each for metric in metrics for each in scope.once(LAST, *period, metric, gpus)]])
    pods = {(labels.get(cluster_label, ""), *_name(labels)) for labels in asking.labels}
    grid = Grid(period.start // HOUR * HOUR, period.end, (period.end,) if period.end % HOUR else ())
    named = [
        at_least(label, {name for _, _, name in pods})
        for label in {spelling_of("pod", labels) for labels in asking.labels}
    ]
    (ran,) = ask(
        store,
        [[one for each in named for one in scope.hourly(MOST, grid, KubeMetric.RUNNING, each, 'phase="Running"')]],
    )
    names = [(labels.get(cluster_label, ""), *_name(labels)) for labels in ran.labels]
    points = zip(ran.series[ran.values > 0].tolist(), ran.times[ran.values > 0].tolist(), strict=True)
    return {PodHour._make((*names[series], hour_before(time))) for series, time in points if names[series] in pods}


def bystanders(
    store: QueryStore, period: Period, match: dict[str, str], cluster_label: str, watched: Collection[PodHour]
) -> Iterator[Entry]:
    """`watched` have entries from a sidecar. The two scrapes of a pod can fall on either side of an hour's end."""

    def is_watched(pod: PodHour) -> bool:
        hours = (pod.hour - HOUR, pod.hour, pod.hour + HOUR)
        return any(pod._replace(cluster=each, hour=hour) in watched for each in {pod.cluster, ""} for hour in hours)

    unwatched = sorted(each for each in _running(store, period, Scope(match), cluster_label) if not is_watched(each))
    if not unwatched:
        return
    directory = read_kube_state(store, period, match, cluster_label)
    for cluster, namespace, name, hour in unwatched:
        start, end = max(hour, period.start), min(hour + HOUR, period.end)
        if pod := directory.pod(cluster, namespace, name, (start + end) / 2):
            who = pod.identity
            entry = Entry(hour, start, end, source=SourceKind.SIDECAR, cluster=cluster, node=pod.node)
            entry = entry._replace(namespace=namespace, pod=name, pod_uid=pod.uid, job_name=who.job, job_kind=who.kind)
            entry = entry._replace(role=who.role, scheduler=who.scheduler, queue=who.queue, user=who.user)
            yield from (entry._replace(container=container, team=who.team or None) for container in pod.requests)
