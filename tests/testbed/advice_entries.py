"""Entries of made-up jobs, for the tests of advice and of the page. Times are hours since EPOCH, a Monday."""

from datetime import UTC, datetime

from gpuledger.ledger.entries import Entry
from gpuledger.sources.period import Period
from gpuledger.units import HOUR

GIB = 1024**3
EPOCH = int(datetime(2025, 3, 3, tzinfo=UTC).timestamp())
HOURS = 7 * 24
WEEK = Period(EPOCH, EPOCH + HOURS * HOUR)
H100 = "NVIDIA H100 80GB HBM3"


def job(name, duty, hours=range(HOURS), *, gib=60, card=0, share=1, video=0, p95=None, **fields):
    """A container on one card. `duty` is a number or a function of the hour, and None where it is not known."""
    for number in hours:
        busy, start = duty(number) if callable(duty) else duty, EPOCH + number * HOUR
        figures = {"unknown_seconds": share * HOUR}
        if busy is not None:
            figures = {
                "busy_seconds": busy * HOUR,
                "idle_seconds": max(share - max(busy, video), 0) * HOUR,
                "unknown_seconds": 0,
                "busy_p95": p95 if busy and p95 else busy,
                "peak_memory_bytes": gib * GIB,
            }
        yield Entry(
            start,
            start,
            start + HOUR,
            node="node",
            gpu_uuid=f"GPU-{name}-{card}",
            model=H100,
            namespace="lab",
            pod=f"{name}-0",
            job_name=name,
            job_kind="Job",
            queue="research",
            user="ana",
            sharing="exclusive" if share == 1 else "time-slicing",
            held_seconds=share * HOUR,
            card_memory_bytes=80 * GIB,
            **figures,
        )._replace(**fields)


def card(kind, hours=range(HOURS), **fields):
    """One that is unallocated or unobserved."""
    for number in hours:
        start, unknown = EPOCH + number * HOUR, HOUR if kind == "unobserved" else None
        entry = Entry(start, start, start + HOUR, kind, node="node", gpu_uuid="GPU-spare", model=H100)
        yield entry._replace(held_seconds=HOUR, unknown_seconds=unknown, **fields)


def between(first, last, duty=0.9):
    """A duty for those hours of each day in UTC, and none for the others."""
    return lambda hour: duty * (first <= hour % 24 < last)
