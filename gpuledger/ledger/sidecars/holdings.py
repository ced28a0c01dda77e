"""Which card a container held, also in the time before it opened the card and so showed which it is. Pure."""

import numpy as np

from gpuledger.ledger.arrays import (
    Flags,
    Floats,
    Indexes,
    joined,
    known_totals,
    parted,
    positions,
    ranges,
    ratio,
    totals,
)
from gpuledger.ledger.rises import HELD, LEAST_SECONDS, Rises

_ROUND = 10.0  # seconds, at the longest


def placed(rises: Rises, container: Indexes, is_placed: Flags, shares: Floats, seconds: Floats) -> Rises:
    """What was held of no known card fills the room on the container's cards.

    `seconds` is by segment, and the other arrays by series.
    """
    loose = np.flatnonzero(~is_placed[rises.series])
    cards = np.flatnonzero(is_placed)
    cards = cards[container[cards].argsort()]
    firsts, afters = (
        np.searchsorted(container[cards], container[rises.series[loose]], side) for side in ("left", "right")
    )
    which, member = ranges(firsts, afters - firsts)
    series, segment = cards[member], rises.segment[loose[which]]
    held, keys = np.nan_to_num(rises.amounts[:, HELD]), joined(rises.series, rises.segment)
    there = np.append(held, 0)[positions(joined(series, segment), keys)]
    room = np.nan_to_num(shares[series] * seconds[segment] - there).clip(min=0)
    all_room = totals(which, room, len(loose))
    # A segment's length is known only to a round, which is no reason to leave a few seconds on no card.
    fits = held[loose] <= all_room + totals(which, shares[series], len(loose)) * _ROUND
    part = ratio(room, np.where(fits, all_room, held[loose])[which])
    left = np.ones(len(held))
    left[loose] -= totals(which, part, len(loose))

    rows, row = np.unique(np.append(keys, joined(series, segment)), return_inverse=True)
    amounts = np.vstack([rises.amounts * left[:, None], rises.amounts[loose[which]] * part[:, None]])
    summed = np.column_stack([known_totals(row, each, len(rows)) for each in amounts.T])
    counts = (summed > LEAST_SECONDS).any(axis=1)
    return Rises(*parted(rows[counts]), summed[counts], np.zeros(counts.sum(), dtype=bool))
