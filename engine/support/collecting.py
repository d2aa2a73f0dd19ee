"""Holds Python's cycle collector back while many objects are made that are all kept."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_NEVER = 1 << 30


@contextmanager
def collection_paused() -> Iterator[None]:
    """The collector would go through all objects of the process again and again, and find nothing."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def full_collections_paused() -> Iterator[None]:
    """For a long task. Young cycles are still collected, so garbage does not pile up with each input."""
    thresholds = gc.get_threshold()
    gc.set_threshold(*thresholds[:2], _NEVER)
    try:
        yield
    finally:
        if thresholds[2] != _NEVER:  # or the task on another thread that paused them first will resume them
            gc.set_threshold(*thresholds)
