"""What one pod adds to its job's hours in a round, and the time that it held cards while no source counted."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from gpuledger.cluster.pods import PodView
from gpuledger.controller.counting.marks import NOTHING, PodMark, Seconds, SeriesMark, mark_key
from gpuledger.controller.counting.series import series_step
from gpuledger.schema import BusyBasis
from gpuledger.sources.choice import SourceKind
from gpuledger.sources.figures import Use
from gpuledger.sources.snapshot import ReaderLife, holding_of
from gpuledger.workloads.quantity import parse_quantity
from gpuledger.workloads.recorded import SHARE_KEY

_READERS_START = 15.0  # a reader finds a new pod within a few rounds, and that is not a gap
_SCRAPES_AGE = 90.0  # of figures that do not say up to when they count
_KEPT_BY_READERS = 300.0  # an ended container's last counts. It also bounds the time that one snapshot stands for


class Counting(NamedTuple):
    """What a round knows, beside the pod and its series."""

    now: float
    lives: Mapping[str, ReaderLife]  # by node
    with_their_past: Mapping[tuple[str, ...], Use] = {}  # by holding


class PodStep(NamedTuple):
    mark: PodMark
    gain: Seconds
    is_estimate: bool
    whole: list[Use]  # its live series, as if no reader had restarted


def ended_at(pod: PodView) -> float | None:
    """An evicted pod has no time for its end."""
    return (pod.finished or pod.started or pod.created or 0.0) if pod.is_finished else None


def holds_cards(pod: PodView) -> bool:
    """Or did. The kubelet gives a pod its devices as it starts it."""
    return pod.devices != 0 and pod.started is not None


def _asked_share(pod: PodView) -> float | None:
    recorded = parse_quantity(pod.meta.annotations.get(SHARE_KEY))
    share = pod.request.demand.share or (recorded and float(recorded))
    return share if share and 0 < share <= (pod.devices or 1) else None


def _measured_share(uses: Sequence[Use]) -> float | None:
    shares = [use.held for use in uses if use.info and use.is_holder]
    return None if None in shares else sum(filter(None, shares)) or None


def _of_snapshots(uses: Sequence[Use], seconds: float) -> Seconds:
    """dcgm-exporter has no counters, so what it shows now stands for the time since the last round."""
    gain = NOTHING
    for use in uses:
        if held := use.held:
            at_work = None if use.busy is None else max(use.busy, use.video)
            idle, unknown = (0.0, held) if at_work is None else (max(held - at_work, 0.0), 0.0)
            gain = gain.plus(Seconds(held, use.busy or 0.0, idle, unknown), seconds)
    return gain


def _life_of(use: Use, counting: Counting) -> ReaderLife | None:
    return counting.lives.get(use["node"]) if use.source is SourceKind.READER else None


def _of_counters(
    uses: Sequence[Use], mark: PodMark, counting: Counting
) -> tuple[dict[str, SeriesMark], Seconds, list[Use]]:
    marks, gain, whole = dict(mark.series), NOTHING, []
    for use in uses:
        if use.source is not SourceKind.DCGM:
            key, life = mark_key(use.source, *use.labels.values()), _life_of(use, counting)
            is_first = use.info and not mark.counted and counting.with_their_past
            past = counting.with_their_past.get(holding_of(use)) if is_first else None
            moved, rise, use = series_step(use, marks.get(key), life, counting.now, past)
            gain = gain.plus(rise)
            if moved:
                marks[key] = moved
        if use.is_live:
            whole.append(use)
    return marks, gain, whole


def _with_its_time(mark: PodMark, pod: PodView | None, uses: Sequence[Use], counting: Counting) -> PodMark:
    now = counting.now
    if pod is None or not holds_cards(pod):
        is_end_lost = mark.is_running and not uses and now - mark.seen > _KEPT_BY_READERS
        return mark._replace(is_running=False, lacks_its_end=mark.lacks_its_end or is_end_lost)
    live = next((use for use in uses if use.info and use.held), None)
    life = live and _life_of(live, counting)
    if pod.is_finished:
        end, lag = pod.finished or mark.end or ended_at(pod), _READERS_START
        is_end_lost = not pod.finished and not uses and (mark.end is None or now - mark.seen > _KEPT_BY_READERS)
        mark = mark._replace(lacks_its_end=mark.lacks_its_end or (is_end_lost and (mark.is_running or not mark.end)))
    else:
        end, lag = (life.counted_to, _READERS_START) if life else (now, _SCRAPES_AGE if live else _READERS_START)
    share, due, due_to = mark.share, mark.due, mark.due_to or pod.started
    if (measured := _measured_share(uses)) and end and due_to:
        # Since the last round it held the share that it had then, if that was measured.
        due += (share if share and mark.is_share_measured else measured) * max(end - due_to, 0.0)
        due_to = max(end, due_to)
    return mark._replace(
        is_running=not pod.is_finished,
        end=end,
        lag=lag,
        share=measured or share or _asked_share(pod),
        is_share_measured=mark.is_share_measured or bool(measured),
        due=due,
        due_to=due_to,
    )


def _due(mark: PodMark) -> float | None:
    if mark.share is None or mark.end is None or mark.due_to is None:
        return None
    return mark.due + mark.share * (mark.end - mark.due_to)


def uncounted(mark: PodMark) -> float:
    """Whole-card seconds that it held and no source gave. They shrink if a reader's counters catch up."""
    missing = (_due(mark) or 0.0) - mark.counted
    return missing if missing > (mark.lag * (mark.share or 0) if mark.counted else 0) else 0.0


def lacks_hours(mark: PodMark) -> bool:
    return mark.lacks_its_end or (mark.end is not None and mark.share is None and not mark.counted)


def rests_on_its_request(mark: PodMark) -> bool:
    return not mark.is_share_measured and uncounted(mark) > 0


def pod_step(mark: PodMark | None, pod: PodView | None, uses: Sequence[Use], counting: Counting) -> PodStep:
    """`pod` is None where it was deleted, or asks for no GPU. `uses` has its ended series too."""
    now = counting.now
    before = mark or PodMark(now, pod.identity.is_placeholder if pod else any(use.is_placeholder for use in uses))
    series, gain, whole = _of_counters(uses, before, counting)
    snapshots = [use for use in uses if use.source is SourceKind.DCGM]
    if snapshots and before.is_running and now - before.seen <= _KEPT_BY_READERS:
        gain = gain.plus(_of_snapshots(snapshots, now - before.seen))
    is_estimate = any(info.get("busy_basis") == BusyBasis.ESTIMATED for use in uses for info in use.info)

    mark = _with_its_time(before, pod, uses, counting)
    source = ",".join(sorted({use.source.value for use in uses})) or mark.source
    has_changed_source = mark.has_changed_source or mark.source not in ("", source)
    if has_changed_source and mark.is_share_measured and (due := _due(mark)) is not None:
        # This source may have counted what another has given already. A deleted pod ran until now at most.
        due += 0.0 if pod else (mark.share or 0) * max(now - (mark.end or now), 0.0)
        if gain.held > (room := max(due - mark.counted, 0.0)):
            is_estimate |= gain.held - room > _READERS_START * (mark.share or 0)
            gain = NOTHING.plus(gain, room / gain.held)
    mark = mark._replace(
        seen=now if uses or mark.is_running or before.is_running else mark.seen,
        counted=mark.counted + gain.held,
        source=source,
        has_changed_source=has_changed_source,
        series=series,
    )
    return PodStep(mark, gain, is_estimate, whole)
