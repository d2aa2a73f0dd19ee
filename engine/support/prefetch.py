"""Overlaps the making of a generator's items with their use."""

from collections.abc import Generator, Iterator
from concurrent.futures import Executor
from typing import TypeVar

T = TypeVar("T")


def prefetched(items: Generator[T, None, None], executor: Executor) -> Iterator[T]:
    """Yields `items`, none of which may be None, while `executor` already makes the next one."""
    coming = executor.submit(next, items, None)
    try:
        while (item := coming.result()) is not None:
            coming = executor.submit(next, items, None)
            yield item
    finally:
        # Nothing waits here, since the garbage collector may close this generator in any thread.
        coming.add_done_callback(lambda _: items.close())
