"""Elementwise, and the primitives that work along lines: Reduce, Softmax and Normalize."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from math import prod

from ..layouts import Element, Layout
from ..primitives import IDENTITY, Elementwise, Function, Normalize, Operation, Reduce, Softmax, Unary
from ..tensor import Shape, Tensor
from .moves import flat_output
from .recipe import CpuKernel, Fields, Place, Recipe, collapse, function_fields, loop_fields, stored_value

_MAX_LANES = 16  # of an innermost axis that is taken together with the next


def _physical_shape(shape: Shape, pack: int) -> Shape:
    """Axis 0 as groups and lanes; an extent of 1 stretches over both."""
    return (1, *shape[1:], 1) if shape[0] == 1 else (-(-shape[0] // pack), *shape[1:], pack)


def _combine(
    r: Recipe,
    operation: Operation,
    operands: Sequence[Place | float],
    y: Place,
    function: Function = IDENTITY,
    halves: bool = False,
) -> None:
    """Operands that span axis 0 lie as if they had the packing of `y`."""
    pack = 1 if y.is_flat else y.pack
    extents = _physical_shape(y.shape, pack)
    shapes = [_physical_shape(x.shape, pack) if isinstance(x, Place) else (1,) * len(extents) for x in operands]
    strides = [[prod(shape[i + 1 :]) if shape[i] > 1 else 0 for i in range(len(shape))] for shape in shapes]
    effort = 1 if function.kind <= Unary.CLIP and operation < Operation.POWER else 4
    threads = r.threads_for_values(effort * prod(y.shape))
    axes, single = list(zip(extents, *strides, strict=True)), (1,) + (0,) * len(operands)
    # With the planes kept apart, threads can divide the pixels as the layers around do.
    planes = [axes.pop(0)] if threads > 1 and pack > 1 else []
    loops = collapse(axes)
    lanes = loops.pop() if len(loops) > 1 and loops[-1][0] <= _MAX_LANES else single
    run = loops.pop() if loops else single
    loops = planes + loops
    fields: list[Fields] = []
    for i, x in enumerate(operands, 1):
        if isinstance(x, Place):
            steps = {"strides": [loop[i] for loop in loops], "step": run[i], "lane_step": lanes[i]}
            fields.append({"at": x.address, "element": x.code} | steps)
        else:
            fields.append({"value": stored_value(x, y.layout.element) if halves else x})
    spec = {
        "operands": fields,
        "count": len(fields),
        "y": y.address,
        "element": y.code,
        "loops": loop_fields([loop[0] for loop in loops]),
        "length": run[0],
        "lanes": lanes[0],
        "operation": operation,
        "function": function_fields(function),
        "halves": halves,
    }
    r.add("Elementwise", threads, elementwise=spec)


def elementwise(r: Recipe, p: Elementwise) -> CpuKernel:
    outer = p.y.shape[0]
    offers = list(zip(p.inputs, r.offered_packs, strict=True))
    _, fastest = max(((x.size, pack) for x, pack in offers if pack and x.shape[0] == outer > 1), default=(0, 1))
    y = r.output(p.y, r.pack(p.y, fastest))

    def place(x: Tensor) -> Place:
        if x.shape[0] == 1 or y.is_flat or (x.size == outer and outer % y.pack == 0):
            return r.flat_input(x)
        return r.input(x, y.pack)

    halves = r.uses_halves(p.y, *p.inputs)
    _combine(r, p.operation, [place(x) if isinstance(x, Tensor) else x for x in p.operands], y, p.function, halves)
    steps = [step.name.lower() for step in (p.operation, p.function.kind) if step]
    return r.kernel("+".join(steps) or "cast", "fp16a" if halves else None)


@contextmanager
def _lines(r: Recipe, x: Tensor, y: Tensor, within_channels: bool) -> Iterator[tuple[Place, Place]]:
    """The input and the output. Lines that stay within a channel run side by side in the lanes of any packing."""
    if within_channels:
        source = r.input(x)
        yield source, r.output(y, source.pack)
    else:
        source = r.flat_input(x)
        with flat_output(r, y) as target:
            yield source, target


def _add_lines(r: Recipe, kind: str, x: Place, y: Place, length: int, inner: int, **more: object) -> None:
    size = prod(x.shape) if x.is_flat else x.layout.nbytes(x.shape) // x.layout.element.size
    inner *= 1 if x.is_flat else x.pack
    spec = {"x": x.address, "y": y.address, "x_element": x.code, "y_element": y.code}
    sizes = {"outer": size // length // inner, "length": length, "inner": inner}
    r.add(kind, r.threads_for_values(size * (1 if kind == "Reduce" else 4)), lines=spec | sizes | more)


def reduce(r: Recipe, p: Reduce) -> CpuKernel:
    length, inner = prod(p.x.shape[p.axes.start : p.axes.stop]), prod(p.x.shape[p.axes.stop :])
    functions = {"before": function_fields(p.before), "after": function_fields(p.after)}
    with _lines(r, p.x, p.y, p.axes.start > 0) as (x, y):
        _add_lines(r, "Reduce", x, y, length, inner, reducer=p.reducer, scale=p.scale, **functions)
    return r.kernel(f"reduce-{p.reducer.name.lower()}")


def softmax(r: Recipe, p: Softmax) -> CpuKernel:
    with _lines(r, p.x, p.y, p.axis > 0) as (x, y):
        _add_lines(r, "Softmax", x, y, p.x.shape[p.axis], prod(p.x.shape[p.axis + 1 :]))
    return r.kernel("softmax")


def normalize(r: Recipe, p: Normalize) -> CpuKernel:
    outer, inner = p.x.shape[0], p.x.size // p.x.shape[0]
    within_channels = p.length <= inner
    with _lines(r, p.x, p.y, within_channels) as (x, y):
        _add_lines(r, "Normalize", x, y, p.length, 1, epsilon=p.epsilon, center=p.center)
        shape: Shape
        factors: Shape
        if p.per_outer:
            shape, factors = (outer, inner), (outer, 1)
        elif within_channels:
            shape, factors = (outer, inner // p.length, p.length), (1, 1, p.length)
        else:
            shape, factors = (p.x.size // p.length, p.length), (1, p.length)
        y = replace(y, shape=shape, layout=replace(y.layout, pack=1) if y.is_flat else y.layout)
        tables = [
            Place(r.table(values, padded_to=y.pack), factors, Layout(Element.FP32)) if values else neutral
            for values, neutral in ((p.gamma, 1.0), (p.beta, 0.0))
        ]
        if p.gamma or p.beta:
            _combine(r, Operation.MULTIPLY_ADD, [y, *tables], y)
    return r.kernel("normalize")
