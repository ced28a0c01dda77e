"""Asking again when a server says that it is busy."""

import random
import time
from collections.abc import Callable
from email.utils import parsedate_to_datetime
from typing import TypeVar

from gpuledger.cluster.errors import ApiError

T = TypeVar("T")

MOST_TRIES = 6
MOST_WAITING = 90.0  # seconds, for one request
_FIRST_PAUSE = 0.25
_TOO_MANY_REQUESTS = 429
GATEWAY_FAULTS = (502, 503, 504)
# Also what a dead Service, or a query that ran out of time, gives. So once more is enough, unless the server asks.
_TRIES_OF_A_GATEWAY = 2


def asked_pause(header: str) -> float | None:
    """Retry-After is a number of seconds, or a date."""
    try:
        return float(header) if header.strip().isdecimal() else parsedate_to_datetime(header).timestamp() - time.time()
    except ValueError:
        return None


def patiently(request: Callable[[], T], most_waiting: float = MOST_WAITING) -> T:
    waited, tries = 0.0, 0
    while True:
        tries += 1
        try:
            return request()
        except ApiError as error:
            if error.status != _TOO_MANY_REQUESTS and error.status not in GATEWAY_FAULTS:
                raise
            asked = asked_pause(error.retry_after)
            most = MOST_TRIES if error.status == _TOO_MANY_REQUESTS or asked is not None else _TRIES_OF_A_GATEWAY
            pause = max(asked or 0, _FIRST_PAUSE * 2 ** (tries - 1) * random.uniform(1, 1.5))
            if tries >= most or waited + pause > most_waiting:
                raise
        time.sleep(pause)
        waited += pause
