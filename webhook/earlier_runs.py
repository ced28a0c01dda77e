"""A few numbers of each run that has left a receipt, and which of them are earlier runs of a new job. Pure."""

import re
import sys
from bisect import bisect_left, insort
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gpuledger.cluster.receipts import receipt_of
from gpuledger.workloads.objects import Json, text

_RECENT = 20  # runs that a review looks at
_LEAST_KNOWN = 0.9  # of its hours, as for `report --fit`
_SHORTEST_HOURS = 5 / 60
_SHORTEST_FAILED_HOURS = 0.5  # it may have failed while it loaded its data

# The API server cuts `generateName` to this length, and adds five of these characters.
_LONGEST_PREFIX = 58
_RANDOM = re.compile(r"(.+)[bcdfghjklmnpqrstvwxz2456789]{5}")
# The number of a run, a date or time, a UUID, or a commit.
_STAMP = re.compile(
    r"[-.](?:(?:run|try|retry|attempt)-?\d+|(?:\d{6,}|\d{4}-\d\d-\d\d)(?:[-t]\d+)*z?"
    r"|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|(?=[a-f]*\d)[0-9a-f]{7,})$"
)
_NUMBERED = re.compile(r"(.*\D)(\d{1,5})")
_LONGEST_COUNT = 10  # back from a plain number. Models' sizes, as in resnet-34 and resnet-50, lie further apart

_Family = tuple[str, str]  # the kind, and a name or a pattern


class EarlierRun(NamedTuple):
    ended: float
    usage: str  # the GPUUsage's name
    namespace: str
    kind: str
    name: str
    is_evidence: bool  # it was measured, and for long enough
    known_hours: float
    work_hours: float
    held: float  # the most at one time, in whole cards
    card_share: float
    memory: float | None
    card_memory: float | None


class Kin(NamedTuple):
    runs: Sequence[EarlierRun] = ()  # the latest first
    is_by_likeness: bool = False  # of their names, which is a guess


def earlier_run(usage: Json) -> EarlierRun | None:
    """None while it runs, and for a job that never held a card."""
    if text(usage, "status", "phase") == "Running" or (receipt := receipt_of(usage)) is None:
        return None
    if not (receipt.is_over or receipt.is_between_runs) or receipt.held_hours == 0:
        return None
    known, held = receipt.known_hours, receipt.peak_held or 0.0
    shortest = _SHORTEST_FAILED_HOURS if receipt.phase == "Failed" else _SHORTEST_HOURS
    is_measured = not (receipt.is_estimated or receipt.lacks_hours) and known >= _LEAST_KNOWN * receipt.usable_hours
    is_whole = receipt.idle_hours is not None and bool(held and receipt.peak_card_share)
    namespace, kind, name = receipt.job
    return EarlierRun(
        receipt.counted_to,
        receipt.name,
        sys.intern(namespace),
        sys.intern(kind),
        name,
        is_measured and is_whole and known >= shortest * held,
        known,
        receipt.work_hours,
        held,
        receipt.peak_card_share or 0.0,
        receipt.peak_memory,
        receipt.card_memory,
    )


def _stamped(name: str) -> str | None:
    stamp = _STAMP.search(name)
    return f"{name[: stamp.start()]}/stamp" if stamp else None


def _random(name: str) -> str | None:
    match = _RANDOM.fullmatch(name)
    return f"{match[1]}/random" if match else None


def _counted_back(name: str) -> Iterator[str]:
    if match := _NUMBERED.fullmatch(name):
        number, width = int(match[2]), len(match[2])
        earlier = range(max(number - _LONGEST_COUNT, 0), number)
        yield from {f"{match[1]}{each:0{digits}}" for each in earlier for digits in (1, width)}


def _families(run: EarlierRun) -> Iterator[_Family]:
    return ((run.kind, each) for each in (run.name, _stamped(run.name), _random(run.name)) if each)


def _order(run: EarlierRun) -> tuple[float, str]:
    return run.ended, run.usage


class RunIndex:
    """One thread changes it, and any may read it. A look-up costs the same however many runs it has."""

    def __init__(self) -> None:
        self._namespaces: dict[str, dict[_Family, list[EarlierRun]]] = {}

    def replace(self, before: EarlierRun | None, after: EarlierRun | None) -> None:
        if before:
            families = self._namespaces[before.namespace]
            for family in _families(before):
                del families[family][bisect_left(families[family], _order(before), key=_order)]
                if not families[family]:
                    del families[family]
            if not families:
                del self._namespaces[before.namespace]
        if after:
            families = self._namespaces.setdefault(after.namespace, {})
            for family in _families(after):
                insort(families.setdefault(family, []), after, key=_order)

    def has_any(self, namespace: str) -> bool:
        return namespace in self._namespaces

    def _latest(self, namespace: str, kind: str, *patterns: str | None) -> list[EarlierRun]:
        families = self._namespaces.get(namespace, {})
        runs = (run for each in patterns if each for run in families.get((kind, each), ())[-_RECENT:])
        return sorted(runs, key=_order, reverse=True)[:_RECENT]

    def generated(self, namespace: str, kind: str, prefix: str) -> Kin:
        return Kin(self._latest(namespace, kind, f"{prefix[:_LONGEST_PREFIX]}/random"))

    def named(self, namespace: str, kind: str, name: str) -> Kin:
        if runs := self._latest(namespace, kind, name):
            return Kin(runs)
        if runs := self._latest(namespace, kind, _stamped(name)):
            return Kin(runs, is_by_likeness=True)
        # A number, or five characters with no vowel, can be a part of a real name. One other such job shows nothing.
        for patterns in (_counted_back(name), [_random(name)]):
            runs = self._latest(namespace, kind, *patterns)
            if len({run.name for run in runs}) > 1:
                return Kin(runs, is_by_likeness=True)
        return Kin()
