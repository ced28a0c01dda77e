"""What a report says in words of the times and nodes that it lacks. Pure."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from gpuledger.durations import format_moment
from gpuledger.errors import GpuledgerError
from gpuledger.ledger.signs import no_data_words
from gpuledger.report.coverage import Cause, Coverage, Gap, Stay
from gpuledger.report.rows import NONE
from gpuledger.sources.choice import SourceChoice
from gpuledger.sources.period import LATE_DATA, Period
from gpuledger.wording import some

_MOST = 3  # in one note
_CAUSES = {
    Cause.NO_DATA: "There is no data {}. Those hours are in no row.",
    Cause.MISSING: "The cards' data is missing {}. Those hours are unknown, and have no cost.",
    Cause.UNOBSERVED: "It is not known who held the cards {}. No job is charged for those hours.",
    Cause.SPREAD: "Only a total across the period's edge is known {}. The part inside is an estimate.",
    Cause.UNWATCHED: "Only sidecars saw the cards {}. Each sum with a + is at least that much, and may lack pods.",
}
_BRIDGED = "Scrapes are missing {}. The total is exact, but not how it divides among hours and days."


class Provenance(NamedTuple):
    """Where the entries came from."""

    prometheus: str = ""  # its name, if one was asked
    archive: str = ""
    retention_remark: Callable[[], str] = str
    choice: SourceChoice = SourceChoice.GPULEDGER
    other_source: Callable[[Period], str] = lambda _: ""  # a sentence, if one that was not chosen has data

    def _subject(self, prometheus: str) -> str:
        names = [*[prometheus] * bool(self.prometheus), *[f"the archive {self.archive}"] * bool(self.archive)]
        return f"{' and '.join(names) or 'the ledger'} {'have' if len(names) > 1 else 'has'}"

    def _retention(self) -> str:
        remark = self.retention_remark()
        return remark.replace("its", "Prometheus's", 1) if self.archive else remark

    def no_data(self, period: Period, left_out: str = "") -> GpuledgerError:
        span = f"{format_moment(period.start)} and {format_moment(period.end)}"
        lack = f"{self._subject(self.prometheus)} {no_data_words(self.choice, f' between {span}')}{self._retention()}"
        return GpuledgerError(". ".join(filter(None, (lack, left_out.rstrip(".") or self.other_source(period)))))

    def edge_notes(self, period: Period, covered: Period) -> Iterator[str]:
        subject = self._subject("Prometheus")
        subject = subject[0].upper() + subject[1:]
        if covered.start > period.start + LATE_DATA:
            since = format_moment(covered.start) + self._retention()
            yield f"{subject} no data before {since}. The report starts there."
        if covered.end < period.end - LATE_DATA:
            yield f"{subject} no data after {format_moment(covered.end)}. The report ends there."


def _place(of: Gap | Stay, clusters: Sequence[str]) -> str:
    cluster = of.cluster or NONE if len(clusters) > 1 else ""
    return "/".join(filter(None, (cluster, of.node))) if of.node or not cluster else f"cluster {cluster}"


def _few(parts: Sequence[str]) -> str:
    return "; ".join(parts[:_MOST]) + (f"; and {len(parts) - _MOST} more (see -o json)" if len(parts) > _MOST else "")


def ranges(gaps: Iterable[Gap], clusters: Sequence[str]) -> str:
    """The longest first. Nodes are scraped seconds apart, so those with the same minutes are named together."""
    alike = defaultdict(list)
    for gap in gaps:
        alike[gap.start // 60, gap.end // 60].append(gap)
    parts = []
    for (start, end), same in sorted(alike.items(), key=lambda item: (item[0][0] - item[0][1], item[0])):
        places = some([*{_place(gap, clusters) for gap in same} - {""}], _MOST)
        times = f"from {_minute(start * 60)} to {_minute(end * 60)}"
        parts.append(f"on {places} {times}" if places else times)
    return _few(parts)


def _minute(moment: float) -> str:
    return format_moment(moment)[:-3]


def _stay(stay: Stay, clusters: Sequence[str]) -> str:
    events = (f"{verb} {_minute(at)}" for verb, at in (("came", stay.came), ("went", stay.went)) if at is not None)
    return f"{_place(stay, clusters)} {' and '.join(events)}"


def coverage_notes(coverage: Coverage, covered: Period, clusters: Sequence[str]) -> Iterator[str]:
    """Of all but the times before and after `covered`."""
    if len(clusters) > 1:
        names = some([cluster or NONE for cluster in clusters])
        yield f"This is the sum of {len(clusters)} clusters: {names}. Choose one with --cluster, or use --by cluster."
    for cause, sentence in _CAUSES.items():
        gaps = [gap for gap in coverage.lacking if gap.cause == cause]
        if cause == Cause.NO_DATA:
            gaps = [gap for gap in gaps if min(gap.end, covered.end) - max(gap.start, covered.start) > LATE_DATA]
        if gaps:
            yield sentence.format(ranges(gaps, clusters))
    if coverage.bridged:
        yield _BRIDGED.format(ranges(coverage.bridged, clusters))
    if coverage.stays:
        yield f"Nodes came or went in the period: {_few([_stay(stay, clusters) for stay in coverage.stays])}."
