"""Requested, held and used at one moment: what the audit judges. None is a part that could not be read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from gpuledger.cluster.nodes import NodeView
from gpuledger.cluster.pods import PodView
from gpuledger.cluster.setup import Admission, PluginConfig
from gpuledger.sources.figures import CardUse, ReaderState, Use

_HOLDING = ("node", "gpu_uuid", "mig_profile", "allocator", "namespace", "pod", "pod_uid", "container")


def holding_of(use: Use) -> tuple[str, ...]:
    """What stays the same when the reader restarts."""
    return tuple(use.labels.get(name, "") for name in _HOLDING)


class ReaderLife(NamedTuple):
    """Of a reader, so far, and by its node's clock."""

    started: float
    counted_to: float

    @property
    def age(self) -> float:
        return self.counted_to - self.started


class Count(NamedTuple):
    life: ReaderLife
    use: Use


class Uncounted(NamedTuple):
    """What no reader saw of a holder."""

    idle: float  # seconds that may belong to its idle time; infinite if nothing bounds them
    may_be_older: bool  # than the first count of it


@dataclass
class Snapshot:
    moment: float
    uses: list[Use] | None = None
    cards: list[CardUse] = field(default_factory=list)
    readers: dict[str, ReaderState] = field(default_factory=dict)
    # Containers and cards that were near 100% busy at low power for the whole of the stall window.
    stalled: set[tuple[str, ...]] | None = None
    pods: list[PodView] | None = None
    nodes: list[NodeView] | None = None
    plugin_configs: dict[str, PluginConfig] = field(default_factory=dict)
    admission: Admission = field(default_factory=Admission)
    # By ("pod", namespace, name), ("job", namespace, kind, name), ("namespace", name) and ("node", name).
    annotations: dict[tuple[str, ...], Mapping[str, str]] = field(default_factory=dict)
    lives: Mapping[str, ReaderLife] = field(default_factory=dict)  # by node
    # These three are by holding.
    earlier: Mapping[tuple[str, ...], Sequence[Count]] = field(default_factory=dict)  # at each life's end, oldest first
    idle_peaks: Mapping[tuple[str, ...], float] = field(default_factory=dict)  # what its idle time went on to reach
    uncounted: Mapping[tuple[str, ...], Uncounted] = field(default_factory=dict)
    only_for: str = ""  # a past snapshot has only the figures that this rule reads
    cluster: str = ""  # its name, if one was given
