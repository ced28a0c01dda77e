"""The controller's threads: the Lease, the rounds and the writes."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from typing import Protocol

from gpuledger.cluster.client import Client
from gpuledger.controller.book import Book, Urgency
from gpuledger.controller.health import ControllerHealth, ControllerMetrics, new_registry
from gpuledger.controller.lease import RENEW_EVERY, Lease
from gpuledger.controller.look import Look
from gpuledger.controller.rounds import RoundPolicy, expire, play_round
from gpuledger.controller.scribe import Scribe
from gpuledger.controller.sight import Eyes
from gpuledger.controller.writes import Writes
from gpuledger.errors import GpuledgerError

log = logging.getLogger(__name__)

_RETRY = 5.0  # a failed round, where the interval is longer
_LAST_WRITES = 10.0  # of the 30 s that a pod has to end


class Step(Protocol):
    def review(self, look: Look) -> None:
        """After each round that succeeded."""


class Controller:
    def __init__(self, client: Client, eyes: Eyes, policy: RoundPolicy, identity: str) -> None:
        self._eyes, self._policy = eyes, policy
        self._lease = Lease(client, policy.home, identity)
        self._loaded_term, self._has_the_past = 0, False
        self.stopping = threading.Event()
        self._done = threading.Event()
        self.registry, self.book = new_registry(), Book()
        self.writes = Writes(client, lambda: self._lease.is_held and self._lease.term == self._loaded_term)
        self._scribe = Scribe(self.book, self.writes, self.registry)
        self._writing = threading.Lock()  # so that nothing of an earlier term is written into a later one
        self.health = ControllerHealth(self._lease, self.book, ControllerMetrics(self.registry))

    def _load(self) -> None:
        if (term := self._lease.term) != self._loaded_term:
            with self._writing:
                self._scribe.load(self._policy.namespace)
                self._loaded_term, self._has_the_past = term, False

    def _round(self, steps: Sequence[Step]) -> bool:
        self.health.round_begins()
        try:
            self._load()
            look = play_round(self.book, self._eyes.see(with_the_past=not self._has_the_past), self._policy)
            self._has_the_past = True
            for step in steps:
                step.review(look)
            expire(self.book, look, self._policy)
        except GpuledgerError as error:
            if (problem := f"the round failed: {error}") != self.health.problem:
                log.warning("%s", problem)
            self.health.round_ends(None, problem)
            return False
        except Exception:
            log.exception("the round broke")
            self.health.round_ends(None, "the round broke; report the stack in the log as a bug")
            return False
        self.health.round_ends(look)
        return True

    def _write(self) -> None:
        if not self.writes.is_leading():
            self._done.wait(0.2)
            return
        with self._writing:
            self._scribe.write_next(timeout=0.2)

    def _renew(self) -> None:
        self._lease.renew()
        self._done.wait(RENEW_EVERY)

    def in_background(self, name: str, work: Callable[[], object]) -> threading.Thread:
        """Calls `work` again and again until the controller ends, so it must wait when it has nothing to do."""

        def repeat() -> None:
            while not self._done.is_set():
                try:
                    work()
                except Exception:
                    log.exception("%s broke", name)
                    self._done.wait(_RETRY)

        thread = threading.Thread(target=repeat, name=name, daemon=True)
        thread.start()
        return thread

    def _play(self, steps: Sequence[Step], interval: float) -> None:
        began, pause = time.monotonic(), 0.2
        if self._lease.is_held and not self.stopping.is_set():
            pause = interval if self._round(steps) else min(interval, _RETRY)
        elif not self._lease.problem:  # or else the API server is away, and the watches will go on where they were
            self._eyes.rest()
        self._done.wait(max(began + pause - time.monotonic(), 0.05))

    def _has_news_to_write(self) -> bool:
        backlog = self.book.backlog()
        return self.writes.is_leading() and bool(backlog[Urgency.NOW] or backlog[Urgency.CHANGED])

    def run(self, steps: Sequence[Step], interval: float) -> None:
        """Until `stopping` is set."""
        waited_for = [self.in_background("lease", self._renew), self.in_background("writes", self._write)]
        self.in_background("rounds", lambda: self._play(steps, interval))
        # A signal that another thread receives, or a handler that runs inside `wait`, would not end a wait.
        while not self.stopping.is_set():
            time.sleep(0.2)
        deadline = time.monotonic() + _LAST_WRITES
        while self._has_news_to_write() and time.monotonic() < deadline:
            time.sleep(0.1)
        self._done.set()
        for thread in waited_for:
            thread.join(_RETRY)
        self._lease.release()
