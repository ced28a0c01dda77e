"""A client for a view that refreshes: it lists each thing once, and then answers from a watch."""

import threading
import zlib
from collections.abc import Iterator

import orjson

from gpuledger.cluster.cache import BRIEF_WATCH, State, WatchCache
from gpuledger.cluster.client import Client
from gpuledger.cluster.config import Connection
from gpuledger.cluster.kept import without_bookkeeping
from gpuledger.workloads.kinds import Kind
from gpuledger.workloads.objects import Json

_Question = tuple[Kind, str, str, str]


def _packed(obj: Json) -> bytes:
    return zlib.compress(orjson.dumps(without_bookkeeping(obj)), 1)


class WatchingClient(Client):
    """While a watch is not current, or is not allowed, it lists as any client does. So no answer is old."""

    def __init__(self, connection: Connection) -> None:
        super().__init__(connection, is_patient=True)
        self.unwatchable: set[Kind] = set()  # they may be listed, but not watched
        self._caches: dict[_Question, WatchCache[bytes]] = {}
        self._lock = threading.Lock()

    def _cache(self, question: _Question) -> WatchCache[bytes]:
        kind, namespace, fields, labels = question
        with self._lock:
            if question not in self._caches:
                self._caches[question] = WatchCache(
                    self,
                    kind,
                    _packed,
                    namespace=namespace,
                    fields=fields,
                    labels=labels,
                    watch_for=BRIEF_WATCH,
                    warns=False,  # a watch that fails gives way to a list
                ).start()
            return self._caches[question]

    def _watched(self, question: _Question) -> WatchCache[bytes] | None:
        (cache := self._cache(question)).settled.wait()
        if (error := cache.error) is None:
            return cache
        if cache.state is State.FORBIDDEN:  # and so it stays, until the command is run again
            cache.stop()
            self.unwatchable |= {cache.kind} if cache.has_listed else set()
        if not cache.has_listed:
            raise error.with_traceback(None)
        return None

    def list(self, kind: Kind, namespace: str = "", *, fields: str = "", labels: str = "") -> Iterator[Json]:
        if (cache := self._watched((kind, namespace, fields, labels))) is None:
            yield from super().list(kind, namespace, fields=fields, labels=labels)
            return
        typed = {"kind": kind.name, "apiVersion": self._api_version(kind)}
        for packed in cache.in_order():
            yield orjson.loads(zlib.decompress(packed)) | typed
