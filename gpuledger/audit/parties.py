"""Who is on a card: its holders, and those that use it without holding it. Each is in Python and in PromQL."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable

from gpuledger.audit.queries import USE, bracketed, highest, series
from gpuledger.metrics import Metric
from gpuledger.schema import Allocator
from gpuledger.sources.choice import SourceKind
from gpuledger.sources.figures import Use
from gpuledger.sources.snapshot import Snapshot
from gpuledger.workloads.frameworks import PLACEHOLDER
from gpuledger.workloads.sharing import Sharing

REPLICATED = (Sharing.TIME_SLICING, Sharing.MPS)
# NVIDIA's own daemons open every card. Both patterns must match whole, as they do in PromQL.
_DAEMON_KINDS = "DaemonSet|ClusterPolicy"
_DAEMON_PODS = "(nvidia-|dcgm-|gpu-feature-discovery|mps-control-daemon).*"

_LATE_HOLDINGS = 600  # seconds for which a new reader may wait for the kubelet or the API server

ALLOCATED = f'allocator=~"{Allocator.DEVICE_PLUGIN}|{Allocator.DRA}"'
HOLDER = f'{ALLOCATED}, role!="{PLACEHOLDER}"'
_UNALLOCATED = f'allocator="{Allocator.NONE}"'
_DAEMON = f'job_kind=~"{_DAEMON_KINDS}", pod=~"{_DAEMON_PODS}"'
NOT_ALLOCATED = f'allocator=~"{Allocator.NONE}|{Allocator.UNKNOWN}"'


def grouped(uses: Iterable[Use], key: Callable[[Use], Hashable]) -> list[list[Use]]:
    groups = defaultdict(list)
    for use in uses:
        groups[key(use)].append(use)
    return list(groups.values())


def by_card(uses: Iterable[Use]) -> dict[tuple[str, str], list[Use]]:
    return {group[0].card: group for group in grouped(uses, lambda use: use.card)}


def holders(snapshot: Snapshot) -> list[Use]:
    """In PromQL, a gauge with the matchers HOLDER."""
    return [use for use in snapshot.uses or () if use.is_holder and use.info and not use.is_placeholder]


def pod_starts(snapshot: Snapshot) -> Callable[[Use], float | None]:
    """dcgm-exporter may give no UID."""
    pods = snapshot.pods if snapshot.pods and snapshot.uses else []
    by_uid = {pod.meta.uid: pod.started for pod in pods}
    by_name = {(pod.meta.namespace, pod.meta.name): pod.started for pod in pods}
    return lambda use: by_uid.get(use["pod_uid"]) if use["pod_uid"] else by_name.get((use["namespace"], use["pod"]))


def may_have_lasted(snapshot: Snapshot, seconds: float) -> Callable[[Use], bool]:
    """Whether a holder's pod can be that old, and older than its node reader."""
    start_of = pod_starts(snapshot)

    def may_have(use: Use) -> bool:
        if not (started := start_of(use)):
            return True
        is_older = use.source is not SourceKind.READER or started < snapshot.lives[use["node"]].started
        return is_older and snapshot.moment - started >= seconds

    return may_have


def _is_daemon(use: Use) -> bool:
    return bool(re.fullmatch(_DAEMON_KINDS, use["job_kind"]) and re.fullmatch(_DAEMON_PODS, use["pod"]))


def trespassers(snapshot: Snapshot) -> list[Use]:
    """Each use of a card that its container does not hold. In the past, also one of which only a counter is left."""
    return [
        use
        for use in snapshot.uses or ()
        if use["allocator"] == Allocator.NONE and (use.busy_seconds or use.memory) and not _is_daemon(use)
    ]


def of_trespassers(metric: Metric) -> str:
    return bracketed(f"{series(metric, _UNALLOCATED)} > 0", f"unless {series(metric, _DAEMON)}")


def trespassers_query(*, ended_too: bool) -> str:
    ever = bracketed(of_trespassers(Metric.MEMORY_USED), f"or {of_trespassers(Metric.BUSY_SECONDS)}")
    return ever if ended_too else bracketed(ever, f"and on ({USE}) {series(Metric.INFO, _UNALLOCATED)}")


def trespassers_sieve() -> str:
    signs = (Metric.MEMORY_USED, Metric.BUSY_SECONDS)
    return " or ".join(f"({highest(each, _UNALLOCATED)} > 0 unless {highest(each, _DAEMON)})" for each in signs)


def continuing(shares: str, restarts_since: float, *matchers: str) -> str:
    """Those of some holders' `shares` whose counts may go on from an earlier reader's: a new one began with them."""
    age = f"{series(Metric.READER_LAST_ROUND)} - ({series(Metric.READER_START_TIME)} > {restarts_since:.0f})"
    held_for = f"{series(Metric.HELD_SECONDS, HOLDER, *matchers)} / {bracketed(shares)}"
    return f"{held_for} >= on (node) group_left () (min by (node) ({age}) - {_LATE_HOLDINGS})"
