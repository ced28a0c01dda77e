"""Printing a page as text, JSON, YAML or CSV."""

import csv
import json
import os
import shutil
import sys
import textwrap
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

import yaml
from rich.style import Style

from gpuledger.cli.render.table import Cell, Line, Table, printable
from gpuledger.durations import format_moment
from gpuledger.errors import GpuledgerError

T = TypeVar("T")

REFRESH_SECONDS = 2
DATA_FORMS = ("json", "yaml", "csv")
# A spreadsheet runs a cell that begins with one of these.
_FORMULA_STARTS = ("=", "+", "-", "@")


class Paragraph(NamedTuple):
    """Prose, wrapped on a terminal."""

    text: str
    style: str = ""
    indent: str = ""
    lead: Line = ()  # in the place of the first line's indent


Block = Table | Paragraph | Line | str


@dataclass
class Page:
    """One result in each of its forms. Each is made only if it is asked for."""

    blocks: Callable[[], Iterable[Block]]
    data: Callable[[], object]
    csv_columns: Sequence[str] = ()
    csv_rows: Callable[[], Iterable[Mapping[str, object]]] = list
    notes: list[str] = field(default_factory=list)  # to standard error
    yaml_data: Callable[[], object] | None = None


def laid_out(blocks: Iterable[Block], room: int | None) -> Iterator[Line]:
    for block in blocks:
        if isinstance(block, Table):
            yield from block.lines(room)
        elif isinstance(block, Paragraph):
            text, style, indent = printable(block.text), block.style, block.indent
            wrapped = textwrap.wrap(text, room - len(indent), break_on_hyphens=False) if room and room > 40 else [text]
            for position, part in enumerate(wrapped):
                yield [*(block.lead if block.lead and not position else [Cell(indent)]), Cell(part, style)]
        else:
            yield [
                Cell(printable(cell.text), cell.style) for cell in ([Cell(block)] if isinstance(block, str) else block)
            ]


def _text_lines(blocks: Iterable[Block]) -> Iterator[str]:
    is_terminal = sys.stdout.isatty()
    in_colour = is_terminal and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    for line in laid_out(blocks, shutil.get_terminal_size().columns if is_terminal else None):
        cells = list(line)
        while cells and not cells[-1].text.strip():
            cells.pop()
        cells[-1:] = [Cell(cell.text.rstrip(), cell.style) for cell in cells[-1:]]
        yield "".join(Style.parse(style).render(text) if style and in_colour else text for text, style in cells)


def _write(text: str) -> None:
    encoding = sys.stdout.encoding or "utf-8"
    sys.stdout.write(text.encode(encoding, "replace").decode(encoding))
    sys.stdout.flush()


def show_blocks(blocks: Iterable[Block]) -> None:
    _write("".join(line + "\n" for line in _text_lines(blocks)))


def _csv_cell(value: object) -> object:
    if isinstance(value, str):
        return "'" + printable(value) if value.lstrip().startswith(_FORMULA_STARTS) else printable(value)
    return str(value).lower() if isinstance(value, bool) else value


def note(text: str) -> None:
    print(printable(text), file=sys.stderr)


def fail(error: Exception) -> None:
    note(f"error: {error}")


def show(page: Page, form: str) -> None:
    if form == "json":
        _write(json.dumps(page.data(), indent=4) + "\n")
    elif form == "yaml":
        plain = json.loads(json.dumps((page.yaml_data or page.data)()))  # enums and tuples become text and lists
        _write(yaml.dump(plain, Dumper=getattr(yaml, "CSafeDumper", yaml.SafeDumper), sort_keys=False))
    elif form == "csv":
        writer = csv.writer(sys.stdout, lineterminator="\n")
        writer.writerow(page.csv_columns)
        writer.writerows([_csv_cell(row.get(column)) for column in page.csv_columns] for row in page.csv_rows())
        sys.stdout.flush()
    else:
        show_blocks(page.blocks())
    for text in dict.fromkeys(page.notes):
        note(text)


def is_for_a_person(form: str) -> bool:
    """So that a view which refreshes can take the whole terminal, and its keys."""
    has_terminal = sys.stdout.isatty() and sys.stdin.isatty() and os.environ.get("TERM") != "dumb"
    return has_terminal and form not in DATA_FORMS


def show_repeatedly(make_page: Callable[[bool], Page], form: str) -> None:
    """`make_page` is told whether to draw bars. An error ends it only the first time."""
    bars = sys.stdout.isatty() and form not in DATA_FORMS
    try:
        page = make_page(bars)
        while True:
            show(page, form)
            _write(f"{'-' * 43} {format_moment(time.time())} {'-' * 43}\n")
            while True:
                time.sleep(REFRESH_SECONDS)
                try:
                    page = make_page(bars)
                    break
                except GpuledgerError as error:
                    fail(error)
    except KeyboardInterrupt:
        pass


def progress(what: str) -> Callable[[list[T]], Iterable[T]]:
    """A bar on a terminal's standard error, gone when the work is done."""

    def track(items: list[T]) -> Iterable[T]:
        if not sys.stderr.isatty() or len(items) < 2:
            return items
        import rich.console
        import rich.progress

        return rich.progress.track(items, what, console=rich.console.Console(stderr=True), transient=True)

    return track
