"""Aligned columns. Rich's own Table takes about a millisecond a row, and wraps cells that scripts read with awk."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from rich.cells import cell_len, set_cell_size


def printable(text: str) -> str:
    """Text from the cluster must not move the cursor, change colours or reorder what is around it."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else each.encode("unicode_escape").decode() for each in text)


class Cell(NamedTuple):
    text: str
    style: str = ""


Line = Sequence[Cell]


class Column(NamedTuple):
    title: str
    short_title: str = ""  # for a narrow terminal
    is_number: bool = False
    can_shrink: bool = False
    can_go: int = 0  # its turn to be left out of a narrow terminal, from 1


def number(title: str, short_title: str = "", can_go: int = 0) -> Column:
    return Column(title, short_title, is_number=True, can_go=can_go)


def name(title: str, can_go: int = 0) -> Column:
    return Column(title, can_shrink=True, can_go=can_go)


_LEAST_WIDTH = 8


def _shortened(text: str, width: int, kept_end: int) -> str:
    if cell_len(text) <= width:
        return text
    end = text[len(text) - kept_end :] if text.isascii() else ""
    return set_cell_size(text, width - 1 - len(end)) + "…" + end


def _cut_apart(texts: Collection[str], least: int) -> dict[str, str]:
    """Each text, as near to that width as still tells it from the others. Most differ at their ends."""
    for width in range(least, max(map(cell_len, texts), default=0)):
        for kept_end in sorted(range(width), key=lambda each: abs(each - (width - 1) // 2)):
            cut: dict[str, str] = {}
            if all(cut.setdefault(_shortened(text, width, kept_end), text) == text for text in texts):
                return {text: short for short, text in cut.items()}
    return {text: text for text in texts}


@dataclass
class Table:
    columns: Sequence[Column]
    rows: list[list[Cell]] = field(default_factory=list)

    def add(self, *cells: Cell | str, style: str = "") -> None:
        given = (Cell(each) if isinstance(each, str) else each for each in cells)
        self.rows.append([Cell(printable(cell.text), cell.style or style) for cell in given])

    def _layout(self, room: int | None) -> tuple[list[str], dict[int, int], int]:
        """Titles, the width of each column shown, and the gap. Each step is taken only while it is too wide."""
        content = [
            max((cell_len(row[index].text) for row in self.rows), default=0) for index in range(len(self.columns))
        ]

        def measured(titles: list[str]) -> dict[int, int]:
            return {index: max(len(title), content[index]) for index, title in enumerate(titles)}

        titles, gap = [column.title for column in self.columns], 2
        widths = measured(titles)

        def excess() -> int:
            return 0 if room is None else sum(widths.values()) + gap * (len(widths) - 1) - room

        if excess() > 0:
            titles = [column.short_title or column.title for column in self.columns]
            widths = measured(titles)
        if excess() > 0:
            gap = 1
        in_turn = sorted((column.can_go, index) for index, column in enumerate(self.columns) if column.can_go)
        gone = {index: widths.pop(index) for _, index in in_turn if excess() > 0}
        for index, width in reversed(gone.items()):  # a wide one may have made room for narrow ones
            if excess() + width + gap <= 0:
                widths[index] = width
        while excess() > 0:
            shrinkable = [
                i for i in widths if self.columns[i].can_shrink and widths[i] > max(_LEAST_WIDTH, len(titles[i]))
            ]
            if not shrinkable:
                break
            widths[max(shrinkable, key=widths.__getitem__)] -= 1
        if excess() + len(widths) - 1 <= 0:
            gap = 2
        return titles, dict(sorted(widths.items())), gap

    def lines(self, room: int | None) -> Iterator[Line]:
        """`room` is the terminal's width. In a pipe there is none, and nothing is cut."""
        titles, widths, gap = self._layout(room)
        cut: dict[int, dict[str, str]] = {}
        for index in (index for index in widths if room and self.columns[index].can_shrink):
            cut[index] = _cut_apart({row[index].text for row in self.rows}, widths[index])
            widths[index] = max(widths[index], 0, *map(cell_len, cut[index].values()))
        for row in ([Cell(title, "bold") for title in titles], *self.rows):
            line = []
            for index, width in widths.items():
                text, style = row[index]
                text = cut[index].get(text, text) if index in cut else text
                spare = width - cell_len(text)
                padded = " " * spare + text if self.columns[index].is_number else text + " " * spare
                line.append(Cell(padded + " " * gap, style))
            yield line
