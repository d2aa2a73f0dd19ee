"""MatMul, Attention and Recurrent."""

from dataclasses import replace

from ..ir.primitives import Attention, MatMul, Recurrent
from ..ir.tensor import Constant, divide_up, round_up
from .library import Arithmetic
from .moves import flat_output
from .panels import Panels
from .recipe import ELEMENT_CODES, Address, CpuKernel, Fields, Recipe


def _row_major_product(r: Recipe, p: MatMul) -> Fields:
    (_, rows, columns), depth = p.y.shape, p.a.shape[2]
    a, b = r.flat_input(p.a), r.flat_input(p.b)
    most_rows = max(r.target.cache_bytes // 16 // depth, 48)
    return {
        "a": a.matrix(depth),
        "b": b.custom_view(0, columns, 1, depth, 1) if p.transpose_b else b.matrix(columns),
        "y": r.output(p.y, 1).matrix(columns),
        "block_rows": divide_up(rows, divide_up(rows, min(most_rows, 256))),
        "chunk": min(4, divide_up(columns, r.lanes)),
    }


def _packed_product(r: Recipe, p: MatMul, pack: int) -> Fields:
    """Twelve rows or columns are whole register tiles on every instruction set."""
    fitting = round_up(max(r.target.cache_bytes // 16 // r.lanes // p.a.shape[2], 1), 12)
    return {
        "a": r.input(p.a).view(),
        "b": r.input(p.b).view(),
        "y": r.output(p.y, pack).view(),
        "block_rows": 8 * 12,
        "chunk": min(fitting, p.y.shape[2], 4 * 12),
    }


def matmul(r: Recipe, p: MatMul) -> CpuKernel:
    (batches, rows, columns), depth = p.y.shape, p.a.shape[2]
    halves, pack = r.uses_halves(p.a, p.b, p.y), r.pack(p.y, 1)
    floats = Arithmetic.FLOATS if pack > 1 else r.float_arithmetic(r.element(p.a), r.element(p.b))
    spec = {
        "batches": batches,
        "a_batches": p.a.shape[0],
        "b_batches": p.b.shape[0],
        "rows": rows,
        "columns": columns,
        "depth": depth,
        "transpose_b": p.transpose_b,
        "arithmetic": Arithmetic.HALVES if halves else floats,
        "scale": p.scale,
    }
    threads = r.threads_for(batches * (rows + 4) * depth * divide_up(columns, r.lanes) / 2)
    if pack > 1:
        r.add("PackedMatMul", threads, matmul=spec | _packed_product(r, p, pack))
    else:
        r.add("MatMul", threads, matmul=spec | _row_major_product(r, p))
    return r.kernel("matmul-packed" if pack > 1 else "matmul", "fp16a" if halves else None)


def attention(r: Recipe, p: Attention) -> CpuKernel:
    (heads, queries, depth), width, lengths = p.q.shape, p.y.shape[2], [part.shape[1] for part in p.keys]
    spec = {
        "q": r.flat_input(p.q).address,
        "keys": [r.flat_input(part).address for part in p.keys],
        "values": [r.flat_input(part).address for part in p.values],
        "y": r.output(p.y, 1).address,
        "element": ELEMENT_CODES[r.element(p.y)],
        "arithmetic": Arithmetic.FLOATS if depth % 2 else r.float_arithmetic(r.element(p.y)),
        "heads": heads,
        "key_heads": p.keys[0].shape[0],
        "queries": queries,
        "lengths": lengths,
        "depth": depth,
        "width": width,
        "scale": p.scale,
    }
    if p.mask:
        mask_heads, rows, keys = p.mask.shape
        spec["mask"] = r.flat_input(p.mask).address
        spec["mask_head_stride"] = rows * keys if mask_heads > 1 else 0
        spec["mask_row_stride"] = keys if rows > 1 else 0
    cycles = heads * (queries + 4) * sum(lengths) * (depth + width) / r.lanes / 2
    r.add("Attention", r.threads_for(cycles), attention=spec)
    return replace(r.kernel("attention"), reads_anywhere=True)


def recurrent(r: Recipe, p: Recurrent) -> CpuKernel:
    gates, element = (1, 3, 4)[p.cell], r.weight_element(p.weights)
    hidden, outputs = p.weights.shape[0] // gates, p.weights.shape[1]

    def store(weights: Constant | None, groups: int) -> Address:
        if weights is None:
            return Address()
        rows, depth = weights.shape
        panels = Panels(groups, rows // groups, depth, 1, r.lanes, element)
        return r.weights(weights, panels.nbytes, panels.fill)

    x, state = r.flat_input(p.x), r.flat_input(p.state)
    with flat_output(r, p.y) as y:
        spec = {
            "x": x.matrix(p.x.shape[1]),
            "state": state.matrix(p.state.size),
            "y": y.matrix(p.y.shape[1]),
            "weights": store(p.weights, gates),
            "projection": store(p.projection, 1),
            "bias": r.table(p.bias, padded_to=r.lanes),
            "weight_element": ELEMENT_CODES[element],
            "cell": p.cell,
            "steps": p.x.shape[0],
            "hidden": hidden,
            "outputs": outputs,
            "reverse": p.reverse,
        }
        r.add("Recurrent", r.threads_for(2 * p.weights.size / r.lanes), recurrent=spec)
    return r.kernel(p.cell.name.lower())
