"""What the operator allows. Pure."""

from typing import NamedTuple

from gpuledger.workloads.conventions import BUILT_IN, Conventions


class ReclaimPolicy(NamedTuple):
    is_on: bool = False  # else it is a dry run
    grace: float = 3600.0
    per_hour: int = 10
    home: str = "gpuledger"  # the controller's namespace
    conventions: Conventions = BUILT_IN
