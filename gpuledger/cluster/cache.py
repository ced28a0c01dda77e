"""A watch cache that keeps only what its owner needs of each object."""

import logging
import random
import threading
from collections.abc import Callable
from enum import StrEnum
from typing import Generic, TypeVar

from gpuledger.cluster.client import Client
from gpuledger.cluster.errors import ApiError
from gpuledger.workloads.kinds import Kind
from gpuledger.workloads.objects import Json, field, mapping, mappings, text

log = logging.getLogger(__name__)

T = TypeVar("T")
Key = tuple[str, str]

_MAX_BACKOFF = 15.0


class State(StrEnum):
    STARTING = "starting"
    SYNCED = "synced"
    ABSENT = "absent"  # the CRD is not installed, or not yet
    FORBIDDEN = "forbidden"
    FAILING = "failing"  # the contents are the last ones known


def _key(obj: Json) -> Key:
    return text(obj, "metadata", "namespace"), text(obj, "metadata", "name")


class WatchCache(Generic[T]):
    """Lists, then watches, in a thread of its own. `reduce` returns None for an object not worth keeping."""

    def __init__(
        self,
        client: Client,
        kind: Kind,
        reduce: Callable[[Json], T | None],
        *,
        namespace: str = "",
        fields: str = "",
        metadata_only: bool = False,
        on_change: Callable[[], None] = lambda: None,
        on_replace: Callable[[T | None, T | None], None] | None = None,
    ) -> None:
        """`on_replace` gets what was kept of an object and what is now, so that an index can follow."""
        self.kind, self.reduce, self.metadata_only = kind, reduce, metadata_only
        self.state = State.STARTING
        self.settled = threading.Event()  # the first attempt is over, whatever came of it
        self.revision = 0  # rises only when what is kept changes
        self._client, self._namespace, self._fields, self._on_change = client, namespace, fields, on_change
        self._on_replace = on_replace
        self._items: dict[Key, T] = {}
        self._version = ""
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

    def _changed(self) -> None:
        self.revision += 1
        self._on_change()

    def _replace_all(self, items: dict[Key, T]) -> None:
        before, self._items = self._items, items
        if self._on_replace:
            for key in {**before, **items}:
                if before.get(key) != items.get(key):
                    self._on_replace(before.get(key), items.get(key))
                else:
                    items[key] = before[key]  # the copy that the index has
        self._changed()

    def _list(self) -> None:
        items, version = {}, ""
        for page in self._client.pages(
            self.kind, self._namespace, fields=self._fields, metadata_only=self.metadata_only
        ):
            version = text(page, "metadata", "resourceVersion")
            for obj in mappings(page, "items"):
                if (kept := self.reduce(obj)) is not None:
                    items[_key(obj)] = kept
        self._version = version
        self._replace_all(items)

    def _apply(self, event: Json) -> None:
        obj = mapping(event, "object")
        if event.get("type") == "ERROR":
            raise ApiError(text(obj, "message"), field(obj, "code") or 0)
        if event.get("type") != "BOOKMARK":
            key, kept = _key(obj), None if event.get("type") == "DELETED" else self.reduce(obj)
            if kept != (before := self._items.get(key)):
                if kept is None:
                    del self._items[key]
                else:
                    self._items[key] = kept
                if self._on_replace:
                    self._on_replace(before, kept)
                self._changed()
        self._version = text(obj, "metadata", "resourceVersion")

    def _follow(self) -> None:
        if not self._version:
            self._list()
        self._enter(State.SYNCED)
        seconds = random.randint(300, 600)  # spread, so that thousands of readers do not return together
        for event in self._client.watch(
            self.kind, self._namespace, self._version, seconds, fields=self._fields, metadata_only=self.metadata_only
        ):
            if self._stopped.is_set():
                return
            self._apply(event)

    def _enter(self, state: State, cause: object = "") -> None:
        if state is not self.state and state in (State.FORBIDDEN, State.FAILING):
            log.warning("cannot watch %s: %s", self.kind, cause)
        self.state = state
        self.settled.set()

    def _run(self) -> None:
        pause = 0.2
        while not self._stopped.is_set():
            try:
                self._follow()
                pause = 0.2
            except ApiError as error:
                # Listing again also catches up at once after an outage, and after an etcd restore.
                self._version = ""
                if error.not_found and self._items:
                    self._replace_all({})
                if error.status != 410:  # an expired watch is routine
                    self._enter({404: State.ABSENT, 403: State.FORBIDDEN}.get(error.status, State.FAILING), error)
                pause = min(pause * 2, _MAX_BACKOFF)
            except Exception:
                log.exception("the watch of %s broke", self.kind)
                self._version, pause = "", _MAX_BACKOFF
                self._enter(State.FAILING, "an internal error")
            self._stopped.wait(pause * random.uniform(0.7, 1.0))
