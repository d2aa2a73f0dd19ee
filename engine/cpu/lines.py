"""The primitives that work along lines: Reduce, Softmax and Normalize. They keep the packing that they are given."""

from dataclasses import replace
from math import prod

import numpy as np

from ..ir.layouts import Element, Layout, encode
from ..ir.primitives import IDENTITY, Normalize, Operation, Reduce, Softmax
from ..ir.tensor import Array, Constant, Shape
from .pointwise import combine
from .recipe import CpuKernel, Fields, Place, Recipe, function_fields


def _lines(r: Recipe, x: Place, y: Place, length: int, inner: int) -> Fields:
    """Lines that stay within a channel run side by side in the lanes of its packing."""
    size, across = prod(x.shape), length * inner > x.inner
    spec = {"x": x.address, "y": y.address, "x_element": x.code, "y_element": y.code, "lines": size // length}
    if across and not x.is_flat:
        spec["pack"] = x.pack
        whole_vectors = x.pack == r.lanes and 2 * length > r.lanes
    else:
        if not x.is_flat:
            size, inner = x.layout.nbytes(x.shape) // x.layout.element.size, inner * x.pack
        whole_vectors = inner == r.lanes or (inner == 1 and length >= 2 * r.lanes)
    sizes = {"outer": size // length // inner, "length": length, "inner": inner}
    return spec | sizes | {"strips": whole_vectors and x.code == y.code}


def _add_lines(r: Recipe, kind: str, spec: Fields) -> None:
    values = spec["outer"] * spec["length"] * spec["inner"]
    r.add(kind, r.threads_for_values(values * (1 if kind == "Reduce" else 4)), lines=spec)


def _add_reduction(r: Recipe, p: Reduce, x: Place, y: Place) -> None:
    length, inner = prod(x.shape[p.axes.start : p.axes.stop]), prod(x.shape[p.axes.stop :])
    functions = {"before": function_fields(p.before), "after": function_fields(p.after)}
    _add_lines(r, "Reduce", _lines(r, x, y, length, inner) | functions | {"reducer": p.reducer, "scale": p.scale})


def reduce(r: Recipe, p: Reduce) -> CpuKernel:
    x = r.input(p.x)
    y = r.output(p.y, x.pack if p.axes.start > 0 or x.shape[0] == 1 else 1)
    if p.axes.start == 0 and prod(x.shape[1 : p.axes.stop]) > 1 and not x.is_flat:  # each channel first
        partial = r.temporary((x.shape[0], *y.shape[1:]), Layout(Element.FP32, x.pack))
        _add_reduction(r, replace(p, axes=p.axes[1:], after=IDENTITY, scale=1.0), x, partial)
        _add_reduction(r, replace(p, before=IDENTITY), partial, y)
    else:
        _add_reduction(r, p, x, y)
    return r.kernel(f"reduce-{p.reducer.name.lower()}")


def softmax(r: Recipe, p: Softmax) -> CpuKernel:
    x = r.input(p.x)
    _add_lines(r, "Softmax", _lines(r, x, r.output(p.y, x.pack), x.shape[p.axis], prod(x.shape[p.axis + 1 :])))
    return r.kernel("softmax")


def _factors(r: Recipe, values: Constant, shape: Shape, y: Place) -> Place:
    """Gamma or beta, lying as `y` does."""
    layout = Layout(Element.FP32, y.pack if shape[0] > 1 else 1)

    def fill(found: Array, raw: Array) -> None:
        raw[:] = encode(np.resize(found, shape), layout)

    return Place(r.weights(values, layout.nbytes(shape), fill), shape, layout)


def normalize(r: Recipe, p: Normalize) -> CpuKernel:
    x = r.input(p.x)
    y = r.output(p.y, x.pack)
    shared = 1 if x.is_flat else max(p.length // x.inner, 1)
    spec = _lines(r, x, y, p.length // shared, 1) | {"epsilon": p.epsilon, "center": p.center, "shared": shared}
    # Strips apply the factors themselves where each line has one, or where a row has one for each position.
    fits = spec["length"] == x.inner if p.per_outer else spec["inner"] == 1 and shared == 1
    if spec["strips"] and fits and "pack" not in spec:
        _add_lines(r, "Normalize", spec | {"gamma": r.table(p.gamma), "beta": r.table(p.beta), "per_line": p.per_outer})
    else:
        _add_lines(r, "Normalize", spec)
        _add_factors(r, p, y, across_channels=shared > 1)
    return r.kernel("normalize")


def _add_factors(r: Recipe, p: Normalize, y: Place, across_channels: bool) -> None:
    """Applies gamma and beta to `y`, in a pass of their own."""
    shape: Shape
    factors: Shape
    if p.per_outer or across_channels:
        shape, factors = (y.shape[0], y.inner), (y.shape[0], 1 if p.per_outer else y.inner)
    elif y.is_flat:
        shape, factors = (p.x.size // p.length, p.length), (1, p.length)
    else:
        shape, factors = (y.shape[0], y.inner // p.length, p.length), (1, 1, p.length)
    if p.gamma or p.beta:
        y = replace(y, shape=shape, layout=replace(y.layout, pack=1) if y.is_flat else y.layout)
        terms = [
            _factors(r, values, factors, y) if values else neutral
            for values, neutral in ((p.gamma, 1.0), (p.beta, 0.0))
        ]
        combine(r, Operation.MULTIPLY_ADD, [y, *terms], y)
