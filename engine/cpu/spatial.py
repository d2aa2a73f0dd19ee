"""Pool, Resample and Sample. They read any packing, and write whole vectors of channels."""

from math import prod

import numpy as np

from ..layouts import Element
from ..primitives import Pool, Resample, Sample
from .recipe import CpuKernel, Fields, Recipe

_LOWEST = {
    Element.FP32: float(np.finfo(np.float32).min),
    Element.FP16: float(np.finfo(np.float16).min),
    Element.BF16: -float.fromhex("0x1.FEp127"),
}


def _views(r: Recipe, p: Pool | Resample | Sample) -> Fields:
    return {"x": r.input(p.x).view(), "y": r.output(p.y, r.vector_pack(p.y)).view()}


def pool(r: Recipe, p: Pool) -> CpuKernel:
    spec = _views(r, p) | {"average": p.average, "adaptive": p.adaptive, "lowest": _LOWEST[r.element(p.y)]}
    for axis, name in enumerate(("rows", "columns")):
        spec[name] = p.x.shape[axis + 1], p.y.shape[axis + 1], p.kernel[axis], p.stride[axis], 1, p.pad[axis]
        spec[f"counted_{name}"] = p.counted[axis].start, p.counted[axis].stop
    r.add("Pooling", r.threads_for_values(p.x.size + p.y.size * sum(p.kernel)), pooling=spec)
    return r.kernel("average-pool" if p.average else "max-pool")


def resample(r: Recipe, p: Resample) -> CpuKernel:
    spec = _views(r, p)
    for axis, (name, taps) in enumerate((("row", p.rows), ("column", p.columns)), 1):
        spec[f"{name}s"] = {"input": p.x.shape[axis], "output": p.y.shape[axis], "kernel": taps.cells.shape[1]}
        spec[f"{name}_cells"] = r.table(taps.cells, Element.INT32)
        spec[f"{name}_weights"] = r.table(taps.weights)
    r.add("Resample", r.threads_for_values(p.y.size * p.columns.cells.shape[1]), resample=spec)
    return r.kernel("resample")


def sample(r: Recipe, p: Sample) -> CpuKernel:
    spec = _views(r, p) | {
        "positions": r.input(p.positions, 1).address,
        "height": p.x.shape[1],
        "width": p.x.shape[2],
        "pixels": prod(p.y.shape[1:]),
        "filter": p.filter,
        "border": p.border,
        "align_corners": p.align_corners,
    }
    r.add("Sample", r.threads_for_values(16 * p.y.size), sample=spec)
    return r.kernel("sample")
