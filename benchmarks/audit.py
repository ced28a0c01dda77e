"""`gpuledger audit --since 1d` on 1,000 simulated nodes, and on 100, in a Prometheus with its default limits."""

import json
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks.measure import Result
from tests.testbed.audit_fleet import Fleet, counted
from tests.testbed.processes import BIN, environment
from tests.testbed.remote_write import receiving

# To keep the writing to minutes. One reader is scraped more often, so the search takes its finest steps on all nodes.
SCRAPE_SECONDS = 300
_WRITING = 900  # seconds, for which the data goes on after the writing began


class _Audited(NamedTuple):
    seconds: float
    queries: int
    refused: int
    slowest: float
    findings: int


def _audited(folder: Path, nodes: int, idlers: int = 2) -> _Audited:
    (folder := folder / f"{nodes}-{idlers}").mkdir()
    fleet = Fleet(nodes, int(time.time()), interval=SCRAPE_SECONDS, idlers=idlers, goes_on=_WRITING)
    with receiving(folder) as url:
        fleet.write(url)
        with counted(url) as (front, answers):
            command = [BIN / "gpuledger", "audit", "--since=1d", f"--prometheus={front}", "--output=json"]
            started = time.perf_counter()
            done = subprocess.run(command, capture_output=True, text=True, env=environment(KUBECONFIG="/dev/null"))
            seconds = time.perf_counter() - started
    assert done.returncode == 1, done.stderr
    found = {(each["rule"], each["node"], each["pod"]) for each in json.loads(done.stdout)["findings"]}
    assert found == fleet.planted, f"missed {fleet.planted - found}, and invented {found - fleet.planted}"
    # 414 is from the proxy that counts, for a URL of over 64 kB.
    refused = sum(status not in (200, 414) for status, _ in answers)
    return _Audited(seconds, len(answers), refused, max(seconds for _, seconds in answers), len(found))


def audit_day(folder: Path) -> Iterator[Result]:
    small, crowded, large = _audited(folder, 100, 1), _audited(folder, 100, 10), _audited(folder, 1000, 1)
    figures = f"{large.findings:,} findings in {large.seconds:.0f} s"
    yield Result("`audit --since 1d` on 1,000 nodes: queries over a limit", figures, large.refused, "", 0)
    yield Result("Its slowest query", f"of {large.queries}", large.slowest, " s", 120)
    figures = f"{large.seconds:.1f} s and {small.seconds:.1f} s"
    yield Result("Its time, to that on 100 nodes", figures, large.seconds / small.seconds, "x", 10)
    figures = f"{crowded.queries} and {small.queries}"
    yield Result(
        "Its queries with 1,000 idle pods, to those with 100", figures, crowded.queries / small.queries, "x", 1
    )
