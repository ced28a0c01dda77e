"""Whether every card of a job is measured to be idle at this moment, and if not, why. Pure."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from enum import StrEnum
from functools import cached_property

from gpuledger.audit.blind_time import blinds
from gpuledger.audit.parties import by_card
from gpuledger.audit.partners import has_partner
from gpuledger.cluster.pods import PodView
from gpuledger.controller.look import Look
from gpuledger.schema import Allocator, BusyBasis
from gpuledger.sources.choice import SourceKind
from gpuledger.sources.figures import CardUse, Use
from gpuledger.sources.sightings import STALLED_AFTER
from gpuledger.views.jobs import JobRow
from gpuledger.workloads.sharing import Sharing

_MEAN_OVER = 70.0  # a busy figure is the mean of a minute, and a reading
_NOISE = 0.01  # the driver gives whole percents,
_SAMPLING_NOISE = 0.05  # and this part of the others' use is allowed for their samples falling short of the card's
_MEASURED = (BusyBasis.MEASURED, BusyBasis.INSTANCE)


class Veto(StrEnum):
    # These start the idle time anew.
    WORKING = "working"
    EXEMPT = "exempt"
    STARTING = "starting"
    PLACEHOLDER = "placeholder"
    OTHER_CARD = "other-card"
    PARTNER = "partner"
    UNCHARGED_USE = "uncharged-use"
    # These pause it.
    UNTRUSTED = "untrusted"
    PARTIAL_ANSWER = "partial-answer"
    UNSEEN = "unseen"
    STALE = "stale"
    READER_PROBLEM = "reader-problem"
    ESTIMATED = "estimated"
    # These hold back a job that has been idle for long enough.
    HALTED = "halted"
    UNDELIVERED = "undelivered"
    CAP = "cap"
    OLD_FIGURES = "old-figures"
    CHANGED = "changed"
    API_SERVER = "api-server"


DOUBTS = frozenset((Veto.UNTRUSTED, Veto.PARTIAL_ANSWER, Veto.UNSEEN, Veto.STALE, Veto.READER_PROBLEM, Veto.ESTIMATED))


def is_working(use: Use) -> bool:
    """Just after work, the means still show it. Later they contradict the idle time."""
    is_just_after = use.idle_for is not None and use.idle_for < _MEAN_OVER
    return (use.idle_for == 0 and use.last_used is not None) or (bool(use.busy or use.video) and not is_just_after)


def has_worked_within(use: Use, seconds: float) -> bool:
    """Or has changed its memory in that time, after earlier work."""
    has_worked = use.last_used is not None or bool(use.busy_seconds)
    return is_working(use) or (has_worked and use.idle_for is not None and use.idle_for < seconds)


def is_measured(use: Use) -> bool:
    """Under MPS, the driver cannot tell one client's work from another's."""
    is_own = use.source is not SourceKind.DCGM and use["sharing"] != Sharing.MPS
    return is_own and bool(use.info) and all(info.get("busy_basis") in _MEASURED for info in use.info)


def _is_seen_whole(pod: PodView, uses: Sequence[Use]) -> bool:
    """A claim's devices are divided among those that share it, so they cannot be counted."""
    devices = [None if use["allocator"] == Allocator.DRA else use.devices for use in uses if use.is_holder]
    return bool(devices) and (None in devices or round(sum(filter(None, devices)), 3) >= (pod.devices or 0))


def _lacks_figures(pods: Sequence[PodView], uses: Sequence[Use]) -> bool:
    by_uid, of_pod = {pod.meta.uid: pod for pod in pods}, defaultdict(list)
    for use in uses:
        pod = by_uid.get(use["pod_uid"])
        if pod is None or pod.node != use["node"] or (use.source is SourceKind.SIDECAR and not pod.sidecar_port):
            return True
        if use.idle_for is None or use.busy is None:
            return True
        of_pod[pod.meta.uid].append(use)
    return not uses or not all(_is_seen_whole(pod, of_pod[pod.meta.uid]) for pod in pods if pod.devices != 0)


