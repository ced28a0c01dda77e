"""One row per job, from its object, its pods and its metrics, any of which may be missing. Pure."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from gpuledger.cluster.inventory import Inventory, JobObject
from gpuledger.cluster.job_status import FAILED, PENDING, QUEUING, RUNNING, SCHEDULED, SUCCEEDED, Progress
from gpuledger.cluster.kinship import by_application
from gpuledger.cluster.pods import JobKey, PodView, devices_of
from gpuledger.cluster.receipts import Receipt
from gpuledger.sources.choice import SourceKind
from gpuledger.sources.figures import Figures, Use, total
from gpuledger.views.job_queues import shares_of
from gpuledger.workloads import yunikorn
from gpuledger.workloads.frameworks import FRAMEWORKS, declared_kind, job_kind_name
from gpuledger.workloads.quantity import parse_quantity

# Arena lists these whatever they ask for. Other kinds are listed only when they ask for a GPU.
_TRAINING_KINDS = {kind.name for framework in FRAMEWORKS if framework.distributed for kind in framework.kinds}
# Users name the roles of several kinds themselves, so these words count in any job. The first leads.
_CHIEF_ROLES = (
    *("chief", "master", "launcher", "driver", "submitter", "head", "leader"),
    *(role for framework in FRAMEWORKS for role in framework.chief_roles),
)


@dataclass(slots=True)
class JobRow:
    namespace: str
    kind: str
    name: str
    described: JobObject | None = None
    pods: list[PodView] = field(default_factory=list)
    placeholders: list[PodView] = field(default_factory=list)
    uses: list[Use] = field(default_factory=list)
    figures: Figures = field(default_factory=Figures)
    confirmed_queue: str = ""
    unseen: list[PodView] = field(default_factory=list)  # they hold devices that no source has figures for
    parts: list["JobRow"] = field(default_factory=list)  # one for each queue, where it is in several
    receipt: Receipt | None = None
    earlier: Sequence[Receipt] = ()  # other runs under its name, the latest first
    is_from_receipt: bool = False  # its `figures`, which then are not those of `uses`

    @property
    def is_on_cards(self) -> bool:
        has_pods_there = any(pod.is_allocated and pod.devices != 0 for pod in self.pods)
        return has_pods_there or not all(use.is_placeholder for use in self.uses)

    @property
    def idle_for(self) -> float | None:
        """Seconds since any of its cards showed use. 0 if it holds none."""
        if not self.is_on_cards or self.figures.busy or self.figures.video:
            return 0.0
        if self.is_from_receipt and self.receipt:
            return None if self.figures.is_partial else self.receipt.idle_seconds
        times = [use.idle_for for use in self.uses if not use.is_placeholder]
        known = [each for each in times if each is not None]
        return min(known) if known and len(known) == len(times) and not self.figures.is_partial else None

    @property
    def trainer(self) -> str:
        return declared_kind(self.kind).arena_type or self.kind.lower() or "placeholder"

    @property
    def _progress(self) -> Progress:
        return self.described.progress if self.described else Progress()

    @property
    def status(self) -> str:
        own, phases = self._progress.status, {pod.phase for pod in self.pods}
        if own in (SUCCEEDED, FAILED, QUEUING, SCHEDULED):
            return own
        if "Pending" in phases:
            return PENDING
        if "Running" in phases or (self.is_on_cards and not self.pods and not self.described and self.kind):
            return RUNNING
        if phases and not self.described:
            return FAILED if "Failed" in phases else SUCCEEDED
        return own or PENDING

    @property
    def is_active(self) -> bool:
        return self.status not in (SUCCEEDED, FAILED, SCHEDULED)

    @property
    def requested(self) -> int | None:
        unfinished = [pod for pod in self.pods if not pod.is_finished and not pod.is_terminating]
        if self.described and (by_object := self.described.job.devices) is not None:
            return max(by_object, devices_of(unfinished) or 0)  # an autoscaler can go beyond the object
        if not self.pods and not self.placeholders:
            return None
        by_arena = parse_quantity(self.pods[0].meta.annotation("requestGPUsOfJobOwner")) if self.pods else None
        return int(by_arena) if by_arena else devices_of(unfinished or self.pods or self.placeholders)

    @property
    def allocated(self) -> int | None:
        if not self.pods and not self.described and not self.placeholders:
            return None
        return devices_of([pod for pod in self.pods if pod.is_allocated])

    @property
    def reserved(self) -> int:
        return devices_of([pod for pod in self.placeholders if pod.is_allocated]) or 0

    @property
    def chief(self) -> PodView | None:
        def rank(pod: PodView) -> tuple[object, ...]:
            role = pod.identity.role
            by_role = _CHIEF_ROLES.index(role) if role in _CHIEF_ROLES else len(_CHIEF_ROLES) + (role != "worker")
            return by_role, pod.is_finished, len(pod.identity.index), pod.identity.index, pod.meta.name

        return min(self.pods, key=rank, default=None)

    @property
    def queue(self) -> str:
        """Of a job in several, the one in which it asks for most."""
        if self.parts:
            return self.parts[0].queue
        pods = sorted((*self.pods, *self.placeholders), key=lambda pod: pod.is_finished)
        of_pods = (pod.identity.queue for pod in pods)
        requested = (*of_pods, self.described.job.queue if self.described else "", *(use["queue"] for use in self.uses))
        return self.confirmed_queue or next(filter(None, requested), "")

    @property
    def queues(self) -> list[str]:
        return [part.queue for part in self.parts or [self] if part.queue]

    @property
    def queue_is_only_requested(self) -> bool:
        """YuniKorn's placement rules may have put the job in another."""
        return bool(self.queue) and not self.confirmed_queue and self.scheduler == yunikorn.SCHEDULER

    def _of_pods_or_object(self, name: str) -> str:
        values = (getattr(pod.identity, name) for pod in (*self.pods, *self.placeholders))
        return next(filter(None, values), "") or (getattr(self.described.job, name) if self.described else "")

    @property
    def scheduler(self) -> str:
        return self._of_pods_or_object("scheduler") or next((use["scheduler"] for use in self.uses), "")

    @property
    def user(self) -> str:
        return self._of_pods_or_object("user") or next(filter(None, (use["user"] for use in self.uses)), "")

    @property
    def app_id(self) -> str:
        return self._of_pods_or_object("app_id")

    @property
    def uid(self) -> str:
        if self.described:
            return self.described.job.meta.uid
        return next((pod.meta.owner.uid or pod.meta.uid for pod in self.pods), "")

    @property
    def priority_class(self) -> str:
        own = self.described.job.priority_class if self.described else ""
        return next(filter(None, (pod.priority_class for pod in self.pods)), own)

    @property
    def created(self) -> float | None:
        return self._progress.created or min(filter(None, (pod.created for pod in self.pods)), default=None)

    @property
    def started(self) -> float | None:
        return self._progress.started or min(filter(None, (pod.started for pod in self.pods)), default=None)

    @property
    def finished(self) -> float | None:
        if self.status not in (SUCCEEDED, FAILED):
            return None
        return self._progress.finished or max(filter(None, (pod.finished for pod in self.pods)), default=None)

    def duration(self, now: float) -> float | None:
        """How long it has run, or ran. Before it starts, how long it has waited."""
        since = self.started or self.created
        return since and max((self.finished or now) - since, 0)


