"""A plan on the device: its dispatches bound to memory, and replayed from recorded command buffers."""

import weakref
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain
from time import perf_counter
from typing import Any

import numpy as np

from ..ir.backend import Executable, Launch, Slot
from ..ir.layouts import Element, decode, encode
from ..ir.stored import Stored, Values, convert_into
from ..ir.tensor import Array
from ..support.copying import copy_into
from ..support.errors import EngineError
from ..support.host import default_threads
from .api import Handle, attempting, ffi, raw, vk
from .commands import command_pool
from .context import Context, Scope
from .instance import raise_validation_messages
from .kernels.placement import DOWNLOAD, RESULT, UPLOAD
from .kernels.recipe import Dispatch, GpuKernel
from .memory import Buffer, Image, Region
from .ordering import BoundDispatch, Span
from .pipelines import DESCRIPTOR_TYPES, Variant, specialize
from .recording import Recording
from .resources import Resources
from .results import Landing, Result
from .spirv import Shader
from .transfers import Transfers

# Operations in one submit, for each core: about a tenth of a second on a slow one. Watchdogs allow two seconds.
SUBMIT_COST_PER_CORE = 2e9


class VulkanExecutable(Executable):
    def __init__(
        self,
        context: Context,
        launches: Sequence[Launch[GpuKernel]],
        arenas: Mapping[str, int],
        progress: Callable[[float], None],
        while_waiting: Callable[[], None] | None = None,
    ) -> None:
        """`while_waiting` is called again and again for as long as a pipeline that is needed still compiles."""
        self._while_waiting = while_waiting
        self._capabilities = context.adapter.capabilities
        self._max_cost = SUBMIT_COST_PER_CORE * self._capabilities.cores
        if self._capabilities.software:
            self.threads = default_threads()
        self._scope = Scope(context)
        self._release = weakref.finalize(self, self._scope.close)
        self._release.atexit = False
        self._recordings: dict[tuple[int, int, bool], Recording] = {}
        self._mapped: dict[Slot, tuple[Buffer, Array]] = {}
        self._results: dict[Slot, Result] = {}
        try:
            with attempting("preparing the model"):
                self._prepare(launches, arenas, progress)
            raise_validation_messages()
        except BaseException:
            self._release()
            raise_validation_messages()  # they are likely to explain the failure
            raise

    def _prepare(
        self, launches: Sequence[Launch[GpuKernel]], arenas: Mapping[str, int], progress: Callable[[float], None]
    ) -> None:
        scope, pipelines = self._scope, self._scope.context.pipelines
        work = [(number, dispatch) for number, launch in enumerate(launches) for dispatch in launch.kernel.dispatches]
        specialized = [specialize(dispatch, self._capabilities) for _, dispatch in work]
        held: list[Variant] = []
        scope.defer(pipelines.release, held)
        compiling = []
        for variant, _ in specialized:  # they compile while the weights load
            compiling.append(pipelines.acquire(variant))
            held.append(variant)

        self._pool = command_pool(scope)
        self._transfers = Transfers(scope, self._pool)
        scope.defer(self._transfers.free_staging)
        self._resources = Resources(scope, launches, arenas)
        self.allocated_bytes = self._resources.allocated_bytes
        self._resources.load_weights(self._transfers, lambda share: progress(share / 2))
        self._transfers.free_staging()

        descriptor_pool = _descriptor_pool(scope, [variant.shader for variant in held])
        self._steps: list[list[BoundDispatch]] = [[] for _ in launches]
        for done, ((number, dispatch), (variant, pushed)) in enumerate(zip(work, specialized, strict=True)):
            places = {name: self._resources.of_operand(launches[number], at) for name, at in dispatch.operands.items()}
            descriptors = self._describe(descriptor_pool, variant.shader, places)
            while self._while_waiting and not compiling[done].done():
                self._while_waiting()
            bound = compiling[done].result(), pipelines.signature(variant.shader).layout, descriptors
            self._steps[number] += self._cut(number, dispatch, bound, pushed, places)
            progress(0.5 + (done + 1) / len(work) / 2)

    def _describe(self, pool: Handle, shader: Shader, places: Mapping[str, Region | Image]) -> Any:
        """A descriptor set. A binding that the dispatch does not use must still be valid, and gets a stand-in."""
        layout = self._scope.context.pipelines.signature(shader).descriptors
        info = vk.VkDescriptorSetAllocateInfo(descriptorPool=pool, pSetLayouts=[layout])
        sets = vk.vkAllocateDescriptorSets(self._scope.device, info)
        writes = []
        for name, (number, kind) in shader.bindings.items():
            place = places.get(name) or self._resources.stand_in(kind)
            write = {
                "sType": vk.VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET,
                "dstSet": sets[0],
                "dstBinding": number,
                "descriptorCount": 1,
                "descriptorType": DESCRIPTOR_TYPES[kind],
            }
            if isinstance(place, Region):
                region = (place.block.handle, place.offset, place.nbytes)
                write["pBufferInfo"] = ffi.new("VkDescriptorBufferInfo*", region)
            else:
                image = (ffi.NULL, place.view, vk.VK_IMAGE_LAYOUT_GENERAL)
                write["pImageInfo"] = ffi.new("VkDescriptorImageInfo*", image)
            writes.append(write)
        array = ffi.new("VkWriteDescriptorSet[]", writes)
        raw.vkUpdateDescriptorSets(self._scope.device, len(array), array, 0, ffi.NULL)
        return sets

    def _cut(
        self,
        launch: int,
        dispatch: Dispatch,
        bound: tuple[Handle, Handle, Any],
        pushed: list[int],
        places: Mapping[str, Region | Image],
    ) -> Iterator[BoundDispatch]:
        """A dispatch is cut where it has more workgroups than the device takes, or would run too long."""
        spans = {name: Span(at.block, at.offset, at.offset + at.nbytes) for name, at in places.items()}
        written, target = spans.pop("y"), places["y"]
        group_cost = dispatch.cost / dispatch.groups
        most = min(self._capabilities.max_workgroups, max(self._capabilities.cores, int(self._max_cost / group_cost)))
        begun = any(step.fresh_image is target for step in self._steps[launch])
        for first in range(0, dispatch.groups, most):
            groups = min(most, dispatch.groups - first)
            fresh = target if isinstance(target, Image) and not (first or begun) else None
            values = [first, *pushed[1:]]
            yield BoundDispatch(
                launch, *bound, values, groups, groups * group_cost, list(spans.values()), written, fresh
            )

    def write(self, slot: Slot, values: Array) -> None:
        if slot.layout.storage == UPLOAD:
            block, view = self._mapped.get(slot) or self._map(slot)
            copy_into(view, values)
            block.flush()
            return
        self._check_open()
        with attempting("writing a blob"):
            self._transfers.write(self._resources.of_slot(slot), encode(values, slot.layout))
            self._transfers.finish()

    def read(self, slot: Slot) -> Array:
        if slot.layout.storage == DOWNLOAD:
            block, view = self._mapped.get(slot) or self._map(slot)
            block.invalidate()
            return copy_into(np.empty_like(view), view)
        self._check_open()
        with attempting("reading a blob"):
            if landing := self._free_landing(slot):
                landing.commands.execute()
                return _as_array(landing.lend(), slot)
            return decode(self._transfers.read(self._resources.of_slot(slot)), slot.shape, slot.layout)

    def stored(self, slot: Slot) -> Values:
        if _is_plain(slot):
            return self.read(slot)
        self._check_open()
        with attempting("reading a blob"):
            raw = self._transfers.read(self._resources.of_slot(slot))[: slot.layout.nbytes(slot.shape)]
        return Stored(copy_into(np.empty_like(raw), raw), slot.shape, slot.layout)

    def store(self, slot: Slot, values: Values) -> None:
        if _is_plain(slot):
            super().store(slot, values)
            return
        self._check_open()
        if not (isinstance(values, Stored) and values.layout == slot.layout):
            room = Stored(np.empty(slot.layout.nbytes(slot.shape), np.uint8), slot.shape, slot.layout)
            values = convert_into(room, values)
        with attempting("writing a blob"):
            self._transfers.write(self._resources.of_slot(slot), values.raw)
            self._transfers.finish()

    def _free_landing(self, slot: Slot) -> Landing | None:
        if slot.layout.storage != RESULT:
            return None
        if slot not in self._results:
            region = self._resources.of_slot(slot)
            assert isinstance(region, Region)
            self._results[slot] = Result(self._scope, self._pool, region)
        return self._results[slot].free_landing()

    def _map(self, slot: Slot) -> tuple[Buffer, Array]:
        self._check_open()
        region = self._resources.of_slot(slot)
        assert isinstance(region, Region)
        view = self._transfers.read(region).view(slot.layout.element.numpy).reshape(slot.shape)
        return self._mapped.setdefault(slot, (region.block, view))

    def run(self, start: int, stop: int, times_ms: Array | None = None) -> None:
        timed = times_ms is not None and self._capabilities.timestamp_bits > 0 and start < stop
        recording = self._recording(start, stop, timed)
        started = perf_counter()
        for commands in recording.submits:
            commands.execute()
        if times_ms is not None:
            wall_ms = (perf_counter() - started) * 1000
            times_ms[start:stop] = recording.times_ms(len(self._steps), wall_ms)[start:stop] if timed else np.nan

    def run_and_read(self, start: int, stop: int, slots: Sequence[Slot]) -> list[Array]:
        """The large results are copied in the run's last submit."""
        submits = self._recording(start, stop, timed=False).submits
        landings = {slot: landing for slot in slots if (landing := self._free_landing(slot))}
        copies = [landing.commands for landing in landings.values()]
        for commands in submits:
            commands.execute(copies if commands is submits[-1] else ())
        return [_as_array(landings[slot].lend(), slot) if slot in landings else self.read(slot) for slot in slots]

    def _recording(self, start: int, stop: int, timed: bool) -> Recording:
        if known := self._recordings.get((start, stop, timed)):
            return known
        self._check_open()
        steps = list(chain.from_iterable(self._steps[start:stop]))
        with attempting("recording commands"):
            recording = Recording(self._scope, self._pool, steps, self._max_cost, timed)
        return self._recordings.setdefault((start, stop, timed), recording)

    def _check_open(self) -> None:
        if not self._release.alive:
            raise EngineError("This model was closed. Prepare it again.")

    def close(self) -> None:
        self._recordings.clear()
        self._mapped.clear()
        self._results.clear()
        if self._release.alive and not self._scope.context.lost:
            self._scope.context.pipelines.disk.save(unless_within_s=10)
        self._release()


def _as_array(raw: Array, slot: Slot) -> Array:
    return raw.view(slot.layout.element.numpy).reshape(slot.shape)


def _is_plain(slot: Slot) -> bool:
    return slot.layout.storage in (UPLOAD, DOWNLOAD, RESULT) or slot.layout.element is Element.INT32


def _descriptor_pool(scope: Scope, shaders: Sequence[Shader]) -> Handle:
    counts = Counter(kind for shader in shaders for _, kind in shader.bindings.values()) or {"buffer": 1}
    sizes = [vk.VkDescriptorPoolSize(DESCRIPTOR_TYPES[kind], count) for kind, count in counts.items()]
    return scope.create("DescriptorPool", vk.VkDescriptorPoolCreateInfo(maxSets=len(shaders) + 1, pPoolSizes=sizes))
