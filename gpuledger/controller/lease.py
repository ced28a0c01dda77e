"""One active replica, through a Lease. As in client-go, no clock is compared with another."""

import logging
import time
from collections.abc import Callable
from datetime import UTC, datetime

from gpuledger.cluster.client import Client
from gpuledger.cluster.errors import ApiError
from gpuledger.workloads.kinds import LEASE
from gpuledger.workloads.objects import Json, field, mapping, text

log = logging.getLogger(__name__)

NAME = "gpuledger-controller"
DURATION = 15  # another replica takes over when it has seen no renewal for this long
ACTS_FOR = 10.0  # after a renewal was sent. The rest is for a write that is on its way
RENEW_EVERY = 2.0
_TIMEOUT = 4.0
_CONFLICT = 409


def _micro_time() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


class Lease:
    def __init__(
        self, client: Client, namespace: str, identity: str, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._client, self._namespace, self._identity, self._clock = client, namespace, identity, clock
        self._renewed = -ACTS_FOR + clock()
        self._observed: tuple[Json, float] = {}, clock()
        self.term = 0  # rises whenever another may have been the active one
        self.problem = "the Lease has not been read yet"

    @property
    def is_held(self) -> bool:
        return self._clock() - self._renewed < ACTS_FOR

    def _is_taken(self, spec: Json) -> bool:
        if spec != self._observed[0]:
            self._observed = spec, self._clock()
        has_lapsed = self._clock() - self._observed[1] > (field(spec, "leaseDurationSeconds") or DURATION)
        return text(spec, "holderIdentity") not in ("", self._identity) and not has_lapsed

    def _claim(self, lease: Json) -> None:
        spec, sent = mapping(lease, "spec"), self._clock()
        is_ours = text(spec, "holderIdentity") == self._identity
        claimed = spec | {
            "holderIdentity": self._identity,
            "leaseDurationSeconds": DURATION,
            "renewTime": _micro_time(),
        }
        if not is_ours:
            self._renewed, self.term = sent - ACTS_FOR, self.term + 1
            claimed |= {"acquireTime": _micro_time(), "leaseTransitions": spec.get("leaseTransitions", -1) + 1}
        self._client.replace(LEASE, lease | {"spec": claimed}, timeout=_TIMEOUT)
        if not is_ours:
            log.info("this is the active replica")
        self._renewed = sent

    def _create(self) -> Json:
        """With no holder. One that another replica has just made is left as it is."""
        head = {"apiVersion": f"{LEASE.group}/v1", "kind": LEASE.name}
        return self._client.apply(LEASE, head | {"metadata": {"name": NAME, "namespace": self._namespace}})

    def renew(self) -> None:
        """Or take it, if it is free. Call this every RENEW_EVERY seconds."""
        problem = ""
        try:
            lease = self._client.get(LEASE, self._namespace, NAME, timeout=_TIMEOUT) or self._create()
            if self._is_taken(mapping(lease, "spec")):
                self._renewed = self._clock() - ACTS_FOR
            else:
                self._claim(lease)
        except ApiError as error:
            problem = "" if error.status == _CONFLICT else f"cannot use the Lease {self._namespace}/{NAME}: {error}"
        if problem and problem != self.problem:
            log.warning("%s", problem)
        self.problem = problem

    def release(self) -> None:
        """So that the next replica need not wait. Nothing may renew it after this."""
        was_held, self._renewed = self.is_held, self._clock() - ACTS_FOR
        try:
            lease = self._client.get(LEASE, self._namespace, NAME, timeout=_TIMEOUT) if was_held else None
            if lease and text(lease, "spec", "holderIdentity") == self._identity:
                self._client.replace(LEASE, lease | {"spec": lease["spec"] | {"holderIdentity": ""}}, timeout=_TIMEOUT)
        except ApiError as error:
            log.warning("cannot release the Lease: %s", error)
