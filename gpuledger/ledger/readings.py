"""What the ledger reads of some nodes. Pure: the store is passed in."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from gpuledger.ledger.ahead import one_ahead
from gpuledger.ledger.asking import LAST, MOST, P95, RAW, Grid, Points, Question, Scope, ask
from gpuledger.ledger.request import Detail
from gpuledger.ledger.rises import StoredCounter
from gpuledger.ledger.scouting import Batch
from gpuledger.ledger.survey import Survey
from gpuledger.metrics import Metric
from gpuledger.schema import BusyBasis
from gpuledger.sources.promql import QueryStore
from gpuledger.workloads.sharing import Sharing

# The first two lists are in the order of an entry's figures.
CONTAINER_COUNTERS = (
    Metric.HELD_SECONDS,
    Metric.BUSY_SECONDS,
    Metric.IDLE_SECONDS,
    Metric.UNOBSERVED_SECONDS,
    Metric.ENERGY,
)
QUEUE_COUNTERS = (
    Metric.QUEUE_HELD_SECONDS,
    Metric.QUEUE_BUSY_SECONDS,
    Metric.QUEUE_IDLE_SECONDS,
    Metric.QUEUE_UNOBSERVED_SECONDS,
    Metric.QUEUE_ENERGY,
)
CARD_COUNTERS = (
    Metric.CARD_CAPACITY_SECONDS,
    Metric.CARD_UNOBSERVED_HOLDING_SECONDS,
    Metric.CARD_UNATTRIBUTED_SECONDS,
    Metric.CARD_UNATTRIBUTED_ENERGY,
)


class Gauges(NamedTuple):
    shares: Points  # of containers that hold a part of a card
    estimates: Points  # containers whose busy time is an estimate
    models: Points
    teams: Points
    memory: Points
    busy_p95: Points
    card_memory: Points


def read_counters(
    store: QueryStore, survey: Survey, scope: Scope, grid: Grid, metrics: Sequence[Metric]
) -> list[StoredCounter]:
    spans = list(survey.raw_spans(dict.fromkeys(scope.nodes or survey.sightings, grid)))
    hourly = [scope.hourly(LAST, grid, metric.series) for metric in metrics]
    raw = [[each for part, span in spans for each in part.once(RAW, *span, metric.series)] for metric in metrics]
    answers = ask(store, [*hourly, *raw])
    return list(map(StoredCounter, answers[: len(metrics)], answers[len(metrics) :]))


def read_gauges(store: QueryStore, scope: Scope, grid: Grid, detail: Detail) -> Gauges:
    def hourly(form: str, metric: Metric, *more: str, only: Detail = Detail.NONE) -> list[Question]:
        return scope.hourly(form, grid, metric.series, *more) if only in detail else []

    def once(form: str, metric: Metric, *more: str, only: Detail = Detail.NONE) -> list[Question]:
        return scope.once(form, grid.start, grid.moments[-1], metric.series, *more) if only in detail else []

    whole = f'sharing="{Sharing.EXCLUSIVE}"'
    questions = (
        once(MOST, Metric.HELD, whole.replace("=", "!=")) + once(MOST, Metric.HELD, whole, 'mig_profile!=""'),
        hourly(LAST, Metric.INFO, f'busy_basis="{BusyBasis.ESTIMATED}"'),
        once(LAST, Metric.CARD_INFO, 'model!=""'),
        hourly(LAST, Metric.INFO, only=Detail.TEAM),
        hourly(MOST, Metric.MEMORY_USED, only=Detail.SIZE),
        hourly(P95, Metric.MEAN_UTILIZATION, only=Detail.SIZE),
        once(MOST, Metric.CARD_MEMORY_TOTAL, only=Detail.SIZE),
    )
    return Gauges(*ask(store, questions))


def read_ahead(
    store: QueryStore, survey: Survey, batches: Sequence[Batch], metrics: Sequence[Metric], detail: Detail
) -> Iterator[tuple[list[StoredCounter], Gauges]]:
    """The store answers for the next batch while this one is booked."""

    def read(batch: Batch) -> tuple[list[StoredCounter], Gauges]:
        with ThreadPoolExecutor(1) as pool:
            gauges = pool.submit(read_gauges, store, batch.scope, batch.grid, detail)
            return read_counters(store, survey, batch.scope, batch.grid, metrics), gauges.result()

    return one_ahead(read, batches)
