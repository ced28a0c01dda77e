"""Kubernetes quantities and counts. (The `kubernetes` package has a parser, but the sidecar cannot afford it.)"""

import math
import re
from decimal import Decimal

from gpuledger.errors import GpuledgerError

_SUFFIXES = {
    **{suffix: Decimal(1000) ** power for power, suffix in enumerate(["n", "u", "m", "", *"kMGTPE"], start=-3)},
    **{f"{letter}i": Decimal(1024) ** power for power, letter in enumerate("KMGTPE", start=1)},
}
_QUANTITY = re.compile(r"\+?((?:\d{1,30}\.?\d{0,30}|\.\d{1,30})(?:[eE][+-]?\d{1,2})?)([a-zA-Z]{0,2})", re.ASCII)


class InvalidObjectError(GpuledgerError):
    """A field holds a value that Kubernetes or the scheduler would refuse."""

    def __init__(self, key: str, value: object, expected: str) -> None:
        shown = f"a {type(value).__name__}" if isinstance(value, dict | list) else f"{value!r:.40}"
        super().__init__(f"{key} is {shown}, not {expected}")
        self.key, self.value = key, value


def parse_quantity(value: object) -> Decimal | None:
    """The value of `1`, `"1"`, `1000m` or `48Gi`; None for anything that is not a quantity of zero or more."""
    match = _QUANTITY.fullmatch(str(value).strip()) if isinstance(value, str | int | float) else None
    if match is None or match[2] not in _SUFFIXES:
        return None
    return Decimal(match[1]) * _SUFFIXES[match[2]]


def amount(key: str, value: object) -> Decimal:
    quantity = parse_quantity(value)
    if quantity is None:
        raise InvalidObjectError(key, value, "a quantity")
    return quantity


def whole_number(key: str, value: object, default: int = 0) -> int:
    if value is None:
        return default
    quantity = parse_quantity(value)
    if quantity is None or quantity != math.floor(quantity) or quantity >= 2**31:
        raise InvalidObjectError(key, value, "a whole number")
    return int(quantity)
