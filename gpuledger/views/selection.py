"""Which rows a user asked for, and in which order. Pure."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from gpuledger.cluster.queues import QueueId, is_under
from gpuledger.errors import GpuledgerError
from gpuledger.sources.figures import Figures
from gpuledger.views.cards import CardRow
from gpuledger.views.job_receipts import GoneJob
from gpuledger.views.jobs import JobRow
from gpuledger.views.nodes import NodeRow
from gpuledger.views.queues import QueueRow
from gpuledger.wording import not_found
from gpuledger.workloads.frameworks import DECLARED_KINDS, JOB_KINDS

# Each spelling of a type, and the type. Not every kind is here: in `flyte/NAME`, the first word is a namespace.
_TYPES = {
    spelling: kind.arena_type or name.lower()
    for name, kind in DECLARED_KINDS.items()
    if name in JOB_KINDS or kind.aliases
    for spelling in (name.lower(), kind.arena_type or name.lower(), *kind.aliases)
}
_JOB_ORDERS: dict[str, Callable[[JobRow], Any]] = {
    "requested": lambda job: -(job.requested or 0),
    "allocated": lambda job: -(job.allocated or 0),
    "idle": lambda job: (-(job.idle_for or 0), _largest_first(job.figures, "idle")),
    "name": lambda job: (job.namespace, job.name),
    "age": lambda job: job.created or 0,
    "queue": lambda job: job.queue,
    "status": lambda job: job.status,
}


class JobFilter(NamedTuple):
    name: str | None
    instance: str | None
    job_type: str | None
    queue: str | None
    sort_by: str
    with_receipts: bool = False  # each job's, and a row for each run of which only that is left
    pod: str = ""  # its job is meant, if none has that name

    def unfolded(self) -> tuple[str | None, "JobFilter"]:
        """The namespace and the plain filter that KIND/NAME, NAMESPACE/NAME or NAMESPACE/QUEUE stands for."""
        if self.instance and not self.name:
            raise GpuledgerError("--instance needs a job's name")
        *prefixes, name = (self.name or "").split("/")
        job_type = next((each for each in prefixes[-1:] if each.lower() in _TYPES), None)
        namespace = next((each for each in prefixes[:1] if len(prefixes) > 1 or not job_type), None)
        namespace = namespace or (self.queue or "").rpartition("/")[0] or None
        pod = "" if job_type else prefixes[1] if len(prefixes) == 2 else name  # `top gpu` has NAMESPACE/POD/CONTAINER
        return namespace, self._replace(name=name, job_type=job_type or self.job_type, pod=pod)


def _largest_first(figures: Figures, order: str) -> float:
    """What is not known comes last."""
    idle = None if figures.held is None or figures.busy is None else max(figures.held - figures.busy, 0)
    value = {"held": figures.held, "busy": figures.busy, "memory": figures.memory, "idle": idle}.get(order)
    return 1 if value is None else -value


def _in_queue(queue: QueueId, wanted: str | None) -> bool:
    wanted = wanted and wanted.removesuffix("*")  # as it is shown
    return wanted in (None, queue.name, queue.qualified) or is_under(queue.name, wanted or "")


def _has_part_in(job: JobRow, wanted: str | None) -> bool:
    return any(_in_queue(QueueId(part.queue, job.namespace), wanted) for part in job.parts or [job])


def _of_type(rows: list[JobRow], job_type: str | None, must_know_it: bool = True) -> list[JobRow]:
    if job_type is None or job_type.lower() == "all":
        return rows
    types = _TYPES | {row.trainer: row.trainer for row in rows}
    if job_type.lower() not in types and must_know_it:
        raise not_found("job type", job_type.lower(), types)
    return [row for row in rows if row.trainer == types.get(job_type.lower())]


def the_job(rows: list[JobRow], wanted: JobFilter, namespace: str) -> JobRow:
    rows, name = _of_type(rows, wanted.job_type), wanted.name or ""
    found = [row for row in rows if row.name == name]
    found = [row for row in found if not isinstance(row, GoneJob)] or found
    if not found:
        where = f" in namespace {namespace}" if namespace else ""
        raise not_found("job", name, (row.name for row in rows), where)
    if len(found) > 1:
        choices = ", ".join(f"-n {row.namespace} -T {row.trainer}" for row in found[:5])
        raise GpuledgerError(f"{len(found)} jobs are called {name}; choose with {choices}")
    (job,) = found
    pods = {pod.meta.name for pod in (*job.pods, *job.placeholders)} | {use["pod"] for use in job.uses}
    if wanted.instance and wanted.instance not in pods:
        raise not_found("instance", wanted.instance, pods, f" in {name}")
    return job


def chosen_jobs(rows: list[JobRow], wanted: JobFilter, must_know_type: bool = True) -> list[JobRow]:
    chosen = (row for row in _of_type(rows, wanted.job_type, must_know_type) if _has_part_in(row, wanted.queue))
    return sorted(
        chosen, key=_JOB_ORDERS.get(wanted.sort_by) or (lambda row: _largest_first(row.figures, wanted.sort_by))
    )


def chosen_nodes(rows: Sequence[NodeRow], names: Sequence[str], mode: str | None, order: str) -> list[NodeRow]:
    for name in set(names) - {row.name for row in rows}:
        raise not_found("node", name, (row.name for row in rows))
    chosen = (row for row in rows if (not names or row.name in names) and row.mode.startswith(mode or ""))
    return sorted(chosen, key=lambda row: _largest_first(row.figures, order))


def chosen_cards(rows: Sequence[CardRow], namespace: str, order: str) -> list[CardRow]:
    chosen = (row for row in rows if not namespace or any(use["namespace"] == namespace for use in row.uses))
    return sorted(chosen, key=lambda row: _largest_first(Figures(row.held, row.card.busy, row.card.memory), order))


def chosen_queues(rows: Sequence[QueueRow], queue: str | None, order: str) -> list[QueueRow]:
    return sorted((row for row in rows if _in_queue(row.id, queue)), key=lambda row: _largest_first(row.figures, order))
