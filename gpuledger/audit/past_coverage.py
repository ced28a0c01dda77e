"""What stays unchecked in the hours that sidecars or dcgm-exporter saw, and no node reader did."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from gpuledger.audit.blind_time import ANY_NODE, BRIEF, BlindTime, blind_hours
from gpuledger.audit.coverage import NO_SIDECAR, ONLY, OTHER_PODS, first_few, not_for, why_unknown
from gpuledger.audit.findings import Subject, Unchecked
from gpuledger.audit.rules import RULES, of_metrics, unchecked_when_blind
from gpuledger.audit.support import Reach
from gpuledger.audit.unread_requests import UnreadPod, unread_pods
from gpuledger.ledger.spans import Span, outside, united
from gpuledger.sources.choice import SourceKind
from gpuledger.sources.figures import Use
from gpuledger.sources.sightings import SIDECARS_ONLY
from gpuledger.sources.snapshot import Snapshot
from gpuledger.units import HOUR


@dataclass
class Hindsight:
    """Of the audited period."""

    seen: Mapping[str, Sequence[Span]] = field(default_factory=dict)  # by node: the exporter's time, with its gaps
    gaps: Sequence[BlindTime] = ()
    unjudged: Sequence[Use] = ()
    unread: Sequence[UnreadPod] = ()

    def still_blind(self, times: Sequence[BlindTime]) -> list[BlindTime]:
        """`times` are those of the node readers."""
        seen = {**self.seen, ANY_NODE: united(span for spans in self.seen.values() for span in spans)}
        with_sidecars = defaultdict(list)
        for time in (each for each in times if each.cause == SIDECARS_ONLY):
            with_sidecars[time.node].append((time.start, time.end))
        left = list(self.gaps)
        for time in times:
            told = [*seen.get(time.node, ()), *(with_sidecars[time.node] if time.cause != SIDECARS_ONLY else ())]
            for start, end in outside((time.start, time.end), united(told)):
                if (start, end) == (time.start, time.end) or end - start > BRIEF:
                    left.append(time._replace(start=start, end=end))
        return sorted(left, key=lambda each: (each.start, each.end, each.node, each.cause))

    def _hours(self, blind: Sequence[BlindTime]) -> dict[SourceKind, dict[str, float]]:
        seconds = {node: sum(end - start for start, end in spans) for node, spans in sorted(self.seen.items())}
        return {
            SourceKind.SIDECAR: blind_hours(each for each in blind if each.cause == SIDECARS_ONLY),
            SourceKind.DCGM: {node: each / HOUR for node, each in seconds.items() if each > BRIEF},
        }

    def sources(self, blind: Sequence[BlindTime]) -> set[SourceKind]:
        return {source for source, hours in self._hours(blind).items() if hours}

    def unchecked(
        self, rules: Collection[str], blind: Sequence[BlindTime], present: Snapshot, namespace: str
    ) -> Iterator[Unchecked]:
        """`blind` is what `still_blind` left."""
        yield from unchecked_when_blind(rules, (each for each in blind if each.cause != SIDECARS_ONLY))
        # `merged` keeps only the past's word on a cause, so that has the pods of the present too.
        unread = [*self.unread, *unread_pods(present)]
        for name in of_metrics(rules):
            yield from (Unchecked(name, each) for each in not_for(name, unread, present, namespace))
        for source, hours in self._hours(blind).items():
            where = first_few([f"{each:.2f} h on {node}" for node, each in hours.items()])
            unknown = [(Subject.of(use), _why(use)) for use in self.unjudged if use.source is source]
            for name in of_metrics(rules):
                if (support := RULES[name].support(source)).reach is not Reach.FULLY:
                    yield from [Unchecked(name, f"not for {where} ({ONLY[source]}): {support.reason}")] * bool(hours)
                    continue
                yield from (Unchecked(name, each) for each in not_for(name, unknown, present, namespace))
                if hours and source is SourceKind.SIDECAR:
                    yield Unchecked(name, f"not for {where} ({ONLY[source]}): {OTHER_PODS}")


def merged(of_the_present: Iterable[Unchecked], of_the_past: Sequence[Unchecked]) -> list[Unchecked]:
    """The past reaches to the present, so where both give one cause for a rule, the past says it all."""

    def cause(each: Unchecked) -> tuple[str, str]:
        return each.rule, each.reason.rpartition(": ")[2]

    told = set(map(cause, of_the_past))
    return [*(each for each in of_the_present if cause(each) not in told), *of_the_past]


def _why(use: Use) -> str:
    return NO_SIDECAR if use.source is SourceKind.SIDECAR and not use["allocator"] else why_unknown(use)
