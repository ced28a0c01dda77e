"""`gpuledger report` for a month on the real Prometheus, beside the plain queries for the same counters."""

import random
import time
from pathlib import Path

from gpuledger.ledger.readings import CONTAINER_COUNTERS
from tests.testbed.histories import EPOCH, Hold, Machine, World, period
from tests.testbed.prometheus import History, ask

HOURS, CARDS, PODS_A_CARD, SCRAPE_SECONDS = 720, 8, 100, 60
MONTH = period(0, HOURS)
_BLOCK = 162  # hours. promtool reads its input once for each block of this length


def _machine(number: int) -> Machine:
    """Each card is held for most of the time, by one pod after another. A fifth of the nodes are time-sliced."""
    rng, holds = random.Random(number), []
    for card in range(CARDS):
        ends = sorted(rng.uniform(0, HOURS) for _ in range(PODS_A_CARD - 1))
        for pod, (start, end) in enumerate(zip([0, *ends], [*ends, HOURS], strict=True)):
            queue, share = f"queue-{rng.randrange(4)}", 0.25 if number % 5 == 4 else 1
            span = start, start + (end - start) * rng.uniform(0.8, 1)
            holds.append(Hold(f"job-{number}-{card}-{pod}", span, card, share, rng.random(), queue, f"of-{queue}"))
    return Machine(holds, node=f"node-{number}", cards=CARDS, serial=str(number))


def fill(folder: Path, nodes: int) -> None:
    machines, first = [_machine(number) for number in range(nodes)], -(EPOCH // 3600 % _BLOCK)
    for start in range(first, HOURS + 2, _BLOCK):
        for group in range(0, nodes, 5):  # Prometheus merges the blocks of one time when it starts
            history = History()
            stored = max(start, -2), min(start + _BLOCK, HOURS + 2)
            for series in World(machines[group : group + 5], stored=stored, interval=SCRAPE_SECONDS).series():
                history.add(*series)
            history.backfill(folder)


def _plain(url: str) -> float:
    started = time.perf_counter()
    for metric in CONTAINER_COUNTERS:
        ask(url, "query", query=f"sum by (job_name) (increase({metric.series}[30d]))", time=MONTH.end)
    return time.perf_counter() - started
