"""The engines, found by name. Each imports its package only when it is used: Vulkan's loads the system's loader."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib import import_module
from time import perf_counter
from typing import Any

from ..config import CPU, ENGINES, LOCAL, NCNN, NCNN_VULKAN, REFERENCE, VULKAN, Config, Traits
from ..ir.backend import Backend, Device, Peaks, Unavailable
from ..ir.tensor import Shape
from ..model.checks import check_request
from ..model.graph import Model
from ..plan.plan import Plan
from ..plan.rows import Rows
from ..support.collecting import collection_paused
from ..support.errors import InputError
from ..support.progress import Progress, silent
from .ncnn.devices import devices as ncnn_devices
from .ncnn.runner import NcnnRunner
from .planned import NUMPY, PlannedRunner, backends_for
from .plans import KeptPlans
from .runner import Request, Runner


class Engine(ABC):
    traits: Traits

    @abstractmethod
    def devices(self) -> list[Device]:
        """The best first; none if the engine cannot run here."""

    def devices_on(self, on: str, progress: Progress = silent, version: int | None = None) -> list[Device]:
        """Connects, and returns those for the keys `on` and `version`. Raises `Unavailable` if there is none."""
        if not (found := self.devices()):
            raise Unavailable(self.why_unavailable())
        return found

    @abstractmethod
    def prepare(self, request: Request, progress: Progress) -> Runner: ...

    def why_unavailable(self) -> str | None:
        """If it has no device here: why, and how to get one."""
        return None if self.devices() else "This machine has no device for it."


class _Planned(Engine):
    """One of ours. `package` has its kernels; the reference has none."""

    def __init__(self, traits: Traits, package: str = "") -> None:
        self.traits, self._package = traits, package

    def devices(self) -> list[Device]:
        found: list[Device] = import_module(self._package, __package__).devices() if self._package else [NUMPY]
        return found

    def open_backend(self, config: Config) -> Backend[Any]:
        backend: Backend[Any] = import_module(self._package, __package__).open_backend(config)
        return backend

    def prepare(self, request: Request, progress: Progress) -> Runner:
        self.devices()  # starting a driver is no part of loading a model
        started = perf_counter()
        with collection_paused():
            runner = PlannedRunner(request, open_backend, progress)
            runner.load_ms += (perf_counter() - started) * 1000
        return runner

    def why_unavailable(self) -> str | None:
        try:
            if not self.devices():
                self.open_backend(Config(self.traits.name))
        except Unavailable as reason:
            return str(reason)
        return None


class _Ncnn(Engine):
    def __init__(self, traits: Traits) -> None:
        self.traits = traits

    def devices(self) -> list[Device]:
        try:
            return self.devices_on(LOCAL)
        except Unavailable:
            return []

    def devices_on(self, on: str, progress: Progress = silent, version: int | None = None) -> list[Device]:
        return ncnn_devices(self.traits.on_gpu, on, progress, version)

    def prepare(self, request: Request, progress: Progress) -> Runner:
        return NcnnRunner(request, progress)

    def why_unavailable(self) -> str | None:
        try:
            self.devices_on(LOCAL)
        except Unavailable as reason:
            has_package = self.traits.on_gpu and engine(NCNN.name).devices()
            return (engine(VULKAN.name).why_unavailable() if has_package else None) or str(reason)
        return None


_OURS = _Planned(CPU, "..cpu"), _Planned(VULKAN, "..vulkan"), _Planned(REFERENCE)
_REGISTRY: dict[str, Engine] = {found.traits.name: found for found in (*_OURS, _Ncnn(NCNN), _Ncnn(NCNN_VULKAN))}


def register(new: Engine) -> None:
    ENGINES[new.traits.name], _REGISTRY[new.traits.name] = new.traits, new


def engine(name: str) -> Engine:
    return _REGISTRY[name]


def devices_for(config: Config, progress: Progress = silent) -> list[Device]:
    """Returns the devices of a configuration's engine, place and version. Raises `Unavailable` if there is none."""
    return engine(config.engine).devices_on(config.on, progress, config.version)


def prepare(
    model: Model,
    config: Config,
    shapes: Mapping[str, Shape],
    blobs: Sequence[str] | None = None,
    progress: Progress = silent,
    timed: bool = True,
    plans: KeptPlans | None = None,
) -> Runner:
    return engine(config.engine).prepare(Request(model, config, shapes, blobs, timed, plans), progress)


def planned_bytes(model: Model, config: Config, shapes: Mapping[str, Shape], blobs: Sequence[str] | None) -> int:
    """The peak memory of a run, from its plan. Nothing is allocated, so it may be more than this machine has."""
    if config.traits.is_ncnn:
        raise InputError(f"Only a run tells the memory of {config.engine}. Use: layerscope profile -c {config}")
    wanted, inference = check_request(model, shapes, blobs)
    plan = Plan(model, inference, wanted, config, backends_for(config, open_backend), {})
    return Rows(plan).host_bytes(resident=True) + sum(map(plan.engine_bytes, plan.launches))


def open_backend(config: Config) -> Backend[Any]:
    return next(ours for ours in _OURS if ours.traits is config.traits).open_backend(config)


def peaks(config: Config) -> Peaks:
    """The ceilings of the device behind `config`, as our own engine for that device reaches them."""
    if config.on != LOCAL:
        raise Unavailable(f'Ceilings are measured only on this machine, and this run was made on "{config.on}".')
    ours = replace(config, engine=(VULKAN if config.on_gpu else CPU).name)
    return open_backend(ours).measure_peaks(ours)
