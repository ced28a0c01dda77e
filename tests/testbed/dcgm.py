"""A stand-in for dcgm-exporter: the truth of a `World`, as a store would have it from the exporter.

    world = World([Machine([Hold("train", (1, 3))], cards=2)])
    exporter = Exporter(world, names="4.9", scrape="honoured")
    store_of(world, exporter)      # both; or `store_of(exporter)`, or `exporter.series()` for a real store

Times are hours since EPOCH. A hold's pod is JOB-0 and its container `main`, and UUIDs are the reader's.
Names and units are written out here, apart from the product's. tests/samples holds them to real scrapes.
"""

import zlib
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from gpuledger.simulator.store import SimulatedStore
from tests.testbed.dcgm_kube_state import NAMESPACE, SERVICE, kube_state_series, slices_of
from tests.testbed.histories import BUSY_WATTS, EPOCH, HOST_WATTS, Life, Scraper, World, _as_stored

MIB = 2**20
CARD_BYTES, RESERVED_BYTES = 81559 * MIB, 552 * MIB
USED_BYTES = 28672 * MIB  # by a holder of a whole card. Another uses its share of this.
TENSOR_PART, SM_PART = 0.4, 0.8  # of the busy figure
# The name up to 4.8, that from 4.9 and that of 1.x; and how many of the old unit make one of the new.
NAMES = {
    "util": ("DEV_GPU_UTIL", "DEV_GPU_UTIL_RATIO", "gpu_utilization", 100),
    "encoder": ("DEV_ENC_UTIL", "DEV_ENC_UTIL_RATIO", "enc_utilization", 100),
    "decoder": ("DEV_DEC_UTIL", "DEV_DEC_UTIL_RATIO", "dec_utilization", 100),
    "used": ("DEV_FB_USED", "DEV_FB_USED_BYTES", "fb_used", 1 / MIB),
    "free": ("DEV_FB_FREE", "DEV_FB_FREE_BYTES", "fb_free", 1 / MIB),
    "reserved": ("DEV_FB_RESERVED", "DEV_FB_RESERVED_BYTES", "", 1 / MIB),
    "total": ("DEV_FB_TOTAL", "DEV_FB_CAPACITY_BYTES", "", 1 / MIB),
    "power": ("DEV_POWER_USAGE", "DEV_BOARD_POWER_WATTS", "power_usage", 1),
    "energy": ("DEV_TOTAL_ENERGY_CONSUMPTION", "DEV_GPU_ENERGY_JOULES_TOTAL", "total_energy_consumption", 1000),
    "engine": ("PROF_GR_ENGINE_ACTIVE", "PROF_GR_ENGINE_UTIL_RATIO", "fi_prof_gr_engine_active", 1),
    "tensor": ("PROF_PIPE_TENSOR_ACTIVE", "PROF_TENSOR_UTIL_RATIO", "fi_prof_pipe_tensor_active", 1),
    "sm": ("PROF_SM_ACTIVE", "PROF_SM_UTIL_RATIO", "fi_prof_sm_active", 1),
}
PROFILING = ("engine", "tensor", "sm")
_OF_THE_CARD = ("power", "energy")
_PER_POD = ("util", "used")
_NOBODY = ()


def store_of(*sources):
    """Of anything that has `series()`."""
    store = SimulatedStore()
    for source in sources:
        for name, labels, times, values in source.series():
            store.add(name, labels, times.tolist(), values.tolist())
    return store


def _chance(key, numbers):
    """From 0 to 1, and the same for the same key and number, so that replicas agree. This is SplitMix64's mixing."""
    bits = numbers.astype(np.int64).astype(np.uint64) + np.uint64(zlib.crc32(repr(key).encode()) << 32)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return (bits >> np.uint64(11)) / 2.0**53


def _during(times, span):
    return slice(*np.searchsorted(times, span))


