"""The parts into which a card can be divided, and the smallest that has room for a job. Pure."""

from collections.abc import Iterable
from typing import NamedTuple

from gpuledger.units import GIB
from gpuledger.workloads.sharing import mig_fraction

MEMORY_HEADROOM = 1.2
BURST_HEADROOM = 2  # sharers that burst wait for each other, so together they should leave half the card's time
_REPLICAS = (8, 4, 2)
# The model, the least memory in GiB that tells its variant, and its smaller profiles.
_MIG_PROFILES = (
    ("A100", 70, ("1g.10gb", "1g.20gb", "2g.20gb", "3g.40gb", "4g.40gb")),
    ("A100", 0, ("1g.5gb", "1g.10gb", "2g.10gb", "3g.20gb", "4g.20gb")),
    ("H100", 90, ("1g.12gb", "1g.24gb", "2g.24gb", "3g.47gb", "4g.47gb")),
    ("H100", 0, ("1g.10gb", "1g.20gb", "2g.20gb", "3g.40gb", "4g.40gb")),
    ("H200", 0, ("1g.18gb", "1g.35gb", "2g.35gb", "3g.71gb", "4g.71gb")),
    ("A30", 0, ("1g.6gb", "2g.12gb")),
)


class Candidate(NamedTuple):
    name: str
    share: float  # of a card, by compute or by memory, whichever it takes more of


class _Part(NamedTuple):
    name: str
    time: float  # as a part of the card's
    memory: float


def _replicas(card_memory: float) -> list[_Part]:
    return [_Part(f"replica 1/{count}", 1 / count, card_memory / count) for count in _REPLICAS]


def _parts(model: str, card_memory: float) -> list[_Part]:
    """The largest is the last."""
    words = model.replace("-", " ").split()
    profiles = next((each for name, gib, each in _MIG_PROFILES if name in words and card_memory >= gib * GIB), ())
    instances = [_Part(f"mig-{each}", mig_fraction(each, model) or 1, int(each[3:-2]) * 1e9) for each in profiles]
    return instances or _replicas(card_memory)


def _smallest(parts: Iterable[_Part], busy: float, memory: float, card_memory: float) -> Candidate | None:
    fitting = (
        Candidate(part.name, max(part.time, part.memory / card_memory))
        for part in parts
        if busy <= part.time and memory * MEMORY_HEADROOM <= part.memory
    )
    return min(fitting, key=lambda candidate: candidate.share, default=None)


def smallest_fit(busy: float, memory: float, model: str, card_memory: float) -> Candidate | None:
    """MIG where the card has it, since it isolates; otherwise a time-sliced replica."""
    return _smallest(_parts(model, card_memory), busy, memory, card_memory)


def bursting_fit(mean_busy: float, memory: float, card_memory: float) -> Candidate | None:
    """A time-sliced replica, unlike a MIG instance, has the whole card while its neighbours rest."""
    return _smallest(_replicas(card_memory), mean_busy * BURST_HEADROOM, memory, card_memory)


def limits(model: str, card_memory: float) -> tuple[float, float, float, float]:
    """The most busy time and memory for which `smallest_fit` has an answer, and then the same for `bursting_fit`."""
    steady, bursting = _parts(model, card_memory)[-1], _replicas(card_memory)[-1]
    return (
        steady.time,
        steady.memory / MEMORY_HEADROOM,
        bursting.time / BURST_HEADROOM,
        bursting.memory / MEMORY_HEADROOM,
    )
