"""The public functions. They check what callers give them, and run in the caller's process.

`src/layerscope` lists what is public. A class that is imported here under its own name is among that.
"""

import operator
import os
import threading
import weakref
from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from numbers import Integral, Real
from pathlib import Path
from typing import Any, Literal, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from .config import CPU, DEFAULT_BASELINE, ENGINES, Config, check_baseline
from .formats.load import load as load_model
from .formats.plugins import CustomLayer as CustomLayer
from .formats.plugins import Plugin
from .improve.outcome import Outcome
from .inputs.arrays import as_array
from .inputs.reading import conform, in_memory, read_picture, without_batch
from .ir.tensor import Array, Shape
from .judge.limits import DEFAULT_MAX_ERROR, Limit
from .judge.ranking import Ranking
from .judge.saved import SavedRuns
from .model.decoder import Decoder as Decoder
from .model.graph import Model as Model
from .model.rewrite import starting_at
from .model.shapes import EMPTY, declared_shapes, input_type
from .model.spec import AUTO, FITS, TASKS, Fit, InputSpec, checked_range
from .ops import OPS
from .results.report import Report as Report
from .runners import registry, runner
from .study.session import Session, spec_of
from .study.workload import Workload
from .support.errors import InputError, ModelError, Severity, refuse_fork
from .support.files import StrPath
from .support.phrases import listed
from .tasks import requests

Arrays = Mapping[str, ArrayLike]
Shapes = Mapping[str, Sequence[int]]
T = TypeVar("T")


@dataclass(frozen=True)
class Images:
    """A photo, or a folder of photos, to give as `inputs`. Each is read when it is needed, as `read_image` reads it."""

    path: StrPath
    shape: Sequence[int]
    mean: ArrayLike = ()
    norm: ArrayLike = ()
    bgr: bool = False
    fit: Fit = "stretch"

    def _spec(self, blob: str) -> InputSpec:
        _expect_path(self.path, "path")
        if self.fit not in FITS:
            raise InputError(f"fit takes one of {listed(FITS)}, not {self.fit!r}.")
        mean, norm = _numbers(self.mean, "mean"), _numbers(self.norm, "norm")
        file = os.path.abspath(os.path.expanduser(self.path))
        return InputSpec(blob, file, _shape(blob or "image", self.shape), mean, norm, self.bgr, fit=self.fit)


Files = Images | StrPath
Inputs = Arrays | Sequence[Arrays] | Files | Mapping[str, Files] | Sequence[Files]


def load(path: StrPath, weights: StrPath | None = None, *, plugins: Iterable[Plugin] = ()) -> Model:
    """Opens a .param or .param.bin file, or its folder; with the extra `convert`, also ONNX and TorchScript.

    The weights are `weights`, else the .bin beside the graph, else seeded. `plugins` are `CustomLayer` or `Decoder`
    classes, or Python files that define some. A broken model raises `ModelError`. One that only has layers of unknown
    types opens, and what does not depend on them runs; its `problems` list them, with any warnings.
    """
    _expect_path(path, "path")
    _expect_path(weights or "", "weights")
    model = load_model(path, weights, plugins)
    unknown = {layer.index for layer in model.layers if layer.op is None and layer.type not in OPS}
    if errors := [p for p in model.problems if p.severity is Severity.ERROR and p.layer_index not in unknown]:
        raise ModelError(*errors)
    return model


class PreparedModel:
    """A model that is ready to run. `close`, a `with` block or garbage collection frees its memory."""

    def __init__(self, model: Model, inner: runner.Runner, shapes: Mapping[str, Shape]) -> None:
        self._model, self._inner = model, inner
        self._expected = {blob: (shapes[blob], input_type(model, blob).numpy) for blob in inner.inputs}
        self._lock = threading.Lock()
        self._process, traits = os.getpid(), ENGINES[inner.device.engine]
        self._bound_to_process = traits.on_gpu or traits.is_ncnn
        self._close = weakref.finalize(self, _close_in, self._process, inner)

    def run(self, inputs: Mapping[str, ArrayLike]) -> dict[str, Array]:
        """Runs one inference. The results are new fp32 arrays, keyed by blob name."""
        arrays = {blob: self._conform(blob, values) for blob, values in _by_name(inputs, "inputs").items()}
        for blob in self._expected.keys() - arrays.keys():
            if self._expected[blob][0] != EMPTY:
                raise InputError(f'{self._model.path}: input "{blob}" is missing.')
            arrays[blob] = np.empty(EMPTY, np.float32)
        if self._bound_to_process or self._lock.locked():
            refuse_fork(self._process, "This runner")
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
        with self._lock if os.getpid() == self._process else nullcontext():
            self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


