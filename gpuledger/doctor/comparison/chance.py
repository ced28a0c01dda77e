"""How far the mean of a few snapshots can lie from the true mean by chance alone."""

from statistics import NormalDist

import numpy as np

from gpuledger.doctor.comparison.hour import Values

_FALSE_ALARMS = 0.001  # of runs, however many cards there are
_MEANS = np.linspace(1, 0.001, 41)  # as parts of the snapshots' mean
_STAKES = np.linspace(0.02, 0.999, 24)


def deviations_for(cards: int) -> float:
    """Standard deviations that chance is allowed on each card: 3.3 for one card, and 4.9 for a thousand."""
    return NormalDist().inv_cdf(1 - _FALSE_ALARMS / 2 / max(cards, 1))


def standard_error(values: Values, independent: float) -> float:
    return float(values.std() / np.sqrt(max(independent - 1, 1)))


def margin(snapshots: Values, independent: float, deviations: float, towards: float) -> float:
    """For ratios from 0 to 1, on the side of their mean where `towards` lies.

    This is the empirical likelihood bound. On widely spread snapshots it is about so many standard errors. Unlike
    those, it is not 0 where all are alike: twenty snapshots of 0 may well have missed work that took 10% of the time.
    """
    ratios = snapshots if towards < snapshots.mean() else 1 - snapshots
    values, counts = np.unique(ratios.round(2), return_counts=True)
    weights = counts / counts.sum()
    if (mean := values @ weights) <= 0:
        return 0.0
    stakes, means = _STAKES[:, None, None], mean * _MEANS[:, None]
    evidence = independent * (np.log(1 - stakes + stakes * values / means) @ weights).max(axis=0)
    return float(mean * (1 - np.interp(deviations**2 / 2, evidence, _MEANS)))
