"""What Linux and Android tell of a device's clocks, heat and load, and of its agent's memory."""

import re
from dataclasses import dataclass, replace
from time import monotonic, perf_counter, sleep

from ...support.usage import Usage, local_usage
from .link import Link
from .protocol import Code

SYS = "/sys"

_ZONES = 100
_PROCESSOR = re.compile(r"cpu|soc|tsens|pkg|big|little|cluster", re.IGNORECASE)
_TICKS_PER_S = 100  # of the counters in /proc, on every processor that ncnn runs on
_WARM = 3  # °C above the temperature at which the device was found
_LIMITED = 0.9  # of the highest frequency
_PI_THROTTLED = 0b1110  # of its firmware's flags: capped, throttled, or at the soft temperature limit


@dataclass(frozen=True)
class Reading:
    mhz: float | None  # of the fastest of the cores in use
    celsius: float | None  # of the processor's hottest sensor
    throttled: bool  # the system holds those cores below their highest frequency


class Sensors:
    def __init__(self, link: Link, cores: str) -> None:
        self._link = link
        cpus = [f"{SYS}/devices/system/cpu/cpu{number}/cpufreq" for number in range(link.cores["all"])]
        highest = {cpu: khz for cpu, khz in zip(cpus, self._numbers(cpus, "cpuinfo_max_freq"), strict=True) if khz}
        middle = (min(highest.values(), default=0) + max(highest.values(), default=0)) / 2  # as ncnn parts them
        self._highest = {
            x: khz for x, khz in highest.items() if cores == "all" or (khz < middle) == (cores == "little")
        }
        zones = [f"{SYS}/class/thermal/thermal_zone{number}" for number in range(_ZONES)]
        kinds = {zone: kind for zone, kind in zip(zones, link.read([f"{x}/type" for x in zones]), strict=True) if kind}
        self._zones = [zone for zone, kind in kinds.items() if _PROCESSOR.search(kind)] or list(kinds)
        self._found_at = self._celsius()

    def read(self) -> Reading:
        cpus = list(self._highest)
        limits = zip(self._numbers(cpus, "scaling_max_freq"), self._highest.values(), strict=True)
        (flags,) = self._link.read([f"{SYS}/devices/platform/soc/soc:firmware/get_throttled"])
        throttled = any(0 < limit < _LIMITED * khz for limit, khz in limits)
        throttled |= bool(re.fullmatch("[0-9a-f]+", flags) and int(flags, 16) & _PI_THROTTLED)
        return Reading(
            max(self._numbers(cpus, "scaling_cur_freq"), default=0) / 1000 or None, self._celsius(), throttled
        )

    def cool_down(self, seconds: float) -> float:
        """Waits, for at most `seconds`, until the device is about as cool as it was found. Returns the wait."""
        started = monotonic()
        while self._found_at and (left := started + seconds - monotonic()) > 0:
            if (self._celsius() or 0) <= self._found_at + _WARM:
                break
            sleep(min(left, 0.25))
        return monotonic() - started

    def _celsius(self) -> float | None:
        """Drivers count in thousandths, tenths or whole degrees, and some zones hold no temperature at all."""
        scaled = (n / 1000 if n >= 2000 else n / 10 if n >= 200 else n for n in self._numbers(self._zones, "temp"))
        return max((celsius for celsius in scaled if 0 < celsius < 150), default=None)

    def _numbers(self, folders: list[str], name: str) -> list[int]:
        texts = self._link.read([f"{folder}/{name}" for folder in folders])
        return [int(text) if re.fullmatch("[0-9]{1,12}", text) else 0 for text in texts]


def sensors(link: Link, cores: str) -> Sensors:
    if Sensors not in link.known:
        link.known[Sensors] = Sensors(link, cores)
    found: Sensors = link.known[Sensors]
    return found


def usage(link: Link) -> Usage | None:
    """Reads the counters of the agent's machine. Returns None if it does not show them."""
    if not link.remote:
        here = local_usage()
        return here and replace(here, own_s={**here.own_s, **link.worked_s})
    machine, agent = link.read(["/proc/stat", "/proc/self/stat"])
    whole = re.match(r"cpu +(\d{1,18}) (\d{1,18}) (\d{1,18}) \d+ \d+ (\d{1,18}) (\d{1,18}) (\d{1,18})", machine)
    own = re.match(r"(\d{1,9}) \(.*\)(?: \S+){11} (\d{1,18}) (\d{1,18}) ", agent)
    if link.emulated or not (whole and own):
        return None
    worked_s, own_s = sum(map(int, whole.groups())) / _TICKS_PER_S, (int(own[2]) + int(own[3])) / _TICKS_PER_S
    return Usage(perf_counter(), link.cores["all"], worked_s, {int(own[1]): own_s})


def memory(link: Link) -> tuple[int, int] | None:
    """The agent's own resident bytes now, and their most since the last call. Mapped code does not count."""
    if link.emulated:  # they would be the emulator's
        return None
    reply = link.ask(Code.MEMORY)
    kib = {name: int(size) for name, size in re.findall(rb"(?m)^(\w+):\s+(\d{1,12}) kB", bytes(reply.data))}
    if b"VmRSS" not in kib:
        return None if link.remote else (link.resident_bytes,) * 2
    now = kib.get(b"RssAnon", kib[b"VmRSS"])
    beyond = max(kib.get(b"VmHWM", 0) - kib[b"VmRSS"], 0) if reply.first(1)[0] else 0
    return 1024 * now, 1024 * (now + beyond)
