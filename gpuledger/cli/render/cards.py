"""`top gpu`."""

from collections.abc import Iterator, Sequence

from gpuledger.cli.render import formatting
from gpuledger.cli.render.bars import add_row, bar_table
from gpuledger.cli.render.formatting import NA
from gpuledger.cli.render.output import Block, Page
from gpuledger.cli.render.table import Cell, Column, Table, name, number
from gpuledger.schema import Allocator, BusyBasis
from gpuledger.sources.choice import SourceKind
from gpuledger.sources.figures import Figures
from gpuledger.views.cards import CardRow

_SHOWN_UNATTRIBUTED = 0.005


def card_data(row: CardRow) -> dict[str, object]:
    card = row.card
    return {
        "node": card.node,
        "id": card.info.get("index", ""),
        "uuid": card.uuid,
        "model": card.info.get("model", ""),
        "gpuDutyCycle": formatting.rounded(card.busy and card.busy * 100, 1),
        "usedGPUMemory": formatting.whole(card.memory),
        "totalGPUMemory": formatting.whole(card.memory_total),
        "podNames": list(dict.fromkeys(f"{use['namespace']}/{use['pod']}" for use in row.uses)),
        "powerWatts": formatting.rounded(card.power, 1),
        "replicas": formatting.whole(card.replicas),
        "heldGPUs": formatting.rounded(row.held),
        "busyGPUs": formatting.rounded(card.busy),
        "unattributedGPUs": formatting.rounded(row.card.unattributed),
        "unhealthyReplicas": formatting.whole(card.unhealthy_replicas),
        "unheldGPUMemory": formatting.whole(card.unheld_memory),
        "encoderUtilization": formatting.rounded(card.encoder),
        "decoderUtilization": formatting.rounded(card.decoder),
        "partial": row.is_partial,
        "sharers": [formatting.use_data(use) for use in row.uses],
        "source": card.source.value,
        "estimated": card.info.get("busy_basis") == BusyBasis.ESTIMATED,
    }


def _card_heading(row: CardRow) -> list[Block]:
    card = row.card
    slots_held = sum(use.devices or 0 for use in row.uses if use["allocator"] == Allocator.DEVICE_PLUGIN)
    figures = [
        f"{formatting.card_busy(card).text} busy",
        formatting.gib_of(card.memory, card.memory_total).text,
        f"{card.power:.0f} W" if card.power is not None else "",
        f"encoder {card.encoder:.0%}" if card.encoder else "",
        f"decoder {card.decoder:.0%}" if card.decoder else "",
        f"{slots_held:g}{'+' * bool(card.unobserved_holding)} of {card.replicas:g} slots held" if card.replicas else "",
        f"{card.unhealthy_replicas:g} unhealthy" if card.unhealthy_replicas else "",
    ]
    title = f"{card.node}  GPU {card.info.get('index') or NA}  {card.uuid}  {card.info.get('model', '')}"
    return [[Cell(title, "bold")], ", ".join(filter(None, figures))]


def _card_blocks(rows: Sequence[CardRow], bars: bool) -> Iterator[Block]:
    for position, row in enumerate(rows):
        yield from [""] * bool(position) + _card_heading(row)
        columns = [
            name("  CONTAINER"),
            Column("SHARING", can_go=3),
            *map(number, ("SHARE", "BUSY")),
            number("MEMORY", can_go=4),
            number("PROCESSES", "PROCS", can_go=2),
        ]
        table = bar_table([*columns, Column("NOTE")], bars, "BUSY")
        for use in row.uses:
            sharing = formatting.text(" ".join(filter(None, (use["mig_profile"], use["sharing"]))))
            figures = (
                formatting.cards(use.held),
                formatting.cards(use.busy, formatting.estimate_mark(use)),
                formatting.gib(use.memory),
                formatting.count(use.processes),
            )
            add_row(table, f"  {use.title}", sharing, *figures, formatting.remark(use), formatting.bar(use.busy, 1))
        if (rest := row.card.unattributed) is not None and (row.uses or rest >= _SHOWN_UNATTRIBUTED):
            busy = formatting.cards(rest, formatting.estimate_mark(row.card))
            add_row(table, Cell("  (unattributed)", "dim"), "", "", busy, "", "", "", "")
        nobody = "it is not known who holds it" if row.is_partial else "nobody holds it"
        yield table if table.rows else [Cell(f"  ({nobody})", "dim")]
        if table.rows and row.is_partial and row.card.source is not SourceKind.READER:
            yield [Cell(f"  ({'others may hold a part of it' if row.uses else nobody})", "dim")]


def _jobs_on(row: CardRow) -> Cell:
    jobs = list(dict.fromkeys(f"{use.job[0]}/{use.job[2]}" for use in row.uses))
    if not jobs:
        return Cell(NA) if row.is_partial else formatting.text("")
    return Cell(f"{jobs[0]} +{len(jobs) - 1}" if len(jobs) > 1 else jobs[0])


def card_table(rows: Sequence[CardRow]) -> Table:
    """One line for each card."""
    places = name("NODE"), number("GPU"), name("UUID", can_go=1), name("MODEL", can_go=2)
    figures = number("HELD"), number("BUSY"), number("MEMORY", can_go=4), number("POWER", can_go=3)
    table = Table([*places, *figures, name("JOBS")])
    for row in rows:
        card = row.card
        table.add(
            *(card.node, formatting.count(card.index), card.uuid, formatting.text(card.info.get("model", ""))),
            formatting.held(Figures(row.held, lacks_holdings=row.is_partial)),
            formatting.card_busy(card),
            formatting.gib_of(card.memory, card.memory_total),
            formatting.UNKNOWN if card.power is None else f"{card.power:.0f}W",
            _jobs_on(row),
        )
    return table


def cards_page(rows: Sequence[CardRow], bars: bool = False) -> Page:
    def csv_rows() -> Iterator[dict[str, object]]:
        for row in rows:
            yield from map(formatting.use_data, row.uses)
            card = row.card
            yield {
                "node": card.node,
                "gpuUUID": card.uuid,
                "container": "(unattributed)",
                "busyGPUs": formatting.rounded(card.unattributed),
                "busyBasis": card.info.get("busy_basis") if card.source is SourceKind.DCGM else None,
                "source": card.source.value,
            }

    return Page(lambda: _card_blocks(rows, bars), lambda: list(map(card_data, rows)), formatting.USE_COLUMNS, csv_rows)
