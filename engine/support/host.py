"""What the machine, and the container around this process, have to offer."""

import math
import os
import platform
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

MAX_THREADS = 256

_CPUS = Path("/sys/devices/system/cpu")
_CGROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""


def _number(text: str) -> int | None:
    return int(text) if text.isdecimal() else None


def _brand() -> str:
    if sys.platform == "win32":
        import winreg

        with winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, r"HARDWARE\DESCRIPTION\System\CentralProcessor\0") as key:
            return str(winreg.QueryValueEx(key, "ProcessorNameString")[0])
    if sys.platform == "darwin":
        command = ["/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"]
        return subprocess.run(command, capture_output=True, text=True, check=False).stdout
    found = re.search(r"(?m)^model name\s*:\s*(.+)$", _read(Path("/proc/cpuinfo")))
    return found[1] if found else ""


@cache
def processor_name() -> str:
    """Python's own answer is the last resort: it is "arm" for every Apple processor."""
    with suppress(OSError):
        if name := " ".join(_brand().split()):
            return name
    return platform.processor() or platform.machine() or "CPU"


@cache
def cache_bytes() -> int:
    """The size of one core's second-level cache, or a cautious guess."""
    kibibytes = _number(_read(_CPUS / "cpu0/cache/index2/size").removesuffix("K")) or 512
    return min(max(kibibytes, 256), 2048) * 1024


def _control_groups(controller: str) -> Iterator[Path]:
    """The folders whose limits bind this process, in either version of Linux's control groups."""
    for line in _read(_MEMBERSHIP).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = Path(path.lstrip("/"))
            yield from (_CGROUPS / controllers / folder for folder in (group, *group.parents))


def _quotas() -> Iterator[tuple[int, Path]]:
    """Each limit on this process's cores, with the folder of the control group that sets it."""
    for folder in _control_groups("cpu"):
        words = _read(folder / "cpu.max").split() or [_read(folder / f"cpu.cfs_{x}_us") for x in ("quota", "period")]
        quota, period = _number(words[0]), _number(words[-1])
        if quota and period:
            yield math.ceil(quota / period), folder


def quota_usage() -> tuple[int, float] | None:
    """The tightest quota of cores, with the processor seconds that all programs under it have used."""
    for quota, folder in sorted(_quotas())[:1]:
        if found := re.search(r"(?m)^usage_usec (\d+)$", _read(folder / "cpu.stat")):
            return quota, int(found[1]) / 1e6
    return None


def default_threads() -> int:
    """One for each physical core that this process may use, within its quota."""
    if hasattr(os, "sched_getaffinity"):
        allowed = os.sched_getaffinity(0)
        cores = len({_read(_CPUS / f"cpu{cpu}/topology/thread_siblings_list") or cpu for cpu in allowed})
    else:
        cores = psutil.cpu_count(logical=False) or os.cpu_count() or 1
    return min(cores, MAX_THREADS, *(quota for quota, _ in _quotas()))


def available_bytes() -> int:
    free = [int(psutil.virtual_memory().available)]
    for folder in _control_groups("memory"):
        if limit := _number(_read(folder / "memory.max") or _read(folder / "memory.limit_in_bytes")):
            # Cached files count towards a group's usage, but give way.
            used = re.search(r"(?m)^(?:anon|total_rss) (\d+)$", _read(folder / "memory.stat"))
            free.append(max(limit - int(used[1]), 0) if used else limit)
    if sys.platform == "linux":
        process = psutil.Process()
        if (address_space := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
            free.append(max(address_space - process.memory_info().vms, 0))
    return min(free)
