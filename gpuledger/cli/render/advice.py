"""A report's summary in words, for the page and for a terminal."""

import math
from collections.abc import Iterator, Sequence

from gpuledger.cli.render.output import Block, Paragraph
from gpuledger.cli.render.table import Cell
from gpuledger.report.advice import Action
from gpuledger.report.rows import Report, Row, RowKind
from gpuledger.report.summary import Idleness, Summary

_SAME = 0.005  # a smaller change shows as 0%
_LEAST_HOURS = 0.05
ACTIVITY = (
    "Busy only means that some work was on the card. Tensor is the part of the time in which its tensor cores worked, "
    "and SM is that of its multiprocessors, on average. Both are dcgm-exporter's. A low figure is a reason to profile "
    "the job, and no proof of waste: some work cannot use tensor cores, or waits for memory."
)


def money(amount: float, currency: str) -> str:
    figure = f"{round(amount, 2) + 0.0:,.2f}"
    return f"{currency}{figure}" if len(currency) == 1 else f"{figure} {currency}".strip()


def _hours(amount: float) -> str:
    return f"{amount:,.1f} GPU-hours"


def _part(ratio: float) -> str:
    """Rounded down, so that a part is never the whole."""
    return f"{math.floor(ratio * 100 + 1e-9)}%" if not 0 < ratio < 0.01 else "under 1%"


def _qualified(idle: Idleness, amount: str) -> str:
    if idle.is_estimate:
        return f"an estimated {amount}{' or more' * idle.lacks_some}"
    return "at least " * idle.lacks_some + amount


def saving(summary: Summary, actions: Sequence[Action]) -> str:
    amount = sum(action.saving for action in actions)
    said = _hours(amount) if summary.idle.cost is None else money(amount, summary.currency)
    return "an estimated " * any(action.is_estimate for action in actions) + said


def headline(summary: Summary) -> str:
    idle = summary.idle
    if idle.hours is None:
        return "Idle time is not known"
    if idle.cost is None:
        return f"Idle time was {_qualified(idle, _hours(idle.hours))}"
    return f"Idle time cost {_qualified(idle, money(idle.cost, summary.currency))}"


def explanation(summary: Summary) -> str:
    idle = summary.idle
    sentences = []
    if idle.hours is not None and idle.share is not None:
        sentences.append(f"Jobs left cards unused for {_hours(idle.hours)}, or {idle.share:.0%} of what they held.")
    elif idle.hours is not None:
        sentences.append("No job held a card.")
    if idle.unknown_hours >= _LEAST_HOURS:
        sentences.append(f"Use is not known for {_hours(idle.unknown_hours)}, which count as neither busy nor idle.")
    if idle.has_unwatched:
        sentences.append("Pods without a sidecar are not counted.")
    if idle.has_unsplit:
        sentences.append("Time on shared cards is not counted.")
    return " ".join(sentences)


def unallocated(report: Report) -> str:
    rows = [row for row in report.remainder if row.kind == RowKind.UNALLOCATED]
    row = Row.total_of("", rows)
    if (row.held or 0) < _LEAST_HOURS:
        return ""
    cost = "" if row.cost is None else f", which cost {money(row.cost - (row.spread_cost or 0), report.currency)}"
    return f"Nobody held the cards for {'at least ' * ('held' in row.partial)}another {_hours(row.held or 0)}{cost}."


def no_fit(report: Report) -> str:
    return f"No job {'that was seen ' * report.coverage.has_unwatched}on whole cards would fit a part of one."


def _length(idle: Idleness) -> str:
    hours = idle.period.seconds / 3600
    return f"{hours / 24:.0f} days" if hours >= 47 and abs(hours - 24 * round(hours / 24)) <= 1 else "period"


def comparison(summary: Summary) -> str:
    now, before = summary.idle, summary.earlier
    then = f"the {_length(now)} before"
    if before is None:
        return f"There is no data of {then} to compare with."
    if summary.compared:
        total, earlier, is_money = summary.compared
        amount = _qualified(before, money(earlier, summary.currency) if is_money else _hours(earlier))
        if not round(earlier, 2 if is_money else 1):
            return f"In {then}, it was {amount}."
        change = total / earlier - 1
        if abs(change) < _SAME:
            return f"That is the same as in {then} ({amount})."
        return f"That is {abs(change):,.0%} {'more' if change > 0 else 'less'} than in {then} ({amount})."
    if before.clusters != now.clusters:
        reason = f"the data of {then} is of other clusters"
    elif now.has_unwatched or before.has_unwatched:
        reason = "pods without a sidecar are not known"
    elif now.has_unsplit or before.has_unsplit:
        reason = "the use of shared cards is not known"
    elif not before.is_whole:
        reason = f"use is known for only {_part(before.seen)} of {then}"
    else:
        reason = f"use is known for only {_part(now.seen)} of this period"
    share = "" if before.share is None else f" Of the time that is known, {before.share:.0%} was idle then."
    return f"The totals are not compared, since {reason}.{share}"


def summary_blocks(summary: Summary) -> Iterator[Block]:
    yield Paragraph(f"{headline(summary)}. {explanation(summary)}")
    for rank, action in enumerate(summary.actions, 1):
        yield [Cell(f"{rank}. {action.advice}", "bold"), Cell(f"  {action.job}")]
        yield Paragraph(f"Owner: {action.owner}. Saving: {saving(summary, [action])}. {action.evidence}", indent="   ")
