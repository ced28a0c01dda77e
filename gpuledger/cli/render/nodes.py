"""`top node`."""

from collections.abc import Iterator, Sequence

from gpuledger.cli.render import formatting
from gpuledger.cli.render.bars import add_row, bar_table
from gpuledger.cli.render.cards import card_data
from gpuledger.cli.render.formatting import NA
from gpuledger.cli.render.output import Block, Page, Paragraph
from gpuledger.cli.render.table import Column, Table, name, number
from gpuledger.sources.figures import CardUse, Figures, total
from gpuledger.views.cards import CardRow
from gpuledger.views.nodes import NodeRow, all_together
from gpuledger.wording import some

# Arena's type and JSON key for each mode.
_NODE_TYPES = {
    "share": ("GPUShare", "gpuShareNodes"),
    "topology": ("GPUTopology", "gpuTopologyNodes"),
    "exclusive": ("GPUExclusive", "gpuExclusiveNodes"),
    "none": ("Normal", "normalNodes"),
}


def _node_summary(row: NodeRow) -> dict[str, object]:
    node, offering = row.node, row.offering
    return {
        "name": row.name,
        "description": "",
        "ip": node.ip if node else "",
        "status": node.status if node else NA,
        "role": (node.role if node else "") or "<none>",
        "type": _NODE_TYPES[row.mode][0],
        "totalGPUs": offering.slots if offering else None,
        "allocatedGPUs": row.allocated,
        "unhealthyGPUs": offering.unhealthy if offering else None,
        "cards": row.card_count,
        **formatting.figures_data(row.figures),
        "totalGPUMemory": formatting.whole(row.memory_total),
        **formatting.source_data(row.figures.sources),
    }


def _node_data(rows: Sequence[NodeRow], cards: Sequence[CardRow]) -> dict[str, list[object]]:
    grouped: dict[str, list[object]] = {key: [] for _, key in _NODE_TYPES.values()}
    by_node = _by_node(cards)
    for row in rows:
        instances = [
            {"name": pod.meta.name, "namespace": pod.meta.namespace, "status": pod.status, "requestGPUs": pod.devices}
            for pod in row.pods
        ]
        details = {"gpuMetrics": list(map(card_data, by_node.get(row.name, ()))), "instances": instances}
        grouped[_NODE_TYPES[row.mode][1]].append(_node_summary(row) | details)
    return grouped


def _by_node(cards: Sequence[CardRow]) -> dict[str, list[CardRow]]:
    grouped: dict[str, list[CardRow]] = {}
    for each in cards:
        grouped.setdefault(each.card.node, []).append(each)
    return grouped


def node_totals(rows: Sequence[NodeRow], sums: Figures) -> Iterator[Block]:
    nodes = [row.node for row in rows if row.node]
    slots, allocated = sum(node.slots for node in nodes), sum(row.allocated or 0 for row in rows)
    if slots:
        more = "+" * any(row.node and row.allocated is None for row in rows)
        part = f"{allocated / slots:.1%}{more}"
        yield from ("", "Allocated/Total GPUs In Cluster:", f"{allocated}{more}/{slots} ({part})")
    if unread := [node.name for node in nodes if node.is_unread]:
        yield f"Not in the total, since their GPU resource is not known (see --gpu-resources): {some(unread)}"
    if unhealthy := sum(node.unhealthy for node in nodes):
        yield from ("Unhealthy/Total GPUs In Cluster:", f"{unhealthy}/{slots} ({unhealthy / slots:.1%})")
    if sums.held is not None or sums.busy is not None:
        held, busy = formatting.held(sums).text, formatting.busy(sums).text
        yield f"Cards read: {sum(len(row.cards) for row in rows)}, held: {held}, busy: {busy}"
    yield from (Paragraph(line, "dim") for line in formatting.legend([sums, *(row.figures for row in rows)]))


def node_table(rows: Sequence[NodeRow], bars: bool = False) -> Table:
    columns = [
        name("NAME"),
        Column("IPADDRESS", can_go=3),
        Column("ROLE", can_go=2),
        name("STATUS"),
        number("GPU(Total)", "TOTAL"),
        number("GPU(Allocated)", "ALLOC"),
        Column("GPU(Mode)", "MODE", can_go=4),
        number("CARDS", can_go=6),
        *map(number, ("HELD", "BUSY")),
        number("MEMORY", can_go=5),
    ]
    table = bar_table(columns, bars, "BUSY/CARDS")
    for row in rows:
        node, figures = row.node, row.figures
        use = (formatting.held(figures), formatting.busy(figures), formatting.memory(figures, row.memory_total))
        add_row(
            table,
            row.name,
            (node and node.ip) or NA,
            (node and node.role) or "<none>",
            node.status if node else NA,
            formatting.count(row.offering.slots if row.offering else None),
            formatting.count(row.allocated),
            row.mode,
            formatting.count(row.card_count),
            *(use if row.mode != "none" else [formatting.text("")] * 3),
            formatting.bar(figures.busy, row.card_count),
        )
    return table


