"""Running totals for containers, queues and cards. Pure: time is passed in."""

from collections import Counter, deque
from collections.abc import Iterable
from dataclasses import dataclass, field

from gpuledger.reader.attribution import Charge, Split
from gpuledger.schema import ContainerLabels, HoldingLabels

WINDOW = 60.0  # of the mean gauges, and of the offset between use above a share and idle time
CONTAINER_RETENTION = 300.0  # so that a scrape catches an ended container's last counts
QUEUE_RETENTION = 24 * 3600.0
_IN_USE = 0.005  # of the card; less is below the driver's resolution


class Totals(dict[str, float]):
    """Counters by their names' endings. One that has never been known is not there."""

    def add(self, name: str, amount: float | None) -> None:
        if amount is not None:
            self[name] = self.get(name, 0.0) + amount


class Mean:
    """The mean of what was observed in the last WINDOW."""

    def __init__(self) -> None:
        self._parts: deque[tuple[float, float, float]] = deque()

    def add(self, now: float, seconds: float, value: float | None) -> None:
        if value is not None and seconds:
            self._parts.append((now, seconds, value * seconds))
        while self._parts and self._parts[0][0] <= now - WINDOW + 1e-6:
            self._parts.popleft()

    @property
    def value(self) -> float | None:
        return sum(part[2] for part in self._parts) / sum(part[1] for part in self._parts) if self._parts else None


@dataclass(slots=True)
class ContainerAccount:
    charge: Charge
    seen_at: float
    totals: Totals = field(default_factory=Totals)
    mean: Mean = field(default_factory=Mean)
    last_used: float | None = None
    idle_for: float | None = None
    surplus: deque[list[float]] = field(default_factory=deque)  # [when, seconds busy above the share]
    is_live: bool = True

    def idle_seconds(self, now: float, shortfall: float) -> float:
        """Held less busy, never negative. Flooring each interval by itself would count sampling noise as idle."""
        while self.surplus and self.surplus[0][0] < now - WINDOW:
            self.surplus.popleft()
        if shortfall < 0:
            self.surplus.append([now, -shortfall])
        while shortfall > 0 and self.surplus:
            offset = min(shortfall, self.surplus[0][1])
            shortfall -= offset
            self.surplus[0][1] -= offset
            if self.surplus[0][1] <= 0:
                self.surplus.popleft()
        return max(shortfall, 0.0)


@dataclass(slots=True)
class QueueAccount:
    seen_at: float
    totals: Totals = field(default_factory=Totals)


@dataclass(slots=True)
class CardAccount:
    split: Split
    totals: Totals = field(default_factory=Totals)
    mean: Mean = field(default_factory=Mean)
    unattributed: Mean = field(default_factory=Mean)
    host: Mean = field(default_factory=Mean)
    xids: Counter[int] = field(default_factory=Counter)


def _times(ratio: float | None, seconds: float) -> float | None:
    return None if ratio is None else ratio * seconds


class Ledger:
    def __init__(self) -> None:
        self.containers: dict[tuple[ContainerLabels, HoldingLabels], ContainerAccount] = {}
        self.queues: dict[tuple[str, str, str], QueueAccount] = {}
        self.cards: dict[str, CardAccount] = {}
        self._busy, self._unattributed = Mean(), Mean()

    @property
    def attributed_ratio(self) -> float | None:
        busy = self._busy.value
        return 1 - (self._unattributed.value or 0) / busy if busy else None

    def _book_card(self, split: Split, now: float, seconds: float) -> None:
        account = self.cards.get(split.card.uuid) or self.cards.setdefault(split.card.uuid, CardAccount(split))
        account.split = split
        account.mean.add(now, seconds, split.busy)
        account.unattributed.add(now, seconds, split.unattributed)
        account.host.add(now, seconds, split.host)
        account.xids.update(split.card.xids)
        totals = account.totals
        totals.add("capacity_seconds_total", seconds)
        totals.add("busy_seconds_total", _times(split.busy, seconds))
        totals.add("unattributed_seconds_total", _times(split.unattributed, seconds))
        totals.add("unobserved_seconds_total", seconds if split.busy is None else 0.0)
        totals.add("energy_joules_total", split.energy)
        totals.add("unattributed_energy_joules_total", split.unattributed_energy)

    def _book_charge(self, charge: Charge, wall: float, now: float, seconds: float) -> None:
        container = charge.holding.container
        key = (container.labels, charge.labels)
        account = self.containers.get(key) or self.containers.setdefault(key, ContainerAccount(charge, now))
        account.charge, account.seen_at, account.is_live = charge, now, not charge.has_ended
        account.mean.add(now, seconds, charge.busy)
        held, busy = _times(charge.held, seconds), _times(charge.busy, seconds)
        is_reserved = container.is_placeholder and not busy
        amounts = {"held_seconds_total": held, "busy_seconds_total": busy, "energy_joules_total": charge.energy}
        if held is not None:
            amounts["unobserved_seconds_total"] = held if busy is None and not is_reserved else 0.0
            if busy is not None:
                amounts["idle_seconds_total"] = 0.0 if is_reserved else account.idle_seconds(now, held - busy)
        if charge.busy is not None and charge.busy >= _IN_USE:
            account.last_used, account.idle_for = wall, 0.0
        elif charge.busy is not None and not is_reserved and not container.is_starting:
            account.idle_for = (account.idle_for or 0.0) + seconds

        labels = container.labels
        queue_key = (labels.node, labels.namespace, labels.queue)
        queue = self.queues.get(queue_key) or self.queues.setdefault(queue_key, QueueAccount(now))
        queue.seen_at = now
        queue.totals.add("reserved_seconds_total", held if is_reserved else 0.0)
        for name, amount in amounts.items():
            account.totals.add(name, amount)
            queue.totals.add(name, amount)

    def book(self, splits: list[Split], unplaced: Iterable[Charge], wall: float, now: float, seconds: float) -> None:
        for account in self.containers.values():
            account.is_live = False
        for split in splits:
            self._book_card(split, now, seconds)
        for charge in (*(charge for split in splits for charge in split.charges), *unplaced):
            self._book_charge(charge, wall, now, seconds)
        self._busy.add(now, seconds, sum(split.busy or 0 for split in splits))
        self._unattributed.add(now, seconds, sum(split.unattributed or 0 for split in splits))
        self.containers = {
            key: each for key, each in self.containers.items() if now - each.seen_at <= CONTAINER_RETENTION
        }
        self.queues = {key: each for key, each in self.queues.items() if now - each.seen_at <= QUEUE_RETENTION}
