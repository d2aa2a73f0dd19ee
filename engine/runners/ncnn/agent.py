"""Runs ncnn for a host, over standard input and output, as docs/internals/protocol.md defines.

This file is sent to Linux boards as it is. It needs only Python 3.7 and ncnn's wheel, not even NumPy.
"""

from __future__ import annotations

import ctypes
import os
import platform
import select
import signal
import struct
import sys
import tempfile
from contextlib import suppress
from functools import lru_cache
from time import perf_counter_ns as now
from time import thread_time_ns
from typing import Any, BinaryIO

DONE, FAILED, UNSUPPORTED, MISSING = range(4)
BEGIN, END, HOLD, FEED, GIVE, STEP, FINISH, FETCH = range(8)
REQUESTS = ["", "has", "gpus", "cores", "read", "memory", "net", "option", "graph", "weights", "run", "free"]
REQUESTS += ["tracer", "trace"]
TRACING, NO_LOADER, NOT_USED = range(3)
NO_IMAGE = -100
NOTHING = (0,) * 7
WATCH_MS = 250


class Refusal(Exception):
    """Its argument is the reply's code."""


class Slot:
    def __init__(self, ncnn: Any) -> None:
        self.net = ncnn.Net()
        # With pools of its own, ncnn would copy every blob that is extracted, inside the layer's time.
        self.pools = ncnn.PoolAllocator(), ncnn.PoolAllocator()
        self.net.opt.blob_allocator, self.net.opt.workspace_allocator = self.pools
        self.extractors: dict[int, Any] = {}
        self.held: dict[int, Any] = {}