def _is_listed(described: JobObject, owners_of_other_jobs: set[str]) -> bool:
    job, owner = described.job, described.job.meta.owner
    owner_kind = job_kind_name(owner.group, owner.kind)
    is_in_one_job = bool(owner_kind) and not declared_kind(owner_kind).runs_in_steps
    is_part = declared_kind(job.kind).can_be_part and (is_in_one_job or owner.kind == "Pod")
    return (
        not is_part and job.meta.uid not in owners_of_other_jobs and (job.kind in _TRAINING_KINDS or job.devices != 0)
    )


def _unseen(job: JobRow, nodes_with_metrics: Collection[str]) -> list[PodView]:
    """Where no node reader sees all of a node, each pod must be accounted for, and each of its devices."""
    by_pod = defaultdict(list)
    for use in job.uses:
        if use.source is not SourceKind.READER:
            by_pod[use["pod"]].append(use)

    def is_seen(pod: PodView) -> bool:
        own = [use for use in by_pod[pod.meta.name] if use["pod_uid"] in ("", pod.meta.uid)]
        devices = [use.devices for use in own]
        return bool(own) and (None in devices or round(total(devices) or 0, 3) >= (pod.devices or 0))

    holding = (pod for pod in job.pods if pod.is_allocated and pod.devices != 0)
    return [pod for pod in holding if pod.node not in nodes_with_metrics and not is_seen(pod)]


