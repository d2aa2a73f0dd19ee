"""A plan, built on our own engines and ready to replay."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import replace
from functools import cache, cached_property, partial
from time import perf_counter
from typing import Any

import numpy as np

from ..config import ENGINES, REFERENCE, Config
from ..ir.backend import Backend, Device, OutOfMemory
from ..ir.tensor import Array, Constant, Tensor
from ..model.checks import check_request
from ..model.graph import Layer
from ..model.shapes import Inference
from ..plan.lowering import Backends
from ..plan.plan import Plan
from ..plan.rows import Rows
from ..plan.schedule import Action, Segment
from ..results.run import Allocation, Kind, Step
from ..support.errors import TooLarge
from ..support.host import available_bytes, default_threads
from ..support.idle import Pauses
from ..support.progress import Progress
from ..support.units import format_bytes
from ..support.usage import has_fine_thread_clock
from .plans import KeptPlans, Planned
from .runner import Blobs, Request, Scanner
from .walk import Host, Walking

NUMPY = Device(REFERENCE.name, 0, "NumPy on the CPU", details={"NumPy": np.__version__})
_MAX_EVICTIONS = 64


def backends_for(config: Config, open_backend: Callable[[Config], Backend[Any]]) -> Callable[[str], Backend[Any]]:
    return cache(lambda engine: open_backend(config if engine == config.engine else config.fallback()))


def _plan_key(request: Request, device: Device, blobs: Sequence[str]) -> object:
    return request.config, device.name, blobs, *request.shapes.items()


def _new_plan(
    request: Request, inference: Inference, blobs: Sequence[str], backends: Backends, evicted: dict[int, str]
) -> Planned:
    started = perf_counter()
    plan = Plan(request.model, inference, blobs, request.config, backends, evicted)
    return Planned(plan, Rows(plan), (perf_counter() - started) * 1000)


def plan_ahead(request: Request, open_backend: Callable[[Config], Backend[Any]]) -> Pauses:
    """Plans a runner and compiles its kernels, so that it is soon ready if it is asked for."""
    model, config, plans = request.model, request.config, request.plans or KeptPlans()
    blobs, inference = check_request(model, request.shapes, request.blobs)
    backends = backends_for(config, open_backend)
    backend = backends(config.engine)
    key = _plan_key(request, backend.device, blobs)
    planned = plans.get(model, key) or _new_plan(request, inference, blobs, backends, {})
    plans.keep(model, key, planned)
    yield
    yield from backend.compile_ahead(planned.plan.launches[config.engine])


class PlannedRunner(Walking):
    def __init__(self, request: Request, open_backend: Callable[[Config], Backend[Any]], progress: Progress) -> None:
        """If it is not to be timed, layers on the reference read their weights as they run, and do not hold them."""
        model, config = request.model, request.config
        self.blobs, inference = check_request(model, request.shapes, request.blobs)
        self._model, self.layers = model, model.ancestors(self.blobs)
        self._executables = {}
        self._backends = backends_for(config, open_backend)
        self.device = NUMPY if config.traits.is_reference else self._backends(config.engine).device
        self._engine = config.engine
        plans, evicted = request.plans if request.timed else None, dict[int, str]()
        key = _plan_key(request, self.device, self.blobs)
        planned = plans.get(model, key) if plans else None
        self.load_ms = planned.planning_ms if planned else 0  # the figure is that of a program which loads it anew
        while True:
            progress("Planning", 0)
            self._planned = planned or _new_plan(request, inference, self.blobs, self._backends, evicted)
            self._plan, host_bytes = self._planned.plan, self._planned.rows.host_bytes(resident=request.timed)
            self._check_fits(host_bytes)
            if not (eviction := self._build(progress, may_evict=len(evicted) < _MAX_EVICTIONS)):
                break
            planned, evicted = None, evicted | eviction
        if plans and not (evicted or config.traits.is_reference):
            plans.keep(model, key, self._planned)
        self.inputs = tuple(self._plan.inputs)
        self.peak_bytes = host_bytes + sum(built.allocated_bytes for built in self._executables.values())
        for action in self._plan.actions:
            if action.node.evaluated and request.timed:
                action.node.layer = _with_resident_weights(action.layer)
        self._prepare_replay()
        self._count_threads()

    @cached_property
    def steps(self) -> tuple[Step, ...]:  # type: ignore[override]
        return self._planned.steps

    @cached_property
    def allocations(self) -> tuple[Allocation, ...]:  # type: ignore[override]
        return self._planned.allocations

    @property
    def emulated(self) -> bool:
        """Told from the plan, since a search has no need of the rows."""
        kernels = (launch.kernel for launches in self._plan.launches.values() for launch in launches)
        return any(kernel.emulated for kernel in kernels) or any(x.node.emulated for x in self._plan.actions)

    def _check_fits(self, host_bytes: int) -> None:
        limits = []
        for engine in self._plan.launches:
            backend, need = self._backends(engine), self._plan.engine_bytes(engine)
            if not ENGINES[engine].on_gpu or backend.device.software:
                host_bytes += need
            else:
                limits.append((need, backend.available_bytes(), backend.device.name))
        for need, available, name in [*limits, (host_bytes, available_bytes(), "the host")]:
            if need > available:
                raise TooLarge(
                    f"{self._model.path}: this run needs {format_bytes(need)} of memory on {name}, "
                    f"which has {format_bytes(available)} free. Use a smaller input, or 16-bit storage."
                )

    def _build(self, progress: Progress, may_evict: bool) -> dict[int, str]:
        """Builds all engines; or none, and returns a layer to move off the GPU with the reason."""
        plan = self._plan
        for engine in {owner for owner, _ in plan.arenas}:
            arenas = {storage: size for (owner, storage), size in plan.arenas.items() if owner == engine}
            try:
                built = self._backends(engine).build(plan.launches[engine], arenas, partial(progress, "Preparing"))
                self._executables[engine] = built
                for life in plan.lives:
                    if life.slot.constant and life.arena[0] == engine:
                        built.write(life.slot, life.slot.constant.read())
            except BaseException as error:
                self.close()
                if isinstance(error, OutOfMemory) and ENGINES[engine].on_gpu and may_evict and plan.launches[engine]:
                    return {plan.layer_to_evict(engine, error.launch, error.arena).index: str(error).rstrip(".")}
                raise
        return {}

    def _prepare_replay(self) -> None:
        plan = self._plan
        self._positions = {action: position for position, action in enumerate(plan.actions)}
        self._owners = {
            engine: np.array([self._positions[a] for a in plan.actions if a.engine == engine for _ in a.launches], int)
            for engine in self._executables
        }
        self._clocks = {engine: np.zeros(len(owners)) for engine, owners in self._owners.items()}
        self._stages = [(segment, segment.before_launches, segment.launch_range) for segment in plan.segments]

    def _count_threads(self) -> None:
        """NumPy may use every core, and a plugin's layer may wait for anything."""
        built, uses_numpy = self._executables.values(), any(action.node.evaluated for action in self._plan.actions)
        can_leave_out = has_fine_thread_clock() and not uses_numpy  # a model that only passes blobs on builds nothing
        self.leaves_out_waits = can_leave_out and all(executable.leaves_out_waits for executable in built)
        self.threads = max(executable.threads for executable in built) if built else default_threads()

    def run(self, inputs: Blobs, times_ms: Array | None = None) -> dict[str, Array]:
        host = {tensor: inputs[blob] for blob, tensor in self._plan.inputs.items()}
        if times_ms is not None:
            times_ms[:] = 0
        try:
            for segment, before, launches in self._stages:
                self._perform_all(before, host, times_ms)
                if launches and times_ms is None:
                    self._run_and_download(segment, launches, host)
                    continue
                if launches:
                    self._executables[segment.engine].run(launches.start, launches.stop, self._clocks[segment.engine])
                self._perform_all(segment.downloads, host, times_ms)
        finally:
            for executable in self._executables.values():
                executable.return_borrowed()
        if times_ms is not None:
            for engine, owners in self._owners.items():
                times_ms += np.bincount(owners, self._clocks[engine], len(times_ms))
        return self._results(host)

    def _run_and_download(self, segment: Segment, launches: range, host: Host) -> None:
        tensors = {slot: tensor for action in segment.downloads for slot, tensor in action.reads.items()}
        arrays = self._executables[segment.engine].run_and_read(launches.start, launches.stop, list(tensors))
        host.update(zip(tensors.values(), arrays, strict=True))

    def _results(self, host: Host) -> dict[str, Array]:
        results, fresh = {}, set(self._plan.downloaded)
        for blob, tensor in self._plan.wanted.items():
            values = tensor.read() if isinstance(tensor, Constant) else host[tensor]
            results[blob] = values.astype(np.float32, order="C", copy=tensor not in fresh)
            fresh.discard(tensor)
        return results

    def _perform_all(self, actions: list[Action], host: Host, times_ms: Array | None) -> None:
        for action in actions:
            started = perf_counter()
            self._perform(action, host, may_borrow=True)
            if times_ms is not None:
                times_ms[self._positions[action]] = (perf_counter() - started) * 1000
            for tensor in self._plan.releases[action]:
                del host[tensor]

    def _perform(self, action: Action, host: Host, may_borrow: bool = False) -> None:
        node = action.node
        if action.kind is Kind.UPLOAD:
            executable = self._executables[node.engine]
            for tensor, slot in action.writes.items():
                (executable.borrow if may_borrow else executable.write)(slot, host[tensor])
        elif action.kind is Kind.DOWNLOAD:
            for slot, tensor in action.reads.items():
                host[tensor] = self._executables[node.engine].read(slot)
        elif node.evaluated:
            arrays = [x.read() if isinstance(x, Constant) else host[x] for x in node.inputs]
            host.update(zip(node.outputs, node.evaluate(self._model, arrays), strict=True))
        elif action.launches:
            self._executables[node.engine].run(action.launch_range.start, action.launch_range.stop)

    def scan(self, inputs: Blobs, observe: Scanner) -> dict[str, Array]:
        """Looks at each blob where it lies, which saves unpacking it."""
        host, names = {tensor: inputs[blob] for blob, tensor in self._plan.inputs.items()}, self._aliases
        for tensor, values in host.items():
            observe(names[tensor], values)
        for action in self._plan.actions:
            self._perform(action, host)
            if action.kind is Kind.LAYER and action.node.evaluated:
                for y in action.node.outputs:
                    observe(names[y], host[y])
            elif action.kind is Kind.LAYER:
                for y, slot in action.writes.items():
                    if y in names:
                        observe(names[y], self._executables[action.engine].peek(slot))
            for tensor in self._plan.releases[action]:
                del host[tensor]
        return self._results(host)

    @cached_property
    def _aliases(self) -> dict[Tensor, list[str]]:
        names: dict[Tensor, list[str]] = {}
        for blob, tensor in self._plan.tensors.items():
            names.setdefault(tensor, []).append(blob)
        return names

    def is_awake(self) -> bool:
        return self._backends(self._engine).is_awake()

    def note_awake(self) -> None:
        self._backends(self._engine).note_awake()

    def close(self) -> None:
        while self._executables:
            self._executables.popitem()[1].close()


def _with_resident_weights(layer: Layer) -> Layer:
    """A copy that holds its weights, so that its time is not that of reading them."""
    assert layer.op is not None
    op = copy(layer.op)
    op.weights = {name: Constant.of(block.read(), block.dtype) for name, block in op.weights.items()}
    return replace(layer, op=op)
