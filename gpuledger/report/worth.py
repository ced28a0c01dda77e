"""Entries with their prices, for advice and the summary. Pure."""

from bisect import bisect_left, bisect_right
from collections.abc import Mapping
from itertools import pairwise

import numpy as np

from gpuledger.ledger.entries import Entries
from gpuledger.report.tariff import Tariff
from gpuledger.units import HOUR

# Hours of one era have the same prices. It is the moments from which they count, each with its part of the hour.
_Era = tuple[tuple[float, float], ...]


def _era(hour: int, starts: list[float]) -> _Era:
    """Local midnight, when a price may change, is inside an hour of UTC in some zones."""
    first, last = bisect_right(starts, hour), bisect_left(starts, hour + HOUR)
    parts = ((end - start) / HOUR for start, end in pairwise([hour, *starts[first:last], hour + HOUR]))
    return tuple(zip(starts[first - 1 : last], parts, strict=True))


def _price(tariff: Tariff, model: str, node: str, era: _Era) -> float:
    prices = ((tariff.price_of(model, node, moment), part) for moment, part in era)
    return sum(np.nan if price is None else price * part for price, part in prices)


def _keep(entries: Entries, table: str, columns: Mapping[str, np.ndarray]) -> None:
    """As a table, since the planner does not know how small an array is."""
    entries.database.register("given", dict(columns))
    entries.query(f"CREATE OR REPLACE TEMP TABLE {table} AS FROM given")


def priced(entries: Entries, tariff: Tariff | None) -> str:
    """An SQL relation: the entries and `price`, which is NULL where no rate applies. With no tariff an hour costs 1."""
    if not tariff:
        return "(SELECT *, 1::DOUBLE AS price FROM entries)"
    ((first, last),) = entries.query("SELECT coalesce(min(hour), 0), coalesce(max(hour), 0) FROM entries")
    starts, hours = sorted({first, *tariff.changes}), range(first, last + 1, HOUR)
    numbers: dict[_Era, int] = {}
    of_hours = [numbers.setdefault(_era(hour, starts), len(numbers)) for hour in hours]
    _keep(entries, "eras", {"hour": np.array(hours), "era": np.array(of_hours)})
    in_eras, node = "entries LEFT JOIN eras USING (hour)", "node" if tariff.is_by_node else "''"
    entries.query(
        f"""CREATE OR REPLACE TEMP TABLE prices AS
        SELECT DISTINCT model AS its_model, {node} AS its_node, era AS its_era, NULL::DOUBLE AS price FROM {in_eras}"""
    )
    eras, cards = list(numbers), entries.query("SELECT rowid, its_model, its_node, its_era FROM prices")
    found = np.array([_price(tariff, model, name, eras[era]) for _, model, name, era in cards], dtype=float)
    _keep(entries, "found", {"number": np.array([card[0] for card in cards], dtype=int), "price": found})
    entries.query("UPDATE prices SET price = found.price FROM found WHERE prices.rowid = number")
    return f"""(
        SELECT entries.*, price FROM {in_eras}
        LEFT JOIN prices ON model = its_model AND {node} = its_node AND era = its_era
    )"""