def _has_uncharged_use(card: CardUse, uses: Sequence[Use]) -> bool | None:
    """None where that is not known. A sidecar has no figure for it, so it is what no series explains."""
    if card.busy is None or (card.source is SourceKind.READER and card.unattributed is None):
        return None
    busy, video = sum(use.busy or 0 for use in uses), sum(use.video for use in uses)
    rest = card.busy - busy if card.unattributed is None else card.unattributed
    video_rest = max(card.encoder or 0, card.decoder or 0) - video
    return rest > _NOISE + _SAMPLING_NOISE * busy or video_rest > _NOISE + _SAMPLING_NOISE * video


class IdleJudge:
    """For one round."""

    def __init__(self, look: Look) -> None:
        self._seen, self._snapshot = look.seen, look.snapshot
        self._partnered: dict[float, Callable[[Use], bool]] = {}

    @cached_property
    def _uncharged(self) -> dict[tuple[str, str], bool | None]:
        uses, cards = (
            by_card(self._snapshot.uses or ()),
            {(each.node, each.uuid): each for each in self._snapshot.cards},
        )
        return {key: _has_uncharged_use(card, uses.get(key, ())) for key, card in cards.items()}

    def _has_partner(self, use: Use, within: float) -> bool:
        def is_at_work(other: Use) -> bool:
            return other.idle_for is None or has_worked_within(other, within)

        if within not in self._partnered:
            self._partnered[within] = has_partner(self._snapshot, is_at_work)
        return self._partnered[within](use)

    def _of_readers(self, uses: Sequence[Use]) -> Iterator[Veto]:
        snapshot = self._snapshot
        for node in {use["node"] for use in uses}:
            reader, life = snapshot.readers.get(node), snapshot.lives.get(node)
            if reader is None:
                yield Veto.UNSEEN
            elif any(map(blinds, reader.problems)):
                yield Veto.READER_PROBLEM
            elif max(reader.reading_age, snapshot.moment - life.counted_to if life else 0) > STALLED_AFTER:
                yield Veto.STALE

    def _doubts(self, row: JobRow, pods: Sequence[PodView], uses: Sequence[Use]) -> Iterator[Veto]:
        if any(use.source is SourceKind.DCGM or use["busy_basis"] == BusyBasis.ESTIMATED for use in uses):
            yield Veto.ESTIMATED
        yield from self._of_readers(uses)
        if row.unseen or _lacks_figures(pods, uses):
            yield Veto.UNSEEN
        if not all(map(is_measured, uses)):
            yield Veto.ESTIMATED
        if self._seen.distrust:
            yield Veto.UNTRUSTED
        if self._seen.warnings or self._snapshot.nodes is None:  # a node can have an exemption
            yield Veto.PARTIAL_ANSWER

    def _vetoes(self, row: JobRow, uses: Sequence[Use], wait: float) -> Iterator[Veto]:
        """Signs of work come before doubts, which only pause the clock. The rest mean nothing while there is one."""
        pods = [pod for pod in row.pods if not pod.is_finished]
        if any(map(is_working, (*uses, *row.uses))):
            yield Veto.WORKING
        if any(not pod.is_finished for pod in row.placeholders) or any(use.is_placeholder for use in uses):
            yield Veto.PLACEHOLDER
        is_settled = all(pod.phase == "Running" and pod.is_allocated for pod in pods)
        if not is_settled or any(use.pending_for is not None for use in uses):
            yield Veto.STARTING
        uncharged = [self._uncharged.get(use.card) for use in uses]
        if any(uncharged):
            yield Veto.UNCHARGED_USE
        yield from self._doubts(row, pods, uses)
        if not all(use.is_holder for use in uses):
            yield Veto.OTHER_CARD
        if None in uncharged:
            yield Veto.UNCHARGED_USE
        # Few have a partner at all, and each length of time takes a pass over all series.
        if any(self._has_partner(use, float("inf")) and self._has_partner(use, wait) for use in uses):
            yield Veto.PARTNER

    def veto(self, row: JobRow, uses: Sequence[Use], wait: float) -> Veto | None:
        return next(self._vetoes(row, uses, wait), None)
