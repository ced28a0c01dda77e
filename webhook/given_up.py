"""Look-ups that a review went on without. Each is counted, and told to the pod's creator and the log."""

import logging
import time
from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

from webhook.metrics import Metrics

log = logging.getLogger(__name__)

_LOG_SECONDS = 10.0  # they come in bursts


class Reason(StrEnum):
    SLOW = "slow"
    FAILED = "failed"
    FORBIDDEN = "forbidden"


_CAUSES = {
    Reason.SLOW: "the API server was too slow",
    Reason.FAILED: "the API server did not give it",
    Reason.FORBIDDEN: "the webhook may not read it",
}


class GivenUp(NamedTuple):
    kind: str
    name: str
    reason: Reason

    def __str__(self) -> str:
        # A tenant wrote the kind and the name, and the API server drops a warning that has a control character.
        what = f"{self.kind:.40} {self.name:.63}".encode("unicode_escape").decode()
        return f"the look-up of {what} was given up, since {_CAUSES[self.reason]}; annotations may be missing"


class GivenUpLookups:
    def __init__(self, metrics: Metrics) -> None:
        self._counters = {reason: metrics.lookups_given_up.labels(reason) for reason in Reason}
        self._quiet_until, self._unlogged = 0.0, 0

    def warnings(self, given_up: Sequence[GivenUp], namespace: str) -> list[str]:
        for each in given_up:
            self._counters[each.reason].inc()
            if time.monotonic() < self._quiet_until:
                self._unlogged += 1
                continue
            others = f" ({self._unlogged} more since the last such line)" if self._unlogged else ""
            self._quiet_until, self._unlogged = time.monotonic() + _LOG_SECONDS, 0
            log.warning("in namespace %.63s, %s%s", namespace, each, others)
        return list(map(str, given_up))
