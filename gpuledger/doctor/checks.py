"""What each of the doctor's checks gives. Pure."""

from enum import StrEnum
from typing import NamedTuple

ASK_FOR_THE_ROLE = "ask for the operator's role (docs/security.md)"


class Outcome(StrEnum):
    OK = "ok"
    WARNING = "warning"
    FAILED = "failed"
    UNCHECKED = "unchecked"


class Check(NamedTuple):
    name: str
    outcome: Outcome
    detail: str
    cure: str = ""
