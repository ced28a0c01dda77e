"""`top job`: Arena's layout and fields, with ours beside them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from gpuledger.cli import cells
from gpuledger.cli.cells import NA
from gpuledger.cli.output import Block, Page, Paragraph
from gpuledger.cli.table import Cell, Column, Table, name, number
from gpuledger.durations import format_age, format_moment
from gpuledger.usage.figures import CardUse, Use, total
from gpuledger.usage.jobs import JobRow
from gpuledger.usage.pods import PodView

Cards = Mapping[tuple[str, str], CardUse]

_MIB = 1024**2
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
)


class Instance(NamedTuple):
    name: str
    pod: PodView | None  # None where only metrics tell of it
    uses: list[Use]


def _instances(job: JobRow, cards: Cards, with_placeholders: bool = False) -> list[Instance]:
    """In natural order: worker-2 before worker-10, and card 2 before card 10."""
    pods = {pod.meta.name: pod for pod in (*job.pods, *(job.placeholders if with_placeholders else ()))}
    uses = defaultdict(list)
    for use in sorted(job.uses, key=lambda use: (_index(use, cards) or 0, use["container"])):
        pod = pods.get(use["pod"])
        is_namesake = pod and use["pod_uid"] not in ("", pod.meta.uid)
        if use["pod"] and not is_namesake and (with_placeholders or not use.is_placeholder):
            uses[use["pod"]].append(use)

    def order(pod_name: str) -> tuple[str, int, str]:
        stem, _, suffix = pod_name.rpartition("-")
        return (stem, int(suffix), "") if suffix.isdecimal() else (stem, 0, suffix)

    return [Instance(each, pods.get(each), uses[each]) for each in sorted({*pods, *uses}, key=order)]


def _index(use: Use, cards: Cards) -> int | None:
    return cards[use.card].index if use.card in cards else None


def _gpu_metrics(uses: Sequence[Use], cards: Cards) -> dict[str, object]:
    by_index = defaultdict(list)
    for use in uses:
        if (index := _index(use, cards)) is not None:
            by_index[str(index)].append(use)
    metrics: dict[str, object] = {}
    for key, on_card in by_index.items():
        busy = total(use.busy for use in on_card)
        metrics[key] = {
            "gpuDutyCycle": cells.rounded(busy and busy * 100, 1),
            "usedGPUMemory": cells.whole(total(use.memory for use in on_card)),
            "totalGPUMemory": cells.whole(cards[on_card[0].card].memory_total),
        }
    return metrics


def _instance_data(instance: Instance, chief: PodView | None, cards: Cards, now: float) -> dict[str, object]:
    pod = instance.pod
    is_placed = pod is not None and pod.phase != "Pending"
    node = next((use["node"] for use in instance.uses), NA) if pod is None else pod.node if is_placed else NA
    return {
        "ip": pod.ip if pod else "",
        "status": pod.status if pod else "Running",
        "name": instance.name,
        "age": f"{now - pod.created:.0f}s" if pod and pod.created else "0s",
        "node": node,
        "nodeIP": pod.node_ip if pod and is_placed else NA,
        "chief": pod is not None and pod is chief,
        "requestGPUs": pod.devices if pod else None,
        "gpuMetrics": _gpu_metrics(instance.uses, cards),
        "creationTimestamp": int(pod.created or 0) if pod else 0,
        "role": pod.identity.role if pod else instance.uses[0]["role"],
        "containers": [cells.use_data(use) for use in instance.uses],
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
        **cells.figures_data(job.figures),
    }


def _job_data(job: JobRow, cards: Cards, now: float, for_yaml: bool) -> dict[str, object]:
    chief, labels = job.chief, job.described.job.meta.labels if job.described else {}
    return {
        **_summary(job, now),
        "tensorboard": "",
        "chiefName": chief.meta.name if chief else "",
        "instances": [_instance_data(each, chief, cards, now) for each in _instances(job, cards)],
        # Arena's YAML has these three in lower case.
        **{key.lower() if for_yaml else key: labels.get(key, "") for key in _MODEL_FIELDS},
    }


def _age(job: JobRow, now: float) -> Cell:
    return cells.UNKNOWN if (duration := job.duration(now)) is None else Cell(format_age(duration))


def _footnotes(jobs: Sequence[JobRow]) -> Iterator[Block]:
    if reserved := sum(job.reserved for job in jobs):
        yield f"Reserved by gang placeholders: {reserved}"
    for line in cells.legend([job.figures for job in jobs], any(job.queue_is_only_requested for job in jobs)):
        yield Paragraph(line, "dim")


def _list_blocks(jobs: Sequence[JobRow], with_namespace: bool, now: float, bars: bool) -> Iterator[Block]:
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
            cells.count(job.requested),
            cells.count(job.allocated),
            Cell(chief.node_ip or chief.node) if chief and chief.node and chief.phase != "Pending" else cells.UNKNOWN,
            cells.queue(job.queue, job.queue_is_only_requested),
            cells.held(job.figures),
            cells.busy(job.figures),
            cells.gib(job.figures.memory),
            cells.bar(job.figures.busy, job.figures.held),
        )
        table.add(*row[shown])
    yield table
    yield ""
    active = [job for job in jobs if job.is_active]
    allocated, requested = (
        cells.count(total(values) if values else 0).text
        for values in ([job.allocated for job in jobs], [job.requested for job in active])
    )
    yield f"Total Allocated/Requested GPUs of Training Jobs: {allocated}/{requested}"
    held, busy = total(job.figures.held for job in jobs), total(job.figures.busy for job in jobs)
    if held is not None:
        is_partial = any(job.figures.is_partial for job in jobs)
        yield f"Cards' worth held: {held:.2f}, busy: {cells.cards(busy).text}{'+' * is_partial}"
    yield from _footnotes(jobs)


def _memory(use: Use, card: CardUse | None) -> Cell:
    size = use.memory_held if use["mig_profile"] and use["sharing"] == "exclusive" else card and card.memory_total
    if use.memory is None:
        return cells.UNKNOWN
    return Cell(f"{use.memory / _MIB:.1f}/{f'{size / _MIB:.1f}' if size else NA}(MiB)")


def _instance_table(job: JobRow, cards: Cards, only: str | None, bars: bool) -> Table:
    instances = [each for each in _instances(job, cards, with_placeholders=True) if only in (None, each.name)]
    several_containers = any(len({use["container"] for use in each.uses}) > 1 for each in instances)
    columns = [
        name("NAME"),
        Column("STATUS"),
        number("GPU(Request)", "REQ"),
        Column("NODE", can_go=True),
        number("GPU(DeviceIndex)", "GPU"),
        number("GPU(DutyCycle)", "DUTY"),
        number("GPU_MEMORY(Used/Total)", "MEMORY(Used/Total)"),
        Column("CONTAINER", can_shrink=True, can_go=not several_containers),
        number("HELD"),
        number("CARD(DutyCycle)", "CARD"),
        Column("NOTE"),
        Column("BUSY"),
    ]
    table = Table(columns if bars else columns[:-1])
    for pod_name, pod, uses in instances:
        where = (pod.node_ip or pod.node) if pod else uses[0]["node"]
        first = [
            Cell(pod_name),
            Cell(pod.status if pod else "Running"),
            cells.count(pod.devices if pod else None),
            Cell(where or NA),
        ]
        rows = []
        for use in uses:
            card, note = cards.get(use.card), cells.remark(use)
            style = note.style if note.text == "IDLE" else ""
            duty = cells.percent(use.busy, "~" if use["busy_basis"] == "estimated" else "")
            figures = [
                cells.count(_index(use, cards)),
                duty,
                _memory(use, card),
                Cell(use["container"]),
                cells.cards(use.held),
            ]
            figures = [cell._replace(style=cell.style or style) for cell in figures]
            rows.append([*figures, cells.percent(card.busy if card else None), note, cells.bar(use.busy, 1)])
        for row in rows or [[*[cells.UNKNOWN] * 3, cells.text(""), *[cells.UNKNOWN] * 2, Cell(""), Cell("")]]:
            table.add(*[*first, *row][: len(table.columns)])
            first = [Cell("")] * len(first)
    return table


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
        "Queue": job.queue and cells.queue(job.queue, job.queue_is_only_requested).text,
        "User": job.user,
    }
    yield from (f"{key + ':':<12} {value}" for key, value in header.items() if value)
    yield from ("", "Instances:", _instance_table(job, cards, only, bars), "", "GPUs:")
    yield f"  Allocated/Requested GPUs of Job: {cells.count(job.allocated).text}/{cells.count(job.requested).text}"
    if job.figures.held is not None:
        yield f"  Cards' worth held: {cells.held(job.figures).text}, busy: {cells.busy(job.figures).text}"
    yield from _footnotes([job])


def job_list_page(jobs: Sequence[JobRow], cards: Cards, with_namespace: bool, now: float, bars: bool = False) -> Page:
    return Page(
        lambda: _list_blocks(jobs, with_namespace, now, bars),
        lambda: [_job_data(job, cards, now, for_yaml=False) for job in jobs],
        _CSV_COLUMNS,
        lambda: (_summary(job, now) for job in jobs),
        yaml_data=lambda: [_job_data(job, cards, now, for_yaml=True) for job in jobs],
    )


def job_page(job: JobRow, cards: Cards, only: str | None, now: float, bars: bool = False) -> Page:
    page = job_list_page([job], cards, False, now)
    page.blocks = lambda: _detail_blocks(job, cards, only, now, bars)
    page.csv_columns, page.csv_rows = cells.USE_COLUMNS, lambda: map(cells.use_data, job.uses)
    return page
