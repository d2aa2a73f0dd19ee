"""`fuse=on` on a GPU, where every kernel costs a dispatch and a trip through memory: the merges of `ir/merged.py`."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import fields, replace
from typing import Any

from ..ir.merged import FinishedNormalize, Formula, Remap, Remapped, ScaledEpilogue, Separable, remap_of
from ..ir.primitives import (
    IDENTITY,
    Convolution,
    Deconvolution,
    Elementwise,
    Epilogue,
    Normalize,
    Operation,
    Pool,
    Primitive,
    Weighted,
)
from ..ir.tensor import Constant, DType, Tensor
from .fusion import Fusion, with_activation, with_residual
from .lowering import Backends, Node

# Those that may read through a remap. Others, such as a Concat, can often do without any kernel of their own.
_REMAP_READERS = Convolution | Deconvolution | Elementwise | Pool


def fuse_on_gpu(nodes: Sequence[Node], wanted: Iterable[Tensor], backends: Backends) -> None:
    """Does what `fuse` does, and the merges that each layer's engine asks for beyond it."""

    def is_welcome(node: Node, merged: Primitive) -> bool:
        return backends(node.engine).gains_from(merged, node.config)

    fusion = Fusion(nodes, wanted, is_welcome)
    remaps = _take_remaps(fusion, nodes)
    fusion.merge_plain()
    fusion.merge(prepend=_separable, append=_finish, asking=True)
    fusion.merge(prepend=_formula, append=lambda earlier, later: None, asking=True)
    for node in nodes:
        node.primitives = [_remapped(primitive, remaps) for primitive in node.primitives]
    fusion.annotate()


def _take_remaps(fusion: Fusion, nodes: Sequence[Node]) -> dict[Tensor, Remap]:
    """Removes the primitives that only pick cells, where all their readers can pick those themselves."""
    readers: dict[Tensor, list[tuple[Node, Primitive]]] = defaultdict(list)
    work = [(node, primitive) for node in nodes for primitive in node.primitives]
    for node, primitive in work:
        for x in primitive.inputs:
            readers[x].append((node, primitive))

    remaps: dict[Tensor, Remap] = {}
    for node, primitive in reversed(work):
        y, remap = primitive.y, remap_of(primitive)
        if remap is None or isinstance(remap.source, Constant) or not 0 < len(readers[y]) == fusion.readers[y]:
            continue
        # Upsampling can also pass through a crop or a padding that has been taken.
        passes = remap.offset == (0, 0) and remap.repeats != (1, 1)
        taken = [reader.y for _, reader in readers[y] if passes and _only_shifts(remaps.get(reader.y))]
        if all(
            fusion.are_alike(node, host)
            and (reader.y in taken or isinstance(reader, _REMAP_READERS))
            and fusion.is_welcome(host, _remapped(reader, {y: remap}))
            for host, reader in readers[y]
        ):
            remaps |= {y: remap, **{x: replace(remaps[x], source=remap.source, repeats=remap.repeats) for x in taken}}
            fusion.bypass(node, primitive, into=readers[y][0][0])
    return remaps


def _only_shifts(remap: Remap | None) -> bool:
    return remap is not None and remap.repeats == (1, 1)


def _remapped(reader: Primitive, remaps: dict[Tensor, Remap]) -> Primitive:
    own = {x: remaps[x] for x in reader.inputs if x in remaps}
    return Remapped(y=reader.y, reader=reader, remaps=own) if own else reader


def _separable(earlier: Primitive, later: Primitive) -> Primitive | None:
    """A pointwise convolution doing the work of the depthwise one before it."""
    if type(earlier) is not Convolution or type(later) is not Convolution or later.x is not earlier.y:
        return None
    depthwise = earlier.groups == earlier.x.shape[0] == earlier.y.shape[0] and earlier.epilogue.residual is None
    floats = all(x.dtype is DType.FLOAT for x in (earlier.x, earlier.y, earlier.weights, later.weights))
    if depthwise and floats and later.groups == 1 and later.is_pointwise:
        return Separable(**_members(later), depthwise=earlier)
    return None


def _formula(earlier: Primitive, later: Primitive) -> Primitive | None:
    """Elementwise work doing the elementwise work before it too."""
    first, second = _float_steps(earlier), _float_steps(later)
    return Formula(y=later.y, steps=first + second) if first and second else None


def _float_steps(primitive: Primitive) -> tuple[Elementwise, ...]:
    if isinstance(primitive, Formula):
        return primitive.steps
    if isinstance(primitive, Elementwise) and all(x.dtype is DType.FLOAT for x in (*primitive.inputs, primitive.y)):
        return (primitive,)
    return ()


def _finish(earlier: Primitive, later: Elementwise) -> Primitive | None:
    """`earlier` doing the work of `later` too, in its epilogue."""
    if not earlier.y.dtype is later.y.dtype is DType.FLOAT:
        return None
    if isinstance(earlier, Normalize) and not isinstance(earlier, FinishedNormalize):
        earlier = FinishedNormalize(**_members(earlier), epilogue=Epilogue())
    if isinstance(earlier, Weighted):
        epilogue = _scaled(earlier.epilogue, later)
    elif isinstance(earlier, FinishedNormalize) and later.function.is_activation:
        copies = later.operation is Operation.COPY
        summed = earlier.epilogue if copies else with_residual(earlier.epilogue, earlier.y, later)
        epilogue = summed and with_activation(summed, later.function)
    else:
        return None
    return replace(earlier, y=later.y, epilogue=epilogue) if epilogue else None


def _scaled(epilogue: Epilogue, later: Elementwise) -> Epilogue | None:
    """The epilogue, and then a product or a sum with a number."""
    numbers = [operand for operand in later.operands if not isinstance(operand, Tensor)]
    if len(numbers) != 1 or later.function != IDENTITY:
        return None
    scaled = epilogue if isinstance(epilogue, ScaledEpilogue) else ScaledEpilogue(**_members(epilogue))
    if later.operation is Operation.MULTIPLY and (scaled.scale, scaled.shift) == (1, 0):
        return replace(scaled, scale=numbers[0])
    if later.operation is Operation.ADD and scaled.shift == 0:
        return replace(scaled, shift=numbers[0])
    return None


def _members(record: Primitive | Epilogue) -> dict[str, Any]:
    return {field.name: getattr(record, field.name) for field in fields(record)}
