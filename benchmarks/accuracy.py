"""The error in each container's busy seconds, against the simulator's truth, on simulated time.

usage: python -m benchmarks.accuracy [SEEDS]
"""

import random
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from statistics import fmean, quantiles

from gpuledger.simulator.machine import Duty
from gpuledger.workloads.objects import Json
from tests.testbed.objects import cards
from tests.testbed.simulated import Node

MIXES = ("steady", "bursty", "churning")
METHODS = ("gpuledger", "read only at a 30 s scrape", "copy the card's figure")
TARGETS = {600: 2.0, 3600: 0.8}  # seconds -> p95 in points of the card's time
MOST_BIAS = 0.05
INTERVAL, SCRAPE = 5, 30

Errors = dict[tuple[str, int], list[float]]


def _duty(mix: str, sharers: int, chance: random.Random) -> Duty:
    """Together the sharers want about 80% of the card, and often more than there is."""
    mean = min(chance.uniform(0, 1.6) / sharers, 1)
    if mix != "bursty":
        return mean
    period, phase, on = chance.uniform(2, 120), chance.uniform(0, 120), chance.uniform(max(mean, 0.1), 1)
    return lambda moment: mean / on if (moment + phase) % period < on * period else 0


def run(mix: str, seed: int) -> Errors:
    chance = random.Random(f"{mix} {seed}")
    sharers, errors = chance.randint(2, 16), {}
    with tempfile.TemporaryDirectory() as folder:
        node = Node(folder, cards(1), replicas=16, seed=seed)
        reader = node.start_reader().reader
        estimates: dict[str, dict[str, float]] = {method: defaultdict(float) for method in METHODS}
        running: dict[int, tuple[float, Json]] = {}
        for second in range(1, max(TARGETS) + 1):
            for slot in range(sharers):
                if slot not in running or running[slot][0] < second:
                    if slot in running:
                        node.delete(running[slot][1])
                    life = chance.uniform(10, 600) if mix == "churning" else float("inf")
                    running[slot] = second + life, node.tenant(f"p{slot}-{second}", node.a, _duty(mix, sharers, chance))
            node.machine.advance(1)
            if second % INTERVAL == 0:
                reader.round()
            if second % SCRAPE == 0:
                for (labels, _), account in reader.ledger.containers.items():
                    estimates[METHODS[0]][f"{labels.pod}/main"] = account.totals.get("busy_seconds_total", 0)
                ring = node.a.ring
                for each in node.a.workloads:
                    own = sum(tick.percent for tick in ring if tick.pid == each.pid) // len(ring)
                    estimates[METHODS[1]][each.account] += own / 100 * SCRAPE
                    estimates[METHODS[2]][each.account] += ring[-1].percent / 100 * SCRAPE
            for method, estimate in estimates.items() if second in TARGETS else ():
                errors[method, second] = [
                    100 * (estimate[name] - true) / second for name, true in node.machine.truth.items()
                ]
    return errors


def _p95(values: list[float]) -> float:
    return quantiles(map(abs, values), n=20)[-1]


def main(seeds: int) -> bool:
    holds = True
    print("| Mix | Method | p95, 10 min | p95, 1 h | Bias, 1 h | Worst container's p95, 10 min and 1 h |")
    print("|---|---|---|---|---|---|")
    for mix in MIXES:
        with ProcessPoolExecutor() as pool:
            runs = list(pool.map(run, [mix] * seeds, range(seeds)))
        for method in METHODS:
            pooled = {seconds: [error for each in runs for error in each[method, seconds]] for seconds in TARGETS}
            worst = (_p95([max(map(abs, each[method, seconds])) for each in runs]) for seconds in TARGETS)
            bias = fmean(pooled[3600])
            figures = " | ".join(f"{_p95(errors):.2f}" for errors in pooled.values())
            print(
                f"| {mix} | {method} | {figures} | {bias:+.3f} | {' and '.join(f'{each:.2f}' for each in worst)} |",
                flush=True,
            )
            if method == METHODS[0]:
                holds &= abs(bias) <= MOST_BIAS and all(
                    _p95(pooled[seconds]) <= most for seconds, most in TARGETS.items()
                )
    return holds


if __name__ == "__main__":
    sys.exit(0 if main(int(sys.argv[1]) if sys.argv[1:] else 200) else "a target was missed")
