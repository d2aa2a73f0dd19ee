"""What Linux and Android tell of a device's clocks, heat and load, and of its agent's memory."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from time import monotonic, perf_counter, sleep

from ...support.usage import Usage, local_usage
from .link import Link
from .protocol import Code

SYS = "/sys"

_ZONES = 200
_PROCESSOR = re.compile(r"cpu|tsens|pkg|big|little|cluster|soc\d*[-_](therm|max)", re.IGNORECASE)
"""Names of the processor's sensors. Qualcomm's `soc` and `socd` are the battery's state of charge."""
_NO_SENSOR = re.compile(r"trip|limit|ocp", re.IGNORECASE)  # constants, and Google's over-current protection
_CURRENT = re.compile(r"Current temperatures from HAL:\n((?:[ \t].*\n?)*)")  # its cached ones may be hours old
_TEMPERATURE = re.compile(r"Temperature\{mValue=(\d{1,3}\.\d+), mType=(-?\d+), mName=([^,]*),")
_CPU_TYPE, _UNKNOWN_TYPE = "0", "-1"  # of android.os.Temperature
_HOTTEST = 150  # °C; a sensor that is switched off gives 0 or less, or more than this
_TICKS_PER_S = 100  # of the counters in /proc, on every processor that ncnn runs on
_WARM = 3  # °C above the temperature at which the device was found
_LIMITED = 0.9  # of the highest frequency
_PI_THROTTLED = 0b1110  # of its firmware's flags: capped, throttled, or at the soft temperature limit


@dataclass(frozen=True)
class Reading:
    """What the device does not tell is None."""

    mhz: float | None = None  # of the fastest of the cores in use
    celsius: float | None = None  # of the processor's hottest sensor
    throttled: bool | None = None  # the system holds those cores below their highest frequency


class Sensors:
    def __init__(self, link: Link) -> None:
        self._link = link
        cpus = [f"{SYS}/devices/system/cpu/cpu{number}/cpufreq" for number in range(link.cores["all"])]
        self._highest = _in_use(dict(zip(cpus, self._numbers(cpus, "cpuinfo_max_freq"), strict=True)), link.bound_to)
        zones = [f"{SYS}/class/thermal/thermal_zone{number}" for number in range(_ZONES)]
        names = link.read([f"{zone}/type" for zone in zones])
        self._zones = [zone for zone, name in zip(zones, names, strict=True) if _is_processors(name)]
        self._celsius, self._found_at = self._from_zones, self._from_zones()
        if not self._found_at and (celsius := self._from_service()):
            self._celsius, self._found_at = self._from_service, celsius

    def read(self) -> Reading:
        khz = max(self._numbers(list(self._highest), "scaling_cur_freq"), default=0)
        return Reading(khz / 1000 or None, self._celsius(), self._throttled())

    def cool_down(self, seconds: float) -> float:
        """Waits, for at most `seconds`, until the device is about as cool as it was found. Returns the wait."""
        started = monotonic()
        while self._found_at and (left := started + seconds - monotonic()) > 0:
            if (self._celsius() or 0) <= self._found_at + _WARM:
                break
            sleep(min(left, 0.25))
        return monotonic() - started

    def _throttled(self) -> bool | None:
        (flags,) = self._link.read([f"{SYS}/devices/platform/soc/soc:firmware/get_throttled"])
        if re.fullmatch("[0-9a-f]+", flags) and int(flags, 16) & _PI_THROTTLED:
            return True
        limits = zip(self._numbers(list(self._highest), "scaling_max_freq"), self._highest.values(), strict=True)
        return any_of([limit < _LIMITED * highest if limit and highest else None for limit, highest in limits])

    def _from_zones(self) -> float | None:
        """Drivers count in thousandths, tenths or whole degrees."""
        numbers = self._numbers(self._zones, "temp")
        return _hottest(n / 1000 if n >= 2000 else n / 10 if n >= 200 else n for n in numbers)

    def _from_service(self) -> float | None:
        """Android's own policy lets a shell read no thermal zone, but lets it ask the system."""
        current = _CURRENT.search(self._link.transport.thermal_report())
        found = []
        for celsius, type, name in _TEMPERATURE.findall(current[1] if current else ""):
            if (type == _CPU_TYPE and not _NO_SENSOR.search(name)) or (type == _UNKNOWN_TYPE and _is_processors(name)):
                found.append(float(celsius))
        return _hottest(found)

    def _numbers(self, folders: list[str], name: str) -> list[int]:
        """The number in each folder's file `name`, or 0 where it cannot be read."""
        texts = self._link.read([f"{folder}/{name}" for folder in folders])
        return [int(text) if re.fullmatch("[0-9]{1,12}", text) else 0 for text in texts]


def sensors(link: Link) -> Sensors:
    return link.once(Sensors, lambda: Sensors(link))


def any_of(answers: Sequence[bool | None]) -> bool | None:
    """As `any`, where None is unknown: it is False only if there are answers, and all are False."""
    if any(answers):
        return True
    return False if answers and None not in answers else None


def _in_use(highest: dict[str, int], bound_to: str) -> dict[str, int]:
    """Parts the cores by their highest frequency, as ncnn does. One whose frequency is unknown may be in use."""
    known = [khz for khz in highest.values() if khz]
    if not known or bound_to not in ("big", "little"):
        return highest
    middle = (min(known) + max(known)) / 2
    return {cpu: khz for cpu, khz in highest.items() if not khz or (khz < middle) == (bound_to == "little")}


def _is_processors(name: str) -> bool:
    return bool(_PROCESSOR.search(name)) and not _NO_SENSOR.search(name)


def _hottest(temperatures: Iterable[float]) -> float | None:
    return max((celsius for celsius in temperatures if 0 < celsius < _HOTTEST), default=None)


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
    if b"VmRSS" not in kib:  # as on Windows and macOS, where a net may grow unseen into an earlier one's freed heap
        return None
    now = kib.get(b"RssAnon", kib[b"VmRSS"])
    beyond = max(kib.get(b"VmHWM", 0) - kib[b"VmRSS"], 0) if reply.first(1)[0] else 0
    return 1024 * now, 1024 * (now + beyond)