def _close_in(process: int, inner: runner.Runner) -> None:
    if os.getpid() == process:  # what a forked child frees may be its parent's
        inner.close()


Runner = PreparedModel
"""The public name of `PreparedModel`. Within the engine, a `Runner` is what that wraps."""


def prepare(
    model: Model,
    config: str = CPU.name,
    shapes: Shapes | None = None,
    *,
    blobs: Sequence[str] | None = None,
) -> Runner:
    """Plans and builds `model` for inputs of `shapes`, by default those it declares.

    The runner gives `blobs`, intermediate ones too; by default the model's outputs.
    """
    _expect(model, Model, "model takes the result of layerscope.load")
    known = declared_shapes(model) | without_batch(model, _shapes(shapes))
    return Runner(model, registry.prepare(model, _config(config), known, _names(blobs, "blobs")), known)


def read_image(
    path: StrPath,
    shape: Sequence[int],
    mean: ArrayLike = (),
    norm: ArrayLike = (),
    bgr: bool = False,
    fit: Fit = "stretch",
) -> Array:
    """Reads a picture as a model takes it: upright, of `shape` (CxHxW), and as (pixel − mean) × norm from 0..255."""
    given = Images(path, shape, mean, norm, bgr, fit)._spec("image")
    return read_picture(Path(path), given, given.shape or ())


def profile(
    model: Model,
    inputs: Inputs | None = None,
    configs: str | Sequence[str] = CPU.name,
    *,
    baseline: StrPath | Model = DEFAULT_BASELINE,
    blobs: Sequence[str] | None = None,
    runs: int | None = None,
    shapes: Shapes | None = None,
    task: str = AUTO,
    decoder: str = AUTO,
    value_range: Sequence[float] | None = None,
    max_error: float | None = None,
    require: str | Sequence[str] = (),
    against: StrPath | None = None,
    max_slowdown: float | None = None,
) -> Report:
    """Measures the configurations in turns. An input that is not given is made up, in its `shapes` or a guessed one.

    A folder or a sequence of inputs is a set, read an item at a time. The report's `reached` says if the limits hold.
    """
    if runs is not None and not (isinstance(runs, Integral) and runs > 0):
        raise InputError(f"runs takes a whole number above 0, not {runs!r}.")
    if against is not None:
        _expect_path(against, "against")
    if max_slowdown is not None:
        _expect(max_slowdown, Real, "max_slowdown takes a number")
    named, optional = requests.configs_and_optional(_names(configs, "configs"))
    return requests.Profile(
        _workload(model, inputs, shapes, blobs, task, decoder, value_range),
        configs=named,
        optional=optional,
        baseline=_baseline(baseline),
        runs=runs,
        saved=SavedRuns(against) if against else None,
        max_slowdown=max_slowdown,
        **_limits(max_error, require),
    )()


def sweep(
    model: Model,
    inputs: Inputs | None = None,
    configs: str | Sequence[str] = (),
    *,
    baseline: StrPath | Model = DEFAULT_BASELINE,
    blobs: Sequence[str] | None = None,
    shapes: Shapes | None = None,
    budget_s: float = requests.DEFAULT_BUDGET_S,
    task: str = AUTO,
    decoder: str = AUTO,
    value_range: Sequence[float] | None = None,
    max_error: float | None = None,
    require: str | Sequence[str] = (),
    sizes: Sequence[Shapes] = (),
    smaller: bool = False,
) -> Ranking:
    """Ranks configurations. A bare engine stands for its combinations; none, for those of this machine.

    With `sizes`, which are further values for `shapes`, or with `smaller`, it ranks sizes of the input instead.
    """
    _expect(budget_s, Real, "budget_s takes a number of seconds")
    named, places = requests.configs_and_places(_names(configs, "configs"))
    return requests.Sweep(
        _workload(model, inputs, shapes, blobs, task, decoder, value_range),
        configs=named,
        places=places,
        baseline=_baseline(baseline),
        budget_s=budget_s,
        sizes=[[InputSpec(blob, shape=shape) for blob, shape in _shapes(size).items()] for size in sizes],
        smaller=smaller,
        **_limits(max_error, require),
    )()


