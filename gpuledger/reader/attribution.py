"""One card's interval, split among containers. Pure.

Whatever the driver and the allocators say, containers + unattributed = the card, for busy time and for energy, and the
held shares sum to at most 1.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from gpuledger.reader.reading import FORBIDDEN, UNSUPPORTED, Card, Process
from gpuledger.reader.samples import Cleaned, clean
from gpuledger.reader.scene import Container, Holding, Scene
from gpuledger.schema import Allocator, BusyBasis, HoldingLabels
from gpuledger.workloads.sharing import Sharing, mig_fraction

# The driver gives whole percents and rounds down, so each entry can be up to one point short.
_ROUNDING = 0.01
# Busy time that nothing accounts for, up to this much, does not put a holder's zero in doubt.
_NEGLIGIBLE = 0.02


@dataclass(slots=True)
class Charge:
    """One series in one interval. None is not known."""

    holding: Holding
    held: float | None
    devices: float | None
    memory_held: float | None
    has_ended: bool = False  # it let go during the interval
    busy: float | None = None
    basis: BusyBasis = BusyBasis.FAILED
    memory: int | None = None
    processes: int | None = None
    energy: float | None = None

    @property
    def labels(self) -> HoldingLabels:
        holding = self.holding
        return HoldingLabels(holding.card, holding.mig_profile, holding.sharing, holding.allocator)

    @property
    def is_holder(self) -> bool:
        return not self.has_ended and self.holding.allocator in (Allocator.DEVICE_PLUGIN, Allocator.DRA)


@dataclass(slots=True)
class Split:
    card: Card
    charges: list[Charge]
    busy: float | None = None
    basis: BusyBasis = BusyBasis.FAILED
    host: float | None = None  # the part of `unattributed` that is known to be from outside any pod
    overcommit: float = 0.0
    energy: float | None = None
    dropped: Counter[str] = field(default_factory=Counter)

    @property
    def unattributed(self) -> float | None:
        return None if self.busy is None else max(self.busy - sum(each.busy or 0 for each in self.charges), 0.0)

    @property
    def unattributed_energy(self) -> float | None:
        return None if self.energy is None else max(self.energy - sum(each.energy or 0 for each in self.charges), 0.0)


def _plus(first: float | None, second: float | None) -> float | None:
    return None if first is None or second is None else first + second


class _Sheet:
    """The charges of one card, and the way from a process to the right one."""

    def __init__(self, card: Card, scene: Scene) -> None:
        self._card, self._scene = card, scene
        self._profiles = {instance.uuid: instance.profile for instance in card.instances or ()}
        self._by_container: dict[tuple[str, ...], list[Charge]] = defaultdict(list)
        self.charges: list[Charge] = []

    def _open(self, charge: Charge) -> Charge:
        self._by_container[charge.holding.container.key].append(charge)
        self.charges.append(charge)
        return charge

    def hold(self, holding: Holding) -> None:
        memory = holding.memory
        if memory is None and not holding.mig_profile and holding.share and self._card.memory_total:
            memory = holding.share * self._card.memory_total
        new = Charge(holding, holding.share, holding.devices, memory)
        for charge in self._by_container[holding.container.key]:
            if charge.labels == new.labels:
                charge.held, charge.devices = _plus(charge.held, new.held), _plus(charge.devices, new.devices)
                charge.memory_held = _plus(charge.memory_held, memory)
                return
        self._open(new)

    def release(self, holding: Holding) -> None:
        if not self._by_container[holding.container.key]:
            self._open(Charge(holding, 0.0, 0, 0, has_ended=True))

    def is_holder(self, container: Container | None) -> bool:
        return container is not None and any(each.is_holder for each in self._by_container[container.key])

    def charge_for(self, container: Container, instance: str = "") -> Charge:
        charges, profile = self._by_container[container.key], self._profiles.get(instance, "")
        if len(charges) == 1:
            return charges[0]
        if charges:
            return next((each for each in charges if each.holding.mig_profile == profile), charges[0])
        # One that asked for a GPU, and that the kubelet shows nowhere, is a plain init container or is not resolved.
        is_placed = any(each.card and each.container.key == container.key for each in self._scene.holdings)
        unknown = not self._scene.holdings_are_current or (container.asks_for_gpu and not is_placed)
        nothing = None if unknown else 0.0
        allocator = Allocator.UNKNOWN if unknown else Allocator.NONE
        holding = Holding(container, self._card.uuid, allocator, "", nothing, nothing, profile)
        return self._open(Charge(holding, nothing, nothing, nothing))


def _mps_servers(sheet: _Sheet, scene: Scene, pids: Iterable[int], clients: set[int]) -> set[int]:
    """Any process can take the server's name. One in a holder's container with no client is charged as usual."""
    return {
        pid
        for pid in pids
        if (place := scene.naming.places.get(pid)) and place.is_mps_server and pid not in clients
        if clients or not sheet.is_holder(scene.owners.get(pid))
    }


def _charge_memory(sheet: _Sheet, scene: Scene, cleaned: Cleaned, processes: Sequence[Process]) -> dict[int, Charge]:
    if cleaned.processes is None or not scene.naming.lists_joined:
        return {}
    by_pid: dict[int, Charge] = {}
    is_whole = cleaned.list_is_whole
    for process in processes:
        if owner := scene.owners.get(process.pid):
            charge = by_pid[process.pid] = sheet.charge_for(owner, process.instance)
            used = process.memory or (process.memory if scene.naming.zero_memory_is_real else None)
            so_far = charge.memory if charge.processes else 0
            charge.memory = None if used is None or so_far is None else so_far + used
            charge.processes = (charge.processes or 0) + 1
        elif process.pid not in scene.owners and process.pid in scene.naming.places and not scene.sees_one_pod:
            is_whole = False  # it is in a pod that we have not heard of yet
    for charge in sheet.charges:
        if is_whole and charge.processes is None:
            charge.memory = charge.processes = 0
    return by_pid


def _fit(shares: Mapping[int, float], busy: float) -> dict[int, float]:
    """Scale samples that sum past the card down to it, and give back what only rounding took from them."""
    total = sum(shares.values())
    if total > busy:
        return {pid: share * busy / total for pid, share in shares.items()}
    if shares and busy - total <= _ROUNDING * len(shares) + 1e-9:
        return {pid: share + (busy - total) / len(shares) for pid, share in shares.items()}
    return dict(shares)


def _add_busy(charge: Charge, share: float, basis: BusyBasis) -> None:
    if charge.busy is None or basis is BusyBasis.ESTIMATED:
        charge.basis = basis
    charge.busy = (charge.busy or 0.0) + share


def _spread(charges: Iterable[Charge], share: float, basis: BusyBasis) -> None:
    """By what each holds, or evenly where one of them holds no known part."""
    distinct = list({id(charge): charge for charge in charges}.values())
    weights = (
        [charge.held or 0.0 for charge in distinct] if all(each.held for each in distinct) else [1.0] * len(distinct)
    )
    for charge, weight in zip(distinct, weights, strict=True):
        _add_busy(charge, share * weight / sum(weights), basis)


def _fill(sheet: _Sheet, busy: float | None, basis: BusyBasis) -> None:
    for charge in sheet.charges:
        if charge.busy is None:
            charge.busy, charge.basis = busy, basis


def _missing(card: Card, figure: str) -> BusyBasis:
    return BusyBasis.UNSUPPORTED if card.gaps.get(figure) in (UNSUPPORTED, FORBIDDEN) else BusyBasis.FAILED


def _charge_sole_user(sheet: _Sheet, scene: Scene, cleaned: Cleaned, busy: float) -> None:
    """With no samples to go by, an exclusive card's time is its holder's, unless someone else shows on it."""
    if len(sheet.charges) != 1 or not (scene.naming.lists_joined or scene.sees_one_pod):
        return
    only = sheet.charges[0]
    alone = not scene.naming.lists_joined or only.processes == len(cleaned.processes or ()) != 0
    if only.is_holder and only.holding.sharing == Sharing.EXCLUSIVE and alone:
        _add_busy(only, busy, BusyBasis.ESTIMATED)


def _charge_samples(
    sheet: _Sheet, scene: Scene, card: Card, cleaned: Cleaned, busy: float, servers: set[int], clients: list[Charge]
) -> float | None:
    """Returns the part of processes outside any pod, where that can be told."""
    naming = scene.naming
    if cleaned.shares is None or not naming.samples_joined:
        _charge_sole_user(sheet, scene, cleaned, busy)
        if naming.lists_joined and busy == 0:
            _fill(sheet, 0.0, BusyBasis.MEASURED)
        _fill(sheet, None, _missing(card, "samples") if cleaned.shares is None else BusyBasis.UNJOINED)
        return None
    host, unnamed = 0.0, 0.0 if cleaned.shares else busy
    for pid, share in _fit(cleaned.shares, busy).items():
        if pid in servers and clients:
            _spread(clients, share, BusyBasis.ESTIMATED)
        elif pid in servers or pid in naming.reused:
            unnamed += share
        elif owner := scene.owners.get(pid):
            _add_busy(sheet.charge_for(owner), share, BusyBasis.MEASURED)
        elif pid in scene.owners:
            host += share
        elif not scene.sees_one_pod or clients:
            unnamed += share
    spoiled = {owner.key for pid in cleaned.spoiled if (owner := scene.owners.get(pid))}
    for charge in sheet.charges:
        if charge.holding.container.key in spoiled:
            charge.busy, charge.basis = None, BusyBasis.FAILED
        elif charge.busy is None and unnamed > _NEGLIGIBLE:
            charge.basis = BusyBasis.UNJOINED
        elif charge.busy is None:
            charge.busy, charge.basis = 0.0, BusyBasis.MEASURED
    return host


def _charge_instances(sheet: _Sheet, scene: Scene, card: Card, by_pid: Mapping[int, Charge]) -> float | None:
    """MIG has no figure for a process. A GPU instance's time goes to the containers that have it open."""
    instances = card.instances or []
    parts = [(each, mig_fraction(each.profile, card.model)) for each in instances]
    if not instances or any(each.busy is None or part is None for each, part in parts):
        _fill(sheet, None, _missing(card, "busy" if instances else "processes"))
        return None
    busy: dict[int | None, float] = defaultdict(float)
    for instance, part in parts:
        busy[instance.gpu_instance] += (instance.busy or 0) * (part or 0)
    gpu_instances = {instance.uuid: instance.gpu_instance for instance in instances}
    for gpu_instance, share in busy.items():
        pids = [each.pid for each in card.processes or () if gpu_instances.get(each.instance) == gpu_instance]
        users = [by_pid[pid] for pid in pids if pid in by_pid]
        is_sole = len(users) == len(pids) and all(user is users[0] for user in users)
        if users:
            _spread(users, share, BusyBasis.INSTANCE if is_sole else BusyBasis.ESTIMATED)
    for charge in sheet.charges:
        if charge.busy is None:
            charge.busy, charge.basis = (
                (0.0, BusyBasis.INSTANCE) if charge.processes == 0 else (None, BusyBasis.UNJOINED)
            )
    return sum(busy.values())


