"""Elementwise."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod

from ..ir.primitives import IDENTITY, Elementwise, Function, Operation, Unary
from ..ir.tensor import Shape, Tensor, collapse
from .recipe import CpuKernel, Fields, Place, Recipe, function_fields, loop_fields, stored_value

_SHORT_RUN = 128
_MAX_LANES = 16  # of an innermost axis that is taken together with the next


def _physical_shape(shape: Shape, pack: int) -> Shape:
    """Axis 0 as groups and lanes; an extent of 1 stretches over both."""
    return (1, *shape[1:], 1) if shape[0] == 1 else (-(-shape[0] // pack), *shape[1:], pack)


def combine(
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


def _makes_short_runs(x: Shape, y: Shape) -> bool:
    """Whether an operand is worth stretching once for all of axis 0, as the tables of a rotary embedding are."""
    stretches = x[0] == 1 and prod(x) > 1 and x[1:] != y[1:]
    return stretches and y[0] > 1 and y[-1] <= _SHORT_RUN


def elementwise(r: Recipe, p: Elementwise) -> CpuKernel:
    outer = p.y.shape[0]
    offers = list(zip(p.inputs, r.offered_packs, strict=True))
    _, fastest = max(((x.size, pack) for x, pack in offers if pack and x.shape[0] == outer > 1), default=(0, 1))
    y = r.output(p.y, r.pack(p.y, fastest))

    def place(x: Tensor) -> Place:
        if y.is_flat and _makes_short_runs(x.shape, y.shape):
            small = r.flat_input(x)
            whole = r.temporary((1, *y.shape[1:]), replace(small.layout, pack=1))
            combine(r, Operation.COPY, [small], whole)
            return whole
        if x.shape[0] == 1 or y.is_flat or (x.size == outer and outer % y.pack == 0):
            return r.flat_input(x)
        return r.input(x, y.pack)

    halves = r.uses_halves(p.y, *p.inputs)
    combine(r, p.operation, [place(x) if isinstance(x, Tensor) else x for x in p.operands], y, p.function, halves)
    steps = [step.name.lower() for step in (p.operation, p.function.kind) if step]
    return r.kernel("+".join(steps) or "cast", "fp16a" if halves else None)
