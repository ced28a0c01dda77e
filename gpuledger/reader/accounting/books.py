"""Running totals for containers, queues and cards. Pure: time is passed in."""

from collections import Counter, deque
from collections.abc import Iterable
from dataclasses import dataclass, field

from gpuledger.metrics import Metric
from gpuledger.reader.accounting.charges import Charge, Split
from gpuledger.reader.accounting.other_work import card_engines
from gpuledger.schema import ContainerLabels, HoldingLabels

WINDOW = 60.0  # of the mean gauges, and of the offset between use above a share and idle time
CONTAINER_RETENTION = 300.0  # so that a scrape catches an ended container's last counts
QUEUE_RETENTION = 24 * 3600.0
_ENDINGS: dict[str, str] = {metric: metric.ending for metric in Metric}


class Totals(dict[str, float]):
    """Counters by their names' endings. One that has never been known is not there."""

    def add(self, name: str, amount: float | None) -> None:
        """`name` is a Metric, or its ending."""
        if amount is not None:
            ending = _ENDINGS.get(name, name)
            self[ending] = self.get(ending, 0.0) + amount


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
        seconds = amount = 0.0
        for _, length, part in self._parts:
            seconds += length
            amount += part
        return amount / seconds if seconds else None

    @property
    def least(self) -> float | None:
        return min((part[2] / part[1] for part in self._parts), default=None)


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
    encoder: Mean = field(default_factory=Mean)
    decoder: Mean = field(default_factory=Mean)
    pending_for: float | None = None

    def note_use(self, charge: Charge, wall: float, seconds: float, is_reserved: bool) -> None:
        """Before `charge` replaces the last one. Idle time runs only while nothing at all shows use."""
        container, before = charge.holding.container, self.charge.memory
        has_reallocated = None not in (before, charge.memory) and before != charge.memory
        if charge.busy or charge.other_work:
            self.last_used, self.idle_for = wall, 0.0
        elif is_reserved or container.is_starting:
            pass
        elif charge.may_have_worked or has_reallocated:
            self.idle_for = 0.0
        elif charge.at_work is not None:
            self.idle_for = (self.idle_for or 0.0) + seconds
        if not container.is_starting or is_reserved:
            self.pending_for = None
        elif container.placed_at:  # which outlasts a restart of the reader
            self.pending_for = max(wall - container.placed_at, 0.0)
        else:
            self.pending_for = (self.pending_for or 0.0) + seconds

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
    encoder: Mean = field(default_factory=Mean)
    decoder: Mean = field(default_factory=Mean)
    unheld_memory: Mean = field(default_factory=Mean)
    seen_at: float = 0.0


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
        account.split, account.seen_at = split, now
        engines = card_engines(split.card)
        account.encoder.add(now, seconds, engines.encoder)
        account.decoder.add(now, seconds, engines.decoder)
        account.unheld_memory.add(now, seconds, split.unheld_memory)
        account.mean.add(now, seconds, split.busy)
        account.unattributed.add(now, seconds, split.unattributed)
        account.host.add(now, seconds, split.host)
        account.xids.update(split.card.xids)
        totals = account.totals
        totals.add(Metric.CARD_CAPACITY_SECONDS, seconds)
        totals.add(Metric.CARD_BUSY_SECONDS, _times(split.busy, seconds))
        totals.add(Metric.CARD_UNATTRIBUTED_SECONDS, _times(split.unattributed, seconds))
        inferred = sum(each.held or 0 for each in split.charges if each.holding.is_inferred)
        unobserved = 1.0 if split.busy is None else split.unobserved_holding + inferred
        totals.add(Metric.CARD_UNOBSERVED_SECONDS, unobserved * seconds)
        totals.add(Metric.CARD_UNOBSERVED_HOLDING_SECONDS, split.unobserved_holding * seconds)
        totals.add(Metric.CARD_ENERGY, split.energy)
        totals.add(Metric.CARD_UNATTRIBUTED_ENERGY, split.unattributed_energy)

    def _book_charge(self, charge: Charge, wall: float, now: float, seconds: float) -> None:
        container = charge.holding.container
        key = (container.labels, charge.labels)
        account = self.containers.get(key) or self.containers.setdefault(key, ContainerAccount(charge, now))
        held, busy, at_work = (_times(ratio, seconds) for ratio in (charge.held, charge.busy, charge.at_work))
        is_reserved = container.is_placeholder and not busy
        account.note_use(charge, wall, seconds, is_reserved)
        account.charge, account.seen_at, account.is_live = charge, now, not charge.has_ended
        account.mean.add(now, seconds, charge.busy)
        account.encoder.add(now, seconds, charge.engines and charge.engines.encoder)
        account.decoder.add(now, seconds, charge.engines and charge.engines.decoder)
        amounts = {Metric.HELD_SECONDS: held, Metric.BUSY_SECONDS: busy, Metric.ENERGY: charge.energy}
        if held is not None:
            amounts[Metric.UNOBSERVED_SECONDS] = held if at_work is None and not is_reserved else 0.0
            if at_work is not None:
                amounts[Metric.IDLE_SECONDS] = 0.0 if is_reserved else account.idle_seconds(now, held - at_work)

        labels = container.labels
        queue_key = (labels.node, labels.namespace, labels.queue)
        queue = self.queues.get(queue_key) or self.queues.setdefault(queue_key, QueueAccount(now))
        queue.seen_at = now
        queue.totals.add(Metric.QUEUE_RESERVED_SECONDS, held if is_reserved else 0.0)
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
        self.cards = {key: each for key, each in self.cards.items() if now - each.seen_at <= CONTAINER_RETENTION}
        self.queues = {key: each for key, each in self.queues.items() if now - each.seen_at <= QUEUE_RETENTION}
