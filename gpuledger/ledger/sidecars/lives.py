"""When a sidecar lived. Its own times count only as far as the store's scrapes bear them out. Pure."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from statistics import median

from gpuledger.ledger.asking import hour_before
from gpuledger.ledger.dating import TRUSTED_LAG
from gpuledger.ledger.statements import Life
from gpuledger.units import HOUR


def _least_lag(life: Life) -> float | None:
    return min((each.lag for each in life.statements if each.lag is not None), default=None)


def tie_to_the_store(lives: Sequence[Life]) -> None:
    """An hourly query does not tell when a pod that has ended was last scraped, only in which hour.

    So it goes by its node's clock, as the node's other sidecars show that to be off, and is kept inside that hour.
    """
    lags: dict[tuple[str, ...], list[float]] = defaultdict(list)
    for life in lives:
        if (least := _least_lag(life)) is not None:
            lags[life.place[:2]].append(least)
    of_node = {node: median(each) for node, each in lags.items()}
    for life in lives:
        lag = _least_lag(life)
        if lag is None:
            latest = min(each.slot - each.round_time for each in life.statements)
            earliest = max(hour_before(each.slot) - TRUSTED_LAG - each.round_time for each in life.statements)
            lag = min(max(of_node.get(life.place[:2], 0.0), earliest), latest)
        for each in life.statements:
            if each.lag is None:
                each.lag = max(lag, hour_before(each.slot) - TRUSTED_LAG - each.round_time)
                each.time = min(each.round_time + each.lag, each.slot)
            lag = each.lag


def believe_births(lives: Iterable[Life], scraped_hours: Mapping[str, Collection[int]]) -> None:
    """A sidecar that the store passed over for a whole hour, while it scraped others, counts from its first scrape."""
    for life in lives:
        first_hour = hour_before(life.statements[0].slot)
        if life.birth <= first_hour - HOUR:
            hours = scraped_hours[life.place.cluster]
            life.has_other_beginning |= any(life.birth <= hour < first_hour - HOUR for hour in hours)
