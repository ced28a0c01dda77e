"""How much is claimed of each thing at each moment, by claims that overlap in any way. Pure."""

import numpy as np

from gpuledger.ledger.arrays import Floats, Indexes, ratio


class Loads:
    """Claim i is to `rate[i]` of `thing[i]`, from its start to its end. A step lasts from one change to the next."""

    def __init__(self, thing: Indexes, start: Floats, end: Floats, rate: Floats) -> None:
        size, things, times = len(thing), np.tile(thing, 2), np.concatenate([start, end])
        order = np.lexsort((times, things))
        self._first, self._after = np.split(order.argsort(), 2)
        self.thing, self.start = things[order], times[order]
        is_claimed = np.cumsum(np.where(order < size, 1, -1)) > 0
        self.end = np.where(is_claimed, np.roll(self.start, -1), self.start)
        self.load = np.cumsum(np.concatenate([rate, -rate])[order])
        self.latest = order[np.maximum.accumulate(np.where(order < size, np.arange(2 * size), 0))]  # claim to begin
        self._seconds = end - start

    def kept(self) -> Floats:
        """The part of each claim that is left if all shrink alike wherever they are to more than the whole."""
        lost = np.append(0, np.cumsum((self.end - self.start) * (1 - 1 / self.load.clip(min=1))))
        return 1 - ratio(lost[self._after] - lost[self._first], self._seconds)