@dataclass
class Exporter:
    """One on each machine. It takes the world's `stored`, `down` and `interval`, but not its readers' lives."""

    world: World
    # "both" is old and 4.9 at once. "1.x" has the old labels too: uuid, pod_name, pod_namespace and container_name.
    names: Literal["old", "4.9", "1.x", "both"] = "old"
    # A ServiceMonitor with honor_labels false, or true; only job and instance; or as on AKS, with no pod and no UUID.
    scrape: Literal["exported", "honoured", "static", "azure"] = "exported"
    host: Literal["node", "pod", "none"] = "node"
    # How a card whose holds have shares under 1 is shown. "one" names a holder at random at each scrape; "vgpu" and
    # "dra" copy the card's value to each; "per-pod" is "vgpu", but `util` and `used` have a series for the card, with
    # no holder, and one with each pod's own value. As in the exporter, "per-pod" and "dra" mark whole cards too.
    sharing: Literal["one", "vgpu", "dra", "per-pod"] = "one"
    # By UUID, the profiles of a card's instances. A hold takes the first free one of its share: 3 / 7 for "3g.40gb".
    # An instance has no `util`, so ask for `profiling`.
    mig: Mapping[str, Sequence[str]] = field(default_factory=dict)
    mig_card: bool = False  # power and energy are on a series of the card, and not repeated on each instance
    fields: Collection[str] = ("util", "used", "free", "power", "energy")  # keys of NAMES
    profiling: bool = False  # adds PROFILING, which are steady means
    up: bool = True
    kube_state: bool = True  # each pod is owned by a Job of its hold's name
    pod_labels: bool = False  # kube-state-metrics gives the queue and the team
    unnamed: Collection[str] = ()  # jobs that use their cards, and that the exporter does not name
    # Seconds for which a hold is all on, or all off. `util` and `power` are snapshots of that. With 0 they are means.
    burst: float = 0.0
    seed: int = 0
    collection: float = 0.0  # seconds for which a reading is kept. With 0 each scrape has a new one.
    driver_loads: Sequence[float] = (-500.0,)  # the energy counter is 0 at each
    scrapers: Sequence[Scraper] = (Scraper((), phase=11.0),)  # their `honours` is not used: see `scrape`
    lives: Mapping[str, Sequence[Life]] = field(default_factory=dict)  # by node, where it is not one pod for ever

    def store(self):
        return store_of(self)

    def series(self):
        """Name, labels, Unix times and values, as `World.series` gives them."""
        for scraper in self.scrapers:
            for machine in self.world.machines:
                for life in self.lives_on(machine):
                    times = self.world._scrapes(scraper, life)[0]
                    moments, target = (EPOCH + times * 3600).round(3), self._target(machine, life, scraper)
                    if self.up and times.size:
                        yield "up", _as_stored({}, target, True), moments, np.ones(len(times))
                    for name, own, there, values in self._exported(machine, life, times):
                        if moments[there].size:
                            yield name, self._stored(own, target), moments[there], values
            if self.kube_state:
                yield from kube_state_series(self, scraper)

    def lives_on(self, machine):
        return self.lives.get(machine.node, [Life(pod="0")])

    def pod_of(self, machine, life):
        """The exporter's pod: its name and address."""
        number = zlib.crc32(f"{machine.serial}/{machine.node}/{life.pod}".encode())
        return f"{SERVICE}-{number:08x}", f"10.{number >> 16 & 255}.{number >> 8 & 255}.{number & 255}"

    def _target(self, machine, life, scraper):
        pod, address = self.pod_of(machine, life)
        target = {"job": SERVICE, "instance": machine.node if self.scrape == "azure" else f"{address}:9400"}
        if self.scrape in ("exported", "honoured"):
            target |= {"namespace": NAMESPACE, "pod": pod, "container": SERVICE}
            target |= {"service": SERVICE, "endpoint": "gpu-metrics"}
        return target | {"cluster": machine.cluster} | dict(scraper.labels)

    def _stored(self, own, target):
        if self.scrape == "azure":
            own = {"gpu": own["gpu"]}
        elif self.names == "1.x":
            old = {"UUID": "uuid", "pod": "pod_name", "namespace": "pod_namespace", "container": "container_name"}
            own = {old.get(name, name): value for name, value in own.items()}
        return _as_stored(own, target, self.scrape == "honoured")

    def _spelled(self, key, values):
        old, new, oldest, factor = NAMES[key]
        in_old_units = values.round(6) if factor == 1 else np.rint(values * factor)
        if self.names in ("old", "both"):
            yield f"DCGM_FI_{old}", in_old_units
        if self.names in ("4.9", "both"):
            yield f"DCGM_FI_{new}", in_old_units / factor
        if self.names == "1.x" and oldest:
            yield f"dcgm_{oldest}", in_old_units

    def _exported(self, machine, life, times):
        """Each metric with its own labels, the scrapes that have it, and its values in those."""
        read_at = times * 3600 // self.collection * self.collection / 3600 if self.collection else times
        host = {"node": machine.node, "pod": self.pod_of(machine, life)[0], "none": ""}[self.host]
        wanted = dict.fromkeys((*self.fields, *(PROFILING if self.profiling else ())))
        for card in range(machine.cards):
            labels = {"gpu": str(card), "UUID": machine.uuid(card), "device": f"nvidia{card}"}
            labels |= {"pci_bus_id": f"00000000:{card + 1:02X}:00.0", "modelName": machine.model}
            labels["hostname" if self.names == "4.9" else "Hostname"] = host
            holds = [each for each in machine.holds if each.card == card]
            for instance, on_it, figures in self._devices(machine.uuid(card), holds, read_at):
                holders = list(self._holders(machine, card, on_it, times))
                for key in (each for each in wanted if each in figures):
                    for holder, there, values in self._shown(key, figures[key], holders, on_it, read_at):
                        for name, spelled in self._spelled(key, values[there]):
                            yield name, labels | instance | dict(holder), there, spelled

    def _devices(self, uuid, holds, times):
        """The card or its instances: labels, holds, and figures in ratios, bytes, watts and joules."""
        whole = self._figures(holds, times, 1.0) | {"energy": self._energy(holds, times)}
        if uuid not in self.mig:
            yield {}, holds, whole
            return
        of_the_card = {key: whole[key] for key in _OF_THE_CARD}
        if self.mig_card:
            yield {}, [], of_the_card
        left = sorted(holds, key=lambda each: each.span)
        for number, profile in enumerate(self.mig[uuid], 1):
            share, taken = slices_of(profile) / 7, []
            for hold in list(left):
                if abs(hold.share - share) < 0.01 and (not taken or taken[-1].span[1] <= hold.span[0]):
                    taken.append(left.pop(left.index(hold)))
            figures = self._figures(taken, times, share)
            figures = {key: figures[key] for key in (*PROFILING, "used", "free", "reserved", "total")}
            labels = {"GPU_I_ID": str(number), "GPU_I_PROFILE": profile}
            if self.scrape != "azure" or number == 1:  # a store keeps the first of samples with the same labels
                yield labels, taken, figures | ({} if self.mig_card else of_the_card)
        assert not left, f"no instance of {uuid} is free for {left}"

    def _figures(self, holds, times, size):
        """Of a device that is this part of a card."""
        mean, seen, used = np.zeros((3, len(times)))
        for hold in holds:
            held, share = _during(times, hold.span), hold.share / size
            mean[held] += share * hold.duty
            used[held] += hold.share * USED_BYTES
            chance = _chance((self.seed, hold), times[held] * 3600 // self.burst) if self.burst else None
            seen[held] += share * (hold.duty if chance is None else chance < hold.duty)
        none = np.zeros(len(times))
        total, reserved = none + CARD_BYTES * size, none + RESERVED_BYTES * size
        return {
            "util": seen,
            "encoder": none,
            "decoder": none,
            "power": HOST_WATTS + seen * BUSY_WATTS,
            "used": used,
            "free": total - reserved - used,
            "reserved": reserved,
            "total": total,
            "engine": mean,
            "tensor": mean * TENSOR_PART,
            "sm": mean * SM_PART,
        }

    def _energy(self, holds, times):
        loads = np.array(self.driver_loads)
        since = loads[(np.searchsorted(loads, times, side="right") - 1).clip(min=0)]
        edges = np.unique([-2e4, 2e4, *(edge for each in holds for edge in each.span)])
        watts = np.full(len(edges) - 1, float(HOST_WATTS))
        for hold in holds:
            watts[_during(edges, hold.span)] += hold.share * hold.duty * BUSY_WATTS
        joules = np.concatenate([[0], np.cumsum(watts * np.diff(edges) * 3600)])
        return (np.interp(times, edges, joules) - np.interp(since, edges, joules)).clip(min=0)

    def _holders(self, machine, card, holds, times):
        """The labels of each, with the scrapes that name it. The last is nobody."""
        named = [each for each in holds if each.job not in self.unnamed and self.scrape != "azure"]
        there, count = defaultdict(lambda: np.zeros(len(times), dtype=bool)), np.zeros(len(times), dtype=int)
        for hold in named:
            count[_during(times, hold.span)] += 1
        turn = (_chance((self.seed, machine.uuid(card)), np.rint(times * 3600)) * count).astype(int)
        for replica, hold in enumerate(named):
            labels = {"namespace": hold.namespace, "pod": f"{hold.job}-0", "container": "main"}
            if self.sharing == "dra":
                labels |= {"dra_claim_name": f"claim-{card}", "dra_claim_namespace": hold.namespace}
                labels |= {"dra_device_name": f"gpu-{card}", "dra_driver_name": "gpu.nvidia.com"}
                labels["dra_pool_name"] = machine.node
            elif self.sharing != "one" and hold.share < 1 and machine.uuid(card) not in self.mig:
                labels["vgpu"] = str(replica)
            held = _during(times, hold.span)
            there[tuple(labels.items())][held] |= turn[held] == 0 if self.sharing == "one" else True
            turn[held] -= 1
        yield from ((labels, np.flatnonzero(scrapes)) for labels, scrapes in there.items())
        yield _NOBODY, np.flatnonzero(count == 0)

    def _shown(self, key, values, holders, holds, times):
        if self.sharing != "per-pod" or key not in _PER_POD:
            yield from ((holder, there, values) for holder, there in holders)
            return
        yield _NOBODY, slice(None), values
        for holder, there in holders[:-1]:
            job = dict(holder)["pod"].removesuffix("-0")
            own = self._figures([each for each in holds if each.job == job], times, 1.0)[key]
            yield (*holder, ("pod_uid", f"uid-{job}")), there, own
