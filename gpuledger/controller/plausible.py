"""A tenant's pod can serve any number as its sidecar's, and one such number must not spoil a round. Pure."""

from dataclasses import replace

from gpuledger.controller.look import Sighted
from gpuledger.sources.choice import SourceKind
from gpuledger.sources.figures import Use

_TEN_YEARS, _A_PETABYTE, _CARDS_OF_A_NODE = 3.2e8, 1e15, 1024


def _is_plausible(use: Use) -> bool:
    if use.source is not SourceKind.SIDECAR:
        return True
    times = use.held_seconds, use.busy_seconds, use.idle_seconds, use.unobserved_seconds, use.idle_for, use.pending_for
    limits = (_TEN_YEARS, times), (_A_PETABYTE, (use.memory,)), (_CARDS_OF_A_NODE, (use.held, use.busy, use.devices))
    return all(0 <= (figure or 0) <= most for most, figures in limits for figure in figures)


def without_the_absurd(seen: Sighted) -> Sighted:
    """Such a pod is then one that no source sees. So is one with a share too small to divide by."""

    def kept(use: Use) -> bool:
        return _is_plausible(use) and not 0 < (use.held or 0) < 1e-6

    uses = seen.snapshot.uses and list(filter(kept, seen.snapshot.uses))
    cards = [each for each in seen.snapshot.cards if 0 <= (each.memory_total or 0) <= _A_PETABYTE]
    return replace(seen, snapshot=replace(seen.snapshot, uses=uses, cards=cards), ended=list(filter(kept, seen.ended)))
