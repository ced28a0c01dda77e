"""Whether a store has dcgm-exporter's series for a period, and of which clusters. Pure: the store is passed in."""

from gpuledger.ledger.asking import LAST, Scope, ask
from gpuledger.sources.dcgm.fields import SIGNS_OF_A_DEVICE
from gpuledger.sources.figures import Labels
from gpuledger.sources.period import Period
from gpuledger.sources.promql import QueryStore
from gpuledger.units import DAY

_LONGEST = 32 * DAY  # of one query's range


def exporters_clusters(store: QueryStore, period: Period, match: Labels, cluster_label: str) -> set[str]:
    """Series with no cluster label give an empty name."""
    spans = [(start, min(start + _LONGEST, period.end)) for start in range(period.start, period.end, _LONGEST)]
    for fields in (SIGNS_OF_A_DEVICE[:1], SIGNS_OF_A_DEVICE[1:]):
        names = [spelling.name for field in fields for spelling in field.spellings]
        questions = [each for name in names for span in spans for each in Scope(dict(match)).once(LAST, *span, name)]
        if found := ask(store, [questions])[0].labels:
            return {labels.get(cluster_label, "") for labels in found}
    return set()
