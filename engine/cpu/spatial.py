"""Pool, Resample and Sample. They read any packing, and write whole vectors of channels."""

from math import prod

from ..ir.layouts import LOWEST, Element
from ..ir.primitives import Pool, Resample, Sample
from .recipe import CpuKernel, Fields, Recipe


def _views(r: Recipe, p: Pool | Resample | Sample) -> Fields:
    return {"x": r.input(p.x).view(), "y": r.output(p.y, r.vector_pack(p.y)).view()}


def pool(r: Recipe, p: Pool) -> CpuKernel:
    rows, columns = ((p.x.shape[i + 1], p.y.shape[i + 1], p.kernel[i], p.stride[i], 1, p.pad[i]) for i in range(2))
    counted, width = [(cells.start, cells.stop) for cells in p.counted], p.x.shape[2]
    keeps_columns = columns == (width, width, 1, 1, 1, 0) and (not p.average or counted[1] == (0, width))
    if p.x.shape[0] == 1 and keeps_columns and not p.adaptive:
        # A single channel would fill one lane, so its columns stand in for channels.
        spec = {"x": r.flat_input(p.x).matrix(width), "y": r.output(p.y, 1).matrix(width)}
        rows, columns, counted = (1, 1, 1, 1, 1, 0), rows, [(0, 1), counted[0]]
    else:
        spec = _views(r, p)
    fields = {
        "rows": rows,
        "columns": columns,
        "counted_rows": counted[0],
        "counted_columns": counted[1],
        "average": p.average,
        "adaptive": p.adaptive,
        "lowest": LOWEST[r.element(p.y)],
    }
    r.add("Pooling", r.threads_for_values(p.x.size + p.y.size * sum(p.kernel)), pooling=spec | fields)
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
