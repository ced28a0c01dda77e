"""A card's hour as entries. Pure."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from gpuledger.ledger.dcgm.census import CardHour
from gpuledger.ledger.dcgm.gauges import DeviceGauges
from gpuledger.ledger.dcgm.meters import CardMeter
from gpuledger.ledger.dcgm.places import NodeName
from gpuledger.ledger.dcgm.spells import Spell
from gpuledger.ledger.dcgm.tenancies import Tenure
from gpuledger.ledger.dcgm.tracks import ListedCard
from gpuledger.ledger.entries import Entry, EntryBasis, EntryKind
from gpuledger.ledger.spans import TOUCHING, Span, outside, united
from gpuledger.schema import Allocator
from gpuledger.sources.choice import SourceKind
from gpuledger.sources.dcgm.known_pods import PodDirectory
from gpuledger.sources.dcgm.labels import Device, Holder
from gpuledger.sources.dcgm.sharing import Tenancy
from gpuledger.workloads.identity import Identity
from gpuledger.workloads.sharing import Sharing, mig_fraction, mig_share

_KINDS = {Tenancy.SHARED: EntryKind.SHARED, Tenancy.UNNAMED: EntryKind.UNOBSERVED}


def blank_entry(card: ListedCard, node: NodeName, model: str) -> Entry:
    kind, basis, source = EntryKind.CONTAINER, EntryBasis.ESTIMATED, SourceKind.DCGM
    return Entry(0, 0, 0, kind, basis, source, card.cluster, node.text, card.name, model)


def held_by(blank: Entry, holder: Holder, moment: float, pods: PodDirectory) -> Entry:
    """Of a pod that nothing else is known of, the pod is the job."""
    pod = pods.pod(blank.cluster, holder.namespace, holder.pod, moment)
    who = pod.identity if pod else Identity(holder.pod, "Pod")
    return blank._replace(
        namespace=holder.namespace,
        pod=holder.pod,
        pod_uid=holder.pod_uid or (pod.uid if pod else ""),
        container=holder.container,
        job_name=who.job,
        job_kind=who.kind,
        role=who.role,
        scheduler=who.scheduler,
        queue=who.queue,
        user=who.user,
        team=who.team or None,  # its label may not be among those that are exported
        allocator=Allocator.DRA if holder.claim else Allocator.DEVICE_PLUGIN,
    )


@dataclass(slots=True)
class _Account:
    """Seconds are those of a whole card. NaN is not known."""

    start: float = math.inf
    end: float = -math.inf
    held: float = 0.0
    busy: float = 0.0
    idle: float = 0.0
    unknown: float = 0.0
    energy: float = 0.0

    def reach(self, start: float, end: float) -> None:
        self.start, self.end = min(start, self.start), max(end, self.end)

    def add(self, spell: Spell, share: float, compute: float, video: float) -> None:
        self.reach(spell.start, spell.end)
        self.held += (held := spell.seconds * share)
        if spell.busy is None:
            self.unknown += held
        else:
            self.busy += spell.busy * spell.seconds * compute
            self.idle += held * (1 - max(spell.busy, video))

    def entry(self, blank: Entry, scale: float) -> Entry:
        has_use = self.held - self.unknown > TOUCHING or not self.unknown
        is_observed = blank.kind is not EntryKind.UNOBSERVED
        return blank._replace(
            start_time=self.start,
            end_time=self.end,
            held_seconds=self.held * scale,
            busy_seconds=self.busy if has_use else None,
            idle_seconds=self.idle * scale if has_use and is_observed else None,
            unknown_seconds=(self.unknown if is_observed else self.held) * scale,
            energy_joules=self.energy,
        )


class CardBook:
    """A divided card's energy is not split among its instances. It is all the remainder's."""

    def __init__(
        self,
        each: CardHour,
        tenures: Sequence[Tenure],
        gauges: DeviceGauges,
        meter: CardMeter | None,
        pods: PodDirectory,
    ) -> None:
        self._of, self._gauges, self._meter, self._pods = each, gauges, meter, pods
        self._blank = blank_entry(each.card, each.node, each.model)._replace(
            hour=each.hour, card_memory_bytes=gauges.card_memory.get(each.card)
        )
        self.there = united(tenure.spell[:2] for tenure in tenures)
        self._accounts: dict[Entry, _Account] = defaultdict(_Account)
        self._sharers: dict[Entry, _Account] = defaultdict(_Account)
        self._free, self._has_unsized = _Account(), False
        divided = united(tenure.spell[:2] for tenure in tenures if tenure.device.instance)
        self._free.energy = sum(self._joules(span, None) for span in divided)
        for device, spell, tenancy in tenures:
            # While it has instances, a series of the card itself only repeats theirs.
            for span in outside(spell[:2], () if device.instance else divided):
                self._book(device, Spell(*span, spell.holders, spell.busy), tenancy)

    def _joules(self, span: Span, holder: Holder | None) -> float:
        if self._meter and (counted := self._meter.joules(*span)) is not None:
            return counted
        power, card, hour = self._gauges.power, Device(self._of.card.name), self._of.hour
        watts = power.of(card, holder, hour) or power.mean_of_all(card, hour)
        return math.nan if watts is None else watts * (span[1] - span[0])

    def _container(self, device: Device, holder: Holder, spell: Spell, sharing: Sharing) -> Entry:
        blank = self._blank._replace(mig_profile=device.profile, sharing=sharing)
        return held_by(blank, holder, (spell.start + spell.end) / 2, self._pods)

    def _sized(self, entry: Entry, device: Device, holder: Holder, compute: float) -> Entry:
        gauges, hour = self._gauges, self._of.hour
        p95 = next((found for each in gauges.p95 if (found := each.of(device, holder, hour)) is not None), None)
        memory = gauges.memory.of(device, holder, hour)
        return (
            entry if p95 is memory is None else entry._replace(peak_memory_bytes=memory, busy_p95=p95 and p95 * compute)
        )

    def _book(self, device: Device, spell: Spell, tenancy: Tenancy) -> None:
        model, holder = self._blank.model, next(iter(spell.holders), None)
        share, compute = (size(device.profile, model) if device.instance else 1.0 for size in (mig_share, mig_fraction))
        if tenancy is Tenancy.SHARED or share is None:
            for each in spell.holders:
                self._sharers[self._container(device, each, spell, Sharing.SHARED)].reach(spell.start, spell.end)
        if share is None or compute is None:
            self._has_unsized |= tenancy is not Tenancy.FREE
            return
        if tenancy is Tenancy.FREE:
            account = self._free
        elif holder and tenancy is Tenancy.WHOLE:
            container = self._container(device, holder, spell, Sharing.EXCLUSIVE)
            account = self._accounts[self._sized(container, device, holder, compute)]
        else:
            account = self._accounts[self._blank._replace(kind=_KINDS[tenancy])]
        account.add(spell, share, compute, self._gauges.video.of(device, holder, self._of.hour) or 0.0)
        if not device.instance:
            account.energy += self._joules(spell[:2], holder)
        elif account is not self._free:
            account.energy = math.nan

    def entries(self) -> Iterator[Entry]:
        if not self.there:
            return
        capacity, extent = sum(end - start for start, end in self.there), (self.there[0][0], self.there[-1][1])
        # Instances' shares are of compute or of memory, whichever is more, so together they can exceed the card.
        taken = sum(each.held for each in self._accounts.values())
        scale, left = capacity / max(taken, capacity), max(capacity - taken, 0.0)
        yield from (account.entry(blank, scale) for blank, account in self._accounts.items())
        yield from (blank._replace(start_time=own.start, end_time=own.end) for blank, own in self._sharers.items())
        if self._has_unsized:  # a held instance whose profile does not tell its size
            unsized, left = _Account(*extent, held=left, unknown=left, energy=math.nan), 0.0
            yield unsized.entry(self._blank._replace(kind=EntryKind.UNOBSERVED), 1.0)
        self._free.reach(*extent)
        free = self._free.entry(self._blank._replace(kind=EntryKind.UNALLOCATED), 1.0)
        yield free._replace(held_seconds=left, idle_seconds=None, unknown_seconds=None)
