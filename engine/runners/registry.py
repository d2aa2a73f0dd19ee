"""The engines, found by name. Each imports its package only when it is used: Vulkan's loads the system's loader."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib import import_module
from time import perf_counter
from typing import Any

from ..config import CPU, ENGINES, NCNN, NCNN_VULKAN, REFERENCE, VULKAN, Config, Traits
from ..ir.backend import Backend, Device, Peaks, Unavailable
from ..ir.tensor import Shape
from ..model.graph import Model
from ..support.progress import Progress, silent
from . import ncnn
from .planned import NUMPY, PlannedRunner
from .runner import Request, Runner


class Engine(ABC):
    traits: Traits

    @abstractmethod
    def devices(self) -> list[Device]:
        """The best first; none if the engine cannot run here."""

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
        runner = PlannedRunner(request, open_backend, progress)
        runner.load_ms = (perf_counter() - started) * 1000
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
        return ncnn.devices(self.traits.on_gpu)

    def prepare(self, request: Request, progress: Progress) -> Runner:
        progress("Loading in ncnn", 0)
        return ncnn.NcnnRunner(request)

    def why_unavailable(self) -> str | None:
        if self.devices():
            return None
        if not ncnn.devices(on_gpu=False):
            return "The ncnn package is not installed. Add it with: pip install ncnn"
        return engine(VULKAN.name).why_unavailable() or "The installed ncnn package finds no Vulkan device."


_OURS = _Planned(CPU, "..cpu"), _Planned(VULKAN, "..vulkan"), _Planned(REFERENCE)
_REGISTRY: dict[str, Engine] = {found.traits.name: found for found in (*_OURS, _Ncnn(NCNN), _Ncnn(NCNN_VULKAN))}


def register(new: Engine) -> None:
    ENGINES[new.traits.name], _REGISTRY[new.traits.name] = new.traits, new


def engine(name: str) -> Engine:
    return _REGISTRY[name]


def prepare(
    model: Model,
    config: Config,
    shapes: Mapping[str, Shape],
    blobs: Sequence[str] | None = None,
    progress: Progress = silent,
    timed: bool = True,
) -> Runner:
    return engine(config.engine).prepare(Request(model, config, shapes, blobs, timed), progress)


def open_backend(config: Config) -> Backend[Any]:
    return next(ours for ours in _OURS if ours.traits is config.traits).open_backend(config)


def peaks(config: Config) -> Peaks:
    """The ceilings of the device behind `config`, as our own engine for that device reaches them."""
    ours = replace(config, engine=(VULKAN if config.on_gpu else CPU).name)
    return open_backend(ours).measure_peaks(ours)
