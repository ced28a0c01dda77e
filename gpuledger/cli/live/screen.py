"""The live screen and its keys."""

import threading
import time
from collections.abc import Callable, Hashable, Iterable
from typing import ClassVar

from rich.text import Text
from textual import events
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.message import Message
from textual.widgets import Static

from gpuledger.cli.live.lines import ScrollingLines
from gpuledger.cli.live.lists import Choice, Lists, Tab
from gpuledger.cli.live.overview import Overview
from gpuledger.cli.live.recent import RecentUse
from gpuledger.cli.render.output import REFRESH_SECONDS, Block, Paragraph, laid_out
from gpuledger.cli.render.table import Cell, Line, printable
from gpuledger.durations import format_age, format_moment
from gpuledger.errors import GpuledgerError
from gpuledger.wording import counted

_LATE = 15.0  # seconds without new figures
_MOST_NOTE_LINES = 2
_KEYS_OF_A_LIST = "enter open  / filter  s sort  f findings  a namespaces  ? help  q quit"
_KEYS_OF_A_PAGE = "esc back  ? help  q quit"
_HELP = (
    "1 2 3 4, tab     Jobs, nodes, cards, queues",
    "up down, j k     Move; also page up, page down, g and G",
    "enter, esc       Open the row; go back, or clear the filter",
    "/                Only the rows that have all of these words",
    "s, S             Sort by the next order; reverse it",
    "f                Only the rows with a finding of the audit, marked !",
    "a                All namespaces, or only one",
    "q                Quit",
    "",
    Paragraph("RECENT is the use since this screen was opened: _ is none, and · is not known."),
)


class NewLook(Message):
    def __init__(self, result: Overview | Exception) -> None:
        super().__init__()
        self.result = result


def _text(lines: Iterable[Line]) -> Text:
    return Text("\n", no_wrap=True).join(Text.assemble(*line) for line in lines)


