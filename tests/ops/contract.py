"""What engines may take for granted about the primitives that a lowering gives them."""

from math import prod

import numpy as np

from layerscope.engine.ir import primitives as p
from layerscope.engine.ir.tensor import Constant, DType, Tensor
from layerscope.engine.ops.builder import Builder, with_extent

_FLOATS = (DType.FLOAT, DType.FLOAT32)


def assert_lowers_soundly(layer, inference):
    """Raises `NotLowered` if the layer stays on the reference."""
    inputs, builder = [Tensor(inference.shapes[x], inference.dtypes[x]) for x in layer.inputs], Builder()
    outputs = layer.op.lower(builder, *inputs)
    assert [(y.shape, y.dtype) for y in outputs] == [(inference.shapes[y], inference.dtypes[y]) for y in layer.outputs]
    written = set(inputs)
    for primitive in builder.primitives:
        assert all(x in written or isinstance(x, Constant) for x in primitive.inputs)
        assert all(1 <= x.rank <= 4 and min(x.shape) >= 1 for x in (*primitive.inputs, primitive.y))
        assert _is_in_bounds(primitive), primitive
        written.add(primitive.y)
    return builder.primitives


def _is_in_bounds(it):
    x, y = it.inputs[0].shape, it.y.shape
    match it:
        case p.Copy():
            reach = [(extent - 1) * stride for extent, stride in zip(it.extents, it.strides, strict=True)]
            first, last = (it.offset + sum(side(step, 0) for step in reach) for side in (min, max))
            return prod(it.extents) == prod(y) and first >= 0 and last < prod(x)
        case p.Elementwise():
            shapes = [operand.shape for operand in it.inputs]
            return {len(shape) for shape in shapes} == {len(y)} and np.broadcast_shapes(*shapes) == y
        case p.Concat():
            alike = {(with_extent(part.shape, it.axis, 0), part.dtype) for part in (*it.parts, it.y)}
            return len(alike) == 1 and sum(part.shape[it.axis] for part in it.parts) == y[it.axis]
        case p.Pad():
            pads = [(before, out - size - before, size) for before, size, out in zip(it.before, x, y, strict=True)]
            mirrors = it.border is not p.Border.REFLECT or all(max(pad[:2]) < pad[2] for pad in pads)
            return min(map(min, pads)) >= 0 and mirrors and getattr(it.value, "size", y[0]) == y[0]
        case p.Weighted():
            outputs, inputs = it.weights.shape[:2]
            channel, groups = (-1, 1) if isinstance(it, p.Dense) else (0, it.groups)
            sizes = {part.size for part in (it.epilogue.bias, it.epilogue.dequantize) if part}
            int8 = {it.x.dtype is DType.INT8, it.weights.dtype is DType.INT8, it.epilogue.dequantize is not None}
            return (x[channel], y[channel]) == (inputs * groups, outputs) and sizes <= {outputs} and len(int8) == 1
        case p.MatMul():
            batch, depth, columns = np.take(it.b.shape, (0, 2, 1) if it.transpose_b else (0, 1, 2))
            return y[1:] == (x[1], columns) and x[2] == depth and y[0] % x[0] == y[0] % batch == 0
        case p.Normalize():
            sizes = {part.size for part in (it.gamma, it.beta) if part}
            return prod(x) % it.length == 0 and sizes <= {x[0] if it.per_outer else it.length}
        case p.Resample():
            cells = [taps.cells.read() for taps in (it.rows, it.columns)]
            return all(each.min() >= 0 and each.max() < size for each, size in zip(cells, x[1:], strict=True))
        case p.Pool():
            return len(x) == 3 and x[0] == y[0] and min(it.kernel + it.stride) >= 1 and min(it.pad) >= 0
        case p.Sample():
            return it.positions.shape == (2, *y[1:]) and it.positions.dtype is DType.FLOAT32
        case p.Gather():
            return it.x.dtype is DType.INT32 and y == (*x, it.table.shape[1])
        case p.Recurrent():
            return it.state.shape == y[1:] and it.weights.shape[0] == x[1]
    return it.x.dtype in _FLOATS and len(x) == len(y)
