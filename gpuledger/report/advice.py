"""What to ask of a job's owner, and what that would have saved in the period. Pure."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import date, datetime, timedelta
from enum import StrEnum
from itertools import takewhile
from typing import NamedTuple

from gpuledger.report.evidence import Answerable, caveats
from gpuledger.report.fit import Fit
from gpuledger.report.job_hours import JobHour, RunningJob
from gpuledger.sources.choice import SourceKind
from gpuledger.units import GIB, HOUR

MOST_ACTIONS = 10
_LEAST_SEEN = 0.75  # of the time that a claim is about
_NEVER_USED_FOR = HOUR
_ABANDONED_FOR = 72 * HOUR  # more than a weekend
_SPARE_FOR = 4 * HOUR  # more than a job needs to load its data
_LEAST_NIGHTS = 3
_QUIET_NIGHTS = 0.9  # of the measured ones
# Hours of the local clock. A night has the dead hours, and as many of the others as are quiet, from the inside out.
_DEAD_OF_NIGHT, _EVENING, _MORNING = range(5), range(23, 17, -1), range(5, 9)


class ActionKind(StrEnum):
    RELEASE = "release"
    STOP_AT_NIGHT = "stop-at-night"
    FEWER_CARDS = "fewer-cards"
    SLICE = "slice"


class Action(NamedTuple):
    kind: ActionKind
    job: str
    owner: Answerable
    advice: str
    evidence: str
    saving: float  # in money, or in hours where there are no prices
    is_estimate: bool = False

    def resting_on(self, sources: Sequence[SourceKind]) -> "Action":
        evidence = " ".join([self.evidence, *caveats(sources)])
        return self._replace(evidence=evidence, is_estimate=SourceKind.DCGM in sources)


def _duration(seconds: float) -> str:
    hours = round(seconds / HOUR)
    return f"{round(hours / 24)} days" if hours >= 72 else f"{hours} hour{'s' * (hours != 1)}"


def _time_in(hours: Iterable[JobHour]) -> float:
    return sum(each.end - each.start for each in hours)


def _is_seen(hours: Sequence[JobHour]) -> bool:
    """Hours with no entry count against it: the job may have worked while its node's reader was down."""
    seen = sum((each.end - each.start) * each.known / each.held for each in hours if each.held)
    return seen >= _LEAST_SEEN * (hours[-1].end - hours[0].start)


def _release(job: RunningJob) -> Action | None:
    since_work = list(takewhile(lambda each: not each.work, reversed(job.hours)))[::-1]
    unused = [each for each in since_work if each.is_unused]
    never_worked = len(since_work) == len(job.hours)
    if _time_in(unused) < (_NEVER_USED_FOR if never_worked else _ABANDONED_FOR) or not _is_seen(since_work):
        return None
    measured = f"{_duration(_time_in(unused))} measured"
    if not never_worked:
        last_used = datetime.fromtimestamp(job.hours[-len(since_work) - 1].start)
        evidence = f"Last used on {last_used:%a %d %b}: no work in {measured} since."
    elif job.peak_memory:
        evidence = (
            f"Never used in this period: no work in {measured}, with up to {job.peak_memory / GIB:.1f} GiB loaded."
        )
    else:
        evidence = f"Never used in this period: no work in {measured}."
    return Action(ActionKind.RELEASE, job.name, job.owner, "Release", evidence, sum(h.unused_worth for h in unused))


def _stop_at_night(job: RunningJob) -> Action | None:
    by_clock: dict[int, dict[date, list[JobHour]]] = defaultdict(lambda: defaultdict(list))
    for each in job.hours:
        if each.is_measured:
            local = datetime.fromtimestamp(each.hour)
            by_clock[local.hour][(local - timedelta(hours=12)).date()].append(each)

    def nights(clock: Sequence[int]) -> tuple[int, int]:
        """On how many all these hours were unused, and on how many either that or some work was measured."""
        worked = {night for hour in clock for night, own in by_clock[hour].items() if any(h.work for h in own)}
        unused = set.intersection(*(set(by_clock[hour]) for hour in clock)) - worked
        return len(unused), len(unused) + len(worked)

    def is_quiet(clock: Sequence[int]) -> bool:
        unused, judged = nights(clock)
        return unused >= max(_LEAST_NIGHTS, _QUIET_NIGHTS * judged)

    night = list(_DEAD_OF_NIGHT)
    if not is_quiet(night) or not any(each.work for each in job.hours):
        return None
    for hour in _MORNING:
        if hour == night[-1] + 1 and is_quiet([*night, hour]):
            night.append(hour)
    for hour in _EVENING:
        if hour == (night[0] - 1) % 24 and is_quiet([hour, *night]):
            night.insert(0, hour)
    minute = datetime.fromtimestamp(job.hours[-1].hour).minute  # some zones are not whole hours from UTC
    return Action(
        ActionKind.STOP_AT_NIGHT,
        job.name,
        job.owner,
        f"Stop at night, {night[0]:02}:{minute:02} to {night[-1] + 1:02}:{minute:02}",
        "No work in those hours on {} of {} nights measured.".format(*nights(night)),
        sum(h.unused_worth for hour in night for own in by_clock[hour].values() for h in own if h.is_unused),
    )


def _fewer_cards(job: RunningJob) -> Action | None:
    held, needed = job.hours[-1].whole_cards, max(each.cards_in_use for each in job.hours)
    spare = [each for each in job.hours if each.is_measured and each.unused and each.whole_cards > needed]
    if not 0 < needed < held or _time_in(spare) < _SPARE_FOR or not _is_seen(job.hours):
        return None
    return Action(
        ActionKind.FEWER_CARDS,
        job.name,
        job.owner,
        f"Ask for fewer cards: {needed}, not {held}",
        f"It holds {held} cards, and used at most {needed} in any hour of {_duration(_time_in(spare))} measured.",
        sum(h.unused_worth * min((h.whole_cards - needed) * (h.end - h.start) / h.unused, 1) for h in spare),
    )


def _slice(fit: Fit) -> Action | None:
    if not fit.candidate or not fit.owner or (fit.has_ended and not fit.recurs):
        return None
    busy = (
        f"{fit.busy_mean:.0%} busy on average, in bursts"
        if fit.bursts
        else f"At most {fit.busy_p95:.0%} busy for 95% of the time"
    )
    evidence = f"{busy}, with at most {(fit.memory_peak or 0) / GIB:.1f} GiB."
    advice = f"Move to a slice: {fit.candidate.name}"
    if fit.has_ended:
        advice = f"Move the next runs to a slice: {fit.candidate.name}"
        evidence = f"{fit.jobs:,} jobs that have ended. {evidence}" if fit.jobs > 1 else evidence
    return Action(ActionKind.SLICE, fit.name, fit.owner, advice, evidence, fit.saving)


def best_actions(jobs: Iterable[RunningJob], fits: Iterable[Fit]) -> list[Action]:
    """One for each job, so that no hour is saved twice. A job that nobody uses is to be released, not tuned."""
    found = [(rule(job), job.sources) for job in jobs for rule in (_release, _stop_at_night, _fewer_cards)]
    found += ((_slice(fit), fit.sources) for fit in fits)
    by_job: dict[tuple[str, Answerable | None], list[Action]] = defaultdict(list)
    for action in (action.resting_on(sources) for action, sources in found if action):
        by_job[action.job, action.owner if "*" in action.job else None].append(action)
    best = (max(own, key=lambda each: (each.kind is ActionKind.RELEASE, each.saving)) for own in by_job.values())
    return sorted((each for each in best if each.saving > 0), key=lambda each: (-each.saving, each.job))[:MOST_ACTIONS]
