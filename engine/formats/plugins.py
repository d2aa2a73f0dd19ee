"""Layer types and decoders that a user supplies. A plugin is code, so it runs only when it is asked for by name."""

import hashlib
import os
import sys
import traceback
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from operator import index
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar

import numpy as np

from ..ir.tensor import MAX_RANK, Array, Shape, format_shape
from ..model.decoder import Decoder
from ..ops.base import MANY, Block, LayerFault, Op, ParamValue, Role
from ..support.errors import InputError
from ..support.files import StrPath
from .content import reading

_BASES = "layerscope.CustomLayer or layerscope.Decoder"


class CustomLayer:
    """A layer type of your own: subclass this, and write `forward`.

    `params` holds the layer's parameters by id, and within `forward`, `weights` holds its weights by name.
    An exception from any method is reported as a problem of the layer.
    """

    type: ClassVar[str] = ""
    """The type's name in a model, if that is not the class's name."""
    tagged: ClassVar[Sequence[str]] = ()
    """Those of its weights that start with a tag: what ncnn's `ModelBin::load` reads as type 0."""

    def __init__(self, params: Mapping[int, ParamValue]) -> None:
        self.params = params
        self.weights: dict[str, Array] = {}

    def weight_shapes(self) -> Mapping[str, Shape]:
        """The layer's weights by name, in file order."""
        return {}

    def output_shapes(self, *inputs: Any, **_: Any) -> Shape | Sequence[Shape]:
        """From one shape for each input. Unless overridden, there is one output, shaped like the first input."""
        return [inputs[0]]

    def forward(self, *inputs: Any, **_: Any) -> Array | Sequence[Array]:
        """From one read-only array for each input, without a batch axis."""
        raise NotImplementedError("it has no forward method")


Plugin = type[CustomLayer] | type[Decoder] | StrPath


def plugin_types(plugins: Iterable[Plugin]) -> tuple[dict[str, type[Op]], dict[str, type[Decoder]]]:
    """The layer types and the decoders, by name. A plugin may stand in for a built-in one."""
    classes: list[type] = []
    for plugin in [plugins] if isinstance(plugins, str | os.PathLike | type) else plugins:
        if isinstance(plugin, str | os.PathLike):
            classes += _classes_in(Path(plugin))
        elif _is_plugin_class(plugin):
            classes.append(plugin)
        else:
            raise InputError(f"A plugin is a subclass of {_BASES}, or a Python file, not {plugin!r}.")
    types: dict[str, type[Op]] = {
        custom.type or custom.__name__: type(custom.__name__, (_PluginOp,), {"custom_class": custom})
        for custom in classes
        if issubclass(custom, CustomLayer)
    }
    return types, {kind.name or kind.__name__: kind for kind in classes if issubclass(kind, Decoder)}


def _is_plugin_class(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, CustomLayer | Decoder) and value not in (CustomLayer, Decoder)


def _classes_in(path: Path) -> list[type]:
    with reading(path) as file:
        code = file.read()
    module = ModuleType(f"layerscope_plugin_{hashlib.sha256(os.fsencode(path.absolute())).hexdigest()[:16]}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module  # dataclasses look for it there
    try:
        # Not imported, which would leave bytecode beside the file and could miss a quick edit.
        exec(compile(code, path, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        raise InputError(f"{path}: the plugin cannot be loaded: {_describe(error, str(path))}.") from error
    classes = [value for name, value in vars(module).items() if _is_plugin_class(value) and name[0] != "_"]
    if not classes:
        raise InputError(f"{path}: the plugin defines no subclass of {_BASES}.")
    return classes


def _describe(error: BaseException, file: str | None) -> str:
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
    place = f" at {Path(frames[-1].filename).name}:{frames[-1].lineno}" if frames else ""
    return f"{type(error).__name__}{place}: {error}"


class _PluginOp(Op):
    """Adapts a `CustomLayer`, and checks all that it returns, since the engines rely on shapes."""

    input_counts = range(MANY)
    output_counts = range(1, MANY)
    custom_class: ClassVar[type[CustomLayer]]

    def configure(self) -> None:
        with self._guarded("weight_shapes"):
            custom = self._custom()
            self._blocks = [
                _block(name, _shape(shape), name in custom.tagged) for name, shape in custom.weight_shapes().items()
            ]

    def _custom(self) -> CustomLayer:
        return self.custom_class(dict(self._written))

    @contextmanager
    def _guarded(self, method: str) -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit) as error:
            file = getattr(sys.modules.get(self.custom_class.__module__), "__file__", None)
            raise LayerFault(f"its plugin's {method} to work", _describe(error, file)) from error

    def blocks(self) -> list[Block]:
        return self._blocks

    def output_shapes(self, *inputs: Shape, **_: Any) -> list[Shape]:
        with self._guarded("output_shapes"):
            given: Any = self._custom().output_shapes(*inputs)
            shapes = [_shape(shape) for shape in (given if np.ndim(given[0]) else [given])]
        if len(shapes) != self.output_count:
            raise LayerFault(f"{self.output_count} shapes from its plugin's output_shapes", len(shapes))
        return shapes

    def reference(self, *inputs: Array, **_: Any) -> list[Array]:
        weights = {name: _read_only(constant.read()) for name, constant in self.weights.items()}
        with self._guarded("forward"):
            custom = self._custom()
            custom.weights = weights
            given = custom.forward(*map(_read_only, inputs))
            outputs = [np.array(y, np.float32, ndmin=1) for y in (given if isinstance(given, Sequence) else [given])]
        promised, shapes = self.output_shapes(*(x.shape for x in inputs)), [y.shape for y in outputs]
        if shapes != promised:
            expected = f"{', '.join(map(format_shape, promised))} from its plugin's forward, as output_shapes says"
            raise LayerFault(expected, ", ".join(map(format_shape, shapes)) or "nothing")
        return outputs


def _shape(extents: Iterable[int]) -> Shape:
    shape = tuple(map(index, extents))
    if not 1 <= len(shape) <= MAX_RANK or min(shape) < 1:
        raise ValueError(f"a shape has 1 to {MAX_RANK} positive extents, not {shape}")
    return shape


def _block(name: str, shape: Shape, tagged: bool) -> Block:
    """For seeding, a matrix or more counts as a kernel whose first axis is the output."""
    role = Role.KERNEL if len(shape) > 1 else Role.GAIN
    return Block(name, shape, role, tagged, int(np.prod(shape[1:])))


def _read_only(array: Array) -> Array:
    view = array.view()
    view.flags.writeable = False
    return view
