"""Pods whose request looks like one for a GPU, and cannot be read. No rule accuses them, and none clears them."""

from collections.abc import Iterable, Iterator

from gpuledger.audit.declaration import Alert
from gpuledger.audit.findings import Subject
from gpuledger.audit.queries import JOB, highest, series
from gpuledger.metrics import Metric
from gpuledger.schema import Allocator
from gpuledger.sources.figures import Use
from gpuledger.sources.period import Period
from gpuledger.sources.promql import QueryStore
from gpuledger.sources.snapshot import Snapshot
from gpuledger.sources.sweeps import SweepWindow, hourly

_UNREAD = f'allocator="{Allocator.UNKNOWN}", resource!=""'
_WHY = "the request cannot be read, so the holding is not known (see conventions.gpuResources)"

UnreadPod = tuple[Subject, str]  # with why it cannot be judged


def _pod(subject: Subject, name: str) -> UnreadPod:
    return subject, f"it asks for {name}, and {_WHY}"


def of_uses(uses: Iterable[Use]) -> Iterator[UnreadPod]:
    unread = (use for use in uses if use["allocator"] == Allocator.UNKNOWN and use["resource"])
    return (_pod(Subject.of(use), use["resource"]) for use in unread)


def unread_pods(snapshot: Snapshot) -> list[UnreadPod]:
    """The metrics have those that a reader or a sidecar sees, and the cluster has the others on nodes with cards."""
    found = list(of_uses(snapshot.uses or ()))
    seen = {(use["namespace"], use["pod"]) for use in snapshot.uses or () if use.held or use["resource"]}
    for pod in snapshot.pods or ():
        is_unseen = (
            pod.is_allocated and pod.node in snapshot.readers and (pod.meta.namespace, pod.meta.name) not in seen
        )
        found += (_pod(Subject.of_pod(pod), name) for name in (pod.request.unread[:1] if is_unseen else ()))
    return found


def unread_in(store: QueryStore, period: Period) -> list[UnreadPod]:
    query = f"group by (node, pod, {JOB}, allocator, resource) ({highest(Metric.INFO, _UNREAD)})"
    return list(of_uses(Use(dict(each.labels)) for each in hourly(store, query, SweepWindow(period))))


UNREAD_REQUEST = Alert(
    "GpuUnreadRequest",
    lambda limits: series(Metric.INFO, _UNREAD, 'gpu_uuid!=""'),
    "warning",
    "{{ $labels.namespace }}/{{ $labels.pod }} uses a card on {{ $labels.node }}, and its request for "
    "{{ $labels.resource }} cannot be read.",
    lasting="5m",
)
