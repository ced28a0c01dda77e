"""Stretches of time, joined and taken from each other. Pure."""

from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence
from operator import itemgetter
from typing import NamedTuple

Span = tuple[float, float]
TOUCHING = 0.01  # seconds; less is rounding


def united(spans: Iterable[Span]) -> list[Span]:
    """In order, and none touches another."""
    found: list[Span] = []
    for start, end in sorted(spans):
        if found and start <= found[-1][1] + TOUCHING:
            found[-1] = found[-1][0], max(end, found[-1][1])
        else:
            found.append((start, end))
    return found


def outside(span: Span, taken: Sequence[Span]) -> list[Span]:
    """`taken` is as `united` gives it."""
    (start, end), left = span, []
    for number in range(bisect_right(taken, start, key=itemgetter(1)), len(taken)):
        if taken[number][0] >= end:
            break
        left.append((start, taken[number][0]))
        start = taken[number][1]
    return [(first, last) for first, last in (*left, (start, end)) if last - first > TOUCHING]


class Claimed(NamedTuple):
    """The times that better sources have already."""

    of_cards: Mapping[str, Sequence[Span]] = {}  # by UUID
    of_nodes: Mapping[str, Sequence[Span]] = {}  # for a card that has no UUID to go by

    def times(self, uuid: str, node: str) -> Sequence[Span]:
        return self.of_cards.get(uuid, ()) if uuid else self.of_nodes.get(node, ())
