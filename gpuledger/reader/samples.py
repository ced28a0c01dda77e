"""Telling the driver's figures from its garbage. Pure."""

from collections import Counter
from typing import NamedTuple

from gpuledger.reader.reading import Card, Process, Sample

_NO_PROCESS = (0, 0xFFFFFFFF)


class Cleaned(NamedTuple):
    busy: float | None
    shares: dict[int, float] | None  # PID -> part of the card's time
    spoiled: set[int]  # PIDs whose sample was garbage, so that their use is not known
    processes: list[Process] | None
    list_is_whole: bool
    dropped: Counter[str]


def _flaw(sample: Sample, cursor: int) -> str:
    if sample.pid in _NO_PROCESS:
        return "no_pid"
    if sample.percent > 100:
        return "over_100_percent"  # dropped, not clamped: such a value says nothing
    return "stale" if sample.stamp <= cursor else ""


def clean(card: Card) -> Cleaned:
    dropped: Counter[str] = Counter()
    newest: dict[int, Sample] = {}
    spoiled = set()
    for sample in card.samples or ():
        if flaw := _flaw(sample, card.cursor):
            dropped[flaw] += 1
            if flaw == "over_100_percent":
                spoiled.add(sample.pid)
        # Each entry is already a mean over the whole window, so two for one PID are never added.
        elif sample.pid not in newest or sample.stamp > newest[sample.pid].stamp:
            newest[sample.pid] = sample
    shares = None if card.samples is None else {pid: sample.percent / 100 for pid, sample in newest.items()}

    processes = None if card.processes is None else [each for each in card.processes if each.pid not in _NO_PROCESS]
    whole = True
    if processes and card.memory_total:
        # More memory than the card has shows a struct of another size, which scrambles the PID too.
        plausible = [process for process in processes if (process.memory or 0) <= card.memory_total]
        if not (whole := len(plausible) == len(processes)):
            dropped["impossible_memory"] += len(processes) - len(plausible)
        processes = plausible

    busy = card.busy
    if busy is not None and busy > 1:
        busy = None
        dropped["over_100_percent"] += 1
    return Cleaned(busy, shares, spoiled - newest.keys(), processes, whole, dropped)
