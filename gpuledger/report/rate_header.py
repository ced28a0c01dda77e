"""Which column of a file of rates is which. Pure."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from gpuledger.report.currency import known_currency, one_currency

# A title is that of the first column of which it has a word, and no words but that column's and the common ones.
_WORDS = {
    "node": "node nodes host hosts hostname machine machines server servers pattern patterns glob nodename nodepattern",
    "end": "end ends until to till through thru expires expiry enddate validto validuntil",
    "start": "start starts starting from since begin begins effective valid date as of startdate validfrom",
    "price": "price prices rate rates cost costs amount fee charge tariff hourly hour hours hr h unit per an gpuhour",
    "currency": "currency ccy curr cur code",
    "model": "model models gpu gpus card cards accelerator device product type sku hardware gpumodel",
}
_COMMON = {"name", "gpu", "card", "in", "on", "at", "the", "optional", "yyyy", "mm", "dd"}
_ALSO = {"end": {"date", "valid", "effective"}, "price": {"of", "for", "one", "list", "net"}}
_REMARKS = {"note", "notes", "comment", "comments", "remark", "remarks", "description"}
_OTHER_UNITS = {
    "second",
    "sec",
    "minute",
    "min",
    "day",
    "daily",
    "week",
    "month",
    "monthly",
    "mo",
    "year",
    "cent",
    "cents",
}


class Header(NamedTuple):
    columns: dict[str, list[int]]  # by meaning; a sound header has one of each at most
    currencies: list[str]  # named in the title of the prices
    unread: list[int]  # columns that might have been meant to matter

    @property
    def is_enough(self) -> bool:
        return "price" in self.columns and len(self.columns) > 1


def _words(title: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z]{2})(?=[A-Z][a-z]{2})", " ", title)
    return re.findall(r"[A-Z]{1,2}\$|[^\W_]+|[$€£¥₹₩₽₺₪]", spaced)


def _meaning(words: set[str], names_a_currency: bool) -> str:
    for meaning, listed in _WORDS.items():
        own = {*listed.split()}
        is_named = words & own or (meaning == "price" and names_a_currency)
        if is_named and words <= own | _COMMON | _ALSO.get(meaning, set()):
            return meaning
    return ""


def read_header(titles: Sequence[str]) -> Header:
    header = Header({}, [], [])
    for index, title in enumerate(titles):
        found = _words(title[:100])
        currencies = [currency for word in found if (currency := known_currency(word))]
        words = {word.lower() for word in found if not known_currency(word)}
        if meaning := _meaning(words, bool(currencies)):
            header.columns.setdefault(meaning, []).append(index)
            header.currencies.extend(currencies if meaning == "price" else ())
        elif not words & _REMARKS:
            header.unread.append(index)
    return header


def check_header(header: Header, titles: Sequence[str]) -> str:
    """Returns the currency that it names."""
    for meaning, indices in header.columns.items():
        if len(indices) > 1:
            both = " and ".join(repr(titles[index]) for index in indices[:2])
            raise ValueError(f"{both} could both be the {meaning}; rename or remove one")
    return one_currency(header.currencies)


def other_unit(titles: Sequence[str]) -> str:
    """The title of a price that is not for an hour, or not in whole money."""
    for title in titles:
        words = {word.lower() for word in _words(title[:100]) if not known_currency(word)}
        if words & _OTHER_UNITS and _meaning(words - _OTHER_UNITS, False) == "price":
            return title
    return ""