class Agent:
    """A method for each request. It takes the bytes and the integers, and returns the reply's integers and bytes."""

    def __init__(self, ncnn: Any) -> None:
        self.ncnn = ncnn
        self.slots: dict[int, Slot] = {}
        self.kept: dict[int, Any] = {}  # values for all nets, by negative keys
        self.library: Any = None  # the tracer
        self.is_tracing = False

    def has(self, data: bytes) -> tuple[Any, ...]:
        return ([self.ncnn.create_layer(data) is not None],)

    def gpus(self, data: bytes) -> tuple[Any, ...]:
        if not hasattr(self.ncnn, "get_gpu_count"):
            raise Refusal(UNSUPPORTED)
        infos = [self.ncnn.get_gpu_info(index) for index in range(self.ncnn.get_gpu_count())]
        has_names = hasattr(self.ncnn.GpuInfo, "device_name")  # since 2024
        names = "\n".join(info.device_name() if has_names else f"GPU {n}" for n, info in enumerate(infos)).encode()
        return [self.ncnn.get_default_gpu_index(), *(info.type() for info in infos)], names

    def cores(self, data: bytes, mode: int) -> tuple[Any, ...]:
        ncnn = self.ncnn
        status = ncnn.set_cpu_powersave(mode) if mode >= 0 else 0
        return ([status, ncnn.get_cpu_count(), ncnn.get_little_cpu_count(), ncnn.get_big_cpu_count()],)

    def read(self, data: bytes) -> tuple[Any, ...]:
        found = [head(path) for path in data.split(b"\0")[:-1]]
        return ([-1 if text is None else len(text) for text in found], *filter(None, found))

    def memory(self, data: bytes) -> tuple[Any, ...]:
        if os.name == "nt":  # under Wine, /proc/self exists, and is Wine's server
            return [0], b""
        with suppress(AttributeError, OSError, TypeError):  # only glibc has it
            ctypes.CDLL(None).malloc_trim(0)
        status = head(b"/proc/self/status") or b""
        with suppress(OSError), open("/proc/self/clear_refs", "wb", buffering=0) as file:
            return [file.write(b"5")], status
        return [0], status

    def net(self, data: bytes, net: int, gpu: int) -> tuple[Any, ...]:
        self.slots[net] = Slot(self.ncnn)
        if gpu >= 0:
            self.slots[net].net.set_vulkan_device(gpu)
        return ([],)

    def option(self, data: bytes, net: int, value: int) -> tuple[Any, ...]:
        options, name = self.slots[net].net.opt, data.decode()
        if not isinstance(getattr(options, name, None), int):
            raise Refusal(UNSUPPORTED)
        if value != -1:
            setattr(options, name, type(getattr(options, name))(value))
        return ([getattr(options, name)],)

    def graph(self, data: bytes, net: int, binary: int) -> tuple[Any, ...]:
        loading = self.slots[net].net
        with tempfile.TemporaryDirectory(prefix="layerscope-") as folder:
            with open(os.path.join(folder, "graph"), "wb") as file:
                file.write(data)
            started = now()
            return ([(loading.load_param_bin if binary else loading.load_param)(file.name), now() - started],)

    def weights(self, path: bytes, net: int) -> tuple[Any, ...]:
        loading = self.slots[net].net
        if path:
            use_file(path)
        source = (path.decode() if os.name == "nt" else path) or self.ncnn.DataReaderFromEmpty()
        started = now()
        status, time = loading.load_model(source), now() - started
        return ([status, time, *map(abilities, [] if status else loading.layers())],)

    def run(self, data: bytes, net: int, place: int, *numbers: int) -> tuple[Any, ...]:
        slot, rest, empty, blob_type = self.slots[net], memoryview(data), -1, self.ncnn.Mat
        extractor: Any = slot.extractors.get(place)
        results: list[int] = []
        fetched = []
        options = slot.net.opt
        on_gpu = getattr(options, "use_vulkan_compute", False)
        leaves_out_waits = options.num_threads == 1 and not on_gpu and has_fine_thread_clock()
        actions = [numbers[start : start + 7] for start in range(0, len(numbers), 7)]
        for act, blob, dims, w, h, d, c in actions:
            status, layout, mat = 0, NOTHING, blob_type()
            if self.is_tracing:
                self.library.tracer_mark()
            ran_before = thread_time_ns() if leaves_out_waits else 0
            started = now()
            if act >= STEP and blob != empty:
                status = extractor.extract(blob, mat, int(act == STEP))
            elif act in (BEGIN, END):
                if extractor:
                    slot.extractors.pop(place).clear()
                extractor = None
                if act == BEGIN:
                    extractor = slot.extractors[place] = slot.net.create_extractor()
                    extractor.set_light_mode(bool(blob))
            elif act == FEED:
                status = extractor.input(blob, (self.kept[w] if w < 0 else slot.held[blob]).clone())
            elif act == GIVE and not dims:
                status = extractor.input(blob, mat)
            elif act == HOLD and not dims:
                (self.kept if blob < 0 else slot.held).pop(blob, None)
            elif act in (HOLD, GIVE):
                size = w * h * d * c * (1 if dims < 0 else 4)
                shape = ((), (w,), (h, w), (c, h, w), (c, d, h, w))[abs(dims)]
                value, rest = blob_type(rest[:size].cast("b" if dims < 0 else "f", shape)).clone(), rest[size:]
                if act == HOLD:
                    (self.kept if blob < 0 else slot.held)[blob] = value
                else:
                    status = extractor.input(blob, value)
            time = now() - started
            if leaves_out_waits:
                time = min(time, thread_time_ns() - ran_before)
            if status == NO_IMAGE and not mat.empty():  # with images, ncnn says so of every blob that the CPU made
                status = 0
            empty = blob if act >= STEP and mat.empty() else -1
            if act >= STEP and empty < 0:
                layout = mat.dims, mat.w, mat.h, mat.d, mat.c, mat.elemsize, mat.elempack
                if act == STEP:  # asking again shows what the call itself costs
                    again = now()
                    extractor.extract(blob, mat, 1)
                    time = max(time - (now() - again), 0)
                elif act == FETCH and not status:
                    fetched.append(mat)
            results += [status, time, *layout]
            if status:
                break
        return ([sum(results[1::9]), *results], *map(dense, fetched))  # Python's own time between them is not ncnn's

    def free(self, data: bytes, net: int) -> tuple[Any, ...]:
        slot = self.slots.pop(net)
        for extractor in slot.extractors.values():
            extractor.clear()
        for owner in (slot.held, slot.net, *slot.pools):
            owner.clear()
        return ([],)

    def tracer(self, path: bytes) -> tuple[Any, ...]:
        create = getattr(self.ncnn, "create_gpu_instance", None)
        if not create or "driver_path" not in create.__doc__:  # which holds its signature
            raise Refusal(UNSUPPORTED)
        use_file(path)
        library = ctypes.CDLL(os.fsdecode(path))
        if not library.tracer_open_vulkan():
            return ([NO_LOADER],)
        # ncnn cannot spell every path on Windows, which finds a library that is already loaded by its name alone.
        create(os.path.basename(path) if os.name == "nt" else path)
        if not library.tracer_is_used():
            return ([NOT_USED],)
        library.tracer_stop.restype = ctypes.c_size_t
        self.library = library
        return ([TRACING],)

    def trace(self, data: bytes, detail: int, code: int, *numbers: int) -> tuple[Any, ...]:
        if not self.library or self.is_tracing:
            raise Refusal(UNSUPPORTED)
        events = ctypes.POINTER(ctypes.c_int64)()
        self.library.tracer_start(detail)
        self.is_tracing = True
        try:
            integers, *parts = self.serve(code, data, *numbers)
        finally:
            self.is_tracing = False
            count = self.library.tracer_stop(ctypes.byref(events))
        return ([*integers, *events[:count], count], *parts)

    def serve(self, code: int, data: bytes, *numbers: int) -> Any:
        if not 0 < code < len(REQUESTS):
            raise Refusal(UNSUPPORTED)
        return getattr(self, REQUESTS[code])(data, *numbers)


