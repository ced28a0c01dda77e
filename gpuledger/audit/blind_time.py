"""The times at which a fault on a node could not have been seen."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from gpuledger.schema import PROBLEMS, Problem
from gpuledger.sources.sightings import MINUTE, SIDECARS_ONLY, STALLED, MinuteRun, Sightings, Silence
from gpuledger.units import HOUR

NOT_SCRAPED, READER_DOWN, NO_READER, NO_DATA = "not scraped", "reader down", "no reader", "no data"
ANY_NODE = ""
BRIEF = 300  # seconds. A new pod is not seen at once, and a scrape can be missed
_SETTING_UP = 900  # a new node pulls images and installs its driver
_PASSING = 120  # a problem that is over so soon, such as a restart of the kubelet


class BlindTime(NamedTuple):
    node: str
    start: float
    end: float
    cause: str

    @property
    def hours(self) -> float:
        return (self.end - self.start) / HOUR


def blinds(problem: str) -> bool:
    """No rule needs YuniKorn, and nothing can be said of a later release's problem."""
    return problem in (STALLED, SIDECARS_ONLY) or (problem in PROBLEMS and problem != Problem.YUNIKORN)


def _made_during(seen: Sightings, node: str, silence: Silence) -> float | None:
    """From when a node that was made during the silence should have had a reader."""
    created = (seen.created or {}).get(node)
    return created + _SETTING_UP if created and silence.start - _SETTING_UP < created < silence.end else None


def _kept_its_cards(seen: Sightings, node: str, silence: Silence) -> bool:
    return any(card.start < silence.start + HOUR and card.end >= silence.end for card in seen.cards.get(node, ()))


def _was_there(seen: Sightings, node: str, silence: Silence) -> bool:
    """Throughout the silence, as far as anything tells."""
    if silence.after is None:
        return (
            node in seen.cut_off
            if seen.created is None
            else node in seen.gpu_nodes | seen.runs.keys() & seen.created.keys()
        )
    if silence.before is None:
        created = (seen.created or {}).get(node)
        return bool(created and created < silence.start) or _kept_its_cards(seen, node, silence)
    return _kept_its_cards(seen, node, silence) or not seen.cards.get(node)


def _of_silence(seen: Sightings, node: str, silence: Silence) -> Iterator[BlindTime]:
    start, end, before, after = silence
    if before and after and before.value == after.value:
        yield BlindTime(node, start, end, NOT_SCRAPED)
        return
    # The reader that is seen next says since when it has run.
    running = min(max(after.value, start), end) if after else end
    if end - running <= seen.patience(node):
        running = end
    expected = _made_during(seen, node, silence) or (start if _was_there(seen, node, silence) else end)
    expected = max(expected, start)
    if running - expected > seen.patience(node):
        cause = READER_DOWN if before and after else NOT_SCRAPED if before else NO_READER
        yield BlindTime(node, expected, running, cause)
    if running < end:
        yield BlindTime(node, running, end, NOT_SCRAPED)


def _of_trouble(seen: Sightings, node: str, problem: str, runs: list[MinuteRun]) -> Iterator[BlindTime]:
    """A problem that comes and goes is one stretch, and counts by the time that it was there."""
    interval, patience = seen.interval(node), seen.patience(node)
    stretches: list[list[MinuteRun]] = []
    for run in runs:
        if not stretches or run.first - stretches[-1][-1].last > patience:
            stretches.append([])
        stretches[-1].append(run)
    for stretch in stretches:
        if sum(run.last - run.first + interval for run in stretch) > _PASSING:
            yield BlindTime(node, max(stretch[0].first - interval, seen.period.start), stretch[-1].last, problem)


def _uncovered(start: float, end: float, covers: Iterable[tuple[float, float]]) -> float:
    seconds = 0.0
    for first, last in sorted(covers):
        seconds += max(min(first, end) - start, 0)
        start = max(start, last)
    return seconds + max(end - start, 0)


def _of_all(seen: Sightings, of_nodes: list[BlindTime]) -> Iterator[BlindTime]:
    """With no reader in sight, there may have been nodes of which nothing is known."""
    spans = {(each.start, each.end) for each in of_nodes}
    scraping = [(run.first - 5 * MINUTE, run.last) for run in seen.scraping]
    for start, end, _, _ in seen.silences_of_all():
        # A cluster that names its nodes, and whose store was at work, had scaled to no GPU node.
        is_empty = seen.created is not None and not _uncovered(start, end, scraping)
        if not is_empty and _uncovered(start, end, spans) > seen.patience(ANY_NODE):
            yield BlindTime(ANY_NODE, start, end, NO_DATA)


def blind_times(seen: Sightings) -> list[BlindTime]:
    found = [
        each
        for (node, problem), runs in seen.troubles.items()
        if blinds(problem)
        for each in _of_trouble(seen, node, problem, runs)
    ]
    # A driver that fails also stalls the reader's readings.
    named = {(each.node, each.end) for each in found if each.cause != STALLED}
    found = [each for each in found if each.cause != STALLED or (each.node, each.end) not in named]
    for node in seen.runs.keys() | seen.gpu_nodes:
        found += (each for silence in seen.silences(node) for each in _of_silence(seen, node, silence))
    return sorted([*found, *_of_all(seen, found)], key=lambda each: (each.start, each.end, each.node, each.cause))


def blind_hours(times: Iterable[BlindTime]) -> dict[str, float]:
    """By node, worst first. Time that is blind for two causes counts once."""
    spans: dict[str, list[tuple[float, float]]] = {}
    for each in times:
        spans.setdefault(each.node, []).append((each.start, each.end))
    hours = {}
    for node, own in spans.items():
        start, end = min(own)[0], max(last for _, last in own)
        hours[node] = (end - start - _uncovered(start, end, own)) / HOUR
    return dict(sorted(hours.items(), key=lambda each: (-each[1], each[0])))
