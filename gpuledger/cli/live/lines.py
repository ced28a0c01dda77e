"""A widget of lines that scroll. It draws only those in sight, so ten thousand cost no more than twenty."""

from collections.abc import Sequence
from typing import ClassVar

from rich.segment import Segment
from rich.style import Style
from textual import events
from textual.binding import Binding, BindingType
from textual.geometry import Region, Size
from textual.scroll_view import ScrollView
from textual.strip import Strip

from gpuledger.cli.render.table import Line

_CURSOR = Style(reverse=True)
_ALL = 10**9


class ScrollingLines(ScrollView, can_focus=True):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up,k", "move(-1)", show=False),
        Binding("down,j", "move(1)", show=False),
        Binding("pageup", "turn(-1)", show=False),
        Binding("pagedown,space", "turn(1)", show=False),
        Binding("home,g", f"move(-{_ALL})", show=False),
        Binding("end,G", f"move({_ALL})", show=False),
    ]

    def __init__(self) -> None:
        super().__init__()
        self.lines: Sequence[Line] = ()
        self.cursor: int | None = None

    def show(self, lines: Sequence[Line], cursor: int | None) -> None:
        self.lines, self.cursor = lines, cursor
        self.virtual_size = Size(0, len(lines))
        self.refresh()

    def reveal_cursor(self) -> None:
        self.scroll_to_region(Region(0, self.cursor or 0, 1, 1), animate=False, force=True, immediate=True)

    def action_move(self, by: int) -> None:
        if self.cursor is None:
            self.scroll_relative(y=by, animate=False, immediate=True)
        else:
            self.cursor = max(min(self.cursor + by, len(self.lines) - 1), 0)
            self.reveal_cursor()
            self.refresh()

    def action_turn(self, pages: int) -> None:
        self.action_move(pages * self.size.height)

    def on_click(self, event: events.Click) -> None:
        if self.cursor is not None:
            self.action_move(self.scroll_offset.y + event.y - self.cursor)

    def render_line(self, y: int) -> Strip:
        index, base = y + self.scroll_offset.y, self.rich_style
        if index >= len(self.lines):
            return Strip.blank(self.size.width, base)
        segments = [Segment(text, base + Style.parse(style or "none")) for text, style in self.lines[index]]
        if index == self.cursor:  # but for the last cell, a sparkline, which would stand on its head
            segments[:-1] = [Segment(each.text, base + _CURSOR) for each in segments[:-1]]
        return Strip(segments).adjust_cell_length(self.size.width, base)
