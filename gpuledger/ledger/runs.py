"""Entries that follow each other, as one stretch of time. Pure."""

from collections import defaultdict

from gpuledger.ledger.entries import Entries
from gpuledger.ledger.spans import Span


def runs_query(where: str, by: str, gap: float, figures: str = "", rows: str = "entries") -> str:
    """A query of `by`, start, end and figures, for each run of `rows`."""
    return f"""
        WITH marked AS (
            SELECT *, start_time > {gap} + max(end_time) OVER (
                PARTITION BY {by} ORDER BY start_time, end_time ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
            ) AS is_new
            FROM {rows} WHERE {where}
        ), numbered AS (
            SELECT *, count(*) FILTER (is_new) OVER (PARTITION BY {by} ORDER BY start_time) AS run FROM marked
        )
        SELECT {by}, min(start_time), max(end_time) {figures} FROM numbered GROUP BY {by}, run ORDER BY ALL"""


def runs_of(entries: Entries, where: str, by: str, gap: float = 1) -> dict[str, list[Span]]:
    spans = defaultdict(list)
    for key, start, end in entries.query(runs_query(where, by, gap)):
        spans[key].append((start, end))
    return spans
