"""Asking a store when it saw each node's reader, and in what state."""

from collections import defaultdict
from collections.abc import Collection

from gpuledger.metrics import Metric
from gpuledger.schema import SIDECAR_PREFIX
from gpuledger.sources.lives import life_ends
from gpuledger.sources.period import START_TIME, Period
from gpuledger.sources.promql import QueryStore
from gpuledger.sources.sightings import MINUTE, SIDECARS_ONLY, STALLED, STALLED_AFTER, MinuteRun, Sightings, extend
from gpuledger.sources.sweeps import Suspect, SweepWindow, hourly, on_steps, sweep
from gpuledger.units import DAY, HOUR

_A_MINUTE = f"{MINUTE * 1000 - 1}ms"  # Prometheus 2 takes both ends of a range


def _in_a_minute(selector: str) -> str:
    return f"last_over_time({selector}[{_A_MINUTE}])"


def _troubles_query() -> str:
    problems = f"group by (node, problem) ({_in_a_minute(Metric.READER_PROBLEM.series)})"
    others = {
        STALLED: f"{_in_a_minute(Metric.READER_LAST_READING_AGE.series)} > {STALLED_AFTER}",
        SIDECARS_ONLY: f"{_in_a_minute(SIDECAR_PREFIX + Metric.READER_START_TIME)} unless on (node) {START_TIME}",
    }
    named = (f'label_replace(group by (node) ({each}), "problem", "{name}", "", "")' for name, each in others.items())
    return " or ".join((problems, *named))


def _read_minutes(store: QueryStore, seen: Sightings, first_data: float) -> None:
    period = seen.period
    # `first_data` is by a node's clock.
    minutes = SweepWindow(on_steps(Period(max(period.start + 1, int(first_data) - DAY), period.end), MINUTE))
    for labels, points in sweep(store, f"max by (node) ({_in_a_minute(START_TIME)})", minutes, MINUTE):
        extend(seen.runs.setdefault(labels.get("node", ""), []), points)
    for labels, points in sweep(store, _troubles_query(), minutes, MINUTE):
        extend(seen.troubles.setdefault((labels.get("node", ""), labels.get("problem", "")), []), points)


def _cards(store: QueryStore, period: Period, nodes: Collection[str]) -> dict[str, list[Period]]:
    """For each card of these nodes, the ends of the first and the last hour with it, from a day before the period."""
    hours: dict[tuple[str, str], list[float]] = defaultdict(list)
    window = SweepWindow(Period(period.start - DAY, period.end), [(node,) for node in nodes])
    query = f"group by (node, gpu_uuid) (last_over_time({Metric.CARD_CAPACITY_SECONDS.series}[1h]))"
    for labels, points in hourly(store, query, window, 2 * DAY) if nodes else ():
        hours[labels.get("node", ""), labels.get("gpu_uuid", "")] += points[0][0], points[-1][0]
    cards = defaultdict(list)
    for (node, _), ends in hours.items():
        cards[node].append(Period(round(min(ends)), round(max(ends))))
    return cards


def _cut_off(store: QueryStore, period: Period, last_runs: dict[str, MinuteRun]) -> set[str]:
    """Those of these silent nodes that did not simply leave: their cards were held, or their target is still tried."""
    if not last_runs:
        return set()
    hours: dict[int, set[Suspect]] = defaultdict(set)
    for node, run in last_runs.items():
        # An ended series, too, is there for five minutes. So only the end of those shows the last scrape alone.
        hours[period.end - max(period.end - int(run.last) - 5 * MINUTE, 0) // HOUR * HOUR].add((node,))
        hours[period.end - (period.end - int(run.last)) // HOUR * HOUR].add((node,))
    ends = sorted(
        (moment, node, bool(uses)) for moment, node, _, uses in life_ends(store, hours, period, [Metric.HELD])
    )
    was_held = {node: is_held for _, node, is_held in ends}
    tried = f"group by (node) (last_over_time({START_TIME}[{period.seconds}s]) and on (job, instance) up == 0)"
    failing = {labels.get("node", "") for labels, _ in store.at(period.end).instant(tried)}
    return {node for node in last_runs if was_held.get(node) or node in failing}


def _scraping(store: QueryStore, period: Period) -> list[MinuteRun]:
    """When the store scraped anything at all."""
    runs: list[MinuteRun] = []
    with_its_end = Period(period.start, period.end + 5 * MINUTE - 1)
    for _, points in sweep(store, "group(up)", SweepWindow(on_steps(with_its_end, 5 * MINUTE)), 5 * MINUTE):
        extend(runs, points, 5 * MINUTE)
    return runs


def read_sightings(
    store: QueryStore,
    period: Period,
    first_data: float | None,
    created: dict[str, float | None] | None,
    gpu_nodes: set[str],
) -> Sightings:
    seen = Sightings(period, created=created, gpu_nodes=gpu_nodes)
    if first_data is not None:
        _read_minutes(store, seen, first_data)
    silences = [(node, each) for node in seen.runs for each in seen.silences(node)]
    # Whether it is still the same machine.
    renewed = {
        node for node, (_, _, before, after) in silences if after and not (before and before.value == after.value)
    }
    seen.cards = _cards(store, period, renewed)
    if created is None:
        seen.cut_off = _cut_off(
            store, period, {node: each.before for node, each in silences if each.before and not each.after}
        )
    elif seen.silences_of_all():
        seen.scraping = _scraping(store, period)
    return seen
