"""Every write to the API server passes here: at a bounded rate, and only from the active replica."""

import threading
import time
from collections.abc import Callable

from gpuledger.cluster.client import Client
from gpuledger.cluster.errors import ApiError

WRITES_A_SECOND = 17  # which leaves room for the Lease, in any second, under the promised 20


class NotLeadingError(ApiError):
    """Another replica may be the active one."""


class Writes:
    def __init__(self, client: Client, is_leading: Callable[[], bool], rate: float = WRITES_A_SECOND) -> None:
        self.reader, self.is_leading = client, is_leading
        self._step, self._next, self._lock = 1 / rate, 0.0, threading.Lock()

    def turn(self) -> Client:
        """Waits. Make one write with the result, at once."""
        with self._lock:
            time.sleep(max(self._next - time.monotonic(), 0))
            self._next = time.monotonic() + self._step
        if not self.is_leading():
            raise NotLeadingError("this replica is not the active one")
        return self.reader
