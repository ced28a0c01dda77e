"""Reading one object from the API server, where a cache misses it or there is no cache of its kind."""

import re
import threading
import time
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Generic, TypeVar

from gpuledger.cluster.client import Client
from gpuledger.cluster.errors import ApiError
from gpuledger.workloads.lookup import Kind
from gpuledger.workloads.objects import Json, mappings, text
from webhook.metrics import Metrics

V = TypeVar("V")

# Of the API server's two seconds, for all of one review's reads. A burst of new jobs spends it waiting for its turn.
READ_BUDGET = 1.2
READ_TIMEOUT = 0.5  # for one answer, so a server that is down costs a review no more than this
_READERS = 40  # with the watches, about as many as the client keeps connections
_SHARED_SECONDS = 1.0  # a gang's pods share one read, also of an object that is not there
_KIND_SECONDS = 300.0  # until a kind that is not served, or not ours to read, is tried again
_MOST_KEYS = 10_000  # tenants choose the kinds and the names
_GROUP = re.compile(r"[a-z0-9]([-.a-z0-9]*[a-z0-9])?")


class _Recent(Generic[V]):
    """Each value is forgotten after the same time, so the oldest is always first."""

    def __init__(self, seconds: float) -> None:
        self._seconds, self._lock = seconds, threading.Lock()
        self._values: dict[Hashable, tuple[float, V]] = {}

    def get(self, key: Hashable) -> V | None:
        until, value = self._values.get(key, (0, None))
        return value if until >= time.monotonic() else None

    def get_or_make(self, key: Hashable, make: Callable[[], V]) -> V:
        with self._lock:
            now = time.monotonic()
            while self._values:
                oldest = next(iter(self._values))
                if self._values[oldest][0] >= now and len(self._values) < _MOST_KEYS:
                    break
                del self._values[oldest]
            if key not in self._values:
                self._values[key] = now + self._seconds, make()
            return self._values[key][1]


class DirectReads:
    def __init__(self, client: Client, metrics: Metrics) -> None:
        self._client, self._metrics = client, metrics
        self._readers = ThreadPoolExecutor(_READERS, "direct-read")
        self._reads: _Recent[Future[Json | None]] = _Recent(_SHARED_SECONDS)
        self._served: _Recent[Kind] = _Recent(_KIND_SECONDS)
        self._closed: _Recent[bool] = _Recent(_KIND_SECONDS)

    def is_closed(self, kind: Kind, namespace: str) -> bool:
        """The server has lately refused the kind, or does not have it."""
        return bool(self._closed.get((kind, namespace)))

    def read(
        self,
        kind: Kind,
        namespace: str,
        name: str,
        uid: str,
        reduce: Callable[[Json], Json | None],
        metadata_only: bool,
    ) -> Future[Json | None]:
        """The future gives None for an object that is not there, and raises ApiError where there was no answer."""
        deadline = time.monotonic() + READ_BUDGET

        def ask() -> Json | None:
            found = self._get(kind, namespace, name, metadata_only, deadline)
            return found and reduce(found)

        return self._reads.get_or_make((kind, namespace, name, uid), lambda: self._readers.submit(ask))

    def _discover(self, kind: Kind) -> Kind | None:
        """An owner reference has no plural. The kind is None if it is not served, or has no namespace."""
        if known := kind if kind.plural else self._served.get(kind):
            return known
        try:
            path = "/api/v1"
            if kind.group:
                if not _GROUP.fullmatch(kind.group):
                    return None
                group = self._client.get_path(f"/apis/{kind.group}", READ_TIMEOUT)
                path = f"/apis/{kind.group}/{text(group, 'preferredVersion', 'version')}"
            resources = mappings(self._client.get_path(path, READ_TIMEOUT), "resources")
        except ApiError as error:
            if error.not_found:
                return None
            raise
        for each in resources:
            if each.get("kind") == kind.name and each.get("namespaced") and "/" not in text(each, "name"):
                served = kind._replace(plural=text(each, "name"), versions=(path.rpartition("/")[2],))
                return self._served.get_or_make(kind, lambda: served)  # noqa: B023 - it is called at once
        return None

    def _get(self, kind: Kind, namespace: str, name: str, metadata_only: bool, deadline: float) -> Json | None:
        outcome = "failed"
        try:
            if time.monotonic() >= deadline:  # nobody waits for it now
                raise ApiError("it queued behind other reads")
            if (served := self._discover(kind)) is None:
                self._closed.get_or_make((kind, namespace), lambda: True)
            found = served and self._client.get(
                served, namespace, name, metadata_only=metadata_only, timeout=READ_TIMEOUT
            )
            outcome = "found" if found else "missing"
            return found
        except ApiError as error:
            if error.forbidden:
                outcome = "forbidden"
                self._closed.get_or_make((kind, namespace), lambda: True)
            raise
        finally:
            self._metrics.direct_reads.labels(outcome).inc()
