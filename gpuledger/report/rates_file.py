"""A CSV file of rates, as a spreadsheet saves it. Pure."""

import csv
import io
import json
import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from typing import NamedTuple

from gpuledger.errors import GpuledgerError
from gpuledger.report.currency import named_currency, one_currency
from gpuledger.report.rate_cells import date_orders, decimal_marks, parse_date, parse_number, split_amount
from gpuledger.report.rate_header import Header, check_header, other_unit, read_header
from gpuledger.report.tariff import Rate, words
from gpuledger.wording import some

MAX_BYTES = 1024**2
_MOST_CHARACTERS = 300  # of a cell that is read; a node's name has at most 253
_TITLE_ROWS = 50
_SEPARATORS = ",;\t|"
_EVERY = re.compile(
    r"[-*\u2013\u2014]?|n/a|default|(all|any|other|all other)s?( (model|node|gpu|card)s?)?", re.IGNORECASE
)
_NO_DATE = re.compile(r"[-*\u2013\u2014]?|n/a|always", re.IGNORECASE)
_NO_RATE = re.compile(
    r"#(?!N/A|\S*[!?]$).*|```.*|((grand )?total|sum|average):?", re.IGNORECASE
)  # as a row's first cell
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


class RatesFile(NamedTuple):
    rates: list[Rate]
    currency: str
    notes: list[str]


class _Line(NamedTuple):
    number: int
    cells: list[str]


class _LineError(Exception):
    """Its arguments are the line's number and what is wrong with it."""


@contextmanager
def _at(line: int) -> Iterator[None]:
    try:
        yield
    except (ValueError, csv.Error) as error:
        raise _LineError(line, error) from error


def _text(data: bytes) -> str:
    """Not by statistics: in so short a file they take the UTF-8 of a euro sign for three other letters."""
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        return data.decode("cp1252", "replace")


def _tidy(cell: str) -> str:
    visible = (each for each in unicodedata.normalize("NFKC", cell) if unicodedata.category(each) != "Cf")
    return " ".join("".join(visible).split())


def _lines(text: str, separator: str) -> Iterator[_Line]:
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
    while True:
        with _at(number := reader.line_num + 1):
            row = next(reader, None)
        if row is None:
            return
        # A quotation mark that is never closed would take every later rate into one cell.
        if "\n" in "".join(row[-1:]) and row[-1].rstrip().endswith(text.rstrip().rpartition("\n")[2]):
            raise _LineError(number, "a quotation mark is not closed")
        if any(cells := [_tidy(cell) for cell in row]):
            yield _Line(number, cells)


def _find_header(text: str) -> tuple[str, _Line, Header]:
    """Of the rows near the top, the one that names the most columns."""
    candidates = []
    for separator in _SEPARATORS:
        with suppress(_LineError):
            for line in islice(_lines(text, separator), _TITLE_ROWS):
                candidates.append((separator, line, read_header(line.cells[:100])))
    if sound := [each for each in candidates if each[2].is_enough]:
        return max(sound, key=lambda each: len(each[2].columns))
    for _, line, header in candidates:
        if header.columns and (title := other_unit(line.cells[:100])):
            raise _LineError(line.number, f"{title!r} is in another unit; give the price of one card for one hour")
    raise ValueError("no row names its columns; begin it with a row such as model,node,from,price,currency")


