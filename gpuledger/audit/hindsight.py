"""What the ledger's entries say of the time that no node reader saw. Pure."""

from collections.abc import Iterator
from typing import NamedTuple

from gpuledger.audit.blind_time import BRIEF, NOT_SCRAPED, BlindTime
from gpuledger.ledger.entries import OF_DCGM, OF_SIDECAR, Entries, EntryKind
from gpuledger.ledger.runs import runs_of, runs_query
from gpuledger.ledger.spans import Span, outside, united
from gpuledger.schema import SERIES_LABELS
from gpuledger.sources.choice import SourceKind
from gpuledger.sources.figures import Use
from gpuledger.sources.rests import LONGEST_GAP
from gpuledger.workloads.frameworks import PLACEHOLDER
from gpuledger.workloads.sharing import mig_share

NOT_NAMED = "holder not named"

_IS_GAP = f"kind IN ('{EntryKind.UNOBSERVED}', '{EntryKind.MISSING}')"
_IS_HOLDER = f"kind = '{EntryKind.CONTAINER}'"
_HOLDER = "node, gpu_uuid, mig_profile, namespace, pod, pod_uid, container"
_DESCRIBING = [name for name in (*SERIES_LABELS, "team") if name not in _HOLDER.split(", ")]


class Occupancy(NamedTuple):
    """A container's time on a whole card, or on its MIG instances of one profile."""

    use: Use  # with the counts of that time
    start: float
    end: float
    may_be_older: bool  # the card was not seen just before


def occupancies(entries: Entries) -> Iterator[Occupancy]:
    """Those that dcgm-exporter saw. A gap in its series has the holder's labels, and so does not end one."""
    seen = runs_of(entries, f"{OF_DCGM} AND NOT {_IS_GAP}", "gpu_uuid")
    measures = (
        "min(start_time)",
        "max(end_time)",
        *(f"sum({each}_seconds)" for each in ("held", "busy", "idle", "unknown")),
        "sum(end_time - start_time)",
        *(f'arg_max("{name}", end_time)' for name in ("model", *_DESCRIBING)),
    )
    figures = "".join(f", {each} FILTER ({_IS_HOLDER})" for each in measures)
    where = f"{OF_DCGM} AND pod != '' AND (held_seconds IS NOT NULL OR {_IS_GAP})"
    names = _HOLDER.split(", ")
    for row in entries.query(runs_query(where, _HOLDER, LONGEST_GAP, figures)):
        labels = dict(zip(names, row, strict=False))
        start, end, held, busy, idle, unknown, seconds, model, *described = row[len(names) + 2 :]
        if not held:
            continue
        labels |= dict(zip(_DESCRIBING, described, strict=True))
        instances = max(round(seconds / (end - start)), 1)  # each has entries of its own
        share = (mig_share(labels["mig_profile"], model) or 1.0) * instances if labels["mig_profile"] else 1.0
        counts = {"held_seconds": held, "busy_seconds": busy, "idle_seconds": idle, "unobserved_seconds": unknown}
        use = Use(labels, [labels], held=share, source=SourceKind.DCGM, **counts)
        before = (start - BRIEF, start)
        yield Occupancy(use, start, end, outside(before, seen[labels["gpu_uuid"]]) == [before])


def exporter_time(entries: Entries) -> dict[str, list[Span]]:
    """By node. A card that has a sidecar has the sidecar's entries, so then only their lack of `unwatched` tells."""
    spans = runs_of(entries, OF_DCGM, "node")
    unwatched = runs_of(entries, f"kind = '{EntryKind.UNWATCHED}'", "node")
    for node, own in runs_of(entries, f"{OF_SIDECAR} AND {_IS_HOLDER}", "node").items():
        spans[node] += (part for span in own for part in outside(span, unwatched[node]) if part[1] - part[0] > BRIEF)
    return {node: united(own) for node, own in spans.items() if own}


def exporter_gaps(entries: Entries) -> Iterator[BlindTime]:
    """When it did not list a card of a node, or named no holder of one that may have been held."""
    # An hour's brief gaps are one entry, from the first to the last.
    real = f"{OF_DCGM} AND {_IS_GAP} AND unknown_seconds >= least({BRIEF}, (end_time - start_time) / 8)"
    was_listed = f"""(busy_seconds IS NOT NULL OR (gpu_uuid, start_time, end_time) IN (
        SELECT (gpu_uuid, start_time, end_time) FROM entries WHERE kind = '{EntryKind.UNALLOCATED}'))"""
    for cause, test in ((NOT_SCRAPED, f"NOT {was_listed}"), (NOT_NAMED, was_listed)):
        for node, spans in runs_of(entries, f"{real} AND {test}", "node").items():
            yield from (BlindTime(node, start, end, cause) for start, end in spans if end - start >= BRIEF)


def unjudged(entries: Entries, since: float) -> Iterator[Use]:
    """The holders whose use neither a sidecar nor dcgm-exporter knew, for more than a moment."""
    columns = (*_HOLDER.split(", "), "job_kind", "job_name", "sharing", "allocator")
    unknown = "if(busy_seconds IS NULL, end_time - start_time, unknown_seconds)"
    query = f"""
        SELECT source, {", ".join(columns)} FROM entries
        WHERE {_IS_HOLDER} AND source != '{SourceKind.READER}' AND role != '{PLACEHOLDER}' AND end_time > ?
        GROUP BY ALL HAVING sum({unknown}) >= {BRIEF} ORDER BY ALL"""
    for source, *values in entries.query(query, [since]):
        yield Use(dict(zip(columns, values, strict=True)), source=SourceKind(source))
