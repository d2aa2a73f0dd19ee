"""Runs one primitive on the CPU backend, without a model or a planner."""

from itertools import accumulate

from layerscope.engine.config import Config
from layerscope.engine.cpu import open_backend
from layerscope.engine.ir.backend import Launch, Slot
from layerscope.engine.ir.layouts import Element, Layout
from layerscope.engine.ir.primitives import Elementwise, Operation
from layerscope.engine.ir.tensor import DType, Tensor


def run_kernel(backend, kernel, arrays, shape):
    places = [*zip((array.shape for array in arrays), kernel.inputs, strict=True), (shape, kernel.output)]
    places.append(((kernel.workspace_bytes,), Layout(Element.INT8)))
    sizes = [layout.nbytes(extents) for extents, layout in places]
    *offsets, total = accumulate((size + -size % backend.alignment for size in sizes), initial=0)
    *inputs, output, workspace = (Slot(*place, *where) for place, *where in zip(places, sizes, offsets, strict=True))
    executable = backend.build([Launch(kernel, tuple(inputs), output, workspace)], {"buffer": total}, lambda _: None)
    assert executable.allocated_bytes == total + kernel.weight_bytes
    for slot, array in zip(inputs, arrays, strict=True):
        executable.write(slot, array)
    executable.run(0, 1)
    result = executable.read(output)
    executable.close()
    return result


def run_primitive(primitive, arrays, config, offered=None):
    config = Config.parse(config)
    backend = open_backend(config)
    kernel = backend.choose(primitive, offered or [None] * len(arrays), config)
    return run_kernel(backend, kernel, arrays, primitive.y.shape)


def run_function(function, x, config, dtype=DType.FLOAT):
    operands, y = (Tensor(x.shape, DType.FLOAT32),), Tensor(x.shape, dtype)
    return run_primitive(Elementwise(operation=Operation.COPY, operands=operands, function=function, y=y), [x], config)
