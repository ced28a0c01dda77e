"""Tables whose last column is a bar, which only the live screen has."""

from gpuledger.cli.render.table import Cell, Column, Table


def bar_table(columns: list[Column], bars: bool, bar_title: str) -> Table:
    return Table([*columns, Column(bar_title, can_go=1)] if bars else columns)


def add_row(table: Table, *row: Cell | str) -> None:
    """The last cell is a bar, which not every table has."""
    table.add(*row[: len(table.columns)])
