"""Reading while the last answer is booked. Pure: the reading is passed in."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Asked = TypeVar("Asked")
Read = TypeVar("Read")


def one_ahead(read: Callable[[Asked], Read], asked: Iterable[Asked]) -> Iterator[Read]:
    """As `map`, but the next is read while the caller has this one. So two are in memory at most."""
    with ThreadPoolExecutor(1) as pool:
        coming = (pool.submit(read, each) for each in asked)
        current = next(coming, None)
        while current:
            done, current = current.result(), next(coming, None)
            yield done