def fix(
    model: Model,
    inputs: Inputs | None = None,
    config: str = requests.DEFAULT_FIX_CONFIG,
    *,
    max_error: float | None = DEFAULT_MAX_ERROR,
    baseline: StrPath | Model = DEFAULT_BASELINE,
    blobs: Sequence[str] | None = None,
    shapes: Shapes | None = None,
    require: str | Sequence[str] = (),
    task: str = AUTO,
    decoder: str = AUTO,
    value_range: Sequence[float] | None = None,
) -> Outcome:
    """Finds the fewest masks that bring the outputs within the limits, on each of `inputs`."""
    workload = _workload(model, inputs, shapes, blobs, task, decoder, value_range)
    return requests.Fix(workload, config=_config(config), baseline=_baseline(baseline), **_limits(max_error, require))()


def tune(
    model: Model,
    inputs: Inputs | None = None,
    config: str | None = None,
    *,
    max_error: float | None = None,
    require: str | Sequence[str] = (),
    smaller: bool = False,
    budget_s: float = requests.DEFAULT_TUNING_S,
    blobs: Sequence[str] | None = None,
    shapes: Shapes | None = None,
    task: str = AUTO,
    decoder: str = AUTO,
    value_range: Sequence[float] | None = None,
) -> Outcome:
    """Makes the fastest model that it can find in ncnn under `config`. Without a limit, it computes the same."""
    _expect(budget_s, Real, "budget_s takes a number of seconds")
    return requests.Tune(
        _workload(model, inputs, shapes, blobs, task, decoder, value_range),
        config=_config(config) if config else None,
        budget_s=budget_s,
        smaller=smaller,
        **_limits(max_error, require),
    )()


def optimize(
    model: Model,
    inputs: Inputs | None = None,
    config: str | None = None,
    *,
    blobs: Sequence[str] | None = None,
    shapes: Shapes | None = None,
    max_error: float | None = None,
    weights_as: Literal["fp16"] | None = None,
    task: str = AUTO,
    decoder: str = AUTO,
    value_range: Sequence[float] | None = None,
) -> Outcome:
    """Makes a model that computes the same with fewer layers, and checks it under `config`: by default, in ncnn."""
    if weights_as not in (None, "fp16"):
        raise InputError(f'weights_as takes "fp16" or None, not {weights_as!r}.')
    return requests.Optimize(
        _workload(model, inputs, shapes, blobs, task, decoder, value_range),
        config=_config(config) if config else None,
        halve_weights=weights_as is not None,
        **_limits(max_error, ()),
    )()


def quantize(
    model: Model,
    inputs: Inputs | None,
    config: str | None = None,
    *,
    max_error: float | None = None,
    require: str | Sequence[str] = (),
    blobs: Sequence[str] | None = None,
    task: str = AUTO,
    decoder: str = AUTO,
    value_range: Sequence[float] | None = None,
    shapes: Shapes | None = None,
    table: StrPath | None = None,
) -> Outcome:
    """Makes an int8 model, calibrated on `inputs`. Limits, such as "detection_recall>=0.9", keep layers in float."""
    _expect_path(table or "", "table")
    return requests.Quantize(
        _workload(model, inputs, shapes, blobs, task, decoder, value_range),
        config=_config(config) if config else None,
        table=os.fspath(table) if table else None,
        **_limits(max_error, require),
    )()


def _limits(max_error: float | None, require: str | Sequence[str]) -> dict[str, Any]:
    if max_error is not None:
        _expect(max_error, Real, "max_error takes a number")
    return {"max_error": max_error, "required": [Limit.parse(text) for text in _names(require, "require")]}


