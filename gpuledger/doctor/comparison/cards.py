"""The verdicts on some cards, from their stored samples."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from gpuledger.doctor.comparison.exporter_side import exporter_hours
from gpuledger.doctor.comparison.reader_side import READ, reader_hour
from gpuledger.doctor.comparison.summary import CardName, OfACard, Verdicts
from gpuledger.doctor.comparison.verdicts import CardJudge, Compared, Doubt
from gpuledger.metrics import Metric
from gpuledger.sources.figures import Labels
from gpuledger.sources.promql import Series


def judge_cards(
    cards: Mapping[str, Labels], stored: Mapping[str, Sequence[Series]], start: float, deviations: float
) -> Verdicts:
    """`cards` has the labels of each one's `gpu_info`, by UUID. `stored` has both sources' series, by metric name."""
    theirs = exporter_hours(stored, start, {uuid: info.get("model", "") for uuid, info in cards.items()})
    ours: dict[str, dict[Metric, list[Series]]] = defaultdict(lambda: defaultdict(list))
    for metric in READ:
        for series in stored.get(metric.series, ()):
            ours[series.labels.get("gpu_uuid", "")][metric].append(series)

    def judged(uuid: str) -> OfACard:
        if uuid not in theirs:
            return dict.fromkeys(Compared, Doubt.NOT_LISTED)
        reader = reader_hour(ours[uuid], start, cards[uuid].get("mig") == "true")
        return CardJudge(reader, theirs[uuid], deviations).verdicts()

    return {CardName(info.get("node", ""), uuid): judged(uuid) for uuid, info in cards.items()}
