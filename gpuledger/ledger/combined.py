"""Entries from each source that a store has, with no card's time counted twice. Pure: the store is passed in."""

from collections.abc import Callable, Iterable
from typing import Any

from gpuledger.ledger.entries import Entries
from gpuledger.ledger.request import Clusters, Detail
from gpuledger.ledger.stored import read_entries
from gpuledger.sources.choice import SourceChoice, SourceKind
from gpuledger.sources.period import Period
from gpuledger.sources.promql import QueryStore

_EVERY_CLUSTER = Clusters()


def read_combined(
    store: QueryStore,
    period: Period,
    clusters: Clusters = _EVERY_CLUSTER,
    detail: Detail = Detail.ALL,
    track: Callable[[list[Any]], Iterable[Any]] = iter,
    choice: SourceChoice = SourceChoice.AUTO,
) -> Entries:
    return read_entries(store, period, clusters, detail, track) if SourceKind.READER in choice.kinds else Entries()
