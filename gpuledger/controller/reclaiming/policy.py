"""What the operator allows, and what each namespace asks for. Pure."""

from collections.abc import Mapping
from typing import NamedTuple

from gpuledger.durations import minute_notes, parse_duration
from gpuledger.workloads.conventions import BUILT_IN, Conventions

AFTER = "gpuledger.io/reclaim-after"


class ReclaimPolicy(NamedTuple):
    is_on: bool = False  # else it is a dry run
    grace: float = 3600.0
    per_hour: int = 10
    home: str = "gpuledger"  # the controller's namespace
    conventions: Conventions = BUILT_IN


def parse_wait(text: str) -> float:
    """Stricter than other durations: whoever writes `4` or `1M` does not mean seconds or a minute."""
    if not text.strip()[-1:].isalpha() or minute_notes(text):
        raise ValueError("it needs a clear unit, as in 30m, 4h or 2d")
    if (seconds := parse_duration(text)) <= 0:
        raise ValueError("it must be more than zero")
    return seconds


def asked_wait(namespace_annotations: Mapping[str, str]) -> float | None:
    """None where the namespace does not ask for reclaiming, or not in a way that can be read."""
    try:
        return parse_wait(namespace_annotations[AFTER]) if AFTER in namespace_annotations else None
    except ValueError:
        return None
