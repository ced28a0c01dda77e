"""What `top job` shows of GPUUsages."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime

from gpuledger.cli.render import formatting
from gpuledger.cli.render.formatting import NA
from gpuledger.cli.render.output import Block, Paragraph
from gpuledger.cli.render.table import Cell, printable
from gpuledger.cluster.receipts import NotedFinding, Receipt
from gpuledger.durations import format_age, format_moment
from gpuledger.units import GIB
from gpuledger.views.job_receipts import GoneJob, is_current, lacks_figures
from gpuledger.views.jobs import JobRow
from gpuledger.wording import some

SOURCE = "gpuusage"
COLUMNS = (
    *("gpuUsage", "startedAt", "finishedAt", "observedAt"),
    *("heldHours", "busyHours", "idleHours", "unknownHours", "reservedHours", "busyRatio"),
    *("hoursEstimated", "lacksHours", "peakMemoryBytes", "cardMemoryBytes"),
)
_MOST_EARLIER_RUNS = 10
_LEAST_UNKNOWN = 0.005  # of the hours; less would show as 0%
_WIDEST_NAMES = 28  # to which others are padded


def _figure(value: float, digits: int) -> str:
    """A little is not nothing."""
    return f"<{10**-digits:.{digits}f}" if value and not round(value, digits) else f"{value:.{digits}f}"


def _parts(receipt: Receipt) -> Iterator[str]:
    estimate = "~" * receipt.is_estimated
    if receipt.duration is not None:
        yield format_age(receipt.duration)
    if receipt.held_hours is None:
        yield f"GPU-hours {NA}"
    else:
        reserved = f" ({_figure(receipt.reserved_hours, 2)} reserved)" if receipt.reserved_hours else ""
        yield f"{estimate}{_figure(receipt.held_hours, 2)}{'+' * receipt.lacks_hours} GPU-hours{reserved}"
    if receipt.held_hours is not None and not receipt.usable_hours:
        return
    busy, unknown = receipt.busy_ratio, receipt.unknown_ratio or 0
    doubt = f" (use unknown for {unknown:.0%} of the hours)" if unknown >= _LEAST_UNKNOWN else ""
    yield (f"busy {NA}" if busy is None else f"{estimate}{_figure(busy * 100, 0)}% busy") + doubt
    if receipt.peak_memory is None:
        yield f"peak {NA}"
    else:
        of_card = f" of {receipt.card_memory / GIB:.0f}" if receipt.card_memory else ""
        yield f"peak {_figure(receipt.peak_memory / GIB, 1).removesuffix('.0')}{of_card} GiB"


def _age(receipt: Receipt, now: float) -> str:
    return NA if receipt.observed is None else format_age(now - receipt.observed)


def _end(receipt: Receipt) -> str:
    return format_moment(receipt.counted_to).rpartition(":")[0] if receipt.counted_to else NA


def _sentence(receipt: Receipt, now: float) -> str:
    return ", ".join(_parts(receipt)) + ("" if receipt.is_over else f", as of {_age(receipt, now)} ago")


def marks_of(receipts: Iterable[Receipt | None]) -> set[str]:
    """For the legend."""
    counted = (each for each in receipts if each and each.held_hours is not None)
    return {mark for each in counted for mark in "~" * each.is_estimated + "+" * each.lacks_hours}


def _titled(rows: Sequence[tuple[str, str]]) -> Iterator[Block]:
    width = max((len(title) for title, _ in rows if len(title) <= _WIDEST_NAMES), default=0)
    for title, sentence in rows:
        if len(title) > width:
            yield Paragraph(f"{title} {sentence}", indent="  ")
        else:
            yield Paragraph(sentence, indent=" " * (width + 3), lead=[Cell(f"  {title:<{width}} ")])


def receipt_list(jobs: Sequence[JobRow], with_namespace: bool, now: float) -> Iterator[Block]:
    """Apart from the table, whose rows scripts read."""
    rows = []
    for job in jobs:
        if job.receipt:
            title = f"{job.namespace}/{job.name}:" if with_namespace else f"{job.name}:"
            end = f", until {_end(job.receipt)}" if isinstance(job, GoneJob) and job.receipt.is_over else ""
            rows.append((printable(title), _sentence(job.receipt, now) + end))
    if rows:
        yield from ("", "Receipts:", *_titled(rows), "")


def _findings(receipt: Receipt, now: float) -> Iterator[Block]:
    yield from ("", "Findings:" if is_current(receipt, now) else f"Findings, as of {_age(receipt, now)} ago:")
    for each in receipt.findings:
        remarks = (
            each.severity,
            each.since and f"since {format_moment(each.since)}",
            each.times > 1 and f"one of {each.times}",
            each.absent_since and "no longer seen",
        )
        yield Paragraph(f"{each.rule} ({', '.join(str(remark) for remark in remarks if remark)})", "bold", "  ")
        subject = "/".join(filter(None, (each.pod, each.container)))
        yield Paragraph(f"{subject}: {each.evidence}" if subject else each.evidence, indent="    ")
        yield Paragraph(f"Fix: {each.fix}", indent="    ")


def receipt_details(job: JobRow, now: float) -> Iterator[Block]:
    if receipt := job.receipt:
        yield from ("", "Receipt:", Paragraph(_sentence(receipt, now), indent="  "))
        if receipt.idle_seconds and job.is_from_receipt:
            yield f"  Idle for {format_age(receipt.idle_seconds)}"
        if receipt.findings:
            yield from _findings(receipt, now)
    if shown := job.earlier[:_MOST_EARLIER_RUNS]:
        rows = [(_end(each), ", ".join([each.phase if each.is_over else "Ended", *_parts(each)])) for each in shown]
        yield from ("", "Earlier runs, by their end:", *_titled(rows))
        if more := len(job.earlier) - len(shown):
            yield f"  and {more} more, which -o json has"
    if job.receipt or job.earlier:
        yield ""


def origin_sentences(jobs: Sequence[JobRow], now: float) -> Iterator[str]:
    """Whose present figures are from GPUUsages and how old, and whose GPUUsage is too old for that."""
    used = {job.name: job.receipt for job in jobs if job.receipt and job.is_from_receipt}
    if used:
        age = _age(min(used.values(), key=lambda each: each.counted_to), now)
        is_all = all(job.is_from_receipt for job in jobs if job.is_on_cards)
        whose = "Held, busy and memory" if is_all else f"The figures of {some(list(used))}"
        yield f"{whose} are from the controller's GPUUsages, {'up to ' * (len(used) > 1)}{age} old."
    lacking = {job.name: job.receipt for job in jobs if job.receipt and lacks_figures(job)}
    if stale := {name: each for name, each in lacking.items() if not each.is_over and not is_current(each, now)}:
        age = _age(max(stale.values(), key=lambda each: each.counted_to), now)
        yield (
            f"The controller last wrote of {some(list(stale))} {age} ago, which is too long for the present. "
            "It may not be running."
        )


def _timestamp(moment: float | None) -> str | None:
    return None if moment is None else datetime.fromtimestamp(moment, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def receipt_cells(receipt: Receipt) -> dict[str, object]:
    values = (
        *(receipt.name, *map(_timestamp, (receipt.started, receipt.finished, receipt.observed))),
        *(receipt.held_hours, receipt.busy_hours, receipt.idle_hours, receipt.unknown_hours, receipt.reserved_hours),
        *(formatting.rounded(receipt.busy_ratio), receipt.is_estimated, receipt.lacks_hours),
        *map(formatting.whole, (receipt.peak_memory, receipt.card_memory)),
    )
    return dict(zip(COLUMNS, values, strict=True))


def _finding_data(finding: NotedFinding) -> dict[str, object]:
    words = {key: value for key, value in finding._asdict().items() if isinstance(value, str)}
    times = {"since": _timestamp(finding.since), "absentSince": _timestamp(finding.absent_since)}
    return {**words, "count": finding.times, **times}


def _receipt_data(receipt: Receipt) -> dict[str, object]:
    return receipt_cells(receipt) | {"phase": receipt.phase, "findings": list(map(_finding_data, receipt.findings))}


def receipts_data(job: JobRow) -> dict[str, object]:
    """Nothing for a job that has none."""
    own: dict[str, object] = {"receipt": _receipt_data(job.receipt)} if job.receipt else {}
    return own | ({"earlierRuns": list(map(_receipt_data, job.earlier))} if job.earlier else {})
