"""What an hour of a card costs, by its model, its node and the date. Pure."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cache
from typing import NamedTuple

from gpuledger.durations import format_moment
from gpuledger.errors import GpuledgerError

_WILDCARDS = re.compile(r"[*?]|\[.*?\]")


@cache
def words(name: str) -> str:
    return " " + " ".join(re.findall(r"[^\W_]+", name.lower())) + " "


@dataclass(frozen=True)
class Prices:
    """For an hour of one card."""

    default: float | None = None
    by_model: Mapping[str, float] = field(default_factory=dict)
    currency: str = field(default="", compare=False)

    def __bool__(self) -> bool:
        return self.default is not None or bool(self.by_model)

    def name_for(self, model: str) -> str | None:
        """The longest name that is whole words of the model's: `A10` does not price an A100."""
        return max((name for name in self.by_model if words(name) in words(model)), key=len, default=None)

    def of(self, model: str) -> float | None:
        name = self.name_for(model)
        return self.default if name is None else self.by_model[name]


class Rate(NamedTuple):
    """What is left out stands for every model, every node or all time."""

    price: float
    model: str = ""
    node: str = ""  # a pattern as in a shell, in lower case
    start: float = -math.inf
    end: float = math.inf
    line: int = 0  # of the file of rates; 0 for a --price

    def __str__(self) -> str:
        times = (("from", self.start), ("until", self.end))
        terms = [
            self.model or "any model",
            *([f"on {self.node}"] if self.node else []),
            *(f"{word} {format_moment(at).removesuffix(' 00:00:00')}" for word, at in times if math.isfinite(at)),
        ]
        return f"{' '.join(terms)} = {self.price:.12g}"

    def is_for(self, model: str) -> bool:
        return not self.model or words(self.model) in words(model)

    @property
    def rank(self) -> tuple[bool, int, int, float]:
        """Of the rates that apply, the highest is taken."""
        return bool(self.node), len(words(self.model)), len(_WILDCARDS.sub("", self.node)), self.start


class Tariff:
    """A price for a model comes before the rates, and the default price after them."""

    def __init__(self, prices: Prices | None = None, rates: Iterable[Rate] = (), currency: str = "") -> None:
        self._prices = prices or Prices()
        self.currency = currency or self._prices.currency
        self._named = {name: Rate(price, name) for name, price in self._prices.by_model.items()}
        self._default = None if self._prices.default is None else Rate(self._prices.default)
        listed = list(rates)
        self.rates = [*self._named.values(), *listed, *filter(None, [self._default])]
        self._by_pattern: dict[str, list[Rate]] = defaultdict(list)
        for rate in listed:
            self._by_pattern[rate.node].append(rate)
        self._wild = [pattern for pattern in self._by_pattern if _WILDCARDS.search(pattern)]
        self._ranked = cache(self._rank)

    def __bool__(self) -> bool:
        return bool(self.rates)

    @property
    def is_by_node(self) -> bool:
        return any(self._by_pattern)

    @property
    def changes(self) -> set[float]:
        """The moments at which a price may change."""
        return {moment for rate in self.rates for moment in (rate.start, rate.end) if math.isfinite(moment)}

    def patterns_of(self, node: str) -> frozenset[str]:
        """Nodes with the same patterns have the same prices."""
        name = node.lower()
        exact = self._by_pattern.keys() & {"", name}
        return frozenset(exact.union(pattern for pattern in self._wild if fnmatchcase(name, pattern)))

    def _rank(self, model: str, node: str) -> list[Rate]:
        found = (rate for pattern in self.patterns_of(node) for rate in self._by_pattern[pattern] if rate.is_for(model))
        return sorted(found, key=lambda rate: (rate.rank, -rate.line), reverse=True)

    def rate_of(self, model: str, node: str, moment: float) -> Rate | None:
        if (name := self._prices.name_for(model)) is not None:
            return self._named[name]
        in_force = (rate for rate in self._ranked(model, node) if rate.start <= moment < rate.end)
        if (best := next(in_force, None)) is None:
            return self._default
        for rival in in_force:
            if rival.rank != best.rank:
                break
            if rival.price != best.price:
                raise GpuledgerError(
                    f"lines {best.line} ({best}) and {rival.line} ({rival}) of the rates fit {model} "
                    f"{f'on {node} ' * bool(node)}equally well: make one of them more exact"
                )
        return best

    def price_of(self, model: str, node: str, moment: float) -> float | None:
        rate = self.rate_of(model, node, moment)
        return None if rate is None else rate.price

    def unmatched(self, cards: Iterable[tuple[str, str]]) -> list[Rate]:
        """The rates that are for none of these models on their nodes, at any time."""
        cards = set(cards)
        matched = {rate for model, node in cards for rate in self._ranked(model, node)}
        matched |= {rate for rate in self._named.values() if any(rate.is_for(model) for model, _ in cards)}
        return [rate for rate in self.rates if rate not in matched and (rate.model or rate.node)]