def use_file(path: bytes) -> None:
    """Refuses a missing file. One in the device's folder counts as recently used."""
    if not os.path.exists(path):
        raise Refusal(MISSING)
    if not os.path.isabs(path):
        os.utime(path)


def abilities(layer: Any) -> int:
    return int(layer.support_vulkan + 2 * getattr(layer, "support_image_storage", False))


@lru_cache(maxsize=None)  # noqa: UP033 - Python 3.7 has no `cache`
def has_fine_thread_clock() -> bool:
    """As in support/usage.py, which a board does not have."""
    readings = set()
    for _ in range(3):
        sum(range(300))
        readings.add(thread_time_ns())
    return len(readings) == 3


def dense(mat: Any) -> bytes:
    return memoryview(mat).tobytes()


def head(path: bytes) -> bytes | None:
    with suppress(OSError), open(path, "rb") as file:
        return file.read(4096)
    return None


def reply(output: BinaryIO, code: int, numbers: list[int], *parts: bytes) -> None:
    output.write(struct.pack(f"<III{len(numbers)}q", code, len(numbers), sum(map(len, parts)), *numbers))
    output.writelines(parts)
    output.flush()


def end_with_the_host() -> None:
    """A child keeps watch, since ncnn lets no other thread of Python run while it hangs."""
    parent, (gone, alive) = os.getpid(), os.pipe()
    if os.fork():
        return
    for descriptor in (1, 2, alive):
        os.close(descriptor)
    watch = select.poll()
    for descriptor in (0, gone):
        watch.register(descriptor, select.POLLHUP | getattr(select, "POLLRDHUP", 0))
    while not watch.poll(WATCH_MS):  # on macOS, a request that arrives uses up that call's watch on the input
        pass
    if os.getppid() == parent:
        os.kill(parent, signal.SIGKILL)
    os._exit(0)


def main() -> None:
    if hasattr(os, "fork"):
        end_with_the_host()
    requests, output = sys.stdin.buffer, os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    output.write(b"\0layerscope\0")
    sys.path[:0] = sys.argv[1:]  # the folder of another release
    try:
        import ncnn
    except ImportError as error:
        return reply(output, FAILED, [1], str(error).encode())
    agent = Agent(ncnn)
    reply(output, DONE, [1], f"{ncnn.__version__}\n{platform.machine()}".encode())
    while True:
        header = requests.read(12)
        if len(header) < 12:
            os._exit(0)  # ncnn's objects crash if they are destroyed in any order
        code, count, size = struct.unpack("<III", header)
        numbers, data = struct.unpack(f"<{count}q", requests.read(8 * count)), requests.read(size)
        try:
            reply(output, DONE, *agent.serve(code, data, *numbers))
        except Refusal as refusal:
            reply(output, refusal.args[0], [])
        except Exception as error:
            reply(output, FAILED, [], repr(error).encode(errors="replace"))
        del data


if __name__ == "__main__":
    main()
