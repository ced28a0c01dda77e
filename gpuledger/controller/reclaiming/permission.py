"""Which namespaces ask for reclaiming in this round, and whether it is halted in all of them."""

import logging
from collections.abc import Callable, Mapping

from prometheus_client import CollectorRegistry, Gauge

from gpuledger.controller.look import Look
from gpuledger.controller.model import rfc3339
from gpuledger.controller.reclaiming import messages
from gpuledger.controller.reclaiming.aftermath import live_pods
from gpuledger.controller.reclaiming.halt import Halt, halt_after
from gpuledger.controller.reclaiming.record import ReclaimRecord, has_said, state_of
from gpuledger.workloads.reclaim_wishes import AFTER, RESUME, asked_wait

log = logging.getLogger(__name__)

_HALTED = (
    "reclaiming is halted: %d jobs turned idle at once, which may be a fault of the readers. "
    "It goes on when half of them work again. If they are really idle, run: %s"
)


class Permission:
    def __init__(
        self, record: ReclaimRecord, registry: CollectorRegistry, home: str, is_leading: Callable[[], bool]
    ) -> None:
        self._record, self._home = record, home
        self._unreadable: Mapping[str, str] = {}
        self._halt = Halt()
        self.waits: Mapping[str, float] = {}  # by namespace

        def gauge(name: str, help: str, value: Callable[[], float]) -> None:
            made = Gauge(f"gpuledger_controller_reclaim_{name}", help, registry=registry)
            made.set_function(lambda: value() * is_leading())

        gauge("halted", "1 while nothing is reclaimed, since most jobs turned idle at once.", lambda: self.is_halted)
        gauge("unreadable_namespaces", f"Namespaces whose {AFTER} cannot be read.", lambda: len(self._unreadable))

    @property
    def is_halted(self) -> bool:
        return self._halt.since is not None

    def _report(self, unreadable: Mapping[str, str], look: Look) -> None:
        """The Event goes on one job of the namespace, which also remembers that it was said."""
        for namespace, value in unreadable.items() - self._unreadable.items():
            log.warning("%s", messages.unreadable_wish(namespace, value).text)
        self._unreadable = unreadable
        usages = [usage for usage in self._record.book.usages() if usage.namespace in unreadable] if unreadable else []
        subjects = {namespace: f"{AFTER}={value}" for namespace, value in unreadable.items()}
        told = {usage.namespace for usage in usages if has_said(state_of(usage), subjects[usage.namespace])}
        for usage in usages:
            if (namespace := usage.namespace) not in told and live_pods(look.jobs[usage.key].row):
                message = messages.unreadable_wish(namespace, unreadable[namespace])
                self._record.say_once(usage.key, subjects[namespace], look.moment, message)
                told.add(namespace)

    def _brake(self, look: Look) -> None:
        halt, marks = halt_after(self._record.book.usages(), look, min(self.waits.values()), self._home)
        for key, mark in marks.items():
            self._record.put(key, self._record.state(key).but(halt=mark), look.moment)
        if halt.since and halt.since != self._halt.since:
            lift = f"kubectl annotate namespace {self._home} --overwrite {RESUME}={rfc3339(halt.since)}"
            log.warning(_HALTED, halt.jobs, lift)
        elif self.is_halted and halt.since is None:
            log.info("reclaiming goes on")
        self._halt = halt

    def review(self, look: Look) -> None:
        places = look.snapshot.annotations.items()
        asking = {place[1]: found for place, found in places if place[0] == "namespace" and AFTER in found}
        self.waits = {name: wait for name, found in asking.items() if (wait := asked_wait(found))}
        self._report({name: found[AFTER] for name, found in asking.items() if name not in self.waits}, look)
        if self.waits:
            self._brake(look)
        else:
            self._halt = Halt()
