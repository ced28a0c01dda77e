"""Which days of which clusters are worth asking a store for. Pure."""

import json
from collections import defaultdict
from collections.abc import Collection, Mapping
from itertools import groupby, product

from gpuledger.cluster.errors import ApiError
from gpuledger.ledger.archive.contents import near
from gpuledger.ledger.request import REACH, Clusters
from gpuledger.sources.period import DAY, ROUND_TIME
from gpuledger.sources.promql import QueryStore, Series, check_label, matchers

_DAYS_PER_QUERY = 16  # stores limit a query's length, and the samples that it reads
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


def survey(store: QueryStore, clusters: Clusters, wanted: range, done: Days, now: float) -> dict[str, set[int]]:
    """The days with scrapes, by the store's name for the cluster, as far as they bear on a wanted day not yet done."""

    def finished(day: int) -> list[str]:
        reached = [other for other in near(day) if other in wanted]
        return sorted(cluster for cluster, days in done.items() if all(other in days for other in reached))

    scraped: dict[str, set[int]] = defaultdict(set)
    for without, run in groupby(range(wanted.start - REACH, min(wanted.stop + REACH, int(now) + 1), DAY), finished):
        days = list(run)
        for selector, first in product(_selectors(clusters, without), days[::_DAYS_PER_QUERY]):
            last = min(first + (_DAYS_PER_QUERY - 1) * DAY, days[-1])
            for series in _ask(store, f"last_over_time({ROUND_TIME}{selector}[{DAY}s])", first + DAY, last + DAY):
                scraped[series.labels.get(clusters.label, "")] |= {round(end) - DAY for end, _ in series.points}
    return dict(scraped)


def check_answers(store: QueryStore, moment: int) -> None:
    """Raises an error unless the store can answer a small question."""
    store.stepped(f"{ROUND_TIME}{matchers({})}", moment, moment, DAY)


def within_reach(scraped: Collection[int], day: int) -> bool:
    """A day with no scrape still has entries if it lies in a gap between two, or if one comes just past midnight."""
    apart = [other - day for other in near(day) if other in scraped]
    return bool(apart) and apart[0] <= DAY and apart[-1] >= -DAY
