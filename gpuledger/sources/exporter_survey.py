"""Whether dcgm-exporter's history has anything for the audit, in one query. Pure: the store is passed in."""

from gpuledger.metrics import Metric
from gpuledger.sources.dcgm.fields import SIGNS_OF_A_DEVICE
from gpuledger.sources.dcgm.labels import UUID_LABELS
from gpuledger.sources.period import Period
from gpuledger.sources.promql import QueryStore
from gpuledger.sources.sweeps import SweepWindow, on_steps, sweep

_STEP = 300  # for which a sample is there


def lists_cards(store: QueryStore, period: Period, *, unread_only: bool) -> bool:
    """With `unread_only`, a card counts only while no node reader has it."""
    names = (each.name for field in SIGNS_OF_A_DEVICE for each in field.spellings)
    cards = " or ".join(f"group by ({', '.join(UUID_LABELS)}) ({name})" for name in names)
    if unread_only:
        for label in UUID_LABELS:
            cards = f'label_replace({cards}, "gpu_uuid", "$1", "{label}", "(.+)")'
        cards += f" unless on (gpu_uuid) {Metric.CARD_INFO.series}"
    steps = on_steps(Period(period.start, period.end + _STEP - 1), _STEP)
    return any(sweep(store, f"group({cards})", SweepWindow(steps), _STEP, period.seconds + _STEP))
