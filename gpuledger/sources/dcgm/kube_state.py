"""Asking a store what kube-state-metrics said of the pods that have to do with GPUs. Pure.

A cluster may have a hundred times as many other pods. So each round of queries names what the one before found.
"""

import json
import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from gpuledger.sources.dcgm.known_pods import PodDirectory
from gpuledger.sources.dcgm.kube_state_directory import OWNERS_ABOVE, KubeMetric, KubeStateDirectory
from gpuledger.sources.dcgm.kube_state_identity import owner_in
from gpuledger.sources.dcgm.kube_state_series import GpuResources, KubeSeries, read_series
from gpuledger.sources.dcgm.labels import EXPORTED, spelling_of
from gpuledger.sources.figures import Labels
from gpuledger.sources.period import Period
from gpuledger.sources.promql import QueryStore, matchers
from gpuledger.units import HOUR
from gpuledger.workloads.conventions import BUILT_IN, Conventions

_AT_ONCE = 4
_LONGEST_PATTERN = 2000  # characters of names, since a query goes in a URL
_STEPS = (60, 300, 900, HOUR)
_MOST_POINTS, _MOST_STEPS = 300_000, 1500  # of one answer, and of one series in it
_SLOW_SCRAPE = 150
_EXPORTER_PODS = ".*dcgm.*exporter.*"  # for a series that has only the address of its exporter
_OF_EACH_POD = (KubeMetric.OWNER, KubeMetric.LABELS, KubeMetric.ANNOTATIONS, KubeMetric.SCHEDULER)
_USUAL_SPELLINGS = {("namespace", "pod"), (EXPORTED + "namespace", EXPORTED + "pod")}


def at_least(label: str, names: Collection[str], *patterns: str) -> str:
    """A matcher for these names. Where they are too many for one, it is for all that begin as one of them does."""
    plain = sorted({re.sub(r"[^a-zA-Z0-9-]", ".", name) for name in names})
    for length in range(max(map(len, plain), default=0), -1, -1):
        pattern = "|".join(dict.fromkeys(name[:length] + ".*" * (len(name) > length) for name in plain))
        if len(pattern) <= _LONGEST_PATTERN:
            break
    return f"{label}=~{json.dumps('|'.join(filter(None, (pattern, *patterns))))}"


class _KubeQuery(NamedTuple):
    metric: KubeMetric
    matchers: tuple[str, ...]
    step: int = HOUR


class _KubeAsker:
    def __init__(self, store: QueryStore, period: Period, match: Labels, cluster_label: str) -> None:
        self._store, self._period, self._match, self._cluster_label = store, period, match, cluster_label
        self.found: dict[KubeMetric, list[KubeSeries]] = defaultdict(list)

    def _answer(self, query: _KubeQuery) -> list[KubeSeries]:
        end, selector = self._period.end, matchers(self._match, *query.matchers)
        step = min(query.step, max(self._period.seconds, _STEPS[1]))
        # The first step is at the period's start or before it, so that a pod can be known to have run from then.
        start = end - math.ceil(self._period.seconds / step) * step
        expression = f"last_over_time({query.metric}{selector}[{step}s])"
        if query.metric is KubeMetric.LAST_SCRAPE:
            start, expression = end, f"timestamp({KubeMetric.RUNNING}{selector})"
        answer = self._store.matrix(expression, start, end, step)
        return list(read_series(answer, self._cluster_label, step, max(step, _SLOW_SCRAPE)))

    def ask(self, *queries: _KubeQuery) -> None:
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            for query, series in zip(queries, pool.map(self._answer, queries), strict=True):
                self.found[query.metric] += series

    def fine_step(self, pods: int) -> int:
        most = min(_MOST_STEPS, _MOST_POINTS / max(pods, 1))
        return next((step for step in _STEPS if self._period.seconds / step <= most), HOUR)


def _about_pods(
    asker: _KubeAsker, asking: Collection[KubeSeries], holders: Collection[tuple[str, str]]
) -> Iterator[_KubeQuery]:
    pods = {(each.label("namespace"), each.label("pod")) for each in asking} | {each for each in holders if each[0]}
    namespaces, names = {namespace for namespace, _ in pods}, {name for _, name in pods}
    spellings = {(spelling_of("namespace", each.labels), spelling_of("pod", each.labels)) for each in asking}
    fine = asker.fine_step(len(pods))
    # With no UID, only time tells a pod from an earlier one of its name on another node.
    placing = HOUR if all(each.label("uid") for each in asking) else fine
    for namespace_label, pod_label in sorted(spellings or _USUAL_SPELLINGS):
        innermost = f'{EXPORTED}{pod_label}=""'  # or the name of kube-state-metrics' own pod could match
        anywhere = at_least(pod_label, {name for namespace, name in holders if not namespace}, _EXPORTER_PODS)
        yield _KubeQuery(KubeMetric.INFO, (anywhere, innermost))
        if pods:
            about = (at_least(namespace_label, namespaces), at_least(pod_label, names), innermost)
            yield _KubeQuery(KubeMetric.INFO, about, placing)
            yield _KubeQuery(KubeMetric.RUNNING, (*about, 'phase="Running"'), fine)
            yield _KubeQuery(KubeMetric.LAST_SCRAPE, (*about, 'phase="Running"'))
            yield from (_KubeQuery(metric, about) for metric in _OF_EACH_POD)


def _about_owners(found: dict[KubeMetric, list[KubeSeries]]) -> Iterator[_KubeQuery]:
    owners = {owner_in(each) for each in found[KubeMetric.OWNER]}
    owners |= {owner_in(each, "created_by_") for each in found[KubeMetric.INFO]}
    for kind, (metric, label) in OWNERS_ABOVE.items():
        if names := {owner.name for owner in owners if owner.kind == kind}:
            yield _KubeQuery(metric, (at_least(label, names),))


def read_kube_state(
    store: QueryStore,
    period: Period,
    match: Labels,
    cluster_label: str,
    conventions: Conventions = BUILT_IN,
    holders: Collection[tuple[str, str]] = (),
) -> PodDirectory:
    """`holders` are the namespaces and names of pods to know of although they may ask for no GPU by a resource."""
    asker, gpus = _KubeAsker(store, period, match, cluster_label), (GpuResources(conventions).matcher,)
    found = asker.found
    asker.ask(
        *(_KubeQuery(metric, gpus) for metric in (KubeMetric.REQUESTS, KubeMetric.LIMITS, KubeMetric.CAPACITY)),
        _KubeQuery(KubeMetric.NODE_INFO, ('internal_ip!=""',)),
    )
    instead = [] if found[KubeMetric.CAPACITY] else [_KubeQuery(KubeMetric.ALLOCATABLE, gpus)]
    asker.ask(*instead, *_about_pods(asker, [*found[KubeMetric.REQUESTS], *found[KubeMetric.LIMITS]], holders))
    asker.ask(*_about_owners(found))
    return KubeStateDirectory(found, period.end, conventions)
