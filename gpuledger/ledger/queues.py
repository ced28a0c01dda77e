"""A queue's counters against those of its containers. They count the same seconds, and outlive the pods. Pure."""

from typing import NamedTuple

import numpy as np

from gpuledger.ledger.arrays import Flags, Floats, Indexes, joined, positions, ratio, totals
from gpuledger.ledger.rises import BUSY, HELD, LEAST_SECONDS, SLACK, Rises


class Reconciled(NamedTuple):
    containers: Rises
    unscraped: Rises  # what a queue counted, and none of its containers was seen to
    surplus: Rises  # the other way round, which cannot be
    late: Indexes  # segments in which a container was first stored long after it began


def _only(rises: Rises, amounts: Floats, wanted: Flags) -> Rises:
    return Rises(rises.series[wanted], rises.segment[wanted], amounts[wanted], rises.is_new[wanted])


def reconcile(queues: Rises, containers: Rises, queue_of: Indexes, is_checkable: Flags) -> Reconciled:
    """`queue_of` is by the container's series. In a segment that `is_checkable`, no queue began anew unseen."""
    keys, size = joined(queues.series, queues.segment), len(queues.series)
    order = keys.argsort()
    row = np.append(order, size)[positions(joined(queue_of[containers.series], containers.segment), keys[order])]

    def of_queues(amounts: Floats) -> Floats:
        return totals(row, amounts, size + 1)[:size]

    # A store that refused a series for a while, or renamed its labels, shows it as new with all that it ever counted.
    # The earlier part is counted already.
    held = containers.amounts[:, HELD]
    surplus = np.where(is_checkable[queues.segment], of_queues(held) - queues.amounts[:, HELD], 0)
    is_over = surplus > SLACK
    kept = 1 - np.where(is_over, ratio(surplus, of_queues(held * containers.is_new)), 0).clip(max=1)
    amounts = containers.amounts * np.where(containers.is_new, np.append(kept, 1)[row], 1)[:, None]

    rest = queues.amounts - np.column_stack([of_queues(column) for column in amounts.T])
    return Reconciled(
        containers._replace(amounts=amounts),
        _only(queues, rest.clip(min=0), (rest[:, [HELD, BUSY]] > LEAST_SECONDS).any(axis=1) & ~is_over),
        _only(queues, -rest, is_over & (rest[:, HELD] < -SLACK)),
        queues.segment[is_over],
    )
