"""Pods and nodes at a moment, from what kube-state-metrics said of a period. Pure."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from enum import StrEnum
from functools import cache

from gpuledger.sources.dcgm.known_pods import KnownPod
from gpuledger.sources.dcgm.kube_state_identity import PodSketch, identity_of, owner_in
from gpuledger.sources.dcgm.kube_state_series import GpuResources, KubeSeries, nearest
from gpuledger.workloads.conventions import Conventions
from gpuledger.workloads.identity import Identity
from gpuledger.workloads.objects import Owner

_FRESH = 150  # seconds for which a series that is not marked stale stands for the present: two slow scrapes


class KubeMetric(StrEnum):
    REQUESTS = "kube_pod_container_resource_requests"
    LIMITS = "kube_pod_container_resource_limits"
    INFO = "kube_pod_info"
    OWNER = "kube_pod_owner"
    LABELS = "kube_pod_labels"
    ANNOTATIONS = "kube_pod_annotations"
    SCHEDULER = "kube_pod_scheduler"
    RUNNING = "kube_pod_status_phase"
    LAST_SCRAPE = "the time of the last sample of kube_pod_status_phase"
    REPLICA_SET_OWNER = "kube_replicaset_owner"
    JOB_OWNER = "kube_job_owner"
    CAPACITY = "kube_node_status_capacity"
    ALLOCATABLE = "kube_node_status_allocatable"
    NODE_INFO = "kube_node_info"


# By the kind of a pod's owner: the series that has its own owner, and the label that has its name.
OWNERS_ABOVE = {"ReplicaSet": (KubeMetric.REPLICA_SET_OWNER, "replicaset"), "Job": (KubeMetric.JOB_OWNER, "job_name")}
_ASKING = (KubeMetric.LIMITS, KubeMetric.REQUESTS)
_PLACING = (KubeMetric.INFO, *_ASKING)
_NAMED_BY = dict(OWNERS_ABOVE.values()) | dict.fromkeys(
    (KubeMetric.CAPACITY, KubeMetric.ALLOCATABLE, KubeMetric.NODE_INFO), "node"
)


class KubeStateDirectory:
    """A `PodDirectory`."""

    def __init__(self, found: Mapping[KubeMetric, Sequence[KubeSeries]], end: float, conventions: Conventions) -> None:
        self._end, self._conventions, self._resources = end, conventions, GpuResources(conventions)
        self._series: dict[tuple[KubeMetric, str, str], list[KubeSeries]] = defaultdict(list)
        self._by_name: dict[str, list[KubeSeries]] = defaultdict(list)
        self._by_address: dict[str, list[KubeSeries]] = defaultdict(list)
        self._askers: dict[str, set[tuple[str, str, str]]] = defaultdict(set)
        self._pods: dict[tuple[object, ...], KnownPod] = {}
        self._unchanging: dict[int, KnownPod | None] = {}  # by the series that it was found by
        # The ledger asks about each pod and node again for each hour.
        self._signs, self._runs_on = cache(self._find_signs), cache(self._find_runs)
        for metric, all_series in found.items():
            for series in all_series:
                self._add(metric, series)

    def _add(self, metric: KubeMetric, series: KubeSeries) -> None:
        if metric in _ASKING and not self._resources.has(series):
            return
        named_by, node = _NAMED_BY.get(metric, "pod"), series.label("node")
        namespace, name = "" if named_by == "node" else series.label("namespace"), series.label(named_by)
        self._series[metric, namespace, name].append(series)
        if node and metric in _PLACING:
            self._by_name[name].append(series)
        if node and metric in _ASKING:
            self._askers[node].add((series.cluster, namespace, name))
        addresses = [series.label(each) for each in ("pod_ip", "host_ip", "internal_ip")]
        for address in filter(None, (*addresses, node if named_by == "node" else "") if node else ()):
            self._by_address[address].append(series)

    def _of(self, metrics: Iterable[KubeMetric], cluster: str, namespace: str, name: str) -> list[KubeSeries]:
        stored = (self._series.get((metric, namespace, name), ()) for metric in metrics)
        return [each for series in stored for each in series if each.is_of(cluster)]

    def _above(self, cluster: str, namespace: str, owner: Owner, moment: float) -> Owner:
        metrics = OWNERS_ABOVE[owner.kind][:1] if owner.kind in OWNERS_ABOVE else ()
        owners = self._of(metrics, cluster, namespace, owner.name)
        return owner_in(nearest((each for each in owners if each.label("owner_is_controller") != "false"), moment))

    def _made_for(self, cluster: str, namespace: str, owners: Sequence[KubeSeries], moment: float) -> Identity | None:
        for each in owners:
            if (each.label("owner_kind"), each.label("owner_is_controller")) == ("Pod", "false"):
                name = each.label("owner_name")
                theirs = self._of((KubeMetric.OWNER,), cluster, namespace, name)
                if all(other.label("owner_kind") != "Pod" for other in theirs):  # or they could own each other
                    return (found := self.pod(cluster, namespace, name, moment)) and found.identity
        return None

    def _find_signs(self, cluster: str, namespace: str, name: str) -> list[KubeSeries]:
        signs = self._of((KubeMetric.RUNNING,), cluster, namespace, name)
        ran = {each.label("uid") for each in signs}
        others = self._of((*_PLACING, KubeMetric.OWNER, KubeMetric.LABELS), cluster, namespace, name)
        # A pod that has run is known by when it did, which is finer. It may have been listed long after it finished.
        return [*signs, *(each for each in others if each.label("uid") not in ran)]

    def pod(self, cluster: str, namespace: str, name: str, moment: float) -> KnownPod | None:
        sign = nearest(self._signs(cluster, namespace, name), moment)
        return sign and self._pod(sign, moment)

    def _pod(self, sign: KubeSeries, moment: float) -> KnownPod:
        """The ledger asks for each hour of each card, and few pods change."""
        if id(sign) not in self._unchanging:
            first, last = self._pod_at(sign, sign.first), self._pod_at(sign, sign.last)
            self._unchanging[id(sign)] = first if first.uid and first == last else None
        return self._unchanging[id(sign)] or self._pod_at(sign, moment)

    def _pod_at(self, sign: KubeSeries, moment: float) -> KnownPod:
        cluster, namespace, name, uid = sign.cluster, sign.label("namespace"), sign.label("pod"), sign.label("uid")

        def own(*metrics: KubeMetric) -> list[KubeSeries]:
            return [each for each in self._of(metrics, cluster, namespace, name) if each.label("uid") in (uid, "")]

        controllers = (each for each in own(KubeMetric.OWNER) if each.label("owner_is_controller") != "false")
        owner = owner_in(nearest(controllers, moment))
        owner = owner if owner.kind else owner_in(nearest(own(KubeMetric.INFO), moment), "created_by_")
        scheduler, labels, annotations = (
            nearest(own(each), moment) for each in (KubeMetric.SCHEDULER, KubeMetric.LABELS, KubeMetric.ANNOTATIONS)
        )
        placed = nearest((each for each in own(KubeMetric.INFO) if each.label("node")), moment)
        placed = placed or nearest((each for each in own(*_ASKING) if each.label("node")), moment)
        asked = own(*_ASKING) if uid else _at_one_time(own(*_ASKING), moment)
        key = (cluster, namespace, name, uid, owner, *map(id, (scheduler, labels, annotations, placed, *asked)))
        if key not in self._pods:
            above, scheduled_by = self._above(cluster, namespace, owner, moment), scheduler and scheduler.label("name")
            sketch = PodSketch(namespace, name, uid, owner, above, scheduled_by or "", labels, annotations)
            sketch = sketch._replace(made_for=self._made_for(cluster, namespace, own(KubeMetric.OWNER), moment))
            requests: dict[str, dict[str, float]] = {}
            for each in asked:
                counted = requests.setdefault(each.label("container"), {})
                if self._resources.counts_devices(each):
                    counted[self._resources.name_of(each)] = each.value
            node = placed.label("node") if placed else ""
            self._pods[key] = KnownPod(namespace, name, uid, node, identity_of(sketch, self._conventions), requests)
        return self._pods[key]

    def node_of(self, cluster: str, pods: Sequence[tuple[str, str]], address: str, moment: float) -> str:
        named = (
            [each for each in self._by_name.get(name, ()) if namespace in ("", each.label("namespace"))]
            for namespace, name in pods
        )
        for series in (*named, self._by_address.get(address, ())):
            if found := nearest((each for each in series if each.is_of(cluster)), moment):
                return found.label("node")
        return ""

    def _runs_until(self, run: KubeSeries) -> float:
        """It may have been deleted anywhere in its last step."""
        if run.last >= self._end:
            scrapes = self._of((KubeMetric.LAST_SCRAPE,), run.cluster, run.label("namespace"), run.label("pod"))
            if any(each.label("uid") == run.label("uid") and self._end - each.value <= _FRESH for each in scrapes):
                return self._end
        return run.last - run.step

    def _find_runs(self, cluster: str, node: str) -> list[tuple[KubeSeries, float]]:
        askers = sorted(self._askers.get(node, ()))
        runs = (run for asker in askers for run in self._of((KubeMetric.RUNNING,), *asker) if run.is_of(cluster))
        return [(run, self._runs_until(run)) for run in runs]

    def running(self, cluster: str, node: str, start: float, end: float) -> list[KnownPod]:
        end = min(end, self._end)
        runs = (run for run, until in self._runs_on(cluster, node) if run.first <= start and end <= until)
        pods = (self._pod(run, (start + end) / 2) for run in runs)
        return list({(pod.namespace, pod.name): pod for pod in pods if pod.node == node and pod.requests}.values())

    def advertised(self, cluster: str, node: str, moment: float) -> Mapping[str, float]:
        series = self._of((KubeMetric.CAPACITY,), cluster, "", node)
        series = series or self._of((KubeMetric.ALLOCATABLE,), cluster, "", node)
        # After a change within a step, a resource that has gone and the one that replaced it are both there.
        ordered = sorted(_at_one_time(series, moment), key=lambda each: each.distance(moment), reverse=True)
        return {self._resources.name_of(each): each.value for each in ordered if self._resources.counts_devices(each)}


def _at_one_time(series: Sequence[KubeSeries], moment: float) -> list[KubeSeries]:
    """Those that were there at the moment, or else at the nearest time when any was."""
    least = min((each.distance(moment)[0] for each in series), default=0)
    return [each for each in series if each.distance(moment)[0] == least]
