"""The public functions. They check what callers give them, and run in the caller's process."""

import operator
import os
import threading
import weakref
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from typing import Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from .config import Config
from .formats.inputs import conform, read_inputs, without_batch
from .formats.load import load as load_model
from .formats.plugins import CustomLayer, Plugin
from .ir.tensor import Array, Shape
from .model.checks import needed_inputs
from .model.graph import Model
from .model.shapes import declared_shapes, input_type
from .model.spec import InputSpec
from .ops import OPS
from .results.report import Report
from .runners import registry as engines
from .runners import runner
from .support.errors import InputError, ModelError, Severity
from .support.files import StrPath
from .tasks.profile import profile as profile_model
from .tasks.workload import describe

__all__ = ["CustomLayer", "Model", "Report", "Runner", "load", "prepare", "profile"]

T = TypeVar("T")


def load(path: StrPath, weights: StrPath | None = None, *, plugins: Iterable[Plugin] = ()) -> Model:
    """Opens a .param or .param.bin file; with the extra `convert`, also ONNX and TorchScript.

    The weights are `weights`, else the .bin beside the graph, else seeded. `plugins` are `CustomLayer` classes or
    Python files that define some. A broken model raises `ModelError`. One that only has layers of unknown types
    opens, and what does not depend on them runs; its `problems` list them, with any warnings.
    """
    _expect(path, (str, os.PathLike), "path takes a file's path")
    _expect(weights or "", (str, os.PathLike), "weights takes a file's path")
    model = load_model(path, weights, plugins)
    unknown = {layer.index for layer in model.layers if layer.op is None and layer.type not in OPS}
    if errors := [p for p in model.problems if p.severity is Severity.ERROR and p.layer_index not in unknown]:
        raise ModelError(*errors)
    return model


class Runner:
    """A prepared model, from `prepare`. Its memory is freed by `close`, a `with` block, or garbage collection."""

    def __init__(self, model: Model, inner: runner.Runner, shapes: Mapping[str, Shape]) -> None:
        self._model, self._inner = model, inner
        self._expected = {blob: (shapes[blob], input_type(model, blob).numpy) for blob in inner.inputs}
        self._lock = threading.Lock()
        self._close = weakref.finalize(self, inner.close)

    def run(self, inputs: Mapping[str, ArrayLike]) -> dict[str, Array]:
        """One inference. The results are new fp32 arrays, keyed by blob name."""
        arrays = {blob: self._conform(blob, values) for blob, values in _by_name(inputs, "inputs").items()}
        for blob in self._expected.keys() - arrays.keys():
            raise InputError(f'{self._model.path}: input "{blob}" is missing.')
        with self._lock:
            if not self._close.alive:
                raise InputError("This runner is closed.")
            return self._inner.run(arrays)

    def _conform(self, blob: str, values: ArrayLike) -> Array:
        expected = self._expected.get(blob)
        if type(values) is np.ndarray and (values.shape, values.dtype) == expected and values.flags.c_contiguous:
            return values
        return conform(self._model, blob, values, expected[0] if expected else None)

    def close(self) -> None:
        with self._lock:
            self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


def prepare(
    model: Model,
    config: str = "cpu",
    shapes: Mapping[str, Sequence[int]] | None = None,
    *,
    blobs: Sequence[str] | None = None,
) -> Runner:
    """Plans and builds `model` for inputs of `shapes`, by default those it declares.

    The runner gives `blobs`, intermediate ones too; by default the model's outputs.
    """
    _expect(model, Model, "model takes the result of layerscope.load")
    given = {blob: _shape(blob, shape) for blob, shape in _by_name(shapes, "shapes").items()}
    known = declared_shapes(model) | without_batch(model, given)
    return Runner(model, engines.prepare(model, _config(config), known, _names(blobs, "blobs")), known)


def profile(
    model: Model,
    inputs: Mapping[str, ArrayLike] | None = None,
    configs: str | Sequence[str] = "cpu",
    *,
    baseline: str = "reference",
    blobs: Sequence[str] | None = None,
    runs: int | None = None,
) -> Report:
    """Measures each configuration in turn. An input that is not given gets seeded random values."""
    _expect(model, Model, "model takes the result of layerscope.load")
    if runs is not None and not (isinstance(runs, Integral) and runs > 0):
        raise InputError(f"runs takes a whole number above 0, not {runs!r}.")
    parsed = [_config(config) for config in _names(configs, "configs")]
    teacher, judged = _config(baseline), _names(blobs, "blobs")
    arrays = {blob: conform(model, blob, values) for blob, values in _by_name(inputs, "inputs").items()}
    specs = [InputSpec(blob, shape=values.shape) for blob, values in arrays.items()]
    arrays |= read_inputs(model, specs, set(needed_inputs(model, judged)) - arrays.keys())
    info = describe(model, runner.shapes_of(arrays))
    return Report(tuple(profile_model(model, arrays, config, teacher, judged, runs, info=info) for config in parsed))


def _expect(value: object, types: type | tuple[type, ...], rule: str) -> None:
    if not isinstance(value, types):
        raise InputError(f"{rule}, not {type(value).__name__}.")


def _config(text: str) -> Config:
    _expect(text, str, 'A configuration is a string, such as "cpu,threads=2"')
    return Config.parse(text)


def _names(names: str | Iterable[str] | None, what: str) -> tuple[str, ...]:
    if names is None:
        return ()
    found = (names,) if isinstance(names, str) or not isinstance(names, Iterable) else tuple(names)
    for name in found:
        _expect(name, str, f"{what} takes strings")
    return found


def _by_name(values: Mapping[str, T] | None, what: str) -> Mapping[str, T]:
    if values is None:
        return {}
    _expect(values, Mapping, f'{what} takes a mapping from blob names, such as {{"data": …}}')
    for blob in values:
        _expect(blob, str, f'The keys of {what} are strings, such as "data" or "0"')
    return values


def _shape(blob: str, shape: Sequence[int]) -> Shape:
    try:
        return tuple(map(operator.index, shape))
    except TypeError:
        raise InputError(f'The shape of "{blob}" takes whole numbers, such as (3, 224, 224), not {shape!r}.') from None
