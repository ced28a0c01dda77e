"""`gpuledger report` for a month on the real Prometheus, beside the plain queries for the same counters."""

import json
import random
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks.commands import in_turn
from benchmarks.loading import add_block
from benchmarks.measure import Result
from gpuledger.ledger.readings import CONTAINER_COUNTERS
from gpuledger.sources.period import Period
from tests.testbed.histories import EPOCH, Hold, Machine, World, period
from tests.testbed.processes import BIN
from tests.testbed.prometheus import ask, prometheus_on

HOURS, CARDS, PODS_A_CARD, SCRAPE_SECONDS = 720, 8, 100, 60
MONTH = period(0, HOURS)
_BLOCK = 54  # hours, as Prometheus compacts them with a retention of 30 days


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


def _fill(folder: Path, nodes: int) -> None:
    machines = [_machine(number) for number in range(nodes)]
    for start in range(-(EPOCH // 3600 % _BLOCK) - _BLOCK, HOURS + 2, _BLOCK):
        if (stored := (max(start, -2), min(start + _BLOCK, HOURS + 2)))[0] < stored[1]:
            add_block(folder, World(machines, stored=stored, interval=SCRAPE_SECONDS).series())


def _plain(url: str) -> float:
    started = time.perf_counter()
    for metric in CONTAINER_COUNTERS:
        ask(url, "query", query=f"sum by (job_name) (increase({metric.series}[30d]))", time=MONTH.end)
    return time.perf_counter() - started


def report_by_job(url: str, span: Period) -> tuple[list[str | Path], dict[str, float]]:
    """The command, and the held hours that it gives each job."""
    period_flags = (f"--since={span.start}", f"--until={span.end}")
    command = [BIN / "gpuledger", "report", "--by=job", f"--prometheus={url}", *period_flags, "-o", "json"]
    rows = json.loads(subprocess.check_output(command, stderr=subprocess.DEVNULL))["rows"]
    return command, {row["name"].rpartition("/")[2]: row["held_hours"] for row in rows}


def _measured(folder: Path, nodes: int) -> tuple[float, float, float]:
    """The report's seconds and MiB, and the plain queries' seconds."""
    folder.mkdir()
    _fill(folder, nodes)
    with prometheus_on(folder) as url:
        command, held = report_by_job(url, MONTH)
        for job, (start, end), _, share, *_ in (hold for number in range(nodes) for hold in _machine(number).holds):
            assert abs(held.get(job, 0) - (end - start) * share) < 0.002, job
        turns = [(*in_turn(1, command)[0], _plain(url)) for _ in range(5)]
    own, mib, plain = map(median, zip(*turns, strict=True))
    return own, mib, plain


def month(folder: Path) -> Iterator[Result]:
    (own, mib, plain), (small, *_) = _measured(folder / "whole", 25), _measured(folder / "small", 2)
    what = "`report --by job`, a month of 200 cards and 20,000 pods, to five plain queries"
    yield Result(what, f"{own:.2f} s and {plain:.2f} s; {mib:.0f} MiB", own / plain, "x", 3)
    yield Result("The same, to one of 16 cards", f"{own:.2f} s and {small:.2f} s", own / small, "x", 12.5)
