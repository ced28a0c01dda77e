"""Entries with their prices, for advice and the summary. Pure."""

from bisect import bisect_right

from gpuledger.ledger.entries import HOUR, Entries
from gpuledger.report.tariff import Tariff


def priced(entries: Entries, tariff: Tariff | None) -> str:
    """An SQL relation: the entries and `price`, which is NULL where no rate applies. With no tariff an hour costs 1."""
    if not tariff:
        return "(SELECT *, 1::DOUBLE AS price FROM entries)"
    ((first, last),) = entries.query("SELECT coalesce(min(hour), 0), coalesce(max(hour), 0) FROM entries")
    # An era is a time in which no price changes, so the tariff is asked once for each card's model, node and era.
    changes, hours = sorted(tariff.changes), range(first, last + 1, HOUR)
    starts = [first, *changes]
    entries.query(
        "CREATE OR REPLACE TEMP TABLE eras AS SELECT unnest(?::BIGINT[]) AS hour, unnest(?::DOUBLE[]) AS era",
        (list(hours), [starts[bisect_right(changes, hour)] for hour in hours]),
    )
    cards = entries.query("SELECT DISTINCT model, node, era FROM entries JOIN eras USING (hour)")
    entries.query(
        """CREATE OR REPLACE TEMP TABLE era_prices AS SELECT unnest(?::VARCHAR[]) AS model,
            unnest(?::VARCHAR[]) AS node, unnest(?::DOUBLE[]) AS era, unnest(?::DOUBLE[]) AS price""",
        [*([card[column] for card in cards] for column in range(3)), [tariff.price_of(*card) for card in cards]],
    )
    return "(SELECT entries.*, price FROM entries JOIN eras USING (hour) JOIN era_prices USING (model, node, era))"
