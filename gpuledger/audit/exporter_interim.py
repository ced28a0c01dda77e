"""The counts of dcgm-exporter's holders between two readings of its history. Pure: the store is passed in.

Only the minutes since are read, and only for those that were idle. So idle time may be too short, but never too long.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from gpuledger.audit.blind_time import BRIEF
from gpuledger.audit.continuity import COUNTERS
from gpuledger.audit.findings import Thresholds
from gpuledger.audit.parties import pod_starts
from gpuledger.sources.choice import SourceKind
from gpuledger.sources.figures import Use
from gpuledger.sources.period import Period
from gpuledger.sources.promql import QueryStore
from gpuledger.sources.rests import Rest, RestReader, rest_step, seat_of
from gpuledger.sources.snapshot import Snapshot, Uncounted, holding_of

_Holding = tuple[str, ...]


def exporters_holders(snapshot: Snapshot) -> list[Use]:
    return [use for use in snapshot.uses or () if use.source is SourceKind.DCGM and use.held]


class ExporterCounts(NamedTuple):
    moment: float
    uses: Mapping[_Holding, Use]
    uncounted: Mapping[_Holding, Uncounted]

    @classmethod
    def of(cls, counted: Snapshot) -> "ExporterCounts":
        known = (use for use in exporters_holders(counted) if holding_of(use) in counted.uncounted)
        return cls(counted.moment, {holding_of(use): use for use in known}, counted.uncounted)


def _gone_on(then: Use, use: Use, rest: Rest | None, counts: ExporterCounts, now: float) -> tuple[Use, Uncounted]:
    """`rest` is the one that it is in now."""
    uncounted = counts.uncounted[holding_of(use)]
    use = replace(use, **{name: getattr(then, name) for name in (*COUNTERS, "idle_for", "last_used", "pending_for")})
    if use.busy is None:
        return replace(use, idle_for=None), uncounted
    if rest is None:
        has_worked = then.idle_for or use.busy
        return replace(use, idle_for=0.0, last_used=now) if has_worked else use, uncounted._replace(idle=0.0)
    if rest.follows_use or rest.start > counts.moment:
        last_used = rest.start if rest.follows_use else then.last_used
        return replace(use, idle_for=rest.seconds, last_used=last_used), uncounted._replace(idle=0.0)
    since = max(rest.seconds - (counts.moment - rest.start), 0.0)
    return replace(use, idle_for=(then.idle_for or 0) + since), uncounted


def brought_forward(counts: ExporterCounts, present: Snapshot, store: QueryStore, limits: Thresholds) -> Snapshot:
    holders, now, start_of = exporters_holders(present), present.moment, pod_starts(present)
    seats = {seat_of(use) for use in holders if (then := counts.uses.get(holding_of(use))) and then.idle_for}
    period = Period(int(counts.moment) - BRIEF, int(now))  # a sample can reach the store late
    step = rest_step(limits.idle_for, len(seats), period)
    rests = RestReader(store, period, step).rests(seats, math.inf) if seats else {}
    current = {seat: own[-1] for seat, own in rests.items() if own and own[-1].end >= now - step - BRIEF}
    changed, uncounted = {}, dict(present.uncounted)
    for use in holders:
        if then := counts.uses.get(holding := holding_of(use)):
            changed[holding], uncounted[holding] = _gone_on(then, use, current.get(seat_of(use)), counts, now)
        elif use.busy is not None and now - (start_of(use) or 0) < limits.idle_for:  # it is too young to be idle
            changed[holding] = replace(use, idle_for=0.0)
    uses = present.uses and [changed.get(holding_of(use), use) for use in present.uses]
    return replace(present, uses=uses, uncounted=uncounted)
