"""A watch cache that keeps only what its owner needs of each object."""

import logging
import random
import threading
import time
from collections.abc import Callable, Iterator
from enum import StrEnum
from typing import Generic, TypeVar

from gpuledger.cluster.client import Client
from gpuledger.cluster.errors import ApiError
from gpuledger.cluster.retries import asked_pause
from gpuledger.workloads.kinds import Kind
from gpuledger.workloads.objects import Json, field, mapping, mappings, text

log = logging.getLogger(__name__)

T = TypeVar("T")
Key = tuple[str, str]

BRIEF_WATCH = 15  # as `watch_for`, so that a dead connection is noticed within 40 s
_FIRST_PAUSE = 0.2
_MOST_DOUBLINGS = 10
_MAX_BACKOFF = 15.0
_WHILE_ABSENT = 60.0
_MOST_ASKED = 300.0  # by Retry-After
_TOO_SHORT = 0.5  # for a watch that the server has served
_GONE = 410
_ROUTINE = 1  # failure in a row: a load balancer cuts a watch. After that, its version may have expired
# A server that is starting, or that has dropped a version, also answers 404. A CRD's objects are deleted before it is.
_TRIES_BEFORE_EMPTYING = 5


class State(StrEnum):
    STARTING = "starting"
    SYNCED = "synced"
    ABSENT = "absent"  # the CRD is not installed, or not yet
    FORBIDDEN = "forbidden"
    FAILING = "failing"  # the contents are the last ones known


def _key(obj: Json) -> Key:
    return text(obj, "metadata", "namespace"), text(obj, "metadata", "name")


def _has_reached(version: str, wanted: str) -> bool:
    return version.isdecimal() and wanted.isdecimal() and int(version) >= int(wanted)


def _has_lost_its_place(error: ApiError) -> bool:
    """The version has expired, or it is from the future, as after a restore of etcd."""
    return error.status == _GONE or "Too large resource version" in str(error)


