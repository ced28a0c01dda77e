"""Which sources a report has its hours from, and the hours that they could not give to a job. Pure."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gpuledger.durations import format_moment
from gpuledger.sources.choice import SourceKind, source_sentences


class SourceUse(NamedTuple):
    kind: SourceKind
    hours: float | None  # held, in the report's rows
    first: float
    last: float


class SharedHours(NamedTuple):
    """On cards whose holders' parts the source cannot tell."""

    of_all: float = 0.0
    of_match: float | None = None  # in which a pod that the report is of was among the holders

    @property
    def reported(self) -> float:
        return self.of_all if self.of_match is None else self.of_match


def _when(use: SourceUse) -> str:
    hours = f" ({use.hours:,.2f} GPU-hours)" if use.hours else ""
    return f"{use.kind.words} from {format_moment(use.first)[:-3]} to {format_moment(use.last)[:-3]}{hours}"


def sources_said(uses: Sequence[SourceUse]) -> Iterator[str]:
    for number, sentence in enumerate(source_sentences([use.kind for use in uses])):
        is_listed = number == 0 and len(uses) > 1
        yield f"Sources: {'; '.join(map(_when, sorted(uses, key=lambda use: use.first)))}." if is_listed else sentence


def shared_said(shared: SharedHours, uses: Sequence[SourceUse], namespace: str) -> Iterator[str]:
    """Nothing where every source splits a shared card."""
    whose, cure = (
        f"Namespace {namespace}" if namespace else "The selection",
        "gpuledger's node reader would split them.",
    )
    if shared.of_match:
        yield (
            f"{whose} was on shared cards for {shared.of_match:,.2f} GPU-hours, "
            f"of which its part could not be attributed. {cure}"
        )
    elif shared.of_all:
        # dcgm-exporter may name only one holder of a card.
        doubt = "" if shared.of_match is None else f" {whose} was not named on them, but may have had a part."
        yield f"{shared.of_all:,.2f} GPU-hours on shared cards could not be attributed to jobs. {cure}{doubt}"
    elif any(use.kind == SourceKind.DCGM for use in uses):
        yield "No card was seen to be shared, so that leaves 0 GPU-hours unattributed."
