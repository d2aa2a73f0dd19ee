"""How much of a machine's processor time goes to us, and how much to other programs."""

import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cache
from time import perf_counter, process_time, thread_time

import psutil

from .host import quota_usage

# A guest's time is part of the user's already, and Windows counts the last two as the system's.
_NOT_WORK = ("idle", "iowait", "guest", "guest_nice", "interrupt", "dpc")


@dataclass(frozen=True)
class Usage:
    """A reading of a machine's counters. Only the difference between two has a meaning."""

    at_s: float
    cores: int  # those that we may use, with hyperthreads
    worked_s: float  # by all programs on those cores, with what a hypervisor took
    own_s: Mapping[int, float]  # by each of our processes


def local_usage() -> Usage | None:
    """Reads this machine's counters. Returns None in a sandbox that keeps none."""
    allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1)
    quota = quota_usage()
    cores, worked_s = quota if quota and quota[0] < len(allowed) else (len(allowed), _worked_s(allowed))
    return Usage(perf_counter(), cores, worked_s, {os.getpid(): process_time()}) if worked_s else None


def _worked_s(allowed: Collection[int]) -> float:
    try:
        if len(allowed) == os.cpu_count():
            times = [psutil.cpu_times()]  # rounded once, and not once for each core
        else:
            times = [core for number, core in enumerate(psutil.cpu_times(percpu=True)) if number in allowed]
    except (OSError, psutil.Error):
        return 0
    return sum(seconds for core in times for kind, seconds in core._asdict().items() if kind not in _NOT_WORK)


@cache
def has_fine_thread_clock() -> bool:
    """Whether a thread's own clock resolves microseconds. On Windows and in some sandboxes it moves in ticks."""
    readings = set()
    for _ in range(3):
        sum(range(300))
        readings.add(thread_time())
    return len(readings) == 3
