"""The counts that a reader would have kept of a holder, from dcgm-exporter's history. Pure: the store is passed in."""

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from gpuledger.audit.blind_time import BRIEF
from gpuledger.audit.continuity import COUNTERS
from gpuledger.audit.findings import Thresholds
from gpuledger.audit.hindsight import Occupancy
from gpuledger.audit.low_use_rule import LOW_USE
from gpuledger.audit.waste_rules import IDLE_HOLDER
from gpuledger.schema import Allocator
from gpuledger.sources.choice import SourceKind
from gpuledger.sources.figures import Use
from gpuledger.sources.period import Period
from gpuledger.sources.promql import QueryStore
from gpuledger.sources.rests import Rest, RestReader, Seat, rest_step, seat_of
from gpuledger.sources.snapshot import Snapshot, Uncounted, holding_of
from gpuledger.units import DAY
from gpuledger.workloads.sharing import Sharing


def remembered_from(moment: float, limits: Thresholds) -> int:
    """From when the history is read, to judge the holders of that moment."""
    return int(moment - max(DAY, 2 * limits.idle_for, 2 * limits.low_use_for))


def _within(rests: Iterable[Rest], occupancy: Occupancy) -> Iterator[Rest]:
    for rest in rests:
        start, end = max(rest.start, occupancy.start), min(rest.end, occupancy.end)
        if start <= end:
            seconds = max(rest.seconds - (start - rest.start) - (rest.end - end), 0.0)
            yield Rest(start, end, seconds, rest.memory, rest.follows_use and start == rest.start)


def _seem_whole(occupancies: Iterable[Occupancy], present: Snapshot) -> list[Occupancy]:
    """Those on a card that is divided into replicas now. Without kube-state-metrics, the history cannot show that."""
    divided = {
        (use["gpu_uuid"], use["mig_profile"])
        for use in present.uses or ()
        if use["allocator"] == Allocator.DEVICE_PLUGIN and use["sharing"] not in ("", Sharing.EXCLUSIVE)
    }
    return [each for each in occupancies if seat_of(each.use)[:2] in divided and not each.use["pod_uid"]]


class ExporterHistory:
    def __init__(self, store: QueryStore, period: Period, occupancies: Sequence[Occupancy], limits: Thresholds) -> None:
        self._occupancies, self._limits = occupancies, limits
        # One that was busy nearly throughout has had no time for a rest.
        self._seats = {
            seat_of(use)
            for use, start, end, _ in occupancies
            if (use.idle_seconds or 0) / (use.held or 1) >= min(limits.idle_for, end - start) / 2
        }
        step = rest_step(limits.idle_for, len(self._seats), period)
        self._reader, self._late = RestReader(store, period, step), step + BRIEF

    @cached_property
    def _rests(self) -> dict[Seat, list[Rest]]:
        return self._reader.rests(self._seats, self._limits.idle_for)

    def _rests_of(self, occupancy: Occupancy) -> list[Rest]:
        return list(_within(self._rests.get(seat_of(occupancy.use), ()), occupancy))

    def _at_its_end(self, occupancy: Occupancy) -> tuple[Use, Uncounted]:
        rests = self._rests_of(occupancy)
        if not rests or rests[-1].end < occupancy.end - self._late:
            is_known = occupancy.use.idle_seconds is not None
            worked = replace(occupancy.use, idle_for=0.0, last_used=occupancy.end) if is_known else occupancy.use
            return worked, Uncounted(0.0, occupancy.may_be_older)
        rest = rests[-1]
        follows_a_gap = occupancy.may_be_older or rest.start > occupancy.start + self._late
        use = replace(occupancy.use, idle_for=rest.seconds, last_used=rest.start if rest.follows_use else None)
        return use, Uncounted(math.inf if follows_a_gap and not rest.follows_use else 0.0, occupancy.may_be_older)

    def _are_current(self, present: Snapshot) -> dict[Seat, Occupancy]:
        ordered = sorted(self._occupancies, key=lambda each: each.end)
        return {seat_of(each.use): each for each in ordered if each.end >= present.moment - 2 * BRIEF}

    def counted(self, present: Snapshot) -> Snapshot:
        """With the counts of each holder that dcgm-exporter alone sees."""
        current, uses, uncounted = self._are_current(present), [], dict(present.uncounted)
        waiting = {(pod.meta.namespace, pod.meta.name) for pod in present.pods or () if pod.phase == "Pending"}
        for use in present.uses or ():
            if use.source is not SourceKind.DCGM or not use.held or not (occupancy := current.get(seat_of(use))):
                uses.append(use)
                continue
            known, uncounted[holding_of(use)] = self._at_its_end(occupancy)
            counts = {name: getattr(known, name) for name in (*COUNTERS, "idle_for", "last_used")}
            if (use["namespace"], use["pod"]) in waiting:  # that is pending-holder, which the pod itself shows
                counts |= {"idle_for": 0.0, "pending_for": 0.0}
            uses.append(replace(use, **counts))
        return replace(present, uses=None if present.uses is None else uses, uncounted=uncounted)

    def likely_sharers(self, present: Snapshot, since: float) -> list[Use]:
        uses = (each.use for each in _seem_whole(self._occupancies, present) if each.end >= since)
        return [replace(use, labels=use.labels | {"sharing": Sharing.SHARED}) for use in uses]

    def ended(self, present: Snapshot, since: float, rules: Collection[str]) -> Iterator[Snapshot]:
        """A snapshot at the end of each rest and each occupancy, but for those that `present` has."""
        now = {seat_of(use): use for use in present.uses or ()}
        current, sharers = self._are_current(present), set(map(id, _seem_whole(self._occupancies, present)))
        for occupancy in (each for each in self._occupancies if id(each) not in sharers):
            use, uncounted = self._at_its_end(occupancy)
            seat, rests = seat_of(use), self._rests_of(occupancy)
            goes_on = seat in now and now[seat].source is SourceKind.DCGM and current.get(seat) is occupancy
            if goes_on and (now[seat].idle_for or now[seat].pending_for is not None):
                rests = rests[:-1]
            if seat in now:  # the cluster or a reader may know its job better, and it must be one subject
                use = replace(use, labels=now[seat].labels, info=now[seat].info or use.info)
            for rest in rests if IDLE_HOLDER.name in rules else ():
                if rest.end >= since and rest.seconds >= self._limits.idle_for:
                    idle = replace(use, idle_for=rest.seconds, memory=rest.memory)
                    yield Snapshot(rest.end, [idle], only_for=IDLE_HOLDER.name)
            if LOW_USE.name in rules and occupancy.end >= since and not (goes_on and now[seat].held_seconds):
                yield Snapshot(occupancy.end, [use], uncounted={holding_of(use): uncounted}, only_for=LOW_USE.name)
