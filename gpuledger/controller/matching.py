"""Which GPUUsage each job, pod and series of a round belongs to. Pure."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from gpuledger.audit.findings import Subject
from gpuledger.cluster.pods import JobKey, PodView
from gpuledger.controller.counting.jobs import SETTLES_AFTER, PodSighting
from gpuledger.controller.counting.marks import mark_key
from gpuledger.controller.counting.pods import ended_at, holds_cards
from gpuledger.controller.look import Sighted
from gpuledger.controller.usage import OF_A_NODE, JobReference, Usage, UsageKey
from gpuledger.sources.choice import SourceKind
from gpuledger.sources.figures import Use, nodes_seen_whole
from gpuledger.views.job_receipts import own_uid
from gpuledger.views.jobs import JobRow, job_rows


@dataclass(slots=True)
class Match:
    usage: Usage
    row: JobRow | None = None
    pods: dict[str, PodSighting] = field(default_factory=dict)  # by their marks' keys


def _asks_for_cards(row: JobRow) -> bool:
    if any(pod.devices != 0 for pod in (*row.pods, *row.placeholders)):
        return True
    return bool(row.described and row.described.job.devices != 0)


def _rows(seen: Sighted, known: Iterable[JobKey]) -> Iterator[JobRow]:
    """Also of a known job that `top` does not list, since it is scaled to zero or asks for no GPU."""
    snapshot = seen.snapshot
    rows = job_rows(seen.inventory, snapshot.uses, nodes_seen_whole(snapshot.readers))
    by_key = {(row.namespace, row.kind, row.name): row for row in rows}
    wanted = {*known, *by_key}
    for each in seen.inventory.jobs:
        if (key := (each.job.meta.namespace, each.job.kind, each.job.name)) in wanted:
            row = by_key.setdefault(key, JobRow(*key))
            row.described = row.described or each
    return iter(by_key.values())


class Matcher:
    """A name is used again by a job's next run, which gets a GPUUsage of its own. A pod stays with its first."""

    def __init__(self, usages: Iterable[Usage], seen: Sighted, keep_for: float, home: str) -> None:
        self.matches = {usage.key: Match(usage) for usage in usages}
        self._now, self._keep_for, self._home = seen.snapshot.moment, keep_for, home
        self._aliases = seen.inventory.aliases
        self._runs: dict[JobKey, list[Match]] = defaultdict(list)
        self._by_pod: dict[tuple[str, str], Match] = {}
        for match in sorted(self.matches.values(), key=lambda each: each.usage.status.finished_at or float("inf")):
            self._runs[match.usage.job_key].append(match)
            self._by_pod |= {(match.usage.namespace, key): match for key in match.usage.status.checkpoint.pods}
        self._pods = {(pod.meta.namespace, pod.meta.name): pod for pod in seen.inventory.pods}
        for row in _rows(seen, list(self._runs)):
            self._add_row(row)
        self.unmatched = [use for use in (*(seen.snapshot.uses or ()), *seen.ended) if not self._add_use(use)]

    def _open(self, key: JobKey, uid: str | None = None) -> Match:
        usage = Usage.opened(key[0], JobReference(kind=key[1], name=key[2], uid=uid), self._now)
        self._runs[key].append(match := self.matches.setdefault(usage.key, Match(usage)))
        return match

    def _is_settled(self, pod: PodView) -> bool:
        """It is in a job's total already, or ended before the time for which receipts are kept."""
        if (ended := ended_at(pod)) is None or (pod.meta.namespace, mark_key(pod.meta.uid)) in self._by_pod:
            return False
        settled = (run.usage.status.checkpoint.settled_to for run in self._runs.get(pod.job, ()))
        return ended <= max([self._now - self._keep_for, *settled])

    def _run_of(self, row: JobRow, key: JobKey, uid: str | None) -> Match | None:
        runs = self._runs.get(key, [])
        if uid and (same := next((run for run in runs if run.usage.job.uid == uid), None)):
            return same
        if not runs:
            return None
        last = runs[-1].usage
        if uid:
            return None if last.job.uid or last.status.phase.is_over else runs[-1]
        marks = [(row.namespace, mark_key(pod.meta.uid)) for pod in row.pods if not self._is_settled(pod)]
        is_new = bool(marks or (row.described and row.is_active)) and not any(each in self._by_pod for each in marks)
        return None if is_new and last.status.phase.is_over and not last.status.findings else runs[-1]

    def _is_recent(self, row: JobRow) -> bool:
        return row.is_active or not row.finished or row.finished > self._now - self._keep_for

    def _add_row(self, row: JobRow) -> None:
        key, uid = (row.namespace, row.kind, row.name), own_uid(row)
        pods = [pod for pod in (*row.pods, *row.placeholders) if not self._is_settled(pod)]
        if (match := self._run_of(row, key, uid)) is None:
            is_old = not self._is_recent(row) or (not pods and bool(row.pods) and not row.is_active)
            if is_old or not _asks_for_cards(row):
                return
            match = self._open(key, uid)
        match.row = row
        if uid and not match.usage.job.uid:
            match.usage = match.usage._replace(job=match.usage.job.but(uid=uid))
        for pod in filter(holds_cards, pods):
            mark = mark_key(pod.meta.uid)
            self._by_pod.setdefault((row.namespace, mark), match).pods[mark] = PodSighting(pod)

    def _latest(self, key: JobKey) -> Match | None:
        runs = self._runs.get(self._aliases.get(key, key), [])
        return next((run for run in runs if run.row), runs[-1] if runs else None)

    def _run_for(self, use: Use, pod: PodView | None) -> Match | None:
        """For a series of a pod that has no mark."""
        key = pod.job if pod else self._aliases.get(use.job, use.job)
        match = self._latest(key)
        finished = match.usage.status.finished_at if match and not match.row else None
        if match and not (finished and self._now - finished > SETTLES_AFTER and use.held_seconds):
            return match
        # It began and ended between two rounds. With a shorter `keep_for`, its receipt may have expired just now.
        is_new = use.is_holder and use.held_seconds and not pod and self._keep_for > SETTLES_AFTER
        return self._open(key) if is_new and use.source is SourceKind.READER else None

    def _add_use(self, use: Use) -> bool:
        namespace, pod = use["namespace"], self._pods.get((use["namespace"], use["pod"]))
        pod = pod if pod and use["pod_uid"] in ("", pod.meta.uid) else None
        # dcgm-exporter may give no UID, and it still names a pod for a while after its end.
        if not (uid := pod.meta.uid if pod else use["pod_uid"]) or (pod and self._is_settled(pod)):
            return False
        mark = mark_key(uid)
        if (match := self._by_pod.get((namespace, mark)) or self._run_for(use, pod)) is None:
            return False
        self._by_pod[namespace, mark] = match
        match.pods.setdefault(mark, PodSighting(pod)).uses.append(use)
        return True

    def of_subject(self, subject: Subject, pod_uid: str, *, may_open: bool) -> UsageKey | None:
        """A finding has a GPUUsage also where its pod asks for no GPU, and one of the node where it has no pod."""
        pod = self._pods.get((subject.namespace, subject.pod))
        if not subject.namespace:
            key = self._home, OF_A_NODE, subject.node
        elif match := self._by_pod.get((subject.namespace, mark_key(pod_uid or (pod.meta.uid if pod else "")))):
            return match.usage.key
        else:
            key = pod.job if pod else (subject.namespace, subject.job_kind or "Pod", subject.job_name or subject.pod)
        match = self._latest(key) or (self._open(key) if may_open else None)
        return match.usage.key if match else None
