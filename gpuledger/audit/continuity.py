"""A holder's counts across restarts of its reader. Only observed time is added, and idle time never across use."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise, takewhile

from gpuledger.audit.parties import pod_starts
from gpuledger.sources.choice import SourceKind
from gpuledger.sources.figures import Use, total
from gpuledger.sources.snapshot import Count, Snapshot, Uncounted, holding_of

SLACK = 90.0  # two figures of the present can be of two replicas' scrapes
_SAME_START = 0.5  # a store may round what a reader says
_BRIEF_RESTART = 300.0
_LATE_SIDECAR = 900.0  # after its pod. It may have to pull its image
COUNTERS = ("held_seconds", "busy_seconds", "idle_seconds", "unobserved_seconds")


def _held_for(use: Use) -> float | None:
    return use.held_seconds / use.held if use.held and use.held_seconds is not None else None


def observed_for(use: Use) -> float | None:
    """The time for which it has held its share, and its use was known."""
    if not use.held or use.held_seconds is None:
        return None
    return (use.held_seconds - (use.unobserved_seconds or 0)) / use.held


def _counted_for(count: Count) -> float:
    held_for = _held_for(count.use)
    return (count.use.idle_for or 0) if held_for is None else held_for


def began_with_its_reader(count: Count) -> bool:
    """So the holder may be older than its count."""
    return _counted_for(count) >= count.life.age - SLACK


def _shows_no_use(count: Count) -> bool:
    use, observed = count.use, observed_for(count.use)
    if use.busy_seconds or (use.last_used or 0) >= count.life.started:
        return False
    # Other signs of use, such as a change in its memory, only set the idle time back.
    return use.idle_for is None or use.idle_for >= (count.life.age if observed is None else observed) - SLACK


def _was_used_between(before: Count, after: Count) -> bool:
    memories = before.use.memory, after.use.memory
    is_late = (before.use.last_used or 0) > before.life.counted_to
    return is_late or (None not in memories and memories[0] != memories[1])


def _earlier_idle(counts: Sequence[Count]) -> tuple[float, float]:
    """Seconds before the last count's in which it was seen to be idle, and those in which it may have been."""
    seen = unseen = 0.0
    for after, before in pairwise(reversed(counts)):
        if not _shows_no_use(after) or _was_used_between(before, after):
            return seen, unseen
        if before.use.idle_for is None and observed_for(before.use):  # its reader ended blind
            return seen, math.inf
        seen += before.use.idle_for or 0
        if (gap := after.life.started - before.life.counted_to) > _BRIEF_RESTART:
            unseen += gap
    return seen, math.inf if _shows_no_use(counts[0]) and began_with_its_reader(counts[0]) else unseen


def _counts(snapshot: Snapshot, use: Use) -> list[Count]:
    """Oldest first, to its own. Empty if its figures are of another life than the node's, as just after a restart."""
    life = snapshot.lives.get(use["node"])
    if life is None or use.source is not SourceKind.READER or _counted_for(own := Count(life, use)) > life.age + SLACK:
        return []
    earlier = snapshot.earlier.get(holding_of(use), ())
    return [*takewhile(lambda each: abs(each.life.started - life.started) >= _SAME_START, earlier), own]


def _before_its_sidecar(use: Use, age: float) -> Uncounted:
    """A sidecar that is much younger than its pod has restarted."""
    counted = _held_for(use) or use.idle_for or 0
    if age - counted < _LATE_SIDECAR:
        return Uncounted(0.0, False)
    return Uncounted(age - counted if (use.idle_for or 0) >= counted - SLACK else 0.0, True)


def continued(snapshot: Snapshot) -> Snapshot:
    """With each holder's counts as if its reader had never restarted, and with what may still be missing of them."""
    if snapshot.uses is None:
        return snapshot
    uses, uncounted, start_of = [], dict(snapshot.uncounted), pod_starts(snapshot)
    for use in snapshot.uses:
        whole, holding = replace(use), holding_of(use)
        if whole.idle_for is not None:
            whole.idle_for = max(whole.idle_for, snapshot.idle_peaks.get(holding, 0))
        if use.source is SourceKind.SIDECAR and (started := start_of(use)):
            uncounted[holding] = _before_its_sidecar(use, snapshot.moment - started)
        if use.is_holder and (counts := _counts(snapshot, use)):
            seen, unseen = _earlier_idle(counts)
            uncounted[holding] = Uncounted(unseen, began_with_its_reader(counts[0]))
            if whole.idle_for is not None:
                whole.idle_for += seen
            if whole.idle_for is not None and seen:
                whole.last_used = max(filter(None, (each.use.last_used for each in counts)), default=None)
            for name in COUNTERS if use.held_seconds is not None else ():
                setattr(whole, name, total(getattr(each.use, name) for each in counts))
        uses.append(whole)
    return replace(snapshot, uses=uses, uncounted=uncounted)


def nodes_with_a_past(snapshot: Snapshot, remembered: float) -> set[str]:
    """Those on which an earlier reader, of the last `remembered` seconds, may have counted a holder."""
    return {
        use["node"]
        for use in snapshot.uses or ()
        if use.is_holder
        and use.source is SourceKind.READER
        and (life := snapshot.lives.get(use["node"]))
        and life.age < remembered
        and began_with_its_reader(Count(life, use))
    }
