"""Which days of which clusters are worth asking a store for. Pure."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from itertools import groupby, product

from gpuledger.cluster.errors import ApiError
from gpuledger.ledger.archive.contents import near
from gpuledger.ledger.request import REACH, Clusters
from gpuledger.ledger.signs import signs_of
from gpuledger.sources.choice import SourceChoice, SourceKind
from gpuledger.sources.period import ROUND_TIME
from gpuledger.sources.promql import QueryStore, Series, check_label, matchers
from gpuledger.units import DAY

# Stores limit a query's length, and the samples that it reads. The other sources have many names, of which most find
# nothing, so those are asked for in long stretches, which are halved if the store refuses them.
_DAYS_PER_QUERY = {SourceKind.READER: 16, SourceKind.SIDECAR: 384, SourceKind.DCGM: 384}
_OVER_A_LIMIT = (400, 422)

Days = Mapping[str, Collection[int]]  # by cluster


def _selectors(clusters: Clusters, without: Collection[str]) -> list[str]:
    check_label(clusters.label)
    if clusters.only:
        return [] if clusters.only in without else [matchers({clusters.label: name}) for name in (clusters.only, "")]
    return [matchers({}, *(f"{clusters.label}!={json.dumps(name, ensure_ascii=False)}" for name in without))]


def _ask(store: QueryStore, expression: str, start: int, end: int) -> list[Series]:
    try:
        return store.stepped(expression, start, end, DAY)
    except ApiError as error:
        if error.status not in _OVER_A_LIMIT or start == end:
            raise
    middle = start + (end - start) // DAY // 2 * DAY
    return _ask(store, expression, start, middle) + _ask(store, expression, middle + DAY, end)


def survey(
    store: QueryStore, clusters: Clusters, wanted: range, done: Days, now: float, kind: SourceKind = SourceKind.READER
) -> dict[str, set[int]]:
    """The days with scrapes, by the store's name for the cluster, as far as they bear on a wanted day not yet done."""

    def finished(day: int) -> list[str]:
        reached = [other for other in near(day) if other in wanted]
        return sorted(cluster for cluster, days in done.items() if all(other in days for other in reached))

    scraped: dict[str, set[int]] = defaultdict(set)
    at_once = _DAYS_PER_QUERY[kind]
    for without, run in groupby(range(wanted.start - REACH, min(wanted.stop + REACH, int(now) + 1), DAY), finished):
        days = list(run)
        for name, selector, first in product(signs_of([kind]), _selectors(clusters, without), days[::at_once]):
            last = min(first + (at_once - 1) * DAY, days[-1])
            for series in _ask(store, f"last_over_time({name}{selector}[{DAY}s])", first + DAY, last + DAY):
                scraped[series.labels.get(clusters.label, "")] |= {round(end) - DAY for end, _ in series.points}
    return dict(scraped)


class ScrapedDays(dict[tuple[str, SourceKind], set[int]]):
    """The days with scrapes, by cluster and source."""

    @classmethod
    def of(
        cls, store: QueryStore, clusters: Clusters, wanted: range, done: Mapping[SourceKind, Days], now: float
    ) -> "ScrapedDays":
        """Of the sources in `done`."""
        found = ((kind, survey(store, clusters, wanted, days, now, kind)) for kind, days in done.items())
        return cls(((cluster, kind), days) for kind, of_kind in found for cluster, days in of_kind.items())

    @property
    def clusters(self) -> set[str]:
        return {cluster for cluster, _ in self}

    def days(self, cluster: str) -> set[int]:
        return set().union(*(days for (name, _), days in self.items() if name == cluster))

    def named(self, name: str) -> "ScrapedDays":
        """As if all were of this cluster."""
        found = ScrapedDays()
        for (_, kind), days in self.items():
            found.setdefault((name, kind), set()).update(days)
        return found

    def near(self, day: int) -> Iterator[tuple[str, SourceKind]]:
        """Those that may have entries of that day."""
        return (key for key, days in self.items() if within_reach(days, day))


def none_done(choice: SourceChoice) -> dict[SourceKind, Days]:
    return {kind: {} for kind in choice.kinds}


def check_answers(store: QueryStore, moment: int) -> None:
    """Raises an error unless the store can answer a small question."""
    store.stepped(f"{ROUND_TIME}{matchers({})}", moment, moment, DAY)


def within_reach(scraped: Collection[int], day: int) -> bool:
    """A day with no scrape still has entries if it lies in a gap between two, or if one comes just past midnight."""
    apart = [other - day for other in near(day) if other in scraped]
    return bool(apart) and apart[0] <= DAY and apart[-1] >= -DAY
