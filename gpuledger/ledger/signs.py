"""The few series by which a store shows that it has a source's data. Pure: the store is passed in."""

from collections.abc import Iterable

from gpuledger.cluster.errors import ApiError
from gpuledger.ledger.request import Clusters
from gpuledger.metrics import Metric
from gpuledger.schema import SIDECAR_PREFIX
from gpuledger.sources.choice import SourceChoice, SourceKind
from gpuledger.sources.dcgm.fields import SIGNS_OF_A_DEVICE
from gpuledger.sources.period import ROUND_TIME, Period
from gpuledger.sources.promql import QueryStore, matchers
from gpuledger.units import HOUR

_SIGNS = {
    SourceKind.READER: (ROUND_TIME,),
    SourceKind.SIDECAR: (SIDECAR_PREFIX + Metric.READER_LAST_ROUND,),
    SourceKind.DCGM: tuple(spelling.name for field in SIGNS_OF_A_DEVICE for spelling in field.spellings),
}


def signs_of(kinds: Iterable[SourceKind]) -> list[str]:
    return [name for kind in kinds for name in _SIGNS[kind]]


def no_data_words(choice: SourceChoice, which: str = "") -> str:
    """As in "the store has ..."."""
    if choice == SourceChoice.AUTO:
        return f"no gpuledger data{which}, and none of {SourceKind.DCGM.words}"
    return f"no {choice.words} data{which}"


def other_source_remark(store: QueryStore, clusters: Clusters, choice: SourceChoice, period: Period) -> str:
    """A sentence, if a source that was not chosen has data. It only adds to an error, so a failure is passed over."""
    other = SourceChoice.GPULEDGER if choice == SourceChoice.DCGM else SourceChoice.DCGM
    of_cluster = matchers({clusters.label: clusters.only} if clusters.only else {})
    names = signs_of(kind for kind in other.kinds if kind not in choice.kinds)
    try:
        has_data = any(
            store.matrix(period.last(name + of_cluster), period.end, period.end, HOUR).labels for name in names
        )
    except ApiError:
        return ""
    return (
        f"{store.name} does have {other.words} data: leave out --source, or pass --source {other}" if has_data else ""
    )
