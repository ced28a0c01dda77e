"""`gpuledger report --archive` for a month of simulated cards, beside a bare DuckDB query of the same files."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.commands import in_turn
from benchmarks.measure import Result
from gpuledger.ledger.archive import day_file
from gpuledger.ledger.archive.contents import describe
from gpuledger.ledger.archive.folder import Folder
from gpuledger.ledger.archive.layout import Partition
from gpuledger.ledger.entries import Entries
from gpuledger.units import DAY, HOUR
from tests.testbed.processes import BIN

START, DAYS = 1_743_465_600, 30  # April 2025, in UTC
CARDS, CARDS_A_NODE = 40_000, 8

_BARE = """
import duckdb, sys
sums = "sum(held_seconds), sum(busy_seconds), sum(idle_seconds), sum(unknown_seconds), sum(energy_joules)"
print(duckdb.execute(f"SELECT queue, {sums} FROM read_parquet(?) GROUP BY queue", [sys.argv[1]]).fetchall())
"""


def _day(cards: int, day: int) -> str:
    """A node runs one job at a time, for 2 to 12 hours, with a pod on each card. Busy time and energy are noise."""
    return f"""
        WITH slots AS (
            SELECT card, card // {CARDS_A_NODE} AS number, hour, 2 + number % 11 AS length,
                hash(number, hour // {HOUR} // length) AS job, hash(job, card) AS pod,
                hash(card, hour) % 1000003 / 1000003 AS duty,
                {HOUR} * CASE WHEN (hour // {HOUR} + 1) % length = 0 THEN (job % 997 + 1) / 998 ELSE 1 END AS held
            FROM range({cards}) AS cards(card), range({day}, {day + DAY}, {HOUR}) AS hours(hour)
        ), places AS (
            SELECT *, hour AS start_time, 'measured' AS basis, 'gpuledger' AS source, 'prod' AS cluster,
                'node-' || number AS node, 'GPU-' || md5(card::VARCHAR) AS gpu_uuid,
                ['NVIDIA H100 80GB HBM3', 'NVIDIA L40S'][1 + number % 2] AS model, 80 * 2 ** 30 AS card_memory_bytes
            FROM slots
        )
        SELECT hour, start_time, hour + held AS end_time, 'container' AS kind, basis, source, cluster, node, gpu_uuid,
            model, 'team-' || job % 200 AS namespace, 'job-' || job || '-' || card % {CARDS_A_NODE} AS pod,
            md5(pod::VARCHAR) AS pod_uid, 'main' AS container, 'job-' || job AS job_name, 'Job' AS job_kind,
            'worker' AS role, 'default-scheduler' AS scheduler, 'queue-' || job % 50 AS queue,
            'user-' || job % 2000 AS user, 'team-' || job % 200 AS team, '' AS mig_profile, 'exclusive' AS sharing,
            'device-plugin' AS allocator, held AS held_seconds, held * duty AS busy_seconds,
            held * (1 - duty) AS idle_seconds, 0 AS unknown_seconds, held * (70 + 600 * duty) AS energy_joules,
            pod % 80000 * 2 ** 20 AS peak_memory_bytes, sqrt(duty) AS busy_p95, card_memory_bytes
        FROM places
        UNION ALL BY NAME
        SELECT hour, start_time, hour + {HOUR} AS end_time, 'unallocated' AS kind, basis, source, cluster, node,
            gpu_uuid, model, unnest({{
                namespace: '', pod: '', pod_uid: '', container: '', job_name: '', job_kind: '', role: '', scheduler: '',
                queue: '', "user": '', team: '', mig_profile: '', sharing: '', allocator: ''
            }}),
            {HOUR} - held AS held_seconds, 0 AS busy_seconds, ({HOUR} - held) * 70 AS energy_joules, card_memory_bytes
        FROM places"""


def fill(folder: Path, cards: int) -> None:
    (storage := Folder(str(folder))).prepare()
    for day in range(START, START + DAYS * DAY, DAY):
        with Entries().database as database:
            day_file.prepare(database)
            database.execute(f"INSERT INTO added BY NAME {_day(cards, day)}")
            with day_file.write(database, "entries", describe(database, "entries", "prod", day, final=True)) as file:
                storage.replace(Partition("prod", day).path, file, None)


def _report(folder: Path) -> list[str | Path]:
    period = (f"--since={START}", f"--until={START + DAYS * DAY}")
    return [BIN / "gpuledger", "report", f"--archive={folder}", f"--kubeconfig={os.devnull}", *period]


def archived_month(folder: Path) -> Iterator[Result]:
    large, small = folder / "large", folder / "small"
    fill(large, CARDS)
    fill(small, CARDS // 10)
    bare = [sys.executable, "-c", _BARE, f"{large}/**/*.parquet"]
    (own, own_mib), (peer, peer_mib), (tenth, _) = in_turn(3, _report(large), bare, _report(small))
    size = sum(path.stat().st_size for path in large.rglob("*.parquet")) / 2**20
    yield Result(
        f"`report --archive`, a month of {CARDS:,} cards in {size:,.0f} MiB, to a bare DuckDB `GROUP BY`",
        f"{own:.2f} s and {peer:.2f} s",
        own / peer,
        "x",
        2,
    )
    yield Result("Its peak memory", f"DuckDB: {peer_mib:,.0f} MiB", own_mib, " MiB", 1024)
    yield Result(f"Its time, to that for {CARDS // 10:,} cards", f"{own:.2f} s and {tenth:.2f} s", own / tenth, "x", 10)
