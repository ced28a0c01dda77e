"""What each sum of entries costs. Pure."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from gpuledger.durations import format_moment
from gpuledger.errors import GpuledgerError
from gpuledger.ledger.entries import EntryKind
from gpuledger.report.sums import Sum
from gpuledger.report.tariff import Rate, Tariff
from gpuledger.report.terms import Terms
from gpuledger.wording import some

OF_JOBS = frozenset((EntryKind.CONTAINER, EntryKind.UNSCRAPED))
_MOST_NAMES = 12


class Cost(NamedTuple):
    hours: float | None = None
    rate: Rate | None = None
    own: float | None = None
    spread: float | None = None  # of the unallocated hours' cost; what those give up is negative


def _models(sums: Sequence[Sum]) -> str:
    return some([*{each.model for each in sums if each.model}], _MOST_NAMES) or "not known"


def price_notes(sums: Sequence[Sum], tariff: Tariff) -> list[str]:
    if not (unused := tariff.unmatched((each.model, each.node) for each in sums)):
        return []
    names = [f"line {rate.line} of the rates ({rate})" if rate.line else f"--price {rate.model}" for rate in unused]
    nodes = f" One node is {min(each.node for each in sums)}." if any(rate.node for rate in unused) else ""
    return [f"No card matches {some(names, _MOST_NAMES)}. The models are {_models(sums)}.{nodes}"]


def _no_price(unpriced: Sequence[Sum], sums: Sequence[Sum], tariff: Tariff) -> GpuledgerError:
    first = min(unpriced, key=lambda each: (each.moment, each.model, each.node))
    what = first.model or "unknown model"
    what += f" on {first.node}" if tariff.is_by_node else ""
    what += f" at {format_moment(first.moment)}" if tariff.changes else ""
    if others := {each.model or "unknown model" for each in unpriced if each.model != first.model}:
        what += f", nor for {some([*others], _MOST_NAMES)}"
    row = "a row to the rates, " if any(rate.line for rate in tariff.rates) else ""
    cure = f"add {row}--price MODEL=AMOUNT, or --price AMOUNT for the rest"
    return GpuledgerError(". ".join([f"no price for {what}: {cure}", *price_notes(sums, tariff)]))


def _spread(sums: Sequence[Sum], costs: Sequence[Cost]) -> list[Cost]:
    """A model's unallocated cost goes to its jobs in its cluster; with none, to the cluster's jobs, or else to all."""
    weights: dict[tuple[str, ...], float] = defaultdict(float)
    for each, cost in zip(sums, costs, strict=True):
        for pool in _pools(each) if each.kind in OF_JOBS else ():
            weights[pool] += cost.own or 0
    if weights[()] <= 0:
        return list(costs)
    surcharges: dict[tuple[str, ...], float] = defaultdict(float)
    for each, cost in zip(sums, costs, strict=True):
        if each.kind == EntryKind.UNALLOCATED:
            pool = next(pool for pool in _pools(each) if weights[pool] > 0)
            surcharges[pool] += (cost.own or 0) / weights[pool]

    def factor(each: Sum) -> float:
        if each.kind in OF_JOBS:
            return sum(surcharges[pool] for pool in _pools(each))
        return -1 if each.kind == EntryKind.UNALLOCATED else 0

    return [cost._replace(spread=(cost.own or 0) * factor(each)) for each, cost in zip(sums, costs, strict=True)]


def _pools(each: Sum) -> tuple[tuple[str, ...], ...]:
    return (each.cluster, each.model), (each.cluster,), ()


def _hours(each: Sum, terms: Terms) -> float | None:
    """None for a sum that is no part of this bill, or whose hours are not known, and so needs no price."""
    if each.kind == EntryKind.UNWATCHED or (each.lacks_held and each.charged is None):
        return None
    if each.kind in OF_JOBS:
        return (each.charged or 0.0) if each.is_wanted or terms.spreads_unallocated else None
    is_shared_out = each.kind == EntryKind.UNALLOCATED and terms.spreads_unallocated
    return (each.held or 0.0) if is_shared_out or not terms.match else None


def costs_of(sums: Sequence[Sum], terms: Terms) -> list[Cost]:
    """One for each sum. Hours that no job held cost their price, whatever jobs are charged for."""
    if not terms.tariff:
        return [Cost(_hours(each, terms)) for each in sums]
    rate_of, costs, unpriced = cache(terms.tariff.rate_of), [], []
    for each in sums:
        if (hours := _hours(each, terms)) is None:
            costs.append(Cost())
        elif not hours and not each.held:
            costs.append(Cost(hours, own=0.0))
        elif rate := rate_of(each.model, each.node, each.moment):
            costs.append(Cost(hours, rate, hours * rate.price))
        else:
            unpriced.append(each)
    if unpriced:
        raise _no_price(unpriced, sums, terms.tariff)
    return _spread(sums, costs) if terms.spreads_unallocated else costs
