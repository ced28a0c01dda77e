"""Entries with a known truth, a store that has them, and an archive of them."""

import json
import re
from collections import Counter
from types import SimpleNamespace

from gpuledger.errors import GpuledgerError
from gpuledger.ledger.archive.catch_up import SETTLING, CatchUp, Written
from gpuledger.ledger.archive.files import Archive
from gpuledger.ledger.archive.storage import storage_at
from gpuledger.ledger.entries import Entries, Entry
from gpuledger.ledger.gather import gather
from gpuledger.ledger.request import Clusters
from gpuledger.sources.choice import SourceChoice
from gpuledger.sources.period import Period
from gpuledger.sources.promql import Matrix, Series
from gpuledger.units import DAY, HOUR
from tests.testbed.processes import ROOT

START = 1_740_960_000  # 2025-03-03, midnight in UTC
SIGNS = {"gpuledger": "gpuledger_reader_", "sidecar": "gpuledger_sidecar_reader_", "dcgm": "DCGM_FI_DEV_GPU_UTIL{"}


def at(hours):
    return START + round(hours * HOUR)


def hours(first, end, node="gpu-1", cluster="", card=None, kind="container"):
    """One card, of which a container holds three quarters, from one hour after START to another."""
    found = []
    for hour in range(at(int(first)), at(end), HOUR):
        start, stop = max(hour, at(first)), min(hour + HOUR, at(end))
        seconds = stop - start
        entry = Entry(hour, start, stop, kind, cluster=cluster, node=node, gpu_uuid=card or f"GPU-{node}", model="T4")
        job = entry._replace(namespace="team-a", pod="lm-0", job_name="lm", job_kind="Job", queue="training", team=None)
        if kind == "missing":
            found.append(job._replace(unknown_seconds=seconds))
        elif kind == "unobserved":
            found.append(entry._replace(held_seconds=seconds, unknown_seconds=seconds))
        else:
            found.append(job._replace(held_seconds=0.75 * seconds, busy_seconds=0.5 * seconds, energy_joules=seconds))
            found.append(entry._replace(kind="unallocated", held_seconds=0.25 * seconds))
    return found


# Written by the first release with an archive. Never write it again: every later release must read these bytes.
FORMAT_1 = ROOT / "tests/released/archive-1"
IN_FORMAT_1 = [
    *hours(22, 24.5, cluster="prod"),
    *hours(24.5, 25, cluster="prod", kind="missing"),
    *hours(0, 1, "gpu-2"),
]


def same(entries, expected):
    assert Counter(entries.rows()) == Counter(expected)


class Store:
    """Answers the survey from these entries, and reads them as the ledger would."""

    name = "the store"

    def __init__(self, *entries):
        self.entries = [entry for some in entries for entry in some]
        self.asked, self.failures = [], {}

    def stepped(self, expression, start, end, step):
        rules = [
            (sign, json.loads(value)) for sign, value in re.findall(r'cluster(!?=)("(?:[^"\\]|\\.)*")', expression)
        ]
        scraped = (each for each in self.entries if each.kind != "missing" and SIGNS[each.source] in expression)
        days = {(each.cluster, each.hour // DAY * DAY + DAY) for each in scraped}
        return [
            Series({"cluster": cluster} if cluster else {}, [(day, 1)])
            for cluster, day in days
            if start <= day <= end and all((cluster == value) == (sign == "=") for sign, value in rules)
        ]

    def matrix(self, *_):
        return Matrix([], [], [])

    def read(self, period, clusters):
        self.asked.append(period)
        labelled = any(each.cluster for each in self.entries)
        found = [
            each._replace(cluster=clusters.only or each.cluster)
            for each in self.entries
            if period.start - HOUR < each.hour < period.end and (not labelled or clusters.only in ("", each.cluster))
        ]
        for each in found:
            if failure := self.failures.get((each.cluster, each.hour)):
                raise failure
        return Entries(cut for each in found if (cut := _cut(each, period)))


def _cut(entry, period):
    start, end = max(entry.start_time, period.start), min(entry.end_time, period.end)
    part = (end - start) / (entry.end_time - entry.start_time)
    sums = {name: getattr(entry, name) for name in Entry._fields if name.endswith(("_seconds", "_joules"))}
    sums = {name: value and value * part for name, value in sums.items()}
    return entry._replace(start_time=start, end_time=end, **sums) if part > 0 else None


def catch_up(place, store, until, cluster="", since=None, source="auto"):
    """A run at the first moment at which the hours up to `until` have settled."""
    storage = storage_at(str(place))
    notes = storage.prepare()
    run = CatchUp(
        Archive(storage), store, store.read, Clusters(only=cluster), at(until) + SETTLING, since, SourceChoice(source)
    )
    events = [*notes, *run.run()]
    return SimpleNamespace(
        written=[each for each in events if isinstance(each, Written)],
        errors=[str(each) for each in events if isinstance(each, GpuledgerError)],
        notes=[each for each in events if isinstance(each, str)],
    )


def gathered(place, first, end, store=None, cluster="", source="auto"):
    clusters = Clusters(only=cluster)
    read = store and (lambda period: store.read(period, clusters))
    return gather(read, str(place), Period(at(first), at(end)), clusters, store, SourceChoice(source))
