"""One card's interval, split among containers. Pure.

Whatever the driver and the allocators say, containers + unattributed = the card, for busy time and for energy, and the
held shares sum to at most 1.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from gpuledger.reader.accounting.busy_time import BusyTime
from gpuledger.reader.accounting.charges import Charge, Sheet, Split, spread, why_missing
from gpuledger.reader.accounting.other_work import charge_other_work
from gpuledger.reader.accounting.recent import Recent
from gpuledger.reader.holdings.ownership import Holding, Scene
from gpuledger.reader.nvml.reading import Card, Process
from gpuledger.reader.nvml.samples import Cleaned, clean
from gpuledger.schema import BusyBasis, Problem
from gpuledger.workloads.sharing import mig_fraction

_NO_HISTORY = Recent()


def _mps_servers(sheet: Sheet, scene: Scene, pids: Iterable[int], clients: set[int]) -> set[int]:
    """Any process can take the server's name. One in a holder's container with no client is charged as usual."""
    return {
        pid
        for pid in pids
        if (place := scene.naming.places.get(pid)) and place.is_mps_server and pid not in clients
        if clients or not sheet.is_holder(scene.owners.get(pid))
    }


def _charge_memory(sheet: Sheet, scene: Scene, cleaned: Cleaned, processes: Sequence[Process]) -> dict[int, Charge]:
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


def _unheld_memory(sheet: Sheet, scene: Scene, card: Card, cleaned: Cleaned) -> int | None:
    """What stays in use when every holder has gone. A holding that is not known may explain any of it."""
    is_blind = scene.sees_one_pod or not scene.holdings_are_current or Problem.API_SERVER in scene.problems
    if is_blind or cleaned.processes is None or not cleaned.list_is_whole or not scene.naming.lists_joined:
        return None
    entitled = [each.memory for each in sheet.charges if each.processes and (each.is_holder or each.held is None)]
    if None in entitled:
        return None
    used = sum(each.memory or 0 for each in cleaned.processes) if card.memory_used is None else card.memory_used
    return max(used - sum(filter(None, entitled)), 0)


def _note_instances_work(card: Card, by_pid: Mapping[int, Charge]) -> None:
    """An instance can hold more of the card's memory than of its compute slices. Flat out, none of it is idle."""
    for instance in card.instances or ():
        engines = card.instance_engines.get(instance.uuid)
        level = max(instance.busy or 0, engines.busiest if engines else 0)
        users = (by_pid.get(each.pid) for each in card.processes or () if each.instance == instance.uuid)
        for charge in {id(charge): charge for charge in users if charge}.values():
            charge.engines = max(filter(None, (charge.engines, engines)), key=lambda each: each.busiest, default=None)
            charge.other_work += level * (charge.held or 0) / max(charge.devices or 0, 1)


def _charge_instances(sheet: Sheet, card: Card, by_pid: Mapping[int, Charge]) -> float | None:
    """MIG has no figure for a process. A GPU instance's time goes to the containers that have it open."""
    instances = card.instances or []
    parts = [(each, mig_fraction(each.profile, card.model)) for each in instances]
    if not instances or any(each.busy is None or part is None for each, part in parts):
        sheet.fill(None, why_missing(card, "busy" if instances else "processes"))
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
            spread(users, share, BusyBasis.INSTANCE if is_sole else BusyBasis.ESTIMATED)
    _note_instances_work(card, by_pid)
    for charge in sheet.charges:
        if charge.busy is None:
            charge.busy, charge.basis = (
                (0.0, BusyBasis.INSTANCE) if charge.processes == 0 else (None, BusyBasis.UNJOINED)
            )
    return sum(busy.values())


def _note_servers_work(sheet: Sheet, scene: Scene, servers: Iterable[int], clients: Sequence[Charge]) -> None:
    """A holder that runs the MPS server for other containers is charged none of their time, and is not idle."""
    served = sum({id(each): each.busy or 0 for each in clients}.values())
    for pid in servers:
        if (owner := scene.owners.get(pid)) and sheet.is_holder(owner):
            charge = sheet.charge_for(owner)
            charge.other_work = max(charge.other_work, served)


def _scale_held(charges: Sequence[Charge]) -> float:
    total = sum(charge.held or 0 for charge in charges)
    if total <= 1 + 1e-9:
        return 0.0
    for charge in charges:
        charge.held = charge.held and charge.held / total
        if charge.holding.memory is None:
            charge.memory_held = charge.memory_held and charge.memory_held / total
    return total - 1


def attribute(
    card: Card, scene: Scene, released: Sequence[Holding], is_observed: bool, recent: Recent = _NO_HISTORY
) -> Split:
    """`released` were held a round ago. Unless `is_observed`, the samples do not cover the interval."""
    sheet = Sheet(card, scene)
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
    split.unheld_memory = _unheld_memory(sheet, scene, card, cleaned)

    if not is_observed:
        split.basis = why_missing(card, "busy")
        sheet.fill(None, split.basis)
    elif card.instances is not None:
        split.busy = _charge_instances(sheet, card, by_pid)
        split.basis = why_missing(card, "busy") if split.busy is None else BusyBasis.INSTANCE
    elif cleaned.busy is None:
        split.basis = why_missing(card, "busy")
        sheet.fill(None, split.basis)
    else:
        split.busy, split.basis = cleaned.busy, BusyBasis.MEASURED if card.is_measured else BusyBasis.ESTIMATED
        clients = [by_pid[pid] for pid in sorted(client_pids) if pid in by_pid]
        split.host = BusyTime(sheet, scene, card, cleaned, cleaned.busy, servers, clients, recent).charge()
        charge_other_work(sheet, scene, card)
        _note_servers_work(sheet, scene, servers, clients)
        for charge in () if card.is_measured else sheet.charges:
            if charge.busy is not None and (charge.busy or charge.processes != 0):
                charge.basis, charge.is_glimpsed = BusyBasis.ESTIMATED, card.is_snapshot
    return split


def attribute_unplaced(scene: Scene, splits: Sequence[Split]) -> list[Charge]:
    """Holdings whose card is not known. A sidecar's container that has opened no card has used none."""
    sheet = Sheet(Card(""), scene)
    for holding in scene.holdings:
        if not holding.card:
            sheet.hold(holding)
    all_listed = bool(splits) and all(split.card.processes is not None for split in splits)
    if scene.sees_one_pod and scene.naming.lists_joined and all_listed:
        for charge in sheet.charges:
            charge.busy, charge.basis, charge.memory, charge.processes = 0.0, BusyBasis.MEASURED, 0, 0
    sheet.fill(None, BusyBasis.UNJOINED)
    return sheet.charges


def mark_unobserved_holdings(scene: Scene, splits: Sequence[Split], unplaced: Sequence[Charge]) -> None:
    """What nobody is known to hold is free only if every holding is known. One with no card could be on any."""
    is_blind = not scene.holdings_are_current or any(each.held is None for each in unplaced)
    rests = [max(1 - sum(each.held or 0 for each in split.charges), 0.0) for split in splits]
    # That much of the rest is counted already, as held.
    counted = min(sum(each.held or 0 for each in unplaced) / sum(rests), 1.0) if sum(rests) else 0.0
    for split, rest in zip(splits, rests, strict=True):
        if is_blind or any(each.held is None for each in split.charges):
            split.unobserved_holding = rest * (1 - counted)