class _Sheet:
    def __init__(self, text: str) -> None:
        self._separator, self._titles, self._header = _find_header(text)
        with _at(self._titles.number):
            self.currency = check_header(self._header, self._titles.cells)
        self._lines = [
            line
            for line in _lines(text, self._separator)
            if line.number > self._titles.number
            and line.cells != self._titles.cells
            and not _NO_RATE.fullmatch(next(filter(None, line.cells)))
        ]
        self._amounts: dict[int, tuple[str, str]] = {}
        self._orders: set[str] = set()
        for line in self._lines:
            with _at(line.number):
                self._check_width(line)
                self._amounts[line.number] = split_amount(self._cell(line, "price"))
                self._orders |= date_orders(self._cell(line, column) for column in ("start", "end"))
        self._marks = decimal_marks(number for number, _ in self._amounts.values())
        if not self._marks and self._separator == ",":  # a spreadsheet with decimal commas would have used semicolons
            self._marks = {"."}

    def _cell(self, line: _Line, meaning: str) -> str:
        (index,) = self._header.columns.get(meaning, [len(line.cells)])
        cell = line.cells[index] if index < len(line.cells) else ""
        if len(cell) > _MOST_CHARACTERS:
            raise ValueError(f"the {meaning} has more than {_MOST_CHARACTERS} characters")
        return cell

    def _check_width(self, line: _Line) -> None:
        """A decimal comma that is not in quotes makes two cells of a price."""
        titles, (price,) = self._titles.cells, self._header.columns["price"]
        cells = line.cells[price : price + 2]
        is_split = self._separator == "," and len(cells) == 2 and re.fullmatch(r"[^.,]*\d,\d+\D*", ",".join(cells))
        has_no_title = price + 1 >= len(titles) or not titles[price + 1]
        if is_split and (has_no_title or len(line.cells) > len(titles)):
            raise ValueError("a comma parts the price in two; write it like 2.50")

    def _rate(self, line: _Line) -> Rate:
        number, currency = self._amounts[line.number]
        self.currency = one_currency((self.currency, currency, named_currency(self._cell(line, "currency"))))
        model, node, start, end = (self._cell(line, column) for column in ("model", "node", "start", "end"))
        rate = Rate(
            parse_number(number, self._marks),
            "" if _EVERY.fullmatch(model) else model,
            "" if _EVERY.fullmatch(node) else node.lower(),
            -math.inf if _NO_DATE.fullmatch(start) else parse_date(start, self._orders),
            math.inf if _NO_DATE.fullmatch(end) else parse_date(end, self._orders, is_end=True),
            line.number,
        )
        if rate.model.startswith("#") or (rate.model and not words(rate.model).strip()):
            raise ValueError(f"{model!r} is not a model; write it like H100, or * for any")
        if rate.end <= rate.start:
            raise ValueError(f"it ends ({end}) before it starts ({start})")
        return rate

    def rates(self) -> list[Rate]:
        found: dict[tuple[str, str, float], Rate] = {}
        for line in self._lines:
            with _at(line.number):
                rate = self._rate(line)
                same = found.setdefault((words(rate.model), rate.node, rate.start), rate)
                if (same.price, same.end) != (rate.price, rate.end):
                    hint = f"; these columns are not used: {some(unread)}" if (unread := self.unread_titles()) else ""
                    raise ValueError(f"{rate} conflicts with line {same.line}, {same}{hint}")
        if not found:
            raise ValueError("it has no rates under its titles")
        return list(found.values())

    def unread_titles(self) -> Sequence[str]:
        used = {index for line in self._lines for index, cell in enumerate(line.cells) if cell}
        unread = used.intersection(self._header.unread) | {index for index in used if index >= len(self._titles.cells)}
        titles = dict(enumerate(self._titles.cells))
        return [titles.get(index) or f"column {index + 1}" for index in unread]


def parse_rates(name: str, data: bytes) -> RatesFile:
    if len(data) > MAX_BYTES:
        raise GpuledgerError(f"{name} is larger than {MAX_BYTES // 1024**2} MiB, the limit for a file of rates")
    if data.startswith(_WORKBOOKS):
        raise GpuledgerError(f"{name} is not a CSV file: save it as CSV in UTF-8")
    try:
        sheet = _Sheet(_text(data))
        rates, unread = sheet.rates(), sheet.unread_titles()
    except _LineError as error:
        raise GpuledgerError(f"{name}, line {error.args[0]}: {error.args[1]}") from error
    except ValueError as error:
        raise GpuledgerError(f"{name}: {error}") from error
    return RatesFile(rates, sheet.currency, [f"These columns of {name} are not used: {some(unread)}."] * bool(unread))
