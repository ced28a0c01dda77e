"""Every GPUUsage as it should be, and which of them the API server does not have yet. Pure, and safe for threads."""

import threading
from collections.abc import Callable, Iterable
from enum import IntEnum

from gpuledger.controller.usage import Usage, UsageKey


class Urgency(IntEnum):
    """The first is written first."""

    NOW = 0  # something waits for it to be stored
    CHANGED = 1
    NEW = 2  # a first start can have thousands
    FIGURES = 3  # only numbers have moved


class Book:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._usages: dict[UsageKey, Usage] = {}
        self._stored: dict[UsageKey, Usage] = {}
        self._unwritten: list[dict[UsageKey, None]] = [{} for _ in Urgency]  # each in order of arrival

    def reset(self, stored: Iterable[Usage]) -> None:
        usages = {usage.key: usage for usage in stored}
        with self._changed:
            self._usages, self._stored, self._unwritten = usages, dict(usages), [{} for _ in Urgency]

    def usages(self) -> list[Usage]:
        with self._changed:
            return list(self._usages.values())

    def get(self, key: UsageKey) -> Usage | None:
        return self._usages.get(key)

    def stored(self, key: UsageKey) -> Usage | None:
        """What a controller that started now would find."""
        return self._stored.get(key)

    def backlog(self) -> dict[Urgency, int]:
        return {urgency: len(self._unwritten[urgency]) for urgency in Urgency}

    def queue(self, key: UsageKey, urgency: Urgency) -> None:
        with self._changed:
            if not any(key in each for each in self._unwritten[: urgency + 1]):
                for each in self._unwritten[urgency + 1 :]:
                    each.pop(key, None)
                self._unwritten[urgency][key] = None
                self._changed.notify_all()

    def add(self, usage: Usage) -> None:
        with self._changed:
            self._usages[usage.key] = usage
            self.queue(usage.key, Urgency.NEW)

    def update(self, key: UsageKey, change: Callable[[Usage], Usage], urgency: Urgency) -> Usage | None:
        """`change` gets the current one, and no other thread's change comes in between. None if it is gone."""
        with self._changed:
            if (before := self._usages.get(key)) is None:
                return None
            if (after := change(before)) is not before and after != before:
                self._usages[key] = after
                self.queue(key, urgency)
            return after

    def remove_if(self, key: UsageKey, is_done: Callable[[Usage], bool]) -> None:
        with self._changed:
            if (usage := self._usages.get(key)) and is_done(usage):
                del self._usages[key]
                self.queue(key, Urgency.FIGURES)

    def next_unwritten(self, timeout: float) -> tuple[UsageKey, Urgency] | None:
        """It is off the queue until it changes again, or is put back."""
        with self._changed:
            self._changed.wait_for(lambda: any(self._unwritten), timeout)
            for urgency in Urgency:
                if key := next(iter(self._unwritten[urgency]), None):
                    del self._unwritten[urgency][key]
                    return key, urgency
        return None

    def note_stored(self, key: UsageKey, usage: Usage | None) -> None:
        with self._changed:
            if usage:
                self._stored[key] = usage
            else:
                self._stored.pop(key, None)
            self._changed.notify_all()

    def wait_until_stored(self, key: UsageKey, has_it: Callable[[Usage], bool], timeout: float) -> bool:
        """For a step that must be on record before it is taken."""
        with self._changed:
            return self._changed.wait_for(lambda: (usage := self.stored(key)) is not None and has_it(usage), timeout)
