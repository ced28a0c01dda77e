"""`gpuledger report` for a week of dcgm-exporter's series on the real Prometheus, beside the plain queries."""

import random
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks.commands import in_turn
from benchmarks.loading import add_block
from benchmarks.measure import Result
from benchmarks.report import report_by_job
from gpuledger.audit.exporter_interim import ExporterCounts, brought_forward, exporters_holders
from gpuledger.audit.findings import Thresholds
from gpuledger.audit.other_sources import OtherSources
from gpuledger.cli.flags import TargetFlags
from gpuledger.sources.figures import read_uses
from gpuledger.sources.session import Session
from gpuledger.sources.snapshot import Snapshot
from tests.testbed.dcgm import Exporter
from tests.testbed.histories import EPOCH, Hold, Machine, World, period
from tests.testbed.prometheus import ask, prometheus_on

HOURS, NODES, CARDS, PODS_A_CARD, SCRAPE_SECONDS = 168, 64, 8, 24, 30
WEEK = period(0, HOURS)
_BLOCK = 24  # hours
_FIELDS = ("util", "encoder", "decoder", "used", "free", "power", "energy")
_A_MINUTE = 60


def _machine(number: int) -> Machine:
    """Each card is held for most of the time, by one pod after another. An eighth of the nodes are time-sliced."""
    rng, holds, share = random.Random(number), [], 0.5 if number % 8 == 7 else 1
    for card in range(CARDS):
        for replica in range(round(1 / share)):
            ends = sorted(rng.uniform(0, HOURS) for _ in range(PODS_A_CARD - 1))
            for pod, (start, end) in enumerate(zip([0, *ends], [*ends, HOURS], strict=True)):
                span = start, start + (end - start) * rng.uniform(0.8, 1)
                holds.append(Hold(f"job-{number}-{card}-{replica}-{pod}", span, card, share, rng.random()))
    return Machine(holds, node=f"node-{number}", cards=CARDS, serial=str(number))


def _fill(folder: Path, machines: list[Machine], hours: int = HOURS) -> None:
    for start in range(0, hours, _BLOCK):
        world = World(machines, stored=(start, start + _BLOCK), interval=SCRAPE_SECONDS)
        add_block(folder, Exporter(world, fields=_FIELDS).series())


def _plain(url: str) -> float:
    started = time.perf_counter()
    for function, field in (("count", "GPU_UTIL"), ("avg", "GPU_UTIL"), ("max", "TOTAL_ENERGY_CONSUMPTION")):
        ask(url, "query", query=f"sum by (exported_pod) ({function}_over_time(DCGM_FI_DEV_{field}[7d]))", time=WEEK.end)
    return time.perf_counter() - started


def exporter_week(folder: Path) -> Iterator[Result]:
    machines = [_machine(number) for number in range(NODES)]
    _fill(folder, machines)
    with prometheus_on(folder) as url:
        command, held = report_by_job(url, WEEK)
        for job, (start, end), _, share, *_ in (hold for machine in machines for hold in machine.holds):
            truth = end - start if share == 1 else 0
            assert abs((held.get(job) or 0) - truth) < 2 * SCRAPE_SECONDS / 3600, job
        turns = [(*in_turn(1, command)[0], _plain(url)) for _ in range(3)]
    own, mib, plain = map(median, zip(*turns, strict=True))
    pods = sum(len(machine.holds) for machine in machines)
    what = f"`report --by job` from dcgm-exporter, a week of {NODES * CARDS} cards and {pods:,} pods, to a minute"
    yield Result(what, f"{own:.1f} s; {mib:.0f} MiB; three plain queries {plain:.1f} s", own / _A_MINUTE, "x", 1)


def exporter_rounds(folder: Path) -> Iterator[Result]:
    """What the controller asks in a round, beside the day of history that `audit` reads. A quarter of the pods idle."""
    machines, limits = [_machine(number) for number in range(NODES)], Thresholds()
    for machine in machines:
        machine.holds = [hold._replace(duty=0) if hold.card % 4 == 0 else hold for hold in machine.holds]
    _fill(folder, machines, _BLOCK)
    with prometheus_on(folder) as url:

        def present(hour: float) -> tuple[Session, Snapshot]:
            session = Session(TargetFlags(prometheus=url), at=(moment := EPOCH + hour * 3600))
            source = session.metrics().source
            assert source
            return session, Snapshot(moment, read_uses(source, {}))

        def from_its_history(session: Session, snapshot: Snapshot) -> Snapshot:
            return OtherSources(session.need_prometheus(""), "cluster", session.conventions, limits).counted(snapshot)

        counts = ExporterCounts.of(from_its_history(*present(23.5)))
        started = time.perf_counter()
        session, snapshot = present(23.75)
        quick = brought_forward(counts, snapshot, session.need_prometheus(""), limits)
        between = time.perf_counter()
        whole = from_its_history(session, snapshot)
        own, of_history = between - started, time.perf_counter() - between
    pairs = [
        (one.idle_for or 0, other.idle_for or 0)
        for one, other in zip(*map(exporters_holders, (quick, whole)), strict=True)
    ]
    assert all(abs(one - other) <= 300 for one, other in pairs if max(one, other) >= limits.idle_for), pairs
    assert sum(one >= limits.idle_for for one, _ in pairs) > NODES
    what = f"The controller's reading of dcgm-exporter in a round, {NODES * CARDS} cards"
    yield Result(what, f"a day of history takes {of_history:.1f} s", own, " s", 10)