class LiveScreen(App[None]):
    ENABLE_COMMAND_PALETTE = False
    AUTO_FOCUS = "ScrollingLines"
    CSS = """
    Static { height: auto; text-wrap: nowrap; text-overflow: clip; }
    ScrollingLines { height: 1fr; overflow-x: hidden; scrollbar-size-vertical: 1; }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        *(Binding(str(number), f"view('{view}')") for number, view in enumerate(Tab, 1)),
        Binding("tab", "next_view(1)", priority=True),
        Binding("shift+tab", "next_view(-1)", priority=True),
        Binding("enter", "open"),
        Binding("escape", "leave"),
        Binding("slash", "filter"),
        Binding("s", "sort"),
        Binding("S", "reverse"),
        Binding("f", "findings"),
        Binding("a", "namespaces"),
        Binding("question_mark", "help"),
        Binding("q", "quit"),
        Binding("ctrl+c", "quit", priority=True),
    ]

    def __init__(self, first: Overview, look: Callable[[], Overview], choice: Choice, home: str) -> None:
        """`look` is called in a thread of its own. `home` is the namespace to narrow to."""
        super().__init__(ansi_color=True)
        self.theme = "ansi-dark"
        self._look, self._choice, self._home = look, choice, home
        self._recent = RecentUse()
        self._lists = Lists(first, self._recent)
        self._failure, self._shows_help, self._is_typing = "", False, False
        self._keys: list[Hashable] = []
        self._selected: Hashable | None = choice.opened
        self._wake, self._has_ended = threading.Event(), False
        self._head, self._titles, self._foot = Static(), Static(), Static()
        self._body = ScrollingLines()

    def compose(self) -> ComposeResult:
        yield from (self._head, self._titles, self._body, self._foot)

    def on_mount(self) -> None:
        # A daemon, so that `q` never waits for a server.
        threading.Thread(target=self._keep_looking, daemon=True).start()
        self.set_interval(1, self._draw_head)
        self._draw()

    def on_unmount(self) -> None:
        self._has_ended = True
        self._wake.set()

    def on_resize(self, event: events.Resize) -> None:
        self.call_after_refresh(self._draw)

    def _keep_looking(self) -> None:
        took = 0.0
        while True:
            self._wake.wait(max(REFRESH_SECONDS, took))
            if self._has_ended:
                return
            self._wake.clear()
            began = time.monotonic()
            try:
                self.post_message(NewLook(self._look()))
            except Exception as error:  # the screen's own thread decides what to do with it
                self.post_message(NewLook(error))
            took = min(time.monotonic() - began, _LATE)  # a large cluster is asked only half of the time

    def on_new_look(self, message: NewLook) -> None:
        if isinstance(message.result, Overview):
            self._lists, self._failure = Lists(message.result, self._recent), ""
        elif isinstance(message.result, GpuledgerError):
            self._failure = str(message.result)
        else:
            raise message.result
        self._draw()

    @property
    def _is_list(self) -> bool:
        return self._choice.opened is None and not self._shows_help

    @property
    def _room(self) -> int:
        return self.size.width - 1  # for the scrollbar

    def _draw_head(self) -> None:
        choice, overview = self._choice, self._lists.overview
        tabs = [Cell(f" {n} {view} ", "reverse bold" * (view is choice.view)) for n, view in enumerate(Tab, 1)]
        namespace = overview.namespace or choice.namespace
        facts = (
            counted(len(self._keys), choice.view.removesuffix("s")) if self._is_list else "",
            "" if choice.view is Tab.NODES else f"in {namespace}" if namespace else "in all namespaces",
            f"by {choice.order}{', reversed' * choice.is_reversed}" if self._is_list else "",
            "with findings" * choice.only_findings,
            f"matching {choice.text!r}" * bool(choice.text),
        )
        clock, age = format_moment(overview.moment).partition(" ")[2], time.time() - overview.moment
        spare = self._room - sum(len(each.text) for each in tabs) - len(clock)
        lines: list[Line] = [[*tabs, Cell(" " * spare), Cell(clock, "dim")]]
        if self._failure or age > _LATE:
            old = f"These figures are {format_age(age)} old: {self._failure or 'the next are on their way'}"
            lines += laid_out([Paragraph(old, "bold red")], self._room)
        lines += [[Cell(printable(" ".join(filter(None, facts))), "dim")]] * self._is_list
        self._head.update(_text(lines))

    def _draw_foot(self, totals: Iterable[Block]) -> None:
        notes = list(laid_out([Paragraph(each, "yellow") for each in self._lists.overview.notes], self._room))
        if len(notes) > _MOST_NOTE_LINES:
            notes[_MOST_NOTE_LINES:] = [[Cell("? shows all notes", "yellow")]]
        keys = [Cell(_KEYS_OF_A_LIST if self._is_list else _KEYS_OF_A_PAGE, "dim")]
        if self._is_typing:
            keys = [Cell(f"/{self._choice.text}"), Cell(" ", "reverse"), Cell("  enter keep  esc clear", "dim")]
        self._foot.update(_text([*laid_out(totals, self._room), *([] if self._shows_help else notes), keys]))

    def _draw(self, *, from_the_top: bool = False) -> None:
        """The cursor stays on its row wherever that has moved, or else in its place."""
        body, totals = self._body, list[Block]()
        if body.cursor is not None and body.cursor < len(self._keys):
            self._selected = self._keys[body.cursor]
        if self._is_list:
            self._keys, table, totals = self._lists.listing(self._choice)
            titles, *rows = table.lines(self._room)
            place = min(body.cursor or 0, max(len(rows) - 1, 0))
            place = self._keys.index(self._selected) if self._selected in self._keys else place
            has_moved = from_the_top or place != body.cursor
            self._titles.update(_text([titles]))
            body.show(rows, 0 if from_the_top else place)
            if has_moved:
                self.call_after_refresh(body.reveal_cursor)
        else:
            notes = (block for each in self._lists.overview.notes for block in ("", Paragraph(each, "yellow")))
            blocks = [*_HELP, *notes] if self._shows_help else self._lists.details(self._choice, self._room)
            self._titles.update("")
            body.show(list(laid_out(blocks, self._room)), None)
            if from_the_top:
                body.scroll_home(animate=False)
        self._draw_foot(totals)
        self._draw_head()

    def action_view(self, view: str) -> None:
        choice = self._choice
        choice.view, choice.opened, choice.is_reversed, self._shows_help = Tab(view), None, False, False
        choice.text, self._is_typing = "", False
        self._wake.set()
        self._draw(from_the_top=True)

    def action_next_view(self, by: int) -> None:
        views = list(Tab)
        self.action_view(views[(views.index(self._choice.view) + by) % len(views)])

    def action_open(self) -> None:
        if self._is_list and self._keys:
            self._choice.opened = self._keys[self._body.cursor or 0]
            self._draw(from_the_top=True)

    def action_leave(self) -> None:
        if self._shows_help:
            self._shows_help = False
        elif self._choice.opened is not None:
            self._choice.opened = None
        else:
            self._choice.text = ""
        self._draw()

    def action_filter(self) -> None:
        self._is_typing = self._is_list
        self._draw()

    def on_key(self, event: events.Key) -> None:
        """An input widget would lose the keys that are on their way while it gets the focus."""
        if not self._is_typing:
            return
        choice = self._choice
        if event.key in ("enter", "escape"):
            self._is_typing, choice.text = False, choice.text * (event.key == "enter")
        elif event.key == "backspace":
            choice.text = choice.text[:-1]
        elif event.is_printable:
            choice.text += event.character or ""
        else:
            return
        event.prevent_default()
        self._draw(from_the_top=event.key != "enter")

    def on_paste(self, event: events.Paste) -> None:
        if self._is_typing:
            self._choice.text += printable(event.text.strip())
            self._draw(from_the_top=True)

    def action_sort(self) -> None:
        choice, orders = self._choice, self._choice.view.orders
        choice.orders[choice.view] = orders[(orders.index(choice.order) + 1) % len(orders)]
        self._draw(from_the_top=True)

    def action_reverse(self) -> None:
        self._choice.is_reversed ^= True
        self._draw(from_the_top=True)

    def action_findings(self) -> None:
        self._choice.only_findings ^= True
        self._draw(from_the_top=True)

    def action_namespaces(self) -> None:
        self._choice.namespace = "" if self._choice.namespace else self._home
        self._wake.set()
        self._draw()

    def action_help(self) -> None:
        self._shows_help ^= True
        self._draw(from_the_top=self._shows_help)
