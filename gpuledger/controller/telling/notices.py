"""A GPUUsage's outbox: adding a notice, and learning what became of it. Pure."""

import hashlib
from collections.abc import Collection
from enum import Enum, auto

from gpuledger.controller.telling.state import Notice, NoticeKind
from gpuledger.controller.usage import Usage

# A destination that never comes back must not fill the API server.
MOST_WAITING = 50  # for one job
LONGEST_WAIT = 7 * 86400.0
_MOST_UNDELIVERED = 10


class Delivery(Enum):
    WAITING = auto()  # to be stored, or for a destination
    DELIVERED = auto()  # every destination has taken it, and its Event is on the job
    GIVEN_UP = auto()  # a destination will never get it. The others did


def notice_id(usage: Usage, kind: NoticeKind, now: float, about: str = "") -> str:
    """It can be worked out again from a stored Moment, which keeps whole seconds."""
    return hashlib.sha256("\n".join((*usage.key, kind, str(int(now)), about)).encode()).hexdigest()[:16]


def with_notice(usage: Usage, notice: Notice) -> Usage:
    waiting = usage.status.notices
    return usage if any(each.id == notice.id for each in waiting) else usage.with_status(notices=(*waiting, notice))


def announce(
    usage: Usage,
    kind: NoticeKind,
    text: str,
    now: float,
    *,
    event_reason: str | None = None,
    is_warning: bool = False,
    undo: str | None = None,
) -> Usage:
    """Adds a notice for every destination and, given `event_reason`, an Event on the job.

    `text` is plain sentences. The job's name goes before it and the command `undo` after it, and all is escaped later.
    The notice's id is `notice_id(usage, kind, now)`.

    Call this in the same `Book.update` as the change that it tells of, with `Urgency.NOW`. Then both are stored or
    neither is, and nothing is sent before that. To know that it is stored, wait for that change in `Book.stored`: the
    notice itself leaves the object once it is delivered. `delivery_of` says whether it has been.
    """
    id_ = notice_id(usage, kind, now)
    notice = Notice(id=id_, kind=kind, at=now, text=text, undo=undo, event_reason=event_reason, is_warning=is_warning)
    return with_notice(usage, notice)


def delivery_of(usage: Usage, id_: str) -> Delivery:
    """Of a notice that was announced on this GPUUsage."""
    if any(each.id == id_ for each in usage.status.notices):
        return Delivery.WAITING
    return Delivery.GIVEN_UP if id_ in (usage.status.undelivered or ()) else Delivery.DELIVERED


def _noting_undelivered(usage: Usage, ids: Collection[str]) -> Usage:
    every = tuple(dict.fromkeys((*(usage.status.undelivered or ()), *ids)))
    return usage.with_status(undelivered=every[-_MOST_UNDELIVERED:]) if ids else usage


def _without_the_finished(usage: Usage, marks: Collection[str]) -> Usage:
    left = tuple(each for each in usage.status.notices if not all(mark in each.taken_by for mark in marks))
    return usage if len(left) == len(usage.status.notices) else usage.with_status(notices=left)


def taken(usage: Usage, id_: str, mark: str, marks: Collection[str], *, is_given_up: bool = False) -> Usage:
    """`marks` are those of all destinations, and `mark` is of the one that is done with the notice."""
    notices = (each.but(taken_by=(*each.taken_by, mark)) if each.id == id_ else each for each in usage.status.notices)
    usage = _without_the_finished(usage.with_status(notices=tuple(notices)), marks)
    return _noting_undelivered(usage, [id_] * is_given_up)


def overdue(usage: Usage, now: float) -> list[Notice]:
    """Those that have waited too long, or have no room. The oldest go first, and those of reclaiming last."""
    notices = usage.status.notices
    young = sorted((each for each in notices if now - each.at <= LONGEST_WAIT), key=lambda each: not each.finding)
    kept = {each.id for each in young[-MOST_WAITING:]}
    return [each for each in notices if each.id not in kept]


def tidied(usage: Usage, marks: Collection[str], dropped: Collection[str]) -> Usage:
    """Without the notices of these ids, and those that wait only for a destination that has been taken away."""
    if dropped:
        usage = usage.with_status(notices=tuple(each for each in usage.status.notices if each.id not in dropped))
    return _noting_undelivered(_without_the_finished(usage, marks), dropped)