def _allocated_memory(row: CardRow) -> float | None:
    return total(use.memory_held for use in row.uses) if row.uses or row.is_partial else 0


def _memory_lines(row: NodeRow, cards: Sequence[CardRow]) -> Iterator[str]:
    allocated = list(map(_allocated_memory, cards))
    is_short = row.lacks_cards or row.lacks_holdings or None in allocated
    is_short |= any(use.memory_held is None for use in row.uses)
    held = Figures(memory=total(allocated), lacks_memory=is_short)
    yield f"  Total GPU Memory: {formatting.gib(row.memory_total).text}"
    yield f"  Allocated GPU Memory: {formatting.memory(held).text}"
    yield f"  Used GPU Memory: {formatting.memory(row.figures).text}"


def _device_table(cards: Sequence[CardRow], bars: bool) -> Table:
    titles = ("INDEX", "MEMORY(Total)", "MEMORY(Allocated)", "MEMORY(Used)", "DUTY_CYCLE", "HELD", "SHARERS")
    table = bar_table(list(map(number, titles)), bars, "BUSY")
    for each in cards:
        card: CardUse = each.card
        memory = map(formatting.gib, (card.memory_total, _allocated_memory(each), card.memory))
        held = formatting.held(Figures(each.held, lacks_holdings=each.is_partial))
        figures = (formatting.card_busy(card), held, f"{len(each.uses)}{'+' * each.is_partial}")
        add_row(table, formatting.count(card.index), *memory, *figures, formatting.bar(card.busy, 1))
    return table


def _node_detail_blocks(
    rows: Sequence[NodeRow], cards: Sequence[CardRow], sums: Figures, bars: bool
) -> Iterator[Block]:
    by_node = _by_node(cards)
    for row in rows:
        summary, own = _node_summary(row), by_node.get(row.name, [])
        for title, key in (
            ("Name", "name"),
            ("Status", "status"),
            ("Role", "role"),
            ("Type", "type"),
            ("Address", "ip"),
        ):
            yield f"{title + ':':<9} {summary[key] or NA}"
        instances = Table(
            [
                name("NAMESPACE"),
                name("NAME"),
                Column("STATUS", can_go=1),
                number("GPU(Requested)", "REQ"),
                Column("GPU(Allocated)", "ALLOC"),
            ]
        )
        for pod in row.pods:
            held = [
                f"gpu{each.card.index}"
                for each in own
                if any(use["pod_uid"] == pod.meta.uid and use.is_holder for use in each.uses)
            ]
            instances.add(
                pod.meta.namespace, pod.meta.name, pod.status, formatting.count(pod.devices), ",".join(held) or NA
            )
        yield from ("", "Instances:", instances) if row.pods else ()
        yield from ("", "GPUs:", _device_table(own, bars)) if own else ()
        if row.mode != "none":
            figures = row.figures
            yield from ("", "GPU Summary:")
            yield (
                f"  Total GPUs: {formatting.count(row.offering.slots if row.offering else None).text} "
                f"on {formatting.count(row.card_count).text} card(s)"
            )
            yield f"  Allocated GPUs: {formatting.count(row.allocated).text}"
            yield f"  Unhealthy GPUs: {formatting.count(row.offering.unhealthy if row.offering else None).text}"
            yield from _memory_lines(row, own)
            yield f"  Cards' worth held: {formatting.held(figures).text}, busy: {formatting.busy(figures).text}"
        yield "-" * 80
    yield from node_totals(rows, sums)


def nodes_page(
    rows: Sequence[NodeRow], cards: Sequence[CardRow], details: bool, bars: bool = False, may_lack_nodes: bool = False
) -> Page:
    sums = all_together(rows, may_lack_nodes)
    return Page(
        lambda: (
            _node_detail_blocks(rows, cards, sums, bars)
            if details
            else [node_table(rows, bars), *node_totals(rows, sums)]
        ),
        lambda: _node_data(rows, cards),
        [key for key in _node_summary(NodeRow("", None, [], [], None)) if key != "description"],
        lambda: map(_node_summary, rows),
    )
