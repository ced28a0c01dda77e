"""Which GPUUsage is of which job, and where its figures take the place of live ones. Pure."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from gpuledger.cluster.job_status import Progress
from gpuledger.cluster.pods import JobKey
from gpuledger.cluster.receipts import Receipt
from gpuledger.schema import BusyBasis
from gpuledger.sources.figures import Figures
from gpuledger.views.jobs import JobRow
from gpuledger.workloads.owners import kind_name

# With 10,000 jobs the controller writes each once in ten minutes, and its rounds can be four minutes apart.
CURRENT_FOR = 900.0
_RUNNING = "Running"


@dataclass(slots=True)
class GoneJob(JobRow):
    """Only its GPUUsage shows it: it was deleted or scaled to zero, or is of a kind that the caller may not list."""

    @property
    def _progress(self) -> Progress:
        if (own := self.receipt) is None:
            return Progress()
        return Progress("", own.started, own.started, own.counted_to if own.is_over or own.phase == _RUNNING else None)

    @property
    def status(self) -> str:
        phase = self.receipt.phase if self.receipt else ""
        return "ENDED" if phase in (_RUNNING, "") else phase.upper()

    @property
    def is_active(self) -> bool:
        return False

    @property
    def allocated(self) -> int:
        return 0

    @property
    def queue(self) -> str:
        return self.receipt.queue if self.receipt else ""

    @property
    def user(self) -> str:
        return self.receipt.user if self.receipt else ""

    @property
    def uid(self) -> str:
        return self.receipt.uid if self.receipt else ""

    @property
    def finished(self) -> float | None:
        return self._progress.finished


def own_uid(row: JobRow) -> str | None:
    """Of the one object that the job is. A job that a label names has none, and a part's would change."""
    if row.described and row.described.job.read_as:
        return row.described.job.meta.uid or None
    for pod in sorted(row.pods, key=lambda pod: -(pod.created or 0)):
        if (kind_name(pod.meta.owner), pod.meta.owner.name) == (row.kind, row.name):
            return pod.meta.owner.uid or None
        if (row.kind, row.name) == ("Pod", pod.meta.name):
            return pod.meta.uid or None
    return None


def lacks_figures(job: JobRow) -> bool:
    return job.is_on_cards and (bool(job.unseen) or job.figures.held is None)


def needs_a_receipt(job: JobRow, for_the_present: bool) -> bool:
    return (for_the_present and lacks_figures(job)) or (not job.is_active and job.requested != 0)


def is_current(receipt: Receipt, now: float) -> bool:
    return receipt.observed is not None and abs(now - receipt.observed) <= CURRENT_FOR


def _is_of(job: JobRow, uid: str | None, receipt: Receipt) -> bool:
    """A name is used again. With no UID to tell, a GPUUsage is of this run if it saw the run's time."""
    if uid and receipt.uid:
        return uid == receipt.uid
    if receipt.is_over:
        newest = max(job.created or 0, 0, *(pod.created or 0 for pod in job.pods))
        return not job.is_active and receipt.counted_to >= newest
    return receipt.counted_to >= (job.created or 0)


def _as_left(receipt: Receipt) -> Receipt:
    """Of a run that is gone. The controller has not counted the last hours of one that it last saw running."""
    return receipt._replace(lacks_hours=True) if receipt.phase == _RUNNING else receipt


def _is_behind(job: JobRow, receipt: Receipt, now: float) -> bool:
    if not job.is_active:
        return not receipt.is_over and not receipt.is_between_runs
    return job.is_on_cards and not is_current(receipt, now)


def _knowledge(figures: Figures) -> tuple[int, bool]:
    known = sum(each is not None for each in (figures.held, figures.busy, figures.memory))
    return known, bool(known) and not figures.is_partial


def _take_the_present(job: JobRow, receipt: Receipt, now: float) -> None:
    """All of a job's figures are from one place, since a GPUUsage does not say which pods are in its sums."""
    if not job.is_on_cards:
        job.figures.held = job.figures.busy = job.figures.memory = 0.0
    elif lacks_figures(job) and is_current(receipt, now) and not receipt.is_over and receipt.held != 0:
        holding = (pod for pod in job.pods if pod.is_allocated and pod.devices != 0)
        has_grown = any(pod.started is None or pod.started > receipt.counted_to for pod in holding)
        recorded = Figures(receipt.held, receipt.busy, receipt.memory, lacks_nodes=receipt.lacks_a_part or has_grown)
        recorded.bases = frozenset([BusyBasis.ESTIMATED] * receipt.is_estimated)
        if _knowledge(recorded) > _knowledge(job.figures):
            job.figures, job.is_from_receipt = recorded, True


def _runs_by_job(receipts: Iterable[Receipt]) -> dict[JobKey, list[Receipt]]:
    """The latest first."""
    runs = defaultdict(list)
    for receipt in sorted(receipts, key=lambda each: (not each.is_over, each.counted_to), reverse=True):
        runs[receipt.job].append(receipt)
    return runs


def give_receipts(jobs: Iterable[JobRow], receipts: Iterable[Receipt], now: float, for_the_present: bool) -> None:
    runs_by_job = _runs_by_job(receipts)
    for job in jobs:
        if runs := runs_by_job.get((job.namespace, job.kind, job.name)):
            uid = own_uid(job)
            own = next((each for each in runs if _is_of(job, uid, each)), None)
            job.earlier = [_as_left(each) for each in runs if each is not own]
            job.receipt = own._replace(lacks_hours=True) if own and _is_behind(job, own, now) else own
            if own and for_the_present:
                _take_the_present(job, own, now)


def gone_jobs(jobs: Sequence[JobRow], receipts: Iterable[Receipt], *, each_run: bool) -> Iterator[GoneJob]:
    """The runs that none of `jobs` has as its own. Unless `each_run`, only the last one of each name."""
    taken = {(job.namespace, job.receipt.name) for job in jobs if job.receipt}
    left = (_as_left(each) for each in receipts if (each.job[0], each.name) not in taken)
    for key, runs in sorted(_runs_by_job(left).items(), key=lambda item: item[0]):
        for receipt in runs if each_run else runs[:1]:
            yield GoneJob(*key, figures=Figures(0.0, 0.0, 0.0), receipt=receipt, earlier=() if each_run else runs[1:])
