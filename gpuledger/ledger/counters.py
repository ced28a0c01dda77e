"""How much any one counter rose in a period. Pure: the store is passed in."""

import time
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from gpuledger.ledger.arrays import ratio, totals
from gpuledger.ledger.readings import read_counters
from gpuledger.ledger.request import Clusters
from gpuledger.ledger.rises import Family
from gpuledger.ledger.rises import Key as Key
from gpuledger.ledger.scouting import Scout
from gpuledger.metrics import Metric, labels_of
from gpuledger.sources.figures import Labels
from gpuledger.sources.period import Period
from gpuledger.sources.promql import QueryStore


def increase(prometheus: QueryStore, metric: str, match: Labels, period: Period, by: Sequence[str]) -> dict[Key, float]:
    """`match` and `by` name labels of the reader's own."""
    scout, names = Scout(prometheus, period, Clusters(), int(time.time())), labels_of(metric)
    found: dict[Key, float] = defaultdict(float)
    for batch in scout.batches():
        timeline = scout.timeline(batch)
        family = Family(timeline, names)
        rises = family.rises(read_counters(prometheus, scout.survey, batch.scope, batch.grid, [Metric(metric)]))
        start, end = timeline.start[rises.segment], timeline.time[rises.segment]
        inside = ratio((np.minimum(end, period.end) - np.maximum(start, period.start)).clip(min=0), end - start)
        amounts = totals(rises.series, rises.amounts[:, 0] * inside, len(family.keys))
        for series in np.unique(rises.series[inside > 0]).tolist():
            labels = dict(zip(names, family.keys[series][1], strict=True))
            if all(labels.get(name, "") == value for name, value in match.items()):
                found[tuple(labels.get(name, "") for name in by)] += float(amounts[series])
    return found