def _workload(
    model: Model,
    inputs: Inputs | None,
    shapes: Shapes | None,
    blobs: Sequence[str] | None,
    task: str = AUTO,
    decoder: str = AUTO,
    value_range: Sequence[float] | None = None,
) -> Workload:
    if task not in (AUTO, *TASKS):
        raise InputError(f"task takes one of {listed([AUTO, *TASKS])}, not {task!r}.")
    _expect(decoder, str, "decoder takes a name")
    _expect(model, Model, "model takes the result of layerscope.load")
    given: Sequence[Sequence[InputSpec]] = ()
    if files := _files(inputs):
        sized = without_batch(model, _shapes(shapes))
        first = (*files[0], *(InputSpec(blob, shape=shape) for blob, shape in sized.items()))
        model = starting_at(model, (each.blob for each in first))
        spec = replace(spec_of(model), inputs=first, more_inputs=tuple(files[1:]))
    else:
        given = _GivenSet(model, inputs if isinstance(inputs, Sequence) else [inputs], shapes)  # type: ignore[arg-type, list-item]
        model, spec = given.model, replace(spec_of(given.model), inputs=tuple(given[0]))
    spec = replace(spec, blobs=_names(blobs, "blobs"), task=task, decoder=decoder)
    if value_range is not None:
        spec = replace(spec, value_range=checked_range(_numbers(value_range, "value_range")))
    return Workload(Session.shared(), model, spec, given if len(given) > 1 else ())


def _files(inputs: Inputs | None) -> list[tuple[InputSpec, ...]]:
    """Returns the specs of each input of a set, if `inputs` names files. Arrays beside those are kept in memory."""

    def is_file(value: object) -> bool:
        return isinstance(value, Images | str | os.PathLike)

    def spec(blob: str, value: Any) -> InputSpec:
        if isinstance(value, Images):
            return value._spec(blob)
        if is_file(value):
            return InputSpec(blob, os.path.abspath(os.path.expanduser(value)))
        return in_memory(blob, as_array(value, blob))

    if is_file(inputs):
        return [(spec("", inputs),)]
    if isinstance(inputs, Mapping) and any(map(is_file, inputs.values())):
        return [tuple(spec(blob, value) for blob, value in _by_name(inputs, "inputs").items())]
    if isinstance(inputs, list | tuple) and inputs and all(map(is_file, inputs)):
        return [(spec("", value),) for value in inputs]
    return []


class _GivenSet(Sequence[list[InputSpec]]):
    """A caller's inputs, each checked and copied only when it is reached."""

    def __init__(self, model: Model, inputs: Sequence[Arrays | None], shapes: Shapes | None) -> None:
        if not len(inputs):
            raise InputError("The sequence of inputs is empty.")
        given = _shapes(shapes)
        self.model, self._inputs = starting_at(model, [*_by_name(inputs[0], "inputs"), *given]), inputs
        self._shapes = without_batch(self.model, given)

    def __len__(self) -> int:
        return len(self._inputs)

    def __getitem__(self, index: int) -> list[InputSpec]:  # type: ignore[override]
        arrays = _by_name(self._inputs[range(len(self))[index]], "inputs")
        given = {blob: conform(self.model, blob, x, self._shapes.get(blob)) for blob, x in arrays.items()}
        shaped = [InputSpec(blob, shape=shape) for blob, shape in self._shapes.items() if blob not in given]
        return [*shaped, *(in_memory(blob, values) for blob, values in given.items())]


def _numbers(values: ArrayLike, what: str) -> tuple[float, ...]:
    return () if isinstance(values, Sequence) and not values else tuple(as_array(values, what).ravel().tolist())


def _expect(value: object, types: type | tuple[type, ...], rule: str) -> None:
    if not isinstance(value, types):
        raise InputError(f"{rule}, not {type(value).__name__}.")


def _expect_path(value: object, what: str) -> None:
    _expect(value, (str, os.PathLike), f"{what} takes a file's path")


def _config(text: str) -> Config:
    _expect(text, str, 'A configuration is a string, such as "cpu,threads=2"')
    return Config.parse(text)


def _baseline(baseline: StrPath | Model) -> str | Model:
    _expect(baseline, (str, os.PathLike, Model), "baseline takes a configuration, a file's path or a Model")
    if isinstance(baseline, str):
        check_baseline(baseline)
    return baseline if isinstance(baseline, str | Model) else os.path.abspath(baseline)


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


def _shapes(shapes: Shapes | None) -> dict[str, Shape]:
    return {blob: _shape(blob, shape) for blob, shape in _by_name(shapes, "shapes").items()}


def _shape(blob: str, shape: Sequence[int]) -> Shape:
    try:
        return tuple(map(operator.index, shape))
    except TypeError:
        raise InputError(f'The shape of "{blob}" takes whole numbers, such as (3, 224, 224), not {shape!r}.') from None
