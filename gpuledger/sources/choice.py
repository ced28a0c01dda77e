"""What can give figures, which of them a command may use, and what each cannot know. Pure."""

from collections.abc import Collection, Iterator
from enum import StrEnum


class SourceKind(StrEnum):
    """The best first. The values are public: they are in JSON, CSV and the archive."""

    READER = "gpuledger"
    SIDECAR = "sidecar"
    DCGM = "dcgm"

    @property
    def words(self) -> str:
        return _WORDS[self][0]

    @property
    def cannot_know(self) -> str:
        return _WORDS[self][1]


_WORDS = {
    SourceKind.READER: ("gpuledger's node readers", ""),
    SourceKind.SIDECAR: (
        "gpuledger's sidecars",
        "A sidecar sees only its own pod, and held is its request. Pods without one and free cards are unknown.",
    ),
    SourceKind.DCGM: (
        "dcgm-exporter",
        "dcgm-exporter's busy figure is a snapshot, so it is an estimate, and it cannot split a shared card's use.",
    ),
}


class SourceChoice(StrEnum):
    """`--source`."""

    AUTO = "auto"
    GPULEDGER = "gpuledger"
    DCGM = "dcgm"

    @property
    def kinds(self) -> tuple[SourceKind, ...]:
        """For a card at a moment, only the first that has it counts."""
        own = (SourceKind.READER, SourceKind.SIDECAR)
        return {self.AUTO: (*own, SourceKind.DCGM), self.GPULEDGER: own, self.DCGM: (SourceKind.DCGM,)}[self]

    @property
    def words(self) -> str:
        """As in "no ... data"."""
        return {self.AUTO: "gpuledger or dcgm-exporter", self.DCGM: "dcgm-exporter"}.get(self, "gpuledger")


def source_sentences(used: Collection[str]) -> Iterator[str]:
    """Which sources were used, and then what each cannot know."""
    if kinds := [each for each in SourceKind if each in used]:
        *others, last = (each.words for each in kinds)
        yield f"Sources: {', '.join(others)} and {last}." if others else f"Source: {last}."
        yield from filter(None, (each.cannot_know for each in kinds))
