"""When a statement was true, by the store's clock. Pure.

A node's clock can be off, and can be set. A scrape can be later than its round by any amount, and never earlier.
"""

import numpy as np

from gpuledger.ledger.arrays import Flags, Floats, greatest

TRUSTED_LAG = 15.0  # seconds from a round to its scrape. With more, or less than none, the node's clock is off
_LEAST_STEP = 5.0


def _corrected(round_time: Floats, lag: Floats) -> Floats:
    """A clock that agrees with the store's is taken as it is, so that an hour's figures are the same in any period."""
    return round_time + np.where((lag >= 0) & (lag <= TRUSTED_LAG), 0, lag)


def dated(round_time: Floats, lag: Floats, counted: Floats, is_first: Flags, latest: Floats) -> Floats:
    """`counted` are the seconds that the reader counted since its last statement, which no step of a clock changes.

    While the node's clock agrees with them, it is off by one amount: the least lag. NaN is a lag that is not known.
    """
    is_step = np.abs(np.diff(round_time, prepend=0) - counted) > _LEAST_STEP
    stretch = np.cumsum(is_first | is_step) - 1
    times = _corrected(round_time, -greatest(stretch, -lag, len(stretch))[stretch])
    # A stretch with no known lag lies as far from its neighbour as was counted.
    apart = np.where(is_first, np.nan, np.where(is_step, counted, np.diff(round_time, prepend=0)))
    for number in np.flatnonzero(np.isnan(times)).tolist():
        times[number] = np.minimum(times[number - 1] + apart[number], latest[number])
    for number in np.flatnonzero(np.isnan(times[:-1]))[::-1].tolist():
        times[number] = times[number + 1] - apart[number + 1]
    return np.where(np.isnan(times), np.minimum(round_time, latest), times)
