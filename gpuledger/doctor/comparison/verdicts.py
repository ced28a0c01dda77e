"""Whether the reader and dcgm-exporter agree on a card. docs/troubleshooting.md has the method and error rates."""

from enum import StrEnum
from math import hypot
from typing import NamedTuple

import numpy as np

from gpuledger.doctor.comparison.chance import margin, standard_error
from gpuledger.doctor.comparison.hour import SECONDS, ExporterHour, ReaderHour, Seconds, Values, covered, stretches
from gpuledger.sources.dcgm.sharing import AT_WORK

LEAST_SECONDS = 600
# What is allowed apart from chance: an amount, or a part of the larger figure.
_BUSY_POINTS, _BUSY_PART = 0.03, 0.1
_ENGINE_PART = 0.35  # the profiling mean counts another thing than kernels' time, so only a gross gap is a fault
_RESERVED_BYTES, _MEMORY_PART = 1024.0**3, 0.05  # old drivers and exporters count the driver's reserve as used
_ENERGY_PART = 0.05
# To be within a wider tolerance than these shows nothing.
_WIDEST_POINTS, _WIDEST_PART = 0.3, 0.4
_LEAST_POWER_OF_WORK = 0.25  # of a card's draw, by which it is lower at rest


class Compared(StrEnum):
    BUSY = "busy"
    MEMORY = "memory"
    ENERGY = "energy"


class Doubt(StrEnum):
    """Why a figure was not compared."""

    NOT_LISTED = "dcgm-exporter has no series with the card's UUID"
    NOT_EXPORTED = "dcgm-exporter does not give it"
    NOT_READ = "the reader has no figure for it"
    TOO_SHORT = f"the two have under {LEAST_SECONDS // 60} minutes in common"
    TOO_NOISY = "there are too few readings for work so uneven"
    IN_STEP = "the work repeats in step with the snapshots, which then miss a part of it"
    CAPPED = "dcgm-exporter's figure is lower, as from a DCGM that caps MIG instances of several slices"


class BothSides(NamedTuple):
    """Means over the seconds that both cover: a ratio, bytes or watts."""

    ours: float
    theirs: float
    allowed: float
    seconds: int
    basis: str = ""  # where it is not the usual one

    @property
    def gap(self) -> float:
        return self.theirs - self.ours

    @property
    def agrees(self) -> bool:
        return abs(self.gap) <= self.allowed


def _why_not(ours: Values, theirs: Values) -> Doubt | None:
    if not covered(theirs).any():
        return Doubt.NOT_EXPORTED
    if not covered(ours).any():
        return Doubt.NOT_READ
    return Doubt.TOO_SHORT if covered(ours, theirs).sum() < LEAST_SECONDS else None


def _unless_vague(found: BothSides, widest: float) -> BothSides | Doubt:
    return Doubt.TOO_NOISY if found.agrees and found.allowed > widest else found


