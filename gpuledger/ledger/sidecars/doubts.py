"""What a sidecar cannot have counted. A node reader's contradiction is an error, and a tenant's must not be. Pure."""

import numpy as np

from gpuledger.ledger.arrays import Flags, Floats, Indexes, joined, totals
from gpuledger.ledger.asking import Points
from gpuledger.ledger.readings import Gauges
from gpuledger.ledger.rises import SLACK, Rises
from gpuledger.ledger.sidecars.loads import Loads
from gpuledger.ledger.statements import Timeline

MOST_CARDS = 32  # twice those of the largest machines
_MOST_WATTS = 5000.0  # of one card
_MOST_BYTES = 2.0**42  # of one card
_DRIFT = 1.001  # of two clocks


def _up_to(most: float, points: Points) -> Points:
    fits = (points.values >= 0) & (points.values <= most)
    return Points(points.labels, points.series[fits], points.times[fits], points.values[fits])


def believable(gauges: Gauges) -> Gauges:
    return gauges._replace(
        memory=_up_to(_MOST_BYTES, gauges.memory),
        card_memory=_up_to(_MOST_BYTES, gauges.card_memory),
        busy_p95=_up_to(_DRIFT, gauges.busy_p95),
    )


def _counts_anew(timeline: Timeline, rises: Rises) -> Flags:
    """A sidecar's counter neither falls nor leaves and comes back."""
    is_met_before: Flags = np.diff(joined(rises.series, timeline.life[rises.segment]), prepend=-1) == 0
    return rises.is_new & is_met_before


def _is_too_much(amounts: Floats, seconds: Floats, cards: Floats | Indexes | int) -> Flags:
    held, busy, idle, unknown, energy = np.nan_to_num(amounts).T
    most = (seconds * _DRIFT + SLACK) * cards
    is_too_much: Flags = (held > most) | (busy > most) | (energy > most * _MOST_WATTS)
    is_too_much |= idle > held + SLACK - unknown
    return is_too_much


def doubted_segments(timeline: Timeline, rises: Rises, is_placed: Flags) -> Flags:
    start, end, size = timeline.start, timeline.time, len(timeline.time)
    seconds, segment = (end - start).clip(min=0), rises.segment
    is_wrong = _is_too_much(rises.amounts, seconds[segment], np.where(is_placed, 1, MOST_CARDS))
    is_wrong |= _counts_anew(timeline, rises)
    # So that no sum of absurd values overflows.
    sums = np.column_stack([totals(segment[~is_wrong], each, size) for each in rises.amounts[~is_wrong].T])
    twice = (1 - Loads(timeline.place, end - seconds, end, np.ones(size)).kept()) * seconds
    is_doubted: Flags = (np.bincount(segment, is_wrong, size) > 0) | _is_too_much(sums, seconds, MOST_CARDS)
    is_doubted |= twice > SLACK
    return is_doubted
