"""Reading the GPUUsages when a replica becomes the active one, and writing each that has changed."""

import logging
import time
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, Gauge

from gpuledger.cluster.errors import ApiError
from gpuledger.controller.book import Book, Urgency
from gpuledger.controller.usage import Usage, UsageKey
from gpuledger.controller.writes import NotLeadingError, Writes
from gpuledger.errors import GpuledgerError
from gpuledger.workloads.kinds import GPU_USAGE
from gpuledger.workloads.objects import text

log = logging.getLogger(__name__)

_CONFLICT = 409
_REFUSALS = (400, 403, 404, 413, 422)  # of one object, as against a server that is away or busy
_AFTER_A_REFUSAL = 30.0
_AFTER_AN_OUTAGE = 1.0


class Scribe:
    def __init__(self, book: Book, writes: Writes, registry: CollectorRegistry) -> None:
        self._book, self._writes = book, writes
        self._versions: dict[UsageKey, str] = {}
        self._unreadable: set[UsageKey] = set()
        self._refused: dict[UsageKey, tuple[float, Urgency]] = {}  # until when, in that order
        self._last_error = ""
        self._outcomes = Counter(
            "gpuledger_controller_writes", "Writes of a GPUUsage, by `outcome`.", ["outcome"], registry=registry
        )
        self._unreadable_count = Gauge(
            "gpuledger_controller_unreadable_usages",
            "GPUUsages that this release cannot read, and leaves as they are.",
            registry=registry,
        )
        for outcome in ("written", "refused", "failed"):
            self._outcomes.labels(outcome)

    def _readable(self, namespace: str) -> Iterator[Usage]:
        for obj in self._writes.reader.list(GPU_USAGE, namespace):
            key = text(obj, "metadata", "namespace"), text(obj, "metadata", "name")
            self._versions[key] = text(obj, "metadata", "resourceVersion")
            try:
                yield Usage.of(obj)
            except ValueError:
                self._unreadable.add(key)
                log.warning("GPUUsage %s/%s is damaged or of a later release, and is left as it is", *key)

    def load(self, namespace: str) -> None:
        self._versions, self._unreadable, self._refused = {}, set(), {}
        try:
            self._book.reset(self._readable(namespace))
        except ApiError as error:
            if error.not_found:
                cure = "set controller.enabled in the chart"
                raise GpuledgerError(f"the cluster has no CustomResourceDefinition {GPU_USAGE}; {cure}") from error
            raise
        self._unreadable_count.set(len(self._unreadable))

    def _put(self, usage: Usage) -> None:
        """A patch keeps the labels that others have added. Its version stops a replica that has been replaced."""
        obj = usage.as_json()
        if version := self._versions.get(usage.key):
            parts = {"/metadata/resourceVersion": version, "/spec": obj["spec"], "/status": obj["status"]}
            patch = [{"op": "add", "path": path, "value": value} for path, value in parts.items()]
            stored = self._writes.turn().patch(GPU_USAGE, *usage.key, patch)
        else:
            stored = self._writes.turn().create(GPU_USAGE, obj)
        self._versions[usage.key] = text(stored, "metadata", "resourceVersion")

    def _write(self, key: UsageKey, usage: Usage | None) -> None:
        if usage is None:
            self._writes.turn().delete(GPU_USAGE, *key)
            self._versions.pop(key, None)
            return
        try:
            self._put(usage)
        except ApiError as error:
            if error.status != _CONFLICT and not (error.not_found and self._versions.get(key)):
                raise
            current = self._writes.reader.get(GPU_USAGE, *key, metadata_only=True)
            self._versions[key] = text(current, "metadata", "resourceVersion")
            self._put(usage)

    def _failed(self, key: UsageKey, urgency: Urgency, error: ApiError) -> None:
        is_refused = error.status in _REFUSALS
        if not isinstance(error, NotLeadingError):
            self._outcomes.labels("refused" if is_refused else "failed").inc()
            if (cause := f"{key[0] if is_refused else ''} {error.status}") != self._last_error:
                log.warning("cannot write GPUUsage %s/%s: %s", *key, error)
            self._last_error = cause
        if is_refused:
            self._refused[key] = time.monotonic() + _AFTER_A_REFUSAL, urgency
        else:
            self._book.queue(key, urgency)
            time.sleep(_AFTER_AN_OUTAGE)

    def _has_lost_its_namespace(self, error: ApiError) -> bool:
        return (error.not_found and error.args[0].startswith("namespaces ")) or "being terminated" in str(error)

    def write_next(self, timeout: float) -> bool:
        """False if there was nothing to write."""
        while self._refused and (first := next(iter(self._refused.items())))[1][0] <= time.monotonic():
            self._book.queue(first[0], self._refused.pop(first[0])[1])
        if (unwritten := self._book.next_unwritten(timeout)) is None:
            return False
        key, urgency = unwritten
        if key in self._refused:
            until, earlier = self._refused[key]
            self._refused[key] = until, min(urgency, earlier)
        elif key not in self._unreadable:
            usage = self._book.get(key)
            try:
                self._write(key, usage)
                self._outcomes.labels("written").inc()
                self._last_error = ""
            except ApiError as error:
                # It can never be stored again, and its last notices must not wait for that.
                if not self._has_lost_its_namespace(error):
                    self._failed(key, urgency, error)
                    return True
            self._book.note_stored(key, usage)
        return True
