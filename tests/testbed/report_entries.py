"""Entries worked out on paper, and reports of them. Times are hours since EPOCH."""

from gpuledger.cli.render.report_data import report_data
from gpuledger.ledger.entries import Entries, Entry
from gpuledger.report.build import report_of
from gpuledger.report.terms import Terms
from gpuledger.sources.period import Period
from gpuledger.units import HOUR
from tests.testbed.report_history import EPOCH

H100, T4 = "NVIDIA H100 80GB HBM3", "Tesla T4"


def at(hour):
    return round(EPOCH + hour * HOUR)


def stretch(kind, start, end, share=1.0, busy=0.0, unknown=0.0, node="a", card=0, model=H100, **fields):
    """`share`, `busy` and `unknown` are parts of the card."""
    if kind in ("unobserved", "missing"):
        share, busy, unknown = share if kind == "unobserved" else None, None, share
    parts = {"held_seconds": share, "busy_seconds": busy, "unknown_seconds": unknown, "energy_joules": busy}
    found = []
    for hour in range(at(start) // HOUR * HOUR, at(end), HOUR):
        since, until = max(hour, at(start)), min(hour + HOUR, at(end))
        figures = {name: part and part * (until - since) for name, part in parts.items()}
        where = {"node": node, "gpu_uuid": f"GPU-{node}-{card}", "model": model}
        found.append(Entry(hour, since, until, kind, **where, **figures)._replace(**fields))
    return found


def held(name, start, end, share=1.0, busy=0.0, kind="container", **fields):
    """The job, its namespace, queue, user and team all have this name."""
    owner = ("namespace", "queue") if kind == "unscraped" else ("namespace", "queue", "job_name", "user", "team")
    return stretch(kind, start, end, share, busy, **dict.fromkeys(owner, name) | fields)


def free(start, end, share=1.0, **fields):
    return stretch("unallocated", start, end, share, **fields)


EXPORTED = {"source": "dcgm", "basis": "estimated"}
_FIGURELESS = dict.fromkeys(("held_seconds", "busy_seconds", "unknown_seconds", "energy_joules"))


def figureless(name, start, end, **fields):
    return [each._replace(**_FIGURELESS) for each in held(name, start, end, **fields)]


def shared(start, end, *sharers, busy=0.5, **fields):
    """As dcgm-exporter sees it. A sharer is a name, or a name and its own times."""
    spans = ((each, start, end) if isinstance(each, str) else each for each in sharers)
    holders = (entry for span in spans for entry in figureless(*span, **EXPORTED, **fields))
    return [*stretch("shared", start, end, busy=busy, **EXPORTED, **fields), *holders]


def unwatched(start, end, **fields):
    found = stretch("unwatched", start, end, model="", source="sidecar", gpu_uuid="", **fields)
    return [each._replace(**_FIGURELESS) for each in found]


def entries_of(*stretches):
    return Entries(entry for each in stretches for entry in each)


def reported(entries, start, end, by="queue", namespace="", **terms):
    """As in JSON, with the rows by name too."""
    asked = Terms(tuple(by.split(",")), {"namespace": namespace} if namespace else {}, **terms)
    data = report_data(report_of(entries, Period(at(start), at(end)), asked), asked)
    return data | {"named": {row["name"]: row for row in (*data["rows"], data["total"])}}


def column(data, field):
    return {name: row[field] for name, row in data["named"].items()}