class WatchCache(Generic[T]):
    """Lists, then watches, in a thread of its own. `reduce` returns None for an object not worth keeping.

    It asks the server to end each watch after one to two times `watch_for` seconds. One that outlasts that is dead.
    """

    def __init__(
        self,
        client: Client,
        kind: Kind,
        reduce: Callable[[Json], T | None],
        *,
        namespace: str = "",
        fields: str = "",
        labels: str = "",
        metadata_only: bool = False,
        on_change: Callable[[], None] = lambda: None,
        on_replace: Callable[[T | None, T | None], None] = lambda before, after: None,
        watch_for: int = 300,
        warns: bool = True,
    ) -> None:
        """`on_replace` gets what was kept of an object and what is now, so that an index can follow."""
        self.kind, self.reduce, self.metadata_only = kind, reduce, metadata_only
        self.state = State.STARTING
        self.settled = threading.Event()  # the first attempt is over, whatever came of it
        self.revision = 0  # rises only when what is kept changes
        self.has_listed = False
        self.error: ApiError | None = None  # until it has caught up again. `state` overlooks one that passes at once
        self._client, self._namespace, self._on_change, self._watch_for = client, namespace, on_change, watch_for
        self._on_replace, self._warns = on_replace, warns
        self._selectors = {"fields": fields, "labels": labels}
        self._items: dict[Key, T] = {}
        self._version, self._failures = "", 0
        self._stopped = threading.Event()

    def start(self) -> "WatchCache[T]":
        threading.Thread(target=self._run, name=f"watch-{self.kind}", daemon=True).start()
        return self

    def stop(self) -> None:
        self._stopped.set()

    def get(self, namespace: str, name: str) -> T | None:
        return self._items.get((namespace, name))

    def values(self) -> list[T]:
        return list(self._items.values())

    def items(self) -> dict[Key, T]:
        return self._items.copy()

    def in_order(self) -> list[T]:
        """That of a list."""
        items = self.items()
        return [items[key] for key in sorted(items, key="/".join)]

    def _changed(self) -> None:
        self.revision += 1
        self._on_change()

    def _keep(self, key: Key, kept: T | None) -> bool:
        """Whether that was a change."""
        if kept == (before := self._items.get(key)):
            return False
        if kept is None:
            del self._items[key]
        else:
            self._items[key] = kept
        self._on_replace(before, kept)
        return True

    def _list(self) -> None:
        """In place, so that there are never two copies."""
        gone, version = set(self._items), ""
        for page in self._client.pages(self.kind, self._namespace, metadata_only=self.metadata_only, **self._selectors):
            version = text(page, "metadata", "resourceVersion")
            for obj in mappings(page, "items"):
                gone.discard(key := _key(obj))
                self._keep(key, self.reduce(obj))
            page.clear()  # before the next one is read
        for key in gone:
            self._keep(key, None)
        self._version, self.has_listed = version, True
        self._changed()

    def _apply(self, event: Json) -> None:
        obj = mapping(event, "object")
        if event.get("type") == "ERROR":
            pause = field(obj, "details", "retryAfterSeconds") or ""
            raise ApiError(text(obj, "message"), field(obj, "code") or 0, str(pause))
        version = text(obj, "metadata", "resourceVersion")
        if event.get("type") != "BOOKMARK":
            key = _key(obj)
            if self._keep(key, None if event.get("type") == "DELETED" else self.reduce(obj)):
                self._changed()
        self._version = version

    def _watch(self, seconds: int) -> Iterator[None]:
        """Yields after each event."""
        began, version = time.monotonic(), self._version
        for event in self._client.watch(
            self.kind, self._namespace, version, seconds, metadata_only=self.metadata_only, **self._selectors
        ):
            if self._stopped.is_set():
                return
            self._apply(event)
            yield
        if version == self._version and time.monotonic() - began < _TOO_SHORT:
            raise ApiError("the API server ended the watch at once")

    def _catch_up(self) -> None:
        """A watch does not say when it has sent all that was missed, nor that its version is from the future."""
        latest, before = self._client.latest_version(self.kind, self._namespace, self._version, **self._selectors), ""
        while before != self._version and not self._stopped.is_set():
            before = self._version
            if any(_has_reached(self._version, latest) for _ in self._watch(1)):
                return

    def _follow(self) -> None:
        if self.state is State.ABSENT and self.kind.group:
            self._client.served_version(self.kind)
        if not self._version:
            self._list()
        elif self.error:
            self._catch_up()
        self._enter(State.SYNCED)
        began = time.monotonic()
        try:
            # Spread, so that thousands of readers do not return together.
            for _ in self._watch(random.randint(self._watch_for, 2 * self._watch_for)):
                self._failures = 0
            self._failures = 0
        finally:
            if time.monotonic() - began > _MAX_BACKOFF:
                self._failures = 0

    def _enter(self, state: State, error: ApiError | None = None) -> None:
        if self._warns and state is not self.state and state in (State.FORBIDDEN, State.FAILING):
            log.warning("cannot watch %s: %s", self.kind, error)
        self.error, self.state = error, state
        self.settled.set()

    def _fail(self, error: ApiError) -> None:
        if self.error and not _has_lost_its_place(self.error) and _has_lost_its_place(error):
            self._failures = min(self._failures, _ROUTINE)  # the server is back, so the outage's long pauses are over
        self.error, self._failures = error, self._failures + 1
        if error.not_found or _has_lost_its_place(error):
            self._version = ""
        if error.not_found and self._items and self._failures >= _TRIES_BEFORE_EMPTYING:
            for key in list(self._items):
                self._keep(key, None)
            self._changed()
        if error.forbidden:
            self._enter(State.FORBIDDEN, error)
        elif error.not_found and not self._items:
            self._enter(State.ABSENT, error)
        elif self._failures > _ROUTINE + _has_lost_its_place(error) or self.state is not State.SYNCED:
            self._enter(State.FAILING, error)

    def _pause(self) -> float:
        longest = _WHILE_ABSENT if self.state is State.ABSENT else _MAX_BACKOFF
        backoff = min(_FIRST_PAUSE * 2.0 ** min(self._failures, _MOST_DOUBLINGS), longest) * random.uniform(0.5, 1.0)
        asked = asked_pause(self.error.retry_after) if self.error else None
        return max(backoff, min(asked or 0, _MOST_ASKED) * random.uniform(1.0, 1.25))

    def _run(self) -> None:
        while not self._stopped.is_set():
            try:
                self._follow()
            except ApiError as error:
                if not self._stopped.is_set():
                    self._fail(error.with_traceback(None))
            except Exception:
                log.exception("the watch of %s broke", self.kind)
                self._version, self._failures = "", _MOST_DOUBLINGS
                self._enter(State.FAILING, ApiError("an internal error"))
            self._stopped.wait(self._pause())
