"""`top job`: Arena's layout and fields, with ours beside them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from gpuledger.cli.render import formatting
from gpuledger.cli.render.formatting import NA
from gpuledger.cli.render.instances import Cards, JobInstance, card_index, instance_table, instances_of
from gpuledger.cli.render.output import Block, Page, Paragraph
from gpuledger.cli.render.table import Cell, Column, Table, name, number
from gpuledger.cluster.pods import PodView
from gpuledger.durations import format_age, format_moment
from gpuledger.sources.figures import Figures, Use, total
from gpuledger.views.jobs import JobRow, together

_STATUS_STYLES = {"RUNNING": "green", "FAILED": "red", "PENDING": "yellow", "QUEUING": "yellow"}
_MODEL_FIELDS = ("modelName", "modelVersion", "modelSource")
_CSV_COLUMNS = (
    "namespace",
    "name",
    "status",
    "trainer",
    "duration",
    "requestGPUs",
    "allocatedGPUs",
    "reservedGPUs",
    "queue",
    "queueConfirmed",
    "user",
    "heldGPUs",
    "busyGPUs",
    "usedGPUMemory",
    "estimated",
    "partial",
    "source",
)


def _gpu_metrics(uses: Sequence[Use], cards: Cards) -> dict[str, object]:
    by_index = defaultdict(list)
    for use in uses:
        if (index := card_index(use, cards)) is not None:
            by_index[str(index)].append(use)
    metrics: dict[str, object] = {}
    for key, on_card in by_index.items():
        busy = total(use.busy for use in on_card)
        metrics[key] = {
            "gpuDutyCycle": formatting.rounded(busy and busy * 100, 1),
            "usedGPUMemory": formatting.whole(total(use.memory for use in on_card)),
            "totalGPUMemory": formatting.whole(cards[on_card[0].card].memory_total),
        }
    return metrics


def _pod_age(pod: PodView, now: float) -> float:
    """As in Arena: how long it has waited, and once it runs, how long it has run."""
    since = pod.created if pod.phase == "Pending" else pod.running_since or pod.started or pod.created
    return max((pod.finished or now) - since, 0) if since else 0


def _instance_data(instance: JobInstance, chief: PodView | None, cards: Cards, now: float) -> dict[str, object]:
    pod = instance.pod
    is_placed = pod is not None and pod.phase != "Pending"
    node = next((use["node"] for use in instance.uses), NA) if pod is None else pod.node if is_placed else NA
    return {
        "ip": pod.ip if pod else "",
        "status": pod.status if pod else "Running",
        "name": instance.name,
        "age": f"{_pod_age(pod, now) if pod else 0:.0f}s",
        "node": node,
        "nodeIP": pod.node_ip if pod and is_placed else NA,
        "chief": pod is not None and pod is chief,
        "requestGPUs": pod.devices if pod else None,
        "gpuMetrics": _gpu_metrics(instance.uses, cards),
        "creationTimestamp": int(pod.created or 0) if pod else 0,
        "role": pod.identity.role if pod else instance.uses[0]["role"],
        "containers": [formatting.use_data(use) for use in instance.uses],
    }


def _summary(job: JobRow, now: float) -> dict[str, Any]:
    return {
        "uuid": job.uid,
        "name": job.name,
        "namespace": job.namespace,
        "duration": f"{job.duration(now) or 0:.0f}s",
        "status": job.status,
        "trainer": job.trainer,
        "priority": job.priority_class or NA,
        "requestGPUs": job.requested,
        "allocatedGPUs": job.allocated,
        "creationTimestamp": int(job.started or 0),
        "kind": job.kind,
        "scheduler": job.scheduler,
        "queue": job.queue,
        "queueConfirmed": bool(job.confirmed_queue),
        "user": job.user,
        "reservedGPUs": job.reserved,
        **formatting.figures_data(job.figures),
        **formatting.source_data(job.figures.sources),
    }


def _job_data(job: JobRow, cards: Cards, now: float, for_yaml: bool) -> dict[str, object]:
    chief, labels = job.chief, job.described.job.meta.labels if job.described else {}
    return {
        **_summary(job, now),
        "tensorboard": "",
        "chiefName": chief.meta.name if chief else "",
        "instances": [_instance_data(each, chief, cards, now) for each in instances_of(job, cards)],
        # Arena's YAML has these three in lower case.
        **{key.lower() if for_yaml else key: labels.get(key, "") for key in _MODEL_FIELDS},
        "queues": job.queues,
    }


def _age(job: JobRow, now: float) -> Cell:
    return formatting.UNKNOWN if (duration := job.duration(now)) is None else Cell(format_age(duration))


def _footnotes(jobs: Sequence[JobRow], *sums: Figures) -> Iterator[Block]:
    if reserved := sum(job.reserved for job in jobs):
        yield f"Reserved by gang placeholders: {reserved}"
    for line in formatting.legend(
        [*sums, *(job.figures for job in jobs)], any(job.queue_is_only_requested for job in jobs)
    ):
        yield Paragraph(line, "dim")


def _list_blocks(
    jobs: Sequence[JobRow], sums: Figures, with_namespace: bool, now: float, bars: bool
) -> Iterator[Block]:
    columns = [
        name("NAMESPACE"),
        name("NAME"),
        Column("STATUS"),
        Column("TRAINER"),
        number("AGE"),
        number("GPU(Requested)", "REQ"),
        number("GPU(Allocated)", "ALLOC"),
        Column("NODE", can_go=True),
        name("QUEUE"),
        number("HELD"),
        number("BUSY"),
        number("MEMORY"),
        Column("BUSY/HELD"),
    ]
    shown = slice(0 if with_namespace else 1, None if bars else -1)
    table = Table(columns[shown])
    for job in jobs:
        chief, status = job.chief, job.status
        row = (
            job.namespace,
            job.name,
            Cell(status, _STATUS_STYLES.get(status, "dim")),
            job.trainer.upper(),
            _age(job, now),
            formatting.count(job.requested),
            formatting.count(job.allocated),
            Cell(chief.node_ip or chief.node)
            if chief and chief.node and chief.phase != "Pending"
            else formatting.UNKNOWN,
            formatting.queue(",".join(job.queues), job.queue_is_only_requested),
            formatting.held(job.figures),
            formatting.busy(job.figures),
            formatting.memory(job.figures),
            formatting.bar(job.figures.busy, job.figures.held),
        )
        table.add(*row[shown])
    yield table
    yield ""
    active = [job for job in jobs if job.is_active]
    allocated, requested = (
        formatting.count(total(values) if values else 0).text + "+" * (None in values and total(values) is not None)
        for values in ([job.allocated for job in jobs], [job.requested for job in active])
    )
    yield f"Total Allocated/Requested GPUs of Training Jobs: {allocated}/{requested}"
    if sums.held is not None:
        yield f"Cards' worth held: {formatting.held(sums).text}, busy: {formatting.busy(sums).text}"
    yield from _footnotes(jobs, sums)


def _detail_blocks(job: JobRow, cards: Cards, only: str | None, now: float, bars: bool) -> Iterator[Block]:
    header = {
        "Name": job.name,
        "Status": job.status,
        "Namespace": job.namespace,
        "Priority": job.priority_class or NA,
        "Trainer": job.trainer.upper(),
        "Duration": _age(job, now).text,
        "CreateTime": format_moment(job.created) if job.created else NA,
        "EndTime": format_moment(job.finished) if job.finished else "",
        "Queue": job.queue and formatting.queue(",".join(job.queues), job.queue_is_only_requested).text,
        "User": job.user,
    }
    yield from (f"{key + ':':<12} {value}" for key, value in header.items() if value or key == "EndTime")
    yield from ("", "Instances:", instance_table(job, cards, only, bars), "", "GPUs:")
    allocated, requested = formatting.count(job.allocated).text, formatting.count(job.requested).text
    yield f"  Allocated/Requested GPUs of Job: {allocated}/{requested}"
    if job.figures.held is not None:
        yield f"  Cards' worth held: {formatting.held(job.figures).text}, busy: {formatting.busy(job.figures).text}"
    yield from _footnotes([job])
    if any(map(formatting.is_profiled, job.uses)):
        yield Paragraph(
            "TENSOR and SM, from dcgm-exporter: how much the device's tensor cores and SMs were active.", "dim"
        )


def _use_rows(job: JobRow) -> Iterator[Mapping[str, object]]:
    """A pod with no figures has a row too, so that a sum of the rows shows what it lacks."""
    yield from map(formatting.use_data, job.uses)
    for pod in job.unseen:
        yield {"namespace": job.namespace, "pod": pod.meta.name, "job": job.name, "node": pod.node}


def job_list_page(
    jobs: Sequence[JobRow],
    cards: Cards,
    with_namespace: bool,
    now: float,
    bars: bool = False,
    may_lack_pods: bool = False,
) -> Page:
    return Page(
        lambda: _list_blocks(jobs, together(jobs, may_lack_pods), with_namespace, now, bars),
        lambda: [_job_data(job, cards, now, for_yaml=False) for job in jobs],
        _CSV_COLUMNS,
        lambda: (_summary(job, now) for job in jobs),
        yaml_data=lambda: [_job_data(job, cards, now, for_yaml=True) for job in jobs],
    )


def job_page(job: JobRow, cards: Cards, only: str | None, now: float, bars: bool = False) -> Page:
    page = job_list_page([job], cards, False, now)
    page.blocks = lambda: _detail_blocks(job, cards, only, now, bars)
    profiling = formatting.profiling_data(Use({})) if any(map(formatting.is_profiled, job.uses)) else {}
    page.csv_columns, page.csv_rows = (*formatting.USE_COLUMNS, *profiling), lambda: _use_rows(job)
    return page