class CardJudge(NamedTuple):
    reader: ReaderHour
    exporter: ExporterHour
    deviations: float

    def verdicts(self) -> dict[Compared, BothSides | Doubt]:
        return {Compared.BUSY: self._busy(), Compared.MEMORY: self._memory(), Compared.ENERGY: self._energy()}

    def _readings_in(self, seconds: Seconds) -> float:
        return int(seconds.sum()) / max(self.reader.step, self.exporter.step)

    def _against(self, snapshots: Values, seconds: Seconds, basis: str = "", part: float = _BUSY_PART) -> BothSides:
        ours, theirs = float(self.reader.busy[seconds].mean()), float(snapshots[seconds].mean())
        by_chance = margin(snapshots[seconds], self._readings_in(seconds), self.deviations, ours)
        allowed = hypot(by_chance, max(_BUSY_POINTS, part * max(ours, theirs)))
        return BothSides(ours, theirs, allowed, int(seconds.sum()), basis)

    def _amid_work(self) -> Seconds:
        """A short job's error would be lost in the hour's mean. Its edges are left out, since a snapshot is late."""
        before, after = round(2 * self.exporter.step), round(self.reader.step)
        working = np.convolve(self.reader.busy >= AT_WORK, np.ones(before + 1 + after))[after : after + SECONDS]
        return np.asarray(working > before + after)

    def _power_shows_bias(self, found: BothSides, seconds: Seconds) -> bool:
        """Power is read with the snapshot. If its mean is not the energy counter's, the moments are not typical."""
        power, energy = self.exporter.power, self.exporter.energy
        if not (seconds := seconds & covered(power, energy)).any():
            return False
        bias = (power[seconds].mean() - energy[seconds].mean()) * np.sign(found.gap)
        explains = _LEAST_POWER_OF_WORK * abs(found.gap) * max(power[seconds].max(), energy[seconds].mean())
        return bool(bias > max(explains, 2 * standard_error(power[seconds], self._readings_in(seconds))))

    def _rounds_show_a_rhythm(self) -> bool:
        """The reader's own scrapes keep falling on the same part of a cycle."""
        if not (seconds := covered(self.reader.latest)).any():
            return False
        latest = self.reader.latest[seconds]
        by_chance = self.deviations * standard_error(latest, self._readings_in(seconds))
        return bool(abs(latest.mean()) > hypot(by_chance, _BUSY_POINTS))

    def _by_snapshots(self) -> BothSides | Doubt:
        ours, theirs = self.reader.busy, self.exporter.busy
        if doubt := _why_not(ours, theirs):
            return doubt
        found = self._against(theirs, seconds := covered(ours, theirs))
        if found.agrees and (at_work := seconds & self._amid_work()).any():
            closer = self._against(theirs, at_work, "in which the reader saw work")
            found, seconds = (found, seconds) if closer.agrees else (closer, at_work)
        if found.agrees:
            return _unless_vague(found, _WIDEST_POINTS)
        if self.exporter.is_mig:
            is_capped = found.gap < 0 and self._against(self.exporter.uncapped, seconds).gap > -found.allowed
            return Doubt.CAPPED if is_capped else found
        # No choice of moments finds work on a card that did none.
        may_be_biased = found.ours > 0 and (self._power_shows_bias(found, seconds) or self._rounds_show_a_rhythm())
        return Doubt.IN_STEP if may_be_biased else found

    def _busy(self) -> BothSides | Doubt:
        ours, engine, basis = self.reader.busy, self.exporter.engine, "by the profiling mean"
        if self.reader.is_mig and not self.exporter.is_mig:
            return Doubt.NOT_EXPORTED  # what it gives for such a card as a whole is 0, or one instance's figure
        found = self._by_snapshots()
        # The profiling mean has been seen stuck at 0 on a busy card.
        if _why_not(ours, engine) or not (engine > 0).any():
            return found
        by_mean = self._against(engine, covered(ours, engine), basis)
        if isinstance(found, BothSides) and not found.agrees:
            return by_mean if by_mean.agrees and abs(by_mean.gap) < abs(found.gap) / 2 and not found.basis else found
        loosely = self._against(engine, covered(ours, engine), basis, _ENGINE_PART)
        if isinstance(found, Doubt):
            return _unless_vague(by_mean, _WIDEST_POINTS) if by_mean.agrees else found if loosely.agrees else loosely
        # Where it is known to be wrong it is too low, so a low one needs the snapshots on its side.
        is_credible = loosely.gap > 0 or abs(found.theirs - loosely.theirs) < abs(found.gap)
        return loosely if is_credible and not loosely.agrees else found

    def _memory(self) -> BothSides | Doubt:
        if doubt := _why_not(self.reader.memory, self.exporter.memory):
            return doubt
        seconds = covered(self.reader.memory, self.exporter.memory)
        ours, theirs = self.reader.memory[seconds], self.exporter.memory[seconds]
        larger = max(ours.mean(), theirs.mean())
        fixed = max(_RESERVED_BYTES, self.exporter.reserved) + _MEMORY_PART * larger
        by_chance = self.deviations * standard_error(ours - theirs, self._readings_in(seconds))
        found = BothSides(float(ours.mean()), float(theirs.mean()), hypot(by_chance, fixed), int(seconds.sum()))
        return _unless_vague(found, fixed + _WIDEST_PART * larger)

    def _energy(self) -> BothSides | Doubt:
        if doubt := _why_not(self.reader.energy, self.exporter.energy):
            return doubt
        seconds = covered(self.reader.energy, self.exporter.energy)
        ours, theirs = self.reader.energy[seconds], self.exporter.energy[seconds]
        larger = max(ours.mean(), theirs.mean())
        # At each edge of the common time, either counter may be one reading behind.
        at_edges = stretches(seconds) * max(ours.max(), theirs.max()) / self._readings_in(seconds)
        allowed = float(_ENERGY_PART * larger + at_edges)
        found = BothSides(float(ours.mean()), float(theirs.mean()), allowed, int(seconds.sum()))
        return _unless_vague(found, _WIDEST_PART * larger)