def _figures(job: JobRow, may_lack_pods: bool) -> Figures:
    figures = Figures.of(job.uses)
    figures.lacks_nodes = bool(job.unseen) or (may_lack_pods and job.kind != "Pod")
    if not job.is_on_cards:
        figures.held = figures.busy = figures.memory = 0.0  # it holds nothing, and that is known
    elif figures.held is None:
        figures.lacks_holdings = True
    return figures


def _place(job: JobRow, placed: Mapping[str, str], of_application: str) -> None:
    shares = shares_of([*job.pods, *job.placeholders], job.uses, placed)
    if len(shares) > 1:
        job.parts = [
            JobRow(job.namespace, job.kind, job.name, None, each.pods, each.placeholders, each.uses) for each in shares
        ]
    for part, share in zip(job.parts, shares, strict=False):
        part.confirmed_queue = share.queue if share.is_confirmed else ""
    if shares and all(each.is_confirmed for each in shares):
        job.confirmed_queue = shares[0].queue
    elif not job.parts:
        job.confirmed_queue = placed.get(job.uid, of_application)


def job_rows(
    inventory: Inventory,
    uses: Sequence[Use] | None,
    nodes_with_metrics: Collection[str] = (),
    yunikorn_queues: Mapping[str, str] | None = None,
    may_lack_pods: bool = False,
    placed: Mapping[str, str] | None = None,
) -> list[JobRow]:
    """`uses` is None where there are no metrics at all. With `may_lack_pods`, any job may have unseen pods.

    YuniKorn's queues are by application id in `yunikorn_queues`, and by the UID of a pod or job in `placed`.
    """
    rows: dict[JobKey, JobRow] = {}

    def row(key: JobKey) -> JobRow:
        return rows.get(key) or rows.setdefault(key, JobRow(*key))

    members = [pod for pod in inventory.pods if not pod.identity.is_placeholder]
    keys = {each.job.meta.uid: (each.job.meta.namespace, each.job.kind, each.job.name) for each in inventory.jobs}
    elsewhere = {pod.meta.owner.uid for pod in members if keys.get(pod.meta.owner.uid, pod.job) != pod.job}
    for pod in members:
        row(pod.job).pods.append(pod)
    for each in inventory.jobs:
        key = (each.job.meta.namespace, each.job.kind, each.job.name)
        if key in rows or _is_listed(each, elsewhere):
            row(key).described = each

    aliases = by_application(members) | inventory.aliases
    for pod in inventory.pods:
        if pod.identity.is_placeholder:
            row(aliases.get(pod.job, pod.job)).placeholders.append(pod)
    for use in uses or ():
        row(aliases.get(use.job, use.job)).uses.append(use)

    for job in rows.values():
        _place(job, placed or {}, (yunikorn_queues or {}).get(job.app_id, ""))
        for part in (job, *job.parts):
            part.unseen = _unseen(part, nodes_with_metrics)
            part.figures = Figures(lacks_nodes=bool(part.unseen)) if uses is None else _figures(part, may_lack_pods)
    return sorted(rows.values(), key=lambda each: (-(each.requested or 0), each.namespace, each.name, each.kind))


def together(jobs: Sequence[JobRow], may_lack_pods: bool = False) -> Figures:
    """The zeros of jobs that wait do not make a sum of 0 out of jobs that run and are not known."""
    figures = Figures.of([use for job in jobs if not job.is_from_receipt for use in job.uses])
    figures.bases = figures.bases.union(*(job.figures.bases for job in jobs if job.is_from_receipt))
    counted = [job for job in jobs if job.is_on_cards] or jobs
    for name in ("held", "busy", "memory"):
        setattr(figures, name, total(getattr(job.figures, name) for job in counted))
    figures.lacks_nodes = may_lack_pods or any(job.figures.lacks_nodes for job in jobs)
    figures.lacks_holdings = any(job.figures.lacks_holdings for job in jobs)
    return figures