def _scale_held(charges: Sequence[Charge]) -> float:
    total = sum(charge.held or 0 for charge in charges)
    if total <= 1 + 1e-9:
        return 0.0
    for charge in charges:
        charge.held = charge.held and charge.held / total
        if charge.holding.memory is None:
            charge.memory_held = charge.memory_held and charge.memory_held / total
    return total - 1


def attribute(card: Card, scene: Scene, released: Sequence[Holding], is_observed: bool) -> Split:
    """`released` were held a round ago. Unless `is_observed`, the samples do not cover the interval."""
    sheet = _Sheet(card, scene)
    for holding in scene.holdings:
        if holding.card == card.uuid:
            sheet.hold(holding)
    for holding in released:
        if holding.card == card.uuid:
            sheet.release(holding)
    cleaned = clean(card)
    split = Split(card, sheet.charges, overcommit=_scale_held(sheet.charges), dropped=cleaned.dropped)

    listed = cleaned.processes or []
    client_pids = {process.pid for process in listed if process.is_mps_client}
    servers = _mps_servers(sheet, scene, {*(each.pid for each in listed), *(cleaned.shares or ())}, client_pids)
    by_pid = _charge_memory(sheet, scene, cleaned, [process for process in listed if process.pid not in servers])

    if not is_observed:
        _fill(sheet, None, BusyBasis.FAILED)
    elif card.instances is not None:
        split.busy = _charge_instances(sheet, scene, card, by_pid)
        split.basis = _missing(card, "busy") if split.busy is None else BusyBasis.INSTANCE
    elif cleaned.busy is None:
        split.basis = _missing(card, "busy")
        _fill(sheet, None, split.basis)
    else:
        split.busy, split.basis = cleaned.busy, BusyBasis.MEASURED if card.ticks else BusyBasis.ESTIMATED
        clients = [by_pid[pid] for pid in sorted(client_pids) if pid in by_pid]
        split.host = _charge_samples(sheet, scene, card, cleaned, cleaned.busy, servers, clients)
    return split


def attribute_unplaced(scene: Scene, splits: Sequence[Split]) -> list[Charge]:
    """Holdings whose card is not known. A sidecar's container that has opened no card has used none."""
    sheet = _Sheet(Card(""), scene)
    for holding in scene.holdings:
        if not holding.card:
            sheet.hold(holding)
    all_listed = bool(splits) and all(split.card.processes is not None for split in splits)
    if scene.sees_one_pod and scene.naming.lists_joined and all_listed:
        for charge in sheet.charges:
            charge.busy, charge.basis, charge.memory, charge.processes = 0.0, BusyBasis.MEASURED, 0, 0
    _fill(sheet, None, BusyBasis.UNJOINED)
    return sheet.charges
