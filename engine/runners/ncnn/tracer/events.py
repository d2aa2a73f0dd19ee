"""The tracer's events, read as what the GPU and the host did. They come from a device, so none is trusted."""

import math
import struct
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum, IntFlag
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ....ir.timestamps import elapsed_ms
from ....results.run import Kind
from ..protocol import Garbled

What = IntEnum(
    "What", "MARK DISPATCH COPY FROM_HOST TO_HOST SUBMIT WAITED READY RELEASE SHADER USED FREED CLOCK END", start=0
)

_SHARED = -1  # stands for any pipeline that is ncnn's own
_MEMORY_EVENTS = What.USED, What.FREED


class Detail(IntFlag):
    """What a trace notes beside the calls."""

    MEMORY = 1
    TIMESTAMPS = 2


class Event(NamedTuple):
    what: int
    time_ns: int  # on the host
    handle: int
    amount: int
    begin: int  # on the GPU, in ticks; 0 without a timestamp
    end: int


@dataclass
class Command:
    """A dispatch or a copy."""

    pipeline: int  # its number in the net; 0 for a copy
    groups: int
    kind: Kind  # LAYER, unless it is one of ncnn's own conversions or transfers
    gpu_ms: float = math.nan
    staging_ms: float = 0  # of an upload: the host's copy into memory that the GPU can read


@dataclass
class Activity:
    """What happened during one action of the protocol."""

    commands: list[Command] = field(default_factory=list)
    recorded_ms: float = 0  # from when a command buffer is ready until its submit, less the uploads' staging
    waited_ms: float = 0  # from each submit until its fence
    download_ms: float | None = None  # the host's copy out of the GPU's memory, if there was one
    cpu_ms: float | None = None  # the last layer's time, if that ran on the CPU
    clocks_ms: float = 0  # what timestamps cost the host


def split_events(numbers: Sequence[int]) -> tuple[tuple[int, ...], list[Event]]:
    """Splits the integers of a reply to TRACE into those of the request inside it, and the events."""
    size, count = len(Event._fields), numbers[-1] if numbers else 0
    if not 0 < count < len(numbers) or count % size:
        raise Garbled
    first = len(numbers) - 1 - count
    return tuple(numbers[:first]), [Event(*numbers[at : at + size]) for at in range(first, first + count, size)]


def pipelines_of(events: Iterable[Event]) -> dict[int, int]:
    """Numbers the pipelines that were made, from 1. Unlike their handles, that stays when a net is loaded again."""
    handles = (event.handle for event in events if event.what == What.SHADER and event.handle)
    return {handle: number for number, handle in enumerate(handles, 1)}


def shaders_ms(events: Iterable[Event]) -> float:
    return sum(max(event.amount, 0) for event in events if event.what == What.SHADER) / 1e6


def held_bytes(events: Iterable[Event]) -> int:
    """Returns how far the buffers and images that are still alive were filled, in sum.

    What is allocated would not do: ncnn's pools outlive a net, and serve the next.
    """
    filled: dict[int, int] = {}
    for event in events:
        if event.what == What.USED:
            filled[event.handle] = max(filled.get(event.handle, 0), event.amount)
        elif event.what == What.FREED:
            filled.pop(event.handle, None)
    return sum(filled.values())


def activities(events: Sequence[Event], layers_pipelines: Mapping[int, int]) -> list[Activity]:
    """Returns one for each action of a RUN. Pipelines other than `layers_pipelines` are ncnn's own."""
    events = [event for event in events if event.what not in _MEMORY_EVENTS]
    found: list[Activity] = []
    times = iter(_gpu_times(events))
    staging_ms, ready, submitted, is_download = None, None, events[0], False
    for last, event in pairwise([events[0], *events]):
        if event.what == What.MARK:
            found.append(Activity())
            ready = None
        if not found:
            raise Garbled
        activity, since_last = found[-1], _between(last, event)
        match event.what:
            case What.DISPATCH | What.COPY:
                pipeline = 0 if event.what == What.COPY else layers_pipelines.get(event.handle, _SHARED)
                kind = Kind.UPLOAD if staging_ms is not None else Kind.CONVERT if pipeline == _SHARED else Kind.LAYER
                activity.commands.append(Command(pipeline, event.amount, kind, next(times), staging_ms or 0))
                staging_ms = None
            case What.FROM_HOST:
                staging_ms = since_last
                activity.recorded_ms -= since_last
            case What.READY:
                ready = ready or event
            case What.TO_HOST:
                is_download = True
                if last.what == What.DISPATCH and activity.commands[-1].kind is Kind.CONVERT:
                    activity.commands[-1].kind = Kind.DOWNLOAD
            case What.SUBMIT:
                activity.recorded_ms += _between(ready or event, event)
                ready, submitted = None, event
            case What.WAITED:
                activity.waited_ms += _between(submitted, event)
            case What.RELEASE if last.what == What.READY:  # nothing was recorded since
                activity.cpu_ms = since_last
            case What.RELEASE if last.what == What.WAITED and is_download:
                activity.download_ms, is_download = (activity.download_ms or 0) + since_last, False
            case What.END:
                activity.clocks_ms = max(event.amount, 0) / 1e6
    return found


def _between(earlier: Event, later: Event) -> float:
    return max(later.time_ns - earlier.time_ns, 0) / 1e6


def _gpu_times(events: Sequence[Event]) -> list[float]:
    """Returns each command's milliseconds, or NaN where it has no timestamps."""
    stamps = [(event.begin, event.end) for event in events if event.what in (What.DISPATCH, What.COPY)]
    bits, period = next(((event.handle, event.amount) for event in events if event.what == What.CLOCK), (0, 0))
    (tick_ns,) = struct.unpack("<f", struct.pack("<I", period & 0xFFFFFFFF))
    if not (stamps and 0 < bits <= 64 and 0 < tick_ns < math.inf):
        return [math.nan] * len(stamps)
    ticks = np.array(stamps, np.int64).view(np.uint64)
    times: list[float] = np.where(ticks.all(1), elapsed_ms(ticks, bits, tick_ns)[:, 0], np.nan).tolist()
    return times
