"""What a sidecar's pod has held and used, for its last line. Pure."""

from gpuledger.metrics import Metric
from gpuledger.reader.accounting.books import Ledger, QueueAccount, Totals
from gpuledger.units import GIB, HOUR

_KWH = 3.6e6
_NOT_KNOWN = "not known"


def _amount(value: float | None, per: float, digits: int, unit: str = "") -> str:
    return _NOT_KNOWN if value is None else f"{value / per:.{digits}f}{unit}"


class PodTotals:
    """The ledger forgets a container soon after it ends, and this does not."""

    def __init__(self) -> None:
        self._accounts: dict[int, QueueAccount] = {}
        self._peak_memory: int | None = None
        self._holds = 0.0
        self._lacks_a_share = False

    def note(self, ledger: Ledger) -> None:
        """After each round."""
        self._accounts |= {id(account): account for account in ledger.queues.values()}
        charges = [account.charge for account in ledger.containers.values() if account.is_live]
        if memory := [charge.memory for charge in charges if charge.memory is not None]:
            self._peak_memory = max(self._peak_memory or 0, sum(memory))
        self._holds = sum(charge.held or 0 for charge in charges)
        self._lacks_a_share |= any(charge.held is None for charge in charges)

    def describe(self, unread: float = 0.0) -> str:
        """`unread` are the seconds since the last round, where the driver keeps another from ending."""
        totals = Totals()
        for account in self._accounts.values():
            for name, amount in account.totals.items():
                totals.add(name, amount)
        for metric in (Metric.HELD_SECONDS, Metric.UNOBSERVED_SECONDS):
            totals.add(metric, self._holds * unread if self._holds else None)
        held, busy, idle, unknown, energy = (
            totals.get(metric.ending)
            for metric in (
                Metric.HELD_SECONDS,
                Metric.BUSY_SECONDS,
                Metric.IDLE_SECONDS,
                Metric.UNOBSERVED_SECONDS,
                Metric.ENERGY,
            )
        )
        observed = (held or 0) - (unknown or 0)
        is_whole = observed > 0 and not self._lacks_a_share
        share = f"{busy / observed:.0%}" if busy is not None and is_whole else _NOT_KNOWN
        at_least = "at least " if self._lacks_a_share and held is not None else ""
        digits = 4 if (held or 0) < HOUR else 2
        hours = (_amount(each, HOUR, digits) for each in (held, busy, idle, unknown))
        return (
            "GPU-hours held {}{}, busy {}, idle {}, unknown {}; ".format(at_least, *hours)
            + f"busy share {share}; energy {_amount(energy, _KWH, digits, ' kWh')}; "
            + f"peak memory {_amount(self._peak_memory, GIB, 1, ' GiB')}"
        )
