"""Reading what the caller may not be allowed to."""

from collections.abc import Callable, Iterable

from gpuledger.cluster.errors import ApiError
from gpuledger.workloads.objects import Json


def if_allowed(read: Callable[[], Iterable[Json]]) -> list[Json] | None:
    try:
        return list(read())
    except ApiError as error:
        if not error.forbidden:
            raise
        return None
