"""The pods of one job, with a row for each of their containers on each card."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from gpuledger.cli.render import formatting
from gpuledger.cli.render.formatting import NA
from gpuledger.cli.render.table import Cell, Column, Table, name, number
from gpuledger.cluster.pods import PodView
from gpuledger.sources.figures import CardUse, Use
from gpuledger.views.jobs import JobRow

Cards = Mapping[tuple[str, str], CardUse]

_MIB = 1024**2


class JobInstance(NamedTuple):
    name: str
    pod: PodView | None  # None where only metrics tell of it
    uses: list[Use]


def instances_of(job: JobRow, cards: Cards, with_placeholders: bool = False) -> list[JobInstance]:
    """In natural order: worker-2 before worker-10, and card 2 before card 10."""
    pods = {pod.meta.name: pod for pod in (*job.pods, *(job.placeholders if with_placeholders else ()))}
    uses = defaultdict(list)
    for use in sorted(job.uses, key=lambda use: (card_index(use, cards) or 0, use["container"])):
        pod = pods.get(use["pod"])
        is_namesake = pod and use["pod_uid"] not in ("", pod.meta.uid)
        if use["pod"] and not is_namesake and (with_placeholders or not use.is_placeholder):
            uses[use["pod"]].append(use)

    def order(pod_name: str) -> tuple[str, int, str]:
        stem, _, suffix = pod_name.rpartition("-")
        return (stem, int(suffix), "") if suffix.isdecimal() else (stem, 0, suffix)

    return [JobInstance(each, pods.get(each), uses[each]) for each in sorted({*pods, *uses}, key=order)]


def card_index(use: Use, cards: Cards) -> int | None:
    return cards[use.card].index if use.card in cards else None


def _memory(use: Use, card: CardUse | None) -> Cell:
    size = use.memory_held if use["mig_profile"] and use["sharing"] == "exclusive" else card and card.memory_total
    if use.memory is None:
        return formatting.UNKNOWN
    return Cell(f"{use.memory / _MIB:.1f}/{f'{size / _MIB:.1f}' if size else NA}(MiB)")


def instance_table(job: JobRow, cards: Cards, only: str | None, bars: bool) -> Table:
    instances = [each for each in instances_of(job, cards, with_placeholders=True) if only in (None, each.name)]
    is_profiled = any(map(formatting.is_profiled, job.uses))
    several_containers = any(len({use["container"] for use in each.uses}) > 1 for each in instances)
    columns = [
        name("NAME"),
        Column("STATUS"),
        number("GPU(Request)", "REQ", can_go=4),
        Column("NODE", can_go=1),
        number("GPU(DeviceIndex)", "GPU"),
        number("GPU(DutyCycle)", "DUTY"),
        number("GPU_MEMORY(Used/Total)", "MEMORY(Used/Total)", can_go=8),
        name("CONTAINER", can_go=0 if several_containers else 2),
        number("HELD", can_go=6),
        number("CARD(DutyCycle)", "CARD", can_go=7),
        *[number("TENSOR", can_go=5), number("SM", can_go=5)] * is_profiled,
        Column("NOTE"),
        Column("BUSY", can_go=3),
    ]
    table = Table(columns if bars else columns[:-1])
    for pod_name, pod, uses in instances:
        where = (pod.node_ip or pod.node) if pod else uses[0]["node"]
        first = [
            Cell(pod_name),
            Cell(pod.status if pod else "Running"),
            formatting.count(pod.devices if pod else None),
            Cell(where or NA),
        ]
        rows = []
        for use in uses:
            card, note = cards.get(use.card), formatting.remark(use)
            style = note.style if note.text == "IDLE" else ""
            duty = formatting.percent(use.busy, "~" if use["busy_basis"] == "estimated" else "")
            figures = [
                formatting.count(card_index(use, cards)),
                duty,
                _memory(use, card),
                Cell(use["container"]),
                formatting.cards(use.held),
            ]
            figures = [cell._replace(style=cell.style or style) for cell in figures]
            activity = [formatting.percent(use.tensor), formatting.percent(use.sm)] * is_profiled
            rows.append([*figures, formatting.card_busy(card), *activity, note, formatting.bar(use.busy, 1)])
        for row in rows or [
            [
                *[formatting.UNKNOWN] * 3,
                formatting.text(""),
                *[formatting.UNKNOWN] * (4 if is_profiled else 2),
                Cell(""),
                Cell(""),
            ]
        ]:
            table.add(*[*first, *row][: len(table.columns)])
            first = [Cell("")] * len(first)
    return table
