"""A stretch of the past, and how much of it a store has. Pure."""

from collections.abc import Iterator
from typing import NamedTuple

from gpuledger.durations import format_moment
from gpuledger.errors import GpuledgerError
from gpuledger.metrics import Metric
from gpuledger.sources.promql import QueryStore
from gpuledger.units import DAY

LOOKBACK = 6 * 3600  # how long before a period its opening values are looked for
LATE_DATA = 600  # data that begins or ends this far inside a period is remarked on
START_TIME = Metric.READER_START_TIME.series
ROUND_TIME = Metric.READER_LAST_ROUND.series


class Period(NamedTuple):
    start: int
    end: int

    @property
    def seconds(self) -> int:
        return self.end - self.start

    def days(self) -> Iterator["Period"]:
        """Pieces of a day, so that no query is large."""
        return (Period(start, min(start + DAY, self.end)) for start in range(self.start, self.end, DAY))

    def last(self, selector: str) -> str:
        return f"last_over_time({selector}[{self.seconds}s])"

    def last_before(self, selector: str) -> str:
        return f"last_over_time({selector}[{LOOKBACK}s] offset {self.seconds}s)"


def first_round(prometheus: QueryStore, period: Period) -> float | None:
    """The first moment of the period that a reader reported on."""
    found = prometheus.at(period.end).instant(f"min(min_over_time({ROUND_TIME}[{period.seconds}s]))")
    return found[0].value if found else None


def no_data(prometheus: QueryStore, period: Period, whose: str) -> GpuledgerError:
    span = f"{format_moment(period.start)} and {format_moment(period.end)}"
    return GpuledgerError(f"{prometheus.name} has no {whose} data between {span}{retention_remark(prometheus)}")


def first_data(prometheus: QueryStore, period: Period) -> float:
    """As `first_round`, but it raises an error if there is none."""
    if (first := first_round(prometheus, period)) is None:
        raise no_data(prometheus, period, "gpuledger")
    return first


def retention_remark(prometheus: QueryStore) -> str:
    return f" (its retention is {kept})" if (kept := prometheus.retention()) else ""
